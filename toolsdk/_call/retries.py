"""The retry rule, for a body, a hook and a single HTTP request alike."""

from __future__ import annotations

import threading

from toolsdk._call.calls import Bound
from toolsdk._data.cuts import both_ends
from toolsdk._declare.policy import Policy
from toolsdk._results.variants import Error

_LOCK = threading.Lock()  # The requests of one attempt may come from several threads.


def pause_before_retry(policy: Policy, failure: Error, attempt: int) -> float | None:
    """Seconds to wait after this attempt, or None if there is to be no other. Whether one is safe is not asked here."""
    is_worth_it = (
        failure.retryable
        and policy.tiers.get(failure.code, "retry_call") == "retry_call"
        and (failure.retry_after or 0) <= policy.max_wait
        and attempt < policy.call_attempts
    )
    if not is_worth_it:
        return None
    from tenacity import RetryCallState, Retrying  # A call that works does not pay for loading it.

    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = attempt
    state.set_result(failure)
    return float(max(min(policy.wait(state), policy.max_wait), failure.retry_after or 0))


def take_attempt(call: Bound, failure: Error, pause: float) -> bool:
    """Use up one of the call's attempts, if it has one left."""
    with _LOCK:
        if (attempt := call.progress.attempt) >= call.policy.call_attempts:
            return False
        message = both_ends(failure.message, call.sensitive)
        call.note("attempt", attempt=attempt, of=call.role, wait=pause, code=failure.code, message=message)
        call.progress.attempt += 1
    return True
