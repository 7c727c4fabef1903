"""Undo a run's writes, newest first."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import final

from toolsdk._call.calls import SCOPE
from toolsdk._call.session import Session, in_run
from toolsdk._drivers.steps import Sleep, Steps
from toolsdk._engine.audit import EffectInfo, info
from toolsdk._engine.entries import undo
from toolsdk._engine.placement import refuse_nested_write
from toolsdk._engine.undoing import BUSY, UndoEnding
from toolsdk._errors import LedgerError, UsageError
from toolsdk._ledger import effects, items
from toolsdk._ledger.records import EffectRecord
from toolsdk._ledger.states import OPEN_APPROVAL, STANDING
from toolsdk._ledger.transaction import Tx


@final
@dataclass(frozen=True)
class Rollback:
    """What a rollback did. Each list is newest first, and no write is in two."""

    undone: list[EffectInfo] = field(default_factory=list)
    failed: list[EffectInfo] = field(default_factory=list)
    """The undo failed, or its outcome is unknown."""
    remaining: list[EffectInfo] = field(default_factory=list)
    """It has no undo, it is unknown, or another run relies on it."""


def roll_back(session: Session, keep: Collection[str]) -> Steps[Rollback]:
    if session.dry_run:
        raise UsageError("A dry run changes nothing, and a rollback would. Open the run without dry_run.")
    refuse_nested_write("A rollback", SCOPE.get())
    report, clock = Rollback(), session.ledger.clock
    waited, patience = 0.0, session.policy_for(None).max_wait
    for effect in (yield from in_run(session, partial(_begin, session.id, keep))):
        try:
            # Two undos must not overlap, or the older write's could be overwritten by the newer one's.
            while (ending := (yield from undo(session, effect.id))) is BUSY and waited < patience:
                yield Sleep(clock, pause := min(0.05 + waited / 2, 2))
                waited += pause
        except LedgerError as error:
            ending = UndoEnding("failed", str(error))
        if ending.where is not None:
            getattr(report, ending.where).append(info(effect, ending.reason))
    return report


def _begin(run_id: str, keep: Collection[str], tx: Tx) -> list[EffectRecord]:
    tx.emit(run_id, "rollback", None, {})
    for item in tx.items_in(OPEN_APPROVAL, run_id):
        if item.kind == "approval":
            items.set_status(tx, item, "void", text="The run was rolled back.")
    effects.lapse_all(tx, run_id)
    for effect in tx.effects_in(["failed"], run_id):
        if effect.is_owed:
            effects.write_off(tx, effect.id)
    standing = [effect for effect in tx.effects_in(STANDING, run_id) if effect.id not in keep]
    for effect in standing:
        if effect.state in ("running", "unknown"):
            effect.called_off = True
            tx.save_effect(effect)
    return standing
