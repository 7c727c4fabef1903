"""Signs that a successful reply is not the whole answer. Each gives its evidence as a sentence, or None."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from toolsdk._data.plain import brief
from toolsdk._replies.envelope import Envelope
from toolsdk._replies.phrases import PART_LOST, PARTLY, PENDING, TROUBLE, is_calm, is_fine, reports_error, wording_of
from toolsdk._replies.roles import CONTEXT, OMINOUS, Field, flag, is_set, number, spaced

T = TypeVar("T")

_LINK = re.compile(r"""<[^<>]*+>((?:[^<"]++|"[^"]*+")*+)""")
_LINK_PARAMETER = re.compile(r""";\s*+(\w++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^;,]*+))""")
_RANGE = re.compile(r"(?:(\d{1,18})-(\d{1,18})|\*)/(\d{1,18}|\*)")
_LATER_PAGE = re.compile(r"[?&](?:page=(?![01](?:&|$))\d|(?:offset|\$?skip|%24skip|startAt)=[1-9])")
_NO_ROWS_ASKED = re.compile(r"[?&](?:limit|size|rows|per_page|\$top|%24top)=0(?:&|$)")


def _shown(fields: list[Field], sentence: str) -> str | None:
    return f"{sentence} ({fields[0].key}: {brief(fields[0].value, 200)})." if fields else None


def cut_short(seen: Envelope) -> str | None:
    # With no rows in sight, a number under such a name is one of the counts that were asked for.
    fields = [field for field in seen.find("cut") if seen.is_listing or field.amount < 2]
    if seen.rows or seen.blanks:
        fields += [field for field in seen["status"] if PARTLY.search(field.word)]
    return _shown(fields, "The service did not finish")


def still_running(seen: Envelope) -> str | None:
    fields = [field for field in seen["done"] if flag(field.value) is False and not seen.records]
    fields += [field for field in seen["status"] if PENDING.fullmatch(field.word)]
    return _shown(fields, "The answer is not complete yet") if seen.is_listing else None


def part_failed(seen: Envelope) -> str | None:
    fields = [field for field in seen.find("failed") if field.parent or not seen.reply.reading or seen.no_rows]
    fields += seen.find("nested error") if seen.no_rows else []
    return _shown(fields, "A part failed") if seen.is_listing or not (seen.reply.reading or seen.records) else None


def next_link(seen: Envelope) -> str | None:
    for link in _LINK.findall(seen.reply.headers.get("link", "").lower()):
        parameters = {name: "".join(value) for name, *value in _LINK_PARAMETER.findall(link)}
        if "next" in parameters.get("rel", "").split() and parameters.get("results") != "false":
            return "There are more pages (Link header)."
    return None


def content_range(seen: Envelope) -> str | None:
    header = seen.reply.headers.get("content-range")
    if header is None or not (span := _RANGE.search(header)):
        return "This is a part of the content (HTTP 206)." if seen.reply.status == 206 else None
    total, end = number(span[3]), int(span[2] or -1) + 1
    more = seen.reply.status == 206 if total is None else end < total or span[1] not in (None, "0")
    return f"This is a part of the content (Content-Range: {span[0]})." if more else None


def more_flag(seen: Envelope) -> str | None:
    fields = [field for field in seen["more"] if _says_more(field.value)]
    fields += [field for field in seen["last"] if field.value is False and seen.is_listing]
    return _shown(fields, "There is more")


def next_cursor(seen: Envelope) -> str | None:
    fields = [field for field in seen.find("next") if _leads_on(field, seen)]
    if seen.is_listing:  # An offset that is no number is a cursor.
        fields += [f for f in seen.find("offset") if f.name == "offset" and number(f.value) is None]
    if seen.says_no_more:  # Some services give a cursor on the last page too.
        fields = [f for f in fields if seen.no_rows and ("link" in f.name or "page" in f.name)]
    return _shown(fields, "There are more pages")


def _leads_on(cursor: Field, seen: Envelope) -> bool:
    has_start = all(is_set(field.value) for field in seen["paging"] if field.parent == "cursors")
    if cursor.parent == "cursors" and has_start and not seen.no_rows:
        return False  # Such a pair marks both ends of any page.
    if cursor.name == "scrollid" and any(field.name.startswith("total") for field in seen["total"]):
        return False  # A scroll's id never ends, so the total decides.
    return cursor.amount != -1 and (seen.is_listing or len(cursor.name) > len("cursor"))


def total_beyond_rows(seen: Envelope) -> str | None:
    totals = _counts_of_matches(seen)
    if seen.no_rows:
        return _shown(totals, "Some match, but none are on this page")
    if not totals or not seen.rows or seen.says_no_more or not all(map(is_set, seen.values("next"))):
        return None
    if not seen.is_paged and totals[0].parent in {field.parent for field in seen.unexplained}:
        return None  # It may be the total of a bill.
    reached = _rows_reached(seen)
    return _shown([field for field in totals if field.amount > reached], "There are more rows")


def _counts_of_matches(seen: Envelope) -> list[Field]:
    totals = [field for field in seen["total"] if field.amount]
    if not seen.no_rows:  # Beside a filtered total, the other counts the whole table.
        return [field for field in totals if "filtered" in field.name] or totals
    if any(field.name.startswith("total") and number(field.value) == 0 for field in seen["total"]):
        return [field for field in totals if field.name != "count"]  # Here it is the size of a page.
    return totals


def _rows_reached(seen: Envelope) -> int:
    """How many rows are on this page and on those before it."""
    sizes = [f.amount for f in seen["paging"] if f.name.endswith(("perpage", "pagesize", "limit"))]
    earlier_pages = max(seen.numbers("page"), default=1) - 1
    skipped = max(seen.numbers("offset"), default=earlier_pages * max(sizes, default=0))
    skipped -= any(f.name in ("startindex", "startposition") for f in seen["offset"])  # These start at 1.
    counted = [field for field in seen.rows if field.role == "rows"] or seen.rows
    return max(skipped, 0) + sum(len(field.value) for field in counted)


def later_pages(seen: Envelope) -> str | None:
    pages = seen["pages"] + [field for field in seen["last"] if field.name == "lastpage"]
    page = 1 if seen.no_rows else max([1, *seen.numbers("page")])
    fields = [field for field in pages if field.amount > page]
    return _shown(fields, "There are other pages") if seen.is_listing and not seen.says_no_more else None


def warning(seen: Envelope) -> str | None:
    fields = seen.find("warning", "message")
    if not seen.no_rows:
        cut = [field for field in fields if PARTLY.search(wording_of(field.value))]
        cut += [field for field in seen.find("warning") if PART_LOST.search(wording_of(field.value))]
        return _shown(cut, "The service warns") if seen.rows else None
    fields += [Field(name, name, "", value) for name, value in seen.reply.headers.items() if name.endswith("warning")]
    return _shown([field for field in fields if not is_calm(wording_of(field.value))], "The service adds")


def doubt(seen: Envelope) -> str | None:
    """Nothing says that the search was cut short, but something is here that no rule can vouch for."""
    if not seen.no_rows:
        return None
    said = seen["status", "code", "ok", "notok", "error"]
    ended = seen.counts_zero or seen.says_none or seen.says_no_more or None in seen.values("next")
    strange = [field for field in seen.unexplained if _is_ominous(field, ended=ended)]
    strange += [field for field in said + seen.remarks if _is_ominous(field, ended=True)]
    url = seen.reply.url
    if not seen.counts_zero and (_LATER_PAGE.search(url) or _NO_ROWS_ASKED.search(url)):
        return "The request skipped rows or asked for none."
    return _shown(strange, "The reply also holds something that may explain it")


def by_name(*rules: Callable[[Envelope], T]) -> dict[str, Callable[[Envelope], T]]:
    """The trace shows a rule under the name of its function, with hyphens."""
    return {rule.__name__.replace("_", "-"): rule for rule in rules}


MORE_PAGES = by_name(next_link, content_range, more_flag, next_cursor, total_beyond_rows, later_pages)
GAPS = by_name(cut_short, still_running, part_failed) | MORE_PAGES | by_name(warning, doubt)


def gaps_in(seen: Envelope) -> Iterator[tuple[str, str]]:
    """The name and the evidence of each gap."""
    return ((name, evidence) for name, find in GAPS.items() if (evidence := find(seen)))


def _is_ominous(field: Field, *, ended: bool) -> bool:
    """`ended`: the reply counts no rows or says that there are no more, so most unknown values are harmless."""
    _, name, role, value, parent = field
    if role in ("status", "code", "ok", "message"):
        return not is_fine(value) and not (role == "ok" and flag(value))
    if role in ("error", "notok"):
        return reports_error(name, value)
    if TROUBLE.search(field.word) or (is_set(value) and (OMINOUS.search(name) or OMINOUS.search(parent))):
        return True
    return (isinstance(value, bool) or not ended) and not CONTEXT.fullmatch(name)


def _says_more(value: object) -> bool:
    word = spaced(value) if isinstance(value, str) else ""
    return flag(value) is True or word in ("yes", "not finished") or word.startswith("more results")
