"""Approvals: whether a call needs one, whether the one that it has still covers it, and asking for one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from toolsdk._attempts.hooks import consult
from toolsdk._call.arguments import Arguments
from toolsdk._call.endings import Claimed, Refused, Replayed
from toolsdk._call.identity import same
from toolsdk._call.run_calls import Identified, WriteCall, in_call
from toolsdk._call.storing import restore, stored_arguments
from toolsdk._data.describe import describe
from toolsdk._data.digest import digest
from toolsdk._data.frozen import freeze_returned, thaw
from toolsdk._data.plain import brief, plain
from toolsdk._data.secrets import mask
from toolsdk._declare.policy import Decision
from toolsdk._drivers.steps import Steps
from toolsdk._errors import UsageError
from toolsdk._ledger import decisions, effects, items, memos, news, notices, results
from toolsdk._ledger.records import EffectRecord, ItemRecord, new_id
from toolsdk._ledger.states import OPEN_APPROVAL, STANDING
from toolsdk._ledger.transaction import Tx
from toolsdk._permission.rulings import Ruled
from toolsdk._results.variants import Error, Found, Recovery, changed
from toolsdk._results.wording import ADVICE
from toolsdk._writes import filing, history

_UNDER_WAY = Error("in_progress", f"This call {news.UNDER_WAY}", maybe_applied=True)
_IF_A_REPEAT = "Tell the user about the earlier call, and ask if they want another."
_NEEDS_NAME = "So only the inbox, or a Decision that names `by`, can approve it: an allow rule or a bare True cannot."


def check(tx: Tx, call: Identified, ruled: Ruled, repeats: tuple[str, ...]) -> ItemRecord | Refused | None:
    """The approval that covers this call, the item that must be answered first, a refusal, or None if it needs none."""
    latest, run = latest_item(tx, call), tx.run(call.session.id)
    if latest is not None:
        if call.caller.reads_result:
            run.news.pop(latest.id, None)  # This call's own result says more.
        if latest.status in OPEN_APPROVAL:
            return _check_open(tx, call, ruled, repeats, latest)
        if latest.result is not None and tx.now < latest.expires:
            return _hand_over(tx, call, latest)
    if call.caller.approval is not None:
        return Refused(Error("denied", "The approval of this call no longer stands, so it did not run."))
    if latest is not None and latest.status == "denied" and latest.reported_in_turn in (None, run.turn):
        return _denial(tx, call, latest)
    after_denial = latest is not None and latest.is_denial
    if ruled.then == "allow" and not repeats and not after_denial:
        return None
    return _open(tx, call, ruled, "", repeats, after_denial=after_denial)


def ask(call: Identified, item: ItemRecord) -> Steps[Refused | None]:
    """Put a waiting item to the `approve` hook. None means that the call should look again."""
    if call.policy.approve is None:
        return waiting(item)
    answer = yield from consult(call, call.policy.approve, item.public())
    decision = Decision(answer) if isinstance(answer, bool) else answer if isinstance(answer, Decision) else None
    if decision is None and answer is not None:
        said = f"raised {describe(answer)}" if isinstance(answer, Exception) else f"returned {brief(answer)}"
        call.note("approval", item=item.id, status="undecided", text=f"The hook {said}, which is not a yes.")
    # A yes need not wait for the disk, since the claim that follows it does.
    return (yield from in_call(call, "write" if decision else "durable", _record_decision, item.id, decision))


def wording_shown(call: Identified) -> Steps[Arguments | None]:
    """A call that rewords an ignored argument goes on with the words that its approver was shown.

    If they cannot be restored, the approval will not cover the new words, and is asked for again.
    """
    item, fingerprint = (yield from in_call(call, "write", latest_item)), call.identity.fingerprint
    if item is None or item.status not in OPEN_APPROVAL:
        return None
    if all(item.fingerprint.get(name) == fingerprint.get(name) for name in call.identity.ignored):
        return None
    return None if isinstance(arguments := restore(call, item), Error) else arguments


def give_back(tx: Tx, claimed: Claimed, effect: EffectRecord) -> None:
    """A resumed call met an outage. No model is there to call again, so its approval must not be spent for nothing."""
    if (item := tx.item(claimed.call.progress.approval_id or "")) is None or effect.called_off:
        return
    effect.reported = True
    tx.save_effect(effect)
    if history.may_be_half_done(effect):
        _open(tx, claimed.call, Ruled("ask", item.why, None, item.approvals, tuple(item.limits)), "", (effect.id,))
    else:
        item.effect_id, item.arguments = None, stored_arguments(claimed.call.as_asked)
        items.set_status(tx, item, "approved", text="The service was away, so the call can be resumed again.")


def ask_for_owed(tx: Tx, call: WriteCall, effect_id: str, ruled: Ruled) -> Refused | Replayed:
    """Ask for a write that turned out not to have happened, unless the model has since asked for it itself."""
    past, latest, effect = history.recall(tx, call, None), latest_item(tx, call), tx.effect(effect_id)
    if effect is not None and effect.state in STANDING:  # Another process has settled it, or has sent it again.
        return history.answer(tx, call, history.by_state(effect))
    is_owed = effect is not None and effect.is_owed and not (latest and latest.position > effect.position)
    effects.write_off(tx, effect_id)
    if effect is None or not is_owed or not isinstance(past, history.New):
        return Refused(Error("denied", "Another call has taken the place of this one, so it did not run."))
    since = " The run has made other changes since." * (tx.run(effect.run_id).writes > effect.mark[1])
    return waiting(_open(tx, call, ruled, f"It was sent before, and did not happen.{since}", past.repeats))


def use(tx: Tx, call: Identified, item: ItemRecord) -> None:
    item.effect_id, call.progress.approval_id = call.key, item.id
    if call.caller.kind == "resume":  # The model may come back before there is a result.
        is_write = isinstance(call, WriteCall)
        item.result = None if is_write else results.store_masked(_UNDER_WAY, ())
        news.tell(tx, item, news.UNDER_WAY, call.key if is_write else item.id)
    items.set_status(tx, item, "used")


def withdraw(tx: Tx, call: Identified, why: str) -> None:
    """Void this call's own open approval."""
    if (item := latest_item(tx, call)) and item.status in OPEN_APPROVAL:
        items.set_status(tx, item, "void", text=why)


def latest_item(tx: Tx, call: Identified) -> ItemRecord | None:
    """The latest approval asked for this call. One for the same key and other arguments is voided on the way."""
    mine, call = [], call.as_asked
    for item in {each.id: each for each in filing.approvals_near(tx, call)}.values():
        items.lapse(tx, item)
        if same(item.fingerprint, call.identity):
            mine.append(item)
        elif call.identity.key_slot is not None and item.status in OPEN_APPROVAL and call.caller.approval is None:
            items.set_status(tx, item, "void", text="A newer call has the same key and other arguments.")
    return max(mine, key=lambda item: item.position, default=None)


def _check_open(
    tx: Tx, call: Identified, ruled: Ruled, repeats: tuple[str, ...], item: ItemRecord
) -> ItemRecord | Refused | None:
    """For a call whose approval waits or has been given."""
    # Learning that the earlier effect happened makes this call no less of a repeat.
    standing = [effect.id for effect in map(tx.effect, item.repeats) if effect and effect.state in STANDING]
    repeats = tuple(dict.fromkeys([*repeats, *standing]))
    if ruled.then == "allow" and item.status == "waiting" and not (repeats or item.after_denial):
        if call.caller.kind != "probe":
            items.set_status(tx, item, "void", text="The call no longer needs approval.")
        return None
    change = _change(tx, call, ruled, item, repeats)
    return item if change is None else _replace(tx, call, ruled, repeats, item, change)


def _replace(
    tx: Tx, call: Identified, ruled: Ruled, repeats: tuple[str, ...], item: ItemRecord, change: str
) -> ItemRecord | Refused:
    # A preview that follows an edit has not changed by itself.
    has_drifted = item.preview_digest != _preview_digest(call) and item.edit == item.previewed_edit
    was_approved = bool(item.expires)
    if has_drifted and item.drifted and was_approved:
        items.set_status(tx, item, "replaced", text=change)
        return Refused(Error("precondition_failed", f"It was approved twice, and each time it then changed. {change}"))
    item.replaced_by, drifted = new_id(), has_drifted and (item.drifted or was_approved)
    items.set_status(tx, item, "replaced", text=change)
    return _open(tx, call, ruled, change, repeats, id=item.replaced_by, after_denial=item.after_denial, drifted=drifted)


def _change(tx: Tx, call: Identified, ruled: Ruled, item: ItemRecord, repeats: tuple[str, ...]) -> str | None:
    """Why an open item does not cover this call, if it does not."""
    if item.status == "approved" and tx.now >= item.expires:
        return "The earlier approval has expired."
    if ruled.approvals > item.approvals:
        return "It needs more people than it did when approval was asked for."
    if not set(ruled.limits) <= set(item.limits):
        return "That limit has been reached since approval was asked for."
    if not same(item.fingerprint, call.as_asked.identity, exactly=True):
        return f"{'An argument' if call.identity.ignored else 'A default'} has changed since approval was asked for."
    if item.preview_digest != _preview_digest(call):
        # The earlier preview is masked, so this one is too, or every secret would count as a change.
        now = mask(plain(thaw(freeze_returned(call.quote.preview))), call.sensitive)
        differences = list(_differences(plain(thaw(item.preview)), now, ""))[:10]
        return f"The preview has changed: {', '.join(differences) or 'in what is not shown'}."
    if not set(repeats) <= set(item.repeats) or (item.status == "waiting" and item.repeats and not repeats):
        return "The run's other effects have changed since approval was asked for."
    return None


def _preview_digest(call: Identified) -> str:
    """A preview that was whole and is now only the first part of more has changed."""
    return digest([call.quote.preview, "not whole"] if call.quote.gap else call.quote.preview)


def _differences(before: Any, now: Any, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from _differences(before.get(name), now.get(name), f"{path}.{name}" if path else name)
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from _differences(pair[0], pair[1], f"{path}[{index}]")
    elif before != now:
        yield f"{path or 'it'} from {brief(before, 60)} to {brief(now, 60)}"


def _open(tx: Tx, call: Identified, ruled: Ruled, change: str, repeats: tuple[str, ...], **fields: Any) -> ItemRecord:
    """`change` says why it is asked about again, if it is. `fields` are the item's."""
    asked, edit, run_id, tool = call.as_asked, call.edit, call.session.id, call.spec.name
    key_slot, why = asked.identity.key_slot, ruled.why if ruled.then == "ask" else ""
    reasons = [why, edit.note if edit else "", change]
    if repeats or fields.get("after_denial"):
        again = _why_a_repeat(tx, tool, repeats) if repeats else "The same call was denied before."
        reasons.append(f"{again} {_NEEDS_NAME}")
    stored, parameters, write = stored_arguments(asked), call.spec.parameters, call.spec.write
    item = ItemRecord(
        run_id,
        "approval",
        "",
        tool,
        (stored_arguments(call) if edit else stored)["validated"],
        freeze_returned(call.quote.preview, call.secrets),
        slot=key_slot or filing.own_slot(tx, asked),
        fingerprint=asked.identity.fingerprint,
        arguments=stored,
        call_id=call.caller.call_id,
        preview_digest=_preview_digest(call),
        ttl=call.policy.approval_ttl,
        lapses=tx.now + call.policy.request_ttl,
        repeats=list(repeats),
        approvals=ruled.approvals,
        limits=list(ruled.limits),
        why=why,
        key_paths=[parameters.path_of(name) for name in (write.key if write else ())],
        injected=list(parameters.injected),
        **fields,
    )
    if edit is not None:
        item.edit, item.previewed_edit, item.edited_by = edit.changes, edit.changes, edit.by
    item.reason = " ".join(filter(None, [*reasons, _others_that_wait(tx, item, key_slot), call.quote.gap]))
    is_for_hook = call.policy.approve is not None and call.caller.effect is None
    return items.open_item(tx, item, announce_within=call.policy.lease if is_for_hook else 0, call=call.ref)


def _others_that_wait(tx: Tx, item: ItemRecord, key_slot: str | None) -> str:
    """Without a key, an earlier call may be this one in other words."""
    name = memos.open_approvals(item.tool or "")
    earlier = [] if key_slot else tx.memo(item.run_id, name) or []
    others = [each.id for each in map(tx.item, earlier) if each and each.status in OPEN_APPROVAL]
    tx.remember(item.run_id, {name: [*others[-8:], item.id]})
    return f"An earlier {item.tool} call with other arguments still waits ({others[-1]})." if others else ""


def _why_a_repeat(tx: Tx, tool: str, repeats: tuple[str, ...]) -> str:
    states = {effect.state for effect in map(tx.effect, repeats) if effect}
    outcome = "has already succeeded" if "done" in states else "has an unknown outcome"
    outcome = "was refused by the service after it may have done a part" if states == {"failed"} else outcome
    return f"An earlier {tool} call {outcome}, and this one may repeat it."


def _record_decision(tx: Tx, call: Identified, item_id: str, decision: Decision | None) -> Refused | None:
    tx.run(call.session.id)
    item = tx.item(item_id)
    if item is None or item.status in ("void", "lapsed"):
        if isinstance(call, WriteCall) and isinstance(history.recall(tx, call, None), history.Earlier):
            return None  # It was withdrawn because a twin has made the effect.
        return Refused(Error("denied", "The request for approval was withdrawn, so the call did not run."))
    if item.status == "waiting" and decision is not None and decision.counts(needs_name=item.needs_name):
        item = _apply(tx, call, item, decision)
    if item.status == "denied":
        return _denial(tx, call, item)
    if item.status != "waiting":
        return None
    if not item.is_watched:  # It was left to the hook until now.
        notices.begin(tx, item)
        tx.save_item(item)
    return waiting(item)


def _apply(tx: Tx, call: Identified, item: ItemRecord, decision: Decision) -> ItemRecord:
    reason = decision.reason and str(decision.reason)
    if not decision.approved:
        items.set_status(tx, item, "denied", by=decision.by, text=reason)
        return item
    try:
        return decisions.say_yes(tx, item, decision.by, decision.args or {}, reason)
    except UsageError as problem:
        fields = {"item": item.id, "status": "undecided", "text": f"The hook's yes does not count. {problem}"}
        tx.emit(item.run_id, "approval", item.tool, {"call": call.ref} | fields)
        return item


def _hand_over(tx: Tx, call: Identified, item: ItemRecord) -> Refused:
    result = results.load(item.result, call.spec.returns)
    if call.caller.reads_result:
        item.result = None
        tx.save_item(item)
    return Refused(changed(result, replayed=True) if isinstance(result, Found) else result, counts=False)


def waiting(item: ItemRecord) -> Refused:
    advice = _IF_A_REPEAT if item.repeats else ADVICE["approval_required"]
    reason = item.reason.replace(f" {_NEEDS_NAME}", "")  # That is for the developer, who reads it in the inbox.
    preview = "" if item.preview is None else f" Preview: {brief(thaw(item.preview), 1000)}"
    recovery = Recovery(tier="ask_human", advice=advice, inbox_id=item.id)
    so_far = f" So far {', '.join(item.approved_by)} said yes." if item.approved_by else ""
    return Refused(Error("approval_required", f"{reason}{so_far}{preview}", recovery=recovery))


def _denial(tx: Tx, call: Identified, item: ItemRecord) -> Refused:
    if item.reported_in_turn is None and call.caller.kind != "probe":
        item.reported_in_turn = tx.run(item.run_id).turn
        tx.save_item(item)
        tx.run(item.run_id).news.pop(item.id, None)
    return Refused(Error("denied", f"This call {items.did_not_run(item)}"))
