"""What the ledger already knows about a write: whether to replay it, wait, settle it, refuse it, or let it run."""

from __future__ import annotations

from typing import Literal, NamedTuple

from toolsdk._call.before.identity import Entry, depth, own_slot, same, slots
from toolsdk._call.state import CallState, Identity
from toolsdk._data.digest import hashed
from toolsdk._declare.side_effects import Write
from toolsdk._ledger import effects, leases, results
from toolsdk._ledger.records import EffectRecord, RunRecord
from toolsdk._ledger.states import CLAIMED, DOUBTFUL, STANDING
from toolsdk._ledger.transaction import ALL, Tx
from toolsdk._results.variants import AnyResult, Error, Found, Recovery, changed

REPLAY_WINDOW = 600.0
"""For this long, an identical call under a new call id is taken for a slip. After it, it may be meant."""


class Past(NamedTuple):
    verdict: Literal["new", "replay", "wait", "unknown", "conflict"] = "new"
    effect: EffectRecord | None = None
    is_redelivery: bool = False
    repeats: tuple[str, ...] = ()
    """For a new effect: the earlier ones that it may be a repeat of."""
    failed: EffectRecord | None = None
    """For a new effect: its earlier try, which did not happen."""
    unsettled: float | None = None
    """For an unknown effect: seconds until "it did not happen" is believed, or None if that needs a person."""


def recall(tx: Tx, call: CallState) -> Past:
    """Read the history that bears on this call, and decide. It also sets the call's key."""
    write, identity, run = call.spec.write, call.identity, tx.run(call.run.id)
    assert write is not None and identity is not None
    keyed = identity.key_slot is not None
    if call.recalled is not None and call.recalled[0] == run.moves and not keyed:
        return call.recalled[1]  # type: ignore[no-any-return]
    filed = _filed(tx, run, call)
    delivered = _delivered_before(tx, call, run)
    watches_siblings = write.asks and not keyed and not write.repeatable
    siblings = tx.doubtful_effects(run.id, call.spec.name, leases.this_process(), 20) if watches_siblings else []
    # One effect can be in several of these lists, and must lapse once.
    loaded = {each.id: each for each in (*siblings, *filed, *filter(None, [delivered]))}
    for effect in loaded.values():
        if write.verify is not None:
            effects.note_deaths(tx, effect)
        effects.lapse(tx, effect)
    filed = sorted(map(loaded.__getitem__, {each.id for each in filed}), key=lambda each: -each.position)
    identical = [each for each in filed if same(each.fingerprint, identity)]

    same_key = [each for each in filed if each.slot in identity.key_slots]
    if strangers := [each for each in same_key if each.state in STANDING and _is_anothers(each, identity, run)]:
        return Past("conflict", strangers[0])
    if call.seen is None:
        call.seen = (next((each.id for each in identical if each.state == "done"), None),)
    siblings = [loaded[each.id] for each in siblings]
    past = decide(write, run, delivered, identical, same_key, siblings, call.seen[0], tx.now)
    if past.effect is not None:
        call.key = past.effect.id
        return past._replace(unsettled=None if past.effect.bodies else effects.seconds_to_settle(tx, past.effect))
    # A service gives its stored refusal again for the same key. Once that is known to be all, the next try is new.
    tried = (each for each in identical if each.state == "failed" and (each.unproven or not each.declines))
    failed = next((each for each in tried if same(each.fingerprint, identity, exactly=True)), None)
    entries = {name: Entry._make(entry) for name, entry in identity.fingerprint.items()}
    asked_for = {name: entry.whole for name, entry in entries.items() if entry.how != "generated"}
    call.key = (
        failed.id if failed else hashed([run.nonce, call.spec.name, asked_for, sorted(each.id for each in identical)])
    )
    call.recalled = (run.moves, past := past._replace(failed=failed))
    return past


def decide(
    write: Write,
    run: RunRecord,
    delivered: EffectRecord | None,
    identical: list[EffectRecord],
    same_key: list[EffectRecord],
    siblings: list[EffectRecord],
    seen: str | None,
    now: float,
) -> Past:
    """The rules of identity. Lists are newest first; `seen` is the latest success when the call first looked."""
    if delivered is not None and delivered.state in STANDING:
        return _by_state(delivered)._replace(is_redelivery=True)
    standing = [each for each in identical if each.state in STANDING]
    if same_key and standing:
        return _by_state(standing[0])
    if holder := next((each for each in same_key if each.state in STANDING), None):
        return Past("conflict", holder)
    for effect in reversed(identical):
        if not effect.reported and effect.run_id == run.id and effect.state in ("done", "failed", "unconfirmed"):
            return Past("replay", effect)
    if write.repeatable:
        return Past()
    if unfinished := next((each for each in standing if each.state != "done"), None):
        return _by_state(unfinished)

    repeats = [each.id for each in siblings if each.item_id is not None or not each.process]
    repeats += [each.id for each in identical if may_be_half_done(each)]
    if standing:
        latest = standing[0]
        is_recent = now < max(latest.changed_at, latest.reported_at) + REPLAY_WINDOW
        if latest.id != seen or (((write.asks and is_recent) or latest.awaited) and latest.mark == run.mark):
            return Past("replay", latest)
        # A twin that was told to come back for this result does not mean to make another effect.
        repeats += [latest.id] if write.asks or (latest.awaited and latest.mark[0] == run.turn) else []
    if running := next((each for each in siblings if each.state == "running" and not effects.is_ours(each)), None):
        return Past("wait", running)
    return Past(repeats=tuple(repeats))


def may_be_half_done(effect: EffectRecord) -> bool:
    """Its requests were refused, but nobody has said that the body did nothing else, or that it may run twice."""
    return effect.state == "failed" and effect.unproven and not effect.may_resend


def answer(tx: Tx, call: CallState, past: Past) -> AnyResult:
    """The result of a call that does not run because of its past."""
    effect, tool = past.effect, call.spec.name
    assert effect is not None and call.spec.write is not None and call.identity is not None
    if past.verdict == "unknown":
        return outcome_unknown(effect)
    if past.verdict == "conflict":
        state = "has happened" if effect.state == "done" else "may or may not have happened"
        key = ", ".join(call.spec.write.key)
        other = "credentials" if same(effect.fingerprint, call.identity) else "arguments"
        return Error(
            "conflict", f"Another {tool} call with the same {key} and other {other} {state}. This did not run."
        )
    if past.verdict == "wait":
        if not effect.awaited and same(effect.fingerprint, call.identity):
            effect.awaited = True
            tx.save_effect(effect)
        return Error("in_progress", f"An earlier {tool} call is still running. This one did not start.")
    if effect.run_id != call.run.id and not effect.shared and not call.probing:
        effect.shared = True  # This run relies on it now, so its own run may no longer undo it.
        tx.save_effect(effect)
    call.delivers = effect.id
    call.counted = not (past.is_redelivery or call.began < effect.changed_at)
    result = results.load(effect.result, call.spec.returns)
    if isinstance(result, Found):
        return changed(result, replayed=True)
    return changed(result, retryable=False) if isinstance(result, Error) and result.code == "in_progress" else result


def outcome_unknown(effect: EffectRecord) -> Error:
    what = f"the undo of {effect.tool}" if effect.state == "undo_unknown" else effect.tool
    advice = (
        "Do not send it again with other arguments, and do not report it as done or as failed. A person has "
        "been asked to find out. The same call is safe, and gives the outcome once it is known."
    )
    recovery = Recovery(tier="ask_human", advice=advice, inbox_id=effect.item_id)
    return Error("outcome_unknown", f"It is not known whether {what} happened. {effect.cause}", recovery=recovery)


def note_delivery(tx: Tx, call: CallState, effect_id: str) -> None:
    """Remember which effect the model's call id last stood for."""
    if call.call_id is None:
        return
    name, turn = _delivery(call.call_id), tx.run(call.run.id).turn
    if not (call.resumed and (memo := tx.memo(call.run.id, name)) and memo[1] == turn):  # A later write has the id.
        tx.remember(call.run.id, {name: [effect_id, turn]})


def renew_delivery(tx: Tx, run_id: str, call_id: str) -> None:
    """Let a call id stand for its effect in this turn too. Only for a caller that never reuses an id."""
    if memo := tx.memo(run_id, _delivery(call_id)):
        tx.remember(run_id, {_delivery(call_id): [memo[0], tx.run(run_id).turn]})


def file_effect(tx: Tx, call: CallState) -> str:
    """The slot for this call's effect. A keyed one can be found by its arguments too, in case the key is changed."""
    assert call.identity is not None
    slot = own_slot(tx.run(call.run.id), call)
    if call.identity.key_slot is not None:
        tx.remember(call.run.id, {f"keyed {slot}": call.key})
    return call.identity.key_slot or slot


def _filed(tx: Tx, run: RunRecord, call: CallState) -> list[EffectRecord]:
    assert call.identity is not None
    found = [effect for slot in call.identity.key_slots for effect in tx.effects_in_slots({slot: ALL})]
    for slot in call.identity.blank_slots:
        found += [effect for effect in tx.effects_in_slots({slot: ALL}) if effect.run_id == run.id]
    for slot in slots(run, call):
        found += tx.effects_in_slots({slot: depth(call)})
        if (effect_id := tx.memo(run.id, f"keyed {slot}")) and (effect := tx.effect(effect_id)):
            found += [effect] if effect.run_id == run.id else []
    return found


def _delivered_before(tx: Tx, call: CallState, run: RunRecord) -> EffectRecord | None:
    assert call.identity is not None
    effect_id = None
    if call.resumes is not None:  # Another process may have resumed the same approval.
        item = tx.item(call.resumes.id)
        effect_id = item.effect_id if item else None
    elif call.call_id is not None and (memo := tx.memo(run.id, _delivery(call.call_id))) and memo[1] == run.turn:
        effect_id = memo[0]
    effect = tx.effect(effect_id) if effect_id else None
    is_same = effect and effect.tool == call.spec.name and same(effect.fingerprint, call.identity)
    return effect if is_same else None


def _is_anothers(effect: EffectRecord, identity: Identity, run: RunRecord) -> bool:
    """An effect that was stored with no caller belongs to its own run."""
    return effect.caller != identity.caller and bool(effect.caller or effect.run_id != run.id)


def _delivery(call_id: str) -> str:
    return f"delivery {hashed(call_id)}"


def _by_state(effect: EffectRecord) -> Past:
    return Past("wait" if effect.state in CLAIMED else "unknown" if effect.state in DOUBTFUL else "replay", effect)
