"""Put a write through every fault, and count what reaches the outside world."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from toolsdk._box.decorator import bound_tool
from toolsdk._box.run import Run
from toolsdk._checks import require
from toolsdk._declare.policy import Policy
from toolsdk._drivers.bridge import block_on
from toolsdk._drivers.steps import Step, Steps, adrive, drive
from toolsdk._errors import UsageError
from toolsdk._ledger.records import new_id
from toolsdk._results.variants import AnyResult, Error, Found
from toolsdk._testing.aids import throwaway_toolbox
from toolsdk._testing.clock import FakeClock
from toolsdk._testing.faults import FAULTS, Crash, Fault, with_faults

Tool: TypeAlias = Callable[..., Any]
Arguments: TypeAlias = Callable[[str], Mapping[str, Any]]
Setup: TypeAlias = Callable[[Run], object]


def check_at_most_once(
    tool: Tool,
    arguments: Arguments,
    *,
    count: Callable[[], object],
    others: Iterable[Tool] = (),
    setup: Setup | None = None,
) -> dict[str, str]:
    """Call a write under each fault, again and again as an agent would. Raise AssertionError if it ever ran twice.

    It also raises if a success was reported with no effect, or if `count` saw nothing even with no fault. Otherwise it
    returns how each fault ended: "found", or an error's code. `outcome_unknown` marks those that need a person.

    For each fault it makes five calls, under new call ids and past the lease and `settle`, with a hook that always says
    yes. A write that is meant to run again under a new id keeps its id. That goes for a `repeatable` one, and for a
    `Reversible` with no key after its success.

    Each call of an async tool gets an event loop of its own. `acheck_at_most_once` uses the running one.

    Args:
        tool: The write, aimed at a fake or a sandbox. Its body really runs.
        arguments: Makes the arguments of one effect from a unique string, such as an order's id.
        count: Gives the number of effects that the fake has seen in all. It may be async.
        others: Tools that its guards depend on.
        setup: Prepares each run: sets facts and context, and makes the calls that must come first. It may be async.
    """
    __tracebackhide__ = True
    return drive(_check(tool, arguments, count, list(others), setup))


async def acheck_at_most_once(
    tool: Tool,
    arguments: Arguments,
    *,
    count: Callable[[], object],
    others: Iterable[Tool] = (),
    setup: Setup | None = None,
) -> dict[str, str]:
    """`check_at_most_once` on the running event loop, for a tool whose client belongs to that loop."""
    __tracebackhide__ = True
    return await adrive(_check(tool, arguments, count, list(others), setup))


class _Do(Step):
    """Call a function, or its async twin on an event loop, and await what it returns if need be."""

    def __init__(self, fn: Callable[..., Any], twin: Callable[..., Any] | None = None, /, **keywords: Any) -> None:
        self.fn, self.twin = partial(fn, **keywords), partial(twin or fn, **keywords)

    def run(self) -> Any:
        return block_on(value) if inspect.isawaitable(value := self.fn()) else value

    async def arun(self) -> Any:
        return await value if inspect.isawaitable(value := self.twin()) else value


def _check(
    tool: Tool, arguments: Arguments, count: Callable[[], object], others: list[Tool], setup: Setup | None
) -> Steps[dict[str, str]]:
    name = bound_tool(tool).spec.name
    require(callable(arguments), "`arguments` makes new arguments for each trial: lambda id: {'order_id': id}.")
    require(callable(count), "`count` is a function that counts the effects so far: lambda: len(fake.charges).")
    endings: dict[str, str] = {}
    lines, problems = [], []
    for fault in (None, *FAULTS):
        effects, results = yield from _trial(tool, fault, arguments(new_id()), count, others, setup)
        if fault is None and effects < 1:
            raise AssertionError(f"`count` saw no effect of {name} with no fault, so nothing is proved: {results[0]}")
        label, found = fault or "no_fault", any(isinstance(result, Found) for result in results)
        endings[label] = results[-1].code if isinstance(results[-1], Error) else results[-1].kind
        lines.append(f"  {label:<14}effects: {effects}  ended: {endings[label]}")
        if effects > 1:
            problems.append(f"ran {effects} times under {label}")
        elif found and not effects:
            problems.append(f"reported a success that never happened under {label}")
    if problems:
        raise AssertionError("\n".join([f"{name} {'; '.join(problems)}.", *lines]))
    return endings


def _trial(
    tool: Tool,
    fault: Fault | None,
    arguments: Mapping[str, Any],
    count: Callable[[], object],
    others: list[Tool],
    setup: Setup | None,
) -> Steps[tuple[int, list[AnyResult]]]:
    spec, clock = bound_tool(tool).spec, FakeClock()
    if (write := spec.write) is None:
        raise UsageError(f"{spec.name} is no write. Declare its effect: Reversible, DryRunnable or Irreversible.")
    policy = Policy(approve=lambda item: True, max_repeats=None, max_stall=None)
    run = throwaway_toolbox([with_faults(tool, fault), *others], policy=policy, clock=clock).run("trial")
    if setup is not None:
        with run:
            yield _Do(partial(setup, run))
    before = yield _Do(count)
    require(isinstance(before, int), f"`count` must return a number of effects, not {before!r:.80}.")
    results: list[AnyResult] = []
    call_id = 0
    for wait in (0, 0, policy.lease + write.settle + 1, write.settle + 1, 0):
        clock.advance(wait)
        # Some writes are meant to run again under a new id. Those are only redelivered.
        succeeded = any(isinstance(result, Found) for result in results)
        call_id += not (write.repeatable or (succeeded and not (write.asks or write.key)))
        try:
            results.append((yield _Do(run.call, run.acall, name=spec.name, arguments=arguments, call_id=f"c{call_id}")))
        except Crash:
            continue
    return (yield _Do(count)) - before, results
