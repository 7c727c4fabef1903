"""The whole text of a result that was cut. It is stored in pieces, so that any part costs the same to load."""

from __future__ import annotations

from toolsdk._ledger import memos
from toolsdk._ledger.transaction import Tx

_PIECE = 32_000


def keep(tx: Tx, run_id: str, handle: str, text: str) -> None:
    """A handle is a digest of its text, so one that is there need not be stored again."""
    if length(tx, run_id, handle) is None:
        starts = range(0, len(text), _PIECE)
        tx.remember(run_id, {memos.text_piece(handle, at // _PIECE): text[at : at + _PIECE] for at in starts})
        tx.remember(run_id, {memos.text_length(handle): len(text)})


def length(tx: Tx, run_id: str, handle: str) -> int | None:
    """None if this run has no such text."""
    found: int | None = tx.memo(run_id, memos.text_length(handle))
    return found


def part(tx: Tx, run_id: str, handle: str, start: int, end: int) -> str:
    names = [memos.text_piece(handle, number) for number in range(start // _PIECE, (end - 1) // _PIECE + 1)]
    pieces = tx.memos(run_id, names)
    return "".join(pieces.get(name, "") for name in names)[start % _PIECE :][: end - start]
