"""Bodies that were written without toolsdk in mind, and the results that they get."""

import asyncio
import gc
import json
import weakref
from contextlib import suppress

import pytest

from tests.http.server import cut, reply, reset
from toolsdk import DryRunnable, Empty, Error, Found, ReadOnly, Reversible, Toolbox, sniff, tool

ROWS, NONE = reply(200, {"items": [1]}), reply(200, {"items": []})
DOWN = {"detail": "The database is down"}


def outcome(result):
    if isinstance(result, Error):
        return result.code
    return (
        "partial" if getattr(result, "partial", False) else result.kind + "?" * (not getattr(result, "conclusive", 1))
    )


def legacy(web, *requests, gives):
    """Sends each "METHOD /path", ignoring failures, and gives a value or what a function makes of the last response."""

    async def body(*_):
        response = None
        for request in requests:
            with suppress(web.httpx.HTTPError):
                response = await web.request(*request.split(), follow_redirects=True)
        return gives(response) if callable(gives) else gives

    return body


def items(response):
    return response.json().get("items", [])


def fail(error):
    def gives(response):
        raise error

    return gives


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (reply(401, DOWN), "unauthorized"),
        (reply(422, DOWN), "invalid_arguments"),
        (reply(500, DOWN), "unavailable"),
        (reply(502, b"<html>Bad gateway</html>"), "unavailable"),
        (reply(200, {"ok": False, "error": "invalid_auth"}), "unauthorized"),
        (reply(200, b"<html><title>Sign in</title></html>"), "unauthorized"),
        (reply(200, b'{"items": [{"id": 1'), "invalid_output"),
        (reset, "unavailable"),
        (cut(), "unavailable"),
        (reply(404, {}), "empty?"),
        (reply(200, {"items": [], "timed_out": True}), "empty?"),
        (reply(200, {"items": [1], "incomplete_results": True}), "partial"),
        (reply(200, {"items": [1]}, link='</a?page=2>; rel="next"'), "partial"),
        (NONE, "empty"),
        (ROWS, "found"),
    ],
)
def test_a_search_that_never_looks_at_the_status(web, server, answer, expected):
    server.on("/a", answer)
    assert outcome(web.reads(legacy(web, "GET /a", gives=items))) == expected


@pytest.mark.parametrize(
    ("gives", "expected"),
    [
        *[(nothing, "unauthorized") for nothing in ([], None, "", {}, "[]", "No results found.", Empty("none"))],
        ({"items": [], "count": 0}, "unauthorized"),
        ({"success": True, "status": "ok", "results": []}, "unauthorized"),
        ({"error": "It went wrong"}, "unauthorized"),
        ({"status": "error", "message": "It went wrong"}, "unauthorized"),
        ("The request failed with status 401", "unauthorized"),
        ("Room 401 is free, says the cache", "found"),
        (lambda response: response.json(), "unauthorized"),
        (lambda response: response.text, "unauthorized"),
        (lambda response: response.json()["items"], "unauthorized"),
        (lambda response: (item for item in items(response)), "unauthorized"),
        (["from the cache"], "found"),
        (lambda response: {"status": "success", "data": response.json()}, "unauthorized"),
        (lambda response: {"ok": True, "code": response.status_code, "slots": "unknown"}, "unauthorized"),
        ("Could not reach the shop", "unauthorized"),
        ({"status": 401, "errors": []}, "found"),
        (False, "found"),
        (Found([]), "found"),
        (Empty("I could not tell", conclusive=False), "empty?"),
        (Error("denied", "Not for you"), "denied"),
    ],
)
def test_what_a_read_makes_of_a_failure(web, server, gives, expected):
    server.on("/a", reply(401, DOWN))
    assert outcome(web.reads(legacy(web, "GET /a", gives=gives))) == expected


@pytest.mark.parametrize(
    ("paths", "gives", "expected"),
    [
        ("/down /rows", items, "found"),
        ("/missing /rows", items, "found"),
        ("/rows /missing", [1], "found"),
        ("/rows /down", [1], "partial"),
        ("/rows /down /none", [1], "partial"),
        ("/items/1 /items/2", [1], "partial"),
        ("/missing", {"items": []}, "empty?"),
        ("/missing", "No results found", "empty?"),
        ("/down /none", items, "unauthorized"),
        ("/none /down", items, "unauthorized"),
        ("/flaky /rows /flaky", items, "empty"),
        ("/missing", None, "empty?"),
        ("/missing", Empty("no such user"), "empty"),
        ("/moved", items, "empty"),
        ("/list", [], "empty?"),
        ("/list", Empty("none match"), "empty?"),
        ("/list /list?page=2", [1, 2], "found"),
        ("/list /list?page=2", [], "empty"),
        ("/list /list?page=3", [1], "found"),
        ("/list /rows", [1], "partial"),
        ("/list?q=a /list?q=b", [1, 2], "partial"),
        ("/linked /rows?page=2", [1, 1], "found"),
        ("/counted /counted?page=2", [1, 2], "found"),
        ("/counted", [1], "partial"),
        ("/cut /cut?page=2", [1, 2], "partial"),
    ],
)
def test_a_read_of_several_requests(web, server, paths, gives, expected):
    server.on("/rows", ROWS)
    server.on("/none", NONE)
    server.on("/down", reply(401))
    server.on("/missing", reply(404))
    server.on("/items/1", reply(400))
    server.on("/items/2", ROWS)
    server.on("/flaky", reply(401), NONE)
    server.on("/moved", reply(302, location="/none"))
    server.on("/list", reply(200, {"items": [1], "has_more": True}))
    server.on("/list?page=2", reply(200, {"items": [2], "has_more": False}))
    server.on("/list?page=3", NONE)
    server.on("/list?q=b", ROWS)
    server.on("/linked", reply(200, [1], link='</rows?page=2>; rel="next"'))
    server.on("/counted", reply(200, {"items": [1], "total_count": 2}))
    server.on("/cut", reply(200, {"items": [1], "incomplete_results": True, "has_more": True}), ROWS)
    assert outcome(web.reads(legacy(web, *(f"GET {path}" for path in paths.split()), gives=gives))) == expected


def test_a_read_that_never_returns_anything_is_not_empty(web, server):
    server.on("/a", reply(200), reply(401))

    def ping() -> None:
        web.do(web.get())

    async def aping() -> None:
        await web.get()

    web.open(tool(aping if web.is_async else ping, name="it", effect=ReadOnly()))
    assert [outcome(web.again()), outcome(web.again())] == ["found", "unauthorized"]


def test_one_search_does_not_make_good_another_at_the_same_address(web, server):
    server.on("/a", reply(400), NONE)

    async def body():
        return [item for word in ("tea", "milk") if (r := await web.post(json=word)).is_success for item in items(r)]

    assert outcome(web.reads(body)) == "invalid_arguments"


@pytest.mark.parametrize(
    ("requests", "gives", "expected"),
    [
        ("POST /ok", None, "found"),
        ("POST /none", items, "found"),
        ("POST /422", None, "invalid_arguments"),
        ("POST /422", False, "invalid_arguments"),
        ("POST /422", {"id": None}, "invalid_arguments"),
        ("POST /422", {"status": "error", "message": "It did not work"}, "invalid_arguments"),
        ("POST /422", lambda response: response, "invalid_arguments"),
        ("POST /422", lambda response: response.json(), "invalid_arguments"),
        ("POST /422", lambda response: f"Could not book: {response.text}", "invalid_arguments"),
        ("POST /422", lambda response: response.raise_for_status(), "invalid_arguments"),
        ("POST /422", Empty("nothing to do"), "empty"),
        ("POST /422", lambda response: Error("rejected", response.text, maybe_applied=True), "outcome_unknown"),
        ("GET /ok,POST /422", None, "invalid_arguments"),
        ("POST /422", fail(OSError("The disk is full")), "outcome_unknown"),
        ("POST /422,GET /500", lambda response: response.raise_for_status(), "outcome_unknown"),
        ("POST /ok,POST /422", lambda response: response.raise_for_status(), "outcome_unknown"),
        ("POST /ok,POST /422", None, "outcome_unknown"),
        ("POST /500,POST /422", None, "outcome_unknown"),
        ("GET /422", lambda response: response.raise_for_status(), "outcome_unknown"),
        ("POST /409", None, "outcome_unknown"),
        ("POST /500", None, "outcome_unknown"),
        ("POST /500", lambda response: response.json(), "outcome_unknown"),
        ("POST /500", Empty("nothing to do"), "outcome_unknown"),
        ("POST /reset", None, "outcome_unknown"),
        ("POST /inside", None, "outcome_unknown"),
        ("POST /to-sign-in", None, "outcome_unknown"),
        ("POST /to-ok", None, "found"),
        ("POST /500", "Booked", "outcome_unknown"),
        ("POST /422", "Booked", "outcome_unknown"),
        ("POST /422", Found("Booked"), "partial"),
        ("POST /422,POST /ok", "Booked", "outcome_unknown"),
        ("POST /422,GET /ok", "Booked", "outcome_unknown"),
        ("POST /422,GET /ok", items, "outcome_unknown"),
        ("POST /409,GET /ok", "Booked", "outcome_unknown"),
        ("POST /404", "Booked", "outcome_unknown"),
        ("POST /402,POST /ok", items, "outcome_unknown"),
        ("POST /ok,POST /402", "Booked", "outcome_unknown"),
        ("POST /token,POST /422", "Booked", "outcome_unknown"),
        ("POST /ok,POST /500", "Booked", "partial"),
        ("POST /422,POST /ok", items, "partial"),
        ("POST /second-try,POST /second-try?card=b", "Booked", "found"),
        ("POST /ok,POST /ok?fail,POST /ok", "Booked", "partial"),
        ("POST /seats/1,POST /seats/2", "Booked", "partial"),
        ("POST /moved", "Booked", "outcome_unknown"),
        ("POST /moved", items, "outcome_unknown"),
        ("POST /batch", None, "partial"),
        ("POST /500,POST /ok", None, "outcome_unknown"),
        ("POST /409,GET /ok", items, "found"),
        ("POST /ok,GET /500", None, "found"),
        ("GET /404,POST /ok", None, "found"),
        ("GET /500", None, "outcome_unknown"),
        ("GET /500,GET /ok", None, "found"),
        ("DELETE /404", "It was gone already", "found"),
        ("DELETE /404", Found(None), "found"),
    ],
)
def test_what_a_write_makes_of_its_requests(web, server, requests, gives, expected):
    for status in (402, 404, 409, 422, 500):
        server.on(f"/{status}", reply(status, {"detail": "That did not work"}))
    server.on("/ok", ROWS)
    server.on("/none", NONE)
    server.on("/reset", reset)
    server.on("/inside", reply(200, {"ok": False, "error": "sold_out"}))
    server.on("/batch", reply(200, [{"ok": True, "error": None}, {"ok": False, "error": "bad"}]))
    server.on("/token", reply(200, {"access_token": "t"}))
    server.on("/second-try", reply(402), ROWS)
    server.on("/ok?fail", reply(422))
    server.on("/seats/1", reply(422))
    server.on("/seats/2", ROWS)
    server.on("/moved", reply(301, location="/ok"))
    server.on("/to-ok", reply(303, location="/ok"))
    server.on("/to-sign-in", reply(302, location="/login"))
    server.on("/login", reply(200, b"<html><title>Sign in</title></html>"))
    result = web.writes(legacy(web, *requests.split(","), gives=gives))
    assert outcome(result) == expected
    assert len(web.box.inbox.pending()) == (expected == "outcome_unknown")
    assert sum(arrival.method != "GET" for arrival in server.seen) == requests.count("POST") + requests.count("DELETE")


def test_a_refusal_that_the_tool_wraps_in_its_own_exception_is_still_a_refusal(web, server):
    server.on("/a", reply(429, retry_after=3), ROWS)

    async def body():
        try:
            return (await web.post()).raise_for_status().json()
        except web.httpx.HTTPError as error:
            raise RuntimeError("No booking") from error

    assert outcome(web.writes(body)) == "found"
    assert web.clock.sleeps == [3] and len(set(server.idempotency_keys())) == 1


def test_a_refusal_proves_nothing_while_another_request_is_in_flight(library, clock):
    async def answer(request):
        if request.url.path == "/slow":
            await asyncio.Event().wait()
        return library.Response(422)

    async def book():
        client = library.AsyncClient(transport=library.MockTransport(answer), base_url="http://shop.test")

        async def post(path):
            (await client.post(path)).raise_for_status()

        await asyncio.gather(post("/slow"), post("/refused"))

    box = Toolbox([tool(book, effect=Reversible(undo=lambda call, value: None))], ledger=":memory:", clock=clock)
    assert asyncio.run(box.run("run").acall("book", {})).code == "outcome_unknown"
    box.close()


def test_a_request_that_the_tool_cancels_is_a_failure_and_is_not_resent(library):
    seen = []

    async def answer(request):
        seen.append(request)
        await asyncio.Event().wait()

    @tool(empty="there are none")
    async def search():
        with suppress(TimeoutError):
            await asyncio.wait_for(
                library.AsyncClient(transport=library.MockTransport(answer)).get("http://a.test"), 0.01
            )
        return []

    assert (asyncio.run(search()).code, len(seen)) == ("timeout", 1)


@pytest.mark.parametrize(("status", "expected"), [(200, "rejected"), (500, "outcome_unknown")])
def test_a_classify_that_builds_on_sniff_vouches_for_a_failure_inside_a_success_only(web, server, status, expected):
    def vouching(raw):
        return sniff(raw).model_copy(update={"maybe_applied": False})

    server.on("/a", reply(status, {"ok": False, "error": "sold_out"}))
    body = legacy(web, "POST /a", gives=lambda response: response.json())
    assert outcome(web.call(body, effect=Reversible(undo=lambda call, value: None), classify=vouching)) == expected


def test_a_declared_exception_keeps_its_meaning(web, server):
    server.on("/a", reply(401))
    assert outcome(web.reads(legacy(web, "GET /a", gives=fail(KeyError())), errors={KeyError: "denied"})) == "denied"


@pytest.mark.parametrize(("requests", "applied"), [("POST /b", False), ("POST /a,POST /b", True)])
def test_an_undeclared_tool_is_witnessed_and_runs_once(web, server, requests, applied):
    server.on("/a", ROWS)
    server.on("/b", reply(429))
    result = web.call(legacy(web, *requests.split(","), gives=None))
    assert (result.code, result.maybe_applied, len(server.seen)) == ("rate_limited", applied, 3 + applied)


@pytest.mark.parametrize(
    ("check", "verdict", "expected"),
    [
        (NONE, Empty("no such booking"), "invalid_output"),
        (reply(404), Empty("no such booking"), "invalid_output"),
        (reply(500, DOWN), Empty("no such booking"), "outcome_unknown"),
        (reply(401, DOWN), Empty("no such booking"), "outcome_unknown"),
        (reply(200, {"items": [1], "has_more": True}), Empty("no such booking"), "outcome_unknown"),
        (reply(500, DOWN), Found(DOWN), "outcome_unknown"),
        (reply(404, {"detail": "Not found"}), Found({"detail": "Not found"}), "outcome_unknown"),
        (ROWS, Found(1), "found"),
    ],
)
def test_verify_is_believed_only_if_its_own_request_worked(web, server, check, verdict, expected):
    server.on("/a", reply(200, b'{"id": "bo'))
    server.on("/check", check)
    verify = web.native(legacy(web, "GET /check", gives=verdict))
    assert outcome(web.writes(legacy(web, "POST /a", gives=None), verify=verify, settle=0)) == expected


def test_nobody_is_asked_to_approve_a_failed_preview(web, server):
    server.on("/quote", reply(422, DOWN))
    preview = web.native(legacy(web, "POST /quote", gives=lambda response: response.json()))
    result = web.call(legacy(web, "POST /a", gives=None), effect=DryRunnable(preview=preview))
    assert (outcome(result), web.box.inbox.pending(), server.idempotency_keys()) == ("invalid_arguments", [], [None])


def test_a_stream_that_breaks_off_is_a_failure(web, server):
    server.on("/a", cut())

    async def body():
        with suppress(web.httpx.HTTPError):
            async with web.stream() as response:
                await web.read(response)

    assert outcome(web.reads(body)) == "unavailable"


def test_the_trace_names_the_rule_and_no_secret(web, server):
    server.on("/a", reset, reply(200, {"items": [], "timed_out": True}))
    web.reads(legacy(web, "GET /a?api_key=hunter2222", gives=items))
    trace = json.dumps([event.data for event in web.run.trace()])
    assert '"cut-short"' in trace and "/a?api_key=" in trace and "hunter2222" not in trace


@pytest.mark.parametrize(("size", "most"), [(10, 35), (1_000_000, 6)])
def test_a_long_tool_holds_few_responses_and_forgets_no_failure(library, size, most):
    def answer(request):
        status = 401 if request.url.path == "/0" else 200
        return library.Response(status, content=b"x" * size)

    client, alive = library.Client(transport=library.MockTransport(answer)), weakref.WeakSet()

    @tool(effect=ReadOnly(), empty="there are none")
    def crawl():
        alive.update(client.get(f"http://shop.test/{n}") for n in range(most * 3))
        gc.collect()
        assert len(alive) <= most
        return []

    assert outcome(crawl()) == "unauthorized"


def test_a_failure_outlasts_any_number_of_expected_404s(library):
    client = library.Client(transport=library.MockTransport(lambda r: library.Response(int(r.url.path[1:]))))

    @tool(effect=ReadOnly())
    def search():
        for n in range(200):
            client.get(f"http://shop.test/{404 if n else 401}?n={n}")
        return Empty("there are none")

    assert outcome(search()) == "unauthorized"


def test_many_concurrent_requests_hide_no_failure_inside_a_200(web, server):
    server.on("/a", NONE)
    server.on("/a?n=0", reply(200, {"ok": False, "error": "invalid_auth"}))
    web.connect(event_hooks={"response": [web.either(lambda response: None)]})

    async def body():
        return [item for r in await web.gather(*(web.get(f"/a?n={n}") for n in range(50))) for item in items(r)]

    assert outcome(web.reads(body)) == "unauthorized"


def test_a_count_of_nothing_says_that_its_request_failed(web, server):
    server.on("/a", reply(401, DOWN))
    assert "401" in web.reads(legacy(web, "GET /a", gives=lambda response: len(items(response)))).note


@pytest.mark.parametrize("by", ["sniff", "errors"])
def test_no_declaration_vouches_for_a_request_that_worked(web, server, by):
    server.on("/charge", reply(200, {"id": 1}))
    server.on("/notify", reply(200, {"ok": False, "error": "ratelimited"}) if by == "sniff" else reply(429))
    body = legacy(web, "POST /charge", "POST /notify", gives=lambda response: response.raise_for_status().json())
    options = {"classify": sniff} if by == "sniff" else {"errors": {web.httpx.HTTPStatusError: "rate_limited"}}
    assert web.call(body, effect=Reversible(undo=lambda call, value: None), **options).code == "outcome_unknown"
    assert [arrival.path for arrival in server.seen].count("/charge") == 1


@pytest.mark.parametrize("headers", [{"X-Api-Key": "Zq81xW7vKp\n"}, {"Authorization": "Bearer Zq81xW7vKp"}])
@pytest.mark.parametrize("raises", [True, False])
def test_a_header_that_a_failure_quotes_is_masked(web, server, caplog, headers, raises):
    server.on("/a", reply(401, {"detail": "No such key as Zq81xW7vKp"}))

    async def body():
        response = await web.get(headers=headers)
        return response.raise_for_status() if raises else items(response)

    assert isinstance(web.reads(body), Error)
    assert "Zq81xW7vKp" not in f"{web.run.trace()} {web.box.inbox.pending()} {caplog.text}"
