"""Name this process so that another one on the same host can prove that it has ended."""

from __future__ import annotations

import os
import socket
import sys
from functools import cache
from pathlib import Path

ENDED = "ended"
"""The address of a process whose death is only simulated. It is gone once its lease has ended."""


def address() -> str:
    """Its host, its id and when it started. Blank where the system gives no way to tell."""
    return _address(os.getpid())


def is_gone(other: str) -> bool:
    """True only with proof. A process that is silent, stopped or on another host may yet act."""
    if not other or other.rsplit(" ", 2)[0] != address().rsplit(" ", 2)[0]:
        return False
    _, pid, started = other.rsplit(" ", 2)
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:  # It is another user's.
        pass
    status = _status(pid)
    is_unreaped = status[:1] == ["Z"] and status[17] == "1"  # A dead main thread can leave others running.
    return bool(status) and (is_unreaped or status[19] != started)


@cache
def _address(pid: int) -> str:
    try:
        if sys.platform == "darwin":
            import uuid

            return f"{socket.gethostname()}/{uuid.getnode()} {pid} 0"
        if os.readlink("/proc/self") != str(pid):  # These files describe another namespace's processes.
            return ""
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()}/{boot}/{os.readlink('/proc/self/ns/pid')} {pid} {_status(str(pid))[19]}"
    except (OSError, IndexError):
        return ""


def _status(pid: str) -> list[str]:
    """The fields that follow the name in proc_pid_stat(5): the state, with the threads at 17 and the start at 19."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []
