"""The three paths of a call in a run: a read, a write and an undo. The order of their stages is the guarantee.

Each is a generator of steps, written once for sync and async. A stage gives the next value, or an ending.

A write goes from a `Request` through `WriteCall`, `New`, `Vetted`, perhaps `MustAsk`, and `Claimed`, to `Sent`. It can
end before that as `Refused` or `Replayed`. These values are frozen, and only `call.progress` changes. If an approver
has changed the arguments, a stage gives `EDITED`, and `editing` builds the call that starts again. A resumed call
leaves its result in the run for the model, through `handing_back`.

The hard choices are pure, so that they can be read and tested without a database: `history.decide`, the tables in
`_ledger/states.py`, `recovery.climb`, `window.judge` and `_http/review.py`.
"""

from __future__ import annotations

from toolsdk._attempts.running import body_attempt, run_unclaimed
from toolsdk._call.calls import BY_CODE, Request
from toolsdk._call.endings import Claimed, Ending, Ran, Refused, Replayed, Sent
from toolsdk._call.progress import Claim
from toolsdk._call.run_calls import Identified, RunCall, WriteCall, in_call
from toolsdk._call.session import TENANT, Session, tenant_of
from toolsdk._drivers.steps import Steps
from toolsdk._engine import clearing, editing, looking, loops, opening, undoing
from toolsdk._engine.finishing import finish
from toolsdk._engine.handing_back import wait_for_resumed
from toolsdk._engine.interruptions import record_eventually, record_interruption, without_ledger
from toolsdk._engine.opening import Misfit
from toolsdk._engine.undoing import UndoEnding
from toolsdk._errors import LedgerError
from toolsdk._ledger.records import InboxItem
from toolsdk._permission.edits import EDITED
from toolsdk._results.variants import AnyResult, Error
from toolsdk._writes import closing, history, unknowns
from toolsdk._writes.history import Earlier, New
from toolsdk._writes.sending import send


def read(call: RunCall) -> Steps[Ending]:
    """A read, or a tool of no declared effect. Most have no guard, rule or limit, and so go straight to the body."""
    admitted = yield from loops.admission(call)
    if isinstance(admitted, Refused):
        return admitted
    if admitted.has_approvals and admitted.is_being_resumed and call.caller.reads_result:
        yield from wait_for_resumed(call.session)
    if isinstance(call, Identified) or admitted.has_approvals:
        call = opening.with_identity(call)
        vetted = yield from clearing.vet(call)
        if isinstance(vetted, Refused):
            return vetted
        spends = call.spec.cost is not None or call.spec.limits_in(call.policy)
        needs_ledger = vetted.ruled.then == "ask" or spends or admitted.has_approvals
        if needs_ledger and (refusal := (yield from clearing.ask_until(clearing.reserve, call, vetted))):
            return refusal
    if call.caller.kind == "probe":
        return clearing.WOULD_RUN
    return Ran((yield from run_unclaimed(call)))


def write(call: WriteCall) -> Steps[Ending]:
    """No rule, hook or body runs until the history has said that this call is no replay."""
    past = yield from looking.look(call)
    if isinstance(past, Refused | Replayed):
        return past
    call = opening.with_key(call, past.key)

    if isinstance(past, Earlier):  # Nobody knows whether that one happened.
        if call.caller.kind == "probe":
            return Refused(history.outcome_unknown(past.effect))
        if (yield from clearing.may_resend(call, past)):
            settled = yield from clearing.claim_resend(call, past)
        else:
            settled = yield from unknowns.settle(call, past)
        if not isinstance(settled, New | None):
            return (yield from _send(settled)) if isinstance(settled, Claimed) else settled
    if call.caller.effect is not None:
        return (yield from clearing.ask_again(call, call.caller.effect.id))

    vetted = yield from clearing.vet(call)
    if isinstance(vetted, Refused):
        return vetted
    claimed = yield from clearing.ask_until(clearing.claim_after(past), call, vetted)
    return (yield from _send(claimed)) if isinstance(claimed, Claimed) else claimed


def undo(session: Session, effect_id: str) -> Steps[UndoEnding]:
    """An undo is claimed, sent and recorded like a write."""
    prepared = yield from undoing.prepare(session, effect_id)
    if isinstance(prepared, UndoEnding):
        return prepared
    call = prepared.call
    try:
        claim = yield from in_call(call, "durable", undoing.claim, effect_id)
        if not isinstance(claim, Claim):
            return claim
        result = yield from send(call, claim, prepared.attempt)
    except BaseException as signal:
        if (held := call.progress.claim) is not None:
            yield from record_eventually(call, closing.after_signal(call, held, signal), signal)
        raise
    else:
        yield from record_eventually(call, closing.after_result(call, claim, result, reported=True))
        return undoing.ending_of(call, claim, result)
    finally:
        closing.release(call)


def make(request: Request, session: Session) -> Steps[AnyResult]:
    """Open a call, and perform it. The run's tenant must be known first, since it may be one of the arguments."""
    if session.doubts_tenant or TENANT in request.spec.parameters.injected_keys:
        try:
            yield from tenant_of(session)
        except LedgerError as error:
            unmade = request._replace(given=Error("unavailable", str(error)), caller=BY_CODE)
            return (yield from without_ledger(opening.open_call(unmade, session), error))
    return (yield from perform(opening.open_call(request, session)))


def perform(call: RunCall) -> Steps[AnyResult]:
    """Take a call down its path and finish it. However it ends, its claim is closed and let go."""
    try:
        try:
            call = yield from opening.prepare(call)
            call, ending = yield from _to_its_ending(call)
        except LedgerError as error:
            if call.progress.ran:  # It came from the body, as a signal that the policy lets through.
                raise
            return (yield from without_ledger(call, error))
        return (yield from finish(call, ending))
    except BaseException as signal:
        yield from record_interruption(call, signal)
        raise
    finally:
        closing.release(call)


def probe(request: Request, session: Session) -> Steps[InboxItem | None]:
    """The approval that a call would wait for. It goes as far as the claim, takes nothing, and is not finished."""
    try:
        yield from tenant_of(session)
        call = yield from opening.prepare(opening.open_call(request, session))
        result = (yield from _to_its_ending(call))[1].result
        if not (isinstance(result, Error) and result.code == "approval_required" and result.recovery):
            return None
        item_id = result.recovery.inbox_id or ""
        item = yield from in_call(call, "write", lambda tx, _: tx.item(item_id))
    except LedgerError:  # The call itself will say so.
        return None
    return item.public() if item else None


def _to_its_ending(made: RunCall) -> Steps[tuple[RunCall, Ending]]:
    """A call whose approver has changed its arguments goes down its path again with those, from the start."""
    call, ending = made, (yield from _path(made))
    for _ in range(clearing.ROUNDS):
        if ending is not EDITED:
            break
        call = yield from editing.as_edited(made)
        ending = yield from _path(call)
    if call.edit is not None and isinstance(ending, Refused) and ending is not clearing.WOULD_RUN:
        ending = yield from editing.unless_the_edit_failed(call, ending)
    return call, ending


def _path(call: RunCall) -> Steps[Ending]:
    if isinstance(call, Misfit):
        return _refuse(call)
    if isinstance(call, WriteCall):
        return clearing.rehearse(call) if call.session.dry_run else write(call)
    return read(call)


def _refuse(call: Misfit) -> Steps[Ending]:
    """That the run is stopped matters more than what is wrong with the call."""
    admitted = yield from loops.admission(call)
    return admitted if isinstance(admitted, Refused) and not admitted.guard else call.refusal


def _send(claimed: Claimed) -> Steps[Sent]:
    return Sent((yield from send(claimed.call, claimed.claim, body_attempt)), claimed)
