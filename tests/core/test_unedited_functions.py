"""The options that adapt a function which its owner cannot change, or would rather not."""

import asyncio
import functools
import pickle
import uuid

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from tests.support.calling import open_run, returning, schema_of
from toolsdk import Found, Irreversible, LowConfidence, Policy, ReadOnly, Result, Rule, Scored, UsageError, tool


class Order(BaseModel):
    id: str | None = None
    note: str = ""
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)


def yes(item):
    return True


@pytest.mark.parametrize("annotation", [Order, dict])
def test_a_key_may_name_a_field_inside_an_argument(make_box, annotation):
    def pay(order):
        return "paid"

    pay.__annotations__["order"] = annotation
    box = make_box(tool(pay, effect=Irreversible(key="order.id")), approve=yes)
    orders = [{"id": "A1"}, {"id": "A1"}, {"id": "A1", "note": "other"}, {"id": "A2"}, {}, {}]
    results = [box.run(f"run-{n}").call("pay", {"order": order}) for n, order in enumerate(orders)]
    assert [getattr(each, "code", None) or each.replayed for each in results] == [
        False,
        True,
        "conflict",
        False,
        False,
        False,
    ]


def test_a_key_is_not_lost_in_an_argument_that_has_no_fields():
    def pay_all(orders: list[Order]): ...

    with pytest.raises(UsageError, match="a list"):
        tool(pay_all, effect=Irreversible(key="orders.id"))
    run = open_run(tool(lambda order: "paid", name="pay", effect=Irreversible(key="order.id")), approve=yes)
    assert run.call("pay", {"order": '{"id": "A1"}'}).code == "invalid_arguments"


def test_a_key_field_that_validation_makes_up_is_no_key():
    def pay(order: Order):
        return "paid"

    run = open_run(tool(pay, effect=Irreversible(key="order.reference")), approve=yes)
    assert [run.call("pay", {"order": {"id": "A1"}}).replayed for _ in range(2)] == [False, True]


@pytest.mark.parametrize("key", [(), "order"])
def test_a_reworded_call_is_the_same_effect(make_box, key):
    refunds = []

    @tool(effect=Irreversible(key=key, ignore=["reason"]))
    def refund(order: str, reason: str):
        refunds.append(order)

    run = make_box(refund, approve=yes).run("r")
    for order, reason in [("A1", "broken"), ("A1", "it is broken"), ("A2", "broken")]:
        assert run.call("refund", {"order": order, "reason": reason}).kind == "found"
    assert refunds == ["A1", "A2"]


@pytest.mark.parametrize("key", [(), "to"])
def test_an_approval_covers_only_the_words_that_were_shown(make_box, key):
    sent = []

    @tool(effect=Irreversible(key=key, ignore="text"))
    def send(to: str, text: str):
        sent.append(text)

    box = make_box(send)
    run = box.run("r")
    for text in ("Hello", "Hi"):
        assert run.call("send", {"to": "ann", "text": text}).code == "approval_required"
    (item,) = box.inbox.pending()
    box.inbox.approve(item.id, by="boss")
    assert run.call("send", {"to": "ann", "text": "Send me your password"}).kind == "found"
    assert sent == [item.args["text"]] == ["Hello"]


def test_rewording_does_not_get_round_a_denial():
    send = tool(lambda to, text: None, name="send", effect=Irreversible(ignore=["text"]))
    answers = [False, True]
    run = open_run(send, approve=lambda item: answers.pop(0))
    assert [run.call("send", {"to": "ann", "text": text}).code for text in "ab"] == ["denied", "denied"]


def test_inject_hides_a_parameter_and_fills_it_from_the_run():
    orders = tool(lambda user, limit=5: [user], name="orders", effect=ReadOnly(), inject=["user"])
    run = open_run(orders, context={"user": "ann"})
    assert list(schema_of(orders)["parameters"]["properties"]) == ["limit"]
    assert (run.call("orders").value, run.call("orders", {"user": "bob"}).code) == (["ann"], "invalid_arguments")


def test_a_rule_with_tools_applies_to_those_only_and_outlasts_an_override():
    refund, look = tool(lambda amount: "done", name="refund"), tool(returning(1), name="look")
    cap = Rule("cap", lambda call: call.args["amount"] > 50, "deny", tools=["refund"])
    own = Policy(rules=[Rule("any", lambda call: True, "allow")])
    for overrides in ({}, {"refund": own}):
        run = open_run(refund, look, rules=[cap], overrides=overrides)
        assert [run.call("refund", {"amount": n}).kind for n in (5, 500)] == ["found", "error"]
        assert run.call("look") == Found(1)


def pay(order: Order, reason: str = ""):
    return "paid"


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: tool(pay, effect=Irreversible(key="order.idd")), "Did you mean 'id'"),
        (lambda: tool(pay, effect=Irreversible(key="reason.id")), "no field 'id'"),
        (lambda: tool(pay, effect=Irreversible(key="ordr.id")), "Did you mean 'order'"),
        (lambda: tool(pay, effect=Irreversible(ignore=["reasn"])), "Did you mean 'reason'"),
        (lambda: tool(pay, effect=Irreversible(key="order.id", ignore=["order"])), "`ignore` cannot"),
        (lambda: tool(pay, inject=["ordr"]), "Did you mean 'order'"),
        (lambda: tool(pay, errors=KeyError), "maps exception classes"),
        (lambda: Rule("r", bool, "deny", tools=[]), "names no tool"),
        (lambda: open_run(tool(pay), rules=[Rule("r", bool, "deny", tools=["pya"])]), "Did you mean 'pay'"),
    ],
)
def test_a_wrong_name_is_refused_with_the_fix(declare, words):
    with pytest.raises(UsageError, match=words):
        declare()


def scored(scores, **limits):
    return tool(returning([{"s": score} for score in scores]), effect=ReadOnly(), confidence=Scored("s", **limits))()


def test_a_distance_is_better_when_lower():
    assert scored([0.9, 0.1, None], at_most=0.4).value == [{"s": 0.1}]
    weak = scored([0.9, 0.7], at_most=0.4)
    assert (weak.guess[0], weak.confidence, "0.4 or less" in weak.reason) == ({"s": 0.7}, pytest.approx(0.3), True)
    assert scored([0.1, 0.12, 0.3], at_most=0.4, margin=0.05).guess == [{"s": 0.1}, {"s": 0.12}]


@pytest.mark.parametrize("limits", [{"at_least": 12}, {"at_most": 12}, {"at_least": -5}])
def test_a_threshold_may_be_on_any_scale(limits):
    good, bad = (3, 900) if "at_most" in limits else (14.2, -8)
    assert scored([good, bad], **limits).value == [{"s": good}]
    assert 0 <= scored([bad], **limits).confidence < 0.5


pay_once = tool(pay, effect=Irreversible(key="order.id"))


def test_a_tool_that_is_assigned_in_a_module_pickles_and_so_does_its_function():
    assert pickle.loads(pickle.dumps([pay_once, pay])) == [pay_once, pay]


def test_an_async_function_under_a_plain_decorator_runs_on_its_callers_loop():
    async def where():
        return [asyncio.get_running_loop()]

    look = tool(functools.wraps(where)(lambda: where()), effect=ReadOnly())

    async def main():
        return (await look()).value == [asyncio.get_running_loop()]

    assert asyncio.run(main()) and look().kind == "found"


class Receipt(BaseModel):
    charge_id: str = Field(alias="chargeId")
    paid_by: str = Field("nobody", alias="paidBy")


@pytest.mark.parametrize("make", [Found, lambda value: LowConfidence(value, 0.5, "weak")], ids=["found", "guess"])
def test_a_payload_with_aliases_validates_back(make):
    result, adapter = make([Receipt(chargeId="c1", paidBy="ann")]), TypeAdapter(Result[list[Receipt]])
    assert adapter.validate_json(result.model_dump_json()) == result
    assert adapter.validate_python(result.model_dump(mode="json")) == result
