"""Replies whose meaning a standard sets."""

import json

import httpx
import pytest

from tests.replies.test_conventions import read
from toolsdk import Found
from toolsdk.extend import classify

FAILURE = json.dumps({"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "No such account"}})


def multi_status(*parts, method="DELETE"):
    responses = "".join(f"<d:response><d:href>/a</d:href>{part}</d:response>" for part in parts)
    return read(f'<?xml version="1.0"?><d:multistatus xmlns:d="DAV:">{responses}</d:multistatus>', 207, method)


def status(number):
    return f"<d:status>HTTP/1.1 {number} Words</d:status>"


def of_property(number):
    return f"<d:propstat><d:prop><d:displayname/></d:prop>{status(number)}</d:propstat>"


def test_a_207_goes_by_the_statuses_inside_it():
    assert multi_status(status(423)).code == "rejected"
    assert multi_status(of_property(403), method="PROPPATCH").code == "unauthorized"
    assert multi_status(status(204), status(423)).partial
    assert read({"results": [{"id": 1, "status": 201}, {"id": 2, "status": 409}]}, 207, "POST").partial
    for whole in (multi_status(status(204)), multi_status(of_property(200) + of_property(404), method="PROPFIND")):
        assert isinstance(whole, Found) and not whole.partial


@pytest.mark.parametrize(
    ("redirect", "target", "kind"),
    [
        (301, "/new", "error"),
        (302, "/orders/", "error"),
        (302, "/orders/7", "found"),
        (303, "/orders/", "found"),
        (308, "/new", "found"),
    ],
)
def test_a_post_that_became_a_get_on_its_way_was_not_carried_out(redirect, target, kind):
    def shop(request):
        is_first = request.url.path == "/orders"
        return (
            httpx.Response(redirect, headers={"location": target}) if is_first else httpx.Response(200, json={"id": 7})
        )

    client = httpx.Client(transport=httpx.MockTransport(shop), base_url="https://shop.example", follow_redirects=True)
    assert (classify(client.post("/orders")).kind, classify(client.get("/orders")).kind) == (kind, "found")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"], ids=["lf", "crlf", "cr"])
@pytest.mark.parametrize(
    "stream",
    [
        f": hello\n\nretry: 500\nid: 1\ndata:\n\nevent: message\ndata: {FAILURE}\n\n",
        f'data: {{"method": "notifications/progress"}}\n\ndata: {FAILURE}\n\ndata: [DONE]\n\n',
        'data: {"text": "Hel"}\n\nevent: error\ndata: No such account\n\n',
        'data: {"error":\ndata: "No such account"}\n\n',
    ],
)
def test_a_failure_in_an_event_stream_is_seen(stream, line_end):
    result = read(stream.replace("\n", line_end), method="POST", headers={"content-type": "text/event-stream"})
    assert "No such account" in result.message


def test_a_stream_that_ends_with_an_empty_event_is_not_empty():
    stream = 'data: {"choices": [{"text": "Hi"}]}\n\ndata: {"choices": []}\n\ndata: [DONE]\n\n'
    assert read(stream, method="POST", headers={"content-type": "text/event-stream"}) == Found(stream)


@pytest.mark.parametrize(
    ("link", "has_more"),
    [
        ('</p?after=9>; rel="https://shop.example/rels/more next"', True),
        ('</p?a=1,2>; title="a, <b>"; REL=Next, </p>; rel="first"', True),
        ('</p>; rel="next-archive"', False),
        ('</p?x=;rel=next>; rel="self"; title="; rel=next"', False),
    ],
)
def test_a_link_may_have_several_relations(link, has_more):
    assert read([], headers={"link": link}).conclusive is not has_more


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"code": "rate_limit_exceeded", "message": "To raise the limit, see the billing page."}, "rate_limited"),
        ({"message": "You may send 3 requests per minute. See billing."}, "rate_limited"),
        ({"code": "insufficient_quota", "message": "Check your plan and billing details."}, "budget_exceeded"),
    ],
)
def test_a_rate_limit_that_mentions_billing_passes_by_itself(error, code):
    assert read({"error": error}, 429).code == code


@pytest.mark.parametrize("header", ['"burst";r=0;t=1, "daily";r=900;t=80000', "limit=5, remaining=0, reset=1"])
def test_only_a_spent_quota_sets_the_wait(header):
    assert read("", 429, headers={"RateLimit": header}).retry_after == 1


@pytest.mark.parametrize(
    ("number", "code"), [(3, "invalid_arguments"), (8, "rate_limited"), (14, "unavailable"), (16, "unauthorized")]
)
def test_a_grpc_status_is_read_by_its_number(number, code):
    assert read("", method="POST", headers={"grpc-status": str(number)}).code == code


@pytest.mark.parametrize(
    "body", [{}, [], None, {"jsonrpc": "2.0", "result": {}}, {"message": "Success", "data": None}], ids=str
)
def test_a_write_that_answers_with_nothing_has_not_searched(body):
    assert read(body, method="POST", reading=False) == Found(body)
