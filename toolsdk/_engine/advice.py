"""Where a result starts among the four tiers, and what the model is told to do about it."""

from __future__ import annotations

from toolsdk._call.calls import Bound
from toolsdk._declare.policy import Policy
from toolsdk._results.codes import CODES, Tier
from toolsdk._results.variants import AnyResult, Empty, Error, Found, Recovery, changed, marks, noted, words_of
from toolsdk._results.wording import ADVICE

ASKED = "A person has been asked."


def uncounted_recovery(call: Bound, result: AnyResult) -> Recovery | None:
    """The recovery of a result that does not climb. None if it is an answer."""
    if (tier := _first_tier(result, call.policy)) is None:
        return None
    if result.recovery is not None and is_waiting(call, result):
        return result.recovery
    advice = _for_error(call, result) if isinstance(result, Error) else _for_doubt(call, result)
    return Recovery(tier=tier, advice=advice)


def with_uncounted_recovery(call: Bound, result: AnyResult) -> AnyResult:
    recovery = None if type(result) is Found else uncounted_recovery(call, result)
    return result if recovery is result.recovery else changed(result, recovery=recovery)


def is_waiting(call: Bound, result: AnyResult) -> bool:
    """Whether the call waits for a person or a twin, which is no failure of the model's."""
    return isinstance(result, Error) and (
        (result.code == "in_progress" and not call.progress.ran)
        or (result.recovery is not None and result.recovery.inbox_id is not None)
    )


def with_answer(result: AnyResult, answer: str, *, instead: bool = False) -> AnyResult:
    """The result, with a person's answer where the model will read it: after the advice, or `instead` of it."""
    if result.recovery is None:
        if isinstance(result, Empty):
            return changed(result, reason=f"{result.reason.rstrip('.')}. {answer}")
        return noted(result, answer) if isinstance(result, Found) else result
    advice = answer if instead else f"{result.recovery.advice.removesuffix(f' {ASKED}')} {answer}"
    return changed(result, recovery=result.recovery.model_copy(update={"advice": advice}))


def with_note(result: AnyResult, note: str) -> AnyResult:
    """The result, with a sentence added to its own words."""
    if isinstance(result, Found):
        return noted(result, note)
    return changed(result, **{"message" if isinstance(result, Error) else "reason": f"{words_of(result)} {note}"})


def _first_tier(result: AnyResult, policy: Policy) -> Tier | None:
    """The SDK's own retries are over by now, so no result starts at the first."""
    if isinstance(result, Found) or (isinstance(result, Empty) and result.conclusive):
        return None
    if not isinstance(result, Error):
        return "ask_human" if marks(result).tie else "retry_step"
    tier = policy.tiers.get(result.code, CODES[result.code].tier)
    return "retry_step" if tier == "retry_call" else tier


def _reached_the_tool(call: Bound) -> bool:
    return call.progress.ran or call.progress.replayed is not None


def _for_doubt(call: Bound, result: AnyResult) -> str:
    """For an empty that proves nothing, or a guess."""
    if call.spec.effect is None and _reached_the_tool(call):
        return "The tool may have changed something, so check with another tool."
    if isinstance(result, Empty):
        return "Search differently, or say: I could not confirm whether any exist."
    if marks(result).tie:
        return "Show the user these matches, and ask which one is meant. Do not choose."
    return "Search with more detail, or tell the user that you are not sure and ask them to confirm."


def _for_error(call: Bound, error: Error) -> str:
    write = call.spec.write
    if marks(error).dead_end == "exit" and call.spec.write is None:
        return "Deal with the cause before you run the command again."
    if error.maybe_applied and not call.spec.reads and _reached_the_tool(call):
        return "Do not repeat it. Check another way, or tell the user."
    if marks(error).unproven and write and not (write.idempotent or write.repeatable):
        then = "Do not reword it." if error.retryable else "A corrected call may run."
        return f"A part may be done, so the same call needs approval. {then}"
    if call.spec.reads and error.code in ("timeout", "unavailable", "internal", "invalid_output"):
        return "Try another tool, or apologize that you could not check now."
    if error.code not in ("rate_limited", "in_progress"):
        return ADVICE[error.code]
    wait = f"Wait {error.retry_after:g} seconds" if error.retry_after else "Wait a little"
    if call.spec.effect is None and _reached_the_tool(call):
        return f"{wait} before going on."
    return f"{wait}, then make the same call."
