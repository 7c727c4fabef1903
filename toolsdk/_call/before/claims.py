"""Take a claim on an effect before its body starts, keep it alive, and record how it ended."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from toolsdk._call.before import arguments
from toolsdk._call.before.history import Past, file_effect, note_delivery
from toolsdk._call.during.attempts import from_outcome
from toolsdk._call.state import CallState, Claim
from toolsdk._call.steps import Steps, in_run, lock_key
from toolsdk._classify.returns import from_hook, from_return
from toolsdk._data.frozen import freeze_returned
from toolsdk._data.log import log
from toolsdk._data.plain import compact, plain
from toolsdk._data.secrets import mask
from toolsdk._declare.side_effects import Write
from toolsdk._errors import LedgerError
from toolsdk._ledger import effects, processes, results
from toolsdk._ledger.records import EffectRecord, new_id
from toolsdk._ledger.states import CLAIMED, DOUBTFUL, STANDING, TRANSITIONS, Move, State
from toolsdk._ledger.transaction import Tx
from toolsdk._replies.statuses import is_refusal
from toolsdk._results.variants import AnyResult, Empty, Error, Found, marks

_LARGE_RESULT = 100_000
_FOR_UNDO: dict[Move, Move] = {"succeed": "undo_succeed", "fail": "undo_fail", "doubt": "undo_doubt"}


def claim_new(tx: Tx, call: CallState, past: Past, **details: Any) -> None:
    assert call.spec.write is not None and call.identity is not None
    effect = EffectRecord(
        id=call.key,
        run_id=call.run.id,
        tool=call.spec.name,
        slot=file_effect(tx, call),
        keyed=call.identity.key_slot is not None,
        fingerprint=call.identity.fingerprint,
        arguments=arguments.stored(call),
        settle=call.spec.write.settle,
        first_claimed=past.failed.first_claimed if past.failed else tx.now,
        cost=str(call.cost),
        preview=freeze_returned(call.preview, arguments.secrets(call)),
        may_resend=call.spec.write.idempotent,  # A later deploy cannot put a key on a request that has left.
        state="failed" if past.failed else "new",
        declines=past.failed.declines if past.failed else 0,
        caller=call.identity.caller,
        needs_secrets=_needs_secrets(call.spec.write),
    )
    if call.preview is not None:
        details["preview"] = mask(plain(call.preview), arguments.sensitive(call))
    claim(tx, call, effect, "claim", args=call.shown, **details)


def claim(tx: Tx, call: CallState, effect: EffectRecord, how: Move, **details: Any) -> None:
    if call.claim is not None:  # The transaction is being run again.
        call.run.ledger.keeper.release(call.claim.token)
    token = new_id()
    effect.claim, effect.lease_until = token, tx.now + call.policy.lease
    effect.bodies = [*effect.bodies, token] if how == "resend" else [token]
    effect.holders = {each: effect.holders.get(each, "") for each in effect.bodies} | {token: processes.address()}
    effect.crashed = effect.called_off = False
    effects.move(tx, effect, how, call=call.ref, **details)
    note_delivery(tx, call, effect.id)
    call.claim = Claim(effect.id, token, how == "resend", effect.declines, details.get("approval"))
    call.run.ledger.keeper.hold(token, effect.id, call.policy.lease)


def confirm(call: CallState) -> Steps[bool]:
    """Whether the claim may still be used. During a pause it may have been given to another, or rolled back."""
    try:
        return (yield from in_run(call.run, partial(_confirm, call), "write"))
    except LedgerError:
        return False


def doubt(call: CallState) -> None:
    """The latest attempt may have been applied, or may yet be, by work that it left running."""
    from toolsdk._call.during.leftovers import left_running

    assert call.claim is not None and call.claim.scope is not None
    call.claim.doubted = True
    call.leftovers = left_running(call.claim.scope, call.leftovers)


def may_have_applied(result: AnyResult) -> bool:
    """For any result of a write but a `Found`."""
    return result.maybe_applied if isinstance(result, Error) else not (isinstance(result, Empty) and result.conclusive)


@dataclass(frozen=True)
class Ending:
    """The ledger operation that records how a claim ended. Doing it twice changes nothing."""

    call: CallState
    how: Move | None
    stored: dict[str, Any] | None
    reported: bool
    exited: bool
    why: str = ""
    hint: str = ""
    unproven: bool = False
    declined: bool = False

    def __call__(self, tx: Tx) -> EffectRecord | None:
        call = self.call
        assert call.claim is not None
        lock_key(tx, call)
        effect, token = tx.effect(call.claim.effect_id), call.claim.token
        if effect is None:
            return None
        if self.exited and token in effect.bodies:
            effect.bodies.remove(token)
            effect.holders.pop(token, None)
            effect.exited_at = tx.now
        # A success counts whenever it comes. A failure says nothing about a claim that was taken after it.
        counts = self.how == "succeed" or effect.claim == token
        how = _FOR_UNDO.get(self.how) if call.role == "undo" and self.how else self.how
        if how is not None and counts and (effect.state, how) in TRANSITIONS:
            effect.hint = self.hint
            if call.role != "undo":
                effect.result, effect.reported, effect.unproven = self.stored, self.reported, self.unproven
            effect.declines += self.declined
            effects.move(tx, effect, how, self.why, call=call.ref)
            return effect
        if how == "succeed" and effect.state == "done" and effect.result is None and not effect.pruned:
            effect.result = self.stored
        tx.save_effect(effect)
        return effect

    def in_brief(self) -> Ending:
        """Without a large result, which may be what the ledger has no room for."""
        return replace(self, stored=None) if len(compact(self.stored)) > _LARGE_RESULT else self


def ending(call: CallState, result: AnyResult, *, reported: bool, returned: bool = True) -> Ending:
    held, write, known = call.claim, call.spec.write, arguments.sensitive(call)
    assert held is not None and write is not None
    if isinstance(result, Found):
        return Ending(call, "succeed", results.store(result, arguments.secrets(call)), reported, call.has_exited)
    how: Move = "doubt" if held.doubted else "fail"
    if how == "doubt" and write.repeatable and returned and call.role == "body":
        how = "hand_back"
    hint = _hint(call, result) if how == "doubt" else ""
    if hint:
        log("The outcome of %s is unknown. %s", call.spec.name, hint)
    origin, failed = marks(result).origin, how == "fail"
    declined = isinstance(result, Error) and not result.retryable and origin is not None and is_refusal(origin.status)
    details = mask(_cause(result), known), hint, failed and marks(result).unproven, failed and declined
    return Ending(call, how, results.store_masked(result, known), reported, call.has_exited, *details)


def release(call: CallState) -> None:
    """Let the claim go. If a body was abandoned, the claim stays alive until it exits, and its outcome is recorded.

    What a body left behind may never end, as with a client's keep-alive. So it counts like a silent process.
    """
    if call.claim is not None and not call.strays:
        call.run.ledger.keeper.release(call.claim.token)
    if call.claim is not None and not call.has_exited:
        threading.Thread(target=_await_exit, args=(call,), name="toolsdk-late", daemon=True).start()


def _needs_secrets(write: Write) -> list[State]:
    if write.undo is not None:
        return list(STANDING)
    return ["running", "unknown"] if write.verify is not None or write.idempotent else []


def _confirm(call: CallState, tx: Tx) -> bool:
    assert call.claim is not None
    effect, token = tx.effect(call.claim.effect_id), call.claim.token
    if effect is None or effect.claim != token or token not in effect.bodies:
        return False
    effect.lease_until = max(effect.lease_until, tx.now + call.policy.lease)
    if call.claim.doubted:  # From now on, a reworded call may be a repeat of this one.
        effect.process = ""
        tx.run(effect.run_id).moves += 1
    tx.save_effect(effect)
    return effect.state in (*CLAIMED, *DOUBTFUL) and not effect.called_off


def _await_exit(call: CallState) -> None:
    from concurrent.futures import as_completed

    assert call.claim is not None
    read = partial(from_hook, writes=True) if call.role == "undo" else from_return
    scopes = dict(call.strays)
    for future in as_completed(scopes):
        raw, error = future.result()
        try:
            finished = error is None and not hasattr(raw, "__await__")
            late = from_outcome(call, scopes[future], raw, None, read) if finished else None
        except Exception:  # A signal, with nobody left to hear it.
            late = None
        if isinstance(late, Found):
            stored = results.store(late, arguments.secrets(call))
            _record_late(Ending(call, "succeed", stored, reported=False, exited=False))
    if call.leftovers is not None:
        call.run.ledger.keeper.release(call.claim.token)
        call.leftovers.result()
    _record_late(Ending(call, None, None, reported=False, exited=True))
    call.run.ledger.keeper.release(call.claim.token)


def _record_late(ending: Ending) -> None:
    ledger = ending.call.run.ledger
    try:
        ledger.transact(ending)
    except LedgerError as problem:
        log("The late outcome of %s could not be recorded yet: %s", ending.call.spec.name, problem)
        ledger.later(ending.in_brief(), ending)


def _cause(result: AnyResult) -> str:
    if isinstance(result, Error):
        return f"{result.code}: {result.message}"
    return f"The tool answered {result.kind}: {getattr(result, 'reason', '')}"


def _hint(call: CallState, result: AnyResult) -> str:
    """The options that would have told what happened."""
    write, raised, origin = call.spec.write, call.raised, marks(result).origin
    assert write is not None
    hints = []
    is_response = origin and origin.status and raised is None
    over_http = is_response or type(raised).__module__.startswith(("httpx", "requests"))
    if over_http and not call.witnessed:
        hints.append("sending through toolsdk_adapters.httpx.Client shows when every request was refused or never left")
    elif origin and is_refusal(origin.status) and (raised is not None or call.role == "undo"):
        hints.append("errors=toolsdk.refusals says that a refusal of the body's one request means nothing happened")
    elif isinstance(raised, Exception) and isinstance(result, Error) and result.code in ("internal", "rejected"):
        hints.append(f"errors={{{type(raised).__name__}: 'rejected'}} says that this exception means nothing happened")
    elif raised is None and isinstance(result, Error) and result.code in ("rejected", "invalid_output"):
        hints.append("returning an Error, from the body or from classify=, says that nothing happened")
    if call.role == "body" and write.verify is None and not write.idempotent:
        hints.append("verify= or idempotent=True settles this without a person")
    return f"For the tool's author: {'; '.join(hints)}." if hints else ""
