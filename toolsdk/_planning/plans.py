"""What a planner is told, what it answers, and how its goal ends."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, Protocol, final

from toolsdk._checks import require
from toolsdk._engine.audit import EffectInfo
from toolsdk._ledger.records import InboxItem
from toolsdk._results.variants import Result


@final
@dataclass(frozen=True)
class Step:
    """One call, with a mapping or JSON text. `ref` finds its value under `name`, by default the tool's.

    A revised step keeps the name of the step that it replaces.
    """

    tool: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    name: str | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.tool, str), f"A step takes a tool's name, not {self.tool!r}.")
        require(isinstance(self.name, str | None), f"A step's `name` is text, not {self.name!r}.")


@final
@dataclass(frozen=True)
class Attempt:
    """A step as it was planned, and its result. `undone` if it was a write that has been rolled back.

    Show a model `result.render()`, which has the advice and respects the tool's `view`.
    """

    step: Step
    result: Result[Any]
    undone: bool = False


@final
@dataclass(frozen=True)
class Situation:
    """All that a planner needs, so that it can keep no state of its own."""

    goal: str
    tried: list[Attempt]
    """Oldest first. In `revise`, the last is the step that failed."""
    effects: list[EffectInfo]
    """The run's writes that stand, or may."""
    answers: list[str]
    """What people have answered, oldest first."""
    remaining: list[str]
    """As `run.remaining()` gives it."""


class Planner(Protocol):
    """A model or plain code. Each method may be sync or async."""

    def plan(self, situation: Situation, /) -> Sequence[Step] | Awaitable[Sequence[Step]]:
        """The steps from here to the goal. No steps means that there is no way."""

    def revise(self, situation: Situation, /) -> Step | Awaitable[Step | None] | None:
        """A step to take the place of the one that failed, or None to make a new plan."""


@final
@dataclass(frozen=True)
class Outcome:
    """Where a goal stands. After `waiting`, execute the same goal again, from any process.

    The manual's reference defines each `status`.

    A failure undoes nothing by itself. `run.effects()` lists what stands, and `run.rollback()` undoes it.
    """

    status: Literal["done", "waiting", "failed"]
    reason: str
    results: dict[str, Result[Any]]
    """The latest result under each step's name, without those that were undone."""
    inbox: list[InboxItem]
    """The run's items that wait for a person."""
    retry_after: float | None = None
    """Seconds, if it waits for a service that said how long."""

    def __bool__(self) -> NoReturn:
        raise TypeError('An outcome is neither true nor false. Write `outcome.status == "done"`.')
