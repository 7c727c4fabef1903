"""Send a claimed write, and settle one whose outcome is unknown."""

from __future__ import annotations

from functools import partial
from typing import Any

from toolsdk._call.before import arguments, claims, history
from toolsdk._call.before.history import Past
from toolsdk._call.during.attempts import retry, run_body, run_hook
from toolsdk._call.state import CallState
from toolsdk._call.steps import Sleep, Steps, in_call
from toolsdk._data.frozen import freeze_returned
from toolsdk._data.plain import brief
from toolsdk._data.secrets import mask
from toolsdk._ledger import effects, results
from toolsdk._ledger.records import EffectRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import VARIANTS, AnyResult, Empty, Error, Found, changed, marks

RESEND_WINDOW = 23 * 3600.0  # Services commonly keep an idempotency key for 24 hours.


def send(call: CallState) -> Steps[AnyResult]:
    """Run the body under its claim. It runs again only if it is known not to have applied, or is idempotent."""
    write, claim = call.spec.write, call.claim
    assert write is not None and claim is not None

    result: AnyResult

    def once() -> Steps[AnyResult]:
        nonlocal result
        result = yield from run_body(call)
        if not isinstance(result, Found) and claims.may_have_applied(result):
            claims.doubt(call)
        # A signal just now must not make a success, or a refusal that nobody vouches for, count as not sent.
        call.in_body = isinstance(result, Found) or marks(result).unproven
        if claim.doubted and not isinstance(result, Found) and (write.idempotent or write.verify):
            yield from claims.confirm(call)  # Other calls must know of the doubt while this one tries to end it.
        result = result if write.idempotent else (yield from _confirm(call, result))
        return result

    def again() -> Steps[AnyResult]:
        return (yield from once()) if (yield from claims.confirm(call)) else changed(result, retryable=False)

    result = yield from retry(call, (yield from once()), again, safe_to_repeat=write.idempotent)
    claim.result = (yield from _confirm(call, result)) if write.idempotent else result
    return claim.result


def may_resend(tx: Tx, call: CallState, effect: EffectRecord) -> bool:
    assert call.spec.write is not None
    return (
        call.spec.write.idempotent
        and effect.state == "unknown"
        and effect.may_resend
        and not effect.called_off
        and effect.run_id == call.run.id
        and tx.now - effect.first_claimed < RESEND_WINDOW
    )


def as_first_sent(call: CallState, effect: EffectRecord) -> CallState:
    """The call with the arguments and the preview that the effect had: a default may have given another value."""
    assert call.identity is not None
    first = call.acting_as("body")
    first.preview = call.spec.preview_returns.restore(effect.preview)
    if arguments.stored(call)["validated"] != effect.arguments["validated"]:
        arguments.restore(first, effect.arguments, effect.fingerprint)  # If it cannot, this call's own will do.
    return first


def settle(call: CallState, past: Past) -> Steps[AnyResult | None]:
    """Ask `verify` about an unknown effect. None means that it did not happen, so the call may go on."""
    effect, write = past.effect, call.spec.write
    assert effect is not None and write is not None
    if write.verify is None or effect.state != "unknown":
        return history.outcome_unknown(effect)
    answer = yield from _verify(as_first_sent(call, effect))
    unsettled = past.unsettled
    # The wait after a crash begins only when a caller finds the process gone, so that caller sits it out.
    if _did_not_happen(answer) and effect.crashed and unsettled and unsettled <= call.policy.max_wait:
        yield Sleep(call.clock, unsettled)
        answer, unsettled = (yield from _verify(as_first_sent(call, effect))), 0
    # The wait must have been over before the question was put, or the request could have landed since.
    if isinstance(answer, Found) or (_did_not_happen(answer) and unsettled == 0):
        return (yield from in_call(call, partial(_believe, effect, answer), "durable"))
    unknown = history.outcome_unknown(effect)
    return changed(unknown, retry_after=unsettled) if _did_not_happen(answer) else unknown


def _believe(asked_about: EffectRecord, answer: AnyResult, tx: Tx, call: CallState) -> AnyResult | None:
    effect = tx.effect(asked_about.id)
    if effect is not None and effect.state == "unknown" and isinstance(answer, Found):
        effect.result, effect.reported = results.store(answer, arguments.secrets(call)), False
        effects.move(tx, effect, "succeed", call=call.ref, by="verify")
        replay = history.answer(tx, call, Past("replay", effect))
        return changed(answer, replayed=True, recovery=None) if isinstance(replay, Found | Error) else replay
    if effect is not None and effect.state == "unknown" and effect.claim == asked_about.claim:
        effect.reported = True
        effects.move(tx, effect, "refute", call=call.ref, by="verify")
    return None


def _confirm(call: CallState, result: AnyResult) -> Steps[AnyResult]:
    write, claim = call.spec.write, call.claim
    assert write is not None and claim is not None
    if isinstance(result, Found) or not claim.doubted or write.verify is None or write.repeatable:
        return result
    answer = yield from _verify(call)
    if isinstance(answer, Found):
        return changed(answer, recovery=None)
    if isinstance(answer, Error) and isinstance(result, Error):
        return changed(result, message=f"{result.message.rstrip('.')}. Checking it failed too: {answer.message}")
    if _did_not_happen(answer) and write.settle == 0 and call.has_exited and call.resends is None:
        claim.doubted = False
        failure = result if isinstance(result, Error) else Error("rejected", f"The tool answered {brief(result)}.")
        return changed(failure, maybe_applied=False, message=f"{failure.message} A check shows that it did not happen.")
    return result


def _verify(call: CallState) -> Steps[AnyResult]:
    assert call.spec.write is not None and call.spec.write.verify is not None
    answer = yield from run_hook(call.acting_as("verify"), call.spec.write.verify, _read_verdict)
    said = "happened" if isinstance(answer, Found) else "did not happen" if _did_not_happen(answer) else "unknown"
    detail = mask(getattr(answer, "message", None) or getattr(answer, "reason", ""), arguments.sensitive(call))
    call.notes.append(("verify", {"effect": call.key, "answer": said, "detail": detail}))
    if isinstance(answer, Found) and not call.spec.returns.fits(answer.value, strict=True):
        typed = call.spec.returns.restore(freeze_returned(answer.value))  # As a replay will give it.
        answer = changed(answer, value=typed) if call.spec.returns.fits(typed, strict=True) else answer
    return changed(answer, message=detail) if isinstance(answer, Error) else answer


def _read_verdict(raw: Any, *_: object) -> AnyResult:
    """No bare value is taken for a yes: `False` and `{"charged": false}` are values too."""
    if isinstance(raw, VARIANTS):
        return raw
    return Error("invalid_output", f"`verify` must return Found(value) or Empty(reason), not {type(raw).__name__}.")


def _did_not_happen(answer: AnyResult) -> bool:
    return isinstance(answer, Empty) and answer.conclusive
