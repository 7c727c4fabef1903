"""Cancel a call, or a rollback, at each of its steps in turn."""

import asyncio
import contextlib
import functools
import itertools
import threading
import time

import pytest

from tests.durability.shop import ASK, HANG, NO_LOOPS, ending, join_abandoned_bodies, payment, yes
from toolsdk import DryRunnable, Error, Found, ReadOnly, tool


class Canceller:
    """Cancels the task at the nth point that it passes: in a body or a hook, or just after a commit."""

    def __init__(self):
        self.left, self.task = -1, None

    def __call__(self, *_):
        self.left -= 1
        if self.left == 0 and threading.current_thread() is threading.main_thread():
            self.task.cancel()
        elif self.left == 0:
            delivered = threading.Event()
            self.task.get_loop().call_soon_threadsafe(lambda: (self.task.cancel(), delivered.set()))
            assert delivered.wait(HANG)

    def cancelled(self, coroutine, at):
        """False if there were fewer points than that."""

        async def main():
            self.left, self.task = at, asyncio.create_task(coroutine)
            await asyncio.wait([self.task])
            assert self.task.cancelled() == (self.left <= 0), "A cancellation was swallowed."
            assert self.task.cancelled() or self.task.exception() is None

        asyncio.run(main())
        join_abandoned_bodies()
        self.left = -1
        return self.task.cancelled()


def async_payment(bank, at):
    async def step(value=None):
        at()
        await asyncio.sleep(0)
        return value

    async def pay(order: str) -> str:
        await step()
        return await step(bank.charge(order))

    async def refund(call, receipt):
        await step()
        await step(bank.refund(call.args["order"]))

    return tool(pay, effect=DryRunnable(lambda call: step("5 EUR"), undo=refund))


SHAPES = {
    "async": async_payment,
    "sync": lambda bank, at: payment(bank, at=at, undo=True),
    "verify after a lost reply": lambda bank, at: payment(bank.dropping(), at=at, verify=True, undo=True),
    "idempotent resend": lambda bank, at: payment(bank.dropping(2), at=at, idempotent=True, key="order"),
}


def shop(make_box, bank, shape):
    cancel = Canceller()
    policy = {"approve": lambda item: cancel() or yes(item), "rules": [ASK], "observers": [cancel], **NO_LOOPS}
    return make_box(SHAPES[shape](bank, cancel), **policy), cancel


def resolve_from_the_books(box, books, order):
    for item in box.inbox.pending():
        assert item.kind == "outcome"
        box.inbox.resolve(item.id, happened=order in books, by="finance")


@pytest.mark.parametrize("shape", SHAPES)
def test_a_call_cancelled_at_any_step_charges_once_when_it_is_made_again(make_box, bank, clock, shape):
    box, cancel = shop(make_box, bank, shape)
    for point in itertools.count(1):
        order = f"o{point}"
        run = box.run(order)
        if not cancel.cancelled(run.acall("pay", {"order": order}, call_id="first"), point):
            break
        # No time has passed, so a claim that was left open would show as in_progress.
        if ending(result := run.call("pay", {"order": order}, call_id="second")) == "outcome_unknown":
            clock.advance(60)
            resolve_from_the_books(box, bank.charges(), order)
            result = run.call("pay", {"order": order}, call_id="third")
        assert isinstance(result, Found), (point, result)
        assert bank.charges()[order] == 1, point
        assert run.remaining() == []
    assert point > 8


@pytest.mark.parametrize("shape", ["async", "sync"])
def test_a_rollback_cancelled_at_any_step_refunds_once_when_it_is_made_again(make_box, bank, clock, shape):
    box, cancel = shop(make_box, bank, shape)
    for point in itertools.count(1):
        order = f"o{point}"
        run = box.run(order)
        run.call("pay", {"order": order})
        if not cancel.cancelled(run.arollback(), point):
            break
        if run.rollback().failed:
            clock.advance(60)
            resolve_from_the_books(box, bank.refunds(), order)
            run.rollback()
        assert bank.refunds()[order] == 1, point
        assert run.effects() == []
    assert point > 5


@pytest.mark.parametrize("signal", [KeyboardInterrupt, SystemExit])
def test_a_signal_at_any_step_of_a_sync_call_passes_through_and_charges_once(make_box, bank, clock, signal):
    def interrupt(*_):
        if next(points) == 0:
            raise signal

    box = make_box(payment(bank, at=interrupt), approve=yes, observers=[interrupt], **NO_LOOPS)
    for point in itertools.count():
        order, points = f"o{point}", itertools.count(-point)
        run = box.run(order)
        with contextlib.suppress(signal):
            run.call("pay", {"order": order})
            assert next(points) <= 0, "The signal was swallowed."
            break
        if ending(run.call("pay", {"order": order})) == "outcome_unknown":
            clock.advance(60)
            resolve_from_the_books(box, bank.charges(), order)
        assert isinstance(run.call("pay", {"order": order}), Found), point
        assert bank.charges()[order] == 1, point
    assert point > 6


def test_a_persons_answer_survives_a_cancelled_call(make_box):
    async def main():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        doomed.append(lambda: loop.call_soon_threadsafe(task.cancel))
        await run.acall("look", {"n": 1})

    look = tool(lambda n: n or Error("unauthorized", "Sign in."), name="look", effect=ReadOnly())
    doomed = []
    box = make_box(look, observers=[lambda event: event.kind == "call" and doomed and doomed.pop()()])
    run = box.run("r")
    box.inbox.answer(run.call("look", {"n": 0}).recovery.inbox_id, "Do not book it.", by="ops")
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert [run.call("look", {"n": n}).note for n in (2, 3)] == ["A person answered: Do not book it.", None]


def test_a_cancellation_by_anyio_does_not_spin_while_the_ledger_finishes(make_box, monkeypatch):
    anyio, waits, wait = pytest.importorskip("anyio"), [], asyncio.wait

    async def main():
        with anyio.CancelScope() as scope:
            cancel.append(functools.partial(asyncio.get_running_loop().call_soon_threadsafe, scope.cancel))
            await run.acall("look")

    cancel, look = [], tool(lambda: 1, name="look", effect=ReadOnly())
    run = make_box(look, observers=[lambda event: (cancel[0](), time.sleep(0.1))]).run("r")
    monkeypatch.setattr(asyncio, "wait", lambda futures: waits.append(1) or wait(futures))
    asyncio.run(main())
    assert 2 < len(waits) < 10
