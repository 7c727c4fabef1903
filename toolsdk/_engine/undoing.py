"""The stages of one undo."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from toolsdk._attempts.running import Try
from toolsdk._call.calls import BY_CODE, Quote
from toolsdk._call.identity import identify
from toolsdk._call.progress import Claim
from toolsdk._call.run_calls import RunCall, WriteCall
from toolsdk._call.session import Session, in_run
from toolsdk._call.storing import restore
from toolsdk._checks import is_async
from toolsdk._classify.returns import from_hook
from toolsdk._data.digest import hashed
from toolsdk._data.secrets import mask
from toolsdk._declare.side_effects import Irreversible
from toolsdk._drivers.steps import Step, Steps
from toolsdk._engine import opening
from toolsdk._ledger import effects, results
from toolsdk._ledger.records import EffectRecord
from toolsdk._ledger.states import STANDING
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import AnyResult, Error, Found, words_of
from toolsdk._writes import claims

WHY_NOT = {
    "running": "It is still running.",
    "unknown": "It is not known whether it happened.",
    "unconfirmed": "It is not known whether it happened.",
    "undoing": "Another rollback is undoing it.",
    "undo_unknown": "It is not known whether its undo happened.",
}


class UndoEnding(NamedTuple):
    where: Literal["undone", "failed", "remaining"] | None
    """The list of the report that the write goes to. None if it no longer stands."""
    reason: str = ""


class Prepared(NamedTuple):
    call: WriteCall
    attempt: Callable[[RunCall], Step]


GONE = UndoEnding(None)
BUSY = UndoEnding("failed", "The undo of this write, or of a later one, is still running.")


def prepare(session: Session, effect_id: str) -> Steps[Prepared | UndoEnding]:
    """Rebuild the write's call, and the value that it gave, from the ledger."""
    effect = yield from in_run(session, lambda tx: _look(tx, effect_id), "write")
    if isinstance(effect, UndoEnding):
        return effect
    if effect.run_id != session.id:  # It failed here after all, and another run has made it since.
        return GONE
    if (tool := session.find_tool(effect.tool)) is None:
        return UndoEnding("remaining", "Its tool is not in this toolbox.")
    if tool.spec.write is None or (hook := tool.spec.write.undo) is None:
        return UndoEnding("remaining", "It has no undo.")
    if effect.result is None or effect.result.get("cut"):
        return UndoEnding("failed", "Its undo needs its whole result, which was too large to keep.")
    if not isinstance(found := results.load(effect.result, tool.spec.returns), Found):
        return UndoEnding("failed", "Its undo needs its result, which held a secret and so was not stored.")
    request = opening.request_in(session, tool, {}, BY_CODE)
    if isinstance(arguments := restore(request, effect), Error):
        return UndoEnding("failed", arguments.message)

    def attempt(call: RunCall) -> Step:
        body = partial(hook, call.public(), found.value)
        return Try(call, body, is_async(hook), partial(from_hook, writes=True))

    key, quote = hashed([effect.id, "undo"]), Quote(tool.spec.preview_returns.restore(effect.preview))
    call = opening.with_arguments(request, arguments, {}).but(role="undo", key=key, quote=quote)
    # The write's `verify` and `idempotent` say nothing of its undo, which is sent like a write that has neither.
    return Prepared(WriteCall(**vars(call), identity=identify(tool.spec, arguments), write=Irreversible()), attempt)


def claim(tx: Tx, call: WriteCall, effect_id: str) -> Claim | UndoEnding:
    effect = _look(tx, effect_id)
    return effect if isinstance(effect, UndoEnding) else claims.take(tx, call, effect, "undo")


def ending_of(call: WriteCall, held: Claim, result: AnyResult) -> UndoEnding:
    if isinstance(result, Found):
        return UndoEnding("undone")
    what = WHY_NOT["undo_unknown"] if held.doubted else "Its undo failed."
    return UndoEnding("failed", f"{what} {mask(words_of(result), call.sensitive)}")


def _look(tx: Tx, effect_id: str) -> EffectRecord | UndoEnding:
    """The effect as it is now, if it is its turn to be undone, or else why not."""
    effect = tx.effect(effect_id)
    if effect is not None and effect.state in ("done", "undoing") and not effect.pruned:
        effects.lapse_all(tx, effect.run_id)
        if any(effects.is_alive(tx, each) for each in tx.effects_in(["undoing", "undo_unknown"], effect.run_id)):
            return BUSY
        effect = tx.effect(effect_id)
    return GONE if effect is None else _obstacle(effect) or effect


def _obstacle(effect: EffectRecord) -> UndoEnding | None:
    if effect.state not in STANDING:
        return GONE
    if effect.state != "done":
        return UndoEnding("failed" if effect.state.startswith("undo") else "remaining", WHY_NOT[effect.state])
    if effect.pruned:
        return UndoEnding("remaining", "Its run was pruned, so it is kept for good.")
    return UndoEnding("remaining", "It was replayed to another run, which relies on it.") if effect.shared else None
