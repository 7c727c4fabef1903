"""A goal's progress, kept in its run's memos so that any process can go on with it."""

from __future__ import annotations

import copy
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from toolsdk._call import limits
from toolsdk._call.run_calls import RunCall
from toolsdk._call.session import Session, in_run
from toolsdk._checks import require
from toolsdk._data.frozen import Freeze, FreezeReturned, freeze, freeze_returned, thaw
from toolsdk._data.plain import plain
from toolsdk._data.secrets import mask, named_secrets
from toolsdk._drivers.steps import Steps
from toolsdk._errors import near_match
from toolsdk._ledger import memos, results
from toolsdk._ledger.transaction import Tx
from toolsdk._planning.plans import Attempt, Step
from toolsdk._planning.references import target_of
from toolsdk._results.variants import AnyResult, Found, data_of, marked, marks
from toolsdk._writes.history import renew_delivery

_FIXED_WORDS = ("kind", "code", "recovery")


class Overtaken(Exception):
    """Another process has moved the same goal on."""


@dataclass
class Position:
    phase: Literal["plan", "call", "revise", "abandon", "ask", "failed"] = "plan"
    steps: list[Any] = field(default_factory=list)
    """What is left of the plan, frozen. While a step is being revised it is still the first."""
    attempts: int = 0
    first: int = 0
    """The first attempt of the current plan."""
    inherited: list[str] = field(default_factory=list)
    """The effects that stood before the current plan, and so are not its own to undo."""
    retries: int = 0
    replans: int = 0
    started: bool = False
    """A tool that declares no effect has been called, and its result is not in yet."""
    inbox_id: str | None = None
    step_failed: bool = False
    answers: list[str] = field(default_factory=list)


class Journal:
    def __init__(self, session: Session, goal: str) -> None:
        self.session, self.goal, self.name = session, goal, memos.goal(goal)
        self.at = Position()
        self.tried: list[Attempt] = []
        self.entries: list[dict[str, Any]] = []
        """The stored form of each attempt."""
        self._saved: dict[str, Any] = asdict(self.at)
        self._loaded = 0

    @property
    def call_id(self) -> str:
        """The same until an attempt is recorded, so that a write whose result was lost in a crash replays."""
        return f"{self.name} attempt {self.at.attempts}"

    def load(self, tx: Tx) -> None:
        tx.run(self.session.id)
        self._saved = tx.memo(self.session.id, self.name) or self._saved
        self.at = Position(**copy.deepcopy(self._saved))
        self.entries = [tx.memo(self.session.id, memos.goal_attempt(self.goal, n)) for n in range(self.at.attempts)]
        self.tried = [self._restored(entry) for entry in self.entries]
        self._loaded = len(self.tried)
        self.note_undone(tx)
        renew_delivery(tx, self.session.id, self.call_id)

    def save(self) -> Steps[None]:
        position = asdict(self.at)

        def write(tx: Tx) -> None:
            tx.run(self.session.id)
            if (tx.memo(self.session.id, self.name) or self._saved) != self._saved:
                raise Overtaken
            for n in range(self._saved["attempts"], self.at.attempts):
                tx.remember(self.session.id, {memos.goal_attempt(self.goal, n): self.entries[n]})
            tx.remember(self.session.id, {self.name: position})

        yield from in_run(self.session, write)
        self._saved = position

    def erase_secrets(self, tx: Tx) -> None:
        """Once the goal has ended, no step can need a token that an earlier one gave, or an argument of its own."""
        tx.run(self.session.id)
        parts = [{name: thaw(entry[name]) for name in ("step", "result", "view")} for entry in self.entries]
        known = named_secrets(parts)
        for n, (entry, part) in enumerate(zip(self.entries, parts, strict=True)):
            masked = mask(part, known)
            masked["result"] |= {name: part["result"][name] for name in part["result"].keys() & _FIXED_WORDS}
            masked["step"][::2] = part["step"][::2]  # Its tool and its name.
            if masked != part:
                frozen = {"step": freeze(masked["step"]), "result": freeze_returned(masked["result"])}
                erased = entry | masked | frozen | {"whole": False}
                tx.remember(self.session.id, {memos.goal_attempt(self.goal, n): erased})
                tx.leave_no_copy()

    def note_undone(self, tx: Tx) -> None:
        for n, entry in enumerate(self.entries):
            if entry["effect"] and (effect := tx.effect(entry["effect"])) and effect.state == "undone":
                self.tried[n] = replace(self.tried[n], undone=True)

    def record(self, result: AnyResult, call: RunCall | None) -> None:
        """The result of the plan's first step. It has no call if the driver itself refused it."""
        secrets = call.secrets if call else ()
        effect = call.progress.effect_id if call and isinstance(result, Found) else None
        walk, view = FreezeReturned(secrets), marks(result).view
        walk(data_of(result) if isinstance(result, Found) else None)
        entry = {"step": self.at.steps[0], "result": results.store(result, secrets), "effect": effect}
        self.entries.append(entry | {"whole": walk.faithful and not walk.met_secret, "view": plain(view, secrets)})
        self.tried.append(Attempt(thawed(self.at.steps[0]), result))
        self.at.attempts, self.at.started = len(self.tried), False

    def value_of(self, name: str) -> Any:
        latest = {attempt.step.name or "": n for n, attempt in enumerate(self.tried)}
        if name not in latest:
            raise LookupError(f"No step named {name!r} has run.{near_match(name, latest)}")
        attempt = self.tried[n := latest[name]]
        if n < self._loaded and not self.entries[n]["whole"]:
            raise LookupError(f"The value of {name!r} held a secret or a live object, so it was not stored.")
        if attempt.undone or not isinstance(attempt.result, Found):
            why = "was undone" if attempt.undone else f"gave {attempt.result.kind}"
            raise LookupError(f"The step {name!r} {why}, so it has no value.")
        return attempt.result.value

    def frozen(self, step: Step, name: str) -> Any:
        """A step for the ledger. Steps always run from this form, so a restart changes nothing about them."""
        tool, given = self.session.tools.get(step.tool), limits.from_model(step.arguments)
        walk = Freeze(self.session.secrets)
        frozen = walk([step.tool, given if isinstance(given, dict) else step.arguments, step.name or name])
        never_stored = tool.spec.parameters.never_stored if tool else ()
        secret = [given[each] for each in never_stored if isinstance(given, dict) and each in given]
        require(
            walk.faithful and not walk.met_secret and all(value is None or target_of(value) for value in secret),
            f"A plan is stored, so its {step.tool} step cannot hold a secret or a live object. "
            "Mark that parameter Injected, or pass the value from an earlier step with ref().",
        )
        return frozen

    def _restored(self, entry: dict[str, Any]) -> Attempt:
        step = thawed(entry["step"])
        tool = self.session.tools.get(step.tool)
        result = results.load(entry["result"], tool.spec.returns if tool else None)
        view = entry["view"] and tuple(entry["view"])  # Or a restart would show a model what the view hides.
        return Attempt(step, marked(result, view=view, max_chars=self.session.policy_for(step.tool).max_chars))


def thawed(step: Any) -> Step:
    return Step(*thaw(step))
