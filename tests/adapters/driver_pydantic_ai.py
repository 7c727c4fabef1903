import json
import uuid

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ToolApproved, ToolDenied
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from tests.adapters.harness import CAPABILITIES, CutOff, Driver, Read, as_lists
from toolsdk_adapters.pydantic_ai import toolset


def scripted(steps, shown=None):
    """A model that makes these steps, and then a last remark. It puts the schemas that it is given in `shown`."""
    steps = as_lists(steps)

    def respond(messages, info):
        if shown is not None:
            shown.update({each.name: each.parameters_json_schema for each in info.function_tools})
        calls = steps.pop(0) if steps else []
        parts = [ToolCallPart(each.name, each.json, each.id) for each in calls]
        return ModelResponse(
            parts or [TextPart("Done.")], finish_reason="length" if isinstance(calls, CutOff) else "stop"
        )

    return FunctionModel(respond)


def reads_in(messages):
    parts = (part for message in messages for part in message.parts if isinstance(part, ToolReturnPart))
    return [Read(part.model_response_str(), part.outcome == "failed") for part in parts]


class PydanticAI(Driver):
    name = "pydantic_ai"
    can = frozenset(CAPABILITIES) - {"flag", "anonymous"}
    history = first = None

    async def turn(self, *steps, person=None):
        self.id, self.shown = getattr(self, "id", uuid.uuid4().hex), {}
        return await self._go(self.box, scripted(steps, self.shown), person, self.history, user_prompt="Go on.")

    async def resubmit(self, box, person=None):
        history, answers = self.first
        return await self._go(box, scripted([]), person, history, deferred_tool_results=answers)

    async def _go(self, box, model, person, history, **start):
        toolsets = [toolset(box, **self.options)]
        agent, reads = Agent(model, toolsets=toolsets, output_type=[str, DeferredToolRequests], retries=3), []
        while True:
            messages = history and ModelMessagesTypeAdapter.validate_json(history)
            result = await agent.run(message_history=messages, conversation_id=self.id, **start)
            reads += reads_in(result.new_messages())
            if isinstance(result.output, str):
                self.history = result.all_messages_json()
                return reads
            history, approvals = result.all_messages_json(), {}
            for each in result.output.approvals:
                answer = person and person(json.dumps(result.output.metadata[each.tool_call_id]))
                if answer is None:
                    return reads
                yes, no = ToolApproved(override_args=answer.arguments), ToolDenied(answer.reason or "No.")
                approvals[each.tool_call_id] = yes if answer.approved else no
            start = {"deferred_tool_results": DeferredToolResults(approvals=approvals)}
            self.first = self.first or (history, start["deferred_tool_results"])


DRIVERS = [PydanticAI]
