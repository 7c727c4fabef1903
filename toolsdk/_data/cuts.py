"""Cut long text in its middle. A log begins with what was run, and ends with the verdict."""

from __future__ import annotations

from collections.abc import Iterable

from toolsdk._data.secrets import mask

_LONGEST_WORD = 200  # A word this short may be an identifier: it is shown whole or not at all.


def both_ends(text: str, known: Iterable[str] = (), limit: int = 2000) -> str:
    """About `limit` characters of it. Text that is cut is masked first, since half a secret is not recognised."""
    if len(text) > limit:
        text = mask(text, known)
    return text if len(text) <= limit else joined(*ends_of(text, limit), text)


def ends_of(text: str, length: int) -> tuple[str, str]:
    """Its start and its end, together at most `length` characters, in whole lines or words where it has any."""
    half = max(length, 0) // 2
    return _whole(text, half), _whole(text[: -half - _LONGEST_WORD - 2 : -1], half)[::-1]


def joined(start: str, end: str, whole: str) -> str:
    return f"{start} … [{len(whole) - len(start) - len(end)} characters cut] … {end}".strip(" ")


def _whole(text: str, length: int) -> str:
    for separator in "\n ":
        if (boundary := text.rfind(separator, max(length - _LONGEST_WORD, length // 2), length + 1)) > 0:
            return text[:boundary]
    boundary = max(text.rfind(" ", 0, length), text.rfind("\n", 0, length), 0)
    may_split_id = length - boundary <= _LONGEST_WORD and (boundary > 0 or len(text) <= _LONGEST_WORD)
    return text[: boundary if may_split_id else length]
