"""Answers from the inbox, in the loops that the manual shows for the raw APIs, with each SDK's real client."""

import json
import re
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from anthropic import Anthropic
from openai import OpenAI

from tests.adapters.driver_raw_api import chat_reply, messages_reply, responses_reply
from tests.adapters.harness import ToolCall, call
from tests.adapters.refund_desk import REFUND, RefundDesk, cases, missing

PAGE = Path(__file__).parents[2] / "docs" / "guides" / "write-your-own-loop.md"
LOOPS = {
    "chat": ("chat_turn", OpenAI, chat_reply),
    "responses": ("responses_turn", OpenAI, responses_reply),
    "messages": ("messages_turn", Anthropic, messages_reply),
}


@pytest.fixture
def desk(tmp_path):
    with closing(RefundDesk(tmp_path / "desk.db")) as desk:
        yield desk


@pytest.fixture(params=LOOPS)
def turn(request, desk, tmp_path, monkeypatch):
    """`turn(said, *calls)` takes one turn with a new toolbox, and gives the model's last request."""
    (name, client, reply), program, history = LOOPS[request.param], {}, []
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], program)
    program["box"].close()

    def turn(said, *calls):
        script, requests = iter([*([each] for each in calls), []]), []

        def model(request):
            requests.append(request.content.decode())
            return httpx2.Response(200, json=reply(next(script)))

        program["box"] = desk.box()
        with httpx2.Client(transport=httpx2.MockTransport(model)) as http:
            api = client(api_key="none", base_url="http://model.invalid", http_client=http)
            program[name](api, "m", program["box"].run("chat"), history, said)
        assert not {"system", "instructions"} & json.loads(requests[-1]).keys()
        return requests[-1]

    return turn


@cases()
@pytest.mark.parametrize("said", [None, "Any news?"], ids=["woken", "message"])
def test_an_answer_reaches_a_turn_with_no_call_once_and_stays_in_the_history(desk, turn, case, said):
    turn("Refund it.", ToolCall("refund", case.arguments))
    assert ("approval_required" in turn("Hello?"), desk.refunds) == (True, [])
    case.happen(desk)
    first = turn(said)
    assert (missing(case, first), desk.count("progress")) == ([], 3 if said else 2)
    assert (turn("Thanks.").count(case.words[0]), desk.refunds) == (first.count(case.words[0]), case.refunds)


def test_a_model_that_has_read_the_result_and_calls_again_gets_a_replay(desk, turn):
    turn("Refund it.", ToolCall("refund", REFUND))
    desk.box().inbox.approve(desk.waiting()[0].id, by="finance")
    assert "replayed" in turn("It is approved.", ToolCall("refund", REFUND))
    assert (desk.refunds, desk.waiting()) == ([900], [])


def test_a_halt_holds_an_approved_call_until_the_release(desk, turn):
    turn("Refund it.", ToolCall("refund", REFUND))
    box = desk.box()
    box.inbox.approve(desk.waiting()[0].id, by="finance")
    box.halt(by="operations")
    assert ("receipt" in turn("Well?"), desk.refunds) == (False, [])
    box.release(by="operations")
    assert ("receipt-900" in turn(None), desk.refunds) == (True, [900])


def test_the_answer_to_a_question_reaches_a_turn_with_no_call(desk, turn):
    turn("Look it up.", *(call("archive", page=page) for page in range(4)))
    desk.box().inbox.answer(desk.waiting()[0].id, "Try the cellar", by="manager")
    assert "Try the cellar" in turn("Well?")
