"""What is sent again, how often, when, and under which key."""

import io
import threading
from contextlib import suppress

import pytest

from tests.http.server import cut, reply, reset, reset_before_the_body, slow
from toolsdk import DryRunnable, Error, Found, ReadOnly, Reversible

ROWS = reply(200, {"items": [1]})
FAULTS = {
    "reset-before-body": reset_before_the_body,
    "reset-after-body": reset,
    "cut-reply": cut(),
    "slow": slow,
    "503": reply(503),
}
faults = pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)


def sender(web, method, url="/a", **options):
    async def body():
        return (await web.request(method, url, **options)).raise_for_status().json()

    return body


def patience(fault):
    return {"timeout": None} if fault is not slow else {"timeout": (None, 0.1, None, None)}


def attempts(web):
    return [event.data for event in web.run.trace() if event.kind == "attempt"]


@faults
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_read_gets_over_a_passing_fault(web, server, fault, method):
    server.on("/a", fault, ROWS)
    assert web.reads(sender(web, method, **patience(fault))).value == {"items": [1]}
    assert server.idempotency_keys()[:2] == [None, None]


@pytest.mark.parametrize("limit", [1, 3, 5])
@pytest.mark.parametrize("style", ["raises", "returns", "swallows"])
def test_a_persistent_503_gets_call_attempts_requests_in_all(web, server, clock, limit, style):
    server.on("/a", reply(503))
    web.connect(limits=web.httpx.Limits(max_connections=1))

    async def body():
        response = await web.get()
        return response.raise_for_status() if style == "raises" else response if style == "returns" else []

    assert web.reads(body, {"call_attempts": limit, "wait": lambda state: state.attempt_number}).code == "unavailable"
    assert len(server.seen) == limit
    assert clock.sleeps == [note["wait"] for note in attempts(web)] == list(range(1, limit))


@faults
def test_a_post_that_may_have_arrived_is_never_sent_again(web, server, fault):
    server.on("/a", fault, ROWS)
    assert web.writes(sender(web, "POST", json={"n": 1}, **patience(fault))).code == "outcome_unknown"
    assert web.again().code == "outcome_unknown"
    server.on("/done", ROWS)
    web.do(web.get("/done"))
    assert [arrival.method for arrival in server.seen].count("POST") == 1


@faults
def test_an_idempotent_write_is_sent_again_under_one_key(web, server, fault):
    server.on("/a", fault, fault, fault, ROWS)
    assert web.writes(sender(web, "POST", json={"n": 1}, **patience(fault)), idempotent=True).maybe_applied
    assert isinstance(web.again(), Found)
    assert len(server.seen) >= 4 and len(set(server.idempotency_keys())) == 1 and None not in server.idempotency_keys()


def test_a_request_that_never_left_is_sent_again_and_is_known_not_applied(web, refusing):
    result = web.writes(sender(web, "POST", refusing))
    assert (result.code, result.maybe_applied, len(attempts(web))) == ("unavailable", False, 2)
    assert web.box.inbox.pending() == []


@pytest.mark.parametrize("status", [301, 302, 303])
def test_a_post_whose_redirect_cannot_be_followed_may_have_applied(web, server, refusing, status):
    server.on("/a", reply(status, location=refusing))
    assert web.writes(sender(web, "POST", follow_redirects=True)).code == "outcome_unknown"
    assert len(server.seen) == 1


@pytest.mark.parametrize(("after", "kind"), [([reply(429), ROWS], "found"), ([reply(503)], "outcome_unknown")])
def test_only_the_failed_hop_of_a_redirect_is_sent_again(web, server, after, kind):
    server.on("/a", reply(303, location="/b"))
    server.on("/b", *after)
    result = web.writes(sender(web, "POST", follow_redirects=True))
    assert getattr(result, "code", result.kind) == kind and not getattr(result, "partial", False)
    assert [arrival.method for arrival in server.seen] == ["POST"] + ["GET"] * len(after)


def test_a_post_refused_after_a_307_is_known_not_applied(web, server):
    server.on("/a", reply(307, location="/b"))
    server.on("/b", reply(422))
    result = web.writes(sender(web, "POST", json=[1], follow_redirects=True))
    assert (result.code, result.maybe_applied) == ("invalid_arguments", False)


def test_a_body_that_cannot_be_replayed_is_never_resent(web, server):
    server.on("/a", reply(503), ROWS)

    async def chunks():
        yield b"all of it"

    async def body():
        return await web.request("GET", content=chunks() if web.is_async else iter([b"all of it"]))

    assert web.call(body).code == "unavailable"
    assert [arrival.body for arrival in server.seen] == [b"all of it"]


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize(("file", "count"), [(io.BytesIO, 2), (Pipe, 1)])
def test_a_form_is_resent_only_if_its_files_rewind(web, server, file, count):
    server.on("/a", reply(503), ROWS)
    web.call(sender(web, "GET", files={"f": file(b"all of it")}, data={"n": "1"}))
    assert [b"all of it" in arrival.body for arrival in server.seen] == [True] * count


@pytest.mark.parametrize(
    ("first", "waits"),
    [
        (reply(429, retry_after=7), [7]),
        (reply(503, retry_after=2.5), [2.5]),
        (cut(503, retry_after=7), [7]),
        (reply(503, date="Mon, 01 Jan 2024 00:00:00 GMT", retry_after="soon"), [1]),
        (reply(503, retry_after=-5), [1]),
        (reply(503, retry_after=31), []),
        (reply(503, retry_after="9" * 400), []),
        (reply(503, retry_after="Fri, 01 Jan 2100 00:00:00 GMT"), []),
        (reply(429, {"error": {"code": "insufficient_quota"}}), []),
        (reply(200, {"ok": False, "error": "ratelimited"}, retry_after=7), [7]),
        (reply(401), []),
    ],
)
def test_no_retry_comes_early_or_in_vain(web, server, clock, first, waits):
    server.on("/a", first, ROWS)
    result = web.reads(sender(web, "GET"), {"wait": lambda state: 1})
    assert (clock.sleeps, len(server.seen), isinstance(result, Found)) == (waits, len(waits) + 1, bool(waits))


def test_a_wait_is_not_spent_inside_the_tools_timeout(web, server, clock):
    server.on("/a", reply(429, retry_after=25), ROWS)
    runs = []

    async def body():
        runs.append(1)
        return await web.get()

    assert isinstance(web.reads(body, timeout=20), Found)
    assert (len(runs), clock.sleeps) == (2, [25])


def test_the_policy_can_move_a_code_off_the_first_tier(web, server):
    server.on("/a", reply(503), ROWS)
    assert web.reads(sender(web, "GET"), {"tiers": {"unavailable": "replan"}}).code == "unavailable"


@pytest.mark.parametrize(("method", "count"), [("GET", 2), ("POST", 1), ("PUT", 1), ("DELETE", 1)])
def test_outside_a_tool_only_safe_requests_are_resent_and_none_has_a_key(web, server, method, count):
    server.on("/a", reply(503), ROWS)
    web.do(web.request(method))
    assert server.idempotency_keys() == [None] * count


def test_concurrent_requests_share_the_attempts(web, server):
    server.on("/a", reply(503))

    async def body():
        await web.gather(*(web.get(f"/a?n={n}") for n in range(6)))

    assert web.reads(body).code == "unavailable"
    assert len(server.seen) == 6 + 2


@pytest.mark.parametrize("inner_effect", [ReadOnly(), None])
def test_nested_tools_do_not_multiply_attempts_or_hide_a_failure(web, server, inner_effect):
    server.on("/a", reply(503))
    inner = web.tool(sender(web, "GET"), "inner", effect=inner_effect)

    async def body():
        return getattr(await web.settled(inner()), "value", [])

    assert web.reads(body).code == "unavailable"
    assert len(server.seen) == 3


def test_keys_differ_by_request_and_repeat_over_attempts_whatever_the_body(web, server):
    server.on("/a", ROWS)
    server.on("/b", reply(200, {"ok": False, "error": "ratelimited"}), ROWS)

    async def body():
        for path in ("/a", "/a", "/b"):
            response = await web.post(f"{path}?at={len(server.seen)}", json={"at": len(server.seen)})
        return response

    assert isinstance(web.writes(body, idempotent=True), Found)
    keys = server.idempotency_keys()
    assert keys[:3] == keys[3:] and len(set(keys)) == 3
    web.again()
    assert len(set(server.idempotency_keys())) == 6


def test_a_key_is_kept_after_a_failure_and_not_shared_with_a_request_in_flight(web, server):
    both, third = threading.Barrier(2), threading.Event()
    server.on("/a?first", lambda handler: (both.wait(), reply(400)(handler)))
    server.on("/a?second", lambda handler: (both.wait(), third.wait(), ROWS(handler)))
    server.on("/a?third", lambda handler: (third.set(), ROWS(handler)))

    async def twice():
        await web.post("/a?first")
        await web.post("/a?third")

    async def body():
        await web.gather(twice(), web.post("/a?second"))

    web.writes(body)
    keys = {arrival.path[3:]: arrival.headers["idempotency-key"] for arrival in server.seen}
    assert keys["first"] == keys["third"] != keys["second"]


@pytest.mark.parametrize(("idempotent", "count"), [(False, 1), (True, 2)])
def test_the_callers_key_wins_and_does_not_make_a_write_idempotent(web, server, idempotent, count):
    server.on("/a", reply(503), ROWS)
    web.writes(sender(web, "POST", headers={"IDEMPOTENCY-KEY": "mine"}), idempotent=idempotent)
    assert server.idempotency_keys() == ["mine"] * count


def test_a_request_that_is_built_once_gets_a_new_key_for_each_effect(web, server):
    server.on("/a", ROWS)
    request = web.client.build_request("POST", "/a", json=[1])

    async def body():
        return await web.settled(web.client.send(request))

    web.writes(body)
    web.again()
    assert len(set(server.idempotency_keys())) == 2 and [arrival.body for arrival in server.seen] == [b"[1]"] * 2


def test_in_a_write_a_nested_read_only_reads_and_a_nested_undeclared_tool_writes(web, server):
    server.on("/search", reply(503), ROWS)
    server.on("/a", reply(422))
    server.on("/b", ROWS)
    look = web.tool(sender(web, "POST", "/search"), "look", effect=ReadOnly())
    helper = web.tool(sender(web, "POST", "/b"), "helper")

    def after(inner):
        async def body():
            await web.settled(inner())
            return await web.post()

        return web.writes(body)

    assert after(look).maybe_applied is False
    assert after(helper).code == "outcome_unknown"
    assert [key is not None for key in server.idempotency_keys()] == [False, False, True, True, True]


def test_an_undo_has_its_own_key_and_is_not_resent(web, server):
    server.on("/a", ROWS, reply(503))

    async def undo(call, value):
        await web.post()

    web.writes(sender(web, "POST"), undo=web.native(undo), idempotent=True)
    report = web.do(web.run.arollback()) if web.is_async else web.run.rollback()
    assert (len(report.failed), len(server.seen), len(set(server.idempotency_keys()))) == (1, 2, 2)


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize("place", ["read", "swallowed", "nested", "preview"])
def test_a_read_may_not_send_what_changes_things(web, server, method, place):
    send = sender(web, method)
    inner = web.tool(send, "inner")

    async def swallow():
        with suppress(Exception):
            await send()

    async def nested():
        return await web.settled(inner())

    async def preview(call):
        return await send()

    if place == "preview":
        result = web.call(send, effect=DryRunnable(preview=web.native(preview)))
    else:
        result = web.reads({"read": send, "swallowed": swallow, "nested": nested}[place])
    assert isinstance(result, Error) and result.code == "denied" and method in result.message
    assert server.seen == []


def test_an_approval_hook_is_no_part_of_the_write(web, server):
    server.on("/chat", ROWS)
    server.on("/a", reply(422))

    async def approve(item):
        return (await web.request("PUT", "/chat")).is_success

    effect = DryRunnable(preview=lambda call: "a preview")
    assert web.call(sender(web, "POST"), {"approve": web.native(approve)}, effect=effect).maybe_applied is False
    assert server.idempotency_keys()[0] is None


def test_a_write_inside_an_undeclared_tool_keeps_its_key(web, server):
    server.on("/a", reply(503), ROWS)
    inner = web.tool(sender(web, "POST"), "inner", effect=Reversible(undo=lambda call, value: None, idempotent=True))

    async def body():
        return await web.settled(inner())

    assert isinstance(web.call(body), Found)
    assert len(server.seen) == 2 and len(set(server.idempotency_keys()) - {None}) == 1
