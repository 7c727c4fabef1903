"""Move an effect between states, with all that follows from the move: its cost, its inbox item and the trace."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from toolsdk._data.frozen import freeze, thaw
from toolsdk._data.secrets import mask, named_secrets
from toolsdk._ledger import allowances, items, leases, processes
from toolsdk._ledger.allowances import MONEY
from toolsdk._ledger.records import EffectRecord, ItemRecord, RunRecord, place_at
from toolsdk._ledger.states import CLAIMED, DOUBTFUL, STANDING, TRANSITIONS, Move
from toolsdk._ledger.transaction import Tx


def move(tx: Tx, effect: EffectRecord, how: Move, why: str = "", **details: Any) -> None:
    before = effect.state
    effect.state = after = TRANSITIONS[before, how]
    effect.changed_at = tx.now
    effect.process = leases.this_process() if how == "claim" else ""
    _count_in_run(tx, effect, how, stood=before in STANDING)
    _erase_what_is_spent(tx, effect)
    effect.is_owed &= after == "failed" and not (effect.called_off or effect.pruned or effect.arguments["lost"])
    fields = {"effect": effect.id, "move": how, "state": after} | details | ({"why": why} if why else {})
    if after in DOUBTFUL:
        effect.cause = mask(why, tx.secrets)
        fields |= {"hint": effect.hint} if effect.hint else {}
    position = tx.emit(effect.run_id, "effect", effect.tool, fields)
    if how == "claim":
        effect.position, effect.claimed_at, effect.place = position, tx.now, place_at(tx.now)
        tx.add_effect(effect)
    else:
        _keep_item_in_step(tx, effect)
        tx.save_effect(effect)


def write_off(tx: Tx, effect_id: str) -> None:
    """Nobody is to be asked for this failed effect again."""
    if (effect := tx.effect(effect_id)) is not None and effect.is_owed:
        effect.is_owed = False
        tx.save_effect(effect)


def spend(run: RunRecord, amount: Decimal) -> None:
    run.spent = str(max(MONEY.add(Decimal(run.spent), amount), Decimal(0)))


def erase_secrets(tx: Tx, effect: EffectRecord) -> None:
    """Mask the stored arguments and preview. What is masked counts as lost, so that it is never used as if real."""
    stored, arguments, preview = effect.arguments, thaw(effect.arguments["validated"]), thaw(effect.preview)
    known = named_secrets(arguments)
    masked, masked_preview = mask([arguments, preview], known)
    lost = [name for name in arguments if masked[name] != arguments[name]]
    if lost or masked_preview != preview:
        given = {name: value for name, value in stored["given"].items() if name not in lost}
        effect.arguments = {"validated": freeze(masked), "given": given, "opaque": [], "lost": lost or list(arguments)}
        effect.preview = freeze(masked_preview)
        tx.leave_no_copy()
    effect.needs_secrets = None


def note_exit(tx: Tx, effect: EffectRecord, claim: str) -> None:
    if claim in effect.bodies:
        effect.bodies.remove(claim)
        effect.holders.pop(claim, None)
        effect.exited_at = tx.now


def note_deaths(tx: Tx, effect: EffectRecord) -> None:
    """A body whose process is gone has exited. Nobody knows when, so it counts as having exited now."""
    simulated = processes.ENDED if tx.now >= effect.lease_until else None
    if gone := [claim for claim, holder in effect.holders.items() if holder == simulated or processes.is_gone(holder)]:
        effect.holders = {claim: holder for claim, holder in effect.holders.items() if claim not in gone}
        effect.bodies = [claim for claim in effect.bodies if claim not in gone]
        effect.exited_at, effect.crashed = tx.now, True
        tx.save_effect(effect)


def is_ours(effect: EffectRecord) -> bool:
    return any(map(leases.is_held, effect.bodies))


def is_alive(tx: Tx, effect: EffectRecord) -> bool:
    """Whether a body may still be running, as far as anybody can tell."""
    return is_ours(effect) or (bool(effect.bodies) and tx.now < effect.lease_until)


def is_silent(tx: Tx, effect: EffectRecord) -> bool:
    return effect.state in CLAIMED and not is_alive(tx, effect)


def lapse(tx: Tx, effect: EffectRecord) -> None:
    """A claim that has gone silent is unknown."""
    if is_silent(tx, effect):
        why = "The process that was running it stopped reporting."
        move(tx, effect, "doubt" if effect.state == "running" else "undo_doubt", why)


def lapse_all(tx: Tx, run_id: str | None) -> None:
    silent = [effect for effect in tx.effects_in(CLAIMED, run_id) if is_silent(tx, effect)]
    for stale in sorted(silent, key=lambda effect: effect.run_id):
        if effect := tx.effect(stale.id):
            lapse(tx, effect)


def seconds_to_settle(tx: Tx, effect: EffectRecord) -> float:
    """How long a request that is still on its way could yet land."""
    quiet_since = max(effect.exited_at, effect.lease_until) if effect.bodies else effect.exited_at
    return max(effect.settle - (tx.now - quiet_since), 0.0)


def _count_in_run(tx: Tx, effect: EffectRecord, how: Move, *, stood: bool) -> None:
    run, stands = tx.run(effect.run_id), effect.state in STANDING
    run.moves += 1
    if effect.cost != "0" and stood != stands:
        spend(run, Decimal(effect.cost if stands else f"-{effect.cost}"))
    if stood != stands or how == "resend":
        (allowances.take if stands else allowances.free)(tx, effect.id, effect.uses)
    if how in ("succeed", "doubt", "hand_back", "undo_succeed", "undo_doubt"):
        run.writes += 1
        effect.mark = run.mark
    if how == "undo_succeed":
        tx.note_progress(run.id)
    if how == "succeed":
        items.reset_failures(tx, run)
        if effect.keyed:
            items.withdraw_all(tx, effect.slot, effect.tenant)


def _erase_what_is_spent(tx: Tx, effect: EffectRecord) -> None:
    """The move that ends a secret's use erases it, so that no path can forget to. So does `items.set_status`."""
    if effect.needs_secrets is not None and effect.state not in effect.needs_secrets:
        erase_secrets(tx, effect)
    if effect.state == "undone":  # Nothing replays it now, and its value may hold a secret.
        if mask(effect.result) != effect.result:
            tx.leave_no_copy()
        effect.result = None


def _keep_item_in_step(tx: Tx, effect: EffectRecord) -> None:
    """A person is asked about an effect for as long as it is in doubt, which includes a resend."""
    if effect.state in DOUBTFUL and effect.item_id is None:
        what = "the undo of this call" if effect.state == "undo_unknown" else "this call"
        question = f"Did {what} happen? {effect.cause}".strip()
        shown = effect.tool, effect.arguments["validated"], effect.preview
        asked = ItemRecord(effect.run_id, "outcome", question, *shown, effect_id=effect.id)
        effect.item_id = items.open_item(tx, asked, effect=effect.id).id
    elif effect.state not in (*DOUBTFUL, "running") and effect.item_id is not None:
        if (item := tx.item(effect.item_id)) and item.status == "waiting":
            items.set_status(tx, item, "closed")
        effect.item_id = None
