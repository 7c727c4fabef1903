"""Pass every message between the host and the server, but for tool calls, which go to the guard.

The messages are relayed raw. A proxy built from the SDK's own server and client would have to translate between
protocol versions, and would lose sampling, elicitation and roots.
"""

from __future__ import annotations

import asyncio
from contextvars import Context

from mcp import types

from toolsdk_adapters._proxy.guard import Guard
from toolsdk_adapters._proxy.host_call import CALL, HostCall
from toolsdk_adapters._proxy.peer import CANCELLED, Message, Peer, cancelled_id, failure, is_request, mapping, params_of
from toolsdk_adapters._proxy.stderr import quoted, say


class Relay:
    """The two ends negotiate for themselves, so any version of the protocol that both speak works."""

    def __init__(self, host: Peer, server: Peer, guard: Guard) -> None:
        self._host, self._server, self._guard = host, server, guard
        self._hello: Message = {}
        self._calls: dict[asyncio.Task[None], HostCall] = {}
        self._listings: set[object] = set()
        host.on_message, server.on_message = self._from_host, self._from_server

    async def finish(self, patience: float) -> None:
        """Wait a little for the calls that can end without the host, and cancel the rest. A write is then unknown."""
        if awaited := [task for task, call in self._calls.items() if not call.waits_for_answers]:
            await asyncio.wait(awaited, timeout=patience)
        for task in self._calls:
            task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)

    def _from_host(self, message: Message) -> None:
        method = message.get("method")
        if method == "tools/call":
            # Without an id it is no request. A lax server might still run it, so it is not passed on.
            if is_request(message) and not any(call.take_answers(message) for call in self._calls.values()):
                self._start(HostCall(self._host, message, self._hello))
        elif not (method == CANCELLED and self._cancel(cancelled_id(message))):
            if method == "initialize":
                self._hello = params_of(message)
            elif method == "tools/list":
                self._listings.add(message.get("id"))
            self._server.send(message)

    def _from_server(self, message: Message) -> None:
        if message.get("method") == "notifications/tools/list_changed":
            self._guard.forget_tools()
        elif "method" not in message and message.get("id") in self._listings:
            self._listings.remove(message["id"])
            self._guard.forget_tools()
            tools = mapping(message.get("result")).get("tools")
            for tool in map(mapping, tools if isinstance(tools, list) else ()):
                if self._guard.reshapes(str(tool.get("name"))):
                    tool.pop("outputSchema", None)
        self._host.send(message)

    def _start(self, call: HostCall) -> None:
        task = asyncio.create_task(self._make(call), context=Context())
        self._calls[task] = call
        task.add_done_callback(self._calls.pop)

    async def _make(self, call: HostCall) -> None:
        CALL.set(call)
        try:
            call.respond(await self._guard.answer(call))
        except Exception as error:  # The host must not be left waiting, and the other calls go on.
            say(problem := f"The proxy failed during this call, which may have run: {quoted(repr(error))}")
            call.respond(failure(None, types.INTERNAL_ERROR, problem))

    def _cancel(self, request_id: str | int) -> bool:
        for task, call in self._calls.items():
            if call.request_id == request_id:
                call.request_id = None
                return task.cancel()
        return False
