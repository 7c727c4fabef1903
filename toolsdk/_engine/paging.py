"""Keep what a rendering leaves out, and let the model page and search it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from toolsdk._call.calls import SCOPE
from toolsdk._call.run_calls import RunCall
from toolsdk._call.session import Session
from toolsdk._data.digest import hashed
from toolsdk._data.plain import brief, compact, tame_json
from toolsdk._errors import UsageError
from toolsdk._ledger import outputs
from toolsdk._results.variants import Empty, Error, Found, Result

_FRAME = 300  # A page leaves this much of its rendering to its meaning and its note.
_AROUND = 200  # Of a long line, so much is shown on each side of a match.
_SEARCHED_AT_ONCE = 256_000
_LONGEST_LINE = 2000


class WholeText(NamedTuple):
    handle: str
    text: str


def whole_text(call: RunCall, content: dict[str, Any], limit: int) -> WholeText | None:
    """Of a result that may be cut, if the model can ask for more. Its advice is still to come, and takes room too."""
    is_for_paging = call.session.can_read_more and call.spec.fn is not read_more and not call.is_part_of_a_tool
    if not is_for_paging or len(compact(content)) <= limit // 2:
        return None
    said = next(content[name] for name in ("value", "guess", "message", "reason") if name in content)
    if isinstance(said, str) and (inner := tame_json(said)) is not None:
        said = inner
    text = "\n".join(_lines(said, "")).encode(errors="replace").decode()
    return WholeText(hashed(text)[:12], text)


def read_more(
    handle: str,
    offset: Annotated[int, Field(ge=0)] = 0,
    contains: Annotated[str, Field(max_length=1000)] | None = None,
) -> Result[Any]:
    """Read or search the whole of a result that was cut.

    Args:
        handle: The `handle` of that result.
        offset: The character to start at. The first is 0.
        contains: Give only the lines that contain this text, in any letter case. It is not a pattern.
    """
    if (scope := SCOPE.get()) is None or (session := scope.session) is None:
        raise UsageError("read_more reads the results of a run, so call it inside `with box.run(...)`.")
    handle = handle.strip()
    if (length := session.transact(lambda tx: outputs.text_length(tx, session.id, handle), "read")) is None:
        return Error("invalid_arguments", f"handle: no result of this run has {brief(handle)}. Copy one exactly.")
    if offset >= length:
        return Empty(f"The text ends at offset {length}.")
    text = _Text(session, handle, length, max(scope.policy.max_chars - _FRAME, 100))
    return text.search(contains, offset) if contains else text.page(offset)


class _Text(NamedTuple):
    session: Session
    handle: str
    length: int
    room: int
    """For a rendering's value. What is given here must not be cut again."""

    def page(self, start: int) -> Found[str]:
        page = self._load(start, start + self.room)
        while (size := len(compact(page))) > self.room:
            page = page[: len(page) * self.room // size]
        if start + len(page) < self.length and (line_end := page.rfind("\n", len(page) // 2)) > 0:
            page = page[: line_end + 1]
        end = start + len(page)
        then = f"For more, call again with offset={end}." if end < self.length else "That is the end."
        return Found(page, partial=end < self.length, note=f"Characters {start} to {end} of {self.length}. {then}")

    def search(self, words: str, start: int) -> Result[Any]:
        found: list[dict[str, Any]] = []
        room = self.room
        for offset, line in self._lines_with(words, start):
            match = {"offset": offset, "text": line}
            if (room := room - len(compact(match)) - 1) < 0 and found:
                return Found(found, partial=True, note=f"For more matches, call again with offset={offset}.")
            found.append(match)
        where = f" from offset {start} on" if start else ""
        return Found(found) if found else Empty(f"That result does not contain {brief(words)}{where}.")

    def _lines_with(self, words: str, start: int) -> Iterator[tuple[int, str]]:
        escaped = compact(words)[1:-1]  # A short record is written as JSON, with its quotes escaped.
        pattern = re.compile("|".join(map(re.escape, dict.fromkeys([words, escaped]))), re.IGNORECASE)
        around, done = min(_AROUND, self.room // 4), start
        for block in range(start, self.length, _SEARCHED_AT_ONCE):
            base = max(block - around, start)
            text = self._load(base, block + _SEARCHED_AT_ONCE + len(escaped) + around)
            while match := pattern.search(text, max(done, block) - base):
                if base + match.start() >= block + _SEARCHED_AT_ONCE:
                    break
                earliest, latest = max(match.start() - around, done - base, 0), match.end() + around
                first = max(text.rfind("\n", earliest, match.start()) + 1, earliest)
                is_whole = (last := text.find("\n", match.end(), latest)) >= 0
                yield base + first, text[first : last if is_whole else latest]
                # Where a line goes on, a match may begin in what was shown and end behind it.
                done = base + (last if is_whole else max(latest - len(escaped) + 1, match.end()))

    def _load(self, start: int, end: int) -> str:
        run_id, end = self.session.id, min(end, self.length)
        return self.session.transact(lambda tx: outputs.text_part(tx, run_id, self.handle, start, end), "read")


def _lines(data: Any, path: str) -> Iterator[str]:
    """A record to a line. A long text is given as it is, so that a search need not spell JSON's escapes."""
    label = f"{path}: " if path else ""
    if isinstance(data, str):
        yield label + data
    elif path and len(line := compact(data)) <= _LONGEST_LINE:
        yield label + line
    elif isinstance(data, dict | list) and data:
        for key, part in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _lines(part, f"{path}[{key}]" if isinstance(data, list) else f"{path}.{key}".lstrip("."))
    else:
        yield label + compact(data)
