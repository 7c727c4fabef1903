"""Open and close inbox items, and what a person's word does to a run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from toolsdk._data.frozen import thaw
from toolsdk._data.plain import plain
from toolsdk._data.secrets import mask
from toolsdk._ledger import news, notices
from toolsdk._ledger.records import ItemRecord, RunRecord, place_at
from toolsdk._ledger.redaction import Masked, for_approver, without_echoes
from toolsdk._ledger.states import ITEM_MOVES, OPEN_APPROVAL, ItemStatus
from toolsdk._ledger.transaction import Tx

STOPPED_BY_A_PERSON = "A person has said that it must stop."


def open_item(tx: Tx, item: ItemRecord, *, announce_within: float = 0.0, **details: Any) -> ItemRecord:
    """Mask a new item, and put it in the inbox. Its `args` and `preview` are frozen."""
    if item.kind == "approval":
        item.args, item.preview = for_approver(item.args, item.preview)
    else:
        item.args, item.preview = without_echoes(item.args, item.preview, item.args)
    item.reason, item.created = mask(item.reason, tx.secrets), tx.now
    item.tenant, item.place, item.is_watched = tx.run(item.run_id).tenant, place_at(tx.now), False
    notices.begin(tx, item, within=announce_within)
    item.position = _emit(tx, item, reason=Masked(item.reason), **details)
    tx.save_item(item)
    return item


def set_status(tx: Tx, item: ItemRecord, status: ItemStatus, *, by: str | None = None, text: str | None = None) -> None:
    if status not in ITEM_MOVES.get((item.kind, item.status), ()):
        raise RuntimeError(f"The {item.kind} {item.id} is {item.status}, and so cannot become {status}.")
    is_news = item.status == "waiting" or status == "denied"
    item.status = status
    item.by = by or item.by
    item.answer = item.answer if text is None else text
    if status == "approved" and not item.expires:
        item.expires = tx.now + item.ttl
    if status not in OPEN_APPROVAL and item.arguments:  # Nothing can be resumed from it now, and nobody decides.
        if item.arguments["validated"] != item.args:
            item.args, item.preview = _lasting_form(item)
            tx.leave_no_copy()
        item.arguments = {}
    if is_news:
        notices.end(tx, item)
    if status in ("denied", "lapsed"):
        news.tell(tx, item, did_not_run(item))
    _emit(tx, item, by=item.by, **({"text": text} if text else {}))
    tx.save_item(item)


def note_yes(tx: Tx, item: ItemRecord) -> None:
    """A yes that is not the last."""
    _emit(tx, item, by=item.approved_by[-1])
    tx.save_item(item)


def did_not_run(item: ItemRecord) -> str:
    """The end of a sentence about a call whose approval was denied or has lapsed."""
    if item.status == "lapsed":
        return "did not run: nobody approved it in time."
    who, why = f" by {item.by}" if item.by else "", f" The reason: {item.answer}" if item.answer else ""
    return f"was denied{who} and did not run.{why}"


def is_overdue(tx: Tx, item: ItemRecord) -> bool:
    return item.status == "waiting" and item.lapses is not None and tx.now >= item.lapses


def lapse(tx: Tx, item: ItemRecord) -> None:
    if is_overdue(tx, item):
        set_status(tx, item, "lapsed", text="It waited for too long.")


def lapse_all(tx: Tx, run_id: str | None) -> None:
    for item in _locked(tx, tx.overdue_items() if run_id is None else tx.items_in(["waiting"], run_id)):
        lapse(tx, item)


def withdraw_all(tx: Tx, key_slot: str, tenant: str | None) -> None:
    """The effect with this key has been made, so nobody needs to be asked about it, in any run of its tenant."""
    for item in _locked(tx, [item for item in tx.waiting_in_slot(key_slot) if item.tenant == tenant]):
        if item.status == "waiting":
            set_status(tx, item, "void", text="The effect has already happened.")
            news.tell(tx, item, "no longer waits for approval: another call with its key has been made.")


def close_questions(tx: Tx, run: RunRecord, is_gone: Callable[[dict[str, Any]], bool]) -> None:
    """Close the questions that the SDK asked, if their cause is gone."""
    for cause, question in list(run.questions.items()):
        if is_gone(question):
            del run.questions[cause]
            if (item := tx.item(question["id"])) and item.status == "waiting":
                set_status(tx, item, "closed")


def reset_failures(tx: Tx, run: RunRecord) -> None:
    run.failures = {}
    close_questions(tx, run, lambda question: question["about"] == "failures")


def stop(tx: Tx, run: RunRecord, why: str) -> None:
    run.stopped = why
    tx.emit(run.id, "stopped", None, {"why": why})


def person_answered(tx: Tx, run: RunRecord, tool: str | None) -> None:
    """One person's word on another matter does not lift another's stop. Only the user's next message does."""
    run.failures.pop(tool or "", None)
    tx.note_progress(run.id)
    if run.stopped and run.stopped != STOPPED_BY_A_PERSON:
        run.stopped, run.calls = None, 0
        close_questions(tx, run, lambda question: question["about"] == "stopped")


def new_turn(tx: Tx, run: RunRecord) -> None:
    run.turn += 1
    run.moves += 1
    run.human_inputs += 1
    tx.emit(run.id, "progress", None, {})
    if run.stopped == STOPPED_BY_A_PERSON:
        run.stopped, run.calls = None, 0
    person_answered(tx, run, None)
    reset_failures(tx, run)
    close_questions(tx, run, lambda question: question["about"] == "tie")


def _locked(tx: Tx, found: list[ItemRecord]) -> list[ItemRecord]:
    """The same items as they are now, with their runs locked."""
    return [item for each in sorted(found, key=lambda each: each.run_id) if (item := tx.item(each.id))]


def _lasting_form(item: ItemRecord) -> tuple[Any, Any]:
    """The arguments and the preview, for what outlasts the decision."""
    if not item.arguments or item.arguments["validated"] == item.args:
        return item.args, item.preview
    return without_echoes(item.args, item.preview, item.arguments["validated"])


def _emit(tx: Tx, item: ItemRecord, **details: Any) -> int:
    fields = {"item": item.id, "status": item.status} | details
    if item.status in ("waiting", "approved", "denied"):  # An auditor must see what the approver saw.
        args, preview = (Masked(plain(thaw(frozen))) for frozen in _lasting_form(item))
        fields |= {"args": args, "preview": preview, "repeat": bool(item.repeats)}
        fields |= {"approvals": item.approvals, "approved_by": list(item.approved_by)} if item.approvals > 1 else {}
        fields |= {"edited": list(thaw(item.edit))} if item.edit else {}
    return tx.emit(item.run_id, item.kind, item.tool, fields)
