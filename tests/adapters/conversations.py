"""A conversation in Pydantic AI, LangGraph and Google's ADK that is restarted before each step.

Each step builds a new toolbox and a new agent, so only the ledger and the framework's stored history carry over.
The model makes the steps that it is given, and checks that a provider would take the history that it is sent.
"""

import asyncio
import json

from google.adk import Agent as AdkAgent
from google.adk import Runner
from google.adk.apps import App, ResumabilityConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import ModelMessagesTypeAdapter, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from tests.adapters import driver_google_adk as adk
from tests.adapters import driver_langchain, driver_pydantic_ai
from toolsdk_adapters import _langchain_order, google_adk, langchain, pydantic_ai


class Conversation:
    """Each step gives the text of all that the model was last sent, or "" if it was not called."""

    def __init__(self, shop):
        self.shop, self.options, self.question = shop, {}, None
        self.new_box = shop.box

    def say(self, text, *steps):
        return self.step(steps, text=text)

    def go_on(self):
        return self.step(())

    def answer(self, approved=True, by=None):
        return self.step((), answer=(approved, by))

    def step(self, steps, text=None, answer=None):
        self.sent = []
        self.run(self.new_box(), steps, text, answer)
        waiting = []
        for kind, call_id, _ in self.sent:
            assert kind != "text" or not waiting, f"A call has no result: {self.sent}"
            if kind == "call":
                waiting.append(call_id)
            elif kind == "result":
                waiting.remove(call_id)
        assert not waiting
        return "\n".join(text for _, _, text in self.sent)

    @property
    def results(self):
        return [text for kind, _, text in self.sent if kind == "result"]


class PydanticAI(Conversation):
    """It stores only each run's new messages, which asks more of the adapter than to store them all."""

    history = b"[]"

    def run(self, box, steps, text, answer):
        script = driver_pydantic_ai.scripted(steps).function

        def respond(messages, info):
            self.sent = [self.entry(part) for message in messages for part in message.parts]
            return script(messages, info)

        toolsets, results = [pydantic_ai.toolset(box, **self.options)], None
        agent = Agent(FunctionModel(respond), toolsets=toolsets, output_type=[str, DeferredToolRequests])
        if answer:
            approvals, metadata = {self.call_id: answer[0]}, {self.call_id: {"by": answer[1]}}
            results = DeferredToolResults(approvals=approvals, metadata=metadata)
        history = ModelMessagesTypeAdapter.validate_json(self.history)
        result = asyncio.run(agent.run(text, message_history=history, deferred_tool_results=results))
        self.history = ModelMessagesTypeAdapter.dump_json(self.to_store(history, result))
        if isinstance(result.output, DeferredToolRequests):
            [(self.call_id, self.question)] = result.output.metadata.items()

    def to_store(self, history, result):
        # A pause is noted on the model's response, so a run that pauses again changes an earlier message.
        return history + result.new_messages() if isinstance(result.output, str) else result.all_messages()

    def entry(self, part):
        if isinstance(part, ToolCallPart):
            return "call", part.tool_call_id, ""
        if isinstance(part, ToolReturnPart):
            return "result", part.tool_call_id, part.model_response_str()
        return "text", None, str(part.content)


class CreateAgent(Conversation):
    is_async = True

    def __init__(self, shop):
        super().__init__(shop)
        self.saver, self.config = InMemorySaver(), {"configurable": {"thread_id": "t1"}}

    def build(self, model, tools):
        return create_agent(model, tools, middleware=[langchain.catch_up(tools)], checkpointer=self.saver)

    def run(self, box, steps, text, answer):
        class Model(driver_langchain.Scripted):
            def _generate(_, messages, *args, **kwargs):
                self.sent = [entry for message in messages for entry in self.entries(message)]
                return super()._generate(messages, *args, **kwargs)

        _langchain_order._line.cache_clear()
        model = Model(messages=driver_langchain.scripted(steps).messages)
        graph = self.build(model, langchain.tools(box, **self.options))
        if answer:
            said = {"inbox_id": self.question["inbox_id"], "approved": answer[0], "by": answer[1]}
            given = Command(resume={self.interrupt_id: said})
        elif text:
            given = {"messages": [("user", text)]}
        else:
            given = None if graph.get_state(self.config).interrupts else {"messages": []}
        state = asyncio.run(graph.ainvoke(given, self.config)) if self.is_async else graph.invoke(given, self.config)
        for each in state.get("__interrupt__", ()):
            self.question, self.interrupt_id = each.value, each.id

    def entries(self, message):
        if isinstance(message, AIMessage) and message.tool_calls:
            return [("call", each["id"], "") for each in message.tool_calls]
        return [
            ("result", message.tool_call_id, message.text) if message.type == "tool" else ("text", None, message.text)
        ]


class SyncToolNode(CreateAgent):
    is_async = False

    def build(self, model, tools):
        graph = StateGraph(MessagesState)
        graph.add_node("catch_up", langchain.catch_up(tools).before_agent)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode(tools))
        graph.add_edge(START, "catch_up").add_edge("catch_up", "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile(checkpointer=self.saver)


class GoogleADK(Conversation):
    is_resumable = False

    def root(self, agent):
        return agent

    def run(self, box, steps, text, answer):
        model = adk.scripted(*steps)
        agent = AdkAgent(name="clerk", model=model, tools=google_adk.tools(box, **self.options))
        resumability = ResumabilityConfig(is_resumable=self.is_resumable)
        app = App(name="shop", root_agent=self.root(agent), resumability_config=resumability)
        sessions = SqliteSessionService(f"{self.shop.ledger}.sessions")
        runner = Runner(app=app, session_service=sessions, auto_create_session=True)
        message = adk.answers(adk.answer(self.asked, answer[0], by=answer[1])) if answer else text and adk.says(text)

        async def send():
            return [each async for each in runner.run_async(user_id="u1", session_id="s1", new_message=message)]

        for self.asked in adk.questions_in(asyncio.run(send())):
            self.question = self.asked.args["toolConfirmation"]["payload"]
        for request in model.requests:
            self.sent = [self.entry(part) for content in request.contents for part in content.parts]

    def entry(self, part):
        if response := part.function_response:
            return "result", response.id, json.dumps(response.response, separators=(",", ":"))
        return ("call", part.function_call.id, "") if part.function_call else ("text", None, part.text)


class ResumableADK(GoogleADK):
    is_resumable = True


CONVERSATIONS = [PydanticAI, CreateAgent, SyncToolNode, GoogleADK]
