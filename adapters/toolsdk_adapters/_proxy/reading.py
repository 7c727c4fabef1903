"""What a value means as the answer of a read, with nothing counted or traced."""

from __future__ import annotations

from contextvars import Context, ContextVar
from typing import Any

from toolsdk import ReadOnly, Result, tool
from toolsdk_adapters._proxy.peer import Message

_VALUE: ContextVar[object] = ContextVar("toolsdk_proxy_value")


@tool(effect=ReadOnly())
def _given(**arguments: Any) -> object:
    return _VALUE.get()


def as_read(value: object, arguments: Message) -> Result[Any]:
    """The arguments matter, since a reply that only repeats them holds nothing."""
    outside_the_run = Context()
    outside_the_run.run(_VALUE.set, value)
    return outside_the_run.run(lambda: _given(**arguments))
