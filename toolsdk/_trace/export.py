"""The audit as CSV, for a spreadsheet."""

from __future__ import annotations

import csv
import io
import unicodedata
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from toolsdk._data.plain import plain
from toolsdk._data.visible import safe
from toolsdk._trace.text import quoted

_COLUMNS = ("time", "id", "tenant", "run_id", "tool", "state", "approved_by", "rule", "args", "value")


def audit_csv(effects: Iterable[Any]) -> Iterator[str]:
    """A header, and a line for each `EffectInfo`. No cell starts a formula, or holds a line break."""
    yield _line(_COLUMNS)
    for each in effects:
        time = datetime.fromtimestamp(each.time, UTC).isoformat(timespec="seconds")
        where = each.id, each.tenant or "", each.run_id, each.tool, each.state
        data = quoted(plain(each.args)), "" if each.value is None else quoted(each.value)
        yield _line([time, *where, ", ".join(each.approved_by), each.rule or "", *data])


def _line(cells: Iterable[str]) -> str:
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_ALL).writerow(map(_as_text, cells))
    return out.getvalue()


def _as_text(cell: str) -> str:
    """Where the semicolon separates cells, a spreadsheet starts a new one after it, whatever the quotes say."""
    return ";".join("'" + part if _starts_formula(part) else part for part in safe(cell).split(";"))


def _starts_formula(text: str) -> bool:
    return unicodedata.normalize("NFKC", text).lstrip(' "').startswith(("=", "+", "-", "@"))
