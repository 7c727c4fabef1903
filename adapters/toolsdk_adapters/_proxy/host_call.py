"""One tool call of the host's. On the newer protocol it may take several requests, if a question comes between."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from mcp import types

from toolsdk import Decision, Error, InboxItem
from toolsdk_adapters._mcp_forms import APPROVAL_FORM, read_answer, shows_forms
from toolsdk_adapters._proxy.peer import Message, Peer, Unanswered, mapping, params_of
from toolsdk_adapters._runs import approval_message

_ANSWERS = ("inputResponses", "requestState")
_OUR_STATE = "toolsdk-approval-"
_PATIENCE = 3600.0  # Seconds that an approval form may stay open. After that its answer brings the form again.
_ENVELOPE = (types.PROTOCOL_VERSION_META_KEY, types.CLIENT_CAPABILITIES_META_KEY, types.CLIENT_INFO_META_KEY)


class HostCall:
    """`hello` is what the host said of itself in its handshake, if it made one. An undo has no host."""

    def __init__(self, host: Peer | None, request: Message, hello: Message) -> None:
        self.params = params_of(request)
        if str(self.params.get("requestState")).startswith(_OUR_STATE):  # It answers a form that is no longer open.
            self.params = without_answers(self.params)
        self.name, self.arguments = self.params.get("name"), self.params.get("arguments")
        self.meta = mapping(self.params.get("_meta"))
        self.request_id: str | int | None = request["id"]
        """The request that waits for a response. There is none once it has one, though the host may come back."""
        self.sent: Message | None = None
        self.response: Message | None = None
        self.value: object = None
        """The arguments that the server was sent for this call, its last response to them, and what that holds."""
        self.on_response: Callable[[HostCall], None] | None = None
        self._host, self._hello = host, hello
        self._state: object = None
        self._next_round: asyncio.Future[Message] | None = None

    @property
    def is_modern(self) -> bool:
        return types.PROTOCOL_VERSION_META_KEY in self.meta

    @property
    def waits_for_answers(self) -> bool:
        return self._next_round is not None and not self._next_round.done()

    @property
    def envelope(self) -> Message:
        """The part of `_meta` that every request needs on the newer protocol."""
        return {name: self.meta[name] for name in _ENVELOPE if name in self.meta}

    def respond(self, response: Message) -> None:
        """`response` holds a `result` or an `error`."""
        if self._host is not None and self.request_id is not None:
            id, self.request_id = self.request_id, None
            self._host.send({"jsonrpc": "2.0"} | response | {"id": id})

    async def ask(self, questions: Message) -> Message:
        """Respond that input is required, and wait for the host to call again. Gives what its new request adds."""
        if self._host is None:
            raise Unanswered(Error("rejected", "The server has a question, and there is no host.", maybe_applied=True))
        self._state, self._next_round = questions.get("requestState"), asyncio.get_running_loop().create_future()
        self.respond({"result": questions})
        params = await self._next_round
        return {name: params[name] for name in (*_ANSWERS, "_meta") if name in params}

    def take_answers(self, request: Message) -> bool:
        """Go on with this request, if it is this call again with the answers that it waits for."""
        params, waiting = params_of(request), self._next_round
        is_same = (params.get("name"), params.get("arguments") or {}) == (self.name, self.arguments or {})
        is_answer = params.get("requestState") == self._state and not params.keys().isdisjoint(_ANSWERS)
        if waiting is None or waiting.done() or not (is_same and is_answer):
            return False
        self.request_id, self.meta = request["id"], mapping(params.get("_meta"))
        waiting.set_result(params)
        return True

    async def approval(self, item: InboxItem) -> Decision | None:
        """What the host's user says. None leaves the item in the inbox."""
        offered = self.meta.get(types.CLIENT_CAPABILITIES_META_KEY, self._hello.get("capabilities"))
        client = mapping(self.meta.get(types.CLIENT_INFO_META_KEY, self._hello.get("clientInfo")))
        form = {"message": approval_message(item), "requestedSchema": APPROVAL_FORM}
        with suppress(ValueError, TimeoutError, Unanswered):  # A ValueError is an answer of another shape.
            if shows_forms(
                types.ClientCapabilities.model_validate({"elicitation": mapping(offered).get("elicitation")})
            ):
                answer = types.ElicitResult.model_validate(await asyncio.wait_for(self._show(form), _PATIENCE))
                return read_answer(answer, types.Implementation(name=str(client.get("name", "a host")), version=""))
        return None

    async def _show(self, form: Message) -> Any:
        if self._host is not None and not self.is_modern:
            return (await self._host.request("elicitation/create", form)).get("result")
        question = {"approval": {"method": "elicitation/create", "params": form}}
        state = f"{_OUR_STATE}{uuid.uuid4().hex}"
        again = await self.ask({"resultType": "input_required", "inputRequests": question, "requestState": state})
        return mapping(again.get("inputResponses")).get("approval")


def without_answers(params: Message) -> Message:
    return {name: value for name, value in params.items() if name not in _ANSWERS}


CALL: ContextVar[HostCall] = ContextVar("toolsdk_proxy_call")
"""The call that a tool's body or hook is working for."""
