"""What is recorded of a call that cannot be finished, because of a signal or because the ledger is away."""

from __future__ import annotations

from collections.abc import Callable

from toolsdk._attempts.running import run_unclaimed
from toolsdk._call.binding import is_decided_on
from toolsdk._call.run_calls import RunCall, in_call
from toolsdk._data.plain import shorten
from toolsdk._drivers.steps import Steps
from toolsdk._engine.advice import with_uncounted_recovery
from toolsdk._engine.opening import Misfit
from toolsdk._engine.present import present
from toolsdk._errors import LedgerError
from toolsdk._ledger.transaction import Tx
from toolsdk._permission import spending
from toolsdk._results.variants import AnyResult, Error
from toolsdk._writes import closing


def without_ledger(call: RunCall, error: LedgerError) -> Steps[AnyResult]:
    """Nothing runs unrecorded, except a read that the ledger has no say in."""
    call.log("%s", error)
    result: AnyResult = Error("unavailable", f"{call.spec.name} did not run. {error}", maybe_applied=False)
    if (claim := call.progress.claim) is not None:  # The commit may have gone through unanswered.
        call.session.ledger.later(closing.after_result(call, claim, result, reported=True))
    elif call.spec.reads and not (isinstance(call, Misfit) or is_decided_on(call)):
        result = yield from run_unclaimed(call)
    return with_uncounted_recovery(call, present(call, result))


def record_interruption(call: RunCall, signal: BaseException) -> Steps[None]:
    """Close the claim of a call that ends with no result, and give back all that it had taken from its run."""
    progress, claim, run_id = call.progress, call.progress.claim, call.session.id
    closed = closing.after_signal(call, claim, signal) if claim is not None and not claim.recorded else None
    seconds = round(max(call.clock.now() - call.began, 0.0), 6)

    def record(tx: Tx) -> None:
        call.enter(tx)
        run = tx.run(run_id)
        if closed is not None:
            closed(tx)
        elif progress.effect_id is not None:
            _mark_unreported(tx, run_id, progress.effect_id)
        run.answers[:0] = progress.answers
        note_undeclared(tx, call)
        if not progress.ran:
            spending.give_back(tx, call)
        fields = {"call": call.ref, "args": call.shown, "by": type(signal).__name__, "seconds": seconds}
        given_id = {"call_id": shorten(call.caller.call_id, 200)} if call.caller.call_id else {}
        tx.emit(run_id, "interrupted", call.spec.name, fields | given_id)

    return record_eventually(call, record, signal)


def record_eventually(call: RunCall, work: Callable[[Tx], object], signal: BaseException | None = None) -> Steps[None]:
    """Record now if that can be done, and else before this process next uses the ledger."""
    is_owed = not call.progress.crashed
    try:
        if is_owed and not isinstance(signal, GeneratorExit):  # A generator that is being closed may not yield.
            yield from in_call(call, "durable", lambda tx, _: work(tx))
            is_owed = False
    except LedgerError as error:
        call.log("The end of a call of %s could not be recorded yet: %s", call.spec.name, error)
    finally:
        if is_owed:
            call.session.ledger.later(work)


def note_undeclared(tx: Tx, call: RunCall) -> None:
    """A tool with no effect may have undone any earlier write, so none of those is simply replayed after it."""
    if call.progress.ran and call.spec.effect is None:
        run = tx.run(call.session.id)
        run.writes, run.moves = run.writes + 1, run.moves + 1
        run.undeclared = sorted({*run.undeclared, call.spec.name})


def _mark_unreported(tx: Tx, run_id: str, effect_id: str) -> None:
    if (effect := tx.effect(effect_id)) and effect.state == "done" and effect.run_id == run_id:
        effect.reported = False
        tx.run(run_id).moves += 1
        tx.save_effect(effect)
