"""What a code or a message says: that all went well, that there are none, or that the call was refused."""

from __future__ import annotations

import re
from typing import Any

from toolsdk._replies import words
from toolsdk._replies.words import is_set, meaning, number, spaced

_TELLING = ("error", "status", "code", "message", "warning")
_ALSO_TELLING = ("type", "title", "description", "text", "details", "diagnostics", "info", "value", "name", "result")
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|$)|<[^<>]*>", re.S | re.I)


def wording_of(report: Any) -> str:
    """The codes and messages in a part of a body, as `spaced` gives them."""
    if isinstance(report, str):
        return spaced(prose(report))
    telling = (v for name, v in leaves(report) if not name or name in _ALSO_TELLING or meaning(name)[1] in _TELLING)
    return spaced(" ".join(value for value in telling if isinstance(value, str)))


def prose(text: str) -> str:
    """The start of a text or a page, on one line and without markup."""
    text = text[:20_000]
    return " ".join((_MARKUP.sub(" ", text) if text.lstrip().startswith("<") else text).split())


def leaves(report: Any) -> list[tuple[str, Any]]:
    """The first named values of a report, outermost first. An item of a list takes the list's name."""
    queue, leaves = [("", report)], []
    for name, value in queue:
        if not isinstance(value, dict | list):
            leaves.append((name, value))
        elif len(queue) < 200 and isinstance(value, list):
            queue += [(name, item) for item in value[:10]]
        elif len(queue) < 200 and isinstance(value, dict):
            queue += [(meaning(key)[0], item) for key, item in list(value.items())[:40]]
    return leaves


def is_fine(value: object) -> bool:
    """Whether a status or a code is one of the usual ways to say that all went well."""
    if (code := number(value)) is not None:
        return re.fullmatch(r"0|2(?!02)\d\d|[12]000+", str(code)) is not None
    word = spaced(str(value))
    return not word or (words.FINE.fullmatch(word) is not None and "not" not in word) or is_calm(word)


def is_calm(wording: str) -> bool:
    calm = words.NONE_FOUND.search(wording) or words.SUCCESS.search(wording)
    return bool(calm) and not words.TROUBLE.search(wording) and not words.PARTLY.search(wording)


def is_no_match(report: Any) -> bool:
    """`ZERO_RESULTS`, "No records match", with no trouble given as the reason."""
    if not words.NO_MATCH.match(wording := wording_of(report)):
        return False
    return not any(pattern.search(wording) for pattern in (words.TROUBLE, words.PARTLY, words.PASSING))


def is_complaint(wording: str) -> bool:
    return bool(words.COMPLAINT.match(wording) or words.THROTTLED.search(wording) or words.NOT_ALLOWED.search(wording))


def reports_error(name: str, value: Any) -> bool:
    if name.endswith("errors") and number(value) is not None:  # A count.
        return False
    if isinstance(value, dict) and (value.get("code") in (0, "0") or _says_no_error(value.get("code"))):
        return words.TROUBLE.search(wording_of(value).replace("no error", "")) is not None
    if isinstance(value, str) and words.WENT_WELL.fullmatch(spaced(value[:100])):
        return False
    return is_set(value) and (value is True or isinstance(value, dict | list) or not _says_no_error(value))


def _says_no_error(value: Any) -> bool:
    return number(value) == 200 or re.fullmatch(r"ok|success\w*|no errors?", spaced(str(value))) is not None
