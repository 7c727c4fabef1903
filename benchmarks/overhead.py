"""What toolsdk adds to a call, as ratios to baselines that are measured in turn in the same process.

python -m benchmarks.overhead

Each pair is timed 25 times, and the median ratio is given. The import is timed with its bytecode cached.

The writes' baseline is two raw SQLite commits (WAL, synchronous FULL). An allowed write waits for the disk once, where
the baseline waits twice. But it also stores an effect, three trace events and the run's counters. On a disk that syncs
in about 0.15 ms, that work alone is over twice the baseline. The slower the disk, the lower the ratio.
"""

import asyncio
import itertools
import logging
import os
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import pydantic
import tenacity

from toolsdk import Irreversible, Policy, ReadOnly, Rule, Toolbox, tool
from toolsdk_adapters.httpx import Client

ROUNDS = 25
ALLOW = Policy(rules=[Rule("all", when=lambda call: True, then="allow")])
APPROVE = Policy(approve=lambda item: True)
numbers = itertools.count()


def search(origin: str, number: int, limit: int = 10) -> list[dict]:
    """Find flights."""
    return [{"origin": origin, "number": number}]


async def asearch(origin: str, number: int, limit: int = 10) -> list[dict]:
    return [{"origin": origin, "number": number}]


def timer(fn, calls):
    """A function that gives the seconds per call of one batch. Each call has new arguments, so none is a repeat."""

    def batch():
        start = time.perf_counter()
        for number in itertools.islice(numbers, calls):
            fn(origin="DEL", number=number)
        return (time.perf_counter() - start) / calls

    return batch


def async_timer(fn, calls):
    async def batch():
        start = time.perf_counter()
        for number in itertools.islice(numbers, calls):
            await fn(origin="DEL", number=number)
        return (time.perf_counter() - start) / calls

    return lambda: asyncio.run(batch())


def compare(ours, baseline):
    ours(), baseline()
    pairs = [(ours(), baseline()) for _ in range(ROUNDS)]
    return [statistics.median(values) for values in (*zip(*pairs, strict=True), [a / b for a, b in pairs])]


def bare_read(fn, make_timer):
    baseline = pydantic.validate_call(tenacity.retry(stop=tenacity.stop_after_attempt(3))(fn))
    return compare(make_timer(tool(fn, effect=ReadOnly()), 2000), make_timer(baseline, 2000))


def traced_read(folder):
    from langchain_core.tools import StructuredTool

    read, theirs = tool(search, effect=ReadOnly()), StructuredTool.from_function(search)
    with Toolbox([read], ledger=folder / "read.db").run("bench"):
        return compare(timer(read, 200), timer(lambda **args: theirs.invoke(args), 200))


def write(folder, name, policy):
    raw = sqlite3.connect(folder / f"raw-{name}.db", isolation_level=None)
    raw.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (id PRIMARY KEY, state)")

    def two_commits(origin, number):
        raw.execute("INSERT INTO t VALUES (?, 'started')", (number,))
        raw.execute("UPDATE t SET state = 'done' WHERE id = ?", (number,))

    pay = tool(search, effect=Irreversible())
    with Toolbox([pay], policy=policy, ledger=folder / f"{name}.db").run("bench"):
        return compare(timer(pay, 100), timer(two_commits, 100))


def long_run(folder):
    """Each run has a ledger of its own, so the size of the file counts against the long one too."""
    read, names = tool(search, effect=ReadOnly()), itertools.count()

    def after(calls):
        run = Toolbox([read], ledger=folder / f"{next(names)}.db").run("bench")
        batch = timer(lambda **args: run.call("search", args), 50)
        for _ in range(calls // 50):
            batch()
        return batch

    return compare(after(10_000), lambda: after(100)())


def importing(folder):
    """With bytecode cached, as it is after an install."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}

    def interpreter(code):
        program = f"import time\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
        return lambda: float(subprocess.check_output([sys.executable, "-c", program], env=env))

    model = "from pydantic import BaseModel\nclass Model(BaseModel):\n    name: str"
    return compare(interpreter("from toolsdk import tool"), interpreter(model))


SERVER = r"""
import socket, sys, threading
def serve(peer):
    while peer.recv(65536):
        peer.sendall(b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 11\r\n\r\n[{"id": 1}]')
listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
"""


def fetch(client, url, origin, number):
    return client.get(url).json()


def small_get(wrap):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, handle = f"http://127.0.0.1:{listener.getsockname()[1]}/", listener.fileno()
        server = subprocess.Popen([sys.executable, "-c", SERVER, str(handle)], pass_fds=[handle])
        try:
            with Client(trust_env=False) as ours, httpx.Client(trust_env=False) as theirs:
                return compare(*(timer(wrap(partial(fetch, client, url)), 100) for client in (ours, theirs)))
        finally:
            server.kill()
            server.wait()


def main():
    os.environ |= {"LANGSMITH_TRACING": "false", "LANGSMITH_TRACING_V2": "false", "LANGCHAIN_TRACING_V2": "false"}
    logging.getLogger("toolsdk").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measures = [
            ("Read outside a run, sync", "validate_call over retry", 0.35, lambda: bare_read(search, timer)),
            ("Read outside a run, async", "validate_call over retry", 0.35, lambda: bare_read(asearch, async_timer)),
            ("Read in a run, SQLite file", "StructuredTool.invoke", 0.8, lambda: traced_read(folder)),
            ("Allowed irreversible write", "two raw SQLite commits", 2.0, lambda: write(folder, "allowed", ALLOW)),
            ("Write through approve hook", "two raw SQLite commits", 3.0, lambda: write(folder, "approved", APPROVE)),
            ("Call 10,000 of a run", "call 100", 1.3, lambda: long_run(folder)),
            ("from toolsdk import tool", "pydantic and one model", 1.4, lambda: importing(folder)),
            ("Small GET on loopback", "plain httpx", 1.15, lambda: small_get(lambda fn: fn)),
            (
                "The same GET inside a tool",
                "plain httpx in that tool",
                1.15,
                lambda: small_get(tool(effect=ReadOnly())),
            ),
        ]
        print(f"{'Measure':28}{'Against':26}{'toolsdk':>11}{'baseline':>12}{'ratio':>8}{'target':>8}")
        for measure, against, target, run in measures:
            if all(word.lower() in measure.lower() for word in sys.argv[1:]):
                ours, baseline, ratio = run()
                verdict = "" if ratio <= target else "  MISSED"
                times = f"{ours * 1e6:8.1f} µs{baseline * 1e6:9.1f} µs"
                print(f"{measure:28}{against:26}{times}{ratio:7.2f}x{target:7.2f}x{verdict}", flush=True)


if __name__ == "__main__":
    main()
