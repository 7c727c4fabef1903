"""An adapter for Pocket, a made-up agent framework. It shows what `toolsdk.extend` offers the author of a real one.

Pocket has three hooks, each with an async form. When the user's message starts a turn, it asks for a `briefing`, and it
asks again if it has to retry that turn. It asks whether each call must `pause` for a person. Then it asks for the
`outputs` of the model's reply.

Run it from the repository's root: `python -m examples.adapter`.
"""

from __future__ import annotations

import asyncio
from itertools import groupby
from typing import Any, NamedTuple

from toolsdk import InboxItem, Irreversible, Result, Run, Toolbox, tool
from toolsdk.extend import (
    apending_approval,
    arecall,
    aremember,
    current_run,
    images,
    keyed_digest,
    one_try,
    only_reads,
    pending_approval,
    recall,
    remember,
)


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


class Pause(NamedTuple):
    inbox_id: str
    topic: str
    """Pocket shows the pauses of one topic together, whichever chats they come from."""


class Output(NamedTuple):
    text: str
    pictures: list[tuple[str, bytes]]


class Adapter:
    def __init__(self, box: Toolbox) -> None:
        self._box = box

    def briefing(self, chat: str, turn: str) -> str | None:
        """`catch_up` tells each thing only once, so its text is kept in case Pocket retries the turn."""
        run = self._run(chat)
        run.progress(turn)
        if (text := recall(run, f"briefing {turn}")) is None and (text := run.catch_up()):
            remember(run, f"briefing {turn}", text)
        return text

    def pause(self, chat: str, call: ToolCall) -> Pause | None:
        run = self._run(chat)
        item = pending_approval(run, call.name, call.arguments, call_id=call.id)
        return None if item is None else _pause(run, call, item)

    def outputs(self, chat: str, reply_id: str, calls: list[ToolCall]) -> list[Output]:
        run = self._run(chat)
        with one_try(reply_id):  # The model made these calls together, so it has not yet seen any of them fail.
            return [_output(run.call(call.name, call.arguments, call_id=call.id)) for call in calls]

    async def abriefing(self, chat: str, turn: str) -> str | None:
        run = self._run(chat)
        await run.aprogress(turn)
        if (text := await arecall(run, f"briefing {turn}")) is None and (text := await run.acatch_up()):
            await aremember(run, f"briefing {turn}", text)
        return text

    async def apause(self, chat: str, call: ToolCall) -> Pause | None:
        run = self._run(chat)
        item = await apending_approval(run, call.name, call.arguments, call_id=call.id)
        return None if item is None else _pause(run, call, item)

    async def aoutputs(self, chat: str, reply_id: str, calls: list[ToolCall]) -> list[Output]:
        """Neighbouring reads run at the same time. Everything else keeps the model's order."""
        run = self._run(chat)

        async def one(call: ToolCall) -> Output:
            return _output(await run.acall(call.name, call.arguments, call_id=call.id))

        outputs: list[Output] = []
        with one_try(reply_id):
            for are_reads, group in groupby(calls, lambda call: only_reads(run, call.name)):
                if are_reads:
                    outputs += await asyncio.gather(*map(one, group))
                else:
                    outputs += [await one(call) for call in group]
        return outputs

    def _run(self, chat: str) -> Run:
        """Inside `with box.run(...)`, the application has chosen the run. Otherwise each chat has its own."""
        return current_run(self._box) or self._box.run(chat)


def _pause(run: Run, call: ToolCall, item: InboxItem) -> Pause:
    """Two chats that ask for the same keyed write have an inbox item each, but share a topic."""
    return Pause(item.id, topic=keyed_digest(run, call.name, call.arguments) or item.id)


def _output(result: Result[Any]) -> Output:
    return Output(result.render(), images(result))


def main() -> None:
    @tool(effect=Irreversible(key="order_id"))
    def refund(order_id: str) -> str:
        return f"refunded {order_id}"

    box = Toolbox([refund], ledger=":memory:")
    adapter, call = Adapter(box), ToolCall("call-1", "refund", {"order_id": "A1"})
    print("A scripted model asks for a refund.")
    if pause := adapter.pause("chat-1", call):
        print("Pocket pauses, and finance approves.")
        box.inbox.approve(pause.inbox_id, by="finance")
    print("The model reads:", adapter.outputs("chat-1", "reply-1", [call])[0].text)


if __name__ == "__main__":
    main()
