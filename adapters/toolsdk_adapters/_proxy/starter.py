"""The settings file that `--init` prints. It is all ASCII, and a server's words reach it only escaped."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping

from toolsdk_adapters._proxy.listing import arguments_of, hinted_effect, is_hinted_repeatable
from toolsdk_adapters._proxy.peer import Message

_HEADING = """\
# Settings for `toolsdk proxy --config FILE`. Each effect comes from the server's own hints, so check it.
#
#   effect = "read_only"      or irreversible, reversible (with undo), dry_runnable (with preview)
#   empty = "no such order"   for a read: an empty answer proves that there are none
#   approval = false          for a write: it runs without asking
#   key = "invoice_id"        for a write: it runs once for each value of this argument
"""


def starting_file(tools: Mapping[str, Message]) -> str:
    # TOML cannot name a tool whose name holds half of a surrogate pair. Its hints apply, as they do with no file.
    tables = ["\n".join(_table(name, tool)) for name, tool in tools.items() if not re.search("[\ud800-\udfff]", name)]
    return "\n".join([_HEADING, *(f"{table}\n" for table in tables)])


def _table(name: str, tool: Message) -> Iterator[str]:
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else f'"{_escaped(name)}"'
    yield f"[tools.{key}]"
    if description := textwrap.shorten(str(tool.get("description") or "")[:1000], 110, placeholder="..."):
        yield f"# {_escaped(description)}"
    if arguments := ", ".join(arguments_of(tool)):
        yield f"# Arguments: {_escaped(arguments)}"
    yield f'effect = "{hinted_effect(tool)}"'
    if is_hinted_repeatable(tool):
        yield "repeatable = true"


def _escaped(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\{match[0]}" if match[0] in '"\\' else f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

    return re.sub(r'[^ -~]|["\\]', escape, text)
