"""What is particular to Pydantic AI. The rest is in the conformance suite."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import httpx2
import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic import SecretStr
from pydantic_ai import Agent, CallDeferred, DeferredToolRequests, DeferredToolResults, ToolApproved, ToolDenied
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.adapters.driver_pydantic_ai import reads_in, scripted
from tests.adapters.harness import ToolCall, call, in_loop
from toolsdk import Irreversible, ReadOnly, tool
from toolsdk_adapters.pydantic_ai import toolset

PAY = ToolCall("pay", {"order": "o1"}, "c1")


def agent_for(box, *steps, **options):
    return Agent(scripted(steps), toolsets=[toolset(box)], output_type=[str, DeferredToolRequests], **options)


def answer(agent, history, verdict, **more):
    answers = DeferredToolResults(approvals={"c1": verdict}, **more)
    return agent.run(message_history=history, deferred_tool_results=answers)


def mock_api(*replies):
    """A client that gives these replies in order, and the list of the bodies that it was sent."""
    sent = []

    def handle(request):
        sent.append(json.loads(request.content))
        return httpx2.Response(200, json=replies[len(sent) - 1])

    return httpx2.AsyncClient(transport=httpx2.MockTransport(handle)), sent


@in_loop
async def test_anthropic_gets_the_error_flag_and_the_text_as_it_is(shop):
    reply = {"id": "m", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
    reply["usage"] = {"input_tokens": 1, "output_tokens": 1}
    blocks = [{"type": "tool_use", "id": "c1", "name": "search", "input": {}}, {"type": "text", "text": "Done."}]
    http, sent = mock_api(*(reply | {"content": [block]} for block in blocks))
    client, box = AsyncAnthropic(api_key="none", base_url="http://mock.invalid", http_client=http), shop.box()
    model = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=client), settings={"max_tokens": 99})
    await Agent(model, toolsets=[toolset(box)]).run("Go on.")
    [block] = sent[1]["messages"][-1]["content"]
    assert (block["is_error"], block["content"][0]["text"]) == (True, box.run("twin").call("search").render())


@in_loop
async def test_openai_gets_an_error_encoded_once(shop):
    made = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
    reply = {"id": "m", "object": "chat.completion", "created": 1, "model": "m"}
    messages = [{"role": "assistant", "tool_calls": [made]}, {"role": "assistant", "content": "Done."}]
    http, sent = mock_api(
        *(reply | {"choices": [{"index": 0, "finish_reason": "stop", "message": m}]} for m in messages)
    )
    client, box = AsyncOpenAI(api_key="none", base_url="http://mock.invalid", http_client=http), shop.box()
    await Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)), toolsets=[toolset(box)]).run("Go.")
    assert sent[1]["messages"][-1]["content"] == box.run("twin").call("search").render()
    assert [each["function"]["name"] for each in sent[0]["tools"]] == ["search", "pay", "hold", "mail"]


@in_loop
async def test_arguments_that_are_no_json_object_do_not_spend_the_frameworks_retries(shop):
    result = await agent_for(shop.box(), *(ToolCall("pay", text) for text in ('{"order": ', "[1]", "7"))).run("Go.")
    assert [read.gist for read in reads_in(result.all_messages())] == ["invalid_arguments"] * 3


@in_loop
async def test_the_run_is_the_conversation_and_the_trace_names_who_answered(shop):
    agent = agent_for(shop.box(), PAY, [], replace(PAY, arguments={"order": "o2"}))
    paused = await agent.run("Pay.")
    done = await answer(agent, paused.all_messages(), True, metadata={"c1": {"by": "finance"}})
    paused = await agent.run("Again.", message_history=done.all_messages())
    await answer(agent, paused.all_messages(), ToolDenied("too dear"), answered_by={"c1": "manager"})
    assert {event.run_id for event in shop.events} == {paused.conversation_id}
    assert shop.count("approval", status="approved", by="finance") == 1
    assert shop.count("approval", status="denied", by="manager", text="too dear") == 1


@in_loop
async def test_a_history_kept_in_memory_stays_bound_to_its_own_question(shop):
    agent = agent_for(shop.box(), PAY)
    first = (await agent.run("Pay.")).all_messages()
    shop.price = 120
    for _ in range(2):
        second = await answer(agent, first, True)
        assert (second.output.metadata["c1"]["preview"], shop.charges) == ({"price": 120}, [])
    await answer(agent, second.all_messages(), True)
    assert shop.charges == ["o1"]


@pytest.mark.parametrize(("price", "gist", "charges"), [(100, "found", ["o1"]), (120, "approval_required", [])])
@in_loop
async def test_a_history_that_lost_its_metadata_covers_only_the_first_question(shop, price, gist, charges):
    agent = agent_for(shop.box(), PAY)
    history = (await agent.run("Pay.")).all_messages()
    history = [replace(each, metadata=None) if isinstance(each, ModelResponse) else each for each in history]
    shop.price = price
    for _ in range(2):
        result = await answer(agent, history, True)
        assert ([read.gist for read in reads_in(result.new_messages())], shop.charges) == ([gist], charges)


@pytest.mark.parametrize(("verdict", "gist", "charges"), [(True, "found", ["o1"]), (False, "denied", [])])
@in_loop
async def test_a_handler_can_answer_without_ending_the_run(shop, verdict, gist, charges):
    handler = HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(approvals={"c1": verdict}))
    result = await agent_for(shop.box(), PAY, capabilities=[handler]).run("Pay.")
    assert ([read.gist for read in reads_in(result.all_messages())], shop.charges) == ([gist], charges)


@in_loop
async def test_options_read_the_run_context_and_a_prefix_changes_nothing(shop):
    box = shop.box()
    tools = toolset(box, run_id=lambda ctx: ctx.deps["id"], facts=lambda ctx: ctx.deps).prefixed("shop")
    await Agent(scripted([call("shop_hold", order="o1")]), toolsets=[tools]).run("Go.", deps={"id": "r1"})
    assert (shop.holds, box.run("r1").facts.copy()) == (["o1"], {"id": "r1"})


@in_loop
async def test_the_frameworks_own_deferral_passes_through(shop):
    @tool(effect=ReadOnly())
    def outside() -> str:
        raise CallDeferred

    result = await agent_for(shop.box(outside), call("outside")).run("Go.")
    assert [each.tool_name for each in result.output.calls] == ["outside"]


@in_loop
async def test_a_streamed_run_pauses_and_resumes(shop):
    async def stream(messages, info):
        yield {0: DeltaToolCall("pay", PAY.json, tool_call_id="c1")} if len(messages) == 1 else "Done."

    async def run(*prompt, **start):
        async with agent.run_stream(*prompt, **start) as result:
            await result.get_output()
        return result.all_messages()

    model, tools = FunctionModel(stream_function=stream), toolset(shop.box())
    agent = Agent(model, toolsets=[tools], output_type=[str, DeferredToolRequests])
    history, shop.price = await run("Pay."), 120
    for charges in ([], ["o1"]):
        history = await run(message_history=history, deferred_tool_results=DeferredToolResults(approvals={"c1": True}))
        assert (shop.charges, shop.count("progress")) == (charges, 1)


@in_loop
async def test_a_pause_stores_no_secret_argument(shop):
    @tool(effect=Irreversible())
    def unlock(pin: SecretStr) -> str:
        return "open"

    agent = agent_for(shop.box(unlock), ToolCall("unlock", {"pin": "sesame-4711"}, "c1"))
    result = await answer(agent, (await agent.run("Go.")).all_messages(), True)
    assert reads_in(result.new_messages())[0].gist == "found"
    assert [b"sesame" in each.read_bytes() for each in Path(shop.ledger).parent.iterdir()].count(True) == 0


@in_loop
async def test_a_changed_price_under_an_inline_handler_has_the_model_ask_again(shop):
    def handler(ctx, requests):
        shop.price = 120
        return requests.build_results(approve_all=True)

    model, inline = scripted([PAY, call("pay", order="o1")]), HandleDeferredToolCalls(handler=handler)
    result = await Agent(model, toolsets=[toolset(shop.box())], capabilities=[inline]).run("Pay.")
    first, second = reads_in(result.all_messages())
    assert ("again now" in first.data["advice"], second.gist, shop.charges) == (True, "found", ["o1"])


@in_loop
async def test_sending_back_the_arguments_that_were_shown_is_no_edit(shop):
    send = tool(lambda to, copies=1: "sent", name="send", effect=Irreversible())
    agent = agent_for(shop.box(send), ToolCall("send", {"to": "legal"}, "c1"))
    paused = await agent.run("Send it.")
    done = await answer(agent, paused.all_messages(), ToolApproved(override_args=paused.output.metadata["c1"]["args"]))
    assert [read.gist for read in reads_in(done.all_messages())] == ["found"]


@in_loop
async def test_the_pause_after_an_edit_shows_the_new_arguments_and_the_earlier_one_keeps_its_own(shop):
    agent = agent_for(shop.box(), PAY)
    first = await agent.run("Pay.")
    second = await answer(agent, first.all_messages(), ToolApproved(override_args={"order": "o2"}))
    for paused, args in ((first, {"order": "o1"}), (second, {"order": "o2"})):
        calls = [*paused.output.approvals, *paused.response.tool_calls]
        assert [paused.output.metadata["c1"]["args"], *(each.args_as_dict() for each in calls)] == [args] * 3
    await answer(agent, second.all_messages(), True)
    assert shop.charges == ["o2"]


def read_after(shop, reply):
    replies = iter([reply, ModelResponse([TextPart("Done.")])])
    agent = Agent(FunctionModel(lambda messages, info: next(replies)), toolsets=[toolset(shop.box())])
    return [read.gist for read in reads_in(asyncio.run(agent.run("Go on.")).all_messages())]


@pytest.mark.parametrize(
    ("ending", "held"),
    [
        ({}, "ab"),
        ({"finish_reason": "tool_call", "provider_details": {"finish_reason": "odd"}}, "ab"),
        ({"finish_reason": "length"}, "a"),
        ({"provider_details": {"finish_reason": "server_timeout"}}, "a"),
        ({"finish_reason": "content_filter"}, ""),
        ({"finish_reason": "error"}, ""),
        ({"finish_reason": "stop", "provider_name": "azure"}, ""),
        ({"state": "incomplete"}, ""),
        ({"state": "interrupted"}, ""),
    ],
)
def test_the_ending_decides_which_calls_run(shop, ending, held):
    reads = read_after(shop, ModelResponse([ToolCallPart("hold", {"order": each}, each) for each in "ab"], **ending))
    assert (shop.holds, reads) == (list(held), ["found"] * len(held) + ["invalid_arguments"] * (2 - len(held)))


def test_a_member_of_another_namespace_does_not_run(shop):
    calls = [
        ToolCallPart("hold", {"order": each}, each, provider_details={"namespace": each}) for each in ("crm", "hold")
    ]
    assert (read_after(shop, ModelResponse(calls)), shop.holds) == (["unknown_tool", "found"], ["hold"])


@pytest.mark.parametrize(("finish_reason", "held"), [("tool_calls", ["o1"]), ("stop", ["o1"]), (None, [])])
@in_loop
async def test_a_chat_stream_that_ends_with_no_reason_runs_no_call(shop, finish_reason, held):
    made = {"index": 0, "id": "c", "type": "function", "function": {"name": "hold", "arguments": '{"order": "o1"}'}}
    choices = iter([({"tool_calls": [made]}, finish_reason), ({"content": "Done."}, "stop")])

    def stream(request):
        delta, reason = next(choices)
        chunk = {"id": "r", "model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        return httpx2.Response(
            200, headers={"content-type": "text/event-stream"}, text=f"data: {json.dumps(chunk)}\n\n"
        )

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(stream)) as http:
        client = AsyncOpenAI(api_key="none", base_url="http://model.invalid", http_client=http)
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
        async with Agent(model, toolsets=[toolset(shop.box())]).run_stream("Go on.") as result:
            assert (await result.get_output(), shop.holds) == ("Done.", held)


@pytest.mark.parametrize(("status", "held"), [("completed", ["o1"]), ("incomplete", [])])
@in_loop
async def test_a_streamed_response_that_is_incomplete_for_no_reason_runs_no_call(shop, status, held):
    made = {"type": "function_call", "id": "f", "call_id": "c", "name": "hold", "arguments": '{"order": "o1"}'}
    response = {"id": "r", "model": "m", "created_at": 1, "output": []}
    first = [{"type": "response.output_item.added", "output_index": 0, "item": made}]
    last = [{"type": "response.output_text.delta", "item_id": "t", "content_index": 0, "delta": "Done."}]
    replies = iter([(first, status), (last, "completed")])

    def stream(request):
        middle, ending = next(replies)
        start = {"type": "response.created", "response": response | {"status": "in_progress"}}
        end = {"type": f"response.{ending}", "response": response | {"status": ending}}
        text = "".join(f"data: {json.dumps(each)}\n\n" for each in (start, *middle, end))
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=text)

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(stream)) as http:
        client = AsyncOpenAI(api_key="none", base_url="http://model.invalid", http_client=http)
        model = OpenAIResponsesModel("m", provider=OpenAIProvider(openai_client=client))
        async with Agent(model, toolsets=[toolset(shop.box())]).run_stream("Go on.") as result:
            assert (await result.get_output(), shop.holds) == ("Done.", held)
