"""Find loops by lack of progress, and stop them. The run keeps counters, so its length costs nothing."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from toolsdk._call.endings import Ending, Ran, Refused, Replayed, Sent
from toolsdk._call.run_calls import RunCall, in_call
from toolsdk._data.digest import hashed
from toolsdk._drivers.steps import Steps
from toolsdk._ledger import halts, memos, news
from toolsdk._ledger.records import RunRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._permission.halting import halted
from toolsdk._results.variants import Empty, Error, Found, words_of

WINDOW = 300.0
_REMEMBERED = 100


class Loop(NamedTuple):
    kind: Literal["repeat", "stall", "stop"]
    advice: str


class Admitted(NamedTuple):
    has_approvals: bool
    """A person may have been asked about this tool, and a denial stands even after its rule is gone."""
    is_being_resumed: bool
    """A resume is running one of the run's calls, and that may be this one."""


def loose_digest(tool: str, args: Any) -> str:
    return hashed([tool, _folded(args)])


def result_memo(call: RunCall, ending: Ending, stored: dict[str, Any]) -> str:
    """The memo that counts the calls which have had this result."""
    if isinstance(ending, Sent) and isinstance(ending.result, Found):
        return ""  # A write that succeeds starts the counts afresh, so its value need not be hashed.
    if isinstance(ending.result, Found):  # The replays of a restarted batch may all say "ok", and each is news.
        return memos.same_result(call.spec.name, ending.effect_id if isinstance(ending, Replayed) else stored["value"])
    return memos.same_result(call.loose_digest, _folded(words_of(ending.result)))


def admission(call: RunCall) -> Steps[Admitted | Refused]:
    # Unless calls are counted this changes nothing, and a read need not wait for other writers.
    return in_call(call, "read" if call.spec.reads and call.policy.max_calls is None else "write", admit)


def admit(tx: Tx, call: RunCall) -> Admitted | Refused:
    if call.spec.effect is None:  # It may write, and takes no claim at which a halt could stop it.
        halts.ask_ahead(tx)
    run, limit = tx.run(call.session.id), call.policy.max_calls
    if call.spec.effect is None and call.is_known and (refusal := halted(tx, call)):
        return refusal
    admitted = Admitted(call.spec.name in run.shapes, news.is_under_way(run))
    if call.is_nested:
        return admitted
    if limit is not None and not (run.stopped or call.spec.polls or call.edit or call.caller.kind == "probe"):
        _use_a_call(tx, call, limit)
    if run.stopped:
        return _stopped(run)
    if run.barred.get(call.loose_digest, 0) > tx.now and call.caller.kind != "resume":
        message = "This call keeps giving the same result, so it was not run again. That result stands."
        return Refused(Error("stopped", message), "repeat")
    return admitted


def stopped_since(tx: Tx, call: RunCall) -> Refused | None:
    """The run may have been stopped since it admitted this call. One that was within `max_calls` still is."""
    run = tx.run(call.session.id)
    is_for_count = call.progress.used_a_call and run.calls >= (call.policy.max_calls or 0)
    return _stopped(run) if run.stopped and not (call.is_nested or is_for_count) else None


def observe(tx: Tx, call: RunCall, ending: Ending, memo: str) -> Loop | None:
    """Count a finished call. `memo` is its `result_memo`."""
    run, policy, result = tx.run(call.session.id), call.policy, ending.result
    if call.spec.polls or (policy.max_repeats is None and policy.max_stall is None):
        return None
    if _wrote(tx, call, ending):
        run.reset_loop_counts()
        return None
    is_first, repeats = _count_result(tx, call, memo)
    if is_first and isinstance(result, Found) and (call.spec.write is not None or not run.open_items):
        run.note_news()
        return None
    is_answer = is_first and isinstance(result, Empty) and result.conclusive
    return _count_idle(tx, call, is_answer) or _as_repeat(tx, call, ending, repeats) or _as_stall(run, policy.max_stall)


def _use_a_call(tx: Tx, call: RunCall, limit: int) -> None:
    run = tx.run(call.session.id)
    if run.calls >= limit:
        _stop(tx, run, f"It has used all of its {limit} calls.")
    else:
        run.calls, call.progress.used_a_call = run.calls + 1, True


def _stop(tx: Tx, run: RunRecord, why: str) -> None:
    run.stopped = why
    tx.emit(run.id, "stopped", None, {"why": why})


def _stopped(run: RunRecord) -> Refused:
    return Refused(Error("stopped", f"The run is stopped, and this call did not run. {run.stopped}"), counts=False)


def _wrote(tx: Tx, call: RunCall, ending: Ending) -> bool:
    if isinstance(ending, Sent):
        claim = ending.under.claim
        return isinstance(ending.result, Found) or (claim.doubted and not claim.is_resend)
    if call.spec.effect is not None or isinstance(ending.result, Error):
        return False
    return tx.is_first_time(call.session.id, memos.undeclared_call(call.spec.name, call.arguments.data))


def _count_result(tx: Tx, call: RunCall, name: str) -> tuple[bool, int]:
    """Whether this result is the first of its kind since the last write or turn, and how often this call has had it."""
    run, digest, now = tx.run(call.session.id), call.loose_digest, tx.now
    if run.barred.get(digest, now + 1) <= now:
        del run.barred[digest]
    resets, calls = tx.memo(run.id, name) or (None, [])
    calls = [each for each in calls[-_REMEMBERED:] if resets == run.loop_resets and each[1] > now - WINDOW]
    tx.remember(run.id, {name: [run.loop_resets, [*calls, [digest, now]]]})
    return resets != run.loop_resets, 1 + sum(each[0] == digest for each in calls)


def _count_idle(tx: Tx, call: RunCall, is_answer: bool) -> Loop | None:
    """Count a call that brought nothing new, and stop the run if too many have followed a warning."""
    run, reply, limit = tx.run(call.session.id), call.caller.reply, call.policy.max_stall
    is_new_try = reply is None or reply != run.idle_reply
    run.idle, run.idle_reply = run.idle + is_new_try, reply
    if run.idle_since_nudge is None or not is_new_try or is_answer:
        return None
    run.idle_since_nudge += 1
    if limit is None or run.idle_since_nudge < limit:
        return None
    _stop(tx, run, f"Its last {run.idle} calls brought nothing new, in spite of a warning.")
    return Loop("stop", "The run is now stopped: its calls bring nothing new. Tell the user where things stand.")


def _as_repeat(tx: Tx, call: RunCall, ending: Ending, repeats: int) -> Loop | None:
    run, result, limit = tx.run(call.session.id), ending.result, call.policy.max_repeats
    was_told_to_wait = isinstance(result, Error) and result.code in ("rate_limited", "in_progress")
    if limit is None or repeats < limit or was_told_to_wait or call.loose_digest in run.barred:
        return None
    run.idle_since_nudge = run.idle_since_nudge or 0
    # A guard's refusal ends when its cause does, and a resend may settle its effect, so neither bars anything.
    if isinstance(ending, Ran | Replayed) or (isinstance(ending, Sent) and not ending.under.claim.is_resend):
        run.barred = {other: until for other, until in run.barred.items() if until > tx.now}
        run.barred[call.loose_digest] = tx.now + WINDOW
    return Loop("repeat", f"This call has given the same result {repeats} times. Do not repeat it: change the plan.")


def _as_stall(run: RunRecord, limit: int | None) -> Loop | None:
    if limit is None or run.idle < limit or run.idle_since_nudge is not None:
        return None
    run.idle_since_nudge = 0
    return Loop("stall", f"The last {run.idle} calls brought nothing new. Change the plan, or tell the user.")


def _folded(data: Any) -> Any:
    if isinstance(data, str):
        return " ".join(data.casefold().split())
    if isinstance(data, dict):
        return {key: _folded(value) for key, value in data.items()}
    return [_folded(item) for item in data] if isinstance(data, list) else data
