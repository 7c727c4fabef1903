import json
import subprocess
import sys

import httpx
import pytest

from toolsdk import Empty, Error, Found, UsageError
from toolsdk._replies import ReplyRule, add_reply_rule, classify, sniff
from toolsdk._results.variants import Origin, marks

CYCLE = {"data": {}}
CYCLE["data"]["data"] = CYCLE


@pytest.mark.parametrize(
    "raw",
    [
        *(None, "", " \n", "255.0", "0", "Transfer successful", "Error rate: 2%", "[1] A note", "{name}", "{'a': 1}"),
        *('{"a": 1} and more', '[{"id": 1}]', '{"id": 1, "error": "x"}', b"\xff\xd8\0", 3, (), {1: 2}, CYCLE),
        *(Found([]), Empty("none"), httpx.Response(500), {"items": [], "frame": object(), "id": 1}),
    ],
)
def test_plain_data_is_left_alone(raw):
    assert sniff(raw) is None


@pytest.mark.parametrize(("raw", "body"), [("[]", []), (b" {} ", {}), ("null", None), ([], [])])
def test_a_bare_nothing_is_inconclusive(raw, body):
    result = sniff(raw)
    assert not result.conclusive and marks(result).origin == Origin("no-rows", body, None)


def test_an_envelope_is_read_by_the_same_rules():
    assert sniff({"results": [], "has_more": False}).conclusive
    assert not sniff('{"results": [], "has_more": true}').conclusive


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_a_partial_answer_holds_the_same_object(form):
    raw = form({"results": [1], "has_more": True})
    result = sniff(raw)
    assert result.partial and result.value is raw


@pytest.mark.parametrize(
    ("raw", "code"),
    [
        ("Error: flight timed out\nat gate 4", "rejected"),
        ("ERROR: connection refused", "rejected"),
        ("Failed to fetch the page", "rejected"),
        ({"message": "size must be an integer"}, "rejected"),
        ({"ok": False, "error": "timed out"}, "timeout"),
        ({"content": [{"type": "text", "text": '{"status": 429, "message": "Wait"}'}]}, "rate_limited"),
        ('{"ok": tr', "invalid_output"),
    ],
)
def test_what_may_be_a_failure_counts_as_one_and_may_have_been_applied(raw, code):
    result = sniff(raw)
    assert (result.code, result.maybe_applied) == (code, True)


@pytest.mark.parametrize("text", ["one\ntwo\n[truncated]", "Output was too long. It ends:\nninety-nine\n"])
def test_text_that_says_it_was_cut_is_partial(text):
    assert sniff(text).partial and sniff(text).value is text


@pytest.fixture
def add(request):
    return lambda name, read: request.addfinalizer(add_reply_rule(ReplyRule(name, read)))


def test_an_added_rule_comes_first_until_it_is_removed():
    remove = add_reply_rule(ReplyRule("shut", lambda r: Error("unavailable", "Shut") if r.body == {"a": []} else None))
    response = httpx.Response(200, json={"a": []})
    try:
        assert marks(classify(response)).origin == Origin("shut", {"a": []}, 200)
        assert sniff('{"a": []}') == Error("unavailable", "Shut")
    finally:
        remove()
    remove()
    assert isinstance(classify(response), Empty)


def test_the_newest_rule_wins_and_can_keep_a_body_as_data(add):
    add("old", lambda reply: Error("rejected", "No"))
    add("new", lambda reply: Found(reply.body))
    assert sniff('{"error": "x"}') == Found('{"error": "x"}')


@pytest.mark.parametrize("read", [lambda reply: 1 / 0, lambda reply: True])
def test_a_faulty_rule_is_logged_and_skipped(add, read, caplog):
    add("faulty", read)
    assert classify(httpx.Response(200, json=[1])) == Found([1])
    assert "faulty" in caplog.text


def test_what_a_faulty_rule_quotes_is_masked_in_the_log(add, caplog):
    add("faulty", lambda reply: int(reply.url))
    classify(httpx.Response(200, json=[1], request=httpx.Request("GET", "https://shop.example/?api_key=Zq81xW7vKp")))
    assert "shop.example" in caplog.text and "Zq81xW7vKp" not in caplog.text


def test_adding_something_else_names_the_fix():
    with pytest.raises(UsageError, match="ReplyRule"):
        add_reply_rule(lambda reply: None)


def test_importing_loads_no_rules_and_no_client():
    code = "import sys, toolsdk._replies; print({'httpx', 'toolsdk._replies.roles'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
