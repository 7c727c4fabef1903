"""The name and the schema under which another MCP server's tool goes into a toolbox."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

_MORE_PROPERTIES = {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref"}


def safe_names(names: Collection[str], prefix: str = "") -> dict[str, str]:
    """MCP allows dots and 128 characters, and model providers do not. `user.get` must not become `user_get` too."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", prefix + name) for name in names}
    uses = Counter(plain.values())

    def distinct(name: str, safe: str) -> str:
        if 0 < len(safe) <= 64 and (safe == name or uses[safe] == 1):
            return safe
        return f"{safe[:55]}_{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:8]}"

    return {name: distinct(prefix + name, safe) for name, safe in plain.items()}


def checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Servers drop a misspelt filter in silence, so only a schema that allows for more arguments takes them."""
    is_complete = "properties" in schema and _MORE_PROPERTIES.isdisjoint(schema)
    nullable: dict[str, Any] = _with_nulls(schema)
    return nullable | {"additionalProperties": False} if is_complete else nullable


def _with_nulls(part: Any) -> Any:
    """Servers that are made from OpenAPI write `nullable`. If it were ignored, a null would be taken for a slip."""
    if not isinstance(part, dict):
        return [*map(_with_nulls, part)] if isinstance(part, list) else part
    part = {name: _with_nulls(each) for name, each in part.items()}
    if part.get("nullable") is True and isinstance(part.get("type"), str) and part["type"] != "null":
        part["type"] = [part["type"], "null"]
        if isinstance(part.get("enum"), list) and None not in part["enum"]:
            part["enum"] += [None]
    return part
