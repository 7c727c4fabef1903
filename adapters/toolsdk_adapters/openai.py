"""A toolbox in a loop of your own over OpenAI's Chat Completions or Responses API."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolsdk import Result, Run, Toolbox
from toolsdk_adapters._runs import extra, image_urls
from toolsdk_adapters._schemas import provider_schemas
from toolsdk_adapters._turns import ToolCall, aperform, fields, perform

with extra("openai"):
    from openai.types.chat import ChatCompletion, ChatCompletionFunctionToolParam, ChatCompletionToolMessageParam
    from openai.types.responses import FunctionToolParam, Response
    from openai.types.responses.response_input_param import FunctionCallOutput

__all__ = ["achat_results", "aresponses_results", "chat_results", "chat_tools", "responses_results", "responses_tools"]


def chat_tools(box: Toolbox) -> list[ChatCompletionFunctionToolParam]:
    """The `tools=` of `client.chat.completions.create`."""
    return [
        {
            "type": "function",
            "function": {"name": each["name"], "description": each["description"], "parameters": each["parameters"]},
        }
        for each in provider_schemas(box)
    ]


def chat_results(run: Run, completion: ChatCompletion | Mapping[str, Any]) -> list[ChatCompletionToolMessageParam]:
    """Make the calls of the first choice, in order. Gives a message for each, so none when the model is done."""
    return [_message(id, result.render()) for id, result in perform(run, _chat_calls(completion))]


async def achat_results(
    run: Run, completion: ChatCompletion | Mapping[str, Any]
) -> list[ChatCompletionToolMessageParam]:
    """`chat_results`, with neighbouring reads made at the same time."""
    return [_message(id, result.render()) for id, result in await aperform(run, _chat_calls(completion))]


def responses_tools(box: Toolbox) -> list[FunctionToolParam]:
    """The `tools=` of `client.responses.create`."""
    # Left unsaid, this API turns strict mode on, and the model must then fill in every optional filter.
    return [
        FunctionToolParam(
            type="function",
            name=each["name"],
            description=each["description"],
            parameters=each["parameters"],
            strict=False,
        )
        for each in provider_schemas(box)
    ]


def responses_results(run: Run, response: Response | Mapping[str, Any]) -> list[FunctionCallOutput]:
    """Make the response's function calls, in order. Gives an input item for each, so none when the model is done."""
    return [_item(id, result) for id, result in perform(run, _responses_calls(response))]


async def aresponses_results(run: Run, response: Response | Mapping[str, Any]) -> list[FunctionCallOutput]:
    """`responses_results`, with neighbouring reads made at the same time."""
    return [_item(id, result) for id, result in await aperform(run, _responses_calls(response))]


def _chat_calls(completion: object) -> list[ToolCall]:
    choices = fields(completion, "choices", "the whole ChatCompletion")["choices"]
    made = (choices[0]["message"].get("tool_calls") or []) if choices else []
    cut = made[-1] if made and choices[0].get("finish_reason") in ("length", "content_filter") else None
    return [
        ToolCall(each["id"], function["name"], function.get("arguments"), each is not cut)
        for each in made
        if (function := each.get("function"))
    ]


def _responses_calls(response: object) -> list[ToolCall]:
    return [
        ToolCall(each["call_id"], each["name"], each.get("arguments"), each.get("status") in (None, "completed"))
        for each in fields(response, "output", "the whole Response")["output"] or []
        if each["type"] == "function_call"
    ]


def _message(call_id: str, text: str) -> ChatCompletionToolMessageParam:
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def _item(call_id: str, result: Result[Any]) -> FunctionCallOutput:
    urls = image_urls(result)
    parts: Any = [
        {"type": "input_text", "text": result.render()},
        *({"type": "input_image", "image_url": url} for url in urls),
    ]
    return {"type": "function_call_output", "call_id": call_id, "output": parts if urls else result.render()}
