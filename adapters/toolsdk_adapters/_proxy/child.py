"""A server that is a child process, on its stdin and stdout."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self, cast

from toolsdk_adapters._proxy.peer import Message, decoded, encoded
from toolsdk_adapters._proxy.processes import process_tree
from toolsdk_adapters._proxy.stderr import Tail, quoted, say
from toolsdk_adapters._proxy.upstream import Upstream

_GRACE = 1.0  # Seconds to exit once its stdin is closed. Hosts give the proxy about two.
_LAST_WORDS = 0.5  # Seconds to wait for the rest of its output, which may say why it ended.
_STDIN, _STDOUT = 0, 1


class Child(Upstream, asyncio.SubprocessProtocol):
    _process: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport

    def __init__(self, command: Sequence[str], start_timeout: float) -> None:
        super().__init__(quoted(Path(command[0]).name.partition(" -")[0]), start_timeout)
        self._command = command
        self._pieces: list[bytes] = []
        self._stderr = Tail()
        self._noise = ""
        self._closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            await self._stack.enter_async_context(process_tree(self._command, self, self._closed))
        except OSError as error:
            program, space, _ = self._command[0].partition(" ")  # What follows may be an argument, and a secret.
            fix = "Give its full path: a host may have another PATH than your shell."
            fix += " Give each of its arguments as a string of its own." if space else ""
            self.end(f"The server {quoted(program + '…' * len(space))} could not be started: {error.strerror}. {fix}")
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._stack:
            if not self.ended.done():
                self._stdin.close()
                await asyncio.wait([self.ended], timeout=_GRACE)

    def write(self, message: Message) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(encoded(message))

    def clues(self) -> str:
        noise = self._noise and f" It printed text that is not MCP to stdout, which may hide a reply: {self._noise}."
        return noise + (self._stderr.text and f" Its stderr ends with: {self._stderr.text}")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(_STDIN))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != _STDOUT:
            self._stderr.add(data)
            return
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._pieces = b"".join([*self._pieces, end]), []
            self._take(line)
        self._pieces.append(rest)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        """A process can close a pipe and go on, and can exit while a child of its own holds its pipes open."""
        if fd == _STDOUT:
            self.pipe_data_received(fd, b"\n")
            self.process_exited()

    def process_exited(self) -> None:
        asyncio.get_running_loop().call_later(_LAST_WORDS, self._report_end)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set_result(None)
        self._report_end()

    def _take(self, line: bytes) -> None:
        messages = decoded(line)
        for message in messages:
            self.hear(message)
        if line.strip() and not messages:
            self._noise = quoted(line.decode(errors="replace").strip())
            say(f"The server printed text that is not MCP to stdout. It is ignored: {self._noise}")

    def _report_end(self) -> None:
        code, when = self._process.get_returncode(), "" if self.has_spoken else " before its first answer"
        self.has_failed = code is not None and code > 0
        self.end(f"The server {self.name} {_how_it_ended(code)}{when}.{self.clues()}")


def _how_it_ended(code: int | None) -> str:
    if code is None:
        return "closed its stdout"
    return f"exited with code {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
