"""Requirements on a run's facts: `Filled`, and `Stages`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, final

from toolsdk._checks import names, require, require_hook
from toolsdk._errors import near_match
from toolsdk._guards.base import GuardedCall, Lack, Requirement, RunView

Facts: TypeAlias = Mapping[str, Any]
Condition: TypeAlias = Callable[[Facts], object]


@final
class Filled(Requirement):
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

    def lack(self, run: RunView, call: GuardedCall | None) -> Lack:
        missing = self.missing(run.facts)
        count = len(missing) - (len(self.facts) - self.at_least)
        which = "These facts are" if count == len(missing) else f"{count} more of these facts must be set. They are"
        return f"{which} not set yet: {', '.join(missing)}. Find them out first." if missing else None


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
class Finished(Requirement):
    stages: Stages

    def lack(self, run: RunView, call: GuardedCall | None) -> Lack:
        return partial(self._unfinished, copy.deepcopy(run.facts))  # The conditions are the user's code.

    def _unfinished(self, facts: Facts) -> str | None:
        stage, missing = self.stages.current(facts), self.stages.missing(facts)
        needs = f" It still needs: {', '.join(missing)}." if missing else ""
        return stage and f"The stage {stage!r} is not finished.{needs} Finish it first."


def _is_unset(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, list | dict) and not value)
