"""Tool calls as Temporal activities: `activities(box)` for the worker, and `call(...)` for the workflow.

Temporal runs an activity at least once. The ledger, which all workers share, lets its write happen at most once.
"""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from toolsdk import Decision, Error, InboxItem, Recovery, Result, Run, Toolbox, UsageError
from toolsdk.extend import arecall, aremember
from toolsdk_adapters._runs import RunId, Runs, Values, as_data, extra, question, setting, unrendered
from toolsdk_adapters._temporal_payloads import MOST_BYTES, Json, fits, fitted, result_of, shortened

with extra("temporal"):
    from temporalio import activity, workflow
    from temporalio.common import RetryPolicy
    from temporalio.exceptions import ActivityError, ApplicationError, ApplicationErrorCategory
    from temporalio.exceptions import TimeoutError as ActivityTimeout

__all__ = ["Outcome", "activities", "call", "catch_up"]

Ask: TypeAlias = Callable[[Json], Awaitable[Decision]]

_DEFAULTS: Json = {"start_to_close_timeout": timedelta(minutes=10), "heartbeat_timeout": timedelta(seconds=30)}
_POLLING = RetryPolicy(backoff_coefficient=1.5, maximum_interval=timedelta(seconds=15))
_TOO_LARGE = Error(
    "invalid_arguments",
    f"The call is over {MOST_BYTES} bytes, so it did not run.",
    recovery=Recovery(tier="retry_step", advice="Send less, or a reference."),
)


class Outcome(NamedTuple):
    result: Result[Any]
    """For the workflow's code. Its value is the JSON data that the model is shown, after any view or cut."""
    text: str
    """For the model: the worker's `render()`."""


def activities(
    box: Toolbox,
    *,
    run_id: RunId[activity.Info] = None,
    facts: Values[activity.Info] = None,
    context: Values[activity.Info] = None,
    tenant: RunId[activity.Info] = None,
) -> list[Callable[..., Any]]:
    """The `activities=` of a worker. Every worker of a task queue needs the same tools and the same ledger.

    Each option is a value, or a function of `activity.info()`. The default run is the workflow's id, so it lasts
    through continue-as-new, and a later workflow with the same id goes on with it. A call in another tenant's run fails
    its activity. Give secrets in `context`, since the workflow's history keeps arguments and results.

    When a worker dies, Temporal retries the activity after the heartbeat timeout. The retry waits until the dead worker
    has been silent for `Policy.lease`. If the first attempt was recorded, its result is replayed. If it was cut off:

    - An `idempotent` write is sent again with the same key.
    - Otherwise, if `verify` finds the effect, the retry gives what it found.
    - If nothing can tell, the retry gives `outcome_unknown`, with an item in the inbox.
    """
    how = "start the activity from a workflow, or pass activities(run_id=)"
    runs = Runs(box, run_id, facts, context, tenant, how=how)

    @activity.defn(name="toolsdk_call")
    async def make_call(request: Json) -> Json:
        name = request["name"]
        async with _working(runs) as run:
            if request.get("facts"):
                await run.facts.aupdate(request["facts"])
            if request.get("message_id"):
                await run.aprogress(request["message_id"])
            refusal, lease = runs.refusal(run, name), setting(box, name, "lease")
            result = await _deliver(run, name, request["arguments"], lease) if refusal is None else refusal
        waits = isinstance(result, Error) and result.code == "approval_required" and result.recovery
        item = await box.inbox.aget(waits.inbox_id) if waits and waits.inbox_id else None
        asking = {"question": item and question(item), "asks": runs.pauses(run, name)}
        return fitted({"text": result.render(), "details": unrendered(result)} | asking)

    @activity.defn(name="toolsdk_answered")
    async def answered(item_id: str) -> str | None:
        # Polling by retries holds no worker and adds nothing to the workflow's history.
        if (item := await box.inbox.aget(item_id)).status == "waiting":
            raise ApplicationError(f"{item_id} waits for approval.", category=ApplicationErrorCategory.BENIGN)
        return _why_withdrawn(item)

    @activity.defn(name="toolsdk_decide")
    async def decide(item_id: str, decision: Decision) -> str | None:
        await runs.adecide(item_id, decision)
        return _why_withdrawn(await box.inbox.aget(item_id))

    @activity.defn(name="toolsdk_catch_up")
    async def tell() -> str | None:
        async with _working(runs) as run:
            # The text is given only once, so it is kept for a retry in case this attempt's reply is lost.
            told_to, told = await arecall(run, "told") or (None, None)
            if told_to == _activity_id():
                return str(told)
            if text := await run.acatch_up():
                text = shortened(as_data(text), MOST_BYTES // 12)  # In JSON, a character takes up to twelve bytes.
                await aremember(run, "told", [_activity_id(), text])
            return text

    return [make_call, answered, decide, tell]


async def call(
    name: str,
    arguments: Mapping[str, Any] | str | None = None,
    *,
    facts: Mapping[str, Any] | None = None,
    message_id: str | None = None,
    ask: Ask | None = None,
    wait: timedelta | None = None,
    **options: Any,
) -> Outcome:
    """In a workflow: make a call, and if it needs approval, wait for the answer and make it again.

    An `Error` is an outcome, and fails no activity. A `UsageError` fails the activity without retries. The adapter does
    not see the model's reply, so each call counts as a try of its own.

    An answer in the inbox is seen within about 15 seconds. If the preview has changed by then, a person is asked again.
    The call gives `denied` if its request lapses, or is withdrawn by a rollback, a newer call or another run's effect.

    A payload holds 2 MB. A larger call gives `invalid_arguments`, and a larger result is cut to 16,000 characters. In a
    larger question, `args` and `preview` are cut and `reason` says so. A yes still covers the whole call, which
    `toolsdk inbox ID` shows.

    Args:
        arguments: A mapping, or the model's JSON text.
        facts: Added to the run's facts first.
        message_id: The id of the user's latest message. A new one calls `run.progress()`.
        ask: Used if there is no `approve` hook. It gets the question, a dict of `inbox_id`, `tool`, `args`, `preview`,
            `reason`, `repeat`, `approvals` and `approved_by`. It gives a `Decision`, say from a signal, which may edit
            the call with `args=`. A yes to a repeat needs `by`, or the call waits on for the inbox. After an edit, or
            where several must approve, it is asked again until the request is settled or it gives the same `Decision`
            twice. An answer in the inbox counts as well.
        wait: How long to wait for each answer before giving `approval_required`. The default has no end, and
            `timedelta(0)` does not wait.
        options: For `workflow.execute_activity`. The defaults are 10 minutes from start to close, and a heartbeat
            timeout of 30 seconds.
    """
    text = arguments if isinstance(arguments, str) else json.dumps(dict(arguments or {}), default=_jsonable)
    known = json.loads(json.dumps(dict(facts or {}), default=_jsonable))
    request = {"name": name, "arguments": text, "facts": known, "message_id": message_id}
    if not fits([known, message_id]):
        raise _mistake(f"`facts` and `message_id` are over {MOST_BYTES} bytes. Give large facts in activities(facts=).")
    if not fits(request):
        return Outcome(_TOO_LARGE, _TOO_LARGE.render())
    where = _DEFAULTS | {"task_queue": options.get("task_queue")}
    # A model may give a name of any length, and a summary is meant to be one short line.
    options = {**_DEFAULTS, "summary": shortened(str(name), 64), **options}
    while True:
        reply = await workflow.execute_activity("toolsdk_call", request, **options)
        if (shown := reply["question"]) is None or wait == timedelta(0):
            break
        try:
            withdrawn = await _await_answer(shown, ask if reply["asks"] else None, wait, where)
        except ActivityError as error:
            if _gave_up(error):
                break
            raise
        if withdrawn:  # To ask again would undo a rollback, or withdraw the newer call with this key in turn.
            refusal = Error("denied", f"The request for approval was withdrawn. {withdrawn}")
            return Outcome(refusal, refusal.render())
        request = request | {"facts": None}  # They may have changed during the wait.
    return Outcome(result_of(reply), reply["text"])


async def catch_up(**options: Any) -> str | None:
    """In a workflow: `run.catch_up()`, for calls that it did not wait for. `options` are for the activity.

    It runs the calls that have been approved, and gives text for the model on all that people have decided, or None.
    Each decision is told only once, so keep the text in the history.
    """
    text: str | None = await workflow.execute_activity("toolsdk_catch_up", **_DEFAULTS | options)
    return text


async def _await_answer(shown: Json, ask: Ask | None, wait: timedelta | None, where: Json) -> str | None:
    """Wait until the item is answered, through `ask` or in the inbox. If it was withdrawn instead, gives the reason."""
    item_id, needs_several = shown["inbox_id"], shown.get("approvals", 1) > 1  # An older history does not have it.
    polling: Json = {"retry_policy": _POLLING, "schedule_to_close_timeout": wait}
    waits: list[asyncio.Task[Any]] = [workflow.start_activity("toolsdk_answered", item_id, **where | polling)]

    async def ask_and_record(ask: Ask) -> str | None:
        heard: list[Decision] = []
        # One yes of several may not settle it, nor may an edit. So it asks again, until the polling finds it settled.
        while (decision := _checked(await ask(shown))) not in heard:
            heard.append(decision)
            withdrawn: str | None = await workflow.execute_activity("toolsdk_decide", args=[item_id, decision], **where)
            if not (decision.approved and (needs_several or decision.args)):
                if decision.counts(needs_name=shown["repeat"]):
                    return withdrawn
                break
        await workflow.wait_condition(lambda: False)  # Only the inbox can answer now.
        return None

    waits += [asyncio.create_task(ask_and_record(ask))] if ask else []
    try:
        await workflow.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return next(each.result() for each in waits if each.done())  # type: ignore[no-any-return]
    finally:
        for each in waits:
            each.cancel()


def _checked(decision: object) -> Decision:
    if not isinstance(decision, Decision):
        raise _mistake(f"`ask` must give a Decision(approved, by=...), not {decision!r}.")
    by, reason = (each and shortened(each) for each in (decision.by, decision.reason))
    return Decision(decision.approved, by, reason, args=dict(decision.args) if decision.args else None)


def _why_withdrawn(item: InboxItem) -> str | None:
    """None if the call is to go on, to its answer or to the question that has taken this one's place."""
    if item.status in ("waiting", "approved", "denied", "used", "replaced"):
        return None
    return shortened(item.answer or "No reason was given.")


def _gave_up(error: ActivityError) -> bool:
    """When the next poll would be too late, Temporal reports the last one's failure in place of a timeout."""
    cause = error.cause
    is_waiting = isinstance(cause, ApplicationError) and cause.category == ApplicationErrorCategory.BENIGN
    return is_waiting or isinstance(cause, ActivityTimeout)


async def _deliver(run: Run, name: str, arguments: str, lease: float) -> Result[Any]:
    """Every attempt of an activity is the same call. A retry outwaits the claim of a worker that has died."""
    info, deadline = activity.info(), time.monotonic() + 2 * lease
    while True:
        result = await run.acall(name, arguments, call_id=_activity_id())
        is_claimed = isinstance(result, Error) and result.code == "in_progress"
        if not is_claimed or info.attempt == 1 or time.monotonic() > deadline:
            return result
        await asyncio.sleep(lease / 5)


def _activity_id() -> str:
    """It is the same for every attempt of an activity."""
    info = activity.info()
    return f"{info.workflow_run_id or info.activity_run_id}/{info.activity_id}"


@asynccontextmanager
async def _working(runs: Runs[activity.Info]) -> AsyncIterator[Run]:
    """The activity's run, with a heartbeat for as long as it is used."""
    info, beating = activity.info(), asyncio.create_task(_heartbeat())
    try:
        yield await runs.aopen(info, info.workflow_id)
    except UsageError as error:
        raise _mistake(str(error)) from None  # Temporal would send the cause too, at any length.
    finally:
        beating.cancel()


async def _heartbeat() -> None:
    """This is how Temporal notices a dead worker, and how a cancellation arrives."""
    timeout = activity.info().heartbeat_timeout or timedelta(seconds=30)
    while True:
        activity.heartbeat()
        await asyncio.sleep(timeout.total_seconds() / 4)


def _jsonable(value: object) -> Any:
    if isinstance(value, SecretStr | SecretBytes):  # It would arrive as asterisks, and the history keeps everything.
        raise _mistake("A secret cannot go through a workflow. Mark it Injected, and give it in activities(context=).")
    return dict(value) if isinstance(value, BaseModel) else to_jsonable_python(value)


def _mistake(message: str) -> ApplicationError:
    """A mistake in the program. Temporal would retry any other exception for ever."""
    return ApplicationError(shortened(message), type="UsageError", non_retryable=True)
