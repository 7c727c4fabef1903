"""Everything that `@tool` was told, checked once, at definition."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeAlias, final

from pydantic import BaseModel
from typing_extensions import TypedDict

from toolsdk._checks import innermost, is_async, is_number, names, require, require_hook
from toolsdk._declare.annotations import EMPTY, guards_in, missing_field, outer_guards, resolved_signature
from toolsdk._declare.parameters import Parameters
from toolsdk._declare.policy import Limit, Policy
from toolsdk._declare.return_types import Returns, never_returns
from toolsdk._declare.side_effects import Call, Effect, Hook, ReadOnly, Write
from toolsdk._errors import near_match
from toolsdk._guards.base import Guard, Requirement, ValueGuard
from toolsdk._results.codes import CODES, Code
from toolsdk._results.variants import AnyResult, Error

NAME = r"[A-Za-z0-9_-]{1,64}"
NAME_RULE = "Model providers take 1 to 64 letters, digits, `_` and `-`"


Errors: TypeAlias = Mapping[type[Exception], Code] | Callable[[Exception], Code | Error | None]


@final
@dataclass(frozen=True)
class Scored:
    """Where a value's score is: a field, or a function of the value. Two best within `margin` are a tie.

    A score must be `at_least` so high, 0.6 by default. For a distance, where lower is better, give `at_most`.

    The score is read from the value, or from each of its items, and weak items are dropped. If none is left, or there
    is a tie, the result is `LowConfidence`. A missing or NaN score never passes. The threshold may be on any scale,
    such as BM25's.
    """

    score: str | Callable[[Any], object]
    at_least: float | None = None
    margin: float | None = None
    at_most: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require(isinstance(self.score, str) or callable(self.score), "Scored takes a field's name or a function.")
        is_one_sided = None in (self.at_least, self.at_most)
        require(is_one_sided, "Give `at_least` for a score or `at_most` for a distance, not both.")
        if self.at_most is None and self.at_least is None:
            object.__setattr__(self, "at_least", 0.6)
        require(is_number(self.at_least) or is_number(self.at_most), "`at_least` and `at_most` take a number.")
        require(self.margin is None or (is_number(self.margin) and self.margin >= 0), "`margin` is 0 or more.")


class Options(TypedDict, total=False):
    name: str | None
    description: str | None
    parameters: type[BaseModel] | Mapping[str, Any] | None
    empty: str | None
    relax: Sequence[str]
    confidence: Scored | None
    classify: Callable[[Any], AnyResult | None] | None
    errors: Errors
    inject: Sequence[str]
    strict: bool
    timeout: float | None
    view: Sequence[str] | Callable[[Any], object] | None
    requires: Sequence[Requirement | Hook]
    cost: str | Callable[[Call], Decimal | float] | None
    polls: bool


class ToolSpec:
    wrapper: Callable[..., Any]

    def __init__(self, fn: Any, options: Mapping[str, Any]) -> None:
        require(callable(fn), f"@tool takes a function, not {fn!r}. Give options by name: @tool(name=...).")
        known = [*Options.__annotations__, "effect"]
        for option in options:
            require(option in known, f"@tool has no option `{option}`.{near_match(option, known)}")
        self.fn = fn
        self.options = options
        self.is_async = is_async(fn)
        source = innermost(fn)
        self.owner = source.__self__ if inspect.ismethod(source) else None
        self.name: str = options.get("name") or getattr(source, "__name__", type(source).__name__).strip("<>")
        self.effect: Effect | None = options.get("effect")
        self.write = self.effect if isinstance(self.effect, Write) else None
        self.reads = isinstance(self.effect, ReadOnly)
        self.reading = None if self.effect is None else self.reads
        self.empty: str | None = options.get("empty")
        self.relax = names("relax", options.get("relax") or ())
        self.confidence: Scored | None = options.get("confidence")
        self.classify: Callable[[Any], Any] | None = options.get("classify")
        self.errors: Errors = options.get("errors") or {}
        self.strict: bool = options.get("strict", False)
        self.timeout: float | None = options.get("timeout")
        view = options.get("view")
        self.view: Any = view if view is None or callable(view) else names("view", view)
        self.requires: Sequence[Requirement | Hook] = options.get("requires") or ()
        self.cost: str | Callable[[Call], Any] | None = options.get("cost")
        self.polls: bool = options.get("polls", False)

        signature = resolved_signature(fn)
        inject = names("inject", options.get("inject") or ())
        self.parameters = Parameters(fn, signature, options.get("parameters"), inject)
        self.returns = Returns(signature.return_annotation, keeps_none=self.write is not None)
        self._check_options()
        self._check_hooks()
        self._check_argument_names()
        self.is_guarded = any((self.requires, self.parameters.guarded, self.cost is not None))
        from_context = self.parameters.injected.keys() - self.parameters.contexts
        self.needs_run = any((self.write, self.is_guarded, from_context))

    @property
    def requirements(self) -> list[Requirement]:
        """Those of `requires` that are no plain function."""
        return [each for each in self.requires if isinstance(each, Requirement)]

    def limits_in(self, policy: Policy) -> list[Limit]:
        """Those that its calls count against. A tool with no cost uses none of a limit on cost."""
        return [limit for limit in policy.limits if limit.cost is None or self.cost is not None]

    @cached_property
    def guards(self) -> list[Guard]:
        return [*self.requirements, *(each for _, hint in self.parameters.guarded for each in guards_in(hint))]

    @cached_property
    def guards_on_required(self) -> list[list[ValueGuard]]:
        """The guards that every call meets. Those of one class on one argument are in one list, as alternatives."""
        fields = self.parameters.fields
        groups: dict[tuple[str, type], list[ValueGuard]] = {}
        for name, annotation in self.parameters.guarded:
            for guard in outer_guards(annotation) if name in fields and fields[name].is_required() else ():
                groups.setdefault((name, type(guard)), []).append(guard)
        return list(groups.values())

    @cached_property
    def preview_returns(self) -> Returns:
        preview = self.write and self.write.preview
        return Returns(resolved_signature(preview).return_annotation if preview else EMPTY, keeps_none=True)

    @cached_property
    def is_action(self) -> bool:
        """Whether it never returns anything, so that None is no sign of a search that found nothing."""
        return self.returns.is_nothing or (self.effect is None and self.empty is None and never_returns(self.fn))

    @cached_property
    def docstring(self) -> str | None:
        source = innermost(self.fn)
        return source.__doc__ or (None if inspect.isroutine(source) else source.__call__.__doc__)

    def describe(self) -> tuple[str, dict[str, Any]]:
        """The description, and the JSON Schema of the arguments."""
        from docstring_parser import parse

        parsed = parse(inspect.cleandoc(self.docstring or ""))
        description = self.options.get("description") or (parsed.description or "").strip()
        return description, self.parameters.schema({each.arg_name: each.description or "" for each in parsed.params})

    def _need(self, holds: object, problem: str) -> None:
        require(holds, f"Tool {self.name!r}: {problem}")

    def _check_options(self) -> None:
        need, name = self._need, self.options.get("name")
        need(name is None or (isinstance(name, str) and re.fullmatch(NAME, name)), f"{NAME_RULE} as a name.")
        need(isinstance(self.options.get("description"), str | None), "`description` is text.")
        need(
            isinstance(self.effect, ReadOnly | Write | None),
            f"`effect` is ReadOnly(), Reversible(...), DryRunnable(...) or Irreversible(), not {self.effect!r}.",
        )
        is_reason = isinstance(self.empty, str) and self.empty.strip()
        need(self.empty is None or is_reason, "`empty` is a reason, as text.")
        need(self.empty is None or not self.write, "`empty` is for reads. A write that did nothing returns Empty(...).")
        need(self.reads or not self.relax, "`relax` runs the tool again, so it needs effect=ReadOnly().")
        need(isinstance(self.confidence, Scored | None), "`confidence` takes Scored('field', at_least=...).")
        need(self.timeout is None or (is_number(self.timeout) and self.timeout > 0), "`timeout` is seconds, above 0.")
        need(isinstance(self.strict, bool) and isinstance(self.polls, bool), "`strict` and `polls` are True or False.")

    def _check_hooks(self) -> None:
        """Check the options that may be functions."""
        need = self._need
        is_function = callable(self.errors) and not isinstance(self.errors, type)
        need(
            is_function or isinstance(self.errors, Mapping),
            "`errors` maps exception classes to codes, as in {KeyError: 'rejected'}, or is a function of one.",
        )
        for kind, code in self.errors.items() if isinstance(self.errors, Mapping) else ():
            need(isinstance(kind, type) and issubclass(kind, Exception), f"{kind!r} in `errors` is no exception class.")
            need(str(code) in CODES, f"{code!r} in `errors` is no error code.{near_match(str(code), CODES)}")
        for option, hook in (("classify", self.classify), ("view", self.view), ("errors", self.errors)):
            if hook is not None and not isinstance(hook, tuple | Mapping):
                require_hook(option, hook, "value")
                need(not is_async(hook), f"`{option}` only reads a value, so it is a plain function, not an async one.")
        need(isinstance(self.requires, list | tuple), "`requires` is a list: requires=[After('price')].")
        for requirement in self.requires:
            if not isinstance(requirement, Requirement):
                require_hook("requires", requirement, "call")
        if not isinstance(self.cost, str | None):
            require_hook("cost", self.cost, "call")

    def _named_arguments(self) -> list[tuple[str, str]]:
        """Each argument that an option names, after the name of that option."""
        used = [("relax", name) for name in self.relax]
        if self.write is not None:
            used += [("key", self._key_argument(name, self.write)) for name in self.write.key]
            used += [("ignore", name) for name in self.write.ignore]
        used += [("cost", self.cost)] if isinstance(self.cost, str) else []
        return used + [named for requirement in self.requirements for named in requirement.named_arguments()]

    def _check_argument_names(self) -> None:
        parameters = self.parameters
        for option, name in self._named_arguments():
            hint = near_match(name, parameters.fields) or f" It has: {', '.join(parameters.fields) or 'none'}."
            if name.partition(".")[0] in parameters:
                hint = " For a field of a model, make it an argument, or give the model as `parameters=`."
            self._need(name in parameters, f"`{option}` names {name!r}, which is not one of its arguments.{hint}")
            secret = name in parameters.injected and parameters.injected[name].is_secret
            self._need(not secret, f"`{option}` names the injected secret {name!r}, which is never stored. Name an id.")
        for name in self.relax:
            optional = name in parameters.fields and not parameters.fields[name].is_required()
            self._need(optional, f"`relax` puts {name!r} back to its default, so give it one.")

    def _key_argument(self, key: str, write: Write) -> str:
        """The argument that a key names, or that holds the field which it names."""
        name, *path = self.parameters.path_of(key)
        self._need(name not in write.ignore, f"`key` names {name!r}, so `ignore` cannot.")
        if path and name in self.parameters:
            injection = self.parameters.injected.get(name)
            annotation = injection.parameter.annotation if injection else self.parameters.fields[name].annotation
            problem = missing_field(annotation, path)
            self._need(problem is None, f"`key` names {key!r}, but {problem}")
        return name
