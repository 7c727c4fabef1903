"""What this process knows and could not record, because the ledger was away."""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from toolsdk._data.log import log
from toolsdk._errors import LedgerError
from toolsdk._ledger.chores import Chore

Work: TypeAlias = Callable[[], object]
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 10.0


class _Owed(NamedTuple):
    work: Work
    then: Work | None
    """It gets one try, since it may be too large ever to fit."""


class Backlog:
    """It is recorded before the next transaction, by a thread that keeps trying, on `close` or at exit."""

    def __init__(self) -> None:
        self._owed: deque[_Owed] = deque()
        self._lock = threading.RLock()
        self._is_catching_up = False
        self._wait = _FIRST_WAIT
        self._chore = Chore("records", self._try_again)

    def __bool__(self) -> bool:
        return bool(self._owed)

    def add(self, work: Work, then: Work | None) -> None:
        self._owed.append(_Owed(work, then))
        _unfinished.add(self)
        self._wait = _FIRST_WAIT
        self._chore.do_within(self._wait)

    def catch_up(self, before: Work = lambda: None) -> None:
        """Raises `LedgerError` while the ledger is still away."""
        with self._lock:
            if self._is_catching_up:  # An observer is using the ledger.
                return
            try:
                self._is_catching_up = True
                before()
                while self._owed:
                    self._record_first()
                _unfinished.discard(self)
            finally:
                self._is_catching_up = False

    def close(self) -> None:
        """One last try. If it fails, the claims lapse, and a person is asked about each."""
        self._chore.cancel()
        _unfinished.discard(self)
        try:
            self.catch_up()
        except LedgerError as error:
            log("The end of %d calls is not recorded: %s", len(self._owed), error)

    def _record_first(self) -> None:
        work, then = self._owed[0]
        try:
            work()
        except Exception as error:
            if not isinstance(error, LedgerError):  # It must not block every later transaction. Its claim will lapse.
                self._owed.popleft()
            raise
        try:
            if then is not None:
                then()
        except Exception as error:
            log("A write is recorded without its details: %s", error)
        self._owed.popleft()

    def _try_again(self) -> None:
        try:
            self.catch_up()
        except LedgerError:
            self._wait = min(2 * self._wait, _LONGEST_WAIT)
            if self in _unfinished:
                self._chore.do_within(self._wait)


_unfinished: set[Backlog] = set()


@atexit.register
def _close_all() -> None:
    for backlog in list(_unfinished):
        backlog.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)
