"""Work on the ledger as a whole, which belongs to no one run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from toolsdk._drivers.steps import Steps, Uninterrupted
from toolsdk._ledger import effects, items
from toolsdk._ledger.database import Mode
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.states import CLAIMED
from toolsdk._ledger.transaction import Tx

T = TypeVar("T")


def on_ledger(ledger: Ledger, work: Callable[[Tx], T], mode: Mode = "durable") -> Steps[T]:
    result: T = yield Uninterrupted(partial(ledger.transact, work, mode), ledger.in_thread)
    return result


def lapse_what_is_due(ledger: Ledger) -> Steps[None]:
    """Claims that have gone silent, and requests that have waited too long. It takes no lock if there are none."""
    if (yield from on_ledger(ledger, _is_any_due, "read")):
        yield from on_ledger(ledger, lambda tx: effects.lapse_all(tx, None))
        yield from on_ledger(ledger, lambda tx: items.lapse_all(tx, None))


def _is_any_due(tx: Tx) -> bool:
    return any(effects.is_silent(tx, each) for each in tx.effects_in(CLAIMED, None)) or bool(tx.overdue_items())
