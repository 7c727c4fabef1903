"""One transaction's view of the records. The SQL for runs, events, memos, effects and the inbox is here.

A run's records change only under that run's lock, which `run()` takes. Loading an effect or an item in order to
change it therefore locks its run first. A business key and an allowance each have a lock of their own, which comes
before any run's.

The order is the key, its allowances, and then the run. With these locks PostgreSQL shares all of SQLite's logic, and
separate runs do not wait for each other.

Each load is a round trip to a server, so the loads take many names at once. A write costs no trip of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toolsdk._clock import SYSTEM_CLOCK, Clock
from toolsdk._errors import UsageError
from toolsdk._ledger.database import Connection, Rows
from toolsdk._ledger.memos import window
from toolsdk._ledger.records import EffectRecord, Event, ItemRecord, RunRecord
from toolsdk._ledger.redaction import for_trace
from toolsdk._ledger.stored import dump, dump_record, load, load_record

ALL = 2**62
_MOST_NAMES = 300  # At three values each, they stay within the 999 that an old SQLite takes in one statement.
_EFFECTS = "SELECT data, renewed_until FROM toolsdk_effects WHERE"
_ITEMS = "SELECT data FROM toolsdk_inbox WHERE"
_MEMO = "SELECT data FROM toolsdk_memos WHERE run_id = ? AND name = ?"
_NEWEST = "ORDER BY position DESC LIMIT ?"


class WouldWrite(Exception):
    """A transaction that only reads, and so holds no lock, has found something to change."""


class Tx:
    secrets: tuple[str, ...] = ()
    """The texts to mask in all that this transaction writes to the trace and the inbox."""

    def __init__(self, connection: Connection, clock: Clock, *, writes: bool, notifies: bool) -> None:
        self.query = connection.query
        self.events: list[tuple[Any, ...]] = []
        """The fields of each `Event` that it has written."""
        self.notifies = notifies
        """Whether its toolbox has a `notify` hook."""
        self.noticed: list[str] = []
        """The items for which it has made a notice due."""
        self._connection, self._writes = connection, writes
        self._now = None if clock is SYSTEM_CLOCK else clock.now()
        self._runs: dict[str, tuple[RunRecord, str | None]] = {}
        self._awaited: dict[tuple[str, tuple[Any, ...]], Rows] = {}

    @property
    def now(self) -> float:
        """It stands still for the whole transaction."""
        if self._now is None:
            self._now = self._connection.now()
        return self._now

    def lock(self, name: str) -> None:
        if self._writes:
            self._connection.lock(name)

    def write(self, sql: str, values: Sequence[Any]) -> None:
        if not self._writes:
            raise WouldWrite
        self._connection.send(sql, values)

    def leave_no_copy(self) -> None:
        self._connection.leave_no_copy()

    def ask_ahead(self, sql: str, *values: Any) -> None:
        """Send a load with the next trip, so that the next `fetch` of it costs none."""
        rows = self._awaited[sql, values] = []
        self._connection.send(sql, values, rows.extend)

    def fetch(self, sql: str, *values: Any) -> Rows:
        if (sql, values) not in self._awaited:
            self.ask_ahead(sql, *values)
        self._connection.await_answers()
        return self._awaited.pop((sql, values))

    def run(self, run_id: str, with_memo: str | None = None) -> RunRecord:
        """The run's counters, locked. They are saved at the end if they changed.

        `with_memo` is loaded in the same trip, for the next `memo` of that name.
        """
        if run_id not in self._runs:
            self.lock(f"run {run_id}")
            if with_memo is not None:
                self.ask_ahead(_MEMO, run_id, with_memo)
            if rows := self.query("SELECT data FROM toolsdk_runs WHERE id = ?", (run_id,)):
                self._runs[run_id] = load_record(RunRecord, rows[0][0]), rows[0][0]
            else:
                self._runs[run_id] = RunRecord(run_id, created=self.now), None
        return self._runs[run_id][0]

    def save_runs(self) -> None:
        for run, stored in self._runs.values():
            data = dump_record(run)
            if stored is None:
                self.write("INSERT INTO toolsdk_runs VALUES (?, ?, ?, 0, ?)", (run.id, self.now, data, run.tenant))
            elif data != stored:
                sql = "UPDATE toolsdk_runs SET updated = ?, data = ?, pruned = 0 WHERE id = ?"
                self.write(sql, (self.now, data, run.id))
            self._runs[run.id] = run, data

    def emit(self, run_id: str, kind: str, tool: str | None, fields: dict[str, Any]) -> int:
        """Mask JSON data, append it to the trace, and give the event's number."""
        run = self.run(run_id)
        run.events += 1
        head, data = (run_id, run.events, self.now, kind, tool), for_trace(fields, self.secrets)
        self.write("INSERT INTO toolsdk_events VALUES (?, ?, ?, ?, ?, ?)", (*head, dump(data)))
        self.events.append((*head, data))
        return run.events

    def trace(self, run_id: str, after: int, limit: int) -> list[Event]:
        sql = "SELECT seq, at, kind, tool, data FROM toolsdk_events WHERE run_id = ? AND seq > ?"
        rows = self.query(f"{sql} ORDER BY seq LIMIT ?", (run_id, after, limit))
        return [Event(run_id, seq, at, kind, tool, load(data)) for seq, at, kind, tool, data in rows]

    def memo(self, run_id: str, name: str) -> Any:
        rows = self.fetch(_MEMO, run_id, name)
        return load(rows[0][0]) if rows else None

    def memos(self, run_id: str, names: Iterable[str]) -> dict[str, Any]:
        """Those of these memos that exist."""
        sql = "SELECT name, data FROM toolsdk_memos WHERE run_id = ? AND"
        found = self._query_all((f"{sql} {_among('name', part)}", (run_id, *part)) for part in _parts(names))
        return {name: load(data) for rows in found for name, data in rows}

    def memos_around(self, run_id: str, prefix: str, name: str, limit: int) -> list[Any]:
        """The memos under `prefix` whose names sort nearest to `name`, up to `limit` on each side."""
        sql = "SELECT data FROM toolsdk_memos WHERE run_id = ? AND name >= ? AND name < ? ORDER BY name"
        after = f"{sql} ASC LIMIT ?", (run_id, name, prefix + "\x7f", limit)
        before = f"{sql} DESC LIMIT ?", (run_id, prefix, name, limit)
        return [load(data) for rows in self._query_all([after, before]) for (data,) in rows]

    def remember(self, run_id: str, memos: Mapping[str, Any]) -> None:
        replace = "ON CONFLICT (run_id, name) DO UPDATE SET data = excluded.data"
        for names in _parts(memos):
            rows = ", ".join(["(?, ?, ?)"] * len(names))
            values = [value for name in names for value in (run_id, name, dump(memos[name]))]
            self.write(f"INSERT INTO toolsdk_memos VALUES {rows} {replace}", values)

    def note_progress(self, run_id: str) -> None:
        """Something new has come from outside the run's calls, so none of those counts toward a loop any more."""
        self.remember(run_id, {window(): None})

    def is_first_time(self, run_id: str, name: str) -> bool:
        """True only for the first transaction that asks under this name."""
        self.run(run_id)
        if is_first := self.memo(run_id, name) is None:
            self.remember(run_id, {name: 1})
        return is_first

    def effect(self, effect_id: str) -> EffectRecord | None:
        while found := _effects(self.query(f"{_EFFECTS} id = ?", (effect_id,))):
            if self._had_locked(found):
                return found[0]
        return None

    def effects_in_slots(self, tenant: str | None, limits: Mapping[str, int], after: int = -1) -> list[EffectRecord]:
        """Each slot's newest ones, and behind them its newest that is done, however many were undone since.

        A tenant does not find another's. What was made with no tenant could be anyone's, so all find that.
        """
        sql = f"{_EFFECTS} slot = ? AND position > ? AND coalesce(tenant = ?, TRUE) {_NEWEST}"
        loads = [(sql, (slot, after, tenant, limit)) for slot, limit in limits.items()]
        found = []
        for (slot, limit), rows in zip(limits.items(), self._query_all(loads), strict=True):
            newest = _effects(rows)
            if len(newest) == limit and all(effect.state != "done" for effect in newest):
                newest += _effects(self.query(f"{_EFFECTS} slot = ? AND state = 'done' {_NEWEST}", (slot, 1)))
            found += newest
        return found if self._had_locked(found) else self.effects_in_slots(tenant, limits, after)

    def effects_in(self, states: Sequence[str], run_id: str | None, limit: int = ALL) -> list[EffectRecord]:
        """Newest first. Their runs are not locked."""
        where, values = _in_run("state", states, run_id)
        return _effects(self.query(f"{_EFFECTS} {where} {_NEWEST}", (*values, limit)))

    def latest_effects(self, states: Sequence[str], run_id: str, limit: int) -> list[EffectRecord]:
        """Newest first. One state at a time, so that the index gives the order and a long run costs no more."""
        sql = f"{_EFFECTS} state = ? AND run_id = ? {_NEWEST}"
        found = self._query_all((sql, (state, run_id, limit)) for state in states)
        effects = [effect for rows in found for effect in _effects(rows)]
        return sorted(effects, key=lambda effect: -effect.position)[:limit]

    def doubtful_effects(self, run_id: str, tool: str, process: str, limit: int) -> list[EffectRecord]:
        """The tool's effects that are unknown, or claimed by another process, which may have crashed."""
        # With a bare `tool`, SQLite takes the audit's index, and reads every write that the tool has made.
        where = "state IN ('running', 'unknown') AND run_id = ? AND tool || '' = ? AND process <> ?"
        return _effects(self.query(f"{_EFFECTS} {where} LIMIT ?", (run_id, tool, process, limit)))

    def effects_with_chore(self, chore: str, tools: Iterable[str]) -> list[EffectRecord]:
        """Of these tools, in all runs. They are not locked."""
        loads = ((f"{_EFFECTS} chore = ? AND {_among('tool', part)}", (chore, *part)) for part in _parts(tools))
        return [effect for rows in self._query_all(loads) for effect in _effects(rows)]

    def audit(self, filters: Mapping[str, Any], since: str, after: str | None, limit: int) -> list[EffectRecord]:
        """Of all runs, oldest first, from the place `since` on."""
        return _effects(self._page("toolsdk_effects", "data, renewed_until", filters, since, after, limit))

    def add_effect(self, effect: EffectRecord) -> None:
        """Store a claim. One that tries a failed effect again takes its row, and may come from another run."""
        filed = effect.id, effect.run_id, effect.slot, effect.state, effect.position, int(effect.keyed), effect.tool
        self.write(
            """INSERT INTO toolsdk_effects VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?, NULL) ON CONFLICT (id) DO UPDATE
            SET run_id = excluded.run_id, slot = excluded.slot, state = excluded.state, position = excluded.position,
            keyed = excluded.keyed, process = excluded.process, data = excluded.data, tenant = excluded.tenant,
            place = excluded.place, chore = NULL""",
            (*filed, effect.process, dump_record(effect), effect.tenant, effect.place),
        )

    def save_effect(self, effect: EffectRecord) -> None:
        sql = "UPDATE toolsdk_effects SET state = ?, process = ?, chore = ?, data = ? WHERE id = ?"
        self.write(sql, (effect.state, effect.process, effect.chore, dump_record(effect), effect.id))

    def renew(self, effect_ids: Sequence[str], lease: float, skip_locked: str) -> None:
        """Leases have a column of their own, so one statement renews hundreds and waits for no run's lock."""
        for part in _parts(effect_ids):
            chosen = f"SELECT id FROM toolsdk_effects WHERE {_among('id', part)} {skip_locked}"
            sql = f"UPDATE toolsdk_effects SET renewed_until = ? WHERE id IN ({chosen})"
            self.write(sql, (self.now + lease, *part))

    def item(self, item_id: str) -> ItemRecord | None:
        while found := self._items("id = ?", (item_id,)):
            if self._had_locked(found):
                return found[0]
        return None

    def items_in_slots(self, run_id: str, limits: Mapping[str, int], after: int = -1) -> list[ItemRecord]:
        """Each slot's newest ones, with their run locked."""
        self.run(run_id)
        sql = f"{_ITEMS} run_id = ? AND slot = ? AND position > ? {_NEWEST}"
        found = self._query_all((sql, (run_id, slot, after, limit)) for slot, limit in limits.items())
        return [load_record(ItemRecord, data) for rows in found for (data,) in rows]

    def waiting_in_slot(self, slot: str) -> list[ItemRecord]:
        """In all runs. They are not locked."""
        return self._items("status = 'waiting' AND slot = ?", (slot,))

    def items_in(self, statuses: Sequence[str], run_id: str) -> list[ItemRecord]:
        """Oldest first. Their run is not locked."""
        return sorted(self._items(*_in_run("status", statuses, run_id)), key=lambda item: item.position)

    def open_items(
        self,
        status: str,
        *,
        tenant: str | None = None,
        kind: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[ItemRecord]:
        """Of all runs, oldest first. They are not locked."""
        filters = {"status": status, "tenant": tenant, "kind": kind}
        rows = self._page("toolsdk_inbox", "data", filters, "", after, limit or ALL)
        return [load_record(ItemRecord, data) for (data,) in rows]

    def overdue_items(self) -> list[ItemRecord]:
        """Of all runs. They are not locked."""
        return self._items("status = 'waiting' AND lapses <= ?", (self.now,))

    def due_notices(self) -> list[str]:
        """The ids of their items, oldest first."""
        rows = self.query("SELECT place, id FROM toolsdk_inbox WHERE notice_due <= ?", (self.now,))
        return [item_id for _, item_id in sorted(rows)]

    def items_of(self, run_id: str) -> list[ItemRecord]:
        """Oldest first."""
        return self._items("run_id = ? ORDER BY position", (run_id,))

    def save_item(self, item: ItemRecord) -> None:
        filed = item.id, item.run_id, item.slot, item.status, item.position
        self.write(
            """INSERT INTO toolsdk_inbox VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
            status = excluded.status, data = excluded.data, tenant = excluded.tenant,
            notice_due = excluded.notice_due""",
            (*filed, dump_record(item), item.tenant, item.place, item.kind, item.lapses, item.notice_due),
        )

    def _page(
        self, table: str, columns: str, filters: Mapping[str, Any], since: str, after: str | None, limit: int
    ) -> Rows:
        """A page starts at a place and not at an offset, so a late one costs what the first does."""
        if after is not None:
            is_id = isinstance(after, str) and after.isascii() and after.isprintable()
            rows = self.query(f"SELECT place, tenant FROM {table} WHERE id = ?", (after,)) if is_id else []
            if not rows or filters.get("tenant") not in (None, rows[0][1]):
                raise UsageError(f"`after` takes the id of the last entry of a page, and there is no {after!r:.80}.")
            since = max(since, rows[0][0] + " ")
        given = {column: value for column, value in filters.items() if value is not None}
        where = "".join(f"{column} = ? AND " for column in given)
        sql = f"SELECT {columns} FROM {table} WHERE {where}place >= ? ORDER BY place LIMIT ?"
        return self.query(sql, (*given.values(), since, min(limit, ALL)))

    def _items(self, where: str, values: Sequence[Any]) -> list[ItemRecord]:
        return [load_record(ItemRecord, data) for (data,) in self.query(f"{_ITEMS} {where}", values)]

    def _had_locked(self, records: Sequence[EffectRecord | ItemRecord]) -> bool:
        """Lock the runs of these records. False if one was not locked before, so that they must be loaded again."""
        unlocked = {record.run_id for record in records} - self._runs.keys() if self._writes else ()
        for run_id in sorted(unlocked):
            self.run(run_id)
        return not unlocked

    def _query_all(self, loads: Iterable[tuple[str, Sequence[Any]]]) -> list[Rows]:
        """The rows of each, in one round trip."""
        found: list[Rows] = []
        for sql, values in loads:
            self._connection.send(sql, values, found.append)
        self._connection.await_answers()
        return found


def _effects(rows: Rows) -> list[EffectRecord]:
    found = []
    for data, renewed_until in rows:
        found.append(effect := load_record(EffectRecord, data))
        effect.lease_until = max(effect.lease_until, renewed_until)
    return found


def _parts(names: Iterable[str]) -> list[list[str]]:
    if len(every := list(names)) <= _MOST_NAMES:
        return [every] if every else []
    return [every[start : start + _MOST_NAMES] for start in range(0, len(every), _MOST_NAMES)]


def _among(column: str, values: Sequence[str]) -> str:
    return f"{column} IN ({', '.join('?' * len(values))})"


def _in_run(column: str, values: Sequence[str], run_id: str | None) -> tuple[str, Sequence[Any]]:
    where = _among(column, values)
    return (where, values) if run_id is None else (f"{where} AND run_id = ?", (*values, run_id))
