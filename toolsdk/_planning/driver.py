"""Drive a goal through its phases. Each phase either moves the position on or ends the turn with a `Halt`.

    plan → call → call → … → done
           call → revise → call                      retry_step
           call → abandon → plan                     replan
           call → ask → revise                       ask_human (retry_call happens inside the call)

The position is saved after every phase, and every phase is safe to enter again after a crash.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from toolsdk._attempts.invoke import Invoke
from toolsdk._box.run import Run
from toolsdk._call.calls import SCOPE, Scope
from toolsdk._call.run_calls import RunCall
from toolsdk._call.session import in_run, tenant_of
from toolsdk._checks import is_async, require, require_hook
from toolsdk._data.plain import brief, shorten
from toolsdk._drivers.steps import Steps, adrive, drive
from toolsdk._engine import questions
from toolsdk._engine.entries import perform
from toolsdk._engine.opening import open_call
from toolsdk._engine.rollback import roll_back
from toolsdk._ledger.facts import read_checklist
from toolsdk._planning.journal import Journal, Overtaken, thawed
from toolsdk._planning.plans import Outcome, Planner, Situation, Step
from toolsdk._planning.references import refers_to, resolve
from toolsdk._results.codes import Tier
from toolsdk._results.variants import AnyResult, Empty, Error, Found, Recovery, words_of

_BAD_REFERENCE = Recovery(tier="retry_step", advice="Correct the reference, or make a new plan.")
_CUT_SHORT = Recovery(tier="ask_human", advice="Do not repeat it unless a person says so.")


def execute(run: Run, planner: Planner, goal: str, *, undo_abandoned: bool = False, max_steps: int = 50) -> Outcome:
    """Work toward a goal until it is done, has failed or must wait. The same run and goal go on where they were.

    Another goal starts afresh. To look before deciding, execute one goal, read its results, and then execute the next.

    `undo_abandoned` rolls back a plan's own writes, if they have an `undo`, before the next plan is made. The run's
    other writes stay. Like any rollback, it voids the run's open approvals. `max_steps` counts every attempt for this
    goal, over all plans and processes. Coming back to a step that waits is not counted.

    What follows each result:

    - After `Found`, it takes the next step. If the result warns that the call was a mere repeat, it plans again.
    - After a conclusive `Empty`, it takes the next step, so a scan is no loop. If a later step needs the value, or the
      tool is a write, it plans again.
    - A passing fault is retried inside the call, where that is safe. The planner is not asked.
    - At the tier `retry_step`, it asks `revise`, up to `Policy.step_retries` times for one step.
    - At `replan`, it drops the rest of the plan and asks `plan`, up to `Policy.replans` times.
    - At `ask_human`, it asks `Policy.ask` or waits for the inbox. The answer goes to `revise`, and both counts restart.
    - After `approval_required`, `outcome_unknown`, `rate_limited` or `in_progress`, it waits, and later makes the same
      call.

    If the steps run out while the run's checklist has open items, it asks `plan` for more. That counts as a replan, and
    undoes nothing. Your tools or your code tick the items with `run.done(item)`.

    After a crash, a declared write that was under way is replayed or settled, and never sent again blindly. A read runs
    again. If a tool with no `effect` was under way, a person is asked. An exception from the planner passes through,
    and the next `execute` asks the same thing again. If two processes execute one goal at once, the slower gets
    `waiting`. A dry run cannot execute a plan.

    Plans are stored, so a step that holds a `SecretStr` or a live object raises `UsageError`. Use `Injected`. A step's
    value that holds one can be passed on within the same `execute`, but after a wait a reference to it is refused. Once
    a goal is done, or its planner has given up, secret-looking fields are erased from its stored steps and results.
    """
    return drive(_Driver(run, planner, goal, undo_abandoned, max_steps).go())


async def aexecute(
    run: Run, planner: Planner, goal: str, *, undo_abandoned: bool = False, max_steps: int = 50
) -> Outcome:
    """`execute`, on the running event loop."""
    return await adrive(_Driver(run, planner, goal, undo_abandoned, max_steps).go())


class Halt(NamedTuple):
    status: Literal["done", "waiting", "failed"]
    reason: str
    retry_after: float | None = None


class _Driver:
    def __init__(self, run: Run, planner: Planner, goal: str, undo_abandoned: bool, max_steps: int) -> None:
        require(isinstance(run, Run), f"The first argument is a run, from box.run(id), not a {type(run).__name__}.")
        require(not run._session.dry_run, "A dry run refuses every write, so no plan could finish in it.")
        require(isinstance(goal, str) and goal.strip(), "A goal is text, and cannot be blank.")
        require(isinstance(max_steps, int) and max_steps > 0, f"`max_steps` is 1 or more, not {max_steps!r}.")
        for method in ("plan", "revise"):
            require_hook(f"planner.{method}", getattr(planner, method, None), "situation")
        self.run, self.session, self.planner, self.goal = run, run._session, planner, goal
        self.undo_abandoned, self.max_steps = undo_abandoned, max_steps
        self.journal = Journal(self.session, goal)

    def go(self) -> Steps[Outcome]:
        yield from tenant_of(self.session)
        yield from in_run(self.session, self.journal.load, "write")
        halt = None
        try:
            while halt is None:
                halt = yield from self._advance()
                yield from self.journal.save()
        except Overtaken:
            halt = Halt("waiting", "Another process is working on this goal.")
        if halt.status == "done" or self.journal.at.phase == "failed":
            yield from in_run(self.session, self.journal.erase_secrets, "write")
        waiting = yield from in_run(self.session, lambda tx: tx.items_in(["waiting"], self.run.id), "read")
        latest = {attempt.step.name or "": attempt for attempt in self.journal.tried}
        results = {name: attempt.result for name, attempt in latest.items() if not attempt.undone}
        return Outcome(halt.status, halt.reason, results, [item.public() for item in waiting], halt.retry_after)

    def _advance(self) -> Steps[Halt | None]:
        at = self.journal.at
        if at.phase == "failed":
            return Halt("failed", f"The planner found no way to the goal. {self._last_result()}".strip())
        if at.phase == "abandon":
            yield from self._abandon()
            return None
        if any(attempt.undone for attempt in self.journal.tried[at.first :]):
            return Halt("failed", "The plan's writes have been rolled back.")
        if at.phase == "call" and not at.steps:
            return (yield from self._finish())
        if at.attempts >= self.max_steps:
            return Halt("failed", f"It has used all of its {self.max_steps} steps. {self._last_result()}")
        phases = {"plan": self._plan, "call": self._call, "revise": self._revise, "ask": self._ask}
        return (yield from phases[at.phase]())

    def _plan(self) -> Steps[Halt | None]:
        steps, situation = yield from self._consult(self.planner.plan)
        is_plan = isinstance(steps, list | tuple) and all(isinstance(step, Step) for step in steps)
        require(is_plan, f"`plan` must return a list of Step, not {brief(steps)}.")
        at = self.journal.at
        at.steps = [self.journal.frozen(step, step.tool) for step in steps]
        at.inherited = [effect.key for effect in situation.effects]
        at.phase, at.retries = "call" if steps else "failed", 0
        return None

    def _revise(self) -> Steps[Halt | None]:
        step, _ = yield from self._consult(self.planner.revise)
        require(isinstance(step, Step | None), f"`revise` must return a Step or None, not {brief(step)}.")
        at = self.journal.at
        if step is None:
            self._climb("replan")
        else:  # It keeps the failed step's name, so that references to that step hold.
            at.steps[0], at.phase = self.journal.frozen(step, thawed(at.steps[0]).name or ""), "call"
        return None

    def _call(self) -> Steps[Halt | None]:
        at, step = self.journal.at, thawed(self.journal.at.steps[0])
        try:
            given = resolve(step.arguments, self.journal.value_of)
        except LookupError as problem:
            return self._observe(Error("invalid_arguments", str(problem), recovery=_BAD_REFERENCE))
        call = open_call(self.run._model_call(step.tool, given, self.journal.call_id), self.session)
        is_declared = call.spec.effect is not None
        if not is_declared:  # The ledger holds no claim for it, so only this mark can show that a crash cut it short.
            if at.started:
                return self._observe(Error("outcome_unknown", f"{step.tool} gave no result.", recovery=_CUT_SHORT))
            at.started = True
            yield from self.journal.save()
        result = yield from perform(call)
        if isinstance(result, Error) and (yield from self._is_only_delayed(result, is_declared)):
            at.started = False
            return Halt("waiting", f"{step.tool}: {result.message}", result.retry_after)
        return self._observe(result, call)

    def _is_only_delayed(self, error: Error, is_declared: bool) -> Steps[bool]:
        """Whether the same call is still the right one, once a person has decided or some time has passed."""
        if error.recovery is None:
            return False
        if item_id := error.recovery.inbox_id:
            item = yield from in_run(self.session, lambda tx: tx.item(item_id), "read")
            return item is not None and item.kind != "question"
        if error.code == "stopped":  # A stopped run has a question, so this is a halt.
            return True
        not_now = error.code in ("rate_limited", "in_progress") and error.recovery.tier == "retry_step"
        return not_now and is_declared and not error.maybe_applied

    def _observe(self, result: AnyResult, call: RunCall | None = None) -> Halt | None:
        at, recovery = self.journal.at, result.recovery
        self.journal.record(result, call)
        is_none = isinstance(result, Empty) and result.conclusive
        at.step_failed = not (is_none or isinstance(result, Found))
        if is_none and self._counts_on_a_value(call):
            self._climb("replan")
            return None
        if not at.step_failed:
            at.steps, at.retries = at.steps[1:], 0
        # A scan is warned that it brings nothing new. It has an end, since it is a plan.
        is_scan = not at.step_failed and (is_none or (call is not None and call.progress.loop == "doubt"))
        if recovery is not None and at.steps and not (is_scan and recovery.tier == "replan"):
            self._climb(recovery.tier, recovery.inbox_id)
        return None

    def _counts_on_a_value(self, call: RunCall | None) -> bool:
        """A conclusive `Empty` is an answer, unless a later step needs one, or it means that a write did nothing."""
        step, *later = map(thawed, self.journal.at.steps)
        return bool(call and call.spec.write) or any(refers_to(each.arguments, step.name or "") for each in later)

    def _climb(self, tier: Tier, inbox_id: str | None = None) -> None:
        """The run counts failures by tool and forgets them after a write, so a goal keeps counts of its own too."""
        at, policy = self.journal.at, self.session.policy_for(self.journal.tried[-1].step.tool)
        if tier == "retry_step" and at.retries < policy.step_retries:
            at.phase, at.retries = "revise", at.retries + 1
        elif tier != "ask_human" and at.replans < policy.replans:
            at.phase, at.replans = "abandon", at.replans + 1
        else:
            at.phase, at.inbox_id = "ask", inbox_id

    def _abandon(self) -> Steps[None]:
        at = self.journal.at
        own = {entry["effect"] for entry in self.journal.entries[at.first :]} - {None, *at.inherited}
        if self.undo_abandoned and at.steps and own:  # With no steps left the plan was carried out, not abandoned.
            standing = yield from self.run._effects()
            yield from roll_back(self.session, {effect.key for effect in standing} - own)
            yield from in_run(self.session, self.journal.note_undone, "read")
        at.phase, at.steps, at.first = "plan", [], at.attempts

    def _ask(self) -> Steps[Halt | None]:
        at = self.journal.at
        item = yield from in_run(self.session, lambda tx: tx.item(at.inbox_id or ""), "read")
        if item is not None:  # The call has put its own question.
            question, answer, is_open = item.reason, item.answer, item.status == "waiting"
        else:
            question = f"How should {shorten(self.goal, 200)!r} go on after step {at.attempts}? "
            question += self._last_result() if at.steps else "Its plan has run, and the checklist is not finished."
            answer = yield from questions.ask(self.session, question)
            is_open = answer is None
        if is_open:
            return Halt("waiting", question)
        at.answers += [answer] if answer else []
        at.phase, at.retries, at.replans = "revise" if at.step_failed else "abandon", 0, 0
        return None

    def _finish(self) -> Steps[Halt | None]:
        remaining = yield from self.run._remaining()
        if not remaining:
            return Halt("done", "Every step has run, and nothing remains.")
        if all((yield from in_run(self.session, lambda tx: read_checklist(tx, self.run.id), "read")).values()):
            return Halt("waiting", f"Every step has run, but {'; '.join(remaining)}.")
        self._climb("replan")
        return None

    def _consult(self, method: Callable[[Situation], Any]) -> Steps[tuple[Any, Situation]]:
        effects = yield from self.run._effects()
        remaining = yield from self.run._remaining()
        situation = Situation(self.goal, list(self.journal.tried), effects, list(self.journal.at.answers), remaining)
        answer = yield Invoke(partial(method, situation), Scope(self.session, None, SCOPE.get()), is_async(method))
        return answer, situation

    def _last_result(self) -> str:
        """It goes into a question, which is found again by its text, so a restart must not change it."""
        for attempt in self.journal.tried[-1:]:
            result = attempt.result
            said = "It worked." if isinstance(result, Found) else words_of(result)
            return f"The last step was {attempt.step.tool}: {shorten(said, 500)}"
        return ""
