"""Exceptions that are no failure of the tool: they steer the program that called it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from toolsdk._declare.spec import Errors
from toolsdk._errors import UsageError
from toolsdk._results.codes import Code

# Classes go by their package and their name, so that no framework has to be installed or imported.
_SIGNALS = {
    "langgraph": "GraphBubbleUp",
    "pydantic_ai": "ModelRetry ToolFailed ApprovalRequired CallDeferred SkipToolExecution "
    "SkipToolValidation SkipModelRequest RetryModelRequest RunCancelled RunTimedOut UsageLimitExceeded",
    "agents": "InputGuardrailTripwireTriggered OutputGuardrailTripwireTriggered "
    "ToolInputGuardrailTripwireTriggered ToolOutputGuardrailTripwireTriggered",
    "google": "LlmCallsLimitExceededError",
    "mcp": "UrlElicitationRequiredError",
    "temporalio": "CancelledError",
    "concurrent": "CancelledError",
}


def passes_through(error: BaseException, extra: Iterable[type[BaseException]]) -> bool:
    """Whether this is a signal to the caller rather than a failure of the tool."""
    if not isinstance(error, Exception) or isinstance(error, (UsageError, *extra)):
        return True
    if isinstance(error, ExceptionGroup):
        return any(passes_through(inner, extra) for inner in error.exceptions)
    kinds = type(error).__mro__
    return any(kind.__name__ in _SIGNALS.get(kind.__module__.partition(".")[0], "").split() for kind in kinds)


def code_of_signal(signal: BaseException, errors: Errors) -> Code | None:
    """Only naming a signal's class vouches for it. `Exception`, or a function, was not written with signals in mind."""
    named = errors if isinstance(errors, Mapping) else {}
    return next((named[kind] for kind in type(signal).__mro__ if kind in named and kind is not Exception), None)
