"""A run's facts and its checklist. Only application code writes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from toolsdk._data.digest import hashed
from toolsdk._ledger import memos

if TYPE_CHECKING:
    from toolsdk._ledger.transaction import Tx


def read_facts(tx: Tx, run_id: str) -> dict[str, Any]:
    return tx.memo(run_id, memos.FACTS) or {}


def write_facts(tx: Tx, run_id: str, changes: Mapping[str, Any], removed: Iterable[str] = ()) -> None:
    tx.run(run_id)
    facts = read_facts(tx, run_id)
    new = {name: value for name, value in changes.items() if name not in facts or hashed(facts[name]) != hashed(value)}
    gone = [name for name in removed if name in facts]
    if new or gone:
        tx.remember(run_id, {memos.FACTS: {name: value for name, value in (facts | new).items() if name not in gone}})
        tx.emit(run_id, "facts", None, {"set": new, "removed": gone})
        tx.note_progress(run_id)


def read_checklist(tx: Tx, run_id: str) -> dict[str, bool]:
    """Each item, and whether it is done."""
    return tx.memo(run_id, memos.CHECKLIST) or {}


def write_checklist(tx: Tx, run_id: str, checklist: dict[str, bool]) -> None:
    tx.run(run_id)
    before = read_checklist(tx, run_id)
    if checklist != before:
        tx.remember(run_id, {memos.CHECKLIST: checklist})
        still_open = [item for item, done in checklist.items() if not done]
        finished = [item for item, done in checklist.items() if done and not before.get(item)]
        tx.emit(run_id, "checklist", None, {"open": still_open, "done": finished})
        if finished:
            tx.note_progress(run_id)
