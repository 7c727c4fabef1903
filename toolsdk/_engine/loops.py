"""Count an agent's calls, nudge it when they get nowhere, and stop its run if that does not help."""

from __future__ import annotations

from typing import Any, NamedTuple

from toolsdk._call.calls import enclosing_calls
from toolsdk._call.endings import Refused
from toolsdk._call.run_calls import RunCall, in_call
from toolsdk._drivers.steps import Steps
from toolsdk._engine import noise
from toolsdk._engine.noise import Digests
from toolsdk._engine.window import Loop, Step, Window, judge
from toolsdk._ledger import halts, items, memos, news
from toolsdk._ledger.records import RunRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._permission.halting import halted
from toolsdk._results.variants import AnyResult, Error, Found, marks

_WAITING = frozenset({"sleep", "wait"})
ADVICE = {
    "repeat": "This gave the same result {} times. Change the plan, or poll less often.",
    "stall": "{} calls brought nothing new. Change the plan, or tell the user.",
    "doubt": "{} calls brought nothing new. Change the plan, unless you are waiting or checking a list.",
    "stop": "Work is stopped: your calls bring nothing new. Tell the user.",
}


class Admitted(NamedTuple):
    has_approvals: bool
    """A person may have been asked about this tool, and a denial stands even after its rule is gone."""
    is_being_resumed: bool
    """A resume is running one of the run's calls, and that may be this one."""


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
    if call.is_part_of_a_tool:
        return admitted
    if limit is not None and not (run.stopped or call.spec.polls or call.edit or call.caller.kind == "probe"):
        _use_a_call(tx, call, limit)
    return _stopped(run) if run.stopped else admitted


def stopped_since(tx: Tx, call: RunCall) -> Refused | None:
    """The run may have been stopped since it admitted this call. One that was within `max_calls` still is."""
    run = tx.run(call.session.id)
    is_for_count = call.progress.used_a_call and run.calls >= (call.policy.max_calls or 0)
    return _stopped(run) if run.stopped and not (call.is_part_of_a_tool or is_for_count) else None


def window_memo(call: RunCall) -> str:
    """A sub-agent has not seen what its parent has, so each has a window of its own."""
    return memos.window(next((outer.key for outer in enclosing_calls(call.outer)), ""))


def digests_of(call: RunCall, stored: dict[str, Any]) -> Digests | None:
    """None for a call that no window will hold."""
    if call.is_part_of_a_tool or (call.policy.max_repeats is None and call.policy.max_stall is None):
        return None
    return noise.digests(call.question_digest, call.spec.name, call.arguments.data, stored)


def observe(tx: Tx, call: RunCall, result: AnyResult, digests: Digests | None) -> Loop | None:
    """Add a finished call to its agent's window."""
    if digests is None:
        return None
    run, spec, name = tx.run(call.session.id), call.spec, window_memo(call)
    informs = isinstance(result, Found) or marks(result).dead_end == "exit"
    waits = not _WAITING.isdisjoint(spec.name.lower().replace("-", "_").split("_"))
    step = Step(digests, tx.now, call.caller.reply, informs, spec.reading, spec.polls, waits)
    window, loop, is_change = judge(Window(*tx.memo(run.id, name) or ()), step, call.policy)
    tx.remember(run.id, {name: window})
    if is_change and call.progress.ran:
        items.reset_failures(tx, run)
    if loop is not None and loop.kind == "stop" and not run.stopped:
        items.stop(tx, run, f"Its last {loop.tries} calls brought nothing new, in spite of a warning.")
    return loop


def _use_a_call(tx: Tx, call: RunCall, limit: int) -> None:
    run = tx.run(call.session.id)
    if run.calls >= limit:
        items.stop(tx, run, f"It has used all of its {limit} calls.")
    else:
        run.calls, call.progress.used_a_call = run.calls + 1, True


def _stopped(run: RunRecord) -> Refused:
    return Refused(Error("stopped", f"The run is stopped. {run.stopped}"), counts=False)
