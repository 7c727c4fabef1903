"""The step that runs user code, sync or async, under either driver."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from toolsdk._attempts.lazy import MAX_ITEMS, MAX_ITEMS_TO_UNDO, adrain, finished, is_async_stream
from toolsdk._call.calls import SCOPE, Scope
from toolsdk._classify.returns import BUILT_IN
from toolsdk._drivers.bridge import Outcome, block_on, in_thread, unpack
from toolsdk._drivers.steps import Step

if TYPE_CHECKING:
    from concurrent.futures import Future


class Overdue(Exception):
    """The tool's own `timeout` passed. It is no TimeoutError, so that `errors=` cannot call it harmless."""


class Invoke(Step):
    timeout: float | None = None
    _most_items = MAX_ITEMS

    def __init__(self, fn: Callable[[], Any], scope: Scope, is_async: bool) -> None:
        self.fn, self.scope, self.is_async = fn, scope, is_async

    def run(self) -> Any:
        self._begin()
        if self.is_async:
            return block_on(self._on_loop(), self._abandon)
        if self.timeout is None:
            value = self._call()
        else:
            future = in_thread(self._call)
            try:
                outcome = future.result(self.timeout)
            except BaseException as error:
                self._abandon(future)
                raise Overdue if isinstance(error, TimeoutError) else error from None
            value = unpack(outcome)
        if type(value) in BUILT_IN or not (isinstance(value, Awaitable) or is_async_stream(value)):
            return value
        return block_on(self._on_loop(lambda: value), self._abandon)

    def arun(self) -> Any:
        self._begin()
        return self._on_loop()

    def _on_loop(self, start: Callable[[], Any] | None = None) -> Awaitable[Any]:
        return self._await(start) if self.timeout is None else self._await_in_time(start)

    async def _await_in_time(self, start: Callable[[], Any] | None) -> Any:
        import asyncio

        deadline = asyncio.timeout(self.timeout)
        try:
            async with deadline:
                value = await self._await(start)
        except Exception:
            if not deadline.expired():
                raise
        if deadline.expired():  # Also if the body swallowed its cancellation: what it gave then is no answer.
            raise Overdue
        return value

    async def _await(self, start: Callable[[], Any] | None) -> Any:
        token = SCOPE.set(self.scope)
        try:
            value = (start or self.fn)() if start or self.is_async else await self._off_loop()
            while type(value) is CoroutineType or (type(value) not in BUILT_IN and isinstance(value, Awaitable)):
                value = await value
            if type(value) not in BUILT_IN and is_async_stream(value):
                return await adrain(value, self._most_items)
            return finished(value, self._most_items)
        finally:
            if SCOPE.get() is self.scope:  # Not when a coroutine is closed from outside its task.
                SCOPE.reset(token)

    async def _off_loop(self) -> Any:
        import asyncio

        future = in_thread(self._call)
        try:
            outcome = await asyncio.wrap_future(future)
        except BaseException:
            self._abandon(future)
            raise
        return unpack(outcome)

    def _call(self) -> Any:
        token = SCOPE.set(self.scope)
        try:
            return finished(self.fn(), self._most_items)
        finally:
            SCOPE.reset(token)

    def _begin(self) -> None:
        if (call := self.scope.call) is not None:
            call.progress.latest = self.scope.attempt
            if call.spec.write is not None and call.spec.write.undo is not None and call.role == "body":
                self._most_items = MAX_ITEMS_TO_UNDO

    def _abandon(self, future: Future[Outcome]) -> None:
        if (call := self.scope.call) is not None:
            call.progress.abandoned += ((future, self.scope.attempt),)
