import copy
import pickle
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError

from tests.support.calling import open_run, returning
from toolsdk import Empty, Error, Found, LowConfidence, ReadOnly, Recovery, Result, ResultError, tool

NOT_FOUND = [Empty("none", {"day": "monday"}), Error("timeout", "slow", retry_after=2), LowConfidence(7, 0.4, "weak")]
each_variant = pytest.mark.parametrize("result", [Found(7), *NOT_FOUND], ids=lambda result: result.kind)

MEANINGS = {
    "timeout unavailable": (True, True, "retry_step"),
    "rate_limited in_progress": (True, False, "retry_step"),
    "invalid_arguments unknown_tool precondition_failed rejected": (False, False, "retry_step"),
    "internal invalid_output": (False, True, "retry_step"),
    "denied conflict": (False, False, "replan"),
    "unauthorized budget_exceeded approval_required stopped": (False, False, "ask_human"),
    "outcome_unknown": (False, True, "ask_human"),
}


class Offer(BaseModel):
    id: str
    price: Decimal
    day: date


def test_leading_fields_match_by_position():
    def parts(result):
        match result:
            case Found(value):
                return "found", value
            case Empty(reason, scope, conclusive=True):
                return "empty", reason, scope
            case Error(code, message):
                return "error", code, message
            case LowConfidence(guess, confidence, reason):
                return "low_confidence", guess, confidence, reason

    results = [Found(7), *NOT_FOUND]
    assert [parts(result) for result in results] == [
        ("found", 7),
        ("empty", "none", {"day": "monday"}),
        ("error", "timeout", "slow"),
        ("low_confidence", 7, 0.4, "weak"),
    ]
    assert [result.kind for result in results] == [parts(result)[0] for result in results]


def test_defaults():
    found = Found(value=1)
    assert (found.partial, found.note, found.replayed, found.recovery) == (False, None, False, None)
    assert Empty(reason="none", scope={}).conclusive is True
    assert Error(code="rejected", message="no").retry_after is None


@pytest.mark.parametrize(
    ("code", "meaning"), [(code, row) for codes, row in MEANINGS.items() for code in codes.split()]
)
def test_each_code_has_its_meaning_and_first_tier_outside_a_run(code, meaning):
    result = tool(returning(Error(code, "why")))()
    assert (result.retryable, result.maybe_applied, result.recovery.tier) == meaning
    assert result.recovery.advice
    assert result.recovery.inbox_id is None


def test_an_author_overrides_what_the_code_implies():
    error = Error("timeout", "never left", retryable=False, maybe_applied=False)
    assert (error.retryable, error.maybe_applied) == (False, False)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Error("oops", "no such code"),
        lambda: Error("timeout", "slow", retry_after=-1),
        lambda: LowConfidence(1, 1.1, "over"),
        lambda: LowConfidence(1, -0.1, "under"),
        lambda: LowConfidence(1, float("nan"), "none"),
        lambda: Found[int]("seven"),
    ],
)
def test_nonsense_is_refused(build):
    with pytest.raises(ValidationError):
        build()


@each_variant
def test_results_are_frozen_and_final(result):
    with pytest.raises(ValidationError, match="frozen"):
        result.recovery = Recovery(tier="replan", advice="x")
    assert type(result).__final__


@each_variant
def test_a_result_is_neither_true_nor_false(result):
    with pytest.raises(TypeError, match=r"isinstance\(result, Found\)"):
        bool(result)


@pytest.mark.parametrize("result", NOT_FOUND)
def test_only_found_has_a_value(result):
    assert not hasattr(result, "value")
    with pytest.raises(ResultError) as raised:
        result.unwrap()
    assert raised.value.result is result
    assert result.kind in str(raised.value)
    assert pickle.loads(pickle.dumps(raised.value)).result == result


def test_found_holds_the_same_object():
    value = [object()]
    assert Found(value).unwrap() is value


@each_variant
def test_results_survive_copying_and_pickling(result):
    assert copy.deepcopy(result) == result == pickle.loads(pickle.dumps(result))


def test_a_view_takes_no_part_in_equality():
    assert tool(returning({"id": 1, "size": 2}), view=["id"])() == Found({"id": 1, "size": 2})


@pytest.mark.parametrize(
    "result",
    [
        Found([Offer(id="A", price=Decimal("1.10"), day=date(2030, 1, 2))], partial=True, note="more", replayed=True),
        Empty("none", {"day": "monday"}, conclusive=False, recovery=Recovery(tier="retry_step", advice="widen")),
        Error("timeout", "slow", maybe_applied=False, retry_after=1.5),
        Error("approval_required", "wait", recovery=Recovery(tier="ask_human", advice="wait", inbox_id="i1")),
        LowConfidence([Offer(id="A", price=Decimal(2), day=date(2030, 1, 2))], 0.5, "weak"),
    ],
)
def test_a_dump_validates_back(result):
    adapter = TypeAdapter(Result[list[Offer]])
    assert adapter.validate_json(result.model_dump_json()) == result
    assert adapter.validate_python(result.model_dump(mode="json")) == result
    assert adapter.validate_python(result.model_dump()) == result


def test_an_answer_needs_no_recovery():
    assert tool(returning(1), effect=ReadOnly())().recovery is None
    assert tool(returning([]), effect=ReadOnly(), empty="none")().recovery is None
    assert tool(returning([]), effect=ReadOnly())().recovery.tier == "retry_step"


def rebuilt(result):
    """As LangGraph's checkpoints do it, since the constructors do not take `kind`."""
    return type(result).model_construct(**result.model_dump())


@pytest.mark.parametrize("again", [rebuilt, lambda result: type(result).model_validate(result.model_dump())])
def test_a_result_that_is_dumped_and_loaded_renders_as_it_did(again):
    user = tool(returning({"id": 1, "margin": "hidden"}), name="user", effect=ReadOnly(), view=["id"])
    run = open_run(user, max_chars=5000)
    for result in (run.call("user"), run.call("user", {"wrong": 1}), Found([1])):
        assert again(result).render() == result.render() and "hidden" not in result.render()
        assert again(result) == result


def test_the_latest_result_keeps_its_view(make_box):
    run = make_box(tool(returning({"id": 1, "margin": "hidden"}), name="user", view=["id"])).run("r")
    assert run.call("user").render() == run.last("user").render() == '{"kind":"found","value":{"id":1}}'
    assert run.last("user").value["margin"] == "hidden"
