"""A field inside a mapping or an object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def field_at(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value
