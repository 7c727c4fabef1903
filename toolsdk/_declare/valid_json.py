"""A schema without the values that JSON cannot hold, such as infinity. One of them would fail a whole request."""

from __future__ import annotations

import json
from typing import Any

_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def valid_json(schema: Any) -> Any:
    """Such a default or bound is left out whole, and such a choice or example is taken from its list."""
    if isinstance(schema, list):
        return [valid_json(each) for each in schema if isinstance(each, dict) or _is_json(each)]
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    for keyword, value in schema.items():
        if _is_json(value):
            kept[keyword] = value
        elif keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            kept[keyword] = {name: valid_json(each) for name, each in value.items()}
        elif keyword in ("enum", "examples") and isinstance(value, list):
            kept |= {keyword: choices} if (choices := list(filter(_is_json, value))) else {}
        elif keyword not in ("default", "const", "example") and isinstance(value, dict | list):
            kept[keyword] = valid_json(value)
    return kept


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
