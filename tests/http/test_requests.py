"""The session for requests keeps the promises of the httpx client."""

import pickle
from contextlib import suppress

import pytest
import requests
from urllib3.util import Retry

from tests.clients.conftest import no_telemetry, stripe_at  # noqa: F401
from tests.http.server import cut, reply, reset
from tests.support.calling import WRITE, open_run
from toolsdk import Found, ReadOnly, Reversible, tool
from toolsdk_adapters.requests import Session

ROWS = reply(200, {"items": [1]})


@pytest.fixture
def session():
    with Session() as session:
        yield session


def call(body, effect=ReadOnly()):  # noqa: B008
    return open_run(tool(body, name="it", effect=effect)).call("it")


def ignoring_failures(send):
    def body():
        with suppress(requests.RequestException):
            send()

    return body


@pytest.mark.parametrize("fault", [reply(503), reset, cut()], ids=["503", "reset", "cut"])
def test_a_read_is_resent_and_a_write_is_not(server, session, fault):
    server.on("/a", fault, ROWS)
    server.on("/b", fault, ROWS)
    assert call(lambda: session.get(f"{server.url}/a").json()) == Found({"items": [1]})
    assert call(ignoring_failures(lambda: session.post(f"{server.url}/b")), WRITE).code == "outcome_unknown"
    assert [arrival.path for arrival in server.seen] == ["/a", "/a", "/b"]


def test_a_failure_that_the_tool_swallows_is_seen(server, session):
    server.on("/a", reply(401, {"detail": "The key has expired"}))
    assert call(lambda: session.get(f"{server.url}/a").json().get("items", [])).code == "unauthorized"


def test_an_idempotent_write_is_resent_with_one_key(server, session):
    server.on("/a", reset, ROWS)
    effect = Reversible(undo=lambda call, value: None, idempotent=True)
    assert call(lambda: session.post(f"{server.url}/a", json={"n": 1}).json(), effect).kind == "found"
    first, second = server.idempotency_keys()
    assert first == second is not None and {arrival.body for arrival in server.seen} == {b'{"n": 1}'}


def test_a_body_that_is_spent_is_not_resent(server, session):
    server.on("/a", reply(503))
    session.get(f"{server.url}/a", data=iter([b"once"]))
    assert len(server.seen) == 1


def test_a_connection_that_never_opened_did_nothing(session, refusing):
    result = call(lambda: session.post(refusing), WRITE)
    assert (result.code, result.maybe_applied) == ("unavailable", False)


def test_a_proxy_that_hangs_up_may_have_delivered_the_request(server, session, refusing):
    server.on("http://shop.test/a", lambda handler: setattr(handler, "close_connection", True))
    results = [
        call(lambda: session.post("http://shop.test/a", proxies={"http": proxy}), WRITE)  # noqa: B023
        for proxy in (server.url, refusing.removesuffix("/a"))
    ]
    assert ([result.code for result in results], len(server.seen)) == (["outcome_unknown", "unavailable"], 1)


def test_a_read_may_not_delete(server, session):
    assert (call(lambda: session.delete(f"{server.url}/a")).code, server.seen) == ("denied", [])


@pytest.mark.parametrize(("status", "kind"), [(303, "found"), (301, "error")])
def test_a_failure_after_a_redirect_never_repeats_the_post(server, session, status, kind):
    server.on("/a", reply(status, location="/b"))
    server.on("/b", reply(429), ROWS)
    assert call(lambda: session.post(f"{server.url}/a").json(), WRITE).kind == kind
    assert [arrival.method for arrival in server.seen] == ["POST", "GET", "GET"]


def test_a_refusal_after_a_mounted_adapters_own_retry_proves_nothing(server, session):
    server.on("/a", reset, reply(422))
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=Retry(total=1, allowed_methods=None)))
    assert session.get_adapter(server.url).max_retries.total == 1
    assert call(lambda: session.post(f"{server.url}/a").raise_for_status(), WRITE).code == "outcome_unknown"


def test_a_stream_is_not_read_early_and_a_break_in_it_is_seen(server, session):
    server.on("/a", ROWS, cut())
    response = session.get(f"{server.url}/a", stream=True)
    assert response.raw.tell() == 0 and response.json() == {"items": [1]}
    assert pickle.loads(pickle.dumps(response)).json() == {"items": [1]}
    assert (
        call(ignoring_failures(lambda: list(session.get(f"{server.url}/a", stream=True).iter_lines()))).code
        == "unavailable"
    )


def test_an_sdk_can_be_given_one(server, session):
    import stripe

    server.on("/v1/charges", reply(402, {"error": {"message": "Your card was declined", "type": "card_error"}}))
    client = stripe_at(server.url, http_client=stripe.RequestsClient(session=session))

    def pay():
        with suppress(stripe.StripeError):
            client.charges.create({"amount": 1})
        return "Paid"

    result = call(pay, WRITE)
    assert result.kind == "error" and "declined" in result.message
