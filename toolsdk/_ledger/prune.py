"""Remove runs that have been idle for long, and erase those that must be forgotten. No write can run again after."""

from __future__ import annotations

from functools import partial

from toolsdk._checks import require
from toolsdk._ledger import allowances, effects, items, memos
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import EffectRecord, ItemRecord, RunRecord
from toolsdk._ledger.states import CLAIMED, DOUBTFUL, OPEN_APPROVAL, STANDING
from toolsdk._ledger.transaction import Tx

_EVERY_STATE = (*STANDING, "failed", "undone")


def prune(ledger: Ledger, seconds: float, *, dry_run: bool = False) -> list[str]:
    """Forget each run that has been idle for `seconds`, in a transaction of its own, and give their ids.

    A run in which something waits or runs is left alone. Of the others, only what stops a write from running again
    stays: effects that stand or may, denials, and the counters by which a call finds them.
    """
    sql = "SELECT id FROM toolsdk_runs WHERE updated <= ? AND pruned = 0 ORDER BY updated"
    idle = ledger.transact(lambda tx: tx.query(sql, (tx.now - seconds,)), "read")
    work = _is_finished if dry_run else _remove
    pruned = [run_id for (run_id,) in idle if ledger.transact(partial(work, run_id, seconds), "write")]
    for allowance in [] if dry_run else ledger.transact(allowances.with_lapsed_uses, "read"):
        ledger.transact(partial(allowances.used, allowance=allowance), "write")  # Looking removes what has lapsed.
    if pruned and not dry_run:
        ledger.transact(Tx.leave_no_copy, "write")
    return pruned


def forget(ledger: Ledger, tenant: str | None, run_id: str | None) -> list[str]:
    """Erase a tenant's runs, or one run, each in a transaction of its own, and give their ids."""
    chosen = {column: value for column, value in (("tenant", tenant), ("id", run_id)) if value is not None}
    sql = f"SELECT id FROM toolsdk_runs WHERE {' AND '.join(f'{column} = ?' for column in chosen)}"
    run_ids = sorted(each for (each,) in ledger.transact(lambda tx: tx.query(sql, list(chosen.values())), "read"))
    for each in run_ids:  # Nothing is erased if one of them would be refused.
        ledger.transact(partial(_require_settled, each), "read")
    for each in run_ids:
        ledger.transact(partial(_erase, each), "write")
    ledger.transact(Tx.leave_no_copy)
    return run_ids


def _is_finished(run_id: str, seconds: float, tx: Tx) -> bool:
    tx.lock(f"run {run_id}")
    if not tx.query("SELECT 1 FROM toolsdk_runs WHERE id = ? AND updated <= ?", (run_id, tx.now - seconds)):
        return False
    waiting = (item for item in tx.items_in(OPEN_APPROVAL, run_id) if not items.is_overdue(tx, item))
    is_running = any(effects.is_alive(tx, effect) for effect in tx.effects_in(CLAIMED, run_id))
    return not is_running and all(item.kind == "outcome" for item in waiting)


def _remove(run_id: str, seconds: float, tx: Tx) -> bool:
    if not _is_finished(run_id, seconds, tx):
        return False
    run = tx.run(run_id)
    effects.lapse_all(tx, run_id)
    kept = [effect for effect in tx.effects_in(_EVERY_STATE, run_id) if _thin_out(tx, effect)]
    denials = _keep_denials(tx, run_id)
    _clear(tx, run, stays=bool(kept or denials or run.tenant))
    return True


def _require_settled(run_id: str, tx: Tx) -> None:
    for effect in tx.effects_in((*CLAIMED, *DOUBTFUL), run_id, 1):
        state = "is running" if effect.state in CLAIMED else "has an unknown outcome"
        fix = "Wait for it to end, or settle it in the inbox, and forget the run then."
        require(False, f"The run {run_id!r} cannot be forgotten yet: its write {effect.tool} {state}. {fix}")


def _erase(run_id: str, tx: Tx) -> None:
    run = tx.run(run_id)
    _require_settled(run_id, tx)
    for effect in tx.effects_in(_EVERY_STATE, run_id):
        _keep_digests_only(effect)
        effect.pruned, effect.is_owed, effect.needs_secrets = True, False, None
        tx.save_effect(effect)
    denials = _standing_denials(tx.items_of(run_id))
    tx.write("DELETE FROM toolsdk_inbox WHERE run_id = ?", (run_id,))
    for item in denials:
        digests = {name: getattr(item, name) for name in ("slot", "position", "fingerprint", "reported_in_turn")}
        tx.save_item(ItemRecord(run_id, "approval", "", item.tool, status="denied", tenant=run.tenant, **digests))
    _clear(tx, run, stays=True)


def _clear(tx: Tx, run: RunRecord, *, stays: bool) -> None:
    """Remove the run's trace and what it remembers. If it `stays`, so does all by which a call finds its effect."""
    tx.write("DELETE FROM toolsdk_events WHERE run_id = ?", (run.id,))
    tx.write("DELETE FROM toolsdk_outputs WHERE run_id = ?", (run.id,))
    # It gets a new nonce, so that no key of a forgotten effect is made again, and an identical call is a repeat.
    counters = {name: getattr(run, name) for name in ("tenant", "created", "events", "turn", "shapes", "spent")}
    vars(run).update(vars(RunRecord(run.id, writes=run.writes + 1, moves=run.moves + 1, **counters)))
    tx.save_runs()
    if stays:
        others = " AND name NOT LIKE ?" * len(memos.KEPT_BY_PRUNE)
        tx.write(f"DELETE FROM toolsdk_memos WHERE run_id = ?{others}", (run.id, *memos.KEPT_BY_PRUNE))
        tx.write("UPDATE toolsdk_runs SET pruned = 1 WHERE id = ?", (run.id,))
    else:
        tx.write("DELETE FROM toolsdk_memos WHERE run_id = ?", (run.id,))
        tx.write("DELETE FROM toolsdk_runs WHERE id = ?", (run.id,))


def _thin_out(tx: Tx, effect: EffectRecord) -> bool:
    """Whether anything of the effect stays. A keyed one keeps its result, which other runs are given."""
    if effect.state not in STANDING and not (effect.unproven or effect.keyed):
        tx.write("DELETE FROM toolsdk_effects WHERE id = ?", (effect.id,))
        return False
    effect.pruned = effect.state != "undo_unknown"  # That one's rollback has begun, and may have to be finished.
    if effect.state not in DOUBTFUL:
        effects.erase_secrets(tx, effect)
        effect.preview, effect.is_owed = None, False
        effect.reported |= effect.state == "failed"
        if not effect.keyed:
            _keep_digests_only(effect)
    tx.save_effect(effect)
    return True


def _keep_digests_only(effect: EffectRecord) -> None:
    effect.arguments = {"validated": {}, "given": {}, "opaque": [], "lost": list(effect.fingerprint)}
    effect.preview, effect.result, effect.cause, effect.hint, effect.edit_note = None, None, "", "", ""
    effect.reported |= effect.state != "done"


def _keep_denials(tx: Tx, run_id: str) -> bool:
    """A denial stands until a named person says yes, so the digests of denied calls stay, and nothing else of them."""
    answered = tx.items_of(run_id)
    denials = {item.id for item in _standing_denials(answered)}
    for item in answered:
        if item.id in denials:
            item.args, item.preview, item.arguments, item.reason = {}, None, {}, ""
            item.edit, item.previewed_edit = {}, {}
            item.status = "lapsed" if item.status in OPEN_APPROVAL else item.status
            tx.save_item(item)
        elif not (item.kind == "outcome" and item.status == "waiting"):
            tx.write("DELETE FROM toolsdk_inbox WHERE id = ?", (item.id,))
    return bool(denials)


def _standing_denials(answered: list[ItemRecord]) -> list[ItemRecord]:
    latest = {(item.slot, str(item.fingerprint)): item for item in answered}.values()
    return [item for item in latest if item.is_denial]
