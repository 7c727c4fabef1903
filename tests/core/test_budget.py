"""Costs are reserved with the claim, and never pass the budget."""

import asyncio
import decimal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.till import DROPPED, LOST, ORDER, OTHER, Till, both_ways, only, outcome, reader, tier, yes
from toolsdk import DryRunnable, Empty, Error, Irreversible, Policy, Reversible, UsageError

COSTS = {"cost": "amount"}


def order(n, amount):
    return {"order_id": f"o{n}", "amount": amount}


@both_ways
def test_by_step_eight_the_budget_is_not_forgotten(make_box, way):
    till = Till()
    for n in range(8):
        run = way(make_box(till.tool(Reversible, options=COSTS), budget=750).run("r"))
        result = run.call("pay", order(n, 100))
    assert (result.code, tier(result), len(till.charges)) == ("budget_exceeded", "ask_human", 7)
    assert "50 of the budget of 750" in result.message
    assert outcome(run.call("pay", order(8, 50))) == "found"
    assert make_box().inbox.pending() == []


@pytest.mark.parametrize("workers", ["threads", "tasks"])
@pytest.mark.parametrize("kind", ["read", "write"])
def test_parallel_calls_do_not_overspend_together(make_box, workers, kind):
    pay = Till().tool(options=COSTS) if kind == "write" else reader(str, "pay", cost=lambda call: 100)[0]
    run = make_box(pay, budget=350, approve=yes, max_stall=None).run("r")
    calls = [order(n, 100) if kind == "write" else {"query": str(n)} for n in range(12)]

    async def gather():
        return await asyncio.gather(*(run.acall("pay", args) for args in calls))

    with ThreadPoolExecutor(12) as pool:
        results = asyncio.run(gather()) if workers == "tasks" else pool.map(lambda args: run.call("pay", args), calls)
        assert Counter(map(outcome, results)) == {"found": 3, "budget_exceeded": 9}


def test_sums_are_exact_and_each_run_has_its_own(make_box):
    box = make_box(Till().tool(Reversible, options={"cost": lambda call: float(call.args["amount"])}), budget=1000.3)
    with decimal.localcontext(prec=2):
        results = [box.run("a").call("pay", order(n, amount)) for n, amount in enumerate([1000.1, 0.2, 0.01, 0])]
    assert [outcome(each) for each in results] == ["found", "found", "budget_exceeded", "found"]
    assert outcome(box.run("b").call("pay", ORDER)) == "found"


@pytest.mark.parametrize("cost", [-1, float("nan"), float("inf"), None, "a lot", True])
def test_a_cost_that_is_negative_or_no_number_is_refused(make_box, cost):
    till = Till()
    run = make_box(till.tool(Reversible, options={"cost": lambda call: cost}), budget=100).run("r")
    assert (outcome(run.call("pay", ORDER)), till.requests) == ("budget_exceeded", [])


@pytest.mark.parametrize("first", [Error("rejected", "declined"), Empty("nothing was due"), None, DROPPED])
def test_a_cost_is_freed_if_not_applied_or_undone(make_box, clock, first):
    box = make_box(Till(first).tool(Reversible, options=COSTS), budget=100)
    run = box.run("r")
    run.call("pay", ORDER)
    run.rollback()
    clock.advance(30)
    for item in box.inbox.pending():
        box.inbox.resolve(item.id, happened=False, by="finance")
    assert [outcome(run.call("pay", order(n, 100))) for n in (2, 3)] == ["found", "budget_exceeded"]


@pytest.mark.parametrize(
    ("fault", "effect"),
    [(LOST, {}), (LOST, {"repeatable": True}), (None, {"undo": lambda *_: False}), (None, {"undo": lambda *_: 1 / 0})],
    ids=["unknown", "repeatable", "undo failed", "undo unknown"],
)
def test_a_cost_is_held_while_it_may_stand(make_box, fault, effect):
    run = make_box(Till(fault).tool(Reversible, options=COSTS, **effect), budget=100).run("r")
    run.call("pay", ORDER)
    run.rollback()
    assert outcome(run.call("pay", OTHER)) == "budget_exceeded"


def test_retries_resends_and_replays_are_not_counted_again(make_box):
    pay = Till(LOST, LOST, LOST).tool(Reversible, key="order_id", idempotent=True, options=COSTS)
    box = make_box(pay, budget=100)
    calls = [("a", ORDER)] * 3 + [("b", ORDER), ("b", OTHER), ("b", ORDER)]
    results = [outcome(box.run(name).call("pay", args)) for name, args in calls]
    assert results == ["outcome_unknown", "found", "replayed", "replayed", "found", "replayed"]


def test_a_read_that_failed_costs_nothing(make_box):
    search, _ = reader(lambda query: query or Error("rejected", "blank"), cost=lambda call: 1)
    run = make_box(search, budget=1).run("r")
    assert [outcome(run.call("search", {"query": q})) for q in ("", "a", "b")] == [
        "rejected",
        "found",
        "budget_exceeded",
    ]


def test_nobody_is_asked_to_approve_what_the_budget_refuses(make_box):
    box = make_box(Till().tool(Irreversible, options=COSTS), budget=99)
    assert outcome(box.run("r").call("pay", ORDER)) == "budget_exceeded"
    assert only(box.inbox.pending()).kind == "question"


def test_approvals_reserve_nothing_and_do_not_lift_the_budget(make_box):
    box = make_box(Till().tool(options=COSTS), budget=150)
    for args in (ORDER, OTHER):
        box.inbox.approve(box.run("r").call("pay", args).recovery.inbox_id, by="manager")
    assert [outcome(each) for each in box.run("r").resume()] == ["found", "budget_exceeded"]
    assert outcome(only(make_box(Till().tool(options=COSTS), budget=200).run("r").resume())) == "found"


def test_a_cost_can_come_from_the_preview(make_box):
    till = Till()
    till.fee = 20
    pay = till.tool(DryRunnable, options={"cost": lambda call: call.preview["total"]})
    run = make_box(pay, budget=230, approve=yes).run("r")
    assert [outcome(run.call("pay", args)) for args in (ORDER, OTHER)] == ["found", "budget_exceeded"]


def test_an_override_sets_a_tools_own_limit(make_box):
    run = make_box(Till().tool(Reversible, options=COSTS), overrides={"pay": Policy(budget=99)}).run("r")
    assert outcome(run.call("pay", ORDER)) == "budget_exceeded"


@pytest.mark.parametrize("policy", [{"budget": 10}, {"overrides": {"pay": Policy(budget=10)}}])
def test_a_budget_that_no_tool_counts_against_is_refused(make_box, policy):
    with pytest.raises(UsageError, match="cost="):
        make_box(Till().tool(), **policy)
