"""Print the two sides next to each other."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from examples.booking.airline import Airline, Json
from examples.booking.script import ModelCall
from toolsdk import Receipt

COLOURS = {"found": "green", "empty": "yellow", "low_confidence": "yellow", "error": "red"}
LONG = 1000

console = Console(highlight=False, markup=False)
console.width = min(console.width, 100)


def introduction() -> None:
    console.print(
        "One booking, twice: the same tool functions, plain and in a toolbox. The airline is a real HTTP service on "
        "loopback. The model is scripted: it makes the same calls on both sides. Under each call is what the model "
        "was told, abridged."
    )


def heading(title: str) -> None:
    console.print()
    console.rule(title, align="left", characters="═", style="bold")
    side_by_side(Text("PLAIN TOOLS", "bold"), Text("WITH TOOLSDK", "bold"))


def call(line: ModelCall, plain: str, result: str) -> None:
    if line.title:
        arguments = ", ".join(map(str, line.arguments.values()))
        console.print(Text.assemble("\n", (line.title, "bold"), "  ", (f"{line.tool}({arguments})", "cyan")))
        side_by_side(Text.assemble(abridged(plain.partition(" for url")[0]), size(plain)), reading(result))


def event(title: str, plain: str, guarded: str) -> None:
    if title:
        console.print(f"\n» {title}", style="magenta")
        if plain or guarded:
            side_by_side(Text(plain, "dim"), Text(guarded, "dim"))


def books(airlines: Iterable[Airline], approvals: Iterable[int | None]) -> None:
    console.print()
    console.rule("What the airline itself counted", align="left", style="bold")
    side_by_side(*map(counted, airlines, approvals))


def receipt(made: Receipt) -> None:
    console.print()
    console.rule("The run's receipt, from toolsdk's ledger", align="left", style="bold")
    console.print(Padding(str(made), (0, 0, 0, 2), expand=False))


def counted(airline: Airline, approved: int | None) -> Text:
    lines = [
        f"charges:    {amounts(airline.charges)}",
        f"approved:   {f'${approved}' if approved else 'not needed'}",
        f"refunds:    {amounts(airline.refunds)}",
        f"open holds: {len(airline.holds)}",
        f"tickets:    {len(airline.tickets)}",
    ]
    return Text("\n".join(lines), "bold")


def amounts(entries: list[Json]) -> str:
    dollars = " + ".join(f"${entry['amount']}" for entry in entries)
    return f"{len(entries)} ({dollars})" if entries else "0"


def reading(rendered: str) -> Text:
    """The main fields of a result's JSON, which is what the model gets."""
    result: dict[str, Any] = json.loads(rendered)
    said = result.get("message") or result.get("reason") or abridged(json.dumps(result["value"]))
    label = f"{result['kind']} {result.get('code', '')}".strip()
    text = Text.assemble((f"{label}: ", f"bold {COLOURS[result['kind']]}"), said, size(rendered))
    if told := " ".join(result[name] for name in ("meaning", "advice") if name in result):
        text.append(f"\n→ {told}", "dim")
    return text


def abridged(text: str) -> str:
    return text if len(text) < LONG else f"{text[:52]}…"


def size(text: str) -> str:
    return f"\n({len(text):,} characters)" if len(text) >= LONG else ""


def side_by_side(*cells: Text) -> None:
    table = Table(box=None, show_header=False, expand=True, padding=(0, 0, 0, 2))
    table.add_column(ratio=3, overflow="fold")
    table.add_column(ratio=5, overflow="fold")
    table.add_row(*cells)
    console.print(table)
