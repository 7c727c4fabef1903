"""A toolbox as an MCP server, on both generations of the protocol."""

from __future__ import annotations

import math
import time
import uuid
import weakref
from typing import Any, NamedTuple, TypeAlias

from mcp import MCPError, types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolsdk import Error, Result, Run, Toolbox, UsageError
from toolsdk_adapters._mcp_forms import APPROVAL_FORM, approval_message, read_answer, shows_forms, tool_reply
from toolsdk_adapters._runs import RunId, Runs, Values, digest, hears_user, setting

Ctx: TypeAlias = Context[Any, Any]
RUN_ID, CALL_ID, MESSAGE_ID, EFFECT = (f"toolsdk/{key}" for key in ("run_id", "call_id", "message_id", "effect"))
_LULL = 60.0  # Seconds. A model in a loop does not pause for this long, so the user has probably spoken.

# `value` is left open. A view or a cut changes its shape, and a client raises on a mismatch after the tool has run.
_OUTPUT = {
    "type": "object",
    "required": ["kind"],
    "properties": {
        "kind": {"type": "string", "enum": ["found", "empty", "error", "low_confidence"]},
        "value": {"description": "The answer, if found."},
        "guess": {"description": "The candidates, if low_confidence."},
        "confidence": {"type": "number"},
        "scope": {"description": "What was searched, if empty."},
        "recovery": {"type": "object", "description": "What to do next."},
        **{name: {"type": "string"} for name in ("reason", "note", "code", "message")},
        **{name: {"type": "boolean"} for name in ("partial", "replayed", "conclusive", "retryable", "maybe_applied")},
    },
}


def server(
    box: Toolbox,
    name: str = "toolsdk",
    *,
    run_id: RunId[Ctx] = None,
    facts: Values[Ctx] = None,
    context: Values[Ctx] = None,
    **settings: Any,
) -> MCPServer[Any]:
    """An `MCPServer` with the toolbox's tools. `settings` go to its constructor.

    `run_id`, `facts` and `context` are values, or functions of the request's `Context`. The default run is the one
    that the request's metadata names, or else the connection's, or else the server's.
    """
    runs = Runs(box, run_id, facts, context, how="make server(box, run_id=...) give an id for every request")
    return _Server(runs, name, **{"log_level": None} | settings)


class _Call(NamedTuple):
    run: Run
    name: str
    arguments: dict[str, Any]
    id: str | None
    is_blind: bool
    """Nothing will say when the user speaks."""

    def key(self, item_id: str) -> str:
        """Names a question. An answer under it counts for that item and this call alone, in any process."""
        return f"{item_id}.{digest([self.run.id, self.name, self.arguments])[:16]}"


class _Server(MCPServer[Any]):
    def __init__(self, runs: Runs[Ctx], name: str, **settings: Any) -> None:
        super().__init__(name, **settings)
        self._runs, self._shared_run = runs, f"mcp-{uuid.uuid4().hex}"
        self._connection_runs: dict[int, str] = {}
        self._refused_at: dict[str, float] = {}
        self._listed = [
            types.Tool(
                name=each["name"],
                description=each["description"],
                input_schema=each["parameters"],
                output_schema=_OUTPUT,
                annotations=_hints(each["effect"], each["idempotent"]),
                _meta={EFFECT: each["effect"] or "undeclared"},
            )
            for each in runs.box.schemas()
        ]

    async def list_tools(self) -> list[types.Tool]:
        added = await super().list_tools()
        return [*self._listed, *(each for each in added if not self._is_ours(each.name))]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Ctx | None = None
    ) -> types.CallToolResult | types.InputRequiredResult:
        if not self._is_ours(name) and any(each.name == name for each in await super().list_tools()):
            return await super().call_tool(name, arguments, context)
        ctx = context or Context(mcp_server=self)
        meta: dict[str, Any] = dict(context.request_context.meta or {}) if context else {}
        own_id = self._default_run(context)
        run = await self._runs.aopen(ctx, meta.get(RUN_ID) or own_id)
        is_blind = run.id == own_id and not meta.get(MESSAGE_ID)
        call = _Call(run, name, arguments, meta.get(CALL_ID), is_blind)
        await self._hear_user(call, meta.get(MESSAGE_ID))
        await self._take_answers(ctx, call)
        result = await self._make_with_approvals(context, call)
        if isinstance(result, types.InputRequiredResult):
            return result
        if is_blind and isinstance(result, Error) and result.code in ("stopped", "denied"):
            self._refused_at[run.id] = time.monotonic()  # Only the user's next message lifts these.
        return tool_reply(result)

    async def _hear_user(self, call: _Call, message_id: object) -> None:
        """Tell the run that the user has spoken, if the request says so or a lull suggests it."""
        run = call.run
        if message_id and hears_user(run):
            await run.aprogress(str(message_id))
        elif call.is_blind and time.monotonic() >= self._refused_at.get(run.id, math.inf) + _LULL:
            del self._refused_at[run.id]
            await run.aprogress()

    async def _take_answers(self, ctx: Ctx, call: _Call) -> None:
        """On the newer protocol, a call comes again with the answers to its questions."""
        for key, answer in (ctx.input_responses or {}).items():
            item_id = key.partition(".")[0]
            if key == call.key(item_id) and await self._may_answer(call.run, item_id):
                await self._record(ctx, item_id, answer)

    async def _make_with_approvals(self, ctx: Ctx | None, call: _Call) -> Result[Any] | types.InputRequiredResult:
        """Make the call, and again after each approval or denial that the client's user gives."""
        while True:
            result = await self._make(ctx, call)
            item_id = self._runs.awaited(call.run, call.name, result)
            if item_id is None or ctx is None or not shows_forms(ctx.client_capabilities):
                return result
            key, message = call.key(item_id), approval_message(await self._runs.box.inbox.aget(item_id))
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

    async def _make(self, ctx: Ctx | None, call: _Call) -> Result[Any]:
        run, name, arguments, call_id, is_blind = call
        if (refusal := self._runs.refusal(run, name)) is not None:
            return refusal
        result = await run.acall(name, arguments, call_id=call_id)
        if is_blind and self._is_strangers_loop(ctx, run, name, result):
            await run.aprogress()
            return await run.acall(name, arguments, call_id=call_id)
        return result

    def _is_ours(self, name: str) -> bool:
        return any(each.name == name for each in self._listed)

    def _is_strangers_loop(self, ctx: Ctx | None, run: Run, name: str, result: Result[Any]) -> bool:
        """Over HTTP the server's run holds the calls of many clients, and together they are no loop."""
        is_crowded = run.id == self._shared_run and ctx is not None and ctx.request_context.request is not None
        is_stopped = isinstance(result, Error) and result.code == "stopped"
        return is_crowded and is_stopped and setting(self._runs.box, name, "max_calls") is None

    def _default_run(self, ctx: Ctx | None) -> str:
        # A session object lasts for one request. The handshake is the one public object that lasts for a connection.
        if ctx is None or ctx.protocol_version in MODERN_PROTOCOL_VERSIONS or not (hello := ctx.session.client_params):
            return self._shared_run
        if id(hello) not in self._connection_runs:
            self._connection_runs[id(hello)] = run_id = f"mcp-{uuid.uuid4().hex}"
            weakref.finalize(hello, self._connection_runs.pop, id(hello))
            weakref.finalize(hello, self._refused_at.pop, run_id, None)
        return self._connection_runs[id(hello)]

    async def _record(self, ctx: Ctx, item_id: str, answer: object) -> bool:
        """Whether the answer was a yes or a no. A dismissed form is neither."""
        hello = ctx.session.client_params
        decision = read_answer(answer, hello.client_info if hello else None)
        if decision is None:
            return False
        await self._runs.adecide(item_id, decision)
        return True

    async def _may_answer(self, run: Run, item_id: str) -> bool:
        """A client can send answers unasked. They must not reach another run's items, or go round a hook."""
        try:
            item = await self._runs.box.inbox.aget(item_id)
        except UsageError:
            return False
        return item.run_id == run.id and self._runs.pauses(run, item.tool or "")


def _hints(effect: str | None, idempotent: bool) -> types.ToolAnnotations:
    if effect == "read_only":
        return types.ToolAnnotations(read_only_hint=True, destructive_hint=False, idempotent_hint=True)
    # MCP's "not destructive" means that it only adds, which no effect says: a deletion can be reversible.
    destructive = True if effect in ("dry_runnable", "irreversible") else None
    return types.ToolAnnotations(read_only_hint=False, destructive_hint=destructive, idempotent_hint=idempotent)
