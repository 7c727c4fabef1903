"""The runs that a ledger holds, read without locking or changing any."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import RunRecord
from toolsdk._ledger.stored import load_record
from toolsdk._ledger.transaction import Tx


class RunSummary(NamedTuple):
    id: str
    created: float
    updated: float
    calls: int
    events: int
    waiting: int
    """Inbox items."""
    stopped: str | None


def run_ids(ledger: Ledger, limit: int | None = None) -> list[str]:
    """The most recently active first."""
    sql = "SELECT id FROM toolsdk_runs WHERE pruned = 0 ORDER BY updated DESC, id LIMIT ?"
    return [run_id for (run_id,) in ledger.transact(lambda tx: tx.query(sql, (limit or 2**62,)), "read")]


def summaries(ledger: Ledger, ids: list[str]) -> Iterator[RunSummary]:
    """Of those runs that exist."""
    sql = """SELECT updated, data,
        (SELECT count(*) FROM toolsdk_events WHERE run_id = runs.id AND kind = 'call'),
        (SELECT count(*) FROM toolsdk_events WHERE run_id = runs.id),
        (SELECT count(*) FROM toolsdk_inbox WHERE run_id = runs.id AND status = 'waiting')
        FROM toolsdk_runs AS runs WHERE id = ? AND pruned = 0"""

    def read(tx: Tx) -> list[RunSummary]:
        found = []
        for updated, data, *counts in (row for run_id in page for row in tx.query(sql, (run_id,))):
            run, (calls, events, waiting) = load_record(RunRecord, data), counts
            found.append(RunSummary(run.id, run.created, updated, calls, events, waiting, run.stopped))
        return found

    for start in range(0, len(ids), 100):
        page = ids[start : start + 100]
        yield from ledger.transact(read, "read")
