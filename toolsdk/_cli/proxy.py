"""The options of `toolsdk proxy`. The proxy itself needs the MCP SDK, so it is an adapter."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.parse import urlsplit

import typer
from typer import Argument, Option

from toolsdk._checks import require
from toolsdk._cli.terminal import show
from toolsdk._data.digest import slow_digest
from toolsdk._data.secrets import mask
from toolsdk._errors import UsageError
from toolsdk._ledger import location
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.sqlite import MEMORY, Sqlite
from toolsdk._trace.text import quoted


def proxy(
    command: Annotated[list[str] | None, Argument(metavar="-- COMMAND...", help="Starts the server.")] = None,
    url: Annotated[str | None, Option(help="A server over HTTP, in place of the command.")] = None,
    header: Annotated[
        list[str] | None, Option(metavar="'NAME: VALUE'", help="For --url. It may hold ${VARIABLE}.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="The settings, in TOML.")] = None,
    where: Annotated[str | None, Option("--ledger", help="A SQLite path or a postgresql:// URL.")] = None,
    observe: Annotated[bool, Option("--observe", help="Only record the calls.")] = False,
    init: Annotated[bool, Option("--init", help="Print a settings file for the server's tools.")] = False,
    undo: Annotated[int | None, Option(metavar="N", min=1, help="Undo the server's latest N writes.")] = None,
) -> None:
    """Stand in front of an MCP server, and give its tools typed results, approval, writes that run once and a trace."""
    require(bool(command) != (url is not None), "Name one server: toolsdk proxy -- COMMAND..., or --url URL.")
    require(url is None or _is_http(url), "--url takes an address that starts with http:// or https://.")
    require(url or not header, "--header goes with --url. A command gets its secrets from the environment.")
    require(observe + init + (undo is not None) <= 1, "Give only one of --observe, --init and --undo.")
    try:
        from toolsdk_adapters import _proxy
    except ModuleNotFoundError as error:
        raise UsageError(str(error)) from None

    config, where = config and Path(_expanded(str(config), "--config")), where and _expanded(where, "--ledger")
    headers = dict(map(_header, header or ()))
    target = _proxy.Target(command or (), url, headers, _account(headers, url))
    if init:
        sys.stdout.write(_proxy.init(target, config))
    elif undo is None:
        with _ledger(where) as ledger:
            _proxy.serve(target, config, ledger, observe=observe)
    elif config is None:
        raise UsageError("--undo needs --config, since that file says how each write is undone.")
    else:
        with _ledger(where) as ledger:
            report = _proxy.undo(target, config, ledger, undo)
        lines = [f"Undone: {each.tool} {quoted(each.args)}" for each in report.undone]
        lines += [
            f"Not undone: {each.tool} {quoted(each.args)}. {each.reason}" for each in report.failed + report.remaining
        ]
        for line in lines or ["No write of this server stands."]:
            show(line)
        raise typer.Exit(1 if report.failed or report.remaining else 0)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False


def _header(given: str) -> tuple[str, str]:
    """No message quotes the value, which is usually a secret."""
    name, colon, value = (part.strip() for part in given.partition(":"))
    require(colon and re.fullmatch(r"[\w-]+", name, re.ASCII), "--header takes a name, a colon and a value.")
    value = _expanded(value, f"The header {name}")
    require(value.isascii() and value.isprintable(), f"The header {name} must be one line of ASCII.")
    return name, value


def _account(headers: dict[str, str], url: str | None) -> str | None:
    """Stands for the credentials that the server is given, if there are any. One command may serve several accounts."""
    if url is not None:
        given = {name.lower(): value for name, value in headers.items()}
    else:  # To a shell, PWD is the folder and no password.
        variables = {name: value for name, value in os.environ.items() if value and name != "PWD"}
        given = {name: value for name, value in variables.items() if mask({name: value}) != {name: value}}
    return slow_digest(ascii(sorted(given.items())))[:8] if given else None


def _expanded(text: str, what: str) -> str:
    """No shell stands between a host and its server, and not every host fills variables in."""

    def value(match: re.Match[str]) -> str:
        require(match[1] in os.environ, f"{what} needs the variable {match[1]}, which is not set.")
        return os.environ[match[1]].strip()

    return re.sub(r"\$\{(?:env:)?([^}]*)\}", value, text)


@contextmanager
def _ledger(where: str | None) -> Iterator[str]:
    """Open the ledger now, so that a wrong one is refused at the start. Gives its full path, or its URL."""
    where = where or os.environ.get("TOOLSDK_LEDGER")
    if where == MEMORY:  # The proxy opens its ledger anew when the server's tools change.
        with TemporaryDirectory() as folder:
            yield os.path.join(folder, "ledger.db")
        return
    if not where and Path.cwd() == Path(Path.cwd().anchor):  # Desktop hosts start their servers in the root folder.
        where = str(Path.home() / location.LEDGER)
    with closing(Ledger(where or None)) as ledger:
        name = ledger.database.name if isinstance(ledger.database, Sqlite) else str(where)
    yield name
