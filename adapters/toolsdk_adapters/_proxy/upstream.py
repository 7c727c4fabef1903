"""What the proxy asks of the server behind it, however that is reached."""

from __future__ import annotations

import asyncio
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version

from mcp import types
from mcp.types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from toolsdk_adapters._proxy.peer import Message, Peer, Unanswered, failure, is_request, mapping, not_run

_MOST_PAGES = 1000
# Some servers list a tool only to a client that can do what the tool needs.
_EVERY_CAPABILITY: Message = {"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}}
_AS_HOST: dict[str, Message] = {"ping": {}, "roots/list": {"roots": []}}


class Upstream(Peer, AbstractAsyncContextManager["Upstream"]):
    """`async with` starts and stops it. `start_timeout` is how long its first answer, or a list of tools, may take."""

    def __init__(self, name: str, start_timeout: float) -> None:
        super().__init__()
        self.name = name
        """For messages. It leaves out the arguments and the URL's path, which may hold secrets."""
        self.has_spoken = False
        self.has_failed = False
        """It has exited by itself, with a code other than 0."""
        self._start_timeout = start_timeout
        self._silence: asyncio.TimerHandle | None = None

    def clues(self) -> str:
        """Sentences, each with a leading space, that may explain why it does not answer."""
        return ""

    def send(self, message: Message) -> None:
        # An older server may ignore a host's first try at the newer protocol, so each request starts the wait anew.
        if is_request(message) and not self.has_spoken:
            self._stop_waiting()
            self._silence = asyncio.get_running_loop().call_later(self._start_timeout, lambda: self.end(self._late()))
        super().send(message)

    def hear(self, message: Message) -> None:
        """Take a message that the server has sent."""
        self.has_spoken = True
        self._stop_waiting()
        self.receive(message)

    async def greet(self) -> Message:
        """Open a session where there is no host. Gives the `_meta` that each request then needs."""
        self.on_message = self._answer_as_host
        client = {"name": "toolsdk", "version": version("toolsdk")}
        hello = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": _EVERY_CAPABILITY, "clientInfo": client}
        # The handshake goes first, because some older servers crash on a method that they do not know.
        if "result" in await self._ask("initialize", hello):
            self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
            return {}
        return {
            types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
            types.CLIENT_CAPABILITIES_META_KEY: _EVERY_CAPABILITY,
            types.CLIENT_INFO_META_KEY: client,
        }

    async def list_tools(self, meta: Message) -> dict[str, Message]:
        tools: dict[str, Message] = {}
        params: Message = {"_meta": meta} if meta else {}
        for _ in range(_MOST_PAGES):
            response = await self._ask("tools/list", params)
            page = mapping(response.get("result"))
            if not isinstance(page.get("tools"), list):
                said = mapping(response.get("error")).get("message", "Its answer holds no list.")
                raise Unanswered(not_run(f"The server {self.name} did not list its tools: {said}"))
            tools |= {each["name"]: each for each in page["tools"] if isinstance(mapping(each).get("name"), str)}
            # A cursor is opaque, so an empty one is not the end.
            if page.get("nextCursor") in (None, params.get("cursor")):
                break
            params = params | {"cursor": page["nextCursor"]}
        return tools

    async def _ask(self, method: str, params: Message) -> Message:
        try:
            return await asyncio.wait_for(self.request(method, params), self._start_timeout)
        except TimeoutError:
            raise Unanswered(not_run(self._late())) from None
        except Unanswered as cause:
            raise Unanswered(not_run(cause.error.message)) from None

    def _answer_as_host(self, message: Message) -> None:
        if is_request(message):
            result = _AS_HOST.get(message["method"])
            refusal = failure(message["id"], types.METHOD_NOT_FOUND, "There is no host to ask.")
            self.send(refusal if result is None else {"jsonrpc": "2.0", "id": message["id"], "result": result})

    def _late(self) -> str:
        return (
            f"The server {self.name} did not answer within {self._start_timeout:g} seconds. Check that it is an MCP "
            f"server, or raise `start_timeout` if it is slow to start.{self.clues()}"
        )

    def _stop_waiting(self) -> None:
        if self._silence is not None:
            self._silence.cancel()
