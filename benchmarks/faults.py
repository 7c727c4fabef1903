"""Duplicate charges under lost replies and under kills, for toolsdk and four other ways to make a call reliable.

    python -m benchmarks.faults

A bank in another process counts. Lost replies: of 200 orders, every fifth is charged and its first reply dropped.
Kills: 10 times, SIGKILL strikes just after the charge, and a new process takes the order up again.
Every library keeps its state in SQLite, and its waits are shortened. LangChain's model is scripted.

Each is set up as its docs advise. The retries are tenacity's own, LangChain's `ToolRetryMiddleware`, a LangGraph task
with a `RetryPolicy`, and a DBOS step with retries. These promise at least once, and advise an idempotency key.
"""

import contextlib
import itertools
import os
import platform
import signal
import tempfile
from collections import Counter
from functools import partial
from importlib.metadata import version

from tests.durability.shop import die, exit_code, processes, race, yes
from tests.support import bank as banks

ORDERS, KILLS = 200, 10
UNKNOWN = "unknown"

# Each way takes a path for its state, `charge(order, key)` and `receipt(order)`, and gives `pay(order)`,
# which returns a receipt or UNKNOWN, or raises. After a kill, `pay` is called again for the same order.


def with_tenacity(path, charge, receipt):
    from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

    @retry(retry=retry_if_exception_type(ConnectionError), stop=stop_after_attempt(3), wait=wait_exponential(0.001))
    def pay(order):
        return charge(order, key=order)

    return pay


def checkpointer(path):
    import sqlite3

    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver(sqlite3.connect(path, check_same_thread=False))


def start_or_resume(graph, order, start):
    config = {"configurable": {"thread_id": order}}
    return graph.invoke(None if graph.get_state(config).next else start, config, durability="sync")


def with_langchain(path, charge, receipt):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class CallsOnce(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, **_):
            last = messages[-1]
            calls = [{"name": "pay", "args": {"order": last.text}, "id": "c1"}] if last.type == "human" else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage(last.text, tool_calls=calls))])

    def pay(order: str) -> str:
        """Charge an order."""
        return charge(order, key=order)

    retries = ToolRetryMiddleware(initial_delay=0.001, on_failure="error")
    agent = create_agent(CallsOnce(), [pay], middleware=[retries], checkpointer=checkpointer(path))
    return lambda order: start_or_resume(agent, order, {"messages": [("user", order)]})["messages"][-1].text


def with_langgraph(path, charge, receipt, retries=True):
    from langgraph.func import task
    from langgraph.graph import START, StateGraph
    from langgraph.types import RetryPolicy

    @task(retry_policy=RetryPolicy(initial_interval=0.001, jitter=False) if retries else None)
    def pay(order):
        return charge(order, key=order)

    builder = StateGraph(dict).add_node("pay", lambda state: {"receipt": pay(state["order"]).result()})
    graph = builder.add_edge(START, "pay").compile(checkpointer(path))
    return lambda order: start_or_resume(graph, order, {"order": order})["receipt"]


def with_dbos(path, charge, receipt, retries=True):
    from dbos import DBOS, SetWorkflowID

    DBOS(config={"name": "faults", "system_database_url": f"sqlite:///{path}", "log_level": "CRITICAL"})

    @DBOS.step(retries_allowed=retries, interval_seconds=0.001)
    def step(order):
        return charge(order, key=f"{DBOS.workflow_id}-{DBOS.step_id}")

    @DBOS.workflow()
    def workflow(order):
        return step(order)

    def pay(order):
        with SetWorkflowID(order):
            return workflow(order)

    DBOS.launch()  # This recovers the workflows that were cut short.
    return pay


def with_toolsdk(path, charge, receipt, verify=False, idempotent=False):
    import logging

    from toolsdk import Empty, Error, Found, Irreversible, Policy, Toolbox, current_call, tool
    from toolsdk.testing import FakeClock

    def find(call):
        return Found(found) if (found := receipt(call.args["order"])) else Empty("no such charge", call.args)

    @tool(effect=Irreversible(verify=find if verify else None, idempotent=idempotent))
    def send(order: str) -> str:
        return charge(order, key=current_call().key)

    def pay(order):
        for attempt in itertools.count(1):  # As a model would that always tries again, and waits when it is told to.
            result = box.run(order).call("send", {"order": order}, call_id=f"c{attempt}")
            if attempt > 1 and getattr(result, "code", None) != "in_progress":
                break
            clock.advance(box.policy.lease)
        return UNKNOWN if isinstance(result, Error) and result.code == "outcome_unknown" else result.unwrap()

    logging.getLogger("toolsdk").setLevel("ERROR")
    clock = FakeClock()
    box = Toolbox([send], policy=Policy(approve=yes), ledger=path, clock=clock)
    return pay


WAYS = {
    "The bank takes no idempotency key": {
        "tenacity": with_tenacity,
        "LangChain, ToolRetryMiddleware": with_langchain,
        "LangGraph, task with RetryPolicy": with_langgraph,
        "LangGraph, no retries (default)": partial(with_langgraph, retries=False),
        "DBOS, step with retries": with_dbos,
        "DBOS, no retries (default)": partial(with_dbos, retries=False),
        "toolsdk": with_toolsdk,
        "toolsdk, verify=": partial(with_toolsdk, verify=True),
    },
    "The bank honours an idempotency key": {
        "tenacity": with_tenacity,
        "LangChain, ToolRetryMiddleware": with_langchain,
        "LangGraph, task with RetryPolicy": with_langgraph,
        "DBOS, step with retries": with_dbos,
        "toolsdk, idempotent=True": partial(with_toolsdk, idempotent=True),
    },
}


def told(pay, order):
    try:
        answer = pay(order)
    except Exception:
        return "failed"
    assert answer == UNKNOWN or answer.startswith(f"{order}/"), answer
    return UNKNOWN if answer == UNKNOWN else "paid"


def lose_replies(_number, _start, way, path, bank, honours_keys):
    def charge(order, key):
        client = bank.dropping() if order in doomed else bank
        doomed.discard(order)
        return client.charge(order, key if honours_keys else None)

    orders = [f"o{number}" for number in range(ORDERS)]
    doomed, pay = set(orders[::5]), way(path, charge, bank.receipt)
    return Counter(told(pay, order) for order in orders)


def restart(way, path, bank, honours_keys, life, report):
    """One life of the process: finish the order that the last one died on, then die on the next."""

    def charge(order, key):
        receipt = bank.charge(order, key if honours_keys else None)
        return die() if order == f"o{life}" else receipt

    pay = way(path, charge, bank.receipt)
    if life > 0:
        report.send(told(pay, f"o{life - 1}"))
    if life < KILLS:
        pay(f"o{life}")
    else:
        die()


def measure(way, bank, honours_keys):
    dropping, killing = bank.new_book(), bank.new_book()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        (after_drops,) = race(lose_replies, way, f"{folder}/drops.db", dropping, honours_keys, count=1)
        reports, report = map(stack.enter_context, processes.Pipe(duplex=False))
        for life in range(KILLS + 1):
            assert exit_code(restart, way, f"{folder}/kills.db", killing, honours_keys, life, report) == -signal.SIGKILL
        after_kills = Counter(reports.recv() for _ in range(KILLS))
    assert (dropping.dropped(), len(dropping.charges()), len(killing.charges())) == (ORDERS // 5, ORDERS, KILLS)
    for book, answers in ((dropping, after_drops), (killing, after_kills)):
        yield book.charges().total() - len(book.charges())
        yield from (answers[word] for word in ("paid", "failed", UNKNOWN))


def main():
    os.environ |= {"LANGSMITH_TRACING": "false", "LANGSMITH_TRACING_V2": "false", "LANGCHAIN_TRACING_V2": "false"}
    processes.set_forkserver_preload(["langchain.agents", "dbos", "tests.durability.shop"])
    print(f"{'':<36}{f'{ORDERS} orders, {ORDERS // 5} replies lost':>40}{f'{KILLS} orders, {KILLS} kills':>40}")
    with banks.running() as bank:
        for honours_keys, (heading, ways) in enumerate(WAYS.items()):
            print(f"{heading:<36}" + f"{'duplicates':>13}{'paid':>9}{'failed':>9}{UNKNOWN:>9}" * 2)
            for name, way in ways.items():
                row = ("{:>13}{:>9}{:>9}{:>9}" * 2).format(*measure(way, bank, honours_keys))
                print(f"  {name:<34}{row}", flush=True)
    print("Every order was charged. Paid, failed and unknown are what the caller was told.")
    print(", ".join(f"{name} {version(name)}" for name in ("tenacity", "langchain", "langgraph", "dbos")), end="; ")
    print(f"Python {platform.python_version()} on {platform.machine()}")


if __name__ == "__main__":
    main()
