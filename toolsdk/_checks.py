"""Small checks that declarations share. Each raises `UsageError`, naming the option and what it takes."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any

from toolsdk._errors import UsageError

_LONGEST_ID = 500


def require(holds: object, problem: str) -> None:
    if not holds:
        raise UsageError(problem)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def innermost(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def is_async(fn: Any) -> bool:
    fn = innermost(fn)
    candidates = (fn,) if inspect.isroutine(fn) or inspect.isclass(fn) else (fn, type(fn).__call__)
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in candidates)


def require_hook(option: str, hook: Any, *parameters: str) -> None:
    """A hook with the wrong signature would otherwise first fail when it is needed most."""
    shape = f"a function of ({', '.join(parameters)})"
    require(callable(hook), f"`{option}` must be {shape}, not {hook!r}.")
    try:
        inspect.signature(hook).bind(*parameters)
    except TypeError:
        raise UsageError(f"`{option}` must be {shape}. Wrap it: {option}=lambda {', '.join(parameters)}: ...") from None
    except ValueError:  # A built-in with no signature to check.
        pass


def require_id(what: str, value: object) -> None:
    is_valid = isinstance(value, str) and value.strip() and value.isprintable() and len(value) <= _LONGEST_ID
    require(is_valid, f"{what} is printable text of up to {_LONGEST_ID} characters, not {value!r:.80}.")


def require_filters(limit: object, **ids: object) -> None:
    """None means all, so a blank one must be refused: it could show one tenant the rest."""
    require(limit is None or (type(limit) is int and limit > 0), f"`limit` is a number, 1 or more, not {limit!r}.")
    for name, value in ids.items():
        if value is not None:
            require_id(f"`{name}`", value)


def require_name(by: object) -> None:
    require(isinstance(by, str) and by.strip(), "`by` names who does this, for the record. It cannot be blank.")


def names(option: str, value: Any) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    several = (value,) if isinstance(value, str) else value
    valid = isinstance(several, list | tuple) and all(isinstance(name, str) and name for name in several)
    require(valid, f"`{option}` takes a name or a list of names, not {value!r}.")
    return tuple(several)
