"""Open a ledger, and run transactions on it."""

from __future__ import annotations

import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from toolsdk._clock import SYSTEM_CLOCK, Clock
from toolsdk._data.secrets import mask_text
from toolsdk._errors import LedgerError
from toolsdk._ledger import location, schema
from toolsdk._ledger.backlog import Backlog
from toolsdk._ledger.database import Connection, Database, Mode
from toolsdk._ledger.leases import Keeper, disown
from toolsdk._ledger.notifier import Notifier
from toolsdk._ledger.records import Event, InboxItem
from toolsdk._ledger.sqlite import Sqlite
from toolsdk._ledger.transaction import Tx

T = TypeVar("T")
_PAGE = 1000
_THREADS = 8
_POSTGRES = r"postgres(ql)?://|\s*(\w+ *=.*\s)?(host|hostaddr|port|dbname|user|password|service) *="


class _Process:
    """What must not cross a fork: threads, and work that the parent will do."""

    def __init__(self, keeper: Keeper, notifier: Notifier | None) -> None:
        self.keeper, self.notifier, self.backlog = keeper, notifier, Backlog()
        self.threads = ThreadPoolExecutor(_THREADS, "toolsdk-ledger")


class Ledger:
    def __init__(
        self,
        where: str | os.PathLike[str] | None,
        *,
        create: bool = True,
        clock: Clock = SYSTEM_CLOCK,
        observe: Callable[[Event], object] | None = None,
        notify: Callable[[InboxItem], object] | None = None,
    ) -> None:
        self.clock = clock
        self.database = _open(where, create)
        self._observe, self._notify = observe, notify
        self._processes: dict[int, _Process] = {}
        self._outage: tuple[float, str] | None = None
        """When and why the latest transaction failed, if it did."""
        self._stamp = schema.prepare(self.database, create=create)

    @property
    def keeper(self) -> Keeper:
        return self._process().keeper

    @property
    def notifier(self) -> Notifier | None:
        return self._process().notifier

    def transact(self, work: Callable[[Tx], T], mode: Mode = "durable") -> T:
        """Run `work` atomically. It may be run again, so it changes nothing outside the ledger that would matter."""
        if backlog := self._process().backlog:
            queued = time.monotonic()
            backlog.catch_up(lambda: self._share_outage(queued))
        return self._transact(work, mode)

    def later(self, work: Callable[[Tx], object], then: Callable[[Tx], object] | None = None) -> None:
        """Do `work` as soon as the ledger is back, before anything else. `then` gets one try after it."""
        self._process().backlog.add(partial(self._transact, work), then and partial(self._transact, then))
        disown()  # Other toolboxes of this process do not see the backlog, only a claim that is still open.

    def in_thread(self, operation: Callable[[], T]) -> Future[T]:
        """For async callers. The threads are the ledger's own, so that slow tools cannot starve it of them."""
        future: Future[T] = Future()
        queued, once = time.monotonic(), threading.Lock()

        def run() -> None:
            if once.acquire(blocking=False):
                try:
                    self._share_outage(queued)
                    future.set_result(operation())
                except BaseException as error:
                    future.set_exception(error)

        try:
            self._process().threads.submit(run)
        except RuntimeError:  # The interpreter is ending, or no thread can start. The pool may have queued it anyway.
            run()
        return future

    def events(self, run_id: str) -> Iterator[Event]:
        """A run's trace, read a page at a time."""
        page: list[Event] = []
        while page := self.transact(lambda tx: tx.trace(run_id, page[-1].seq if page else 0, _PAGE), "read"):
            yield from page

    def close(self) -> None:
        """Record what is owed, and end the threads and connections. They come back if the ledger is used again."""
        process = self._process()
        process.backlog.close()
        if process.notifier is not None:
            process.notifier.close()
        process.keeper.rest()
        # The old pool's workers end once it is dropped. Its `shutdown` takes a lock, which a signal handler must not.
        process.threads = ThreadPoolExecutor(_THREADS, "toolsdk-ledger")
        self.database.close()

    def _transact(self, work: Callable[[Tx], T], mode: Mode = "durable") -> T:
        def within(connection: Connection) -> tuple[T, Tx]:
            if mode == "durable":
                schema.require_same(connection, self.database, self._stamp)
            tx = Tx(connection, self.clock, writes=mode != "read", notifies=self._notify is not None)
            result = work(tx)
            if mode != "read":
                tx.save_runs()
            return result, tx

        try:
            result, tx = self.database.transact(within, mode)
        except LedgerError as error:
            self._outage = time.monotonic(), str(error)
            raise
        if mode != "read":  # A read works while another process holds the lock.
            self._outage = None
        if tx.noticed and (notifier := self.notifier) is not None:
            notifier.send_soon(self.transact, tx.noticed)
        if self._observe is not None:
            for fields in tx.events:
                self._observe(Event(*fields))
        return result

    def _share_outage(self, queued: float) -> None:
        """Whoever has long stood in line behind a transaction that failed does not wait the same time again."""
        if (outage := self._outage) is not None and outage[0] > queued + 1:
            raise LedgerError(outage[1])

    def _renew(self, effect_ids: list[str], lease: float) -> None:
        self._transact(lambda tx: tx.renew(effect_ids, lease, self.database.dialect["skip_locked"]), "write")

    def _process(self) -> _Process:
        pid = os.getpid()
        if pid not in self._processes:
            ledger = weakref.proxy(self)  # Or the keeper's thread would keep a dropped toolbox's connections open.
            keeper = Keeper(lambda effect_ids, lease: ledger._renew(effect_ids, lease))
            weakref.finalize(self, keeper.release_all).atexit = False
            self._processes.setdefault(pid, _Process(keeper, Notifier(self._notify) if self._notify else None))
        return self._processes[pid]


def _open(where: str | os.PathLike[str] | None, create: bool) -> Database:
    if where is None and not (where := os.environ.get("TOOLSDK_LEDGER")):
        database = Sqlite(str(path := location.default_path()), create=create)
        location.keep_out_of_git(path)
        return database
    if re.match(_POSTGRES, where := os.fspath(where)):
        from toolsdk._ledger.postgres import Postgres

        return Postgres(where)
    if "://" in where or not where.strip():
        raise LedgerError(f"A ledger is a SQLite path, ':memory:' or a postgresql:// URL, not {mask_text(where)!r}.")
    return Sqlite(where, create=create)
