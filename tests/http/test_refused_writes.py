"""The client sees its own requests and nothing else that a body does, so its word alone never runs the body again."""

import contextvars
import json

import pytest

from tests.http.server import reply, reset
from tests.support.calling import open_run
from tests.support.till import manager, only, outcome, yes
from toolsdk import Error, Irreversible, ReadOnly, Reversible, current_call, refusals, tool
from toolsdk_adapters import httpx
from toolsdk_adapters.requests import Session

DONE = reply(200, {"id": 1})


class Refunds:
    """A write that credits an account and then sends a notice."""

    def __init__(self, url):
        self.url, self.credits, self.keys = url, [], []

    def tool(self, errors=None, **effect):
        def refund(order: str, memo: str = "") -> str:
            self.credits.append(order)
            self.keys.append(current_call().key)
            httpx.post(self.url, json={"memo": memo}).raise_for_status()
            return "refunded"

        return tool(refund, effect=Irreversible(**effect), errors=errors or {})


@pytest.fixture
def refunds(server):
    return Refunds(f"{server.url}/a")


def test_a_throttled_request_is_sent_again_and_the_body_is_not(web, server):
    async def body():
        ran.append(1)
        return (await web.post()).raise_for_status().json()

    ran = []
    server.on("/a", reply(429), DONE)
    assert (web.writes(body).value, ran, len(server.seen)) == ({"id": 1}, [1], 2)
    assert len(set(server.idempotency_keys())) == 1


@pytest.mark.parametrize("key", [(), "order"], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize(("status", "code"), [(429, "rate_limited"), (404, "rejected"), (None, "unavailable")])
def test_the_model_gets_the_refusal_and_the_same_call_is_a_repeat(
    make_box, refunds, server, refusing, status, code, key
):
    server.on("/a", reply(status or 200))
    refunds.url = refunds.url if status else refusing
    box = make_box(refunds.tool(key=key), approve=yes)
    refusal = box.run("r").call("refund", {"order": "A"})
    assert (refusal.code, box.inbox.pending()) == (code, [])
    assert "A part may be done" in refusal.recovery.advice
    assert outcome(box.run("other" if key else "r").call("refund", {"order": "A"})) == "approval_required"
    assert (only(box.inbox.pending()).repeat, refunds.credits) == (True, ["A"])


def test_a_corrected_call_or_a_named_yes_runs(make_box, refunds, server):
    server.on("/a", reply(422), reply(422), DONE)
    run = make_box(refunds.tool(key="order"), approve=yes).run("r")
    assert [run.call("refund", {"order": "A", "memo": memo}).code for memo in "xy"] == ["invalid_arguments"] * 2
    run = make_box(refunds.tool(key="order"), approve=manager).run("r")
    assert outcome(run.call("refund", {"order": "A", "memo": "y"})) == "found"


@pytest.mark.parametrize("options", [{"errors": refusals}, {"idempotent": True}], ids=["vouched", "idempotent"])
def test_the_authors_word_lets_the_same_call_run_with_a_new_header(make_box, refunds, server, options):
    server.on("/a", reply(402), DONE)
    box = make_box(refunds.tool(key="order", **options), approve=yes)
    assert [outcome(box.run(day).call("refund", {"order": "A"})) for day in "12"] == ["rejected", "found"]
    assert len(set(server.idempotency_keys())) == 2
    # An idempotent body may have used its key for the credit, and only that key keeps the credit from recurring.
    assert len(set(refunds.keys)) == (2 if "errors" in options else 1)


def test_a_refusal_that_passes_keeps_the_header(make_box, refunds, server):
    server.on("/a", *[reply(429)] * 3, DONE)
    run = make_box(refunds.tool(errors=refusals), approve=yes).run("r")
    assert [outcome(run.call("refund", {"order": "A"})) for _ in range(2)] == ["rate_limited", "found"]
    assert len(set(server.idempotency_keys())) == 1


@pytest.mark.parametrize(("status", "keys"), [(402, 2), (422, 2), (401, 1)])
def test_a_second_card_gets_its_own_header_and_a_new_token_does_not(web, server, status, keys):
    async def body():
        await web.post(json={"card": "A"})
        return (await web.post(json={"card": "B"})).json()

    server.on("/a", reply(status), DONE)
    assert outcome(web.writes(body)) == "found"
    assert len(set(server.idempotency_keys())) == keys


@pytest.mark.parametrize("fault", [reset, reply(503)])
def test_a_get_in_a_write_is_not_sent_again(web, server, fault):
    async def body():
        return (await web.get()).raise_for_status().json()

    server.on("/a", fault, DONE)
    assert (web.writes(body).code, len(server.seen)) == ("outcome_unknown", 1)


def test_a_read_tool_inside_a_write_is_still_retried(server):
    look = tool(lambda: httpx.get(f"{server.url}/a").json(), name="look", effect=ReadOnly())
    save = tool(lambda: look().unwrap(), name="save", effect=Irreversible())
    server.on("/a", reply(503), DONE)
    assert open_run(look, save, approve=yes).call("save").value == {"id": 1}


@pytest.mark.parametrize(("errors", "undos"), [({}, 1), (refusals, 2)], ids=["unvouched", "vouched"])
def test_a_refused_undo_runs_again_only_on_the_authors_word(make_box, server, errors, undos):
    server.on("/a", reply(404), DONE)
    effect = Reversible(undo=lambda call, value: httpx.post(f"{server.url}/a").raise_for_status())
    run = make_box(tool(lambda: "held", name="hold", effect=effect, errors=errors)).run("r")
    run.call("hold")
    assert [len(run.rollback().undone) for _ in range(2)] == [0, undos - 1]
    assert len(server.seen) == undos


def test_a_request_is_not_sent_again_after_a_rollback(make_box, refunds, server, clock, monkeypatch):
    server.on("/a", reply(429), DONE)
    run = make_box(refunds.tool(), approve=yes).run("r")
    monkeypatch.setattr(clock, "sleep", lambda seconds: contextvars.Context().run(run.rollback))
    assert isinstance(run.call("refund", {"order": "A"}), Error)
    assert len(server.seen) == 1


def test_a_resumed_call_whose_request_never_left_waits_again_as_a_repeat(make_box, refunds, refusing):
    refunds.url = refusing
    box = make_box(refunds.tool())
    box.inbox.approve(box.run("r").call("refund", {"order": "A"}).recovery.inbox_id, by="finance")
    assert [outcome(result) for result in box.run("r").resume() + box.run("r").resume()] == ["unavailable"]
    assert (only(box.inbox.pending()).repeat, refunds.credits) == (True, ["A"])


def endless(handler):
    handler.send_response(400)
    handler.send_header("Connection", "close")
    handler.end_headers()
    handler.wfile.write(json.dumps({"error": "bad filter"}).encode())
    while True:
        handler.wfile.write(b" " * 65_536)


@pytest.mark.parametrize("hooked", [False, True])
def test_an_endless_error_body_is_cut(web, server, hooked):
    async def body():
        return (await web.get()).raise_for_status()

    server.on("/a", endless)
    web.connect(event_hooks={"response": [web.either(lambda response: response.raise_for_status())] * hooked})
    assert "bad filter" in web.reads(body).message


def test_an_endless_error_body_is_cut_by_the_session_too(server):
    server.on("/a", endless)
    with Session() as session:
        assert len(session.get(f"{server.url}/a").content) == 4_000_000
