"""Run a body or a hook of a tool, and make a result of what it returns or raises."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

from toolsdk._attempts.invoke import Invoke, Overdue
from toolsdk._call.binding import bind, for_body
from toolsdk._call.calls import Bound, Scope
from toolsdk._call.progress import Attempt
from toolsdk._call.retries import pause_before_retry, take_attempt
from toolsdk._checks import is_async
from toolsdk._classify.exceptions import from_exception
from toolsdk._classify.returns import Drained, from_return
from toolsdk._classify.signals import passes_through
from toolsdk._data.describe import describe
from toolsdk._data.digest import digest
from toolsdk._data.plain import brief
from toolsdk._data.secrets import mask, sent_secrets
from toolsdk._drivers.steps import Given, Sleep, Step, Steps
from toolsdk._results.variants import AnyResult, Empty, Error, Found, changed, marks

Reader: TypeAlias = Callable[..., AnyResult]
"""Makes a result of a returned value, given the tool's declaration and the arguments."""


class Try(Invoke):
    """One attempt of a body or a hook. It gives a result, unless the code raises a signal."""

    def __init__(self, call: Bound, fn: Callable[[], Any], is_async: bool, read: Reader) -> None:
        self.fn, self.is_async, self.timeout, self.call, self.read = fn, is_async, call.spec.timeout, call, read
        self.scope = Scope(call.session, call, call.outer)

    def run(self) -> AnyResult:
        try:
            raw = Invoke.run(self)
        except Exception as error:
            return self._failure(error)
        return result_of(self.call, self.scope.attempt, raw, None, self.read)

    async def arun(self) -> AnyResult:
        try:
            raw = await Invoke.arun(self)
        except Exception as error:
            return self._failure(error)
        return result_of(self.call, self.scope.attempt, raw, None, self.read)

    def _failure(self, error: Exception) -> AnyResult:
        if isinstance(error, Overdue):
            return Error("timeout", f"There was no answer within {self.timeout:g} seconds.")
        return result_of(self.call, self.scope.attempt, None, error, self.read)


def run_unclaimed(call: Bound) -> Steps[AnyResult]:
    """A read, or a tool of no declared effect, which is never run twice."""
    return (yield from after_first_attempt(call, (yield body_attempt(call))))


def after_first_attempt(call: Bound, result: AnyResult) -> Steps[AnyResult]:
    if isinstance(result, Found) or not call.spec.reads:
        return result
    while (yield from waited_to_retry(call, result, safe_to_repeat=True)):
        result = yield body_attempt(call)
    if isinstance(result, Error):
        return changed(result, maybe_applied=False)
    return (yield from _relax(call, result)) if isinstance(result, Empty) and call.spec.relax else result


def run_hook(call: Bound, hook: Callable[..., Any], read: Reader) -> Steps[AnyResult]:
    """A hook that only looks, a preview or a verify. It is retried like a read."""
    while True:
        result: AnyResult = yield Try(call, partial(hook, call.public()), is_async(hook), read)
        if not (yield from waited_to_retry(call, result, safe_to_repeat=True)):
            return result


def body_attempt(call: Bound) -> Step:
    spec, values = call.spec, call.arguments.values if call.arguments.is_flat else for_body(call)
    if not isinstance(values, dict):
        return Given(values)
    return Try(call, spec.parameters.applied(spec.fn, call.owner, values), spec.is_async, from_return)


def result_of(call: Bound, attempt: Attempt, raw: Any, error: Exception | None, read: Reader) -> AnyResult:
    attempt.raised = raised = raw.error if type(raw) is Drained else error
    if raised is not None:
        _let_signals_through(call, raised)
    try:
        if error is None:
            result = read(raw, call.spec, call.arguments.values)
        else:
            result = from_exception(error, call.spec.errors, reading=call.reading)
    except Exception as problem:
        _let_signals_through(call, problem)
        result = Error("internal", f"The tool ran, but reading its answer raised {describe(problem)}")
    if attempt.requests is not None:
        result = attempt.requests.review(result, raw, raised)
    if type(result) is Error and (known := sent_secrets(raw if raised is None else raised)):
        return changed(result, message=mask(result.message, known))
    return result


def waited_to_retry(call: Bound, result: AnyResult, *, safe_to_repeat: bool) -> Steps[bool]:
    """The first tier. If this result is worth another attempt and that is safe, wait until it is due."""
    # A result with a recovery comes from an inner tool, which has had its attempts.
    if not isinstance(result, Error) or result.recovery is not None:
        return False
    may_have_acted = result.maybe_applied or marks(result).unproven
    has_spent_input = call.progress.ran and any(isinstance(each, Iterator) for each in call.arguments.values.values())
    if has_spent_input or (may_have_acted and not safe_to_repeat):
        return False
    pause = pause_before_retry(call.policy, result, call.progress.attempt)
    if pause is None or not take_attempt(call, result, pause):
        return False
    yield Sleep(call.clock, pause)
    return True


def _let_signals_through(call: Bound, error: Exception) -> None:
    if passes_through(error, call.policy.passthrough):
        raise error
    call.log("Tool %s raised in its %s", call.spec.name, call.role, error=error)


def _relax(call: Bound, empty: Empty) -> Steps[AnyResult]:
    """Find the filters that each removed everything. The answer to the question asked is still empty."""
    findings = []
    for name in call.spec.relax:
        value = call.arguments.values.get(name)
        wider = bind(call, {other: each for other, each in call.arguments.given.items() if other != name})
        if isinstance(wider, Error) or digest(wider.values.get(name)) == digest(value):
            continue
        probe = call.acting_as("body").but(arguments=wider._replace(originals={}))
        if isinstance((yield body_attempt(probe)), Found):
            shown = brief(mask({name: value})[name])
            findings.append(f"The filter {name}={shown} removed everything: without it there are results.")
    return changed(empty, reason=" ".join([empty.reason.rstrip(".") + ".", *findings])) if findings else empty
