"""Send a tool call to the server, and read its response as a local function's return."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from mcp import MCPError, types
from pydantic import ValidationError

from toolsdk import Error, Found, ReadOnly, current_call, sniff
from toolsdk_adapters._mcp_replies import refusal, value_of
from toolsdk_adapters._mcp_runs import CALL_ID
from toolsdk_adapters._proxy.host_call import CALL, without_answers
from toolsdk_adapters._proxy.peer import Message, Unanswered, mapping
from toolsdk_adapters._proxy.upstream import Upstream

_TASK_NOTE = "The server took this on as a task. How that ended is not known here."


class ServerTool(NamedTuple):
    server: Upstream
    listed: Message
    timeout: float | None
    errors: Mapping[str, Any]
    """The code of a failure that holds certain words. By it the user vouches for what that failure means."""

    async def for_host(self, /, **arguments: Any) -> Any:
        """Make the host's own call, with the arguments as they were checked and approved."""
        call, running = CALL.get(), current_call()
        meta = call.meta if isinstance(running.effect, ReadOnly | None) else call.meta | {CALL_ID: running.key}
        params = call.params | {"name": self.listed["name"]} | ({"_meta": meta} if meta else {})
        call.sent = arguments if call.sent is None else call.sent
        has_arguments = arguments or call.arguments is not None  # An approver may add one where the host gave none.
        response, value = await self._send(params | ({"arguments": arguments} if has_arguments else {}))
        if arguments == call.sent:  # `relax` runs a read again with fewer filters, and that is not the answer.
            call.response, call.value = response, value
            if response is not None and call.on_response is not None:
                call.on_response(call)
        return value

    async def for_hook(self, arguments: Message) -> Any:
        params = {"name": self.listed["name"], "arguments": arguments, "_meta": CALL.get().envelope}
        return (await self._send(params))[1]

    async def _send(self, params: Message) -> tuple[Message | None, Any]:
        try:
            async with asyncio.timeout(self.timeout):
                response = await exchange(self.server, params)
        except Unanswered as cause:
            return None, cause.error
        except TimeoutError:
            late = f"did not answer within {self.timeout:g} seconds, which is this tool's `timeout`."
            return None, Error("timeout", f"The server {self.server.name} {late}{self.server.clues()}")
        return response, self._vouched(_value(response, self.listed), str(params.get("arguments")).casefold())

    def _vouched(self, value: Any, arguments: str) -> Any:
        """A success may quote the words. So they count only in a failure, or as the start of a text that is no echo."""
        if not self.errors:
            return value
        is_failure = isinstance(value, Error) or isinstance(sniff(value), Error)
        said = str(value.get("error", value) if isinstance(value, dict) else getattr(value, "message", value))
        for given, code in self.errors.items():
            words, text = given.casefold(), said.casefold()
            if words in text if is_failure else text.startswith(words) and words not in arguments:
                return Error(code, said)
        return value


async def exchange(server: Upstream, params: Message) -> Message:
    """The server may put questions to the host between two requests. That is one call going on, and no repeat."""
    call = CALL.get()
    answers: Message = {}
    while True:
        if call.request_id is None:
            raise Unanswered(Error("timeout", "The host did not answer the server's question.", retryable=False))
        response = await server.request("tools/call", params | answers)
        if mapping(response.get("result")).get("resultType") != "input_required":
            return response
        answers = await call.ask(response["result"])
        answers["_meta"] = mapping(params.get("_meta")) | mapping(answers.get("_meta"))
        params = without_answers(params)


def is_task(result: Message) -> bool:
    """Whether it is a handle on work that goes on, in place of the tool's answer."""
    return result.get("resultType", "complete") != "complete" or ("task" in result and "content" not in result)


def _value(response: Message, tool: Message) -> Any:
    if response.get("error") is not None:
        return _from_error(mapping(response["error"]))
    result = response.get("result")
    if not isinstance(result, dict):
        return Error("invalid_output", "The server's response holds no result.")
    if is_task(result):
        return Found(result, note=_TASK_NOTE)
    try:
        reply = types.CallToolResult.model_validate({"content": []} | result)
        value = value_of(mapping(tool.get("_meta")), reply)
    except ValidationError:  # It may hold a kind of content that is newer than the SDK.
        value = {"error": result.get("content")} if result.get("isError") else result
    if result.get("isError") is not True or not isinstance(value, dict):
        return value
    # The flag decides, whatever the words are. It does not say how far a write got.
    details = result.get("structuredContent")
    said = f"{value['error']} {json.dumps(details, ensure_ascii=False)}" if details else str(value["error"])
    return Error("rejected", said, maybe_applied=not isinstance(current_call().effect, ReadOnly))


def _from_error(error: Message) -> Error:
    code, text = error.get("code"), str(error.get("message"))
    refused = refusal(MCPError(code, text, error.get("data"))) if isinstance(code, int) else None
    return Error("internal", f"The server gave error {code}: {text}") if refused is None else refused
