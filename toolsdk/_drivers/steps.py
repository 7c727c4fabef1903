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

from toolsdk._clock import Clock
from toolsdk._drivers.bridge import in_thread, unpack

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")


class Step:
    cancellation: BaseException | None = None
    """One that came while it ran, and is held back until the next step."""

    def run(self) -> Any:
        raise NotImplementedError

    async def arun(self) -> Any:
        return self.run()


Steps: TypeAlias = Generator[Step, Any, T]


class Given(Step):
    """It waits for nothing, but gives a cancellation that was held back a place to land."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def run(self) -> Any:
        return self.value


class Sleep(Step):
    def __init__(self, clock: Clock, seconds: float) -> None:
        self.clock, self.seconds = clock, seconds

    def run(self) -> None:
        self.clock.sleep(self.seconds)

    async def arun(self) -> None:
        await self.clock.asleep(self.seconds)


class Uninterrupted(Step):
    """Work that always runs to its end, or a call could not know whether it holds a claim.

    Under the async driver, `start` puts it on a thread.
    """

    def __init__(self, work: Callable[[], Any], start: Callable[[Callable[[], Any]], Future[Any]]) -> None:
        self.work, self.start = work, start

    def run(self) -> Any:
        return self.work()

    async def arun(self) -> Any:
        import asyncio
        import contextvars

        future = asyncio.wrap_future(self.start(partial(contextvars.copy_context().run, self.work)))
        while not future.done():
            try:
                with nullcontext() if self.cancellation is None else _shielded_from_anyio():
                    await asyncio.wait([future])
            except asyncio.CancelledError as cancellation:
                self.cancellation = cancellation
        return future.result()


class Compute(Step):
    """Work on a value, which an event loop does not wait for if `detach` gives a copy that a thread may read."""

    def __init__(self, work: Callable[[T], Any], value: T, detach: Callable[[T], T | None]) -> None:
        self.work, self.value, self.detach = work, value, detach

    def run(self) -> Any:
        return self.work(self.value)

    async def arun(self) -> Any:
        if (copy := self.detach(self.value)) is None:
            return self.run()
        off_loop = Uninterrupted(partial(self.work, copy), in_thread)
        outcome = await off_loop.arun()
        self.cancellation = off_loop.cancellation
        return unpack(outcome)


def _shielded_from_anyio() -> AbstractContextManager[Any]:
    """A scope of anyio's cancels its task again on every turn of the loop, which would keep a core busy."""
    anyio = sys.modules.get("anyio")
    return nullcontext() if anyio is None else anyio.CancelScope(shield=True)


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
