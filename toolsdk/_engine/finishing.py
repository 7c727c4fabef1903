"""The end of a call in a run: record its effect, count it, give it its recovery and trace it, in one transaction."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

from toolsdk._call.endings import Ending, Replayed, Sent
from toolsdk._call.run_calls import Identified, RunCall, WriteCall, in_call
from toolsdk._data.bulk import is_bulky
from toolsdk._data.copies import copied
from toolsdk._data.plain import plain, shorten
from toolsdk._drivers.steps import Compute, Given, Steps
from toolsdk._engine import loops, noise, paging, questions, receipts, recovery
from toolsdk._engine.advice import with_answer, with_note, with_uncounted_recovery
from toolsdk._engine.handing_back import carried_by, leave_for_the_model, longest_rendering
from toolsdk._engine.interruptions import note_undeclared
from toolsdk._engine.present import present
from toolsdk._errors import LedgerError
from toolsdk._guards.base import Note, RunView, SourceResult
from toolsdk._ledger import outputs, results
from toolsdk._ledger.records import EffectRecord, ItemRecord
from toolsdk._ledger.redaction import Masked
from toolsdk._ledger.transaction import Tx
from toolsdk._permission import approval, spending
from toolsdk._results.variants import (
    AnyResult,
    Error,
    Found,
    LowConfidence,
    changed,
    data_of,
    fitted,
    marked,
    marks,
    masked_content,
    words_of,
)
from toolsdk._writes import closing, history
from toolsdk._writes.closing import Closing


class _Prepared(NamedTuple):
    """All that takes time in proportion to the value, done before the transaction so that it stays short."""

    ending: Ending
    """With its result as the model will see it."""
    closing: Closing | None
    stored: dict[str, Any]
    stored_as: str
    """The name under which `run.last` finds what is stored."""
    content: dict[str, Any]
    """Masked, and not cut."""
    shown: dict[str, Any]
    """The same, cut for the trace."""
    whole: paging.WholeText | None
    notes: list[Note]
    digests: noise.Digests | None


def finish(call: RunCall, ending: Ending) -> Steps[AnyResult]:
    progress = call.progress
    progress.replayed = ending.effect_id if isinstance(ending, Replayed) else None
    prepared: _Prepared = yield Compute(partial(_prepare, call), ending, partial(_detached, call))
    try:
        result, question, progress.answers = yield from in_call(call, "write", _record, prepared)
    except LedgerError as error:
        call.log("A call of %s could not be recorded: %s", call.spec.name, error)
        if (owed := prepared.closing) is not None:
            call.session.ledger.later(owed.in_brief(), partial(_record_after_outage, call, prepared, owed))
            owed.claim.recorded = True
        return with_uncounted_recovery(call, marked(prepared.ending.result, handle=""))
    if prepared.closing is not None:
        prepared.closing.claim.recorded = True
    if question is not None and (told := (yield from questions.put(call, question))):
        result = with_answer(result, told.text, instead=told.is_acted_on)
    if progress.effect_id or progress.answers:
        yield Given(None)  # If the caller was cancelled meanwhile, the outcome must not count as reported.
    return result


def _detached(call: RunCall, ending: Ending) -> Ending | None:
    """A large value is read from a copy, since other tasks may change it. A `view` function keeps to its thread."""
    result = ending.result
    if not isinstance(result, Found) or callable(call.spec.view) or not is_bulky(data_of(result)):
        return None
    result = marked(result, data=(copied(data_of(result), {}),))
    if isinstance(ending, Sent):  # That is what is stored if the call is cancelled meanwhile.
        ending.under.claim.result = result
    return ending._replace(result=result)


def _prepare(call: RunCall, ending: Ending) -> _Prepared:
    if not isinstance(ending, Sent):
        return _presented(call, ending, None)
    result, claim = ending.result, ending.under.claim
    closed = closing.after_result(ending.under.call, claim, result, reported=call.caller.kind != "resume")
    if claim.doubted and not isinstance(result, Found) and not claim.write.repeatable:
        result = Error("outcome_unknown", words_of(result))
    return _presented(call, ending._replace(result=result), closed)


def _presented(call: RunCall, ending: Ending, closed: Closing | None) -> _Prepared:
    result, note = present(call, ending.result), call.progress.edit_note
    result = with_note(result, note) if note and note not in words_of(result) else result
    content = masked_content(result, call.sensitive)
    if whole := paging.whole_text(call, content, longest_rendering(call)):
        result = marked(result, handle=whole.handle)
    shown = {name: value for name, value in fitted(result, content).items() if name != "meaning"}
    ending = ending if result is ending.result else ending._replace(result=result)
    stored, notes = results.store_masked(result, call.sensitive), _guards_notes(call, result)
    digests = loops.digests_of(call, stored)
    name = outputs.name_of_result(call.spec.name, call.arguments.own)
    return _Prepared(ending, closed, stored, name, content, shown, whole, notes, digests)


def _guards_notes(call: RunCall, result: AnyResult) -> list[Note]:
    watchers, is_tie = call.session.watchers.get(call.spec.name), marks(result).tie
    if not watchers or not (isinstance(result, Found) or (isinstance(result, LowConfidence) and is_tie)):
        return []
    read_value = cache(partial(plain, data_of(result), call.secrets))
    source = SourceResult(call.arguments.values, read_value, not isinstance(result, Found))
    return [note for guard in watchers if (note := guard.note(source))]


def _record(tx: Tx, call: RunCall, prepared: _Prepared) -> tuple[AnyResult, ItemRecord | None, list[str]]:
    """Gives the result, the question that it opened, and the answers that it carries."""
    run = tx.run(call.session.id, with_memo=loops.window_memo(call))
    ending, effect = prepared.ending, None
    if prepared.closing is not None:
        effect = prepared.closing(tx)
        if effect is not None and effect.item_id is not None and not isinstance(ending.result, Found):
            prepared = _presented(call, ending._replace(result=history.outcome_unknown(effect)), prepared.closing)
    elif isinstance(ending, Replayed):
        effect = _report(tx, call, ending.effect_id)
    _give_back(tx, call, prepared.ending, effect)
    note_undeclared(tx, call)

    counted = recovery.count(tx, call, prepared.ending, prepared.digests)
    result = prepared.ending.result
    result = result if counted.recovery is result.recovery else changed(result, recovery=counted.recovery)
    if call.caller.kind == "resume":
        leave_for_the_model(tx, call, prepared.ending, prepared.stored, prepared.content, effect)
    answers = carried_by(call, result, run, effect) if run.answers or run.news else []
    result = with_answer(result, " ".join(answers)) if answers else result
    _remember(tx, call, prepared, effect, counted)
    _trace(tx, call, prepared, result)
    return result, counted.question, answers


def _record_after_outage(call: RunCall, prepared: _Prepared, closed: Closing, tx: Tx) -> None:
    """What guards and the trace need of a write that ended while the ledger was away."""
    _remember(tx, call, prepared, closed(tx), recovery.Counted(None))
    _trace(tx, call, prepared, prepared.ending.result)


def _report(tx: Tx, call: RunCall, effect_id: str) -> EffectRecord | None:
    """Note that a caller has been given an earlier outcome. A resume is no caller: the model has still to be told."""
    effect = tx.effect(effect_id)
    if effect is not None and call.caller.kind != "resume":
        history.note_delivery(tx, call, effect.id)
        if (effect.awaited or not effect.reported) and effect.run_id == call.session.id:
            effect.mark = effect.mark if effect.reported else tx.run(call.session.id).mark
            effect.reported, effect.awaited, effect.reported_at = True, False, tx.now
            tx.save_effect(effect)
    return effect


def _give_back(tx: Tx, call: RunCall, ending: Ending, effect: EffectRecord | None) -> None:
    """Return the cost that a call has not used, and put right an approval that it has spent or has no use for."""
    result, progress = ending.result, call.progress
    if isinstance(result, Error) and not (result.maybe_applied and progress.ran):
        spending.give_back(tx, call)
    if isinstance(call, Identified) and (why := _why_no_approval_is_needed(call, ending)):
        approval.withdraw(tx, call, why)
    met_outage = isinstance(result, Error) and result.retryable
    if met_outage and effect and effect.state == "failed" and isinstance(ending, Sent) and call.caller.kind == "resume":
        approval.give_back(tx, ending.under, effect)


def _why_no_approval_is_needed(call: Identified, ending: Ending) -> str | None:
    is_refused = isinstance(ending.result, Error) and ending.result.code in ("denied", "conflict")
    if is_refused and not (call.progress.ran or call.session.dry_run):
        return "The call was refused."
    if isinstance(ending, Replayed) and (call.caller.kind == "resume" or call.identity.key_slot):
        return "The effect has already happened."
    return None


def _remember(
    tx: Tx, call: RunCall, prepared: _Prepared, effect: EffectRecord | None, counted: recovery.Counted
) -> None:
    for note in prepared.notes:
        note(RunView(tx, call.session.id), effect.id if effect else None)
    if call.is_known:
        last = prepared.stored | {"recovery": counted.recovery and vars(counted.recovery)}
        outputs.keep_result(tx, call.session.id, call.spec.name, prepared.stored_as, last)
    if isinstance(call, WriteCall) and not call.session.dry_run:
        receipts.note_if_not_sent(tx, call, prepared.ending, effect)
    if prepared.whole is not None:
        outputs.keep_text(tx, call.session.id, *prepared.whole)


def _trace(tx: Tx, call: RunCall, prepared: _Prepared, result: AnyResult) -> None:
    origin, advice, call_id = marks(result).origin, result.recovery, call.caller.call_id
    optional = {
        "call_id": call_id and shorten(call_id, 200),
        "recovery": advice and {name: value for name, value in vars(advice).items() if value},
        "reply_rule": origin and origin.rule,
        "loop": call.progress.loop,
        "tie": marks(result).tie,
        "nested": call.is_nested,
        "resumed": call.caller.kind == "resume",
        "dry_run": call.session.dry_run,
        "guard": getattr(prepared.ending, "guard", None),
        "cause": getattr(prepared.ending, "cause", None),
    }
    fields = {
        "call": call.ref,
        "args": call.shown,
        "effect": call.spec.effect and call.spec.effect.label,
        "result": Masked(prepared.shown),
        "attempts": call.progress.attempt if call.progress.ran else 0,
        "seconds": round(max(call.clock.now() - call.began, 0.0), 6),
    }
    tx.emit(call.session.id, "call", call.spec.name, fields | {name: each for name, each in optional.items() if each})
