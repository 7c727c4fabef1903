"""All but a tool call passes as it does with no proxy, over stdio and HTTP and on both generations of the protocol."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.proxy.hosts import PATIENCE, TOKEN, eventually, gist, told

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]
every_way = pytest.mark.parametrize(
    ("transport", "mode"), [(t, m) for t in ("stdio", "http") for m in ("legacy", "auto")]
)


class Host:
    """Answers all that a server may ask, and notes what it hears."""

    def __init__(self):
        self.heard, self.changed = [], asyncio.Event()
        self.options = {
            "elicitation_callback": self.elicit,
            "sampling_callback": self.sample,
            "list_roots_callback": self.roots,
            "logging_callback": self.log,
            "message_handler": self.notice,
            "log_level": "info",
        }

    async def elicit(self, context, params):
        self.heard.append(params.message)
        return types.ElicitResult(action="accept", content={"approve": True, "name": "desk"})

    async def sample(self, context, params):
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="hi"), model="scripted")

    async def roots(self, context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///project")])

    async def log(self, params):
        self.heard.append(params.data)

    async def progress(self, done, total, message):
        self.heard.append((done, total, message))

    async def notice(self, message):
        if isinstance(message, types.ToolListChangedNotification):
            self.changed.set()


@asynccontextmanager
async def connected(desk, transport, mode, host, *options, proxied=True):
    if transport == "stdio":
        command = desk.proxy(desk.showcase(), *options) if proxied else desk.showcase()
        async with desk.client(command, mode=mode, **host.options) as client:
            yield client
        return
    with desk.showcase_over_http() as url:
        async with httpx2.AsyncClient(headers=[TOKEN.split(": ")], timeout=PATIENCE) as http:
            direct = Client(
                streamable_http_client(url, http_client=http, max_sse_event_size=None), mode=mode, **host.options
            )
            proxy = desk.client(desk.proxy(url, "--header", TOKEN, *options), mode=mode, **host.options)
            async with proxy if proxied else direct as client:
                yield client


async def tour(client, host):
    seen = [
        await client.list_tools(),
        await client.list_resources(),
        await client.list_resource_templates(),
        await client.read_resource("notes://é"),
        await client.read_resource("notes://index"),
        await client.list_prompts(),
        await client.get_prompt("greet", {"name": "desk"}),
        await client.call_tool("files.look", {"region": "zürich"}),
        await client.call_tool("picture"),
        await client.call_tool("large"),
        await client.call_tool("consult"),
        await client.call_tool("work", progress_callback=host.progress),
    ]
    if client.protocol_version < "2026":
        await client.call_tool("grow")
        await asyncio.wait_for(host.changed.wait(), PATIENCE)
    else:
        async with client.listen(tools_list_changed=True) as events:
            await client.call_tool("grow")
            seen.append(type(await anext(aiter(events))).__name__)
    seen += [await client.call_tool("added"), await client.list_tools()]
    for each in seen:
        if isinstance(each, types.CallToolResult):
            each.meta = {name: value for name, value in (each.meta or {}).items() if not name.startswith("toolsdk/")}
    return [client.protocol_version, client.server_info, client.instructions, client.server_capabilities, *seen]


@every_way
async def test_a_host_sees_what_it_sees_without_the_proxy(desk, transport, mode):
    tours = []
    for proxied in (False, True):
        async with connected(desk, transport, mode, host := Host(), proxied=proxied) as client:
            tours.append([*await tour(client, host), sorted(map(str, host.heard))])
    assert tours[0] == tours[1]
    assert tours[1][0] == ("2026-07-28" if mode == "auto" else "2025-11-25")
    assert tours[1][-1] == ["(1.0, 2.0, 'step 1')", "(2.0, 2.0, 'step 2')", "Who is it for?", "nearly there"]
    assert "desk hi file:///project" in str(tours[1])


@every_way
async def test_a_cancellation_reaches_the_server_and_a_question_within_a_write_is_no_repeat(desk, transport, mode):
    async with connected(desk, transport, mode, host := Host()) as client:
        stalled = asyncio.create_task(client.call_tool("stall", progress_callback=host.progress))
        await asyncio.to_thread(eventually, lambda: host.heard)
        stalled.cancel()
        await asyncio.to_thread(eventually, (desk.folder / "cancelled").exists)

        first, second = [await client.call_tool("post", {"text": "hello"}) for _ in range(2)]
        nothing = await client.call_tool("files.look", {"region": "nowhere"})
    assert [said.split()[0] for said in host.heard[1:]] == ["Approve", "Who"]
    assert desk.lines("posted.txt") == ["hello desk"] and first.structured_content == {"result": "posted"}
    assert "did not run again" in told(second)["meaning"] and second.structured_content["toolsdk"]["replayed"]
    assert (gist(nothing), told(nothing)["conclusive"], nothing.is_error) == ("empty", False, False)
    assert nothing.structured_content["result"] == [] and nothing.structured_content["toolsdk"]["kind"] == "empty"


async def test_an_answer_that_is_sent_twice_runs_the_write_once(desk):
    async with connected(desk, "stdio", "auto", Host()) as client:

        async def post(text, asked=None, **answer):
            accepted = types.ElicitResult(action="accept", content=answer)
            again = asked and {"input_responses": dict.fromkeys(asked.input_requests, accepted)}
            again = (again and again | {"request_state": asked.request_state}) or {}
            return await client.session.call_tool("post", {"text": text}, allow_input_required=True, **again)

        approval = await post("hello")
        # A yes is for the call that was shown, so other arguments are asked about afresh.
        (other,) = (await post("goodbye", approval, approve=True)).input_requests.values()
        assert "goodbye" in other.params.message
        question = await post("hello", approval, approve=True)
        assert gist(await post("hello", question, name="desk")) == "found"
        assert told(await post("hello", question, name="desk"))["replayed"]
        assert told(await post("hello", approval, approve=True))["replayed"]
    assert desk.lines("posted.txt") == ["hello desk"]


async def test_a_new_host_falls_back_to_an_old_server(desk):
    async with desk.client(desk.proxy(), **Host().options) as client:
        assert client.protocol_version == "2025-11-25"
        assert gist(await client.call_tool("send", {"invoice": "A"})) == "found"
    assert desk.lines("sent.txt") == ["A"]


def test_methods_and_fields_that_the_proxy_does_not_know_pass_whole(desk):
    odd = {"big": 2**70, "half": "\ud83d", "nested": {"_meta": [None]}}
    reply = {"content": [{"type": "hologram", "depth": 3}], "extra": odd}
    with desk.wire(env={"SHOP_TOKEN": "kept"}) as wire:
        assert wire.request("x/mirror", **odd)["result"] == odd
        assert wire.request("x/other")["error"] == {"code": -32601, "message": "Method not found"}
        assert desk.echo(wire, reply).items() >= reply.items()
        assert wire.request("tools/list")["result"]["nextCursor"] == "5"
        asked = wire.request("tools/call", name="find", arguments={"fault": "sign in"})
        assert asked["error"]["code"] == -32042
        assert wire.request("tools/call", name="find", task={"ttl": 5})["result"] == {"task": {"taskId": "t1"}}


def test_no_way_of_writing_a_call_goes_round_the_guard(desk):
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "send", "arguments": {"invoice": "A"}}}
    with desk.wire() as wire:
        wire.write(json.dumps(call).encode())
        wire.write(json.dumps([call | {"id": "batch"}]).encode())
        assert gist(wire.read()["result"]) == "approval_required"
        wire.write(json.dumps(call | {"id": 9}).encode() + b" trailing")
        assert wire.read()["error"]["code"] == -32700
        assert gist(wire.call("Send", invoice="A")) == "unknown_tool"
        assert gist(wire.request("tools/call", name=["send"], arguments=7)["result"]) == "unknown_tool"
        assert "error" in wire.request("tools/call", task={}, **call["params"])
    assert desk.heard("tools/call") == []


def test_observing_changes_nothing_and_records_each_call(desk):
    calls = [("send", {"invoice": "A"})] * 2 + [("find", {"invoice": "B"})] * 5
    calls += [("send", {"fault": "refuse"}), ("unlisted", {"x": 1}), ("find", {"misspelt": 1})]
    replies = []
    for command in (desk.shop(), desk.proxy(None, "--observe")):
        (desk.folder / "sent.txt").write_text("")
        with desk.wire(command) as wire:
            replies.append([wire.call(name, **arguments) for name, arguments in calls])
    assert replies[0] == replies[1] and desk.lines("sent.txt") == ["A", "A"]
    (run,) = desk.toolsdk("runs", "--json")
    events = [each for each in desk.toolsdk("trace", run["id"], "--json") if each["kind"] == "call"]
    assert [each["data"]["result"]["kind"] for each in events[:8]] == ["found"] * 2 + ["empty"] * 5 + ["error"]
    assert desk.toolsdk("inbox", "--json") == []
