"""Start a process that ends with the proxy, as do its own children, even if the proxy is killed."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

_GRACE = 1.0  # Seconds between SIGTERM and SIGKILL.

if sys.platform == "win32":
    import shutil
    from contextlib import closing

    import win32api
    import win32job

    @asynccontextmanager
    async def process_tree(
        command: Sequence[str], protocol: asyncio.SubprocessProtocol, closed: asyncio.Future[None]
    ) -> AsyncIterator[None]:
        """The proxy joins a job, which its children inherit. Windows ends them all when the proxy's handle closes."""
        job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, kind, limits)
        win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
        job.Detach()
        program = shutil.which(command[0]) or command[0]  # `npx` is `npx.cmd`.
        process, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: protocol, program, *command[1:], creationflags=subprocess.CREATE_NO_WINDOW
        )
        with closing(process):
            yield

else:

    @asynccontextmanager
    async def process_tree(
        command: Sequence[str], protocol: asyncio.SubprocessProtocol, closed: asyncio.Future[None]
    ) -> AsyncIterator[None]:
        """A killed proxy can run no code, but its pipes close. So a shell waits on one, and then kills the group.

        `closed` is done once the process has exited, and none of its children holds its pipes.
        """
        script = 'read group || exit; read nothing; kill -s KILL -- "-$group"'
        quiet, loop = subprocess.DEVNULL, asyncio.get_running_loop()
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": quiet, "stderr": quiet}
        with subprocess.Popen(["/bin/sh", "-c", script], text=True, start_new_session=True, **pipes) as reaper:
            process, _ = await loop.subprocess_exec(lambda: protocol, *command, start_new_session=True)
            try:
                print(process.get_pid(), file=reaper.stdin, flush=True)
                yield
            finally:
                for number in (signal.SIGTERM, signal.SIGKILL):
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.get_pid(), number)
                    await asyncio.wait([closed], timeout=_GRACE)
                process.close()
