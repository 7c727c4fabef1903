"""Changing the import changes nothing else."""

import importlib
import inspect
import pickle
import ssl
import subprocess
import sys

import pytest
import respx
import trustme

from tests.http.server import reply, reset, serving
from tests.http.test_witness import ROWS, items, legacy, outcome
from tests.test_docs import ROOT, blocks
from toolsdk import ReadOnly, Reversible, Toolbox, tool
from toolsdk_adapters import httpx, httpx2

VERBS = ["get", "options", "head", "post", "put", "patch", "delete"]


def original(library):
    return importlib.import_module(library.__name__.rpartition(".")[2])


def test_every_name_is_there_with_its_signature(library):
    plain = original(library)
    assert set(library.__all__) == {*plain.__all__, "Transport", "AsyncTransport", "classify"}
    replaced = {name for name in plain.__all__ if getattr(library, name) is not getattr(plain, name)}
    assert replaced - {"query"} == {*VERBS, "request", "stream", "Client", "AsyncClient"}
    for name in replaced:
        assert inspect.signature(getattr(library, name)) == inspect.signature(getattr(plain, name))
        assert pickle.loads(pickle.dumps(getattr(library, name))) is getattr(library, name)
    assert issubclass(library.Client, plain.Client) and issubclass(library.AsyncClient, plain.AsyncClient)


@pytest.mark.parametrize("verb", [*VERBS, "request", "stream"])
def test_the_functions_go_through_the_client(library, server, verb):
    server.on("/a", reply(401))
    options = {"url": f"{server.url}/a", "cookies": {"a": "b"}, "params": {"q": 1}, "verify": False, "timeout": 5}

    @tool
    def ask():
        if verb == "stream":
            with library.stream("GET", **options):
                return
        library.request("GET", **options) if verb == "request" else getattr(library, verb)(**options)

    assert ask().code == "unauthorized"
    assert [(seen.path, seen.headers["cookie"]) for seen in server.seen] == [("/a?q=1", "a=b")]


def test_responses_and_exceptions_are_the_librarys_own(web, server):
    server.on("/a", reply(200, [1], set_cookie="a=b"), reset)
    response = web.do(web.get())
    assert type(response) is original(web.httpx).Response
    assert (response.json(), web.client.cookies["a"]) == ([1], "b") and response.elapsed.total_seconds() >= 0
    with pytest.raises(original(web.httpx).TransportError) as caught:
        web.do(web.post())
    assert caught.value.request.method == "POST"


@pytest.mark.parametrize("way", ["argument", "environment", "mount"])
def test_requests_through_a_proxy_are_retried_and_witnessed(web, server, refusing, monkeypatch, way):
    server.on(refusing, reply(503), reply(401))
    if way == "environment":
        monkeypatch.setenv("HTTP_PROXY", server.url)
    mounts = {"http://": web.transport(proxy=server.url)} if way == "mount" else None
    web.connect(proxy=server.url if way == "argument" else None, mounts=mounts)
    assert outcome(web.reads(legacy(web, f"GET {refusing}", gives=[]))) == "unauthorized"
    assert [seen.path for seen in server.seen] == [refusing] * 2


def test_no_proxy_is_honoured(web, server, refusing, monkeypatch):
    server.on("/a", ROWS)
    monkeypatch.setenv("HTTP_PROXY", refusing)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    web.connect()
    assert web.do(web.get()).is_success


@pytest.fixture(scope="module")
def secure():
    authority, theirs = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    with serving(theirs) as server:
        server.on("/a", ROWS)
        yield server.url, authority


@pytest.mark.parametrize("is_trusted", [True, False])
def test_certificates_are_verified(web, secure, is_trusted):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if is_trusted:
        secure[1].configure_trust(context)
    web.connect(base_url=secure[0], verify=context)
    result = web.writes(legacy(web, "POST /a", gives=None))
    assert outcome(result) == "found" if is_trusted else "CERTIFICATE" in result.message and not result.maybe_applied


def test_limits_hold(web, server):
    server.on("/a", ROWS)
    web.connect(limits=web.httpx.Limits(max_connections=1), timeout=web.httpx.Timeout(5, pool=0.001))

    async def body():
        async with web.stream():
            await web.post()

    result = web.writes(body)
    assert "PoolTimeout" in result.message and not result.maybe_applied


def test_an_auth_flows_challenge_is_no_failure(web, server):
    server.on("/a", reply(401, www_authenticate='Digest realm="shop", nonce="1", qop="auth"'), reply(201))
    web.connect(auth=web.httpx.DigestAuth("manager", "secret"))
    assert outcome(web.writes(legacy(web, "POST /a", gives=None))) == "found"
    assert "Digest" in server.seen[1].headers["authorization"] and len(set(server.idempotency_keys()) - {None}) == 1


def test_hooks_and_history_see_each_hop_once(web, server):
    server.on("/a", reply(302, location="/b"))
    server.on("/b", reply(503), ROWS)
    events = []
    hooks = {
        "request": [web.either(lambda request: events.append(request.url.path))],
        "response": [web.either(lambda response: events.append((response.status_code, response.is_closed)))],
    }
    web.connect(event_hooks=hooks, follow_redirects=True)

    async def body():
        response = await web.get()
        return [hop.status_code for hop in response.history], response.elapsed.total_seconds() >= 0

    assert web.reads(body).value == ([302], True)
    assert events == ["/a", (302, False), "/b", (200, False)]


def test_a_hook_that_raises_for_status_keeps_the_reason(web, server):
    server.on("/a", reply(422, {"errorMessages": ["Already linked."]}))
    web.connect(event_hooks={"response": [web.either(lambda response: response.raise_for_status())]})
    result = web.writes(web.post)
    assert "Already linked." in result.message and not result.maybe_applied


@pytest.mark.parametrize("status", [200, 401, 503])
def test_a_stream_is_never_read_for_the_caller(web, server, status):
    server.on("/a", reply(status, {"ok": False, "error": "boom"}))
    responses = []

    async def body():
        async with web.stream() as response:
            responses.append(response)

    assert outcome(web.reads(body)) == {200: "empty", 401: "unauthorized", 503: "unavailable"}[status]
    assert [(r.is_stream_consumed, r.num_bytes_downloaded) for r in responses] == [(False, 0)]


@pytest.mark.parametrize("is_doubled", [False, True], ids=["plain-client", "our-client"])
def test_a_wrapped_transport_retries_once_over_and_is_witnessed(web, server, is_doubled):
    server.on("/a", reply(503, {"detail": "Back soon"}))
    server.on("/b", reply(422))
    wrapper = web.httpx.AsyncTransport if web.is_async else web.httpx.Transport
    transport = wrapper(web.transport(limits=web.httpx.Limits(max_connections=1)))
    web.httpx = web.httpx if is_doubled else original(web.httpx)
    web.connect(transport=transport)
    assert "Back soon" in web.reads(legacy(web, "GET /a", gives=items)).message
    assert outcome(web.writes(legacy(web, "POST /b", gives=None))) == "invalid_arguments"
    assert [key is None for key in server.idempotency_keys()] == [True, True, True, False]


def test_a_transport_of_the_other_library_is_named():
    with pytest.raises(TypeError, match=r"httpx2\.BaseTransport"):
        httpx2.Transport(httpx.MockTransport(print))


@pytest.mark.parametrize("library", [httpx])  # respx does not know httpx2.
def test_respx_sees_every_try(web, server):
    with respx.mock(base_url=server.url) as mock:
        route = mock.post("/a").mock(side_effect=[httpx.ConnectError, httpx.Response(201, json={"items": [1]})])
        assert web.writes(legacy(web, "POST /a", gives=items)).value == [1]
        assert route.call_count == 2 and route.calls.last.request.headers["idempotency-key"]
    assert server.seen == []


def test_httpx_may_be_an_alias_of_httpx2(server):
    server.on("/a", reply(401))
    program = f"""
import httpx2; httpx2.alias_httpx()
from toolsdk import tool
from toolsdk_adapters import httpx
print(tool(lambda: httpx.get("{server.url}/a").text, name="ask")().code)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "unauthorized\n"


def test_a_subclass_is_witnessed(library):
    class Shop(library.Client):
        def __init__(self):
            super().__init__(transport=library.MockTransport(lambda request: library.Response(401)))

    assert tool(lambda: Shop().get("http://shop.test").text, name="ask", effect=ReadOnly())().code == "unauthorized"


def test_the_manuals_session_for_requests_works(server, clock):
    page = {}
    exec(blocks(ROOT / "docs/guides/wrap-an-api.md", "python")[-1], page)
    server.on("/a", reply(503), reply(200, {"ok": False, "error": "invalid_auth"}), reply(422))
    with page["session"] as session:
        read = tool(lambda: items(session.get(f"{server.url}/a")), name="read", effect=ReadOnly())
        write = tool(
            lambda: session.post(f"{server.url}/a").text, name="write", effect=Reversible(undo=lambda call, value: None)
        )
        box = Toolbox([read, write], ledger=":memory:", clock=clock)
        with box.run("run"):
            assert [read().code, write().code] == ["unauthorized", "invalid_arguments"]
        box.close()
    assert [key is None for key in server.idempotency_keys()] == [True, True, False]
