"""What the ledger already knows about a write: whether to replay it, wait, settle it, refuse it, or let it run."""

from __future__ import annotations

from itertools import chain
from typing import Literal, NamedTuple, TypeAlias

from toolsdk._call.endings import Refused, Replayed
from toolsdk._call.identity import Entry, same
from toolsdk._call.run_calls import RunCall, WriteCall
from toolsdk._data.digest import hashed
from toolsdk._declare.side_effects import Write
from toolsdk._ledger import effects, leases, memos, results
from toolsdk._ledger.records import EffectRecord, RunRecord
from toolsdk._ledger.states import CLAIMED, DOUBTFUL, STANDING
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Error, Found, Recovery, changed
from toolsdk._results.wording import ADVICE
from toolsdk._writes import filing

REPLAY_WINDOW = 600.0
"""For this long, an identical call under a new call id is taken for a slip. After it, it may be meant."""
_MOST_SIBLINGS = 20


class New(NamedTuple):
    """No earlier effect is this call."""

    key: str
    seen: str | None
    """The latest identical success when the call first looked."""
    repeats: tuple[str, ...]
    """The earlier effects that it may be a repeat of."""
    failed: EffectRecord | None
    """Its earlier try, which did not happen."""
    moves: int
    """The run's count of changes. While that stays the same, so does this answer."""


class Earlier(NamedTuple):
    """An earlier effect is this call, or stands in its way."""

    verdict: Literal["replay", "wait", "unknown", "conflict"]
    effect: EffectRecord
    is_redelivery: bool = False
    seen: str | None = None
    unsettled: float | None = None
    """For an unknown effect: seconds until "it did not happen" is believed, or None if that needs a person."""
    at: float = 0.0
    """When this was found, by the ledger's clock."""

    @property
    def key(self) -> str:
        return self.effect.id


Past: TypeAlias = New | Earlier


class Related(NamedTuple):
    """The effects that bear on a call. The lists are newest first."""

    delivered: EffectRecord | None
    """What its call id, or its approval, has stood for."""
    identical: list[EffectRecord]
    same_key: list[EffectRecord]
    siblings: list[EffectRecord]
    """The tool's other effects that are in doubt. This call may be one of them in other words."""


def recall(tx: Tx, call: WriteCall, before: Past | None) -> Past:
    """Read the history that bears on this call, and decide. `before` is what this call found when it last looked."""
    run = tx.run(call.session.id)
    if isinstance(before, New) and before.moves == run.moves and call.identity.key_slot is None:
        return before
    related = _related(tx, call)
    for effect in _standing(related.same_key):
        if effect.tenant != run.tenant or _is_anothers(effect, call):
            return Earlier("conflict", effect)
    seen = before.seen if before else next((each.id for each in related.identical if each.state == "done"), None)
    if (past := decide(call.write, run, related, seen, tx.now)) is None:
        return _new(call, run, related, seen)
    if _was_edited_from(past.effect, call):
        call.progress.edit_note = past.effect.edit_note
    unsettled = None if past.effect.bodies else effects.seconds_to_settle(tx, past.effect)
    return past._replace(seen=seen, unsettled=unsettled, at=tx.now)


def decide(write: Write, run: RunRecord, related: Related, seen: str | None, now: float) -> Earlier | None:
    """The rules of identity, in order. None means that the call is new."""
    if by_name := _by_id_or_key(related):
        return by_name
    for effect in reversed(related.identical):
        if not effect.reported and effect.run_id == run.id and effect.state in ("done", "failed", "unconfirmed"):
            return Earlier("replay", effect)
    if write.repeatable:
        return None
    standing = _standing(related.identical)
    if unfinished := next((each for each in standing if each.state != "done"), None):
        return by_state(unfinished)
    if standing and (standing[0].id != seen or _is_a_slip(write, run, standing[0], now)):
        return Earlier("replay", standing[0])
    running = (each for each in related.siblings if each.state == "running" and not effects.is_ours(each))
    return next((Earlier("wait", each) for each in running), None)


def stands_for(effect: EffectRecord, call: WriteCall) -> bool:
    """Whether the call asks for this effect, or in the same run for the one that an approver changed into it."""
    return same(effect.fingerprint, call.identity) or _was_edited_from(effect, call)


def may_be_half_done(effect: EffectRecord) -> bool:
    """Its requests were refused, but nobody has said that the body did nothing else, or that it may run twice."""
    return effect.state == "failed" and effect.unproven and not effect.may_resend


def answer(tx: Tx, call: WriteCall, past: Earlier) -> Refused | Replayed:
    """How a call ends that does not run because of its past."""
    effect, tool = past.effect, call.spec.name
    if past.verdict == "replay":
        return _replay(tx, call, past)
    if past.verdict == "unknown":
        return Refused(outcome_unknown(effect))
    is_same = stands_for(effect, call)
    if past.verdict == "conflict":
        state = "has happened" if effect.state == "done" else "may or may not have happened"
        key, other = ", ".join(call.write.key), "other credentials" if is_same else "other arguments"
        if effect.tenant != tx.run(call.session.id).tenant:
            other = "a tenant" if effect.tenant else "no tenant"
        message = f"Another {tool} call with the same {key} and {other} {state}. This did not run."
        return Refused(Error("conflict", message))
    if is_same and not effect.awaited:
        effect.awaited = True
        tx.save_effect(effect)
    return Refused(still_running(tool))


def still_running(tool: str) -> Error:
    return Error("in_progress", f"An earlier {tool} call is still running. This one did not start.")


def outcome_unknown(effect: EffectRecord) -> Error:
    message = effect.cause or f"{effect.tool} gave no result."
    if effect.state == "undo_unknown":
        message = f"It is not known whether the undo of {effect.tool} happened. {effect.cause}"
    recovery = Recovery(tier="ask_human", advice=ADVICE["outcome_unknown"], inbox_id=effect.item_id)
    return Error("outcome_unknown", message, recovery=recovery)


def note_delivery(tx: Tx, call: RunCall, effect_id: str) -> None:
    """Remember which effect the model's call id last stood for."""
    if call.caller.call_id is None:
        return
    run, name = tx.run(call.session.id), memos.delivery(call.caller.call_id)
    # While a call waited to be resumed, a later write may have been given its id.
    if not (call.caller.kind == "resume" and (memo := tx.memo(run.id, name)) and memo[1] == run.turn):
        tx.remember(run.id, {name: [effect_id, run.turn]})


def renew_delivery(tx: Tx, run_id: str, call_id: str) -> None:
    """Let a call id stand for its effect in this turn too. Only for a caller that never reuses an id."""
    if memo := tx.memo(run_id, name := memos.delivery(call_id)):
        tx.remember(run_id, {name: [memo[0], tx.run(run_id).turn]})


def _related(tx: Tx, call: WriteCall) -> Related:
    write, identity, run_id = call.write, call.identity, call.session.id
    filed, delivered = _filed(tx, call)
    watches_siblings = write.asks and identity.key_slot is None and not write.repeatable
    siblings = (
        tx.doubtful_effects(run_id, call.spec.name, leases.this_process(), _MOST_SIBLINGS) if watches_siblings else []
    )
    # One effect can be in several of these lists, and must lapse once.
    loaded = {each.id: each for each in (*siblings, *filed, *filter(None, [delivered]))}
    for effect in loaded.values():
        if write.verify is not None:
            effects.note_deaths(tx, effect)
        effects.lapse(tx, effect)
    filed = sorted(map(loaded.__getitem__, {each.id for each in filed}), key=lambda each: -each.position)
    identical = [each for each in filed if stands_for(each, call)]
    same_key = [each for each in filed if each.slot in identity.key_slots]
    return Related(delivered, identical, same_key, [loaded[each.id] for each in siblings])


def _filed(tx: Tx, call: WriteCall) -> tuple[list[EffectRecord], EffectRecord | None]:
    """The effects that are filed near this call, and the one that it has been delivered as before."""
    run, slots, caller = tx.run(call.session.id), filing.slots_of_arguments(tx, call), call.caller
    delivery = memos.delivery(caller.call_id) if caller.call_id else ""
    edited = list(map(memos.edited_effects, slots))
    found = tx.memos(run.id, filter(None, [delivery, *map(memos.keyed_effect, slots), *edited]))
    effect_id, turn = found.pop(delivery, (None, None))
    elsewhere = [*chain.from_iterable(found.pop(name, []) for name in edited), *found.values()]
    if caller.approval is not None:  # Another process may have resumed the same approval.
        item = tx.item(caller.approval.id)
        effect_id, turn = item and item.effect_id, run.turn
    rekeyed = [effect for effect in map(tx.effect, elsewhere) if effect and effect.run_id == run.id]
    filed = filing.effects_near(tx, call, slots) + rekeyed
    delivered = tx.effect(effect_id) if effect_id and turn == run.turn else None
    is_same = delivered and delivered.tool == call.spec.name and stands_for(delivered, call)
    return filed, delivered if is_same else None


def _by_id_or_key(related: Related) -> Earlier | None:
    """A call id or a business key names one effect, whenever the call comes."""
    if related.delivered is not None and related.delivered.state in STANDING:
        return by_state(related.delivered)._replace(is_redelivery=True)
    if related.same_key and (standing := _standing(related.identical)):
        return by_state(standing[0])
    return next((Earlier("conflict", holder) for holder in _standing(related.same_key)), None)


def _is_a_slip(write: Write, run: RunRecord, latest: EffectRecord, now: float) -> bool:
    """Whether a call only asks again for a success, with no write and no turn between them."""
    is_recent = now < max(latest.changed_at, latest.reported_at) + REPLAY_WINDOW
    return ((write.asks and is_recent) or latest.awaited) and latest.mark == run.mark


def _new(call: WriteCall, run: RunRecord, related: Related, seen: str | None) -> New:
    # A service gives its stored refusal again for the same key. Once that is known to be all, the next try is new.
    tried = (each for each in related.identical if each.state == "failed" and (each.unproven or not each.declines))
    failed = next((each for each in tried if same(each.fingerprint, call.identity, exactly=True)), None)
    entries = {name: Entry._make(entry) for name, entry in call.identity.fingerprint.items()}
    asked_for = {name: entry.whole for name, entry in entries.items() if entry.how != "generated"}
    earlier = sorted(each.id for each in related.identical)
    key = failed.id if failed else hashed([run.nonce, call.spec.name, asked_for, earlier])
    return New(key, seen, () if call.write.repeatable else _repeats(call.write, run, related), failed, run.moves)


def _repeats(write: Write, run: RunRecord, related: Related) -> tuple[str, ...]:
    repeats = [each.id for each in related.siblings if each.item_id is not None or not each.process]
    repeats += [each.id for each in related.identical if may_be_half_done(each)]
    for latest in _standing(related.identical)[:1]:
        # A twin that was told to come back for this result does not mean to make another effect.
        if write.asks or (latest.awaited and latest.mark[0] == run.turn):
            repeats.append(latest.id)
    return tuple(repeats)


def _replay(tx: Tx, call: WriteCall, past: Earlier) -> Replayed:
    effect = past.effect
    if effect.run_id != call.session.id and not effect.shared and call.caller.kind != "probe":
        effect.shared = True  # This run relies on it now, so its own run may no longer undo it.
        tx.save_effect(effect)
    result = results.load(effect.result, call.spec.returns)
    if isinstance(result, Found):
        result = changed(result, replayed=True)
    elif isinstance(result, Error) and result.code == "in_progress":
        result = changed(result, retryable=False)
    return Replayed(result, effect.id, counts=not (past.is_redelivery or call.began < effect.changed_at))


def _was_edited_from(effect: EffectRecord, call: WriteCall) -> bool:
    return effect.asked_as is not None and effect.run_id == call.session.id and same(effect.asked_as, call.identity)


def _is_anothers(effect: EffectRecord, call: WriteCall) -> bool:
    """An effect that was stored with no credentials belongs to its own run."""
    is_foreign = bool(effect.credentials) or effect.run_id != call.session.id
    return is_foreign and effect.credentials != call.identity.credentials


def _standing(found: list[EffectRecord]) -> list[EffectRecord]:
    return [effect for effect in found if effect.state in STANDING]


def by_state(effect: EffectRecord) -> Earlier:
    return Earlier("wait" if effect.state in CLAIMED else "unknown" if effect.state in DOUBTFUL else "replay", effect)
