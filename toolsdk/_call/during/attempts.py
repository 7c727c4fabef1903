"""Run a body or a hook, and retry it where that is safe."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from toolsdk._call.before import arguments
from toolsdk._call.during.invoke import Invoke, Overdue
from toolsdk._call.state import CallState, Scope
from toolsdk._call.steps import Sleep, Steps
from toolsdk._classify.exceptions import describe, from_exception
from toolsdk._classify.returns import Drained, from_return
from toolsdk._classify.signals import passes_through
from toolsdk._data.copies import IMMUTABLE
from toolsdk._data.digest import digest
from toolsdk._data.log import log
from toolsdk._data.plain import brief
from toolsdk._data.secrets import mask, sent_secrets
from toolsdk._declare.checks import is_async
from toolsdk._results.variants import AnyResult, Empty, Error, Found, changed, marks


def run_body(call: CallState) -> Steps[AnyResult]:
    spec = call.spec
    assert call.args is not None
    args = call.args if IMMUTABLE.issuperset(map(type, call.args.values())) else arguments.for_body(call)
    if isinstance(args, Error):
        return _at_once(args)
    positional, keywords = spec.parameters.spread(args)
    if spec.parameters.takes_owner:
        positional = [call.owner, *positional]
    return attempt(call, partial(spec.fn, *positional, **keywords), spec.is_async, from_return)


def attempt(
    call: CallState, fn: Callable[[], Any], fn_is_async: bool, read: Callable[..., AnyResult]
) -> Steps[AnyResult]:
    """Run `fn` once as this call, and make a result of what it returns, with `read`, or of what it raises."""
    scope = Scope(call.session, call, call.outer)
    if call.claim is not None:
        call.claim.scope = scope
    call.raised = None
    try:
        raw = yield Invoke(fn, scope, fn_is_async, call.spec.timeout)
    except Overdue:
        return Error("timeout", f"There was no answer within {call.spec.timeout:g} seconds.")
    except Exception as error:
        return from_outcome(call, scope, None, error, read)
    return from_outcome(call, scope, raw, None, read)


def from_outcome(
    call: CallState, scope: Scope, raw: Any, error: Exception | None, read: Callable[..., AnyResult]
) -> AnyResult:
    spec = call.spec
    call.raised = raised = raw.error if type(raw) is Drained else error
    if raised is not None:
        _let_signals_through(call, raised)
    try:
        if error is None:
            result = read(raw, spec, call.args)
        else:
            result = from_exception(error, spec.errors, reading=call.reading)
    except Exception as problem:
        _let_signals_through(call, problem)
        result = Error("internal", f"The tool ran, but reading its answer raised {describe(problem)}")
    call.witnessed = scope.witness is not None
    if scope.witness is not None:
        result = scope.witness._review(result, raw, raised)
    if result.kind == "error" and (known := sent_secrets(raw if raised is None else raised)):
        return changed(result, message=mask(result.message, known))
    return result


def retry(
    call: CallState, result: AnyResult, again: Callable[[], Steps[AnyResult]], *, safe_to_repeat: bool
) -> Steps[AnyResult]:
    """The first tier. Tenacity is entered only after a failure, so a call that works does not pay for it."""
    policy = call.policy

    def is_worth_retrying(result: AnyResult) -> bool:
        return (
            isinstance(result, Error)
            and result.retryable
            and (safe_to_repeat or not (result.maybe_applied or marks(result).unproven))
            and result.recovery is None  # Else it comes from an inner tool, which has had its attempts.
            and policy.tiers.get(result.code, "retry_call") == "retry_call"
            and (result.retry_after or 0) <= policy.max_wait
            and call.attempt < policy.call_attempts
            and not (call.ran and any(isinstance(value, Iterator) for value in (call.args or {}).values()))  # Spent.
        )

    if not is_worth_retrying(result):
        return result
    from tenacity import Retrying, retry_if_result

    def wait(state: Any) -> float:
        return float(max(min(policy.wait(state), policy.max_wait), state.outcome.result().retry_after or 0))

    pauses: list[float] = []
    for turn in Retrying(retry=retry_if_result(is_worth_retrying), wait=wait, sleep=pauses.append):
        if pauses and isinstance(result, Error):
            pause = float(pauses.pop())
            failure = {"code": result.code, "message": mask(result.message, arguments.sensitive(call))}
            call.notes.append(("attempt", {"attempt": call.attempt, "of": call.role, "wait": pause} | failure))
            yield Sleep(call.clock, pause)
            call.attempt += 1
            result = yield from again()
        turn.retry_state.set_result(result)
    return result


def run_without_claim(call: CallState) -> Steps[AnyResult]:
    """A read, or a tool of no declared effect, which is never run twice."""
    result = yield from run_body(call)
    if isinstance(result, Found) or not call.spec.reads:
        return result
    result = yield from retry(call, result, partial(run_body, call), safe_to_repeat=True)
    if isinstance(result, Error):
        return changed(result, maybe_applied=False)
    return (yield from _relax(call, result)) if isinstance(result, Empty) and call.spec.relax else result


def run_hook(call: CallState, hook: Callable[..., Any], read: Callable[..., AnyResult]) -> Steps[AnyResult]:
    """A hook that only looks, a preview or a verify. It is retried like a read."""

    def once() -> Steps[AnyResult]:
        return attempt(call, partial(hook, call.public()), is_async(hook), read)

    return (yield from retry(call, (yield from once()), once, safe_to_repeat=True))


def consult(call: CallState, hook: Callable[[Any], Any], subject: Any) -> Steps[Any]:
    """Ask a function of the policy or of a guard. An exception that it raises is given back as its answer."""
    asking = call.acting_as("policy")
    try:
        return (yield Invoke(partial(hook, subject), Scope(call.session, asking, call.outer), is_async(hook)))
    except Exception as error:
        _let_signals_through(asking, error)
        return error


def holds(call: CallState, predicate: Callable[[Any], Any]) -> Steps[Any]:
    """The predicate's answer, or the exception that it raised. NumPy's truth values become Python's."""
    answer = yield from consult(call, predicate, call.public())
    return bool(answer) if type(answer).__module__ == "numpy" and type(answer).__name__.startswith("bool") else answer


def _at_once(result: AnyResult) -> Steps[AnyResult]:
    yield from ()
    return result


def _let_signals_through(call: CallState, error: Exception) -> None:
    if passes_through(error, call.policy.passthrough):
        raise error
    place = "A rule, guard or hook of tool %s raised" if call.role == "policy" else f"Tool %s raised in its {call.role}"
    log(place, call.spec.name, error=error, known=(*arguments.sensitive(call), *sent_secrets(error)))


def _relax(call: CallState, empty: Empty) -> Steps[AnyResult]:
    """Find the filters that each removed everything. The answer to the question asked is still empty."""
    assert call.args is not None and isinstance(call.given, dict)
    findings = []
    for name in call.spec.relax:
        probe = call.acting_as("body")
        probe.given = {other: value for other, value in call.given.items() if other != name}
        if arguments.bind(probe) is not None or digest((probe.args or {}).get(name)) == digest(call.args.get(name)):
            continue
        probe.originals = {}  # Nothing is decided about a probe, so its copies will do.
        if isinstance((yield from run_body(probe)), Found):
            value = brief(mask({name: call.args.get(name)})[name])
            findings.append(f"The filter {name}={value} removed everything: without it there are results.")
    return changed(empty, reason=" ".join([empty.reason.rstrip(".") + ".", *findings])) if findings else empty
