"""The start of a turn under LangGraph, where no tool has a say: paused calls get results, and the model gets news."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    RemoveMessage,
    ToolCall,
    ToolMessage,
    add_notification_metadata,
)
from langgraph.config import get_config
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime

from toolsdk import Error, Result, Run
from toolsdk.extend import recall, remember
from toolsdk_adapters._langchain_notes import call_note, step_note
from toolsdk_adapters._langchain_reply import content
from toolsdk_adapters._runs import Runs, as_data, hears_user, not_to_be_made

_NO_REPLY = "The conversation went on before this call's reply was recorded. It may or may not have run."


class CatchUp(AgentMiddleware[Any, Any]):
    """`toolboxes` has the declared effect of each tool, by its name."""

    def __init__(self, toolboxes: Mapping[Runs[Any], Mapping[str, str | None]]) -> None:
        self._toolboxes = toolboxes

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        turn = _Turn(state)
        for runs, effects in self._toolboxes.items():
            if (run := _open(runs, state, runtime)) is None:
                continue
            for call in turn.paused_calls(runs, run, effects):
                turn.close(call, run.call(call["name"], call["args"], call_id=call["id"]))
            if turn.message_id is not None:
                run.progress(turn.message_id)
            turn.tell(run.catch_up())
        return turn.update()

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any] | None:
        turn = _Turn(state)
        for runs, effects in self._toolboxes.items():
            if (run := await asyncio.to_thread(_open, runs, state, runtime)) is None:
                continue
            for call in await asyncio.to_thread(turn.paused_calls, runs, run, effects):
                turn.close(call, await run.acall(call["name"], call["args"], call_id=call["id"]))
            if turn.message_id is not None:
                await run.aprogress(turn.message_id)
            turn.tell(await run.acatch_up())
        return turn.update()


class _Turn:
    """The messages so far, and what is to go between the model's last reply and the user's new messages."""

    def __init__(self, state: Any) -> None:
        self.message_id, messages = user_message(state), _messages(state)
        end = max((at + 1 for at, each in enumerate(messages) if isinstance(each, AIMessage)), default=0)
        self._reply = messages[end - 1] if end else AIMessage("")
        answers = list(takewhile(lambda each: isinstance(each, ToolMessage), messages[end:]))
        self._before, self._after = messages[: end + len(answers)], messages[end + len(answers) :]
        answered = {each.tool_call_id for each in messages[end:] if isinstance(each, ToolMessage)}
        self._open = [call for call in self._reply.tool_calls if call["id"] not in answered]
        self._results: dict[str | None, tuple[Any, str]] = {}
        self._news: list[HumanMessage] = []

    def paused_calls(self, runs: Runs[Any], run: Run, effects: Mapping[str, str | None]) -> list[ToolCall]:
        """The calls to make again. The toolbox's other open calls get the reply that they had, and do not run.

        LangGraph drops the whole of a paused step when new input comes, with the replies of its finished calls.
        """
        calls, paused = [call for call in self._open if call["name"] in effects], []
        steps = {recall(run, step_note(self._reply, call["id"])) for call in calls} - {None}
        traced = _traced_results(run) if steps else {}
        for call in calls:
            names = (call_note(step, call["id"], call["name"], call["args"]) for step in steps)
            notes = {name: note for name in names if (note := recall(run, name))}
            name = next(iter(notes), "")
            note = notes.get(name, {})
            if "text" in note:
                self._results[call["id"]] = note["text"], note["status"]
                remember(run, name, None if effects[call["name"]] else {"status": note["status"]})
            elif "inbox_id" in note:
                if (error := not_to_be_made(runs.find(run, note["inbox_id"]), user_has_spoken=True)) is None:
                    paused.append(call)
                else:
                    self.close(call, error)
            elif result := traced.get((call["id"], call["name"])):
                self._results[call["id"]] = json.dumps(result), "error" if result["kind"] == "error" else "success"
        return paused

    def close(self, call: ToolCall, result: Result[Any]) -> None:
        self._results[call["id"]] = content(result), "error" if isinstance(result, Error) else "success"

    def tell(self, news: str | None) -> None:
        if news:
            self._news.append(add_notification_metadata(HumanMessage(as_data(news)), source="toolsdk"))

    def update(self) -> dict[str, Any] | None:
        added: list[Any] = []
        for call in self._open:
            said, status = self._results.get(call["id"], (_NO_REPLY, "error"))
            added.append(ToolMessage(said, tool_call_id=call["id"], name=call["name"], status=status))
        if added := added + self._news:
            return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *self._before, *added, *self._after]}
        # The application woke a conversation that has heard it all, and a provider may refuse such a history.
        has_nothing_to_answer = not self._after and self._before and self._before[-1] is self._reply
        return {"jump_to": "end"} if has_nothing_to_answer else None


def user_message(state: Any) -> str | None:
    """An id for the user's latest message. A summary of the history is a `HumanMessage` too, and so is our news."""
    said = [each for each in _messages(state) if isinstance(each, HumanMessage)]
    said = [each for each in said if "lc_source" not in each.additional_kwargs]
    return (said[-1].id or f"{len(said)} {said[-1].content}") if said else None


def _messages(state: Any) -> list[Any]:
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return messages if isinstance(messages, list) else []


def _open(runs: Runs[Any], state: Any, runtime: Runtime[Any]) -> Run | None:
    """The conversation's run, if it has one. The options are functions of a `ToolRuntime`, so they get one."""
    config = get_config()
    given = ToolRuntime(
        state=state,
        context=runtime.context,
        config=config,
        stream_writer=runtime.stream_writer,
        tool_call_id=None,
        store=runtime.store,
        execution_info=runtime.execution_info,
        server_info=runtime.server_info,
    )
    run = runs.open(given, config.get("configurable", {}).get("thread_id"))
    return run if hears_user(run) else None


def _traced_results(run: Run) -> dict[tuple[str | None, str | None], Any]:
    """The masked results since the user last spoke, by call id and tool. Models use ids again in later turns."""
    latest = takewhile(lambda event: event.kind != "progress", reversed(run.trace()))
    calls = reversed([event for event in latest if event.kind == "call"])
    return {(event.data.get("call_id"), event.tool): event.data.get("result") for event in calls}
