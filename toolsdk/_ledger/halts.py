"""The switch that stops new writes in every process, and the record of who has worked it."""

from __future__ import annotations

from typing import NamedTuple

from toolsdk._ledger.records import place_at
from toolsdk._ledger.stored import dump, load
from toolsdk._ledger.transaction import Tx

_STANDING = "SELECT place, data FROM toolsdk_halts WHERE stands = 1 ORDER BY place"


class Halt(NamedTuple):
    """It is stored as a list, so a new field goes at the end, with a default."""

    tool: str | None
    """None stands for all."""
    by: str
    reason: str
    time: float
    released_by: str | None = None
    released: float | None = None


def ask_ahead(tx: Tx) -> None:
    """So that the next `standing` costs no round trip."""
    tx.ask_ahead(_STANDING)


def standing(tx: Tx) -> list[Halt]:
    return [Halt(*load(data)) for _, data in tx.fetch(_STANDING)]


def on(tool: str, halts: list[Halt]) -> Halt | None:
    return next((halt for halt in halts if halt.tool in (None, tool)), None)


def history(tx: Tx, limit: int) -> list[Halt]:
    """Newest first."""
    rows = tx.query("SELECT data FROM toolsdk_halts ORDER BY place DESC LIMIT ?", (limit,))
    return [Halt(*load(data)) for (data,) in rows]


def add(tx: Tx, tool: str | None, by: str, reason: str) -> None:
    """A halt that already stands keeps its author and its reason."""
    tx.lock("halts")
    if all(halt.tool != tool for halt in standing(tx)):
        tx.write("INSERT INTO toolsdk_halts VALUES (?, 1, ?)", (place_at(tx.now), dump(Halt(tool, by, reason, tx.now))))


def release(tx: Tx, tool: str | None, by: str) -> None:
    """The halt of all writes and that of one tool are separate, so ending one never ends the other."""
    tx.lock("halts")
    for place, data in tx.fetch(_STANDING):
        if (halt := Halt(*load(data))).tool == tool:
            released = dump(halt._replace(released_by=by, released=tx.now))
            tx.write("UPDATE toolsdk_halts SET stands = 0, data = ? WHERE place = ?", (released, place))
