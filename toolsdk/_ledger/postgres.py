"""The ledger in PostgreSQL, shared by many hosts."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

from toolsdk._data.secrets import mask_text
from toolsdk._errors import LedgerError
from toolsdk._ledger.database import PATIENCE, Connection, Mode, Rows

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import ConnectionPool, PoolTimeout

    from toolsdk._ledger.pipeline import NoAnswer, exchange
except ImportError as missing:
    raise LedgerError("A PostgreSQL ledger needs the extra: install toolsdk[postgres].") from missing

T = TypeVar("T")
_POOL_SIZE = 8
# Unless the URL says otherwise. Without them, a call waits for hours on a server that has vanished from the network.
_NETWORK = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
# A pooler in transaction mode gives each transaction another session, which lacks the statements prepared before.
_SESSION = {"autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"}
# The timeouts free a run whose host vanished in the middle of a transaction. A server that waits for more than its
# own disk, such as a standby, goes on doing so.
_SETTINGS = """
    SELECT extract(epoch FROM clock_timestamp())::float8,
        set_config('lock_timeout', '{patience:g}s', true),
        set_config('idle_in_transaction_session_timeout', '60s', true),
        set_config('synchronous_commit', {commit}, true)
"""
_WAIT_FOR_DISK = "coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')"


class Postgres:
    dialect = MappingProxyType({"byte_order": 'COLLATE "C"', "clustered": "", "skip_locked": "FOR UPDATE SKIP LOCKED"})

    def __init__(self, url: str) -> None:
        self.name = mask_text(url)
        self._url = url
        self._pools: dict[int, ConnectionPool[Any]] = {}
        """By process: a forked child leaves its parent's sockets alone."""
        self._locks: dict[int, threading.RLock] = {}
        weakref.finalize(self, _close, self._pools)

    def transact(self, work: Callable[[Connection], T], mode: Mode) -> T:
        locks: set[str] = set()
        reconnects = 2
        while True:
            pool = transaction = None
            try:
                pool = self._pool()
                # `pool.connection()` is a generator. If a signal handler's exception abandons it, the collector may
                # finish it while this thread holds one of the pool's locks, and the thread then waits for itself.
                connection = pool.getconn()
                try:
                    with connection:
                        transaction = _Transaction(connection, mode, locks)
                        return transaction.carry_out(work)
                finally:
                    pool.putconn(connection)
            except _WouldDeadlock:
                continue
            except psycopg.Error as error:
                # After a restart all of the pool's connections are dead, and after a failover all are read-only.
                lost = isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08")[:2] in ("08", "57")
                if pool is not None and (lost or isinstance(error, psycopg.errors.ReadOnlySqlTransaction)):
                    self._discard(pool)
                # Work that has begun is not done again: its commit may have gone through unanswered.
                has_begun = transaction is not None and transaction.has_begun
                if not (lost and reconnects and pool is not None) or has_begun:
                    cause = mask_text(" ".join(str(error).split()))
                    raise LedgerError(f"The ledger at {self.name} cannot be used: {cause}.") from error
                reconnects = 0 if isinstance(error, PoolTimeout | NoAnswer) else reconnects - 1

    def close(self) -> None:
        _close(self._pools)

    def _pool(self) -> ConnectionPool[Any]:
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.RLock()):
            if pid not in self._pools:
                options: dict[str, Any] = {**_NETWORK, **conninfo_to_dict(self._url), **_SESSION}
                # A pool would wait out its timeout and hide why it cannot connect.
                psycopg.connect(self._url, **options).close()
                self._pools[pid] = ConnectionPool(
                    self._url,
                    min_size=1,
                    max_size=_POOL_SIZE,
                    timeout=PATIENCE,
                    kwargs=options,
                    open=True,
                )
            return self._pools[pid]

    def _discard(self, pool: ConnectionPool[Any]) -> None:
        with self._locks[os.getpid()]:
            if self._pools.get(os.getpid()) is pool:
                _close(self._pools)


class _WouldDeadlock(Exception):
    """Begin again, and take the locks that are now known in their order."""


class _Transaction:
    """Statements wait until an answer is needed, and then go out together in one pipeline.

    Round trips are most of what a call costs. The statements stay separate, so a load that follows a lock sees all that
    was committed before the lock.
    """

    def __init__(self, connection: psycopg.Connection[Any], mode: Mode, locks: set[str]) -> None:
        self._connection, self._wanted, self._writes = connection, locks, mode != "read"
        self._settings = _SETTINGS.format(patience=PATIENCE, commit=_WAIT_FOR_DISK if mode == "durable" else "'off'")
        self._held: set[str] = set()
        self._unsent: list[tuple[str, Sequence[Any], Callable[[Rows], object] | None]] = []
        self._now = 0.0
        self.has_begun = False

    def carry_out(self, work: Callable[[Connection], T]) -> T:
        try:
            for name in sorted(self._wanted):
                self.lock(name)
            result = work(self)
            if self._writes:
                self.now()  # If nothing has been sent yet, a dead connection is found while it is safe to try again.
                self.await_answers()
        except BaseException:
            if self._writes and self.has_begun and not self._connection.closed:
                exchange(self._connection, [("ROLLBACK", ())], PATIENCE)  # The pool's own would wait for ever.
            raise
        if self._writes:
            self.query("COMMIT")
        return result

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        rows: Rows = []
        self.send(sql, parameters, rows.extend)
        self._send_all()
        return rows

    def send(self, sql: str, parameters: Sequence[Any] = (), then: Callable[[Rows], object] | None = None) -> None:
        self._unsent.append((sql, parameters, then))

    def await_answers(self) -> None:
        if any(then is not None for _, _, then in self._unsent):
            self._send_all()

    def leave_no_copy(self) -> None:
        """The server's own vacuum removes old rows."""

    def lock(self, name: str) -> None:
        """It waits for locks only in the order of their names, so two transactions never wait for each other."""
        if name in self._held:
            return
        self._wanted.add(name)
        if name > max(self._held, default=""):
            self.send("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (f"toolsdk {name}",))
        elif not self.query("SELECT pg_try_advisory_xact_lock(hashtextextended(?, 0))", (f"toolsdk {name}",))[0][0]:
            raise _WouldDeadlock
        self._held.add(name)

    def now(self) -> float:
        if not self.has_begun:
            self._send_all()
        return self._now

    def has_table(self, name: str) -> bool:
        # A query on the catalogue sees a table that was made while this transaction waited for its lock.
        sql = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
        return bool(self.query(sql, (name,)))

    def _send_all(self) -> None:
        """A read opens no transaction, which would take a trip to end, so each of its trips has the settings."""
        statements, self._unsent = self._unsent, []
        if not (self._writes and self.has_begun):
            statements.insert(0, (self._settings, (), None if self.has_begun else self._note_time))
        if self._writes and not self.has_begun:
            statements.insert(0, ("BEGIN ISOLATION LEVEL READ COMMITTED", (), None))
        # The server itself ends a wait for a lock, and says so.
        answers = exchange(self._connection, [statement[:2] for statement in statements], PATIENCE + 5)
        for (_, _, then), rows in zip(statements, answers, strict=True):
            if then is not None:
                then(rows)

    def _note_time(self, rows: Rows) -> None:
        self._now, self.has_begun = rows[0][0], True


def _close(pools: dict[int, ConnectionPool[Any]]) -> None:
    if pool := pools.pop(os.getpid(), None):
        with contextlib.suppress(RuntimeError):  # The collector may call this on a thread that the pool would join.
            pool.close(timeout=1)
