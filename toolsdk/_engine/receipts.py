"""What a run has really done, and what it has left open. It rests on the ledger, and on nothing that a model said."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, final

from toolsdk._call.endings import Ending, Refused
from toolsdk._call.run_calls import WriteCall
from toolsdk._data.digest import hashed
from toolsdk._data.frozen import thaw
from toolsdk._data.plain import brief
from toolsdk._data.secrets import mask, named_secrets
from toolsdk._data.visible import safe
from toolsdk._engine.audit import EffectInfo, info
from toolsdk._ledger import effects, items, memos
from toolsdk._ledger.facts import read_checklist
from toolsdk._ledger.records import EffectRecord, Fingerprint, ItemRecord, RunRecord
from toolsdk._ledger.states import CLAIMED, DOUBTFUL, OPEN_APPROVAL, STANDING, State
from toolsdk._ledger.transaction import ALL, Tx
from toolsdk._results.variants import Error

_LEADS = {
    "done": "Done",
    "elsewhere": "Already done before",
    "undone": "Undone",
    "unknown": "Not sure",
    "waiting": "Not done yet",
    "failed": "Not done",
}
_WHY_REFUSED = {
    "denied": "It is not allowed.",
    "budget_exceeded": "It is over a spending limit.",
    "rate_limited": "There have been too many of these.",
    "precondition_failed": "Something that it needs was missing.",
    "conflict": "It clashes with an earlier one.",
    "stopped": "The work had been stopped.",
}
_LISTS: dict[State, str] = dict.fromkeys(STANDING, "unknown") | {"done": "done", "undone": "undone", "failed": "failed"}
_WHY_NOT_RUN = {
    "waiting": "It waits for approval.",
    "approved": "It is approved and has not run.",
    "denied": "It was denied.",
    "lapsed": "Nobody approved it in time.",
}


@final
@dataclass(frozen=True)
class Receipt:
    """A run's writes by what became of them, oldest first. `str()` says it in sentences, for an end user.

    The manual's reference defines the five lists.

    An entry that never started has the state `new`, and the `id` of its inbox item if it has one. Reads, and calls with
    invalid arguments, are only in the trace.

    `str()` leaves out injected arguments. It adds the writes that another run had already made. It also names the tools
    with no `effect` that ran, since nobody knows what they changed.
    """

    done: list[EffectInfo]
    undone: list[EffectInfo]
    unknown: list[EffectInfo]
    waiting: list[EffectInfo]
    failed: list[EffectInfo]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


class _Entry(NamedTuple):
    position: int
    heading: str
    info: EffectInfo
    injected: Collection[str] | None

    @property
    def sentence(self) -> str:
        """A model wrote the arguments, so they are quoted, and cannot pass for a line of their own."""
        # Format 1 does not say which arguments were injected, so there an end user is shown none.
        shown = {name: each for name, each in self.info.args.items() if name not in (self.injected or ())}
        given = [] if self.injected is None else [pair for pair in shown.items() if pair[1] not in (None, "")]
        details = ", ".join(f"{name if name.isidentifier() else brief(name)} {brief(each)}" for name, each in given)
        what = f"{self.info.tool} ({details})" if details else self.info.tool
        return safe(f"{_LEADS[self.heading]}: {what}. {self.info.reason}".rstrip())


def receipt(tx: Tx, run_id: str) -> Receipt:
    _lapse(tx, run_id)
    entries = sorted(_entries(tx, run_id), key=lambda each: each.position)
    lists = {name: [each for each in entries if each.heading == name] for name in _LEADS}
    lines = [each.sentence for several in lists.values() for each in several]
    if undeclared := tx.run(run_id).undeclared:
        lines.append(f"Not recorded: whatever {' and '.join(undeclared)} may have changed.")
    own = {name: [each.info for each in several] for name, several in lists.items() if name != "elsewhere"}
    return Receipt(**own, _text="\n".join(lines) or "Nothing was changed.")


def note_if_not_sent(tx: Tx, call: WriteCall, ending: Ending, effect: EffectRecord | None) -> None:
    """A write that leaves its run no effect and no request would otherwise be missing from the receipt."""
    if effect is not None and effect.run_id != call.session.id and effect.state == "done":
        why = ""
    elif isinstance(ending, Refused) and isinstance(ending.result, Error) and ending.result.code in _WHY_REFUSED:
        why = _WHY_REFUSED[ending.result.code]
    else:
        return
    which, injected = _which(call.spec.name, call.as_asked.identity.fingerprint), list(call.spec.parameters.injected)
    note = which, tx.run(call.session.id).events, tx.now, call.spec.name, call.shown.data, injected, why
    tx.remember(call.session.id, {memos.not_sent(which): note})


def standing(tx: Tx, run_id: str) -> list[EffectInfo]:
    """The receipt's `done` and `unknown`, in one list."""
    return list(map(info, _effects(tx, run_id, STANDING)))


def remaining(tx: Tx, run_id: str) -> list[str]:
    """The checklist's open items, the receipt's `waiting`, and what of its `unknown` somebody has to find out."""
    _lapse(tx, run_id)
    lines = [item for item, done in read_checklist(tx, run_id).items() if not done]
    for item in tx.items_in(OPEN_APPROVAL, run_id):
        if item.kind == "approval":
            state = "waits for approval" if item.status == "waiting" else "is approved and has not run"
            lines.append(f"{item.tool} {brief(thaw(item.args))} {state} ({item.id})")
    for effect in _effects(tx, run_id, (*DOUBTFUL, *CLAIMED)):
        if effect.item_id is not None or not effects.is_ours(effect):
            what = "the undo of " * effect.state.startswith("undo") + f"{effect.tool} {brief(info(effect).args)}"
            lines.append(f"{what} has an unknown outcome ({effect.item_id or 'claimed by another process'})")
    return lines


def _lapse(tx: Tx, run_id: str) -> None:
    tx.run(run_id)
    effects.lapse_all(tx, run_id)
    items.lapse_all(tx, run_id)


def _entries(tx: Tx, run_id: str) -> Iterator[_Entry]:
    """A refusal is left out if the same call has an effect or a request, which says more."""
    told = set()
    for effect in _effects(tx, run_id, tuple(_LISTS)):
        told |= {_which(effect.tool, each) for each in (effect.fingerprint, effect.asked_as) if each is not None}
        yield _made(effect)
    # Only the latest request for a call says where it stands.
    asked = {_which(each.tool, each.fingerprint): each for each in tx.items_of(run_id) if each.kind == "approval"}
    for which, item in asked.items():
        if item.status in _WHY_NOT_RUN:
            told.add(which)
            yield _asked_for(item)
    for which, *note in tx.memos_around(run_id, memos.NOT_SENT, memos.NOT_SENT, ALL):
        if which not in told:
            yield _not_sent(tx.run(run_id), *note)


def _effects(tx: Tx, run_id: str, states: tuple[State, ...]) -> list[EffectRecord]:
    return tx.effects_in(states, run_id)[::-1]


def _made(effect: EffectRecord) -> _Entry:
    is_half_done = effect.state == "failed" and effect.unproven
    reason = "It was refused, though a part of it may have been done before." if is_half_done else None
    return _Entry(effect.position, _LISTS[effect.state], info(effect, reason), effect.injected)


def _which(tool: str | None, fingerprint: Fingerprint) -> str:
    """Equal for calls of one tool with the same arguments."""
    return hashed([tool, {name: entry[0] for name, entry in fingerprint.items()}])


def _not_sent(run: RunRecord, position: int, time: float, tool: str, args: Any, injected: Any, why: str) -> _Entry:
    shown = EffectInfo(tool, args, "", why, run.id, run.tenant, time, "new")
    return _Entry(position, "failed" if why else "elsewhere", shown, injected)


def _asked_for(item: ItemRecord) -> _Entry:
    """A call that has not started has no effect, so it goes by the id of its inbox item."""
    args, why = mask(given := thaw(item.args), named_secrets(given)), _WHY_NOT_RUN[item.status]
    shown = EffectInfo(item.tool or "", args, "", why, item.run_id, item.tenant, item.created, "new", id=item.id)
    return _Entry(item.position, "waiting" if item.status in OPEN_APPROVAL else "failed", shown, item.injected)
