"""Tell quickly whether reading a value would hold up an event loop. A small one costs less than a thread would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

_MOST_VALUES = 2000
_CHARACTERS_A_VALUE = 100
_SCALARS = frozenset({int, float, bool, type(None)})


def is_bulky(value: Any) -> bool:
    """It runs none of an object's own code, apart from the size of an array or a table."""
    values, room = [value], _MOST_VALUES
    for each in values:
        kind = type(each)
        if kind is str or kind is bytes:
            room -= len(each) // _CHARACTERS_A_VALUE
        elif kind not in _SCALARS:
            parts = each.values() if kind is dict else each if kind is list else _contents(each)
            if (room := room - len(parts)) < 0:
                break
            values += parts
    return room < 0


def _contents(value: Any) -> Sequence[Any]:
    """The items of a tuple, the fields of a record, or a None for each cell of an array."""
    kind = type(value)
    try:
        if issubclass(kind, tuple):
            return value[: _MOST_VALUES + 1]  # type: ignore[no-any-return]
        if hasattr(kind, "shape"):
            return [None] * min(int(value.size), _MOST_VALUES + 1)
        if hasattr(kind, "__pydantic_fields__") or hasattr(kind, "__dataclass_fields__"):
            return list(vars(value).values())
    except Exception:  # It has no such attribute, and so is taken to be small.
        pass
    return []
