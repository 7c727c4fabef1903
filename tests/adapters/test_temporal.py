"""The Temporal adapter, on a real dev server and the PostgreSQL ledger."""

import asyncio
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import uuid
from dataclasses import replace
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated

import pytest

pytest.importorskip("temporalio")

from pydantic import SecretStr
from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Replayer, Worker

from tests.adapters.temporal_worker import Script
from tests.support import temporal
from toolsdk import (
    Decision,
    DryRunnable,
    Error,
    Found,
    Irreversible,
    Policy,
    ReadOnly,
    Reversible,
    Toolbox,
    UsageError,
    tool,
)
from toolsdk.guards import Injected, Pinned
from toolsdk_adapters.temporal import activities, call

pytestmark = pytest.mark.anyio
PAY = {"name": "pay", "arguments": {"order": "A"}}
YES = Decision(True, by="manager")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with temporal.server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


@pytest.fixture
async def start(address, postgres_ledger):
    """`await start(steps, *tools)` starts a workflow and a worker for it, and gives the handle and the toolbox."""
    client = await Client.connect(address)
    async with contextlib.AsyncExitStack() as stack:

        async def start(steps, *tools, policy=None, interceptors=(), **options):
            box, name = Toolbox(tools, policy=policy, ledger=postgres_ledger), uuid.uuid4().hex
            stack.callback(box.close)
            served = {"workflows": [Script], "activities": activities(box, **options), "interceptors": interceptors}
            await stack.enter_async_context(Worker(client, task_queue=name, **served))
            return await client.start_workflow(Script.run, steps, id=name, task_queue=name), box

        yield start


class Shop:
    def __init__(self):
        self.price, self.charges = Decimal("40.00"), []
        self.tool = tool(self.pay, effect=DryRunnable(preview=lambda call: {"price": self.price}))

    def pay(self, order: str) -> dict:
        self.charges.append(order)
        return {"paid": self.price}


async def read(handle):
    outcomes = [(json.loads(text), kind) for text, kind in await handle.result()]
    assert all(data["kind"] == kind for data, kind in outcomes)
    return [data for data, _ in outcomes]


async def question(handle, number=1):
    while len(shown := await handle.query(Script.questions)) < number:
        await asyncio.sleep(0.05)
    return shown[number - 1]


@pytest.fixture
def bank():
    """A service that takes each charge and then never answers."""
    charges, arrived, closing = [], queue.Queue(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            charges.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            arrived.put(charges[-1])
            if len(charges) == 1:
                closing.wait()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(charges).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", charges, arrived
        closing.set()
        server.shutdown()


@pytest.mark.parametrize("can_verify", [True, False])
async def test_a_worker_killed_after_the_charge_leaves_one_charge(address, postgres_ledger, bank, can_verify):
    (url, charges, arrived), name = bank, uuid.uuid4().hex
    command = [sys.executable, "-m", "tests.adapters.temporal_worker", address, name, postgres_ledger, url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen([*command, str(can_verify)], **pipes)) for _ in range(2)]
        for worker in workers:
            stack.callback(worker.kill)
            assert worker.stdout.readline() == b"ready\n"
        client, steps = await Client.connect(address), [PAY | {"heartbeat_timeout": 2}, PAY]
        handle = await client.start_workflow(Script.run, steps, id=name, task_queue=name)
        pid = (await asyncio.to_thread(arrived.get, timeout=120))["pid"]
        (victim,) = [each for each in workers if each.pid == pid]
        victim.kill()
        retried, reissued = await read(handle)
        assert victim.wait() == -signal.SIGKILL

    assert charges == [{"order": "A", "pid": pid}]
    events = (await handle.fetch_history()).events
    first = next(each for each in events if each.HasField("activity_task_started_event_attributes"))
    started = first.activity_task_started_event_attributes
    assert started.attempt >= 2
    assert int(started.identity.partition("@")[0]) in {each.pid for each in workers} - {pid, os.getpid()}
    for result in (retried, reissued):
        assert result["value"] == charges[0] if can_verify else result["code"] == "outcome_unknown"


async def test_a_retry_after_a_lost_completion_replays_even_a_reversible_write(start):
    class LoseFirstCompletion(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            replies.append(await super().execute_activity(input))
            if len(replies) == 1:
                raise ConnectionError
            return replies[-1]

    class Flaky(Interceptor):
        def intercept_activity(self, next):
            return LoseFirstCompletion(next)

    shop, replies = Shop(), []
    handle, _ = await start(
        [PAY, PAY], tool(shop.pay, effect=Reversible(undo=lambda call, value: None)), interceptors=[Flaky()]
    )
    assert [each.get("replayed") for each in await read(handle)] == [True, None]
    assert (len(replies), shop.charges) == (3, ["A", "A"])


async def test_the_model_reads_the_rendering_and_an_error_does_not_fail_the_workflow(start):
    rows = [{"id": number} for number in range(9000)]
    listing = tool(lambda: rows, name="listing", effect=ReadOnly())
    broken = tool(lambda: 1 / 0, name="broken", effect=ReadOnly())
    steps = [{"name": "listing"}, {"name": "broken"}, {"name": "lost"}, {"name": "listing", "arguments": '{"cut'}]
    handle, box = await start(steps, listing, broken)
    assert (await handle.result())[0][0] == Found(rows).render()
    assert [each["code"] for each in (await read(handle))[1:]] == ["internal", "unknown_tool", "invalid_arguments"]
    assert len([each for each in await box.run(handle.id).atrace() if each.kind == "call"]) == 4


async def test_a_signal_approves_what_was_shown_once_and_a_new_price_asks_again(start):
    shop = Shop()
    handle, _ = await start([PAY, PAY], shop.tool)
    first = await question(handle)
    shop.price = Decimal("55.00")
    await handle.signal(Script.decide, args=[first["inbox_id"], YES])
    second = await question(handle, 2)
    assert (first["preview"], second["preview"], shop.charges) == ({"price": "40.00"}, {"price": "55.00"}, [])
    await asyncio.gather(*(handle.signal(Script.decide, args=[second["inbox_id"], YES]) for _ in range(2)))
    assert [each.get("replayed") for each in await read(handle)] == [None, True]
    assert shop.charges == ["A"]
    await Replayer(workflows=[Script]).replay_workflow(await handle.fetch_history())


@pytest.mark.parametrize("through", ["signal", "inbox"])
async def test_a_rejection_is_recorded(start, through):
    shop = Shop()
    handle, box = await start([PAY], shop.tool)
    item_id = (await question(handle))["inbox_id"]
    if through == "signal":
        await handle.signal(Script.decide, args=[item_id, Decision(False, by="finance", reason="too dear")])
    else:
        await box.inbox.adeny(item_id, by="finance", reason="too dear")
    (result,) = await read(handle)
    assert (result["code"], shop.charges, (await box.inbox.aget(item_id)).by) == ("denied", [], "finance")
    assert "too dear" in result["message"]


async def test_a_hook_that_says_later_leaves_the_approval_to_the_inbox(start):
    shop = Shop()
    handle, box = await start([PAY], shop.tool, policy=Policy(approve=lambda item: None))
    while (
        not (pending := await box.inbox.apending()) or not (await handle.describe()).raw_description.pending_activities
    ):
        await asyncio.sleep(0.05)
    await box.inbox.aapprove(pending[0].id, by="manager")
    assert [each["kind"] for each in await read(handle)] == ["found"]
    assert (shop.charges, await handle.query(Script.questions)) == (["A"], [])


async def test_two_calls_with_one_key_do_not_withdraw_each_other_for_ever(start):
    pay = tool(lambda order, amount: "paid", name="pay", effect=Irreversible(key="order"))
    calls = [{"name": "pay", "arguments": {"order": "A", "amount": amount}} for amount in (1, 2)]
    handle, box = await start([calls], pay)
    await question(handle, 2)
    (newer,) = await box.inbox.apending()
    await handle.signal(Script.decide, args=[newer.id, YES])
    assert sorted(each.get("code", each["kind"]) for each in await read(handle)) == ["denied", "found"]
    assert len(await handle.query(Script.questions)) == 2


@pytest.mark.parametrize("wait", [0, 0.01, 1.5])
async def test_the_wait_can_end_with_no_answer(start, wait):
    shop = Shop()
    handle, box = await start([PAY | {"wait": wait}], shop.tool)
    assert [each["code"] for each in await read(handle)] == ["approval_required"]
    assert (len(await box.inbox.apending()), shop.charges) == (1, [])


async def test_only_a_new_message_makes_an_identical_payment_a_repeat(start):
    shop, steps = Shop(), [PAY | {"message_id": each, "wait": 0} for each in ("m1", "m1", "m2")]
    handle, _ = await start(steps, shop.tool, policy=Policy(approve=lambda item: True))
    assert [each.get("code", each["kind"]) for each in await read(handle)] == ["found", "found", "approval_required"]
    assert shop.charges == ["A"]


async def test_the_run_takes_its_id_and_context_from_the_worker_and_facts_from_the_workflow(start):
    @tool(effect=ReadOnly())
    def trip(city: Annotated[str, Pinned("city")], user: Annotated[str, Injected("user")]) -> list:
        return [city, user]

    steps = [{"name": "trip", "arguments": {"city": city}, "facts": {"city": "DED"}} for city in ("DED", "DEL")]
    handle, box = await start(steps, trip, run_id="trip-17", context=lambda info: {"user": info.workflow_type})
    right, wrong = await read(handle)
    assert (right["value"], wrong["code"]) == (["DED", "Script"], "invalid_arguments")
    assert await box.run("trip-17").alast("trip") is not None


async def test_sync_tools_run_at_once_and_off_the_loop(start):
    barrier = threading.Barrier(2, timeout=60)
    meet = tool(lambda who: barrier.wait(), name="meet", effect=ReadOnly())
    handle, _ = await start([[{"name": "meet", "arguments": {"who": who}} for who in "ab"]], meet)
    assert {each["value"] for each in await read(handle)} == {0, 1}


async def test_cancelling_the_workflow_cancels_the_body_and_leaves_the_write_unknown(start):
    began = asyncio.Event()

    @tool(effect=Irreversible())
    async def pay(order: str):
        began.set()
        await asyncio.Event().wait()

    handle, box = await start([PAY | {"heartbeat_timeout": 2}], pay, policy=Policy(approve=lambda item: True))
    await began.wait()
    await handle.cancel()
    with pytest.raises(WorkflowFailureError):
        await handle.result()
    while not (pending := await box.inbox.apending()):
        await asyncio.sleep(0.05)
    assert [each.kind for each in pending] == ["outcome"]


async def test_cancelling_the_workflow_ends_a_wait_for_approval(start):
    handle, _ = await start([PAY], Shop().tool)
    await question(handle)
    await handle.cancel()
    with pytest.raises(WorkflowFailureError):
        await handle.result()
    assert (await handle.describe()).status.name == "CANCELED"


async def test_a_mistake_in_the_program_fails_the_activity_at_once(start):
    @tool
    def wrong():
        raise UsageError("Name the fix.")

    handle, _ = await start([{"name": "wrong"}], wrong)
    with pytest.raises(WorkflowFailureError) as failure:
        await handle.result()
    assert (failure.value.cause.cause.type, failure.value.cause.cause.message) == ("UsageError", "Name the fix.")


async def test_a_secret_is_kept_out_of_the_history():
    with pytest.raises(ApplicationError, match="Injected"):
        await call("pay", {"card": [SecretStr("4242")]})


async def test_a_yes_to_a_repeat_that_names_nobody_leaves_it_to_the_inbox(start):
    shop, heard = Shop(), asyncio.Queue()

    class Listener(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            result = await super().execute_activity(input)
            if activity.info().activity_type == "toolsdk_decide":
                heard.put_nowait(input.args[0])
            return result

    listening = Interceptor()
    listening.intercept_activity = Listener
    handle, box = await start([PAY, PAY | {"message_id": "m2"}], shop.tool, interceptors=[listening])
    for number in (1, 2):
        shown = await question(handle, number)
        await handle.signal(Script.decide, args=[shown["inbox_id"], Decision(True)])
        while await heard.get() != shown["inbox_id"]:
            pass
    await box.inbox.adeny(shown["inbox_id"], by="finance")
    assert ([each.get("code") for each in await read(handle)], shop.charges) == ([None, "denied"], ["A"])


@pytest.mark.parametrize("status", ["void", "lapsed"])
async def test_a_request_that_ended_with_no_answer_is_withdrawn(shop, monkeypatch, status):
    box = shop.box()
    run = box.run("r")
    item_id = (await run.acall("pay", {"order": "A"})).recovery.inbox_id
    await run.arollback()
    ended = replace(await box.inbox.aget(item_id), status=status)
    monkeypatch.setattr(type(box.inbox), "aget", lambda self, id: asyncio.sleep(0, ended))
    _, answered, decide, _ = activities(box)
    assert await ActivityEnvironment().run(answered, item_id) == "The run was rolled back."
    assert await ActivityEnvironment().run(decide, item_id, YES) == "The run was rolled back."
    assert shop.count("approval", status="approved") == 0


async def test_a_question_that_is_too_large_is_cut_and_says_where_the_rest_is(start):
    rows, purged = [{"id": id, "name": "é" * 30} for id in range(12_000)], []
    purge = tool(
        lambda order: purged.append(order) or "done", name="pay", effect=DryRunnable(preview=lambda call: rows)
    )
    handle, box = await start([PAY], purge)
    shown = await question(handle)
    assert (shown["args"], shown["preview"][0], len(shown["preview"]) < len(rows)) == ({"order": "A"}, rows[0], True)
    assert f"toolsdk inbox {shown['inbox_id']}" in shown["reason"] and "12000" in shown["reason"].replace(",", "")
    assert (await box.inbox.aget(shown["inbox_id"])).preview == rows
    await handle.signal(Script.decide, args=[shown["inbox_id"], YES])
    assert ([each["kind"] for each in await read(handle)], purged) == (["found"], ["A"])


async def test_a_result_that_is_too_large_is_cut_and_keeps_its_meaning(start):
    listing = tool(lambda: ["界" * 50] * 8000, name="listing", effect=ReadOnly())
    failing = tool(lambda: Error("rejected", "界" * 400_000), name="failing", effect=ReadOnly())
    steps = [{"name": "listing"}, {"name": "failing"}, {"name": "界" * 1000}]
    handle, _ = await start(steps, listing, failing, policy=Policy(max_chars=5_000_000))
    found, failed, unknown = await read(handle)
    assert (found["partial"], found["value"][0], unknown["code"]) == (True, "界" * 50, "unknown_tool")
    assert (failed["code"], "advice" in failed) == ("rejected", True)


async def test_a_request_that_is_too_large_is_never_sent():
    outcome = await call("pay", {"order": "界" * 400_000})
    assert (outcome.result.code, "did not run" in outcome.text) == ("invalid_arguments", True)
    with pytest.raises(ApplicationError, match=r"activities\(facts=\)"):
        await call("pay", facts={"notes": "x" * 3_000_000})
