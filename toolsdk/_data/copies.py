"""Copy the data in a value, and share its live objects, which `deepcopy` would duplicate or choke on."""

from __future__ import annotations

import copy
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

from toolsdk._data.depth import MAX_DEPTH
from toolsdk._data.walk import is_record

IMMUTABLE = frozenset({str, int, float, bool, type(None)})
_CONTAINERS = frozenset({dict, list, set, OrderedDict, defaultdict, deque, bytearray})


def copied(value: Any, done: dict[int, Any], depth: int = 0) -> Any:
    if type(value) in IMMUTABLE or depth > MAX_DEPTH:
        return value
    if id(value) in done:
        return done[id(value)]
    if type(value) is tuple:
        return tuple(copied(item, done, depth + 1) for item in value)
    has_fields = is_record(value) or isinstance(value, SimpleNamespace)
    if not (has_fields or type(value) in _CONTAINERS):
        return value
    done[id(value)] = twin = copy.copy(value)
    parts = getattr(twin, "__dict__", {}) if has_fields else twin
    for key in list(parts) if isinstance(parts, dict) else range(len(parts)) if type(parts) is list else ():
        parts[key] = copied(parts[key], done, depth + 1)
    return twin
