"""The loop between a scripted model and a run."""

from __future__ import annotations

import json
from collections.abc import Generator
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from toolsdk import Run
from toolsdk.extend import one_try

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]
Script: TypeAlias = Generator[list[tuple[str, Json]], list[Json], T]
"""It yields the calls of one reply, and is sent their rendered results, which are all that a real model would see."""


def call(tool: str, **arguments: Any) -> Script[Json]:
    """A reply that has one call."""
    [result] = yield [(tool, arguments)]
    return result


def play(model: Script[None], run: Run) -> list[Json]:
    """Let the model work until it has finished or the run is stopped, and give every result that it was shown."""
    shown: list[Json] = []
    with suppress(StopIteration):
        reply = next(model)
        while not run.stopped:
            with one_try(f"reply-{len(shown)}"):
                results = [json.loads(run.call(tool, arguments).render()) for tool, arguments in reply]
            shown += results
            reply = model.send(results)
    return shown
