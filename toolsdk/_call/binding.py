"""From the arguments that were given to those that the body gets."""

from __future__ import annotations

import json
import math
from typing import Any

from pydantic import SecretStr

from toolsdk._call.arguments import Arguments
from toolsdk._call.calls import Bound, Request
from toolsdk._call.session import TENANT
from toolsdk._data.copies import IMMUTABLE, copied
from toolsdk._data.fields import field_at
from toolsdk._data.frozen import freeze
from toolsdk._data.plain import Plain, plain
from toolsdk._declare.annotations import EMPTY, holds_secret
from toolsdk._declare.parameters import Injection
from toolsdk._declare.return_types import adapter_for
from toolsdk._results.variants import Error

_FROZEN_NAN = json.dumps(freeze(math.nan))


def bind(request: Request | Bound, given: dict[str, Any] | Error) -> Arguments | Error:
    """Validate the arguments, add the injected ones, and copy what the caller could still change."""
    if not isinstance(given, dict):  # Asking whether something is an `Error` takes pydantic much longer.
        return given
    parameters = request.spec.parameters
    values = parameters.validate(given)
    if not isinstance(values, dict):
        return values
    if request.session is not None and (problem := _nan_in(request, given, values) or _keyless(request, values)):
        return Error("invalid_arguments", problem)
    if not parameters.injected and IMMUTABLE.issuperset(map(type, values.values())):
        return Arguments(given, values, is_flat=True)
    arguments = inject(request, given, values, {})
    return arguments if isinstance(arguments, Error) else _with_copies(arguments, is_decided_on(request))


def is_decided_on(request: Request | Bound) -> bool:
    """Whether a guard, a rule, a limit or a person may look at the call before it runs."""
    spec, policy = request.spec, request.policy
    return request.session is not None and bool(spec.write or spec.is_guarded or policy.rules or spec.limits_in(policy))


def for_body(call: Bound) -> dict[str, Any] | Error:
    """The first attempt gets the caller's own objects, since it may update them, unless they have changed since."""
    arguments = call.arguments
    if call.progress.ran or not arguments.originals:
        return arguments.copy()
    values = arguments.values | dict(arguments.originals)
    for name, original in arguments.originals.items() if is_decided_on(call) else ():
        if plain(original) == arguments.data[name]:
            continue
        if plain(arguments.values[name]) != arguments.data[name]:  # It holds an object that cannot be copied.
            return Error("precondition_failed", f"{name} was changed after the call began, so the call did not run.")
        values[name] = copied(arguments.values[name], {})
    return values


def inject(
    request: Request | Bound, given: dict[str, Any], values: dict[str, Any], restored: dict[str, Any]
) -> Arguments | Error:
    """Add the injected arguments: those that were `restored` from the ledger, or else the run's."""
    parameters, context = request.spec.parameters, request.session.injectable if request.session else {}
    live = set(parameters.contexts)
    for name, injection in parameters.injected.items():
        if name in restored:
            values[name] = _as_annotated(restored[name], injection)
        elif name in request.caller.contexts:
            values[name] = request.caller.contexts[name]
        elif injection.key in context:
            value = context[injection.key]
            is_bare_secret = isinstance(value, str) and holds_secret(injection.parameter.annotation)
            values[name] = SecretStr(value) if is_bare_secret else value
        elif injection.parameter.default is not EMPTY:
            values[name] = injection.parameter.default
        else:
            return _not_in_context(request.spec.name, injection)
        walk = Plain()
        walk(None if injection.is_context else values[name])
        if injection.is_secret or walk.met_secret or not walk.faithful:
            live.add(name)
    return Arguments(given, values, live=frozenset(live))


def _with_copies(arguments: Arguments, given_too: bool) -> Arguments:
    """The caller may go on changing its objects while someone decides, and the body may change them before a retry."""
    done: dict[int, Any] = {}
    originals = {name: value for name, value in arguments.own.items() if type(value) not in IMMUTABLE}
    values = arguments.values | {name: copied(value, done) for name, value in originals.items()}
    given = {name: copied(value, done) for name, value in arguments.given.items()} if given_too else arguments.given
    return Arguments(given, values, live=arguments.live, originals=originals)


def _nan_in(request: Request | Bound, given: dict[str, Any], values: dict[str, Any]) -> str | None:
    """NaN would slip past every limit. Inside the data of a read that no rule looks at, it may be a mere gap."""
    look_inside = request.spec.write is not None or bool(request.policy.rules)
    for name, value in values.items():
        is_suspect = type(value) is float or (look_inside and type(value) not in IMMUTABLE)
        if is_suspect and name in given and _FROZEN_NAN in json.dumps(freeze(value)):
            return f"{name}: got NaN, but it takes a number."
    return None


def _keyless(request: Request | Bound, values: dict[str, Any]) -> str | None:
    """Text or a list in the place of the object that holds the key would pass for a call with no key."""
    for key in request.spec.write.key if request.spec.write else ():
        name, *path = request.spec.parameters.path_of(key)
        holders = (field_at(values.get(name), path[:depth]) for depth in range(len(path)))
        if any(isinstance(holder, str | int | float | list) for holder in holders):
            return f"{name}: must be an object, with a value at {key}."
    return None


def _not_in_context(tool: str, injection: Injection) -> Error:
    fix = f"The application must open the run with box.run(..., context={{{injection.key!r}: ...}})."
    if injection.key == TENANT:
        fix = "The application must open the run with box.run(..., tenant=...)."
    if injection.is_context:
        fix = f"The application must give its adapter context=lambda ctx: {{{injection.key!r}: ctx}}."
    return Error("precondition_failed", f"{tool} needs {injection.key!r} from the run's context. {fix}")


def _as_annotated(value: Any, injection: Injection) -> Any:
    try:
        return adapter_for(injection.parameter.annotation).validate_python(value, by_name=True)
    except ValueError:
        return value
