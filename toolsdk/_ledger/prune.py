"""Forget runs that have been idle for a long time."""

from __future__ import annotations

from functools import partial

from toolsdk._ledger import effects, items, memos
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import EffectRecord, RunRecord
from toolsdk._ledger.states import CLAIMED, DOUBTFUL, OPEN_APPROVAL, STANDING
from toolsdk._ledger.transaction import Tx


def prune(ledger: Ledger, seconds: float, *, dry_run: bool = False) -> list[str]:
    """Forget each run that has been idle for `seconds`, in a transaction of its own, and give their ids.

    A run in which something waits or runs is left alone. Of the others, only what stops a write from running again
    stays: effects that stand or may, denials, and the counters by which a call finds them.
    """
    sql = "SELECT id FROM toolsdk_runs WHERE updated <= ? AND pruned = 0 ORDER BY updated"
    idle = ledger.transact(lambda tx: tx.query(sql, (tx.now - seconds,)), "read")
    work = _is_finished if dry_run else _remove
    pruned = [run_id for (run_id,) in idle if ledger.transact(partial(work, run_id, seconds), "write")]
    if pruned and not dry_run:
        ledger.transact(Tx.leave_no_copy, "write")
    return pruned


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
    kept = [effect for effect in tx.effects_in((*STANDING, "failed", "undone"), run_id) if _thin_out(tx, effect)]
    tx.write("DELETE FROM toolsdk_events WHERE run_id = ?", (run_id,))
    denials = _keep_denials(tx, run_id)
    # It gets a new nonce, so that no key of a forgotten effect is made again, and an identical call is a repeat.
    counters = {name: getattr(run, name) for name in ("created", "events", "turn", "shapes", "spent")}
    vars(run).update(vars(RunRecord(run_id, writes=run.writes + 1, moves=run.moves + 1, **counters)))
    tx.save_runs()
    if kept or denials:
        others = " AND name NOT LIKE ?" * len(memos.KEPT_BY_PRUNE)
        tx.write(f"DELETE FROM toolsdk_memos WHERE run_id = ?{others}", (run_id, *memos.KEPT_BY_PRUNE))
        tx.write("UPDATE toolsdk_runs SET pruned = 1 WHERE id = ?", (run_id,))
    else:
        tx.write("DELETE FROM toolsdk_memos WHERE run_id = ?", (run_id,))
        tx.write("DELETE FROM toolsdk_runs WHERE id = ?", (run_id,))
    return True


def _thin_out(tx: Tx, effect: EffectRecord) -> bool:
    """Whether anything of the effect stays. A keyed one keeps its result, which other runs are given."""
    if effect.state not in STANDING and not effect.unproven:
        tx.write("DELETE FROM toolsdk_effects WHERE id = ?", (effect.id,))
        return False
    effect.pruned = effect.state != "undo_unknown"  # That one's rollback has begun, and may have to be finished.
    if effect.state not in DOUBTFUL:
        effects.erase_secrets(tx, effect)
        effect.preview = None
        if not effect.keyed:
            effect.arguments = {"validated": {}, "given": {}, "opaque": [], "lost": list(effect.fingerprint)}
            effect.result, effect.cause, effect.reported = None, "", effect.reported or effect.state != "done"
    tx.save_effect(effect)
    return True


def _keep_denials(tx: Tx, run_id: str) -> bool:
    """A denial stands until a named person says yes, so the digests of denied calls stay, and nothing else of them."""
    answered = tx.items_of(run_id)
    latest = {(item.slot, str(item.fingerprint)): item for item in answered}.values()
    denials = {item.id for item in latest if item.is_denial}
    for item in answered:
        if item.id in denials:
            item.args, item.preview, item.arguments, item.reason = {}, None, {}, ""
            item.status = "lapsed" if item.status in OPEN_APPROVAL else item.status
            tx.save_item(item)
        elif not (item.kind == "outcome" and item.status == "waiting"):
            tx.write("DELETE FROM toolsdk_inbox WHERE id = ?", (item.id,))
    return bool(denials)
