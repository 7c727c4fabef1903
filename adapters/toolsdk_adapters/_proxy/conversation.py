"""When the server's run begins a new turn. Until then a denial stands, failures add up and a write replays."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from typing import Any

from toolsdk import LedgerError, Result, Run
from toolsdk.extend import arecall, aremember

_LULL = 60.0  # Seconds. A model does not pause for this long by itself, so the user has probably spoken.
_WAITING = ("approval_required", "outcome_unknown")


class Conversation:
    """MCP does not say when the user speaks, so this guesses. A wrong guess only means that a person is asked.

    `surroundings` stands for the environment, folder and headers, by which one command may serve another account.
    """

    def __init__(self, surroundings: str) -> None:
        self._surroundings = surroundings
        self._set_back_at: float | None = None
        """When a call last failed. It is infinite if none has in this turn, and None until the ledger is read."""

    async def before(self, run: Run, message_id: object, *, reads: bool) -> None:
        with suppress(LedgerError):  # The call itself will say so, and a read may still run.
            if self._set_back_at is None:
                self._set_back_at = await arecall(run, "set back at") or math.inf
            if message_id:
                await run.aprogress(str(message_id))
            elif time.time() >= self._set_back_at + _LULL:
                self._set_back_at = math.inf
                await run.aprogress()
                await aremember(run, "set back at", None)
            # The same write for another account is asked about as a repeat, and is not given the first one's result.
            if not reads and (last := await arecall(run, "surroundings")) != self._surroundings:
                if last is not None:
                    await run.aprogress()
                await aremember(run, "surroundings", self._surroundings)

    async def after(self, run: Run, result: Result[Any]) -> None:
        if result.recovery is not None and getattr(result, "code", None) not in _WAITING:
            self._set_back_at = time.time()
            with suppress(LedgerError):
                await aremember(run, "set back at", self._set_back_at)
