"""Answers from the inbox, and tenants, in workflows on a real dev server."""

import asyncio
import uuid
from contextlib import closing

import pytest

pytest.importorskip("temporalio")

from temporalio.client import Client, WorkflowFailureError
from temporalio.testing import ActivityEnvironment
from temporalio.worker import Replayer, Worker

from tests.adapters.refund_desk import LARGE, REFUND, RefundDesk, cases, missing
from tests.adapters.temporal_worker import Script
from tests.adapters.test_temporal import question, read
from tests.support import temporal
from toolsdk import Decision
from toolsdk_adapters.temporal import activities

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with temporal.server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


@pytest.fixture
def desk(tmp_path):
    with closing(RefundDesk(tmp_path / "desk.db")) as desk:
        yield desk


def refund(arguments=REFUND, **options):
    return {"name": "refund", "arguments": arguments} | options


@pytest.fixture
async def site(address, desk):
    connected = await Client.connect(address)

    class Site:
        client, queue = connected, uuid.uuid4().hex

        def worker(self, tenant="acme"):
            """With no cache, it takes each step from the workflow's stored history, as it would after a restart."""
            served = {"workflows": [Script], "activities": activities(desk.box(), tenant=tenant)}
            return Worker(self.client, task_queue=self.queue, max_cached_workflows=0, **served)

        async def start(self, *steps, name=""):
            return await self.client.start_workflow(Script.run, steps, id=self.queue + name, task_queue=self.queue)

        async def texts(self, *steps, name=""):
            return [text for text, _ in await (await self.start(*steps, name=name)).result()]

    return Site()


@cases()
async def test_a_workflow_that_waits_notices_the_answer(desk, site, case):
    async with site.worker():
        await question(handle := await site.start(refund(case.arguments)))
        await asyncio.to_thread(case.happen, desk)
        [(text, _)] = await handle.result()
    assert "waited for too long" in text if case.steps == "lapse" else not missing(case, text)
    assert (desk.refunds, desk.waiting()) == (case.refunds, [])


@cases()
async def test_a_workflow_that_did_not_wait_catches_up_once(desk, site, case):
    async with site.worker():
        waiting, nothing = await site.texts(refund(case.arguments, wait=0), "catch up")
        assert ("approval_required" in waiting, nothing, desk.refunds) == (True, None, [])
        case.happen(desk)
        text, again = await site.texts("catch up", "catch up")
    assert (missing(case, text), again, desk.refunds) == ([], None, case.refunds)


async def test_a_wait_does_not_swallow_the_answer_to_a_question_and_a_halt_spends_no_approval(desk, site):
    box = desk.box()
    async with site.worker():
        await site.texts(*({"name": "archive", "arguments": {"page": page}} for page in range(4)))
        box.inbox.answer(desk.waiting()[0].id, "Try the cellar", by="manager")
        shown = await question(handle := await site.start(refund()))
        box.halt(by="operations")
        await handle.signal(Script.decide, args=[shown["inbox_id"], Decision(True)])
        [stopped] = await read(handle)
        assert (stopped["code"], "Try the cellar" in str(stopped), desk.refunds) == ("stopped", True, [])
        box.release(by="operations")
        assert ("receipt-900" in (await site.texts("catch up"))[0], desk.refunds) == (True, [900])


async def test_signals_are_two_approvers_only_under_two_names(desk, site):
    async with site.worker():
        handle = await site.start(refund(LARGE))
        for number, name in enumerate([None, "finance", "manager"], 1):
            shown = await question(handle, number)
            assert (desk.refunds, desk.waiting()[0].approved_by) == ([], ["finance"] if number == 3 else [])
            await handle.signal(Script.decide, args=[shown["inbox_id"], Decision(True, by=name)])
        assert ([each["value"] for each in await read(handle)], desk.refunds) == (["receipt-9000"], [9000])
    await Replayer(workflows=[Script]).replay_workflow(await handle.fetch_history())


async def test_a_signal_can_edit_the_call_but_not_its_key(desk, site):
    desk.key = "order"
    async with site.worker():
        handle = await site.start(refund())
        for number, args in enumerate([{"order": "B"}, {"amount": 450}], 1):
            shown = await question(handle, number)
            await handle.signal(Script.decide, args=[shown["inbox_id"], Decision(True, by="finance", args=args)])
        assert ([each["value"] for each in await read(handle)], desk.refunds) == (["receipt-450"], [450])


async def test_two_tenants_with_one_key_each_get_their_own_refund(desk, site):
    desk.key, tenants = "order", ["acme", "globex"]
    async with site.worker(lambda info: info.workflow_id.removeprefix(site.queue)):
        handles = [await site.start(refund(), name=tenant) for tenant in tenants]
        for handle in handles:
            await handle.signal(Script.decide, args=[(await question(handle))["inbox_id"], Decision(True)])
            assert await read(handle) == [{"kind": "found", "value": "receipt-900"}]
    assert [each.tenant for each in desk.box().effects()] == tenants


@pytest.mark.parametrize("step", [refund(), "catch up"], ids=["call", "catch up"])
async def test_another_tenants_run_fails_the_activity_at_once(desk, site, step):
    box = desk.box()
    box.inbox.approve(
        (await box.run(site.queue, tenant="acme").acall("refund", REFUND)).recovery.inbox_id, by="finance"
    )
    async with site.worker("globex"):
        with pytest.raises(WorkflowFailureError) as failure:
            await site.texts(step)
    assert (failure.value.cause.cause.type, desk.refunds) == ("UsageError", [])


async def test_a_retry_of_catching_up_gives_the_same_text(desk):
    box = desk.box()
    box.inbox.approve((await box.run("chat").acall("refund", REFUND)).recovery.inbox_id, by="finance")
    first, retry = [await ActivityEnvironment().run(activities(desk.box(), run_id="chat")[-1]) for _ in range(2)]
    assert ("receipt-900" in first, retry, desk.refunds) == (True, first, [900])
