"""A toolbox as an MCP server, on both generations of the protocol."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mcp import MCPError, types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolsdk import Error, Result, Toolbox, UsageError
from toolsdk_adapters._mcp_asked import Asked
from toolsdk_adapters._mcp_forms import APPROVAL_FORM, read_answer, shows_forms, tool_reply
from toolsdk_adapters._mcp_runs import ClientCall, Clients, Ctx, answered, question_key
from toolsdk_adapters._runs import RunId, Runs, Values, approval_message

EFFECT = "toolsdk/effect"

# `value` is left open. A view or a cut changes its shape, and a client raises on a mismatch after the tool has run.
_OUTPUT = {
    "type": "object",
    "required": ["kind"],
    "properties": {
        "kind": {"type": "string", "enum": ["found", "empty", "error", "low_confidence"]},
        "meaning": {"type": "string", "description": "What is known."},
        "advice": {"type": "string", "description": "What to do next."},
        "value": {"description": "The answer, if found."},
        "guess": {"description": "The candidates, if low_confidence."},
        "confidence": {"type": "number"},
        "scope": {"description": "What was searched, if empty."},
        **{name: {"type": "string"} for name in ("reason", "note", "code", "message", "reminder")},
        **{name: {"type": "boolean"} for name in ("partial", "replayed", "conclusive", "maybe_applied")},
    },
}


def server(
    box: Toolbox,
    name: str = "toolsdk",
    *,
    run_id: RunId[Ctx] = None,
    facts: Values[Ctx] = None,
    context: Values[Ctx] = None,
    tenant: RunId[Ctx] = None,
    **settings: Any,
) -> MCPServer[Any]:
    """An `MCPServer` with the toolbox's tools. `settings` go to its constructor.

    `run_id`, `facts`, `context` and `tenant` are values, or functions of the request's `Context`. Tenants never share a
    run: a call that names another tenant's gives `unauthorized`.

    The default run is the one that the request's metadata names, or else the connection's. A connection is a process on
    stdio, or a session of an older protocol revision over HTTP or SSE. MCP does not say when the user speaks, so a call
    that comes a minute or more after the last `stopped` or `denied` counts as `run.progress()`.

    Over HTTP with no session and no run id, each call has its own run. A dry-runnable or irreversible write then needs
    a `key` that is not blank. It runs once, and only the same call again finds its answer in the inbox.

    A host can name the run, the call and the user's message in a request's `_meta`. The manual's reference lists the
    keys. Without the SDK's `auth=`, use run ids that nobody can guess.

    With no `approve` hook, a call that needs approval shows a form (an elicitation) with its preview. A no or a decline
    is recorded as a denial. If the form is dismissed or the client cannot show one, the result is `approval_required`
    and the request waits in the inbox. A form does not say who filled it in, so none is shown for a call that needs two
    people.

    After an answer in the inbox, the same call again gives the outcome, and runs if it is approved. Any other tool's
    result tells of what was denied, has lapsed or was run by `box.resume()`. It also has a `reminder` of a call that is
    approved and still to be made.

    Other details:

    - A result is sent as its `render()`, both as text and as structured content, and images follow as image blocks. An
      `Error` sets `isError`. The output schema describes the four results and leaves `value` open.
    - Annotations come from the effect, which `_meta["toolsdk/effect"]` names. No write is marked non-destructive or
      idempotent, since in MCP those mean that it only adds, and that a second call does nothing more.
    - An `Mcp-Param-*` header that contradicts its argument is refused. An invalid `x-mcp-header` raises `UsageError`.
    - A `@tool` also works directly under the SDK's own `@server.tool()`. The SDK then sends the result's JSON dump,
      sets no `isError` and opens no run, so writes and guards need this function.
    """
    runs = Runs(box, run_id, facts, context, tenant, how="make server(box, run_id=...) give an id for every request")
    return _Server(runs, Clients(runs, tenant), name, **{"log_level": None} | settings)


class _Server(MCPServer[Any]):
    def __init__(self, runs: Runs[Ctx], clients: Clients, name: str, **settings: Any) -> None:
        super().__init__(name, **settings)
        self._runs, self._clients = runs, clients
        self._listed = {each["name"]: _listing(each) for each in runs.box.schemas()}

    async def list_tools(self) -> list[types.Tool]:
        added = await super().list_tools()
        return [*self._listed.values(), *(each for each in added if each.name not in self._listed)]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Ctx | None = None
    ) -> types.CallToolResult | types.InputRequiredResult:
        if name not in self._listed and any(each.name == name for each in await super().list_tools()):
            return await super().call_tool(name, arguments, context)
        ctx = context or Context(mcp_server=self)
        call = await self._clients.open(ctx, name, arguments)
        if isinstance(call, Error):
            return tool_reply(call)
        await self._clients.hear_user(call)
        await self._take_answers(ctx, call)
        asked = Asked(self._runs, call.run)
        earlier = await asked.answered()
        result = await self._make_with_approvals(context, call)
        if isinstance(result, types.InputRequiredResult):
            return result
        return tool_reply(result, await asked.reminder(earlier, result))

    def _tool_input_schema(self, name: str) -> dict[str, Any] | None:
        """The SDK checks a request's `Mcp-Param-*` headers against this, and has no public way to supply it."""
        return self._listed[name].input_schema if name in self._listed else super()._tool_input_schema(name)

    async def _take_answers(self, ctx: Ctx, call: ClientCall) -> None:
        """On the newer protocol, a call comes again with the answers to its questions."""
        for item, answer in await answered(self._runs.box, ctx, call.name, call.arguments):
            # A client can send answers unasked. They must not reach another run's items, or go round a hook.
            if item.run_id == call.run.id and self._runs.pauses(call.run, item.tool or "") and item.approvals == 1:
                await self._record(ctx, item.id, answer)

    async def _make_with_approvals(self, ctx: Ctx | None, call: ClientCall) -> Result[Any] | types.InputRequiredResult:
        """Make the call, and again after each approval or denial that the client's user gives."""
        while True:
            result = await call.run.acall(call.name, call.arguments, call_id=call.id)
            await self._clients.note(call, result)
            item_id = self._runs.awaited(call.run, call.name, result)
            if item_id is None or ctx is None or not shows_forms(ctx.client_capabilities):
                return result
            item = await self._runs.box.inbox.aget(item_id)
            if item.approvals > 1:  # A form does not say who filled it in, so its yes would not count.
                return result
            key, message = question_key(item, call.name, call.arguments), approval_message(item)
            if key in (ctx.input_responses or {}):  # It was asked, and the answer was neither yes nor no.
                return result
            if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                form = types.ElicitRequestFormParams(message=message, requested_schema=APPROVAL_FORM)
                return types.InputRequiredResult(input_requests={key: types.ElicitRequest(params=form)})
            try:
                answer = await ctx.session.elicit_form(message, APPROVAL_FORM, ctx.request_context.request_id)
            except MCPError:  # The item still waits in the inbox.
                return result
            if not await self._record(ctx, item_id, answer):
                return result

    async def _record(self, ctx: Ctx, item_id: str, answer: object) -> bool:
        """Whether the answer was a yes or a no. A dismissed form is neither."""
        hello = ctx.session.client_params
        decision = read_answer(answer, hello.client_info if hello else None)
        if decision is None:
            return False
        await self._runs.adecide(item_id, decision)
        return True


def _listing(schema: Mapping[str, Any]) -> types.Tool:
    name, effect = schema["name"], schema["effect"]
    if problem := find_invalid_x_mcp_header(schema["parameters"]):
        raise UsageError(f"Clients would drop the tool {name!r}. Correct or remove its x-mcp-header: {problem}.")
    return types.Tool(
        name=name,
        description=schema["description"],
        input_schema=schema["parameters"],
        output_schema=_OUTPUT,
        annotations=_hints(effect),
        _meta={EFFECT: effect or "undeclared"},
    )


def _hints(effect: str | None) -> types.ToolAnnotations:
    if effect == "read_only":
        return types.ToolAnnotations(read_only_hint=True, destructive_hint=False, idempotent_hint=True)
    # MCP's "not destructive" means that it only adds, which no effect says: a deletion can be reversible.
    destructive = True if effect in ("dry_runnable", "irreversible") else None
    # MCP's "idempotent" means that a second call does nothing more. Ours means only that one call may be sent again.
    return types.ToolAnnotations(read_only_hint=False, destructive_hint=destructive, idempotent_hint=False)
