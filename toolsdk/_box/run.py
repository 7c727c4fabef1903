"""`Run`: one conversation or job, with all of its state in the ledger."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, Self, TypeVar, final

from toolsdk._box.fact_mapping import Facts
from toolsdk._call import limits
from toolsdk._call.binding import bind
from toolsdk._call.calls import BY_CODE, REPLY, SCOPE, Caller, Request, Scope, enclosing_calls
from toolsdk._call.session import BoundTool, Session, in_run, tenant_of
from toolsdk._checks import names, require
from toolsdk._data.plain import brief, shorten
from toolsdk._declare.spec import ToolSpec
from toolsdk._drivers.steps import Steps, Uninterrupted, adrive, drive
from toolsdk._engine import handing_back, questions, receipts, reviews
from toolsdk._engine.audit import EffectInfo
from toolsdk._engine.entries import make, probe
from toolsdk._engine.opening import request_in
from toolsdk._engine.receipts import Receipt
from toolsdk._engine.rollback import Rollback, roll_back
from toolsdk._errors import UsageError, near_match
from toolsdk._guards.base import RunView
from toolsdk._guards.gates import Gate, Verdict
from toolsdk._ledger import items, memos, outputs, results
from toolsdk._ledger.facts import read_checklist, write_checklist
from toolsdk._ledger.records import Event, InboxItem
from toolsdk._ledger.transaction import Tx
from toolsdk._permission import vetting
from toolsdk._results.variants import Error, Result
from toolsdk._trace.finding import Finding

T = TypeVar("T")
Arguments = Mapping[str, Any] | str | bytes | None


@final
class Run:
    """Made by `box.run(id)`. As a context manager it governs direct calls. Each method has an async twin."""

    def __init__(self, open_session: Callable[[Run], Session]) -> None:
        self._session = open_session(self)
        self._facts = Facts(self._session)

    @property
    def id(self) -> str:
        return self._session.id

    @property
    def facts(self) -> Facts:
        """Stored JSON values that only application code writes."""
        return self._facts

    @property
    def context(self) -> dict[str, Any]:
        """Values for `Injected` parameters. They live in memory only."""
        return self._session.context

    @property
    def dry_run(self) -> bool:
        return self._session.dry_run

    @property
    def tenant(self) -> str | None:
        """If the run was opened without it, the ledger is asked."""
        return drive(tenant_of(self._session))

    @property
    def stopped(self) -> bool:
        """Whether every call gives `stopped`, until a person answers or `progress()` is called."""
        return drive(self._stopped())

    def call(self, name: str, arguments: Arguments = None, *, call_id: str | None = None) -> Result[Any]:
        """Make a model's call, from a mapping or JSON text. Nothing that a model can send makes it raise."""
        return drive(make(self._model_call(name, arguments, call_id), self._session))

    def progress(self, message_id: str | None = None) -> None:
        """Say that the user has spoken. Counts start afresh, and an identical write no longer simply replays.

        With a `message_id`, only the first call for that message counts, in whichever process it is made.
        """
        drive(in_run(self._session, partial(self._progress, message_id)))

    def resume(self) -> list[Result[Any]]:
        """Run the calls that have been approved, from their stored arguments, and list their results.

        Each is validated, guarded, ruled on and previewed again. If one meets a passing fault and did nothing, its
        approval stands, and the next resume tries again.
        """
        return drive(self._resume())

    def catch_up(self) -> str | None:
        """Resume, and give the text that tells the model what people have decided since it last heard, if anything."""
        return drive(self._catch_up())

    def rollback(self, *, keep: Collection[EffectInfo] = ()) -> Rollback:
        """Undo this run's writes, newest first, except those in `keep`. It goes on past any that it cannot undo.

        A write that is waiting between attempts is not tried again. While another undo of the run is running, it waits
        for up to `Policy.max_wait`. An undo never gets a part of a result, so a write whose result was not stored whole
        cannot be undone. The manual's reference defines the three lists.

        An undo is recorded before it starts, and its return is read, just as a write's is. It has its own `Call.key`.
        """
        return drive(roll_back(self._session, {effect.key for effect in keep}))

    def receipt(self) -> Receipt:
        """What the run has really done, whatever the model says."""
        return drive(self._receipt())

    def effects(self) -> list[EffectInfo]:
        """The writes that stand, or may, oldest first."""
        return drive(self._effects())

    def remaining(self) -> list[str]:
        """What keeps the work from being done: open checklist items, waiting approvals and unknown effects."""
        return drive(self._remaining())

    def plan(self, items: Iterable[str]) -> None:
        """Set the checklist. An item that is already done stays done."""
        drive(self._plan(items))

    def done(self, item: str) -> None:
        """Tick an item of the checklist."""
        drive(in_run(self._session, partial(self._tick, item)))

    def last(self, name: str, arguments: Arguments = None) -> Result[Any] | None:
        """The tool's latest result in this run, for these `arguments` if they are given, or None.

        The arguments are compared after validation, with their defaults and injected values filled in. Invalid ones
        raise `UsageError`. In an async guard, use `await call.run.alast(...)`.
        """
        return drive(self._last(name, arguments))

    def available(self) -> list[str]:
        """The tools whose requirements can be met now."""
        return drive(self._available())

    def review(self, gate: Gate, artifact: object) -> Verdict:
        """The gate's verdict on an artifact. The same artifact gets the stored verdict."""
        return drive(reviews.review(self._session, gate, artifact))

    def ask(self, question: str) -> str | None:
        """Ask a person. None means that the question waits in the inbox: ask the same again later."""
        return drive(self._ask(question))

    def trace(self) -> list[Event]:
        """Every call and decision, in order."""
        return drive(self._read_trace(list))

    def explain(self) -> list[Finding]:
        """Where the run went wrong, earliest first, as far as its trace shows."""
        return drive(self._explain())

    async def atenant(self) -> str | None:
        return await adrive(tenant_of(self._session))

    async def astopped(self) -> bool:
        return await adrive(self._stopped())

    async def acall(self, name: str, arguments: Arguments = None, *, call_id: str | None = None) -> Result[Any]:
        return await adrive(make(self._model_call(name, arguments, call_id), self._session))

    async def aprogress(self, message_id: str | None = None) -> None:
        await adrive(in_run(self._session, partial(self._progress, message_id)))

    async def aresume(self) -> list[Result[Any]]:
        return await adrive(self._resume())

    async def acatch_up(self) -> str | None:
        return await adrive(self._catch_up())

    async def arollback(self, *, keep: Collection[EffectInfo] = ()) -> Rollback:
        return await adrive(roll_back(self._session, {effect.key for effect in keep}))

    async def areceipt(self) -> Receipt:
        return await adrive(self._receipt())

    async def aeffects(self) -> list[EffectInfo]:
        return await adrive(self._effects())

    async def aremaining(self) -> list[str]:
        return await adrive(self._remaining())

    async def aplan(self, items: Iterable[str]) -> None:
        await adrive(self._plan(items))

    async def adone(self, item: str) -> None:
        await adrive(in_run(self._session, partial(self._tick, item)))

    async def alast(self, name: str, arguments: Arguments = None) -> Result[Any] | None:
        return await adrive(self._last(name, arguments))

    async def aavailable(self) -> list[str]:
        return await adrive(self._available())

    async def areview(self, gate: Gate, artifact: object) -> Verdict:
        return await adrive(reviews.review(self._session, gate, artifact))

    async def aask(self, question: str) -> str | None:
        return await adrive(self._ask(question))

    async def atrace(self) -> list[Event]:
        return await adrive(self._read_trace(list))

    async def aexplain(self) -> list[Finding]:
        return await adrive(self._explain())

    def __enter__(self) -> Self:
        SCOPE.set(Scope(self._session, None, SCOPE.get()))
        return self

    def __exit__(self, *_: object) -> None:
        # The scope itself holds the way back, so that tasks and threads can share one run.
        if (scope := SCOPE.get()) is not None and scope.session is self._session:
            SCOPE.set(scope.outer)

    async def __aenter__(self) -> Self:
        if self.id in self._session.unsaved:
            await adrive(in_run(self._session, lambda tx: None, "read"))
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __repr__(self) -> str:
        return f"<Run {self.id!r}>"

    def _model_call(self, name: Any, given: Any, call_id: Any, kind: Literal["model", "probe"] = "model") -> Request:
        call_id = None if call_id in (None, "") else call_id if isinstance(call_id, str) else brief(call_id)
        name = name if isinstance(name, str) else brief(name)
        reply = REPLY.get()
        if reply is not None and any(outer.caller.reply == reply for outer in enclosing_calls(SCOPE.get())):
            reply = None  # That is the parent's reply, and each call of a sub-agent is a try of its own.
        return self._request(name, self._session.tools.get(name), given, Caller(kind, call_id, reply))

    def _request(self, name: str, tool: BoundTool | None, given: Any, caller: Caller) -> Request:
        session = self._session
        if tool is not None:
            arguments = tool.spec.parameters.by_real_name(limits.from_model(given))
            return request_in(session, tool, arguments, caller)
        names = ", ".join(session.tools) or "none"
        message = f"There is no tool {brief(name)}.{near_match(name, session.tools)} The tools are: {names}."
        stand_in = ToolSpec(lambda: None, {})
        stand_in.name = shorten(name.encode("unicode_escape").decode(), 64)
        return request_in(session, BoundTool(stand_in, None), Error("unknown_tool", message), caller)

    def _resume(self) -> Steps[list[Result[Any]]]:
        outcomes = []
        for item in (yield from in_run(self._session, lambda tx: tx.items_in(["approved"], self.id), "read")):
            outcomes.append((yield from self._resumed(item.tool or "", Caller("resume", item.call_id, approval=item))))
        return outcomes

    def _resumed(self, name: str, caller: Caller) -> Steps[Result[Any]]:
        return make(self._request(name, self._session.find_tool(name), None, caller), self._session)

    def _catch_up(self) -> Steps[str | None]:
        if not (yield from handing_back.may_have_news(self._session)):
            return None
        yield from self._resume()
        return "\n".join((yield from handing_back.collect(self._session))) or None

    def _awaited_approval(self, name: str, given: Any, call_id: str | None) -> Steps[InboxItem | None]:
        return probe(self._model_call(name, given, call_id, "probe"), self._session)

    def _stopped(self) -> Steps[bool]:
        return in_run(self._session, lambda tx: tx.run(self.id).stopped is not None, "read")

    def _progress(self, message_id: str | None, tx: Tx) -> None:
        run = tx.run(self.id)
        if message_id is None or tx.is_first_time(self.id, memos.message(str(message_id))):
            items.new_turn(tx, run)

    def _receipt(self) -> Steps[Receipt]:
        return in_run(self._session, lambda tx: receipts.receipt(tx, self.id), "write")

    def _effects(self) -> Steps[list[EffectInfo]]:
        return in_run(self._session, lambda tx: receipts.standing(tx, self.id), "read")

    def _remaining(self) -> Steps[list[str]]:
        return in_run(self._session, lambda tx: receipts.remaining(tx, self.id), "write")

    def _plan(self, todo: Iterable[str]) -> Steps[None]:
        wanted = names("plan", todo if isinstance(todo, str) else list(todo))

        def write(tx: Tx) -> None:
            tx.run(self.id)
            before = read_checklist(tx, self.id)
            write_checklist(tx, self.id, {item: before.get(item, False) for item in wanted})

        return in_run(self._session, write)

    def _tick(self, item: str, tx: Tx) -> None:
        tx.run(self.id)
        checklist = read_checklist(tx, self.id)
        hint = near_match(str(item), checklist) or " Add it with run.plan([...])."
        require(item in checklist, f"{item!r} is not on the checklist.{hint}")
        write_checklist(tx, self.id, checklist | {item: True})

    def _last(self, name: str, arguments: Arguments) -> Steps[Result[Any] | None]:
        session, tool, which = self._session, self._session.find_tool(name), None
        unknown = "" if tool else f"There is no tool {name!r}.{near_match(name, [*session.met, *session.tools])}"
        if arguments is not None:
            if tool is None:
                raise UsageError(unknown)
            yield from tenant_of(session)
            which = outputs.name_of_result(name, self._bound(tool, arguments))
        stored = yield from in_run(session, lambda tx: outputs.result(tx, self.id, name, which), "read")
        require(stored or tool, unknown)
        return None if stored is None else results.load(stored, tool.spec.returns if tool else None)

    def _bound(self, tool: BoundTool, arguments: Arguments) -> dict[str, Any]:
        """As a call would have them, with defaults and injected ones. A guard may pass on its own `call.args`."""
        parameters, given = tool.spec.parameters, limits.from_model(arguments)
        given = parameters.without_injected(given) if isinstance(given, dict) else given
        request = request_in(self._session, tool, parameters.by_real_name(given), BY_CODE)
        if isinstance(bound := bind(request, request.given), Error):
            raise UsageError(f"{tool.spec.name} could not have been called with these arguments. {bound.message}")
        return bound.own

    def _available(self) -> Steps[list[str]]:
        def examine(tx: Tx) -> dict[str, vetting.Examined | None]:
            run = RunView(tx, self.id)
            return {name: vetting.examine_any_call(run, spec) for name, (spec, _) in self._session.tools.items()}

        found = yield from in_run(self._session, examine, "read")
        return [name for name, examined in found.items() if examined is not None and not vetting.conclude(examined)]

    def _ask(self, question: str) -> Steps[str | None]:
        require(isinstance(question, str) and question.strip(), "A question is text, and cannot be blank.")
        return questions.ask(self._session, question)

    def _explain(self) -> Steps[list[Finding]]:
        from toolsdk._trace.explain import explain

        return self._read_trace(explain)

    def _read_trace(self, read: Callable[[Iterator[Event]], T]) -> Steps[T]:
        ledger = self._session.ledger
        yield from in_run(self._session, lambda tx: None, "read")
        found: T = yield Uninterrupted(lambda: read(ledger.events(self.id)), ledger.in_thread)
        return found
