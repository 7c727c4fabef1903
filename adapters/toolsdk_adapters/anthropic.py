"""A toolbox in a loop of your own over Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolsdk import Error, Result, Run, Toolbox
from toolsdk_adapters._endings import cut_off
from toolsdk_adapters._runs import encoded_images, extra
from toolsdk_adapters._schemas import provider_schemas
from toolsdk_adapters._turns import ToolCall, aperform, ending_of, fields, perform

with extra("anthropic"):
    from anthropic.types import Message, MessageParam, ToolParam, ToolResultBlockParam

__all__ = ["aresults", "results", "tools"]


def tools(box: Toolbox) -> list[ToolParam]:
    """The `tools=` of `client.messages.create`."""
    return [
        {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
        for each in provider_schemas(box)
    ]


def results(run: Run, message: Message | Mapping[str, Any]) -> list[MessageParam]:
    """Make the message's calls, in order. Gives the one user message that answers them, or none if there are none.

    `message` is the client's object, or the same as a dict. After streaming, pass the final one. Its `stop_reason`
    decides which calls run, and the model is told of those that did not. The calls count together as one try.

    A call before a `fallback` block does not run and gets no result, so leave it out when you send the turn back.
    Server tools, and calls with a `toolset_name`, are not the toolbox's and get no result from it.

    An `Error` sets `is_error`, while `Empty` and `LowConfidence` do not. Strict mode is off, and the toolbox checks
    every argument. Give facts, context and a tenant to `box.run(...)`.
    """
    return _messages(perform(run, _calls(message)))


async def aresults(run: Run, message: Message | Mapping[str, Any]) -> list[MessageParam]:
    """`results`, with neighbouring reads made at the same time."""
    return _messages(await aperform(run, _calls(message)))


def _calls(message: object) -> list[ToolCall]:
    data = fields(message, "content", "the whole Message")
    content = [] if isinstance(data["content"], str) else data["content"] or []
    blocks = [fields(each, "type", "a content block") for each in content]
    # A fallback block marks where a model that declined gave way to another. Its calls get no result at all.
    start = max((at for at, each in enumerate(blocks) if each["type"] == "fallback"), default=0)
    ending = ending_of(data, "stop_reason")
    # The API may have moved the block that was interrupted out of the content, and the one before it is then whole.
    written = [*blocks, *(data.get("incomplete_content") or [])]
    return [
        ToolCall(each["id"], each["name"], each.get("input"), cut_off(ending, is_last=each is written[-1]))
        for each in blocks[start:]
        if each["type"] == "tool_use" and not each.get("toolset_name")
    ]


def _content(result: Result[Any]) -> Any:
    sources = [{"type": "base64", "media_type": kind, "data": data} for kind, data in encoded_images(result)]
    blocks = [{"type": "image", "source": source} for source in sources]
    return [{"type": "text", "text": result.render()}, *blocks] if blocks else result.render()


def _messages(outcomes: list[tuple[ToolCall, Result[Any]]]) -> list[MessageParam]:
    blocks: list[ToolResultBlockParam] = [
        {
            "type": "tool_result",
            "tool_use_id": call.id,
            "content": _content(result),
            "is_error": isinstance(result, Error),
        }
        for call, result in outcomes
    ]
    return [{"role": "user", "content": blocks}] if blocks else []
