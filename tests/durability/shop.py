"""The program under test: a payment tool, and the processes that it runs in."""

import contextlib
import multiprocessing
import os
import signal
import sqlite3
import threading
import time
import traceback

from toolsdk import Empty, Error, Found, Irreversible, Reversible, Rule, current_call, tool

ORDER = {"order": "o1"}
NO_LOOPS = {"max_repeats": None, "max_stall": None}
"""For tests that repeat a call on purpose: stopping the run must not be what prevents a second charge."""
ASK = Rule("every payment", when=lambda call: True, then="ask")
TABLES = ("runs", "events", "memos", "effects", "inbox", "halts", "outputs", "allowances", "uses")
HANG = 120
"""Seconds after which a wait counts as a hang."""

earlier_threads = set()

# Children come from a server that has no threads, and has done the slow imports once.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["pytest", "psycopg_pool", "tenacity", "toolsdk.testing", "tests.durability.shop"])


def yes(item):
    return True


def payment(bank, *, verify=False, undo=False, at=lambda point: None, name="pay", timeout=None, **options):
    """A tool that charges an order. `at` is told of each point in its body and its undo."""

    def pay(order: str, memo: str = "") -> str:
        at("before_effect")
        receipt = bank.charge(order, current_call().key if options.get("idempotent") else None)
        at("after_effect")
        return receipt

    def refund(call, receipt):
        at("before_refund")
        bank.refund(call.args["order"])
        at("after_refund")

    def find(call):
        receipt = bank.receipt(call.args["order"])
        at("verify")
        return Empty("no such charge", call.args) if receipt is None else Found(receipt)

    options["verify"] = find if verify else None
    effect = Reversible(refund, **options) if undo else Irreversible(**options)
    return tool(pay, name=name, effect=effect, timeout=timeout)


def ending(result):
    """A result in one word."""
    if isinstance(result, Found):
        return "replayed" if result.replayed else "ran"
    return result.code if isinstance(result, Error) else result.kind


def waiting(box, kind):
    """The one item of this kind in the inbox."""
    (item,) = [item for item in box.inbox.pending() if item.kind == kind]
    return item


def eventually(condition):
    deadline = time.monotonic() + HANG
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def join_abandoned_bodies():
    """Wait until the outcome of each body that was given up in this test has been recorded."""
    for thread in set(threading.enumerate()) - earlier_threads:
        if thread.name == "toolsdk-late":
            thread.join(HANG)


def sql(ledger, statement):
    """Run a statement on the ledger from outside toolsdk."""
    if "://" in ledger:
        import psycopg

        connection = psycopg.connect(ledger, autocommit=True)
    else:
        connection = sqlite3.connect(ledger, timeout=HANG, isolation_level=None)
    with contextlib.closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextlib.contextmanager
def child(target, *args, context=processes):
    process = context.Process(target=target, args=args)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def exit_code(target, *args, context=processes):
    with child(target, *args, context=context) as process:
        process.join(HANG)
        return process.exitcode


def race(target, *args, count=8, context=processes):
    """What `target(number, start, *args)` returns in each of `count` processes. `start()` waits for all of them."""
    barrier, answers = context.Barrier(count, timeout=HANG), context.Queue()
    with contextlib.ExitStack() as stack:
        for number in range(count):
            stack.enter_context(child(_answer, answers, target, number, barrier, args, context=context))
        given = []
        for _ in range(count):
            failure, answer = answers.get(timeout=HANG)
            assert failure is None, failure
            given.append(answer)
        return given


def _answer(answers, target, number, barrier, args):
    try:
        answers.put((None, target(number, barrier.wait, *args)))
    except Exception:
        answers.put((traceback.format_exc(), None))
