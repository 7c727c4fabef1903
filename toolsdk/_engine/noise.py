"""Digests of what a call asked and what it was told, which are equal where only noise differs."""

from __future__ import annotations

import re
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

from toolsdk._data.digest import hashed
from toolsdk._data.plain import compact, tame_json
from toolsdk._data.secrets import words_in

# A field's name is matched as lower-case words.
_TIMING = r"duration|elapsed|took|latency|timings?|uptime|runtime|(execution|response|query|run|wall|cpu) time"
_TRACING = r"(request|req|trace|span|correlation|call|response|execution|invocation|log|ray) ?(id|uuid)"
_CLOCK = r"timestamp|ts|time|now|(generated|fetched|checked|retrieved|served|started|finished|completed|ended) at"
_TIMING_FIELD = rf"\b({_TIMING}|time taken|time (ms|s|seconds))\b|^(seconds|ms|q time)$"
_ENVELOPE_FIELD = rf"\b{_TRACING}$|^((server|current|start|end) )?({_CLOCK}|nonce|pid)$|\brate ?limit"

_UNIT = r" ?(?:[mµun]?s|secs?|(?:milli)?seconds)\b"
# It starts only at the first digit of a number, or a long run of digits would take time by the square.
_TIME_IN_TEXT = (
    r"\d(?<![\d.]\d)(?:\d?:\d\d:\d\d(?:[.,]\d+)?|\d*+\.\d++ ?(?:s|secs?|seconds)\b|[\d.]*+ ?(?:[mµun]s|milliseconds)\b)"
)
_BEFORE_A_STAMP = r"(?:^|[\n\[(]|\d[T ]|\b(?:at|of) )\Z"
_TEMPORARY_FOLDER = r"/(?:tmp\w{8}\b|pytest-\d+/)"
_LABELLED_IN_TEXT = (
    r"(?i)\b(?:(?:request|req|trace|span|correlation)(?:[ _-]?id\W{1,4}[\w.-]+|\W{1,3}[0-9a-f-]{8,}\b)|req[_-]\w+|"
    rf"(?:pid|seed|nonce|timestamp|ts|duration|elapsed|took|latency)(?:_ms)?\W{{1,4}}\d[\d.]*(?:{_UNIT})?|"
    rf"in \d+{_UNIT}|at 0x[0-9a-f]+)|[\[(](?:(?:id|ref)\W{{1,2}})?[0-9a-f]{{8}}[0-9a-f-]*[\])]"
)
_LIKE_AN_ID = rb"[0-9a-fA-F][0-9a-fA-F:.TZ-]{7,}"
_PLAIN_WORDS = r"[\w'?!,.]+(?: +[\w'?!,.]+)+ *"
_LONGEST_QUESTION = 500
_FEW_WORDS = 100  # In an answer of up to this many other characters, any number counts.
_ENDS = 1000  # Labelled ids are looked for in so many characters at each end of a text.
_MOST_ITEMS, _DEEPEST = 100, 6  # Anything larger is compared as it is.


class Digests(NamedTuple):
    question: str
    answer: str
    gist: str
    """Of both, without the answer's ids and its few numbers. Those may be news, or may be noise."""


def question_of(tool: str, args: Any, *, is_write: bool) -> str:
    """The same words ask the same thing, in any order and however often. A write's arguments count as they are."""
    if isinstance(args, dict) and not is_write:
        args = {name: sorted(set(value.split())) if _is_prose(value) else value for name, value in args.items()}
    return hashed([tool, args])[:10]


def digests(question: str, tool: str, args: Any, stored: dict[str, Any]) -> Digests:
    """`stored` is the result as the ledger keeps it, and so holds no secret."""
    said = next(stored[name] for name in ("view", "value", "guess", "message", "reason") if name in stored)
    text = compact([tool, stored["kind"], stored.get("code"), stored.get("replayed"), _without_noise(said) or said])
    for value in args.values() if isinstance(args, dict) else ():
        if _is_prose(value):  # A search that quotes its query has not found anything new by that.
            text = text.replace(value, "")
    data = text.encode()
    gist = re.sub(_LIKE_AN_ID, b"", data) if len(data) <= 4 * _ENDS else data
    if len(words := gist.translate(None, b"0123456789")) > max(_FEW_WORDS, 0.9 * len(gist)):
        gist = words  # Among many words, a few numbers may well be a seed, a port or a count of tries.
    return Digests(question, f"{zlib.crc32(data):x}", f"{zlib.crc32(question.encode() + gist):x}")


def _without_noise(data: Any, depth: int = 0, in_list: bool = False) -> Any:
    """The records of a list are told apart by their ids and times, so there only timings are noise."""
    if type(data) is str:
        inner = tame_json(data)
        return _text_without_noise(data) if inner is None else _without_noise(inner, depth + 1, in_list)
    if depth > _DEEPEST or type(data) not in (dict, list) or len(data) > _MOST_ITEMS:
        return data
    if type(data) is list:
        return [_without_noise(item, depth + 1, True) for item in data]
    if type(tagged := data.get("$")) is list and len(tagged) == 2:  # It is how the ledger stores an object.
        return _without_noise(tagged[1], depth, in_list)
    kept = ((name, value) for name, value in data.items() if not _is_noise(name, in_list))
    return {name: _without_noise(value, depth + 1, in_list) for name, value in kept}


def _text_without_noise(text: str) -> str:
    """A text of one word is a value, and no remark beside one. A long one has its remarks at its ends."""
    if (" " not in text and "\n" not in text) or not re.search(r"\d", text):
        return text
    text = re.sub(_TEMPORARY_FOLDER, "", re.sub(_TIME_IN_TEXT, _unless_it_is_data, text))
    if len(text) <= 2 * _ENDS:
        return re.sub(_LABELLED_IN_TEXT, "", text)
    start, end = (re.sub(_LABELLED_IN_TEXT, "", part) for part in (text[:_ENDS], text[-_ENDS:]))
    return start + text[_ENDS:-_ENDS] + end


def _unless_it_is_data(time: re.Match[str]) -> str:
    """A log stamps a line at its start, and a report says "at". Elsewhere a time of day may be a departure."""
    before = time.string[max(time.start() - 4, 0) : time.start()]
    return "0" if ":" not in time[0] or re.search(_BEFORE_A_STAMP, before) else time[0]


@lru_cache(maxsize=2048)
def _is_noise(field: str, in_list: bool) -> bool:
    words = " ".join(words_in(field))
    return bool(re.search(_TIMING_FIELD, words) or (not in_list and re.search(_ENVELOPE_FIELD, words)))


def _is_prose(value: Any) -> bool:
    is_short_text = type(value) is str and " " in value and len(value) <= _LONGEST_QUESTION
    return is_short_text and re.fullmatch(_PLAIN_WORDS, value) is not None
