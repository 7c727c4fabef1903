"""What waits for a person, and their answers. None of this is ever offered to a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar, final

from toolsdk._call.limits import from_model
from toolsdk._checks import require, require_filters, require_name
from toolsdk._data.plain import brief
from toolsdk._drivers.steps import Steps, adrive, drive
from toolsdk._engine.upkeep import lapse_what_is_due, on_ledger
from toolsdk._errors import LedgerError, UsageError
from toolsdk._ledger import answers, decisions, effects, items, news, results
from toolsdk._ledger.database import Mode
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import InboxItem, ItemRecord
from toolsdk._ledger.states import ItemKind
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Error, Found

T = TypeVar("T")
_HOW = {"approval": "approve or deny", "outcome": "resolve", "question": "answer"}


@final
class Inbox:
    """The first answer to an item wins, and a later one raises `UsageError`. Each method has an async twin."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def pending(
        self, *, tenant: str | None = None, kind: str | None = None, limit: int | None = None, after: str | None = None
    ) -> list[InboxItem]:
        """What waits for a person, in all runs, oldest first. `after` is the id of the last item of a page."""
        return drive(self._pending(tenant, kind, limit, after))

    def get(self, id: str) -> InboxItem:
        """One item, whether or not it still waits."""
        return drive(self._do(partial(_get, id), "read"))

    def approve(self, id: str, *, by: str, args: Mapping[str, Any] | None = None) -> None:
        """Let the call run once, with `args` changed: when it is made again, or on a `resume()`.

        The call runs as the approver saw it, even if your code changes an argument meanwhile. If its preview is
        partial, the request says so. A request becomes `void` when any run makes the write with its key. A newer call
        in the same run, with the same key and other arguments, voids an approval that has not been used.

        After an edit, the model's original call stands for the changed one in that run. The changed call is validated,
        guarded, ruled on and previewed when it is next made or resumed. In these cases a new item replaces the old one,
        and its `reason` says why:

        - The changed call is invalid or refused. The new item shows the original call, and has nobody's yes.
        - Its preview differs, or a rule asks for more people. The new item shows the changed call, and has nobody's
          yes.
        - It needed several people. The new item shows the changed call, and has only its editor's yes.
        """
        drive(self._do(partial(_approve, id, by, args)))

    def deny(self, id: str, *, by: str, reason: str | None = None) -> None:
        """Refuse the call. The model is told the reason."""
        drive(self._do(partial(_deny, id, by, reason)))

    def revoke(self, id: str, *, by: str) -> None:
        """Turn an approval that has not been used into a denial."""
        drive(self._do(partial(_revoke, id, by)))

    def resolve(self, id: str, *, happened: bool, value: Any = None, by: str) -> None:
        """Say whether an unknown effect, or undo, happened. `value` becomes the effect's result.

        Give `value` if any code reads that result. `happened=False` raises while the tool's function is still running,
        and until `settle` has passed. After a crash, `settle` counts from the end of the lease.
        """
        drive(self._do(partial(_resolve, id, happened, value, by)))

    def answer(self, id: str, text: str, *, by: str) -> None:
        """Answer a question, with one of its `options` or in other words. The model reads it with its next result.

        Letter case and a full stop do not matter. "Stop it", "abort", "cancel" and "do not continue" all mean "stop".
        So does "no", except that to a question about the budget it means "keep the budget".

        After "stop", the run's other questions about failures, stops and the budget close. No other answer or approval
        lifts the stop: only `run.progress()` does. An MCP client need not say when the user speaks. If it does not, a
        minute with no refused call ends the stop.

        After "raise the budget", the model is told to make its call again. Only this run's budget grows. A bare "yes"
        is refused, and so is an amount that is unclear or too small. The question then still waits.
        """
        drive(self._do(partial(_answer, id, text, by)))

    async def apending(
        self, *, tenant: str | None = None, kind: str | None = None, limit: int | None = None, after: str | None = None
    ) -> list[InboxItem]:
        return await adrive(self._pending(tenant, kind, limit, after))

    async def aget(self, id: str) -> InboxItem:
        return await adrive(self._do(partial(_get, id), "read"))

    async def aapprove(self, id: str, *, by: str, args: Mapping[str, Any] | None = None) -> None:
        await adrive(self._do(partial(_approve, id, by, args)))

    async def adeny(self, id: str, *, by: str, reason: str | None = None) -> None:
        await adrive(self._do(partial(_deny, id, by, reason)))

    async def arevoke(self, id: str, *, by: str) -> None:
        await adrive(self._do(partial(_revoke, id, by)))

    async def aresolve(self, id: str, *, happened: bool, value: Any = None, by: str) -> None:
        await adrive(self._do(partial(_resolve, id, happened, value, by)))

    async def aanswer(self, id: str, text: str, *, by: str) -> None:
        await adrive(self._do(partial(_answer, id, text, by)))

    def _pending(
        self, tenant: str | None, kind: str | None, limit: int | None, after: str | None
    ) -> Steps[list[InboxItem]]:
        require_filters(limit, tenant=tenant)
        require(kind in (None, *_HOW), f"`kind` is 'approval', 'outcome' or 'question', not {kind!r:.80}.")
        yield from lapse_what_is_due(self._ledger)
        page = partial(Tx.open_items, status="waiting", tenant=tenant, kind=kind, limit=limit, after=after)
        return (yield from self._do(lambda tx: [item.public() for item in page(tx)], "read"))

    def _do(self, work: Callable[[Tx], T], mode: Mode = "durable") -> Steps[T]:
        return on_ledger(self._ledger, work, mode)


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
    item = _to_answer(tx, item_id, kind, by)
    require(item.status == "waiting", f"Item {item.id} no longer waits: {_what_became_of(item)}")
    return item


def _to_answer(tx: Tx, item_id: str, kind: ItemKind, by: str) -> ItemRecord:
    require_name(by)
    item = _find(tx, item_id)
    require(item.kind == kind, f"Item {item.id} is of the kind {item.kind!r}. Use {_HOW[item.kind]}.")
    return item


def _what_became_of(item: ItemRecord) -> str:
    if item.replaced_by is not None:
        return f"it was replaced by item {item.replaced_by}. {item.answer}"
    status = {"used": "was approved and used", "lapsed": "has lapsed"}.get(item.status, f"was {item.status}")
    is_their_doing = item.by and item.status not in ("replaced", "void")
    return f"it {status} by {item.by}." if is_their_doing else f"it {status}. {item.answer or ''}".rstrip()


def _approve(item_id: str, by: str, args: Mapping[str, Any] | None, tx: Tx) -> None:
    if isinstance(changes := from_model(args), Error):
        raise UsageError(f'`args` gives the arguments to change, as in {{"amount": 40}}. {changes.message}')
    item = decisions.say_yes(tx, _waiting(tx, item_id, "approval", by), by, changes)
    items.person_answered(tx, tx.run(item.run_id), item.tool)


def _deny(item_id: str, by: str, reason: str | None, tx: Tx) -> None:
    require(isinstance(reason, str | None), f"`reason` is text for the model to read, not {reason!r}.")
    item = _waiting(tx, item_id, "approval", by)
    items.set_status(tx, item, "denied", by=by, text=reason)
    items.person_answered(tx, tx.run(item.run_id), item.tool)


def _revoke(item_id: str, by: str, tx: Tx) -> None:
    item = _to_answer(tx, item_id, "approval", by)
    if item.status == "waiting":
        require(item.approved_by, f"Item {item.id} has no approval to revoke: it still waits. Deny it instead.")
    else:
        require(item.status == "approved", f"Item {item.id} cannot be revoked: {_what_became_of(item)}")
    items.set_status(tx, item, "denied", by=by, text="Its approval was revoked.")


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
    if effect.state != "undo_unknown":
        shown = f", with the result {brief(value, 1000)}" if value is not None else ""
        what = f"did happen{shown}" if happened else "did not happen"
        news.tell(tx, effect, f"{what}, as {by} has found out.")
    if not happened:
        effect.bodies, effect.holders, effect.reported = [], {}, effect.reported or effect.state == "unknown"
        effect.is_owed = True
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
    told = answers.record(tx, item, text, by)
    if not item.slot:  # The answer to `run.ask` goes to the code that asked.
        tx.run(item.run_id).answers.append(told.text)
