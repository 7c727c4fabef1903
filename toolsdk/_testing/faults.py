"""Make a tool fail in the ways that real ones do."""

from __future__ import annotations

import copy
import functools
import inspect
from collections import deque
from collections.abc import Callable
from types import MethodType
from typing import Any, Literal, TypeVar, cast, final, get_args

from toolsdk._box.decorator import _wrap, bound_tool
from toolsdk._call.calls import SCOPE, enclosing_calls
from toolsdk._call.progress import Claim
from toolsdk._checks import require
from toolsdk._ledger import leases, processes
from toolsdk._ledger.transaction import Tx

F = TypeVar("F", bound=Callable[..., Any])
Fault = Literal["fail_before", "lose_reply", "crash_before", "crash_after"]
FAULTS: tuple[Fault, ...] = get_args(Fault)


@final
class Crash(BaseException):
    """Stands for the death of the process. Catch it and go on with the toolbox, as a restarted program would.

    It leaves the ledger as SIGKILL would: the write is still marked as running, and nothing more is recorded. Calls
    give `in_progress` until `Policy.lease` has passed, and then the process counts as gone.
    """


def with_faults(tool: F, /, *faults: Fault | None) -> F:
    """A copy of the tool whose body meets these faults, one each time that it runs, and works after that.

    `fail_before` raises ConnectionError in place of the body, and `lose_reply` raises TimeoutError after it.
    `crash_before` and `crash_after` raise `Crash`. None lets the body work.

    A retry uses up a fault too. After `fail_before`, toolsdk cannot tell that nothing was sent, so it does not know
    whether a write happened.
    """
    for fault in faults:
        require(fault is None or fault in FAULTS, f"There is no fault {fault!r}. The faults are {', '.join(FAULTS)}.")
    spec, owner = bound_tool(tool)
    script = deque(faults)

    def body(*args: Any, **kwargs: Any) -> Any:
        fault = script.popleft() if script else None
        if fault in ("fail_before", "crash_before"):
            strike(fault)
        value = spec.fn(*args, **kwargs)
        return value if fault is None else _strike_after(value, fault)

    faulty = copy.copy(spec)
    faulty.fn, faulty.docstring = functools.update_wrapper(body, spec.fn, updated=()), spec.docstring
    wrapper = _wrap(faulty)
    wrapper.__name__ = spec.name
    return cast(F, MethodType(wrapper, owner) if inspect.ismethod(tool) else wrapper)


def _strike_after(value: Any, fault: Fault) -> Any:
    """A coroutine or a generator has not made its effect until it has been run to its end."""

    async def finish() -> None:
        if inspect.isasyncgen(value):
            async for _ in value:
                pass
        else:
            await value
        strike(fault)

    if inspect.isawaitable(value) or inspect.isasyncgen(value):
        return finish()
    if inspect.isgenerator(value):
        deque(value, maxlen=0)
    return strike(fault)


def strike(fault: Fault) -> None:
    if fault == "fail_before":
        raise ConnectionError("The service could not be reached (an injected fault).")
    if fault == "lose_reply":
        raise TimeoutError("The reply never came (an injected fault).")
    for call in enclosing_calls(SCOPE.get()):
        if call.session is not None and call.progress.claim is not None:
            call.session.transact(functools.partial(_die, call.progress.claim), "write")
        call.progress.crashed = True
    leases.disown()
    raise Crash(fault)


def _die(claim: Claim, tx: Tx) -> None:
    if effect := tx.effect(claim.effect_id):
        effect.holders[claim.token] = processes.ENDED
        tx.save_effect(effect)
