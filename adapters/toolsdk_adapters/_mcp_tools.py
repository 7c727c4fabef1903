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


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """Servers drop a misspelt filter in silence, so only a schema that allows for more arguments takes them."""
    is_complete = "properties" in schema and _MORE_PROPERTIES.isdisjoint(schema)
    return schema | {"additionalProperties": False} if is_complete else schema
