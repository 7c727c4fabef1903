import asyncio
import copy
import json
import uuid

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy

from tests.adapters.harness import CAPABILITIES, CutOff, Driver, Read, as_lists
from toolsdk_adapters.langchain import tools


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def reply(step):
    calls = [{"name": each.name, "args": each.arguments, "id": each.id} for each in step]
    ending = "length" if isinstance(step, CutOff) else "tool_calls"
    return AIMessage("", tool_calls=calls, response_metadata={"finish_reason": ending})


def scripted(steps):
    """A model that makes these steps, and then a last remark."""
    return Scripted(messages=iter([*map(reply, as_lists(steps)), AIMessage("Done.")]))


def plain_graph(model, tools, saver):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools), retry_policy=RetryPolicy())
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer=saver)


def reads_in(messages):
    return [Read(each.content, each.status == "error") for each in messages if isinstance(each, ToolMessage)]


class CreateAgent(Driver):
    name = "langchain"
    can = frozenset(CAPABILITIES)
    first = None

    def __init__(self, box, **options):
        super().__init__(box, **options)
        self.saver = None if self.anonymous else InMemorySaver()
        self.config = {"configurable": {} if self.anonymous else {"thread_id": uuid.uuid4().hex}}

    def build(self, model, tools, saver):
        return create_agent(model, tools, middleware=[ToolRetryMiddleware()], checkpointer=saver)

    async def invoke(self, graph, given):
        return await graph.ainvoke(given, self.config)

    async def turn(self, *steps, person=None):
        return await self._go(self.box, scripted(steps), self.saver, {"messages": [("user", "Go on.")]}, person)

    async def resubmit(self, box, person=None):
        (storage, writes, blobs), answers = copy.deepcopy(self.first)
        saver = InMemorySaver()
        for store, saved in ((saver.storage, storage), (saver.writes, writes), (saver.blobs, blobs)):
            store.update(saved)
        return await self._go(box, scripted([]), saver, Command(resume=answers), person)

    async def _go(self, box, model, saver, given, person):
        given_tools = tools(box, **self.options)
        self.shown = {each.name: convert_to_openai_function(each)["parameters"] for each in given_tools}
        graph = self.build(model, given_tools, saver)
        while True:
            state = await self.invoke(graph, given)
            messages, answers = state["messages"], {}
            reads = reads_in(messages[max(at for at, each in enumerate(messages) if each.type == "human") :])
            for each in state.get("__interrupt__", ()):
                if (answer := person and person(json.dumps(each.value))) is None:
                    return reads
                if answer.arguments is not None:
                    messages[-1].tool_calls[0]["args"] = answer.arguments
                    graph.update_state(self.config, {"messages": [messages[-1]]}, as_node="model")
                answers[each.id] = {"inbox_id": each.value["inbox_id"], "approved": answer.approved}
                answers[each.id]["reason"] = answer.reason
            if not answers:
                return reads
            given = Command(resume=answers)
            storage = {thread: dict(spaces) for thread, spaces in saver.storage.items()}
            self.first = self.first or copy.deepcopy(((storage, dict(saver.writes), dict(saver.blobs)), answers))


class PlainToolNode(CreateAgent):
    name = "langgraph"

    def build(self, model, tools, saver):
        return plain_graph(model, tools, saver)


class SyncToolNode(PlainToolNode):
    name = "langgraph_sync"
    can = CreateAgent.can - {"cancel"}

    async def invoke(self, graph, given):
        return await asyncio.to_thread(graph.invoke, given, self.config)


DRIVERS = [CreateAgent, PlainToolNode, SyncToolNode]
