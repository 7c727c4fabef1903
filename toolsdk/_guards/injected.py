"""`Injected`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import final

from toolsdk._guards.base import GuardedValue, Problem, RunView, ValueGuard


@final
@dataclass(frozen=True)
class Injected(ValueGuard):
    """In `Annotated[...]`: the value comes from `run.context[key]`, and the model neither sees nor sets it."""

    key: str

    def problems(self, values: list[GuardedValue], run: RunView) -> list[Problem]:
        """The application sets the value, so there is nothing of a model's to check."""
        return []
