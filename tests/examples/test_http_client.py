import runpy

from examples import http_client
from examples.http_client import list_items, send, serving
from toolsdk import Error, Found, Irreversible, Policy, tool
from toolsdk.testing import assert_result, throwaway_toolbox


def order(url, *, idempotent):
    @tool(effect=Irreversible(idempotent=idempotent))
    def buy() -> str:
        send("POST", url, b"lamp")
        return "bought"

    return throwaway_toolbox([buy], policy=Policy(approve=lambda item: True)).run("test").call("buy")


def test_a_read_is_sent_again_after_a_passing_fault():
    with serving(503, None) as (url, keys), throwaway_toolbox([list_items]).run("test"):
        assert_result(list_items(url), Found, value=["lamp"])
    assert keys == [None, None, None]


def test_a_failure_that_the_tool_ignores_is_not_taken_for_an_empty_list():
    with serving(401) as (url, _):
        assert_result(list_items(url), Error, code="unauthorized")


def test_a_write_whose_reply_is_lost_is_not_sent_again():
    with serving(None) as (url, keys):
        assert_result(order(url, idempotent=False), Error, code="outcome_unknown")
    assert len(keys) == 1


def test_an_idempotent_write_is_sent_again_with_the_same_key():
    with serving(None) as (url, keys):
        assert_result(order(url, idempotent=True), Found, value="bought")
    first, second = keys
    assert first is not None and first == second


def test_it_runs_as_a_program(capsys):
    runpy.run_path(http_client.__file__, run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "The first reply is a 503. Result: found. Requests: 2.",
        "The first reply is a 401. Result: error. Requests: 1.",
    ]
