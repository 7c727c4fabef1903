"""Hand one step's value to a later step. A reference is JSON, so a model can write one and the ledger can store it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel

from toolsdk._data.plain import brief, decoded

_KEY = "$ref"


def ref(step: str, *path: str | int) -> dict[str, list[str | int]]:
    """Stands for an earlier step's value, or a part of it, in arguments: `ref("search", 0, "offer_id")`.

    `step` names the latest step of that name. The path holds keys, indexes and field names, and also reads into JSON
    text. A reference can sit at any depth of the arguments. It is plain JSON, which a model can write too:
    `{"$ref": ["search", 0, "offer_id"]}`. One that leads nowhere, or to a step that failed or was undone, gives
    `invalid_arguments` and goes to the planner's `revise`.
    """
    return {_KEY: [step, *path]}


def resolve(data: Any, value_of: Callable[[str], Any]) -> Any:
    """`data` with its references filled in. A `LookupError` says why one cannot be."""
    if target := target_of(data):
        value = value_of(target[0])
        for key in target[1:]:
            try:
                value = _part(value, key)
            except (LookupError, TypeError):
                raise LookupError(f"{brief(data)} leads nowhere: there is no {brief(key)} in that value.") from None
        return value
    if isinstance(data, dict):
        return {key: resolve(value, value_of) for key, value in data.items()}
    return type(data)(resolve(item, value_of) for item in data) if isinstance(data, list | tuple) else data


def refers_to(data: Any, step: str) -> bool:
    if target := target_of(data):
        return bool(target[0] == step)
    parts = data.values() if isinstance(data, dict) else data if isinstance(data, list | tuple) else ()
    return any(refers_to(part, step) for part in parts)


def target_of(data: Any) -> list[Any] | None:
    """A JSON Schema's own `$ref` is text, and so stays data."""
    target = data.get(_KEY) if isinstance(data, dict) and len(data) == 1 else None
    return target if isinstance(target, list) and target and isinstance(target[0], str) else None


def _part(value: Any, key: Any) -> Any:
    """Only data is walked, never any attribute: a model may have written the path."""
    if isinstance(value, str):
        value = decoded(value)
    if isinstance(key, str) and not isinstance(value, Mapping):
        is_record = isinstance(value, BaseModel) or is_dataclass(value) or hasattr(value, "_fields")
        if is_record and not key.startswith("_") and hasattr(value, key) and not callable(getattr(value, key)):
            return getattr(value, key)
    return value[key]
