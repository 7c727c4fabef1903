"""The three raw APIs: each SDK's real client, in the loop that the docs show, against a scripted transport."""

import json
import uuid

import httpx2
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

from tests.adapters.harness import CutOff, Driver, Read, as_lists
from toolsdk_adapters import anthropic, openai


def chat_reply(calls, finish_reason="stop"):
    made = [
        {"id": each.id, "type": "function", "function": {"name": each.name, "arguments": each.json}} for each in calls
    ]
    message = {"role": "assistant", "tool_calls": made} if calls else {"role": "assistant", "content": "Done."}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def responses_reply(calls, status="completed"):
    made = [
        {"type": "function_call", "id": f"fc_{each.id}", "call_id": each.id, "name": each.name}
        | {"arguments": each.json, "status": "completed"}
        for each in calls
    ]
    if made and status == "incomplete":
        made[-1]["status"] = status
    return {"status": status, "output": [{"type": "reasoning", "id": "rs_1", "summary": []}, *made]}


def messages_reply(calls, stop_reason="tool_use"):
    made = [{"type": "tool_use", "id": each.id, "name": each.name, "input": each.arguments} for each in calls]
    return {"role": "assistant", "content": [{"type": "text", "text": "So."}, *made], "stop_reason": stop_reason}


class RawApi(Driver):
    """The loop is the user's, so the run, and `progress()`, are theirs too."""

    can = frozenset({"parallel", "reply", "schema", "cut_off", "cancel"})

    async def __aenter__(self):
        self.run = self.box.run(uuid.uuid4().hex)
        return self

    async def turn(self, *steps, person=None):
        script, requests = iter([*as_lists(steps), []]), []

        def model(request):
            requests.append(json.loads(request.content))
            step = next(script)
            return httpx2.Response(
                200, json=self.reply(step, self.limit) if isinstance(step, CutOff) else self.reply(step)
            )

        await self.run.aprogress()
        async with httpx2.AsyncClient(transport=httpx2.MockTransport(model)) as http:
            client = self.client(api_key="none", base_url="http://model.invalid", http_client=http)
            history = [{"role": "user", "content": "Go."}]
            while await self.step(client, history):
                pass
        tools = [each.get("function", each) for each in requests[-1]["tools"]]
        self.shown = {each["name"]: each.get("parameters") or each["input_schema"] for each in tools}
        ids, reads = zip(*self.reads(requests[-1]), strict=True) if steps else ((), ())
        assert list(ids) == [each.id for step in as_lists(steps) for each in step]
        return list(reads)


class Chat(RawApi):
    name, client, reply = "openai-chat", AsyncOpenAI, staticmethod(chat_reply)
    limit = "length"

    async def step(self, client, history):
        reply = await client.chat.completions.create(model="m", messages=history, tools=openai.chat_tools(self.box))
        results = await openai.achat_results(self.run, reply)
        history += [reply.choices[0].message, *results]
        return results

    def reads(self, request):
        return [(each["tool_call_id"], Read(each["content"])) for each in request["messages"] if each["role"] == "tool"]


class Responses(RawApi):
    name, client, reply = "openai-responses", AsyncOpenAI, staticmethod(responses_reply)
    limit = "incomplete"

    async def step(self, client, history):
        reply = await client.responses.create(model="m", input=history, tools=openai.responses_tools(self.box))
        results = await openai.aresponses_results(self.run, reply)
        history += [*reply.output, *results]
        return results

    def reads(self, request):
        outputs = [each for each in request["input"] if each.get("type") == "function_call_output"]
        return [(each["call_id"], Read(each["output"])) for each in outputs]


class Messages(RawApi):
    name, client, reply = "anthropic", AsyncAnthropic, staticmethod(messages_reply)
    limit = "max_tokens"
    can = RawApi.can | {"flag"}

    async def step(self, client, history):
        tools = anthropic.tools(self.box)
        reply = await client.messages.create(model="m", max_tokens=100, messages=history, tools=tools)
        results = await anthropic.aresults(self.run, reply)
        history += [{"role": "assistant", "content": reply.content}, *results]
        return results

    def reads(self, request):
        blocks = [block for each in request["messages"][2::2] for block in each["content"]]
        return [(each["tool_use_id"], Read(each["content"], each["is_error"])) for each in blocks]


DRIVERS = [Chat, Responses, Messages]
