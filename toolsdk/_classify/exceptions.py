"""What an exception that a tool raised means for its call."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping

from toolsdk._data.describe import describe, describe_in_full
from toolsdk._data.plain import brief
from toolsdk._declare.spec import Errors
from toolsdk._errors import UsageError, near_match
from toolsdk._results.codes import CODES
from toolsdk._results.variants import AnyResult, Empty, Error, Found, ResultError, changed, marked, marks

_LONGEST_CHAIN = 10


def from_exception(error: Exception, errors: Errors, *, reading: bool | None) -> AnyResult:
    """`reading` is False in a write, and None in a tool of no declared effect."""
    if (declared := _declared(error, errors)) is not None:
        return marked(declared, vouched_by=marks(declared).vouched_by or "errors")
    if isinstance(error, ExceptionGroup):
        return from_exception(error.exceptions[0], {} if reading is False else errors, reading=reading)
    from toolsdk._classify.dead_ends import with_dead_end

    if isinstance(result := _by_shape(error, reading), Error):
        result = with_dead_end(result, result.message)
    # The exception says why one step failed, and nothing about the steps before it.
    return changed(result, maybe_applied=True) if reading is False else result


def with_causes(link: BaseException | None) -> Iterator[BaseException]:
    """An exception, and those that it was raised `from`."""
    for _ in range(_LONGEST_CHAIN):
        if link is None:
            return
        yield link
        link = link.__cause__


def _declared(error: Exception, errors: Errors) -> Error | None:
    if isinstance(errors, Mapping):
        answer = next((errors[kind] for kind in type(error).__mro__ if kind in errors), None)
    elif isinstance(answer := errors(error), Error):  # type: ignore[assignment]
        return answer
    if answer is not None and not (isinstance(answer, str) and answer in CODES):
        hint = near_match(answer, CODES) if isinstance(answer, str) else ""
        raise UsageError(f"The function in `errors` must give a code, an Error or None, not {brief(answer)}.{hint}")
    return None if answer is None else Error(answer, describe_in_full(error))


def _by_shape(error: Exception, reading: bool | None) -> AnyResult:
    """The meaning of the outermost exception that has one. Wrappers and retry decorators have none of their own."""
    from toolsdk._classify.clients import read_exception

    for link in _chain(error):
        result = link.result if isinstance(link, ResultError) else read_exception(link, reading)
        if result is None or isinstance(result, Found) or (reading is False and not isinstance(result, Error)):
            continue
        if link is error or not isinstance(result, Error | Empty):
            return result
        text = "message" if isinstance(result, Error) else "reason"
        outer = type(error).__name__ if hasattr(type(error), "reraise") else describe(error)
        return changed(result, **{text: Error("internal", f"{outer}. The cause: {getattr(result, text)}").message})
    causes = [describe_in_full(link) for link in _chain(error) if link is error or link is error.__cause__]
    return Error("internal", ". The cause: ".join(causes))


def _chain(link: BaseException | None) -> Iterator[Exception]:
    for _ in range(_LONGEST_CHAIN):
        if not isinstance(link, Exception):
            return
        yield link
        link = link.exceptions[0] if isinstance(link, ExceptionGroup) else link.__cause__ or _handled_by(link)


def _handled_by(error: Exception) -> BaseException | None:
    """The exception in whose `except` block this one was raised, unless that block lies outside the tool."""
    context = None if error.__suppress_context__ else error.__context__
    if context is None or context.__traceback__ is None:
        return None
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return context if context.__traceback__.tb_frame in frames else None
