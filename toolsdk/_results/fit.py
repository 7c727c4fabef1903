"""Fit JSON data into a number of characters by dropping whole items and the middle of texts, and say so.

A result is cut here, after masking. A tool's failure stays whole until then, so that `read_more` has all of it.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate, takewhile
from typing import Any

from pydantic_core import to_json

from toolsdk._data.cuts import ends_of, joined
from toolsdk._data.plain import compact, shorten, tame_json
from toolsdk._results.wording import CUT

_SHORT = 200  # A value this short may be an identifier: it is shown whole or not at all.
_TINY = 60  # Saying that it was cut would take more room.
_FEW = 8
_MAX_NOTES = 4


def fit(document: dict[str, Any], fields: tuple[str, ...], limit: int, handle: str = "") -> dict[str, Any]:
    """`document` within `limit` characters where its fixed part allows that. Only `fields` are cut."""
    if _is_far_below(document, limit) or (cutter := _Cutter()).size(document) <= limit:
        return document
    # Advice begins with what to do, and its history can be long.
    if advice := document.get("advice"):
        document = document | {"advice": shorten(advice, max(limit // 4, 120))}
    payload = {name: document[name] for name in fields if name in document}
    room = limit - cutter.size({name: document[name] for name in document.keys() - payload})
    while True:
        cutter.notes = []
        smaller = document | cutter.share(payload, max(room, 0), "")
        smaller = _admitting(smaller, cutter.notes, handle) if cutter.notes else smaller
        excess = cutter.size(smaller) - limit
        if excess <= 0 or room <= 0:
            return smaller
        room -= max(excess, room // 50)


def _admitting(document: dict[str, Any], notes: list[str], handle: str) -> dict[str, Any]:
    """With the fields that tell a reader what was cut."""
    more = f"; and {len(notes) - _MAX_NOTES} more cuts" if len(notes) > _MAX_NOTES else ""
    cut = "; ".join(notes[:_MAX_NOTES]) + more
    told = {"cut": f"{cut}. To page or search it, call read_more.", "handle": handle} if handle else {"cut": cut}
    if document["kind"] != "found":
        return document | told
    return {"kind": "found", "meaning": CUT} | document | {"partial": True} | told


def _is_far_below(data: Any, limit: int) -> bool:
    """A quick look, with an encoder that spells a few numbers shorter than a rendering does."""
    try:
        return 2 * len(to_json(data)) <= limit
    except ValueError:
        return False


class _Cutter:
    def __init__(self) -> None:
        self.notes: list[str] = []
        # Each value is kept beside its size, so that no other can take its id.
        self._sizes: dict[int, tuple[int, Any]] = {}

    def size(self, data: Any) -> int:
        """The parts that a cut may enter are measured apart and once, or each level would encode them again."""
        if id(data) not in self._sizes:
            shell, parts = data, []
            if isinstance(data, list) and data:
                shell, parts = [0, *data[1:]], data[:1]
            elif isinstance(data, dict):
                inner = {key: part for key, part in data.items() if isinstance(part, (dict, list))}
                shell, parts = data | dict.fromkeys(inner, 0), list(inner.values())
            size = len(compact(shell)) - len(parts) + sum(map(self.size, parts))
            self._sizes[id(data)] = size, data
        return self._sizes[id(data)][0]

    def share(self, data: dict[str, Any], room: int, prefix: str) -> dict[str, Any]:
        """Small fields stay whole, and the large ones share the room that is left."""
        room -= sum(self.size(key) + 2 for key in data)
        shrunk = dict(data)
        for index, key in enumerate(sorted(data, key=lambda name: self.size(data[name]))):
            if self.size(data[key]) > min(_SHORT, room):
                share = max(room // (len(data) - index), 0)
                shrunk[key] = self._shrink(data[key], share, shorten(prefix + key, 60))
            room -= self.size(shrunk[key])
        return shrunk

    def _shrink(self, data: Any, room: int, path: str) -> Any:
        if self.size(data) <= room:
            return data
        if isinstance(data, str) or (isinstance(data, int) and self.size(data) > _SHORT):
            return self._text(str(data), room, path)
        if isinstance(data, list) and data:
            count = _count_fitting(map(self.size, data), room)
            items = data[:count] or [self._shrink(data[0], room - 2, f"{path}[0]")]
            return self._noted(items if self.size(items) <= room else [], data, path, "items")
        return self._entries(data, room, path) if isinstance(data, dict) else data

    def _text(self, text: str, room: int, path: str) -> str:
        if (inner := tame_json(text)) is not None:
            # Its quotes are escaped once more.
            return compact(self._shrink(inner, room * 3 // 4, path))
        if self.size(text) <= _TINY:
            return text
        start, end = ends_of(text, room * len(text) // self.size(text) - 40)
        self._noted(start + end, text, path, "characters")
        return joined(start, end, text)

    def _entries(self, data: dict[str, Any], room: int, path: str) -> Any:
        """A record keeps every field if its few large ones can give way. A table keyed by id loses whole entries."""
        sizes = {key: self.size(key) + 2 + self.size(value) for key, value in data.items()}
        large = [key for key, size in sizes.items() if size > _SHORT]
        small = sum(sizes.values()) - sum(map(sizes.__getitem__, large))
        if len(large) <= _FEW and small + 20 * len(large) <= room:
            return self.share(data, room, f"{path}.")
        # Where they all fit, the small fields go first: they name the record.
        order = sorted(data, key=lambda key: sizes[key] > _SHORT) if small <= room else list(data)
        count = _count_fitting((sizes[key] + 1 for key in order), room)
        kept = {key: data[key] for key in order[:count]}
        if large and large[0] not in kept:
            left = room - self.size(kept) - self.size(large[0])
            if left > _SHORT:
                kept = kept | self.share({large[0]: data[large[0]]}, left, f"{path}.")
        return self._noted({key: kept[key] for key in data if key in kept}, data, path, "entries")

    def _noted(self, kept: Any, whole: Any, path: str, unit: str) -> Any:
        if len(kept) < len(whole):
            self.notes.append(f"{path}: {len(whole) - len(kept)} of {len(whole)} {unit} left out")
        return kept


def _count_fitting(sizes: Iterable[int], room: int) -> int:
    totals = accumulate(size + 1 for size in sizes)
    return len(list(takewhile(lambda total: total < room, totals)))
