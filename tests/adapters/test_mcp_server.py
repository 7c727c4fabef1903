"""What is particular to our MCP server, under the official client. The conformance suite has the rest."""

import json
import sys
from typing import Annotated

import pytest

pytest.importorskip("mcp")

from mcp import Client, StdioServerParameters, types
from mcp.server import MCPServer
from pydantic import BaseModel

from toolsdk import (
    DryRunnable,
    Empty,
    Found,
    Irreversible,
    LowConfidence,
    Policy,
    ReadOnly,
    Reversible,
    Toolbox,
    tool,
)
from toolsdk.guards import Injected
from toolsdk_adapters.mcp import server

pytestmark = pytest.mark.anyio
both = pytest.mark.parametrize("mode", ["legacy", "auto"])
YES = types.ElicitResult(action="accept", content={"approve": True})
ORDER = {"order": "A"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def charges():
    return []


@pytest.fixture
def pay(charges):
    @tool(effect=DryRunnable(preview=lambda call: {"price": 40}))
    def pay(order: str) -> str:
        charges.append(order)
        return "paid"

    return pay


def toolbox(*tools, **policy):
    return Toolbox(tools, policy=Policy(**policy), ledger=":memory:")


def answering(answer):
    async def elicit(context, params):
        return answer

    return elicit


def gist(reply):
    data = reply.structured_content
    return "replayed" if data.get("replayed") else data.get("code", data["kind"])


@both
async def test_annotations_follow_the_effects(mode, pay):
    effects = {
        "read": ReadOnly(),
        "hold": Reversible(undo=lambda call, value: None),
        "send": Irreversible(idempotent=True),
        "other": None,
    }
    box = toolbox(pay, *(tool(lambda: 1, name=name, effect=effect) for name, effect in effects.items()))
    async with Client(server(box), mode=mode) as client:
        listed = (await client.list_tools()).tools
    assert [each.input_schema for each in listed] == [each["parameters"] for each in box.schemas()]
    hints = {each.name: (each.annotations, each.meta["toolsdk/effect"]) for each in listed}
    assert {name: (h.read_only_hint, h.destructive_hint, h.idempotent_hint, e) for name, (h, e) in hints.items()} == {
        "pay": (False, True, False, "dry_runnable"),
        "read": (True, False, True, "read_only"),
        "hold": (False, None, False, "reversible"),
        "send": (False, True, False, "irreversible"),
        "other": (False, None, False, "undeclared"),
    }


@both
@pytest.mark.parametrize(
    "result",
    [
        Found(None),
        Found([float("nan"), b"\xff", "\ud800"]),
        Found([*range(9000)]),
        Empty("none"),
        LowConfidence(1, 0, ""),
    ],
    ids=["none", "odd", "cut", "empty", "weak"],
)
async def test_every_result_passes_the_clients_check_of_the_output_schema(mode, result):
    async with Client(server(toolbox(tool(lambda: result, name="get", effect=ReadOnly()))), mode=mode) as client:
        assert (await client.list_tools()).tools[0].output_schema["required"] == ["kind"]
        reply = await client.call_tool("get")
    assert (reply.is_error, gist(reply)) == (False, result.kind)
    assert reply.structured_content == json.loads(reply.content[0].text)


@pytest.mark.parametrize(("mode", "second_client"), [("legacy", "found"), ("auto", "replayed")])
async def test_without_http_a_run_is_the_connections_or_else_one_for_the_process(mode, second_client, pay):
    served, seen = server(toolbox(pay)), []
    for _ in range(2):
        async with Client(served, mode=mode, elicitation_callback=answering(YES)) as client:
            seen += [gist(await client.call_tool("pay", ORDER)) for _ in range(2)]
    assert seen == ["found", "replayed", second_client, "replayed"]


async def test_code_can_call_the_server_with_no_request(pay):
    served = server(toolbox(pay, approve=lambda item: True))
    assert [gist(await served.call_tool("pay", ORDER)) for _ in range(2)] == ["found", "replayed"]


@both
async def test_a_listing_is_valid_json_with_an_object_at_the_top_of_each_schema(mode):
    class Filter(BaseModel):
        max_price: float = float("inf")

    def search(where: Filter, most: float = float("inf")) -> list:
        return []

    untyped = tool(lambda **given: given, name="untyped", parameters={"properties": {"a": {"type": "string"}}})
    async with Client(server(toolbox(tool(search), untyped)), mode=mode) as client:
        schemas = [each.input_schema for each in (await client.list_tools()).tools]
    assert [each["type"] for each in json.loads(json.dumps(schemas, allow_nan=False))] == ["object"] * 2


@both
@pytest.mark.parametrize(("run_id", "runs"), [(None, ["a", "b"]), ("fixed", ["fixed"])])
async def test_metadata_names_the_run_unless_the_server_does(mode, run_id, runs, pay):
    box = toolbox(pay)
    async with Client(server(box, run_id=run_id), mode=mode) as client:
        for name in "ab":
            await client.call_tool("pay", ORDER, meta={"toolsdk/run_id": name})
    assert [item.run_id for item in box.inbox.pending()] == runs


@both
@pytest.mark.parametrize(
    "elicit",
    [
        None,
        answering(types.ElicitResult(action="cancel")),
        answering(types.ElicitResult(action="accept")),
        answering(types.ElicitResult(action="accept", content={"approve": "no"})),
    ],
    ids=["cannot ask", "dismissed", "blank", "not a boolean"],
)
async def test_without_a_yes_or_a_no_the_item_waits_in_the_inbox(mode, elicit, pay, charges):
    box = toolbox(pay)
    async with Client(server(box), mode=mode, elicitation_callback=elicit) as client:
        assert (gist(await client.call_tool("pay", ORDER)), charges) == ("approval_required", [])
        box.inbox.approve(box.inbox.pending()[0].id, by="manager")
        assert (gist(await client.call_tool("pay", ORDER)), charges) == ("found", ["A"])


async def test_an_answer_does_not_go_round_a_hook_or_into_another_run(pay, charges, tmp_path):
    plain = Toolbox([pay], ledger=tmp_path / "ledger.db")
    hooked = Toolbox([pay], policy=Policy(approve=lambda item: None), ledger=tmp_path / "ledger.db")
    async with Client(server(plain, run_id="a"), elicitation_callback=answering(YES)) as client:
        (key,) = (await client.session.call_tool("pay", ORDER, allow_input_required=True)).input_requests
    for box, run_id, expected in [
        (hooked, "a", "approval_required"),
        (plain, "b", "approval_required"),
        (plain, "a", "found"),
    ]:
        assert charges == []
        async with Client(server(box, run_id=run_id)) as client:
            assert gist(await client.call_tool("pay", ORDER, input_responses={key: YES, "junk": YES})) == expected


@both
async def test_context_comes_from_the_request_and_the_servers_own_tools_still_work(mode):
    @tool(effect=ReadOnly())
    def whoami(user: Annotated[str, Injected("user")]) -> str:
        return user

    served = server(toolbox(whoami), context=lambda ctx: {"user": ctx.request_context.meta["user"]})
    served.add_tool(lambda: "pong", name="ping")
    async with Client(served, mode=mode) as client:
        assert [each.name for each in (await client.list_tools()).tools] == ["whoami", "ping"]
        assert (await client.call_tool("whoami", meta={"user": "u1"})).content[0].text == Found("u1").render()
        assert (await client.call_tool("ping")).content[0].text == "pong"


@both
async def test_a_tool_works_under_the_sdks_own_decorator(mode):
    served = MCPServer("plain", log_level=None)

    @served.tool()
    @tool(effect=ReadOnly(), empty="no flights")
    def search(city: str) -> list[str]:
        return {"DED": ["F1"], "IXL": []}[city]

    async with Client(served, mode=mode) as client:
        for city in ("DED", "IXL", "nowhere"):
            reply = await client.call_tool("search", {"city": city})
            assert json.loads(reply.content[0].text) == search(city).model_dump(mode="json")


PROGRAM = """
from toolsdk import DryRunnable, Toolbox, tool
from toolsdk_adapters.mcp import server

@tool(effect=DryRunnable(preview=lambda call: {"price": 40}))
def pay(order: str) -> None:
    with open("charges", "a") as file:
        file.write(order)

server(Toolbox([pay])).run()
"""


@both
async def test_over_stdio_a_person_sees_the_preview_and_one_charge_follows(mode, tmp_path):
    shown = []

    async def elicit(context, params):
        shown.append(params.message)
        return YES

    command = StdioServerParameters(command=sys.executable, args=["-c", PROGRAM], cwd=tmp_path)
    async with Client(command, mode=mode, elicitation_callback=elicit) as client:
        assert [gist(await client.call_tool("pay", ORDER)) for _ in range(2)] == ["found", "replayed"]
    assert ['Preview: {"price": 40}' in each for each in shown] == [True]
    assert (tmp_path / "charges").read_text() == "A"


@tool(effect=ReadOnly())
def weather(city: str) -> str:
    return "sunny"


@both
async def test_a_lull_after_a_refusal_counts_as_the_user_speaking(mode, pay, charges, monkeypatch):
    answers = [types.ElicitResult(action="decline"), YES]

    async def elicit(context, params):
        return answers.pop(0)

    async with Client(server(toolbox(weather, pay)), mode=mode, elicitation_callback=elicit) as client:
        for name, arguments, refusal in (("pay", ORDER, "denied"), ("weather", {"city": "Paris"}, "stopped")):
            tries = 9 if refusal == "stopped" else 4
            assert [gist(await client.call_tool(name, arguments)) for _ in range(tries)][-1] == refusal
            with monkeypatch.context() as later:
                later.setattr("toolsdk_adapters._mcp_runs._LULL", 0)
                assert gist(await client.call_tool(name, arguments)) == "found"
    assert charges == ["A"]
