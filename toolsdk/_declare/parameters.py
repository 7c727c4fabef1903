"""A tool's parameters: which the model sees, how they are checked, and how they reach the function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Container, Iterator, Mapping
from inspect import Parameter
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from toolsdk._checks import require
from toolsdk._data.plain import brief, shorten
from toolsdk._data.secrets import MASK, looks_secret, scrub, secret_texts
from toolsdk._declare.annotations import (
    EMPTY,
    guarded_values,
    guards_in,
    holds_secret,
    is_framework_context,
    or_any,
    outer_guards,
    unpacked,
)
from toolsdk._declare.misreadings import can_misread, misreadings
from toolsdk._declare.repairs import repaired
from toolsdk._declare.stand_ins import with_real_names
from toolsdk._declare.valid_json import valid_json
from toolsdk._declare.validators import (
    MOST_PROBLEMS,
    ByJsonSchema,
    ByModel,
    BySignature,
    Invalid,
    Problem,
    Validator,
    named_arguments,
)
from toolsdk._errors import UsageError, near_match
from toolsdk._guards.base import ValueGuard
from toolsdk._guards.injected import Injected
from toolsdk._results.variants import Error

_MAX_PROBLEMS = 12
EXTRAS = "**"
"""The name under which all that `**kwargs` takes is guarded and compared."""


class Injection(NamedTuple):
    key: str
    parameter: Parameter
    is_secret: bool = False
    is_context: bool = False
    """A framework's own context. It stays in the signature, for that framework's decorator to pass."""


class Parameters:
    def __init__(self, fn: Any, signature: inspect.Signature, declared: Any, inject: tuple[str, ...]) -> None:
        every = list(signature.parameters.values())
        self.takes_owner = _takes_owner(fn, every)
        # What a partial has bound is the author's choice, and no argument of the tool.
        bound = set(fn.keywords) if isinstance(fn, functools.partial) else set()
        self._passed = [each for each in every[self.takes_owner :] if each.name not in bound]
        self.injected = _injections(self._passed, inject)
        self.contexts = [name for name, injection in self.injected.items() if injection.is_context]
        self.injected_keys = {injection.key for injection in self.injected.values()}
        self._reserved = {*list(signature.parameters)[: self.takes_owner], *bound, *self.injected}
        self.is_open = any(each.kind is each.VAR_KEYWORD for each in every)
        extras = every[-1].annotation if self.is_open else EMPTY

        hidden = self.injected.keys() - self.contexts
        visible = [each for each in self._passed if each.name not in hidden]
        self.signature = signature.replace(parameters=every[: self.takes_owner] + visible)
        named = list(_named(visible, self.injected))
        self._validator = self._choose_validator(named, declared, extras)
        self.fields: dict[str, FieldInfo] = self._validator.fields
        self._note_positions(visible, is_declared=declared is not None)
        self._note_annotations(_annotations(named, {} if declared is None else self.fields, extras))

    def _note_positions(self, visible: list[Parameter], *, is_declared: bool) -> None:
        """Work out what each position of a direct call means, and whether the function needs positions."""
        self._positional = [each.name for each in visible if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._rest = next((each.name for each in visible if each.kind is each.VAR_POSITIONAL), None)
        self._by_keyword = not any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in self._passed)
        if is_declared:
            self._by_keyword |= self._rest is not None
            self._positional, self._rest = self._positional or list(self.fields), None

    def _note_annotations(self, annotations: list[tuple[str, Any]]) -> None:
        """Work out which arguments carry guards, which can be misread, and which hold secrets."""
        self.guarded = [(name, annotation) for name, annotation in annotations if guards_in(annotation)]
        self._readings = {
            name: self.fields[name] for name, hint in annotations if can_misread(hint) and name in self.fields
        }
        self.never_stored = {name for name, annotation in annotations if holds_secret(annotation)}
        for name, annotation in self.guarded:
            nested = any(isinstance(guard, Injected) for guard in guards_in(annotation))
            require(not nested, f"Injected inside `{name}` has no effect. Put it on a parameter of the function.")

    def __contains__(self, name: str) -> bool:
        return name in self.fields or name in self.injected

    def extras(self, args: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in args.items() if name not in self}

    def without_injected(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """What a model may be shown of a call's arguments."""
        return {name: value for name, value in args.items() if name not in self.injected}

    def value_of(self, name: str, args: Mapping[str, Any]) -> Any:
        return self.extras(args) if name == EXTRAS else args.get(name)

    def guarded_in(
        self, name: str, annotation: Any, args: Mapping[str, Any]
    ) -> Iterator[tuple[str, Any, list[ValueGuard]]]:
        """Each part of one of `guarded` that carries guards, with its path and those guards."""
        return guarded_values(annotation, self.value_of(name, args), "kwargs" if name == EXTRAS else name)

    def path_of(self, key: str) -> list[str]:
        """An argument's name, followed by the fields inside it. A JSON Schema may put a dot in the name itself."""
        return [key] if key in self else key.split(".")

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | Error:
        """The arguments of a direct call, as a model would give them."""
        given = dict(zip(self._positional, args, strict=False))
        if len(args) > len(given):
            if self._rest is None:
                return Error("invalid_arguments", f"Got {len(args)} arguments by position. It takes {len(given)}.")
            given[self._rest] = args[len(given) :]
        if kwargs and (twice := given.keys() & kwargs.keys()):
            return Error("invalid_arguments", f"{', '.join(sorted(twice))}: given both by position and by name.")
        return given | kwargs

    def by_real_name(self, given: dict[str, Any] | Error) -> dict[str, Any] | Error:
        """A model's arguments, of which some may have come under stand-ins."""
        if not isinstance(given, dict) or given.keys() <= self.fields.keys():
            return given
        return with_real_names(given, {*self.fields, *self._properties})

    def validate(self, given: dict[str, Any]) -> dict[str, Any] | Error:
        if self._reserved and (taken := self._reserved & given.keys()):
            return Error("invalid_arguments", f"{', '.join(sorted(taken))}: set by the application. Leave it out.")
        try:
            try:
                args = self._validator(given)
            except Invalid as invalid:
                given, args = repaired(self._validator, given, invalid.problems)
            if self._readings and (problems := list(islice(misreadings(self._readings, given, args), MOST_PROBLEMS))):
                raise Invalid(problems)
            return args
        except Invalid as invalid:
            return Error("invalid_arguments", self._explain(invalid.problems))
        except UsageError:
            raise
        except Exception as error:  # An author's validator may raise anything at an odd value.
            return Error("invalid_arguments", shorten(f"The check raised {type(error).__name__}: {error}", 500))

    def applied(self, fn: Callable[..., Any], owner: Any, args: dict[str, Any]) -> Callable[[], Any]:
        """The function with validated arguments, passed as it takes them."""
        if self._by_keyword:
            return functools.partial(fn, owner, **args) if self.takes_owner else functools.partial(fn, **args)
        positional, keywords = [owner] if self.takes_owner else [], dict(args)
        for each in self._passed:
            if each.kind is each.VAR_POSITIONAL:
                positional += keywords.pop(each.name, ())
            elif each.kind <= each.POSITIONAL_OR_KEYWORD:
                positional.append(keywords.pop(each.name, each.default))
        return functools.partial(fn, *positional, **keywords)

    def schema(self, descriptions: Mapping[str, str]) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": "object", "properties": {}} | valid_json(self._validator.schema())
        for name, entry in schema["properties"].items():
            notes = [each for each in getattr(self.fields.get(name), "metadata", ()) if isinstance(each, str)]
            if isinstance(entry, dict) and (description := descriptions.get(name) or " ".join(notes)):
                entry.setdefault("description", description)
        return schema

    def is_secret(self, name: str) -> bool:
        return looks_secret(name) or (name if name in self else EXTRAS) in self.never_stored

    def _choose_validator(self, named: list[Parameter], declared: Any, extras: Any) -> Validator:
        if declared is None:
            return BySignature(named, is_open=self.is_open, unpacked=unpacked(extras))
        validator: Validator
        if isinstance(declared, type) and issubclass(declared, BaseModel):
            validator = ByModel(declared)
        else:
            require(isinstance(declared, Mapping), f"`parameters` is a pydantic model or a JSON Schema: {declared!r}.")
            defaults = {each.name: each.default for each in named if each.default is not EMPTY}
            validator = ByJsonSchema(declared, defaults, is_open=self.is_open)
        surplus = validator.fields.keys() - {each.name for each in named}
        problem = f"The function must take each of `parameters` by name, or **kwargs: {sorted(surplus)}."
        require(self.is_open or not surplus, problem)
        hidden = sorted(validator.fields.keys() & self.injected.keys())
        problem = f"{hidden} are injected, so the model must not be shown them. Take them out of `parameters`."
        require(not hidden, problem)
        lacking = [each.name for each in named if each.default is EMPTY and each.name not in validator.fields]
        require(not lacking, f"`parameters` lacks {lacking}, which the function needs. Add them or give defaults.")
        return validator

    def _explain(self, problems: list[Problem]) -> str:
        lines = list(dict.fromkeys(self._sentence(problem) for problem in problems[:_MAX_PROBLEMS]))
        more = f" And {len(problems) - _MAX_PROBLEMS} more." if len(problems) > _MAX_PROBLEMS else ""
        return " ".join(lines) + more

    @functools.cached_property
    def _properties(self) -> dict[str, Any]:
        try:
            schema = self._validator.schema()
            return named_arguments(schema, schema) or {name: {} for name in self.fields}
        except Exception:  # An author's schema hook may raise, and a model's bad call must not.
            return {name: {} for name in self.fields}

    def _sentence(self, problem: Problem) -> str:
        where = shorten(".".join(map(str, problem.path)) or "arguments", 100)
        properties = self._properties
        if problem.kind == "missing":
            takes = f" It takes {brief(properties[where], 200)}." if properties.get(where) else ""
            return f"{where}: is required and was not given.{takes}"
        if problem.kind == "unknown":
            known = f" The arguments are: {', '.join(properties) or 'none'}." if len(problem.path) == 1 else ""
            if problem.choices:
                hint = near_match(str(problem.path[-1]), problem.choices)
                return f"{where}: is not a field.{hint} The fields are: {', '.join(problem.choices)}."
            return f"{where}: is not an argument.{near_match(where, properties)}{known}"
        if any(map(self.is_secret, map(str, problem.path or self.fields))):
            # A validator may quote it.
            expected = scrub(problem.expected, secret_texts([problem.got]))
            return f"{where}: got {MASK}, but {shorten(expected, 400)}."
        hint = near_match(problem.got, problem.choices) if isinstance(problem.got, str) else ""
        return f"{where}: got {brief(problem.got)}, but {shorten(problem.expected, 400)}.{hint}"


def _takes_owner(fn: Any, every: list[Parameter]) -> bool:
    """Whether a first parameter is a method's own. Outside a class, `cls` may well be a class of travel."""
    if not every or not inspect.isfunction(inspect.unwrap(fn, stop=inspect.ismethod)):
        return False
    in_class = "." in getattr(fn, "__qualname__", "").rpartition("<locals>.")[2]
    return every[0].name == "self" or (every[0].name == "cls" and in_class)


def _annotations(named: list[Parameter], declared: dict[str, FieldInfo], extras: Any) -> list[tuple[str, Any]]:
    """An argument can have two: one in the signature, and one in `parameters=`."""
    found = [(each.name, each.annotation) for each in named]
    found += [(name, field.rebuild_annotation()) for name, field in declared.items()]
    return found if extras is EMPTY else [*found, (EXTRAS, unpacked(extras) or dict[str, extras])]


def _injections(passed: list[Parameter], inject: tuple[str, ...]) -> dict[str, Injection]:
    names = [each.name for each in passed if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    for name in inject:
        require(name in names, f"`inject` names {name!r}, which is not a parameter.{near_match(name, names)}")
    return {each.name: found for each in passed if (found := _injection(each, inject))}


def _injection(parameter: Parameter, inject: tuple[str, ...]) -> Injection | None:
    by_option = [Injected(parameter.name)] if parameter.name in inject else []
    for guard in (*outer_guards(parameter.annotation), *by_option):
        if isinstance(guard, Injected):
            by_name = looks_secret(parameter.name) or looks_secret(guard.key)
            return Injection(guard.key, parameter, by_name or holds_secret(parameter.annotation))
    return Injection(parameter.name, parameter, is_context=True) if is_framework_context(parameter.annotation) else None


def _named(parameters: list[Parameter], injected: Container[str]) -> Iterator[Parameter]:
    """The parameters that a model gives by name. It cannot pass `*args`, so it is shown one optional list."""
    for each in parameters:
        if each.kind is each.VAR_POSITIONAL:
            item: Any = or_any(each.annotation)
            each = Parameter(each.name, each.KEYWORD_ONLY, default=(), annotation=tuple[item, ...])
        if each.kind is not each.VAR_KEYWORD and each.name not in injected:
            yield each
