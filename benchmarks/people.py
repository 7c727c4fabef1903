"""What the inbox, the audit and an idle `box.resume()` cost with 100,000 runs in the ledger, against 1,000.

    python -m benchmarks.people [RUNS]

Each run asks for one refund. Of every ten, one still waits, one has an unknown outcome that only a person can settle,
one was denied and seven were paid. So what waits grows with the ledger. The first 1,000 are real calls, and the rest
are copies of their rows under other ids, which is much quicker.

Each operation is timed on the two ledgers in turn, 101 times, and the medians are given. The inbox is filtered by a
tenant and a kind, and the audit by a tenant. The unfiltered audit is read from its middle.
"""

import logging
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from starlette.testclient import TestClient

from tests.durability.shop import sql
from tests.support import postgres
from toolsdk import Empty, Irreversible, Policy, Toolbox, tool
from toolsdk_adapters import web

SMALL, AIM = 1000, 2.0
RUN, ID = "run_id || i", "id || i"
DATA = f"""replace(replace(data, '"id":"' || id, '"id":"' || {ID}), run_id, {RUN})"""
COPIED = {
    "runs": f"{ID}, updated, replace(data, id, {ID}), pruned, tenant",
    "events": f"{RUN}, seq, at, kind, tool, data",
    "memos": f"{RUN}, name, data",
    "effects": f"{ID}, {RUN}, slot || i, state, position, keyed, tool, process, {DATA}, 0, tenant, place || i, chore",
    "inbox": f"{ID}, {RUN}, slot || i, status, position, {DATA}, tenant, place || i, kind, lapses, notice_due",
}
"""The columns of each table's copy number `i`."""


@tool(effect=Irreversible(key="order"))
def refund(order: int, amount: int) -> str:
    if order % 10 == 1:
        raise TimeoutError
    return f"refunded {amount}"


@tool(effect=Irreversible(verify=lambda call: Empty("none")))
def charge(order: int) -> str:
    """It makes `box.resume()` look for outcomes that it could settle."""
    return "charged"


def toolbox(ledger):
    return Toolbox([refund, charge], policy=Policy(notify=lambda item: None), ledger=ledger)


def fill(ledger, runs):
    with closing(toolbox(ledger)) as box:
        for order in range(SMALL):
            run = box.run(f"run-{order}-x", tenant=f"tenant-{order // 10 % 2}")
            item_id = run.call("refund", {"order": order, "amount": 90}).recovery.inbox_id
            if order % 10 == 2:
                box.inbox.deny(item_id, by="finance")
            elif order % 10:
                box.inbox.approve(item_id, by="finance")
                run.resume()
    numbers = " UNION ALL ".join(f"SELECT '{number}' AS i" for number in range(1, runs // SMALL))
    for table, columns in COPIED.items() if numbers else ():
        sql(ledger, f"INSERT INTO toolsdk_{table} SELECT {columns} FROM toolsdk_{table}, ({numbers}) AS copies")


def measures(box):
    browser = TestClient(web.app(box, user=lambda request: "manager"))
    halfway = (box.effects(limit=1)[0].time + box.run("run-999-x").effects()[0].time) / 2
    middle = box.effects(tenant="tenant-1", since=halfway, limit=1)[0]

    def page(path):
        return lambda: browser.get(path).raise_for_status().text

    return {
        "`inbox.pending(limit=50)`": lambda: box.inbox.pending(limit=50),
        "The same, for a tenant and a kind": lambda: box.inbox.pending(tenant="tenant-1", kind="outcome", limit=50),
        "The inbox's page": page("/"),
        "`box.effects(limit=50)`, from the middle": lambda: box.effects(after=middle.id, limit=50),
        "The same, for a tenant": lambda: box.effects(tenant="tenant-1", after=middle.id, limit=50),
        "The audit's page": page("/audit"),
        "The page of runs": page("/runs"),
        "An idle `box.resume()`": lambda: box.resume() == [],
    }


def seconds(work):
    start = time.perf_counter()
    assert work()
    return time.perf_counter() - start


def compare(name, small, large, runs):
    fill(small, SMALL), fill(large, runs)
    print(f"\n| {name} | {SMALL:,} runs | {runs:,} runs | Ratio |\n|---|---|---|---|")
    with closing(toolbox(small)) as few, closing(toolbox(large)) as many:
        for (what, one), other in zip(measures(few).items(), measures(many).values(), strict=True):
            in_turn = [(seconds(one), seconds(other)) for _ in range(101)]
            before, after = (statistics.median(each) * 1e3 for each in zip(*in_turn, strict=True))
            missed = ", **missed**" * (after > AIM * before)
            print(f"| {what} | {before:.2f} ms | {after:.2f} ms | {after / before:.2f}{missed} |", flush=True)


if __name__ == "__main__":
    logging.getLogger("toolsdk").setLevel(logging.CRITICAL)
    runs = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as folder:
        compare("SQLite", str(Path(folder, "small.db")), str(Path(folder, "large.db")), runs)
    with postgres.server() as server, server.empty_ledger() as small, server.empty_ledger() as large:
        compare("PostgreSQL", small, large, runs)
