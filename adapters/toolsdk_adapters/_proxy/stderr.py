"""The proxy's stderr, which a host keeps as the server's log. It carries the server's own stderr too."""

from __future__ import annotations

import sys
from contextlib import suppress

from toolsdk import Error

_KEPT = 4000
_SHOWN = 500


def say(text: str) -> None:
    with suppress(OSError):
        print(f"toolsdk: {text}", file=sys.stderr, flush=True)


def quoted(text: str) -> str:
    """Text from a server, made fit to stand in a message: short, on one line, and with its secrets masked."""
    masked = _masked(text[:_KEPT])
    return repr(masked[:_SHOWN] + "…" * (len(masked) > _SHOWN))


class Tail:
    """Passes a server's stderr on, and keeps its end, which usually says why the server stopped."""

    def __init__(self) -> None:
        self._end = b""

    @property
    def text(self) -> str:
        end = _masked(self._end.decode(errors="replace")).strip()[-_SHOWN:]
        return end and repr(end)

    def add(self, chunk: bytes) -> None:
        self._end = (self._end + chunk)[-_KEPT:]
        with suppress(OSError):
            sys.stderr.buffer.write(chunk)
            sys.stderr.flush()


def _masked(text: str) -> str:
    """An `Error` masks its message."""
    return Error("internal", text).message
