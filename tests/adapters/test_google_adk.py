"""What is particular to Google's ADK, under its own `Runner`. The conformance suite has the rest."""

import asyncio
import copy
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from google.adk import Agent, Workflow
from google.adk.agents import ParallelAgent
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.events import EventActions
from google.adk.flows.llm_flows.tools._error_handler import detect_error_type_for_telemetry
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, ToolContext
from google.genai import types

from tests.adapters.driver_google_adk import Chat, answer, answers, questions_in, reads_in, reply, scripted
from tests.adapters.harness import CutOff, ToolCall, call, in_loop
from toolsdk import Irreversible, ReadOnly, Reversible, UsageError, current_call, tool
from toolsdk_adapters.google_adk import tools

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def clerk(box, *steps, name="clerk", **fields):
    return Agent(name=name, model=scripted(*steps), tools=tools(box), **fields)


def pay(order="o1"):
    return call("pay", order=order)


def gists(events):
    return [read.gist for read in reads_in(events)]


def allow(item):
    return True


# The run


@in_loop
async def test_each_app_user_and_session_has_a_run_of_its_own(shop):
    box = shop.box(approve=allow)
    places = [("a", "u", "s"), ("b", "u", "s"), ("a", "v", "s"), ("a", "u/x", "s"), ("a", "u", "x/s")]
    for app_name, user_id, session_id in [*places, ("a", "é\n" * 300, "s"), places[0]]:
        await Chat(clerk(box, pay()), app_name=app_name, user_id=user_id, session_id=session_id).send("Pay.")
    assert (len(shop.charges), shop.events[0].run_id) == (6, "a/u/s")


@pytest.mark.parametrize("mode", ["chat", "single_turn"])
@in_loop
async def test_a_sub_agent_pauses_in_the_sessions_run_and_its_input_is_not_the_user_speaking(mode, shop):
    box = shop.box()
    cashier = clerk(box, call("hold", order="o2"), pay(), name="cashier", mode=mode)
    hand_over = call("transfer_to_agent", agent_name="cashier") if mode == "chat" else call("cashier", request="Pay.")
    chat = Chat(clerk(box, call("hold", order="o1"), hand_over, sub_agents=[cashier]))
    [question] = questions_in(await chat.send("Pay."))
    await chat.send(answers(answer(question)))
    assert (shop.holds, shop.charges, shop.count("progress")) == (["o1", "o2"], ["o1"], 1)
    assert {event.run_id for event in shop.events} == {"shop/ann/s1"}


@in_loop
async def test_an_agent_in_a_workflow_pauses_and_goes_on(shop):
    box = shop.box()
    nodes = clerk(box, call("hold", order="o1"), name="first"), clerk(box, pay(), name="second")
    chat = Chat(Workflow(name="sale", edges=[("START", *nodes)]))
    [question] = questions_in(await chat.send("Pay."))
    await chat.send(answers(answer(question)))
    assert (shop.holds, shop.charges, shop.count("progress")) == (["o1"], ["o1"], 1)


@pytest.mark.parametrize("run_id", [None, lambda ctx: ctx.session.id], ids=["default", "callable"])
@in_loop
async def test_every_call_of_an_agent_tool_is_in_the_users_run_and_is_approved_in_the_inbox(run_id, shop):
    box = shop.box()
    cashier = Agent(name="cashier", model=scripted(*[pay(), []] * 3), tools=tools(box, run_id=run_id))
    first, second, third = (call("cashier", request="Pay.") for _ in range(3))
    chat = Chat(Agent(name="boss", model=scripted(first, [], second, third), tools=[AgentTool(cashier)]))
    assert reads_in(await chat.send("Pay."))[0].data == {"result": "Done."}
    box.inbox.approve(box.inbox.pending()[0].id, by="finance")
    await chat.send("It is approved.")
    assert (shop.charges, shop.count("progress"), box.inbox.pending()) == (["o1"], 2, [])
    assert {event.run_id for event in shop.events} == {"s1" if run_id else "shop/ann/s1"}


@in_loop
async def test_a_deep_copy_of_an_agent_uses_the_same_ledger(shop):
    agent = clerk(shop.box(approve=allow), pay())
    twin = copy.deepcopy(agent)
    for each in (agent, twin):
        await Chat(each).send("Pay.")
    assert (shop.charges, [item.repeat for item in shop.boxes[0].inbox.pending()]) == (["o1"], [True])


# Answers


@in_loop
async def test_an_answer_names_its_approver_and_runs_once_however_often_it_is_sent(shop):
    chat = Chat(clerk(shop.box(), pay()))
    [question] = questions_in(await chat.send("Pay."))
    assert 'Preview: {"price": 100}' in question.args["toolConfirmation"]["hint"]
    await asyncio.gather(*(chat.send(answers(answer(question, by="finance"))) for _ in range(2)))
    await chat.send(answers(answer(question, by="finance")))
    assert (shop.charges, shop.count("approval", status="approved", by="finance")) == (["o1"], 1)


@in_loop
async def test_a_named_yes_approves_a_repeat(shop):
    chat = Chat(clerk(shop.box(), pay(), [], pay()))
    for _ in range(2):
        [question] = questions_in(await chat.send("Pay."))
        await chat.send(answers(answer(question, by="finance")))
    assert (question.args["toolConfirmation"]["payload"]["repeat"], shop.charges) == (True, ["o1", "o1"])


@in_loop
async def test_questions_can_be_answered_one_at_a_time_in_any_order(shop):
    chat = Chat(clerk(shop.box(), [pay("o1"), pay("o2")]))
    for question in reversed(questions_in(await chat.send("Pay."))):
        await chat.send(answers(answer(question)))
    assert shop.charges == ["o2", "o1"]


@pytest.mark.parametrize(
    ("confirmed", "changes", "said"),
    [
        (True, {}, '"paid"'),
        (False, {}, 'denied by user and did not run."'),
        (True, {"args": {"order": "o2"}}, "wants these arguments instead"),
        (True, {"by": 7, "inbox_id": "another"}, '"paid"'),
    ],
)
@in_loop
async def test_a_form_may_send_back_the_payload_that_it_showed(confirmed, changes, said, shop):
    chat = Chat(clerk(shop.box(), pay()))
    [question] = questions_in(await chat.send("Pay."))
    payload = question.args["toolConfirmation"]["payload"] | changes
    [read] = reads_in(await chat.send(answers(answer(question, confirmed, **payload))))
    assert (said in read.text, shop.charges) == (True, ["o1"] if said == '"paid"' else [])


@in_loop
async def test_a_no_never_runs_the_call_even_if_the_inbox_has_approved_it(shop):
    chat = Chat(clerk(box := shop.box(), pay()))
    [question] = questions_in(await chat.send("Pay."))
    box.inbox.approve(box.inbox.pending()[0].id, by="finance")
    assert (gists(await chat.send(answers(answer(question, False)))), shop.charges) == (["denied"], [])


@in_loop
async def test_an_answer_does_not_go_round_a_hook_or_into_another_run(shop):
    for after in (tools(shop.box(approve=lambda item: None)), tools(shop.box(), run_id="other")):
        chat = Chat(agent := clerk(shop.box(), pay()))
        [question] = questions_in(await chat.send("Pay."))
        agent.tools = after
        await chat.send(answers(answer(question, by="finance")))
    assert (shop.charges, shop.count("approval", status="approved")) == ([], 0)


AFTER_A_RESTART = """
import asyncio, pickle, sys
from tests.adapters.shop import Shop
from tests.adapters.test_google_adk import *

ledger, sessions, message = pickle.load(sys.stdin.buffer)
shop = Shop(ledger)
events = asyncio.run(Chat(clerk(shop.box()), SqliteSessionService(sessions)).send(message))
print(gists(events), shop.charges, shop.count("progress"))
"""


@in_loop
async def test_a_stored_session_is_answered_after_a_restart(shop, tmp_path):
    sessions = str(tmp_path / "sessions.db")
    [question] = questions_in(await Chat(clerk(shop.box(), pay()), SqliteSessionService(sessions)).send("Pay."))
    given, root = pickle.dumps((shop.ledger, sessions, answers(answer(question)))), Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", AFTER_A_RESTART], input=given, cwd=root, capture_output=True)
    assert done.stdout.decode().strip() == "['found'] ['o1'] 0", done.stderr.decode()
    await Chat(clerk(shop.box()), SqliteSessionService(sessions)).send(answers(answer(question)))
    assert shop.charges == []


# One reply


@pytest.mark.parametrize(
    ("ending", "holds"),
    [
        ({"finish_reason": None}, ["a", "b"]),
        ({"finish_reason": "MAX_TOKENS", "error_code": "MAX_TOKENS"}, ["a"]),
        ({"finish_reason": "SAFETY"}, []),
        ({"finish_reason": "OTHER"}, []),
        ({"finish_reason": "MALFORMED_FUNCTION_CALL"}, []),
        ({"error_code": "overloaded"}, []),
        ({"interrupted": True}, []),
        ({"partial": True}, []),
    ],
)
@pytest.mark.parametrize("streaming", [StreamingMode.NONE, StreamingMode.SSE])
@in_loop
async def test_how_a_reply_ended_decides_which_of_its_calls_run(ending, holds, streaming, shop):
    step = reply([call("hold", order="a"), call("hold", order="b")], **{"partial": False} | ending)
    await Chat(clerk(shop.box(), step)).send("Hold.", run_config=RunConfig(streaming_mode=streaming))
    assert shop.holds == holds


@in_loop
async def test_a_confirmation_that_a_callback_asked_for_does_not_run_a_call_that_was_cut_off(shop):
    def before(tool, args, tool_context):
        if tool_context.tool_confirmation is not None:
            return None
        tool_context.request_confirmation(hint="Sure?")
        tool_context.actions.skip_summarization = True
        return {"kind": "asked"}

    chat = Chat(clerk(shop.box(), CutOff([call("hold", order="a")]), before_tool_callback=before))
    [question] = questions_in(await chat.send("Hold."))
    assert (gists(await chat.send(answers(answer(question)))), shop.holds) == (["invalid_arguments"], [])


@pytest.mark.filterwarnings("ignore:ParallelAgent is deprecated")
@in_loop
async def test_another_agents_call_with_the_same_id_does_not_vouch_for_a_call_that_is_cut_off(shop):
    box, (cut, whole) = shop.box(), ([ToolCall("hold", {"order": order}, "c1")] for order in ("cut", "whole"))
    steps = {"a": CutOff(cut), "b": whole}
    agents = [Agent(name=name, model=scripted(step), tools=tools(box)) for name, step in steps.items()]
    await Chat(ParallelAgent(name="both", sub_agents=agents)).send("Hold.")
    assert shop.holds == ["whole"]


@in_loop
async def test_a_call_id_that_was_whole_before_does_not_vouch_for_a_call_that_is_cut_off(shop):
    steps = [reply([ToolCall("hold", {"order": end}, "c1")], finish_reason=end) for end in ("STOP", "MAX_TOKENS")]
    assert gists(await Chat(clerk(shop.box(), *steps)).send("Hold.")) == ["found", "invalid_arguments"]


@in_loop
async def test_a_callback_that_delays_a_call_does_not_change_the_order(shop, monkeypatch):
    monkeypatch.setattr("toolsdk_adapters._google_adk_order._PATIENCE", 300)
    last_is_through = asyncio.Event()

    async def before(tool, args, tool_context):
        if args["order"] == "b":
            await last_is_through.wait()
            await shop.boxes[0].inbox.apending()
        elif args["order"] == "c":
            last_is_through.set()

    step = [call("hold", order=order) for order in "abc"]
    await Chat(clerk(shop.box(), step, before_tool_callback=before)).send("Hold.")
    assert shop.holds == ["a", "b", "c"]


@in_loop
async def test_a_call_that_a_callback_answers_does_not_stop_the_others(shop, monkeypatch):
    monkeypatch.setattr("toolsdk_adapters._google_adk_order._PATIENCE", 0)

    def before(tool, args, tool_context):
        return {"kind": "blocked"} if args["order"] == "a" else None

    step = [call("hold", order=order) for order in "abc"]
    events = await Chat(clerk(shop.box(), step, before_tool_callback=before)).send("Hold.")
    assert (gists(events), shop.holds) == (["blocked", "found", "found"], ["b", "c"])


# What a tool takes and gives


@in_loop
async def test_a_tool_can_take_the_tool_context_which_is_no_part_of_its_identity(shop):
    @tool(effect=Irreversible())
    def note(text: str, tool_context: ToolContext) -> str:
        tool_context.state["notes"] = [*tool_context.state.get("notes", []), text]
        return "noted"

    given = tools(shop.box(note, approve=allow), context=lambda ctx: {"tool_context": ctx})
    events = await Chat(Agent(name="a", model=scripted(*(call("note", text="x") for _ in "12")), tools=given)).send(
        "Go."
    )
    assert [read.data.get("replayed") for read in reads_in(events)] == [None, True]
    assert [event.actions.state_delta for event in events if event.actions.state_delta] == [{"notes": ["x"]}]


@in_loop
async def test_the_limit_on_model_calls_is_no_failure_of_a_tool(shop):
    @tool(effect=ReadOnly())
    async def delegate() -> str:
        await Chat(clerk(shop.box(), call("search", query="tea"))).send("Go.", run_config=RunConfig(max_llm_calls=1))
        return "done"

    with pytest.raises(LlmCallsLimitExceededError):
        await Chat(clerk(shop.box(delegate), call("delegate"))).send("Go.")


@pytest.mark.parametrize("value", [PNG, types.Part.from_bytes(data=PNG, mime_type="image/png")], ids=["bytes", "part"])
@pytest.mark.parametrize(("model", "pictures"), [("gemini-3.5-flash", [PNG]), ("gemini-2.5-flash", [])])
@in_loop
async def test_an_image_reaches_a_model_that_takes_one(value, model, pictures, shop):
    box, model = shop.box(tool(lambda: value, name="photo", effect=ReadOnly())), scripted(call("photo"), model=model)
    await Chat(Agent(name="a", model=model, tools=tools(box))).send("Look.")
    given = model.requests[-1].contents[-1].parts[0].function_response
    assert [part.inline_data.data for part in given.parts or []] == pictures
    assert given.response.keys() == {"kind", "value"} and "<image/png" in str(given.response)


@in_loop
async def test_odd_values_can_be_stored_and_a_ref_goes_as_text(shop, tmp_path):
    values = {"odd": [float("nan"), b"\xff", "\ud800", 2**70], "ref": {"$ref": "#/a"}}
    box = shop.box(tool(lambda name: values[name], name="get", effect=ReadOnly()))
    chat = Chat(clerk(box, [call("get", name=name) for name in values]), SqliteSessionService(str(tmp_path / "s.db")))
    odd, ref = reads_in(await chat.send("Get."))
    assert (odd.gist, ref.data) == ("found", {"result": '{"kind":"found","value":{"$ref":"#/a"}}'})


@in_loop
async def test_every_tool_has_a_name_that_gemini_takes(shop):
    names, undo = ["2fa", "_2fa", "-x", "9" * 64], Reversible(undo=lambda call, value: None)
    box = shop.box(*(tool(lambda: current_call().tool, name=name, effect=undo) for name in names))
    shown = [each.name for each in tools(box)[-4:]]
    assert all(re.fullmatch("_[A-Za-z0-9_-]{1,63}", name) for name in shown)
    events = await Chat(clerk(box, [call(name) for name in shown])).send("Go.")
    assert [read.data["value"] for read in reads_in(events)] == names


def test_adks_span_is_told_which_results_are_errors(shop):
    search, run = tools(shop.box())[0], shop.box().run("r")
    responses = [json.loads(run.call("search", given).render()) for given in ({"query": "tea"}, {})]
    ctx = SimpleNamespace(actions=EventActions())
    assert [detect_error_type_for_telemetry(search, ctx, each) for each in responses] == [None, "invalid_arguments"]


def test_a_wrong_argument_or_a_missing_library_names_the_fix(shop):
    with pytest.raises(UsageError, match="takes a Toolbox"):
        tools([print])
    with pytest.raises(UsageError, match="`run_id`"):
        tools(shop.box(), run_id=7)
    code = "import sys; sys.modules['google.adk'] = None; import toolsdk_adapters.google_adk"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'toolsdk[google-adk]'" in done.stderr.splitlines()[-1]
