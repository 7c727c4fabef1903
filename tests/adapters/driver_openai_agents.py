import json
import uuid

from agents import Agent, Runner, RunState
from agents.testing import ScriptedModel, assistant_message, function_call

from tests.adapters.harness import CAPABILITIES, CutOff, Driver, Read, ToolCall, as_lists
from toolsdk.extend import current_run
from toolsdk_adapters.openai_agents import question, reject, tools


def scripted(steps):
    """A model that makes these steps, and then a last remark."""
    made = [[function_call(each.name, each.json, call_id=each.id) for each in step] for step in as_lists(steps)]
    for step, items in zip(as_lists(steps), made, strict=True):
        if isinstance(step, CutOff):
            items[-1].status = "incomplete"
    return ScriptedModel([*made, [assistant_message("Done.")]])


def outputs(items):
    return {item["call_id"]: Read(item["output"]) for item in items if item.get("type") == "function_call_output"}


class OpenAIAgents(Driver):
    name = "openai_agents"
    can = frozenset(CAPABILITIES) - {"flag", "edit"}
    asks_before_it_sees_the_call = True
    first = None

    def __init__(self, box, **options):
        super().__init__(box, **options)
        self.id, self.history = None if self.anonymous else uuid.uuid4().hex, []

    async def turn(self, *steps, person=None):
        agent = self._agent(self.box, steps)
        self.shown = {each.name: each.params_json_schema for each in agent.tools}
        result = await Runner.run(
            agent, [*self.history, {"role": "user", "content": "Go on."}], context={"id": self.id}, max_turns=30
        )
        return await self._go(self.box, agent, result, person, [each for step in as_lists(steps) for each in step])

    async def resubmit(self, box, person=None):
        agent, (saved, calls) = self._agent(box, []), self.first
        result = await Runner.run(agent, await RunState.from_string(agent, saved))
        return await self._go(box, agent, result, person, calls)

    def _agent(self, box, steps):
        options = {"run_id": lambda ctx: ctx.context["id"]} | self.options
        return Agent(name="agent", model=scripted(steps), tools=tools(box, **options))

    async def _go(self, box, agent, result, person, calls):
        run_id, asked = (current_run() or box.run(self.id or "none")).id, set()
        while result.interruptions:
            state = await RunState.from_string(agent, result.to_state().to_string())
            for each in state.get_interruptions():
                if (answer := person and person(json.dumps(question(box, each, run_id=run_id)))) is None:
                    return self._reads(result, calls)
                asked.add(each.call_id)
                if answer.approved:
                    state.approve(each)
                else:
                    reject(box, state, each, run_id=run_id, reason=answer.reason)
            self.first = self.first or (state.to_string(), calls)
            result = await Runner.run(agent, state)
        self.history, reads = result.to_input_list(), self._reads(result, calls)
        if asked and "again now" in reads[-1].text:  # A call pauses only once.
            again = ToolCall(calls[-1].name, calls[-1].arguments)
            agent = self._agent(box, [again])
            result = await Runner.run(agent, self.history, context={"id": self.id})
            reads[-1:] = await self._go(box, agent, result, person, [again])
        return reads

    def _reads(self, result, calls):
        given = outputs(result.to_input_list())
        return [given[each.id] for each in calls if each.id in given]


DRIVERS = [OpenAIAgents]
