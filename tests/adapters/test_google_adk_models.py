"""ADK's own clients for Gemini, Claude and OpenAI, with made-up keys, against a server on this machine."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from anthropic import AsyncAnthropic
from google import genai
from google.adk import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.integrations.openai import OpenAILlm, OpenAIResponsesLlm
from google.adk.models import Gemini
from google.adk.models.anthropic_llm import AnthropicLlm
from openai import AsyncOpenAI

from tests.adapters.driver_google_adk import Chat
from tests.adapters.harness import in_loop
from toolsdk import Reversible, tool
from toolsdk_adapters.google_adk import tools


@contextlib.contextmanager
def streaming(*replies):
    """Gives its address and the requests that it gets. Each reply is a list of server-sent events."""
    requests, left = [], list(replies)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in left.pop(0):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


class GeminiWire:
    whole, limit = "STOP", "MAX_TOKENS"

    def model(self, url):
        return Gemini(
            model="gemini-3.5-flash",
            client=genai.Client(vertexai=False, api_key="made-up", http_options={"base_url": url}),
        )

    def reply(self, arguments, ending):
        part = {"functionCall": {"name": "refund", "args": arguments}} if arguments else {"text": "Done."}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": ending}]}]

    def schema(self, request):
        declaration = request["tools"][0]["functionDeclarations"][-1]
        return declaration.get("parametersJsonSchema") or declaration["parameters_json_schema"]


class ClaudeWire:
    whole, limit = "end_turn", "max_tokens"

    def model(self, url):
        return AnthropicLlm(client=AsyncAnthropic(api_key="made-up", base_url=url))

    def reply(self, arguments, ending):
        usage = {"input_tokens": 1, "output_tokens": 1}
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        if arguments:
            block = {"type": "tool_use", "id": "t1", "name": "refund", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        return [
            {"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            *[{"type": "message_delta", "delta": {"stop_reason": ending}, "usage": usage}] * bool(ending),
        ]

    def schema(self, request):
        return request["tools"][-1]["input_schema"]


class OpenAIWire:
    whole, limit = "stop", "length"

    def model(self, url):
        return OpenAILlm(client=AsyncOpenAI(api_key="made-up", base_url=url))

    def reply(self, arguments, ending):
        call = {"index": 0, "id": "t1", "function": {"name": "refund", "arguments": json.dumps(arguments)}}
        delta = {"tool_calls": [call]} if arguments else {"content": "Done."}
        return [{"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}]

    def schema(self, request):
        return request["tools"][-1]["function"]["parameters"]


class ResponsesWire:
    whole, limit = "completed", "incomplete"

    def model(self, url):
        return OpenAIResponsesLlm(client=AsyncOpenAI(api_key="made-up", base_url=url))

    def reply(self, arguments, ending):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if arguments:
            text = json.dumps(arguments)[: None if ending else -3]
            item = {"type": "function_call", "call_id": "t1", "name": "refund", "arguments": text}
        response = {"id": "r", "status": ending, "output": [item]}
        return [
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            *[{"type": f"response.{ending}", "response": response}] * bool(ending),
        ]

    def schema(self, request):
        return request["tools"][-1]["parameters"]


WIRES = [GeminiWire(), ClaudeWire(), OpenAIWire(), ResponsesWire()]


@pytest.mark.parametrize("wire", WIRES, ids=lambda wire: type(wire).__name__)
@pytest.mark.parametrize("ending", ["whole", "limit", "broken off"])
@in_loop
async def test_each_client_sends_a_plain_schema_and_only_a_whole_stream_runs_its_call(wire, ending, shop):
    made, properties = [], {"order": {"type": "string"}, "$top": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "anyOf": [{"required": ["order"]}, {"maxProperties": 0}]}
    effect = Reversible(undo=lambda call, value: None)
    box = shop.box(tool(lambda **given: made.append(given), name="refund", parameters=schema, effect=effect))
    replies = wire.reply({"order": "a"}, getattr(wire, ending, None)), wire.reply(None, wire.whole)
    with streaming(*replies) as (url, requests):
        chat = Chat(Agent(name="clerk", model=wire.model(url), tools=tools(box)))
        await chat.send("Refund.", run_config=RunConfig(streaming_mode=StreamingMode.SSE))
    sent = wire.schema(requests[0])
    assert "anyOf" not in sent and [bool(re.fullmatch(r"\w+", name)) for name in sent["properties"]] == [True, True]
    assert made == ([{"order": "a"}] if ending == "whole" else [])
