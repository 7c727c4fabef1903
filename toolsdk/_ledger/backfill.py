"""The part of a migration that SQL cannot do on both databases: the work on the records' JSON.

It works on stored names and not on the record classes, so that it stays right when those change.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from toolsdk._ledger.database import Connection
from toolsdk._ledger.records import place_at
from toolsdk._ledger.stored import dump, load

_EFFECTS = """SELECT effects.id, effects.data, events.at, events.data FROM toolsdk_effects AS effects
    LEFT JOIN toolsdk_events AS events ON events.run_id = effects.run_id AND events.seq = effects.position
    WHERE effects.id > ? ORDER BY effects.id LIMIT 200"""
_ITEMS = "SELECT id, data FROM toolsdk_inbox WHERE id > ? ORDER BY id LIMIT 200"
_RUNS = "SELECT id, data FROM toolsdk_runs WHERE id > ? ORDER BY id LIMIT 200"
_LOOP_COUNTERS = ("open_items", "era", "idle", "idle_since_nudge", "idle_reply", "barred")


def fill_format_2(connection: Connection) -> None:
    """Format 1 has the time of a claim, and its approver, only in the trace. A prune may have removed that."""
    for effect_id, data, claimed_at, claim in _rows(connection, _EFFECTS):
        effect, by = load(data), load(claim).get("by") if claim else None
        claimed_at = effect["first_claimed"] if claimed_at is None else claimed_at
        place = place_at(claimed_at, effect["position"])
        effect |= {"place": place, "claimed_at": claimed_at, "approved_by": [by] if by else []}
        values = place, "settle" if effect["state"] == "unknown" else None, dump(effect), effect_id
        connection.send("UPDATE toolsdk_effects SET place = ?, chore = ?, data = ? WHERE id = ?", values)
    for item_id, data in _rows(connection, _ITEMS):
        item = load(data)
        place, is_approved = place_at(item["created"], item["position"]), item["status"] in ("approved", "used")
        item |= {"place": place, "approved_by": [item["by"]] if is_approved and item["by"] else []}
        values = place, item["kind"], dump(item), item_id
        connection.send("UPDATE toolsdk_inbox SET place = ?, kind = ?, data = ? WHERE id = ?", values)
    for run_id, data in _rows(connection, _RUNS):  # Format 2 keeps a window of calls in their place.
        run = {name: value for name, value in load(data).items() if name not in _LOOP_COUNTERS}
        connection.send("UPDATE toolsdk_runs SET data = ? WHERE id = ?", (dump(run), run_id))


def _rows(connection: Connection, sql: str) -> Iterator[tuple[Any, ...]]:
    last = ""
    while page := connection.query(sql, (last,)):
        yield from page
        last = page[-1][0]
