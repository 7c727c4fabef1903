"""One end of the proxy: the host or the server. Messages stay plain JSON, so that fields we do not know pass whole."""

from __future__ import annotations

import asyncio
import itertools
import json
import uuid
from collections.abc import Callable
from typing import Any, TypeAlias

from mcp import types

from toolsdk import Error

Message: TypeAlias = dict[str, Any]
CANCELLED = "notifications/cancelled"


class Unanswered(Exception):
    """A request of the proxy's own will get no response. `error` says why, and whether it may have arrived."""

    def __init__(self, error: Error) -> None:
        super().__init__(error.message)
        self.error = error


class Peer:
    """It is sent the other end's messages and the proxy's own requests, and none of those is left waiting for it."""

    def __init__(self) -> None:
        self.on_message: Callable[[Message], None] = lambda message: None
        """Gets all that it sends, but for the responses to the proxy's own requests."""
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Why it can answer no more."""
        self._prefix, self._numbers = f"toolsdk-{uuid.uuid4().hex[:8]}-", itertools.count(1)
        self._own: dict[str, asyncio.Future[Message]] = {}
        self._relayed: set[str | int] = set()

    def write(self, message: Message) -> None:
        raise NotImplementedError

    def send(self, message: Message) -> None:
        if message.get("method") == CANCELLED:
            self._relayed.discard(cancelled_id(message))
        elif is_request(message) and message["id"] not in self._own:
            self._relayed.add(message["id"])
        if not self.ended.done():
            self.write(message)
        elif is_request(message):
            self.fail(message["id"], not_run(self.ended.result()))

    async def request(self, method: str, params: Message) -> Message:
        """The whole response, which holds a `result` or an `error`. If this is cancelled, so is the request."""
        id = f"{self._prefix}{next(self._numbers)}"
        self._own[id] = asyncio.get_running_loop().create_future()
        response = self._own[id]
        try:
            self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
            return await response
        finally:
            del self._own[id]
            if response.cancelled():
                self.send({"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": id}})

    def receive(self, message: Message) -> None:
        id = None if "method" in message else message.get("id")
        if not (isinstance(id, str) and id.startswith(self._prefix)):
            self._relayed.discard(id)
            self.on_message(message)
        elif id in self._own and not self._own[id].done():
            self._own[id].set_result(message)

    def fail(self, id: str | int, error: Error) -> None:
        """Answer a request in its place."""
        if id not in self._own:
            self.receive(failure(id, types.CONNECTION_CLOSED, error.message))
        elif not self._own[str(id)].done():
            self._own[str(id)].set_exception(Unanswered(error))

    def end(self, cause: str) -> None:
        if not self.ended.done():
            error = Error("unavailable", cause, retryable=False)
            self.ended.set_result(error.message)  # An error's message is masked.
            for id in [*self._own, *self._relayed]:
                self.fail(id, error)


def not_run(cause: str) -> Error:
    """The error of a call that did nothing, and that another try would not help."""
    return Error("unavailable", cause, retryable=False, maybe_applied=False)


def is_request(message: Message) -> bool:
    return "method" in message and message.get("id") is not None


def params_of(message: Message) -> Message:
    return mapping(message.get("params"))


def mapping(value: object) -> Message:
    """Either end may send anything where the protocol has an object."""
    return value if isinstance(value, dict) else {}


def cancelled_id(message: Message) -> str | int:
    id = params_of(message).get("requestId")
    return id if isinstance(id, str | int) else ""


def failure(id: str | int | None, code: int, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}


def encoded(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def decoded(line: bytes) -> list[Message]:
    """The messages on a line: one, or several in a batch. A line that holds anything else gives none."""
    try:
        data = json.loads(line.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return []
    messages = data if isinstance(data, list) else [data]
    return messages if all(map(_is_message, messages)) else []


def _is_message(data: object) -> bool:
    """A line of a log may be JSON too."""
    if not (isinstance(data, dict) and "jsonrpc" in data and isinstance(data.get("id"), str | int | float | None)):
        return False
    return isinstance(data["method"], str) if "method" in data else "result" in data or "error" in data
