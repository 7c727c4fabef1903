"""How two calls of a trace bear on each other, judged by their tools' names and their arguments."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from typing import Any

from toolsdk._ledger.records import Event

_LOOK_UP = {"fetch", "find", "get", "list", "load", "look", "lookup", "query", "read", "retrieve", "search"}
_HOW_MANY = r"(?i)(^|_)(page|offset|limit|cursor|sort|order_by|max_results|top_k|size)(_|$)"
_LONGEST_NAME = 100


def ask_for_the_same_thing(before: Any, after: Any) -> bool:
    """A filter may be dropped or added, and a name respelt. What both calls give must be the same."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return bool(before == after)
    ours, theirs = _subject(before), _subject(after)
    shared = ours.keys() & theirs.keys()
    return all(_name_one_thing(ours[name], theirs[name]) for name in shared) if shared else not ours


def have_like_names(one: str, other: str) -> bool:
    """As find_user and search_users are, or search and search_v2. search_trains and search_flights are not."""
    ours, theirs = ([word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)] for name in (one, other))

    def within(words: list[str], others: list[str]) -> bool:
        return all(any(each.startswith(word.removesuffix("s") or word) for each in others) for word in words)

    if within(ours, theirs) or within(theirs, ours) or SequenceMatcher(None, one, other).ratio() >= 0.9:
        return True
    ours, theirs = (["get" if word in _LOOK_UP else word for word in words] for words in (ours, theirs))
    return len(ours) == len(theirs) and (within(ours, theirs) or within(theirs, ours))


def share_a_value(one: Any, other: Any) -> bool:
    if not (isinstance(one, dict) and isinstance(other, dict) and one and other):
        return bool(one == other)
    telling = [value for value in one.values() if _is_telling(value)]
    return one == other or any(value in other.values() for value in telling)


def is_scan(earlier: Event | None, later: Event) -> bool:
    """Two firm empties that differ only in a date or a number, as opposed to one search in other words."""
    if earlier is None or earlier.tool != later.tool:
        return False
    before, after = earlier.data["args"], later.data["args"]
    changed = [str(value) for name, value in after.items() if before.get(name) != value]
    are_firm = all(each.data["result"].get("conclusive") for each in (earlier, later))
    return are_firm and bool(changed) and all(re.fullmatch(r"[\d\WTZ]+", value) for value in changed)


def _subject(args: dict[str, Any]) -> dict[str, Any]:
    telling = {name: value for name, value in args.items() if _is_telling(value)}
    return {name: value for name, value in telling.items() if not re.search(_HOW_MANY, name)}


def _is_telling(value: Any) -> bool:
    return value not in (None, "", [], {}) and not isinstance(value, bool)


def _name_one_thing(one: Any, other: Any) -> bool:
    """As Dehradoon and Dehradun do. Order 1001 and order 1002 do not, nor Austria and Australia."""
    if not (isinstance(one, str) and isinstance(other, str)):
        return bool(one == other)
    ours, theirs = (" ".join(re.findall(r"\w+", text.casefold())) for text in (one, other))
    if sorted(ours.split()) == sorted(theirs.split()):
        return True
    if max(len(ours), len(theirs)) > _LONGEST_NAME or re.search(r"\d", ours + theirs):
        return False
    pairs = zip(ours.split(), theirs.split(), strict=False)
    return ours.count(" ") == theirs.count(" ") and all(_is_respelt(*pair) for pair in pairs)


def _is_respelt(one: str, other: str) -> bool:
    return abs(len(one) - len(other)) < 2 and SequenceMatcher(None, one, other).ratio() > 0.8
