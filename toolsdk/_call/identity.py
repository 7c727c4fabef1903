"""When two calls are the same call.

A fingerprint has one `Entry` for each argument. Comparing argument by argument is what lets a deploy add a parameter
or change a default, at any depth, without making an old call look new.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from toolsdk._call import keys
from toolsdk._call.arguments import Arguments
from toolsdk._data.digest import Canonical, digest, hashed, slow_digest
from toolsdk._data.fields import field_at
from toolsdk._data.plain import Plain
from toolsdk._data.secrets import named_secrets, secret_texts
from toolsdk._declare.parameters import EXTRAS
from toolsdk._declare.spec import ToolSpec
from toolsdk._declare.validators import aliases
from toolsdk._errors import UsageError
from toolsdk._ledger.records import Fingerprint

How = Literal["given", "default", "omitted", "generated"]
"""`default` is given at its default, and `generated` is left to a default factory."""
LEFT_OUT = ("omitted", "generated")


class Entry(NamedTuple):
    """Digests of one argument. They differ only if it holds records that have defaults."""

    whole: str
    chosen: str
    """Without the fields that the caller left out."""
    required: str
    """Without any field that has a default, so that no deploy changes it. Calls are filed under this one."""
    how: How


class Identity(NamedTuple):
    fingerprint: Fingerprint
    ignored: Sequence[str] = ()
    """The arguments that do not make it another effect."""
    key_slots: tuple[str, ...] = ()
    blank_slots: tuple[str, ...] = ()
    """Where format 1 filed a call whose key is blank. Only this run's records count there."""
    key_spellings: Mapping[str, list[str]] = MappingProxyType({})
    """For each argument of the key, the digests that stand for the same id."""
    credentials: str = ""
    """A slow digest of a keyed call's injected secrets."""

    @property
    def key_slot(self) -> str | None:
        """Where a keyed effect is filed and locked.

        It is the same for all tenants, since a key that was used with no tenant must stop every tenant, also in a race.
        """
        return self.key_slots[0] if self.key_slots else None


def identify(spec: ToolSpec, arguments: Arguments) -> Identity:
    parameters, write, entries = spec.parameters, spec.write, _entries(spec, arguments)
    fingerprint = {name: list(entry) for name, entry in entries.items()}
    identity = Identity(
        fingerprint if arguments.fingerprint is None else arguments.fingerprint, write.ignore if write else ()
    )
    if write is None or not (spellings := _key_spellings(spec, write.key, arguments, entries)):
        return identity
    slots = keys.slots(spec.name, spellings)
    chosen = [key for key in spellings if parameters.path_of(key)[0] not in parameters.injected] or spellings
    if all(keys.is_blank(field_at(arguments.values, parameters.path_of(key))) for key in chosen):
        return identity._replace(blank_slots=slots)
    return identity._replace(key_slots=slots, key_spellings=spellings, credentials=_credentials(spec, arguments))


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
        if exactly or not (old.chosen == new.chosen or (old.how in LEFT_OUT and new.how in LEFT_OUT)):
            return False
    return True


def how_given(fingerprint: Fingerprint, name: str) -> str:
    return fingerprint[name][-1] if name in fingerprint else "given"


def _entries(spec: ToolSpec, arguments: Arguments) -> dict[str, Entry]:
    parameters = spec.parameters
    values = {name: value for name, value in arguments.own.items() if name in parameters}
    for name in parameters.fields.keys() - values.keys():  # A JSON Schema's defaults are not filled in.
        values[name] = parameters.fields[name].default
    if extras := parameters.extras(arguments.values):
        values[EXTRAS] = extras | parameters.extras(arguments.given)  # Format 1 did not convert them.
    return {name: _entry(spec, arguments, name, value) for name, value in values.items()}


def _entry(spec: ToolSpec, arguments: Arguments, name: str, value: Any) -> Entry:
    left_out = _how_left_out(spec, arguments, name, value)
    walk = Canonical()
    whole = hashed(walk(value))
    # Validation may build a live object from plain data, or make up an id or a time. Then what was given counts.
    if name in arguments.given and (not walk.faithful or (walk.met_record and whole != _again(spec, arguments, name))):
        walk, value = Canonical(), arguments.given[name]
        whole = hashed(walk(value))
    if not walk.faithful and left_out:  # Such as a client or a sentinel.
        walk, whole = Canonical(), hashed(None)
    if not walk.faithful and spec.write is not None and not (spec.write.key or spec.write.repeatable):
        raise UsageError(
            f"Tool {spec.name!r}: the argument {name!r} holds an object that cannot be compared with an earlier "
            "call's, so a repeat would go unnoticed. Pass data (a dataclass or a model will do), mark it Injected, "
            "bind it with functools.partial, or give the effect a `key`."
        )
    how = left_out or ("default" if _is_default(spec, arguments, name, value, whole) else "given")
    if not walk.met_record:
        return Entry(whole, whole, whole, how)
    return Entry(whole, hashed(Canonical("chosen")(value)), hashed(Canonical("required")(value)), how)


def _how_left_out(spec: ToolSpec, arguments: Arguments, name: str, value: Any) -> How | None:
    field = spec.parameters.fields.get(name)
    if field is None or field.is_required():
        return None
    sent = [arguments.given[alias] for alias in (name, *aliases(field)) if alias in arguments.given]
    # A null that the type does not take has been replaced by the default.
    if not all(_is_null(each) and not _is_null(value) for each in sent):
        return None
    return "generated" if field.default_factory else "omitted"


def _is_default(spec: ToolSpec, arguments: Arguments, name: str, value: Any, whole: str) -> bool:
    field, injection = spec.parameters.fields.get(name), spec.parameters.injected.get(name)
    if field is None or field.is_required():
        return injection is not None and value is injection.parameter.default
    if field.default_factory is None:
        return whole == digest(field.default)
    return whole == digest(field.get_default(call_default_factory=True, validated_data=arguments.values))


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip() == "null")


def _key_spellings(
    spec: ToolSpec, key: Sequence[str], arguments: Arguments, entries: dict[str, Entry]
) -> dict[str, list[str]]:
    """The digests of each part of the key. There are none if validation made a part up, as that matches nothing."""
    spellings = {}
    for part in key:
        name, *path = spec.parameters.path_of(part)
        if name not in entries:
            problem = f"`key` names {name!r}, which is a secret or a live object. Name an id."
            raise UsageError(f"Tool {spec.name!r}: {problem}")
        argument = arguments.values[name] if name in arguments.values else spec.parameters.fields[name].default
        value = field_at(argument, path)
        as_given = digest(value) if path else entries[name].whole
        if entries[name].how == "generated" or (path and as_given != _again(spec, arguments, name, path)):
            return {}
        spellings[part] = keys.spellings(value, as_given)
    return spellings


def _credentials(spec: ToolSpec, arguments: Arguments) -> str:
    """Two shops that differ only in their API key may each have an order 1001. What is beside a secret may vary."""
    secrets: list[Any] = []
    for name in sorted(arguments.live.difference(spec.parameters.contexts)):
        walk = Plain()
        data = walk(arguments.values[name])
        # A short text or a number is never scrubbed, so it has no texts, and in `data` it is only a mask.
        unscrubbed = [digest(each.get_secret_value()) for each in walk.secret_objects if not secret_texts([each])]
        inside = {*secret_texts(walk.secret_objects), *named_secrets(data), *unscrubbed}
        whole = secret_texts([data]) or ([data] if walk.faithful and data is not None else [])
        secrets += sorted(inside) or sorted(whole)
    return slow_digest(hashed(secrets)) if secrets else ""


def _again(spec: ToolSpec, arguments: Arguments, name: str, path: Sequence[str] = ()) -> str | None:
    """The digest of an argument, or of a field in it, when what was given is validated once more."""
    again = spec.parameters.validate(arguments.given)
    return digest(field_at((arguments.values | again).get(name), path)) if isinstance(again, dict) else None
