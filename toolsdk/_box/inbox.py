"""What waits for a person, and their answers. None of this is ever offered to a model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, final

from toolsdk._checks import require
from toolsdk._drivers.steps import Steps, Uninterrupted, adrive, drive
from toolsdk._errors import LedgerError, UsageError
from toolsdk._ledger import effects, items, results
from toolsdk._ledger.database import Mode
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import InboxItem, ItemRecord
from toolsdk._ledger.states import CLAIMED, ItemKind
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Found

T = TypeVar("T")
_HOW = {"approval": "approve or deny", "outcome": "resolve", "question": "answer"}


@final
class Inbox:
    """The first answer to an item wins, and a later one raises `UsageError`. Each method has an async twin."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def pending(self) -> list[InboxItem]:
        """Everything that waits for a person, in all runs, oldest first."""
        return drive(self._pending())

    def get(self, id: str) -> InboxItem:
        """One item, whether or not it still waits."""
        return drive(self._do(partial(_get, id), "read"))

    def approve(self, id: str, *, by: str) -> None:
        """Let the call run once: when it is made again, or on `run.resume()`."""
        drive(self._do(partial(_decide, id, True, by, None)))

    def deny(self, id: str, *, by: str, reason: str | None = None) -> None:
        """Refuse the call. The model is told the reason."""
        drive(self._do(partial(_decide, id, False, by, reason)))

    def resolve(self, id: str, *, happened: bool, value: Any = None, by: str) -> None:
        """Say whether an unknown effect, or undo, happened. `value` becomes the effect's result."""
        drive(self._do(partial(_resolve, id, happened, value, by)))

    def answer(self, id: str, text: str, *, by: str) -> None:
        """Answer a question. The model reads the text with its next result."""
        drive(self._do(partial(_answer, id, text, by)))

    async def apending(self) -> list[InboxItem]:
        return await adrive(self._pending())

    async def aget(self, id: str) -> InboxItem:
        return await adrive(self._do(partial(_get, id), "read"))

    async def aapprove(self, id: str, *, by: str) -> None:
        await adrive(self._do(partial(_decide, id, True, by, None)))

    async def adeny(self, id: str, *, by: str, reason: str | None = None) -> None:
        await adrive(self._do(partial(_decide, id, False, by, reason)))

    async def aresolve(self, id: str, *, happened: bool, value: Any = None, by: str) -> None:
        await adrive(self._do(partial(_resolve, id, happened, value, by)))

    async def aanswer(self, id: str, text: str, *, by: str) -> None:
        await adrive(self._do(partial(_answer, id, text, by)))

    def _pending(self) -> Steps[list[InboxItem]]:
        if (yield from self._do(_has_any_lapsed, "read")):
            yield from self._do(lambda tx: effects.lapse_all(tx, None))
            yield from self._do(lambda tx: items.lapse_all(tx, None))
        return (yield from self._do(lambda tx: [item.public() for item in tx.items_in(["waiting"], None)], "read"))

    def _do(self, work: Callable[[Tx], T], mode: Mode = "durable") -> Steps[T]:
        result: T = yield Uninterrupted(partial(self._ledger.transact, work, mode), self._ledger.in_thread)
        return result


def _has_any_lapsed(tx: Tx) -> bool:
    is_silent = any(effects.is_silent(tx, each) for each in tx.effects_in(CLAIMED, None))
    return is_silent or any(items.is_overdue(tx, item) for item in tx.items_in(["waiting"], None))


def _get(item_id: str, tx: Tx) -> InboxItem:
    return _find(tx, item_id).public()


def _find(tx: Tx, item_id: str) -> ItemRecord:
    require(isinstance(item_id, str), f"Give the item's id (item.id), not {type(item_id).__name__}.")
    item = tx.item(item_id) if item_id.isascii() and item_id.isprintable() else None
    if item is None:
        raise UsageError(f"The inbox has no item {item_id!r}. List the items that wait, and use one of their ids.")
    if items.is_overdue(tx, item):  # Nothing that follows can change it, so this need not be stored.
        item.status, item.answer = "lapsed", "It waited for too long."
    return item


def _waiting(tx: Tx, item_id: str, kind: ItemKind, by: str) -> ItemRecord:
    require(isinstance(by, str) and by.strip(), "`by` names who gives this answer, for the trace. It cannot be blank.")
    item = _find(tx, item_id)
    require(item.kind == kind, f"Item {item.id} is of the kind {item.kind!r}. Use {_HOW[item.kind]}.")
    status = {"used": "was approved and used", "lapsed": "has lapsed"}.get(item.status, f"was {item.status}")
    detail = f" by {item.by}." if item.by else f". {item.answer or ''}".rstrip()
    require(item.status == "waiting", f"Item {item.id} no longer waits: it {status}{detail}")
    return item


def _decide(item_id: str, approved: bool, by: str, reason: str | None, tx: Tx) -> None:
    require(isinstance(reason, str | None), f"`reason` is text for the model to read, not {reason!r}.")
    item = _waiting(tx, item_id, "approval", by)
    items.set_status(tx, item, "approved" if approved else "denied", by=by, text=reason)
    items.person_answered(tx, tx.run(item.run_id), item.tool)


def _resolve(item_id: str, happened: bool, value: Any, by: str, tx: Tx) -> None:
    require(isinstance(happened, bool), f"`happened` is True or False, not {happened!r}.")
    require(happened or value is None, "An effect that did not happen has no value. Leave `value` out.")
    item = _waiting(tx, item_id, "outcome", by)
    if (effect := tx.effect(item.effect_id or "")) is None:
        raise LedgerError(f"The ledger is corrupt: it lacks the effect that item {item.id} asks about.")
    effects.lapse(tx, effect)
    if not happened:
        require(not effects.is_alive(tx, effect), "Its body is still running and may yet succeed. Wait for it to end.")
        left = effects.seconds_to_settle(tx, effect)
        require(not left, f"A late request could still land. Look again in {left:.0f} seconds, and resolve it then.")
    items.set_status(tx, item, "resolved", by=by, text="It happened." if happened else "It did not happen.")
    items.person_answered(tx, tx.run(item.run_id), item.tool)
    if not happened:
        effect.bodies, effect.holders, effect.reported = [], {}, effect.reported or effect.state == "unknown"
        effects.move(tx, effect, "refute", by=by)
    elif effect.state == "undo_unknown":
        effects.move(tx, effect, "undo_succeed", by=by)
    else:
        effect.result = results.store(Found(value, note=f"{by} confirmed that it happened.")) | {"typed_in": True}
        effect.reported = False
        effects.move(tx, effect, "succeed", by=by)


def _answer(item_id: str, text: str, by: str, tx: Tx) -> None:
    require(isinstance(text, str) and text.strip(), "An answer is text, and cannot be blank.")
    item = _waiting(tx, item_id, "question", by)
    items.answer_question(tx, item, text, by)
    if not item.slot:  # The answer to `run.ask` goes to the code that asked.
        tx.run(item.run_id).answers.append(f"A person answered: {text}")
