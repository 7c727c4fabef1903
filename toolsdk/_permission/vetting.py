"""Check a call's guards. A refusal names what is missing and the next valid step."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from toolsdk._attempts.hooks import holds
from toolsdk._call.calls import Bound
from toolsdk._call.endings import Refused
from toolsdk._call.identity import how_given
from toolsdk._call.run_calls import Identified, in_call
from toolsdk._data.describe import describe
from toolsdk._data.plain import brief, plain, shorten
from toolsdk._data.secrets import SECRET_TYPES, looks_secret
from toolsdk._declare.return_types import adapter_for
from toolsdk._declare.spec import ToolSpec
from toolsdk._drivers.steps import Steps
from toolsdk._guards.base import GuardedCall, GuardedValue, Requirement, RunView, ValueGuard
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Error, changed

_adapter: Callable[[Any], Any] = functools.lru_cache(maxsize=64)(adapter_for)
_MAX_PROBLEMS = 5


class Examined(NamedTuple):
    """What the guards found in one transaction."""

    refusal: Refused | None = None
    unfinished: tuple[tuple[Requirement, Callable[[], str | None]], ...] = ()
    """Checks that come before that refusal, and run the user's code."""
    facts: dict[str, Any] | None = None
    """What those checks rest on."""


def vet(call: Identified) -> Steps[Refused | None]:
    """All guards but the cost. Those that rest on the ledger are examined again with the claim."""
    if not (call.spec.parameters.guarded or call.spec.requires):
        return None
    examined = yield from in_call(call, "read", examine)
    return conclude(examined) or (yield from check_predicates(call))


def examine(tx: Tx, call: Identified) -> Examined:
    run, unfinished, refusal = RunView(tx, call.session.id), [], None
    if problems := list(dict.fromkeys(_problems(call, run)))[:_MAX_PROBLEMS]:
        guard, cause, _ = problems[0]
        error = Error("invalid_arguments", " ".join(text for _, _, text in problems))
        return Examined(Refused(error, guard, cause=cause))
    for requirement in call.spec.requirements:
        guarded = GuardedCall(call.arguments.values, call.arguments.given, call.spec.parameters.injected)
        lack = requirement.lack(run, guarded)
        if callable(lack):
            unfinished.append((requirement, lack))
        elif lack:
            refusal = _lacking(requirement, lack)
            break
    return Examined(refusal, tuple(unfinished), run.facts if unfinished else None)


def conclude(examined: Examined) -> Refused | None:
    """It runs the user's code, so it is never called inside a transaction."""
    for requirement, check in examined.unfinished:
        try:
            lack = check()
        except Exception as error:
            lack = f"One of its conditions raised {describe(error)}"
        if lack:
            return _lacking(requirement, lack)
    return examined.refusal


def check_predicates(call: Bound) -> Steps[Refused | None]:
    for predicate in call.spec.requires:
        if not isinstance(predicate, Requirement) and (held := (yield from holds(call, predicate))) is not True:
            if isinstance(held, Error):  # It may be another call's, so what it says of that call's fate is dropped.
                refusal = Error(held.code, held.message, retryable=held.retryable, retry_after=held.retry_after)
                return Refused(changed(refusal, maybe_applied=False), "predicate")
            why = "" if held is False or held is None else f" The check gave {brief(held, 500)}, and only True passes."
            why = f" The check raised {describe(held)}" if isinstance(held, Exception) else why
            message = f"It cannot run until this holds: {_in_words(predicate)}{why}"
            return Refused(Error("precondition_failed", message), "predicate")
    return None


def examine_any_call(run: RunView, spec: ToolSpec) -> Examined | None:
    """None if no call of this tool could pass its guards now. Predicates need a call, so they are taken to hold."""
    for alternatives in spec.guards_on_required:
        if not any(guard.can_be_met(run) for guard in alternatives):
            return None
    lacks = [(requirement, requirement.lack(run, None)) for requirement in spec.requirements]
    if any(lack and not callable(lack) for _, lack in lacks):
        return None
    return Examined(unfinished=tuple((requirement, lack) for requirement, lack in lacks if callable(lack)))


def _lacking(requirement: Requirement, lack: str) -> Refused:
    return Refused(Error("precondition_failed", lack), type(requirement).__name__)


def _problems(call: Identified, run: RunView) -> Iterator[tuple[str, str, str]]:
    """Each guard is given all of its values at once, so that it can look them up together."""
    parameters, arguments = call.spec.parameters, call.arguments
    by_guard: dict[ValueGuard, list[GuardedValue]] = {}
    for name, annotation in parameters.guarded:
        is_default, given = how_given(call.identity.fingerprint, name) != "given", arguments.given.get(name)
        for path, value, guards in parameters.guarded_in(name, annotation, arguments.values):
            is_wrapped = isinstance(value, SECRET_TYPES)
            data, is_secret = plain(value.get_secret_value() if is_wrapped else value), is_wrapped or looks_secret(path)
            guarded = GuardedValue(path, value, data, guards, is_secret, is_default, given, _reads_as)
            for guard in guards:
                by_guard.setdefault(guard, []).append(guarded)
    for guard, values in by_guard.items():
        for problem in islice(guard.problems(values, run), _MAX_PROBLEMS):
            yield type(guard).__name__, problem.cause, f"{problem.value.path}: {problem.text}"


def _reads_as(written: Any, value: Any) -> bool:
    try:
        is_respelt = isinstance(written, str) and not isinstance(value, str | int | None)
        return is_respelt and bool(_adapter(type(value)).validate_python(written) == value)
    except ValueError:
        return False


def _in_words(predicate: Any) -> str:
    name: str = getattr(predicate, "__name__", "its condition")
    if name != "<lambda>":
        return (inspect.isroutine(predicate) and inspect.getdoc(predicate)) or name
    try:
        return shorten("".join(inspect.getsource(predicate).partition("lambda")[1:]).splitlines()[0], 200)
    except (OSError, IndexError):
        return "its condition"
