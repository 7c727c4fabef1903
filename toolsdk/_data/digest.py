"""Digests that are equal when values mean the same: `100` and `100.00`, one instant in two time zones.

The ledger holds these digests, so changing what they cover needs a new ledger format.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator, Set
from dataclasses import MISSING
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel

from toolsdk._data.plain import Plain
from toolsdk._data.secrets import SECRET_TYPES

_OBJECT_DEPTH = 3
_KEPT = {"all": ("required", "chosen", "default"), "chosen": ("required", "chosen"), "required": ("required",)}


class Canonical(Plain):
    """`keep` says which fields of records count: all, those that the caller chose, or those with no default."""

    keeps_ints = False

    def __init__(self, keep: Literal["all", "chosen", "required"] = "all") -> None:
        super().__init__()
        self.keep = keep
        self.met_record = False
        self._objects = 0

    def leaf(self, value: Any) -> Any:
        if isinstance(value, (int, float, Decimal)):
            return {"#": number_text(value)}
        if isinstance(value, SECRET_TYPES):
            return {"#": slow_digest(repr(value.get_secret_value()))}
        if isinstance(value, datetime) and value.tzinfo is not None and 1 < value.year < 9999:
            value = value.astimezone(UTC)
        was_faithful, self.faithful = self.faithful, True
        data = super().leaf(value)
        # Two objects can print alike and differ.
        if not self.faithful and self._objects < _OBJECT_DEPTH:
            self._objects += 1
            data = [data, self.walk(_attributes(value))]
            self._objects -= 1
        self.faithful &= was_faithful
        return data

    def mapping(self, pairs: Iterable[tuple[Any, Any]]) -> Any:
        return {repr(self.walk(key)): self.walk(value) for key, value in pairs}

    def collection(self, items: list[Any], source: Any) -> Any:
        return sorted(items, key=_encode) if isinstance(source, Set) else items

    def fields(self, record: Any) -> Any:
        self.met_record = True
        if getattr(record, "__pydantic_root_model__", False):
            return record.root
        fields = _model_fields(record) if isinstance(record, BaseModel) else _dataclass_fields(record)
        return {name: value for name, value, kind in fields if kind in _KEPT[self.keep]}


def digest(value: Any) -> str:
    return hashed(Canonical().walk(value))


def hashed(data: Any) -> str:
    """The digest of JSON data exactly as it is, apart from key order."""
    return hashlib.blake2b(_encode(data).encode(), digest_size=16).hexdigest()


@lru_cache(maxsize=256)
def slow_digest(secret: str) -> str:
    """Slow on purpose: the digest is stored, and people choose short secrets."""
    return hashlib.pbkdf2_hmac("sha256", secret.encode(), b"toolsdk", 20_000).hex()


def number_text(number: float | Decimal) -> str:
    """One spelling for each number. `Decimal.normalize` will not do: it rounds to the context's precision."""
    exact = Decimal(repr(float(number)) if isinstance(number, float) else number)
    if not exact.is_finite():
        return str(exact)
    mantissa, _, exponent = f"{exact:e}".partition("e")
    digits = mantissa.replace(".", "").rstrip("0")
    return f"{digits}e{int(exponent) + 1 - len(digits.lstrip('-'))}" if exact else "0"


_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def _attributes(value: Any) -> dict[str, Any]:
    """An object's public state, or its private state if that is all it has."""
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    state = {name: getattr(value, name, None) for name in slots} | dict(getattr(value, "__dict__", {}))
    return {name: item for name, item in state.items() if not name.startswith("_")} or state


def _model_fields(record: BaseModel) -> Iterator[tuple[str, Any, str]]:
    """Each field, and whether it is required, chosen, left at its default, or made up by a factory."""
    for name, value in record:
        info = type(record).model_fields.get(name)
        if info is None or info.is_required():
            yield name, value, "required"
        elif name in record.model_fields_set:
            yield name, value, "chosen"
        elif info.default_factory is None:
            yield name, value, "default"
        else:
            again = info.get_default(call_default_factory=True, validated_data=vars(record))
            yield name, value, "default" if _equal(value, again) else "made up"


def _dataclass_fields(record: Any) -> Iterator[tuple[str, Any, str]]:
    """A dataclass does not remember what it was given, so a value that is not the default counts as chosen."""
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        kind = "required" if default is MISSING else "default" if _equal(value, default) else "chosen"
        yield field.name, value, kind


def _equal(value: Any, default: Any) -> bool:
    return value is default or (value == default) is True
