"""Our MCP server on a socket, where it has many clients."""

import asyncio
import contextlib
import itertools
import socket
import threading
from typing import Annotated

import pytest

pytest.importorskip("mcp")

import httpx2
import uvicorn
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from pydantic import Field, SecretStr

from toolsdk import DryRunnable, Irreversible, Policy, ReadOnly, Reversible, Rule, Toolbox, UsageError, tool
from toolsdk.guards import From, Injected
from toolsdk_adapters.mcp import from_client, server

pytestmark = pytest.mark.anyio
no_session = pytest.mark.parametrize("wire", ["2026", "2026 stateless", "older stateless"])
ORDER = {"order": "A"}
YES = types.ElicitResult(action="accept", content={"approve": True})
NO = types.ElicitResult(action="decline")


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Store:
    """Each write gives a number of its own, so a result shows whose it is."""

    def __init__(self, ledger):
        self.ledger, self.price, self.made, self.events = ledger, 40, [], []

    def box(self, *more, **policy):
        numbers = itertools.count(1)

        def write(order: str) -> int:
            self.made.append(order)
            return next(numbers)

        effects = {
            "buy": Irreversible(),
            "quote": DryRunnable(preview=lambda call: self.price),
            "pay": DryRunnable(preview=lambda call: self.price, key="order"),
            "hold": Reversible(undo=lambda call, value: None),
        }
        tools = [tool(write, name=name, effect=effect) for name, effect in effects.items()]
        tools += [tool(lambda: [{"id": "A"}], name="search", effect=ReadOnly()), *more]
        return Toolbox(tools, policy=Policy(observers=[self.events.append], **policy), ledger=self.ledger)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "ledger.db")


class Site:
    def __init__(self, address, wire):
        self.url, self.wire = f"{address}/sse" if wire == "sse" else f"{address}/mcp", wire

    @contextlib.asynccontextmanager
    async def client(self, *answers, token=None):
        """A new client, whose user gives these answers. With none, it cannot ask."""
        headers, left = {"authorization": f"Bearer {token}"} if token else {}, list(answers)

        async def elicit(context, params):
            answer = left.pop(0)
            return answer() if callable(answer) else answer

        async with httpx2.AsyncClient(headers=headers) as http:
            is_sse, mode = self.wire == "sse", "auto" if self.wire.startswith("2026") else "legacy"
            transport = sse_client(self.url, headers) if is_sse else streamable_http_client(self.url, http_client=http)
            async with Client(transport, mode=mode, elicitation_callback=elicit if answers else None) as client:
                yield client

    async def call(self, name, arguments=None, *answers, token=None, **options):
        async with self.client(*answers, token=token) as client:
            return await client.call_tool(name, arguments, **options)


@contextlib.contextmanager
def serving(box, wire="2026", **options):
    served = server(box, **options)
    app = served.sse_app() if wire == "sse" else served.streamable_http_app(stateless_http="stateless" in wire)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=web.run, args=[[listener]])
        thread.start()
        try:
            yield Site(f"http://127.0.0.1:{listener.getsockname()[1]}", wire)
        finally:
            web.should_exit = True
            thread.join()


class Tokens:
    """A token is the name of its user. All users have the same application."""

    async def verify_token(self, token):
        return AccessToken(token=token, client_id="chat", scopes=[], subject=token)


SIGN_IN = {"token_verifier": Tokens(), "auth": AuthSettings(issuer_url="https://id.example", resource_server_url=None)}


def gist(reply):
    """An error's code, or else the value."""
    data = reply.structured_content
    return f"{data['value']} again" if data.get("replayed") else data.get("code") or data["value"]


def allow(item):
    return True


@pytest.mark.parametrize("wire", ["older", "sse"])
async def test_a_session_is_a_run(wire, store):
    seen = []
    with serving(store.box(), wire) as site:
        for _ in range(2):
            async with site.client(YES) as client:
                seen += [gist(await client.call_tool("buy", ORDER)) for _ in range(2)]
    assert seen == [1, "1 again", 2, "2 again"]


@no_session
async def test_with_no_run_id_a_write_that_needs_approval_needs_a_key(wire, store):
    box = store.box(approve=allow)
    with serving(box, wire) as site:
        calls = [("buy", "A"), ("quote", "A"), ("pay", " "), ("pay", "null")]
        refused = [await site.call(name, {"order": order}, meta={"toolsdk/call_id": "c1"}) for name, order in calls]
        assert gist(await site.call("pay", {"odrer": "A"})) == "invalid_arguments"
        assert (set(map(gist, refused)), store.made, box.inbox.pending()) == ({"precondition_failed"}, [], [])
        assert all(fix in refused[0].content[0].text for fix in ("key=", "run_id=", "toolsdk/run_id"))
        named = [await site.call("buy", ORDER, meta={"toolsdk/run_id": run_id}) for run_id in "aab"]
    assert list(map(gist, named)) == [1, "1 again", 2]


@no_session
async def test_reads_and_reversible_writes_each_have_a_run_of_their_own(wire, store):
    @tool(effect=ReadOnly())
    def details(order: Annotated[str, From("search", "id")]) -> str:
        return "fine"

    with serving(store.box(details, max_calls=2), wire) as site:
        assert [gist(await site.call("search")) for _ in range(5)] == [[{"id": "A"}]] * 5
        assert gist(await site.call("details", ORDER)) == "invalid_arguments"
        assert [gist(await site.call("hold", ORDER, meta={"toolsdk/call_id": "c1"})) for _ in range(2)] == [1, 2]
    assert len({event.run_id for event in store.events}) == 8


@no_session
async def test_a_keyed_write_runs_once_however_many_ask(wire, store):
    with serving(store.box(approve=allow), wire) as site:
        await asyncio.gather(*(site.call("pay", ORDER) for _ in range(3)))
        assert [gist(await site.call("pay", ORDER)) for _ in range(5)] == ["1 again"] * 5
    assert store.made == ["A"]


@no_session
async def test_a_keyed_write_finds_its_approval_from_the_inbox_after_a_restart(wire, store):
    with serving(box := store.box(), wire) as site:
        assert [gist(await site.call("pay", ORDER)) for _ in range(2)] == ["approval_required"] * 2
    [item] = box.inbox.pending()
    box.inbox.approve(item.id, by="finance")
    with serving(store.box(), wire) as site:
        assert [gist(await site.call("pay", ORDER)) for _ in range(2)] == [1, "1 again"]
    assert (store.made, box.inbox.pending()) == (["A"], [])


async def test_a_denial_is_told_once_and_binds_no_other_client(store):
    with serving(box := store.box()) as site:
        await site.call("pay", ORDER)
        box.inbox.deny(box.inbox.pending()[0].id, by="finance")
        assert gist(await site.call("pay", ORDER)) == "denied"
        assert [gist(await site.call("pay", ORDER, answer)) for answer in (NO, YES)] == ["denied", 1]


async def test_rounds_of_input_approve_a_call_that_has_no_run_id(store):
    rules = [Rule("careful", when=lambda call: True, then="ask", tools=["hold"])]
    with serving(box := store.box(rules=rules)) as site:
        assert gist(await site.call("hold", ORDER, YES)) == 1
        assert gist(await site.call("pay", ORDER, lambda: setattr(store, "price", 99) or YES, YES)) == 2
    approved = [event.data["preview"] for event in store.events if event.data.get("status") == "approved"]
    assert (approved, box.inbox.pending()) == ([None, 40, 99], [])


async def test_an_answer_that_is_sent_twice_to_other_workers_runs_once(store):
    with serving(store.box()) as one, serving(store.box()) as other:
        async with one.client(YES) as client:
            (key,) = (await client.session.call_tool("pay", ORDER, allow_input_required=True)).input_requests
        replies = [await site.call("pay", ORDER, input_responses={key: YES}) for site in (other, one)]
    assert (list(map(gist, replies)), store.made) == ([1, "1 again"], ["A"])


@pytest.mark.parametrize("wire", ["2026", "older", "older stateless", "sse"])
async def test_ids_that_a_client_chooses_reach_only_its_own_users_runs(wire, store):
    meta = {"toolsdk/run_id": "chat-1", "toolsdk/call_id": "c1"}
    with serving(store.box(approve=allow), wire, **SIGN_IN) as site:
        seen = [gist(await site.call("buy", ORDER, token=user, meta=meta)) for user in ("ann", "bob", "ann")]
        anns_run = {"toolsdk/run_id": store.events[0].run_id}
        seen.append(gist(await site.call("buy", ORDER, token="bob", meta=meta | anns_run)))
    assert seen == [1, 2, "1 again", 3]


async def test_one_user_cannot_use_or_answer_anothers_approval(store):
    with serving(box := store.box(), **SIGN_IN) as site:
        async with site.client(YES, token="ann") as client:
            (key,) = (await client.session.call_tool("pay", ORDER, allow_input_required=True)).input_requests
        [anns] = box.inbox.pending()
        assert gist(await site.call("pay", ORDER, token="bob", input_responses={key: YES})) == "approval_required"
        box.inbox.approve(anns.id, by="finance")
        assert [gist(await site.call("pay", ORDER, token=user)) for user in ("bob", "ann")] == ["approval_required", 1]


@pytest.mark.parametrize("kind", [str, SecretStr])
async def test_injected_values_keep_approvals_and_results_of_one_key_apart(kind, store):
    @tool(effect=Irreversible(key="order"))
    def refund(order: str, user: Annotated[kind, Injected("user")]) -> str:
        return "refunded"

    def context(ctx):
        return {"user": kind(ctx.request_context.request.headers["authorization"])}

    with serving(box := store.box(refund), context=context) as site:
        await site.call("refund", ORDER, token="ann")
        box.inbox.approve(box.inbox.pending()[0].id, by="finance")
        seen = [gist(await site.call("refund", ORDER, token=user)) for user in ("bob", "ann", "bob")]
    assert seen == ["approval_required", "refunded", "conflict"]


@tool(effect=ReadOnly())
def query(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@pytest.mark.parametrize(("header", "status"), [("us", 200), ("eu", 400), (None, 400)])
async def test_a_header_must_agree_with_its_argument(header, status, store):
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2026-07-28"}
    headers |= {"mcp-method": "tools/call", "mcp-name": "query"} | ({"mcp-param-region": header} if header else {})
    meta = {types.PROTOCOL_VERSION_META_KEY: "2026-07-28", types.CLIENT_CAPABILITIES_META_KEY: {}}
    params = {"name": "query", "arguments": {"region": "us"}, "_meta": meta}
    with serving(store.box(query)) as site:
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        reply = httpx2.post(site.url, headers=headers, json=body)
    assert (reply.status_code, bool(store.events)) == (status, status == 200)
    assert reply.json().get("error", {}).get("code") == (None if status == 200 else types.HEADER_MISMATCH)


async def test_from_client_sends_the_headers(store):
    sent = []
    with serving(store.box(query), context=lambda ctx: sent.append(ctx.request_context.request.headers)) as site:
        async with site.client() as client:
            run = Toolbox(await from_client(client, trust_hints=True), ledger=":memory:").run("r")
            assert (await run.acall("query", {"region": "us"})).unwrap() == "us"
    assert [headers["mcp-param-region"] for headers in sent] == ["us"]


def test_a_header_that_would_make_clients_drop_the_tool_is_refused_at_once(store):
    @tool(effect=ReadOnly())
    def near(distance: Annotated[float, Field(json_schema_extra={"x-mcp-header": "Distance"})]) -> str:
        return "here"

    with pytest.raises(UsageError, match=r"'near'.*x-mcp-header.*distance"):
        server(store.box(near))
