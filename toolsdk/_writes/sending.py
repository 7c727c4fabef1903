"""Run a body or an undo under its claim."""

from __future__ import annotations

from collections.abc import Callable

from toolsdk._attempts.running import waited_to_retry
from toolsdk._call.progress import Claim
from toolsdk._call.run_calls import RunCall
from toolsdk._data.plain import brief
from toolsdk._drivers.steps import Step, Steps
from toolsdk._results.variants import AnyResult, Empty, Error, Found, changed, marks
from toolsdk._writes import claims
from toolsdk._writes.verifying import did_not_happen, verify


def send(call: RunCall, claim: Claim, attempt: Callable[[RunCall], Step]) -> Steps[AnyResult]:
    """It is run again only if it is known not to have applied, or is idempotent."""
    write = claim.write
    while True:
        result: AnyResult = yield attempt(call)
        _judge(call, claim, result)
        if claim.doubted and not isinstance(result, Found) and (write.idempotent or write.verify):
            yield from claims.confirm(call, claim)  # Other calls must know of the doubt while this one tries to end it.
        if not write.idempotent:
            result = yield from _verified(call, claim, result)
        if not (yield from waited_to_retry(call, result, safe_to_repeat=write.idempotent)):
            break
        if not (yield from claims.confirm(call, claim)):
            result = changed(result, retryable=False)
            break
    claim.result = (yield from _verified(call, claim, result)) if write.idempotent else result
    return claim.result


def may_have_applied(result: AnyResult) -> bool:
    """For any result of a write but a `Found`."""
    return result.maybe_applied if isinstance(result, Error) else not (isinstance(result, Empty) and result.conclusive)


def doubt(call: RunCall, claim: Claim) -> None:
    """The latest attempt may have been applied, or may yet be, by work that it left running."""
    from toolsdk._attempts.leftovers import left_running

    claim.doubted = True
    if call.progress.latest is not None:
        claim.leftovers = left_running(call.progress.latest, claim.leftovers)


def has_exited(call: RunCall, claim: Claim) -> bool:
    return not call.progress.abandoned and claim.leftovers is None


def _judge(call: RunCall, claim: Claim, result: AnyResult) -> None:
    """A success, or a refusal that nobody vouches for, stays unjudged: a signal now must not count it as not sent."""
    if isinstance(result, Found):
        return
    unproven = marks(result).unproven
    # The next rollback would run an undo again unasked, so there a refusal that nobody vouches for is not enough.
    if may_have_applied(result) or (unproven and call.role == "undo"):
        doubt(call, claim)
    if call.progress.latest is not None:
        call.progress.latest.is_judged = not unproven


def _verified(call: RunCall, claim: Claim, result: AnyResult) -> Steps[AnyResult]:
    """The result, once `verify` has been asked about a doubt."""
    write = claim.write
    if isinstance(result, Found) or not claim.doubted or write.verify is None or write.repeatable:
        return result
    answer = yield from verify(call, write.verify)
    if isinstance(answer, Found):
        return changed(answer, recovery=None)
    if isinstance(answer, Error) and isinstance(result, Error):
        return changed(result, message=f"{result.message.rstrip('.')}. Checking it failed too: {answer.message}")
    if did_not_happen(answer) and write.settle == 0 and has_exited(call, claim) and not claim.is_resend:
        claim.doubted = False
        failure = result if isinstance(result, Error) else Error("rejected", f"The tool answered {brief(result)}.")
        return changed(failure, maybe_applied=False, message=f"{failure.message} A check shows that it did not happen.")
    return result
