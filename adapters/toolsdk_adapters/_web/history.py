"""What has happened: the runs with their timelines, and the audit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from itertools import chain, islice
from typing import Any

from starlette.responses import Response, StreamingResponse

from toolsdk import EffectInfo
from toolsdk.extend import audit_csv
from toolsdk_adapters._web.visit import PAGE, Visit, bad_link, not_found

_EVENTS_A_PAGE = 100
_ROWS_A_LOAD = 500
_BYTES_A_CHUNK = 2**16
_DAY = 86400


def runs(visit: Visit) -> Response:
    before = None
    if after := visit.query("after"):
        before = _number(visit, "at"), after
    found = visit.overview.runs(tenant=visit.tenant(), before=before, limit=PAGE + 1)
    last = found[PAGE - 1] if len(found) > PAGE else None
    return visit.page("runs.html", runs=found[:PAGE], after=after, last=last, **visit.tenant_filter())


def run(visit: Visit) -> Response:
    found, after = _run(visit), int(_number(visit, "after"))
    events = visit.overview.events(found.id, after=after, limit=_EVENTS_A_PAGE)
    return visit.page("run.html", run=found, events=events, after=after, size=_EVENTS_A_PAGE)


def export(visit: Visit) -> Response:
    return _download(visit.overview.export(_run(visit).id), "conversation.html", "text/html")


def audit(visit: Visit) -> Response:
    found = list(islice(_effects(visit, visit.query("after"), PAGE + 1), PAGE + 1))
    return visit.page(
        "audit.html",
        effects=found[:PAGE],
        after=visit.query("after"),
        next=found[PAGE - 1].id if len(found) > PAGE else None,
        tools=visit.tools(),
        filters={name: visit.query(name) for name in ("tool", "since", "until")},
        **visit.tenant_filter(),
    )


def audit_file(visit: Visit) -> Response:
    return _download(audit_csv(_effects(visit, None, _ROWS_A_LOAD)), "audit.csv", "text/csv")


def _run(visit: Visit) -> Any:
    """Another tenant's run looks like one that does not exist."""
    found = visit.overview.run(visit.query("id") or "")
    if found is None or not visit.person.may_see(found.tenant):
        raise not_found()
    return found


def _effects(visit: Visit, after: str | None, at_once: int) -> Iterator[EffectInfo]:
    tenant, tool, since, until = visit.tenant(), visit.query("tool"), _day(visit, "since"), _day(visit, "until")
    while True:
        page = visit.box.effects(tenant=tenant, tool=tool, since=since, after=after, limit=at_once)
        for effect in page:
            if until is not None and effect.time >= until + _DAY:
                return
            yield effect
        if len(page) < at_once:
            return
        after = page[-1].id


def _day(visit: Visit, name: str) -> float | None:
    """When it begins, in UTC."""
    try:
        given = visit.query(name)
        return datetime.combine(date.fromisoformat(given), time(), UTC).timestamp() if given else None
    except ValueError:
        raise bad_link("A date in it is not a real one. Write dates as year-month-day, such as 2026-03-31.") from None


def _number(visit: Visit, name: str) -> float:
    try:
        number = float(visit.query(name) or 0)
    except ValueError:
        number = math.nan
    if not 0 <= number < 1e15:
        raise bad_link()
    return number


def _download(parts: Iterator[str], name: str, media_type: str) -> Response:
    """A fault in the first chunk gets a page. A later one breaks the download, which must not look complete."""
    chunks = _chunks(parts)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chain([next(chunks)], chunks), media_type=media_type, headers=headers)


def _chunks(parts: Iterator[str]) -> Iterator[bytes]:
    """Each chunk costs a hop to a thread, so small parts go together."""
    chunk = bytearray()
    for part in parts:
        chunk += part.encode(errors="backslashreplace")
        if len(chunk) >= _BYTES_A_CHUNK:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
