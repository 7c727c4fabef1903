"""Ctrl-C, or a signal handler that raises, can strike inside toolsdk's own code: Python checks as a function begins."""

import contextlib
import gc
import itertools
import logging
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.durability.shop import NO_LOOPS, exit_code, payment, sql, yes
from toolsdk import Policy, ReadOnly, Toolbox, tool
from toolsdk.testing import throwaway_toolbox


class Signal(BaseException):
    pass


def interrupted(operation, armed, point):
    """Raise as the nth function of toolsdk begins, counting from when `armed` is filled."""

    def trace(frame, *_):
        if armed and frame.f_globals.get("__name__", "").startswith("toolsdk.") and next(entered) == point:
            raise Signal

    entered, earlier = itertools.count(), sys.gettrace()
    armed.clear()
    sys.settrace(trace)
    try:
        with contextlib.suppress(Signal):
            operation()
    finally:
        sys.settrace(earlier)
    gc.collect(0)
    return next(entered) > point


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("step", "drop_every"), [("effect", 0), ("effect", 1), ("refund", 0)])
def test_a_signal_anywhere_after_the_effect_never_lets_it_run_again(bank, clock, step, drop_every):
    def arm(point):
        if point == f"before_{step}":
            armed.append(point)

    armed = []
    pay = payment(bank.dropping(drop_every), undo=True, verify=True, key="order", at=arm)
    box = throwaway_toolbox([pay], policy=Policy(approve=yes, **NO_LOOPS), clock=clock)
    for point in itertools.count():
        run, arguments = box.run(f"r{point}"), {"order": f"o{point}"}
        if step == "refund":
            run.call("pay", arguments)
        operation = run.rollback if step == "refund" else partial(run.call, "pay", arguments)
        if not interrupted(operation, armed, point):
            break
        for wait in (0, 3600):
            clock.advance(wait)
            operation()
    assert point > 100
    assert [order for order, count in (bank.charges() | bank.refunds()).items() if count > 1] == []


class SoftTimeLimit(Exception):
    pass


def call_under_fire(ledger):
    """As under Celery's soft time limit. At the end, another thread must still be able to use the ledger."""

    def alarm(*_):
        if armed:
            raise SoftTimeLimit

    logging.disable()
    signal.signal(signal.SIGALRM, alarm)
    armed, chance = False, random.Random(0)
    box = Toolbox([tool(lambda n: n, name="look", effect=ReadOnly())], policy=Policy(**NO_LOOPS), ledger=ledger)
    for n in range(400 if "://" in ledger else 4000):
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 3e-3 if "://" in ledger else 4e-4))
            box.run("r").call("look", {"n": n})
            armed = False
        except Exception:
            armed = False
    with ThreadPoolExecutor() as pool:
        pool.submit(box.run("r").progress).result()


def test_an_exception_from_a_signal_handler_does_not_wedge_the_ledger(ledger):
    assert exit_code(call_under_fire, ledger) == 0


def close_inside_a_transaction(ledger):
    box = Toolbox([], ledger=ledger)
    signal.signal(signal.SIGTERM, lambda *_: box.close())
    box._ledger.transact(lambda tx: (tx.emit("r", "progress", None, {}), signal.raise_signal(signal.SIGTERM)))
    assert len(box.run("r").trace()) == 1


def test_a_signal_handler_may_close_the_toolbox(ledger):
    assert exit_code(close_inside_a_transaction, ledger) == 0


WORKER_AT_EXIT = """
import asyncio, sys, threading
from toolsdk import Irreversible, Policy, Toolbox, tool

@tool(effect=Irreversible())
async def pay() -> str:
    began.set()
    threading.main_thread().join()
    return "paid"

began, run = threading.Event(), Toolbox([pay], policy=Policy(approve=lambda item: True), ledger=sys.argv[1]).run("r")
threading.Thread(target=lambda: print(asyncio.run(run.acall("pay")).kind)).start()
began.wait()
"""


def test_a_worker_thread_can_finish_its_write_while_the_interpreter_ends(ledger):
    done = subprocess.run([sys.executable, "-c", WORKER_AT_EXIT, ledger], capture_output=True, text=True)
    assert (done.stdout, sql(ledger, "SELECT state FROM toolsdk_effects")) == ("found\n", [("done",)])
