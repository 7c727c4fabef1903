"""The server that the command names: how to reach it, and how the ledger knows it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import urlsplit

from toolsdk_adapters._proxy.child import Child
from toolsdk_adapters._proxy.guard import Books
from toolsdk_adapters._proxy.remote import Remote
from toolsdk_adapters._proxy.settings import Settings
from toolsdk_adapters._proxy.upstream import Upstream
from toolsdk_adapters._runs import digest


class Target(NamedTuple):
    """Its command, or else its URL and the headers that it needs."""

    command: Sequence[str]
    url: str | None
    headers: Mapping[str, str]
    account: str | None

    def connect(self, settings: Settings) -> Upstream:
        if self.url is None:
            return Child(self.command, settings.start_timeout)
        return Remote(self.url, self.headers, settings.start_timeout)

    def books(self, ledger: str, settings: Settings) -> Books:
        surroundings = fingerprint(sorted(os.environ.items()), os.getcwd(), sorted(self.headers.items()))
        return Books(ledger, settings.run_id or self._run_id(), surroundings, self.account, settings.tenant)

    def _run_id(self) -> str:
        """A doubt must outlast a start from another folder, but `--db app.db` is another server in each folder."""
        folder = os.getcwd() if any(map(_is_relative_path, self.command)) else None
        return f"{self._label()}-{fingerprint(self.command, self.url, folder)}"

    def _label(self) -> str:
        """It tells an approver which server this is. Later arguments may be secrets."""
        if self.url is not None:
            return urlsplit(self.url).hostname or "proxy"
        names = [PurePath(part).name for part in self.command[:3]]
        plain = [name for name in names if re.fullmatch(r"\w[\w.@-]{0,39}", name, re.ASCII)]
        return next((name for name in plain if re.search(r"mcp-|mcp_s|server|-mcp", name)), "proxy")


def fingerprint(*parts: object) -> str:
    """It is short, so that it gives nothing away about a secret among the parts."""
    return digest(parts)[:8]


def _is_relative_path(argument: str) -> bool:
    """It goes by looks where it can, since a file may not exist until the server has made it."""
    path = argument.partition("=")[2] if argument.startswith("-") else argument
    if not path or os.path.isabs(path) or path[0] in "@~" or "://" in path:
        return False
    return os.path.isdir(path) or re.search(r"[/\\]|\.[A-Za-z]\w{0,7}$", path) is not None
