"""Undo a run's writes, newest first. Each undo is claimed and recorded like a write."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any, final

from toolsdk._call.after.record import eventually
from toolsdk._call.before import arguments, claims
from toolsdk._call.before.placement import refuse_nested_write
from toolsdk._call.during.attempts import attempt, retry
from toolsdk._call.state import SCOPE, CallState, Session
from toolsdk._call.steps import Sleep, Steps, in_call, in_run
from toolsdk._classify.exceptions import describe
from toolsdk._classify.returns import from_hook
from toolsdk._data.digest import hashed
from toolsdk._data.frozen import thaw
from toolsdk._data.secrets import mask
from toolsdk._declare.checks import is_async
from toolsdk._errors import LedgerError, UsageError
from toolsdk._ledger import effects, items, results
from toolsdk._ledger.records import EffectRecord
from toolsdk._ledger.states import OPEN_APPROVAL, STANDING
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import AnyResult, Error, Found, marks

_WHY_NOT = {
    "running": "It is still running.",
    "unknown": "It is not known whether it happened.",
    "unconfirmed": "It is not known whether it happened.",
    "undoing": "Another rollback is undoing it.",
    "undo_unknown": "It is not known whether its undo happened.",
}
_BUSY = ("failed", "The undo of this write, or of a later one, is still running.")


@final
@dataclass(frozen=True)
class EffectInfo:
    """A write of a run. `key` is its `Call.key`, and `reason` says why it is not undone or not certain."""

    tool: str
    args: dict[str, Any]
    key: str
    reason: str = ""


@final
@dataclass(frozen=True)
class Rollback:
    """What a rollback did. Each list is newest first, and no write is in two."""

    undone: list[EffectInfo] = field(default_factory=list)
    failed: list[EffectInfo] = field(default_factory=list)
    """The undo failed, or its outcome is unknown."""
    remaining: list[EffectInfo] = field(default_factory=list)
    """It has no undo, it is unknown, or another run relies on it."""


def info(effect: EffectRecord, reason: str | None = None) -> EffectInfo:
    reason = _WHY_NOT.get(effect.state, "") if reason is None else reason
    return EffectInfo(effect.tool, mask(thaw(effect.arguments["validated"])), effect.id, reason)


def roll_back(session: Session, keep: Collection[str]) -> Steps[Rollback]:
    if session.dry_run:
        raise UsageError("A dry run changes nothing, and a rollback would. Open the run without dry_run.")
    refuse_nested_write("A rollback", SCOPE.get())
    report, clock = Rollback(), session.ledger.clock
    waited, patience = 0.0, session.policy_for(None).max_wait
    for effect in (yield from in_run(session, partial(_begin, session.id, keep))):
        try:
            # Two undos must not overlap, or the older write's could be overwritten by the newer one's.
            while (ending := (yield from _undo(session, effect))) is _BUSY and waited < patience:
                yield Sleep(clock, pause := min(0.05 + waited / 2, 2))
                waited += pause
            outcome, reason = ending
        except LedgerError as error:
            outcome, reason = "failed", str(error)
        if outcome:
            getattr(report, outcome).append(info(effect, reason))
    return report


def _begin(run_id: str, keep: Collection[str], tx: Tx) -> list[EffectRecord]:
    tx.emit(run_id, "rollback", None, {})
    for item in tx.items_in(OPEN_APPROVAL, run_id):
        if item.kind == "approval":
            items.set_status(tx, item, "void", text="The run was rolled back.")
    effects.lapse_all(tx, run_id)
    standing = [effect for effect in tx.effects_in(STANDING, run_id) if effect.id not in keep]
    for effect in standing:
        if effect.state in ("running", "unknown"):
            effect.called_off = True
            tx.save_effect(effect)
    return standing


def _obstacle(effect: EffectRecord | None) -> tuple[str, str] | None:
    """The list that an effect goes to untouched, and why. No list if it no longer stands."""
    if effect is None or effect.state not in STANDING:
        return "", ""
    if effect.pruned and effect.state == "done":
        return "remaining", "Its run was pruned, so it is kept for good."
    if effect.state != "done":
        return "failed" if effect.state.startswith("undo") else "remaining", _WHY_NOT[effect.state]
    return ("remaining", "It was replayed to another run, which relies on it.") if effect.shared else None


def _look(effect_id: str, tx: Tx) -> EffectRecord | tuple[str, str]:
    """The effect as it is now, if it is its turn to be undone, or else why not."""
    effect = tx.effect(effect_id)
    if effect is not None and effect.state in ("done", "undoing") and not effect.pruned:
        effects.lapse_all(tx, effect.run_id)
        if any(effects.is_alive(tx, each) for each in tx.effects_in(["undoing", "undo_unknown"], effect.run_id)):
            return _BUSY
        effect = tx.effect(effect_id)
    return _obstacle(effect) or effect or ("", "")


def _undo(session: Session, listed: EffectRecord) -> Steps[tuple[str, str]]:
    effect = yield from in_run(session, partial(_look, listed.id), "write")
    if not isinstance(effect, EffectRecord):
        return effect
    if effect.run_id != session.id:  # It failed here after all, and another run has made it since.
        return "", ""
    tool = session.tools.get(effect.tool) or session.met.get(effect.tool)
    if tool is None:
        return "remaining", "Its tool is not in this toolbox."
    if tool.spec.write is None or tool.spec.write.undo is None:
        return "remaining", "It has no undo."
    call = CallState(tool.spec, tool.owner, {}, session, SCOPE.get())
    call.role, call.key = "undo", hashed([effect.id, "undo"])
    call.preview = tool.spec.preview_returns.restore(effect.preview)
    if effect.result is None or effect.result.get("cut"):
        return "failed", "Its undo needs its whole result, which was too large to keep."
    if not isinstance(found := results.load(effect.result, tool.spec.returns), Found):
        return "failed", "Its undo needs its result, which held a secret and so was not stored."
    if (unusable := arguments.restore(call, effect.arguments, effect.fingerprint)) is not None:
        return "failed", unusable.message
    try:
        if obstacle := (yield from in_call(call, partial(_claim, effect.id), "durable")):
            return obstacle
        result = yield from _send(call, tool.spec.write.undo, found.value)
    except BaseException as signal:
        if call.claim is not None:
            if call.in_body:
                claims.doubt(call)
            cut_short = Error("internal", f"It was interrupted by {describe(signal)}")
            yield from eventually(call, claims.ending(call, cut_short, reported=True), signal)
        raise
    else:
        yield from eventually(call, claims.ending(call, result, reported=True))
    finally:
        claims.release(call)
    if isinstance(result, Found):
        return "undone", ""
    assert call.claim is not None
    said = mask(getattr(result, "message", None) or getattr(result, "reason", ""), arguments.sensitive(call))
    return "failed", f"{_WHY_NOT['undo_unknown'] if call.claim.doubted else 'Its undo failed.'} {said}"


def _claim(effect_id: str, tx: Tx, call: CallState) -> tuple[str, str] | None:
    if not isinstance(effect := _look(effect_id, tx), EffectRecord):
        return effect
    claims.claim(tx, call, effect, "undo")
    return None


def _send(call: CallState, undo: Any, value: Any) -> Steps[AnyResult]:
    def once() -> Steps[AnyResult]:
        assert call.claim is not None
        result = yield from attempt(
            call, partial(undo, call.public(), value), is_async(undo), partial(from_hook, writes=True)
        )
        # The next rollback would run it again unasked, so a refusal that nobody has vouched for is not enough.
        if not isinstance(result, Found) and (claims.may_have_applied(result) or marks(result).unproven):
            claims.doubt(call)
        call.in_body = isinstance(result, Found)  # A signal just now must not make a success count as not sent.
        return result

    def again() -> Steps[AnyResult]:
        lost = Error("denied", "Its claim was lost during the wait, so it was not tried again.")
        return (yield from once()) if (yield from claims.confirm(call)) else lost

    return (yield from retry(call, (yield from once()), again, safe_to_repeat=False))
