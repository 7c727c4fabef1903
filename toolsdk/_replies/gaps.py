"""Signs that a successful reply is not the whole answer. Each gives its evidence as a sentence, or None."""

from __future__ import annotations

import re
from collections.abc import Iterable

from toolsdk._data.plain import brief
from toolsdk._replies import words
from toolsdk._replies.envelope import Envelope, Field
from toolsdk._replies.wording import is_calm, is_fine, reports_error, wording_of
from toolsdk._replies.words import flag, is_set, meaning, number, spaced

_LINK = re.compile(r"""<[^<>]*+>((?:[^<"]++|"[^"]*+")*+)""")
_LINK_PARAMETER = re.compile(r""";\s*+(\w++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^;,]*+))""")
_RANGE = re.compile(r"(?:(\d{1,18})-(\d{1,18})|\*)/(\d{1,18}|\*)")
_LATER_PAGE = re.compile(r"[?&](?:page=(?![01](?:&|$))\d|(?:offset|\$?skip|%24skip|startAt)=[1-9])")
_NO_ROWS_ASKED = re.compile(r"[?&](?:limit|size|rows|per_page|\$top|%24top)=0(?:&|$)")


def _shown(fields: Iterable[Field], sentence: str) -> str | None:
    field = next(iter(fields), None)
    return None if field is None else f"{sentence} ({field.key}: {brief(field.value, 200)})."


def cut_short(seen: Envelope) -> str | None:
    # With no rows in sight, a number under such a name is one of the counts that were asked for.
    fields = [field for field in seen.find("cut") if _is_listing(seen) or (number(field.value) or 0) < 2]
    if seen.rows or seen.blanks:
        fields += [field for field in seen.fields["status"] if words.PARTLY.search(spaced(str(field.value)))]
    return _shown(fields, "The service did not finish")


def still_running(seen: Envelope) -> str | None:
    if not _is_listing(seen):
        return None
    fields = [field for field in seen.fields["done"] if flag(field.value) is False and not seen.records]
    fields += [field for field in seen.fields["status"] if words.PENDING.fullmatch(spaced(str(field.value)))]
    return _shown(fields, "The answer is not complete yet")


def part_failed(seen: Envelope) -> str | None:
    fields = [field for field in seen.find("failed") if field.parent or not seen.reply.reading or seen.no_rows]
    fields += seen.find("nested error") if seen.no_rows else []
    return _shown(fields, "A part failed") if _is_listing(seen) or not (seen.reply.reading or seen.records) else None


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
    fields = [field for field in seen.fields["more"] if _says_more(field.value)]
    fields += [field for field in seen.fields["last"] if field.value is False and _is_listing(seen)]
    return _shown(fields, "There is more")


def next_cursor(seen: Envelope) -> str | None:
    if seen.says_no_more and not seen.no_rows:  # Some services give a cursor on the last page too.
        return None
    fields = [field for field in seen.find("next") if _is_listing(seen) or len(field.name) > len("cursor")]
    if not seen.no_rows and all(is_set(f.value) for f in seen.fields["paging"] if f.parent == "cursors"):
        fields = [field for field in fields if field.parent != "cursors"]  # They mark both ends of any page.
    fields += [f for f in seen.find("offset") if f.name == "offset" and number(f.value) is None and _is_listing(seen)]
    fields = [field for field in fields if not seen.says_no_more or "link" in field.name or "page" in field.name]
    counted = any(field.name.startswith("total") for field in seen.fields["total"])  # A scroll's id never ends.
    fields = [field for field in fields if field.name != "scrollid" or not counted]
    return _shown((field for field in fields if number(field.value) != -1), "There are more pages")


def total_beyond_rows(seen: Envelope) -> str | None:
    totals = [field for field in seen.fields["total"] if number(field.value)]
    if seen.no_rows:
        if any(field.name.startswith("total") and number(field.value) == 0 for field in seen.fields["total"]):
            totals = [field for field in totals if field.name != "count"]  # Here it is the size of a page.
        return _shown(totals, "Some match, but none are on this page")
    totals = [field for field in totals if "filtered" in field.name] or totals  # The other counts the whole table.
    if not totals or not seen.rows or seen.says_no_more or any(not is_set(value) for value in seen.values("next")):
        return None
    if not seen.is_paged and totals[0].parent in {field.parent for field in seen.unexplained}:  # A bill, perhaps.
        return None
    sizes = [number(f.value) or 0 for f in seen.fields["paging"] if f.name.endswith(("perpage", "pagesize", "limit"))]
    skipped = max(seen.numbers("offset"), default=(max(seen.numbers("page"), default=1) - 1) * max(sizes, default=0))
    skipped -= any(f.name in ("startindex", "startposition") for f in seen.fields["offset"])  # These start at 1.
    counted = [field for field in seen.rows if meaning(field.name)[1] == "rows"] or seen.rows
    reached = max(skipped, 0) + sum(len(field.value) for field in counted)
    return _shown((field for field in totals if (number(field.value) or 0) > reached), "There are more rows")


def later_pages(seen: Envelope) -> str | None:
    pages = seen.fields["pages"] + [field for field in seen.fields["last"] if field.name == "lastpage"]
    page = 1 if seen.no_rows else max([1, *seen.numbers("page")])
    fields = (field for field in pages if (number(field.value) or 0) > page)
    return _shown(fields, "There are other pages") if _is_listing(seen) and not seen.says_no_more else None


def warning(seen: Envelope) -> str | None:
    fields = seen.find("warning", "message")
    if not seen.no_rows:
        cut = [field for field in fields if words.PARTLY.search(wording_of(field.value))]
        cut += [field for field in seen.find("warning") if words.PART_LOST.search(wording_of(field.value))]
        return _shown(cut, "The service warns") if seen.rows else None
    fields += [Field(name, name, value, "") for name, value in seen.reply.headers.items() if name.endswith("warning")]
    return _shown((field for field in fields if not is_calm(wording_of(field.value))), "The service adds")


def doubt(seen: Envelope) -> str | None:
    """Nothing says that the search was cut short, but something is here that no rule can vouch for."""
    if not seen.no_rows:
        return None
    said = [field for role in ("status", "code", "ok", "notok", "error") for field in seen.fields[role]]
    ended = seen.counts_zero or seen.says_none or seen.says_no_more or None in seen.values("next")
    strange = [field for field in seen.unexplained if _is_ominous(field, ended=ended)]
    strange += [field for field in said + seen.remarks if _is_ominous(field, ended=True)]
    url = seen.reply.url
    if not seen.counts_zero and (_LATER_PAGE.search(url) or _NO_ROWS_ASKED.search(url)):
        return "The request skipped rows or asked for none."
    return _shown(strange, "The reply also holds something that may explain it")


GAPS = {
    "cut-short": cut_short,
    "still-running": still_running,
    "part-failed": part_failed,
    "next-link": next_link,
    "content-range": content_range,
    "more-flag": more_flag,
    "next-cursor": next_cursor,
    "total-beyond-rows": total_beyond_rows,
    "later-pages": later_pages,
    "warning": warning,
    "doubt": doubt,
}
MORE_PAGES = ("next-link", "content-range", "more-flag", "next-cursor", "total-beyond-rows", "later-pages")


def _is_ominous(field: Field, *, ended: bool) -> bool:
    """`ended`: the reply counts no rows or says that there are no more, so most unknown values are harmless."""
    name, role = meaning(field.key)
    if role in ("status", "code", "ok", "message"):
        return not is_fine(field.value) and not (role == "ok" and flag(field.value))
    if role in ("error", "notok"):
        return reports_error(name, field.value)
    if is_set(field.value) and (words.OMINOUS.search(name) or words.OMINOUS.search(field.parent)):
        return True
    if words.TROUBLE.search(spaced(str(field.value))):
        return True
    return (isinstance(field.value, bool) or not ended) and not words.CONTEXT.fullmatch(name)


def _is_listing(seen: Envelope) -> bool:
    return bool(seen.rows) or seen.no_rows


def _says_more(value: object) -> bool:
    word = spaced(value) if isinstance(value, str) else ""
    return flag(value) is True or word in ("yes", "not finished") or word.startswith("more results")
