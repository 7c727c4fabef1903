"""Which run a call to our MCP server belongs to, so that no client is given another's."""

from __future__ import annotations

import logging
import math
import time
import uuid
import weakref
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from mcp.server import ServerRequestContext
from mcp.server.mcpserver import Context
from mcp.server.request_state import authenticated_principal
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolsdk import Error, InboxItem, LedgerError, Recovery, Result, Run, Toolbox, UsageError
from toolsdk.extend import arecall, aremember, keyed_digest
from toolsdk_adapters._runs import RunId, Runs, approval_id, digest, hears_user, no_run_id

Ctx: TypeAlias = Context[Any, Any]
RUN_ID, CALL_ID, MESSAGE_ID = (f"toolsdk/{key}" for key in ("run_id", "call_id", "message_id"))

_LULL = 60.0  # Seconds. A model in a loop does not pause for this long, so the user has probably spoken.
_FIX = (
    "this HTTP request belongs to no session, so give the write a `key=` (and send one that is not blank), "
    f"or pass server(box, run_id=...), or have the client send `{RUN_ID}` in `_meta`"
)
_NOT_YOURS = Error(
    "unauthorized",
    "The call did not run, since its conversation cannot be opened for this caller. The server's log says why.",
    recovery=Recovery(tier="ask_human", advice="Tell the user. Do not try again."),
)


class ClientCall(NamedTuple):
    run: Run
    name: str
    arguments: dict[str, Any]
    id: str | None
    message_id: object
    is_blind: bool = False
    """The run is a connection's, and nothing will say when the user speaks."""
    note_name: str | None = None
    """For a keyed write with no run id: the note that leads the same call back to its approval."""
    is_back: bool = False
    """It has come back to the run in which it asked."""


class Clients:
    """A call's run is the one that its request names, or else its connection's, or else one for that call alone."""

    def __init__(self, runs: Runs[Ctx], tenant: RunId[Ctx]) -> None:
        self._runs, self._tenant = runs, tenant
        self._process_run = f"mcp-{uuid.uuid4().hex}"
        self._connection_runs: dict[int, str] = {}
        self._refused_at: dict[str, float] = {}
        self._effects = {each["name"]: each["effect"] for each in runs.box.schemas()}

    async def open(self, ctx: Ctx, name: str, arguments: dict[str, Any]) -> ClientCall | Error:
        """The call in its run, or the refusal of a write whose repeat would go unnoticed."""
        request = _request(ctx)
        meta: dict[str, Any] = dict(request.meta or {}) if request else {}
        user, tenant = _user(request), self._tenant_mark(ctx)
        # A client chooses the id that it sends, so the id counts only among the runs of the user who signed in.
        named_run = f"{meta[RUN_ID]}{user}" if meta.get(RUN_ID) else None
        # One connection may serve several tenants, and each has a run of its own there.
        connection = self._connection_run(request)
        connection_run, owner = connection and f"{connection}{tenant}", f"{user}{tenant}"
        single_run = f"mcp-call{owner}-{uuid.uuid4().hex}"
        try:
            run = await self._runs.aopen(ctx, named_run or connection_run or single_run)
            if tenant:
                await run.atenant()
        except UsageError as error:  # Its words may name another tenant, so they go only to the log.
            logging.getLogger("toolsdk").warning("A call of %r was refused. %s", name, error)
            return _NOT_YOURS
        call = ClientCall(run, name, arguments, meta.get(CALL_ID), meta.get(MESSAGE_ID))
        if run.id == single_run:
            return await self._open_single(ctx, call, owner)
        if (refusal := self._runs.refusal(run, name)) is not None:
            return refusal
        return call._replace(is_blind=run.id == connection_run and not call.message_id)

    async def hear_user(self, call: ClientCall) -> None:
        """Tell the run that the user has spoken, if the request says so or a lull suggests it."""
        run = call.run
        if call.message_id and hears_user(run):
            await run.aprogress(str(call.message_id))
        elif call.is_blind and time.monotonic() >= self._refused_at.get(run.id, math.inf) + _LULL:
            del self._refused_at[run.id]
            await run.aprogress()

    async def note(self, call: ClientCall, result: Result[Any]) -> None:
        """Keep what the next call must know of this one's result."""
        item_id, code = approval_id(result), result.code if isinstance(result, Error) else None
        if call.is_blind and code in ("stopped", "denied"):  # Only the user's next message lifts these.
            self._refused_at[call.run.id] = time.monotonic()
        # The note is cleared once the outcome has been told, so that a denial binds no stranger.
        is_over = call.is_back and code not in ("stopped", "in_progress", "outcome_unknown")
        if call.note_name and (item_id or is_over or code == "denied"):
            await aremember(self._notes(), call.note_name, item_id)

    async def _open_single(self, ctx: Ctx, call: ClientCall, owner: str) -> ClientCall | Error:
        """A call that has a run to itself starts a new one, unless it comes back for its approval."""
        effect = self._effects.get(call.name)
        try:
            keyed = None if effect in (None, "read_only") else keyed_digest(call.run, call.name, call.arguments)
        except UsageError:  # Making the call will say what is wrong with it.
            return call
        if keyed is None and effect in ("dry_runnable", "irreversible"):
            return no_run_id(call.name, _FIX)
        call = call._replace(note_name=keyed and f"{keyed}{owner}")
        items = [item for item, _ in await answered(self._runs.box, ctx, call.name, call.arguments)]
        for item in items + await self._noted(call):
            if item.run_id.startswith(f"mcp-call{owner}-"):
                return call._replace(run=await self._runs.aopen(ctx, item.run_id), is_back=True)
        return call

    async def _noted(self, call: ClientCall) -> list[InboxItem]:
        """The approval that the same call asked for before, if its outcome has not been told."""
        with suppress(UsageError, LedgerError):  # It may have been pruned. Making the call will report an outage.
            if call.note_name and (item_id := await arecall(self._notes(), call.note_name)):
                return [await self._runs.box.inbox.aget(item_id)]
        return []

    def _tenant_mark(self, ctx: Ctx) -> str:
        """What marks a run as that of the request's tenant. It is empty if there is none."""
        tenant = self._tenant(ctx) if callable(self._tenant) else self._tenant
        return "" if tenant is None else f"+{digest(tenant)[:16]}"

    def _notes(self) -> Run:
        """Notes are in the ledger so that any worker finds them. No call is made in this run."""
        return self._runs.box.run("mcp-approvals")

    def _connection_run(self, request: ServerRequestContext[Any, Any] | None) -> str | None:
        if request is None:
            return self._process_run
        # A session object lasts for one request. The handshake is the one public object that lasts for a connection.
        hello = request.session.client_params
        if hello is None or request.protocol_version in MODERN_PROTOCOL_VERSIONS:
            is_http = request.request is not None
            return None if is_http else self._process_run  # A process on stdio has one client.
        if id(hello) not in self._connection_runs:
            self._connection_runs[id(hello)] = run_id = f"mcp-{uuid.uuid4().hex}"
            weakref.finalize(hello, self._connection_runs.pop, id(hello))
            weakref.finalize(hello, self._refused_at.pop, run_id, None)
        return self._connection_runs[id(hello)]


def question_key(item: InboxItem, name: str, arguments: dict[str, Any]) -> str:
    """Names a question. An answer under it counts for that item and this call alone, in any process."""
    return f"{item.id}.{digest([item.run_id, name, arguments])[:16]}"


async def answered(box: Toolbox, ctx: Ctx, name: str, arguments: dict[str, Any]) -> list[tuple[InboxItem, object]]:
    """The items that were put to a client for this call and that its request answers, each with the answer."""
    found: list[tuple[InboxItem, object]] = []
    for key, answer in (ctx.input_responses or {}).items():
        with suppress(UsageError):
            item = await box.inbox.aget(key.partition(".")[0])
            if key == question_key(item, name, arguments):
                found.append((item, answer))
    return found


def _request(ctx: Ctx) -> ServerRequestContext[Any, Any] | None:
    """There is none when code calls the server's `call_tool` itself."""
    try:
        return ctx.request_context
    except ValueError:
        return None


def _user(request: ServerRequestContext[Any, Any] | None) -> str:
    """What marks a run as that of the user who signed in. It is empty if nobody has."""
    principal = authenticated_principal(request) if request else None
    return f"@{digest(principal)[:16]}" if principal else ""
