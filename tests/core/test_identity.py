"""When a second call is the same effect as the first, and what it then gets."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field

from tests.support.till import (
    LATE,
    LOST,
    ORDER,
    OTHER,
    WRITES,
    Receipt,
    Till,
    both_ways,
    manager,
    note,
    only,
    outcome,
    reader,
    yes,
)
from toolsdk import DryRunnable, Empty, Error, Irreversible, Reversible, Rule, UsageError, tool
from toolsdk.guards import Filled, Injected


class Transfer(BaseModel):
    amount: int
    rush: bool = False
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)


@dataclass
class Slip:
    amount: int
    reference: uuid.UUID = field(default_factory=uuid.uuid4)


def sender(annotation):
    def send(what):
        return "sent"

    send.__annotations__["what"] = annotation
    return tool(send, effect=Irreversible())


@pytest.mark.parametrize(
    ("annotation", "first", "second"),
    [
        (Decimal, 100, "100.00"),
        (Any, 100, 100.0),
        (dict, {"a": 1, "b": [2]}, {"b": [2.0], "a": 1}),
        (set[str], ["a", "b"], ["b", "a"]),
        (list[int], [1], "[1]"),
        (datetime, "2030-01-01T12:00:00Z", "2030-01-01T13:00:00+01:00"),
        (Transfer, {"amount": 1}, {"amount": 1, "rush": False}),
        (Slip, {"amount": 1}, {"amount": 1}),
    ],
)
def test_another_spelling_is_the_same_call(make_box, annotation, first, second):
    run = make_box(sender(annotation), approve=yes).run("r")
    assert [outcome(run.call("send", {"what": what})) for what in (first, second)] == ["found", "replayed"]


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (str, ["a", "A", "a ", "a\0", "x" * 50_000 + "1", "x" * 50_000 + "2"]),
        (Any, [1, True, "1", None, 0, False, "", [], {}, [1, 2], [2, 1], {"#": "1e0"}]),
        (Decimal, ["1" + "0" * 40, "1" + "0" * 39 + "1"]),
        (bytes, [b"\xff" * 5000 + b"1", b"\xff" * 5000 + b"2"]),
        (dict, [{"password": "first one"}, {"password": "second one"}]),
        (Transfer, [{"amount": 1, "reference": uuid.UUID(int=n)} for n in (1, 2)]),
    ],
    ids=["text", "json", "digits", "bytes", "masked", "model"],
)
def test_another_value_is_another_call(make_box, annotation, values):
    run = make_box(sender(annotation), approve=yes).run("r")
    assert [outcome(run.call("send", {"what": what})) for what in values] == ["found"] * len(values)


def test_an_unkeyed_write_cannot_take_a_live_object(make_box):
    send = sender(Any)
    with make_box(send, approve=yes).run("r"), pytest.raises(UsageError, match="key"):
        send(object())


@both_ways
@pytest.mark.parametrize("kind", [DryRunnable, Irreversible])
def test_an_identical_call_replays_with_its_type_after_a_restart(make_box, way, kind):
    till = Till()
    first, again = (way(make_box(till.tool(kind), approve=yes).run("r")).call("pay", ORDER, call_id=n) for n in "ab")
    assert again.replayed and again.value == first.value == Receipt(1, Decimal(100))
    assert "again" in again.render() and "again" not in first.render()
    assert len(till.charges) == 1


def test_a_value_that_never_fitted_its_type_replays_as_data(make_box):
    run = make_box(Till({"id": 7}).tool(), approve=yes).run("r")
    assert [run.call("pay", ORDER).value for _ in range(2)] == [{"id": 7}] * 2


def test_an_unkeyed_effect_belongs_to_its_run(make_box):
    till = Till()
    box = make_box(till.tool(), approve=yes)
    assert [outcome(box.run(name).call("pay", ORDER, call_id="c")) for name in "ab"] == ["found", "found"]
    assert len(set(till.charges)) == 2


def test_a_call_id_alone_is_never_identity(make_box):
    run = make_box(Till().tool(), note, approve=yes).run("r")
    calls = [("pay", ORDER), ("pay", OTHER), ("note", {})]
    assert [outcome(run.call(*call, call_id="call_0")) for call in calls] == ["found"] * 3


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("kind", WRITES)
def test_a_redelivery_replays_past_other_writes(make_box, kind, repeatable):
    till = Till()
    run = make_box(till.tool(kind, repeatable=repeatable), note, approve=yes).run("r")
    run.call("pay", ORDER, call_id="a")
    run.call("note", call_id="b")
    assert outcome(run.call("pay", ORDER, call_id="a")) == "replayed"
    assert len(till.charges) == 1


@pytest.mark.parametrize("between", [lambda run: run.progress(), lambda run: run.call("note", call_id="a")])
def test_an_id_is_no_redelivery_after_a_turn_or_once_reused(make_box, between):
    run = make_box(Till().tool(Reversible), note).run("r")
    run.call("pay", ORDER, call_id="a")
    between(run)
    assert outcome(run.call("pay", ORDER, call_id="a")) == "found"


def test_reads_and_failed_writes_do_not_end_replay(make_box):
    run = make_box(Till(None, Error("rejected", "no")).tool(), reader(str.upper)[0], approve=yes).run("r")
    run.call("pay", ORDER)
    run.call("search", {"query": "a"})
    run.call("pay", OTHER)
    assert outcome(run.call("pay", ORDER)) == "replayed"


@pytest.mark.parametrize("policy", [{"approve": yes}, {"rules": [Rule("all", lambda call: True, "allow")]}])
@pytest.mark.parametrize("between", ["progress", "write", "unknown write"])
def test_after_a_write_or_a_turn_it_is_a_repeat_that_needs_a_name(make_box, between, policy):
    till = Till()
    hold = Till(LOST if between == "unknown write" else None).tool(Reversible, options={"name": "hold"})
    box = make_box(till.tool(), hold, **policy)
    run = box.run("r")
    run.call("pay", ORDER)
    run.progress() if between == "progress" else run.call("hold", ORDER)
    asked = run.call("pay", ORDER)
    item = box.inbox.get(asked.recovery.inbox_id)
    assert (outcome(asked), item.repeat, len(till.charges)) == ("approval_required", True, 1)
    assert "by" in item.reason
    box.inbox.approve(item.id, by="manager")
    assert [outcome(run.call("pay", ORDER)) for _ in range(2)] == ["found", "replayed"]
    assert len(set(till.charges)) == len(till.charges) == 2


def test_a_named_decision_approves_each_repeat_under_a_new_key(make_box):
    till = Till()
    run = make_box(till.tool(), approve=manager).run("r")
    for _ in range(12):
        assert outcome(run.call("pay", ORDER)) == "found"
        run.progress()
    assert len(set(till.charges)) == 12


@pytest.mark.parametrize("kind", WRITES)
def test_an_unheard_outcome_goes_to_the_next_identical_call(make_box, kind):
    till = Till()
    box = make_box(till.tool(kind), note, rules=[Rule("payments", lambda call: call.tool == "pay", "ask")])
    run = box.run("r")
    box.inbox.approve(run.call("pay", ORDER).recovery.inbox_id, by="manager")
    run.resume()
    run.progress()
    run.call("note")
    assert outcome(run.call("pay", ORDER)) == "replayed"
    run.progress()
    assert outcome(run.call("pay", ORDER)) == "approval_required"
    assert len(till.charges) == 1


@pytest.mark.parametrize("kind", WRITES)
def test_a_concurrent_twin_does_not_run(make_box, kind):
    till = Till(LATE)
    run = make_box(till.tool(kind), approve=yes).run("r")

    async def race():
        first = asyncio.create_task(run.acall("pay", ORDER, call_id="a"))
        await asyncio.to_thread(till.entered.wait, 60)
        twin = await run.acall("pay", ORDER, call_id="b")
        till.released.set()
        return await first, twin

    first, twin = asyncio.run(race())
    assert (outcome(first), outcome(twin)) == ("found", "in_progress")
    assert "wait" in twin.recovery.advice.lower()
    assert outcome(run.call("pay", ORDER, call_id="c")) == "replayed"
    assert len(till.requests) == 1


def version(effect, **defaults):
    """`pay` as one deploy has it."""

    def plain(order_id: str, amount: int):
        return "none"

    def with_currency(order_id: str, amount: int, currency: str = defaults.get("currency")):
        return currency

    return tool(with_currency if defaults else plain, name="pay", effect=effect)


@pytest.mark.parametrize("key", [(), "order_id"])
@pytest.mark.parametrize("before", [{}, {"currency": "USD"}], ids=["added", "changed"])
def test_a_deploy_of_a_default_does_not_make_a_call_new(make_box, before, key):
    first = make_box(version(Irreversible(key=key), **before), approve=yes).run("r").call("pay", ORDER)
    run = make_box(version(Irreversible(key=key), currency="EUR"), approve=yes).run("r")
    again = run.call("pay", ORDER)
    assert again.replayed and again.value == first.value
    assert outcome(run.call("pay", ORDER | {"currency": "INR"})) == ("conflict" if key else "found")


def test_a_changed_default_is_not_covered_by_an_approval(make_box):
    box = make_box(version(Irreversible(), currency="USD"))
    box.inbox.approve(box.run("r").call("pay", ORDER).recovery.inbox_id, by="manager")
    again = make_box(version(Irreversible(), currency="EUR")).run("r").call("pay", ORDER)
    assert outcome(again) == "approval_required"
    assert only(box.inbox.pending()).args["currency"] == "EUR"


def test_two_instances_need_two_names(make_box):
    class Account:
        @tool(effect=Irreversible())
        def pay(self, amount: int):
            return "paid"

    ours, theirs = Account(), Account()
    with make_box(ours.pay, approve=yes).run("a"), pytest.raises(UsageError, match="name"):
        theirs.pay(1)
    run = make_box(ours.pay, tool(theirs.pay, name="pay_theirs"), approve=yes).run("b")
    assert [outcome(run.call(name, {"amount": 1})) for name in ("pay", "pay_theirs")] == ["found", "found"]


@pytest.mark.parametrize("kind", WRITES)
def test_a_key_always_replays_across_turns_and_runs(make_box, kind):
    till = Till()
    run = make_box(till.tool(kind, key="order_id"), note, approve=yes).run("a")
    run.call("pay", ORDER)
    run.call("note")
    run.progress()
    assert outcome(run.call("pay", ORDER)) == "replayed"
    assert outcome(make_box(till.tool(kind, key="order_id")).run("b").call("pay", ORDER)) == "replayed"
    assert len(till.charges) == 1


@pytest.mark.parametrize(("fault", "says"), [(None, "has happened"), (LOST, "may or may not")])
def test_a_conflict_says_whether_the_holder_happened_and_not_its_arguments(make_box, fault, says):
    till = Till(fault)
    box = make_box(till.tool(key="order_id"), approve=yes)
    box.run("a").call("pay", ORDER | {"memo": "a private memo"})
    conflict = box.run("b").call("pay", ORDER)
    assert (conflict.code, conflict.recovery.tier) == ("conflict", "replan")
    assert says in conflict.message and "private" not in conflict.render() + str(box.run("b").trace())
    assert len(till.requests) == 1


@pytest.mark.parametrize("first", [Error("rejected", "declined"), Empty("nothing was due"), None])
def test_a_write_that_did_not_happen_or_was_undone_frees_its_key(make_box, first):
    box = make_box(Till(first).tool(Reversible, key="order_id"))
    box.run("a").call("pay", ORDER)
    box.run("a").rollback()
    assert outcome(box.run("b").call("pay", ORDER | {"amount": 5})) == "found"
    assert outcome(box.run("a").call("pay", ORDER)) == "conflict"


@pytest.mark.parametrize(("key", "second"), [(("tenant", "order_id"), "found"), ("order_id", "conflict")])
def test_one_tenant_never_gets_anothers_result(make_box, key, second):
    @tool(effect=Irreversible(key=key))
    def pay(order_id: str, tenant: Annotated[str, Injected("tenant")]):
        return tenant

    box = make_box(pay, approve=yes)
    results = [box.run(name, context={"tenant": name}).call("pay", {"order_id": "o1"}) for name in "ab"]
    assert [outcome(result) for result in results] == ["found", second]


def test_a_replay_from_another_run_passes_the_guards_first(make_box):
    box = make_box(Till().tool(Reversible, key="order_id", options={"requires": [Filled("user")]}))
    box.run("a", facts={"user": "u"}).call("pay", ORDER)
    assert outcome(box.run("b").call("pay", ORDER)) == "precondition_failed"
    assert len(box.run("a").rollback().undone) == 1


def test_a_repeat_that_failed_keeps_its_key_and_still_needs_a_name(make_box):
    till = Till(None, Error("rejected", "declined"))
    run = make_box(till.tool(), approve=manager).run("r")
    run.call("pay", ORDER)
    run.progress()
    assert outcome(run.call("pay", ORDER)) == "rejected"
    assert outcome(make_box(till.tool(), approve=yes).run("r").call("pay", ORDER)) == "approval_required"
    assert outcome(run.call("pay", ORDER)) == "found"
    assert till.requests[0] != till.requests[1] == till.requests[2]


def test_a_twin_collects_a_reversible_result_once(make_box):
    till = Till(LATE)
    run = make_box(till.tool(Reversible)).run("r")
    with ThreadPoolExecutor() as pool:
        pool.submit(run.call, "pay", ORDER)
        assert till.entered.wait(60)
        assert outcome(run.call("pay", ORDER)) == "in_progress"
        till.released.set()
    assert [outcome(run.call("pay", ORDER)) for _ in range(2)] == ["replayed", "found"]


def test_a_changed_default_in_the_key_does_not_make_a_call_new(make_box):
    effect = Irreversible(key=("order_id", "currency"))
    runs = [make_box(version(effect, currency=default), approve=yes).run("r") for default in ("USD", "EUR")]
    assert [outcome(run.call("pay", ORDER)) for run in runs] == ["found", "replayed"]


@pytest.mark.parametrize(("second", "expected"), [("USD", "replayed"), ("EUR", "found")])
def test_a_nested_field_that_is_given_does_not_depend_on_its_default(make_box, second, expected):
    def deploy(default):
        class Money(BaseModel):
            currency: str = default

        return make_box(sender(Money), approve=yes).run("r")

    deploy("USD").call("send", {"what": {"currency": "USD"}})
    assert outcome(deploy("EUR").call("send", {"what": {"currency": second}})) == expected


@pytest.mark.parametrize(("wait", "then"), [(599, "replayed"), (601, "approval_required")])
def test_an_identical_write_is_a_repeat_after_ten_minutes_unless_it_is_redelivered(make_box, clock, wait, then):
    run = make_box(Till().tool(), approve=yes).run("r")
    run.call("pay", ORDER, call_id="c1")
    clock.advance(wait)
    assert [outcome(run.call("pay", ORDER, call_id=id)) for id in ("c2", "c1")] == [then, "replayed"]


def test_the_ten_minutes_begin_when_the_model_hears_of_the_write(make_box, clock):
    box = make_box(Till().tool())
    box.inbox.approve(box.run("r").call("pay", ORDER).recovery.inbox_id, by="finance")
    box.run("r").resume()
    clock.advance(3600)
    assert [outcome(box.run("r").call("pay", ORDER)) for _ in range(2)] == ["replayed"] * 2


@pytest.mark.parametrize(("arguments", "then"), [({}, "approval_required"), ({"wrong": 1}, "replayed")])
def test_an_identical_write_is_a_repeat_after_an_undeclared_tool_has_run(make_box, arguments, then):
    run = make_box(Till().tool(), tool(lambda: "ok", name="shell"), approve=yes).run("r")
    run.call("pay", ORDER)
    run.call("shell", arguments)
    assert outcome(run.call("pay", ORDER)) == then


def test_a_twin_that_comes_back_after_another_tool_is_asked_about(make_box):
    till = Till(LATE)
    run = make_box(till.tool(Reversible), tool(lambda: "ok", name="wait")).run("r")
    with ThreadPoolExecutor() as pool:
        pool.submit(run.call, "pay", ORDER)
        assert till.entered.wait(60)
        assert outcome(run.call("pay", ORDER)) == "in_progress"
        till.released.set()
    run.call("wait")
    assert (outcome(run.call("pay", ORDER)), len(till.charges)) == ("approval_required", 1)
