"""The ledger in PostgreSQL, shared by many hosts."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

from toolsdk._data.secrets import mask_text
from toolsdk._errors import LedgerError
from toolsdk._ledger.database import PATIENCE, Connection, Mode

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import ConnectionPool, PoolTimeout
except ImportError as missing:
    raise LedgerError("A PostgreSQL ledger needs the extra: install toolsdk[postgres].") from missing

T = TypeVar("T")
_POOL_SIZE = 8
# Unless the URL says otherwise. Without them, a call waits for hours on a server that has vanished from the network.
_NETWORK = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
# A pooler in transaction mode gives each transaction another session, which lacks the statements prepared before.
_SESSION = {"autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"}
# The timeouts free a run whose host vanished in the middle of a transaction.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '{:g}s';
    SET LOCAL idle_in_transaction_session_timeout = '60s';
"""
_WAIT_FOR_DISK = """
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
"""
_DO_NOT_WAIT = "SET LOCAL synchronous_commit = off;"
_NOW = "SELECT extract(epoch FROM clock_timestamp())::float8"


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
                with pool.connection() as connection:
                    transaction = _Transaction(connection, mode, locks)
                    return work(transaction)
            except _WouldDeadlock:
                continue
            except psycopg.Error as error:
                # After a restart all of the pool's connections are dead, and after a failover all are read-only.
                lost = isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08")[:2] in ("08", "57")
                if pool is not None and (lost or isinstance(error, psycopg.errors.ReadOnlySqlTransaction)):
                    self._discard(pool)
                # Work that has begun is not done again: its commit may have gone through unanswered.
                if not (lost and reconnects and pool is not None and transaction is None):
                    cause = mask_text(" ".join(str(error).split()))
                    raise LedgerError(f"The ledger at {self.name} cannot be used: {cause}.") from error
                reconnects = 0 if isinstance(error, PoolTimeout | _NoAnswer) else reconnects - 1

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
                    connection_class=_Impatient,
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


class _NoAnswer(psycopg.OperationalError):
    pass


class _Impatient(psycopg.Connection[Any]):
    """Behind a proxy that has stalled the socket stays healthy, so only the client can give a statement up."""

    def wait(self, gen: Generator[Any, Any, T], *given: Any, **options: Any) -> T:
        return super().wait(self._with_deadline(gen), *given, **options)

    def _with_deadline(self, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """The driver resumes this several times a second, also when the socket has nothing."""
        limit = PATIENCE + 5  # The server itself ends a wait for a lock, and says so.
        deadline, ready = time.monotonic() + limit, None
        while True:
            try:
                wanted = exchange.send(ready)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            if time.monotonic() > deadline:
                self.pgconn.finish()
                raise _NoAnswer(f"the server gave no answer for {limit:g} seconds")
            ready = yield wanted


class _WouldDeadlock(Exception):
    """Begin again, and take the locks that are now known in their order."""


class _Transaction:
    def __init__(self, connection: psycopg.Connection[Any], mode: Mode, locks: set[str]) -> None:
        self._connection, self._wanted = connection, locks
        self._held: set[str] = set()
        durability = _WAIT_FOR_DISK if mode == "durable" else _DO_NOT_WAIT
        cursor = connection.execute(_BEGIN.format(PATIENCE) + durability + _NOW)
        while cursor.nextset():
            pass
        self._now: float = cursor.fetchall()[0][0]
        for name in sorted(locks):
            self.lock(name)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        cursor = self._connection.execute(sql.replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.description else []

    def change(self, sql: str, parameters: Sequence[Any]) -> int:
        return self._connection.execute(sql.replace("?", "%s"), parameters).rowcount

    def leave_no_copy(self) -> None:
        """The server's own vacuum removes old rows."""

    def lock(self, name: str) -> None:
        """It waits for locks only in the order of their names, so two transactions never wait for each other."""
        if name in self._held:
            return
        self._wanted.add(name)
        if name > max(self._held, default=""):
            self.query("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (f"toolsdk {name}",))
        elif not self.query("SELECT pg_try_advisory_xact_lock(hashtextextended(?, 0))", (f"toolsdk {name}",))[0][0]:
            raise _WouldDeadlock
        self._held.add(name)

    def now(self) -> float:
        return self._now

    def has_table(self, name: str) -> bool:
        # A query on the catalogue sees a table that was made while this transaction waited for its lock.
        sql = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
        return bool(self.query(sql, (name,)))


def _close(pools: dict[int, ConnectionPool[Any]]) -> None:
    if pool := pools.pop(os.getpid(), None):
        with contextlib.suppress(RuntimeError):  # The collector may call this on a thread that the pool would join.
            pool.close(timeout=1)
