"""A toolbox in Google's Agent Development Kit: `Agent(tools=tools(box))`."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from toolsdk import Decision, Error, InboxItem, Recovery, Result, Run, Toolbox, UsageError
from toolsdk.extend import images, one_try, only_reads
from toolsdk_adapters._runs import (
    RunId,
    Runs,
    Values,
    approval_message,
    digest,
    extra,
    hears_user,
    question,
    to_ask_again,
)
from toolsdk_adapters._schemas import provider_schemas

with extra("google-adk"):
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.tool_context import ToolContext
    from google.genai import types

    from toolsdk_adapters import _google_adk_session as session
    from toolsdk_adapters._google_adk_order import taking_turns

__all__ = ["tools"]

_LONGEST_PART = 150  # Three of these fit in a run's id.
_REFUSES_IMAGES = re.compile(r"(^|/)gemini-[12]\.")  # These answer 400 to a function's response that has one.
_REFUSED = Error(
    "denied",
    "The user said no, so this call did not run.",
    recovery=Recovery(tier="replan", advice="Do not make this call again unless the user asks for it."),
)


def tools(
    box: Toolbox,
    *,
    run_id: RunId[ToolContext] = None,
    facts: Values[ToolContext] = None,
    context: Values[ToolContext] = None,
) -> list[BaseTool]:
    """An ADK tool for each tool of the toolbox. The run is the session, unless `run_id` names another.

    Each option is a value, or a function of the `ToolContext`.
    """
    # An `AgentTool` makes a new session for each of its calls, and the run must outlast them.
    lasting_id = (lambda ctx: run_id(session.outermost(ctx))) if callable(run_id) else run_id
    runs = Runs(box, lasting_id, facts, context, how="make tools(box, run_id=...) give an id for every call")
    schemas = provider_schemas(box)
    names = [each["name"] for each in schemas]
    shown_names = {name: _shown_name(name, names) for name in names}
    return [_Tool(runs, each, shown_names) for each in schemas]


class _Tool(BaseTool):
    def __init__(self, runs: Runs[ToolContext], schema: Mapping[str, Any], shown_names: Mapping[str, str]) -> None:
        super().__init__(name=shown_names[schema["name"]], description=schema["description"])
        self._runs, self._real_name, self._parameters = runs, schema["name"], schema["parameters"]
        self._siblings = set(shown_names.values())

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> dict[str, Any]:
        run = await self._runs.aopen(tool_context, _session_run_id(session.outermost(tool_context)))
        reply = session.reply_of(tool_context, self.name)
        ahead = [call.id or "" for call in reply.due_before if call.name in self._siblings]
        async with taking_turns(tool_context, reply.id, ahead, reads=only_reads(run, self._real_name)):
            with one_try(reply.id):
                result = await self._make(tool_context, run, args) if reply.refusal is None else reply.refusal
        return _response(tool_context, result)

    def __deepcopy__(self, memo: object) -> _Tool:
        """A copy of an agent shares the toolbox, whose ledger cannot be copied."""
        return copy.copy(self)

    def _get_declaration(self) -> types.FunctionDeclaration:
        parameters = copy.deepcopy(self._parameters)  # A callback may change the request that this goes into.
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=parameters
        )

    def _detect_error_in_response(self, response: object) -> str | None:
        """ADK asks this for the `error.type` of its span."""
        return response.get("code") if isinstance(response, dict) and response.get("kind") == "error" else None

    async def _make(self, ctx: ToolContext, run: Run, args: dict[str, Any]) -> Result[Any]:
        name, outermost = self._real_name, session.outermost(ctx)
        if (refusal := self._runs.refusal(run, name)) is not None:
            return refusal
        if hears_user(run) and (message_id := session.last_message_id(outermost)):
            await run.aprogress(message_id)
        answered = None
        if ctx.tool_confirmation is not None:
            answered, is_yes = await self._record_answer(ctx, run)
            # After a no, the call is made only to learn its outcome, and only if it can no longer run.
            if not is_yes and (answered is None or answered.status not in ("denied", "used")):
                return _REFUSED
        result = await run.acall(name, args, call_id=ctx.function_call_id)
        item_id = self._runs.awaited(run, name, result)
        # An `AgentTool` cannot be resumed. An item that was answered and still waits needs a name.
        if item_id is None or ctx is not outermost or (answered is not None and answered.id == item_id):
            return result
        if ctx.tool_confirmation is not None:  # ADK drops a second request for one call's confirmation.
            return to_ask_again(result)
        item = await self._runs.box.inbox.aget(item_id)
        ctx.request_confirmation(hint=approval_message(item), payload=question(item))
        ctx.actions.skip_summarization = True
        return result

    async def _record_answer(self, ctx: ToolContext, run: Run) -> tuple[InboxItem | None, bool]:
        """The item that the person was shown, as their answer has left it, and whether that answer was a yes."""
        inbox, shown = self._runs.box.inbox, session.questions_answered(ctx).get(ctx.function_call_id or "", {})
        decision = _decision(ctx, shown)
        with suppress(UsageError):  # It has been pruned, or it was the tool's body that asked.
            item = await inbox.aget(shown.get("inbox_id", ""))
            # A client can supply a session's events. They must not reach another run's items, or go round a hook.
            if (item.run_id, item.tool) == (run.id, self._real_name) and self._runs.pauses(run, self._real_name):
                await self._runs.adecide(item.id, decision)
                return await inbox.aget(item.id), decision.approved
        return None, decision.approved


def _decision(ctx: ToolContext, shown: Mapping[str, Any]) -> Decision:
    """A form may send back the question that it showed, so only what the person has changed is their word."""
    answer = ctx.tool_confirmation
    payload = answer.payload if answer and isinstance(answer.payload, dict) else {}
    said = {name: value for name, value in payload.items() if value != shown.get(name)}
    by, reason = (said[name] if isinstance(said.get(name), str) else None for name in ("by", "reason"))
    if "args" in said:
        return Decision(False, by, f"The approver wants these arguments instead: {json.dumps(said['args'])}")
    return Decision(bool(answer and answer.confirmed), by, reason)


def _response(ctx: ToolContext, result: Result[Any]) -> dict[str, Any]:
    text = result.render()
    # Gemini takes a "$ref" for the name of an attachment and fails the request, so such data goes as text.
    response: dict[str, Any] = {"result": text} if '"$ref":' in text else json.loads(text)
    pictures = [types.Part.from_bytes(data=data, mime_type=kind) for kind, data in images(result)]
    if pictures and not _REFUSES_IMAGES.search(session.model_of(ctx).model):
        response["images"] = pictures  # ADK moves them out of the data and into the response's parts.
    return response


def _session_run_id(ctx: ToolContext) -> str:
    """A session's id is unique only for one app and one user."""
    parts = (quote(part, safe="@") for part in (ctx.session.app_name, ctx.session.user_id, ctx.session.id))
    return "/".join(part if len(part) <= _LONGEST_PART else f"#{digest(part)}" for part in parts)


def _shown_name(name: str, taken: Collection[str]) -> str:
    """Gemini refuses a name that starts with a digit or a dash."""
    if re.match("[A-Za-z_]", name):
        return name
    return f"_{name}" if len(name) < 64 and f"_{name}" not in taken else f"_{name[:54]}_{digest(name)[:8]}"
