import asyncio
import json

import pytest

from examples.adapter import Adapter, ToolCall, main
from toolsdk import Irreversible, ReadOnly, tool
from toolsdk.testing import throwaway_toolbox

PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)
REFUND = ToolCall("call-1", "refund", {"order_id": "A1"})


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def box(refunds):
    @tool(effect=Irreversible(key="order_id"))
    def refund(order_id: str) -> str:
        refunds.append(order_id)
        return f"refunded {order_id}"

    @tool(effect=ReadOnly())
    def photo(number: int) -> bytes:
        return PNG

    return throwaway_toolbox([refund, photo])


@pytest.fixture(params=["sync", "async"])
def hook(request, box):
    adapter = Adapter(box)
    if request.param == "sync":
        return lambda name, *arguments: getattr(adapter, name)(*arguments)
    return lambda name, *arguments: asyncio.run(getattr(adapter, f"a{name}")(*arguments))


def test_a_write_pauses_and_runs_once_after_its_approval(box, hook, refunds):
    pause = hook("pause", "chat", REFUND)
    assert refunds == []
    box.inbox.approve(pause.inbox_id, by="finance")
    assert hook("pause", "chat", REFUND) is None
    for _ in range(2):
        assert json.loads(hook("outputs", "chat", "reply", [REFUND])[0].text)["value"] == "refunded A1"
    assert refunds == ["A1"]


def test_chats_that_ask_for_the_same_write_share_a_topic(hook):
    first, second = hook("pause", "one", REFUND), hook("pause", "two", REFUND)
    other = hook("pause", "two", ToolCall("call-2", "refund", {"order_id": "B2"}))
    assert first.inbox_id != second.inbox_id
    assert first.topic == second.topic != other.topic


def test_a_retried_turn_gets_its_briefing_again_and_the_next_turn_does_not(box, hook):
    box.inbox.approve(hook("pause", "chat", REFUND).inbox_id, by="finance")
    briefing = hook("briefing", "chat", "turn-2")
    assert "refunded A1" in briefing
    assert hook("briefing", "chat", "turn-2") == briefing
    assert hook("briefing", "chat", "turn-3") is None


def test_the_mistakes_of_one_reply_count_as_one_try(box, hook):
    hook("outputs", "chat", "reply", [ToolCall(word, "photo", {"number": word}) for word in ("a", "b", "c", "d")])
    tiers = [event.data["recovery"]["tier"] for event in box.run("chat").trace() if event.kind == "call"]
    assert tiers == ["retry_step"] * 4


def test_a_picture_is_passed_on_and_an_open_run_is_used(box, hook):
    with box.run("chosen") as run:
        (output,) = hook("outputs", "chat", "reply", [ToolCall("call-1", "photo", {"number": 1})])
    assert output.pictures == [("image/png", PNG)]
    assert [event.tool for event in run.trace()] == ["photo"]


def test_neighbouring_reads_run_together():
    barrier = asyncio.Barrier(2)

    @tool(effect=ReadOnly(), timeout=30)
    async def meet(name: str) -> str:
        await barrier.wait()
        return name

    calls = [ToolCall(name, "meet", {"name": name}) for name in ("a", "b")]
    outputs = asyncio.run(Adapter(throwaway_toolbox([meet])).aoutputs("chat", "reply", calls))
    assert [json.loads(output.text)["value"] for output in outputs] == ["a", "b"]


def test_it_runs_as_a_program(capsys):
    main()
    assert "refunded A1" in capsys.readouterr().out
