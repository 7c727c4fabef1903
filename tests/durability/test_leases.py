"""Claims that are kept alive, claims that go silent, and bodies that finish after they were given up."""

import asyncio
import contextlib
import gc
import itertools
import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.durability.shop import (
    HANG,
    NO_LOOPS,
    ORDER,
    child,
    ending,
    eventually,
    exit_code,
    join_abandoned_bodies,
    payment,
    processes,
    sql,
    waiting,
    yes,
)
from toolsdk import Empty, Error, Found, Irreversible, Policy, Toolbox, UsageError, current_call, tool
from toolsdk._attempts import frames, leftovers
from toolsdk._ledger.leases import Keeper, is_held
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.transaction import Tx
from toolsdk.testing import assert_result


def pay_slowly(ledger, bank, link, lease):
    def wait_for_word(point):
        if point == "before_effect":
            link.send("claimed")
            link.recv()

    policy = Policy(approve=yes, lease=lease)
    run = Toolbox([payment(bank, at=wait_for_word, verify=True)], policy=policy, ledger=ledger).run("r")
    link.send(ending(run.call("pay", ORDER)))


@pytest.fixture
def slow_worker(ledger, bank):
    """`slow_worker(lease)` is a process that holds a claim, and a function that lets its body go on."""
    with contextlib.ExitStack() as stack:

        def start(lease):
            ours, theirs = map(stack.enter_context, processes.Pipe())
            process = stack.enter_context(child(pay_slowly, ledger, bank, theirs, lease))
            assert ours.poll(HANG) and ours.recv() == "claimed"

            def finish():
                ours.send("go on")
                assert ours.poll(HANG)
                return ours.recv()

            return process, finish

        yield start


def lease_end(ledger):
    ((data, renewed_until),) = sql(ledger, "SELECT data, renewed_until FROM toolsdk_effects")
    return max(json.loads(data)["lease_until"], renewed_until)


def test_a_running_body_keeps_its_claim_past_the_first_lease(slow_worker, ledger, make_box, bank, clock):
    _, finish = slow_worker(lease=0.3)
    first = lease_end(ledger)
    eventually(lambda: lease_end(ledger) > first + 0.3)
    clock.advance(first + 0.3 - clock.now())
    box = make_box(payment(bank), approve=yes, call_attempts=1)
    assert box.inbox.pending() == []
    assert ending(box.run("r").call("pay", ORDER)) == "in_progress"
    assert finish() == "ran"
    assert ending(box.run("r").call("pay", ORDER)) == "replayed"
    assert bank.charges() == {"o1": 1}


def test_a_frozen_process_is_doubted_not_replaced_and_its_late_success_counts(slow_worker, make_box, bank, clock):
    process, finish = slow_worker(lease=1800)
    os.kill(process.pid, signal.SIGSTOP)
    clock.advance(3600)
    box = make_box(payment(bank, verify=True), approve=yes, **NO_LOOPS)
    assert ending(box.run("r").call("pay", ORDER)) == "outcome_unknown"  # Although `verify` finds no charge.
    assert waiting(box, "outcome").tool == "pay"
    os.kill(process.pid, signal.SIGCONT)
    assert finish() == "ran"
    assert box.inbox.pending() == []
    assert_result(box.run("r").last("pay"), Found, value="o1/1")
    assert "already succeeded" in box.run("r").call("pay", ORDER).message
    assert bank.charges() == {"o1": 1}


def test_postgres_times_leases_by_its_own_clock(postgres_ledger, bank, monkeypatch):
    leases, now = [], time.time()
    pay = payment(bank, at=lambda point: leases.append(lease_end(postgres_ledger)))
    run = Toolbox([pay], policy=Policy(approve=yes), ledger=postgres_ledger).run("r")
    monkeypatch.setattr(time, "time", lambda: now - 10**6)
    run.call("pay", ORDER)
    assert leases[0] > now


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_body_abandoned_at_its_timeout_holds_everything_until_it_ends(ledger, make_box, bank, clock, succeeds):
    def hang(point):
        if point == "before_effect":
            assert go_on.wait(HANG) and succeeds

    go_on = threading.Event()
    impatient = make_box(payment(bank, verify=True, settle=0, timeout=0.01, at=hang), approve=yes)
    assert ending(impatient.run("r").call("pay", ORDER)) == "outcome_unknown"
    clock.advance(3600)
    box = make_box(payment(bank, verify=True), approve=yes, **NO_LOOPS)
    assert ending(box.run("r").call("pay", ORDER)) == "outcome_unknown"
    with pytest.raises(UsageError, match="still running"):
        box.inbox.resolve(waiting(box, "outcome").id, happened=False, by="finance")
    go_on.set()
    join_abandoned_bodies()
    assert len(box.inbox.pending()) == (not succeeds)
    assert ending(box.run("r").call("pay", ORDER)) == ("replayed" if succeeds else "ran")
    assert bank.charges() == {"o1": 1}


def test_one_renewal_that_raises_is_not_the_last():
    renewed = threading.Semaphore(0)
    keeper = Keeper(lambda effect_ids, lease: (renewed.release(), 1 / 0))
    keeper.hold("claim", "effect", 0.03)
    try:
        assert all(renewed.acquire(timeout=HANG) for _ in range(3))
    finally:
        keeper.release("claim")


def test_a_ledger_that_is_collected_holds_no_claim():
    ledger = Ledger(":memory:")
    ledger.keeper.hold("forgotten", "effect", 30)
    assert is_held("forgotten")
    del ledger
    gc.collect()
    assert not is_held("forgotten")


def test_many_leases_are_renewed_by_one_statement_that_takes_no_runs_lock(ledger, monkeypatch):
    def count(tx, effect_ids, *rest):
        renew(tx, effect_ids, *rest)
        if len(effect_ids) == 40:
            locked.extend(tx._runs)
            tx.query("SELECT 1")  # The renewal goes out now, before the bodies end.
            all_at_once.set()

    @tool(effect=Irreversible(key="order"))
    async def pay(order: int) -> None:
        while not all_at_once.is_set():
            await asyncio.sleep(0.05)

    async def main():
        return await asyncio.gather(*(box.run(f"r{n}").acall("pay", {"order": n}) for n in range(40)))

    renew, locked, all_at_once = Tx.renew, [], threading.Event()
    monkeypatch.setattr(Tx, "renew", count)
    with contextlib.closing(Toolbox([pay], policy=Policy(approve=yes, lease=0.3), ledger=ledger)) as box:
        assert [ending(result) for result in asyncio.run(main())] == ["ran"] * 40
    assert locked == []
    assert sql(ledger, "SELECT count(*) FROM toolsdk_effects WHERE renewed_until > 0") == [(40,)]


def test_one_failure_to_start_a_thread_does_not_end_renewal(ledger, bank, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    def wait_for_renewal(point):
        if bank.charges():
            eventually(lambda: sql(ledger, "SELECT 1 FROM toolsdk_effects WHERE renewed_until > 0"))

    pay = payment(bank, at=lambda point: point == "before_effect" and wait_for_renewal(point))
    with contextlib.closing(Toolbox([pay], policy=Policy(approve=yes, lease=0.3), ledger=ledger)) as box:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            assert ending(box.run("r").call("pay", ORDER)) == "ran"
        assert ending(box.run("r").call("pay", {"order": "o2"})) == "ran"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_closed_toolbox_leaves_no_thread(ledger, bank, asynchronous):
    before, box = set(threading.enumerate()), Toolbox([payment(bank)], policy=Policy(approve=yes), ledger=ledger)
    assert ending(asyncio.run(box.run("r").acall("pay", ORDER)) if asynchronous else box.run("r").call("pay", ORDER))
    box.close()
    eventually(lambda: set(threading.enumerate()) <= before)


def pay_after_a_refusal(ledger, bank, link):
    def wait(state):
        if state.attempt_number == 1:
            link.send("refused")
            os.kill(os.getpid(), signal.SIGSTOP)
        return 0

    def pay(order: str, memo: str = "") -> str:
        return Error("rate_limited", "Slow down.") if current_call().attempt == 1 else bank.charge(order)

    policy = Policy(approve=yes, wait=wait, lease=1800)
    box = Toolbox([tool(pay, effect=Irreversible(key="order"))], policy=policy, ledger=ledger)
    link.send(ending(box.run("r").call("pay", ORDER)))


def test_a_retry_does_not_run_under_a_claim_that_was_lost(ledger, make_box, bank, clock):
    ours, theirs = processes.Pipe()
    with ours, theirs, child(pay_after_a_refusal, ledger, bank, theirs) as process:
        assert ours.poll(HANG) and ours.recv() == "refused"
        clock.advance(3600)
        box = make_box(payment(bank, key="order"), approve=yes)
        box.inbox.resolve(waiting(box, "outcome").id, happened=False, by="finance")
        assert ending(box.run("r").call("pay", ORDER)) == "ran"
        eventually(lambda: os.kill(process.pid, signal.SIGCONT) or ours.poll(0.1))
        assert ours.recv() == "rate_limited"
    assert bank.charges() == {"o1": 1}


def in_to_thread(work):
    return asyncio.to_thread(work)


def in_executor(work):
    return asyncio.get_running_loop().run_in_executor(None, work)


def in_anyio_thread(work):
    return pytest.importorskip("anyio").to_thread.run_sync(work, abandon_on_cancel=True)


async def in_shielded_task(work):
    async def later():
        while not work.may_begin.is_set():
            await asyncio.sleep(0.01)
        work()

    await asyncio.shield(later())


@pytest.mark.parametrize("timeout", ["the tool's", "raised", "caught"])
@pytest.mark.parametrize("start", [in_to_thread, in_executor, in_anyio_thread, in_shielded_task])
def test_work_that_an_async_body_leaves_running_is_not_taken_for_exited(make_box, bank, clock, start, timeout):
    def charge():
        assert charge.may_begin.wait(HANG)
        bank.charge("o1")

    async def pay(order: str, memo: str = "") -> dict:
        with contextlib.suppress(TimeoutError if timeout == "caught" else ()):
            await asyncio.wait_for(start(charge), None if timeout == "the tool's" else 0.3)
        return {"error": "timed out"}

    def find(call):
        return Found(None) if bank.charges() else Empty("no such charge")

    async def main():
        endings = [ending(await run.acall("pay", ORDER))]
        clock.advance(3600)
        endings.append(ending(await run.acall("pay", ORDER)))
        charge.may_begin.set()
        await asyncio.to_thread(join_abandoned_bodies)
        return [*endings, ending(await run.acall("pay", ORDER))]

    charge.may_begin, effect = threading.Event(), Irreversible(verify=find, settle=0)
    run = make_box(
        tool(pay, effect=effect, timeout=0.3 if timeout == "the tool's" else None), approve=yes, **NO_LOOPS
    ).run("r")
    assert asyncio.run(main()) == ["outcome_unknown", "outcome_unknown", "replayed"]
    assert bank.charges() == {"o1": 1}


def test_a_person_may_settle_a_write_whose_leftover_task_never_ends(make_box, clock):
    async def pay():
        keep_alive.append(asyncio.create_task(asyncio.Event().wait()))
        raise TimeoutError

    async def main():
        await box.run("r").acall("pay")
        clock.advance(box.policy.lease + 30)
        await box.inbox.aresolve(waiting(box, "outcome").id, happened=False, by="finance")

    keep_alive, box = [], make_box(tool(pay, effect=Irreversible()), approve=yes)
    asyncio.run(main())
    join_abandoned_bodies()
    assert box.run("r").effects() == []


def time_out_while_collections_end_threads(collects):
    """Collecting an executor ends its threads. Here that happens at each point of the search in turn."""

    def end_the_threads(phase, _):
        is_searching = sys._getframe(1).f_globals["__name__"] in (leftovers.__name__, frames.__name__)
        if phase == "start" and is_searching and next(seen) == point:
            pool.shutdown()
        litter.append([])  # With this, the very next allocation starts a collection.

    async def pay(order: int) -> dict:
        raise TimeoutError

    box = Toolbox([tool(pay, effect=Irreversible())], policy=Policy(approve=yes), ledger=":memory:")
    gc.enable() if collects else gc.disable()
    for point in range(40):
        seen, litter, pool = itertools.count(), [], ThreadPoolExecutor(1)
        pool.submit(int).result()
        gc.callbacks.append(end_the_threads)
        gc.set_threshold(1, 10**6)
        assert asyncio.run(box.run(str(point)).acall("pay", {"order": point})).code == "outcome_unknown"
        gc.callbacks.remove(end_the_threads)
        pool.shutdown()
    assert gc.isenabled() == collects


@pytest.mark.parametrize("collects", [True, False])
def test_a_garbage_collection_cannot_freeze_or_crash_the_search_for_threads_that_a_body_left(collects):
    assert exit_code(time_out_while_collections_end_threads, collects) == 0
