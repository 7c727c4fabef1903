"""How cost and memory go with the length of a run, a limit's uses and a page's offset, and writes with processes.

python -m benchmarks.scale

PostgreSQL shares the cores with its clients, so on two cores 8 processes only contend.
"""

import gc
import itertools
import json
import logging
import multiprocessing
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Annotated

from tests.support import postgres
from toolsdk import Irreversible, Limit, Policy, ReadOnly, Rule, Toolbox, read_more, tool
from toolsdk.guards import After, From, Pinned

RULES = [Rule("all", when=lambda call: True, then="allow")]
POLICY = Policy(budget=10**9, rules=RULES)
numbers = itertools.count()


@tool(effect=ReadOnly())
def price(offer_id: str) -> dict:
    return {"offer_id": offer_id, "total": 5}


@tool(effect=Irreversible(), requires=[After("price", same="offer_id")], cost="total")
def book(offer_id: Annotated[str, From("price", "offer_id")], city: Annotated[str, Pinned("city")], total: int) -> str:
    return f"ticket for {offer_id}"


@tool(effect=Irreversible(key="order_id"))
def charge(order_id: str) -> str:
    return f"receipt for {order_id}"


def price_and_book(run):
    """Seconds for the guarded call."""
    offer_id = f"offer-{next(numbers)}"
    run.call("price", {"offer_id": offer_id}).unwrap()
    start = time.perf_counter()
    run.call("book", {"offer_id": offer_id, "city": "DED", "total": 5}).unwrap()
    return time.perf_counter() - start


def guarded_cost(folder):
    runs = {}
    for length in (1_000, 10_000):
        box = Toolbox([price, book], policy=POLICY, ledger=folder / f"{length}.db")
        runs[length] = box.run("bench", facts={"city": "DED"})
        for _ in range(length // 2):
            price_and_book(runs[length])
    in_turn = [[price_and_book(run) for run in runs.values()] for _ in range(200)]
    short, long = map(statistics.median, zip(*in_turn, strict=True))
    print(f"A write with four guards: {short * 1e6:.0f} µs after 1,000 calls, ", end="")
    print(f"{long * 1e6:.0f} µs after 10,000 ({long / short:.2f}x)")


def median_times(*calls):
    def seconds(call):
        start = time.perf_counter()
        call().unwrap()
        return time.perf_counter() - start

    return map(statistics.median, zip(*([seconds(call) for call in calls] for _ in range(101)), strict=True))


def limited_cost(folder):
    calls, policy = [], Policy(rules=RULES, limits=[Limit("all", calls=10**6, per=86_400)])
    for uses in (100, 10_000):
        run = Toolbox([charge], policy=policy, ledger=folder / f"limit-{uses}.db").run("bench")
        calls.append(lambda run=run: run.call("charge", {"order_id": str(next(numbers))}))
        for _ in range(uses):
            calls[-1]().unwrap()
    few, many = median_times(*calls)
    print(f"A write under a limit: {few * 1e3:.2f} ms after 100 uses of it, {many * 1e3:.2f} ms after 10,000")


def paging_cost(folder):
    log = tool(lambda: "".join(f"line {n:014}\n" for n in range(500_000)), name="log", effect=ReadOnly())
    policy = Policy(max_repeats=None, max_stall=None)
    run = Toolbox([log, read_more], policy=policy, ledger=folder / "paging.db").run("bench")
    handle = json.loads(run.call("log").render())["handle"]
    for what, asked in (("A page", {}), ("A page of matches", {"contains": "line"})):
        at = [{"handle": handle, "offset": offset} | asked for offset in (0, 9_700_000)]
        first, last = median_times(*(partial(run.call, "read_more", each) for each in at))
        print(f"{what} of a 10 MB result: {first * 1e3:.1f} ms at its start, {last * 1e3:.1f} ms near its end")
    (whole,) = median_times(partial(run.call, "read_more", {"handle": handle, "contains": "499999"}))
    print(f"A search through all of it: {whole * 1e3:.0f} ms")


def memory(folder):
    run = Toolbox([price, book], policy=POLICY, ledger=folder / "memory.db").run("bench", facts={"city": "DED"})
    for calls in range(2, 100_001, 2):
        price_and_book(run)
        if calls in (10_000, 50_000, 100_000):
            gc.collect()
            resident = Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]
            print(f"Resident memory after {calls:,} calls, half of them writes: {int(resident) / 1024:.1f} MiB")


def keep_charging(url, barrier, counts, seconds=5):
    name = multiprocessing.current_process().name
    run = Toolbox([charge], policy=Policy(rules=RULES), ledger=url).run(name)
    for number in range(20):  # A process loads code, and its server fills its caches, during the first calls.
        run.call("charge", {"order_id": f"{name}-warm-{number}"}).unwrap()
    barrier.wait()
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        run.call("charge", {"order_id": f"{name}-{done}"}).unwrap()
        done += 1
    counts.put(done / (time.perf_counter() - start))


def throughput():
    context = multiprocessing.get_context("spawn")
    with postgres.server() as server:
        for processes in (1, 2, 8):
            with server.empty_ledger() as url:
                barrier, counts = context.Barrier(processes), context.Queue()
                workers = [context.Process(target=keep_charging, args=(url, barrier, counts)) for _ in range(processes)]
                for worker in workers:
                    worker.start()
                rate = sum(counts.get(timeout=120) for _ in workers)
                for worker in workers:
                    worker.join()
            print(f"Keyed writes a second on PostgreSQL, from {processes} at once: {rate:.0f}")


if __name__ == "__main__":
    logging.getLogger("toolsdk").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        guarded_cost(Path(name))
        memory(Path(name))
        limited_cost(Path(name))
        paging_cost(Path(name))
    throughput()
