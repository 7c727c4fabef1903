"""Time and peak memory of the `toolsdk` command on a long run.

    python -m benchmarks.long_trace [--events 100000] [--ledger postgresql://...]

Each run is made by real calls: reads, approved writes, and a fault in every hundred calls.
A run a tenth as long is measured too, to show whether memory grows with length. The times include start-up.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time


def fill(ledger: str, run_id: str, events: int) -> None:
    from toolsdk import Decision, DryRunnable, Policy, ReadOnly, Toolbox, tool

    @tool(effect=ReadOnly())
    def search(query: str) -> list[dict[str, object]]:
        return [] if "?" in query else [{"offer_id": f"{query}-{row}", "price": 100 + row} for row in range(3)]

    @tool(effect=DryRunnable(preview=lambda call: {"total": 100}))
    def pay(order: int) -> str:
        return f"receipt {order}"

    seen = [0]
    policy = Policy(approve=lambda item: Decision(True, "finance"), observers=[lambda event: seen.append(event.seq)])
    run, number = Toolbox([search, pay], policy=policy, ledger=ledger).run(run_id), 0
    while seen[-1] < events:
        number += 1
        if number % 20 == 0:
            run.call("pay", {"order": number})
        else:
            run.call("search", {"query": f"route {number}{'?' * (number % 100 == 99)}"})


def measure(words: list[str]) -> str:
    began = time.perf_counter()
    command = [sys.executable, "-m", "toolsdk", *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        progress = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, progress
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    seconds, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return f"{seconds:5.1f} s ({cpu:.1f} s of CPU) {megabytes:4.0f} MB {progress.count('Read'):3} progress lines"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--ledger", help="Default: a temporary SQLite file.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ledger = options.ledger or f"{folder}/ledger.db"
        for events in (options.events // 10, options.events):
            run_id = f"long-{events}-{os.getpid()}"
            # In a process of its own: a child's peak memory starts from its parent's.
            filler = multiprocessing.Process(target=fill, args=(ledger, run_id, events))
            filler.start()
            filler.join()
            print(f"{events:,} events")
            for name, words in {
                "runs": ["runs"],
                "trace": ["trace", run_id],
                "trace --json": ["trace", run_id, "--json"],
                "trace --html": ["trace", run_id, "--html", f"{folder}/page.html"],
                "explain": ["explain", run_id],
            }.items():
                print(f"  {name:<13}{measure([*words, '--ledger', ledger])}", flush=True)


if __name__ == "__main__":
    main()
