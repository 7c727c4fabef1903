"""Large JSON data in small pieces, each of which has the shape of the whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

_PIECE = 1000


def is_large(data: Any) -> bool:
    return _count(data, 2 * _PIECE) > 2 * _PIECE


def pieces(data: dict[Any, Any] | list[Any]) -> Iterator[Any]:
    """Every value is in one piece, under the same keys. Its place in a list is not kept."""
    is_dict = type(data) is dict
    batch: list[tuple[Any, Any]] = []
    size = 0

    def piece(pairs: list[tuple[Any, Any]]) -> Any:
        return dict(pairs) if is_dict else [value for _, value in pairs]

    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if (count := _count(value, _PIECE)) > _PIECE:
            yield from (piece([(key, inner)]) for inner in pieces(value))
            continue
        batch.append((key, value))
        if (size := size + count) >= _PIECE:
            yield piece(batch)
            batch, size = [], 0
    if batch:
        yield piece(batch)


def _count(data: Any, limit: int) -> int:
    """How many values it holds, itself included. Counting ends once it passes `limit`."""
    values = [data]
    for value in values:
        if type(value) in (dict, list):
            values += value.values() if type(value) is dict else value[: limit + 1]
        if len(values) > limit:
            break
    return len(values)
