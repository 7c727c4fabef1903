"""A server that is a child process, on its stdin and stdout."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.os.win32 import utilities as windows

from toolsdk_adapters._proxy.peer import Message, decoded, encoded
from toolsdk_adapters._proxy.stderr import Tail, quoted, say
from toolsdk_adapters._proxy.upstream import Upstream

_GRACE = 1.0  # Seconds to exit once its stdin is closed, and again after SIGTERM. Hosts give the proxy about two.
_POLL = 0.02


class Child(Upstream):
    def __init__(self, command: Sequence[str], start_timeout: float) -> None:
        super().__init__(quoted(Path(command[0]).name.partition(" -")[0]), start_timeout)
        self._command = command
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._stderr = Tail()
        self._noise = ""
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            with self._stderr.pipe() as stderr:
                process = await self._stack.enter_async_context(_process_tree(self._command, stderr))
        except OSError as error:
            program, space, _ = self._command[0].partition(" ")  # What follows may be an argument, and a secret.
            fix = "Give its full path: a host may have another PATH than your shell."
            fix += " Give each of its arguments as a string of its own." if space else ""
            self.end(f"The server {quoted(program + '…' * len(space))} could not be started: {error.strerror}. {fix}")
            return self
        reading = asyncio.create_task(self._read(process))
        tasks = [reading, asyncio.create_task(self._write(process)), asyncio.create_task(self._watch(process, reading))]
        self._stack.push_async_callback(self._stop, tasks)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def write(self, message: Message) -> None:
        self._outbox.put_nowait(encoded(message))

    def clues(self) -> str:
        noise = self._noise and f" It printed text that is not MCP to stdout, which may hide a reply: {self._noise}."
        return noise + (self._stderr.text and f" Its stderr ends with: {self._stderr.text}")

    async def _write(self, process: Any) -> None:
        with suppress(OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):  # `_watch` says why.
            while (line := await self._outbox.get()) is not None:
                await process.stdin.send(line)
            await process.stdin.aclose()

    async def _read(self, process: Any) -> None:
        pieces: list[bytes] = []
        async for chunk in process.stdout:
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                self._take(b"".join([*pieces, end]))
                pieces = []
            pieces.append(rest)
        self._take(b"".join(pieces))

    def _take(self, line: bytes) -> None:
        messages = decoded(line)
        for message in messages:
            self.hear(message)
        if line.strip() and not messages:
            self._noise = quoted(line.decode(errors="replace").strip())
            say(f"The server printed text that is not MCP to stdout. It is ignored: {self._noise}")

    async def _watch(self, process: Any, reading: asyncio.Task[None]) -> None:
        """A process can exit while a child of its own holds its stdout open, and can close its stdout and go on."""
        while process.returncode is None and not reading.done():
            await asyncio.wait([reading], timeout=10 * _POLL)
        for _ in range(round(_GRACE / 2 / _POLL)):  # Its last words are still on their way.
            if process.returncode is not None and reading.done() and self._stderr.is_whole:
                break
            await asyncio.sleep(_POLL)
        self.has_failed = bool(process.returncode)
        when = "" if self.has_spoken else " before its first answer"
        self.end(f"The server {self.name} {_how_it_ended(process.returncode)}{when}.{self.clues()}")

    async def _stop(self, tasks: list[asyncio.Task[None]]) -> None:
        self._outbox.put_nowait(None)
        await asyncio.wait([self.ended], timeout=_GRACE)
        for task in tasks:
            task.cancel()


def _how_it_ended(code: int | None) -> str:
    if code is None:
        return "closed its stdout"
    return f"exited with code {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"


@asynccontextmanager
async def _process_tree(command: Sequence[str], stderr: Any) -> AsyncIterator[Any]:
    """A process that ends with the proxy, as do its own children, even if the proxy is killed."""
    if sys.platform == "win32":  # The SDK puts it in a job, which Windows ends with the proxy.
        program = windows.get_windows_executable_command(command[0])
        job = await windows.create_windows_process(program, list(command[1:]), dict(os.environ), stderr)
        try:
            yield job
        finally:
            await windows.terminate_windows_process_tree(job)
        return
    # A killed proxy can run no code, but its pipes close. So a shell waits on one, and then kills the server's group.
    script = 'read group || exit; read nothing; kill -s KILL -- "-$group"'
    quiet = asyncio.subprocess.DEVNULL
    async with await anyio.open_process(
        ["/bin/sh", "-c", script], stdout=quiet, stderr=quiet, start_new_session=True
    ) as reaper:
        process = await anyio.open_process(command, stderr=stderr, env=os.environ, start_new_session=True)
        try:
            if reaper.stdin is not None:
                await reaper.stdin.send(b"%d\n" % process.pid)
            yield process
        finally:
            await terminate_posix_process_tree(process, _GRACE)
            with anyio.move_on_after(_GRACE):
                await process.aclose()
