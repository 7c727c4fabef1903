"""An exception in words."""

from __future__ import annotations

from contextlib import suppress

from toolsdk._data.plain import shorten


def describe(error: BaseException) -> str:
    text = ""
    with suppress(Exception):
        text = str(error)
    described = f"{type(error).__name__}: {shorten(text, 2000)}" if text else type(error).__name__
    if type(error).__module__ == "subprocess" and (output := _last_output(error)):
        return f"{described} Its output ends: {output}"
    return described


def _last_output(error: BaseException) -> str:
    """A command that fails gives its reason last."""
    with suppress(AttributeError):
        output = error.stderr or error.stdout or ""  # type: ignore[attr-defined]
        return str(output[-2000:].decode(errors="replace") if isinstance(output, bytes) else output[-2000:]).strip()
    return ""
