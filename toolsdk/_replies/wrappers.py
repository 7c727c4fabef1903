"""Take off what merely carries a tool's answer: JSON text, and MCP's envelope."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import Any

from toolsdk._data.objects import fields_of
from toolsdk._data.plain import decoded

_MCP_FIELDS = frozenset(
    {"content", "isError", "structuredContent", "_meta", "resultType"}
    | {"is_error", "structured_content", "meta", "result_type", "data"}
)
_LONE_FIELDS = ("result", "output")
_LONGEST_REPR = 10_000
_MOST_LAYERS = 6


def unwrapped(value: Any) -> Any:
    """The innermost answer. An object becomes a dict of its fields, and an envelope that flags an error stays on."""
    for _ in range(_MOST_LAYERS):
        if (inner := _inside(value)) is value:
            break
        value = inner
    return value


def _inside(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return _inside_text(value)
    if kind is list:
        return _only_text(value)
    if kind is not dict:
        return fields_of(value)
    if len(value) == 1 and (name := next(iter(value))) in _LONE_FIELDS and type(value[name]) in (str, dict):
        return value[name]
    if type(blocks := value.get("content")) is not list or not _MCP_FIELDS.issuperset(value):
        return value
    if any(map(value.get, ("isError", "is_error"))):
        return {"isError": True, "message": _only_text(blocks)}
    structured = value.get("structuredContent") or value.get("structured_content")
    return structured if structured and not blocks else blocks if len(blocks) < 2 else value


def _inside_text(text: str) -> Any:
    if text.endswith("\n") or not text.lstrip("\ufeff \n").startswith(("{", "[", "null")):
        return text
    if text.startswith("{'") and len(text) < _LONGEST_REPR:  # Some tools return `str(a_dict)`.
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    data = decoded(text.removeprefix("\ufeff"))
    return text if data is None and text != "null" else data


def _only_text(blocks: list[Any]) -> Any:
    """The text of a list of content blocks, if it is one block of text."""
    block: Any = blocks[0] if len(blocks) == 1 else None
    if type(block).__name__ == "TextContent":
        block = fields_of(block)
    is_text = type(block) is dict and type(block.get("text")) is str and block.get("type") == "text"
    return block["text"] if is_text and "id" not in block else blocks
