"""SIGKILL at each point of the write path, and then a restart."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from benchmarks import kills
from tests.durability.shop import NO_LOOPS, ORDER, die, ending, exit_code, payment, waiting, yes
from toolsdk import Policy, Toolbox
from toolsdk._ledger import processes
from toolsdk.testing import Crash, with_faults

# Observers hear of an event just after its commit.
COMMITS = {"waiting": "asked", "approved": "approved", "running": "claimed", "done": "recorded"}
COMMITS |= {"undoing": "undo_claimed", "undone": "undo_recorded"}
LONG_AFTER = 3600


def pay_and_die(ledger, bank, point, options):
    def at(reached):
        if reached == point:
            die()

    def observe(event):
        at(COMMITS.get(event.data.get("state") or event.data.get("status")))

    policy = Policy(approve=yes, observers=[observe], lease=LONG_AFTER / 2)
    run = Toolbox([payment(bank, at=at, **options)], policy=policy, ledger=ledger).run("r")
    run.call("pay", ORDER, call_id="before")
    run.rollback()


@pytest.fixture
def restarted(ledger, make_box, bank):
    def kill_and_restart(point, **options):
        assert exit_code(pay_and_die, ledger, bank, point, options) == -signal.SIGKILL
        return make_box(payment(bank, **options), approve=yes, **NO_LOOPS)

    return kill_and_restart


@pytest.mark.parametrize("key", [(), "order"], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize(("point", "then"), [("asked", "ran"), ("approved", "ran"), ("recorded", "replayed")])
def test_a_kill_outside_the_claim_leaves_no_doubt(restarted, bank, point, then, key):
    box = restarted(point, key=key)
    assert ending(box.run("r").call("pay", ORDER, call_id="after")) == then
    assert bank.charges() == {"o1": 1}
    assert box.inbox.pending() == []


@pytest.mark.parametrize("key", [(), "order"], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize(("point", "happened"), [("claimed", False), ("before_effect", False), ("after_effect", True)])
def test_a_kill_under_the_claim_goes_to_a_person(restarted, bank, clock, point, happened, key):
    box = restarted(point, key=key)
    run, reworded = box.run("r"), ORDER | {"memo": "again"}
    assert ending(run.call("pay", ORDER)) == "in_progress"
    assert ending(run.call("pay", reworded)) == ("conflict" if key else "in_progress")
    assert len(run.remaining()) == 1
    clock.advance(LONG_AFTER)
    item = waiting(box, "outcome")
    assert (item.tool, item.args["order"]) == ("pay", "o1")
    assert ending(run.call("pay", ORDER)) == "outcome_unknown"
    assert ending(run.call("pay", reworded)) == ("conflict" if key else "approval_required")
    assert bank.charges()["o1"] == happened

    box.inbox.resolve(item.id, happened=happened, value=bank.receipt("o1"), by="finance")
    result = run.call("pay", ORDER)
    assert (ending(result), result.value) == ("replayed" if happened else "ran", "o1/1")
    assert bank.charges() == {"o1": 1}


@pytest.mark.parametrize(
    ("option", "point", "then", "charges"),
    [
        ("verify", "after_effect", "replayed", 1),
        ("verify", "before_effect", "ran", 1),
        ("idempotent", "after_effect", "ran", 1),
        ("idempotent", "before_effect", "ran", 1),
    ],
)
def test_what_settles_a_kill_without_a_person(restarted, bank, clock, option, point, then, charges):
    box = restarted(point, **{option: True})
    clock.advance(LONG_AFTER)
    assert ending(box.run("r").call("pay", ORDER)) == then
    assert bank.charges()["o1"] == charges
    assert box.inbox.pending() == []


@pytest.mark.parametrize("key", [(), "order"], ids=["unkeyed", "keyed"])
def test_the_next_caller_completes_a_write_whose_process_is_gone(restarted, bank, clock, key):
    box = restarted("before_effect", verify=True, key=key, settle=20)
    assert ending(box.run("r").call("pay", ORDER)) == "ran"
    assert (clock.sleeps, bank.charges(), box.inbox.pending()) == ([20], {"o1": 1}, [])


def test_a_request_that_lands_after_its_process_is_gone_is_not_sent_again(restarted, bank, clock, monkeypatch):
    box = restarted("before_effect", verify=True)
    clock.advance(LONG_AFTER)  # However long it was silent, it may have sent the request just before it died.
    monkeypatch.setattr(clock, "sleep", lambda seconds: bank.charge("o1"))
    assert ending(box.run("r").call("pay", ORDER)) == "replayed"
    assert bank.charges() == {"o1": 1}


def test_a_long_settle_after_a_crash_is_handed_back(restarted, bank, clock):
    run = restarted("before_effect", verify=True, settle=600).run("r")
    assert (run.call("pay", ORDER).retry_after, bank.charges()) == (600, {})
    clock.advance(600)
    assert ending(run.call("pay", ORDER)) == "ran"


def test_a_process_on_another_host_is_never_taken_for_gone(restarted, bank, clock, monkeypatch):
    box = restarted("before_effect", verify=True)
    monkeypatch.setattr(processes, "address", lambda: "elsewhere 1 1")
    for _ in range(2):
        clock.advance(LONG_AFTER)
        assert ending(box.run("r").call("pay", ORDER)) == "outcome_unknown"
    assert bank.charges() == {}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_process_id_that_was_reused_or_not_yet_reaped_is_gone():
    host, pid, started = processes.address().split()
    assert [processes.is_gone(f"{host} {pid} {each}") for each in (started, "1")] == [False, True]
    code = "from toolsdk._ledger.processes import address; print(address())"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        address = process.stdout.read().strip()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert processes.is_gone(address)


@pytest.mark.parametrize(
    ("point", "happened"), [("undo_claimed", False), ("before_refund", False), ("after_refund", True)]
)
def test_a_kill_during_an_undo_never_refunds_twice(restarted, bank, clock, point, happened):
    box = restarted(point, undo=True, key="order")
    run = box.run("r")
    assert len(run.rollback().failed) == 1
    clock.advance(LONG_AFTER)
    item = waiting(box, "outcome")
    assert "undo" in item.reason
    assert len(run.rollback().failed) == 1
    assert ending(run.call("pay", ORDER)) == "outcome_unknown"
    assert bank.refunds()["o1"] == happened

    box.inbox.resolve(item.id, happened=happened, by="finance")
    assert len(run.rollback().undone) == (not happened)
    assert bank.charges() == bank.refunds() == {"o1": 1}


def test_a_kill_after_an_undo_leaves_nothing_to_undo(restarted, bank):
    report = restarted("undo_recorded", undo=True).run("r").rollback()
    assert report.undone == report.failed == report.remaining == []
    assert bank.charges() == bank.refunds() == {"o1": 1}


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(("fault", "point"), [("crash_before", "before_effect"), ("crash_after", "after_effect")])
def test_a_simulated_crash_leaves_what_a_real_one_does(restarted, make_box, bank, clock, fault, point, asynchronous):
    simulated = make_box(with_faults(payment(bank), fault), approve=yes, lease=LONG_AFTER / 2, **NO_LOOPS).run("fake")
    with pytest.raises(Crash):
        asyncio.run(simulated.acall("pay", ORDER)) if asynchronous else simulated.call("pay", ORDER)
    runs = [restarted(point).run("r"), simulated]
    for wait in (0, LONG_AFTER):
        clock.advance(wait)
        real, fake = (
            [ending(run.call("pay", ORDER | {"memo": memo})) for memo in ("", "again")]
            + [(event.kind, event.data.get("state"), event.data.get("why")) for event in run.trace()]
            for run in runs
        )
        assert real == fake


def test_kills_at_random_moments(ledger, bank):
    tally = kills.run(ledger, bank, kills=8, seed=1)
    assert tally["kills"] == 8
    assert tally["charges"] >= 8
    assert [tally[fault] for fault in kills.FAULTS] == [0] * len(kills.FAULTS)
