"""`After`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, final

from toolsdk._checks import names, require
from toolsdk._data.plain import brief
from toolsdk._guards.base import GuardedCall, Lack, Note, Requirement, RunView, SourceResult
from toolsdk._ledger import memos

_LATEST = 20  # These are kept beside the first success, for when later ones are undone.


@final
@dataclass(frozen=True)
class After(Requirement):
    """`tool` must have given `Found` in this run, for the `same` arguments if named, and not have been undone.

    Only results that came while the guard was declared count.
    """

    tool: str
    same: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(isinstance(self.tool, str), f"After takes a tool's name, not {self.tool!r}.")
        object.__setattr__(self, "same", names("same", self.same or ()))

    @property
    def source(self) -> str:
        return self.tool

    def named_arguments(self) -> list[tuple[str, str]]:
        return [("same", name) for name in self.same]

    def note(self, result: SourceResult) -> Note | None:
        wanted = {memos.successes(self.tool, {}), memos.successes(self.tool, self._shared(result.args))}

        def remember(run: RunView, effect_id: str | None) -> None:
            found = run.tx.memos(run.id, wanted) if effect_id else {}
            for name in wanted:
                earlier = [each for each in found.get(name, ()) if each != effect_id]
                run.tx.remember(run.id, {name: [*earlier[:1], *earlier[1:][-_LATEST:], effect_id]})

        return None if result.is_tie else remember

    def lack(self, run: RunView, call: GuardedCall | None) -> Lack:
        """A read's success stands for good, and a write's until it is undone."""
        shared = self._shared(call.args) if call else {}
        for effect_id in reversed(run.tx.memo(run.id, memos.successes(self.tool, shared)) or []):
            if effect_id is None or ((effect := run.tx.effect(effect_id)) and effect.state == "done"):
                return None
        shown = {name: value for name, value in shared.items() if call and name not in call.injected}
        values = f" with {brief(shown)}" if shown else ""
        return f"{self.tool} must succeed{values} before this can run. Call {self.tool} first."

    def _shared(self, args: Mapping[str, Any]) -> dict[str, Any]:
        return {name: args.get(name) for name in self.same}
