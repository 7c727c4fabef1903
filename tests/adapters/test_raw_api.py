"""What the conformance suite leaves out: definitions, the sync functions, and replies that are odd or cut short."""

import asyncio
import json

import pytest

pytest.importorskip("openai")
pytest.importorskip("anthropic")

from anthropic.types import Message
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from tests.adapters.driver_raw_api import chat_reply, messages_reply, responses_reply
from tests.adapters.harness import ToolCall, call
from toolsdk import Found, Reversible, Toolbox, UsageError, tool
from toolsdk_adapters import anthropic, openai


def cut_response(calls):
    reply = responses_reply(calls)
    reply["output"][-1]["status"] = "incomplete"
    return reply


APIS = {
    "chat": (openai.chat_results, openai.achat_results, ChatCompletion, chat_reply),
    "responses": (openai.responses_results, openai.aresponses_results, Response, responses_reply),
    "messages": (anthropic.results, anthropic.aresults, Message, messages_reply),
}
CUT = {
    "chat": lambda calls: chat_reply(calls, "length"),
    "responses": cut_response,
    "messages": lambda calls: messages_reply(calls, "max_tokens"),
}
each_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture
def deleted():
    return []


@pytest.fixture
def box(deleted):
    @tool(effect=Reversible(undo=lambda call, value: None))
    def delete(folder: str = "everything") -> str:
        """Delete a folder."""
        deleted.append(folder)
        return folder

    return Toolbox([delete], ledger=":memory:")


def texts(results):
    blocks = [block for each in results for block in (each["content"] if each.get("role") == "user" else [each])]
    return [each.get("content") or each["output"] for each in blocks]


def test_definitions_carry_the_schema_unchanged_and_are_never_strict(box):
    named, schema = {"name": "delete", "description": "Delete a folder."}, box.schemas()[0]["parameters"]
    assert openai.chat_tools(box) == [{"type": "function", "function": named | {"parameters": schema}}]
    assert openai.responses_tools(box) == [named | {"type": "function", "parameters": schema, "strict": False}]
    assert anthropic.tools(box) == [named | {"input_schema": schema}]


@each_api
@pytest.mark.parametrize("as_dict", [True, False])
def test_calls_run_in_order_and_a_reply_handled_twice_runs_once(api, as_dict, box, deleted):
    results, _, model, reply = APIS[api]
    data = reply([call("delete", folder="a"), call("delete", folder="b")])
    given, run = data if as_dict else model.construct(**data), box.run("r")
    assert texts(results(run, given)) == [Found(each).render() for each in "ab"]
    assert texts(results(run, given)) == [Found(each, replayed=True).render() for each in "ab"]
    assert deleted == ["a", "b"]
    assert results(run, reply([])) == []


@each_api
@pytest.mark.parametrize("is_async", [True, False])
def test_a_call_that_was_cut_off_does_not_run_with_its_defaults(api, is_async, box, deleted):
    results, aresults, *_ = APIS[api]
    reply, run = CUT[api]([call("delete", folder="a"), call("delete")]), box.run("r")
    whole, cut = texts(asyncio.run(aresults(run, reply)) if is_async else results(run, reply))
    assert (whole, json.loads(cut)["code"], deleted) == (Found("a").render(), "invalid_arguments", ["a"])


def test_broken_json_is_answered_and_a_custom_tool_is_left_to_the_caller(box, deleted):
    reply = chat_reply([call("delete")])
    made = reply["choices"][0]["message"]["tool_calls"]
    made[0]["function"]["arguments"] = '{"folder": "a'
    made.append({"id": "c", "type": "custom", "custom": {"name": "sql", "input": "select 1"}})
    (text,) = texts(openai.chat_results(box.run("r"), ChatCompletion.construct(**reply)))
    assert (json.loads(text)["code"], deleted) == ("invalid_arguments", [])


@each_api
def test_the_wrong_object_is_not_taken_for_a_finished_model(api, box):
    results, _, _, reply = APIS[api]
    for wrong in (None, [], {"tool_calls": []}):
        with pytest.raises(UsageError, match="Pass the whole"):
            results(box.run("r"), wrong)
    with pytest.raises(UsageError, match=r"box\.run"):
        results(box, reply([]))


@each_api
def test_the_calls_of_one_reply_are_one_try_and_the_same_reply_again_is_another(api, box):
    results, _, _, reply = APIS[api]
    wrong, run = reply([call("delete", folder=[number]) for number in range(12)]), box.run("r")
    tiers = [{json.loads(text)["recovery"]["tier"] for text in texts(results(run, wrong))} for _ in range(2)]
    assert (tiers, run.stopped, box.inbox.pending()) == ([{"retry_step"}] * 2, False, [])
    other = reply([ToolCall("delete", {"folder": [99]}, "c1")])
    assert json.loads(texts(results(run, other))[0])["recovery"]["tier"] == "replan"
