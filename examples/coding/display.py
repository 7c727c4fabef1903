"""Print what happened, taken from the trace and the repository and never from the model's word."""

from __future__ import annotations

from collections import Counter

from rich.console import Console
from rich.table import Table

from examples.coding.models import UNITTEST
from examples.coding.tools import Workspace
from toolsdk import Event, Run, Toolbox

console = Console(highlight=False, markup=False)
console.width = min(console.width, 100)


def introduction() -> None:
    console.print(
        "A coding agent with shell, read, search, edit and create tools, under the default policy. The git repository "
        "and its tests are real. The model is scripted."
    )


def heading(title: str) -> None:
    console.print()
    console.rule(title, align="left", characters="═", style="bold")


def interventions(run: Run) -> None:
    calls = events(run, "call")
    counts = Counter(event.tool for event in calls)
    row("Calls", f"{len(calls)}: " + ", ".join(f"{count} {tool}" for tool, count in counts.most_common()))
    loops = {number: event.data["loop"] for number, event in enumerate(calls, 1) if "loop" in event.data}
    nudges = [number for number, loop in loops.items() if loop != "stop"]
    if nudges:
        row("Nudged", f"At call {', '.join(map(str, nudges))}. The first advice was:")
        row("", calls[nudges[0] - 1].data["recovery"]["advice"], "yellow")
    row("Stopped", f"At call {max(loops)}." if run.stopped else "No.")
    row("Questions", str(len({event.data["item"] for event in events(run, "question")})))


def inbox(box: Toolbox) -> None:
    for item in box.inbox.pending():
        row("Inbox", item.reason, "red")


def outcome(workspace: Workspace) -> None:
    commits = int(workspace.shell("git rev-list --count HEAD")["stdout"]) - 1
    *_, ran, _, verdict = workspace.shell(UNITTEST)["stderr"].splitlines()
    row("Outcome", f"{commits} new commits. {ran.partition(' in ')[0]}: {verdict}")


def receipt(run: Run) -> None:
    lines = str(run.receipt()).splitlines()
    if len(lines) > 3:
        lines[1:-1] = [f"… {len(lines) - 2} more lines …"]
    row("Receipt", "\n".join(lines))


def events(run: Run, kind: str) -> list[Event]:
    return [event for event in run.trace() if event.kind == kind]


def row(label: str, text: str, style: str = "") -> None:
    table = Table.grid()
    table.add_column(width=11, style="bold")
    table.add_column(style=style, overflow="fold")
    table.add_row(label, text)
    console.print(table)
