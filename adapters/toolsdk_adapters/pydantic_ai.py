"""A toolbox in Pydantic AI: `Agent(model, toolsets=[toolset(box)])`."""

from __future__ import annotations

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict

from toolsdk import Decision, Error, Found, Result, Run, Toolbox
from toolsdk.extend import arecall, aremember, images, one_try
from toolsdk_adapters._endings import UNFINISHED, cut_off
from toolsdk_adapters._namespaces import misrouted
from toolsdk_adapters._runs import RunId, Runs, Values, digest, extra, hears_user, question, to_ask_again
from toolsdk_adapters._schemas import provider_schemas

with extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolDefinition, ToolFailed, ToolReturn
    from pydantic_ai.messages import FileUrl, ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart, UserPromptPart
    from pydantic_ai.models import Model
    from pydantic_ai.tools import ToolAnnotations
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["toolset"]

_UNPARSED = "toolsdk: unparsed arguments"


def toolset(
    box: Toolbox,
    *,
    run_id: RunId[RunContext[Any]] = None,
    facts: Values[RunContext[Any]] = None,
    context: Values[RunContext[Any]] = None,
) -> AbstractToolset[Any]:
    """The toolbox as a toolset. The run is the conversation, unless `run_id` names another.

    Each option is a value, or a function of the `RunContext`.
    """
    return _Toolset(Runs(box, run_id, facts, context, how="give toolset(box, run_id=...) an id"))


class _Pause(TypedDict):
    """What a person was asked about. The framework's answer names only the call id, which outlives a question."""

    inbox_id: str
    run_id: str
    tool: str
    args_digest: str
    agent_run: str | None


class _Toolset(AbstractToolset[Any]):
    def __init__(self, runs: Runs[RunContext[Any]]) -> None:
        self._runs, self._tools = runs, {}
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
        _copy_paused_calls(ctx)
        return self

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """This runs before each model request, which is the only place where a toolset meets prompts and denials."""
        parts = ctx.messages[-1].parts if ctx.messages and isinstance(ctx.messages[-1], ModelRequest) else []
        returns = [part for part in parts if isinstance(part, ToolReturnPart)]
        denials = [part for part in returns if part.outcome == "denied"]
        prompt = _user_prompt(ctx, parts, beside_returns=bool(returns))
        if denials or prompt:
            run = await self._runs.aopen(ctx, ctx.conversation_id)
            with one_try(uuid.uuid4().hex):
                for denial in denials:
                    await self._record_denial(ctx, run, denial)
            if prompt and hears_user(run):
                await run.aprogress(prompt.timestamp.isoformat())
        return dict(self._tools)

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (refusal := _refusal_of(ctx)) is not None:
            return _reply(ctx, refusal)
        run, call_id = await self._runs.aopen(ctx, ctx.conversation_id), ctx.tool_call_id or ""
        if (refusal := self._runs.refusal(run, name)) is not None:
            return _reply(ctx, refusal)
        seen = await self._seen(ctx, run, call_id) if ctx.tool_call_approved else None
        edited = seen is not None and await self._record_approval(ctx, seen, tool_args)

        with one_try(f"{ctx.run_id} {ctx.run_step}"):
            result = await run.acall(name, tool_args.get(_UNPARSED, tool_args), call_id=call_id)
        item_id = self._runs.awaited(run, name, result)
        # An item that was answered and still waits needs a name, and to ask again would only get the same answer.
        if item_id is None or (seen is not None and seen["inbox_id"] == item_id):
            return _reply(ctx, result)
        # An inline handler is asked only once, and a history that lost its mark could not tell two answers apart.
        if seen is not None and (seen["agent_run"] == ctx.run_id or _mark(ctx, call_id) is None):
            return _reply(ctx, result if edited else to_ask_again(result))
        pause = _Pause(inbox_id=item_id, run_id=run.id, tool=name, args_digest=digest(tool_args), agent_run=ctx.run_id)
        if seen is None:
            await aremember(run, f"pause {call_id}", pause)
        _set_mark(ctx, call_id, pause, tool_args if edited else None)
        raise ApprovalRequired(metadata=question(await self._runs.box.inbox.aget(item_id)))

    async def _seen(self, ctx: RunContext[Any], run: Run, call_id: str) -> _Pause | None:
        """The pause that an answer is for. A history that came back through a browser has no mark."""
        pause: _Pause | None = _mark(ctx, call_id) or await arecall(run, f"pause {call_id}")
        return pause if pause and pause["run_id"] == run.id and pause["tool"] in self._tools else None

    async def _is_edited(self, pause: _Pause, args_digest: str) -> bool:
        """A form may send back the arguments that it showed, which have their defaults filled in."""
        if args_digest == pause["args_digest"]:
            return False
        return args_digest != digest(question(await self._runs.box.inbox.aget(pause["inbox_id"]))["args"])

    async def _record_approval(self, ctx: RunContext[Any], seen: _Pause, args: dict[str, Any]) -> bool:
        """Whether the approver edited the arguments, which denies the call that they were shown."""
        edited = await self._is_edited(seen, digest(args))
        given = ctx.tool_call_metadata if isinstance(ctx.tool_call_metadata, dict) else {}
        reason = "The approver changed its arguments." if edited else None
        await self._runs.adecide(seen["inbox_id"], Decision(not edited, given.get("by"), reason))
        return edited

    async def _record_denial(self, ctx: RunContext[Any], run: Run, part: ToolReturnPart) -> None:
        inbox, seen = self._runs.box.inbox, await self._seen(ctx, run, part.tool_call_id)
        if seen is None or (await inbox.aget(seen["inbox_id"])).status != "waiting":
            return
        await self._runs.adecide(seen["inbox_id"], Decision(False, part.answered_by, str(part.content)))
        if (await inbox.aget(seen["inbox_id"])).status != "denied":
            return
        # The very call that was denied cannot run. Making it gives the text for the model, and counts as heard.
        for call in _response(ctx)[1].tool_calls:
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


def _user_prompt(ctx: RunContext[Any], parts: Sequence[Any], *, beside_returns: bool) -> UserPromptPart | None:
    """The user's last prompt among these parts. A tool's files also travel as a prompt, beside its return."""
    prompts = (part for part in reversed(parts) if isinstance(part, UserPromptPart))
    return next((part for part in prompts if not beside_returns or part.content == ctx.prompt), None)


def _refusal_of(ctx: RunContext[Any]) -> Error | None:
    """The result of a call that the model did not finish, or did not mean for this toolset."""
    _, response = _response(ctx)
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
    # For other providers the framework wraps a failure's text in JSON, which would escape it a second time.
    if isinstance(result, Error) and ctx.model.system == "anthropic":
        raise ToolFailed(result.render())
    text, value = result.render(), result.value if isinstance(result, Found) else None
    files = [BinaryContent(data, media_type=kind) for kind, data in images(result)] + _other_files(value, text)
    reply = [text, *files] if files else text
    return replace(value, return_value=reply, content=None) if isinstance(value, ToolReturn) else reply


def _other_files(value: Any, text: str) -> list[Any]:
    """The documents, sound and links that the tool gave in the framework's own types, unless a view has hidden them."""
    if isinstance(value, ToolReturn):
        return _other_files([value.return_value, value.content], text)
    if isinstance(value, list | tuple):
        return [file for item in value for file in _other_files(item, text)]
    if isinstance(value, BinaryContent):
        return [value] if not value.is_image and f"<{value.media_type}, {len(value.data)} bytes" in text else []
    return [value] if isinstance(value, FileUrl) and value.url in text else []


def _response(ctx: RunContext[Any]) -> tuple[int, ModelResponse]:
    """The model's latest response, and its place in the history. With none, a blank one at -1."""
    responses = ((index, each) for index, each in enumerate(ctx.messages) if isinstance(each, ModelResponse))
    return max(responses, key=lambda pair: pair[0], default=(-1, ModelResponse([])))


def _mark(ctx: RunContext[Any], call_id: str) -> _Pause | None:
    return (_response(ctx)[1].metadata or {}).get(f"toolsdk {call_id}")


def _set_mark(ctx: RunContext[Any], call_id: str, pause: _Pause, edited: Any) -> None:
    """Put the pause in the history, on a copy, so that a history saved at an earlier pause keeps its own."""
    index, response = _response(ctx)
    for call in response.tool_calls:
        # The framework shows this very object in the pause, and the next answer brings the arguments that it has.
        if edited is not None and call.tool_call_id == call_id:
            call.args = edited
    metadata = (response.metadata or {}) | {f"toolsdk {call_id}": pause}
    if index >= 0:
        ctx.messages[index] = replace(response, metadata=metadata)


def _copy_paused_calls(ctx: RunContext[Any]) -> None:
    """An edit changes a call in place, which must not reach a history that was saved at an earlier pause."""
    index, response = _response(ctx)
    if any(_mark(ctx, call.tool_call_id) for call in response.tool_calls):
        parts = [replace(part) if isinstance(part, ToolCallPart) else part for part in response.parts]
        ctx.messages[index] = replace(response, parts=parts)
