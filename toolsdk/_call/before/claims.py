"""Take a claim on an effect before its body starts, keep it alive, and record how it ended."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from toolsdk._call.before import arguments
from toolsdk._call.before.history import Past, file_effect, note_delivery
from toolsdk._call.during.attempts import from_outcome, log
from toolsdk._call.state import CallState, Claim
from toolsdk._call.steps import lock_key
from toolsdk._classify.returns import from_hook, from_return
from toolsdk._data.frozen import freeze_returned
from toolsdk._data.plain import plain
from toolsdk._data.secrets import mask
from toolsdk._errors import LedgerError
from toolsdk._ledger import effects, results
from toolsdk._ledger.records import EffectRecord, new_id
from toolsdk._ledger.states import TRANSITIONS, Move
from toolsdk._ledger.transaction import Tx
from toolsdk._replies.statuses import is_refusal
from toolsdk._results.variants import AnyResult, Empty, Error, Found, marks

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
    effects.move(tx, effect, how, call=call.ref, **details)
    note_delivery(tx, call, effect.id)
    call.claim = Claim(effect.id, token, doubted=how == "resend")
    call.run.ledger.keeper.hold(token, call.policy.lease, partial(_renew, call, effect.id))


def may_have_applied(result: AnyResult) -> bool:
    """For any result of a write but a `Found`."""
    return result.maybe_applied if isinstance(result, Error) else not (isinstance(result, Empty) and result.conclusive)


def ending(
    call: CallState, result: AnyResult, *, heard: bool, returned: bool = True
) -> Callable[[Tx], EffectRecord | None]:
    """The ledger operation that records how the claim ended. Doing it twice changes nothing."""
    held, write = call.claim, call.spec.write
    assert held is not None and write is not None
    how: Move = "succeed" if isinstance(result, Found) else "doubt" if held.doubted else "fail"
    if how == "doubt" and write.repeatable and returned and call.role == "body":
        how = "hand_back"
    stored = results.store(result, arguments.secrets(call))
    why = "" if isinstance(result, Found) else mask(_cause(result), arguments.sensitive(call))
    hint = _hint(call, result) if how == "doubt" else ""
    return partial(_record, call, how, stored, why, hint, heard, not call.strays)


def release(call: CallState) -> None:
    """Let the claim go. If a body was abandoned, the claim stays alive until it exits, and its outcome is recorded."""
    if call.claim is not None and call.strays:
        threading.Thread(target=_await_strays, args=(call,), name="toolsdk-late", daemon=True).start()
    elif call.claim is not None:
        call.run.ledger.keeper.release(call.claim.token)


def _record(
    call: CallState, how: Move | None, stored: Any, why: str, hint: str, heard: bool, exited: bool, tx: Tx
) -> EffectRecord | None:
    assert call.claim is not None
    lock_key(tx, call)
    effect, token = tx.effect(call.claim.effect_id), call.claim.token
    if effect is None:
        return None
    if exited and token in effect.bodies:
        effect.bodies.remove(token)
        effect.exited_at = tx.now
    # A success counts whenever it comes. A failure says nothing about a claim that was taken after it.
    counts = how == "succeed" or effect.claim == token
    how = _FOR_UNDO.get(how) if call.role == "undo" and how else how
    if how is not None and counts and (effect.state, how) in TRANSITIONS:
        effect.hint = hint
        if call.role != "undo":
            effect.result, effect.heard = stored, heard
        effects.move(tx, effect, how, why, call=call.ref)
    else:
        tx.save_effect(effect)
    return effect


def _renew(call: CallState, effect_id: str) -> None:
    def extend(tx: Tx) -> None:
        if effect := tx.effect(effect_id):
            effect.lease_until = max(effect.lease_until, tx.now + call.policy.lease)
            tx.save_effect(effect)

    call.run.ledger.transact(extend, "write")


def _await_strays(call: CallState) -> None:
    from concurrent.futures import as_completed

    assert call.claim is not None
    read = partial(from_hook, writes=True) if call.role == "undo" else from_return
    scopes = dict(call.strays)
    for count, future in enumerate(as_completed(scopes), 1):
        raw, error = future.result()
        try:
            finished = error is None and not hasattr(raw, "__await__")
            late = from_outcome(call, scopes[future], raw, None, read) if finished else None
        except Exception:  # A signal, with nobody left to hear it.
            late = None
        stored = results.store(late, arguments.secrets(call)) if isinstance(late, Found) else None
        record = partial(_record, call, "succeed" if stored else None, stored, "", "", False, count == len(call.strays))
        try:
            call.run.ledger.transact(record)
        except LedgerError as problem:
            log("The late outcome of %s could not be recorded yet: %s", call.spec.name, problem)
            call.run.ledger.later(record)
    call.run.ledger.keeper.release(call.claim.token)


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
    elif origin and is_refusal(origin.status) and raised is not None:
        hints.append("errors=toolsdk.refusals says that a refusal of the body's one request means nothing happened")
    elif isinstance(raised, Exception) and isinstance(result, Error) and result.code in ("internal", "rejected"):
        hints.append(f"errors={{{type(raised).__name__}: 'rejected'}} says that this exception means nothing happened")
    elif raised is None and isinstance(result, Error) and result.code in ("rejected", "invalid_output"):
        hints.append("returning an Error, from the body or from classify=, says that nothing happened")
    if call.role == "body" and write.verify is None and not write.idempotent:
        hints.append("verify= or idempotent=True settles this without a person")
    return f"For the tool's author: {'; '.join(hints)}." if hints else ""
