"""What a server says of a tool in its list. Any part may be missing, or of the wrong type."""

from __future__ import annotations

from toolsdk_adapters._proxy.peer import Message, mapping


def schema_of(tool: Message) -> Message:
    return mapping(tool.get("inputSchema"))


def arguments_of(tool: Message) -> Message:
    return mapping(schema_of(tool).get("properties"))


def hinted_effect(tool: Message) -> str:
    return "read_only" if _has_hint(tool, "readOnlyHint") else "irreversible"


def is_hinted_repeatable(tool: Message) -> bool:
    return _has_hint(tool, "idempotentHint") and not _has_hint(tool, "readOnlyHint")


def _has_hint(tool: Message, name: str) -> bool:
    """Only `true` itself counts."""
    return mapping(tool.get("annotations")).get(name) is True
