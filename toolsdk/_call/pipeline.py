"""The path of a call, written once for sync and async.

    arguments → replay, or settle an unknown → guards → rules, preview, approval
              → claim, reserving the cost → run, with retries → classify → record → recovery

A stage gives a result to end the call there, or None to let it go on.
"""

from __future__ import annotations

from functools import partial

from toolsdk._call.after import loops, record
from toolsdk._call.after.present import present
from toolsdk._call.before import approval, arguments, claims, guards, history
from toolsdk._call.before.approval import Ruled
from toolsdk._call.before.history import Past
from toolsdk._call.before.identity import identify, same
from toolsdk._call.before.placement import misplaced
from toolsdk._call.before.spellings import respell
from toolsdk._call.during import writes
from toolsdk._call.during.attempts import retry, run_without_claim
from toolsdk._call.state import CallState
from toolsdk._call.steps import Steps, in_call
from toolsdk._data.log import log
from toolsdk._data.plain import brief
from toolsdk._errors import LedgerError
from toolsdk._ledger import effects, items
from toolsdk._ledger.records import ItemRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import AnyResult, Error, changed

_ROUNDS = 50  # Of asking. Only concurrent callers who keep taking each other's approval need more than three.


def perform(call: CallState) -> Steps[AnyResult]:
    result: AnyResult | None = misplaced(call)
    if call.session is None:
        if (result := arguments.bind(call)) is None:
            result = yield from run_without_claim(call)
        return record.without_ledger(call, present(call, result))
    try:
        try:
            result = yield from clear(call, result)
        except LedgerError as error:
            return (yield from _without_ledger(call, error))
        if result is None:
            result = yield from (writes.send(call) if call.claim else run_without_claim(call))
        return (yield from record.conclude(call, result))
    except BaseException as signal:
        yield from record.eventually(call, record.interruption(call, signal), signal)
        raise
    finally:
        claims.release(call)


def clear(call: CallState, refusal: AnyResult | None) -> Steps[AnyResult | None]:
    """Every stage before the body. After None, a write holds its claim."""
    call.began = call.clock.now()
    if call.args is None and (invalid := arguments.bind(call)) is not None:
        refusal = invalid
    if refusal is None and call.identity is None and (call.spec.write is not None or call.spec.is_guarded):
        if call.spec.parameters.guarded:
            yield from respell(call)
        call.identity = identify(call)
        if call.identity.ignored:
            yield from approval.keep_wording(call)
    call.data, call.shown = arguments.for_trace(call)
    call.likeness = loops.likeness(call.spec.name, call.data)
    if call.run.dry_run and not call.spec.reads:
        call.counted = False  # The real run shares these counters.
    if refusal is not None:
        stopped = yield from _admit(call)
        return stopped if stopped is not None and call.evidence is None else refusal
    if call.spec.write is not None and not call.run.dry_run:
        result = yield from _replay_or_settle(call)
    else:
        result = yield from _admit(call)
    if result is not None or call.claim is not None:
        return result
    if (result := (yield from guards.vet(call))) is not None:
        return result
    ruled = yield from approval.apply_rules(call)
    if ruled.then == "deny":
        return Error("denied", ruled.why)
    return (yield from _approve_and_claim(call, ruled))


def _admit(call: CallState) -> Steps[Error | None]:
    # Unless calls are counted this changes nothing, and need not wait for other writers.
    return in_call(call, loops.admit, "read" if call.spec.reads and call.policy.max_calls is None else "write")


def _replay_or_settle(call: CallState) -> Steps[AnyResult | None]:
    past, result = yield from in_call(call, partial(_look, True))

    def look_again() -> Steps[AnyResult]:
        nonlocal past, result
        past, result = yield from in_call(call, partial(_look, False))
        return result if result is not None and past.verdict == "wait" else Error("rejected", "")

    if result is not None and past.verdict == "wait" and not call.probing:
        yield from retry(call, result, look_again, safe_to_repeat=True)
        call.attempt = 1
    if result is None and past.effect is not None and past.effect.run_id != call.run.id:
        # Another run's outcome is given only to a call that could have made it.
        if (refusal := (yield from guards.vet(call))) is not None:
            return refusal
        yield from look_again()
    if result is not None or past.effect is None:
        return result
    if call.probing:
        return history.outcome_unknown(past.effect)
    if call.resends and (yield from approval.apply_rules(call)).then != "deny":
        if (refusal := (yield from guards.vet(call))) is not None:
            message = f"{refusal.message} Whether the earlier call happened is still unknown."
            return changed(refusal, message=message, maybe_applied=True)
        first = writes.as_first_sent(call, past.effect)
        call.args, call.preview, call.originals = first.args, first.preview, {}
        return (yield from in_call(call, _claim_resend, "durable"))
    call.resends = None
    return (yield from writes.settle(call, past))


def _look(is_first: bool, tx: Tx, call: CallState) -> tuple[Past, AnyResult | None]:
    """The call's past, and its result if that alone decides it."""
    past = history.recall(tx, call)
    if is_first and not past.is_redelivery and (stopped := loops.admit(tx, call)) is not None:
        is_twin = past.effect is not None and (past.verdict == "wait" or call.began < past.effect.changed_at)
        if not (is_twin and past.verdict in ("wait", "replay")):
            return Past(), stopped
    if past.effect is None:
        return past, None
    assert call.identity is not None
    if past.verdict in ("unknown", "wait") and same(past.effect.fingerprint, call.identity):
        history.note_delivery(tx, call, past.effect.id)
    if past.verdict == "unknown":
        call.resends = past.effect.id if writes.may_resend(tx, call, past.effect) else None
        return past, None
    if past.verdict == "replay" and past.effect.run_id != call.run.id and not call.vetted:
        return past, None
    return past, history.answer(tx, call, past)


def _approve_and_claim(call: CallState, ruled: Ruled) -> Steps[AnyResult | None]:
    if call.spec.write is None and ruled.then == "allow" and call.spec.cost is None and not call.was_asked_about:
        return None
    call.identity = call.identity or identify(call)
    for _ in range(_ROUNDS):
        if (failure := (yield from approval.take_preview(call))) is not None:
            return failure
        if call.spec.write is not None and call.run.dry_run:
            preview = "" if call.spec.write.preview is None else f" Preview: {brief(call.preview, 4000)}"
            return Error(
                "denied", f"This is a dry run, so {call.spec.name} did not run.{preview} {call.preview_gap}".strip()
            )
        if (refusal := (yield from guards.price(call))) is not None:
            return refusal
        outcome = yield from in_call(call, partial(_claim, ruled), "durable")
        if not isinstance(outcome, ItemRecord):
            return outcome
        refusal = yield from approval.ask(call, outcome)
        if refusal is not None or (refusal := (yield from guards.check_predicates(call))) is not None:
            return refusal
        if (refusal := (yield from approval.denied_since(call))) is not None:
            return refusal
    return Error("in_progress", "Identical calls keep taking this call's approval. It did not run.")


def _claim(ruled: Ruled, tx: Tx, call: CallState) -> AnyResult | ItemRecord | None:
    """Decide again, this time for good: a hook may have taken hours, and other calls have not stood still."""
    past = history.recall(tx, call) if call.spec.write is not None else Past()
    if past.effect is not None:
        return history.answer(tx, call, past)
    if (refusal := loops.stopped_since(tx, call)) is not None:
        return refusal
    if (refusal := guards.recheck(tx, call)) is not None or (refusal := guards.over_budget(tx, call)) is not None:
        return refusal
    item = approval.check(tx, call, ruled, past.repeats)
    if isinstance(item, Error) or (item is not None and item.status == "waiting"):
        return item
    if call.probing:
        return None
    if item is not None:
        item.effect_id = call.key
        items.set_status(tx, item, "used")
    if call.spec.write is not None:
        grounds = {"allowed": ruled.why} if item is None else {"approval": item.id, "by": item.by}
        claims.claim_new(tx, call, past, **grounds)
    elif call.cost:
        effects.spend(tx.run(call.run.id), call.cost)
        call.reserved = True
    return None


def _claim_resend(tx: Tx, call: CallState) -> AnyResult | None:
    past = history.recall(tx, call)
    if past.effect is None:
        call.resends = None  # It has been shown not to have happened, so this is a new try.
        return None
    if past.effect.id != call.resends or not writes.may_resend(tx, call, past.effect):
        return history.answer(tx, call, past)
    claims.claim(tx, call, past.effect, "resend")
    return None


def _without_ledger(call: CallState, error: LedgerError) -> Steps[AnyResult]:
    """Nothing runs unrecorded, except a read that the ledger has no say in."""
    log("%s", error)
    result: AnyResult = Error("unavailable", f"{call.spec.name} did not run. {error}", maybe_applied=False)
    if call.claim is not None:  # The commit may have gone through unanswered.
        call.run.ledger.later(claims.ending(call, result, reported=True))
    elif call.spec.reads and call.args is not None and not (call.spec.is_guarded or call.policy.rules):
        result = yield from run_without_claim(call)
    return record.without_ledger(call, present(call, result))
