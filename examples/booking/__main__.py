"""Play one script with plain tools and with toolsdk, each against an airline of its own, and compare.

Run it from the repository's root: `python -m examples.booking`.
"""

from __future__ import annotations

import logging
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from examples.booking import display
from examples.booking.agents import PlainAgent, ToolsdkAgent
from examples.booking.airline import Airline, serving
from examples.booking.script import BAD_DAY, NO_TICKET, Event, Trip


def play(trip: Trip) -> tuple[Airline, Airline]:
    """Gives the two airlines, the plain agent's first, for their books."""
    airlines = trip.airline(), trip.airline()
    with (
        TemporaryDirectory() as folder,
        serving(airlines[0]) as plain_url,
        serving(airlines[1]) as toolsdk_url,
        closing(PlainAgent(plain_url)) as plain,
        closing(ToolsdkAgent(toolsdk_url, str(Path(folder, "ledger.db")))) as guarded,
    ):
        display.heading(trip.title)
        for line in trip.script:
            if isinstance(line, Event):
                display.event(line.title, line.happen(plain, airlines[0]), line.happen(guarded, airlines[1]))
            else:
                display.call(line, plain.call(line.tool, line.arguments), guarded.call(line.tool, line.arguments))
        display.books(airlines, (plain.approved, guarded.approved))
        display.receipt(guarded.run.receipt())
    return airlines


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # The faults here are on purpose, so their tracebacks are noise.
    display.introduction()
    play(BAD_DAY)
    play(NO_TICKET)
