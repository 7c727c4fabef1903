"""What a front end lists, besides the inbox and the audit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar, final

from toolsdk._box.toolbox import Toolbox
from toolsdk._ledger import halts, listing
from toolsdk._ledger.halts import Halt
from toolsdk._ledger.listing import RunInfo
from toolsdk._ledger.records import Event, InboxItem
from toolsdk._ledger.transaction import Tx
from toolsdk._trace.page import page_parts

T = TypeVar("T")


@final
class Overview:
    """Read-only listings of a toolbox's ledger. Each blocks, and none but `export` costs more as the ledger grows.

    It does not know who is asking. Compare the `tenant` of a run or an item before showing anything of it.
    """

    def __init__(self, box: Toolbox) -> None:
        self._ledger = box._ledger

    def now(self) -> float:
        """By the clock that the ledger's times are on."""
        return self._read(lambda tx: tx.now)

    def tenants(self, *, limit: int) -> list[str]:
        return self._read(lambda tx: listing.distinct(tx, "toolsdk_runs", "tenant", limit))

    def tools(self, *, limit: int) -> list[str]:
        """Those that have a write in the audit, whether or not this toolbox has them."""
        return self._read(lambda tx: listing.distinct(tx, "toolsdk_effects", "tool", limit))

    def runs(self, *, tenant: str | None = None, before: tuple[float, str] | None = None, limit: int) -> list[RunInfo]:
        """The most recently active first. For the next page, `before` is `(run.updated, run.id)` of the last."""
        return self._read(lambda tx: listing.page_of_runs(tx, tenant, before, limit))

    def run(self, id: str) -> RunInfo | None:
        return self._read(lambda tx: listing.one_run(tx, id)) if id.isprintable() else None

    def events(self, run_id: str, *, after: int = 0, limit: int) -> list[Event]:
        """A page of the run's trace. `after` is an event's `seq`."""
        return self._read(lambda tx: tx.trace(run_id, after, limit))

    def export(self, run_id: str) -> Iterator[str]:
        """The page that `toolsdk trace --html` writes, in parts."""
        return page_parts(run_id, self._ledger.events(run_id), 1000)

    def events_before(self, item: InboxItem, *, limit: int) -> list[Event]:
        """The last events of its run before the item was opened, oldest first."""

        def read(tx: Tx) -> list[Event]:
            position = record.position if (record := tx.item(item.id)) else 0
            found = tx.trace(item.run_id, max(position - 1 - limit, 0), limit)
            return [event for event in found if event.seq < position]

        return self._read(read)

    def state_of(self, item: InboxItem) -> str | None:
        """Of the write that an approval was used for, or that an outcome asks about, as in `EffectInfo.state`."""

        def read(tx: Tx) -> str | None:
            record = tx.item(item.id)
            effect = tx.effect(record.effect_id) if record and record.effect_id else None
            return effect.state if effect else None

        return self._read(read)

    def approved(
        self, *, tenant: str | None = None, after: str | None = None, limit: int | None = None
    ) -> list[InboxItem]:
        """Approvals that have been given and not used, oldest first. `after` is an item's id."""
        found = self._read(lambda tx: tx.open_items("approved", tenant=tenant, limit=limit, after=after))
        return [item.public() for item in found]

    def count(self, status: str, *, tenant: str | None = None, most: int) -> int:
        """How many items are "waiting" or "approved". It stops counting at `most`."""
        return self._read(lambda tx: listing.count_items(tx, status, tenant, most))

    def newest(self, *, tenant: str | None = None) -> str | None:
        """The id of the item that was the last to begin waiting."""
        return self._read(lambda tx: listing.newest_waiting(tx, tenant))

    def halts(self) -> list[Halt]:
        """Those that stand. Each has `tool` (None for all), `by`, `reason` and `time`."""
        return self._read(halts.standing)

    def past_halts(self, *, limit: int) -> list[Halt]:
        """Newest first. These have `released_by` and `released` too."""
        return [halt for halt in self._read(lambda tx: halts.history(tx, limit)) if halt.released is not None]

    def _read(self, work: Callable[[Tx], T]) -> T:
        return self._ledger.transact(work, "read")
