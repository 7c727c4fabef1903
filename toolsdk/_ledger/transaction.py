"""One transaction's view of the records. All of the ledger's everyday SQL is here.

A run's records change only under that run's lock, which `run()` takes. Loading an effect or an item in order to
change it therefore locks its run first. A business key has a lock of its own, taken before any run's.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from toolsdk._errors import LedgerError
from toolsdk._ledger.database import Connection
from toolsdk._ledger.records import EffectRecord, Event, ItemRecord, RunRecord

T = TypeVar("T")
ALL = 2**62


class Tx:
    def __init__(self, connection: Connection, now: float) -> None:
        self.query = connection.query
        self.lock = connection.lock
        self._connection = connection
        self.now = now
        self.events: list[Event] = []
        self._runs: dict[str, tuple[RunRecord, str | None]] = {}

    def run(self, run_id: str) -> RunRecord:
        """The run's counters, locked. They are saved at the end if they changed."""
        if run_id not in self._runs:
            self.lock(f"run {run_id}")
            rows = self.query("SELECT data FROM toolsdk_runs WHERE id = ?", (run_id,))
            stored = rows[0][0] if rows else None
            self._runs[run_id] = _record(RunRecord, stored) if stored else RunRecord(run_id, created=self.now), stored
        return self._runs[run_id][0]

    def save_runs(self) -> None:
        for run, stored in self._runs.values():
            data = _dump(vars(run))
            if stored is None:
                self.query("INSERT INTO toolsdk_runs VALUES (?, ?, ?, 0)", (run.id, self.now, data))
            elif data != stored:
                sql = "UPDATE toolsdk_runs SET updated = ?, data = ?, pruned = 0 WHERE id = ?"
                self.query(sql, (self.now, data, run.id))
            self._runs[run.id] = run, data

    def leave_no_copy(self) -> None:
        self._connection.leave_no_copy()

    def emit(self, run_id: str, kind: str, tool: str | None, data: dict[str, Any]) -> int:
        """Append to the trace, and give the event's number. `data` must be JSON, and masked."""
        run = self.run(run_id)
        run.events += 1
        row = (run_id, run.events, self.now, kind, tool, _dump(data))
        self.query("INSERT INTO toolsdk_events VALUES (?, ?, ?, ?, ?, ?)", row)
        self.events.append(Event(run_id, run.events, self.now, kind, tool, data))
        return run.events

    def trace(self, run_id: str, after: int, limit: int) -> list[Event]:
        sql = "SELECT seq, at, kind, tool, data FROM toolsdk_events WHERE run_id = ? AND seq > ? ORDER BY seq LIMIT ?"
        rows = self.query(sql, (run_id, after, limit))
        return [Event(run_id, seq, at, kind, tool, _load(data)) for seq, at, kind, tool, data in rows]

    def memo(self, run_id: str, name: str) -> Any:
        """A memo is what a run remembers under a name, found by index however long the run is."""
        rows = self.query("SELECT data FROM toolsdk_memos WHERE run_id = ? AND name = ?", (run_id, name))
        return _load(rows[0][0]) if rows else None

    def remember(self, run_id: str, name: str, data: Any) -> None:
        self.query(
            "INSERT INTO toolsdk_memos VALUES (?, ?, ?) ON CONFLICT (run_id, name) DO UPDATE SET data = excluded.data",
            (run_id, name, _dump(data)),
        )

    def remember_once(self, run_id: str, name: str, data: Any = 1) -> bool:
        """Whether the memo is new. An old one stays as it is."""
        sql = "INSERT INTO toolsdk_memos VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        return bool(self._connection.change(sql, (run_id, name, _dump(data))))

    def memos_around(self, run_id: str, prefix: str, rest: str, limit: int) -> list[Any]:
        """The memos under `prefix` whose names sort nearest to `prefix + rest`, up to `limit` on each side."""
        sql = "SELECT data FROM toolsdk_memos WHERE run_id = ? AND name >= ? AND name < ? ORDER BY name {} LIMIT ?"
        rows = self.query(sql.format("ASC"), (run_id, prefix + rest, prefix + "\x7f", limit))
        rows += self.query(sql.format("DESC"), (run_id, prefix, prefix + rest, limit))
        return [_load(data) for (data,) in rows]

    def effect(self, effect_id: str) -> EffectRecord | None:
        while found := self._effects("id = ?", (effect_id,)):
            if found[0].run_id in self._runs:
                return found[0]
            self.run(found[0].run_id)
        return None

    def effects_in_slot(self, slot: str, limit: int) -> list[EffectRecord]:
        """The newest ones, and behind them the newest that is done, however many were undone since."""
        found = self._effects("slot = ? ORDER BY position DESC LIMIT ?", (slot, limit))
        if len(found) == limit and all(effect.state != "done" for effect in found):
            found += self._effects("slot = ? AND state = 'done' ORDER BY position DESC LIMIT 1", (slot,))
        unlocked = {effect.run_id for effect in found} - self._runs.keys()
        for run_id in sorted(unlocked):
            self.run(run_id)
        return self.effects_in_slot(slot, limit) if unlocked else found

    def effects_in(self, states: Sequence[str], run_id: str | None, limit: int = ALL) -> list[EffectRecord]:
        """Newest first. Their runs are not locked."""
        where, values = _within("state", states, run_id)
        return self._effects(f"{where} ORDER BY position DESC LIMIT ?", (*values, limit))

    def latest_effects(self, states: Sequence[str], run_id: str, limit: int) -> list[EffectRecord]:
        """Newest first. One state at a time, so that the index gives the order and a long run costs no more."""
        found = [effect for state in states for effect in self.effects_in([state], run_id, limit)]
        return sorted(found, key=lambda effect: -effect.position)[:limit]

    def doubtful_effects(self, run_id: str, tool: str, process: str, limit: int) -> list[EffectRecord]:
        """The tool's effects that are unknown, or claimed by another process, which may have crashed."""
        where = "state IN ('running', 'unknown') AND run_id = ? AND tool = ? AND process <> ?"
        return self._effects(f"{where} LIMIT ?", (run_id, tool, process, limit))

    def save_effect(self, effect: EffectRecord) -> None:
        columns = (effect.id, effect.run_id, effect.slot, effect.state, effect.position, int(effect.keyed), effect.tool)
        self.query(
            """INSERT INTO toolsdk_effects VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (id) DO UPDATE SET
            run_id = excluded.run_id, slot = excluded.slot, state = excluded.state, position = excluded.position,
            keyed = excluded.keyed, process = excluded.process, data = excluded.data""",
            (*columns, effect.process, _dump(vars(effect))),
        )

    def renew(self, effect_ids: Sequence[str], lease: float, skip_locked: str) -> None:
        """Leases have a column of their own, so one statement renews hundreds and waits for no run's lock."""
        for start in range(0, len(effect_ids), 500):
            where, values = _within("id", effect_ids[start : start + 500], None)
            chosen = f"SELECT id FROM toolsdk_effects WHERE {where} {skip_locked}"
            self.query(
                f"UPDATE toolsdk_effects SET renewed_until = ? WHERE id IN ({chosen})", (self.now + lease, *values)
            )

    def item(self, item_id: str) -> ItemRecord | None:
        while found := self._items("id = ?", (item_id,)):
            if found[0].run_id in self._runs:
                return found[0]
            self.run(found[0].run_id)
        return None

    def items_in_slot(self, run_id: str, slot: str, limit: int) -> list[ItemRecord]:
        """Newest first."""
        return self._items("run_id = ? AND slot = ? ORDER BY position DESC LIMIT ?", (run_id, slot, limit))

    def waiting_in_slot(self, slot: str) -> list[ItemRecord]:
        """In all runs. They are not locked."""
        return self._items("status = 'waiting' AND slot = ?", (slot,))

    def items_in(self, statuses: Sequence[str], run_id: str | None) -> list[ItemRecord]:
        """Oldest first. Their runs are not locked."""
        return sorted(self._items(*_within("status", statuses, run_id)), key=lambda item: (item.created, item.position))

    def items_of(self, run_id: str) -> list[ItemRecord]:
        """Oldest first."""
        return self._items("run_id = ? ORDER BY position", (run_id,))

    def save_item(self, item: ItemRecord) -> None:
        self.query(
            """INSERT INTO toolsdk_inbox VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (id) DO UPDATE SET status = excluded.status, data = excluded.data""",
            (item.id, item.run_id, item.slot, item.status, item.position, _dump(vars(item))),
        )

    def _effects(self, where: str, values: Sequence[Any]) -> list[EffectRecord]:
        found = []
        for data, renewed_until in self.query(f"SELECT data, renewed_until FROM toolsdk_effects WHERE {where}", values):
            found.append(effect := _record(EffectRecord, data))
            effect.lease_until = max(effect.lease_until, renewed_until)
        return found

    def _items(self, where: str, values: Sequence[Any]) -> list[ItemRecord]:
        return [
            _record(ItemRecord, data) for (data,) in self.query(f"SELECT data FROM toolsdk_inbox WHERE {where}", values)
        ]


def _within(column: str, values: Sequence[str], run_id: str | None) -> tuple[str, Sequence[Any]]:
    where = f"{column} IN ({', '.join('?' * len(values))})"
    return (where, values) if run_id is None else (f"{where} AND run_id = ?", (*values, run_id))


def _dump(data: Any) -> str:
    try:
        return to_json(data).decode("ascii")
    except ValueError:  # Too deep, or not ASCII, which every database encoding takes once it is escaped.
        return json.dumps(data, separators=(",", ":"))


def _record(kind: Callable[..., T], text: str) -> T:
    try:
        return kind(**_load(text))
    except TypeError as error:
        raise LedgerError(f"The ledger is corrupt: one of its records has the wrong fields ({error}).") from error


def _load(text: str) -> Any:
    try:
        return from_json(text)
    except (ValueError, TypeError):
        pass
    try:
        return json.loads(text)
    except (ValueError, TypeError) as error:
        raise LedgerError(f"The ledger is corrupt: one of its records is not JSON ({error}).") from error
