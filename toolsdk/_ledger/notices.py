"""The notices that an item owes to `Policy.notify`. They are stored with the item, so a crash loses none."""

from __future__ import annotations

from dataclasses import replace

from toolsdk._ledger.records import InboxItem, ItemRecord
from toolsdk._ledger.states import ItemStatus
from toolsdk._ledger.transaction import Tx

_LEASE = 300.0
"""A notice that one process has taken is left to it for this long, so that many workers send it once."""


def begin(tx: Tx, item: ItemRecord, *, within: float = 0.0) -> None:
    """The item begins to wait. One that a hook may yet answer is announced `within` some seconds, if it still waits."""
    item.notices, item.notice_due = ["waiting"], tx.now + within
    if not within:
        item.is_watched = tx.notifies
        tx.noticed.append(item.id)


def end(tx: Tx, item: ItemRecord) -> None:
    """The item has an answer, or needs none now. If nobody has watched it wait, nobody is told of its end."""
    if not item.is_watched:
        item.notices, item.notice_due = [], None
        return
    item.notices.append(item.status)
    item.notice_due = tx.now if item.notice_due is None else item.notice_due
    tx.noticed.append(item.id)


def take(item_id: str, tx: Tx) -> InboxItem | None:
    """The item's next notice, unless another process is sending it."""
    item = tx.item(item_id)
    if item is None or item.notice_due is None or item.notice_due > tx.now:
        return None
    item.notice_due, item.is_watched = tx.now + _LEASE, True
    tx.save_item(item)
    return _as_it_was(item.public(), item.notices[0])


def put_back(item_id: str, sent: ItemStatus | None, tx: Tx) -> None:
    """End a `take`. `sent` is None if the notice could not be sent."""
    if (item := tx.item(item_id)) is not None:
        item.notices = [status for status in item.notices if status != sent]
        item.notice_due = tx.now if item.notices else None
        tx.save_item(item)


def _as_it_was(item: InboxItem, status: ItemStatus) -> InboxItem:
    if status == "waiting":
        return replace(item, status=status, by=None, answer=None, replaced_by=None)
    if status == "approved" and item.status != status:
        return replace(item, status=status, by=next(reversed(item.approved_by), None), answer=None)
    return item
