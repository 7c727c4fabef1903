"""What the conformance suite leaves out: definitions, the sync functions, and replies that are odd or cut short."""

import asyncio
import json
from functools import partial
from typing import get_args

import pytest

pytest.importorskip("openai")
pytest.importorskip("anthropic")

import httpx2
from anthropic import Anthropic
from anthropic.types import Message
from anthropic.types.beta import BetaStopReason
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from tests.adapters.driver_raw_api import chat_reply, messages_reply, responses_reply
from tests.adapters.harness import ToolCall, advised_tier, call
from toolsdk import Found, Reversible, Toolbox, UsageError, tool
from toolsdk_adapters import anthropic, openai


def response(**fields):
    """Its calls say that they are complete, whatever became of the response."""
    return lambda calls: responses_reply(calls) | fields


def incomplete(reason):
    return response(status="incomplete", incomplete_details={"reason": reason})


def chat(finish_reason):
    return partial(chat_reply, finish_reason=finish_reason)


def message(stop_reason):
    return partial(messages_reply, stop_reason=stop_reason)


APIS = {
    "chat": (openai.chat_results, openai.achat_results, ChatCompletion, chat_reply),
    "responses": (openai.responses_results, openai.aresponses_results, Response, responses_reply),
    "messages": (anthropic.results, anthropic.aresults, Message, messages_reply),
}
CUT = {
    "chat": lambda calls: chat_reply(calls, "length"),
    "responses": lambda calls: responses_reply(calls, "incomplete"),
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


BOTH, FIRST, NEITHER = ["a", "b"], ["a"], []
STOP_REASONS = {
    **dict.fromkeys(["end_turn", "stop_sequence", "tool_use", "pause_turn", "compaction"], BOTH),
    **dict.fromkeys(["max_tokens", "model_context_window_exceeded", "server_timeout"], FIRST),
    **dict.fromkeys(["refusal", "schema_enforcement_failed", "something_new", None], NEITHER),
}
ENDINGS = [
    *(("messages", message(reason), made) for reason, made in STOP_REASONS.items()),
    *(("chat", chat(reason), BOTH) for reason in ("stop", "tool_calls", "function_call", "eos")),
    ("chat", chat("length"), FIRST),
    *(("chat", chat(reason), NEITHER) for reason in ("content_filter", "error", None)),
    *(("responses", response(status=status), BOTH) for status in ("completed", None)),
    *(("responses", incomplete(reason), FIRST) for reason in ("max_output_tokens", "steered", None)),
    *(("responses", response(status=status), NEITHER) for status in ("failed", "cancelled", "in_progress", "queued")),
    ("responses", incomplete("content_filter"), NEITHER),
    ("responses", response(status=None, error={"code": "server_error", "message": "down"}), NEITHER),
]


@pytest.mark.parametrize(("api", "reply", "made"), ENDINGS)
@pytest.mark.parametrize("as_dict", [True, False])
def test_the_ending_decides_which_calls_run_and_each_is_answered(api, reply, made, as_dict, box, deleted):
    results, _, model, _ = APIS[api]
    data = reply([call("delete", folder="a"), call("delete", folder="b")])
    kinds = [
        json.loads(each)["kind"] for each in texts(results(box.run("r"), data if as_dict else model.construct(**data)))
    ]
    assert (deleted, kinds) == (made, ["found"] * len(made) + ["error"] * (2 - len(made)))


def test_every_stop_reason_of_the_installed_sdk_is_tried():
    assert set(get_args(BetaStopReason)) <= STOP_REASONS.keys()


def test_a_reply_written_by_hand_needs_no_ending(box, deleted):
    run, made = box.run("r"), chat_reply([call("delete", folder="a")])["choices"][0]["message"]
    openai.chat_results(run, {"choices": [{"message": made}]})
    openai.responses_results(run, {"output": responses_reply([call("delete", folder="b")])["output"]})
    anthropic.results(run, {"content": messages_reply([call("delete", folder="c")])["content"]})
    assert deleted == ["a", "b", "c"]


def test_a_stream_that_ends_quietly_runs_no_call(box, deleted):
    block = {"type": "tool_use", "id": "t", "name": "delete", "input": {}}
    events = [
        {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": '{"fol'}},
    ]
    text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
    answer = httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=text)
    with httpx2.Client(transport=httpx2.MockTransport(lambda request: answer)) as http:
        client = Anthropic(api_key="none", base_url="http://model.invalid", http_client=http)
        with client.messages.stream(model="m", max_tokens=9, messages=[]) as stream:
            (read,) = texts(anthropic.results(box.run("r"), stream.get_final_message()))
    assert ("did not run" in read, deleted) == (True, [])


@pytest.mark.parametrize(("left_out", "made"), [([{"type": "incomplete_tool_use"}], ["a"]), ([], [])])
def test_the_call_before_a_block_that_was_left_out_is_whole(box, deleted, left_out, made):
    reply = messages_reply([call("delete", folder="a")]) | {"stop_reason": "max_tokens"}
    anthropic.results(box.run("r"), reply | {"incomplete_content": left_out})
    assert deleted == made


def test_calls_before_a_fallback_and_those_of_a_toolset_get_no_result(box, deleted):
    _, declined, foreign, ours = messages_reply([call("delete", folder=each) for each in "abc"])["content"]
    content = [declined, {"type": "fallback"}, foreign | {"toolset_name": "browser"}, ours]
    (answer,) = anthropic.results(box.run("r"), {"stop_reason": "tool_use", "content": content})
    assert ([each["tool_use_id"] for each in answer["content"]], deleted) == ([ours["id"]], ["c"])


def test_a_namespace_is_left_to_the_caller_and_an_output_names_its_program(box, deleted):
    reply, caller = (
        responses_reply([call("delete", folder=each) for each in "abc"]),
        {"type": "program", "caller_id": "p"},
    )
    _, foreign, loaded_late, programmed = reply["output"]
    foreign["namespace"], loaded_late["namespace"], programmed["caller"] = "crm", "delete", caller
    outputs = openai.responses_results(box.run("r"), Response.construct(**reply))
    assert ([each.get("caller") for each in outputs], deleted) == ([None, caller], ["b", "c"])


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
    tiers = [{advised_tier(json.loads(text)) for text in texts(results(run, wrong))} for _ in range(2)]
    assert (tiers, run.stopped, box.inbox.pending()) == ([{"retry_step"}] * 2, False, [])
    other = reply([ToolCall("delete", {"folder": [99]}, "c1")])
    assert advised_tier(json.loads(texts(results(run, other))[0])) == "replan"
