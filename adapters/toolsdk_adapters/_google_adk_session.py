"""What ADK does not tell a tool, read from the session: the model's reply, the user's message and their answers."""

from __future__ import annotations

import uuid
from typing import Any, NamedTuple

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from toolsdk import Error, UsageError
from toolsdk_adapters._endings import UNFINISHED, cut_off

_CONFIRMATION = "adk_request_confirmation"
_NEWS = "toolsdk_catch_up"


class Reply(NamedTuple):
    """The model's reply, as it bears on one of its calls."""

    id: str
    """It changes when the reply's paused calls are taken up again."""
    due_before: list[types.FunctionCall]
    """The calls before this one that ADK is making now."""
    refusal: Error | None
    """The call's result, if the reply did not end well enough for it to run."""


def reply_of(ctx: ToolContext, name: str) -> Reply:
    events, call_id = ctx.session.events, ctx.function_call_id
    if (index := _index_of_reply(ctx, name)) is None:  # Code has called the tool, and no model.
        return Reply(uuid.uuid4().hex, [], None)
    event, later, calls = events[index], events[index + 1 :], events[index].get_function_calls()
    place = [(call.id, call.name) for call in calls].index((call_id, name))
    reply_id = " ".join([event.id, *(each.id for each in later if _is_from_client(each))])
    refusal = cut_off(_ending(ctx, event, calls[place]), is_last=calls[-1].id == call_id)
    if ctx.tool_confirmation is not None:
        answered = questions_answered(ctx)
        return Reply(reply_id, [call for call in calls[:place] if call.id in answered], refusal)
    finished = {response.id for each in later for response in each.get_function_responses()}
    return Reply(reply_id, [call for call in calls[:place] if call.id not in finished], refusal)


def questions_answered(ctx: ToolContext) -> dict[str, dict[str, Any]]:
    """What the user's latest answers were shown, by the id of the call that each is about."""
    events = ctx.session.events
    answers = (each.get_function_responses() for each in reversed(events) if _is_from_client(each))
    ids = {response.id for response in next(filter(None, answers), [])}
    calls = (call for event in events for call in event.get_function_calls())
    questions = {}
    for request in (call.args or {} for call in calls if call.name == _CONFIRMATION and call.id in ids):
        payload = request.get("toolConfirmation", {}).get("payload")
        questions[request["originalFunctionCall"]["id"]] = payload if isinstance(payload, dict) else {}
    return questions


def last_message_id(ctx: ToolContext) -> str | None:
    """An answer to a confirmation is no message."""
    for event in filter(_is_from_client, reversed(ctx.session.events)):
        if event.content and event.content.parts and not event.get_function_responses():
            return event.id
    return None


def is_message(content: types.Content) -> bool:
    return content.role == "user" and not any(part.function_response for part in content.parts or [])


def begins_turn(ctx: ToolContext, asker: int) -> bool:
    """True once for each `asker` whenever the runner is started. ADK keeps `temp:` state only for that long."""
    name, events = f"temp:toolsdk {asker}", ctx.session.events
    turn = [ctx.invocation_id, next((each.id for each in reversed(events) if _is_from_client(each)), None)]
    # After a crash, a resumable app makes the calls of the last event again, so that event must stay the last.
    has_calls_due = any(call.name != _CONFIRMATION for each in events[-1:] for call in each.get_function_calls())
    if has_calls_due or ctx.session.state.get(name) == turn:
        return False
    ctx.session.state[name] = turn
    return True


async def add_news(ctx: ToolContext, text: str) -> types.Content:
    """Put it in the session as ADK puts a tool's result: on the user's side, but with the agent as its author."""
    invocation, content = ctx.get_invocation_context(), types.Content(role="user", parts=[types.Part(text=text)])
    event = Event(
        invocation_id=ctx.invocation_id,
        author=ctx.agent_name,
        branch=invocation.branch,
        isolation_scope=invocation.isolation_scope,
        content=content,
        actions=ctx.actions,
        custom_metadata={_NEWS: True},
    )
    event.node_info.path = invocation.node_path or ""
    await invocation.session_service.append_event(ctx.session, event)
    return content.model_copy(deep=True)


def news_since_call(ctx: ToolContext, name: str) -> list[str]:
    later = ctx.session.events[_index_of_reply(ctx, name) or 0 :]
    contents = (each.content for each in later if _NEWS in (each.custom_metadata or {}))
    return [part.text for content in contents if content for part in content.parts or [] if part.text]


def outermost(ctx: ToolContext) -> ToolContext:
    """The context that has the user's session. Inside an `AgentTool`, only the artifact service leads back to it."""
    caller = getattr(ctx.get_invocation_context().artifact_service, "tool_context", None)
    return outermost(caller) if isinstance(caller, ToolContext) else ctx


def model_of(ctx: ToolContext) -> BaseLlm:
    agent = ctx.get_invocation_context().agent
    if not isinstance(agent, LlmAgent):
        raise UsageError("These tools are for an agent's model to call. Pass them as Agent(tools=tools(box)).")
    return agent.canonical_model


def _index_of_reply(ctx: ToolContext, name: str) -> int | None:
    """Agents that run side by side share the session, and may give the same ids. So this agent's own come first."""
    branch = ctx.get_invocation_context().branch
    ranked = [
        (event.author == ctx.agent_name, event.branch == branch, index)
        for index, event in enumerate(ctx.session.events)
        if (ctx.function_call_id, name) in ((call.id, call.name) for call in event.get_function_calls())
    ]
    return max(ranked)[-1] if ranked else None


def _is_from_client(event: Event) -> bool:
    """The input that one agent gives another is also put down to the user, but belongs to no invocation."""
    return event.author == "user" and bool(event.invocation_id)


def _ending(ctx: ToolContext, event: Event, call: types.FunctionCall) -> str | None:
    if event.interrupted or call.will_continue or _stream_broke_off(ctx, event):
        return UNFINISHED
    return event.error_code or event.finish_reason


def _stream_broke_off(ctx: ToolContext, event: Event) -> bool:
    """ADK's clients put together what they have of such a stream, and pass it on as a reply."""
    if ctx.run_config is None or ctx.run_config.streaming_mode.name != "SSE" or event.partial is not False:
        return False
    clients = {kind.__name__ for kind in type(model_of(ctx)).__mro__ if kind.__module__.startswith("google.adk.")}
    if "OpenAIResponsesLlm" in clients:  # It says that all went well, but lacks the metadata of a whole response.
        return "openai_response" not in (event.custom_metadata or {})
    # The others then give no reason. A model that is not one of ADK's may never give one.
    return clients != {"BaseLlm"} and not (event.finish_reason or event.error_code)
