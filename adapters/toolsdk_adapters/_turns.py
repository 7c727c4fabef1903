"""What the raw API adapters share: the calls of one reply from a model, made in the model's order."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

from pydantic import BaseModel

from toolsdk import Error, Recovery, Result, Run, UsageError
from toolsdk.extend import one_try, only_reads

# Half a call can still be valid, with its last arguments missing.
_CUT_OFF = Error(
    "invalid_arguments",
    "The reply ended before this call was complete, so it did not run.",
    recovery=Recovery(tier="retry_step", advice="Make the call again, by itself."),
)


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Any
    is_whole: bool = True


def fields(reply: object, key: str, what: str) -> Mapping[str, Any]:
    """An SDK's object, or the same as a mapping. Anything else would pass for a reply with no calls."""
    data = reply.model_dump(warnings=False) if isinstance(reply, BaseModel) else reply
    if not (isinstance(data, Mapping) and key in data):
        raise UsageError(f"Pass {what}, or the same as a dict. This {type(reply).__name__} has no {key!r}.")
    return data


def perform(run: Run, calls: list[ToolCall]) -> list[tuple[str, Result[Any]]]:
    def one(call: ToolCall) -> tuple[str, Result[Any]]:
        return call.id, run.call(call.name, call.arguments, call_id=call.id) if call.is_whole else _CUT_OFF

    _require_run(run)
    with one_try(uuid.uuid4().hex):
        return [one(call) for call in calls]


async def aperform(run: Run, calls: list[ToolCall]) -> list[tuple[str, Result[Any]]]:
    async def one(call: ToolCall) -> tuple[str, Result[Any]]:
        return call.id, await run.acall(call.name, call.arguments, call_id=call.id) if call.is_whole else _CUT_OFF

    _require_run(run)
    outcomes: list[tuple[str, Result[Any]]] = []
    with one_try(uuid.uuid4().hex):
        for are_reads, neighbours in groupby(calls, lambda call: only_reads(run, call.name)):
            if are_reads:
                outcomes += await asyncio.gather(*map(one, neighbours))
            else:
                outcomes += [await one(call) for call in neighbours]
    return outcomes


def _require_run(run: object) -> None:
    if not isinstance(run, Run):
        raise UsageError(f"Calls are made in a run. Pass box.run(id), not a {type(run).__name__}.")
