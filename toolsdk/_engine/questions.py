"""The one way to ask a person a question: open it in the inbox, and put it to `Policy.ask`."""

from __future__ import annotations

from functools import partial
from typing import Any

from toolsdk._attempts.hooks import consult
from toolsdk._call.run_calls import RunCall
from toolsdk._call.session import Session, in_run
from toolsdk._data.digest import hashed
from toolsdk._data.frozen import freeze
from toolsdk._data.log import log
from toolsdk._drivers.steps import Steps
from toolsdk._errors import LedgerError, UsageError
from toolsdk._ledger import answers, items
from toolsdk._ledger.answers import Offer, Told
from toolsdk._ledger.records import ItemRecord, RunRecord
from toolsdk._ledger.transaction import Tx


def open_once(
    tx: Tx, run: RunRecord, tool: str | None, about: str, reason: str, args: Any, offer: Offer | None, **details: Any
) -> tuple[str, ItemRecord | None]:
    """One question of the SDK's for each cause. Gives its id, and the item too if it is new."""
    cause = about if about == "stopped" else f"{about} {tool} {details.get('which')}"
    if cause in run.questions:
        return run.questions[cause]["id"], None
    text, options = (f"{reason.rstrip('.')}. {offer.text}", offer.options) if offer else (reason, [])
    item = items.open_item(tx, ItemRecord(run.id, "question", text, tool, freeze(args), options=options))
    run.questions[cause] = {"id": item.id, "tool": tool, "about": about} | details
    return item.id, item


def put(asker: RunCall | Session, question: ItemRecord) -> Steps[Told | None]:
    """The hook's answer to a new item, if there is a hook and it gives one."""
    session, policy = (asker, asker.policy_for(None)) if isinstance(asker, Session) else (asker.session, asker.policy)
    answer = (yield from consult(asker, policy.ask, question.public())) if policy.ask else None
    if not isinstance(answer, str) or not answer.strip():
        return None
    try:
        return (yield from in_run(session, partial(_answer_if_waiting, question.id, answer)))
    except (LedgerError, UsageError) as error:
        log("An answer could not be recorded, so its question still waits: %s", error)
        return None


def ask(session: Session, question: str) -> Steps[str | None]:
    """A question of the application's."""
    item, is_new = yield from in_run(session, partial(_find_or_open, session.id, question))
    if is_new and (yield from put(session, item)):
        item, _ = yield from in_run(session, partial(_find_or_open, session.id, question))
    return item.answer if item.status == "answered" else None


def _answer_if_waiting(item_id: str, text: str, tx: Tx) -> Told:
    """Words do not settle an outcome: only `resolve` does."""
    if (item := tx.item(item_id)) and item.kind == "question" and item.status == "waiting":
        return answers.record(tx, item, text, None)
    return Told(f"A person answered: {text}", False)


def _find_or_open(run_id: str, question: str, tx: Tx) -> tuple[ItemRecord, bool]:
    """An answer stands until it has been reported and the user has spoken again."""
    run, slot = tx.run(run_id), hashed(["question", question])
    for item in tx.items_in_slots(run_id, {slot: 1}):
        if item.status == "answered" and item.reported_in_turn is None:
            item.reported_in_turn = run.turn
            tx.save_item(item)
        if item.status == "waiting" or item.reported_in_turn == run.turn:
            return item, False
    return items.open_item(tx, ItemRecord(run_id, "question", question, slot=slot)), True
