"""Take a claim on an effect before its body starts, and keep it."""

from __future__ import annotations

from typing import Any

from toolsdk._call.progress import Claim
from toolsdk._call.run_calls import RunCall, WriteCall
from toolsdk._call.session import in_run
from toolsdk._call.storing import stored_arguments
from toolsdk._data.frozen import freeze_returned
from toolsdk._data.plain import plain
from toolsdk._declare.side_effects import Write
from toolsdk._drivers.steps import Steps
from toolsdk._errors import LedgerError
from toolsdk._ledger import effects, halts, memos, processes
from toolsdk._ledger.records import EffectRecord, ItemRecord, new_id
from toolsdk._ledger.states import CLAIMED, DOUBTFUL, STANDING, Move, State
from toolsdk._ledger.transaction import Tx
from toolsdk._writes import filing
from toolsdk._writes.history import New, note_delivery


def claim_new(tx: Tx, call: WriteCall, past: New, approval: ItemRecord | None, rule: str | None, why: str) -> Claim:
    """It runs on an `approval`, or else because the `rule` allows it. `why` says so, for the trace."""
    identity, quote, slot = call.identity, call.quote, filing.own_slot(tx, call)
    if identity.key_slot is not None:
        tx.remember(call.session.id, {memos.keyed_effect(slot): past.key})
    effect = EffectRecord(
        id=past.key,
        run_id=call.session.id,
        tool=call.spec.name,
        slot=identity.key_slot or slot,
        keyed=identity.key_slot is not None,
        fingerprint=identity.fingerprint,
        arguments=stored_arguments(call),
        settle=call.write.settle,
        first_claimed=past.failed.first_claimed if past.failed else tx.now,
        cost=str(quote.cost),
        uses=[use for _, use in quote.uses],
        preview=freeze_returned(quote.preview, call.secrets),
        may_resend=call.write.idempotent,  # A later deploy cannot put a key on a request that has left.
        state="failed" if past.failed else "new",
        declines=past.failed.declines if past.failed else 0,
        credentials=identity.credentials,
        needs_secrets=_needs_secrets(call.write),
        tenant=tx.run(call.session.id).tenant,
        approved_by=approval.approved_by if approval else [],
        rule=rule,
        injected=list(call.spec.parameters.injected),
    )
    _note_edit(tx, call, effect, past.failed)
    grounds = {"approval": approval.id, "by": ", ".join(approval.approved_by) or None} if approval else {"allowed": why}
    preview = {} if quote.preview is None else {"preview": plain(quote.preview)}
    return take(tx, call, effect, "claim", args=call.shown, **grounds, **preview)


def take(tx: Tx, call: WriteCall, effect: EffectRecord, how: Move, **details: Any) -> Claim:
    """The claim is in the call's progress before the transaction commits, since the commit may go unanswered."""
    keeper, progress, token = call.session.ledger.keeper, call.progress, new_id()
    if progress.claim is not None:  # The transaction is being run again.
        keeper.release(progress.claim.token)
    effect.claim, effect.lease_until = token, tx.now + call.policy.lease
    effect.bodies = [*effect.bodies, token] if how == "resend" else [token]
    effect.holders = {each: effect.holders.get(each, "") for each in effect.bodies} | {token: processes.address()}
    effect.crashed = effect.called_off = False
    effects.move(tx, effect, how, call=call.ref, **details)
    note_delivery(tx, call, effect.id)
    progress.claim = claim = Claim(effect.id, token, call.write, effect.declines, is_resend=how == "resend")
    keeper.hold(token, effect.id, call.policy.lease)
    return claim


def confirm(call: RunCall, claim: Claim) -> Steps[bool]:
    """Whether the claim may still be used. In a pause it may have been given to another, rolled back or halted."""

    def is_held(tx: Tx) -> bool:
        halts.ask_ahead(tx)
        effect = tx.effect(claim.effect_id)
        if effect is None or effect.claim != claim.token or claim.token not in effect.bodies:
            return False
        effect.lease_until = max(effect.lease_until, tx.now + call.policy.lease)
        if claim.doubted:  # From now on, a reworded call may be a repeat of this one.
            effect.process = ""
            tx.run(effect.run_id).moves += 1
        tx.save_effect(effect)
        is_halted = call.role != "undo" and halts.on(effect.tool, halts.standing(tx))
        return effect.state in (*CLAIMED, *DOUBTFUL) and not (effect.called_off or is_halted)

    try:
        return not call.progress.crashed and (yield from in_run(call.session, is_held, "write"))
    except LedgerError:
        return False


def _note_edit(tx: Tx, call: WriteCall, effect: EffectRecord, failed: EffectRecord | None) -> None:
    """In its run, an edited effect is also filed under the call that the model had made.

    The model will make its own call again, and that must find the effect, also after a prune.
    """
    if call.edit is not None:
        effect.asked_as, effect.edit_note = call.edit.original.identity.fingerprint, call.edit.note
        name = memos.edited_effects(filing.own_slot(tx, call.edit.original))
        tx.remember(effect.run_id, {name: [*(tx.memo(effect.run_id, name) or []), effect.id]})
    elif failed is not None and failed.run_id == effect.run_id:
        effect.asked_as, effect.edit_note = failed.asked_as, failed.edit_note


def _needs_secrets(write: Write) -> list[State]:
    if write.undo is not None:
        return list(STANDING)
    return ["running", "unknown"] if write.verify is not None or write.idempotent else []
