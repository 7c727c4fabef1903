"""What the Pydantic AI adapter reads from a message history, and the little that it changes there."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypedDict

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    SYNTHESIZED_TOOL_RETURN_METADATA_KEY,
    DataCapabilityPart,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
)


class Pause(TypedDict):
    """What a person was asked about. The framework's answer names only the call id, which outlives a question."""

    inbox_id: str
    run_id: str
    tool: str
    args_digest: str
    agent_run: str | None


@dataclass(kw_only=True)
class CatchUpPart(DataCapabilityPart[str], namespace="toolsdk", tag="catch_up"):
    """What people have decided. The framework shows it to the model as data, and not as the user's words."""


def latest_response(ctx: RunContext[Any]) -> tuple[int, ModelResponse]:
    """The model's latest response, and its place in the history. With none, a blank one at -1."""
    responses = ((index, each) for index, each in enumerate(ctx.messages) if isinstance(each, ModelResponse))
    return max(responses, key=lambda pair: pair[0], default=(-1, ModelResponse([])))


def mark(ctx: RunContext[Any], call_id: str) -> Pause | None:
    return (latest_response(ctx)[1].metadata or {}).get(f"toolsdk {call_id}")


def set_mark(ctx: RunContext[Any], call_id: str, pause: Pause, edited: Any) -> None:
    """Put the pause in the history, on a copy, so that a history saved at an earlier pause keeps its own."""
    index, response = latest_response(ctx)
    for call in response.tool_calls:
        # The framework shows this very object in the pause, and the next answer brings the arguments that it has.
        if edited is not None and call.tool_call_id == call_id:
            call.args = edited
    metadata = (response.metadata or {}) | {f"toolsdk {call_id}": pause}
    if index >= 0:
        ctx.messages[index] = replace(response, metadata=metadata)


def copy_latest_response(ctx: RunContext[Any]) -> None:
    """Put a copy in its place, since a change must not reach a history that was saved at an earlier pause."""
    index, response = latest_response(ctx)
    parts = [replace(part) if isinstance(part, ToolCallPart) else part for part in response.parts]
    ctx.messages[index] = replace(response, parts=parts)


def open_calls(ctx: RunContext[Any]) -> list[ToolCallPart]:
    """The calls of the latest response that have no result, or only one that the framework made up."""
    index, response = latest_response(ctx)
    parts = (part for message in ctx.messages[index + 1 :] for part in message.parts if not _is_made_up(part))
    answered = {getattr(part, "tool_call_id", None) for part in parts}
    return [call for call in response.tool_calls if call.tool_call_id not in answered]


def close_call(ctx: RunContext[Any], result: ToolReturnPart) -> None:
    """Put the result in the request that is about to be sent, so that it is among the run's new messages."""
    start, sent = latest_response(ctx)[0] + 1, ctx.messages[-1]
    assert isinstance(sent, ModelRequest)

    def others(request: ModelRequest) -> list[Any]:
        return [part for part in request.parts if getattr(part, "tool_call_id", None) != result.tool_call_id]

    earlier = [each for each in ctx.messages[start:-1] if isinstance(each, ModelRequest)]
    ctx.messages[start:-1] = [replace(each, parts=others(each)) for each in earlier if others(each)]
    sent.parts = sorted([*others(sent), result], key=lambda part: not isinstance(part, ToolReturnPart))


def _is_made_up(part: object) -> bool:
    metadata = part.metadata if isinstance(part, ToolReturnPart) else None
    return isinstance(metadata, dict) and SYNTHESIZED_TOOL_RETURN_METADATA_KEY in metadata
