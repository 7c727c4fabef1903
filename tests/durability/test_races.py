"""Many callers at once: processes, threads, tasks and forks."""

import asyncio
import multiprocessing
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.durability.shop import ASK, HANG, NO_LOOPS, ORDER, die, ending, exit_code, payment, race, waiting, yes
from toolsdk import Error, Irreversible, Limit, Policy, ReadOnly, Toolbox, UsageError, tool
from toolsdk._ledger.postgres import Postgres
from toolsdk._ledger.sqlite import Sqlite
from toolsdk.testing import with_faults

ORDERS = [f"o{number}" for number in range(8)]


def assert_one_ran(endings):
    assert Counter(endings)["ran"] == 1
    assert set(endings) <= {"ran", "replayed", "in_progress"}


def approved(box, run_id):
    assert ending(box.run(run_id).call("pay", {"order": run_id})) == "approval_required"
    box.inbox.approve(waiting(box, "approval").id, by="manager")


def use_approvals(number, start, ledger, bank):
    box, endings = Toolbox([payment(bank)], policy=Policy(**NO_LOOPS), ledger=ledger), {}
    for order in ORDERS:
        start()
        run = box.run(order)
        endings[order] = [*map(ending, run.resume() if number % 2 else [run.call("pay", {"order": order})])]
    return endings


def resume_all(number, start, ledger, bank):
    told = []
    policy = Policy(notify=lambda item: told.append((item.run_id, item.status)))
    box = Toolbox([payment(bank, verify=True, settle=0)], policy=policy, ledger=ledger)
    start()
    results = box.resume()
    box.close()
    return [*map(ending, results)], told


def test_8_processes_resume_one_ledger(ledger, bank):
    """Half of the approvals are edited, one write has lost its reply, and every notice is still to be sent."""
    box = Toolbox([payment(bank)], policy=Policy(notify=lambda item: 1 / 0), ledger=ledger)
    for number, order in enumerate(ORDERS):
        box.run(order).call("pay", {"order": order})
        box.inbox.approve(waiting(box, "approval").id, by="manager", args={"memo": "edited" * (number % 2)})
    box.close()
    lost = Toolbox([payment(bank.dropping())], policy=Policy(approve=yes), ledger=ledger)
    assert ending(lost.run("lost").call("pay", {"order": "lost"})) == "outcome_unknown"

    answers = race(resume_all, ledger, bank)
    endings = Counter(each for results, _ in answers for each in results)
    assert endings["ran"] == len(ORDERS) and endings.keys() <= {"ran", "replayed", "in_progress"}
    assert bank.charges() == dict.fromkeys([*ORDERS, "lost"], 1) and box.inbox.pending() == []
    notices = Counter(each for _, told in answers for each in told if each[0] != "lost")
    assert notices == {(order, status): 1 for order in ORDERS for status in ("waiting", "approved")}
    assert [box.run(order).catch_up().count("found") for order in [*ORDERS, "lost"]] == [1] * 9


def test_8_processes_race_on_one_approval(ledger, bank):
    box = Toolbox([payment(bank)], ledger=ledger)
    for order in ORDERS:
        approved(box, order)
    answers = race(use_approvals, ledger, bank)
    for order in ORDERS:
        assert_one_ran([each for endings in answers for each in endings[order]])
    assert bank.charges() == dict.fromkeys(ORDERS, 1)
    assert box.inbox.pending() == []


def use_keys(number, start, ledger, bank, shuffled):
    policy = Policy(approve=yes, **NO_LOOPS)
    run = Toolbox([payment(bank, key="order")], policy=policy, ledger=ledger).run(f"r{number}")
    endings = {}
    for order in random.Random(number).sample(ORDERS, len(ORDERS)) if shuffled else ORDERS:
        start()
        endings[order] = ending(run.call("pay", {"order": order}))
    return endings


@pytest.mark.parametrize("shuffled", [False, True], ids=["one key at a time", "each other's keys"])
def test_8_processes_in_their_own_runs_race_on_keys(ledger, bank, shuffled):
    answers = race(use_keys, ledger, bank, shuffled)
    for order in ORDERS:
        assert_one_ran([endings[order] for endings in answers])
    assert bank.charges() == dict.fromkeys(ORDERS, 1)


def test_runs_that_replay_each_others_keys_do_not_deadlock(postgres_ledger, postgres_server, bank):
    box = Toolbox([payment(bank, key="order")], policy=Policy(approve=yes, **NO_LOOPS), ledger=postgres_ledger)
    for name in "ab":
        box.run(name).call("pay", {"order": name})
    with open(f"{postgres_server.folder}/log") as log, ThreadPoolExecutor(2) as pool:
        log.read()
        replays = pool.map(lambda run, order: box.run(run).call("pay", {"order": order}), "ab" * 20, "ba" * 20)
        assert set(map(ending, replays)) == {"replayed"}
        assert "deadlock" not in log.read()


def answer_or_roll_back(number, start, ledger, bank, item_id):
    box = Toolbox([payment(bank, undo=True)], ledger=ledger)
    start()
    undone = len(box.run("booked").rollback().undone)
    start()
    try:
        (box.inbox.approve if number % 2 else box.inbox.deny)(item_id, by=f"manager {number}")
    except UsageError:
        return undone, None
    return undone, f"manager {number}"


def test_8_processes_undo_each_write_once_and_one_answer_wins(ledger, make_box, bank):
    for order in ORDERS:
        make_box(payment(bank, undo=True)).run("booked").call("pay", {"order": order})
    box = make_box(payment(bank))
    box.run("asking").call("pay", ORDER)
    item = waiting(box, "approval")
    undone, winners = zip(*race(answer_or_roll_back, ledger, bank, item.id), strict=True)
    assert sum(undone) == len(ORDERS)
    assert bank.refunds() == dict.fromkeys(ORDERS, 1)
    assert [name for name in winners if name] == [box.inbox.get(item.id).by]


@pytest.fixture(params=["one approval", "one key", "one retry after verify"])
def contest(request, make_box, bank, clock):
    """Gives each contestant's run. Together they may charge order o1 once."""
    if request.param == "one approval":
        box = make_box(payment(bank), call_attempts=1, **NO_LOOPS)
        approved(box, "o1")
    elif request.param == "one key":
        box = make_box(payment(bank, key="order"), approve=yes, call_attempts=1, **NO_LOOPS)
        return lambda number: box.run(f"r{number % 10}")
    else:
        pay = with_faults(payment(bank, verify=True), "fail_before")
        box = make_box(pay, approve=yes, call_attempts=1, **NO_LOOPS)
        assert ending(box.run("o1").call("pay", ORDER)) == "outcome_unknown"
        clock.advance(60)
    return lambda number: box.run("o1")


def test_100_threads(contest, bank):
    barrier = threading.Barrier(100, timeout=HANG)

    def call(number):
        barrier.wait()
        return ending(contest(number).call("pay", ORDER, call_id=f"c{number}"))

    with ThreadPoolExecutor(100) as pool:
        endings = list(pool.map(call, range(100)))
    assert bank.charges() == {"o1": 1}
    assert_one_ran(endings)


@pytest.fixture
def ledger_threads(monkeypatch):
    """The thread of each transaction. A database does all of its I/O inside them."""
    threads = []

    def watched(transact):
        def spy(*args):
            threads.append(threading.current_thread())
            return transact(*args)

        return spy

    for database in (Sqlite, Postgres):
        monkeypatch.setattr(database, "transact", watched(database.transact))
    return threads


@pytest.mark.parametrize("contest", ["one approval", "one key"], indirect=True)
def test_1000_tasks(contest, bank, ledger_threads):
    async def main():
        return await asyncio.gather(*(contest(each).acall("pay", ORDER, call_id=f"c{each}") for each in range(1000)))

    ledger_threads.clear()
    assert_one_ran([*map(ending, asyncio.run(main()))])
    assert bank.charges() == {"o1": 1}
    assert len(ledger_threads) >= 1000
    assert threading.current_thread() not in ledger_threads


def test_no_async_operation_uses_the_ledger_on_the_event_loop(make_box, bank, ledger_threads):
    box = make_box(with_faults(payment(bank, undo=True), "lose_reply"), rules=[ASK])

    async def main():
        async with box.run("r", facts={"user": "u1"}) as run:
            await run.acall("pay", ORDER, call_id="c1")
            await box.inbox.aapprove((await box.inbox.apending())[0].id, by="manager")
            assert [*map(ending, await run.aresume())] == ["outcome_unknown"]
            assert len(await run.aremaining()) == len(await run.aeffects()) == 1
            await box.inbox.aresolve((await box.inbox.apending())[0].id, happened=True, value="o1/1", by="finance")
            assert ending(await run.acall("pay", ORDER)) == "replayed"
            await run.aprogress()
            assert len((await run.arollback()).undone) == 1
            assert await run.atrace()

    assert threading.current_thread() in ledger_threads  # Opening the toolbox shows that the spy works.
    ledger_threads.clear()
    asyncio.run(main())
    assert ledger_threads
    assert threading.current_thread() not in ledger_threads


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_toolbox_made_before_a_fork_works_in_the_children_and_the_parent(ledger, bank):
    def in_child(number, start):
        start()
        own = asyncio.run(box.run(f"r{number}").acall("pay", {"order": f"child {number}"}))
        return ending(own), ending(box.run("r").call("pay", ORDER))

    def keep_busy():
        while not forked.is_set():
            box.run("busy").progress()

    box = Toolbox([payment(bank, key="order")], policy=Policy(approve=yes, **NO_LOOPS), ledger=ledger)
    asyncio.run(box.run("r").acall("pay", {"order": "before"}))  # So that it has connections and threads.
    forked = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            own, shared = zip(*race(in_child, count=4, context=multiprocessing.get_context("fork")), strict=True)
        finally:
            forked.set()
        busy.result()
    assert own == ("ran",) * 4
    assert_one_ran(shared)
    assert [ending(box.run("r").call("pay", {"order": each})) for each in ("o1", "after")] == ["replayed", "ran"]
    assert list(bank.charges().values()) == [1] * 7


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_the_claim_of_a_forked_worker_that_died_holds_back_its_parent(make_box, bank):
    run = make_box(payment(bank, at=lambda point: point == "after_effect" and die()), approve=yes).run("r")
    assert exit_code(run.call, "pay", ORDER, context=multiprocessing.get_context("fork")) < 0
    parent = make_box(payment(bank), approve=yes).run("r")
    assert ending(parent.call("pay", ORDER | {"memo": "again"})) == "in_progress"
    assert bank.charges() == {"o1": 1}


def spend_limits(number, start, ledger, bank):
    """Every third payment is declined and frees its share, and the limits are declared in both orders."""

    def pay(order: str, amount: int):
        return Error("rejected", "declined") if order.endswith(("0", "3")) else bank.charge(order, None)

    limits = [Limit("money", cost=100, per=3600), Limit("payments", calls=1000, per=3600, tools=["pay"])]
    limits = [*limits[:: 1 if number % 2 else -1], Limit("api", calls=10, per=3600, tools=["look"])]
    look = tool(lambda order: order, name="look", effect=ReadOnly())
    policy = Policy(approve=yes, limits=limits, **NO_LOOPS)
    box = Toolbox([tool(pay, effect=Irreversible(key="order"), cost="amount"), look], policy=policy, ledger=ledger)
    endings = []
    for turn in range(6):
        start()
        run, order = box.run(f"run {number % 6}"), f"{number}-{turn}"
        endings += [("pay", ending(run.call("pay", {"order": order, "amount": 7})))]
        endings += [("look", ending(run.call("look", {"order": order})))]
    return endings


def test_8_processes_never_pass_a_limit_together(ledger, bank):
    endings = Counter(each for several in race(spend_limits, ledger, bank) for each in several)
    assert (endings["pay", "ran"], endings["look", "ran"], endings["look", "rate_limited"]) == (14, 10, 38)
    assert endings["pay", "budget_exceeded"] + endings["pay", "rejected"] == 34
    assert sum(bank.receipt(f"{number}-{turn}") is not None for number in range(8) for turn in range(6)) == 14
