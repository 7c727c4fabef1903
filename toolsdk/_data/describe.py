"""An exception in words."""

from __future__ import annotations

from contextlib import suppress

from toolsdk._data.cuts import both_ends


def describe(error: BaseException) -> str:
    """For use inside a sentence."""
    return both_ends(describe_in_full(error))


def describe_in_full(error: BaseException) -> str:
    """For a tool's own exception, which is its result. That is cut only when it is rendered."""
    text = ""
    with suppress(Exception):
        text = str(error)
    described = f"{type(error).__name__}: {text}" if text else type(error).__name__
    if type(error).__module__ == "subprocess" and (output := _output(error)):
        return f"{described} Its output: {output}"
    return described


def _output(error: BaseException) -> str:
    """A test runner gives its verdict on stdout, even if it has also put a warning on stderr."""
    streams = filter(None, (getattr(error, name, None) for name in ("stdout", "stderr")))
    return "\n".join(
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in streams
    ).strip()
