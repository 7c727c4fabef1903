"""The ledger in a SQLite file, shared by the threads and processes of one host."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

from toolsdk._data.log import log
from toolsdk._errors import LedgerError
from toolsdk._ledger import file_locks
from toolsdk._ledger.database import PATIENCE, Connection, Mode, Rows

T = TypeVar("T")
MEMORY = ":memory:"
_OLDEST = (3, 24)  # The first with ON CONFLICT.
_POLL = 0.02  # SQLite's own wait for a lock grows to 100 ms between tries, and a busy neighbour then starves it.


class Sqlite:
    dialect = MappingProxyType({"byte_order": "", "clustered": "WITHOUT ROWID", "skip_locked": ""})

    def __init__(self, path: str, *, create: bool) -> None:
        self._connection: sqlite3.Connection | None = None
        self._hold: file_locks.Hold | None = None
        self._lock = threading.RLock()
        self._turnstile = threading.RLock()
        self._user: int | None = None
        """The thread that is in a transaction. A signal handler can come back in on it."""
        self._mode: Mode | None = None
        self._files: tuple[int, int, bool] | None = None
        self._log_holds_secret = False
        self.name = path if path == MEMORY else os.path.abspath(os.path.expanduser(path))
        self._log = f"{os.path.realpath(self.name)}-wal"
        if sqlite3.sqlite_version_info < _OLDEST:
            raise LedgerError(f"A ledger needs SQLite 3.24 or later, and this Python has {sqlite3.sqlite_version}.")
        if path != MEMORY and not os.path.exists(self.name):
            if not create:
                raise LedgerError(f"There is no ledger at {self.name}.")
            self._create()
        with _forking:
            _DATABASES.add(self)

    def transact(self, work: Callable[[Connection], T], mode: Mode) -> T:
        if self._user == threading.get_ident():
            raise LedgerError(f"The ledger at {self.name} is in use by the code that this signal handler interrupted.")
        deadline = time.monotonic() + PATIENCE
        # A signal handler may raise between any two calls, so the lock is taken inside the `try` that releases it.
        try:
            with self._turnstile:  # The next in line holds it, so a busy thread cannot take the lock back for ever.
                if not self._lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
                    raise LedgerError(f"The ledger at {self.name} is locked: it stayed busy for {PATIENCE:g} seconds.")
            try:
                self._user = threading.get_ident()
                return self._attempt_until(deadline, work, mode)
            finally:
                self._user = None
        finally:
            try:  # noqa: SIM105 (a handler could raise while `suppress` is entered)
                self._lock.release()
            except RuntimeError:
                pass

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        if self._connection is None:  # A new connection would be outside the transaction.
            raise sqlite3.OperationalError("the connection was closed")
        return self._connection.execute(sql, parameters).fetchall()

    def send(self, sql: str, parameters: Sequence[Any] = (), then: Callable[[Rows], object] | None = None) -> None:
        rows = self.query(sql, parameters)
        if then is not None:
            then(rows)

    def await_answers(self) -> None:
        """SQLite has answered each statement at once."""

    def leave_no_copy(self) -> None:
        self._log_holds_secret = True

    def lock(self, name: str) -> None:
        """A SQLite writer already has the whole file to itself."""

    def now(self) -> float:
        return time.time()

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)))

    def close(self) -> None:
        if self._user != threading.get_ident():  # Else a signal handler asks, and the transaction must be left to end.
            with self._lock:
                self._disconnect()

    def __del__(self) -> None:
        with file_locks.opening:
            self._hold = None
        if self._connection is not None:
            self._connection.close()

    def _create(self) -> None:
        try:
            Path(self.name).parent.mkdir(parents=True, exist_ok=True)
            # Whoever can write to it can approve. Closing a file that exists would drop this process's locks on it.
            with _forking, contextlib.suppress(FileExistsError):
                Path(self.name).touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise LedgerError(f"The ledger at {self.name} cannot be created: {error}.") from error
        log("Created a ledger at %s", self.name)

    def _attempt_until(self, deadline: float, work: Callable[[Connection], T], mode: Mode) -> T:
        while True:
            try:
                return self._attempt(work, mode)
            except (sqlite3.Error, OSError) as error:
                if _code(error).startswith("SQLITE_BUSY") and time.monotonic() < deadline:
                    time.sleep(0.001)  # Some locks, such as the one for the switch to WAL, are refused with no wait.
                    continue
                self._disconnect()  # A fresh connection sees a file that has been repaired or put back.
                raise LedgerError(f"The ledger at {self.name} cannot be used: {self._cause(error)}.") from error

    def _attempt(self, work: Callable[[Connection], T], mode: Mode) -> T:
        if mode != "read" and self._files is not None and self._files != self._identify_files():
            self._disconnect()  # SQLite would go on writing to files that were deleted, replaced or emptied.
        connection = self._connection or self._connect()
        if mode not in ("read", self._mode):
            self._prepare_to_write(connection, mode)
        try:
            if mode != "read":
                connection.execute("BEGIN IMMEDIATE")
            result = work(self)
            if self._files is None and self._hold is not None and (files := self._identify_files())[1]:
                self._hold.take()
                self._files = files
            connection.commit()
        finally:
            if connection.in_transaction:
                connection.rollback()
        if self._log_holds_secret and mode != "read":
            with contextlib.suppress(sqlite3.Error):  # While others read the log it stays, until the next write.
                self._log_holds_secret = bool(self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0])
        return result

    def _prepare_to_write(self, connection: sqlite3.Connection, mode: Mode) -> None:
        is_first, self._mode = self._mode is None, None
        if is_first:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            connection.execute("PRAGMA wal_autocheckpoint = 4000")  # Each checkpoint waits for the disk twice.
            connection.execute("PRAGMA fullfsync = ON")  # Without it, macOS leaves a commit in the drive's cache.
            connection.execute("PRAGMA secure_delete = ON").fetchall()
        connection.execute("PRAGMA synchronous = " + ("FULL" if mode == "durable" else "NORMAL"))
        self._mode = mode

    def _identify_files(self) -> tuple[int, int, bool]:
        """The inodes of the file and of its log, and whether the file is empty."""
        file, log_inode = os.stat(self.name), 0
        with contextlib.suppress(FileNotFoundError):
            log_inode = os.stat(self._log).st_ino
        return file.st_ino, log_inode, file.st_size == 0

    def _cause(self, error: Exception) -> str:
        if self.name != MEMORY and not os.path.exists(self.name):
            return "the file is no longer there, or cannot be reached"
        return f"{error} ({_code(error)}); the disk may be full" if "IOERR" in _code(error) else str(error)

    def _connect(self) -> sqlite3.Connection:
        # `mode=rw`: a ledger that has vanished must not come back empty, with every effect forgotten.
        uri = "file::memory:" if self.name == MEMORY else Path(self.name).as_uri() + "?mode=rw"
        self._hold = None if self.name == MEMORY else file_locks.hold_on(self.name)
        self._mode = self._files = None
        self._connection = sqlite3.connect(uri, timeout=_POLL, isolation_level=None, check_same_thread=False, uri=True)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None and self.name != MEMORY:
            connection, self._connection, self._files = self._connection, None, None
            with file_locks.opening:
                self._hold = None  # It goes first, or not even the last connection could fold the log into the file.
            with contextlib.suppress(sqlite3.Error):
                connection.close()


def _code(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")


# A connection that crosses a fork makes the child believe in locks that it does not hold, which can corrupt the
# file. So each is closed first, and both sides open their own.
_DATABASES: weakref.WeakSet[Sqlite] = weakref.WeakSet()
_forking = threading.RLock()
_paused: list[Sqlite] = []


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_DATABASES):
        database._turnstile.acquire()
        database._lock.acquire()
        _paused.append(database)
        database._disconnect()


def _after_fork() -> None:
    while _paused:
        database = _paused.pop()
        database._lock.release()
        database._turnstile.release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
