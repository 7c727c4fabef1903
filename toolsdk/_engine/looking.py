"""A write's first stage: look in the history, and wait for a twin that is still running."""

from __future__ import annotations

from contextlib import suppress
from typing import TypeAlias

from toolsdk._attempts.running import waited_to_retry
from toolsdk._call.endings import Refused, Replayed
from toolsdk._call.run_calls import WriteCall, in_call
from toolsdk._drivers.steps import Steps
from toolsdk._engine import loops
from toolsdk._engine.handing_back import wait_for_resumed
from toolsdk._engine.opening import with_key
from toolsdk._ledger.transaction import Tx, WouldWrite
from toolsdk._permission import edits, vetting
from toolsdk._writes import history
from toolsdk._writes.history import Earlier, New, Past

Looked: TypeAlias = Past | Refused | Replayed


def look(call: WriteCall) -> Steps[Looked]:
    """It gives an `Earlier` only if the outcome of that effect is unknown."""
    # Most calls are new, and that needs no lock, since the claim decides again. Every other answer does,
    # because it lapses claims or marks an effect as shared.
    if call.policy.max_calls is None:
        with suppress(WouldWrite):
            if isinstance(found := (yield from in_call(call, "read", _first_look)), New):
                return found
    found = yield from in_call(call, "write", _first_look)

    if isinstance(found, Earlier) and found.verdict == "wait" and call.caller.reads_result:
        yield from wait_for_resumed(call.session)
        found = yield from in_call(call, "write", _look_again, found, False)
    waiting, running = call.acting_as("body"), history.still_running(call.spec.name)
    while isinstance(found, Earlier) and found.verdict == "wait":
        if call.caller.kind == "probe" or not (yield from waited_to_retry(waiting, running, safe_to_repeat=True)):
            return Refused(running)
        found = yield from in_call(call, "write", _look_again, found, False)

    if isinstance(found, Earlier) and found.effect.run_id != call.session.id:
        # Another run's outcome is given only to a call that could have made it.
        if refusal := (yield from vetting.vet(with_key(call, found.key))):
            return refusal
        found = yield from in_call(call, "write", _look_again, found, True)
    return Refused(running) if isinstance(found, Earlier) and found.verdict == "wait" else found


def _first_look(tx: Tx, call: WriteCall) -> Looked:
    if not tx.run(call.session.id).events:  # The call's key comes from its run's nonce, so a new run is stored first.
        tx.save_runs()
    past = history.recall(tx, call, None)
    if isinstance(past, Earlier) and past.is_redelivery:
        return _follow(tx, call, past, False)
    admitted = loops.admit(tx, call)
    if isinstance(admitted, Refused) and not _is_twin(call, past):
        return admitted
    if isinstance(past, New) and edits.is_outdated(tx, call):
        return edits.EDITED
    return _follow(tx, call, past, False)


def _look_again(tx: Tx, call: WriteCall, before: Earlier, is_vetted: bool) -> Looked:
    return _follow(tx, call, history.recall(tx, call, before), is_vetted)


def _is_twin(call: WriteCall, past: Past) -> bool:
    """A call that ran beside an identical one shares its outcome, even if that one has used up the run's calls."""
    if isinstance(past, New):
        return False
    return past.verdict == "wait" or (past.verdict == "replay" and call.began < past.effect.changed_at)


def _follow(tx: Tx, call: WriteCall, past: Past, is_vetted: bool) -> Looked:
    """The call's ending if its past alone decides that, or else its past."""
    if isinstance(past, New):
        return past
    if past.verdict in ("unknown", "wait") and history.stands_for(past.effect, call):
        history.note_delivery(tx, call, past.effect.id)
    if past.verdict == "replay" and past.effect.run_id != call.session.id and not is_vetted:
        return past
    ending = history.answer(tx, call, past)
    return past if past.verdict in ("unknown", "wait") else ending
