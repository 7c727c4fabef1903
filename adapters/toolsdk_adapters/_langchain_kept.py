"""The replies that a `ToolNode` needs again when it is resumed, since it then starts all of its calls afresh."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

from toolsdk import Run
from toolsdk.extend import remember


class Note(NamedTuple):
    run: Run
    step: str
    name: str
    value: Any
    afterwards: Any = None
    """What the ledger has in its place once the step is over."""


class Kept:
    """A reply may hold a secret. So it stays in memory unless its step pauses, and is erased when the step is over."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._paused: set[str | None] = set()
        self._held: dict[str, Note] = {}
        self._stored: dict[str, Note] = {}

    def add(self, note: Note) -> None:
        with self._lock:
            self._held[note.name] = note
            self._store()

    def add_stored(self, note: Note) -> None:
        """For a note that was found in the ledger, where another process may have put it."""
        with self._lock:
            self._stored[note.name] = note

    def pause(self, step: str | None) -> None:
        with self._lock:
            self._paused.add(step)
            self._store()

    def erase(self) -> None:
        with self._lock:
            for note in self._stored.values():
                remember(note.run, note.name, note.afterwards)
            self._paused, self._held, self._stored = set(), {}, {}

    def _store(self) -> None:
        for note in [each for each in self._held.values() if each.step in self._paused]:
            remember(note.run, note.name, note.value)
            self._stored[note.name] = self._held.pop(note.name)
