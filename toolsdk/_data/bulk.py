"""Tell quickly whether reading a value would hold up an event loop."""

from __future__ import annotations

from itertools import islice
from typing import Any

_MOST_VALUES = 2000
_CHARACTERS_A_VALUE = 100
_SCALARS = frozenset({int, float, bool, type(None)})


def is_bulky(value: Any) -> bool:
    """It runs none of an object's own code, apart from the size of an array or a table."""
    values, size = [value], 0
    for each in values:
        kind = type(each)
        if kind is str or kind is bytes:
            size += len(each) // _CHARACTERS_A_VALUE
        elif kind is dict:
            values += islice(each.values(), _MOST_VALUES)
        elif kind is list or issubclass(kind, tuple):
            values += each[:_MOST_VALUES]
        elif kind not in _SCALARS:
            values += _contents(each)
        if len(values) + size > _MOST_VALUES:
            return True
    return False


def _contents(value: Any) -> list[Any]:
    """The fields of a record, the body of an HTTP response, or a stand-in for each cell of an array."""
    kind = type(value)
    try:
        if hasattr(kind, "shape"):
            return [None] * min(int(value.size), _MOST_VALUES)
        if hasattr(kind, "__pydantic_fields__") or hasattr(kind, "__dataclass_fields__"):
            return list(vars(value).values())
        return [vars(value).get("_content")]
    except Exception:  # It has no such attribute, and so is taken to be small.
        return []
