"""Record how a claim ended, and let it go."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from toolsdk._attempts.running import result_of
from toolsdk._call.progress import Claim
from toolsdk._call.run_calls import RunCall
from toolsdk._classify.returns import from_hook, from_return
from toolsdk._classify.signals import code_of_signal
from toolsdk._data.cuts import both_ends
from toolsdk._data.describe import describe
from toolsdk._data.plain import compact
from toolsdk._errors import LedgerError
from toolsdk._ledger import effects, results
from toolsdk._ledger.records import EffectRecord
from toolsdk._ledger.states import TRANSITIONS, Move
from toolsdk._ledger.transaction import Tx
from toolsdk._replies.statuses import is_refusal
from toolsdk._results.codes import CODES
from toolsdk._results.variants import AnyResult, Error, Found, marks, words_of
from toolsdk._writes.hints import hint_for_author
from toolsdk._writes.sending import doubt, has_exited

_LARGE_RESULT = 100_000
_FOR_UNDO: dict[Move | None, Move] = {"succeed": "undo_succeed", "fail": "undo_fail", "doubt": "undo_doubt"}


@dataclass(frozen=True)
class Closing:
    """The ledger operation that records how a claim ended. Doing it twice changes nothing."""

    call: RunCall
    claim: Claim
    how: Move | None
    stored: dict[str, Any] | None
    reported: bool
    exited: bool
    why: str = ""
    hint: str = ""
    unproven: bool = False
    declined: bool = False

    def __call__(self, tx: Tx) -> EffectRecord | None:
        self.call.enter(tx)
        effect, token, is_undo = tx.effect(self.claim.effect_id), self.claim.token, self.call.role == "undo"
        if effect is None:
            return None
        if self.exited:
            effects.note_exit(tx, effect, token)
        # A success counts whenever it comes. A failure says nothing about a claim that was taken after it.
        counts = self.how == "succeed" or effect.claim == token
        how = _FOR_UNDO.get(self.how) if is_undo else self.how
        if how is not None and counts and (effect.state, how) in TRANSITIONS:
            effect.hint = self.hint
            if not is_undo:
                effect.result, effect.reported, effect.unproven = self.stored, self.reported, self.unproven
            effect.declines += self.declined
            effects.move(tx, effect, how, self.why, call=self.call.ref)
            return effect
        if how == "succeed" and effect.state == "done" and effect.result is None and not effect.pruned:
            effect.result = self.stored
        tx.save_effect(effect)
        return effect

    def in_brief(self) -> Closing:
        """Without a large result, which may be what the ledger has no room for."""
        return replace(self, stored=None) if len(compact(self.stored)) > _LARGE_RESULT else self


def after_result(call: RunCall, claim: Claim, result: AnyResult, *, reported: bool) -> Closing:
    """A repeatable tool's doubtful failure is the caller's to judge, so nobody is asked about it."""
    return _closing(call, claim, result, "hand_back" if claim.write.repeatable else "doubt", reported)


def after_signal(call: RunCall, claim: Claim, signal: BaseException) -> Closing:
    """For a claim that ends in a cancellation or another signal, so that its caller gets no result."""
    if (attempt := call.progress.latest) is not None and not attempt.is_judged:
        # `errors=` can vouch that a framework's signal comes before the effect, if it names the signal's class.
        code = code_of_signal(signal, call.spec.errors) if signal is attempt.raised and call.role == "body" else None
        if code is None or CODES[code].maybe_applied:
            doubt(call, claim)
    cut_short = Error("internal", f"It was interrupted by {describe(signal)}", maybe_applied=claim.doubted)
    result = cut_short if claim.result is None else claim.result
    return _closing(call, claim, result, "doubt", reported=not isinstance(result, Found))


def release(call: RunCall) -> None:
    """Let the claim go. If a body was abandoned, the claim stays alive until it exits, and its outcome is recorded.

    What a body left behind may never end, as with a client's keep-alive. So it counts like a silent process.
    """
    if (claim := call.progress.claim) is None:
        return
    if not call.progress.abandoned:
        call.session.ledger.keeper.release(claim.token)
    if not has_exited(call, claim):
        threading.Thread(target=_await_exit, args=(call, claim), name="toolsdk-late", daemon=True).start()


def _closing(call: RunCall, claim: Claim, result: AnyResult, if_doubted: Move, reported: bool) -> Closing:
    exited = has_exited(call, claim)
    if isinstance(result, Found):
        return Closing(call, claim, "succeed", results.store(result, call.secrets), reported, exited)
    stored = results.store_masked(result, call.sensitive)
    if not claim.doubted:
        origin, unproven = marks(result).origin, marks(result).unproven
        is_final = isinstance(result, Error) and not result.retryable
        declined = is_final and origin is not None and is_refusal(origin.status)
        return Closing(call, claim, "fail", stored, reported, exited, _cause(call, result), "", unproven, declined)
    if hint := hint_for_author(call, claim.write, result) if if_doubted == "doubt" else "":
        call.log("The outcome of %s is unknown. %s", call.spec.name, hint)
    return Closing(call, claim, if_doubted, stored, reported, exited, _cause(call, result), hint)


def _cause(call: RunCall, result: AnyResult) -> str:
    said = both_ends(words_of(result), call.sensitive)
    return said if isinstance(result, Error) else f"The tool answered {result.kind}: {said}"


def _await_exit(call: RunCall, claim: Claim) -> None:
    from concurrent.futures import as_completed

    read = partial(from_hook, writes=True) if call.role == "undo" else from_return
    attempts, keeper = dict(call.progress.abandoned), call.session.ledger.keeper
    for future in as_completed(attempts):
        raw, error = future.result()
        try:
            finished = error is None and not hasattr(raw, "__await__")
            late = result_of(call, attempts[future], raw, None, read) if finished else None
        except Exception:  # It is a signal, and nobody is left to hear it.
            late = None
        if isinstance(late, Found):
            stored = results.store(late, call.secrets)
            _record_late(Closing(call, claim, "succeed", stored, reported=False, exited=False))
    if claim.leftovers is not None:
        keeper.release(claim.token)
        claim.leftovers.result()
    _record_late(Closing(call, claim, None, None, reported=False, exited=True))
    keeper.release(claim.token)


def _record_late(closing: Closing) -> None:
    call = closing.call
    try:
        if not call.progress.crashed:
            call.session.ledger.transact(closing)
    except LedgerError as problem:
        call.log("The late outcome of %s could not be recorded yet: %s", call.spec.name, problem)
        call.session.ledger.later(closing.in_brief(), closing)
