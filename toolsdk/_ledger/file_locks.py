"""Keep a SQLite file's log from being deleted under this process.

SQLite shows that it has a file open by POSIX locks, and a process loses all of those when any of its code closes the
file, as a backup or a search of the folder does. The next process to leave would then take itself for the last, and
delete the log. So on Linux the same bytes are also held by locks that belong to a descriptor of our own.
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys
import threading
import weakref

# From SQLite's file format: the bytes that mean "a reader has this database open" and "its index is in use".
_RANGES = {"": (0x40000002, 510), "-shm": (128, 1)}

opening = threading.RLock()
"""Held to let a `Hold` go, since closing its descriptors would drop the locks of a connection that is just opening."""
_holds: weakref.WeakValueDictionary[str, Hold] = weakref.WeakValueDictionary()


class Hold:
    """Shared by this process's connections to one file, and let go with the last of them."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptors: list[int] = []
        weakref.finalize(self, _close, self._descriptors).atexit = False

    def take(self) -> None:
        """Only for a connection that has the log open, which makes both locks free to take."""
        if sys.platform == "linux" and not self._descriptors:
            import fcntl

            with opening, contextlib.suppress(OSError):  # Some file systems have no such locks.
                for suffix, (start, length) in _RANGES.items():
                    self._descriptors.append(os.open(self._path + suffix, os.O_RDONLY))
                    lock = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, start, length, 0)
                    fcntl.fcntl(self._descriptors[-1], fcntl.F_OFD_SETLK, lock)


def hold_on(path: str) -> Hold:
    with opening:
        real = os.path.realpath(path)
        return _holds.setdefault(real, Hold(real))


def _close(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())
