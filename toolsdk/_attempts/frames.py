"""Read the local variables of functions that other threads are running.

Python 3.11 may collect garbage in the middle of reading another thread's frames. If a finalizer then lets that thread
end, the process freezes or crashes. So collection is off while they are read.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

# Collection is one switch for the whole process, so one reader must not turn it back on under another.
_reading = threading.RLock()


def variables_of(prefix: str) -> list[dict[str, Any]]:
    """The variables of each running function whose full dotted name starts with `prefix`."""
    with _reading:
        was_collecting = gc.isenabled()
        try:
            gc.disable()
            return [dict(frame.f_locals) for frame in _other_threads_frames() if _name(frame).startswith(prefix)]
        finally:
            if was_collecting:
                gc.enable()


def _other_threads_frames() -> Iterator[FrameType]:
    innermost = sys._current_frames()
    del innermost[threading.get_ident()]
    frame: FrameType | None
    for frame in innermost.values():
        while frame is not None:
            yield frame
            frame = frame.f_back


def _name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"


if hasattr(os, "register_at_fork"):  # A fork waits for a reader, or the child would never collect again.
    os.register_at_fork(before=_reading.acquire, after_in_parent=_reading.release, after_in_child=_reading.release)
