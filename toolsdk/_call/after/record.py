"""The end of a call in a run: record its effect, count it, give it its recovery and trace it, in one transaction."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from toolsdk._call.after import loops, recovery
from toolsdk._call.after.present import present
from toolsdk._call.before import approval, arguments, claims, history, sightings
from toolsdk._call.during.attempts import consult
from toolsdk._call.state import CallState
from toolsdk._call.steps import Step, Steps, in_call, in_run
from toolsdk._classify.exceptions import describe
from toolsdk._classify.signals import code_of_signal
from toolsdk._data.log import log
from toolsdk._data.plain import shorten
from toolsdk._data.secrets import mask
from toolsdk._errors import LedgerError
from toolsdk._ledger import effects, items, results
from toolsdk._ledger.records import EffectRecord, ItemRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._results.codes import CODES
from toolsdk._results.variants import (
    AnyResult,
    Empty,
    Error,
    Found,
    LowConfidence,
    Recovery,
    changed,
    data_of,
    document,
    marks,
    noted,
)


class _Prepared(NamedTuple):
    """All that takes time in proportion to the value, done before the transaction so that it stays short."""

    result: AnyResult
    stored: dict[str, Any]
    shown: Any
    values: dict[str, str | None]


def conclude(call: CallState, result: AnyResult) -> Steps[AnyResult]:
    ending = claims.ending(call, result, reported=not call.resumed) if call.claim else None
    if call.claim and call.claim.doubted and not isinstance(result, Found) and not _is_repeatable(call):
        result = Error("outcome_unknown", f"It is not known whether {call.spec.name} happened. {result}")
    prepared = _prepare(call, result)
    try:
        result, question, call.answers = yield from in_call(call, partial(_record, prepared, ending))
    except LedgerError as error:
        log("A call of %s could not be recorded: %s", call.spec.name, error)
        if ending is not None and call.claim is not None:
            call.run.ledger.later(ending.in_brief(), partial(_record_late, prepared, ending))
            call.claim.recorded = True
        return without_ledger(call, prepared.result)
    if call.claim is not None:
        call.claim.recorded = True
    if question is not None and call.policy.ask is not None:
        result = yield from _pass_on_answer(call, result, question)
    if call.claim or call.delivers or call.answers:
        yield Step()  # If the caller was cancelled meanwhile, the outcome must not count as heard.
    return result


def without_ledger(call: CallState, result: AnyResult) -> AnyResult:
    advice = None if type(result) is Found else recovery.uncounted(call, result)
    return result if advice is result.recovery else changed(result, recovery=advice)


def interruption(call: CallState, signal: BaseException) -> Callable[[Tx], object]:
    """The ledger operation for a call that ends in a cancellation or another signal, with no result."""
    claim, ending = call.claim, None
    if claim is not None and not claim.recorded:
        # `errors=` can vouch that a framework's signal comes before the effect, if it names the signal's class.
        code = code_of_signal(signal, call.spec.errors)
        if call.in_body and (code is None or CODES[code].maybe_applied or signal is not call.raised):
            claims.doubt(call)
        cut_short = Error("internal", f"It was interrupted by {describe(signal)}", maybe_applied=claim.doubted)
        result = cut_short if claim.result is None else claim.result
        ending = claims.ending(call, result, reported=not isinstance(result, Found), returned=False)
    effect_id = claim.effect_id if claim is not None and claim.recorded else None if claim else call.delivers
    data = {"call": call.ref, "args": call.shown, "by": type(signal).__name__}

    def record(tx: Tx) -> None:
        if ending is not None:
            ending(tx)
        elif effect_id and (effect := tx.effect(effect_id)) and effect.state == "done" and effect.run_id == call.run.id:
            effect.reported = False
            tx.run(call.run.id).moves += 1
            tx.save_effect(effect)
        tx.run(call.run.id).answers[:0] = call.answers
        _note_undeclared(tx, call)
        if call.reserved and not call.ran:
            effects.spend(tx.run(call.run.id), -call.cost)
        tx.emit(call.run.id, "interrupted", call.spec.name, data)

    return record


def eventually(call: CallState, work: Callable[[Tx], object], signal: BaseException | None = None) -> Steps[None]:
    """Record now if that can be done, and else before this process next uses the ledger."""
    recorded = False
    try:
        if not isinstance(signal, GeneratorExit):  # A generator that is being closed may not yield.
            yield from in_call(call, lambda tx, _: work(tx), "durable")
            recorded = True
    except LedgerError as error:
        log("The end of a call of %s could not be recorded yet: %s", call.spec.name, error)
    finally:
        if not recorded:
            call.run.ledger.later(work)


def _is_repeatable(call: CallState) -> bool:
    return call.spec.write is not None and call.spec.write.repeatable


def _prepare(call: CallState, result: AnyResult) -> _Prepared:
    result, secrets = present(call, result), arguments.secrets(call)
    value = data_of(result) if isinstance(result, Found | LowConfidence) else None
    values = sightings.gather(call, value, secrets) if isinstance(result, Found) or marks(result).tie else {}
    return _Prepared(result, results.store_masked(result, arguments.sensitive(call)), _shown(call, result), values)


def _shown(call: CallState, result: AnyResult) -> Any:
    data = document(result)
    data.pop("recovery", None)
    data.pop("meaning", None)
    return mask(data, arguments.sensitive(call))


def _record(
    prepared: _Prepared, ending: claims.Ending | None, tx: Tx, call: CallState
) -> tuple[AnyResult, ItemRecord | None, list[str]]:
    """Gives the result, the question that it opened, and the answers that it carries."""
    run, result, question = tx.run(call.run.id), prepared.result, None
    effect = ending(tx) if ending is not None else _deliver(tx, call)
    if ending is not None and effect is not None and effect.item_id is not None and not isinstance(result, Found):
        result = present(call, history.outcome_unknown(effect))
        prepared = _prepare(call, result)
    if call.reserved and isinstance(result, Error) and not (result.maybe_applied and call.ran):
        effects.spend(run, -call.cost)
    if call.identity is not None and (call.resumed or call.identity.key_slot or call.was_asked_about):
        _drop_needless_approval(tx, call, result)
    if call.resumed and ending and effect and effect.state == "failed" and getattr(result, "retryable", False):
        approval.give_back(tx, call, effect)
    _note_undeclared(tx, call)

    loop = None
    if call.is_nested or recovery.is_waiting(call, result) or not (call.counted or run.stopped):
        if call.resends and call.ran and not call.is_nested:  # It waits for a person, but it did send something.
            loops.observe(tx, call, result, None)
        else:
            run.calls -= call.admitted
        advice = recovery.uncounted(call, result)
        question = _unasked_outcome(tx, call, result)
    else:
        if call.counted:
            loop = loops.observe(tx, call, result, prepared.stored.get("value"))
        advice, question = recovery.recover(tx, call, result, loop, call.shown)
    result = result if advice is result.recovery else changed(result, recovery=advice)
    answers = [] if call.is_nested or call.resumed else run.answers
    if answers:
        result, run.answers = _with_answer(result, " ".join(answers)), []
    _remember(tx, call, prepared, effect, advice)
    tx.emit(run.id, "call", call.spec.name, _event(call, prepared, result, loop))
    return result, question, answers


def _record_late(prepared: _Prepared, ending: claims.Ending, tx: Tx) -> None:
    """What guards and the trace need of a write that ended while the ledger was away."""
    call = ending.call
    _remember(tx, call, prepared, ending(tx), None)
    tx.emit(call.run.id, "call", call.spec.name, _event(call, prepared, prepared.result, None))


def _remember(
    tx: Tx, call: CallState, prepared: _Prepared, effect: EffectRecord | None, advice: Recovery | None
) -> None:
    run, is_found = tx.run(call.run.id), isinstance(prepared.result, Found)
    sightings.record_values(tx, run, prepared.values, tied=not is_found)
    if is_found:
        sightings.record_success(tx, call, effect.id if effect else None)
    if call.is_known:
        tx.remember(run.id, {f"last {call.spec.name}": prepared.stored | {"recovery": advice and vars(advice)}})


def _note_undeclared(tx: Tx, call: CallState) -> None:
    """A tool with no effect may have undone any earlier write, so none of those is simply replayed after it."""
    if call.ran and call.spec.effect is None:
        run = tx.run(call.run.id)
        run.writes, run.moves = run.writes + 1, run.moves + 1
        run.undeclared = sorted({*run.undeclared, call.spec.name})


def _unasked_outcome(tx: Tx, call: CallState, result: AnyResult) -> ItemRecord | None:
    """The item of an unknown outcome, the first time that a call meets it. After a crash, that is a later call."""
    is_unknown = isinstance(result, Error) and result.code == "outcome_unknown"
    item_id = result.recovery.inbox_id if is_unknown and result.recovery and call.policy.ask else None
    return tx.item(item_id) if item_id and tx.is_first_time(call.run.id, f"put {item_id}") else None


def _deliver(tx: Tx, call: CallState) -> EffectRecord | None:
    effect = tx.effect(call.delivers) if call.delivers else None
    if effect is not None and not call.resumed:
        history.note_delivery(tx, call, effect.id)
        if (effect.awaited or not effect.reported) and effect.run_id == call.run.id:
            effect.mark = effect.mark if effect.reported else tx.run(call.run.id).mark
            effect.reported, effect.awaited, effect.reported_at = True, False, tx.now
            tx.save_effect(effect)
    return effect


def _drop_needless_approval(tx: Tx, call: CallState, result: AnyResult) -> None:
    assert call.identity is not None
    if isinstance(result, Error) and result.code in ("denied", "conflict") and not call.run.dry_run and not call.ran:
        approval.withdraw(tx, call, "The call was refused.")
    elif call.delivers and (call.resumed or call.identity.key_slot):
        approval.withdraw(tx, call, "The effect has already happened.")


def _event(call: CallState, prepared: _Prepared, result: AnyResult, loop: loops.Loop | None) -> dict[str, Any]:
    origin, advice = marks(result).origin, result.recovery
    optional = {
        "call_id": call.call_id and shorten(call.call_id, 200),
        "recovery": advice and mask({name: value for name, value in vars(advice).items() if value}),
        "reply_rule": origin and origin.rule,
        "loop": loop and loop.kind,
        "tie": marks(result).tie,
        "nested": call.is_nested,
        "resumed": call.resumed,
        "dry_run": call.run.dry_run,
    }
    return {
        "call": call.ref,
        "args": call.shown,
        "effect": call.spec.effect and call.spec.effect.label,
        "result": prepared.shown,
        "attempts": call.attempt if call.ran else 0,
        "seconds": round(max(call.clock.now() - call.began, 0.0), 6),
        **{name: value for name, value in optional.items() if value},
        **(call.evidence or {}),
    }


def _pass_on_answer(call: CallState, result: AnyResult, question: ItemRecord) -> Steps[AnyResult]:
    assert call.policy.ask is not None
    answer = yield from consult(call, call.policy.ask, question.public())
    if not isinstance(answer, str) or not answer.strip():
        return result
    try:
        yield from in_run(call.run, lambda tx: items.answer_if_waiting(tx, question.id, answer))
    except LedgerError as error:
        log("An answer could not be recorded: %s", error)
    return _with_answer(result, f"A person answered: {answer}")


def _with_answer(result: AnyResult, answer: str) -> AnyResult:
    if result.recovery is None:
        if isinstance(result, Empty):
            return changed(result, reason=f"{result.reason.rstrip('.')}. {answer}")
        return noted(result, answer) if isinstance(result, Found) else result
    advice = f"{result.recovery.advice.removesuffix(' A person has been asked.')} {answer}"
    return changed(result, recovery=result.recovery.model_copy(update={"advice": advice}))
