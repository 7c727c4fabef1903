"""The tools of another MCP server as toolsdk tools."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeAlias

from mcp import Client, MCPError, types
from mcp.server import MCPServer, Server

from toolsdk import (
    DryRunnable,
    Error,
    Irreversible,
    ReadOnly,
    Result,
    Reversible,
    UsageError,
    current_call,
    sniff,
    tool,
)
from toolsdk_adapters._mcp_replies import refusal, value_of
from toolsdk_adapters._mcp_runs import CALL_ID
from toolsdk_adapters._mcp_tools import checked_schema, safe_names

Effect: TypeAlias = ReadOnly | Reversible | DryRunnable | Irreversible
RemoteTool: TypeAlias = Callable[..., Coroutine[Any, Any, Result[Any]]]


async def from_client(
    client: Client, *, effects: Mapping[str, Effect] | None = None, trust_hints: bool = False, prefix: str = ""
) -> list[RemoteTool]:
    """An async tool for each tool of a connected client. They work on its event loop, while it stays connected.

    `effects` goes by the server's own names, and a tool that it leaves out is irreversible. With `trust_hints`, such a
    tool follows the server's `readOnlyHint`, and its `idempotentHint`, by which a write whose reply was lost is sent
    again.

    `prefix` goes before each name, to keep two servers apart. Characters that model providers refuse become `_`. A name
    that is over 64 characters, or would then clash, gets a short hash.

    - The value is the structured content, or else the text. A warning beside structured content, or any text beside no
      rows, is added as `_note`. Links and images are added as `_attachments`. A value that is not an object then moves
      under `result`.
    - A failure is also recognised by its wording, since many servers set no `isError`. Reads go through `sniff`, except
      for text that ends in a line break.
    - An argument that the schema does not list is refused, unless the schema allows for more.
    - A tool whose schema is invalid is left out with a warning, or raises if `effects` names it.
    - A write that fails or times out gives `outcome_unknown`, since a server's error does not say how far it got. The
      exceptions are the protocol's own refusals: an unknown tool, invalid arguments, and a request to sign in first.
    - `tool(remote, ...)` adds any option of `tool` to one of these tools. An error result reaches `classify=` as
      `{"error": text}`, so you can return an `Error` to say that it did nothing. Your function replaces the adapter's
      own. If it returns `None` for an error result, only the text shows that the call failed.
    """
    listed, effects = await _listed(client), effects or {}
    names = [each.name for each in listed]
    if unknown := [name for name in effects if name not in names]:
        raise UsageError(f"`effects` names {unknown[0]!r}, which the server lacks. It has: {', '.join(names)}.")
    tools, shown_names = [], safe_names(names, prefix)
    for each in listed:
        effect = effects.get(each.name) or _hinted(each.annotations if trust_hints else None)
        try:
            tools.append(_wrap(client, each, shown_names[each.name], effect))
        except UsageError as error:
            if each.name in effects:
                raise
            # The user cannot mend a server's schema, and may not need this tool.
            logging.getLogger("toolsdk").warning("The MCP tool %r is left out. %s", each.name, error)
    return tools


async def _listed(client: Client) -> list[types.Tool]:
    page, cursors = await client.list_tools(), set()
    listed = {each.name: each for each in page.tools}
    # A cursor is opaque, so an empty one is not the end. One that comes a second time would never end.
    while page.next_cursor is not None and page.next_cursor not in cursors:
        cursors.add(page.next_cursor)
        page = await client.list_tools(cursor=page.next_cursor)
        listed |= {each.name: each for each in page.tools}
    return list(listed.values())


def _hinted(hints: types.ToolAnnotations | None) -> Effect:
    if hints and hints.read_only_hint:
        return ReadOnly()
    # The hint says that the same arguments do nothing more, so a call whose reply was lost is safe to send again.
    return Irreversible(idempotent=bool(hints and hints.idempotent_hint))


def _wrap(client: Client, remote: types.Tool, name: str, effect: Effect) -> RemoteTool:
    home = asyncio.get_running_loop()

    async def call(**arguments: Any) -> Any:
        if asyncio.get_running_loop() is not home:  # It would wait for ever.
            message = "An MCP tool runs only on its client's event loop. For the developer: use `await run.acall(...)`."
            return Error("internal", message, maybe_applied=False)
        meta: Any = None if isinstance(effect, ReadOnly) else {CALL_ID: current_call().key}
        # A server in this process inherits the sender's context, and would take this call's run for its own.
        context = contextvars.Context() if isinstance(client.server, MCPServer | Server) else None
        sent = asyncio.create_task(client.call_tool(remote.name, arguments, meta=meta), context=context)
        try:
            reply = await sent
        except MCPError as error:
            if (refused := refusal(error)) is None:
                raise
            return refused
        value = value_of(remote.meta, reply)
        return _Flagged(value) if reply.is_error and isinstance(value, dict) else value

    schema = checked_schema(remote.input_schema)
    options: Any = {"effect": effect, "classify": _classify_read if isinstance(effect, ReadOnly) else _classify_write}
    wrapped: RemoteTool = tool(call, name=name, description=remote.description, parameters=schema, **options)
    return wrapped


class _Flagged(dict[str, Any]):
    """The `{"error": text}` of a reply with `isError`. It failed, even if the text is "0" or repeats an argument."""


def _classify_write(value: Any) -> Error | None:
    return Error("rejected", value["error"], maybe_applied=True) if isinstance(value, _Flagged) else None


def _classify_read(value: Any) -> Result[Any] | None:
    # Text that ends in a line break is a file or a command's output, whatever failure it tells of.
    result = None if isinstance(value, str) and value.endswith("\n") else sniff(value)
    if isinstance(value, _Flagged) and not isinstance(result, Error):
        return Error("rejected", value["error"])
    return result
