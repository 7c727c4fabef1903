"""Find the tasks and threads that a body left running when it failed. Any of them may still make the effect.

Cancelling `await asyncio.to_thread(charge)` ends the wait and not the thread. Python has no list of such work, so it
is recognised by the context that it was started in, whose scope holds the attempt.
"""

from __future__ import annotations

import asyncio
import gc
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from typing import Any

from toolsdk._attempts.frames import variables_of
from toolsdk._call.calls import SCOPE
from toolsdk._call.progress import Attempt
from toolsdk._drivers.bridge import Outcome, in_thread, loop_is_running


def left_running(attempt: Attempt, earlier: Future[Any] | None) -> Future[Outcome] | None:
    """A future that ends when the last of them does, and the `earlier` attempts' too."""
    every = asyncio.all_tasks() - {asyncio.current_task()} if loop_is_running() else ()
    tasks = [task for task in every if _is_within(_context_of(task), attempt)]
    threads = list(_threads(attempt))

    def wait() -> None:
        _poll(lambda: all(task.done() or task.get_loop().is_closed() for task in tasks))
        for has_ended in (*threads, *_threads(attempt)):  # Those tasks may have left threads too.
            _poll(has_ended)
        if earlier is not None:
            earlier.result()

    return in_thread(wait) if tasks or threads else earlier


def _poll(has_ended: Callable[[], bool]) -> None:
    pause = 0.01
    while not has_ended():
        time.sleep(pause := min(1.2 * pause, 1))


def _threads(attempt: Attempt) -> Iterator[Callable[[], bool]]:
    """For the worker threads that are busy for this attempt, ways to tell that they no longer are."""
    for variables in variables_of("concurrent.futures.thread._WorkItem."):
        if _is_left(variables.get("self"), attempt):
            yield variables["self"].future.done
    if not _anyio_is_done(attempt):
        yield partial(_anyio_is_done, attempt)


def _anyio_is_done(attempt: Attempt) -> bool:
    """Any variable of any function may hold the context, since their names change between releases of anyio."""
    return not any(_is_within(value, attempt) for variables in variables_of("anyio.") for value in variables.values())


def _is_left(work: Any, attempt: Attempt) -> bool:
    """`run_in_executor` passes no context, so there any work counts whose caller has stopped waiting."""
    function = getattr(work, "fn", None)
    if isinstance(context := getattr(getattr(function, "func", function), "__self__", None), Context):
        return _is_within(context, attempt)
    callbacks = filter(inspect.isfunction, getattr(getattr(work, "future", None), "_done_callbacks", ()))
    waiters = (inspect.getclosurevars(callback).nonlocals.get("destination") for callback in callbacks)
    return any(isinstance(waiter, asyncio.Future) and waiter.cancelled() for waiter in waiters)


def _context_of(task: asyncio.Task[Any]) -> Context | None:
    if sys.version_info >= (3, 12):
        return task.get_context()
    return next((each for each in gc.get_referents(task) if isinstance(each, Context)), None)


def _is_within(context: Any, attempt: Attempt) -> bool:
    inner = context.get(SCOPE) if isinstance(context, Context) else None
    while inner is not None and inner.attempt is not attempt:
        inner = inner.outer
    return inner is not None
