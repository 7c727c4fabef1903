"""Replay a real model's recorded tool calls through a toolbox, and check how each is read.

    python benchmarks/replay.py PATH

PATH holds one run a line: {"run": name, "solved": bool, "events": [...]}. An event is {"user": true}, when the user
spoke, or {"id", "tool", "arguments", "output"}. The reference set is GPT-4o as the airline agent of Sierra's tau-bench
(github.com/sierra-research/tau-bench, MIT licence): trials 0 and 3 of historical_trajectories/gpt-4o-airline.json.

The tools have guards, and their writes vouch that an error means that nothing was booked.
Each tool answers with its recorded output. What should happen is worked out from the recording alone, with no help
from toolsdk. The exit status is 1 if anything else happens, and 2 if the file cannot be used.
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ValidationError

from toolsdk import Decision, Error, Found, InboxItem, Irreversible, Policy, ReadOnly, Result, Toolbox, tool
from toolsdk.guards import From
from toolsdk.testing import FakeClock

WRITES = ("book", "cancel", "update", "send", "transfer")
REFERENCE_RUN = "task0-trial3"  # Book, cancel, then the identical booking on purpose.
REFERENCE = {"calls": 584, "read as error": 36, "read as empty": 18, "read as found": 530, "invented payment ids": 2}

PaymentId = Annotated[str, From("get_user_details", "id"), From("get_reservation_details", "payment_id")]


class Payment(BaseModel, extra="allow"):
    payment_id: PaymentId


class UserSpoke(BaseModel):
    user: Literal[True]


class Recorded(BaseModel):
    id: str
    tool: str
    arguments: str
    output: str

    @property
    def kind(self) -> str:
        return "error" if self.output.startswith("Error:") else "empty" if self.output == "[]" else "found"

    @property
    def request(self) -> tuple[str, Any]:
        try:
            return self.tool, json.loads(self.arguments)
        except ValueError:
            return self.tool, self.arguments

    @property
    def payment_ids(self) -> list[str]:
        given = self.request[1]
        holders = [given, *given.get("payment_methods", [])] if isinstance(given, dict) else []
        return [holder["payment_id"] for holder in holders if "payment_id" in holder]


class Recording(BaseModel):
    run: str
    solved: bool
    events: list[Recorded | UserSpoke]


@dataclass
class Replayed:
    """One call: what was recorded up to it, and what the toolbox made of it."""

    recording: Recording
    earlier: list[Recorded]
    call: Recorded
    result: Result[Any]
    ran: bool
    asked_as_repeat: bool

    @property
    def is_read_rightly(self) -> bool:
        if isinstance(self.result, Found) and self.result.replayed:  # Only an identical call's result may come again.
            return any((each.request, each.output) == (self.call.request, self.result.value) for each in self.earlier)
        is_intact = not isinstance(self.result, Found) or self.result.value == self.call.output
        return self.ran and is_intact and self.result.kind == self.call.kind

    @property
    def reuses_an_id(self) -> bool:
        return any(each.id == self.call.id and each.request != self.call.request for each in self.earlier)

    @property
    def repeats_a_write(self) -> bool:
        """An identical write succeeded before, and another write has succeeded since."""
        writes = [each.request for each in self.earlier if each.tool.startswith(WRITES) and each.kind == "found"]
        return self.call.request in writes and writes[-1] != self.call.request

    @property
    def invented_ids(self) -> list[str]:
        returned = " ".join(each.output for each in self.earlier if each.kind == "found")
        return [each for each in self.call.payment_ids if json.dumps(each) not in returned]

    @property
    def was_refused(self) -> bool:
        return not self.ran and isinstance(self.result, Error)

    def __str__(self) -> str:
        return f"{self.recording.run}, call {len(self.earlier) + 1} ({self.call.tool}): {self.result.render()[:200]}"


def wrapped(name: str, answer: Callable[[], Any], guards: bool) -> Callable[..., Any]:
    def any_tool(**arguments: Any) -> str:
        return str(answer())

    def think(**arguments: Any) -> None:
        return answer()  # type: ignore[no-any-return]

    def paying_tool(
        payment_id: PaymentId | None = None, payment_methods: list[Payment] | None = None, **arguments: Any
    ) -> str:
        return str(answer())

    writes = name.startswith(WRITES)
    body: Callable[..., Any] = think if name == "think" else paying_tool if guards and writes else any_tool
    if not writes:
        return tool(body, name=name, effect=ReadOnly())
    return tool(body, name=name, effect=Irreversible(), classify=refused)


def refused(output: str) -> Error | None:
    """This airline checks a request before it acts on it, so an error means that nothing was booked."""
    return Error("rejected", output) if output.startswith("Error:") else None


def replay(recordings: list[Recording], *, guards: bool) -> Iterator[Replayed]:
    """With guards, payment ids are checked and the default loop limits apply. Every approval is given."""
    outputs: list[str] = []
    asked: list[InboxItem] = []

    def approve(item: InboxItem) -> Decision:
        asked.append(item)
        return Decision(True, by="benchmark")

    names = {event.tool for each in recordings for event in each.events if isinstance(event, Recorded)}
    tools = [wrapped(name, outputs.pop, guards) for name in names | {"get_user_details", "get_reservation_details"}]
    policy = Policy(approve=approve) if guards else Policy(approve=approve, max_repeats=None, max_stall=None)
    # Time stands still, so no repeat ages out of the loop detector's window.
    box = Toolbox(tools, policy=policy, ledger=":memory:", clock=FakeClock())
    for number, recording in enumerate(recordings):
        run = box.run(f"run {number}")
        earlier: list[Recorded] = []
        for event in recording.events:
            if isinstance(event, UserSpoke):
                run.progress()
                continue
            outputs[:], asked[:] = [event.output], []
            result = run.call(event.tool, event.arguments, call_id=event.id)
            yield Replayed(recording, earlier, event, result, not outputs, any(item.repeat for item in asked))
            earlier = [*earlier, event]
    box.close()


def measure(recordings: list[Recording]) -> tuple[dict[str, int], list[str]]:
    """The figures, and a line for each miss."""
    plain, guarded = list(replay(recordings, guards=False)), list(replay(recordings, guards=True))
    kinds = Counter(each.result.kind for each in plain)
    paying = [each for each in guarded if each.call.payment_ids]
    stopped = [each for each in guarded if isinstance(each.result, Error) and each.result.code == "stopped"]
    must_be_none = {
        "calls misread": [each for each in plain if not each.is_read_rightly],
        "reused ids answered wrongly": [each for each in plain if each.reuses_an_id and not each.is_read_rightly],
        "repeats not asked about": [each for each in plain if each.repeats_a_write and not each.asked_as_repeat],
        "invented payment ids let through": [each for each in paying if each.invented_ids and not each.was_refused],
        "valid payment ids refused": [
            each for each in paying if each.was_refused and not each.invented_ids and each not in stopped
        ],
        "calls stopped in solved runs": [each for each in stopped if each.recording.solved],
    }
    figures = {
        "runs": len(recordings),
        "solved runs": sum(each.solved for each in recordings),
        "calls": len(plain),
        **{f"read as {kind}": kinds[kind] for kind in ("found", "empty", "error")},
        "calls that reuse an id": sum(each.reuses_an_id for each in plain),
        "writes asked about as repeats": sum(each.asked_as_repeat for each in plain),
        "payment ids": sum(len(each.call.payment_ids) for each in paying),
        "invented payment ids": sum(len(each.invented_ids) for each in paying),
        "calls stopped in unsolved runs": sum(not each.recording.solved for each in stopped),
        **{name: len(calls) for name, calls in must_be_none.items()},
    }
    misses = [f"{name}: {each}" for name, calls in must_be_none.items() for each in calls]
    if len(recordings) == 100 and any(each.run == REFERENCE_RUN for each in recordings):
        misses += [f"{name}: {figures[name]}, not {want}" for name, want in REFERENCE.items() if figures[name] != want]
        if not any(each.recording.run == REFERENCE_RUN and each.asked_as_repeat and each.ran for each in plain):
            misses.append(f"{REFERENCE_RUN}: its second booking was not asked about as a repeat")
    return figures, misses


def read(path: Path) -> list[Recording]:
    recordings = []
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        try:
            recordings += [Recording.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"{part}: " for part in first["loc"][:1])
            raise ValueError(f"line {number} is not a recorded run ({where}{first['msg']})") from None
    if not any(isinstance(event, Recorded) for each in recordings for event in each.events):
        raise ValueError("it holds no calls")
    return recordings


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", metavar="PATH", type=Path, help="a JSON Lines file of recorded runs")
    path = parser.parse_args(argv).path
    try:
        recordings = read(path)
    except (OSError, ValueError) as error:
        parser.error(f"cannot replay {path}: {getattr(error, 'strerror', None) or error}. --help gives the format.")
    figures, misses = measure(recordings)
    for name, figure in figures.items():
        print(f"{name:<34}{figure:>6}")
    print("\n".join(f"MISS {miss}" for miss in misses) or "Every check holds.")
    return 1 if misses else 0


if __name__ == "__main__":
    raise SystemExit(main())
