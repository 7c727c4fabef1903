"""Images, and the frameworks' own return types, through each framework's own loop."""

import asyncio
import base64
import json

import pydantic_ai as ai
import pytest
from agents import Agent, Runner
from langchain.agents import AgentState, create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from mcp import Client
from mcp.server.mcpserver import Image
from pydantic_ai.models.function import FunctionModel

from tests.adapters import driver_langchain, driver_openai_agents
from tests.adapters.driver_raw_api import chat_reply, messages_reply, responses_reply
from tests.adapters.harness import call
from tests.adapters.test_langchain import GO, THREAD, yes
from tests.support.calling import WRITE, returning
from toolsdk import Irreversible, ReadOnly, Toolbox, tool
from toolsdk.extend import images
from toolsdk_adapters import anthropic, langchain, mcp, openai, openai_agents
from toolsdk_adapters.pydantic_ai import toolset

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 100
ENCODED = base64.b64encode(PNG).decode()


def box_giving(value, effect=ReadOnly()):  # noqa: B008
    return Toolbox([tool(returning(value), name="it", effect=effect)], ledger=":memory:")


def in_pydantic_ai(value):
    def model(messages, info):
        return ai.ModelResponse([ai.TextPart("Done.") if messages[1:] else ai.ToolCallPart("it", {}, "c1")])

    agent = ai.Agent(FunctionModel(model), toolsets=[toolset(box_giving(value))])
    return asyncio.run(agent.run("Go.")).all_messages()[2].parts[0]


def test_pydantic_ai_gets_files_as_files_and_keeps_metadata_from_the_model():
    pdf = ai.BinaryContent(b"%PDF-1.7", media_type="application/pdf")
    picture = ai.BinaryContent(PNG, media_type="image/png")
    part = in_pydantic_ai(ai.ToolReturn("two files", content=[picture, pdf], metadata={"our_margin": 42}))
    text, *files = part.content
    assert ([file.data for file in files], part.metadata) == ([PNG, pdf.data], {"our_margin": 42})
    assert "two files" in text and "our_margin" not in text and len(text) < 300


def test_openai_agents_gets_an_image():
    model = driver_openai_agents.scripted([call("it")])
    asyncio.run(Runner.run(Agent(name="a", model=model, tools=openai_agents.tools(box_giving(PNG), run_id="r")), "Go."))
    assert model.calls[-1].input[-1]["output"][1]["image_url"] == f"data:image/png;base64,{ENCODED}"


def test_the_raw_apis_get_an_image_where_they_take_one():
    box, calls = box_giving(PNG), [call("it")]
    (message,) = anthropic.results(box.run("a"), messages_reply(calls))
    assert message["content"][0]["content"][1]["source"]["data"] == ENCODED
    assert openai.responses_results(box.run("b"), responses_reply(calls))[0]["output"][1]["image_url"].endswith(ENCODED)
    assert json.loads(openai.chat_results(box.run("c"), chat_reply(calls))[0]["content"])["value"].startswith(
        "<image/png"
    )


def test_an_image_passes_through_an_mcp_server_and_back():
    async def main():
        async with Client(mcp.server(box_giving(Image(data=PNG, format="png")))) as client:
            (remote,) = await mcp.from_client(client, trust_hints=True)
            return await client.call_tool("it", {}), await remote()

    served, result = asyncio.run(main())
    assert served.content[1].data == ENCODED
    assert images(result) == [("image/png", PNG)] and len(result.render()) < 300


class State(AgentState):
    colour: str


def in_langchain(box):
    model = driver_langchain.scripted([call("it")])
    return create_agent(model, langchain.tools(box), state_schema=State).invoke(GO | {"colour": "red"}, THREAD)


def test_langchain_gets_an_image_and_keeps_an_artifact_from_the_model():
    assert in_langchain(box_giving(PNG))["messages"][2].content[1]["base64"] == ENCODED
    message = in_langchain(box_giving(ToolMessage("3 rows", tool_call_id="x", artifact=[1, 2, 3])))["messages"][2]
    assert (json.loads(message.content)["value"], message.artifact) == ("3 rows", [1, 2, 3])


def test_a_tool_message_that_is_an_error_is_no_done_write():
    message = in_langchain(box_giving(ToolMessage("declined", tool_call_id="x", status="error"), WRITE))["messages"][2]
    assert (message.status, json.loads(message.content)["code"]) == ("error", "outcome_unknown")


@pytest.mark.parametrize("wrapped", [False, True], ids=["tool", "wrap"])
@pytest.mark.parametrize("said", [None, "chosen", "No results found"])
def test_a_command_updates_the_graph_and_the_model_reads_only_its_message(said, wrapped):
    def paint():
        return Command(
            update={"colour": "green"} | ({"messages": [ToolMessage(said, tool_call_id="x")]} if said else {})
        )

    declared = (
        langchain.wrap(StructuredTool.from_function(paint, name="it", description="Paint."))
        if wrapped
        else tool(paint, name="it")
    )
    state = in_langchain(Toolbox([declared], ledger=":memory:"))
    assert (state["colour"], json.loads(state["messages"][2].content)["value"]) == (
        "green",
        {"message": said or "Done."},
    )


@pytest.mark.parametrize("effect", [None, WRITE], ids=["undeclared", "write"])
def test_a_command_is_not_lost_when_a_siblings_pause_restarts_its_node(effect):
    runs = []

    @tool(effect=effect)
    def paint():
        runs.append(1)
        return Command(update={"colour": "green", "messages": [ToolMessage("chosen", tool_call_id="x")]})

    box = Toolbox([paint, tool(lambda: "paid", name="pay", effect=Irreversible())], ledger=":memory:")
    graph = StateGraph(State).add_node("tools", ToolNode(langchain.tools(box))).add_edge(START, "tools")
    graph = graph.compile(checkpointer=InMemorySaver())
    asked = driver_langchain.scripted([[call("paint"), call("pay")]]).invoke("Go.")
    state = graph.invoke(yes(graph.invoke({"messages": [asked], "colour": "red"}, THREAD)), THREAD)
    assert (state["colour"], runs, len(state["messages"])) == ("green", [1], 3)
