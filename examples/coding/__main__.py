"""Give each scripted model a repository of its own, and say what toolsdk made of its work.

Run it from the repository's root: `python -m examples.coding`.
"""

from __future__ import annotations

import logging
from contextlib import closing

from examples.coding import display, models
from examples.coding.agent import Script, play
from examples.coding.project import repository
from examples.coding.tools import wrapped
from toolsdk import Toolbox


def show(title: str, model: Script[None]) -> None:
    display.heading(title)
    # The repository is removed at the end, so the ledger need not last either.
    with repository() as workspace, closing(Toolbox(wrapped(workspace), ledger=":memory:")) as box:
        run = box.run("mend-textkit")
        play(model, run)
        display.interventions(run)
        display.inbox(box)
        display.outcome(workspace)
        display.receipt(run)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # The models look for files that are missing, and those tracebacks are noise.
    display.introduction()
    show("A healthy agent mends twelve functions", models.healthy())
    show("Its twin flips between two edits, and ignores advice", models.looping())
