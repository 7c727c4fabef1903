"""What is particular to LangChain and LangGraph. The rest is in the conformance suite."""

import asyncio
import threading
from typing import Annotated, Literal

import pytest
from google.genai.types import FinishReason
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage, message_chunk_to_message
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langchain_core.tools import tool as langchain_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, ValidationError, field_validator

from tests.adapters.driver_langchain import Scripted, plain_graph, reads_in, scripted
from tests.adapters.harness import ToolCall, call, in_loop
from toolsdk import Irreversible, ReadOnly, Reversible, UsageError, current_call, tool
from toolsdk_adapters import _langchain_order
from toolsdk_adapters.langchain import tools, wrap

THREAD, GO = {"configurable": {"thread_id": "t1"}}, {"messages": [("user", "Go on.")]}


def agent(model, tools, saver):
    return create_agent(model, tools, checkpointer=saver)


graphs = pytest.mark.parametrize("build", [agent, plain_graph])


def yes(state, **more):
    return Command(resume={"inbox_id": state["__interrupt__"][0].value["inbox_id"], "approved": True, **more})


def gists(state):
    return [read.gist for read in reads_in(state["messages"])]


@graphs
@pytest.mark.parametrize("answer", [True, "yes", {"approved": True}, {"inbox_id": "x", "approved": "no"}])
def test_an_answer_that_names_no_item_is_refused_and_loses_nothing(shop, build, answer):
    graph = build(scripted([call("pay", order="o1")]), tools(shop.box()), InMemorySaver())
    paused = graph.invoke(GO, THREAD)
    with pytest.raises(ValidationError, match="Answer"):
        graph.invoke(Command(resume=answer), THREAD)
    assert shop.charges == []
    assert (gists(graph.invoke(yes(paused, by="finance"), THREAD)), shop.charges) == (["found"], ["o1"])
    assert (shop.count("approval", status="approved", by="finance"), shop.events[0].run_id) == (1, "t1")


@graphs
def test_an_answer_sent_twice_does_not_slide_on_to_the_next_question(shop, build):
    graph = build(scripted([call("pay", order="o1")]), tools(shop.box()), InMemorySaver())
    first, shop.price = graph.invoke(GO, THREAD), 120
    for _ in range(3):
        second = graph.invoke(yes(first), THREAD)
        assert (second["__interrupt__"][0].value["preview"], shop.charges) == ({"price": 120}, [])
    assert (gists(graph.invoke(yes(second), THREAD)), shop.charges) == (["found"], ["o1"])


@graphs
def test_an_answer_cannot_approve_another_threads_item(shop, build):
    box = shop.box()
    graph = build(scripted([call("pay", order="o1")]), tools(box), InMemorySaver())
    graph.invoke(GO, THREAD)
    for other in (box.run("t2").call("pay", {"order": "o2"}).recovery.inbox_id, "no such item"):
        assert "__interrupt__" in graph.invoke(Command(resume={"inbox_id": other, "approved": True}), THREAD)
    assert len(box.inbox.pending()) == 2


@graphs
def test_after_an_answer_in_the_inbox_the_graph_needs_only_to_go_on(shop, build):
    box = shop.box()
    graph = build(scripted([call("pay", order="o1")]), tools(box), InMemorySaver())
    box.inbox.approve(graph.invoke(GO, THREAD)["__interrupt__"][0].value["inbox_id"], by="finance")
    assert (gists(graph.invoke(None, THREAD)), shop.charges) == (["found"], ["o1"])


def test_with_no_thread_to_resume_the_model_hears_that_the_call_waits(shop):
    graph = create_agent(scripted([call("pay", order="o1")]), tools(shop.box(), run_id="r1"))
    assert gists(graph.invoke(GO)) == ["approval_required"]


@in_loop
async def test_a_tool_node_pauses_only_once_its_other_calls_have_ended(shop):
    @tool(effect=Reversible(undo=lambda call, value: None))
    async def slow() -> str:
        await current_call().run.aeffects()
        return "done"

    graph = plain_graph(scripted([[call("pay", order="o1"), call("slow")]]), tools(shop.box(slow)), InMemorySaver())
    assert "__interrupt__" in await graph.ainvoke(GO, THREAD)
    assert shop.count("call", result={"kind": "found", "value": "done"}) == 1


@graphs
def test_a_tools_own_interrupt_passes_through(shop, build):
    @tool(effect=ReadOnly())
    def colour() -> str:
        return interrupt("Which colour?")

    graph = build(scripted([call("colour")]), tools(shop.box(colour)), InMemorySaver())
    assert graph.invoke(GO, THREAD)["__interrupt__"][0].value == "Which colour?"
    assert reads_in(graph.invoke(Command(resume="blue"), THREAD)["messages"])[0].data["value"] == "blue"


def test_arguments_edited_in_the_middleware_are_what_the_toolbox_asks_about(shop):
    options = {"middleware": [HumanInTheLoopMiddleware({"pay": True})], "checkpointer": InMemorySaver()}
    graph = create_agent(scripted([call("pay", order="o1")]), tools(shop.box()), **options)
    graph.invoke(GO, THREAD)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"order": "o2"}}}
    paused = graph.invoke(Command(resume={"decisions": [edit]}), THREAD)
    assert (paused["__interrupt__"][0].value["args"], shop.charges) == ({"order": "o2"}, [])
    graph.invoke(yes(paused), THREAD)
    assert shop.charges == ["o2"]


def test_a_summary_of_the_history_is_not_the_user_speaking(shop):
    summary = HumanMessage("So far...", additional_kwargs={"lc_source": "summarization"})
    state = create_agent(scripted([call("hold", order="o1")]), tools(shop.box())).invoke({"messages": summary}, THREAD)
    assert (gists(state), shop.count("progress")) == (["found"], 0)


def test_options_read_the_runtime_and_callbacks_do_not_see_it(shop):
    class Watch(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, *, inputs, **_):
            seen.append(inputs)

    box, seen = shop.box(), []
    made = tools(box, run_id=lambda runtime: runtime.context["id"], facts=lambda runtime: runtime.context)
    graph = create_agent(scripted([call("hold", order="o1")]), made, context_schema=dict)
    graph.invoke(GO, {"callbacks": [Watch()]}, context={"id": "r1"})
    assert (shop.holds, box.run("r1").facts.copy(), seen) == (["o1"], {"id": "r1"}, [{"order": "o1"}])


def test_a_tool_works_outside_a_graph_and_shows_the_toolboxs_schema(shop):
    box = shop.box()
    search, pay, *_ = tools(box)
    assert search.invoke({"query": "tea"}) == box.run("twin").call("search", {"query": "tea"}).render()
    message = pay.invoke({"type": "tool_call", "name": "pay", "args": {"order": "o1"}, "id": "c1"}, THREAD)
    assert (message.tool_call_id, reads_in([message])[0].gist) == ("c1", "approval_required")
    assert convert_to_openai_tool(search)["function"]["parameters"]["properties"].keys() == {"query", "limit"}


# The calls of one reply


@pytest.fixture
def patient(monkeypatch):
    """With this, a wait for a call that never comes hangs the test."""
    monkeypatch.setattr(_langchain_order, "PATIENCE", 3600)


def holds(*orders):
    return [call("hold", order=order) for order in orders]


@graphs
@pytest.mark.parametrize("limit", [1, 2, None])
@pytest.mark.parametrize("sync", [True, False], ids=["sync", "async"])
def test_other_tools_a_limit_on_concurrency_and_a_resume_hold_up_no_call(shop, patient, build, limit, sync):
    def invoke(given):
        return graph.invoke(given, config) if sync else asyncio.run(graph.ainvoke(given, config))

    other = StructuredTool.from_function(lambda: "fine", name="other", description="Not from a toolbox.")
    step = [call("other"), call("made_up"), *holds("a", "b"), call("pay", order="o1"), *holds("c", "d")]
    graph = build(scripted([step]), [other, *tools(shop.box())], InMemorySaver())
    config = THREAD | {"max_concurrency": limit}
    assert invoke(yes(invoke(GO)))["messages"][-1].content == "Done."
    assert (shop.holds, shop.charges) == (["a", "b", "c", "d"], ["o1"])


def test_a_call_that_middleware_holds_up_is_not_overtaken(shop, patient):
    last_has_come = threading.Event()

    @wrap_tool_call
    def delay(request, handler):
        if request.tool_call["args"]["order"] == "a":
            last_has_come.wait(30)
        elif request.tool_call["args"]["order"] == "c":
            last_has_come.set()
        return handler(request)

    create_agent(scripted([holds("a", "b", "c")]), tools(shop.box()), middleware=[delay]).invoke(GO, THREAD)
    assert shop.holds == ["a", "b", "c"]


def test_a_call_that_middleware_answers_is_passed_over(shop, monkeypatch):
    @wrap_tool_call
    def skip(request, handler):
        is_skipped = request.tool_call["args"]["order"] == "a"
        return ToolMessage("No.", tool_call_id=request.tool_call["id"]) if is_skipped else handler(request)

    monkeypatch.setattr(_langchain_order, "PATIENCE", 0.01)
    create_agent(scripted([holds("a", "b")]), tools(shop.box()), middleware=[skip]).invoke(GO, THREAD)
    assert shop.holds == ["b"]


def test_a_call_that_a_person_rejected_in_the_middleware_is_not_waited_for(shop, patient):
    options = {"middleware": [HumanInTheLoopMiddleware({"mail": True})], "checkpointer": InMemorySaver()}
    graph = create_agent(scripted([[call("mail", to="legal"), *holds("a")]]), tools(shop.box()), **options)
    graph.invoke(GO, THREAD)
    graph.invoke(Command(resume={"decisions": [{"type": "reject"}]}), THREAD)
    assert shop.holds == ["a"]


@pytest.mark.parametrize("effect", [None, ReadOnly()], ids=["undeclared", "read"])
def test_a_reply_is_in_the_ledger_only_while_its_step_is_paused(shop, effect):
    logins = []
    login = tool(lambda: logins.append(1) or {"access_token": "sesame"}, name="login", effect=effect)
    graph = plain_graph(scripted([[call("login"), call("pay", order="o1")]]), tools(shop.box(login)), InMemorySaver())
    paused = graph.invoke(GO, THREAD)
    assert shop.stores("sesame")
    _langchain_order._line.cache_clear()  # Another process resumes it.
    done = graph.invoke(yes(paused), THREAD)
    assert ("sesame" in reads_in(done["messages"])[0].text, logins) == (True, [1])
    assert not shop.stores("sesame")


def test_calls_that_are_in_no_message_keep_their_replies_over_a_pause(shop):
    node = ToolNode(tools(shop.box(tool(lambda: "noted", name="note"))))
    calls = scripted([[call("note"), call("pay", order="o1")]]).invoke("Go.").tool_calls
    graph = StateGraph(MessagesState).add_node("tools", lambda state: node.invoke(calls)).add_edge(START, "tools")
    graph = graph.compile(checkpointer=InMemorySaver())
    done = graph.invoke(yes(graph.invoke(GO, THREAD)), THREAD)
    assert [read.data["value"] for read in reads_in(done["messages"])] == ["noted", {"paid": "o1"}]


def test_an_undeclared_tool_does_not_run_again_after_another_tools_pause(shop):
    notes = []
    note = tool(lambda: notes.append(1) or "noted", name="note")
    other = StructuredTool.from_function(lambda: interrupt("Well?"), name="other", description="Not from a toolbox.")
    graph = plain_graph(scripted([[call("note"), call("other")]]), [other, *tools(shop.box(note))], InMemorySaver())
    graph.invoke(GO, THREAD)
    read = reads_in(graph.invoke(Command(resume="Fine."), THREAD)["messages"])[0]
    assert (notes, read.data["replayed"], "not kept" in read.data["value"]) == ([1], True, True)


# wrap()


class Seat(BaseModel):
    row: int = Field(ge=1, description="From the front.")
    side: Literal["aisle", "window"] = "aisle"


class Booking(BaseModel):
    seats: list[Seat]
    cents: int = 1

    @field_validator("cents")
    @classmethod
    def in_cents(cls, euros):
        if euros == 13:
            raise ValueError("unlucky")
        return euros * 100


@langchain_tool(args_schema=Booking)
def book(seats, cents, config: RunnableConfig):
    """Book seats."""
    return [seats[0].side, cents, config["configurable"]["thread_id"]]


@langchain_tool(parse_docstring=True)
async def later(city: str, days: int = 2):
    """Forecast.

    Args:
        city: Where.
        days: How far ahead.
    """
    return [city, days]


class Shout(BaseTool):
    name: str = "shout"
    description: str = "Shout."

    def _run(self, text: str, run_manager=None):
        return text.upper()


RAW = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
EXISTING = [
    (book, {"seats": [{"row": 3}], "cents": 2}, ["aisle", 200, "t1"]),
    (later, {"city": "DED"}, ["DED", 2]),
    (Shout(), {"text": "a"}, "A"),
    (StructuredTool(name="double", description="Double.", args_schema=RAW, func=lambda n: n * 2), {"n": 2}, 4),
    (Tool("title", str.title, "Title."), {"__arg1": "ab"}, "Ab"),
    (StructuredTool.from_function(lambda: 7, name="seven", description="Seven."), {}, 7),
]


@pytest.mark.parametrize("sync", [True, False], ids=["sync", "async"])
@pytest.mark.parametrize(("existing", "arguments", "value"), EXISTING, ids=[each[0].name for each in EXISTING])
def test_a_wrapped_tool_keeps_its_schema_and_works(shop, existing, arguments, value, sync):
    made = tools(shop.box(wrap(existing, effect=ReadOnly())))[-1]
    expected = convert_to_openai_tool(existing)
    expected["function"]["parameters"]["properties"].get("__arg1", {}).pop("title", None)  # LangChain drops titles.
    assert convert_to_openai_tool(made) == expected
    graph = create_agent(scripted([call(existing.name, **arguments)]), [made])
    state = graph.invoke(GO, THREAD) if sync else asyncio.run(graph.ainvoke(GO, THREAD))
    assert reads_in(state["messages"])[0].data == {"kind": "found", "value": value}


@pytest.mark.parametrize("arguments", [{"seats": [{"row": 0}]}, {"seats": [], "cents": 13}, {"seats": [], "cent": 1}])
def test_a_wrapped_write_that_refuses_its_arguments_did_not_happen(shop, arguments):
    result = shop.box(wrap(book, effect=Irreversible()), approve=lambda item: True).run("r").call("book", arguments)
    assert (result.code, result.maybe_applied) == ("invalid_arguments", False)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"effect": ReadOnly()}, "rejected"),
        ({"effect": Irreversible()}, "outcome_unknown"),
        ({"effect": Irreversible(), "errors": {ToolException: "rejected"}}, "rejected"),
    ],
)
def test_an_error_that_the_tool_would_handle_does_not_pass_for_an_answer(shop, options, code):
    def fail():
        raise ToolException("sold out")

    existing = StructuredTool.from_function(fail, description="Fail.", handle_tool_error=True)
    result = shop.box(wrap(existing, **options), approve=lambda item: True).run("r").call("fail")
    assert (result.code, "sold out" in result.message, existing.invoke({})) == (code, True, "sold out")


def test_what_cannot_be_wrapped_says_what_to_do():
    def with_runtime(text: str, runtime: ToolRuntime): ...
    def with_state(text: str, state: Annotated[dict, InjectedState]): ...

    for function in (with_runtime, with_state):
        with pytest.raises(UsageError, match="Injected"):
            wrap(StructuredTool.from_function(function, description="Needs the graph."))
    with pytest.raises(UsageError, match=r"use tool\(\)"):
        wrap(print)


def test_a_paused_toolnode_does_not_make_its_finished_calls_again(shop):
    echo = tool(lambda word: word, name="echo")
    same_id = [ToolCall("hold", {"order": each}, "c") for each in "xy"] + [
        ToolCall("echo", {"word": each}, "c") for each in "ab"
    ]
    step = [*same_id, call("search", query="coffee"), call("pay", order="o1")]
    graph, config = (
        plain_graph(scripted([step]), tools(shop.box(echo)), InMemorySaver()),
        THREAD | {"max_concurrency": 1},
    )
    paused = graph.invoke(GO, config)
    for _ in range(6):
        graph.invoke(None, config)
    done = graph.invoke(Command(resume=yes(paused).resume, update={"messages": [HumanMessage("Yes.")]}), config)
    assert (gists(done), shop.holds, shop.charges) == (["found"] * 6, ["x", "y"], ["o1"])
    assert [read.data["value"] for read in reads_in(done["messages"])[2:4]] == ["a", "b"]


def read_after(shop, reply):
    agent = create_agent(Scripted(messages=iter([reply, "Done."])), tools(shop.box()))
    return [read.gist for read in reads_in(agent.invoke(GO, THREAD)["messages"])]


TWO_HOLDS = [{"name": "hold", "args": {"order": order}, "id": order} for order in "ab"]


@pytest.mark.parametrize(
    ("metadata", "held"),
    [
        ({}, "ab"),
        ({"finish_reason": "STOP"}, "ab"),
        ({"finish_reason": FinishReason.STOP}, "ab"),
        ({"finish_reason": "tool_callstool_calls"}, "ab"),
        ({"finish_reason": "odd", "normalized_finish_reason": "tool_call"}, "ab"),
        ({"status": "completed", "incomplete_details": None, "model_provider": "openai"}, "ab"),
        ({"finish_reason": "MAX_TOKENS"}, "a"),
        ({"stop_reason": "max_tokens"}, "a"),
        ({"stopReason": "max_tokens"}, "a"),
        ({"done_reason": "length"}, "a"),
        ({"finish_reason": "server_timeout", "normalized_finish_reason": "other"}, "a"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "a"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, ""),
        ({"finish_reason": "stop", "normalized_finish_reason": "refusal"}, ""),
        ({"finish_reason": "MALFORMED_FUNCTION_CALL"}, ""),
        ({"stopReason": "guardrail_intervened"}, ""),
        ({"stop_reason": "schema_enforcement_failed"}, ""),
        ({"status": "cancelled"}, ""),
        ({"stop_reason": None}, ""),
        ({"model_provider": "anthropic"}, ""),
    ],
)
def test_each_providers_ending_decides_which_calls_run(shop, metadata, held):
    reads = read_after(shop, AIMessage("", tool_calls=TWO_HOLDS, response_metadata=metadata))
    assert (shop.holds, reads) == (list(held), ["found"] * len(held) + ["invalid_arguments"] * (2 - len(held)))


@pytest.mark.parametrize(("text", "held"), [('{"order": "12', []), ('{"order": "12"}', ["12"])])
def test_with_no_ending_the_models_own_text_shows_whether_a_call_is_whole(shop, text, held):
    raw = {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "hold", "arguments": text}}]}
    made = {"name": "hold", "args": text, "id": "c", "index": 0}
    read_after(shop, message_chunk_to_message(AIMessageChunk("", tool_call_chunks=[made], additional_kwargs=raw)))
    assert shop.holds == held


def test_half_a_call_that_langchain_has_mended_does_not_run(shop):
    half = {"name": "hold", "args": '{"order": "12', "id": "c", "index": 0}
    reply = message_chunk_to_message(
        AIMessageChunk("", tool_call_chunks=[half], response_metadata={"finish_reason": "length"})
    )
    assert reply.tool_calls[0]["args"] == {"order": "12"}
    assert (read_after(shop, reply), shop.holds) == (["invalid_arguments"], [])


@pytest.mark.parametrize(
    ("blocks", "gist"),
    [
        ([{"type": "tool_use", "id": "a"}, {"type": "fallback"}], "invalid_arguments"),
        (
            [{"type": "tool_call", "id": "a"}, {"type": "non_standard", "value": {"type": "fallback"}}],
            "invalid_arguments",
        ),
        ([{"type": "function_call", "id": "fc", "call_id": "a", "status": "incomplete"}], "invalid_arguments"),
        ([{"type": "tool_use", "id": "a", "toolset_name": "browser"}], "unknown_tool"),
        ([{"type": "tool_call", "id": "a", "extras": {"namespace": "crm"}}], "unknown_tool"),
    ],
)
def test_a_call_that_its_block_disowns_does_not_run(shop, blocks, gist):
    reply = AIMessage([*blocks, {"type": "tool_use", "id": "b"}], tool_calls=TWO_HOLDS)
    assert (read_after(shop, reply), shop.holds) == ([gist, "found"], ["b"])
