"""What a model reads: one sentence on what is known, then what to do, then the details that it can use.

A weak model goes by the first words that it understands, and repeats them to the user. So each sentence must be true
by itself, and must not name the wrong answer even to deny it. Try a change with `benchmarks/live_model.py`.
"""

from __future__ import annotations

import re
from typing import Any

from toolsdk._results.codes import CODES

CUT = "Only a part of this result is shown."
_PARTIAL = "This is only a part, not everything."
_REPLAYED = "This was already done earlier, and did not run again."
_NONE = "The search worked, and there are none. Repeating it will not help."
_UNPROVEN = "The search was inconclusive, so there may still be some."
_GUESS = "This is only a guess, and may be wrong."
_MAYBE_APPLIED = "It gave an error, but may still have taken effect."
_ERRORS = {
    "timeout": "Unable to do this right now, because the service did not answer.",
    "unavailable": "Unable to do this right now, because the service is unavailable.",
    "rate_limited": "Unable to do this yet, because of too many requests.",
    "in_progress": "It has not finished, so the outcome is not known yet.",
    "invalid_arguments": "It failed, because the arguments are wrong.",
    "unknown_tool": "It was not done, because there is no such tool.",
    "precondition_failed": "It was not done: something else must come first.",
    "rejected": "The request failed.",
    "internal": "Unable to do this, because the tool broke.",
    "invalid_output": "Unable to do this, because the tool's answer is unusable.",
    "denied": "It was not allowed, so it was not done.",
    "conflict": "This call did not run, because of an earlier one.",
    "unauthorized": "Unable to do this, because access was refused.",
    "budget_exceeded": "Unable to do this: it costs too much.",
    "approval_required": "This call has not run yet: it is waiting for approval.",
    "stopped": "This call did not run: work is stopped.",
    "outcome_unknown": "It may have gone through: nobody knows yet.",
}
# Their own sentences hold whether or not something has happened.
_SPEAK_FOR_THEMSELVES = ("in_progress", "conflict", "outcome_unknown")
# After these, a model can do nothing with the request's address, which is often longer than all the rest.
_NOT_ABOUT_THE_REQUEST = ("timeout", "unavailable", "rate_limited", "outcome_unknown")
_REQUEST = re.compile(r"( from )?\b[A-Z]{3,7} https?://\S*[^\s:]")

ADVICE = {
    "timeout": "Try later, or tell the user.",
    "unavailable": "Try later, or tell the user.",
    "invalid_arguments": "Correct them as the message says, and call again.",
    "unknown_tool": "Use one of the tools that exist.",
    "precondition_failed": "Do what the message says, then call again.",
    "rejected": "Change the arguments, use another tool, or tell the user why.",
    "internal": "Try another way, or tell the user.",
    "invalid_output": "Try another way, or tell the user.",
    "denied": "Tell the user that it was not allowed. Do not retry or work around it.",
    "conflict": "Do not work around this. Check that call, or tell the user.",
    "unauthorized": "Tell the user: only a person can grant access.",
    "budget_exceeded": "Choose something cheaper, or tell the user.",
    "stopped": "Make no more calls. Tell the user where things stand.",
    "approval_required": "Tell the user that it needs approval first. After that, make the same call.",
    "outcome_unknown": "Say that it may have gone through and must be checked. Do not retry.",
}
"""What to do about each code, unless the call's own circumstances say more."""


def explained(content: dict[str, Any], advice: str | None = None) -> dict[str, Any]:
    """A result's content, led by its meaning and any advice."""
    lead = {"kind": content["kind"], "meaning": _meaning(content), "advice": advice}
    return {name: text for name, text in lead.items() if text} | content


def for_a_model(content: dict[str, Any], advice: str | None) -> dict[str, Any]:
    """The same, without what a model cannot act on."""
    told = explained(content, advice)
    if content["kind"] != "error":
        return told
    del told["retryable"]
    # A program that reads a rendering takes this flag from the code, so it stays where that would be unsafe.
    if CODES[content["code"]].maybe_applied or not content["maybe_applied"]:
        del told["maybe_applied"]
    if content["code"] in _NOT_ABOUT_THE_REQUEST:
        told["message"] = _REQUEST.sub(lambda match: "" if match[1] else "The request", told["message"])
    return told


def _meaning(content: dict[str, Any]) -> str:
    match content["kind"]:
        case "found":
            return " ".join(text for flag, text in (("replayed", _REPLAYED), ("partial", _PARTIAL)) if flag in content)
        case "empty":
            return _NONE if content["conclusive"] else _UNPROVEN
        case "low_confidence":
            return _GUESS
    is_in_doubt = content["maybe_applied"] and content["code"] not in _SPEAK_FOR_THEMSELVES
    return _MAYBE_APPLIED if is_in_doubt else _ERRORS[content["code"]]
