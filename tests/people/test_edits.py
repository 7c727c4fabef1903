"""Approving a call with other arguments."""

import uuid
from typing import Annotated

import pytest
from pydantic import AliasChoices, BaseModel, Field, SecretStr

from tests.people.refunds import CALL, TWO, Books, asked, values
from tests.support.till import both_ways, only, outcome
from toolsdk import Decision, Irreversible, ReadOnly, Rule, UsageError, tool
from toolsdk._ledger import prune
from toolsdk.extend import pending_approval
from toolsdk.guards import Injected

NOTE = "The approver finance changed amount from 900 to 40."
GOING_ON = {
    "box.resume": lambda box: only(box.resume()),
    "run.resume": lambda box: only(box.run("r").resume()),
    "the original call": lambda box: box.run("r").call("refund", CALL),
    "the edited call": lambda box: box.run("r").call("refund", CALL | {"amount": 40}),
}


def edit(box, item_id, **changes):
    box.inbox.approve(item_id, by="finance", args=changes)


class Parcel(BaseModel):
    pallet_count: int = Field(alias="palletCount")
    keep_cold: bool = Field(False, validation_alias=AliasChoices("keepCold", "cold"))


@pytest.mark.parametrize("name", ["pallet_count", "palletCount"])
def test_a_field_with_an_alias_is_edited_by_the_name_that_is_shown_or_by_its_alias(make_box, name):
    @tool(effect=Irreversible())
    def ship(loads: dict[str, list[Parcel]]) -> list:
        return [[each.pallet_count, each.keep_cold] for each in loads["north"]]

    box = make_box(ship)
    item = box.inbox.get(asked(box.run("r"), {"loads": {"north": [{"palletCount": 8, "keepCold": True}]}}, "ship"))
    assert item.args == {"loads": {"north": [{"pallet_count": 8, "keep_cold": True}]}}
    edit(box, item.id, loads={"north": [{name: 6, "keep_cold": True}, {name: 2}]})
    assert values(box.resume()) == [[[6, True], [2, False]]]


@pytest.mark.parametrize("go_on", GOING_ON.values(), ids=GOING_ON)
def test_the_edited_call_runs_once_and_the_original_gives_its_result(make_box, books, key, go_on):
    box = make_box(books.tool(key=key))
    edit(make_box(), asked(box.run("r")), amount=40)  # The approver's process has none of the tools.
    first, again = go_on(box), box.run("r").call("refund", CALL)
    assert [(each.value, each.note, each.replayed) for each in (first, again)] == [
        ("refunded 40", NOTE, False),
        ("refunded 40", NOTE, True),
    ]
    assert (books.amounts, box.inbox.pending(), box.resume()) == ([40], [], [])
    assert only(box.effects()).args["amount"] == 40


@both_ways
def test_both_ways(make_box, books, way):
    box = make_box(books.tool())
    way(box.inbox).approve(asked(box.run("r")), by="finance", args={"amount": 40})
    assert values(way(box).resume()) == ["refunded 40"]


@pytest.mark.parametrize("then", ["the user speaks", "a prune", "forget"])
def test_the_original_is_a_repeat_for_good(make_box, books, then):
    box = make_box(books.tool())
    edit(box, asked(box.run("r")), amount=40)
    box.run("r").call("refund", CALL)
    {"the user speaks": box.run("r").progress, "a prune": lambda: prune.prune(box._ledger, 0)}.get(
        then, lambda: box.forget(run="r")
    )()
    assert box.inbox.get(asked(box.run("r"))).repeat


def test_another_run_is_not_given_the_edited_result(make_box, books):
    box = make_box(books.tool(key="order"))
    edit(box, asked(box.run("r")), amount=40)
    box.resume()
    assert box.run("other").call("refund", CALL).code == "conflict"
    assert box.run("other").call("refund", CALL | {"amount": 40}).note is None


def under_1000(call):
    """The amount is under 1000."""
    return call.args["amount"] < 1000


@pytest.mark.parametrize("go_on", list(GOING_ON.values())[:3], ids=list(GOING_ON)[:3])
@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"amount": "lots"}, "valid integer"),
        ({"amount": -5}, "greater than 0"),
        ({"amonut": 5}, "Did you mean 'amount'"),
        ({"amount": 2000}, "under 1000"),
        ({"amount": 13}, "'unlucky' denies"),
        ({"amount": 7}, "preview failed"),
    ],
)
def test_an_edit_that_cannot_run_waits_again_and_says_why(make_box, books, go_on, changes, why):
    unlucky = Rule("unlucky", when=lambda call: call.args["amount"] == 13, then="deny")
    refund = books.tool(requires=[under_1000], preview=lambda call: 0 // (call.args["amount"] - 7))
    box = make_box(refund, rules=[unlucky])
    edit(box, first := asked(box.run("r")), **changes)
    result, item = go_on(box), only(box.inbox.pending())
    assert (result.recovery.inbox_id, box.inbox.get(first).replaced_by) == (item.id, item.id)
    assert why in item.reason and (item.args["amount"], item.approved_by, books.amounts) == (900, [], [])
    edit(box, item.id, amount=40)
    assert values(box.resume()) == ["refunded 40"]


def test_a_preview_that_differs_is_shown_before_it_runs(make_box, books, key):
    box = make_box(books.tool(key=key, preview=lambda call: {"total": call.args["amount"]}))
    item_id = asked(box.run("r"))
    for amount in (80, 60, 40):  # A preview that follows an edit is not one that keeps changing by itself.
        edit(box, item_id, amount=amount)
        assert values(box.resume()) == ["approval_required"]
        item_id = (item := only(box.inbox.pending())).id
    assert (item.args["amount"], item.preview, item.edited_by) == (40, {"total": 40}, "finance")
    assert "total from 60 to 40" in item.reason and asked(box.run("r")) == item_id
    box.inbox.approve(item_id, by="finance")
    assert (box.run("r").call("refund", CALL).note, books.amounts) == (NOTE, [40])


def test_an_edit_past_a_threshold_needs_its_people(make_box, books):
    box = make_box(books.tool(), rules=[TWO])
    edit(box, asked(box.run("r"), CALL | {"amount": 40}), amount=900)
    assert (values(box.resume()), only(box.inbox.pending()).approvals, books.amounts) == (["approval_required"], 2, [])


def test_an_edit_is_counted_against_the_budget_as_edited(make_box):
    pay = tool(lambda amount: amount, name="pay", effect=Irreversible(), cost="amount")
    box = make_box(pay, budget=100)
    edit(box, asked(box.run("r"), {"amount": 90}, "pay"), amount=120)
    assert values(box.resume()) == ["approval_required"] and "budget" in only(box.inbox.pending()).reason
    edit(box, only(box.inbox.pending()).id, amount=10)
    assert values(box.resume()) == [10] and asked(box.run("r"), {"amount": 85}, "pay")


class Order(BaseModel):
    id: str
    amount: int


def test_keys_injected_values_and_secrets_cannot_be_edited(make_box):
    @tool(effect=Irreversible(key="order.id"))
    def pay(order: Order, user: Annotated[str, Injected("user")], password: str, memo: str = "") -> str:
        return f"{order.amount} for {user} with {len(password)}"

    box, order = make_box(pay), {"id": "A1", "amount": 9}
    item_id = asked(box.run("r", context={"user": "u1"}), {"order": order, "password": "hunter22"}, "pay")
    assert box.inbox.get(item_id).fixed == ["order.id", "user", "password"]
    for changes in ({"order": order | {"id": "B2"}}, {"order": {"amount": 1}}, {"user": "u2"}, {"password": "x"}):
        with pytest.raises(UsageError, match="cannot be edited"):
            edit(box, item_id, **changes)
    for memo in ("api_key=abcd1234", SecretStr("abcd1234")):
        with pytest.raises(UsageError, match="cannot hold a secret"):
            edit(box, item_id, memo=memo)
    edit(box, item_id, **box.inbox.get(item_id).args | {"order": order | {"amount": 4}})  # As a form sends it.
    assert values(box.resume()) == ["4 for u1 with 8"]


def test_aliases_and_made_up_defaults_do_not_hide_an_edit(make_box):
    class Payment(BaseModel):
        amount: int = Field(alias="Amount")
        reference: str = Field(default_factory=lambda: uuid.uuid4().hex)

    paid = []
    box = make_box(
        tool(lambda **args: paid.append(args["amount"]), name="pay", effect=Irreversible(), parameters=Payment)
    )
    edit(box, asked(box.run("r"), {"Amount": 900}, "pay"), amount=40)
    box.resume()
    assert (outcome(box.run("r").call("pay", {"Amount": 900})), paid) == ("replayed", [40])


def test_a_call_with_a_secret_that_is_never_stored_is_edited_when_it_is_made_again(make_box):
    @tool(effect=Irreversible(idempotent=True))
    def pay(amount: int, card: SecretStr) -> int:
        if not sent.append(amount):
            raise TimeoutError

    box, sent, call = make_box(pay, call_attempts=1), [], {"amount": 900, "card": "4111111111111111"}
    edit(box, asked(box.run("r"), call, "pay"), amount=40)
    assert [box.run("r").call("pay", call).code for _ in range(2)] == ["outcome_unknown"] * 2
    assert sent == [40]


@pytest.mark.parametrize("settled_by", ["verify", "idempotent"])
def test_an_edited_write_in_doubt_is_settled_as_edited(make_box, clock, key, settled_by):
    books = Books("dropped")
    box = make_box(books.tool(key=key, **{settled_by: True}), call_attempts=1)
    edit(box, asked(box.run("r")), amount=40)
    assert values(box.resume()) == ["outcome_unknown"]
    clock.advance(31)
    if settled_by == "verify":
        box.resume()
        box.inbox.approve(only(box.inbox.pending()).id, by="finance")
        box.resume()
    result = box.run("r").call("refund", CALL)
    assert (result.value, result.note, books.amounts) == ("refunded 40", NOTE, [40])


def test_a_hook_edits(make_box, books, key):
    box = make_box(
        books.tool(key=key), approve=lambda item: Decision(True, "finance", args={"amount": 40}), max_calls=1
    )
    assert pending_approval(box.run("r"), "refund", CALL) is None and books.amounts == []
    assert (box.run("r").call("refund", CALL).note, books.amounts) == (NOTE, [40])


@pytest.mark.parametrize("args", [{"order": "B2"}, {"amount": -1}])
def test_a_hooks_bad_edit_is_no_yes(make_box, books, args):
    box = make_box(books.tool(key="order"), approve=lambda item: Decision(True, args=args))
    assert box.inbox.get(asked(box.run("r"))).args["amount"] == 900 and books.amounts == []


def test_an_edit_that_arrives_while_the_hook_waits_is_not_missed(make_box, books, key):
    box = make_box(books.tool(key=key), approve=lambda item: edit(box, item.id, amount=40) or True)
    assert (box.run("r").call("refund", CALL).value, books.amounts) == ("refunded 40", [40])


def test_a_read_that_a_rule_asks_about_is_edited_too(make_box):
    rows = tool(lambda limit: limit, name="rows", effect=ReadOnly())
    box = make_box(rows, rules=[Rule("all", when=lambda call: True, then="ask")])
    edit(box, asked(box.run("r"), {"limit": 900}, "rows"), limit=40)
    result = box.run("r").call("rows", {"limit": 900})
    assert (result.value, result.note) == (40, "The approver finance changed limit from 900 to 40.")


@pytest.mark.parametrize("args", [[1], "{", {1: 2}, {"amount": object()}])
def test_bad_args_change_nothing(make_box, books, args):
    box = make_box(books.tool())
    with pytest.raises(UsageError, match="`args`"):
        box.inbox.approve(asked(box.run("r")), by="finance", args=args)
    assert only(box.inbox.pending()).args["amount"] == 900
