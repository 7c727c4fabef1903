"""Guards as an author declares them. `toolsdk._call.before.guards` checks them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, final, get_args

from toolsdk._data.digest import digest
from toolsdk._declare.checks import names, require, require_hook
from toolsdk._declare.side_effects import Hook
from toolsdk._errors import near_match
from toolsdk._results.variants import Recovery

Status = Literal["PASS", "CHANGES_REQUESTED", "REPLAN_REQUIRED", "NOT_VERIFIABLE"]
Facts: TypeAlias = Mapping[str, Any]


@final
@dataclass(frozen=True)
class From:
    """In `Annotated[...]`: the value must be one that `tool` gave under `key` in this run. No key: anywhere."""

    tool: str
    key: str | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.tool, str), f"From takes a tool's name, not {self.tool!r}.")
        require(isinstance(self.key, str | None), f"From takes one key, not {self.key!r}. Use one From for each.")


@final
@dataclass(frozen=True)
class Pinned:
    """In `Annotated[...]`: the value must equal `run.facts[fact]`."""

    fact: str


@final
@dataclass(frozen=True)
class Injected:
    """In `Annotated[...]`: the value comes from `run.context[key]`, and the model neither sees nor sets it."""

    key: str


@final
@dataclass(frozen=True)
class After:
    """`tool` must have given `Found` in this run, for the `same` arguments if named, and not have been undone."""

    tool: str
    same: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(isinstance(self.tool, str), f"After takes a tool's name, not {self.tool!r}.")
        object.__setattr__(self, "same", names("same", self.same or ()))


@final
class Filled:
    """These facts must be set, or `at_least` that many of them. None, blank text and an empty collection are unset."""

    def __init__(self, *facts: str, at_least: int | None = None) -> None:
        self.facts = names("Filled", facts)
        self.at_least = len(facts) if at_least is None else at_least
        require(0 < self.at_least <= len(facts), "Filled needs some facts, and `at_least` from 1 to their number.")

    def missing(self, facts: Facts) -> list[str]:
        """The unset facts, or nothing if enough are set."""
        unset = [name for name in self.facts if _is_unset(facts.get(name))]
        return unset if len(self.facts) - len(unset) < self.at_least else []

    def __call__(self, facts: Facts) -> bool:
        return not self.missing(facts)


@final
@dataclass(frozen=True)
class Verdict:
    """A review's outcome. An auditor gives `status` and `reason`; the run adds `recovery`."""

    status: Status
    reason: str = ""
    recovery: Recovery | None = None

    def __post_init__(self) -> None:
        if self.status not in get_args(Status):
            raise ValueError(f"A verdict's status is one of {', '.join(get_args(Status))}, not {self.status!r}.")

    def __bool__(self) -> bool:
        raise TypeError('A verdict is neither true nor false. Write `verdict.status == "PASS"`.')


@final
@dataclass(frozen=True)
class Gate:
    """A review of an artifact by `auditor(artifact, criteria)`, allowing `revisions` rounds of changes."""

    name: str
    criteria: Any
    auditor: Callable[[Any, Any], object]
    version: str = "1"
    revisions: int = 1

    def __post_init__(self) -> None:
        require(isinstance(self.name, str) and self.name, "A gate needs a name.")
        require_hook("auditor", self.auditor, "artifact", "criteria")
        require(isinstance(self.revisions, int) and self.revisions >= 0, "`revisions` is a count, 0 or more.")


def gate_id(gate: Gate) -> str:
    """Taken anew each time, so that verdicts are void once the criteria change, even in place."""
    return digest([gate.name, gate.criteria, gate.version])


@final
@dataclass(frozen=True)
class Passed:
    """The gate's latest verdict must be `PASS`; with `subject`, its verdict on exactly that argument."""

    gate: Gate
    subject: str | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.gate, Gate), f"Passed takes the Gate itself, not {self.gate!r}.")


Condition: TypeAlias = Callable[[Facts], object]


@final
class Stages:
    """Named stages in order, each with the condition on the facts that finishes it."""

    def __init__(self, stages: Mapping[str, Condition] | Iterable[tuple[str, Condition]]) -> None:
        pairs = list(stages.items() if isinstance(stages, Mapping) else stages)
        self._conditions: dict[str, Condition] = dict(pairs)
        require(pairs and len(pairs) == len(self._conditions), "Stages needs one or more stages, each named once.")
        for name, condition in pairs:
            require_hook(f"stage {name}", condition, "facts")

    def current(self, facts: Facts) -> str | None:
        """The first stage that is not finished, or None once all are."""
        return next((name for name, finished in self._conditions.items() if not finished(facts)), None)

    def missing(self, facts: Facts) -> list[str]:
        """The facts that the current stage still needs, if its condition is a `Filled`."""
        condition = self._conditions.get(self.current(facts) or "")
        return condition.missing(facts) if isinstance(condition, Filled) else []

    def finished(self, stage: str | None = None) -> Finished:
        """For `requires=`: this stage and all before it must be finished. No stage: all of them."""
        order = list(self._conditions)
        require(stage is None or stage in order, f"There is no stage {stage!r}.{near_match(str(stage), order)}")
        return Finished(Stages(list(self._conditions.items())[: order.index(stage or order[-1]) + 1]))


@final
@dataclass(frozen=True)
class Finished:
    stages: Stages


Requirement: TypeAlias = After | Filled | Passed | Finished | Hook


def _is_unset(value: Any) -> bool:
    return value is None or (
        isinstance(value, str | list | dict) and not (value.strip() if type(value) is str else value)
    )
