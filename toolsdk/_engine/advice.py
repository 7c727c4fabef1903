"""Where a result starts among the four tiers, and what the model is told to do about it."""

from __future__ import annotations

from toolsdk._call.calls import Bound
from toolsdk._declare.policy import Policy
from toolsdk._results.codes import CODES, Tier
from toolsdk._results.variants import AnyResult, Empty, Error, Found, Recovery, changed, marks, noted, words_of

ASKED = "A person has been asked."
_ADVICE = {
    "timeout": "The service did not answer. Try later or use another tool, and do not take this for an empty result.",
    "unavailable": "The service is failing. Try later or use another tool, and do not take this for an empty result.",
    "invalid_arguments": "Correct the arguments that the message names, and call again.",
    "unknown_tool": "Use one of the tools that exist.",
    "precondition_failed": "Do what the message says is missing, then call again.",
    "rejected": "The same call would be refused again. Change the arguments, or use another tool.",
    "internal": "The tool itself failed. Try other arguments or another tool.",
    "invalid_output": "The tool's answer is not a result. Try other arguments or another tool.",
    "denied": "Do not try it again or work round it. Go on without it, or tell the user.",
    "conflict": "Do not change the key to get round this. Find out what the earlier call did, or tell the user.",
    "unauthorized": "Only a person can grant access. Tell the user.",
    "budget_exceeded": "Choose something that costs less, or tell the user. Only a person can raise the budget.",
    "stopped": "Make no more of these calls. Tell the user what is done and what is not.",
    "approval_required": "Tell the user that it waits for approval.",
    "outcome_unknown": "Do not send it again, and do not report it as done or as failed.",
}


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
        return "Do not take this for a firm answer. The tool may have changed something, so check with another tool."
    if isinstance(result, Empty):
        return "Do not say that there are none. Check the arguments, widen the search or use another tool."
    if marks(result).tie:
        return "Do not choose. Show the user the candidates and ask which one is meant."
    return "Do not rely on this guess. Give more detail, or confirm it with the user."


def _for_error(call: Bound, error: Error) -> str:
    write = call.spec.write
    if marks(error).dead_end == "exit" and call.spec.write is None:
        part = "" if call.spec.reads else " It may have done a part of its work."
        return f"The command failed.{part} Deal with the cause before you run it again."
    if error.maybe_applied and not call.spec.reads and _reached_the_tool(call):
        return "It may have taken effect, so do not repeat it. Check with another tool, or tell the user."
    if marks(error).unproven and write and not (write.idempotent or write.repeatable):
        stands = "What the tool did before that request may stand, so the same call again needs a person's approval."
        then = "Do not reword the call to get round that." if error.retryable else "A corrected call may run."
        return f"The request was not carried out. {stands} {then}"
    if error.code not in ("rate_limited", "in_progress"):
        return _ADVICE[error.code]
    wait = f"Wait {error.retry_after:g} seconds" if error.retry_after else "Wait a little"
    if call.spec.effect is None and _reached_the_tool(call):
        return f"{wait} before going on."
    return f"{wait}, then make the same call. The arguments are fine."
