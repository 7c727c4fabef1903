"""When two calls are the same call.

A fingerprint has one `Entry` for each argument. Comparing argument by argument is what lets a deploy add a parameter
or change a default, at any depth, without making an old call look new.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from toolsdk._call.before import keys
from toolsdk._call.state import CallState, Identity
from toolsdk._data.digest import Canonical, digest, hashed, slow_digest
from toolsdk._data.plain import Plain
from toolsdk._data.secrets import named_secrets, secret_texts
from toolsdk._declare.parameters import EXTRAS
from toolsdk._declare.validators import aliases
from toolsdk._errors import UsageError
from toolsdk._ledger.records import Fingerprint, RunRecord
from toolsdk._ledger.transaction import ALL

_LEFT_OUT = ("omitted", "generated")
_RECENT = 8  # Of identical calls in a run, only the latest few can bear on the next.


class Entry(NamedTuple):
    """Digests of one argument. They differ only if it holds records that have defaults."""

    whole: str
    chosen: str
    """Without the fields that the caller left out."""
    required: str
    """Without any field that has a default, so that no deploy changes it. Calls are filed under this one."""
    how: Literal["given", "default", "omitted", "generated"]
    """`default` is given at its default, and `generated` is left to a default factory."""


def identify(call: CallState) -> Identity:
    assert call.args is not None and isinstance(call.given, dict)
    parameters, write = call.spec.parameters, call.spec.write
    values = {name: value for name, value in call.args.items() if name in parameters and name not in call.live}
    entries = {name: _entry(call, name, value) for name, value in values.items()}
    for name in parameters.fields.keys() - values.keys():  # A JSON Schema's defaults are not filled in.
        entries[name] = _entry(call, name, parameters.fields[name].default)
    if extras := parameters.extras(call.args):
        entries[EXTRAS] = _entry(call, EXTRAS, extras | parameters.extras(call.given))  # Format 1 did not convert them.
    identity = Identity({name: list(entry) for name, entry in entries.items()}, write.ignore if write else ())
    if write is None or not (parts := _key_parts(call, entries)):
        return identity
    spellings = {key: keys.spellings(*part) for key, part in parts.items()}
    slots = keys.slots(call.spec.name, spellings)
    chosen = [key for key in parts if parameters.path_of(key)[0] not in parameters.injected] or parts
    if all(keys.is_blank(field_at(call.args, parameters.path_of(key))) for key in chosen):
        return identity._replace(blank_slots=slots)
    return identity._replace(key_slots=slots, key_spellings=spellings, caller=_caller(call))


def _key_parts(call: CallState, entries: dict[str, Entry]) -> dict[str, tuple[Any, str]] | None:
    """The value of each part of the key, and its digest as it was given."""
    assert call.args is not None and call.spec.write is not None
    parameters, parts = call.spec.parameters, {}
    for key in call.spec.write.key:
        name, *path = parameters.path_of(key)
        if name not in entries:
            problem = f"`key` names {name!r}, which is a secret or a live object. Name an id."
            raise UsageError(f"Tool {call.spec.name!r}: {problem}")
        value = field_at(call.args[name] if name in call.args else parameters.fields[name].default, path)
        parts[key] = value, digest(value) if path else entries[name].whole
        if entries[name].how == "generated" or (path and parts[key][1] != _validated_again(call, name, path)):
            return None  # A key that validation made up would match nothing.
    return parts


def _caller(call: CallState) -> str:
    """Two shops that differ only in their API key may each have an order 1001. What is beside a secret may vary."""
    assert call.args is not None
    secrets: list[Any] = []
    for name in sorted(call.live.difference(call.spec.parameters.contexts)):
        walk = Plain()
        data = walk(call.args[name])
        inside = {*secret_texts(walk.secret_objects), *named_secrets(data)}
        whole = secret_texts([data]) or ([data] if walk.faithful and data is not None else [])
        secrets += sorted(inside) or sorted(whole)
    return slow_digest(hashed(secrets)) if secrets else ""


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip() == "null")


def field_at(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


def same(earlier: Fingerprint, identity: Identity, *, exactly: bool = False) -> bool:
    """Whether a call asks for what `earlier` did. `exactly` is for approvals, which cover only what was shown."""
    later = identity.fingerprint
    for name in (earlier.keys() | later.keys()).difference(() if exactly else identity.ignored):
        if name not in earlier or name not in later:
            if how_given(earlier if name in earlier else later, name) == "given":
                return False
            continue
        old, new = Entry._make(earlier[name]), Entry._make(later[name])
        if old.whole in identity.key_spellings.get(name, (new.whole,)) or old.how == new.how == "generated":
            continue
        if exactly or not (old.chosen == new.chosen or (old.how in _LEFT_OUT and new.how in _LEFT_OUT)):
            return False
    return True


def how_given(fingerprint: Fingerprint, name: str) -> str:
    return fingerprint[name][-1] if name in fingerprint else "given"


def slots(run: RunRecord, call: CallState) -> list[str]:
    """Every slot in which the run may have filed a call with these arguments."""
    assert call.identity is not None
    fingerprint = call.identity.fingerprint
    shapes = run.shapes.get(call.spec.name, [])
    return [_slot(call, shape) for shape in shapes if all(name in fingerprint for name in shape)]


def depth(call: CallState) -> int:
    """How far back to look in a slot: all the way, if it can hold calls that are not identical to this one."""
    assert call.identity is not None
    is_mixed = any(whole != required for whole, _, required, _ in call.identity.fingerprint.values())
    return ALL if is_mixed or call.identity.key_slot else _RECENT


def own_slot(run: RunRecord, call: CallState) -> str:
    """The slot for this call's arguments, which `slots` will give from now on."""
    assert call.identity is not None
    fingerprint = call.identity.fingerprint
    shape = sorted(
        name for name in fingerprint if how_given(fingerprint, name) == "given" and name not in call.identity.ignored
    )
    if shape not in run.shapes.setdefault(call.spec.name, []):
        run.shapes[call.spec.name].append(shape)
    return _slot(call, shape)


def _slot(call: CallState, shape: Iterable[str]) -> str:
    assert call.identity is not None
    fingerprint = call.identity.fingerprint
    return hashed([call.run.id, call.spec.name, {name: Entry._make(fingerprint[name]).required for name in shape}])


def _entry(call: CallState, name: str, value: Any) -> Entry:
    assert isinstance(call.given, dict)
    parameters, write = call.spec.parameters, call.spec.write
    field, injection = parameters.fields.get(name), parameters.injected.get(name)
    optional = field if field is not None and not field.is_required() else None
    sent = [call.given[alias] for alias in (name, *aliases(optional)) if alias in call.given] if optional else []
    # A null that the type does not take has been replaced by the default.
    is_left_out = optional is not None and all(_is_null(each) and not _is_null(value) for each in sent)
    walk = Canonical()
    whole = hashed(walk(value))
    # Validation may build a live object from plain data, or make up an id or a time. Then what was given counts.
    if name in call.given and (not walk.faithful or (walk.met_record and whole != _validated_again(call, name))):
        walk, value = Canonical(), call.given[name]
        whole = hashed(walk(value))
    if not walk.faithful and is_left_out:  # Such as a client or a sentinel.
        walk, whole = Canonical(), hashed(None)
    if not walk.faithful and write is not None and not (write.key or write.repeatable):
        raise UsageError(
            f"Tool {call.spec.name!r}: the argument {name!r} holds an object that cannot be compared with an earlier "
            "call's, so a repeat would go unnoticed. Pass data (a dataclass or a model will do), mark it Injected, "
            "bind it with functools.partial, or give the effect a `key`."
        )
    entry = Entry(whole, whole, whole, "given")
    if walk.met_record:
        entry = Entry(whole, hashed(Canonical("chosen")(value)), hashed(Canonical("required")(value)), "given")
    if optional is None:
        return entry._replace(how="default") if injection and value is injection.parameter.default else entry
    if is_left_out:
        return Entry(*entry[:3], "generated" if optional.default_factory else "omitted")
    made = optional.default_factory and optional.get_default(call_default_factory=True, validated_data=call.args)
    return (
        entry._replace(how="default")
        if whole == digest(made if optional.default_factory else optional.default)
        else entry
    )


def _validated_again(call: CallState, name: str, path: Sequence[str] = ()) -> str | None:
    assert isinstance(call.given, dict) and call.args is not None
    again = call.spec.parameters.validate(call.given)
    return digest(field_at((call.args | again).get(name), path)) if isinstance(again, dict) else None
