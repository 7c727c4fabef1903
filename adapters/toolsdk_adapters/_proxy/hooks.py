"""Hooks as calls of the server's other tools, whose arguments are filled in from the write's."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from toolsdk import Call, Error, UsageError
from toolsdk_adapters._proxy.listing import arguments_of, schema_of
from toolsdk_adapters._proxy.peer import Message
from toolsdk_adapters._proxy.settings import Hook, nearest

Send: TypeAlias = Callable[[Message], Awaitable[Any]]


def template(kind: str, hook: Hook, write: Message, other: Message) -> Message:
    """The other tool's arguments, with a reference such as "$args.id" wherever the write's call fills one in."""
    takes, given = arguments_of(other), arguments_of(write)
    filled = {name: f"$args.{name}" for name in takes if name in given} if hook.arguments is None else hook.arguments
    for name in filled:
        if takes and name not in takes:
            raise UsageError(f"{hook.tool} has no argument {name!r}.{nearest(name, takes)}")
    for name in schema_of(other).get("required") or ():
        if name not in filled:
            raise UsageError(f'{hook.tool} needs {name!r}. Give it, as in arguments = {{ {name} = "$args.id" }}.')
    references = list(_references(filled))
    for source, *path in references:
        if source not in (("args", "result") if kind == "undo" else ("args",)):
            raise UsageError(f"It cannot use ${source}. Write $args.NAME, in an undo also $result, or $$ for a dollar.")
        if source == "args" and path and given and path[0] not in given:
            raise UsageError(f"The write has no argument {path[0]!r}.{nearest(path[0], given)}")
    if kind == "verify" and not references:
        raise UsageError("It uses none of the write's arguments, so any answer would pass for this write's.")
    return filled


def preview(send: Send, arguments: Message) -> Callable[[Call], Awaitable[Any]]:
    async def hook(call: Call) -> Any:
        return await send(fill_in(arguments, {"args": call.args}))

    return hook


def undo(send: Send, arguments: Message) -> Callable[[Call, Any], Awaitable[Any]]:
    async def hook(call: Call, value: Any) -> Any:
        try:
            filled = fill_in(arguments, {"args": call.args, "result": value})
        except LookupError as missing:
            return Error("rejected", f"The undo was not sent: the write's result has no {missing}.")
        return await send(filled)

    return hook


def _references(part: Any) -> Iterator[list[str]]:
    if isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _references(each)
    elif _is_reference(part):
        yield part[1:].split(".")
    elif isinstance(part, str) and re.search(r"(?<!\$)\$(args|result)\b", part):
        raise UsageError(f"A reference is a whole value, and cannot stand inside text as it does in {part!r}.")
    elif isinstance(part, str) and re.fullmatch(r"\{+ ?[\w.]+ ?\}+", part):  # It would be sent as it stands.
        raise UsageError(f'{part!r} is no reference. Write one as in "$args.invoice" or "$result.id".')


def fill_in(part: Any, sources: Mapping[str, Any]) -> Any:
    """A reference is a whole value and is never written into text, so an argument cannot change a query."""
    if isinstance(part, list):
        return [fill_in(each, sources) for each in part]
    if isinstance(part, dict):
        return {name: fill_in(each, sources) for name, each in part.items() if not _was_left_out(each, sources)}
    if not _is_reference(part):
        return part.replace("$$", "$") if isinstance(part, str) else part
    value: Any = sources
    for step in part[1:].split("."):
        value = from_json_text(value)
        if not isinstance(value, Mapping | list):
            raise KeyError(step)
        value = value[int(step) if step.isdecimal() else len(value)] if isinstance(value, list) else value[step]
    return value


def _was_left_out(part: Any, sources: Mapping[str, Any]) -> bool:
    """An optional argument that the write did not get is not sent to the other tool either."""
    return _is_reference(part) and part.startswith("$args.") and part.split(".")[1] not in sources["args"]


def _is_reference(part: Any) -> bool:
    return isinstance(part, str) and part.startswith("$") and not part.startswith("$$")


def from_json_text(value: Any) -> Any:
    """Many servers answer with JSON as text."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value
