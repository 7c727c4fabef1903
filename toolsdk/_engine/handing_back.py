"""No model is there when a call is resumed. Its result is left in the run, and is collected from there."""

from __future__ import annotations

from typing import Any

from toolsdk._call.calls import SCOPE, enclosing_calls
from toolsdk._call.endings import Ending, Ran, Refused, Sent
from toolsdk._call.run_calls import RunCall
from toolsdk._call.session import Session, in_run
from toolsdk._data.plain import compact
from toolsdk._drivers.steps import Sleep, Steps
from toolsdk._ledger import items, news
from toolsdk._ledger.records import EffectRecord, ItemRecord, RunRecord
from toolsdk._ledger.states import OPEN_APPROVAL
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import AnyResult, marked, rendering, words_of

_LONGEST_RESULT = 4000


def longest_rendering(call: RunCall) -> int:
    """A resumed call's result is told inside another, beside other news."""
    return min(call.policy.max_chars, _LONGEST_RESULT) if call.caller.kind == "resume" else call.policy.max_chars


def leave_for_the_model(
    tx: Tx, call: RunCall, ending: Ending, stored: dict[str, Any], content: dict[str, Any], effect: EffectRecord | None
) -> None:
    item_id = call.progress.approval_id or (call.caller.approval and call.caller.approval.id)
    item = tx.item(item_id) if item_id else None
    if isinstance(ending, Ran) and item is not None:
        item.result = stored  # It has no effect to replay, so the model's own call is given this.
        tx.save_item(item)
    if (record := item or effect) is None:
        return
    about = effect.id if effect else record.id
    if _is_news(ending, item, effect):
        given = compact(rendering(marked(ending.result, max_chars=longest_rendering(call)), content))
        news.tell(tx, record, f"now has a result: {given}", about)
    elif isinstance(ending, Refused) and ending.guard == "limit":
        news.tell(tx, record, f"is approved, and will run once there is room for it. {words_of(ending.result)}", about)
    elif isinstance(ending, Sent) and item is not None:
        tx.run(call.session.id).news.pop(about, None)


def carried_by(call: RunCall, result: AnyResult, run: RunRecord, effect: EffectRecord | None) -> list[str]:
    """What rides on a call's result. A framework that pauses for an approval throws that result away."""
    if call.caller.kind == "resume" or call.is_nested or getattr(result, "code", None) == "approval_required":
        return []
    if effect is not None:
        run.news.pop(effect.id, None)  # The call's own result says more.
    return news.take(run)


def may_have_news(session: Session) -> Steps[bool]:
    def is_any(tx: Tx) -> bool:
        run = tx.run(session.id)
        return bool(run.answers or run.news or tx.items_in(OPEN_APPROVAL, run.id))

    return in_run(session, is_any, "read")


def wait_for_resumed(session: Session) -> Steps[None]:
    """A notice may wake a chat while another process runs its call, and no second one comes. So the chat waits."""
    waited, patience = 0.0, 0.0 if any(enclosing_calls(SCOPE.get())) else session.policy_for(None).max_wait
    while waited < patience and (yield from in_run(session, lambda tx: news.is_under_way(tx.run(session.id)), "read")):
        yield Sleep(session.ledger.clock, pause := min(0.05 + waited / 2, 1))
        waited += pause


def collect(session: Session) -> Steps[list[str]]:
    def take(tx: Tx) -> list[str]:
        run = tx.run(session.id)
        items.lapse_all(tx, run.id)
        return news.take(run)

    yield from wait_for_resumed(session)
    return (yield from in_run(session, take, "write"))


def _is_news(ending: Ending, approval: ItemRecord | None, effect: EffectRecord | None) -> bool:
    """A call that may yet run has no result. Of the processes that race for an approval, the one that uses it tells."""
    if approval is None:
        return effect is not None and effect.state == "done" and not effect.reported
    return approval.status == "void" or (approval.status == "used" and isinstance(ending, Ran | Sent))
