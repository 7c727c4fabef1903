"""What is particular to the OpenAI Agents SDK. The rest is in the conformance suite."""

import asyncio

import httpx2
import pytest
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunHooks,
    Runner,
    RunState,
    SQLiteSession,
    ToolExecutionConfig,
    Usage,
)
from openai import AsyncOpenAI

from tests.adapters.driver_openai_agents import outputs, scripted
from tests.adapters.driver_raw_api import chat_reply
from tests.adapters.harness import CutOff, ToolCall, advised_tier, call, in_loop
from toolsdk import Policy, Reversible, Rule, UsageError, tool
from toolsdk_adapters.openai_agents import approve, question, reject, tools


def agent_for(box, *steps):
    return Agent(name="agent", model=scripted(steps), tools=tools(box, run_id="r1"))


def gists(result):
    return [read.gist for read in outputs(result.to_input_list()).values()]


def test_the_run_id_is_required_and_the_schema_is_the_toolboxs(shop):
    box = shop.box()
    with pytest.raises(TypeError, match="run_id"):
        tools(box)
    assert [each.params_json_schema for each in tools(box, run_id="r1")] == [s["parameters"] for s in box.schemas()]


@in_loop
async def test_text_that_is_no_json_gives_an_error_even_if_someone_approves_it(shop):
    box = shop.box()
    agent = agent_for(box, ToolCall("search", '{"query": '), ToolCall("pay", '{"order": '))
    paused = await Runner.run(agent, "Go.")
    [interruption], state = paused.interruptions, paused.to_state()
    assert question(box, interruption, run_id="r1") is None
    state.approve(interruption)
    assert gists(await Runner.run(agent, state)) == ["invalid_arguments"] * 2


@in_loop
async def test_reject_names_who_said_no_and_can_be_sent_twice(shop):
    box = shop.box()
    agent = agent_for(box, call("pay", order="o1"))
    state = (await Runner.run(agent, "Pay.")).to_state()
    for _ in range(2):
        reject(box, state, state.get_interruptions()[0], run_id="r1", by="finance", reason="too dear")
    assert (gists(await Runner.run(agent, state)), shop.charges) == (["denied"], [])
    assert shop.count("approval", status="denied", by="finance", text="too dear") == 1


@in_loop
async def test_reject_raises_if_the_inbox_said_yes_first(shop):
    box = shop.box()
    paused = await Runner.run(agent_for(box, call("pay", order="o1")), "Pay.")
    box.inbox.approve(question(box, paused.interruptions[0], run_id="r1")["inbox_id"], by="finance")
    with pytest.raises(UsageError, match="approved by finance"):
        reject(box, paused.to_state(), paused.interruptions[0], run_id="r1")


@in_loop
async def test_reject_with_the_wrong_run_still_rejects(shop):
    box = shop.box()
    agent = agent_for(box, call("pay", order="o1"))
    state = (await Runner.run(agent, "Pay.")).to_state()
    reject(box, state, state.get_interruptions()[0], run_id="another", reason="too dear")
    [read] = outputs((await Runner.run(agent, state)).to_input_list()).values()
    assert (read.text, shop.charges) == ("too dear", [])


@in_loop
async def test_always_approve_covers_only_the_call_that_was_shown(shop):
    agent = agent_for(shop.box(), call("pay", order="o1"), call("pay", order="o2"))
    paused = await Runner.run(agent, "Pay.")
    state = paused.to_state()
    state.approve(paused.interruptions[0], always_approve=True)
    assert (gists(await Runner.run(agent, state)), shop.charges) == (["found", "approval_required"], ["o1"])


@pytest.mark.parametrize("history", ["session", "server"])
@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@in_loop
async def test_the_same_words_again_are_a_new_message_and_a_resume_is_not(shop, history, streamed):
    async def run(agent, given):
        if not streamed:
            return await Runner.run(agent, given, session=session)
        result = Runner.run_streamed(agent, given, session=session)
        async for _ in result.stream_events():
            pass
        return result

    box, session = shop.box(), SQLiteSession("s1") if history == "session" else None
    for turn in (1, 2):
        agent = agent_for(box, call("pay", order=f"o{turn}"), call("search", query="tea"))
        if history == "server":  # The input is only the new message, and the request grows all the same.
            agent.model.set_default_usage(Usage(requests=1, input_tokens=turn * 50, total_tokens=turn * 50))
        state = await RunState.from_string(agent, (await run(agent, "yes")).to_state().to_string())
        state.approve(state.get_interruptions()[0])
        await run(agent, state)
        assert (shop.count("progress"), len(shop.charges)) == (turn, turn)


@in_loop
async def test_approve_names_who_said_yes_which_lets_a_repeat_run(shop):
    box = shop.box()
    agent = agent_for(box, call("pay", order="o1"), call("hold", order="o1"), call("pay", order="o1"))
    result = await Runner.run(agent, "Pay twice.")
    while result.interruptions:
        approve(box, state := result.to_state(), result.interruptions[0], run_id="r1", by="finance")
        result = await Runner.run(agent, state)
    assert (shop.charges, shop.count("approval", status="approved", by="finance")) == (["o1", "o1"], 2)


@in_loop
async def test_an_override_with_no_rules_still_pauses_for_the_toolboxs(shop):
    rules = [Rule("careful", when=lambda call: True, then="ask")]
    [hold] = [
        each
        for each in tools(shop.box(rules=rules, overrides={"hold": Policy(rules=[])}), run_id="r1")
        if each.name == "hold"
    ]
    assert callable(hold.needs_approval)


@in_loop
async def test_reject_of_a_request_that_was_withdrawn_still_rejects(shop):
    box = shop.box()
    agent = agent_for(box, call("pay", order="o1"))
    state = (await Runner.run(agent, "Pay.")).to_state()
    await box.run("r1").arollback()
    reject(box, state, state.get_interruptions()[0], run_id="r1", reason="too late")
    [read] = outputs((await Runner.run(agent, state)).to_input_list()).values()
    assert (read.text, shop.charges) == ("too late", [])


@pytest.mark.parametrize("limit", [1, 2, None])
@in_loop
async def test_a_slow_hook_and_a_limit_on_concurrency_keep_the_order(shop, limit):
    class Slow(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            for _ in range(1000 if '"a"' in context.tool_arguments else 0):
                await asyncio.sleep(0)

    agent = agent_for(shop.box(), [call("hold", order=order) for order in "abc"])
    config = RunConfig(tool_execution=ToolExecutionConfig(max_function_tool_concurrency=limit))
    await Runner.run(agent, "Go.", hooks=Slow(), run_config=config)
    assert shop.holds == ["a", "b", "c"]


@in_loop
async def test_a_model_that_counts_no_requests_still_climbs_the_ladder(shop):
    agent = agent_for(shop.box(), *(call("search", query=[n]) for n in range(3)))
    agent.model.set_default_usage(Usage())
    reads = outputs((await Runner.run(agent, "Go.")).to_input_list()).values()
    assert [advised_tier(read.data) for read in reads] == ["retry_step", "retry_step", "replan"]


@pytest.mark.parametrize("text", ["", '{"order": "o'])
@in_loop
async def test_a_chat_completion_that_was_cut_off_does_not_write_with_defaults(shop, text):
    @tool(effect=Reversible(undo=lambda call, value: None))
    def cancel(order: str = "all") -> None:
        shop.holds.append(order)

    replies = iter([chat_reply([ToolCall("cancel", text)], "length"), chat_reply([])])
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json={"id": "r"} | next(replies)))
    async with httpx2.AsyncClient(transport=transport) as http:
        model = OpenAIChatCompletionsModel(
            "m", AsyncOpenAI(api_key="none", base_url="http://model.invalid", http_client=http)
        )
        result = await Runner.run(Agent(name="agent", model=model, tools=tools(shop.box(cancel), run_id="r1")), "Go.")
    assert (gists(result), shop.holds) == (["invalid_arguments"], [])


@in_loop
async def test_a_yes_to_a_call_that_was_cut_off_is_not_left_for_a_resume(shop):
    box = shop.box()
    agent = agent_for(box, CutOff([call("pay", order="o1")]))
    state = await RunState.from_string(agent, (await Runner.run(agent, "Pay.")).to_state().to_string())
    approve(box, state, state.get_interruptions()[0], run_id="r1", by="finance")
    assert gists(await Runner.run(agent, state)) == ["invalid_arguments"]
    assert (await box.run("r1").aresume(), shop.charges) == ([], [])
