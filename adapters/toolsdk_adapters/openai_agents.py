"""A toolbox in the OpenAI Agents SDK: `Agent(name=..., tools=tools(box, run_id=...))`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar, overload

from toolsdk import Decision, InboxItem, Run, Toolbox
from toolsdk.extend import apending_approval, arecall, one_try, recall
from toolsdk_adapters import _runs
from toolsdk_adapters._endings import UNFINISHED, cut_off
from toolsdk_adapters._runs import (
    RunId,
    Runs,
    Values,
    digest,
    extra,
    hears_user,
    image_urls,
    setting,
    to_ask_again,
)
from toolsdk_adapters._schemas import provider_schemas

with extra("openai-agents"):
    from agents import (
        FunctionTool,
        ItemHelpers,
        RunContextWrapper,
        RunState,
        Tool,
        ToolApprovalItem,
        ToolGuardrailFunctionOutput,
        ToolInputGuardrail,
        ToolInputGuardrailData,
        ToolOutputImage,
        ToolOutputText,
        TResponseInputItem,
    )
    from agents.tool_context import ToolContext

    from toolsdk_adapters._openai_agents_order import reply_id, take_turn
    from toolsdk_adapters._openai_agents_pauses import (
        Pauses,
        is_news,
        note_pause,
        parsed,
        pause,
        pause_of,
        user_contents,
    )

__all__ = ["approve", "catch_up", "question", "reject", "tools"]

Context = RunContextWrapper[Any]
_State = TypeVar("_State", bound=RunState[Any, Any])


def tools(
    box: Toolbox,
    *,
    run_id: RunId[Context],
    facts: Values[Context] = None,
    context: Values[Context] = None,
    tenant: RunId[Context] = None,
) -> list[Tool]:
    """The toolbox as function tools. The framework has no id that survives a pause, so `run_id` is required.

    Each option is a value, or a function of the `RunContextWrapper`, such as `run_id=lambda ctx: ctx.context["chat"]`.
    A dict that you pass to the runner as `context=` survives saving the state. If `run_id` gives `None`, reads work and
    a write refuses. A call in another tenant's run raises. `question`, `approve`, `reject` and `catch_up` take
    `tenant=` too.

    The first call after a new user message calls `run.progress()`, and a resume does not. Messages have no ids here, so
    the same words with no history behind them count as the same message. Call `run.progress()` yourself then.

    A tool with no `approve` hook interrupts the run. Show the person `question(...)`, and answer with `approve` or
    `reject`.

    - Plain `state.approve` works too, and the call runs once however often the state is resumed. It records the
      approver as "user", which is not enough for a repeat, or where two people must approve.
    - `always_approve=True` stops the pauses, but approves only the call that was shown. Use an `allow` rule instead.
    - If someone also answers in the inbox, the first answer wins. Go on with `catch_up`, since `state.approve` is a
      yes.
    - A call pauses only once. If the preview has changed, the model reads `approval_required` and is told to call
      again. That new call pauses.

    Each tool waits for its turn in an input guardrail named `toolsdk_order`. Tools that are not from a toolbox are not
    ordered. Replies are told apart by `usage.requests`, so with a model that counts no requests, each call counts as a
    try of its own.

    The framework raises on a Responses reply that was cut off. A call that a model marks incomplete does not run,
    though a person may be asked first. Their yes is not recorded, and the request stays in the inbox. A chat
    completion's `finish_reason` reaches no tool, so there a call is refused only if its JSON is unfinished, or if it is
    a write whose arguments are blank.

    Strict mode is off, since it makes optional arguments required. The toolbox checks the arguments. The framework has
    no error flag, so the model goes by the result's `kind`.
    """
    runs = Runs(box, run_id, facts, context, tenant, how="give tools(box, run_id=...) an id")
    made: list[Tool] = []
    for each in provider_schemas(box):
        takes_arguments = bool(each["parameters"]["properties"])
        bridge = _Bridge(runs, each["name"], reads=each["effect"] == "read_only", takes_arguments=takes_arguments)
        has_rules = box.policy.rules or setting(box, each["name"], "rules")
        may_ask = has_rules or each["effect"] in ("dry_runnable", "irreversible")
        # The framework pauses by itself on arguments that it cannot parse, for every tool that has a predicate.
        may_pause = may_ask and setting(box, each["name"], "approve") is None
        made.append(
            FunctionTool(
                each["name"],
                each["description"],
                each["parameters"],
                bridge.invoke,
                strict_json_schema=False,  # Strict mode makes optional arguments required and refuses mappings.
                needs_approval=bridge.needs_approval if may_pause else False,
                tool_input_guardrails=[ToolInputGuardrail(bridge.wait_for_turn, name="toolsdk_order")],
            )
        )
    return made


def question(
    box: Toolbox, interruption: ToolApprovalItem, *, run_id: str, tenant: str | None = None
) -> dict[str, Any] | None:
    """What to show the person, the preview included.

    It is None if the toolbox did not ask for this pause. The framework also pauses on arguments that are not JSON.
    """
    item = _item(box, interruption, run_id, tenant)
    return None if item is None else _runs.question(item)


def approve(
    box: Toolbox,
    state: RunState[Any, Any],
    interruption: ToolApprovalItem,
    *,
    run_id: str,
    by: str,
    tenant: str | None = None,
) -> None:
    """`state.approve`, in a person's name, which a repeat needs, as does a call that several must approve."""
    item = _item(box, interruption, run_id, tenant)
    # The predicate is not shown that a call is incomplete, and `run.resume()` would act on a yes that was recorded.
    is_whole = getattr(interruption.raw_item, "status", None) in (None, "completed")
    if is_whole and item is not None and item.status == "waiting" and by not in item.approved_by:
        box.inbox.approve(item.id, by=by)
    state.approve(interruption)


def reject(
    box: Toolbox,
    state: RunState[Any, Any],
    interruption: ToolApprovalItem,
    *,
    run_id: str,
    by: str = "user",
    reason: str | None = None,
    tenant: str | None = None,
) -> None:
    """Use this for `state.reject`, which no tool gets to hear of. It raises if the call was approved before.

    The denial is recorded, and the model reads `denied`.
    """
    item = _item(box, interruption, run_id, tenant)
    while item is not None and item.replaced_by is not None:  # A no also covers the call as someone has edited it.
        item = box.inbox.get(item.replaced_by)
    if item is None or item.status not in ("waiting", "approved", "denied", "used"):
        state.reject(interruption, rejection_message=reason)
        return
    if item.status != "denied":
        box.inbox.deny(item.id, by=by, reason=reason)
    # The framework lets the call reach the toolbox, which refuses it: so the model reads the denial, and it counts.
    state.approve(interruption)


@overload
async def catch_up(
    box: Toolbox, given: _State, *, run_id: str, tenant: str | None = None, context: Mapping[str, Any] | None = None
) -> _State: ...
@overload
async def catch_up(
    box: Toolbox,
    given: str | list[TResponseInputItem],
    *,
    run_id: str,
    tenant: str | None = None,
    context: Mapping[str, Any] | None = None,
) -> list[TResponseInputItem]: ...
async def catch_up(
    box: Toolbox,
    given: RunState[Any, Any] | str | list[TResponseInputItem],
    *,
    run_id: str,
    tenant: str | None = None,
    context: Mapping[str, Any] | None = None,
) -> RunState[Any, Any] | list[TResponseInputItem]:
    """The runner's input, with what people have decided in the inbox. It approves nothing.

    Approved calls may run here, with `context` for what they inject. `given` is one of these:

    - A message, a history, or `[]` for a turn with no message. A paused call in the history gets its result, and the
      approved calls run. One message is added that says what people decided and which calls still wait. It has the
      user's role, but does not count as the user speaking.
    - A paused state. A call that has been answered gets that answer as its own result. One that still waits stays
      paused, and the model is not called.
    - A paused state after `state.add_input(message)`. This is the same, except that a call which still waits gives
      `approval_required`, so that the model can reply. Its request stays in the inbox.

    Without this, a session drops a paused call, and `to_input_list()` keeps it with no result, which a provider
    refuses. If the server keeps the history (`previous_response_id`), always go on from the paused state, since the
    call must get a result there.
    """
    runs = Runs[None](box, run_id, None, context, tenant, how="give catch_up(run_id=...) an id")
    pauses = Pauses(runs, await runs.aopen(None))
    if isinstance(given, RunState):
        await pauses.go_on(given)
        return given
    return await pauses.with_news(ItemHelpers.input_to_new_input_list(given))


class _Bridge:
    def __init__(self, runs: Runs[Context], name: str, *, reads: bool, takes_arguments: bool) -> None:
        self._runs, self._name, self._reads, self._takes_arguments = runs, name, reads, takes_arguments

    async def wait_for_turn(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        await take_turn(data.context, data.context.tool_call_id, reads=self._reads)
        return ToolGuardrailFunctionOutput.allow()

    async def needs_approval(self, ctx: Context, arguments: dict[str, Any], call_id: str) -> bool:
        await take_turn(ctx, call_id, reads=self._reads)  # The preview must see what the earlier calls have done.
        run = await self._open(ctx)
        if not self._runs.pauses(run, self._name):
            return False
        item = await apending_approval(run, self._name, arguments, call_id=call_id)
        if item is None:
            return False
        # A saved state says only that the call id was approved. So that id stands for one item, however often the
        # state is resumed, and a call that needs a second question is let through to tell the model so.
        if (seen := await self._seen(ctx, run, call_id, arguments)) is not None:
            return seen == item.id
        await note_pause(run, pause(self._name, call_id, arguments), _user_message(ctx), item)
        return True

    async def invoke(self, ctx: ToolContext[Any], arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
        if (refusal := cut_off(self._ending(ctx, arguments), is_last=True)) is not None:
            return refusal.render()
        run, call_id = await self._open(ctx), ctx.tool_call_id
        if (refusal := self._runs.refusal(run, self._name)) is not None:
            return refusal.render()
        is_approved = ctx.is_tool_approved(ctx.qualified_tool_name, call_id)
        if seen := is_approved and await self._seen(ctx, run, call_id, parsed(arguments)):
            await self._runs.adecide(seen, Decision(True))
        with one_try(reply_id(call_id)):
            result = await run.acall(self._name, arguments, call_id=call_id)
        is_new_question = seen and self._runs.awaited(run, self._name, result) not in (None, seen)
        text = (to_ask_again(result) if is_new_question else result).render()
        pictures = [ToolOutputImage(image_url=url) for url in image_urls(result)]
        return [ToolOutputText(text=text), *pictures] if pictures else text

    def _ending(self, ctx: ToolContext[Any], arguments: str) -> str | None:
        """The framework drops a chat completion's finish reason. Half a JSON text is refused in any case, but a call
        that was cut off just after its name has none, and would write with its defaults.
        """
        if self._takes_arguments and not self._reads and not arguments.strip():
            return UNFINISHED
        return None if ctx.tool_call is None else ctx.tool_call.status

    async def _open(self, ctx: Context) -> Run:
        run = await self._runs.aopen(ctx)
        is_woken = any(map(is_news, user_contents(ctx.turn_input)[-1:]))
        if (message_id := _user_message(ctx)) is not None and hears_user(run) and not is_woken:
            await run.aprogress(message_id)
        return run

    async def _seen(self, ctx: Context, run: Run, call_id: str, arguments: Any) -> str | None:
        message_id, item_id = await arecall(run, pause(self._name, call_id, arguments)) or (None, None)
        return item_id if message_id == _user_message(ctx) else None


def _item(box: Toolbox, interruption: ToolApprovalItem, run_id: str, tenant: str | None) -> InboxItem | None:
    seen = recall(box.run(run_id, tenant=tenant), pause_of(interruption))
    return box.inbox.get(seen[1]) if seen else None


def _user_message(ctx: Context) -> str | None:
    """An id for the user's latest message. Input items have none, so it goes by all that the user has said.

    Where the server keeps the history, the size of the first request tells one "yes" from the next.
    """
    said = user_contents(ctx.turn_input)
    return digest([said, [each.input_tokens for each in ctx.usage.request_usage_entries[:1]]]) if said else None
