"""Arguments as the ledger keeps them, for a resume, a resend or an undo."""

from __future__ import annotations

from itertools import product
from typing import Any

from toolsdk._call.arguments import Arguments
from toolsdk._call.binding import inject
from toolsdk._call.calls import Bound, Request
from toolsdk._call.identity import LEFT_OUT, how_given
from toolsdk._call.run_calls import Identified
from toolsdk._data.frozen import Freeze, freeze, thaw
from toolsdk._data.secrets import looks_secret
from toolsdk._ledger.records import EffectRecord, ItemRecord
from toolsdk._results.variants import Error


def stored_arguments(call: Identified) -> dict[str, Any]:
    """What was given is kept too, since validating twice may not give the same."""
    secrets, fingerprint = call.secrets, call.identity.fingerprint
    record: dict[str, Any] = {"validated": {}, "given": {}, "opaque": [], "lost": []}
    for name, value in call.arguments.own.items():
        walk, given = Freeze(secrets), call.arguments.given.get(name, value)
        frozen = walk(value)
        if how_given(fingerprint, name) in LEFT_OUT and (not walk.faithful or walk.met_secret or looks_secret(name)):
            continue  # The function supplies it again.
        raw_walk = walk if given is value else Freeze(secrets)
        raw = frozen if given is value else raw_walk(given)
        record["validated"][name] = frozen
        if walk.met_secret or not raw_walk.faithful:
            record["lost"].append(name)
        elif raw != frozen or not walk.faithful:
            record["given"][name] = raw
            record["opaque"] += [] if walk.faithful else [name]
    return record


def restore(request: Request | Bound, record: EffectRecord | ItemRecord) -> Arguments | Error:
    """An earlier call's arguments, if they come back exactly as they were."""
    parameters, stored = request.spec.parameters, record.arguments
    if stored["lost"]:
        problem = "held a secret, which is never stored, or an object that JSON cannot hold"
        return _unusable(request, f"{', '.join(stored['lost'])} {problem}")
    validated, as_given = thaw(stored["validated"]), thaw(stored["given"])
    validated |= {name: as_given[name] for name in stored["opaque"]}
    injected = {name: validated.pop(name) for name in parameters.injected if name in validated}
    omitted = {name for name in record.fingerprint if how_given(record.fingerprint, name) == "omitted"}
    gone = set() if parameters.is_open else omitted - parameters.fields.keys()
    # A default need not pass its own annotation, so one try leaves the defaults to the function.
    for form, left_out in product((validated, validated | as_given), (gone, omitted)):
        given = {name: form[name] for name in form if name not in left_out}
        values = parameters.validate(given)
        if isinstance(values, Error):
            problem = f"the tool no longer takes them. {values.message}"
        elif _have_changed(values, stored["validated"], validated):
            problem = "they would not come back as they were"
        else:
            arguments = inject(request, given, values, injected)
            return arguments if isinstance(arguments, Error) else arguments._replace(fingerprint=record.fingerprint)
    return _unusable(request, problem)


def _have_changed(values: dict[str, Any], frozen: dict[str, Any], names: dict[str, Any]) -> bool:
    return any(freeze(values[name]) != frozen[name] for name in names.keys() & values.keys())


def _unusable(request: Request | Bound, problem: str) -> Error:
    return Error("precondition_failed", f"The stored arguments of {request.spec.name} cannot be used: {problem}.")
