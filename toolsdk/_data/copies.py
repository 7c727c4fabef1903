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
    if type(value) in _CONTAINERS:
        done[id(value)] = twin = parts = value.copy()
    elif is_record(value) or isinstance(value, SimpleNamespace):
        done[id(value)] = twin = copy.copy(value)
        parts = getattr(twin, "__dict__", {})
    else:
        return value
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts) if type(parts) is list else ():
        if type(part) not in IMMUTABLE:
            parts[key] = copied(part, done, depth + 1)
    return twin
