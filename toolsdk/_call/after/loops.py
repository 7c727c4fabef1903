"""Find loops by lack of progress, and stop them. The run keeps counters, so its length costs nothing."""

from __future__ import annotations

from typing import Any, NamedTuple

from toolsdk._call.state import CallState
from toolsdk._data.digest import hashed
from toolsdk._ledger.records import RunRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import AnyResult, Empty, Error, Found

WINDOW = 300.0
_REMEMBERED = 100


class Loop(NamedTuple):
    kind: str
    """repeat, stall or stop."""
    advice: str


def likeness(tool: str, args: Any) -> str:
    """Equal for calls that differ only in case, spacing and key order."""
    return hashed([tool, _folded(args)])


def admit(tx: Tx, call: CallState) -> Error | None:
    run, limit = tx.run(call.run.id), call.policy.max_calls
    call.was_asked_about = call.spec.name in run.shapes
    if call.is_nested:
        return None
    counts = not (call.spec.polls or call.probing)
    if counts and limit is not None and run.calls >= limit and not run.stopped:
        stop(tx, run, f"It has used all of its {limit} calls.")
    if run.stopped:
        return _refuse(call, run)
    if counts and limit is not None:
        run.calls += 1
        call.admitted = True
    if run.barred.get(call.likeness, 0) > tx.now and not call.resumed:
        call.evidence = {"guard": "repeat"}
        return Error("stopped", "This call keeps giving the same result, so it was not run again. That result stands.")
    return None


def stopped_since(tx: Tx, call: CallState) -> Error | None:
    """The run may have been stopped since it admitted this call. One that was within `max_calls` still is."""
    run = tx.run(call.run.id)
    is_for_count = call.admitted and run.calls >= (call.policy.max_calls or 0)
    return _refuse(call, run) if run.stopped and not (call.is_nested or is_for_count) else None


def observe(tx: Tx, call: CallState, result: AnyResult, content: Any) -> Loop | None:
    """Count a finished call. `content` is the stored form of a `Found`'s value."""
    run, policy, like = tx.run(call.run.id), call.policy, call.likeness
    if call.spec.polls or (policy.max_repeats is None and policy.max_stall is None):
        return None
    if _wrote(tx, call, result):
        run.reset_loop_counts()
        return None
    unseen, repeats = _count(tx, run, call, result, content)
    if unseen and isinstance(result, Found) and (call.spec.write is not None or not run.open_items):
        run.note_news()
        return None

    is_new_try = call.reply is None or call.reply != run.idle_reply
    run.idle, run.idle_reply = run.idle + is_new_try, call.reply
    is_answer = unseen and isinstance(result, Empty) and result.conclusive
    if run.idle_since_nudge is not None and is_new_try and not is_answer:
        run.idle_since_nudge += 1
        if policy.max_stall is not None and run.idle_since_nudge >= policy.max_stall:
            stop(tx, run, f"Its last {run.idle} calls brought nothing new, in spite of a warning.")
            return Loop(
                "stop", "The run is now stopped: its calls bring nothing new. Tell the user where things stand."
            )
    was_told_to_wait = isinstance(result, Error) and result.code in ("rate_limited", "in_progress")
    if (
        policy.max_repeats is not None
        and not was_told_to_wait
        and repeats >= policy.max_repeats
        and like not in run.barred
    ):
        run.idle_since_nudge = run.idle_since_nudge or 0
        # A guard's refusal ends when its cause does, and a resend may settle its effect, so neither bars anything.
        if (call.ran and not call.resends) or call.delivers:
            run.barred = {other: until for other, until in run.barred.items() if until > tx.now}
            run.barred[like] = tx.now + WINDOW
        return Loop(
            "repeat", f"This call has given the same result {repeats} times. Do not repeat it: change the plan."
        )
    if policy.max_stall is not None and run.idle >= policy.max_stall and run.idle_since_nudge is None:
        run.idle_since_nudge = 0
        return Loop("stall", f"The last {run.idle} calls brought nothing new. Change the plan, or tell the user.")
    return None


def stop(tx: Tx, run: RunRecord, why: str) -> None:
    run.stopped = why
    tx.emit(run.id, "stopped", None, {"why": why})


def _refuse(call: CallState, run: RunRecord) -> Error:
    call.counted = False
    return Error("stopped", f"The run is stopped, and this call did not run. {run.stopped}")


def _wrote(tx: Tx, call: CallState, result: AnyResult) -> bool:
    if call.spec.write is not None:
        return call.claim is not None and (isinstance(result, Found) or (call.claim.doubted and not call.resends))
    if call.spec.reads or isinstance(result, Error):
        return False
    return tx.is_first_time(call.run.id, f"tried {hashed([call.spec.name, call.data])}")


def _count(tx: Tx, run: RunRecord, call: CallState, result: AnyResult, content: Any) -> tuple[bool, int]:
    """Whether this result is the first of its kind since the last write or turn, and how often this call has had it."""
    like = call.likeness
    if run.barred.get(like, tx.now + 1) <= tx.now:
        del run.barred[like]
    if isinstance(result, Found):  # The replays of a restarted batch may all say "ok", and each is news.
        name = f"result {hashed([call.spec.name, call.delivers or content])}"
    else:
        name = f"result {hashed([like, _folded(result.message if isinstance(result, Error) else result.reason)])}"
    era, calls = tx.memo(run.id, name) or (None, [])
    calls = [each for each in calls[-_REMEMBERED:] if era == run.loop_resets and each[1] > tx.now - WINDOW]
    tx.remember(run.id, {name: [run.loop_resets, [*calls, [like, tx.now]]]})
    return era != run.loop_resets, 1 + sum(each[0] == like for each in calls)


def _folded(data: Any) -> Any:
    if isinstance(data, str):
        return " ".join(data.casefold().split())
    if isinstance(data, dict):
        return {key: _folded(value) for key, value in data.items()}
    return [_folded(item) for item in data] if isinstance(data, list) else data
