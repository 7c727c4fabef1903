"""What calls have used of each `Limit`, over all runs.

An allowance is one limit's room for one customer, or for whatever else its `by` names. Each use of it is a row that
lapses. Their total is kept beside them, so that a busy allowance costs no more to check than an idle one. Both change
only under the allowance's lock.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from decimal import Context, Decimal
from functools import reduce
from typing import Any, NamedTuple

from toolsdk._ledger.transaction import Tx

MONEY = Context(prec=200)  # The application's own decimal context must not round a sum.
_USED = "SELECT used FROM toolsdk_allowances WHERE id = ?"
_GONE = "FROM toolsdk_uses WHERE allowance = ? AND lapses <= ?"
_HELD = "FROM toolsdk_uses WHERE allowance = ? AND holder = ?"


class Use(NamedTuple):
    """It is stored as a list, so a new field goes at the end, with a default."""

    allowance: str
    amount: str
    seconds: float


def lock(tx: Tx, allowances: Iterable[str]) -> None:
    for allowance in sorted(allowances):
        tx.lock(f"limit {allowance}")


def used(tx: Tx, allowance: str) -> Decimal:
    """What is in use now."""
    return _remove(tx, allowance, _GONE, tx.now)


def take(tx: Tx, holder: str, uses: Iterable[Sequence[Any]]) -> None:
    """A holder that takes again, as a write that is sent again does, counts once and from now."""
    for allowance, amount, seconds in sorted(map(Use._make, uses)):
        total = _remove(tx, allowance, _HELD, holder)
        tx.write("INSERT INTO toolsdk_uses VALUES (?, ?, ?, ?)", (allowance, holder, amount, tx.now + seconds))
        _set_total(tx, allowance, MONEY.add(total, Decimal(amount)))


def free(tx: Tx, holder: str, uses: Iterable[Sequence[Any]]) -> None:
    for use in sorted(map(Use._make, uses)):
        _remove(tx, use.allowance, _HELD, holder)


def seconds_until_freed(tx: Tx, allowance: str, amount: Decimal) -> float | None:
    """When so much will have lapsed. None if not that much is in use."""
    sql, most = "SELECT amount, lapses FROM toolsdk_uses WHERE allowance = ? ORDER BY lapses LIMIT ?", 64
    while True:
        lacking, rows = amount, tx.query(sql, (allowance, most))
        for freed, lapses in rows:
            if (lacking := MONEY.subtract(lacking, Decimal(freed))) <= 0:
                return float(max(lapses - tx.now, 0))
        if len(rows) < most:
            return None
        most *= 8


def with_lapsed_uses(tx: Tx) -> list[str]:
    return [each for (each,) in tx.query("SELECT DISTINCT allowance FROM toolsdk_uses WHERE lapses <= ?", (tx.now,))]


def _remove(tx: Tx, allowance: str, which: str, value: Any) -> Decimal:
    """Remove these uses, and give the total of the rest."""
    lock(tx, [allowance])
    tx.ask_ahead(_USED, allowance)
    removed = [Decimal(amount) for (amount,) in tx.fetch(f"SELECT amount {which}", allowance, value)]
    total = reduce(MONEY.subtract, removed, next((Decimal(each) for (each,) in tx.fetch(_USED, allowance)), Decimal(0)))
    if removed:
        tx.write(f"DELETE {which}", (allowance, value))
        _set_total(tx, allowance, total)
    return total


def _set_total(tx: Tx, allowance: str, total: Decimal) -> None:
    if total:
        sql = "INSERT INTO toolsdk_allowances VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET used = excluded.used"
        tx.write(sql, (allowance, str(total)))
    else:
        tx.write("DELETE FROM toolsdk_allowances WHERE id = ?", (allowance,))
