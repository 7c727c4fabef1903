"""`Pinned`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

from toolsdk._data.digest import digest
from toolsdk._data.plain import brief
from toolsdk._data.secrets import MASK, looks_secret
from toolsdk._data.spelling import spelling
from toolsdk._guards.base import GuardedValue, Problem, RunView, ValueGuard


@final
@dataclass(frozen=True)
class Pinned(ValueGuard):
    """In `Annotated[...]`: the value must equal `run.facts[fact]`."""

    fact: str

    def problems(self, values: list[GuardedValue], run: RunView) -> Iterator[Problem]:
        fact = run.facts.get(self.fact)
        for each in values:
            if fact is None:
                lack = f"it must equal the fact {self.fact!r}, which is not set."
                yield Problem(each, "unset", f"{lack} Ask the user for it first.")
            elif digest(fact) not in (digest(each.value), digest(each.data)) and not each.reads_as(fact, each.value):
                is_secret = each.is_secret or looks_secret(self.fact)
                got, wanted = (MASK, MASK) if is_secret else (brief(each.data), brief(fact))
                fix = "Use that, or ask the user to change it."
                yield Problem(each, "differs", f"got {got}, but the {self.fact} of this request is {wanted}. {fix}")

    def can_be_met(self, run: RunView) -> bool:
        return run.facts.get(self.fact) is not None

    def lookalikes(self, text: str, run: RunView) -> list[str]:
        fact = run.facts.get(self.fact)
        return [fact] if isinstance(fact, str) and spelling(fact) == spelling(text) else []
