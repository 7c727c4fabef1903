"""A call's arguments, once they are valid."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from toolsdk._data.copies import IMMUTABLE, copied
from toolsdk._data.plain import Plain, plain
from toolsdk._data.secrets import looks_secret, named_secrets
from toolsdk._declare.parameters import Parameters

if TYPE_CHECKING:
    from toolsdk._ledger.records import Fingerprint


class _Fields(NamedTuple):
    given: dict[str, Any]
    values: dict[str, Any]
    """Validated, with defaults and injected ones. No code of the user's is given these objects."""
    is_flat: bool = False
    """No value can be changed in place, so none needs a copy."""
    live: frozenset[str] = frozenset()
    """Injected secrets and objects, which are no arguments: never stored, shown or compared."""
    originals: Mapping[str, Any] = MappingProxyType({})
    """The caller's own objects, of which `values` holds copies."""
    fingerprint: Fingerprint | None = None
    """For arguments that were restored from the ledger: what they were filed under."""


class Arguments(_Fields):
    # In Python 3.11 `cached_property` takes one lock for all instances, which a fork could leave held.
    _data: dict[str, Any] | None = None
    _named_secrets: tuple[str, ...] | None = None

    @property
    def own(self) -> dict[str, Any]:
        """The values, without the live ones."""
        if not self.live:
            return self.values
        return {name: value for name, value in self.values.items() if name not in self.live}

    @property
    def data(self) -> dict[str, Any]:
        """Its own values as JSON data."""
        if self._data is None:
            self._data = plain(self.own)
        return self._data

    @property
    def named_secrets(self) -> tuple[str, ...]:
        if self._named_secrets is None:
            is_clear = self.is_flat and not any(map(looks_secret, self.values))
            self._named_secrets = () if is_clear else named_secrets(self.data)
        return self._named_secrets

    def secret_values(self, parameters: Parameters) -> list[Any]:
        """Those that are injected as secrets, or have a secret type."""
        found = []
        for name in (*parameters.never_stored, *self.live.difference(parameters.contexts)):
            if injection := parameters.injected.get(name):
                found += [self.values.get(name)] if injection.is_secret else []
            walk = Plain()
            data = walk(parameters.value_of(name, self.values))
            found += [*walk.secret_objects, *(named_secrets(data) if injection else ())]
        return found

    def copy(self) -> dict[str, Any]:
        """The values, for code that may change them."""
        values = dict(self.values)
        for name, value in values.items():
            if type(value) not in IMMUTABLE and name not in self.live:
                values[name] = copied(value, {})
        return values


def no_arguments() -> Arguments:
    """For a call whose arguments were refused."""
    return Arguments({}, {})
