"""What another MCP server answered, as a local function would have returned it."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from mcp import MCPError, types
from pydantic import TypeAdapter

from toolsdk import Empty, Error, Found, Result, sniff
from toolsdk_adapters._mcp_forms import DETAILS
from toolsdk_adapters._mcp_server import EFFECT

_RESULT: TypeAdapter[Result[Any]] = TypeAdapter(Result[Any])
_CAUTION = re.compile(
    r"(?i)\b(?:warn|note|caution|incomplete|partial|truncat|fail|stale|offline|skip|only|not\b|more\b)"
)


def value_of(tool_meta: dict[str, Any] | None, reply: types.CallToolResult) -> Any:
    data = reply.structured_content
    parts = [
        each.text if isinstance(each, types.TextContent) else each.model_dump(mode="json", exclude_none=True)
        for each in reply.content
    ]
    texts = [each for each in parts if isinstance(each, str)]
    others = [each for each in parts if isinstance(each, dict)]
    if EFFECT in (tool_meta or {}) and isinstance(data, dict):
        return _from_toolsdk_server(data | (reply.meta or {}).get(DETAILS, {}), others)
    if reply.is_error:
        return {"error": _failure(texts, data)}
    if data is None:
        return parts[0] if len(parts) == 1 else parts
    return _from_structured(data, texts, others)


def sent_as(value: Any) -> list[Any]:
    """The structured contents that `value_of` may have read this value from."""
    if isinstance(value, dict):
        value = {name: part for name, part in value.items() if name not in ("_note", "_attachments")}
    return [value, {"result": value}, {"content": value}]


def _failure(texts: list[str], data: Any) -> str:
    return " ".join(texts).strip() or str(data or "It failed.")


def _from_toolsdk_server(data: dict[str, Any], others: list[dict[str, Any]]) -> Result[Any]:
    """Its result is taken as it is, but for the advice, since its inbox is not ours."""
    result = _RESULT.validate_python(data | {"recovery": None})
    if isinstance(result, Found) and others:
        return result.model_copy(update={"value": _beside(data["value"], "", others)})
    return result


def _from_structured(data: Any, texts: list[str], others: list[dict[str, Any]]) -> Any:
    """The structured content, unless the text beside it reports a failure."""
    value = _unwrapped(data, texts)
    items = value if isinstance(value, list) else []
    said = " ".join(text for n, text in enumerate(texts) if not _repeats(text, [data, value, *items[n : n + 1]]))
    if said and not said.endswith("\n") and isinstance(sniff(said), Error):
        return {"error": said}
    # Most such text only sums the data up. It is kept where it may change what the data means.
    if said and (_CAUTION.search(said) or isinstance(sniff(value), Empty)):
        return _beside(value, said, others)
    return _beside(value, "", others) if others else value


def _unwrapped(data: Any, texts: list[str]) -> Any:
    """Servers wrap a list, a scalar or a text, and an empty one must not pass for a record."""
    name = next(iter(data)) if isinstance(data, dict) and len(data) == 1 else None
    is_wrapper = name == "result" or (name == "content" and data[name] in (*texts, ""))
    return data[name] if is_wrapper else data


def refusal(error: MCPError) -> Error | None:
    """The errors by which a server says that it did not run the tool."""
    if error.code == types.URL_ELICITATION_REQUIRED:
        asked = error.data.get("elicitations", []) if isinstance(error.data, dict) else []
        pages = " ".join(f"{each.get('message', '')} {each.get('url', '')}" for each in asked)
        return Error("unauthorized", f"It did not run. The user must first visit a page: {pages}")
    if error.code in (types.HEADER_MISMATCH, types.UNSUPPORTED_PROTOCOL_VERSION):
        return Error("rejected", error.message)
    if error.code == types.METHOD_NOT_FOUND:
        return Error("unknown_tool", error.message)
    # The same code comes when the tool has run and its output does not fit, or a look-up inside it has failed.
    is_about_call = re.search(r"(?i)\btool\b|argument|param|input|required", error.message)
    is_about_output = re.search(r"(?i)output|structured ?content|result|response", error.message)
    if error.code == types.INVALID_PARAMS and is_about_call and not is_about_output:
        return Error("invalid_arguments", error.message)
    return None


def _repeats(text: str, values: list[Any]) -> bool:
    with suppress(ValueError, RecursionError):
        return text in values or json.loads(text) in values
    return not text.strip()


def _beside(value: Any, said: str, others: list[dict[str, Any]]) -> dict[str, Any]:
    """The structured content, with what only the other blocks hold: a warning, a link or an image."""
    added = {name: part for name, part in (("_note", said), ("_attachments", others)) if part}
    return (value if isinstance(value, dict) else {"result": value}) | added
