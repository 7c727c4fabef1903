"""The calls of one reply in the model's order, under Google's ADK, which starts them all at once."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakValueDictionary

from google.adk.tools.tool_context import ToolContext

# A callback may hold an earlier call up, or may have answered it so that it never comes. A tool cannot tell which.
_PATIENCE = 3.0  # Seconds.


@dataclass
class _Place:
    reads: bool = False
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    finished: asyncio.Event = field(default_factory=asyncio.Event)


class _Line(dict[str, _Place]):
    """The places of one reply, by call id."""

    def __missing__(self, call_id: str) -> _Place:
        return self.setdefault(call_id, _Place())


_LINES: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], _Line] = WeakValueDictionary()
# ADK holds each call's context until all of the reply's calls are over, which is how long its line must last.
_HOLDERS: WeakKeyDictionary[ToolContext, _Line] = WeakKeyDictionary()


@asynccontextmanager
async def taking_turns(ctx: ToolContext, reply_id: str, ahead: list[str], *, reads: bool) -> AsyncIterator[None]:
    """Wait for the calls whose ids are `ahead`, unless both they and this one only read."""
    line = _HOLDERS[ctx] = _LINES.setdefault((asyncio.get_running_loop(), reply_id), _Line())
    own = line[ctx.function_call_id or ""]
    earlier = [line[call_id] for call_id in ahead if call_id != ctx.function_call_id]
    own.reads = reads
    own.arrived.set()
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                for place in earlier:
                    await place.arrived.wait()
        for place in earlier:
            if place.arrived.is_set() and not (reads and place.reads):
                await place.finished.wait()
        yield
    finally:
        own.finished.set()
