"""The `toolsdk` command. Importing this package imports neither typer nor rich."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    from toolsdk._cli.commands import app
    from toolsdk._data.visible import safe
    from toolsdk._errors import LedgerError, UsageError

    if isinstance(sys.stdout, io.TextIOWrapper):
        # Not every terminal can show every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="toolsdk")
    except (LedgerError, UsageError, OSError) as error:
        print(f"toolsdk: {safe(str(error))}", file=sys.stderr)
        sys.exit(1)
