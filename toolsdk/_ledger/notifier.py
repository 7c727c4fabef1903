"""Send notices on a thread of their own, one at a time, so that no call waits for one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any

from toolsdk._data.log import log
from toolsdk._errors import LedgerError
from toolsdk._ledger import notices
from toolsdk._ledger.records import InboxItem

Transact = Callable[..., Any]
_IN_HOOK = ContextVar("toolsdk_in_notify", default=False)


class Notifier:
    def __init__(self, notify: Callable[[InboxItem], object]) -> None:
        self._notify = notify
        self._pool = ThreadPoolExecutor(1, "toolsdk-notices")
        self._latest: Future[None] | None = None
        self._lock = threading.RLock()

    def send_soon(self, transact: Transact, item_ids: Iterable[str]) -> None:
        try:
            with self._lock:
                self._latest = self._pool.submit(self._send_all, transact, list(item_ids))
        except RuntimeError as error:  # The interpreter is ending, or no thread can start.
            log("A notice is left for box.resume(): %s", error)

    def wait(self) -> None:
        """For all that are under way. The hook itself may resume or close its toolbox, and cannot wait for itself."""
        if self._latest is not None and not _IN_HOOK.get():
            self._latest.exception()

    def close(self) -> None:
        if not _IN_HOOK.get():
            while self._latest is not None and not self._latest.done():  # A hook that answers an item adds a notice.
                self.wait()
            self._pool = ThreadPoolExecutor(1, "toolsdk-notices")  # The old pool's thread ends once it is dropped.

    def _send_all(self, transact: Transact, item_ids: list[str]) -> None:
        _IN_HOOK.set(True)
        try:
            for item_id in item_ids:
                while self._send_next(transact, item_id):
                    pass
        except LedgerError as error:
            log("A notice is left for box.resume(): %s", error)

    def _send_next(self, transact: Transact, item_id: str) -> bool:
        """False if there was none, or it failed. An item's later notice never overtakes an earlier one."""
        if (item := transact(partial(notices.take, item_id), "write")) is None:
            return False
        sent = None
        try:
            self._notify(item)
            sent = item.status
        except BaseException as error:  # On this thread not even SystemExit has anywhere to go.
            log("`notify` raised, so box.resume() will send its notice again", error=error)
        transact(partial(notices.put_back, item_id, sent), "write")
        return sent is not None
