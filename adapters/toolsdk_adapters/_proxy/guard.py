"""Takes the host's tool calls through a toolbox. All calls to one server are one run, which outlives the proxy."""

from __future__ import annotations

import asyncio
import os
import shlex
import subprocess
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

from mcp import types

from toolsdk import Error, Found, LedgerError, Policy, Result, Run, Toolbox, UsageError
from toolsdk.extend import only_reads, remember
from toolsdk_adapters._mcp_asked import Asked
from toolsdk_adapters._mcp_runs import CALL_ID, MESSAGE_ID
from toolsdk_adapters._proxy.catalog import ACCOUNT_ARGUMENT, SERVER_ARGUMENT, Catalog
from toolsdk_adapters._proxy.conversation import Conversation
from toolsdk_adapters._proxy.forwarding import exchange
from toolsdk_adapters._proxy.host_call import HostCall
from toolsdk_adapters._proxy.peer import Message, Unanswered, failure, mapping, not_run
from toolsdk_adapters._proxy.reading import as_read
from toolsdk_adapters._proxy.responses import response_to
from toolsdk_adapters._proxy.settings import Settings
from toolsdk_adapters._proxy.stderr import say
from toolsdk_adapters._proxy.upstream import Upstream
from toolsdk_adapters._runs import Runs

CHECKED = "checked settings"
"""The note that stands for the settings which were last found to fit the server."""
_CALL_IDS = (CALL_ID, "claudecode/toolUseId")
_ANSWERS = {"approval_required": "approve {}", "outcome_unknown": "resolve {} --happened (or --not-happened)"}
_ONLY_RECORD = Policy(call_attempts=1, step_retries=10**9, max_repeats=None, max_stall=None)


class Books(NamedTuple):
    """Where the calls to one server are kept."""

    ledger: str
    run_id: str
    surroundings: str
    account: str | None
    tenant: str | None


class Opened(NamedTuple):
    catalog: Catalog
    run: Run
    asked: Asked


class Guard:
    def __init__(self, server: Upstream, settings: Settings, books: Books) -> None:
        self._server, self._settings, self._books = server, settings, books
        self._opened: Opened | None = None
        self._boxes: list[Toolbox] = []
        self._is_stale = True
        self._listing = asyncio.Lock()
        self._conversation = Conversation(books.surroundings)
        self._unsaid: list[str] = []

    def forget_tools(self) -> None:
        """The server's tools may have changed, so the next call lists them again."""
        self._is_stale = True

    def reshapes(self, name: str) -> bool:
        return self._settings.reshapes(name)

    def close(self) -> None:
        for box in self._boxes:
            box.close()

    async def answer(self, call: HostCall) -> Message:
        """The response, unless the call has been given one already."""
        name, call_id = str(call.name), next(filter(None, map(call.meta.get, _CALL_IDS)), None)
        try:
            catalog, run, asked = await self.open(call.envelope, name)
        except (Unanswered, LedgerError, UsageError) as cause:
            return response_to(call, not_run(f"The call did not run. {cause}"), None, reshapes=False)
        reads = only_reads(run, name_in_box := catalog.names.get(name, name))
        await self._conversation.before(run, call.meta.get(MESSAGE_ID), reads=reads)
        answered = await asked.answered()
        call.on_response = self._shortcut(name, is_plain_read=reads and not answered)
        result = await run.acall(name_in_box, call.arguments, call_id=call_id)
        await self._conversation.after(run, result)
        self._unsaid += filter(None, [await asked.reminder(answered, result)])
        if isinstance(result, Found) and call.request_id is None:
            # The host already has the answer, so what a person has said meanwhile goes with the next one.
            self._unsaid += filter(None, [result.note])
            return {}
        schema = catalog.listed.get(name, {}).get("outputSchema")
        response = response_to(call, self._with_command(result), schema, reshapes=self.reshapes(name))
        if self._unsaid and isinstance(blocks := mapping(response.get("result")).get("content"), list):
            blocks.append({"type": "text", "text": " ".join(self._unsaid)})
            self._unsaid = []
        return response

    async def open(self, envelope: Message, name: str = "") -> Opened:
        """The server's tools as they are now. A name that is not among them may be one that was added in silence."""
        async with self._listing:
            if self._opened is None or self._is_stale or name not in self._opened.catalog.listed:
                self._is_stale = False
                try:
                    listed = await self._server.list_tools(envelope)
                    if self._opened is None or listed != self._opened.catalog.listed:
                        self._opened = await asyncio.to_thread(self._open, listed)
                except BaseException:
                    self._is_stale = True
                    raise
            return self._opened

    def toolbox(self, catalog: Catalog, ledger: str) -> Toolbox:
        return Toolbox(catalog.tools(), policy=catalog.policy(), ledger=ledger)

    def _shortcut(self, name: str, *, is_plain_read: bool) -> Callable[[HostCall], None] | None:
        """Tracing a read takes longer than all the rest, so the host does not wait. A write is recorded first."""
        has_remarks = self._unsaid or self._settings.may_remark_on(name)
        return _respond_if_plain if is_plain_read and not has_remarks else None

    def _open(self, listed: dict[str, Message]) -> Opened:
        catalog = Catalog(self._server, listed, self._settings, has_account=self._books.account is not None)
        if missing := self._settings.tools.keys() - listed.keys():
            say(f"The server no longer lists {', '.join(sorted(missing))}. The next start checks the settings again.")
            with closing(Toolbox([], ledger=self._books.ledger)) as notes:
                remember(notes.run(self._books.run_id, tenant=self._books.tenant), CHECKED, None)
        box = self.toolbox(catalog, self._books.ledger)
        self.close()  # A call that is still under way in the earlier toolbox opens it again.
        self._boxes = [*self._boxes[-1:], box]
        context = {SERVER_ARGUMENT: self._books.run_id, ACCOUNT_ARGUMENT: self._books.account}
        run = box.run(self._books.run_id, context=context, tenant=self._books.tenant)
        return Opened(catalog, run, Asked(Runs[None](box, run.id, None, None, how="set `run_id`"), run))

    def _with_command(self, result: Result[Any]) -> Result[Any]:
        """The model's reply is the only place where the user can learn how to answer."""
        recovery, how = result.recovery, _ANSWERS.get(getattr(result, "code", ""), "answer {} TEXT")
        if recovery is None or recovery.inbox_id is None:
            return result
        command = f"toolsdk {how.format(recovery.inbox_id)}"
        if os.path.exists(ledger := self._books.ledger):  # A database's URL may hold its password.
            command += f" --ledger {subprocess.list2cmdline([ledger]) if os.name == 'nt' else shlex.quote(ledger)}"
        say(f"A call waits for you: {command}")
        advice = f"{recovery.advice} Give the user this command, and never run it yourself: `{command}`."
        advice += " When the user has answered, make the same call again." if how in _ANSWERS.values() else ""
        return result.model_copy(update={"recovery": recovery.model_copy(update={"advice": advice})})


class Recorder(Guard):
    """For `--observe`: each call is traced, and the host gets what it would have got with no proxy."""

    def reshapes(self, name: str) -> bool:
        return False

    def toolbox(self, catalog: Catalog, ledger: str) -> Toolbox:
        return Toolbox(catalog.recorders(), policy=_ONLY_RECORD, ledger=ledger)

    async def answer(self, call: HostCall) -> Message:
        result = await super().answer(call)
        if call.sent is not None:  # If the host still waits, the server has given no response.
            return result
        try:  # It could not be recorded, which is no reason to hold it back.
            return await exchange(self._server, call.params)
        except Unanswered as cause:
            return failure(None, types.CONNECTION_CLOSED, cause.error.message)

    def _shortcut(self, name: str, *, is_plain_read: bool) -> Callable[[HostCall], None]:
        return lambda call: call.respond(call.response or {})


def _respond_if_plain(call: HostCall) -> None:
    is_as_asked = call.sent == (call.arguments or {})  # If an approver changed it, the result will say so.
    if is_as_asked and not isinstance(call.value, Error):
        result = as_read(call.value, call.sent or {})
        if isinstance(result, Found) and not (result.partial or result.note):
            call.respond(response_to(call, result, None, reshapes=False))
