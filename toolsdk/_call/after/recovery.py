"""The recovery ladder: which tier acts on a result, and what the model is told to do."""

from __future__ import annotations

import re
from typing import Any

from toolsdk._call.after.loops import Loop
from toolsdk._call.state import CallState
from toolsdk._data.digest import hashed
from toolsdk._data.frozen import freeze, thaw
from toolsdk._data.plain import brief, compact, plain, shorten
from toolsdk._data.secrets import mask
from toolsdk._declare.policy import Policy
from toolsdk._ledger import items
from toolsdk._ledger.records import ItemRecord, RunRecord
from toolsdk._ledger.states import STANDING
from toolsdk._ledger.transaction import Tx
from toolsdk._results.codes import CODES, Tier
from toolsdk._results.variants import AnyResult, Empty, Error, Found, LowConfidence, Recovery, data_of, marks

_SHOWN = 5
_UNKNOWN = "an unknown tool"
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
    "budget_exceeded": "Only a person can raise the budget. Tell the user.",
    "stopped": "Make no more of these calls. Tell the user what is done and what is not.",
    "approval_required": "Tell the user that it waits for approval.",
    "outcome_unknown": "Do not send it again, and do not report it as done or as failed.",
}


def first_tier(result: AnyResult, policy: Policy) -> Tier | None:
    """Where a result starts on the ladder, once the SDK's own retries are over. None if it is an answer."""
    if isinstance(result, Found) or (isinstance(result, Empty) and result.conclusive):
        return None
    if not isinstance(result, Error):
        return "ask_human" if marks(result).tie else "retry_step"
    tier = policy.tiers.get(result.code, CODES[result.code].tier)
    return "retry_step" if tier == "retry_call" else tier


def climb(start: Tier, steps: int, replans: int, policy: Policy) -> Tier:
    """The tier for a failure that starts at `start`, after so many step retries and replans of its tool."""
    if start == "retry_step" and steps < policy.step_retries and not replans:
        return "retry_step"
    return "replan" if start != "ask_human" and replans < policy.replans else "ask_human"


def is_waiting(call: CallState, result: AnyResult) -> bool:
    """Whether the call waits for a person or a twin, which is no failure of the model's."""
    return isinstance(result, Error) and (
        (result.code == "in_progress" and not call.ran)
        or (result.recovery is not None and result.recovery.inbox_id is not None)
    )


def uncounted(call: CallState, result: AnyResult) -> Recovery | None:
    """The recovery of a result that does not climb."""
    tier = first_tier(result, call.policy)
    if tier is None or (is_waiting(call, result) and result.recovery is not None):
        return tier and result.recovery
    return Recovery(tier=tier, advice=_advice(call, result))


def recover(
    tx: Tx, call: CallState, result: AnyResult, loop: Loop | None, args: Any
) -> tuple[Recovery | None, ItemRecord | None]:
    """Count the result in its run. Gives its recovery, and the question that it opened, if any."""
    run, tool = tx.run(call.run.id), _counted_as(call)
    base = uncounted(call, result)
    tier, advice = (base.tier, [base.advice]) if base else (None, [])
    about = (
        "tie" if marks(result).tie else result.code if isinstance(result, Error) and tier == "ask_human" else "failures"
    )
    if base is None:
        run.failures.pop(tool, None)
        run.failures.pop(_UNKNOWN, None)
        items.close_questions(tx, run, lambda question: question["tool"] == tool and _is_answered(question, result))
    elif call.counted and not (isinstance(result, Empty) and (call.spec.effect is None or call.spec.polls)):
        tier = _count_failure(run, call, base.tier, f"{brief(args)} gave {getattr(result, 'code', result.kind)}")
    if loop is not None:
        tier = "ask_human" if loop.kind == "stop" or tier == "ask_human" else "replan"
        advice = [loop.advice] if base is None or loop.kind == "stop" else [*advice, loop.advice]
    if tier is None:
        return None, None
    if tier == "replan":
        advice.append(_for_replanning(tx, run, tool, result))
    if tier != "ask_human":
        return Recovery(tier=tier, advice=" ".join(filter(None, advice))), None

    if run.stopped and (loop is not None or about == "stopped"):
        about, reason = "stopped", f"The run is stopped. {run.stopped} Any answer lets it go on."
    else:
        about = "failures" if about == "stopped" else about
        reason = _question(result, tool, about)
        advice = advice if about != "failures" or _is_passing(result) else ["Stop trying this, and tell the user."]
    details = (
        {"which": call.likeness, "candidates": _texts(result.guess)}
        if about == "tie" and isinstance(result, LowConfidence)
        else {}
    )
    item_id, opened = ask(tx, run, tool, about, reason, args, **details)
    return Recovery(tier=tier, advice=" ".join([*advice, "A person has been asked."]), inbox_id=item_id), opened


def ask(
    tx: Tx, run: RunRecord, tool: str | None, about: str, reason: str, args: Any, **details: Any
) -> tuple[str, ItemRecord | None]:
    """One question for each cause. Gives its id, and the item too if it is new."""
    cause = about if about == "stopped" else f"{about} {tool} {details.get('which')}"
    if cause in run.questions:
        return run.questions[cause]["id"], None
    item = items.open_item(tx, ItemRecord(run.id, "question", reason, tool, freeze(args)))
    run.questions[cause] = {"id": item.id, "tool": tool, "about": about} | details
    return item.id, item


def _is_answered(question: dict[str, Any], result: AnyResult) -> bool:
    """Whether an answer from its tool removes a question's cause. For a tie it must be one of the candidates."""
    if question["about"] != "tie":
        return bool(question["about"] != "stopped")
    return isinstance(result, Found) and not set(question["candidates"]).isdisjoint(_texts(data_of(result)))


def _texts(value: Any) -> list[str]:
    strings = re.findall(r'"((?:[^"\\]|\\.)*)"(:?)', compact(plain(value)))
    return [hashed(text)[:8] for text, is_key in strings[:200] if not is_key]


def _counted_as(call: CallState) -> str:
    """Names that a model makes up share one count, or each new one would start afresh."""
    return call.spec.name if call.is_known else _UNKNOWN


def _count_failure(run: RunRecord, call: CallState, start: Tier, tried: str) -> Tier:
    count = run.failures.setdefault(_counted_as(call), {"retry_step": 0, "replan": 0, "ask_human": 0, "tried": []})
    if call.reply is not None and call.reply == count.get("reply"):
        count[count["tier"]] -= 1  # This failure takes the place of the one before it in the same reply.
    tier = climb(start, count["retry_step"], count["replan"], call.policy)
    count[tier] += 1
    count |= {"reply": call.reply, "tier": tier}
    count["tried"] = [*count["tried"], tried][-3:]
    return tier


def _advice(call: CallState, result: AnyResult) -> str:
    may_have_acted = (
        (call.ran or call.delivers)
        and not call.spec.reads
        and (call.spec.effect is None or getattr(result, "maybe_applied", False))
    )
    if may_have_acted and not isinstance(result, Error):
        return "Do not take this for a firm answer. The tool may have changed something, so check with another tool."
    if isinstance(result, Empty):
        return "Do not say that there are none. Check the arguments, widen the search or use another tool."
    if isinstance(result, LowConfidence):
        if marks(result).tie:
            return "Do not choose. Show the user the candidates and ask which one is meant."
        return "Do not rely on this guess. Give more detail, or confirm it with the user."
    assert isinstance(result, Error)
    if may_have_acted and result.maybe_applied:
        return "It may have taken effect, so do not repeat it. Check with another tool, or tell the user."
    if marks(result).unproven and call.spec.write and not (call.spec.write.idempotent or call.spec.write.repeatable):
        stands = "What the tool did before that request may stand, so the same call again needs a person's approval."
        then = "Do not reword the call to get round that." if result.retryable else "A corrected call may run."
        return f"The request was not carried out. {stands} {then}"
    if result.code in ("rate_limited", "in_progress"):
        wait = f"Wait {result.retry_after:g} seconds" if result.retry_after else "Wait a little"
        return (
            f"{wait} before going on."
            if may_have_acted
            else f"{wait}, then make the same call. The arguments are fine."
        )
    return _ADVICE[result.code]


def _is_passing(result: AnyResult) -> bool:
    return isinstance(result, Error) and result.code == "rate_limited"


def _for_replanning(tx: Tx, run: RunRecord, tool: str, result: AnyResult) -> str:
    tried = run.failures.get(tool, {}).get("tried")
    standing = [
        f"{effect.tool} {brief(mask(plain(thaw(effect.arguments['validated']))))}"
        + ("" if effect.state == "done" else " (outcome unknown)")
        for effect in tx.latest_effects(STANDING, run.id, _SHOWN + 1)
    ]
    more = "; and earlier ones" if len(standing) > _SHOWN else ""
    said = [f"These effects stand: {'; '.join(standing[:_SHOWN])}{more}."] if standing else []
    said += [f"{', '.join(run.undeclared)} ran, and may have changed things."] if run.undeclared else []
    # A conflict is with another run's effect, and a failed write may have done a part.
    may_stand = getattr(result, "code", None) == "conflict" or any(
        effect.unproven for effect in tx.effects_in(["failed"], run.id, _SHOWN)
    )
    effects = " ".join(said) or ("" if may_stand else "No effects stand.")
    return f"Make a new plan. Tried with {tool}: {'; '.join(tried)}. {effects}".strip() if tried else effects


def _question(result: AnyResult, tool: str, about: str) -> str:
    if isinstance(result, LowConfidence) and about == "tie":
        view = marks(result).view
        return f"Which one is meant? {tool} found: {brief(view[0] if view else result.guess, 1000)}"
    said = f"{result.code}: {result.message}" if isinstance(result, Error) else getattr(result, "reason", "")
    what = "keeps failing" if about == "failures" else "failed"
    return f"How should the run go on? {tool} {what}. {shorten(said, 1000)}"
