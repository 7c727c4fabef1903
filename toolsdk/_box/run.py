"""`Run`: one conversation or job, with all of its state in the ledger."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Self, TypeVar, final

from toolsdk._box.facts import Facts
from toolsdk._call import people
from toolsdk._call.before import arguments, guards, limits
from toolsdk._call.before.placement import misplaced
from toolsdk._call.pipeline import clear, perform
from toolsdk._call.rollback import EffectInfo, Rollback, info, roll_back
from toolsdk._call.state import REPLY, SCOPE, CallState, Scope, Session
from toolsdk._call.steps import Steps, Transact, adrive, drive, in_call, in_run
from toolsdk._data.digest import hashed
from toolsdk._data.frozen import thaw
from toolsdk._data.plain import brief, shorten
from toolsdk._declare.checks import names, require
from toolsdk._declare.guards import Gate, Verdict
from toolsdk._declare.spec import ToolSpec
from toolsdk._errors import LedgerError, near_match
from toolsdk._ledger import effects, items, results
from toolsdk._ledger.facts import read_checklist, write_checklist
from toolsdk._ledger.records import Event, InboxItem
from toolsdk._ledger.states import CLAIMED, DOUBTFUL, OPEN_APPROVAL, STANDING
from toolsdk._ledger.transaction import Tx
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
    def stopped(self) -> bool:
        """Whether every call gives `stopped`, until a person answers or `progress()` is called."""
        return drive(self._stopped())

    def call(self, name: str, arguments: Arguments = None, *, call_id: str | None = None) -> Result[Any]:
        """Make a model's call, from a mapping or JSON text. Nothing that a model can send makes it raise."""
        return drive(perform(self._model_call(name, arguments, call_id)))

    def progress(self, message_id: str | None = None) -> None:
        """Say that the user has spoken. Counts start afresh, and an identical write no longer simply replays.

        With a `message_id`, only the first call for that message counts, in whichever process it is made.
        """
        drive(in_run(self._session, partial(self._progress, message_id)))

    def resume(self) -> list[Result[Any]]:
        """Run the calls that have been approved, from their stored arguments, and list their results."""
        return drive(self._resume())

    def rollback(self, *, keep: Collection[EffectInfo] = ()) -> Rollback:
        """Undo this run's writes, newest first, except those in `keep`. It goes on past any that it cannot undo."""
        return drive(roll_back(self._session, {effect.key for effect in keep}))

    def effects(self) -> list[EffectInfo]:
        """The writes that stand, or may, oldest first."""
        return drive(self._effects())

    def remaining(self) -> list[str]:
        """What keeps the work from being done: open checklist items, waiting approvals and unknown effects."""
        return drive(in_run(self._session, self._remaining, "write"))

    def plan(self, items: Iterable[str]) -> None:
        """Set the checklist. An item that is already done stays done."""
        drive(self._plan(items))

    def done(self, item: str) -> None:
        """Tick an item of the checklist."""
        drive(in_run(self._session, partial(self._tick, item)))

    def last(self, name: str) -> Result[Any] | None:
        """The tool's latest result in this run, or None."""
        return drive(self._last(name))

    def available(self) -> list[str]:
        """The tools whose requirements can be met now."""
        return drive(in_run(self._session, self._available, "read"))

    def review(self, gate: Gate, artifact: object) -> Verdict:
        """The gate's verdict on an artifact. The same artifact gets the stored verdict."""
        return drive(people.review(self._session, gate, artifact))

    def ask(self, question: str) -> str | None:
        """Ask a person. None means that the question waits in the inbox: ask the same again later."""
        return drive(self._ask(question))

    def trace(self) -> list[Event]:
        """Every call and decision, in order."""
        return drive(self._trace())

    def explain(self) -> list[Finding]:
        """Where the run went wrong, earliest first, as far as its trace shows."""
        return drive(self._explain())

    async def astopped(self) -> bool:
        return await adrive(self._stopped())

    async def acall(self, name: str, arguments: Arguments = None, *, call_id: str | None = None) -> Result[Any]:
        return await adrive(perform(self._model_call(name, arguments, call_id)))

    async def aprogress(self, message_id: str | None = None) -> None:
        await adrive(in_run(self._session, partial(self._progress, message_id)))

    async def aresume(self) -> list[Result[Any]]:
        return await adrive(self._resume())

    async def arollback(self, *, keep: Collection[EffectInfo] = ()) -> Rollback:
        return await adrive(roll_back(self._session, {effect.key for effect in keep}))

    async def aeffects(self) -> list[EffectInfo]:
        return await adrive(self._effects())

    async def aremaining(self) -> list[str]:
        return await adrive(in_run(self._session, self._remaining, "write"))

    async def aplan(self, items: Iterable[str]) -> None:
        await adrive(self._plan(items))

    async def adone(self, item: str) -> None:
        await adrive(in_run(self._session, partial(self._tick, item)))

    async def alast(self, name: str) -> Result[Any] | None:
        return await adrive(self._last(name))

    async def aavailable(self) -> list[str]:
        return await adrive(in_run(self._session, self._available, "read"))

    async def areview(self, gate: Gate, artifact: object) -> Verdict:
        return await adrive(people.review(self._session, gate, artifact))

    async def aask(self, question: str) -> str | None:
        return await adrive(self._ask(question))

    async def atrace(self) -> list[Event]:
        return await adrive(self._trace())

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

    def _model_call(self, name: Any, given: Any, call_id: Any) -> CallState:
        tools = self._session.tools
        if isinstance(name, str) and name in tools:
            call = CallState(*tools[name], limits.from_model(given), self._session, SCOPE.get())
        else:
            call = self._unknown_call(name if isinstance(name, str) else brief(name))
        call.call_id = None if call_id in (None, "") else call_id if isinstance(call_id, str) else brief(call_id)
        call.reply = REPLY.get()
        return call

    def _unknown_call(self, name: str) -> CallState:
        tools = self._session.tools
        message = (
            f"There is no tool {brief(name)}.{near_match(name, tools)} The tools are: {', '.join(tools) or 'none'}."
        )
        stand_in = ToolSpec(lambda: None, {})
        stand_in.name = shorten(name.encode("unicode_escape").decode(), 64)
        call = CallState(stand_in, None, Error("unknown_tool", message), self._session, SCOPE.get())
        call.is_known = False
        return call

    def _resume(self) -> Steps[list[Result[Any]]]:
        session, outcomes = self._session, []
        for item in (yield from in_run(session, lambda tx: tx.items_in(["approved"], self.id), "read")):
            if (tool := session.tools.get(item.tool or "") or session.met.get(item.tool or "")) is None:
                call = self._unknown_call(item.tool or "")
            else:
                call = CallState(*tool, {}, session, SCOPE.get())
                if (unusable := arguments.restore(call, item.arguments, item.fingerprint)) is not None:
                    call.given = unusable
            call.resumed, call.resumes, call.call_id = True, item, item.call_id
            outcomes.append((yield from perform(call)))
        return outcomes

    def _awaited_approval(self, name: str, given: Any, call_id: str | None) -> Steps[InboxItem | None]:
        call = self._model_call(name, given, call_id)
        call.probing = True
        try:
            result = yield from clear(call, misplaced(call))
            if not (isinstance(result, Error) and result.code == "approval_required" and result.recovery):
                return None
            item_id = result.recovery.inbox_id or ""
            return (yield from in_call(call, lambda tx, _: item.public() if (item := tx.item(item_id)) else None))
        except LedgerError:  # The call itself will say so.
            return None

    def _stopped(self) -> Steps[bool]:
        return in_run(self._session, lambda tx: tx.run(self.id).stopped is not None, "read")

    def _progress(self, message_id: str | None, tx: Tx) -> None:
        run = tx.run(self.id)
        if message_id is None or tx.is_first_time(self.id, f"message {hashed(str(message_id))}"):
            items.new_turn(tx, run)

    def _effects(self) -> Steps[list[EffectInfo]]:
        return in_run(self._session, lambda tx: [info(each) for each in tx.effects_in(STANDING, self.id)][::-1], "read")

    def _remaining(self, tx: Tx) -> list[str]:
        tx.run(self.id)
        effects.lapse_all(tx, self.id)
        items.lapse_all(tx, self.id)
        lines = [item for item, done in read_checklist(tx, self.id).items() if not done]
        for item in tx.items_in(OPEN_APPROVAL, self.id):
            if item.kind == "approval":
                state = "waits for approval" if item.status == "waiting" else "is approved and has not run"
                lines.append(f"{item.tool} {brief(thaw(item.args))} {state} ({item.id})")
        for effect in reversed(tx.effects_in((*DOUBTFUL, *CLAIMED), self.id)):
            if effect.item_id is not None or not effects.is_ours(effect):
                what = "the undo of " * effect.state.startswith("undo") + f"{effect.tool} {brief(info(effect).args)}"
                lines.append(f"{what} has an unknown outcome ({effect.item_id or 'claimed by another process'})")
        return lines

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

    def _last(self, name: str) -> Steps[Result[Any] | None]:
        tools = {**self._session.met, **self._session.tools}
        stored = yield from in_run(self._session, lambda tx: tx.memo(self.id, f"last {name}"), "read")
        require(stored or name in tools, f"There is no tool {name!r}.{near_match(name, tools)}")
        return None if stored is None else results.load(stored, tools[name].spec.returns if name in tools else None)

    def _available(self, tx: Tx) -> list[str]:
        return [name for name, tool in self._session.tools.items() if guards.can_be_met(tx, self.id, tool.spec)]

    def _ask(self, question: str) -> Steps[str | None]:
        require(isinstance(question, str) and question.strip(), "A question is text, and cannot be blank.")
        return people.ask(self._session, question)

    def _trace(self) -> Steps[list[Event]]:
        yield from in_run(self._session, lambda tx: None, "read")
        events: list[Event] = yield Transact(self._session.ledger, lambda: list(self._session.ledger.events(self.id)))
        return events

    def _explain(self) -> Steps[list[Finding]]:
        from toolsdk._trace.explain import explain

        ledger = self._session.ledger
        yield from in_run(self._session, lambda tx: None, "read")
        findings: list[Finding] = yield Transact(ledger, lambda: explain(ledger.events(self.id)))
        return findings
