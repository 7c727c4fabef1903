"""A toolbox in Google's Agent Development Kit: `Agent(tools=tools(box))`."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import quote

from toolsdk import Decision, Error, InboxItem, Recovery, Result, Run, Toolbox, UsageError
from toolsdk.extend import images, one_try, only_reads
from toolsdk_adapters._runs import (
    RunId,
    Runs,
    Values,
    approval_message,
    as_data,
    digest,
    extra,
    hears_user,
    not_to_be_made,
    question,
    to_ask_again,
)
from toolsdk_adapters._schemas import provider_schemas

with extra("google-adk"):
    from google.adk.models.llm_request import LlmRequest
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
_NOT_TAKEN = Error("approval_required", "An answer came, but could not be taken. The request is still in the inbox.")


def tools(
    box: Toolbox,
    *,
    run_id: RunId[ToolContext] = None,
    tenant: RunId[ToolContext] = None,
    facts: Values[ToolContext] = None,
    context: Values[ToolContext] = None,
) -> list[BaseTool]:
    """An ADK tool for each tool of the toolbox. The run is `app/user/session`, unless `run_id` names another.

    Each option is a value, or a function of the `ToolContext`. The functions are also called at the start of each turn,
    outside any tool call. A run of another tenant raises `UsageError` before the model is called, but after ADK has
    stored the message. Each new user message calls `run.progress()` once.

    A tool with no `approve` hook pauses with ADK's confirmation, whose payload is the question. With a stored session,
    another process can take the answer. These are the answers:

    - `"confirmed": True` runs the call once. The approver is `by` in the answer's payload, or else "user". A repeat
      needs `by`, and so does a call that needs two people. After the first of two, the model reads that the call still
      waits.
    - `"confirmed": False` records a denial, and the model reads the payload's `reason`. This revokes an approval from
      the inbox that has not been used.
    - A payload with other `args` denies the call, and the model is told what the approver wants.

    ADK cannot pause a call twice. If the preview has changed, the model is told to call again, and that new call
    pauses.

    After an answer in the inbox, run the session with no message. That calls the model even when there is nothing to
    tell. If the user sends a message during the wait, the model reads that the call waits, and the request stays in the
    inbox.

    Each turn first runs the approved calls, and tells the model what people have decided. That news is stored in the
    session, as an event of the agent's with `custom_metadata["toolsdk_catch_up"]`. The runner does not yield it, and it
    does not count as the user speaking. With several agents, the first to run that has the toolbox's tools is the one
    that is told.

    A call that a `before_tool_callback` delays or answers holds up the reply's later calls for three seconds at most.

    The result is the function's response, and images are its parts. There are three exceptions, because Gemini would
    refuse the request:

    - Gemini 1 and 2 get only an image's placeholder.
    - Data with a `$ref` goes as text, under `result`.
    - A tool's name that starts with a digit or a dash gets `_` before it.
    """
    how = "make tools(box, run_id=...) give an id for every call"
    runs = Runs(box, _lasting(run_id), facts, context, _lasting(tenant), how=how)
    schemas = provider_schemas(box)
    names = [each["name"] for each in schemas]
    shown_names = {name: _shown_name(name, names) for name in names}
    return [_Tool(runs, each, shown_names) for each in schemas]


def _lasting(name: RunId[ToolContext]) -> RunId[ToolContext]:
    """An `AgentTool` makes a new session for each of its calls, and the run must outlast them."""
    return (lambda ctx: name(session.outermost(ctx))) if callable(name) else name


class _Tool(BaseTool):
    def __init__(self, runs: Runs[ToolContext], schema: Mapping[str, Any], shown_names: Mapping[str, str]) -> None:
        super().__init__(name=shown_names[schema["name"]], description=schema["description"])
        self._runs, self._real_name, self._parameters = runs, schema["name"], schema["parameters"]
        self._siblings = set(shown_names.values())

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> dict[str, Any]:
        try:
            run = await self._runs.aopen(tool_context, _session_run_id(session.outermost(tool_context)))
            if tool_context.tool_confirmation is not None:
                await run.atenant()
        except UsageError:
            if tool_context.tool_confirmation is None:
                raise
            # ADK has stored another tenant's answer, and would give it to the next to run the session. A result uses
            # it up. The same error is then raised before the model is called.
            return _response(tool_context, _NOT_TAKEN)
        reply = session.reply_of(tool_context, self.name)
        ahead = [call.id or "" for call in reply.due_before if call.name in self._siblings]
        async with taking_turns(tool_context, reply.id, ahead, reads=only_reads(run, self._real_name)):
            with one_try(reply.id):
                result = await self._make(tool_context, run, args) if reply.refusal is None else reply.refusal
        return {"result": result} if isinstance(result, str) else _response(tool_context, result)

    async def process_llm_request(self, *, tool_context: ToolContext, llm_request: LlmRequest) -> None:
        """ADK calls this on each tool before each model request. The first call of a turn brings the news."""
        await super().process_llm_request(tool_context=tool_context, llm_request=llm_request)
        ctx, outermost = tool_context, session.outermost(tool_context)
        if not session.begins_turn(ctx, id(self._runs)):
            return
        run = await self._runs.aopen(ctx, _session_run_id(outermost))
        if not hears_user(run):
            return
        if message_id := session.last_message_id(outermost):
            await run.aprogress(message_id)
        if news := await run.acatch_up():
            # A new message stays the last, since that is where a guard in a callback looks for it.
            contents = llm_request.contents
            place = len(contents) - (bool(contents) and session.is_message(contents[-1]))
            contents.insert(place, await session.add_news(ctx, as_data(news)))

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

    async def _make(self, ctx: ToolContext, run: Run, args: dict[str, Any]) -> Result[Any] | str:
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
            if answered is not None and (stands := await self._without_a_call(ctx, run, answered)) is not None:
                return stands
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

    async def _without_a_call(self, ctx: ToolContext, run: Run, answered: InboxItem) -> Error | str | None:
        """The result of an answer that comes too late, when to make the call would open a new request."""
        told = session.news_since_call(ctx, self.name)
        if answered.status not in ("used", "denied") or not told:
            return not_to_be_made(answered)
        # ADK hides all that came after a call once it has a new result, so the model must be told again.
        return "\n".join(filter(None, [*told, await run.acatch_up()]))

    async def _record_answer(self, ctx: ToolContext, run: Run) -> tuple[InboxItem | None, bool]:
        """The call's item, as the person's answer has left it, and whether that answer was a yes."""
        shown = session.questions_answered(ctx).get(ctx.function_call_id or "", {})
        decision, item_id = _decision(ctx, shown), shown.get("inbox_id", "")
        # There is no item if it has been pruned, or if it was the tool's body that asked.
        item = await self._runs.afind(run, item_id)
        # A client can supply a session's events. They must not reach another tool's items, or go round a hook.
        if item is None or item.tool != self._real_name or not self._runs.pauses(run, self._real_name):
            return None, decision.approved
        if decision.approved:
            await self._runs.adecide(item_id, decision)
        else:
            await self._runs.arefuse(run, item_id, decision.by, decision.reason)
        return await self._runs.afind(run, item_id), decision.approved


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
