"""Answers from the inbox, and tenants, through our MCP server. Each call meets a server that has been restarted."""

from contextlib import closing

import pytest

pytest.importorskip("mcp")

from mcp import Client

from tests.adapters.refund_desk import LARGE, REFUND, RefundDesk, cases, missing
from tests.adapters.test_mcp_http import YES, gist, serving
from toolsdk_adapters._mcp_runs import question_key
from toolsdk_adapters.mcp import server

pytestmark = pytest.mark.anyio
both = pytest.mark.parametrize("mode", ["legacy", "auto"])
CHAT = {"toolsdk/run_id": "chat"}


@pytest.fixture
def desk(tmp_path):
    with closing(RefundDesk(tmp_path / "desk.db")) as desk:
        yield desk


@pytest.fixture
def anyio_backend():
    return "asyncio"


def tenant_of(ctx):
    return ctx.request_context.meta.get("tenant")


async def say_yes(context, params):
    return YES


async def send(desk, name, arguments=None, *, tenant="acme", **options):
    async with Client(server(desk.box(), tenant=tenant_of), **options) as client:
        return await client.call_tool(name, arguments, meta=CHAT | {"tenant": tenant})


def text(reply):
    return reply.content[0].text


@cases(without=["lapse"])
async def test_the_same_call_again_gives_the_answer(desk, case):
    await send(desk, "refund", case.arguments)
    case.happen(desk)
    assert (missing(case, text(await send(desk, "refund", case.arguments))), desk.refunds) == ([], case.refunds)


@cases(without=["approve", "edit", "approve second"])
async def test_what_is_over_rides_once_on_the_next_result_of_any_tool(desk, case):
    await send(desk, "refund", case.arguments)
    case.happen(desk)
    reply = await send(desk, "status")
    assert missing(case, text(reply)) == missing(case, str(reply.structured_content)) == []
    assert (text(await send(desk, "status")), desk.refunds) == ('{"kind":"found","value":"open"}', case.refunds)


async def test_an_approval_is_told_once_with_the_next_result_and_a_halt_does_not_spend_it(desk):
    waiting, box = await send(desk, "refund", REFUND), desk.box()
    item_id = waiting.meta["toolsdk/details"]["recovery"]["inbox_id"]
    assert "reminder" not in text(await send(desk, "status"))
    box.inbox.approve(item_id, by="finance")
    assert [f"{item_id} is approved" in text(await send(desk, "status")) for _ in range(2)] == [True, False]
    box.halt(by="operations")
    assert gist(await send(desk, "refund", REFUND)) == "stopped"
    box.release(by="operations")
    assert (gist(await send(desk, "refund", REFUND)), desk.refunds) == ("receipt-900", [900])


@both
async def test_a_form_does_not_swallow_the_answer_to_a_question(desk, mode):
    for page in range(4):
        await send(desk, "archive", {"page": page})
    desk.box().inbox.answer(desk.waiting()[0].id, "Try the cellar", by="manager")
    reply = await send(desk, "refund", REFUND, mode=mode, elicitation_callback=say_yes)
    assert (gist(reply), "Try the cellar" in text(reply)) == ("receipt-900", True)


@both
async def test_a_form_is_not_one_of_two_approvers(desk, mode):
    await send(desk, "refund", LARGE)
    desk.box().inbox.approve(desk.waiting()[0].id, by="finance")
    assert gist(await send(desk, "refund", LARGE, mode=mode, elicitation_callback=say_yes)) == "approval_required"
    assert (desk.refunds, desk.waiting()[0].approved_by) == ([], ["finance"])


async def test_a_yes_that_is_sent_unasked_is_not_one_of_two_approvers(desk):
    await send(desk, "refund", LARGE)
    async with Client(server(desk.box())) as client:
        answers = {question_key(desk.waiting()[0], "refund", LARGE): YES}
        reply = await client.session.call_tool("refund", LARGE, meta=CHAT, input_responses=answers)
    assert (gist(reply), desk.waiting()[0].approved_by) == ("approval_required", [])


@both
async def test_an_edit_in_the_inbox_wins_over_a_form_that_is_still_open(desk, mode):
    async def person(context, params):
        desk.box().inbox.approve(desk.waiting()[0].id, by="finance", args={"amount": 450})
        return YES

    reply = await send(desk, "refund", REFUND, mode=mode, elicitation_callback=person)
    assert (gist(reply), desk.refunds) == ("receipt-450", [450])


@cases(without=["lapse"])
async def test_a_keyed_call_with_a_run_of_its_own_comes_back_for_its_answer(desk, case):
    desk.key = "order"
    with serving(desk.box()) as site:
        await site.call("refund", case.arguments)
        case.happen(desk)
        reply = await site.call("refund", case.arguments)
    assert (missing(case, text(reply)), desk.refunds, desk.waiting()) == ([], case.refunds, [])


async def test_two_tenants_with_one_key_share_no_run_no_approval_and_no_result(desk):
    desk.key, box = "order", desk.box()
    with serving(desk.box(), tenant=tenant_of) as site:

        async def refund(tenant):
            return gist(await site.call("refund", REFUND, meta={"tenant": tenant}))

        assert [await refund(tenant) for tenant in ("acme", "globex")] == ["approval_required"] * 2
        box.inbox.approve(box.inbox.pending(tenant="acme")[0].id, by="finance")
        seen = [await refund(tenant) for tenant in ("globex", "acme", "globex")]
    assert (seen, desk.refunds) == (["approval_required", "receipt-900", "approval_required"], [900])
    assert [item.tenant for item in desk.waiting()] == ["globex"]


@both
async def test_tenants_on_one_connection_have_a_run_each(desk, mode):
    async with Client(server(desk.box(), tenant=tenant_of), mode=mode) as client:
        for tenant in ("acme", "globex", "acme"):
            assert gist(await client.call_tool("refund", REFUND, meta={"tenant": tenant})) == "approval_required"
    assert sorted(item.tenant for item in desk.waiting()) == ["acme", "globex"]


@pytest.mark.parametrize("tenant", ["globex", None])
async def test_another_tenants_run_is_refused_and_not_named(desk, tenant):
    await send(desk, "refund", REFUND)
    desk.box().inbox.approve(desk.waiting()[0].id, by="finance")
    events, reply = len(desk.events), await send(desk, "refund", REFUND, tenant=tenant)
    assert (gist(reply), "acme" in text(reply), desk.refunds, len(desk.events)) == ("unauthorized", False, [], events)
