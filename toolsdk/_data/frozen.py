"""Values as JSON that remembers Python's standard types, so that the ledger can give them back without pickle."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from toolsdk._data.objects import Record
from toolsdk._data.plain import Opening, Plain
from toolsdk._data.secrets import MASK, is_secret, mask_text

_TAG = "$"
_AS_TEXT: dict[type, str] = {Decimal: "decimal", datetime: "datetime", date: "date", time: "time", UUID: "uuid"}
_READERS: dict[str, Callable[[Any], Any]] = {
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "uuid": UUID,
    "float": float,
    "bytes": bytes.fromhex,
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "object": Record,
}


class Freeze(Plain):
    def leaf(self, value: Any) -> Any:
        kind = type(value)
        if kind in _AS_TEXT:
            return {_TAG: [_AS_TEXT[kind], str(value)]}
        if kind is float and not math.isfinite(value):
            return {_TAG: ["float", json.dumps(value)]}
        if kind is bytes and not any(secret.encode(errors="replace") in value for secret in self.secrets):
            return {_TAG: ["bytes", value.hex()]}
        return super().leaf(value)

    def mapping(self, pairs: Iterable[tuple[Any, Any]]) -> Any:
        walked, is_json = [], True
        for key, value in pairs:
            name = key if type(key) is str and not self.secrets else self.walk(key)
            is_json = is_json and type(name) is str and name != _TAG
            walked.append([name, self.walk(value)])
        return dict(walked) if is_json else {_TAG: ["dict", walked]}

    def collection(self, items: list[Any], source: Any) -> Any:
        if isinstance(source, tuple):
            return {_TAG: ["tuple", items]}
        return {_TAG: ["set", sorted(items, key=repr)]} if isinstance(source, Set) else items

    def fields(self, record: Any) -> Any:
        # What the model holds rather than what it would publish: excluded and computed fields would not read back.
        if isinstance(record, BaseModel):
            return record.root if record.__pydantic_root_model__ else dict(record)  # type: ignore[attr-defined]
        return super().fields(record)


class FreezeReturned(Opening, Freeze):
    """For results and previews. An object is stored as its data, and comes back as a `Record`."""

    def _compound(self, value: Any) -> Any:
        data = super()._compound(value)
        if type(value) is dict or type(data) is not dict or _TAG in data:
            return data
        has_attributes = not isinstance(value, Mapping) or hasattr(type(value), "__getattr__")
        return {_TAG: ["object", data]} if has_attributes else data


class FreezeMasked(FreezeReturned):
    """Also masks what only looks like a secret."""

    masks_text = True

    def text(self, text: str) -> str:
        return mask_text(super().text(text) if self.secrets else text)

    def leaf(self, value: Any) -> Any:
        if type(value) is bytes and mask_text(text := value.decode("latin-1")) != text:
            value = mask_text(text).encode("latin-1")
        return super().leaf(value)

    def mapping(self, pairs: Iterable[tuple[Any, Any]]) -> Any:
        return super().mapping([(key, MASK if is_secret(key, value) else value) for key, value in pairs])


def freeze_returned(value: Any, secrets: tuple[str, ...] = ()) -> Any:
    return FreezeReturned(secrets).walk(value)


def freeze(value: Any, secrets: tuple[str, ...] = ()) -> Any:
    return Freeze(secrets).walk(value)


def thaw(data: Any) -> Any:
    """The reverse of `freeze`. Models and dataclasses come back as dicts, for their own type to validate."""
    if type(data) is list:
        return [thaw(item) for item in data]
    if type(data) is not dict:
        return data
    if _TAG not in data:
        return {key: thaw(value) for key, value in data.items()}
    tag, content = data[_TAG]
    content = thaw(content)
    try:
        return _READERS[tag](content)
    except TypeError:  # A set of, or keyed by, frozen models: they are dicts now, which cannot be hashed.
        return content
