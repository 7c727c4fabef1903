"""A `Limit` counts over all runs, and is taken and freed as a budget is."""

import decimal
from decimal import Decimal

import pytest

from tests.durability.shop import sql
from tests.support.till import DROPPED, LOST, Till, both_ways, note, only, outcome, reader, tier, yes
from toolsdk import Empty, Error, Limit, Policy, Reversible, Rule, UsageError
from toolsdk._ledger.prune import prune

DAY = 86_400
DAILY = Limit("daily", cost=100, per=DAY)
ASKING = Limit("daily", cost=100, per=DAY, then="ask")
COSTS = {"cost": "amount"}


def pay(box, order, amount, memo="", **run):
    return box.run(order, **run).call("pay", {"order_id": order, "amount": amount, "memo": memo})


def paying(*script, **effect):
    return Till(*script).tool(Reversible, options=COSTS, **effect)


@both_ways
def test_runs_share_a_limit_across_restarts_and_each_use_lapses_by_itself(make_box, clock, way):
    till = Till()

    def attempt(order, amount):
        box = make_box(till.tool(Reversible, options=COSTS), limits=[DAILY])
        return way(box.run(order)).call("pay", {"order_id": order, "amount": amount})

    for order in "abc":
        assert outcome(attempt(order, 30)) == "found"
        clock.advance(1000)
    refused = attempt("d", 70)
    assert (refused.code, refused.retry_after, tier(refused)) == ("budget_exceeded", DAY - 2000, "replan")
    assert "costs 70, and 10 is left" in refused.message and make_box().inbox.pending() == []
    clock.advance(refused.retry_after - 1)
    assert attempt("d", 70).retry_after == 1
    clock.advance(1)
    assert [outcome(attempt(*call)) for call in (("d", 70), ("e", 1))] == ["found", "budget_exceeded"]
    assert len(till.charges) == 4


def test_a_call_that_is_larger_than_the_limit_is_not_told_to_wait(make_box):
    refused = pay(make_box(paying(), limits=[DAILY]), "a", 101)
    assert (refused.retry_after, "will not help" in refused.recovery.advice) == (None, True)


def test_the_wait_is_for_as_many_uses_as_it_takes_and_for_the_slowest_limit(make_box, clock):
    box = make_box(paying(), limits=[Limit("hourly", cost=100, per=3600), DAILY])
    for order in range(100):
        pay(box, str(order), 1)
        clock.advance(1)
    assert pay(box, "large", 80).retry_after == DAY - 21


def test_sums_are_exact(make_box):
    box = make_box(paying(), limits=[Limit("daily", cost=Decimal("1000.3"), per=DAY)])
    with decimal.localcontext(prec=2):
        results = [pay(box, str(n), amount) for n, amount in enumerate([1000.1, 0.2, 0.01, 0])]
    assert [outcome(each) for each in results] == ["found", "found", "budget_exceeded", "found"]


def test_by_gives_each_customer_one_allowance_however_its_id_is_typed(make_box):
    def customer(call):
        return int(memo) if (memo := call.args["memo"]) == "07" else memo

    box = make_box(paying(), limits=[Limit("daily", cost=100, per=DAY, by=customer)])
    results = [outcome(pay(box, f"o{n}", 60, memo)) for n, memo in enumerate(["7", "acme", "07", " ACME"])]
    assert results == ["found", "found", "budget_exceeded", "budget_exceeded"]


def test_by_may_be_async_and_name_the_tenant(make_box):
    async def tenant(call):
        return await call.run.atenant()

    box = make_box(paying(), limits=[Limit("daily", cost=100, per=DAY, by=tenant)])
    results = [outcome(pay(box, f"o{n}", 60, tenant=name)) for n, name in enumerate(["acme", "globex", "acme"])]
    assert results == ["found", "found", "budget_exceeded"]


def test_a_by_that_raises_denies(make_box):
    box = make_box(paying(), limits=[Limit("daily", cost=100, per=DAY, by=lambda call: call.args["customer"])])
    assert (outcome(result := pay(box, "a", 1)), "KeyError" in result.message) == ("denied", True)


@pytest.mark.parametrize("first", [Error("rejected", "declined"), Empty("nothing was due"), None, DROPPED])
def test_a_use_is_freed_if_the_write_did_not_happen_or_is_undone(make_box, clock, first):
    box = make_box(paying(first), limits=[DAILY])
    pay(box, "a", 100)
    box.run("a").rollback()
    clock.advance(30)
    for item in box.inbox.pending():
        box.inbox.resolve(item.id, happened=False, by="finance")
    assert [outcome(pay(box, order, 100)) for order in "bc"] == ["found", "budget_exceeded"]


@pytest.mark.parametrize(
    ("fault", "effect"),
    [(LOST, {}), (LOST, {"repeatable": True}), (None, {"undo": lambda *_: False}), (None, {"undo": lambda *_: 1 / 0})],
    ids=["unknown", "repeatable", "undo failed", "undo unknown"],
)
def test_a_use_is_held_while_its_write_may_stand(make_box, clock, fault, effect):
    box = make_box(paying(fault, **effect), limits=[DAILY])
    pay(box, "a", 100)
    box.run("a").rollback()
    clock.advance(DAY - 1)
    assert outcome(pay(box, "b", 1)) == "budget_exceeded"


def test_a_write_that_is_sent_again_counts_once_and_from_then_on(make_box, clock):
    box = make_box(paying(DROPPED, key="order_id", idempotent=True), limits=[DAILY], call_attempts=1)
    assert outcome(pay(box, "a", 60)) == "outcome_unknown"
    clock.advance(1000)
    assert [outcome(pay(box, *call)) for call in (("a", 60), ("a", 60), ("b", 40))] == ["found", "replayed", "found"]
    assert pay(box, "c", 1).retry_after == DAY


def test_neither_prune_nor_forget_frees_a_use_and_prune_removes_those_that_have_lapsed(make_box, clock, ledger):
    box = make_box(paying(), limits=[DAILY])
    pay(box, "a", 50), pay(box, "b", 50)
    box.forget(run="a")
    prune(box._ledger, 0)
    assert outcome(pay(box, "c", 1)) == "budget_exceeded"
    clock.advance(DAY)
    prune(box._ledger, 0)
    assert sql(ledger, "SELECT 1 FROM toolsdk_uses UNION ALL SELECT 1 FROM toolsdk_allowances") == []


def test_calls_make_it_a_rate_limit_of_the_tools_that_it_names(make_box, clock):
    (search, queries), look = reader(lambda query: query or Error("rejected", "blank")), reader(str, "look")[0]
    box = make_box(search, look, note, limits=[Limit("api", calls=2, per=60, tools=["search", "note"])])
    calls = [("search", {}), ("search", {"query": "a"}), ("note", {}), ("look", {"query": "a"})]
    assert [outcome(box.run("a").call(*call)) for call in calls] == ["rejected", "found", "found", "found"]
    refused = [box.run("b").call("search", {"query": str(n)}) for n in range(4)]
    assert {(each.code, each.retry_after, tier(each)) for each in refused} == {("rate_limited", 60, "retry_step")}
    clock.advance(60)
    assert (outcome(box.run("b").call("search", {"query": "b"})), queries) == ("found", ["", "a", "b"])


def test_a_model_that_hammers_at_a_limit_is_in_a_loop(make_box):
    run = make_box(paying(), limits=[DAILY]).run("r")
    assert [outcome(run.call("pay", {"order_id": "a", "amount": 101})) for _ in range(9)][-1] == "stopped"


def test_an_overrides_limits_are_added_to_the_toolboxs(make_box):
    own = Policy(limits=[Limit("few", calls=2, per=DAY)])
    box = make_box(paying(), note, limits=[DAILY], overrides={"pay": own})
    results = [outcome(pay(box, f"o{n}", amount)) for n, amount in enumerate([101, 1, 1, 1])]
    assert results == ["budget_exceeded", "found", "found", "rate_limited"]
    assert outcome(box.run("r").call("note")) == "found"


def test_nobody_is_asked_for_what_a_limit_denies_and_an_approval_outlasts_a_refusal(make_box, clock):
    box = make_box(Till().tool(options=COSTS), limits=[DAILY])
    assert (outcome(pay(box, "large", 101)), box.inbox.pending()) == ("budget_exceeded", [])
    for order in "ab":
        box.inbox.approve(pay(box, order, 60).recovery.inbox_id, by="finance")
        clock.advance(1)
    box = make_box(Till().tool(options=COSTS), limits=[Limit("daily", cost=100, per=600)])
    assert [outcome(each) for each in box.resume()] == ["found", "budget_exceeded"]
    assert "will run once there is room" in box.run("b").catch_up()
    clock.advance(600)
    assert [outcome(each) for each in box.resume()] == ["found"]


def test_with_ask_a_person_lets_one_call_pass_whatever_the_rules_allow(make_box):
    box = make_box(paying(), limits=[ASKING], rules=[Rule("all", lambda call: True, "allow")])
    assert [outcome(pay(box, order, 60)) for order in "abc"] == ["found", "approval_required", "approval_required"]
    first, second = box.inbox.pending()
    assert "'daily' allows 100" in first.reason
    box.inbox.approve(first.id, by="finance")
    box.inbox.deny(second.id, by="finance")
    assert [outcome(pay(box, *call)) for call in (("b", 60), ("c", 60))] == ["found", "denied"]
    assert outcome(pay(box, "d", 1)) == "approval_required"


def test_a_yes_from_before_the_limit_was_reached_does_not_pass_it(make_box):
    till = Till()
    box = make_box(till.tool(options=COSTS), limits=[ASKING])
    for order in "ab":
        box.inbox.approve(pay(box, order, 60).recovery.inbox_id, by="finance")
    assert [outcome(each) for each in box.resume()] == ["found", "approval_required"]
    again = only(box.inbox.pending())
    assert "limit has been reached since" in again.reason
    box.inbox.approve(again.id, by="finance")
    assert (outcome(only(box.resume())), len(till.charges)) == ("found", 2)


def test_an_approvers_edit_cannot_pass_a_limit(make_box):
    till = Till()
    box = make_box(till.tool(options=COSTS), limits=[DAILY])
    box.inbox.approve(pay(box, "a", 60).recovery.inbox_id, by="finance", args={"amount": 600})
    assert (outcome(only(box.resume())), till.charges) == ("approval_required", [])


def test_a_request_ends_when_the_limit_has_room_again(make_box, clock):
    box = make_box(paying(), limits=[ASKING])
    pay(box, "a", 60), pay(box, "b", 60)
    clock.advance(DAY)
    assert (outcome(pay(box, "b", 60)), box.inbox.pending()) == ("found", [])


def test_a_read_may_be_asked_about_too(make_box):
    box = make_box(reader(str)[0], limits=[Limit("api", calls=0, per=60, then="ask")])
    assert outcome(box.run("r").call("search", {"query": "a"})) == "approval_required"
    assert outcome(make_box(reader(str)[0], limits=box.policy.limits, approve=yes).run("r").call("search")) == "empty"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "either `cost` or `calls`"),
        ({"cost": 1, "calls": 1}, "either `cost` or `calls`"),
        ({"cost": float("nan")}, "`cost` is"),
        ({"cost": "100"}, "`cost` is"),
        ({"calls": 1.5}, "`calls` is"),
        ({"calls": 1, "per": 0}, "`per` is seconds"),
        ({"calls": 1, "by": "customer"}, "call.args"),
        ({"calls": 1, "then": "allow"}, "'deny' or 'ask'"),
        ({"calls": 1, "tools": []}, "names no tool"),
        ({"calls": 1, "tools": ["pya"]}, "Did you mean 'pay'"),
        ({"cost": 1, "tools": ["pay", "note"]}, "note has no cost"),
        ({"calls": 1, "name": "daily"}, "Two limits are named"),
    ],
)
def test_a_limit_that_could_not_work_is_refused(make_box, options, said):
    with pytest.raises(UsageError, match=said):
        make_box(paying(), note, limits=[DAILY, Limit(**{"name": "other", "per": 60} | options)])


def test_a_limit_on_cost_that_no_tool_counts_against_is_refused(make_box):
    with pytest.raises(UsageError, match="cost="):
        make_box(note, limits=[DAILY])
