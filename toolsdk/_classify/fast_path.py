"""A quick look that passes most data by, since reading a value properly costs several times as much as a whole call.

When in doubt it sends a value on to be read. It passes only what holds an answer and raises no alarm.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from toolsdk._data.objects import keeps_fields_in_dict
from toolsdk._replies import roles
from toolsdk._replies.reports import Arguments, belongs_to_a_report
from toolsdk._replies.tool_text import TELLING_WORDS

SHORT_LIST = 10
_BATCHES = frozenset({list, tuple, set})
_LARGEST_ENVELOPE = 50  # A mapping with more fields is a table.

_TO_WORDS = re.sub(rb"[^a-z0-9]", b" ", bytes(range(256)).lower())
_TELLING_WORDS = frozenset(TELLING_WORDS.encode().split())
_WORDS_SEEN = 24
_LONG_JSON = 1000
_JSON_HINTS = ("rror", "alse", "status", "[]", '"content"')  # A long text is parsed only if one is near either end.


def is_plain_data(value: Any, args: Arguments) -> bool:
    """For what a read returned."""
    kind: type = type(value)
    if kind is dict:
        return _is_plain_dict(value, args)
    if kind is list:
        return _is_plain_list(value, args)
    if kind is str:
        return _is_plain_text(value, args)
    if keeps_fields_in_dict(kind):
        return _is_plain_dict(value.__dict__, args)
    return kind in (int, float, bool)


def _is_plain_list(items: list[Any], args: Arguments) -> bool:
    for sent in args.values():
        if type(sent) in _BATCHES and len(sent) == len(items):
            return False
    if len(items) <= SHORT_LIST:
        for item in items:
            if type(item) is dict:
                if "error" in item or "text" in item:  # The second is how MCP sends a block of text.
                    return False
            elif isinstance(item, BaseException) or type(item).__name__ == "TextContent":
                return False
    return bool(items)


def _is_plain_dict(data: dict[Any, Any], args: Arguments) -> bool:
    """Nothing in it raises an alarm, and some field holds an answer that the caller did not send."""
    if len(data) > _LARGEST_ENVELOPE:
        return True
    errors, musts, answers = _sort_keys(tuple(data))
    try:
        for key in errors:
            if data[key]:
                return False
        for key in musts:
            value = data[key]
            if not value or type(value) is str or (type(value) is dict and not _is_plain_dict(value, args)):
                return False
        for key in answers:
            value = data[key]
            if value and value not in args.values() and (type(value) is not dict or _is_plain_dict(value, args)):
                return True
    except Exception:  # A tool's objects may raise when they are tested, and its dict may hold itself.
        pass
    return False


@lru_cache(maxsize=1024)
def _sort_keys(keys: tuple[Any, ...]) -> tuple[tuple[Any, ...], ...]:
    """The keys that must be blank in plain data, those that must not be, and those that can hold its answer."""
    errors, musts, answers = [], [], []
    for key in keys:
        name, role = roles.meaning(key)
        if role in ("error", "notok") or name in ("content", "output", "returncode"):
            errors.append(key)
        elif role in ("ok", "rows", "total") or roles.WRAPPER.fullmatch(name):
            musts.append(key)
        may_answer = role == "rows" or (role in ("", "id") and not roles.CONTEXT.fullmatch(name))
        if may_answer and not belongs_to_a_report(name):
            answers.append(key)
    return tuple(errors), tuple(musts), tuple(answers)


def _is_plain_text(text: str, args: Arguments) -> bool:
    head = text[:300]
    if head[:1] in ("{", "[") and text[-1] in "}]":
        if len(text) > _LONG_JSON and not any(hint in head or hint in text[-300:] for hint in _JSON_HINTS):
            return '"error' not in text
        try:
            data = from_json(text)
        except (ValueError, TypeError):
            return False
        return _is_plain_dict(data, args) if type(data) is dict else _is_plain_list(data, args)
    if text[-1:] == "\n":
        return not text.isspace()
    if not head.isascii():
        return False
    line = head.encode().translate(_TO_WORDS)
    found = line.split(None, _WORDS_SEEN)
    return bool(found) and b"err" not in line and b"xception" not in line and _TELLING_WORDS.isdisjoint(found)
