"""What a run does besides calling tools: have an artifact reviewed, and ask a person."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from toolsdk._call.after import recovery
from toolsdk._call.before.arguments import context_secrets
from toolsdk._call.before.guards import verdict_name
from toolsdk._call.during.invoke import Invoke
from toolsdk._call.state import SCOPE, Scope, Session
from toolsdk._call.steps import Steps, in_run
from toolsdk._classify.exceptions import describe
from toolsdk._classify.signals import passes_through
from toolsdk._data.digest import hashed
from toolsdk._data.log import log
from toolsdk._data.plain import brief, plain
from toolsdk._data.secrets import mask, secret_texts
from toolsdk._declare.checks import is_async, require
from toolsdk._declare.guards import Gate, Status, Verdict, gate_id
from toolsdk._ledger import items
from toolsdk._ledger.records import ItemRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._results.codes import Tier
from toolsdk._results.variants import Recovery

_NEXT: dict[Status, tuple[Tier, str]] = {
    "CHANGES_REQUESTED": ("retry_step", "Revise it as the review asks, and have it reviewed again."),
    "REPLAN_REQUIRED": ("replan", "Revising will not do. Make a new plan."),
    "NOT_VERIFIABLE": ("ask_human", "It cannot be checked, so do not build on it. A person has been asked."),
}


def review(session: Session, gate: Gate, artifact: Any) -> Steps[Verdict]:
    require(isinstance(gate, Gate), f"`review` takes the Gate itself, not {gate!r}.")
    # The auditor gets copies, so that it cannot change the work, and nobody can change it under the auditor.
    artifact, criteria, identity = copy.deepcopy(artifact), copy.deepcopy(gate.criteria), gate_id(gate)
    name, shown = verdict_name(identity, artifact), brief(plain(artifact, _secrets(session)), 500)
    answer: Any = None
    if (yield from in_run(session, lambda tx: tx.memo(session.id, name), "read")) is None:
        answer = yield from _consult(session, gate.auditor, artifact, criteria)
        if isinstance(answer, str) and answer in get_args(Status):
            answer = Verdict(answer)  # type: ignore[arg-type]
    verdict, question = yield from in_run(session, partial(_record, session, gate, identity, name, shown, answer))
    if question is not None and verdict.recovery and (text := (yield from _put(session, question))):
        advice = f"{verdict.recovery.advice} They answered: {text}"
        return Verdict(verdict.status, verdict.reason, verdict.recovery.model_copy(update={"advice": advice}))
    return verdict


def ask(session: Session, question: str) -> Steps[str | None]:
    item, is_new = yield from in_run(session, partial(_find_or_open, session.id, question))
    if is_new and (yield from _put(session, item)):
        item, _ = yield from in_run(session, partial(_find_or_open, session.id, question))
    return item.answer if item.status == "answered" else None


def _find_or_open(run_id: str, question: str, tx: Tx) -> tuple[ItemRecord, bool]:
    """An answer stands until it has been heard and the user has spoken again."""
    run, slot = tx.run(run_id), hashed(["question", question])
    for item in tx.items_in_slots(run_id, {slot: 1}):
        if item.status == "answered" and item.reported_in_turn is None:
            item.reported_in_turn = run.turn
            tx.save_item(item)
        if item.status == "waiting" or item.reported_in_turn == run.turn:
            return item, False
    return items.open_item(tx, ItemRecord(run_id, "question", question, slot=slot)), True


def _put(session: Session, question: ItemRecord) -> Steps[str | None]:
    """Put a new question to `Policy.ask`."""
    hook = session.policy_for(None).ask
    answer = (yield from _consult(session, hook, question.public())) if hook else None
    if not isinstance(answer, str) or not answer.strip():
        return None
    yield from in_run(session, lambda tx: items.answer_if_waiting(tx, question.id, answer))
    return answer


def _consult(session: Session, hook: Callable[..., Any], *args: Any) -> Steps[Any]:
    try:
        return (yield Invoke(partial(hook, *args), Scope(session, None, SCOPE.get()), is_async(hook)))
    except Exception as error:
        if passes_through(error, session.policy_for(None).passthrough):
            raise
        log("%s raised", getattr(hook, "__name__", "A hook"), error=error, known=_secrets(session))
        return error


def _secrets(session: Session) -> tuple[str, ...]:
    return secret_texts(context_secrets(session))


def _record(
    session: Session, gate: Gate, identity: str, name: str, shown: str, answer: Any, tx: Tx
) -> tuple[Verdict, ItemRecord | None]:
    run_id, known = session.id, _secrets(session)
    run = tx.run(run_id)
    reviews = tx.memo(run_id, f"gate {identity}") or {"changes": 0, "passed": False}
    if stored := tx.memo(run_id, name):
        status, reason = stored
    elif isinstance(answer, Verdict):
        status, reason = answer.status, mask(str(answer.reason), known)
        reviews["changes"] = 0 if status == "PASS" else reviews["changes"] + (status == "CHANGES_REQUESTED")
        if status == "CHANGES_REQUESTED" and reviews["changes"] > gate.revisions:
            status = "REPLAN_REQUIRED"
        tx.remember(run_id, {name: [status, reason]})
        run.note_news()
    else:
        said = f"raised {describe(answer)}" if isinstance(answer, Exception) else f"gave {brief(answer)}, no verdict"
        status, reason = "NOT_VERIFIABLE", mask(f"The auditor {said}.", known)
    reviews |= {"latest": [status, reason], "passed": reviews["passed"] or status == "PASS"}
    tx.remember(run_id, {f"gate {identity}": reviews})
    data = {"gate": gate.name, "version": str(gate.version), "artifact": shown, "status": status, "reason": reason}
    tx.emit(run_id, "review", None, data | {"stored": bool(stored)})

    about, item_id, question = f"review {gate.name}", None, None
    if status == "NOT_VERIFIABLE":
        item_id, question = recovery.ask(
            tx, run, None, about, f"The gate {gate.name!r} cannot check {shown}. {reason}", {}
        )
    else:
        items.close_questions(tx, run, lambda asked: asked["about"] == about)
    if status == "PASS":
        return Verdict(status, reason), None
    tier, advice = _NEXT[status]
    return Verdict(status, reason, Recovery(tier=tier, advice=f"{advice} {reason}".strip(), inbox_id=item_id)), question
