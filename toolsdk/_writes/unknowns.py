"""What a later call can do about an effect whose outcome is unknown: send it again, or ask `verify`."""

from __future__ import annotations

import math

from toolsdk._call.calls import Quote
from toolsdk._call.endings import Claimed, Refused, Replayed
from toolsdk._call.identity import same
from toolsdk._call.run_calls import WriteCall, in_call
from toolsdk._call.storing import restore, stored_arguments
from toolsdk._declare.side_effects import Write
from toolsdk._drivers.steps import Sleep, Steps
from toolsdk._ledger import effects, halts, results
from toolsdk._ledger.records import EffectRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import AnyResult, Error, Found, Recovery, changed
from toolsdk._writes import claims, history
from toolsdk._writes.history import Earlier, New
from toolsdk._writes.verifying import did_not_happen, verify

RESEND_WINDOW = 23 * 3600.0  # Services commonly keep an idempotency key for 24 hours.


def may_resend(call: WriteCall, effect: EffectRecord, now: float) -> bool:
    return effect.run_id == call.session.id and _is_safe_to_resend(call.write, effect, now)


def can_be_settled(write: Write, effect: EffectRecord, now: float) -> bool:
    """Without a model's call, and so from its stored arguments."""
    return not effect.arguments["lost"] and (write.verify is not None or _is_safe_to_resend(write, effect, now))


def claim_resend(call: WriteCall, past: Earlier) -> Steps[Claimed | Refused | Replayed | New]:
    """`New` means that it has meanwhile been shown not to have happened."""
    if (first := _as_first_sent(call, past.effect)) is None:
        return Refused(history.outcome_unknown(past.effect))
    return (yield from in_call(first, "durable", _claim_resend, past))


def settle(call: WriteCall, past: Earlier) -> Steps[Refused | Replayed | None]:
    """None means that it is no longer unknown, so the call may go on to its claim, where all is decided again."""
    effect, hook, unsettled = past.effect, call.write.verify, past.unsettled
    unknown = history.outcome_unknown(effect)
    if hook is None or effect.state != "unknown" or (first := _as_first_sent(call, effect)) is None:
        return Refused(unknown)
    answer = yield from verify(first, hook)
    # The wait after a crash begins only when a caller finds the process gone, so that caller sits it out.
    if did_not_happen(answer) and effect.crashed and unsettled and unsettled <= call.policy.max_wait:
        yield Sleep(call.clock, unsettled)
        answer, unsettled = (yield from verify(first, hook)), 0
    # The wait must have been over before the question was put, or the request could have landed since.
    if isinstance(answer, Found) or (did_not_happen(answer) and unsettled == 0):
        return (yield from in_call(call, "durable", _believe, effect, answer))
    return Refused(_too_early_to_tell(effect, unsettled) if did_not_happen(answer) and unsettled else unknown)


def _too_early_to_tell(effect: EffectRecord, seconds: float) -> Error:
    """`verify` found nothing, but the request could still land. Only the same call again will have it look again."""
    advice = f"In {math.ceil(seconds)} seconds, make the same call to find out."
    recovery = Recovery(tier="ask_human", advice=advice, inbox_id=effect.item_id)
    return changed(history.outcome_unknown(effect), retry_after=seconds, recovery=recovery)


def _is_safe_to_resend(write: Write, effect: EffectRecord, now: float) -> bool:
    is_in_time = now - effect.first_claimed < RESEND_WINDOW
    return write.idempotent and effect.state == "unknown" and effect.may_resend and is_in_time and not effect.called_off


def _as_first_sent(call: WriteCall, effect: EffectRecord) -> WriteCall | None:
    """The call with the arguments and the preview that the effect had: a default or an approver may have changed one.

    None if an approver has, and they cannot be restored.
    """
    arguments = call.arguments._replace(originals={})
    if stored_arguments(call)["validated"] != effect.arguments["validated"]:
        restored = restore(call, effect)
        if isinstance(restored, Error) and not same(effect.fingerprint, call.identity):
            return None
        arguments = arguments if isinstance(restored, Error) else restored
    quote = Quote(call.spec.preview_returns.restore(effect.preview))
    return call.but(arguments=arguments, key=effect.id, quote=quote)


def _claim_resend(tx: Tx, call: WriteCall, before: Earlier) -> Claimed | Refused | Replayed | New:
    past = history.recall(tx, call, before)
    if isinstance(past, New):
        return past
    is_halted = halts.on(call.spec.name, halts.standing(tx))
    if is_halted or past.key != before.key or not may_resend(call, past.effect, tx.now):
        return history.answer(tx, call, past)
    return Claimed(call, claims.take(tx, call, past.effect, "resend"))


def _believe(tx: Tx, call: WriteCall, asked_about: EffectRecord, answer: AnyResult) -> Refused | Replayed | None:
    effect = tx.effect(asked_about.id)
    if effect is None or effect.state != "unknown":
        return None
    if isinstance(answer, Found):
        effect.result, effect.reported = results.store(answer, call.secrets), False
        effects.move(tx, effect, "succeed", call=call.ref, by="verify")
        replay = history.answer(tx, call, Earlier("replay", effect))
        return replay._replace(result=changed(answer, replayed=True, recovery=None))
    if effect.claim == asked_about.claim:
        effect.reported, effect.is_owed = True, call.caller.effect is not None
        effects.move(tx, effect, "refute", call=call.ref, by="verify")
    return None
