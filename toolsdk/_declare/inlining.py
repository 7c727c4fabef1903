"""Write a JSON Schema's definitions out where they are used. Many providers and small models do not follow `$ref`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

_PREFIX = "#/$defs/"
# Definitions that each use the next one twice would double in size at every level.
_MOST_COPIES = 500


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
            kept = without(node, "mapping") if "propertyName" in node else node
            return {key: expand(value, within) for key, value in kept.items()}
        copies += 1
        if name in within or copies > _MOST_COPIES:
            raise RecursionError
        return expand(without(definitions[name], "title"), (*within, name)) | without(node, "$ref")

    try:
        return dict(expand(without(schema, "$defs"), ()))
    except RecursionError:
        return schema


def alternatives(node: Mapping[str, Any], root: Mapping[str, Any]) -> list[Any]:
    """The schemas that `node` lists under `allOf`, `anyOf` or `oneOf`, and the one that its `$ref` points to."""
    found = [each for keyword in ("allOf", "anyOf", "oneOf") for each in node.get(keyword, ())]
    start, *steps = unquote(node.get("$ref", "")).split("/")
    target: Any = root
    for step in steps:
        if isinstance(target, list):
            target = {str(index): each for index, each in enumerate(target)}
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
    return [*found, target] if start == "#" and steps else found


def without(node: dict[str, Any], keyword: str) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key != keyword}
