"""A call's arguments: as a model sent them, as the body gets them, and as the ledger keeps them."""

from __future__ import annotations

import json
import math
from itertools import product
from typing import Any

from pydantic import SecretStr

from toolsdk._call.before.identity import field_at, how_given, identify
from toolsdk._call.state import CallState, Session
from toolsdk._data.copies import IMMUTABLE, copied
from toolsdk._data.frozen import Freeze, freeze, thaw
from toolsdk._data.plain import Plain, plain
from toolsdk._data.secrets import MASK, SECRET_TYPES, Secrets, looks_secret, mask, named_secrets, secret_texts
from toolsdk._declare.annotations import EMPTY, holds_secret
from toolsdk._declare.parameters import Injection
from toolsdk._declare.return_types import adapter_for
from toolsdk._ledger.records import Fingerprint
from toolsdk._results.fit import fit
from toolsdk._results.variants import MAX_CHARS, Error

_FROZEN_NAN = json.dumps(freeze(math.nan))


def bind(call: CallState) -> Error | None:
    """Validate the arguments, and add the injected ones."""
    args = call.spec.parameters.validate(call.given) if isinstance(call.given, dict) else call.given
    if not isinstance(args, dict):
        return args
    if call.session is not None:
        # NaN would slip past every limit. Inside the data of a read that no rule looks at, it may be a mere gap.
        look_inside = call.spec.write is not None or bool(call.policy.rules)
        for name, value in args.items():
            is_suspect = type(value) is float or (look_inside and type(value) not in IMMUTABLE)
            if is_suspect and name in call.given and _holds_nan(value):
                return Error("invalid_arguments", f"{name}: got NaN, but it takes a number.")
    for key in call.spec.write.key if call.spec.write else ():
        name, *path = call.spec.parameters.path_of(key)
        holders = (field_at(args.get(name), path[:depth]) for depth in range(len(path)))
        if any(isinstance(holder, str | int | float | list) for holder in holders):  # It would pass for having no key.
            return Error("invalid_arguments", f"{name}: must be an object, with a value at {key}.")
    if call.spec.parameters.injected and (missing := _inject(call, args, {})) is not None:
        return missing
    call.args, call.named_secrets = args, None
    if call.session is not None and (call.spec.write or call.spec.is_guarded or call.policy.rules):
        _take_copies(call)
    return None


def _take_copies(call: CallState) -> None:
    """The caller may go on changing its objects while a rule or an approver decides about them."""
    assert call.args is not None and isinstance(call.given, dict)
    call.originals = {name: value for name, value in own(call).items() if type(value) not in IMMUTABLE}
    if call.originals:
        done: dict[int, Any] = {}
        call.args = call.args | {name: copied(value, done) for name, value in call.originals.items()}
        call.given = {name: copied(value, done) for name, value in call.given.items()}


def for_body(call: CallState) -> dict[str, Any] | Error:
    """What was decided on. The body gets the caller's own objects if they are still that, since it may update them."""
    assert call.args is not None
    args, originals, call.originals = call.args, call.originals, {}
    for name, original in originals.items():
        if plain(original) == call.data[name]:
            args = args | {name: original}
        elif plain(args[name]) != call.data[name]:  # It holds an object that cannot be copied.
            return Error("precondition_failed", f"{name} was changed after the call began, so the call did not run.")
    call.args = call.copy_of_args()  # Whatever the body does to its arguments, a retry or a hook gets them whole.
    return args


def own(call: CallState) -> dict[str, Any]:
    """The validated arguments, without injected secrets and live objects."""
    args = call.args or {}
    return {name: value for name, value in args.items() if name not in call.live} if call.live else args


def secrets(call: CallState) -> tuple[str, ...]:
    """The texts that must be stored nowhere, wherever a tool echoes them."""
    if not ((call.session and call.session.context) or call.live or call.spec.parameters.never_stored):
        return ()
    found = context_secrets(call.session) if call.session else []
    args = call.args or {}
    for name in (*call.spec.parameters.never_stored, *call.live.difference(call.spec.parameters.contexts)):
        if injection := call.spec.parameters.injected.get(name):
            found += [args.get(name)] if injection.is_secret else []
        walk = Plain()
        data = walk(call.spec.parameters.value_of(name, args))
        found += [*walk.secret_objects, *(named_secrets(data) if injection else ())]
    return secret_texts(found) if found else ()


def context_secrets(session: Session) -> list[Any]:
    context = session.context.items()
    return [value for key, value in context if isinstance(value, SECRET_TYPES) or looks_secret(str(key))]


def sensitive(call: CallState) -> tuple[str, ...]:
    """The texts to mask in messages and the trace: `secrets`, and the values of secret-looking arguments."""
    if call.named_secrets is None:
        args = own(call)
        is_flat = IMMUTABLE.issuperset(map(type, args.values()))
        is_clear = is_flat and not any(map(looks_secret, args))
        call.named_secrets = () if is_clear else named_secrets(args if is_flat else plain(args))
    known = secrets(call)
    return Secrets([*known, *call.named_secrets]) if known and call.named_secrets else known or call.named_secrets


def for_trace(call: CallState) -> tuple[Any, Any]:
    """The arguments as JSON data: to tell calls apart, and masked and cut to show."""
    if call.args is not None:
        data = plain(own(call))
    elif isinstance(call.given, Error):
        data = {}
    else:
        parameters = call.spec.parameters
        hidden = parameters.never_stored | parameters.injected.keys()
        if parameters.never_stored:  # A misspelt name may hold the secret that was meant for another.
            hidden |= {name for name in call.given if name not in parameters}
        data = plain({name: MASK if name in hidden else value for name, value in call.given.items()})
    shown = {"kind": "", "args": mask(data, sensitive(call))}
    return data, fit(shown, ("args",), max(call.policy.max_chars, MAX_CHARS))["args"]


def stored(call: CallState) -> dict[str, Any]:
    """The arguments for `restore`. What was given is kept too, since validating twice may not give the same."""
    assert isinstance(call.given, dict) and call.identity is not None
    known, fingerprint = secrets(call), call.identity.fingerprint
    record: dict[str, Any] = {"validated": {}, "given": {}, "opaque": [], "lost": []}
    for name, value in own(call).items():
        walk, raw_walk = Freeze(known), Freeze(known)
        frozen, raw = walk(value), raw_walk(call.given.get(name, value))
        is_default = how_given(fingerprint, name) in ("omitted", "generated")
        if is_default and (not walk.faithful or walk.met_secret or looks_secret(name)):
            continue  # The function supplies it again.
        record["validated"][name] = frozen
        if walk.met_secret or not raw_walk.faithful:
            record["lost"].append(name)
        elif raw != frozen or not walk.faithful:
            record["given"][name] = raw
            record["opaque"] += [] if walk.faithful else [name]
    return record


def restore(call: CallState, record: dict[str, Any], fingerprint: Fingerprint) -> Error | None:
    """Give the call an earlier call's arguments, if they come back exactly as they were."""
    parameters = call.spec.parameters
    validated, given = thaw(record["validated"]), thaw(record["given"])
    validated |= {name: given[name] for name in record["opaque"]}
    injected = {name: validated.pop(name) for name in parameters.injected if name in validated}
    omitted = {name for name in fingerprint if how_given(fingerprint, name) == "omitted"}
    gone = set() if parameters.is_open else omitted - parameters.fields.keys()
    problem = f"{', '.join(record['lost'])} held a secret, which is never stored, or an object that JSON cannot hold"
    # A default need not pass its own annotation, so one try leaves the defaults to the function.
    for values, left_out in () if record["lost"] else product((validated, validated | given), (gone, omitted)):
        call.given = {name: value for name, value in values.items() if name not in left_out}
        args = parameters.validate(call.given)
        if isinstance(args, Error):
            problem = f"the tool no longer takes them. {args.message}"
        elif any(freeze(args[name]) != record["validated"][name] for name in validated.keys() & args.keys()):
            problem = "they would not come back as they were"
        else:
            if (missing := _inject(call, args, injected)) is None:
                call.args, call.originals, call.named_secrets = args, {}, None
                call.identity = identify(call)._replace(fingerprint=fingerprint)
            return missing
    return Error("precondition_failed", f"The stored arguments of {call.spec.name} cannot be used: {problem}.")


def _inject(call: CallState, args: dict[str, Any], restored: dict[str, Any]) -> Error | None:
    live, context = set(call.spec.parameters.contexts), call.session.context if call.session else {}
    for name, injection in call.spec.parameters.injected.items():
        if name in restored:
            args[name] = _as_annotated(restored[name], injection)
        elif name in call.contexts:
            args[name] = call.contexts[name]
        elif injection.key in context:
            args[name] = context[injection.key]
            if isinstance(args[name], str) and holds_secret(injection.parameter.annotation):
                args[name] = SecretStr(args[name])
        elif injection.parameter.default is not EMPTY:
            args[name] = injection.parameter.default
        else:
            fix = f"The application must open the run with box.run(..., context={{{injection.key!r}: ...}})."
            if injection.is_context:
                fix = f"The application must give its adapter context=lambda ctx: {{{injection.key!r}: ctx}}."
            return Error(
                "precondition_failed", f"{call.spec.name} needs {injection.key!r} from the run's context. {fix}"
            )
        walk = Plain()
        walk(None if injection.is_context else args[name])
        if injection.is_secret or walk.met_secret or not walk.faithful:
            live.add(name)
    call.live = frozenset(live)
    return None


def _as_annotated(value: Any, injection: Injection) -> Any:
    try:
        return adapter_for(injection.parameter.annotation).validate_python(value, by_name=True)
    except ValueError:
        return value


def _holds_nan(value: Any) -> bool:
    return _FROZEN_NAN in json.dumps(freeze(value))
