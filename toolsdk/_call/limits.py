"""What a model may send as arguments. Within these limits a call fits in a process with 1 GB of memory."""

from __future__ import annotations

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from toolsdk._data.depth import MAX_DEPTH
from toolsdk._results.variants import Error

MAX_SIZE = 4_000_000
MAX_VALUES = 500_000
MAX_OBJECTS = 100_000
_TOO_BIG = (
    f"The arguments are over {MAX_SIZE} characters, {MAX_VALUES} values, {MAX_OBJECTS} objects or {MAX_DEPTH} levels "
    "deep. Send less, or a reference."
)


def from_model(arguments: Any) -> dict[str, Any] | Error:
    """A mapping or JSON text, as a dict. It never raises."""
    for _ in range(2):  # Some clients encode the object twice.
        if isinstance(arguments, str | bytes):
            if len(arguments) > MAX_SIZE:
                return Error("invalid_arguments", _TOO_BIG)
            try:
                arguments = (
                    json.loads(arguments, parse_float=_number, parse_constant=_no_constant)
                    if arguments.strip()
                    else None
                )
            except RecursionError:
                return Error("invalid_arguments", _TOO_BIG)
            except ValueError as error:
                return Error("invalid_arguments", f"The arguments are not valid JSON ({error}). Send one JSON object.")
    if arguments is None:
        return {}
    if not isinstance(arguments, Mapping) or not all(isinstance(name, str) for name in arguments):
        return Error("invalid_arguments", f"Got a {type(arguments).__name__}. Send one JSON object of named arguments.")
    return dict(arguments) if _is_modest(arguments) else Error("invalid_arguments", _TOO_BIG)


def _number(text: str) -> float | Decimal:
    """An amount with more digits than a float holds keeps them."""
    is_long = 16 < len(text) < 100 and "e" not in text.lower()
    return Decimal(text) if is_long and Decimal(text) != Decimal(repr(float(text))) else float(text)


def _no_constant(name: str) -> Any:
    raise ValueError(f"{name} is not a JSON value")


def _is_modest(arguments: Any) -> bool:
    size, values, objects, level = 0, 0, 0, [arguments]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, dict | Mapping):
                below += (*value, *value.values())
                size, values, objects = size + 2 * len(value), values + len(value), objects + 1
            elif isinstance(value, list | tuple):
                below += value
                size, values = size + 2 * len(value), values + len(value)
            elif isinstance(value, str | bytes):
                size += len(value)
            if size > MAX_SIZE or values > MAX_VALUES or objects > MAX_OBJECTS:
                return False
        if not below:
            return True
        level = below
    return False
