"""Paused calls under the OpenAI Agents SDK: the request that each stands for, and how the model learns what came of it.

The framework shows a tool neither a pause that goes on unanswered nor a turn in which the model makes no call.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from agents import RunState, ToolApprovalItem, TResponseInputItem, UserError

from toolsdk import Error, InboxItem, Recovery, Result, Run
from toolsdk.extend import arecall, aremember
from toolsdk_adapters._endings import cut_off
from toolsdk_adapters._runs import Runs, as_data, digest, hears_user, not_to_be_made

_OPEN = "open pauses"
_ADVICE = "Tell the user that it needs approval first. Do not retry: you will be told the outcome."


def pause(name: str | None, call_id: str | None, arguments: Any) -> str:
    """The name of the note that holds the user's message at a pause, and the id of its inbox item."""
    return f"pause {name} {call_id} {digest(arguments)}"


def pause_of(interruption: ToolApprovalItem) -> str:
    return pause(interruption.name, interruption.call_id, parsed(interruption.arguments))


async def note_pause(run: Run, name: str, message_id: str | None, item: InboxItem) -> None:
    await aremember(run, name, [message_id, item.id])
    await aremember(run, _OPEN, [*(await arecall(run, _OPEN) or []), item.id])


def parsed(arguments: str | None) -> Any:
    try:
        return json.loads(arguments or "")
    except ValueError:
        return None


def user_contents(items: list[TResponseInputItem]) -> list[Any]:
    """The content of each item that has the user's role."""
    return [item.get("content") for item in items if isinstance(item, dict) and item.get("role") == "user"]


def is_news(content: object) -> bool:
    return isinstance(content, str) and content.startswith(as_data(""))


class Pauses:
    def __init__(self, runs: Runs[Any], run: Run) -> None:
        self._runs, self._run = runs, run

    async def go_on(self, state: RunState[Any, Any]) -> None:
        """Give each paused call its result, if it has been answered or if the user has said more."""
        interruptions, has_spoken = state.get_interruptions(), await self._hear_user(state)
        passed, is_paused = set(), False
        for interruption in interruptions:
            item = await self._item(pause_of(interruption))
            if item is None or (item.status == "waiting" and not has_spoken):
                is_paused = True
            elif (result := _without_answer(item)) is not None:
                state.reject(interruption, rejection_message=result.render())
            else:
                state.approve(
                    interruption
                )  # The item no longer waits, so this is no yes. The toolbox gives the result.
                passed.add(item.id)
        approved = {item.id for item in await self._open() if item.status == "approved"}
        # Other news rides on the result of a call that was let through, but nothing would run an earlier approval.
        if interruptions and not is_paused and (approved - passed or not passed):
            await self._stage_news(state)

    async def with_news(self, history: list[Any]) -> list[TResponseInputItem]:
        """The news goes before the user's new message, since that is what the model is to answer."""
        items = await self._with_results(history)
        lines = [await self._run.acatch_up()]
        lines += [self._still_waits(item) for item in await self._open() if item.status == "waiting"]
        at = len(items) - len(user_contents(items[-1:]))
        return [*items[:at], *_message("\n".join(filter(None, lines))), *items[at:]]

    async def _hear_user(self, state: RunState[Any, Any]) -> bool:
        """Whether a message of the user's was added to the state. A tool is not shown it, so the run is told here."""
        said = user_contents(state.pending_input)
        if all(map(is_news, said)):
            return False
        if hears_user(self._run):
            await self._run.aprogress(digest([said, [each.call_id for each in state.get_interruptions()]]))
        return True

    async def _stage_news(self, state: RunState[Any, Any]) -> None:
        staged = state.pending_input
        try:
            state.add_input([])
        except UserError:  # No turn of the model's may follow, so the news must wait for one.
            return
        news = _message(await self._run.acatch_up())
        state.clear_pending_input()
        state.add_input([*news, *staged])

    async def _with_results(self, history: list[Any]) -> list[Any]:
        """The history of a paused run has calls with no result, which a provider would refuse."""
        answered = {each.get("call_id") for each in history if each.get("type") == "function_call_output"}
        items: list[Any] = []
        owed: list[Any] = []
        for each in history:
            if each.get("role") == "user":  # The results go after the whole of the reply that made the calls.
                items, owed = [*items, *owed], []
            items.append(each)
            is_unanswered = each.get("type") == "function_call" and each["call_id"] not in answered
            if is_unanswered and (result := await self._result(each)) is not None:
                owed.append({"type": "function_call_output", "call_id": each["call_id"], "output": result.render()})
        return [*items, *owed]

    async def _result(self, call: Mapping[str, Any]) -> Result[Any] | None:
        """None if the toolbox did not pause this call."""
        name, call_id, arguments = call["name"], call["call_id"], call["arguments"]
        if (item := await self._item(pause(name, call_id, parsed(arguments)))) is None:
            return None
        for refusal in (_without_answer(item), cut_off(call.get("status"), is_last=True)):
            if refusal is not None:
                return refusal
        return await self._run.acall(name, arguments, call_id=call_id)

    async def _item(self, name: str) -> InboxItem | None:
        seen = await arecall(self._run, name)
        return await self._runs.afind(self._run, seen[1]) if seen else None

    async def _open(self) -> list[InboxItem]:
        """The requests of this run's paused calls that wait, or are approved and have not run."""
        noted = await arecall(self._run, _OPEN) or []
        found = [await self._runs.afind(self._run, item_id) for item_id in noted]
        still_open = {item.id: item for item in found if item and item.status in ("waiting", "approved")}
        if list(still_open) != noted:
            await aremember(self._run, _OPEN, list(still_open))
        return list(still_open.values())

    def _still_waits(self, item: InboxItem) -> str:
        """An approver is shown injected arguments too, and a model is not."""
        schemas = [each["parameters"] for each in self._runs.box.schemas() if each["name"] == item.tool]
        shown = {name: item.args[name] for each in schemas for name in each["properties"] if name in item.args}
        return f"Your call of {item.tool} with {json.dumps(shown, default=str):.1000} has not run. {_ADVICE}"


def _without_answer(item: InboxItem) -> Error | None:
    """The result of a paused call whose request waits, or has ended with neither a yes nor a no."""
    if item.status != "waiting":
        return not_to_be_made(item, user_has_spoken=True)
    recovery = Recovery(tier="ask_human", advice=_ADVICE, inbox_id=item.id)
    return Error("approval_required", item.reason, recovery=recovery)


def _message(news: str | None) -> list[TResponseInputItem]:
    """It has the user's role because it holds what tools returned, which must not have a system prompt's weight."""
    return [{"role": "user", "content": as_data(news)}] if news else []
