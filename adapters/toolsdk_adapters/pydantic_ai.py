"""A toolbox in Pydantic AI: `Agent(model, toolsets=[toolset(box)])`."""

from __future__ import annotations

import copy
import json
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from toolsdk import Decision, Error, Found, Result, Run, Toolbox
from toolsdk.extend import arecall, aremember, images, one_try
from toolsdk_adapters._endings import UNFINISHED, cut_off
from toolsdk_adapters._namespaces import misrouted
from toolsdk_adapters._runs import (
    RunId,
    Runs,
    Values,
    digest,
    extra,
    hears_user,
    not_to_be_made,
    question,
    to_ask_again,
)
from toolsdk_adapters._schemas import provider_schemas

with extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolDefinition, ToolFailed, ToolReturn
    from pydantic_ai.messages import (
        FileUrl,
        ModelRequest,
        ModelResponse,
        ToolCallPart,
        ToolResultSource,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import Model
    from pydantic_ai.tools import ToolAnnotations
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

    from toolsdk_adapters import _pydantic_ai_history as history
    from toolsdk_adapters._pydantic_ai_history import Pause

__all__ = ["toolset"]

_UNPARSED = "toolsdk: unparsed arguments"
_PUT_TO_A_PERSON = Error("approval_required", "It was put to a person. You will be told what they decide.")


def toolset(
    box: Toolbox,
    *,
    run_id: RunId[RunContext[Any]] = None,
    tenant: RunId[RunContext[Any]] = None,
    facts: Values[RunContext[Any]] = None,
    context: Values[RunContext[Any]] = None,
) -> AbstractToolset[Any]:
    """The toolbox as a toolset. The run is the conversation, unless `run_id` names another.

    Each option is a value, or a function of the `RunContext`. A conversation of another tenant raises `UsageError`
    before the model is called. Each new user prompt calls `run.progress()` once, and a resume does not.

    A tool with no `approve` hook pauses the run, so the agent needs `DeferredToolRequests` in its `output_type`, or a
    handler for deferred calls. The question is in the deferred call's `metadata`. These are the answers:

    - `True` runs the call once. The approver is `by` in the answer's metadata, or else "user". A repeat needs `by`, and
      so does a call that needs two people: without it, the model reads `approval_required`. The run pauses again after
      the first of two names, or if the preview has changed.
    - `ToolApproved(override_args=...)` denies the first arguments and puts the new ones in the history. If they need
      approval, the run pauses again and shows them.
    - `False` or `ToolDenied(reason)` records a denial, in the name that `answered_by` gives, and the model reads
      `denied`. This revokes an approval from the inbox that has not been used.

    The question is noted in the metadata of the model's response, so store `all_messages()` after a pause. A call
    cannot pause twice if the history loses that metadata, as a `Conversation` does, or if an inline handler gave the
    answer. After a changed preview, the model then reads `approval_required` and is told to call again. That new call
    pauses.

    After an answer in the inbox, run the agent on its history with no prompt and no answers. If the call still waits,
    the run pauses again. If the agent has instructions, such a run calls the model even when there is nothing to tell.

    If the user sends a prompt instead, the paused call gets its result as things stand, which may be that it still
    waits. The framework closes other tools' deferred calls as interrupted. Once the request is approved, the next run
    makes the call before it asks the model. Such a late decision goes into the history as a data part of the kind
    `toolsdk.catch_up`, which is neither a system prompt nor the user's words. So do settled outcomes and answers to
    questions.

    Other details:

    - Every tool that is not `ReadOnly` is `sequential`, so it does not overlap with the agent's other tools either.
    - The response's `finish_reason` and `state` say whether it was cut off. The framework fills in "stop" for a chat
      completion that gives no ending. That counts as cut off only from the providers `openai` and `azure`.
    - Images, `BinaryContent` and file URLs in a tool's value reach the model as files. A `ToolReturn` that is `Found`
      keeps its `metadata` and `tools`, which the model does not see and the ledger does not store.
    - An `Error` spends none of the agent's retries. It sets the error flag only for Anthropic's models, because for
      OpenAI's the framework would escape the text a second time.
    """
    return _Toolset(Runs(box, run_id, facts, context, tenant, how="give toolset(box, run_id=...) an id"))


class _Toolset(AbstractToolset[Any]):
    def __init__(self, runs: Runs[RunContext[Any]]) -> None:
        self._runs, self._tools = runs, {}
        self._has_caught_up = False
        self._disguised: tuple[ModelResponse, Any] | None = None
        """A paused response that passes for an interrupted one, and its real state."""
        for each in provider_schemas(runs.box):
            reads = None if each["effect"] is None else each["effect"] == "read_only"
            definition = ToolDefinition(
                name=each["name"],
                description=each["description"],
                parameters_json_schema=each["parameters"],
                annotations=ToolAnnotations(read_only=reads),
                sequential=not reads,
            )
            self._tools[each["name"]] = ToolsetTool(
                toolset=self, tool_def=definition, max_retries=1, args_validator=_Unchecked()
            )

    @property
    def id(self) -> str | None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        own = copy.copy(self)
        if not (calls := history.open_calls(ctx)):
            return own
        history.copy_latest_response(ctx)
        # The framework refuses a new prompt after open calls, unless their response was interrupted. We cannot close
        # them yet, because a toolset is not told whether answers to them have come with the prompt.
        if ctx.prompt is not None:
            run = await self._runs.aopen(ctx, ctx.conversation_id)
            is_ours = any([await self._seen(ctx, run, call.tool_call_id) for call in calls])
            paused = history.latest_response(ctx)[1]  # Another toolset may have copied it since.
            if is_ours and paused.state != "interrupted":
                own._disguised, paused.state = (paused, paused.state), "interrupted"
        return own

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """This runs before each model request, which is the only place where a toolset meets prompts and denials."""
        self._end_disguise(ctx)
        parts = ctx.messages[-1].parts if ctx.messages and isinstance(ctx.messages[-1], ModelRequest) else []
        returns = [part for part in parts if isinstance(part, ToolReturnPart)]
        denials = [part for part in returns if part.outcome == "denied"]
        prompt = _user_prompt(ctx, parts, beside_returns=bool(returns))
        # Unless this run has put a prompt after them, open calls are about to be made again and give their own results.
        has_moved_on = prompt is not None and ctx.messages[-1].run_id == ctx.run_id
        catches_up = bool(ctx.messages) and not self._has_caught_up and (has_moved_on or not history.open_calls(ctx))
        if denials or prompt or catches_up:
            run = await self._runs.aopen(ctx, ctx.conversation_id)
            await self._end_pauses(ctx, run, denials, has_moved_on=has_moved_on)
            await self._begin_turn(ctx, run, prompt, catches_up=catches_up)
        return dict(self._tools)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (refusal := _refusal_of(ctx)) is not None:
            return _reply(ctx, refusal)
        run, call_id = await self._runs.aopen(ctx, ctx.conversation_id), ctx.tool_call_id or ""
        if (refusal := self._runs.refusal(run, name)) is not None:
            return _reply(ctx, refusal)
        seen = await self._seen(ctx, run, call_id) if _is_resumed(ctx) else None
        if seen is not None and (error := not_to_be_made(await self._runs.afind(run, seen["inbox_id"]))) is not None:
            return _reply(ctx, error)
        edited = seen is not None and ctx.tool_call_approved and await self._record_approval(ctx, run, seen, tool_args)

        with one_try(f"{ctx.run_id} {ctx.run_step}"):
            result = await run.acall(name, tool_args.get(_UNPARSED, tool_args), call_id=call_id)
        item_id = self._runs.awaited(run, name, result)
        if item_id is None:
            return _reply(ctx, result)
        if seen is not None and not _can_pause_again(ctx, seen, item_id):
            return _reply(ctx, result if edited or seen["inbox_id"] == item_id else to_ask_again(result))
        pause = Pause(inbox_id=item_id, run_id=run.id, tool=name, args_digest=digest(tool_args), agent_run=ctx.run_id)
        await _note_pause(ctx, run, pause, tool_args if edited else None, is_first=seen is None)
        raise ApprovalRequired(metadata=question(await self._runs.box.inbox.aget(item_id)))

    async def _end_pauses(
        self, ctx: RunContext[Any], run: Run, denials: list[ToolReturnPart], *, has_moved_on: bool
    ) -> None:
        with one_try(uuid.uuid4().hex):
            for denial in denials:
                await self._record_denial(ctx, run, denial)
            for call in history.open_calls(ctx) if has_moved_on else []:
                await self._close(ctx, run, call)

    async def _begin_turn(
        self, ctx: RunContext[Any], run: Run, prompt: UserPromptPart | None, *, catches_up: bool
    ) -> None:
        if prompt and hears_user(run):
            await run.aprogress(prompt.timestamp.isoformat())
        if catches_up and hears_user(run):
            await _catch_up(ctx, run, f"news for {digest(list(self._tools))}")
        self._has_caught_up |= catches_up

    def _end_disguise(self, ctx: RunContext[Any]) -> None:
        if self._disguised is not None:
            (paused, state), self._disguised = self._disguised, None
            paused.state = history.latest_response(ctx)[1].state = state  # The framework may have copied it.

    async def _close(self, ctx: RunContext[Any], run: Run, call: ToolCallPart) -> None:
        """Give a paused call its result as things stand, since the user has spoken again."""
        if (seen := await self._seen(ctx, run, call.tool_call_id)) is None:
            return
        item = await self._runs.afind(run, seen["inbox_id"])
        result: Result[Any] | None = not_to_be_made(item, user_has_spoken=True)
        # If a hook of the application's changed the arguments, those in the history were never put to anyone.
        if result is None and digest(args := call.args_as_dict()) == seen["args_digest"]:
            result = await run.acall(seen["tool"], args, call_id=call.tool_call_id)
        result = _PUT_TO_A_PERSON if result is None else result
        part = ToolReturnPart(call.tool_name, _content(result), call.tool_call_id)
        history.close_call(ctx, replace(part, outcome="failed") if _is_flagged(ctx, result) else part)

    async def _seen(self, ctx: RunContext[Any], run: Run, call_id: str) -> Pause | None:
        """The pause that an answer is for. A history that came back through a browser has no mark."""
        pause: Pause | None = history.mark(ctx, call_id) or await arecall(run, f"pause {call_id}")
        return pause if pause and pause["run_id"] == run.id and pause["tool"] in self._tools else None

    async def _is_edited(self, pause: Pause, args_digest: str) -> bool:
        """A form may send back the arguments that it showed, which have their defaults filled in."""
        if args_digest == pause["args_digest"]:
            return False
        return args_digest != digest(question(await self._runs.box.inbox.aget(pause["inbox_id"]))["args"])

    async def _record_approval(self, ctx: RunContext[Any], run: Run, seen: Pause, args: dict[str, Any]) -> bool:
        """Whether the approver edited the arguments, which denies the call that they were shown."""
        if edited := await self._is_edited(seen, digest(args)):
            await self._runs.arefuse(run, seen["inbox_id"], _approver(ctx), "The approver changed its arguments.")
        else:
            await self._runs.adecide(seen["inbox_id"], Decision(True, _approver(ctx)))
        return edited

    async def _record_denial(self, ctx: RunContext[Any], run: Run, part: ToolReturnPart) -> None:
        seen = await self._seen(ctx, run, part.tool_call_id)
        if seen is None or not await self._runs.arefuse(run, seen["inbox_id"], part.answered_by, str(part.content)):
            return
        # The very call that was denied cannot run. Making it gives the text for the model, and counts as heard.
        for call in history.latest_response(ctx)[1].tool_calls:
            if call.tool_call_id == part.tool_call_id and digest(args := call.args_as_dict()) == seen["args_digest"]:
                part.content = (await run.acall(seen["tool"], args, call_id=call.tool_call_id)).render()


class _Unchecked:
    """Leaves every check to the toolbox: a failure here would spend the framework's retries and end its run."""

    def validate_python(self, input: Any, **_: Any) -> dict[str, Any]:
        return input if isinstance(input, dict) else {_UNPARSED: input}

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> dict[str, Any]:
        try:
            parsed = json.loads(input)
        except (ValueError, RecursionError):
            parsed = None
        return parsed if isinstance(parsed, dict) else {_UNPARSED: input}


async def _catch_up(ctx: RunContext[Any], run: Run, note: str) -> None:
    """The run gives its news once, and an agent run that fails leaves no history. So we keep it for a second try."""
    index, response = history.latest_response(ctx)
    after, kept = response.timestamp.isoformat() if index >= 0 else None, await arecall(run, note)
    has_it = any(isinstance(part, history.CatchUpPart) for each in ctx.messages[index + 1 :] for part in each.parts)
    unheard = kept["text"] if kept and after and kept["after"] == after and not has_it else None
    text = "\n".join(filter(None, [unheard, await run.acatch_up()]))
    if text or kept:
        await aremember(run, note, {"after": after, "text": text} if text else None)
    if text:
        part = history.CatchUpPart(content=text, source=ToolResultSource(tool_name="toolsdk"))
        ctx.enqueue(part, placement="before_prompt")


async def _note_pause(ctx: RunContext[Any], run: Run, pause: Pause, edited: Any, *, is_first: bool) -> None:
    call_id = ctx.tool_call_id or ""
    if is_first:
        await aremember(run, f"pause {call_id}", pause)
    if is_first or history.mark(ctx, call_id):
        history.set_mark(ctx, call_id, pause, edited)


def _is_resumed(ctx: RunContext[Any]) -> bool:
    return ctx.tool_call_approved or history.latest_response(ctx)[1].run_id != ctx.run_id


def _can_pause_again(ctx: RunContext[Any], seen: Pause, item_id: str) -> bool:
    if seen["agent_run"] == ctx.run_id:  # An inline handler is asked only once.
        return False
    if seen["inbox_id"] != item_id:  # A history that lost its mark could not tell the two answers apart.
        return history.mark(ctx, ctx.tool_call_id or "") is not None
    # If a yes that names nobody was not enough, to ask again would only get the same answer.
    return not ctx.tool_call_approved or bool(_approver(ctx))


def _approver(ctx: RunContext[Any]) -> str | None:
    by = ctx.tool_call_metadata.get("by") if isinstance(ctx.tool_call_metadata, dict) else None
    return by if isinstance(by, str) and by.strip() else None


def _user_prompt(ctx: RunContext[Any], parts: Sequence[Any], *, beside_returns: bool) -> UserPromptPart | None:
    """The user's last prompt among these parts. A tool's files also travel as a prompt, beside its return."""
    prompts = (part for part in reversed(parts) if isinstance(part, UserPromptPart))
    return next((part for part in prompts if not beside_returns or part.content == ctx.prompt), None)


def _refusal_of(ctx: RunContext[Any]) -> Error | None:
    """The result of a call that the model did not finish, or did not mean for this toolset."""
    _, response = history.latest_response(ctx)
    call = next((each for each in reversed(response.tool_calls) if each.tool_call_id == ctx.tool_call_id), None)
    if call is None:  # Another tool's code has made it.
        return None
    if (error := misrouted(call.tool_name, (call.provider_details or {}).get("namespace"))) is not None:
        return error
    return cut_off(_ending(ctx, response), is_last=call is response.tool_calls[-1])


def _ending(ctx: RunContext[Any], response: ModelResponse) -> object:
    """The framework leaves out an ending that it has no word for, and keeps the provider's own in the details."""
    own = (response.provider_details or {}).get("finish_reason")
    # These always give an ending to a whole reply, though not in a realtime session, whose model is no `Model`.
    # Where there is none, the framework fills in "stop" for a chat completion, and nothing for a Response.
    owes_one = response.provider_name in ("openai", "azure") and isinstance(ctx.model, Model)
    if response.state != "complete" or (owes_one and own is None and response.finish_reason in (None, "stop")):
        return UNFINISHED
    return response.finish_reason or own


def _reply(ctx: RunContext[Any], result: Result[Any]) -> Any:
    if _is_flagged(ctx, result):
        raise ToolFailed(result.render())
    reply, value = _content(result), result.value if isinstance(result, Found) else None
    return replace(value, return_value=reply, content=None) if isinstance(value, ToolReturn) else reply


def _is_flagged(ctx: RunContext[Any], result: Result[Any]) -> bool:
    """For other providers the framework wraps a failure's text in JSON, which would escape it a second time."""
    return isinstance(result, Error) and ctx.model.system == "anthropic"


def _content(result: Result[Any]) -> Any:
    text, value = result.render(), result.value if isinstance(result, Found) else None
    files = [BinaryContent(data, media_type=kind) for kind, data in images(result)] + _other_files(value, text)
    return [text, *files] if files else text


def _other_files(value: Any, text: str) -> list[Any]:
    """The documents, sound and links that the tool gave in the framework's own types, unless a view has hidden them."""
    if isinstance(value, ToolReturn):
        return _other_files([value.return_value, value.content], text)
    if isinstance(value, list | tuple):
        return [file for item in value for file in _other_files(item, text)]
    if isinstance(value, BinaryContent):
        return [value] if not value.is_image and f"<{value.media_type}, {len(value.data)} bytes" in text else []
    return [value] if isinstance(value, FileUrl) and value.url in text else []
