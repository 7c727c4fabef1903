"""`verify` as a call of another tool. That tool was not written for it, so an answer alone proves nothing."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from toolsdk import Call, Empty, Error, Found, ReadOnly, Result, tool
from toolsdk_adapters._proxy.hooks import Send, fill_in, from_json_text
from toolsdk_adapters._proxy.peer import Message

_MAY_MEAN_NO = re.compile(r"(?i)\b(?:no|not|never|none|null|false|unknown|missing|0)\b|n['\u2019]t\b")
_UNCLEAR = Error("invalid_output", "The answer of the `verify` tool may mean no. Say where to look, with `proof`.")


def verify(
    send: Send, arguments: Message, proof: str | None, empty: str | None
) -> Callable[[Call], Awaitable[Result[Any]]]:
    """`empty` is the other tool's own setting."""

    async def hook(call: Call) -> Result[Any]:
        asked = fill_in(arguments, {"args": call.args})
        value = await send(asked)
        # This is a call in the run, unlike `as_read`, so that the trace shows the answer.
        answer = await tool(partial(_given, value), name="verify", effect=ReadOnly(), empty=empty)(**asked)
        if not isinstance(answer, Found):
            return answer
        if proof is None:
            ids = [each for each in _leaves(asked) if each in _leaves(call.args)]
            return answer if is_record_of(ids, answer.value) else _UNCLEAR
        try:
            shown = from_json_text(fill_in(proof, {"result": answer.value}))
        except LookupError:
            return Error("invalid_output", f"The answer of the `verify` tool has no {proof}.")
        return answer if shown else Empty(f"{proof} says that it did not happen")

    return hook


def is_record_of(ids: list[Any], answer: Any) -> bool:
    """Whether an answer names all that was asked about, and has no part such as `false`, `0` or "not sent"."""
    parts = list(_leaves(from_json_text(answer)))
    text = " ".join(map(str, parts))
    for each in ids:
        text, mentions = re.subn(rf"(?<!\w){re.escape(str(each))}(?!\w)", " ", text)
        if not mentions:
            return False
    return bool(ids) and all(parts) and _MAY_MEAN_NO.search(text.replace("_", " ")) is None


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, dict | list) and data:
        for each in data.values() if isinstance(data, dict) else data:
            yield from _leaves(each)
    else:
        yield data


async def _given(value: object, /, **arguments: Any) -> object:
    """It takes the arguments, since a reply that only repeats them holds nothing."""
    return value
