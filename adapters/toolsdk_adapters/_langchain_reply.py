"""A result as LangGraph takes it: a `ToolMessage`, inside the tool's own `Command` if it returned one."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.types import Command, Send

from toolsdk import Found, LowConfidence, Result
from toolsdk_adapters._runs import encoded_images


def returned(result: Result[Any]) -> Any:
    return result.value if isinstance(result, Found) else result.guess if isinstance(result, LowConfidence) else None


def content(result: Result[Any]) -> str | list[Any]:
    blocks = [{"type": "image", "base64": data, "mime_type": kind} for kind, data in encoded_images(result)]
    return [{"type": "text", "text": result.render()}, *blocks] if blocks else result.render()


def answering(command: Command[Any], message: ToolMessage) -> Command[Any]:
    """The command with `message` as the tool's answer, in place of any that the tool wrote itself."""
    if not isinstance(command.update, dict | list | None):  # It is a state object, which only its graph can read.
        return command
    given = command.update if isinstance(command.update, list) else (command.update or {}).get("messages", [])
    messages = convert_to_messages(given if isinstance(given, list) else [given])
    if (at := _own_answer(messages, message.tool_call_id)) is not None:
        messages[at] = message.model_copy(update={"artifact": getattr(messages[at], "artifact", None)})
    elif command.graph is None:  # The model's call must be answered, but only in the graph that holds that call.
        messages.append(message)
    if isinstance(command.update, list):
        return replace(command, update=messages)
    return replace(command, update={**(command.update or {}), "messages": messages}) if messages else command


def _own_answer(messages: list[Any], call_id: str) -> int | None:
    """The place of the tool's own message. A hand-over passes on the whole history, with earlier tools' too."""
    own = [n for n, each in enumerate(messages) if getattr(each, "tool_call_id", None) == call_id]
    if own:
        return own[-1]
    return len(messages) - 1 if messages and isinstance(messages[-1], ToolMessage) else None


def command_to_json(command: Command[Any]) -> dict[str, Any]:
    """For the run's notes. A graph that is resumed makes its finished calls again, and needs their updates again."""
    update = command.update
    if isinstance(update, dict) and "messages" in update:
        given = update["messages"] if isinstance(update["messages"], list) else [update["messages"]]
        update = update | {"messages": [each.model_dump() for each in convert_to_messages(given)]}
    targets = [command.goto] if isinstance(command.goto, str | Send) else command.goto
    goto = [[each.node, each.arg] if isinstance(each, Send) else each for each in targets]
    return {"graph": command.graph, "update": update, "goto": goto}


def command_from_json(data: dict[str, Any]) -> Command[Any]:
    goto = [Send(*each) if isinstance(each, list) else each for each in data["goto"]]
    return Command(graph=data["graph"], update=data["update"], goto=goto)
