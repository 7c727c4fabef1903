"""A call does no more work in a large ledger. SQLite counts its own steps, so nothing here is timed."""

from contextlib import closing
from itertools import count

from toolsdk import Empty, Irreversible, Limit, Policy, ReadOnly, Reversible, Rule, Toolbox, tool


@tool(effect=ReadOnly())
def look_up(order: int) -> int:
    return order


@tool(effect=Reversible(undo=lambda call, value: "released"))
def hold(order: int) -> str:
    return "held"


@tool(effect=Irreversible(verify=lambda call: Empty("none")))
def pay(order: int) -> str:
    return "paid"


@tool(effect=Irreversible(key="order"))
def refund(order: int) -> str:
    return "refunded"


def serve(box, run, order):
    for name in ("look_up", "hold", "pay", "pay"):
        assert run.call(name, {"order": order}).kind == "found"
    box.inbox.approve(run.call("refund", {"order": order}).recovery.inbox_id, by="finance")
    assert len(box.resume()) == 1 and run.catch_up()
    assert box.inbox.pending(tenant="acme") == [] and box.effects(tenant="acme", tool="pay", limit=1)


def steps(box, run, order):
    ticks, connection = count(), box._ledger.database._connection
    connection.set_progress_handler(lambda: next(ticks) and None, 1)
    serve(box, run, order)
    connection.set_progress_handler(None, 1)
    return next(ticks)


def test_no_statement_reads_through_a_tools_or_a_runs_history(tmp_path):
    limits = [Limit("all", calls=10**6, per=86_400)]
    policy = Policy(rules=[Rule("small", lambda call: True, "allow", tools=["pay"])], limits=limits)
    with closing(Toolbox([look_up, hold, pay, refund], policy=policy, ledger=tmp_path / "ledger.db")) as box:
        run, orders = box.run("long", tenant="acme"), count()

        def after(more):
            for _ in range(more):
                serve(box, run, next(orders))
                serve(box, box.run(f"short {(order := next(orders))}", tenant="acme"), order)
            return steps(box, run, next(orders))

        few, many = after(30), after(100)
    assert few > 1000 and many < 1.05 * few
