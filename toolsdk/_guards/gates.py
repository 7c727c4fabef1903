"""Review gates, their verdicts, and the requirement `Passed`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, final, get_args

from toolsdk._checks import require, require_hook
from toolsdk._data.digest import digest
from toolsdk._guards.base import GuardedCall, Lack, Requirement, RunView
from toolsdk._ledger import memos
from toolsdk._results.variants import Recovery

Status = Literal["PASS", "CHANGES_REQUESTED", "REPLAN_REQUIRED", "NOT_VERIFIABLE"]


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
    """A review of an artifact by `auditor(artifact, criteria)`, allowing `revisions` rounds of changes.

    A verdict is stored for one artifact, one set of criteria and one `version`. Change any of them to get a new review.
    """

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
class Passed(Requirement):
    """The gate's latest verdict must be `PASS`; with `subject`, its verdict on exactly that argument."""

    gate: Gate
    subject: str | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.gate, Gate), f"Passed takes the Gate itself, not {self.gate!r}.")

    def named_arguments(self) -> list[tuple[str, str]]:
        return [] if self.subject is None else [("subject", self.subject)]

    def lack(self, run: RunView, call: GuardedCall | None) -> Lack:
        reasons = dict(filter(None, self._verdicts(run, call)))
        if "PASS" in reasons:
            return None
        what = f"this version of {self.subject}" if self.subject else "the work"
        said = next((f"gave {what} {status}. {why}" for status, why in reasons.items()), f"has not reviewed {what}.")
        return f"The gate {self.gate.name!r} {said.strip()} It must pass review first, and then be sent unchanged."

    def _verdicts(self, run: RunView, call: GuardedCall | None) -> list[Any]:
        """The status and the reason of each verdict that bears on the call."""
        gate = gate_id(self.gate)
        if self.subject is not None and call is not None:
            # Validation may add defaults to the very artifact that was reviewed, so the argument as given counts too.
            forms = [form[self.subject] for form in (call.args, call.given) if self.subject in form]
            return [run.tx.memo(run.id, memos.verdict(gate, form)) for form in forms]
        reviews = run.tx.memo(run.id, memos.reviews(gate)) or {}
        if self.subject is None:
            return [reviews.get("latest")]
        return [["PASS", ""]] if reviews.get("passed") else []
