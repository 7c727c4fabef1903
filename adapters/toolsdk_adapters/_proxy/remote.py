"""A server that is reached over streamable HTTP."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import httpx2
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from pydantic import ValidationError

from toolsdk import Error
from toolsdk_adapters._proxy.peer import Message, decoded, is_request, mapping, not_run, params_of
from toolsdk_adapters._proxy.stderr import quoted, say
from toolsdk_adapters._proxy.upstream import Upstream

_GRACE = 1.0  # Seconds to send what is left and close the session.


class Remote(Upstream):
    def __init__(self, url: str, headers: Mapping[str, str], start_timeout: float) -> None:
        address = httpx2.URL(url)
        super().__init__(f"at {address.scheme}://{address.netloc.decode()}", start_timeout)
        self._url, self._headers = url, headers
        self._outbox: asyncio.Queue[Message | None] = asyncio.Queue()
        self._methods: dict[str | int, str] = {}
        self._statuses: dict[str | int, tuple[int, str]] = {}
        """For a request that was refused: the status, and what the body said."""
        self._version: str | None = None
        self._header_arguments: dict[str, dict[tuple[str, ...], str]] = {}

    async def __aenter__(self) -> Self:
        self._talking = asyncio.create_task(self._talk())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._outbox.put_nowait(None)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._talking, _GRACE)

    def write(self, message: Message) -> None:
        self._outbox.put_nowait(message)

    async def _talk(self) -> None:
        # A call has a timeout of its own, and a subscription may be silent for days.
        timeout, limits = httpx2.Timeout(None, connect=30), httpx2.Limits(max_connections=None)
        hooks = {"response": [self._note_status]}
        async with (
            httpx2.AsyncClient(headers=self._headers, timeout=timeout, limits=limits, event_hooks=hooks) as client,
            streamable_http_client(
                self._url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
            ) as (incoming, outgoing),
        ):
            reading = asyncio.create_task(self._read(incoming))
            while (message := await self._outbox.get()) is not None:
                if (addressed := self._addressed(message)) is not None:
                    await outgoing.send(addressed)
            reading.cancel()

    async def _read(self, incoming: Any) -> None:
        async for each in incoming:
            if isinstance(each, SessionMessage):
                self._take(each.message.model_dump(by_alias=True, mode="json", exclude_unset=True), each.metadata)
            else:
                say(f"The server sent something that is not MCP. It is ignored: {quoted(str(each))}")
        self.end(f"The connection to the server {self.name} has closed.")

    def _addressed(self, message: Message) -> SessionMessage | None:
        try:
            checked = types.jsonrpc_message_adapter.validate_python(message, by_name=False)
            checked.model_dump_json()  # Half of a surrogate pair would raise inside the transport, and end it.
        except (ValidationError, ValueError):
            if is_request(message):
                self.fail(message["id"], Error("invalid_arguments", "The request cannot be sent as JSON-RPC."))
            return None
        if is_request(message):
            self._methods[message["id"]] = message["method"]
        return SessionMessage(checked, ClientMessageMetadata(headers=self._routing_headers(message)))

    def _routing_headers(self, message: Message) -> dict[str, str]:
        """The host speaks stdio, so it sends none of the headers that MCP over HTTP asks for."""
        method, params = message.get("method", ""), params_of(message)
        version = mapping(params.get("_meta")).get(types.PROTOCOL_VERSION_META_KEY)
        if not isinstance(version, str):
            agreed = self._version if method != "initialize" else None
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: agreed} if agreed else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        name = params.get(inbound.NAME_BEARING_METHODS.get(method, "taskId"))
        if isinstance(name, str):
            headers[inbound.MCP_NAME_HEADER] = name
        headers = {header: inbound.encode_header_value(value) for header, value in headers.items()}
        mirrored = self._header_arguments.get(str(name), {}) if method == "tools/call" else {}
        return headers | inbound.mcp_param_headers(mirrored, mapping(params.get("arguments")))

    def _take(self, message: Message, metadata: object) -> None:
        id = "" if "method" in message else message.get("id", "")
        method, (status, body) = self._methods.pop(id, None), self._statuses.pop(id, (None, ""))
        if (error := self._transport_failure(mapping(message.get("error")), metadata, status, body)) is not None:
            self.fail(id, error)
            if getattr(metadata, "error_type", None) is SessionNotFoundError:  # Only the host can open another.
                self.end(error.message)
            return
        result = mapping(message.get("result"))
        if method == "initialize" and isinstance(result.get("protocolVersion"), str):
            self._version = result["protocolVersion"]
        if method == "tools/list" and isinstance(result.get("tools"), list):
            for tool in map(mapping, result["tools"]):
                if inbound.find_invalid_x_mcp_header(schema := tool.get("inputSchema")) is None:
                    self._header_arguments[str(tool.get("name"))] = inbound.x_mcp_header_map(schema)
        self.hear(message)

    def _transport_failure(self, error: Message, metadata: object, status: int | None, body: str) -> Error | None:
        """The SDK turns what goes wrong in HTTP into errors of its own making, whose words do not say what it was."""
        kind, cause = getattr(metadata, "error_type", None), getattr(metadata, "cause", None)
        server, said = f"The server {self.name}", str(error.get("message"))
        if kind is SessionNotFoundError:
            return not_run(f"{server} has ended the session.")
        # The same cause comes with other words when a reply is lost and the server cannot be reached again.
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and said.startswith("HTTP request failed"):
            why = str(cause) or type(cause).__name__
            return Error("unavailable", f"{server} could not be reached: {why}.", maybe_applied=False)
        if kind is not None:
            return Error("unavailable", f"{server} broke the connection: {said}.")
        if status == 401:
            return Error(
                "unauthorized", f"{server} answered HTTP 401.{body} It needs a --header with valid credentials."
            )
        if status is not None and said in ("Server returned an error response", "Not Found"):
            code: Any = "unavailable" if status >= 500 or status in (408, 429) else "rejected"
            return Error(code, f"{server} answered HTTP {status}.{body}", maybe_applied=True)
        return None

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            said = (await response.aread()).decode(errors="replace").strip()
            for secret in (word for value in self._headers.values() for word in value.split()[-1:]):
                said = said.replace(secret, "***")
            for sent in filter(is_request, decoded(await response.request.aread())):
                self._statuses[sent["id"]] = response.status_code, said and f" It said: {quoted(said)}."
