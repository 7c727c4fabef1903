"""Faults that people have reported against other tool wrappers, each reduced to a small case."""

from __future__ import annotations

import asyncio
from decimal import Decimal
from typing import Annotated

import httpx
import pytest

from tests.support.calling import every_way, open_run, raising, returning, schema_of, shown, taking
from toolsdk import Found, Irreversible, Policy, ReadOnly, Rule, UsageError, tool

READ = ReadOnly()


def fetch(status, body=None, url="/s", sent=None):
    def serve(request):
        (sent if sent is not None else []).append(request)
        return httpx.Response(status, json=body)

    with httpx.Client(transport=httpx.MockTransport(serve), base_url="http://service.test") as client:
        return client.get(url)


@every_way
@pytest.mark.parametrize("nothing", [[], None])
def test_nothing_still_gives_the_model_text_with_a_reason_and_a_scope(call, nothing):
    rendering = shown(call(lambda city: nothing, {"city": "Pune"}))
    assert (rendering["kind"], rendering["scope"]) == ("empty", {"city": "Pune"})
    assert rendering["reason"]


@every_way
def test_a_500_that_nobody_raised_is_no_success(call):
    result = call(lambda: fetch(500, {"detail": "down"}))
    assert result.code == "unavailable"
    assert "down" in result.message


@every_way
def test_a_bare_list_after_an_unchecked_failure_proves_nothing(call):
    assert call(lambda: fetch(422, {"detail": "bad key"}).json().get("results", []), effect=READ).conclusive is False


@every_way
def test_a_timeout_inside_a_200_is_not_absence(call):
    body = {"elements": [], "remark": "runtime error: timed out"}
    rendering = shown(call(lambda: fetch(200, body), effect=READ, empty="none"))
    assert rendering["kind"] == "error" or rendering["conclusive"] is False


@every_way
def test_raising_on_status_keeps_the_services_reason(call):
    result = call(lambda: fetch(422, {"errorMessages": ["Already linked."]}).raise_for_status())
    assert "Already linked." in result.message
    assert result.retryable is False


def test_resuming_does_not_send_again_what_had_finished(make_box):
    sent = []
    send = tool(lambda to: sent.append(to), name="send", effect=Irreversible())
    notify = tool(raising(RuntimeError()), effect=ReadOnly())
    for is_resumed in (False, True):
        with make_box(send, notify, approve=lambda item: True).run("job"):
            assert send("finance").replayed is is_resumed
            assert notify().code == "internal"
    assert sent == ["finance"]


def test_a_retried_task_does_not_pay_again(make_box):
    charges = []

    @tool(effect=Irreversible())
    def pay():
        charges.append(1)
        raise TimeoutError

    codes = [make_box(pay, approve=lambda item: True).run("job").call("pay").code for _ in range(2)]
    assert (codes, charges) == (["outcome_unknown"] * 2, [1])


@pytest.mark.parametrize(
    "declare",
    [
        lambda: Policy(aprove=lambda item: True),
        lambda: Policy(approve=True),
        lambda: Policy(overrides={"delete": {"alowed_decisions": ["approve"]}}),
        lambda: Rule("deletes", when=lambda call: True, then="aks"),
        lambda: tool(returning(1), efect=Irreversible()),
        lambda: open_run(tool(returning(1), name="delete"), overrides={"delte": Policy()}),
    ],
)
def test_a_misspelt_approval_setting_is_refused(declare):
    with pytest.raises((UsageError, ValueError)):
        declare()


@every_way
def test_with_no_approval_setting_the_gate_is_shut(call):
    assert call(raising(AssertionError()), effect=Irreversible()).code == "approval_required"


def test_a_bodiless_404_shows_its_status_and_is_not_fetched_for_ever():
    sent = []
    status = tool(lambda: fetch(404), name="status", effect=READ)
    run = open_run(status, tool(lambda: fetch(404, sent=sent).text, name="text", effect=READ))
    assert "404" in run.call("status").render()
    assert [run.call("text") for _ in range(20)][-1].code == "stopped"
    assert len(sent) == 8


def test_polling_that_progresses_is_no_loop():
    run = open_run(tool(iter(range(20)).__next__, name="percent", effect=READ))
    assert [run.call("percent") for _ in range(20)] == [Found(percent) for percent in range(20)]


@every_way
def test_a_conclusive_empty_says_that_it_worked_and_not_to_repeat(call):
    text = call(returning([]), empty="nothing stored").render()
    assert all(words in text for words in ("nothing stored", "worked", "will not help"))


@every_way
def test_a_pause_for_a_person_is_not_a_tool_error(call):
    class Pause(pytest.importorskip("langgraph.errors").GraphBubbleUp):
        pass

    with pytest.raises(Pause):
        call(raising(Pause()), effect=READ)


def test_wait_for_can_cancel_a_tool():
    starts = []

    @tool(effect=READ, errors={Exception: "unavailable"})
    async def slow():
        starts.append(1)
        await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(slow(), 0.05))
    assert starts == [1]


def test_an_awaitable_is_never_the_answer():
    class Lookup:
        async def __call__(self):
            return 1

    assert asyncio.run(tool(Lookup())()) == tool(lambda: Lookup()())() == Found(1)


def test_a_method_binds_and_keeps_self_out_of_its_schema():
    class Counter:
        @tool
        def add(self, x: int):
            return x + 1

    assert Counter().add(1) == Found(2)
    assert list(schema_of(Counter().add)["parameters"]["properties"]) == ["x"]


def test_postponed_annotations_resolve_in_the_functions_module():
    @tool
    def total(amount: Annotated[Decimal, "In rupees."]):
        return amount

    assert total("1.10") == Found(Decimal("1.10"))
    assert total.__module__ == __name__


@every_way
def test_json_text_is_decoded_for_a_list_and_never_for_a_string(call):
    assert call(taking(list[str] | None), {"x": '["a"]'}) == Found({"x": ["a"]})
    assert call(taking(str | None), {"x": '{"a":1}'}) == Found({"x": '{"a":1}'})


@every_way
def test_the_text_null_as_a_filter_is_kept_and_flagged(call):
    def list_notes(tag: str | None = None):
        return []

    result = call(list_notes, {"tag": "null"}, effect=READ, empty="no notes")
    assert result.scope == {"tag": "null"}
    assert "tag was the text 'null'" in result.reason


@every_way
def test_decimals_keep_their_digits_and_gaps_stay_json(call):
    result = call(returning({"total": Decimal("1.10"), "x": float("nan")}))
    assert shown(result)["value"] == {"total": "1.10", "x": "NaN"}


@every_way
def test_an_http_error_does_not_quote_the_api_key(call):
    result = call(lambda: fetch(401, url="/s?api_key=FAKE").raise_for_status())
    assert result.code == "unauthorized"
    assert "FAKE" not in result.render()


@every_way
def test_being_out_of_credit_is_not_retried_as_overload(call):
    sent = []
    result = call(lambda: fetch(429, {"error": {"code": "insufficient_quota"}}, sent=sent), effect=READ)
    assert (result.retryable, len(sent)) == (False, 1)
    assert "insufficient_quota" in result.message
