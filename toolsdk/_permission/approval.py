"""Approvals: whether a call needs one, whether the one that it has still covers it, and asking for one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from toolsdk._attempts.hooks import consult
from toolsdk._call.arguments import Arguments
from toolsdk._call.endings import Claimed, Refused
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
from toolsdk._ledger import items, memos
from toolsdk._ledger.records import EffectRecord, ItemRecord
from toolsdk._ledger.states import OPEN_APPROVAL, STANDING
from toolsdk._ledger.transaction import Tx
from toolsdk._permission.rulings import Ruled
from toolsdk._results.variants import Error, Recovery
from toolsdk._writes import filing, history

_NEEDS_NAME = "So only the inbox, or a Decision that names `by`, can approve it: an allow rule or a bare True cannot."


def check(tx: Tx, call: Identified, ruled: Ruled, repeats: tuple[str, ...]) -> ItemRecord | Refused | None:
    """The approval that covers this call, the item that must be answered first, a refusal, or None if it needs none."""
    latest = _latest_item(tx, call)
    if latest is not None and latest.status in OPEN_APPROVAL:
        return _check_open(tx, call, ruled, repeats, latest)
    if call.caller.approval is not None:
        return Refused(Error("denied", "The approval of this call no longer stands, so it did not run."))
    turn = tx.run(call.session.id).turn
    if latest is not None and latest.status == "denied" and latest.reported_in_turn in (None, turn):
        return _denial(tx, call, latest)
    after_denial = latest is not None and latest.is_denial
    if ruled.then == "allow" and not repeats and not after_denial:
        return None
    return _open(tx, call, [ruled.why] if ruled.then == "ask" else [], repeats, after_denial=after_denial)


def ask(call: Identified, item: ItemRecord) -> Steps[Refused | None]:
    """Put a waiting item to the `approve` hook. None means that the call should look again."""
    if call.policy.approve is None:
        return _waiting(item)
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
    item, fingerprint = (yield from in_call(call, "write", _latest_item)), call.identity.fingerprint
    if item is None or item.status not in OPEN_APPROVAL:
        return None
    if all(item.fingerprint.get(name) == fingerprint.get(name) for name in call.identity.ignored):
        return None
    return None if isinstance(arguments := restore(call, item), Error) else arguments


def give_back(tx: Tx, claimed: Claimed, effect: EffectRecord) -> None:
    """A resumed call met an outage. No model is there to call again, so its approval must not be spent for nothing."""
    if (item := tx.item(claimed.approval_id or "")) is None or effect.called_off:
        return
    effect.reported = True
    tx.save_effect(effect)
    if history.may_be_half_done(effect):
        _open(tx, claimed.call, [], (effect.id,))
    else:
        item.effect_id, item.arguments = None, stored_arguments(claimed.call)
        items.set_status(tx, item, "approved", text="The service was away, so the call can be resumed again.")


def withdraw(tx: Tx, call: Identified, why: str) -> None:
    """Void this call's own open approval."""
    if (item := _latest_item(tx, call)) and item.status in OPEN_APPROVAL:
        items.set_status(tx, item, "void", text=why)


def _latest_item(tx: Tx, call: Identified) -> ItemRecord | None:
    """The latest approval asked for this call. One for the same key and other arguments is voided on the way."""
    mine = []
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
    if (change := _change(tx, call, item, repeats)) is None:
        return item
    items.set_status(tx, item, "replaced", text=change)
    has_drifted, was_approved = item.preview_digest != _preview_digest(call), bool(item.expires)
    if has_drifted and item.drifted and was_approved:
        return Refused(Error("precondition_failed", f"It was approved twice, and each time it then changed. {change}"))
    reasons = [ruled.why, change] if ruled.then == "ask" else [change]
    drifted = has_drifted and (item.drifted or was_approved)
    return _open(tx, call, reasons, repeats, after_denial=item.after_denial, drifted=drifted)


def _change(tx: Tx, call: Identified, item: ItemRecord, repeats: tuple[str, ...]) -> str | None:
    """Why an open item does not cover this call, if it does not."""
    if item.status == "approved" and tx.now >= item.expires:
        return "The earlier approval has expired."
    if not same(item.fingerprint, call.identity, exactly=True):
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


def _open(
    tx: Tx,
    call: Identified,
    reasons: list[str],
    repeats: tuple[str, ...],
    *,
    after_denial: bool = False,
    drifted: bool = False,
) -> ItemRecord:
    run_id, tool, key_slot = call.session.id, call.spec.name, call.identity.key_slot
    if repeats or after_denial:
        why = _why_a_repeat(tx, tool, repeats) if repeats else "The same call was denied before."
        reasons.append(f"{why} {_NEEDS_NAME}")
    earlier = [] if key_slot else tx.memo(run_id, memos.open_approvals(tool)) or []
    still_open = [each.id for each in map(tx.item, earlier) if each and each.status in OPEN_APPROVAL]
    if still_open:
        reasons.append(f"An earlier {tool} call with other arguments still waits ({still_open[-1]}).")
    stored = stored_arguments(call)
    item = ItemRecord(
        run_id,
        "approval",
        " ".join(filter(None, [*reasons, call.quote.gap])),
        tool,
        stored["validated"],
        freeze_returned(call.quote.preview, call.secrets),
        slot=key_slot or filing.own_slot(tx, call),
        fingerprint=call.identity.fingerprint,
        arguments=stored,
        call_id=call.caller.call_id,
        preview_digest=_preview_digest(call),
        drifted=drifted,
        ttl=call.policy.approval_ttl,
        lapses=tx.now + call.policy.request_ttl,
        repeats=list(repeats),
        after_denial=after_denial,
    )
    tx.remember(run_id, {memos.open_approvals(tool): [*still_open[-8:], item.id]})
    return items.open_item(tx, item, call=call.ref)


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
        reason = decision.reason and str(decision.reason)
        items.set_status(tx, item, "approved" if decision.approved else "denied", by=decision.by, text=reason)
    if item.status == "denied":
        return _denial(tx, call, item)
    return _waiting(item) if item.status == "waiting" else None


def _waiting(item: ItemRecord) -> Refused:
    advice = (
        "Tell the user that it waits for approval. Once it is approved, make the same call with the same arguments."
    )
    advice = f"Unless the user wants it done a second time, leave it. If they do: {advice}" if item.repeats else advice
    preview = "" if item.preview is None else f" Preview: {brief(thaw(item.preview), 1000)}"
    recovery = Recovery(tier="ask_human", advice=advice, inbox_id=item.id)
    return Refused(Error("approval_required", f"It has not run. {item.reason}{preview}", recovery=recovery))


def _denial(tx: Tx, call: Identified, item: ItemRecord) -> Refused:
    if item.reported_in_turn is None and call.caller.kind != "probe":
        item.reported_in_turn = tx.run(item.run_id).turn
        tx.save_item(item)
    who, why = f" by {item.by}" if item.by else "", f" The reason: {item.answer}" if item.answer else ""
    return Refused(Error("denied", f"This call was denied{who} and did not run.{why}"))
