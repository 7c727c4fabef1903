"""A toolbox in a loop of your own over OpenAI's Chat Completions or Responses API."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolsdk import Error, Result, Run, Toolbox
from toolsdk_adapters._endings import cut_off
from toolsdk_adapters._namespaces import is_foreign
from toolsdk_adapters._runs import extra, image_urls
from toolsdk_adapters._schemas import provider_schemas
from toolsdk_adapters._turns import ToolCall, aperform, ending_of, fields, perform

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
    """Make the calls of the first choice, in order. Gives a message for each, so none when the model is done.

    `completion` is the client's object, or the same as a dict. After streaming, pass the final one. Its `finish_reason`
    decides which calls run, and the model is told of those that did not. The calls count together as one try. Custom
    and built-in tools are left for you to answer.

    The API has no error flag, so the model reads `"kind":"error"` in the text. Strict mode is off, so optional
    arguments stay optional. Give facts, context and a tenant to `box.run(...)`.
    """
    return [_message(call.id, result.render()) for call, result in perform(run, _chat_calls(completion))]


async def achat_results(
    run: Run, completion: ChatCompletion | Mapping[str, Any]
) -> list[ChatCompletionToolMessageParam]:
    """`chat_results`, with neighbouring reads made at the same time."""
    return [_message(call.id, result.render()) for call, result in await aperform(run, _chat_calls(completion))]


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
    """Make the response's function calls, in order. Gives an input item for each, so none when the model is done.

    It works as `chat_results` does, but the response's `status` decides which calls run. Functions in a `namespace` are
    also left for you to answer. A program's call is answered with its `caller`.
    """
    return [_item(call, result) for call, result in perform(run, _responses_calls(response))]


async def aresponses_results(run: Run, response: Response | Mapping[str, Any]) -> list[FunctionCallOutput]:
    """`responses_results`, with neighbouring reads made at the same time."""
    return [_item(call, result) for call, result in await aperform(run, _responses_calls(response))]


def _chat_calls(completion: object) -> list[ToolCall]:
    choices = fields(completion, "choices", "the whole ChatCompletion")["choices"]
    made = (choices[0]["message"].get("tool_calls") or []) if choices else []
    ending = ending_of(choices[0], "finish_reason") if choices else None
    return [
        ToolCall(each["id"], function["name"], function.get("arguments"), cut_off(ending, is_last=each is made[-1]))
        for each in made
        if (function := each.get("function"))
    ]


def _responses_calls(response: object) -> list[ToolCall]:
    data = fields(response, "output", "the whole Response")
    items = [fields(each, "type", "an output item") for each in data["output"] or []]
    # Some compatible endpoints leave the status out, and the API's own streams always give one.
    ending = "failed" if data.get("error") else data.get("status")
    if ending == "incomplete":
        ending = (data.get("incomplete_details") or {}).get("reason") or ending

    def refusal(item: Mapping[str, Any]) -> Error | None:
        own = cut_off(item.get("status"), is_last=True)
        return cut_off(ending, is_last=item is items[-1]) if own is None else own

    return [
        ToolCall(each["call_id"], each["name"], each.get("arguments"), refusal(each), each.get("caller"))
        for each in items
        if each["type"] == "function_call" and not is_foreign(each["name"], each.get("namespace"))
    ]


def _message(call_id: str, text: str) -> ChatCompletionToolMessageParam:
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def _item(call: ToolCall, result: Result[Any]) -> FunctionCallOutput:
    urls = image_urls(result)
    parts: Any = [
        {"type": "input_text", "text": result.render()},
        *({"type": "input_image", "image_url": url} for url in urls),
    ]
    item = FunctionCallOutput(type="function_call_output", call_id=call.id, output=parts if urls else result.render())
    if call.caller:
        item["caller"] = call.caller
    return item
