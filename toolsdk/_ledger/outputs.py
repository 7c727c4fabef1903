"""What a run's tools have given: the latest result for each set of arguments, and the whole text of one that was cut.

These may be large. Among the memos they would slow every look-up, since SQLite loads a clustered row whole to compare
its key. A text is stored in pieces, so that any part of it costs the same to load.
"""

from __future__ import annotations

from typing import Any

from toolsdk._data.digest import digest, hashed
from toolsdk._ledger import memos
from toolsdk._ledger.stored import dump, load
from toolsdk._ledger.transaction import Tx

_PIECE = 32_000
_PUT = "INSERT INTO toolsdk_outputs VALUES (?, ?, ?) ON CONFLICT (run_id, name) DO UPDATE SET data = excluded.data"
_GET = "SELECT data FROM toolsdk_outputs WHERE run_id = ? AND name = ?"


def name_of_result(tool: str, arguments: dict[str, Any]) -> str:
    return f"result {tool} {digest(arguments)}"


def keep_result(tx: Tx, run_id: str, tool: str, name: str, stored: dict[str, Any]) -> None:
    tx.write(_PUT, (run_id, name, dump(stored)))
    tx.remember(run_id, {memos.last_result(tool): name})


def result(tx: Tx, run_id: str, tool: str, name: str | None) -> Any:
    """With no name, the tool's latest of all. Format 1 has that in the memo itself."""
    found = name or tx.memo(run_id, memos.last_result(tool))
    return _get(tx, run_id, [found])[0] if isinstance(found, str) else found


def keep_text(tx: Tx, run_id: str, handle: str, text: str) -> None:
    """A handle is a digest of its text, so one that is there need not be stored again."""
    if text_length(tx, run_id, handle) is None:
        tx.write(_PUT, (run_id, _name(handle, "length"), dump(len(text))))
        for at in range(0, len(text), _PIECE):
            tx.write(_PUT, (run_id, _name(handle, at // _PIECE), dump(text[at : at + _PIECE])))


def text_length(tx: Tx, run_id: str, handle: str) -> int | None:
    """None if this run has no such text."""
    length: int | None = _get(tx, run_id, [_name(handle, "length")])[0]
    return length


def text_part(tx: Tx, run_id: str, handle: str, start: int, end: int) -> str:
    names = [_name(handle, number) for number in range(start // _PIECE, (end - 1) // _PIECE + 1)]
    return "".join(filter(None, _get(tx, run_id, names)))[start % _PIECE :][: end - start]


def _name(handle: str, part: int | str) -> str:
    return f"text {hashed(handle)} {part}"


def _get(tx: Tx, run_id: str, names: list[str]) -> list[Any]:
    """In one round trip."""
    for name in names:
        tx.ask_ahead(_GET, run_id, name)
    return [next((load(data) for (data,) in tx.fetch(_GET, run_id, name)), None) for name in names]
