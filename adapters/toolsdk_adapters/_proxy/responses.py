"""What the host is sent for a result. It must still fit the output schema that the server has listed."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, validators
from mcp import types
from referencing import Registry

from toolsdk import Error, Found, Result
from toolsdk_adapters._mcp_forms import DETAILS
from toolsdk_adapters._mcp_replies import sent_as
from toolsdk_adapters._proxy.forwarding import is_task
from toolsdk_adapters._proxy.host_call import HostCall
from toolsdk_adapters._proxy.peer import Message, mapping
from toolsdk_adapters._runs import encoded_images, unrendered

KIND = "toolsdk/kind"
_FOR_THE_HOST = (
    types.URL_ELICITATION_REQUIRED,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
)
"""Errors that the host acts on, and not the model."""


def response_to(call: HostCall, result: Result[Any], schema: object, *, reshapes: bool) -> Message:
    """An answer goes on as the server gave it. Anything else is told as a typed result."""
    response = call.response or {}
    if mapping(response.get("error")).get("code") in _FOR_THE_HOST and getattr(result, "code", "") != "outcome_unknown":
        return response
    reply = mapping(response.get("result"))
    if is_task(reply):
        return response
    if "task" in call.params and not reply:  # The host expects a task, and there is none.
        return {"error": {"code": types.INTERNAL_ERROR, "message": result.render()}}
    if reshapes:
        reply = _told(result, {}, None)
    elif isinstance(result, Found) and reply and call.value is result.value:  # It is no replay, and not from `verify`.
        reply = _with_remarks(result, reply, schema)
    else:
        reply = _told(result, {} if isinstance(result, Found) else reply, schema)
    ours = {KIND: result.kind} | ({DETAILS: details} if (details := unrendered(result)) else {})
    reply = reply | {"_meta": mapping(reply.get("_meta")) | ours}
    return {"result": reply | {"resultType": "complete"} if call.is_modern else reply}


def _with_remarks(result: Found[Any], reply: Message, schema: object) -> Message:
    if not (result.partial or result.note or result.recovery):
        return reply
    remarks = json.loads(result.model_copy(update={"value": None}).render())
    del remarks["value"]
    reply = reply | {"content": [_text(json.dumps(remarks, ensure_ascii=False)), *_blocks(reply)]}
    return reply | _first_that_fits(_with_verdict(reply.get("structuredContent"), remarks), schema)


def _told(result: Result[Any], reply: Message, schema: object) -> Message:
    text = _rendering(result, reply)
    pictures = [{"type": "image", "data": data, "mimeType": kind} for kind, data in encoded_images(result)]
    others = [block for block in _blocks(reply) if mapping(block).get("type") != "text"]
    told: Message = {"content": [_text(text), *pictures, *others], "_meta": mapping(reply.get("_meta"))}
    if isinstance(result, Error):  # Some clients check even an error's structured content against the schema.
        return told | {"isError": True}
    if schema is None:
        return told | {"structuredContent": json.loads(text), "isError": False}
    given = sent_as(result.value) if isinstance(result, Found) else [reply.get("structuredContent")]
    structured = _first_that_fits(_ways_to_say(text, given, schema), schema)
    # A client raises on a success that does not fit the schema, and the model would then read nothing at all.
    return told | structured | {"isError": not structured}


def _rendering(result: Result[Any], reply: Message) -> str:
    """What looks like nothing may be a file that holds `{}`, and a long guess is cut. Those get the server's words."""
    text = result.render()
    said = "\n".join(str(block.get("text")) for block in map(mapping, _blocks(reply)) if block.get("type") == "text")
    if said and (result.kind == "empty" or (result.kind == "low_confidence" and len(said) > len(text))):
        return json.dumps(json.loads(text) | {"server_said": said}, ensure_ascii=False, separators=(",", ":"))
    return text


def _ways_to_say(text: str, given: list[Any], schema: object) -> Iterator[Any]:
    """Some hosts show a model only the structured content, so the verdict goes there too if the schema has room."""
    verdict = {name: value for name, value in json.loads(text).items() if name not in ("value", "guess")}
    for data in given:
        yield from _with_verdict(data, verdict)
    if verdict["kind"] == "found" and len(fields := mapping(mapping(schema).get("properties"))) == 1:
        yield dict.fromkeys(fields, text)
    yield from (data for data in given if data is not None)


def _with_verdict(data: object, verdict: Message) -> list[Message]:
    return [data | {"toolsdk": verdict}] if isinstance(data, dict) else []


def _first_that_fits(candidates: Any, schema: object) -> Message:
    kind: Any = validators.validator_for(mapping(schema), Draft202012Validator)
    validator = kind(mapping(schema), registry=Registry())  # An empty registry: a `$ref` is never fetched.
    for each in candidates:
        try:
            if validator.is_valid(each):
                return {"structuredContent": each}
        except Exception:  # The server's schema is broken, so no host can be checking against it.
            return {"structuredContent": each}
    return {}


def _blocks(reply: Message) -> list[Any]:
    content = reply.get("content")
    return content if isinstance(content, list) else []


def _text(text: str) -> Message:
    return {"type": "text", "text": text}
