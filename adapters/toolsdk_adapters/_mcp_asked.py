"""What a run has put to a person, so that an MCP host hears of an approval whatever it calls next.

The toolbox itself tells the model of all that is over. An approved call is not over until the host makes it again.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from toolsdk import Error, InboxItem, LedgerError, Result, Run
from toolsdk.extend import arecall, aremember
from toolsdk_adapters._runs import Runs

_NOTE = "asked"
_MOST = 20  # Each costs a look-up for every call, and a request that nobody answers stays for a week.


class Asked:
    """The run's open inbox items, each with the status that it had when the host last got a result."""

    def __init__(self, runs: Runs[Any], run: Run) -> None:
        self._runs, self._run = runs, run
        self._statuses: dict[str, str] | None = None

    async def answered(self) -> list[InboxItem]:
        """Before a call: the items that have moved on."""
        moved = []
        with suppress(LedgerError):  # The call itself will say so, and a read may still run.
            if self._statuses is None:
                self._statuses = await arecall(self._run, _NOTE) or {}
            for item_id, status in self._statuses.items():
                item = await self._runs.afind(self._run, item_id)
                if item and (item.id, item.status) != (item_id, status):
                    moved.append(item)
            if any(item.status == "lapsed" for item in moved):
                await self._run.aremaining()  # Nobody acts when a request lapses. This records it, so that it is told.
        return moved

    async def reminder(self, answered: list[InboxItem], result: Result[Any]) -> str | None:
        """After that call: note what its result asks, and say once which approved calls are still to be made."""
        asked = result.recovery and result.recovery.inbox_id
        if not (answered or asked) or (isinstance(result, Error) and result.code == "stopped"):
            return None
        with suppress(LedgerError):
            noted = await arecall(self._run, _NOTE) or {}  # Another process may have added to it.
            noted |= {asked: "waiting"} if asked else {}
            approved = await self._update(noted, {item.id for item in answered})
            return " ".join(map(_approved, approved)) or None
        return None

    async def _update(self, noted: dict[str, str], answered: set[str]) -> list[InboxItem]:
        """Store how the answered items stand now, and give those of them that are approved."""
        kept, approved = {}, []
        for item_id, status in list(noted.items())[-_MOST:]:
            if (item := await self._runs.afind(self._run, item_id)) is None:
                continue
            if item.id not in answered:
                kept[item_id] = status
            elif item.status in ("waiting", "approved"):
                kept[item.id] = item.status
                approved += [item] if item.status == "approved" else []
        await aremember(self._run, _NOTE, kept)
        self._statuses = kept
        return approved


def _approved(item: InboxItem) -> str:
    return f"The {item.tool} call that waited as {item.id} is approved and has not run. Make the same call again."
