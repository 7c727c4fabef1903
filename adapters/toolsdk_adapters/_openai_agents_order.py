"""The calls of one reply in the model's order, under the OpenAI Agents SDK.

A tool is not shown the reply. But the framework starts a task for each call, in order, and the first code that runs in
one is the tool's approval predicate or its input guardrail. So a call takes its place there, until its task ends.
"""

from __future__ import annotations

import asyncio
import uuid
import weakref
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agents import RunContextWrapper


@dataclass(frozen=True, eq=False)
class _Place:
    call_id: str
    reply_id: str
    reads: bool
    task: asyncio.Task[Any]


@dataclass
class _Reply:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    running: list[_Place] = field(default_factory=list)


_PLACE: ContextVar[_Place | None] = ContextVar("toolsdk_place", default=None)
_REPLIES: dict[int, dict[tuple[int, str | None], _Reply]] = {}


async def take_turn(ctx: RunContextWrapper[Any], call_id: str, *, reads: bool) -> None:
    """Wait for the reply's earlier calls, unless both they and this one only read."""
    task, outer = asyncio.current_task(), _PLACE.get()
    assert task is not None
    if outer is not None and outer.task is task and outer.call_id == call_id:
        return
    reply = _reply(ctx, outer)
    ahead = [each.task for each in reply.running if not (reads and each.reads)]
    # A model that counts no requests has replies that cannot be told apart, and all of them must not be one try.
    place = _Place(call_id, reply.id if ctx.usage.requests else uuid.uuid4().hex, reads, task)
    reply.running.append(place)
    task.add_done_callback(lambda _: reply.running.remove(place))
    _PLACE.set(place)
    if ahead:
        await asyncio.wait(ahead)


def reply_id(call_id: str) -> str:
    place = _PLACE.get()
    return place.reply_id if place is not None and place.call_id == call_id else uuid.uuid4().hex


def _reply(ctx: RunContextWrapper[Any], outer: _Place | None) -> _Reply:
    """The usage is the one public object that a run's contexts share, and its count of requests names the reply.

    An agent inside a tool may share it too, and its calls must not wait for the call that they are a part of.
    """
    if id(ctx.usage) not in _REPLIES:
        _REPLIES[id(ctx.usage)] = {}
        weakref.finalize(ctx.usage, _REPLIES.pop, id(ctx.usage))
    key = ctx.usage.requests, None if outer is None else f"{outer.reply_id} {outer.call_id}"
    return _REPLIES[id(ctx.usage)].setdefault(key, _Reply())
