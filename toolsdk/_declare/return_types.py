"""A function's return annotation: the type of its `Found.value`, and how to check and restore one."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections import abc
from functools import cached_property
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import TypeAdapter

from toolsdk._checks import innermost
from toolsdk._data.digest import digest
from toolsdk._data.frozen import thaw
from toolsdk._data.objects import Record
from toolsdk._data.plain import plain
from toolsdk._declare.annotations import EMPTY, checkable, is_union
from toolsdk._declare.validators import LENIENT
from toolsdk._results.variants import VARIANTS, Found, Result

_STREAMS = (abc.Generator, abc.Iterator, abc.AsyncGenerator, abc.AsyncIterator)


class Returns:
    def __init__(self, annotation: Any, *, keeps_none: bool) -> None:
        self.is_nothing = annotation is type(None)
        kinds = [kind for kind in _payloads(annotation) if keeps_none or self.is_nothing or kind is not type(None)]
        self.payload: Any = Union[tuple(kinds)] if kinds[1:] else kinds[0] if kinds else Any  # noqa: UP007 (built at run time)
        self.takes_text = self.payload is Any or str in kinds

    def fits(self, value: Any, *, strict: bool) -> bool:
        try:
            checked = self._adapter.validate_python(value, strict=strict or None)
            if isinstance(checked, abc.Iterator) and checked is not value:
                list(checked)  # An `Iterable` is checked only as it is read.
            elif strict:  # Even strict validation takes a dict for a model.
                self._adapter.dump_python(value, warnings="error")
        except Exception:
            return False
        return True

    def restore(self, frozen: Any, *, typed_in: bool = False) -> Any:
        """A stored value in the annotated type, or as plain JSON data if that type would refuse or alter it.

        An object of a class that cannot be rebuilt comes back as a `Record` of its fields.
        What a person has `typed_in` could only be JSON, so it is converted like an argument.
        """
        stored = thaw(frozen)
        try:
            value = self._adapter.validate_python(stored, by_name=True)
            if typed_in or digest(value) == digest(stored):
                return value
        except Exception:  # It never fitted.
            pass
        is_object = isinstance(stored[0] if isinstance(stored, list) and stored else stored, Record)
        return stored if is_object else plain(stored)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return adapter_for(self.payload)


def never_returns(fn: Any) -> bool:
    """Whether a function does something and has no `return` with a value. Without its source, that is not known."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(innermost(fn)))).body[0]
    except (OSError, TypeError, SyntaxError):
        return False
    # Its source is the statement around it.
    is_lambda = getattr(innermost(fn), "__name__", "") == "<lambda>"
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef) or is_lambda:
        return False
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    acts = any(isinstance(node, ast.Call | ast.Assign | ast.AugAssign | ast.Delete) for node in nodes)
    return acts and not any(isinstance(node, ast.Return) and node.value is not None for node in nodes)


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    """A validator for any annotation. One that pydantic cannot check accepts everything."""
    for config in (LENIENT, None):  # A model refuses a config from outside.
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(checkable(annotation, eager=False), config=config)
            adapter.rebuild()
        except Exception:
            continue
        return adapter
    return TypeAdapter(Any)


def _payloads(annotation: Any) -> list[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is EMPTY or annotation is Result:
        return [Any]
    if origin is Annotated and (inner := _payloads(arguments[0])) != [arguments[0]]:
        return inner
    if is_union(annotation):
        return [payload for member in arguments for payload in _payloads(member)]
    if arguments and origin in (Result, abc.Awaitable, abc.Coroutine):
        return _payloads(arguments[-1])
    if origin in _STREAMS:
        return [list[arguments[0]] if arguments else list]  # type: ignore[valid-type]
    return _class_payloads(annotation) if isinstance(annotation, type) else [annotation]


def _class_payloads(kind: type) -> list[Any]:
    """`Found[int]` gives an int, the other results give nothing, and any other class gives itself."""
    if issubclass(kind, Found):
        return list(kind.__pydantic_generic_metadata__["args"] or [Any])
    return [] if issubclass(kind, VARIANTS) else [kind]
