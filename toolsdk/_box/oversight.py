"""What the team does to a whole ledger: halt writes, read the audit, and forget a tenant or a run.

A toolbox and the command line share these, so they take a ledger.
"""

from __future__ import annotations

from datetime import UTC, date, datetime, time
from functools import partial

from toolsdk._checks import is_number, require, require_filters, require_name
from toolsdk._data.secrets import mask_text
from toolsdk._drivers.steps import Steps, Uninterrupted
from toolsdk._engine.audit import EffectInfo, info
from toolsdk._engine.upkeep import lapse_what_is_due, on_ledger
from toolsdk._ledger import halts, prune
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import first_place_at
from toolsdk._ledger.transaction import ALL, Tx


def halt(ledger: Ledger, by: str, reason: str, tool: str | None) -> Steps[None]:
    require_name(by)
    require_filters(None, tool=tool)
    require(isinstance(reason, str), f"`reason` is text for the model and the team to read, not {reason!r:.80}.")
    return on_ledger(ledger, lambda tx: halts.add(tx, tool, by, mask_text(reason)))


def release(ledger: Ledger, by: str, tool: str | None) -> Steps[None]:
    require_name(by)
    require_filters(None, tool=tool)
    return on_ledger(ledger, lambda tx: halts.release(tx, tool, by))


def has_written(ledger: Ledger, tool: str) -> Steps[bool]:
    return on_ledger(ledger, lambda tx: bool(tx.audit({"tool": tool}, "", None, 1)), "read")


def audit(
    ledger: Ledger,
    tenant: str | None,
    tool: str | None,
    since: float | date | None,
    limit: int | None,
    after: str | None,
) -> Steps[list[EffectInfo]]:
    require_filters(limit, tenant=tenant, tool=tool)
    start = "" if since is None else first_place_at(_seconds(since))

    def read(tx: Tx) -> list[EffectInfo]:
        return [info(each) for each in tx.audit({"tenant": tenant, "tool": tool}, start, after, limit or ALL)]

    yield from lapse_what_is_due(ledger)
    return (yield from on_ledger(ledger, read, "read"))


def forget(ledger: Ledger, tenant: str | None, run: str | None) -> Steps[list[str]]:
    require(tenant is not None or run is not None, "Say what to forget: a tenant, or a run's id.")
    require_filters(None, tenant=tenant, run=run)
    forgotten: list[str] = yield Uninterrupted(partial(prune.forget, ledger, tenant, run), ledger.in_thread)
    return forgotten


def _seconds(since: float | date) -> float:
    """A date begins at midnight UTC, as the audit shows its times. A datetime with no zone is local, as in Python."""
    if isinstance(since, date):
        return (since if isinstance(since, datetime) else datetime.combine(since, time(), UTC)).timestamp()
    require(is_number(since), f"`since` is a date, a datetime or seconds since 1970, not {since!r:.80}.")
    return since
