"""The runs that a ledger holds, read without locking or changing any."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import RunRecord
from toolsdk._ledger.stored import load_record
from toolsdk._ledger.transaction import Tx

# For an EXISTS, PostgreSQL would read all that waits in every run.
_RUNS = """SELECT updated, data, (SELECT 1 FROM toolsdk_inbox WHERE status = 'waiting' AND run_id = runs.id LIMIT 1)
    FROM toolsdk_runs AS runs WHERE pruned = 0"""


class RunSummary(NamedTuple):
    id: str
    created: float
    updated: float
    calls: int
    events: int
    waiting: int
    """Inbox items."""
    stopped: str | None


class RunInfo(NamedTuple):
    """What can be said of a run without counting anything."""

    id: str
    tenant: str | None
    created: float
    updated: float
    events: int
    is_waiting: bool
    """For a person."""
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


def one_run(tx: Tx, run_id: str) -> RunInfo | None:
    return next((_info(*row) for row in tx.query(f"{_RUNS} AND id = ?", (run_id,))), None)


def page_of_runs(tx: Tx, tenant: str | None, before: tuple[float, str] | None, limit: int) -> list[RunInfo]:
    """The most recently active first. `before` is the time and the id of the last run of the previous page."""
    sql = _RUNS + " AND tenant = ?" * (tenant is not None) + " AND (updated, id) < (?, ?)" * (before is not None)
    values = [*([] if tenant is None else [tenant]), *(before or ()), limit]
    return [_info(*row) for row in tx.query(f"{sql} ORDER BY updated DESC, id DESC LIMIT ?", values)]


def distinct(tx: Tx, table: str, column: str, limit: int) -> list[str]:
    """It steps through the column's index from one value to the next, where DISTINCT would read every row."""
    least = f"SELECT min({column}) FROM {table} WHERE {column} IS NOT NULL"
    sql = f"""WITH RECURSIVE found (name) AS (
        {least} UNION ALL SELECT ({least} AND {column} > name) FROM found WHERE name IS NOT NULL)
        SELECT name FROM found WHERE name IS NOT NULL LIMIT ?"""
    return [name for (name,) in tx.query(sql, (limit,))]


def count_items(tx: Tx, status: str, tenant: str | None, most: int) -> int:
    where, values = ("", ()) if tenant is None else (" AND tenant = ?", (tenant,))
    some = f"SELECT 1 FROM toolsdk_inbox WHERE status = ?{where} ORDER BY place LIMIT ?"
    return int(tx.query(f"SELECT count(*) FROM ({some}) AS some_items", (status, *values, most))[0][0])


def newest_waiting(tx: Tx, tenant: str | None) -> str | None:
    where, values = ("", ()) if tenant is None else (" AND tenant = ?", (tenant,))
    rows = tx.query(f"SELECT id FROM toolsdk_inbox WHERE status = 'waiting'{where} ORDER BY place DESC LIMIT 1", values)
    return rows[0][0] if rows else None


def _info(updated: float, data: str, is_waiting: int | None) -> RunInfo:
    run = load_record(RunRecord, data)
    return RunInfo(run.id, run.tenant, run.created, updated, run.events, bool(is_waiting), run.stopped)
