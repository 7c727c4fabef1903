"""The six places where a step breaks, and their remedies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, final

Place = Literal["understanding", "planning", "tool choice", "arguments", "reading the result", "finishing"]

REMEDIES: dict[Place, str] = {
    "understanding": "Have the model list the request's conditions first, and check each call against them.",
    "planning": "Give the agent a stopping rule, a measure of progress (run.plan) and a cap (Policy.max_calls).",
    "tool choice": "Separate the tools' names and descriptions, and say in each when to use it.",
    "arguments": "Give the tool a simpler schema, and an example in its description.",
    "reading the result": "Handle that case before going on. If empty means that there are none, give it a reason.",
    "finishing": "Use a completion checklist: check run.remaining() before reporting the work as done.",
}


@final
@dataclass(frozen=True)
class Finding:
    """One place where a run broke, and what in the trace shows it.

    `place` says what kind of mistake it was, and the manual's reference gives the evidence for each.

    Findings come earliest first. `finishing` comes last, since work is left open only at the end. In a run that is
    still going, it is simply what is left to do. Past 50 findings, further ones only add to the `count` of one of the
    same sort.

    Recovery that worked is not a finding. That covers:

    - One invalid call that the model corrected, a passing fault, a denial, a conclusive empty, or a scan of dates or
      numbers that gives conclusive empties.
    - An inconclusive empty, if before any write the same tool answers for the same thing, respelt or with a filter
      added or dropped.
    - A partial or guessed result that the same tool then answers. It must do so at once, or else before any write and
      with an argument in common.
    - A result that was cut, and that `read_more` then reads.
    - Any such result at which the run stopped until a person spoke, and equal matches that a person chose between
      before any write.
    - An unknown outcome that was settled before the next write.

    Findings are decided from codes, never from the wording of a message. The trace does not hold the conversation, so a
    contradiction or an invented id is seen only where a guard is declared. Loops are seen only while loop detection is
    on, and a reworded search cannot be told from a new one.

    `run.explain()` and the commands read the trace a page at a time, whereas `run.trace()` holds all of it in memory.
    """

    place: Place
    step: int | None
    """Which call of the run, from 1, not counting calls inside a tool. None if no finished call is concerned."""
    seq: int
    """The event's number in the trace."""
    tool: str | None
    args: Any
    evidence: str
    remedy: str
    count: int = 1
    """How often it happened. The other fields describe the first time."""
