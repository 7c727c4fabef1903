"""What the commands share."""

import json
import sys
from collections.abc import Iterable
from contextlib import closing
from typing import Annotated, Any

from typer import Argument, Option

from toolsdk._cli.terminal import login_name
from toolsdk._ledger.ledger import Ledger

Where = Annotated[
    str | None,
    Option("--ledger", help="A SQLite path or a postgresql:// URL. Default: $TOOLSDK_LEDGER, else the project's."),
]
AsJson = Annotated[bool, Option("--json", help="Print a JSON array.")]
By = Annotated[str | None, Option("--by", help="Who answers, for the trace. Default: the login name.")]
RunId = Annotated[str, Argument(metavar="RUN", help="The run's id, from `toolsdk runs`.")]
ItemId = Annotated[str, Argument(metavar="ID", help="The item's id, from `toolsdk inbox`.")]

Tenant = Annotated[str | None, Option(help="Only this tenant's.")]


def opened(where: str | None) -> closing[Ledger]:
    return closing(Ledger(where, create=False))


def who(by: str | None) -> str:
    return login_name() if by is None else by


def print_json(rows: Iterable[Any]) -> None:
    """One array, written as it is read. It is all ASCII, so it is safe in a terminal too."""
    lead = "[\n"
    for row in rows:
        sys.stdout.write(lead + json.dumps(row))
        lead = ",\n"
    sys.stdout.write("[]\n" if lead == "[\n" else "\n]\n")
