"""What an MCP client is shown: a result, or the form that asks its user for an approval."""

from __future__ import annotations

import json
from typing import Any

from mcp import types

from toolsdk import Decision, Error, Result
from toolsdk_adapters._runs import encoded_images, unrendered

DETAILS = "toolsdk/details"
APPROVAL_FORM = {
    "type": "object",
    "required": ["approve"],
    "properties": {
        "approve": {"type": "boolean", "title": "Approve this call"},
        "reason": {"type": "string", "title": "If not, why not"},
    },
}


def tool_reply(result: Result[Any], reminder: str | None = None) -> types.CallToolResult:
    text = result.render()
    if reminder:
        text = json.dumps(json.loads(text) | {"reminder": reminder}, ensure_ascii=False, separators=(",", ":"))
    pictures = [types.ImageContent(data=data, mime_type=kind) for kind, data in encoded_images(result)]
    return types.CallToolResult(
        content=[types.TextContent(text=text), *pictures],
        structured_content=json.loads(text),
        is_error=isinstance(result, Error),
        _meta={DETAILS: details} if (details := unrendered(result)) else None,
    )


def shows_forms(client: types.ClientCapabilities | None) -> bool:
    """A client that offers elicitation and names no mode means forms."""
    offered = client.elicitation if client else None
    return offered is not None and (offered.form is not None or offered.url is None)


def read_answer(answer: object, client: types.Implementation | None) -> Decision | None:
    """The yes or no in an answer to `APPROVAL_FORM`. A dismissed form is neither."""
    if not isinstance(answer, types.ElicitResult) or answer.action == "cancel":
        return None
    content = answer.content or {}
    approved, reason = answer.action == "accept" and content.get("approve"), content.get("reason")
    if not isinstance(approved, bool):
        return None
    by = f"user of {client.name if client else 'an MCP client'}"
    return Decision(approved, by, str(reason) if reason else None)
