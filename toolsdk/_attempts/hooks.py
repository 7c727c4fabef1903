"""Ask a function of the policy, of a guard or of a gate."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from toolsdk._attempts.invoke import Invoke
from toolsdk._call.calls import SCOPE, Bound, Scope
from toolsdk._call.session import Session
from toolsdk._checks import is_async
from toolsdk._classify.signals import passes_through
from toolsdk._data.log import log
from toolsdk._drivers.steps import Steps


def consult(asker: Bound | Session, hook: Callable[..., Any], *subjects: Any) -> Steps[Any]:
    """The hook's answer. An exception that it raises is logged, and given back as its answer."""
    if isinstance(asker, Session):
        scope = Scope(asker, None, SCOPE.get())
    else:
        scope = Scope(asker.session, asker.acting_as("policy"), asker.outer)
    try:
        return (yield Invoke(partial(hook, *subjects), scope, is_async(hook)))
    except Exception as error:
        if passes_through(error, scope.policy.passthrough):
            raise
        if isinstance(asker, Session):
            log("%s raised", getattr(hook, "__name__", "A hook"), error=error, known=asker.secrets)
        else:
            asker.log("A rule, guard or hook of tool %s raised", asker.spec.name, error=error)
        return error


def holds(call: Bound, predicate: Callable[[Any], Any]) -> Steps[Any]:
    """The predicate's answer, or the exception that it raised. NumPy's truth values become Python's."""
    answer = yield from consult(call, predicate, call.public())
    return bool(answer) if type(answer).__module__ == "numpy" and type(answer).__name__.startswith("bool") else answer
