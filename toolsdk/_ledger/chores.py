"""Work that a ledger does in the background, on a thread that exists only while some is due."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable

from toolsdk._data.log import log


class Chore:
    """It uses only a plain lock and a simple queue, which an exception from a signal handler cannot leave held."""

    def __init__(self, name: str, work: Callable[[], object]) -> None:
        self._name, self._work = name, work
        self._due = math.inf
        self._lock = threading.RLock()
        self._changes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def do_within(self, seconds: float) -> None:
        """Have the work done once, no later than this."""
        due = time.monotonic() + seconds
        with self._lock:
            if due < self._due:
                self._due = due
                self._changes.put(None)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._serve, name=f"toolsdk-{self._name}", daemon=True)
                try:
                    self._thread.start()
                except RuntimeError as error:  # The next request tries again.
                    log("The thread for %s could not start: %s", self._name, error)

    def cancel(self) -> None:
        with self._lock:
            self._due = math.inf
            self._changes.put(None)

    def _serve(self) -> None:
        while True:
            with self._lock:
                if self._due == math.inf:
                    self._thread = None
                    return
                wait = self._due - time.monotonic()
                self._due = self._due if wait > 0 else math.inf
            if wait > 0:
                with contextlib.suppress(queue.Empty):
                    self._changes.get(timeout=wait)
                continue
            try:
                self._work()
            except Exception as error:
                log("The ledger's %s must wait: %s", self._name, error)
