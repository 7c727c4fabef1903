"""What reading a result costs. Run from the repository's root:

    python -m benchmarks.reading [OTHER_CHECKOUT]

First, each kind of result at 1 MB and at 10 MB: time that is linear in the size gives a ratio near 10.
Then, with the path of another checkout, ordinary reads here as a ratio to the same reads there.

Each timing is one read in a run, with its ledger entry and its rendering. The comparison uses seven ordinary values,
such as a record, a sentence and a page, in and outside a run, and takes the fastest of 600 batches.

In an async call, the event loop waits only while the value is classified and copied, and while one long text is
searched for secrets.
"""

import gc
import json
import subprocess
import sys
import time
from pathlib import Path

import httpx

from toolsdk import ReadOnly, Reversible, Toolbox, sniff, tool

ROW = {"id": 1, "title": "A lamp with a green shade", "tags": ["home", "light"], "price": 40}
WRITE = Reversible(undo=lambda call, value: None)


def rows(size):
    return [ROW | {"id": n} for n in range(size // len(json.dumps(ROW | {"id": 99_999})) * 95 // 100)]


def reply(text, media):
    return httpx.Response(200, content=text.encode(), headers={"content-type": media})


# Each makes a value of just under `size` bytes, since a larger reply than 10 MB is not parsed.
RESULTS = {
    "Rows": rows,
    "Rows in an envelope": lambda size: {"results": rows(size), "has_more": True},
    "Rows as JSON text": lambda size: json.dumps(rows(size)),
    "The same in MCP's envelope": lambda size: {"content": [{"type": "text", "text": json.dumps(rows(size))}]},
    "A log": lambda size: "ERROR the disk is full\n" * (size // 24),
    "A failure of one long line": lambda size: "Error: " + "no seats " * (size // 10),
    "A failure beside rows": lambda size: {"success": False, "error": "No seats", "rows": rows(size)},
    "An image": lambda size: b"\x89PNG\r\n\x1a\n" + bytes(size),
    "A JSON reply": lambda size: reply(json.dumps({"items": rows(size)}), "application/json"),
    "An XML reply": lambda size: reply("<r>" + '<item id="1">A lamp</item>' * (size // 27) + "</r>", "text/xml"),
    "An event stream": lambda size: reply('data: {"text": "a lamp"}\n\n' * (size // 27), "text/event-stream"),
}

ORDINARY_READS = """
import json, tempfile, time
from pydantic import create_model
from toolsdk import ReadOnly, Toolbox, tool
row = {"id": 7, "status": "open", "title": "A lamp", "tags": [], "price": 40}
values = {"One row in a list": [row], "A record": row, "A sentence": "It is sunny in Oslo.",
          "JSON text": json.dumps(row), "100 rows": [row] * 100,
          "A page": {"success": True, "items": [row] * 3, "total": 3},
          "A model": create_model("Row", **{name: type(value) for name, value in row.items()})(**row)}
def best(call, count):
    def batch(start):
        began = time.perf_counter()
        for number in range(start, start + count):
            call(origin="DEL", number=number)
        return (time.perf_counter() - began) / count
    return min(batch(n * count) for n in range(40))
times = {}
with tempfile.TemporaryDirectory() as folder:
    for name, value in values.items():
        def search(origin: str, number: int, limit: int = 10):
            return value
        read = tool(search, effect=ReadOnly(), polls=True)
        times[f"{name}, outside a run"] = best(read, 250)
        with Toolbox([read], ledger=f"{folder}/{len(times)}.db").run("bench"):
            times[f"{name}, in a run"] = best(read, 8)
print(json.dumps(times))
"""


def seconds(value, **options):
    """The better of two calls in a run, each with its rendering."""

    def once():
        run = Toolbox([tool(lambda: value, name="it", **options)], ledger=":memory:").run("bench")
        gc.collect()
        began = time.perf_counter()
        run.call("it").render()
        return time.perf_counter() - began

    return min(once() for _ in range(2))


def growth():
    ways = {
        "read": {"effect": ReadOnly()},
        "sniff": {"effect": ReadOnly(), "classify": sniff},
        "write": {"effect": WRITE},
    }
    print(f"{'Seconds at 1 and 10 MB, and their ratio':40}" + "".join(f"{way:>22}" for way in ways))
    for name, make in RESULTS.items():
        small, large = make(1_000_000), make(10_000_000)
        pairs = [(seconds(small, **options), seconds(large, **options)) for options in ways.values()]
        print(f"{name:40}" + "".join(f"{one:9.3f}{ten:7.2f}{ten / one:6.1f}" for one, ten in pairs), flush=True)


def against(other):
    def measure(checkout):
        return json.loads(
            subprocess.check_output([sys.executable, "-c", ORDINARY_READS], cwd=checkout, stderr=subprocess.DEVNULL)
        )

    rounds = [(measure(Path(__file__).parent.parent), measure(other)) for _ in range(15)]
    print(f"\n{'An ordinary read':40}{'here, µs':>10}{'there, µs':>11}{'ratio':>7}")
    for name in rounds[0][0]:
        here, there = ([times[side][name] for times in rounds] for side in (0, 1))
        # Other work on the machine only ever adds time, so the fastest batch is the truest.
        print(f"{name:40}{min(here) * 1e6:10.1f}{min(there) * 1e6:11.1f}{min(here) / min(there):7.2f}")


if __name__ == "__main__":
    growth()
    if sys.argv[1:]:
        against(sys.argv[1])
