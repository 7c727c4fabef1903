"""What the raw API adapters share: the calls of one reply from a model, made in the model's order."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

from pydantic import BaseModel

from toolsdk import Error, Result, Run, UsageError
from toolsdk.extend import one_try, only_reads
from toolsdk_adapters._endings import UNFINISHED


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Any
    refusal: Error | None
    """Its result, if it must not run."""
    caller: Any = None
    """The program that made it, which OpenAI wants named in its output."""


def fields(reply: object, key: str, what: str) -> Mapping[str, Any]:
    """An SDK's object, or the same as a mapping. Anything else would pass for a reply with no calls."""
    data = reply.model_dump(warnings=False) if isinstance(reply, BaseModel) else reply
    if not (isinstance(data, Mapping) and key in data):
        raise UsageError(f"Pass {what}, or the same as a dict. This {type(reply).__name__} has no {key!r}.")
    return data


def ending_of(data: Mapping[str, Any], key: str) -> object:
    """The API leaves it null until a stream is finished. A dict that was written by hand may not have it at all."""
    return (data[key] or UNFINISHED) if key in data else None


def perform(run: Run, calls: list[ToolCall]) -> list[tuple[ToolCall, Result[Any]]]:
    def one(call: ToolCall) -> tuple[ToolCall, Result[Any]]:
        if call.refusal is not None:
            return call, call.refusal
        return call, run.call(call.name, call.arguments, call_id=call.id)

    _require_run(run)
    with one_try(uuid.uuid4().hex):
        return [one(call) for call in calls]


async def aperform(run: Run, calls: list[ToolCall]) -> list[tuple[ToolCall, Result[Any]]]:
    async def one(call: ToolCall) -> tuple[ToolCall, Result[Any]]:
        if call.refusal is not None:
            return call, call.refusal
        return call, await run.acall(call.name, call.arguments, call_id=call.id)

    _require_run(run)
    outcomes: list[tuple[ToolCall, Result[Any]]] = []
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
