"""The ledger's format: the steps that build it, and the check on opening one.

A released step is never edited. A change of format is a new step, and the format version is their number.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from toolsdk._errors import LedgerError
from toolsdk._ledger.backfill import fill_format_2
from toolsdk._ledger.database import Connection, Database, Rows
from toolsdk._ledger.records import new_id

_STAMP = "SELECT * FROM toolsdk_format"

MIGRATIONS: list[list[str | Callable[[Connection], None]]] = [
    [
        """CREATE TABLE toolsdk_runs (
            id TEXT PRIMARY KEY, updated DOUBLE PRECISION NOT NULL, data TEXT NOT NULL) {clustered}""",
        """CREATE TABLE toolsdk_events (
            run_id TEXT NOT NULL, seq BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL,
            kind TEXT NOT NULL, tool TEXT, data TEXT NOT NULL, PRIMARY KEY (run_id, seq)) {clustered}""",
        """CREATE TABLE toolsdk_memos (
            run_id TEXT NOT NULL, name TEXT {byte_order} NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (run_id, name)) {clustered}""",
        """CREATE TABLE toolsdk_effects (
            id TEXT PRIMARY KEY, run_id TEXT NOT NULL, slot TEXT NOT NULL, state TEXT NOT NULL,
            position BIGINT NOT NULL, keyed INTEGER NOT NULL, tool TEXT NOT NULL, process TEXT NOT NULL,
            data TEXT NOT NULL)""",
        "CREATE INDEX toolsdk_effects_by_slot ON toolsdk_effects (slot, position)",
        "CREATE INDEX toolsdk_effects_by_state ON toolsdk_effects (state, run_id, position)",
        """CREATE TABLE toolsdk_inbox (
            id TEXT PRIMARY KEY, run_id TEXT NOT NULL, slot TEXT NOT NULL, status TEXT NOT NULL,
            position BIGINT NOT NULL, data TEXT NOT NULL)""",
        "CREATE INDEX toolsdk_inbox_by_slot ON toolsdk_inbox (run_id, slot, position)",
        "CREATE INDEX toolsdk_inbox_by_status ON toolsdk_inbox (status, run_id)",
    ],
    [
        "ALTER TABLE toolsdk_format ADD COLUMN id TEXT",
        "UPDATE toolsdk_format SET id = '{new_id}'",
        "ALTER TABLE toolsdk_runs ADD COLUMN pruned INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE toolsdk_effects ADD COLUMN renewed_until DOUBLE PRECISION NOT NULL DEFAULT 0",
        "CREATE INDEX toolsdk_inbox_waiting ON toolsdk_inbox (slot) WHERE status = 'waiting'",
        "ALTER TABLE toolsdk_runs ADD COLUMN tenant TEXT",
        "ALTER TABLE toolsdk_effects ADD COLUMN tenant TEXT",
        "ALTER TABLE toolsdk_effects ADD COLUMN place TEXT {byte_order} NOT NULL DEFAULT ''",
        "ALTER TABLE toolsdk_effects ADD COLUMN chore TEXT",
        "ALTER TABLE toolsdk_inbox ADD COLUMN tenant TEXT",
        "ALTER TABLE toolsdk_inbox ADD COLUMN place TEXT {byte_order} NOT NULL DEFAULT ''",
        "ALTER TABLE toolsdk_inbox ADD COLUMN kind TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE toolsdk_inbox ADD COLUMN lapses DOUBLE PRECISION",
        "ALTER TABLE toolsdk_inbox ADD COLUMN notice_due DOUBLE PRECISION",
        fill_format_2,
        "CREATE INDEX toolsdk_runs_by_time ON toolsdk_runs (updated, id) WHERE pruned = 0",
        "CREATE INDEX toolsdk_runs_by_tenant ON toolsdk_runs (tenant, pruned, updated, id) WHERE tenant IS NOT NULL",
        "CREATE INDEX toolsdk_effects_by_place ON toolsdk_effects (place)",
        "CREATE INDEX toolsdk_effects_by_tool ON toolsdk_effects (tool, place)",
        "CREATE INDEX toolsdk_effects_by_tenant ON toolsdk_effects (tenant, place) WHERE tenant IS NOT NULL",
        "CREATE INDEX toolsdk_effects_by_both ON toolsdk_effects (tenant, tool, place) WHERE tenant IS NOT NULL",
        "CREATE INDEX toolsdk_effects_by_chore ON toolsdk_effects (chore, tool) WHERE chore IS NOT NULL",
        "CREATE INDEX toolsdk_inbox_by_place ON toolsdk_inbox (status, place)",
        "CREATE INDEX toolsdk_inbox_by_kind ON toolsdk_inbox (status, kind, place)",
        "CREATE INDEX toolsdk_inbox_by_tenant ON toolsdk_inbox (status, tenant, place) WHERE tenant IS NOT NULL",
        "CREATE INDEX toolsdk_inbox_by_both ON toolsdk_inbox (status, tenant, kind, place) WHERE tenant IS NOT NULL",
        "CREATE INDEX toolsdk_inbox_by_lapse ON toolsdk_inbox (status, lapses) WHERE lapses IS NOT NULL",
        "CREATE INDEX toolsdk_inbox_by_notice ON toolsdk_inbox (notice_due) WHERE notice_due IS NOT NULL",
        """CREATE TABLE toolsdk_halts (
            place TEXT {byte_order} PRIMARY KEY, stands INTEGER NOT NULL, data TEXT NOT NULL)""",
        "CREATE INDEX toolsdk_halts_standing ON toolsdk_halts (stands, place)",
        """CREATE TABLE toolsdk_outputs (
            run_id TEXT NOT NULL, name TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (run_id, name))""",
        "CREATE TABLE toolsdk_allowances (id TEXT PRIMARY KEY, used TEXT NOT NULL) {clustered}",
        """CREATE TABLE toolsdk_uses (
            allowance TEXT NOT NULL, holder TEXT NOT NULL, amount TEXT NOT NULL, lapses DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (allowance, holder)) {clustered}""",
        "CREATE INDEX toolsdk_uses_by_lapse ON toolsdk_uses (allowance, lapses)",
    ],
]


def prepare(database: Database, *, create: bool) -> tuple[Any, ...]:
    """Bring the ledger to this release's format, and give its stamp. Any number of processes may do so at once."""
    stamp = database.transact(lambda connection: _stamp(connection, database), "read")
    if stamp[0] == 0 and not create:
        raise LedgerError(f"{database.name} is not a toolsdk ledger.")
    if stamp[0] == len(MIGRATIONS):
        return stamp
    return database.transact(lambda connection: _migrate(connection, database), "durable")


def require_same(connection: Connection, database: Database, stamp: tuple[Any, ...]) -> None:
    """Since this process opened it, another may have migrated the ledger, or made a new one in its place."""

    def check(rows: Rows) -> None:
        if _supported(rows, database) != stamp:
            raise LedgerError(
                f"The ledger at {database.name} is not the one that this process opened, so it does not know of its "
                "writes. Put that one back, or restart the program if the change was meant."
            )

    connection.send(_STAMP, (), check)


def _stamp(connection: Connection, database: Database) -> tuple[Any, ...]:
    """The format's version, and then the ledger's own id."""
    return _supported(connection.query(_STAMP) if connection.has_table("toolsdk_format") else [], database)


def _supported(rows: Rows, database: Database) -> tuple[Any, ...]:
    stamp = rows[0] if rows else (0,)
    if stamp[0] > len(MIGRATIONS):
        raise LedgerError(
            f"The ledger at {database.name} has format {stamp[0]}, and this toolsdk reads up to {len(MIGRATIONS)}. "
            "Upgrade toolsdk."
        )
    return stamp


def _migrate(connection: Connection, database: Database) -> tuple[Any, ...]:
    connection.lock("format")
    version = _stamp(connection, database)[0]
    if version == 0:
        connection.query("CREATE TABLE toolsdk_format (version INTEGER NOT NULL)")
        connection.query("INSERT INTO toolsdk_format VALUES (0)")
    for statements in MIGRATIONS[version:]:
        for statement in statements:
            if callable(statement):
                statement(connection)
            else:
                connection.query(statement.format(**database.dialect, new_id=new_id()))
    connection.query("UPDATE toolsdk_format SET version = ?", (len(MIGRATIONS),))
    return _stamp(connection, database)
