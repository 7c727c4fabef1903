"""What `toolsdk proxy` adds to a read, against the same call made straight to a trivial server over stdio.

python -m benchmarks.proxy

The MCP SDK's client calls an async tool each way in turn, 100 times, and the median ratio is given. The proxy has a
SQLite ledger. The read finds something, so the host has its answer before the call is traced. An empty result or a
failure would wait for the trace.
"""

import asyncio
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters, types
from mcp.server import MCPServer

ROUNDS, CALLS = 100, 30  # Short batches, so that both sides meet the same changes in the machine's speed.
AIM = 2.5
SERVER = [sys.executable, __file__, "serve"]
numbers = itertools.count()


async def look(number: int) -> str:
    """It is async, since the SDK would give a sync tool a thread and so make the direct call slower."""
    return f"row {number}"


def serve():
    server = MCPServer("trivial", log_level=None)
    server.add_tool(look, annotations=types.ToolAnnotations(read_only_hint=True))
    server.run()


async def batch(client, calls):
    """Seconds for one call."""
    start = time.perf_counter()
    for number in itertools.islice(numbers, calls):
        reply = await client.call_tool("look", {"number": number})
        if reply.structured_content != {"result": f"row {number}"}:
            raise RuntimeError(f"The read went wrong: {reply}")
    return (time.perf_counter() - start) / calls


async def compare(mode, folder, rounds=ROUNDS, calls=CALLS):
    """The median seconds of a read through the proxy and of a direct one, and the median of their ratios."""
    proxy = [sys.executable, "-m", "toolsdk", "proxy", "--ledger", str(Path(folder, f"{mode}.db")), "--", *SERVER]
    ours, direct = (
        Client(StdioServerParameters(command=each[0], args=each[1:]), mode=mode) for each in (proxy, SERVER)
    )
    async with ours, direct:
        pairs = [(await batch(ours, calls), await batch(direct, calls)) for _ in range(rounds + 1)][1:]
    return [statistics.median(values) for values in (*zip(*pairs, strict=True), [a / b for a, b in pairs])]


def main():
    print("| Protocol | Through the proxy | Direct | Ratio | Aim |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for mode, protocol in (("auto", "2026-07-28"), ("legacy", "2025-11-25")):
            ours, direct, ratio = asyncio.run(compare(mode, folder))
            verdict = "met" if ratio <= AIM else "missed"
            print(f"| {protocol} | {ours * 1e3:.2f} ms | {direct * 1e3:.2f} ms | {ratio:.2f} | {AIM}: {verdict} |")


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
