"""SIGKILL a paying process at random moments, restart it, and let the bank count. From the repository's root:

    python -m benchmarks.kills [--kills 500] [--seed 0]

A worker pays for one order after another and rolls every third back. After each kill the last order is issued again
under a new call id, and whatever is in the inbox is resolved from the bank's books. The seed fixes the delays; where
each one lands depends on the machine. It exits with 1 on any fault.
"""

import argparse
import itertools
import logging
import platform
import random
import signal
import sys
import tempfile
import time
from collections import Counter

from tests.durability.shop import ASK, HANG, NO_LOOPS, child, die, ending, exit_code, payment, processes, yes
from tests.support import bank as banks
from tests.support import postgres
from toolsdk import Policy, Toolbox
from toolsdk.testing import FakeClock

FAULTS = ("duplicate charges", "duplicate refunds", "doubts not in the inbox", "orders left unfinished")
SETTLE = 0.5
KINDS = [{}, {"key": "order"}, {"verify": True}, {"idempotent": True}]


def is_rolled_back(number):
    return number % 3 == 2


def open_shop(ledger, bank, options, **clock):
    """One toolbox for the orders that stand and one for those that are rolled back."""
    policy = Policy(approve=yes, rules=[ASK], **NO_LOOPS)
    tools = [payment(bank, **options), payment(bank, undo=True, **options | {"key": "order"})]
    return [Toolbox([pay], policy=policy, ledger=ledger, **clock) for pay in tools]


def work(ledger, bank, options, name, step, ready):
    """`step` counts half orders: even while paying, odd while rolling back."""
    boxes, began = open_shop(ledger, bank, options), 0.0
    for number in itertools.count():
        if number == 1:  # The first call does the lazy imports.
            began = time.perf_counter()
        if number == 4:
            ready.send(time.perf_counter() - began)
        order = f"{name}-{number}"
        run = boxes[is_rolled_back(number)].run(order)
        step.value = 2 * number
        run.call("pay", {"order": order}, call_id="before")
        if is_rolled_back(number):
            step.value += 1
            run.rollback()


def kill(ledger, bank, options, name, share):
    """Kill a worker after that share of the time that three orders take, and give the step that it was at."""
    step, (listener, ready) = processes.RawValue("i"), processes.Pipe(duplex=False)
    with listener, ready, child(work, ledger, bank, options, name, step, ready) as worker:
        assert listener.poll(HANG)
        time.sleep(share * listener.recv())
    assert worker.exitcode == -signal.SIGKILL
    return step.value


def recover(ledger, bank, options, name, step, tally):
    number, was_undoing = divmod(step, 2)
    order, clock = f"{name}-{number}", FakeClock()
    boxes = open_shop(ledger, bank, options, clock=clock)
    box = boxes[is_rolled_back(number)]
    run = box.run(order)

    def go_on():
        if was_undoing:
            return not run.rollback().failed
        return ending(run.call("pay", {"order": order}, call_id="after")) in ("ran", "replayed")

    # Taking the run's lock waits out a commit that the worker sent as it died.
    in_doubt, what = bool(run.remaining()), "undo" if was_undoing else "charge"
    happened = bool((bank.refunds() if was_undoing else bank.charges())[order])
    is_finished = go_on()
    place = "no claim open" if is_finished else f"{what} claimed, {'' if happened else 'not '}made"
    tally[f"killed with {place}"] += 1
    clock.advance(3600)
    listed = [item for item in box.inbox.pending() if item.kind == "outcome"]
    tally["doubts not in the inbox"] += not is_finished and not (in_doubt and len(listed) == 1)
    if not is_finished and not go_on():
        for item in listed:
            value = None if was_undoing else bank.receipt(order)
            box.inbox.resolve(item.id, happened=happened, value=value, by="finance")
            tally["resolved by a person"] += 1
        go_on()
    if is_rolled_back(number):
        run.rollback()

    charges, refunds = bank.charges(), bank.refunds()
    tally["charges"] += charges.total()
    tally["duplicate charges"] += charges.total() - len(charges)
    tally["duplicate refunds"] += refunds.total() - len(refunds)
    for each in range(number + 1):
        order = f"{name}-{each}"
        tally["orders left unfinished"] += not charges[order] or bool(refunds[order]) != is_rolled_back(each)
    for box in boxes:
        box.close()


def run(ledger, bank, *, kills, seed):
    chance, tally = random.Random(seed), Counter()
    for number in range(kills):
        scene = (ledger, bank.new_book(), KINDS[number % len(KINDS)], f"k{number}")
        recover(*scene, kill(*scene, chance.random()), tally)
        tally["kills"] += 1
    return tally


def die_before_the_charge(ledger, bank, order):
    pay = payment(bank, verify=True, key="order", settle=SETTLE, at=lambda point: die())
    Toolbox([pay], policy=Policy(approve=yes), ledger=ledger).run(order).call("pay", {"order": order})


def completed_by_the_next_caller(ledger, bank, times):
    """On the real clock and with the default lease, in one call that is made at once."""
    box, count = (
        Toolbox([payment(bank, verify=True, key="order", settle=SETTLE)], policy=Policy(approve=yes), ledger=ledger),
        0,
    )
    for order in (f"cut-short-{number}" for number in range(times)):
        assert exit_code(die_before_the_charge, ledger, bank, order) == -signal.SIGKILL
        is_paid = ending(box.run(order).call("pay", {"order": order})) == "ran"
        count += is_paid and bank.charges()[order] == 1 and not box.inbox.pending()
    box.close()
    return count


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    logging.getLogger("toolsdk").setLevel(logging.ERROR)
    with banks.running() as bank, tempfile.TemporaryDirectory() as folder, postgres.server() as server:
        ledgers = (f"{folder}/ledger.db", server.url)
        completed = [completed_by_the_next_caller(ledger, bank.new_book(), 10) for ledger in ledgers]
        tallies = [run(ledger, bank, **options) for ledger in ledgers]
    places = sorted({row for tally in tallies for row in tally if row.startswith("killed")})
    print(f"{'':<40}{'SQLite':>12}{'PostgreSQL':>12}")
    for row in ("kills", *places, "resolved by a person", "charges", *FAULTS):
        print(f"{row:<40}" + "".join(f"{tally[row]:>12}" for tally in tallies))
    print(f"{'of 10 killed early, completed by verify':<40}" + "".join(f"{count:>12}" for count in completed))
    print(f"Seed {options['seed']}, Python {platform.python_version()} on {platform.machine()}")
    sys.exit(min(completed) < 10 or any(tally[fault] for tally in tallies for fault in FAULTS))


if __name__ == "__main__":
    main()
