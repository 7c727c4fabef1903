"""Find where a run went wrong, in one pass over its events. Only what is still open is kept in memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from toolsdk._data.plain import brief, shorten
from toolsdk._ledger.records import Event
from toolsdk._trace.comparing import ask_for_the_same_thing, have_like_names, is_scan, share_a_value
from toolsdk._trace.finding import REMEDIES, Finding, Place
from toolsdk._trace.timeline import is_step

_DISTINCT = 50  # Past this many findings, further ones are counted with the first of their sort.
_WRONG_CALL = ("invalid_arguments", "rejected", "internal", "invalid_output")


@dataclass
class _Doubt:
    """A result that was no answer. It is a finding if the run goes on and does not clear it up."""

    finding: Finding
    sort: str
    handle: str | None
    went_on: str | None = None

    def is_cleared_by(self, tool: str, args: Any) -> bool:
        """Whether this answer is to the same question, in other words, with more detail, or for the next page."""
        if self.sort == "unknown" or tool != self.finding.tool:
            return self.sort == "partial" and self.handle is not None and args.get("handle") == self.handle
        if self.sort == "empty":
            return ask_for_the_same_thing(self.finding.args, args)
        return self.went_on is None or share_a_value(self.finding.args, args)


def explain(events: Iterable[Event]) -> list[Finding]:
    explainer = Explainer()
    for event in events:
        explainer.read(event)
    return explainer.finish()


class Explainer:
    def __init__(self) -> None:
        self._step = 0
        self._found: dict[tuple[str, ...], Finding] = {}
        self._previous: Event | None = None
        self._stopped: str | None = None
        # What later events may yet confirm or clear. The first two hold at most one entry for each tool.
        self._invalid: dict[str, Finding] = {}
        self._abandoned: dict[str, Finding] = {}
        self._doubts: dict[str, _Doubt] = {}
        self._open: dict[str, Finding] = {}

    def read(self, event: Event) -> None:
        if is_step(event):
            self._step += 1
            self._refusals(event)
            self._invalid_arguments(event)
            self._look_alikes(event)
            self._reading(event)
            self._previous = event
            item = event.data.get("recovery", {}).get("inbox_id")
            if item in self._open and self._open[item].step is None:
                self._open[item] = replace(self._open[item], step=self._step, seq=event.seq)
        elif event.kind == "stopped":
            self._stopped = event.data["why"]  # The call that stopped it is the next to end.
        else:
            self._people(event)
            self._unfinished(event)

    def finish(self) -> list[Finding]:
        """Earliest first. Finishing comes last, since work is left open only when the run ends."""
        for finding in self._abandoned.values():
            self._add("look-alike", finding)
        self._confirm_doubts()
        for finding in self._open.values():
            self._add("open", finding)
        return sorted(self._found.values(), key=lambda finding: (finding.place == "finishing", finding.seq))

    def _finding(self, place: Place, event: Event, evidence: str) -> Finding:
        step, args = self._step if is_step(event) else None, event.data.get("args")
        return Finding(place, step, event.seq, event.tool, args, shorten(evidence, 1000), REMEDIES[place])

    def _add(self, sort: str, finding: Finding) -> None:
        key: tuple[str, ...] = (sort, finding.tool or "", brief(finding.args, 1000))
        if key not in self._found and len(self._found) >= _DISTINCT:
            key = (sort,)
        if (other := self._found.get(key)) is not None:
            finding = replace(min(other, finding, key=lambda each: each.seq), count=other.count + finding.count)
        self._found[key] = finding

    def _refusals(self, event: Event) -> None:
        data = event.data
        code, message, guard = data["result"].get("code"), data["result"].get("message", ""), data.get("guard")
        if code == "unknown_tool":
            self._add(code, self._finding("tool choice", event, message))
        elif guard == "Pinned" and data.get("cause") != "unset":
            self._add(guard, self._finding("understanding", event, f"It contradicts a pinned fact. {message}"))
        elif guard == "From" and data.get("cause") == "tie":
            self._add("tie", self._finding("reading the result", event, f"It took a guess for an answer. {message}"))
        elif guard == "From":
            self._add(guard, self._finding("arguments", event, f"An id was altered or invented. {message}"))
        elif guard == "Pinned" or (guard is not None and code == "precondition_failed"):
            self._add("order", self._finding("planning", event, f"It was called out of order. {message}"))
        if guard == "repeat" or data.get("loop") == "repeat":  # Only a trace of format 1 has that guard.
            self._add("repeat", self._finding("planning", event, "The call was repeated, with the same result."))
        elif data.get("loop") in ("stall", "doubt") and not is_scan(self._previous, event):
            self._add("stall", self._finding("planning", event, "The run stalled: call after call brought no news."))
        if self._stopped is not None:
            self._add("stopped", self._finding("planning", event, f"The run was stopped. {self._stopped}"))
            self._stopped = None

    def _invalid_arguments(self, event: Event) -> None:
        """One slip that the model corrects is recovery at work. Two in a row are a finding."""
        result, tool = event.data["result"], event.tool or ""
        first = self._invalid.pop(tool, None)
        if result.get("code") != "invalid_arguments" or "guard" in event.data:
            return
        if first is None:
            evidence = f"Its arguments kept being invalid. {result.get('message', '')}"
            self._invalid[tool] = replace(self._finding("arguments", event, evidence), count=2)
        else:
            self._add("invalid", first)
            self._invalid[tool] = replace(first, count=1)  # Each further slip adds one.

    def _look_alikes(self, event: Event) -> None:
        before, tool = self._previous, event.tool or ""
        if event.data["result"]["kind"] != "found":
            return
        self._abandoned.pop(tool, None)
        if before is None or before.tool in (None, tool) or not _was_no_use(before.data):
            return
        name, same_effect = before.tool or "", before.data["effect"] == event.data["effect"]
        if same_effect and have_like_names(name, tool) and share_a_value(before.data["args"], event.data["args"]):
            gave = before.data["result"].get("code", before.data["result"]["kind"])
            evidence = f"It gave {gave} and was abandoned for {tool}, which found an answer to the same arguments."
            finding = replace(self._finding("tool choice", before, evidence), step=self._step - 1)
            self._abandoned.setdefault(name, finding)

    def _reading(self, event: Event) -> None:
        data, tool = event.data, event.tool or ""
        result, (sort, what) = data["result"], ("", "") if tool == "read_more" else _doubt_in(data)
        name = data.get("recovery", {}).get("inbox_id", tool) if sort == "unknown" else tool
        if sort == "empty" and len(self._doubts) < _DISTINCT:  # Each thing that was not found is a doubt of its own.
            name = f"{tool} {brief(data['args'], 1000)}"
        is_answer = result["kind"] == "found" or result.get("conclusive", False)
        self._clear_or_pass(tool, data["args"], is_answer, but=name)
        if _is_sent_write(data) and (is_answer or sort):
            self._confirm_doubts(but=name)
        if sort and name not in self._doubts:
            self._doubts[name] = _Doubt(self._finding("reading the result", event, what), sort, result.get("handle"))

    def _clear_or_pass(self, tool: str, args: Any, is_answer: bool, but: str) -> None:
        """To try the same tool again, and get no answer again, is not yet to go on."""
        for name, doubt in list(self._doubts.items()):
            if is_answer and doubt.is_cleared_by(tool, args):
                del self._doubts[name]
            elif name != but and (is_answer or doubt.finding.tool != tool or doubt.sort == "unknown"):
                doubt.went_on = doubt.went_on or f"step {self._step} ({tool})"

    def _confirm_doubts(self, but: str | None = None) -> None:
        """After a write, or at the end, it is too late to clear them up."""
        explained = {finding.seq for finding in self._abandoned.values()}
        for name in [name for name, doubt in self._doubts.items() if doubt.went_on and name != but]:
            doubt = self._doubts.pop(name)
            if doubt.finding.seq not in explained:
                evidence = f"The run went on to {doubt.went_on} past {doubt.finding.evidence}"
                self._add(doubt.sort, replace(doubt.finding, evidence=evidence))

    def _people(self, event: Event) -> None:
        """A person clears a tie, and any doubt that the run stopped at. Only its outcome clears an unknown effect."""
        status = event.data.get("status")
        if event.kind == "progress" or (event.kind == "question" and status == "answered"):
            self._doubts = {
                name: doubt
                for name, doubt in self._doubts.items()
                if doubt.sort == "unknown" or (doubt.went_on and doubt.sort != "tie")
            }
        elif event.kind == "outcome" and status != "waiting":
            self._doubts.pop(event.data["item"], None)

    def _unfinished(self, event: Event) -> None:
        if (work := _open_work(event)) is None:
            return
        name, evidence = work
        earlier = self._open.pop(name, None)
        if evidence and earlier and event.kind == "approval":
            self._open[name] = replace(earlier, evidence=evidence)
        elif evidence:
            finding = self._finding("finishing", event, evidence)
            # The arguments of a flood of open items would fill the memory, and only their number is reported.
            self._open[name] = finding if len(self._open) < 20 * _DISTINCT else replace(finding, args=None)


def _open_work(event: Event) -> tuple[str, str | None] | None:
    """The piece of work that an event is about, and what shows that it is still open, if it is."""
    data = event.data
    if event.kind == "checklist":
        evidence = f"Checklist items are still open: {brief(data['open'], 800)}"
        return "checklist", evidence if data["open"] else None
    if event.kind == "effect":
        evidence = "A write began and has not reported back: it is still running, or its process died."
        return data["effect"], evidence if data["state"] in ("running", "undoing") else None
    if event.kind not in ("approval", "outcome") or data["status"] == "undecided":
        return None
    item = f"(inbox item {data['item']})"
    state = "still waits for approval" if event.kind == "approval" else "has an unknown outcome"
    by_status = {"approved": f"It is approved {item} and has not run.", "waiting": f"It {state} {item}."}
    return data["item"], by_status.get(data["status"])


def _is_sent_write(data: dict[str, Any]) -> bool:
    return data["effect"] not in (None, "read_only") and bool(data["attempts"])


def _doubt_in(data: dict[str, Any]) -> tuple[str, str]:
    """The sort of doubt that a call's result leaves, and its description; or two blanks."""
    result = data["result"]
    if result["kind"] == "empty" and not result["conclusive"]:
        return "empty", f"an inconclusive empty. {result.get('reason', '')}"
    if result["kind"] == "found" and result.get("partial"):
        return "partial", f"a partial result. {result.get('note') or result.get('cut') or ''}".rstrip()
    if result["kind"] == "low_confidence":
        return "tie" if data.get("tie") else "guess", f"a guess. {result.get('reason', '')}"
    if result.get("code") == "outcome_unknown":
        return "unknown", f"an unknown outcome. {result.get('message', '')}"
    return "", ""


def _was_no_use(data: dict[str, Any]) -> bool:
    """Falling back on another tool while a service is down is sound, so passing faults do not count."""
    result = data["result"]
    return result["kind"] in ("empty", "low_confidence") or (result.get("code") in _WRONG_CALL and "guard" not in data)
