"""Write a JSON Schema's definitions out where they are used. Many providers and small models do not follow `$ref`."""

from __future__ import annotations

from typing import Any

_PREFIX = "#/$defs/"
_MOST_COPIES = 500  # Definitions that each use the next one twice would double in size at every level.


def inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """A schema that refers to itself, or that would grow too large, stays as it is."""
    definitions, copies = schema.get("$defs", {}), 0

    def expand(node: Any, within: tuple[str, ...]) -> Any:
        nonlocal copies
        if isinstance(node, list):
            return [expand(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        name = node["$ref"].removeprefix(_PREFIX) if isinstance(node.get("$ref"), str) else ""
        if name not in definitions:
            # A discriminator's mapping holds references too. Each member's `const` says the same.
            dropped = ("mapping",) if "propertyName" in node else ()
            return {key: expand(value, within) for key, value in node.items() if key not in dropped}
        copies += 1
        if name in within or copies > _MOST_COPIES:
            raise RecursionError
        target = {key: value for key, value in definitions[name].items() if key != "title"}
        return expand(target, (*within, name)) | {key: value for key, value in node.items() if key != "$ref"}

    try:
        return expand({key: value for key, value in schema.items() if key != "$defs"}, ())  # type: ignore[no-any-return]
    except RecursionError:
        return schema
