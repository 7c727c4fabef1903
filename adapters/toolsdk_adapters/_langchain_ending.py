"""Whether a call may run, by what its `AIMessage` says. LangChain mends half a JSON text, so 1250 can arrive as 12."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

from toolsdk import Error
from toolsdk_adapters._endings import UNFINISHED, cut_off
from toolsdk_adapters._namespaces import misrouted

# An integration that does not yet normalise its ending has it under one of the provider's own keys.
_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_ALWAYS_GIVE_AN_ENDING = ("openai", "anthropic")


def refusal_of(reply: AIMessage, name: str, call_id: str | None) -> Error | None:
    blocks = [_opened(each) for each in reply.content if isinstance(each, dict)]
    for at, block in enumerate(blocks):
        if block.get("call_id", block.get("id")) != call_id:
            continue
        if any(later.get("type") == "fallback" for later in blocks[at:]):  # Another model took over from this one.
            return cut_off("fallback", is_last=True)
        if (error := misrouted(name, block.get("toolset_name") or block.get("namespace"))) is not None:
            return error
        if (error := cut_off(block.get("status"), is_last=True)) is not None:
            return error
    ending = _ending(reply.response_metadata) or (UNFINISHED if _has_half_a_call(reply) else None)
    return cut_off(ending, is_last=reply.tool_calls[-1]["id"] == call_id)


def _has_half_a_call(reply: AIMessage) -> bool:
    """Integrations for chat completions keep the text that the model wrote, beside the mended arguments."""
    try:
        for raw in reply.additional_kwargs.get("tool_calls") or ():
            if isinstance(raw, dict) and isinstance(text := (raw.get("function") or {}).get("arguments"), str):
                json.loads(text or "{}", strict=False)
    except ValueError:
        return True
    return False


def _opened(block: dict[str, Any]) -> dict[str, Any]:
    """A block with the provider's own fields, which LangChain's standard form keeps one level down."""
    inner = block.get("value" if block.get("type") == "non_standard" else "extras")
    return block | inner if isinstance(inner, dict) else block


def _ending(metadata: Mapping[str, Any]) -> str | None:
    details = metadata.get("incomplete_details")
    said = [details.get("reason") if isinstance(details, Mapping) else None, *map(metadata.get, _KEYS)]
    if endings := [each for each in said if isinstance(each, str) and each not in ("", "other")]:
        return endings[0]
    is_blank = any(metadata.get(key, True) is None for key in ("finish_reason", "stop_reason"))
    return UNFINISHED if is_blank or metadata.get("model_provider") in _ALWAYS_GIVE_AN_ENDING else None
