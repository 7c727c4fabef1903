"""A toolbox in LangChain and LangGraph: `create_agent(model, tools(box))`, or `ToolNode(tools(box))`."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, StrictBool

from toolsdk import Decision, Error, Found, Result, Toolbox, UsageError
from toolsdk.extend import one_try, recall, remember
from toolsdk_adapters._runs import RunId, Runs, Values, extra, hears_user, needs_name, not_to_be_made, question
from toolsdk_adapters._schemas import provider_schemas

with extra("langchain"):
    from langchain_core.messages import ToolMessage
    from langchain_core.runnables import RunnableConfig, ensure_config
    from langchain_core.tools import BaseTool
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt import ToolRuntime
    from langgraph.types import Command, interrupt

    from toolsdk_adapters._langchain_catch_up import CatchUp, user_message
    from toolsdk_adapters._langchain_ending import refusal_of
    from toolsdk_adapters._langchain_kept import Kept, Note
    from toolsdk_adapters._langchain_notes import call_note, step_note
    from toolsdk_adapters._langchain_order import Place, place_of, reply_with
    from toolsdk_adapters._langchain_reply import answering, command_from_json, command_to_json, content, returned
    from toolsdk_adapters._langchain_wrap import wrap

__all__ = ["catch_up", "tools", "wrap"]

Runtime = ToolRuntime[Any, Any]
Reply = ToolMessage | Command[Any] | str

_HEARING = threading.Lock()  # The calls of one ToolNode share one list of answers.
_RUNNING: dict[asyncio.Task[Any], str | None] = {}
_FIRST_PAUSES: dict[str, GraphInterrupt] = {}


def tools(
    box: Toolbox,
    *,
    run_id: RunId[Runtime] = None,
    tenant: RunId[Runtime] = None,
    facts: Values[Runtime] = None,
    context: Values[Runtime] = None,
) -> list[BaseTool]:
    """The toolbox as LangChain tools. The run is the thread, unless `run_id` names another.

    Each option is a value, or a function of the `ToolRuntime`. With no thread and no `run_id`, reads work and a write
    refuses. A thread of another tenant raises `UsageError`. The first call after a new `HumanMessage` calls
    `run.progress()`, and a resume does not. An `Error` has `status="error"`.

    A tool with no `approve` hook interrupts the graph, and the interrupt's value is the question. With no thread, the
    model reads `approval_required` instead.

    - An answer has `inbox_id` and `approved`, and may have `by` and `reason`. A bare `True` raises and leaves the graph
      paused, because LangGraph matches answers by position.
    - Resume with `{interrupt.id: answer, ...}`, taking the ids from the graph's latest state. You need this form when
      there are several interrupts, and with `tenant=`.
    - A yes to a repeat needs `by`, and so does one to a call that needs two people. Without it, the model reads
      `approval_required`.
    - The graph interrupts again after the first of two names, if the preview has changed, or if the arguments were
      edited with `update_state` or `HumanInTheLoopMiddleware`.
    - After an answer in the inbox, the input `None` resumes a graph that is still interrupted, with no need for
      `catch_up`. That is not a yes: if the call still waits, it interrupts again.

    A plain `ToolNode` starts all of a step's calls again on each resume. A toolbox's calls that had finished give their
    earlier reply, which is stored when a toolbox's tool pauses the step, and deleted when the step ends. The node's
    calls share one list of answers, so keep tools that call `interrupt()` themselves in another node.

    If another tool's pause, a retry or a crash restarts the node, reads run again and writes replay. A tool with no
    declared effect does not run again. The model reads that it ran and that its reply was not kept, and a `Command`
    that it returned is lost.

    The order of a reply's calls is read from the `AIMessage` in the graph's state. Tools that are not from a toolbox
    are neither ordered nor waited for. If an earlier call has not reached its tool, the later ones go ahead once
    nothing has happened for 2 seconds. That delay occurs when middleware answers a call itself, or when another process
    resumes a `create_agent` step that had finished calls. A call that comes later than that loses its place, but a
    write still runs alone.

    That message also says whether the reply was cut off. A call before an Anthropic `fallback` block does not run, and
    neither does a call to a member of a provider's toolset or namespace. A tool that you invoke directly sees no
    message, so it gets none of these checks.

    A tool may return a `Command` or a `ToolMessage`. The command's update and `goto` are applied, with the rendered
    result as the tool's message. A message keeps its artifact. A message whose `status` is "error" is a failure, and a
    command around it is not applied. When a resumed graph replays a write, its command is applied from a JSON copy. A
    replay to another call has no command.
    """
    how = 'pass config={"configurable": {"thread_id": ...}}, give tools(box, run_id=...) an id'
    runs = Runs(box, run_id, facts, context, tenant, how=how)
    return [
        _Tool(name=s["name"], description=s["description"], args_schema=s["parameters"], effect=s["effect"], runs=runs)
        for s in provider_schemas(box)
    ]


def catch_up(given: Iterable[object], /) -> CatchUp:
    """Middleware for the start of each turn. `given` is what `tools(box)` gave, and may hold other tools too.

    A call that is still paused gets its result as things stand, which may be that it still waits. Then the approved
    calls run, and the model is told what people have decided. If a call already has a result, its decision comes as a
    `HumanMessage` with `additional_kwargs["lc_source"] == "toolsdk"`, which does not count as the user speaking.

    The input `{"messages": []}` starts a turn with no message, whether or not the graph is interrupted. It approves
    nothing. If there is nothing to tell, `create_agent` does not call the model.

    A new turn makes LangGraph drop the paused step. No finished call of that step runs again, but its `Command` is not
    applied. The model reads a toolbox's results from the ledger. For other tools, it reads that their reply was not
    recorded.

    In a graph of your own, whose `messages` use `add_messages`, make this middleware's `before_agent` or
    `abefore_agent` the first node.
    """
    toolboxes: dict[Runs[Runtime], dict[str, str | None]] = {}
    for each in given if isinstance(given, Iterable) else ():
        if isinstance(each, _Tool):
            toolboxes.setdefault(each.runs, {})[each.name] = each.effect
    if not toolboxes:
        raise UsageError("catch_up() takes the list that tools(box) gave, which is also the agent's.")
    return CatchUp(toolboxes)


class Answer(BaseModel, extra="forbid"):
    """Resume with {"inbox_id": the id in the question, "approved": true or false}."""

    inbox_id: str
    """LangGraph matches answers by position, so a bare yes could land on a question that nobody has seen."""
    approved: StrictBool
    by: str | None = None
    reason: str | None = None


class _Injected(BaseModel, arbitrary_types_allowed=True):
    toolsdk_runtime: ToolRuntime


class _Tool(BaseTool):
    """Not a `StructuredTool`, which drops arguments named `config` or `run_manager`."""

    runs: Any
    effect: str | None

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """A ToolNode reads here what to inject. The model is shown `args_schema`."""
        return _Injected

    def _filter_injected_args(self, tool_input: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in tool_input.items() if name not in _Injected.model_fields}

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"arguments": tool_input, "call_id": tool_call_id}

    def _run(self, arguments: Any, call_id: str | None) -> Reply:
        place, step, reply = self._place(arguments, call_id), _step(_runtime(arguments, call_id)), None
        try:
            place.wait()
            call = _Call(self, arguments, call_id, place.line.kept)
            with one_try(place.line.reply_id):
                while (reply := call.reply) is None:
                    call.take(call.run.call(self.name, call.arguments, call_id=call_id))
            return reply
        except GraphInterrupt:
            place.line.kept.pause(step)
            raise
        finally:
            place.line.leave(place, has_replied=reply is not None)
            if place.line.is_answered():
                place.line.kept.erase()

    async def _arun(self, arguments: Any, call_id: str | None) -> Reply:
        me, step = asyncio.current_task(), _step(_runtime(arguments, call_id))
        assert me is not None
        _RUNNING[me] = step
        try:
            return await self._arun_in_turn(arguments, call_id, step)
        except GraphInterrupt as pause:
            # A ToolNode reports the first pause that reaches it, which must be that of the earliest call.
            first = _FIRST_PAUSES.setdefault(step, pause) if step else pause
            # It would also walk away from the other calls, and a write that is cut short has an unknown outcome.
            del _RUNNING[me]
            try:
                if siblings := [task for task, its_step in _RUNNING.copy().items() if step and its_step == step]:
                    await asyncio.wait(siblings)
            finally:
                if step and first is pause:
                    del _FIRST_PAUSES[step]
            raise first from None
        finally:
            _RUNNING.pop(me, None)

    async def _arun_in_turn(self, arguments: Any, call_id: str | None, step: str | None) -> Reply:
        place, reply = self._place(arguments, call_id), None
        try:
            await place.await_turn()
            call = await asyncio.to_thread(_Call, self, arguments, call_id, place.line.kept)
            with one_try(place.line.reply_id):
                while (reply := call.reply) is None:
                    await asyncio.to_thread(call.take, await call.run.acall(self.name, call.arguments, call_id=call_id))
        except GraphInterrupt:
            await asyncio.to_thread(place.line.kept.pause, step)
            raise
        finally:
            place.line.leave(place, has_replied=reply is not None)
        if place.line.is_answered():
            await asyncio.to_thread(place.line.kept.erase)
        return reply

    def _place(self, arguments: Any, call_id: str | None) -> Place:
        runtime = _runtime(arguments, call_id)
        ours = [each for each in (*runtime.tools, self) if isinstance(each, _Tool)]
        readers = {each.name: each.effect == "read_only" for each in ours}
        return place_of(runtime, self.name, self.given(arguments), readers)

    def given(self, arguments: Any) -> Any:
        """The arguments without what the graph injected."""
        return self._filter_injected_args(arguments) if isinstance(arguments, dict) else arguments


class _Call:
    """All that blocks before and after the toolbox's call. LangGraph starts it afresh on each resume."""

    def __init__(self, tool: _Tool, arguments: Any, call_id: str | None, kept: Kept) -> None:
        runtime = _runtime(arguments, call_id)
        self.runs: Runs[Runtime] = tool.runs
        self.tool, self.call_id, self.step, self.kept = tool, call_id, _step(runtime), kept
        self.arguments = tool.given(arguments)
        self.run = self.runs.open(runtime, runtime.config.get("configurable", {}).get("thread_id"))
        self.reply: Reply | None = None
        self.needs_name: str | None = None
        """The item whose yes named nobody. To ask again would only get the same answer."""
        if (message_id := user_message(runtime.state)) is not None and hears_user(self.run):
            self.run.progress(message_id)
        self.note = call_note(self.step, call_id, tool.name, self.arguments)
        self.earlier = (self.step and recall(self.run, self.note)) or {}
        self.made_in, _ = reply_with(runtime.state, call_id)
        if self.made_in is not None and (refusal := refusal_of(self.made_in, tool.name, call_id)) is not None:
            self._finish(refusal.render(), "error", None)
        elif (refusal := self.runs.refusal(self.run, tool.name)) is not None:
            self.take(refusal)
        elif self.step and "text" in self.earlier:
            kept.add_stored(self._as_note(self.step, self.earlier))
            self._finish(self.earlier["text"], self.earlier["status"], self._earlier_command())
        elif "status" in self.earlier:
            self._finish(_not_kept(self.earlier["status"]).render(), self.earlier["status"], None)
        elif "inbox_id" in self.earlier:
            self._go_on(self.earlier["inbox_id"])

    def _go_on(self, item_id: str) -> None:
        if (error := not_to_be_made(self.runs.find(self.run, item_id))) is not None:
            self.take(error)
            return
        with suppress(GraphInterrupt):  # With no answer yet, the call decides what is to be asked now.
            self._hear(item_id)

    def take(self, result: Result[Any]) -> None:
        """Set the reply, or pause. If it does neither, a person has answered and the call is to be made again."""
        item_id = self.runs.awaited(self.run, self.tool.name, result)
        if self.step and item_id and item_id != self.needs_name:
            remember(self.run, self.note, {"inbox_id": item_id})
            if self.made_in is not None:
                remember(self.run, step_note(self.made_in, self.call_id), self.step)
            self._hear(item_id)
            return
        status, value = "error" if isinstance(result, Error) else "success", returned(result)
        if self.step:
            self._keep(self.step, result, status)
        is_replay = isinstance(result, Found) and result.replayed
        self._finish(content(result), status, self._earlier_command() if is_replay else value)

    def _keep(self, step: str, result: Result[Any], status: str) -> None:
        """A resumed ToolNode makes its finished calls again. A write that was approved replays from the ledger."""
        value, is_write = returned(result), self.tool.effect not in (None, "read_only")
        command = command_to_json(value) if isinstance(value, Command) else None
        if command and is_write:  # The ledger keeps a write's result for good, and its replay needs the command.
            remember(self.run, f"{self.note} command", command)
        is_settled = not (isinstance(result, Error) and result.code in ("in_progress", "outcome_unknown"))
        if is_settled and not (is_write and "inbox_id" in self.earlier):
            note = self._as_note(step, {"text": result.render(), "status": status, "command": command})
            if note.afterwards:
                remember(self.run, self.note, note.afterwards)
            self.kept.add(note)

    def _as_note(self, step: str, reply: dict[str, Any]) -> Note:
        """An undeclared tool must not run twice, however its node comes to restart. So the fact that it ran stays."""
        return Note(self.run, step, self.note, reply, None if self.tool.effect else {"status": reply["status"]})

    def _earlier_command(self) -> Command[Any] | None:
        """What this call gave before its node was started again."""
        stored = self.earlier.get("command") or (self.step and recall(self.run, f"{self.note} command"))
        return command_from_json(stored) if stored else None

    def _hear(self, item_id: str) -> None:
        """Carry answers to the items that they name until this one has its answer. With none left, pause."""
        inbox = self.runs.box.inbox
        with _HEARING:
            while (item := inbox.get(item_id)).status not in ("approved", "denied", "used"):
                answer = interrupt(question(item), response_schema=Answer)
                decision = Decision(answer.approved, answer.by, answer.reason)
                with suppress(UsageError):  # There is no such item, so the question stands.
                    if inbox.get(answer.inbox_id).run_id == self.run.id:
                        self.runs.decide(answer.inbox_id, decision)
                if answer.inbox_id == item_id and not decision.counts(needs_name=needs_name(item)):
                    self.needs_name = item_id
                    return

    def _finish(self, said: str | list[Any], status: str, value: Any) -> None:
        if self.call_id is None:
            self.reply = said if isinstance(said, str) else said[0]["text"]
            return
        artifact = value.artifact if isinstance(value, ToolMessage) else None
        message = ToolMessage(said, tool_call_id=self.call_id, name=self.tool.name, status=status, artifact=artifact)
        self.reply = answering(value, message) if isinstance(value, Command) else message


def _not_kept(status: str) -> Result[Any]:
    """For an undeclared tool whose node was started again by something other than a pause of a toolbox's tool."""
    if status == "error":
        return Error("internal", "This call failed before the graph was resumed, and its reply was not kept.")
    return Found("This call ran before the graph was resumed, and its reply was not kept.", replayed=True)


def _runtime(arguments: Any, call_id: str | None) -> Runtime:
    """What the graph injected, or a stand-in when the tool is invoked directly."""
    if isinstance(arguments, dict) and isinstance(runtime := arguments.get("toolsdk_runtime"), ToolRuntime):
        return runtime
    return ToolRuntime(
        state={}, context=None, config=ensure_config(), stream_writer=lambda _: None, tool_call_id=call_id, store=None
    )


def _step(runtime: Runtime) -> str | None:
    """The graph's task, which keeps its id on a resume. None if there is no thread, and so no way to resume."""
    info = runtime.execution_info
    return info.task_id if info is not None and info.thread_id is not None else None
