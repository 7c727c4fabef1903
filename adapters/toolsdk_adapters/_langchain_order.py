"""The calls of one reply in the model's order, under LangGraph, which starts them all at once.

A tool can read the reply in the graph's state, but cannot know which of its calls will come: middleware may answer
one, and a resume leaves out those that had finished. So a call that has not come is waited for only briefly.
"""

from __future__ import annotations

import asyncio
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.prebuilt import ToolRuntime

from toolsdk_adapters._langchain_kept import Kept

PATIENCE = 2.0  # Seconds in which no call of the reply comes or goes, before one that has not come is passed over.
_OPENING = threading.Lock()


class _Ended(NamedTuple):
    task_id: str | None
    has_replied: bool


@dataclass(eq=False)
class Place:
    """One call's place among the calls of its reply."""

    line: Line
    position: int
    reads: bool
    task_id: str | None
    has_begun: bool = False
    wake: Callable[[], object] = lambda: None

    def wait(self) -> None:
        changed = threading.Event()
        self.line.enter(self, changed.set)
        while not self.line.begin(self):
            changed.wait(PATIENCE)
            changed.clear()

    async def await_turn(self) -> None:
        changed, loop = asyncio.Event(), asyncio.get_running_loop()
        self.line.enter(self, lambda: loop.call_soon_threadsafe(changed.set))
        while not self.line.begin(self):
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    await changed.wait()
            changed.clear()


class Line:
    """The calls of one reply. `expected` has the position of each that a toolbox is to make, and whether it reads."""

    def __init__(self, reply_id: str, expected: Mapping[int, bool]) -> None:
        self.reply_id, self.kept = reply_id, Kept()
        self._expected, self._lock = expected, threading.Lock()
        self._present: list[Place] = []
        self._ended: dict[int, _Ended] = {}
        self._changed_at = time.monotonic()

    def enter(self, place: Place, wake: Callable[[], object]) -> None:
        with self._lock:
            if place.position in self._ended and self._ended[place.position].task_id is not None:
                # The graph was resumed. The calls that paused come again, and so do all the others of this node.
                self._ended = {
                    position: ended
                    for position, ended in self._ended.items()
                    if ended.has_replied and ended.task_id != place.task_id
                }
            place.wake = wake
            self._present.append(place)
            self._note_change()

    def begin(self, place: Place) -> bool:
        """Whether it is this call's turn. One that comes late still waits for any that has begun."""
        with self._lock:
            others = [each for each in self._present if each is not place and not (place.reads and each.reads)]
            if any(each.has_begun or each.position < place.position for each in others):
                return False
            missing = self._missing_before(place)
            if missing and time.monotonic() < self._changed_at + PATIENCE:
                return False
            self._ended |= dict.fromkeys(missing, _Ended(None, has_replied=True))
            place.has_begun = True
            return True

    def leave(self, place: Place, *, has_replied: bool) -> None:
        """A call that pauses leaves too, so the calls behind it go on."""
        with self._lock:
            self._present.remove(place)
            self._ended[place.position] = _Ended(place.task_id, has_replied)
            self._note_change()

    def is_answered(self) -> bool:
        """Whether every call has its reply. For calls that are in no message of the state, that is never known."""
        with self._lock:
            replied = {position for position, ended in self._ended.items() if ended.has_replied}
            return bool(self._expected) and not self._present and replied >= self._expected.keys()

    def _missing_before(self, place: Place) -> list[int]:
        """The positions of the calls that should go before this one, and have not come."""
        come = {*self._ended, *(each.position for each in self._present)}
        earlier = [at for at in self._expected if at < place.position and at not in come]
        return [at for at in earlier if not (place.reads and self._expected[at])]

    def _note_change(self) -> None:
        self._changed_at = time.monotonic()
        for each in self._present:
            each.wake()


def place_of(runtime: ToolRuntime[Any, Any], name: str, arguments: Any, readers: Mapping[str, bool]) -> Place:
    """`readers` names the node's tools that come from a toolbox, and says of each whether it only reads."""
    info = runtime.execution_info
    if info is None:
        return Place(Line(uuid.uuid4().hex, {}), 0, readers[name], None)
    _, calls = reply_with(runtime.state, runtime.tool_call_id)
    expected = tuple((at, readers[call["name"]]) for at, call in enumerate(calls) if call["name"] in readers)
    # A model may give one id to several calls, and middleware may have changed the arguments.
    same_id = [at for at, call in enumerate(calls) if call["id"] == runtime.tool_call_id]
    same_call = [at for at in same_id if (calls[at]["name"], calls[at]["args"]) == (name, arguments)]
    # All the tasks of a step share its checkpoint, which no other step has, and which a resume keeps.
    reply_id = f"{info.checkpoint_id} {[call['id'] for call in calls]}"
    with _OPENING:
        line = _line(reply_id, expected)
    return Place(line, (same_call or same_id or [len(calls)])[0], readers[name], info.task_id)


@lru_cache(maxsize=1024)
def _line(reply_id: str, expected: tuple[tuple[int, bool], ...]) -> Line:
    """Nothing says when a step is over, and under `max_concurrency` its calls come one by one. So lines are kept."""
    return Line(reply_id, dict(expected))


def reply_with(state: Any, call_id: str | None) -> tuple[AIMessage | None, list[ToolCall]]:
    """The reply that has this call, and its unanswered calls, under whichever key the state keeps its messages."""
    values = state.values() if isinstance(state, Mapping) else getattr(state, "__dict__", {"": state}).values()
    for messages in (each for each in values if isinstance(each, list)):
        answered = set()
        for message in reversed(messages):
            if isinstance(message, ToolMessage):
                answered.add(message.tool_call_id)
            elif isinstance(message, AIMessage):
                calls = [call for call in message.tool_calls if call["id"] not in answered]
                if any(call["id"] == call_id for call in calls):
                    return message, [call for at, call in enumerate(calls) if call not in calls[:at]]
                break
    return None, []
