"""One pipeline, two drivers.

The stages of a call are generators. They yield a step wherever they would wait: on user code, the ledger or the clock.
`drive` carries the steps out by blocking and `adrive` by awaiting, and both throw every exception back in.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from toolsdk._call.state import CallState, Session
from toolsdk._clock import Clock

if TYPE_CHECKING:
    from toolsdk._ledger.database import Mode
    from toolsdk._ledger.ledger import Ledger
    from toolsdk._ledger.transaction import Tx

T = TypeVar("T")


class Step:
    """By itself it does nothing, but gives a cancellation that was held back a place to land."""

    cancellation: BaseException | None = None

    def run(self) -> Any:
        return None

    async def arun(self) -> Any:
        return None


Steps: TypeAlias = Generator[Step, Any, T]


class Sleep(Step):
    def __init__(self, clock: Clock, seconds: float) -> None:
        self.clock, self.seconds = clock, seconds

    def run(self) -> None:
        self.clock.sleep(self.seconds)

    async def arun(self) -> None:
        await self.clock.asleep(self.seconds)


class Transact(Step):
    """A ledger operation. It always runs to its end, or the pipeline could not know whether it holds a claim."""

    def __init__(self, ledger: Ledger, operation: Callable[[], Any]) -> None:
        self.ledger, self.operation = ledger, operation

    def run(self) -> Any:
        return self.operation()

    async def arun(self) -> Any:
        import asyncio
        import contextvars

        future = asyncio.wrap_future(self.ledger.in_thread(partial(contextvars.copy_context().run, self.operation)))
        while not future.done():
            try:
                with nullcontext() if self.cancellation is None else _shielded_from_anyio():
                    await asyncio.wait([future])
            except asyncio.CancelledError as cancellation:
                self.cancellation = cancellation
        return future.result()


def _shielded_from_anyio() -> AbstractContextManager[Any]:
    """A scope of anyio's cancels its task again on every turn of the loop, which would keep a core busy."""
    anyio = sys.modules.get("anyio")
    return nullcontext() if anyio is None else anyio.CancelScope(shield=True)


def in_run(session: Session, work: Callable[[Tx], T], mode: Mode = "durable") -> Steps[T]:
    result: T = yield Transact(session.ledger, lambda: session.transact(work, mode))
    return result


def in_call(call: CallState, work: Callable[[Tx, CallState], T], mode: Mode = "write") -> Steps[T]:
    """A transaction on behalf of a call. It also writes the call's waiting trace events."""
    session, notes = call.run, [] if mode == "read" else list(call.notes)

    def with_notes(tx: Tx) -> T:
        lock_key(tx, call)
        for kind, data in notes:
            tx.emit(session.id, kind, call.spec.name, {"call": call.ref} | data)
        return work(tx, call)

    result: T = yield Transact(session.ledger, partial(session.transact, with_notes, mode))
    del call.notes[: len(notes)]
    return result


def lock_key(tx: Tx, call: CallState) -> None:
    if call.identity is not None and call.identity.key_slot is not None:
        tx.lock(f"key {call.identity.key_slot}")


def drive(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                value = step.run()
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(value)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]


async def adrive(steps: Steps[T]) -> T:
    held: BaseException | None = None
    try:
        step = next(steps)
        while True:
            if held is not None:
                step, held = steps.throw(held), None
                continue
            try:
                value = await step.arun()
            except BaseException as error:
                held = step.cancellation
                step = steps.throw(error)
            else:
                held = step.cancellation
                step = steps.send(value)
    except StopIteration as done:
        if held is not None:
            raise held from None
        return done.value  # type: ignore[no-any-return]
