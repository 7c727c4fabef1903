"""What a model reads. Whether a live one understands it is measured by `benchmarks/live_model.py`."""

import json
import re
from itertools import product

import pytest
from pydantic import TypeAdapter

from tests.support.calling import shown
from toolsdk import Decision, Empty, Error, Found, Irreversible, LowConfidence, ReadOnly, Result, tool
from toolsdk._results.codes import CODES
from toolsdk_adapters import httpx

RESULT = TypeAdapter(Result[object])
ADDRESS = "https://payments.example.com/v1/customers/12345678/charges?expand=invoice"


def tokens(text):
    """An estimate that needs no download. It runs from 4 below to 3 above what SmolLM2's tokenizer counts."""
    return len(re.findall(r"[A-Za-z]{1,7}|\d|[^\sA-Za-z\d]{1,3}", text))


def giving(result, effect):
    return tool(lambda: result, name="act", effect=effect)


def service(answer):
    def respond(request):
        if isinstance(answer, Exception):
            raise answer
        return httpx.Response(answer)

    return httpx.Client(transport=httpx.MockTransport(respond))


@pytest.mark.parametrize("effect", [ReadOnly(), Irreversible(), None], ids=["read", "write", "undeclared"])
def test_a_result_with_no_data_leads_with_its_meaning_and_advice_and_is_short(make_box, effect):
    errors = [Error(code, "It went wrong.", maybe_applied=maybe) for code, maybe in product(CODES, (False, True))]
    for number, given in enumerate([*errors, Empty("Nothing came.", conclusive=False)]):
        run = make_box(giving(given, effect), approve=lambda item: True, call_attempts=1).run(str(number))
        result = run.call("act")
        assert list(shown(result))[:3] == ["kind", "meaning", "advice"]
        assert shown(result)["advice"] == result.recovery.advice
        assert tokens(result.render()) <= 70, result.render()
        assert result.recovery.tier not in result.render() and str(result.recovery.inbox_id) not in result.render()


@pytest.mark.parametrize(
    "given", [[], Error("unavailable", "It is down."), Found("clean")], ids=["empty", "error", "found"]
)
@pytest.mark.parametrize("effect", [ReadOnly(), None], ids=["read", "undeclared"])
def test_it_stays_short_while_it_climbs_the_tiers_or_loops(make_box, given, effect):
    run = make_box(giving(given, effect), call_attempts=1).run("r")
    results = [run.call("act") for _ in range(10)]
    assert results[-1].code == "stopped"
    assert [result.render() for result in results if tokens(result.render()) > 70] == []


@pytest.mark.parametrize("approve", [None, lambda item: Decision(False, by="finance")], ids=["waits", "denied"])
def test_so_does_a_call_that_needs_a_person(make_box, approve):
    result = make_box(giving("done", Irreversible()), approve=approve).run("r").call("act")
    assert re.search("has not run|was not done", shown(result)["meaning"]) and tokens(result.render()) <= 70


def test_an_answer_adds_little_to_its_data():
    assert Found([1]).render() == '{"kind":"found","value":[1]}'
    assert tokens(Found(1).render()) - 1 <= 10


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (Found([1], partial=True), "only a part"),
        (Found(list(range(20_000))), "a part of this result"),
        (Found(1, replayed=True), "already done"),
        (Empty("none"), "there are none"),
        (Empty("none", conclusive=False), "may still be some"),
        (LowConfidence(1, 0.3, "weak"), "only a guess"),
        (Error("timeout", "slow"), "may still have taken effect"),
        (Error("timeout", "slow", maybe_applied=False), "did not answer"),
        (Error("outcome_unknown", "slow"), "may have gone through"),
    ],
    ids=lambda each: each if isinstance(each, str) else each.kind,
)
def test_the_meaning_comes_straight_after_the_kind_also_in_the_dump(result, words):
    for data in (shown(result), json.loads(result.model_dump_json())):
        assert list(data)[:2] == ["kind", "meaning"] and words in data["meaning"]


@pytest.mark.parametrize(
    ("effect", "answer", "said"),
    [
        (ReadOnly(), 503, "HTTP 503"),
        (Irreversible(), 500, "HTTP 500"),
        (Irreversible(), httpx.ReadTimeout("slow"), "The request got no complete answer: ReadTimeout: slow"),
    ],
)
def test_an_outage_is_told_without_the_address_which_the_program_still_gets(make_box, effect, answer, said):
    act = tool(lambda: service(answer).post(ADDRESS).raise_for_status().text, name="act", effect=effect)
    result = make_box(act, approve=lambda item: True).run("r").call("act")
    assert shown(result)["message"] == said and tokens(result.render()) <= 70
    assert ADDRESS in result.message and RESULT.validate_json(result.model_dump_json()) == result


def test_a_refusal_keeps_the_address_since_the_model_may_have_to_correct_it():
    assert ADDRESS in tool(lambda: service(422).get(ADDRESS), name="look", effect=ReadOnly())().render()


@pytest.mark.parametrize("code", CODES)
def test_a_rendering_that_is_read_back_never_looks_safer_than_its_result(code):
    assert RESULT.validate_json(Error(code, "failed", maybe_applied=True).render()).maybe_applied
    assert not RESULT.validate_json(Empty("none", conclusive=False).render()).conclusive


def test_a_repeat_is_explained_to_the_developer_and_not_to_the_model(make_box):
    box = make_box(giving("done", Irreversible()), approve=lambda item: True)
    run = box.run("r")
    run.call("act")
    run.progress()
    again = run.call("act")
    assert "Decision" in box.inbox.pending()[0].reason and "Decision" not in again.render()
    assert "already succeeded" in again.message


def test_a_model_that_repeats_a_payment_is_never_left_to_think_that_it_was_not_made(make_box):
    run = make_box(giving("paid", Irreversible()), approve=lambda item: True).run("r")
    results = [run.call("act") for _ in range(12)]
    advice = [result.recovery.advice for result in results if result.recovery]
    assert results[-1].code == "stopped" and len(advice) > 5
    assert [text for text in advice if "act is done" not in text or "plan" in text] == []


def test_when_verify_cannot_tell_yet_the_model_is_told_when_to_ask_again(make_box, clock):
    def act():
        raise TimeoutError

    effect = Irreversible(verify=lambda call: Empty("none"), settle=30)
    run = make_box(tool(act, effect=effect), approve=lambda item: True).run("r")
    run.call("act")
    clock.advance(10)
    assert shown(run.call("act"))["advice"] == "In 20 seconds, make the same call to find out."
