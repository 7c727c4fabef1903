"""The host, on this process's stdin and stdout."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from contextlib import suppress

from mcp import types

from toolsdk_adapters._proxy.peer import Message, Peer, decoded, encoded, failure


class Host(Peer):
    def __init__(self) -> None:
        super().__init__()
        self.has_left = asyncio.Event()
        """It sends no more. It may still read the responses that it waits for."""
        self._loop = asyncio.get_running_loop()
        # An event loop cannot watch stdin on Windows, or when it is a file.
        threading.Thread(target=self._read, name="toolsdk-host", daemon=True).start()

    def write(self, message: Message) -> None:
        rest = memoryview(encoded(message))
        try:
            while rest:
                rest = rest[os.write(sys.stdout.fileno(), rest) :]
        except OSError:
            self.has_left.set()

    def _read(self) -> None:
        # Python cannot exit while a thread holds the lock of `sys.stdin`, so this reads through a file of its own.
        with suppress(RuntimeError):  # The loop has closed.
            with suppress(OSError), open(sys.stdin.fileno(), "rb", closefd=False) as lines:
                for line in lines:
                    self._loop.call_soon_threadsafe(self._take, line)
            self._loop.call_soon_threadsafe(self.has_left.set)

    def _take(self, line: bytes) -> None:
        """What the proxy cannot read is never passed on, since the server might read a tool call in it."""
        messages = decoded(line)
        for message in messages:
            self.receive(message)
        if line.strip() and not messages:
            self.write(failure(None, types.PARSE_ERROR, "This line is not a JSON-RPC message."))
