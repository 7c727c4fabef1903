"""Rules, previews and approvals: whether a call may go ahead, and on whose word."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from toolsdk._call.before import arguments, history
from toolsdk._call.before.identity import depth, own_slot, same, slots
from toolsdk._call.during.attempts import consult, holds, run_hook
from toolsdk._call.state import CallState
from toolsdk._call.steps import Steps, in_call
from toolsdk._classify.exceptions import describe
from toolsdk._classify.returns import from_hook
from toolsdk._data.digest import digest
from toolsdk._data.frozen import freeze_returned, thaw
from toolsdk._data.log import log
from toolsdk._data.plain import brief, plain
from toolsdk._data.secrets import mask
from toolsdk._declare.policy import Decision, Rule, Ruling
from toolsdk._ledger import items
from toolsdk._ledger.records import EffectRecord, ItemRecord
from toolsdk._ledger.states import OPEN_APPROVAL, STANDING
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import AnyResult, Error, Found, Recovery, changed

_STRICTNESS = ("allow", "ask", "deny")
_NEEDS_NAME = "So only the inbox, or a Decision that names `by`, can approve it: an allow rule or a bare True cannot."


class Ruled(NamedTuple):
    then: Ruling
    why: str


def apply_rules(call: CallState) -> Steps[Ruled]:
    """The strictest rule that matches, or else the effect's default."""
    matches = []
    for rule in call.policy.rules:
        ruled = _ruling(call, rule, (yield from holds(call, rule.when)))
        matches += [ruled] if ruled else []
        outcome = {"decision": ruled.then, "why": ruled.why} if ruled else {"decision": None}
        call.notes.append(("rule", {"rule": rule.name, "args": call.shown} | outcome))
    if matches:
        return max(matches, key=lambda ruled: _STRICTNESS.index(ruled.then))
    write = call.spec.write
    if write is not None and write.asks:
        return Ruled("ask", f"{call.spec.name} is {write.label.replace('_', '-')}, so it needs approval.")
    return Ruled("allow", "It needs no approval by default.")


def denied_since(call: CallState) -> Steps[Error | None]:
    """A hook may take hours, and a rule that denies may have come true meanwhile."""
    for rule in call.policy.rules:
        if rule.then == "deny" and (ruled := _ruling(call, rule, (yield from holds(call, rule.when)))):
            call.notes.append(("rule", {"rule": rule.name, "args": call.shown, "decision": "deny", "why": ruled.why}))
            return Error("denied", ruled.why)
    return None


def _ruling(call: CallState, rule: Rule, answer: Any) -> Ruled | None:
    """Any true value asks or denies. Only True allows, since a check that gives its reason for refusing is true too."""
    try:
        is_match = isinstance(answer, Exception) or bool(answer)
    except Exception as error:
        is_match, answer = True, error
    if isinstance(answer, Exception):
        why = f"The rule {rule.name!r} raised {describe(answer)}, which denies."
        return Ruled("deny", mask(why, arguments.sensitive(call)))
    if is_match and rule.then == "allow" and answer is not True:
        log("The rule %r gave a %s, and only True allows a call", rule.name, type(answer).__name__)
        return None
    verb = {"allow": "allows", "ask": "asks for approval of", "deny": "denies"}[rule.then]
    return Ruled(rule.then, f"The rule {rule.name!r} {verb} this call.") if is_match else None


def keep_wording(call: CallState) -> Steps[None]:
    """A call that rewords an ignored argument goes on with the words that its approver was shown."""
    item = yield from in_call(call, _latest_item)
    if item is not None and item.status in OPEN_APPROVAL and call.identity is not None:
        differs = any(
            item.fingerprint.get(name) != call.identity.fingerprint.get(name) for name in call.identity.ignored
        )
        as_sent = call.given
        if differs and arguments.restore(call, item.arguments, item.fingerprint) is not None:
            call.given = as_sent  # The approval will not cover the new words, so it is asked for again.


def take_preview(call: CallState) -> Steps[AnyResult | None]:
    """Set `call.preview`. A preview that fails is the call's result."""
    write = call.spec.write
    if write is None or write.preview is None:
        return None
    result = yield from run_hook(call.acting_as("preview"), write.preview, partial(from_hook, writes=False))
    if isinstance(result, Found):
        call.preview = result.value
        call.preview_gap = f"The preview is not whole: {result.note or 'there is more.'}" if result.partial else ""
        return None
    if isinstance(result, Error):
        return changed(
            result, message=f"The preview failed, so nothing was done. {result.message}", maybe_applied=False
        )
    return result


def check(tx: Tx, call: CallState, ruled: Ruled, repeats: tuple[str, ...]) -> ItemRecord | Error | None:
    """The approval that covers this call, the item that must be answered first, a refusal, or None if it needs none."""
    run, latest = tx.run(call.run.id), _latest_item(tx, call)
    if call.resumes is not None and not (latest and latest.status in OPEN_APPROVAL):
        return Error("denied", "The approval of this call no longer stands, so it did not run.")
    if latest is not None and latest.status == "denied" and latest.reported_in_turn in (None, run.turn):
        return _denial(tx, call, latest)
    after_denial = latest is not None and latest.status != "used" and (latest.status == "denied" or latest.after_denial)
    current = latest if latest is not None and latest.status in OPEN_APPROVAL else None
    if current is not None:  # Learning that the earlier effect happened makes this call no less of a repeat.
        stands = [each for each in current.repeats if (effect := tx.effect(each)) and effect.state in STANDING]
        repeats = tuple(dict.fromkeys([*repeats, *stands]))
    if ruled.then == "allow" and not repeats and not after_denial and not (current and current.status == "approved"):
        if current is not None and not call.probing:
            items.set_status(tx, current, "void", text="The call no longer needs approval.")
        return None

    reasons = [ruled.why] if ruled.then == "ask" else []
    drifted = False
    if current is not None:
        change = _change(tx, call, current, repeats)
        if change is None:
            return current
        items.set_status(tx, current, "replaced", text=change)
        preview_changed = current.preview_digest != _preview_digest(call)
        if preview_changed and current.drifted and current.expires:
            return Error("precondition_failed", f"It was approved twice, and each time it then changed. {change}")
        drifted = preview_changed and (current.drifted or bool(current.expires))
        reasons.append(change)
    if repeats:
        reasons.append(_why_a_repeat(tx, call, repeats))
    elif after_denial:
        reasons.append(f"The same call was denied before. {_NEEDS_NAME}")
    return _open(tx, call, reasons, drifted=drifted, repeats=list(repeats), after_denial=after_denial)


def ask(call: CallState, item: ItemRecord) -> Steps[Error | None]:
    """Put a waiting item to the `approve` hook. None means that the call should look again."""
    call.resumes, call.was_asked_about = None, True
    if call.policy.approve is None:
        return waiting(item)
    answer = yield from consult(call, call.policy.approve, item.public())
    decision = Decision(answer) if isinstance(answer, bool) else answer if isinstance(answer, Decision) else None
    if decision is None and answer is not None:
        said = f"raised {describe(answer)}" if isinstance(answer, Exception) else f"returned {brief(answer)}"
        text = mask(f"The hook {said}, which is not a yes.", arguments.sensitive(call))
        call.notes.append(("approval", {"item": item.id, "status": "undecided", "text": text}))
    return (yield from in_call(call, partial(_record_decision, item.id, decision), "durable"))


def waiting(item: ItemRecord) -> Error:
    advice = (
        "Tell the user that it waits for approval. Once it is approved, make the same call with the same arguments."
    )
    advice = f"Unless the user wants it done a second time, leave it. If they do: {advice}" if item.repeats else advice
    preview = "" if item.preview is None else f" Preview: {brief(thaw(item.preview), 1000)}"
    recovery = Recovery(tier="ask_human", advice=advice, inbox_id=item.id)
    return Error("approval_required", f"It has not run. {item.reason}{preview}", recovery=recovery)


def give_back(tx: Tx, call: CallState, effect: EffectRecord) -> None:
    """A resumed call met an outage. No model is there to call again, so its approval must not be spent for nothing."""
    assert call.claim is not None
    if (item := tx.item(call.claim.approval_id or "")) is None or effect.called_off:
        return
    effect.reported = True
    tx.save_effect(effect)
    if history.may_be_half_done(effect):
        _open(tx, call, [_why_a_repeat(tx, call, (effect.id,))], repeats=[effect.id])
    else:
        item.effect_id, item.arguments = None, arguments.stored(call)
        items.set_status(tx, item, "approved", text="The service was away, so the call can be resumed again.")


def withdraw(tx: Tx, call: CallState, why: str) -> None:
    """Void this call's own open approval."""
    if (item := _latest_item(tx, call)) and item.status in OPEN_APPROVAL:
        items.set_status(tx, item, "void", text=why)


def _why_a_repeat(tx: Tx, call: CallState, repeats: tuple[str, ...]) -> str:
    states = {effect.state for each in repeats if (effect := tx.effect(each))}
    outcome = "has already succeeded" if "done" in states else "has an unknown outcome"
    outcome = "was refused by the service after it may have done a part" if states == {"failed"} else outcome
    return f"An earlier {call.spec.name} call {outcome}, and this one may repeat it. {_NEEDS_NAME}"


def _record_decision(item_id: str, decision: Decision | None, tx: Tx, call: CallState) -> Error | None:
    item = tx.item(item_id)
    if item is None or item.status in ("void", "lapsed"):
        if call.spec.write is not None and history.recall(tx, call).effect is not None:
            return None  # It was withdrawn because a twin has made the effect.
        return Error("denied", "The request for approval was withdrawn, so the call did not run.")
    if item.status == "waiting" and decision is not None:
        is_named = bool(decision.by and decision.by.strip())
        if not decision.approved or is_named or not (item.repeats or item.after_denial):
            status: Any = "approved" if decision.approved else "denied"
            items.set_status(tx, item, status, by=decision.by, text=decision.reason and str(decision.reason))
    if item.status == "denied":
        return _denial(tx, call, item)
    return waiting(item) if item.status == "waiting" else None


def _denial(tx: Tx, call: CallState, item: ItemRecord) -> Error:
    if item.reported_in_turn is None and not call.probing:
        item.reported_in_turn = tx.run(item.run_id).turn
        tx.save_item(item)
    who, why = f" by {item.by}" if item.by else "", f" The reason: {item.answer}" if item.answer else ""
    return Error("denied", f"This call was denied{who} and did not run.{why}")


def _latest_item(tx: Tx, call: CallState) -> ItemRecord | None:
    """The latest approval asked for this call. One for the same key and other arguments is voided on the way."""
    assert call.identity is not None
    run, mine = tx.run(call.run.id), []
    where = call.identity.key_slots or [*slots(run, call), *call.identity.blank_slots]
    for item in tx.items_in_slots(run.id, dict.fromkeys(where, depth(call))):
        items.lapse(tx, item)
        if same(item.fingerprint, call.identity):
            mine.append(item)
        elif call.identity.key_slot is not None and item.status in OPEN_APPROVAL and call.resumes is None:
            items.set_status(tx, item, "void", text="A newer call has the same key and other arguments.")
    return max(mine, key=lambda item: item.position, default=None)


def _change(tx: Tx, call: CallState, item: ItemRecord, repeats: tuple[str, ...]) -> str | None:
    """Why an open item does not cover this call, if it does not."""
    assert call.identity is not None
    if item.status == "approved" and tx.now >= item.expires:
        return "The earlier approval has expired."
    if not same(item.fingerprint, call.identity, exactly=True):
        return f"{'An argument' if call.identity.ignored else 'A default'} has changed since approval was asked for."
    if item.preview_digest != _preview_digest(call):
        before, now = (
            plain(thaw(item.preview)),
            mask(plain(thaw(freeze_returned(call.preview))), arguments.sensitive(call)),
        )
        return (
            f"The preview has changed: {', '.join(list(_differences(before, now, ''))[:10]) or 'in what is not shown'}."
        )
    if not set(repeats) <= set(item.repeats) or (item.status == "waiting" and item.repeats and not repeats):
        return "The run's other effects have changed since approval was asked for."
    return None


def _preview_digest(call: CallState) -> str:
    """A preview that was whole and is now only the first part of more has changed."""
    return digest([call.preview, "not whole"] if call.preview_gap else call.preview)


def _differences(before: Any, now: Any, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from _differences(before.get(name), now.get(name), f"{path}.{name}" if path else name)
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from _differences(pair[0], pair[1], f"{path}[{index}]")
    elif before != now:
        yield f"{path or 'it'} from {brief(before, 60)} to {brief(now, 60)}"


def _open(tx: Tx, call: CallState, reasons: list[str], **details: Any) -> ItemRecord:
    assert call.identity is not None
    run, tool = tx.run(call.run.id), call.spec.name
    if call.identity.key_slot is None and (earlier := tx.memo(run.id, f"asked {tool}")):
        still_open = [each for item_id in earlier if (each := tx.item(item_id)) and each.status in OPEN_APPROVAL]
    else:
        still_open = []
    if still_open:
        reasons.append(f"An earlier {tool} call with other arguments still waits ({still_open[-1].id}).")
    stored, known = arguments.stored(call), arguments.sensitive(call)
    item = ItemRecord(
        run.id,
        "approval",
        mask(" ".join(filter(None, [*reasons, call.preview_gap])), known),
        tool,
        stored["validated"],
        freeze_returned(call.preview, arguments.secrets(call)),
        slot=call.identity.key_slot or own_slot(run, call),
        fingerprint=call.identity.fingerprint,
        arguments=stored,
        call_id=call.call_id,
        preview_digest=_preview_digest(call),
        ttl=call.policy.approval_ttl,
        lapses=tx.now + call.policy.request_ttl,
        **details,
    )
    tx.remember(run.id, {f"asked {tool}": [each.id for each in (*still_open[-8:], item)]})
    return items.open_item(tx, item, call=call.ref)
