"""Have an artifact reviewed by a gate's auditor."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any, get_args

from toolsdk._attempts.hooks import consult
from toolsdk._call.session import Session, in_run
from toolsdk._checks import require
from toolsdk._data.describe import describe
from toolsdk._data.plain import brief, plain
from toolsdk._data.secrets import mask
from toolsdk._drivers.steps import Steps
from toolsdk._engine import questions
from toolsdk._guards.gates import Gate, Status, Verdict, gate_id
from toolsdk._ledger import items, memos
from toolsdk._ledger.records import ItemRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._results.codes import Tier
from toolsdk._results.variants import Recovery

_NEXT: dict[Status, tuple[Tier, str]] = {
    "CHANGES_REQUESTED": ("retry_step", "Revise it as the review asks, and have it reviewed again."),
    "REPLAN_REQUIRED": ("replan", "Revising it will not be enough. Make a new plan."),
    "NOT_VERIFIABLE": ("ask_human", "It cannot be checked, so do not build on it. A person has been asked."),
}


def review(session: Session, gate: Gate, artifact: Any) -> Steps[Verdict]:
    require(isinstance(gate, Gate), f"`review` takes the Gate itself, not {gate!r}.")
    # The auditor gets copies, so that it cannot change the work, and nobody can change it under the auditor.
    artifact, criteria, identity = copy.deepcopy(artifact), copy.deepcopy(gate.criteria), gate_id(gate)
    name = memos.verdict(identity, artifact)
    shown = brief(plain(artifact, session.secrets), 500)
    answer: Any = None
    if (yield from in_run(session, lambda tx: tx.memo(session.id, name), "read")) is None:
        answer = yield from consult(session, gate.auditor, artifact, criteria)
        if isinstance(answer, str) and answer in get_args(Status):
            answer = Verdict(answer)  # type: ignore[arg-type]
    verdict, question = yield from in_run(session, partial(_record, session, gate, identity, name, shown, answer))
    if question is not None and verdict.recovery and (told := (yield from questions.put(session, question))):
        advice = f"{verdict.recovery.advice} {told.text}"
        return Verdict(verdict.status, verdict.reason, verdict.recovery.model_copy(update={"advice": advice}))
    return verdict


def _record(
    session: Session, gate: Gate, identity: str, name: str, shown: str, answer: Any, tx: Tx
) -> tuple[Verdict, ItemRecord | None]:
    run_id, known = session.id, tx.secrets
    run = tx.run(run_id)
    reviews = tx.memo(run_id, memos.reviews(identity)) or {"changes": 0, "passed": False}
    if stored := tx.memo(run_id, name):
        status, reason = stored
    elif isinstance(answer, Verdict):
        status, reason = answer.status, mask(str(answer.reason), known)
        reviews["changes"] = 0 if status == "PASS" else reviews["changes"] + (status == "CHANGES_REQUESTED")
        if status == "CHANGES_REQUESTED" and reviews["changes"] > gate.revisions:
            status = "REPLAN_REQUIRED"
        tx.remember(run_id, {name: [status, reason]})
        tx.note_progress(run_id)
    else:
        said = f"raised {describe(answer)}" if isinstance(answer, Exception) else f"gave {brief(answer)}, no verdict"
        status, reason = "NOT_VERIFIABLE", mask(f"The auditor {said}.", known)
    reviews |= {"latest": [status, reason], "passed": reviews["passed"] or status == "PASS"}
    tx.remember(run_id, {memos.reviews(identity): reviews})
    data = {"gate": gate.name, "version": str(gate.version), "artifact": shown, "status": status, "reason": reason}
    tx.emit(run_id, "review", None, data | {"stored": bool(stored)})

    about, item_id, question = f"review {gate.name}", None, None
    if status == "NOT_VERIFIABLE":
        text = f"The gate {gate.name!r} cannot check {shown}. {reason}"
        item_id, question = questions.open_once(tx, run, None, about, text, {}, None)
    else:
        items.close_questions(tx, run, lambda asked: asked["about"] == about)
    if status == "PASS":
        return Verdict(status, reason), None
    tier, advice = _NEXT[status]
    return Verdict(status, reason, Recovery(tier=tier, advice=f"{advice} {reason}".strip(), inbox_id=item_id)), question
