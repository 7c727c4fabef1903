"""Where a run files its effects and approvals, and how a later call finds those that may be the same as it.

A record is filed in a slot: a digest of its business key, or else of its run, its tool and the arguments that were
given. The slot leaves out every field of a model that has a default, so that no deploy moves a record. Many different
calls can therefore share one slot. Such a slot gets an index, or each call would load all that came before it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from toolsdk._call.identity import Entry, how_given
from toolsdk._call.run_calls import Identified
from toolsdk._data.digest import hashed
from toolsdk._ledger import memos
from toolsdk._ledger.records import EffectRecord, Fingerprint, ItemRecord
from toolsdk._ledger.transaction import ALL, Tx

R = TypeVar("R", EffectRecord, ItemRecord)
_RECENT = 8  # Of identical calls in a run, only the latest few can bear on the next.


class _Table(NamedTuple, Generic[R]):
    name: str
    in_slots: Callable[[Mapping[str, int], int], list[R]]
    by_id: Callable[[str], R | None]


def own_slot(tx: Tx, call: Identified) -> str:
    """The slot for this call's arguments, which later calls will look in."""
    fingerprint, ignored = call.identity.fingerprint, call.identity.ignored
    shape = sorted(name for name in fingerprint if how_given(fingerprint, name) == "given" and name not in ignored)
    if shape not in (shapes := tx.run(call.session.id).shapes.setdefault(call.spec.name, [])):
        shapes.append(shape)
    return _slot(call, shape)


def slots_of_arguments(tx: Tx, call: Identified) -> dict[str, list[str]]:
    """Every slot in which the run may have filed a call with these arguments, and the names that make it up."""
    shapes = tx.run(call.session.id).shapes.get(call.spec.name, [])
    return {_slot(call, shape): shape for shape in shapes if all(name in call.identity.fingerprint for name in shape)}


def effects_near(tx: Tx, call: Identified, slots: dict[str, list[str]]) -> list[EffectRecord]:
    """The effects that have this call's key, and those in its `slots` that may have its arguments."""
    identity = call.identity
    table = _Table("effects", partial(tx.effects_in_slots, tx.run(call.session.id).tenant), tx.effect)
    found = _records(tx, call, table, [*identity.key_slots, *identity.blank_slots], slots)
    return [each for each in found if each.slot not in identity.blank_slots or each.run_id == call.session.id]


def approvals_near(tx: Tx, call: Identified) -> list[ItemRecord]:
    identity = call.identity
    table = _Table("inbox", partial(tx.items_in_slots, call.session.id), tx.item)
    slots = {} if identity.key_slots else slots_of_arguments(tx, call)
    return _records(tx, call, table, identity.key_slots or identity.blank_slots, slots)


def _slot(call: Identified, shape: list[str]) -> str:
    digests = {name: Entry._make(call.identity.fingerprint[name]).required for name in shape}
    return hashed([call.session.id, call.spec.name, digests])


def _records(
    tx: Tx, call: Identified, table: _Table[R], key_slots: Sequence[str], slots: dict[str, list[str]]
) -> list[R]:
    identity, limits, found = call.identity, dict.fromkeys(key_slots, ALL), []
    is_shared = any(whole != required for whole, _, required, _ in identity.fingerprint.values())
    for slot, shape in slots.items():
        if not (is_shared or identity.key_slots):
            limits[slot] = _RECENT
        elif identity.key_slots or any(name in identity.ignored for name in shape):  # The index tells too much apart.
            limits[slot] = ALL
        else:
            found += _through_index(tx, call, table, slot, shape)
    return found + table.in_slots(limits, -1)


def _through_index(tx: Tx, call: Identified, table: _Table[R], slot: str, shape: list[str]) -> list[R]:
    """The index is brought up to date by whoever finds it behind, so it also covers records of an older release."""

    def names(fingerprint: Fingerprint) -> list[str]:
        forms = product(*({entry.whole, entry.chosen} for entry in (Entry._make(fingerprint[name]) for name in shape)))
        return [memos.indexed(table.name, slot, digests) for digests in forms]

    run_id, until = call.session.id, memos.indexed_until(table.name, slot)
    index = tx.memos(run_id, [until, *names(call.identity.fingerprint)])
    unindexed = table.in_slots({slot: ALL}, index.pop(until, -1))
    if len(unindexed) > _RECENT:
        new: dict[str, list[str]] = {}
        for record in reversed(unindexed):
            for name in names(record.fingerprint):
                new.setdefault(name, []).append(record.id)
        old = tx.memos(run_id, new)
        tx.remember(run_id, {name: old.get(name, []) + ids for name, ids in new.items()})
        tx.remember(run_id, {until: unindexed[0].position})
    return unindexed + [record for ids in index.values() for record in _latest(table, ids)]


def _latest(table: _Table[R], ids: list[str]) -> list[R]:
    """The newest few, and of effects as many more as it takes to reach one that is done."""
    found: list[R] = []
    for record in filter(None, map(table.by_id, reversed(ids))):
        found.append(record)
        if len(found) >= _RECENT and any(isinstance(each, ItemRecord) or each.state == "done" for each in found):
            break
    return found
