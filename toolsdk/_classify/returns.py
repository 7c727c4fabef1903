"""What a body's return value means. `from_return` reads top to bottom in the documented order."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from pydantic import RootModel

from toolsdk._classify.confidence import weigh
from toolsdk._classify.exceptions import from_exception
from toolsdk._data.describe import describe
from toolsdk._data.plain import brief
from toolsdk._declare.spec import ToolSpec
from toolsdk._errors import UsageError
from toolsdk._replies import classify, is_response
from toolsdk._results.variants import VARIANTS, AnyResult, Empty, Error, Found, changed, found, marked, marks, noted

BUILT_IN = frozenset({list, int, float, bool, tuple, type(None), dict, str})


class Drained(NamedTuple):
    """What a generator, a cursor or a lazy query gave before it ended, was cut at the cap, or raised."""

    items: Any
    """A list, or the dict that held the stream, with a list in its place."""
    cut: str = ""
    """A sentence, if there was more."""
    error: Exception | None = None
    query: Any = None
    """A lazy query can be read again, so the caller gets it back in place of its rows."""


def from_return(raw: Any, spec: ToolSpec, args: Mapping[str, Any]) -> AnyResult:
    if type(raw) is Drained:
        return _from_stream(raw, spec, args)
    result = None if spec.classify is None else spec.classify(raw)
    if not (result is None or isinstance(result, VARIANTS)):
        raise UsageError(f"Tool {spec.name!r}: `classify` must return a result or None, not {brief(result)}.")
    if result is None and type(raw) not in BUILT_IN:
        result = _stated(raw, spec, spec.reading)
    result = _from_data(raw, spec, args) if result is None else _qualified(result, raw, spec, args)
    if spec.strict and isinstance(result, Found) and not is_response(raw):
        result = _checked(result, raw.value if isinstance(raw, Found) else raw, spec)
    if spec.confidence is not None and isinstance(result, Found):
        result = weigh(result, spec.confidence)
    return result


def from_hook(raw: Any, spec: ToolSpec, args: Mapping[str, Any], *, writes: bool) -> AnyResult:
    """What a preview or an undo returned. Unless it reports a failure, even nothing is its value."""
    if type(raw) is Drained:
        whole = raw.items if raw.error is None else from_exception(raw.error, spec.errors, reading=not writes)
        read = from_hook(whole, spec, args, writes=writes)
        return noted(read, raw.cut, partial=True) if raw.cut and isinstance(read, Found) else read
    if (result := _stated(raw, spec, not writes)) is not None:
        return _as_write(result, raw, spec, args) if writes else result
    result = value_reader().from_write(raw, spec, args) if writes else value_reader().sure_failure(raw, spec, args)
    if writes and isinstance(result, Found):  # The write is not undone while a part of it stands.
        return Error("rejected", result.note or "", maybe_applied=True)
    if writes and raw is False:  # The manual gives this as the way for an undo to say that it did nothing.
        return Error("rejected", "The undo returned False.")
    return Found(raw) if result is None else result


def is_empty(value: Any) -> bool:
    kind = type(value)
    if kind is list or kind is dict:
        return not value
    if value is None or isinstance(value, str | bytes | bytearray):
        return value is None or not value.strip()
    if not hasattr(kind, "__len__"):
        return isinstance(value, RootModel) and is_empty(value.root)
    try:  # A length alone makes no collection: an XML element with text and no children has one of 0.
        return 0 in value.shape if hasattr(kind, "shape") else hasattr(kind, "__iter__") and len(value) == 0
    except Exception:  # Such as an array of no dimensions.
        return False


@cache
def value_reader() -> Any:
    """The module that reads values. Its patterns take a while to compile, so it is loaded on first use."""
    from toolsdk._classify import values

    return values


def _stated(raw: Any, spec: ToolSpec, reading: bool | None) -> AnyResult | None:
    """The result that a value states for itself: it is one, or an HTTP response, or an exception."""
    if isinstance(raw, VARIANTS):
        return raw
    if isinstance(raw, Exception):
        return from_exception(raw, spec.errors, reading=reading)
    return classify(raw, reading=reading) if is_response(raw) else None


def _from_data(raw: Any, spec: ToolSpec, args: Mapping[str, Any]) -> AnyResult:
    result: AnyResult | None
    if spec.write is not None:
        result = value_reader().from_write(raw, spec, args)
    elif value_reader().is_plain_data(raw, args):
        if type(raw) is not str or spec.returns.takes_text:
            return found(raw)
        result = None
    elif is_empty(raw):
        result = None if raw is None and spec.is_action else value_reader().nothing(spec)
    else:
        result = value_reader().from_read(raw, spec, args)
    if type(raw) is str and not isinstance(result, Error | Empty):
        result = _unless_prose(result, raw, spec, args)
    return found(raw) if result is None or (spec.returns.is_nothing and isinstance(result, Empty)) else result


def _qualified(result: AnyResult, raw: Any, spec: ToolSpec, args: Mapping[str, Any]) -> AnyResult:
    """The reply rules know the reply, but not the tool that got it."""
    if spec.write is not None:
        return _as_write(result, raw, spec, args)
    origin = marks(result).origin
    if origin is None or not isinstance(result, Empty):
        return result
    if spec.returns.is_nothing and origin.status is None:
        return Found(raw)
    vouched = result.conclusive or (origin.status is None and is_empty(origin.body))
    return changed(result, reason=spec.empty, conclusive=True) if vouched and spec.empty else result


def _as_write(result: AnyResult, raw: Any, spec: ToolSpec, args: Mapping[str, Any]) -> AnyResult:
    if marks(result).inner:  # That a look-up failed or found nothing does not show that this write did nothing.
        doubt = {"error": {"maybe_applied": True}, "empty": {"conclusive": False}}
        return changed(result, **doubt.get(result.kind, {}))
    origin = marks(result).origin
    if origin is None or marks(result).vouched_by:
        return result
    if isinstance(result, Error):
        # One failed response says nothing about the requests before it. Only the witness has seen them all.
        return changed(result, maybe_applied=True) if origin.status else result
    # The reply rules take the record of a failed charge for data. To the write that made the charge, it is a failure.
    is_built_in = origin.rule in value_reader().rules.BUILT_IN_NAMES
    if is_built_in and isinstance(report := value_reader().from_write(origin.body, spec, args), Error):
        return report
    if isinstance(result, Empty) and (origin.status or 200) < 400:
        return Found(raw if origin.status is None and not isinstance(raw, VARIANTS) else origin.body)
    return result


def _from_stream(stream: Drained, spec: ToolSpec, args: Mapping[str, Any]) -> AnyResult:
    if stream.error is not None and (spec.write is not None or not stream.items):
        failure = from_exception(stream.error, spec.errors, reading=spec.reading)
        return changed(failure, maybe_applied=True) if stream.items else failure
    result = from_return(stream.items, spec, args)
    if isinstance(result, Found) and stream.query is not None and result.value is stream.items:
        result = marked(changed(result, value=stream.query), data=(stream.items,))
    if not (stream.cut or stream.error):
        return result
    why = f"It failed after {len(stream.items)} items: {describe(stream.error)}" if stream.error else None
    if isinstance(result, Found):
        return marked(noted(result, why or stream.cut, partial=True), cut=True)
    return changed(result, conclusive=False) if isinstance(result, Empty) else result


def _checked(result: Found[Any], returned: Any, spec: ToolSpec) -> AnyResult:
    if spec.returns.fits(returned, strict=True):
        return result
    problem = f"The tool declares {spec.returns.payload} and returned {brief(returned, 500)}."
    return noted(result, problem) if spec.write is not None else Error("invalid_output", problem)


def _unless_prose(result: AnyResult | None, text: str, spec: ToolSpec, args: Mapping[str, Any]) -> AnyResult | None:
    """From a tool that declares another type, a sentence is most likely an excuse."""
    if spec.returns.takes_text or not text.strip() or spec.returns.fits(text, strict=False):
        return result
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return result
    result = value_reader().sure_failure(text.strip(), spec, args)  # It is no file, even if it ends as one does.
    if result is None and not spec.returns.is_nothing:
        result = Error("invalid_output", f"The tool returned text in place of its declared result: {brief(text, 500)}")
    return result
