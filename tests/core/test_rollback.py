"""Undoing a run's writes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.support.till import DROPPED, LOST, ORDER, OTHER, Receipt, Till, both_ways, manager, note, only, outcome, yes
from toolsdk import DryRunnable, Empty, Error, Reversible, Toolbox, UsageError, tool
from toolsdk._data import walk
from toolsdk.testing import FakeClock


def orders(report):
    return [[each.args["order_id"] for each in part] for part in (report.undone, report.failed, report.remaining)]


@both_ways
def test_writes_are_undone_newest_first_and_once_after_a_restart(make_box, way):
    till = Till()
    for args in (ORDER, OTHER):
        make_box(till.tool(Reversible)).run("r").call("pay", args)
    make_box(till.tool(Reversible)).run("another").call("pay", ORDER)
    run = way(make_box(till.tool(Reversible)).run("r"))
    assert [each.key for each in run.effects()] == till.charges[:2]
    assert [orders(run.rollback()) for _ in range(2)] == [[["o2", "o1"], [], []], [[], [], []]]
    assert till.refunds == [Receipt(2, Decimal(100)), Receipt(1, Decimal(100))]
    assert run.effects() == []


def test_it_goes_on_past_what_it_cannot_undo(make_box):
    till = Till(None, None, LOST, Error("rejected", "declined"))
    hold = till.tool(Reversible, undo=lambda call, value: call.args["order_id"] != "stuck", options={"name": "hold"})
    run = make_box(hold, till.tool(), approve=yes).run("r")
    for name in ("fine", "stuck", "unknown", "declined"):
        run.call("hold", ORDER | {"order_id": name})
    run.call("pay", ORDER)
    report = run.rollback()
    assert orders(report) == [["fine"], ["stuck"], ["o1", "unknown"]]
    assert all(each.reason for each in report.failed + report.remaining)


@both_ways
def test_an_undo_has_the_calls_arguments_and_a_key_of_its_own(make_box, way):
    calls = []

    async def undo(call, value):
        calls.append(call)
        return len(calls) > 1

    till = Till()
    run = way(make_box(till.tool(DryRunnable, undo=undo), approve=yes).run("r"))
    run.call("pay", ORDER)
    assert [orders(run.rollback()) for _ in range(2)] == [[[], ["o1"], []], [["o1"], [], []]]
    assert (calls[0].args, calls[0].preview) == (ORDER | {"memo": ""}, {"total": 100})
    assert calls[0].key == calls[1].key != only(till.charges)


@pytest.mark.parametrize("answer", [False, Error("rejected", "too late"), Empty("nothing to refund")])
def test_an_effect_stands_if_its_undo_failed(make_box, answer):
    box = make_box(Till().tool(DryRunnable, undo=lambda call, value: answer), approve=yes)
    box.run("r").call("pay", ORDER)
    assert orders(box.run("r").rollback()) == [[], ["o1"], []]
    assert (outcome(box.run("r").call("pay", ORDER)), box.inbox.pending()) == ("replayed", [])


@pytest.mark.parametrize("happened", [False, True])
def test_an_unknown_undo_is_not_sent_again_and_asks_a_person(make_box, clock, happened):
    undos = []

    def undo(call, value):
        undos.append(value)
        raise TimeoutError

    box = make_box(Till().tool(Reversible, undo=undo, key="order_id", idempotent=True))
    run = box.run("r")
    run.call("pay", ORDER)
    assert [orders(run.rollback()) for _ in range(2)] == [[[], ["o1"], []]] * 2
    assert (outcome(run.call("pay", ORDER)), len(undos)) == ("outcome_unknown", 1)
    item = only(box.inbox.pending())
    assert "undo" in item.reason and "undo" in only(run.remaining())
    clock.advance(30)
    box.inbox.resolve(item.id, happened=happened, by="finance")
    assert outcome(run.call("pay", ORDER)) == ("found" if happened else "replayed")


def test_an_interrupted_undo_is_unknown(make_box):
    def undo(call, value):
        raise KeyboardInterrupt

    pay = Till().tool(Reversible, undo=undo)
    run = make_box(pay).run("r")
    run.call("pay", ORDER)
    with pytest.raises(KeyboardInterrupt):
        run.rollback()
    assert "undo" in only(make_box().inbox.pending()).reason


@pytest.mark.parametrize("key", [(), "order_id"])
def test_an_undone_effect_never_replays_and_gets_a_new_key(make_box, key):
    till = Till()
    run = make_box(till.tool(DryRunnable, key=key), approve=yes).run("r")
    for _ in range(10):
        assert outcome(run.call("pay", ORDER, call_id="a")) == "found"
        run.rollback()
    assert len(set(till.charges)) == len(till.refunds) == 10


def test_a_call_is_still_a_repeat_when_only_its_later_twins_were_undone(make_box):
    till = Till()
    run = make_box(till.tool(DryRunnable), approve=manager).run("r")
    run.call("pay", ORDER)
    kept = run.effects()
    for _ in range(9):
        run.progress()
        run.call("pay", ORDER)
        run.rollback(keep=kept)
    assert outcome(make_box(till.tool(DryRunnable), approve=yes).run("r").call("pay", ORDER)) == "approval_required"


def test_an_effect_that_another_run_relies_on_remains(make_box):
    till = Till()
    box = make_box(till.tool(Reversible, key="order_id"))
    for name in "ab":
        box.run(name).call("pay", ORDER)
    assert [orders(box.run(name).rollback()) for name in "ab"] == [[[], [], ["o1"]], [[], [], []]]
    assert till.refunds == []


def test_open_approvals_are_voided(make_box):
    box = make_box(Till().tool())
    run = box.run("r")
    box.inbox.approve(run.call("pay", ORDER).recovery.inbox_id, by="manager")
    run.call("pay", OTHER)
    run.rollback()
    assert box.inbox.pending() == run.resume() == run.remaining() == []
    assert outcome(run.call("pay", ORDER)) == "approval_required"


def test_a_rollback_while_the_approver_thinks_wins(make_box):
    till = Till()
    run = make_box(till.tool(), approve=lambda item: bool(run.rollback())).run("r")
    assert (outcome(run.call("pay", ORDER)), till.requests) == ("denied", [])


def test_an_undo_gets_the_default_that_the_write_had_and_its_owner(make_box):
    undone = []

    def deploy(default):
        class Shop:
            @tool(effect=Reversible(lambda call, value: undone.append((call.owner.name, call.args["currency"]))))
            def hold(self, currency: str = default):
                return "held"

            name = default

        return make_box(Shop().hold).run("r")

    deploy("USD").call("hold")
    deploy("EUR").rollback()
    assert undone == [("EUR", "USD")]


def test_a_write_whose_tool_is_gone_remains(make_box):
    make_box(Till().tool(Reversible)).run("r").call("pay", ORDER)
    assert orders(make_box(note).run("r").rollback()) == [[], [], ["o1"]]


@pytest.mark.parametrize("where", ["dry run", "preview"])
def test_nothing_is_undone_from(make_box, where):
    till = Till()
    probe = Till().tool(DryRunnable, preview=lambda call: call.run.rollback(), options={"name": "probe"})
    box = make_box(till.tool(Reversible), probe)
    box.run("r").call("pay", ORDER)
    with pytest.raises(UsageError):
        box.run("r", dry_run=True).rollback() if where == "dry run" else box.run("r").call("probe", ORDER)
    assert till.refunds == []


def test_two_rollbacks_at_once_still_undo_newest_first(ledger):
    document, undoing, second_waits = ["v0"], threading.Event(), threading.Event()

    def restore(call, before):
        undoing.set()
        assert second_waits.wait(60)
        document[0] = before

    def save(text: str) -> str:
        before, document[0] = document[0], text
        return before

    class Watched(FakeClock):
        def sleep(self, seconds):
            second_waits.set()
            time.sleep(seconds)

    run = Toolbox([tool(save, effect=Reversible(undo=restore))], ledger=ledger, clock=Watched()).run("r")
    for text in ("v1", "v2", "v3"):
        run.call("save", {"text": text})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run.rollback)
        assert undoing.wait(60)
        reports = [run.rollback(), first.result()]
    assert (document, sum(len(each.undone) for each in reports), run.effects()) == (["v0"], 3, [])


@pytest.mark.parametrize(("rows", "undone"), [(15_000, [15_000]), (100_001, [])])
def test_an_undo_gets_all_of_the_rows_or_does_not_run(make_box, rows, undone):
    got = []
    effect = Reversible(undo=lambda call, value: got.append(len(value)))
    run = make_box(tool(lambda: iter(range(rows)), name="clear", effect=effect)).run("r")
    run.call("clear")
    report = run.rollback()
    assert (got, len(report.undone), len(report.failed)) == (undone, len(undone), 1 - len(undone))


def test_a_result_too_large_to_store_is_not_undone_or_replayed_as_whole(make_box, monkeypatch):
    monkeypatch.setattr(walk, "_MAX_NODES", 500)
    effect = Reversible(key="job", undo=lambda call, value: None)
    run = make_box(tool(lambda job: [[0] * 100 for _ in range(9)], name="export", effect=effect)).run("r")
    assert [run.call("export", {"job": "A"}).partial for _ in range(2)] == [False, True]
    assert "whole result" in only(run.rollback().failed).reason


@pytest.mark.parametrize(("failure", "effect"), [(DROPPED, {"idempotent": True}), (Error("rate_limited", "wait"), {})])
def test_a_write_is_not_tried_again_after_a_rollback(make_box, clock, monkeypatch, failure, effect):
    till = Till(failure)
    run = make_box(till.tool(**effect), approve=yes).run("r")
    monkeypatch.setattr(clock, "sleep", lambda seconds: run.rollback())
    assert isinstance(run.call("pay", ORDER), Error)
    assert len(till.requests) == 1
