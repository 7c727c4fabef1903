"""Between sync and async: run sync code in a thread, and await from sync code."""

from __future__ import annotations

import contextvars
import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

Outcome = tuple[Any, BaseException | None]
_thread = threading.local()


def in_thread(fn: Callable[[], Any]) -> Future[Outcome]:
    """A thread of its own, not a pool's: it may have to be abandoned, and must not hold up others or the exit."""
    from concurrent.futures import Future

    future: Future[Outcome] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result((fn(), None))
        except BaseException as error:
            future.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="toolsdk-tool", daemon=True).start()
    return future


def unpack(outcome: Outcome) -> Any:
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def block_on(awaitable: Awaitable[Any], abandon: Callable[[Future[Outcome]], None] = lambda future: None) -> Any:
    """Await on a loop that is kept for this thread, since a tool's async client stays bound to its first loop.

    `abandon` is told if a signal ends the wait while the work goes on.
    """
    if getattr(_thread, "pid", None) != os.getpid():
        _thread.pid, _thread.idle = os.getpid(), []
    idle = _thread.idle
    runner = idle.pop() if idle else _new_runner()

    async def wait() -> Any:
        return await awaitable

    def run() -> Any:
        try:
            return runner.run(wait(), context=contextvars.copy_context())
        finally:
            _cancel_tasks(runner.get_loop())
            idle.append(runner)

    if not loop_is_running():
        return run()
    future = in_thread(run)
    try:
        outcome = future.result()
    except BaseException:
        abandon(future)
        raise
    return unpack(outcome)


def loop_is_running() -> bool:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _cancel_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """A task that was left behind would wake in some later call, long after its effect counted as not sent."""
    import asyncio

    while tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))


def _new_runner() -> asyncio.Runner:
    import asyncio
    import selectors

    # A forked child shares an epoll with its parent, and would break the parent's loop by closing its own copy.
    poll = getattr(selectors, "PollSelector", None)
    runner = asyncio.Runner(
        loop_factory=lambda: asyncio.SelectorEventLoop(poll()) if poll else asyncio.new_event_loop()
    )
    weakref.finalize(runner, _close, runner.get_loop())
    return runner


def _close(loop: asyncio.AbstractEventLoop) -> None:
    if not loop.is_running():  # At exit, a daemon thread may still be in a call.
        loop.close()
