"""Google's ADK under its own `Runner`."""

import json
import uuid

from google.adk import Agent, Runner
from google.adk.apps import App, ResumabilityConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions import InMemorySessionService, Session
from google.genai import types

from tests.adapters.harness import CAPABILITIES, CutOff, Driver, Read, ToolCall, as_lists
from toolsdk_adapters.google_adk import tools

CONFIRMATION = "adk_request_confirmation"


class Scripted(BaseLlm):
    """Makes its steps, and then a last remark. A step may also be a whole `LlmResponse`."""

    model: str = "scripted"
    steps: list
    requests: list = []  # noqa: RUF012

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        step = self._asked_again(llm_request) or (self.steps.pop(0) if self.steps else [])
        yield step[0] if step and isinstance(step[0], LlmResponse) else reply(step)

    def _asked_again(self, request):
        parts = [part for content in request.contents for part in content.parts]
        calls = {part.function_call.id: part.function_call for part in parts if part.function_call}
        responses = [part.function_response for part in request.contents[-1].parts if part.function_response]
        return [ToolCall(each.name, calls[each.id].args) for each in responses if says_to_call_again(each.response)]


def says_to_call_again(response):
    return "Make the same call again now" in response.get("advice", "")


def scripted(*steps, **fields):
    return Scripted(steps=as_lists(steps), **fields)


def reply(calls, **fields):
    parts = [types.Part(function_call=types.FunctionCall(id=c.id, name=c.name, args=c.arguments)) for c in calls]
    content = types.Content(role="model", parts=parts or [types.Part(text="Done.")])
    ending = "MAX_TOKENS" if isinstance(calls, CutOff) else "STOP"
    return LlmResponse(content=content, **{"finish_reason": ending} | fields)


def says(text):
    return types.Content(role="user", parts=[types.Part(text=text)])


def questions_in(events):
    return [call for event in events for call in event.get_function_calls() if call.name == CONFIRMATION]


def answer(question, confirmed=True, **payload):
    response = {"confirmed": confirmed, "payload": payload}
    return types.Part(function_response=types.FunctionResponse(id=question.id, name=CONFIRMATION, response=response))


def answers(*parts):
    return types.Content(role="user", parts=list(parts))


def reads_in(events):
    """The results that stand, which leaves out those of calls that paused."""
    return [
        Read(json.dumps(each.response, ensure_ascii=False, separators=(",", ":")))
        for event in events
        for each in event.get_function_responses()
        if each.id not in event.actions.requested_tool_confirmations and not says_to_call_again(each.response)
    ]


class Chat:
    """One session with an agent or a workflow."""

    def __init__(self, root, sessions=None, *, app_name="shop", user_id="ann", session_id="s1"):
        sessions, app = sessions or InMemorySessionService(), App(name=app_name, root_agent=root)
        self.runner = Runner(app=app, session_service=sessions, auto_create_session=True)
        self.ids = {"user_id": user_id, "session_id": session_id}

    async def send(self, message, **options):
        message = says(message) if isinstance(message, str) else message
        return [event async for event in self.runner.run_async(**self.ids, new_message=message, **options)]


class GoogleADK(Driver):
    name, is_resumable = "google_adk", False
    can = frozenset(CAPABILITIES) - {"flag", "edit"}
    saved = first = None

    async def turn(self, *steps, person=None):
        self.saved = self.saved or Session(id=uuid.uuid4().hex, app_name="shop", user_id="ann").model_dump_json()
        model = scripted(*steps)
        reads, self.saved = await self._go(self.box, model, person, self.saved, says("Go on."))
        self.shown = {
            each.name: each.parameters_json_schema for each in model.requests[0].config.tools[0].function_declarations
        }
        return reads

    async def resubmit(self, box, person=None):
        """ADK drops an answer that its session already has, so this one goes to the session as it was at the pause."""
        return (await self._go(box, scripted(), person, *self.first))[0]

    async def _go(self, box, model, person, saved, message):
        options = {"run_id": lambda ctx: None} if self.anonymous else self.options
        agent = Agent(name="clerk", model=model, tools=tools(box, **options))
        app = App(name="shop", root_agent=agent, resumability_config=ResumabilityConfig(is_resumable=self.is_resumable))
        runner, before, reads = (
            Runner(app=app, session_service=InMemorySessionService()),
            Session.model_validate_json(saved),
            [],
        )
        ids = {"user_id": before.user_id, "session_id": before.id}
        session = await runner.session_service.create_session(app_name="shop", **ids)
        for event in before.events:
            await runner.session_service.append_event(session, event)
        while True:
            events = [event async for event in runner.run_async(**ids, new_message=message)]
            reads += reads_in(events)
            saved = (await runner.session_service.get_session(app_name="shop", **ids)).model_dump_json()
            parts = []
            for question in questions_in(events):
                given = person and person(json.dumps(question.args["toolConfirmation"]))
                if given is None:
                    return reads, saved
                parts.append(answer(question, given.approved, reason=given.reason))
            if not parts:
                return reads, saved
            message = answers(*parts)
            self.first = self.first or (saved, message)


class Resumable(GoogleADK):
    name, is_resumable = "google_adk-resumable", True


DRIVERS = [GoogleADK, Resumable]
