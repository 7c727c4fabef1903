"""Three ways to check arguments: by the signature, by a pydantic model, or by a JSON Schema."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from inspect import Parameter
from itertools import islice
from typing import Annotated, Any, NamedTuple, NotRequired, Optional, Required, get_args, get_origin

import pydantic_core
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from toolsdk._checks import require
from toolsdk._data.copies import IMMUTABLE, copied
from toolsdk._data.pieces import is_large, pieces
from toolsdk._data.plain import Plain
from toolsdk._data.secrets import looks_secret
from toolsdk._declare.annotations import EMPTY, checkable, field_annotations, or_any
from toolsdk._declare.inlining import alternatives, inlined, without
from toolsdk._errors import UsageError

MOST_PROBLEMS = 100_000
LENIENT = ConfigDict(arbitrary_types_allowed=True)
NOT_A_TIME = "a date is written as 2030-01-31, and a time as 2030-01-31T09:00"
_NOT_IN_JSON = r"is_instance_of|(date|datetime|time|time_delta|tuple|set|frozen_set|bytes|dataclass_exact)_type"


class Problem(NamedTuple):
    path: tuple[str | int, ...]
    kind: str
    """missing, unknown, text (the type takes text, but not this text), number (it takes text only) or wrong."""
    expected: str = ""
    got: Any = None
    choices: tuple[str, ...] = ()


class Invalid(Exception):
    def __init__(self, problems: list[Problem]) -> None:
        self.problems = problems


class BySignature:
    def __init__(self, parameters: Iterable[Parameter], *, is_open: bool, unpacked: Any) -> None:
        self._parameters = list(parameters)
        self._is_open = is_open and unpacked is None
        self._unpacked = unpacked
        self.fields = {parameter.name: _field(parameter) for parameter in self._parameters}
        # Plain defaults are filled in here, since pydantic would copy them and one may be a client or a sentinel.
        self._template = {parameter.name: parameter.default for parameter in self._parameters}

    def __call__(self, given: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._template | _validate(self._adapter.validator, given)  # type: ignore[no-any-return]
        except ValidationError as error:
            raise Invalid(list(_problems(error))) from None

    def schema(self) -> dict[str, Any]:
        schema = self._adapter.json_schema(schema_generator=_Schema)
        for name, entry in schema.get("properties", {}).items():
            default, walk = self._template.get(name, EMPTY), Plain()
            if default is not EMPTY and not isinstance(default, FieldInfo) and not looks_secret(name):
                shown = walk(default)
                entry |= {"default": shown} if walk.faithful and not walk.met_secret else {}
        return schema

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        parameters = [*self._parameters, *_as_parameters(self._unpacked)]
        try:
            return self._build({parameter.name: _hint(parameter) for parameter in parameters})
        except Exception:
            return self._build({parameter.name: self._usable_hint(parameter) for parameter in parameters})

    def _usable_hint(self, parameter: Parameter) -> Any:
        """A type that pydantic cannot check counts as missing, like one that cannot be resolved."""
        try:
            self._build({parameter.name: _hint(parameter)})
        except Exception:
            parameter = parameter.replace(annotation=EMPTY)
        return _hint(parameter)

    def _build(self, hints: dict[str, Any]) -> TypeAdapter[Any]:
        make: Any = TypedDict
        arguments = make("Arguments", hints)
        extra = ConfigDict(extra="allow" if self._is_open else "forbid", validate_by_name=True)
        arguments.__pydantic_config__ = LENIENT | extra
        adapter: TypeAdapter[Any] = TypeAdapter(arguments)
        adapter.rebuild()  # Raises now if a model inside it is not fully defined.
        return adapter


class ByModel:
    def __init__(self, model: type[BaseModel]) -> None:
        self._model = model
        self.fields = dict(model.model_fields)
        self._known = {alias for name, field in self.fields.items() for alias in (name, *aliases(field))}

    def __call__(self, given: dict[str, Any]) -> dict[str, Any]:
        is_open = self._model.model_config.get("extra") == "allow"
        problems = [Problem((name,), "unknown") for name in given if not is_open and name not in self._known]
        try:
            args = dict(_validate(self._model.__pydantic_validator__, given, by_name=True))
        except ValidationError as error:
            raise Invalid(problems + [each for each in _problems(error) if each not in problems]) from None
        if problems:
            raise Invalid(problems)
        return args

    def schema(self) -> dict[str, Any]:
        return self._model.model_json_schema(schema_generator=_Schema)


class ByJsonSchema:
    def __init__(self, schema: Mapping[str, Any], defaults: dict[str, Any], *, is_open: bool) -> None:
        try:
            from jsonschema import FormatChecker, SchemaError, validators
            from referencing import Registry
        except ImportError:
            raise UsageError("A JSON Schema in `parameters` needs the extra: install toolsdk[jsonschema].") from None
        self._schema = copy.deepcopy(dict(schema))
        kind: Any = validators.validator_for(self._schema)
        formats = FormatChecker(formats=())
        formats.checks("regex", pydantic_core.SchemaError)(
            lambda pattern: not isinstance(pattern, str) or bool(_matcher(pattern))
        )
        try:
            kind.check_schema(self._schema, format_checker=formats)
        except SchemaError as error:
            raise UsageError(f"`parameters` is not a valid JSON Schema: {error.message}") from None
        require(schema.get("type", "object") == "object", "`parameters` must describe an object of named arguments.")
        kind = validators.extend(kind, {"pattern": _check_pattern})  # type: ignore[no-untyped-call]
        # An empty registry: a `$ref` is never fetched.
        self._validator = kind(self._schema, registry=Registry())
        self._is_open = is_open and schema.get("additionalProperties") is not False
        self.fields = {
            name: FieldInfo.from_annotated_attribute(object, _schema_default(name, entry, schema))
            for name, entry in named_arguments(schema, schema).items()
        }
        self._defaults = {name: default for name, default in defaults.items() if name in self.fields}

    def __call__(self, given: dict[str, Any]) -> dict[str, Any]:
        problems = [Problem((name,), "unknown") for name in given if not self._is_open and name not in self.fields]
        for error in islice(self._validator.iter_errors(given), MOST_PROBLEMS):
            path = tuple(error.absolute_path)
            rule: Any = error.validator_value
            if error.validator == "required":
                problems += [Problem((*path, name), "missing") for name in rule if name not in error.instance]
            elif path or error.validator != "additionalProperties" or not problems:
                problems.append(_schema_problem(error))
        if problems:
            raise Invalid(problems)
        return self._defaults | given

    def schema(self) -> dict[str, Any]:
        return copy.deepcopy(self._schema)


Validator = BySignature | ByModel | ByJsonSchema


class _Schema(GenerateJsonSchema):
    """No titles, which cost tokens and say nothing, and no failure on a type that JSON cannot describe."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        return without(inlined(super().generate(schema, mode)), "title")

    def tuple_schema(self, schema: Any) -> dict[str, Any]:
        """Providers refuse an array that has no `items`."""
        described = super().tuple_schema(schema)
        each = described.get("prefixItems", [])
        kinds = [kind for n, kind in enumerate(each) if kind not in each[:n]]
        if len(kinds) == 1 and "items" not in described:
            del described["prefixItems"]
        return {"items": kinds[0] if len(kinds) == 1 else {"anyOf": kinds} if kinds else {}} | described


def _validate(validator: Any, given: dict[str, Any], by_name: bool | None = None) -> Any:
    """A strict model takes a date or an enum as text only when it reads JSON, and text is all that a model has."""
    if not IMMUTABLE.issuperset(map(type, given.values())):
        _refuse_flood(validator, given, by_name)
    try:
        return validator.validate_python(given, by_name=by_name)
    except ValidationError as error:
        if not any(re.fullmatch(_NOT_IN_JSON, each["type"]) for each in error.errors()):
            raise
        try:
            text = json.dumps(given, allow_nan=False)
        except (TypeError, ValueError):
            raise error from None
    return validator.validate_json(text, by_name=by_name)


def _refuse_flood(validator: Any, given: dict[str, Any], by_name: bool | None) -> None:
    """Pydantic keeps every error, and a long list of wrong records has millions. So its pieces are tried first."""
    if not is_large(given):
        return
    count = 0
    for piece in pieces(given):
        try:
            # A validator may change its input.
            validator.validate_python(copied(piece, {}), by_name=by_name)
        except ValidationError as error:
            count += error.error_count()
            if count > MOST_PROBLEMS:
                first = next(each for each in error.errors(include_url=False)[::-1] if each["loc"])
                where = ".".join(step for step in first["loc"] if isinstance(step, str))
                said = f"over {MOST_PROBLEMS} of its values do not fit. For example, {where}: {first['msg']}"
                raise Invalid([Problem(first["loc"][:1], "wrong", said, "…")]) from None
        except Exception:  # A validator has missed a field that is in another piece.
            continue


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], Any]:
    """Schemas use ECMAScript's dialect. Pydantic's engine knows `\\p{L}` and `(?<name>…)`, which `re` lacks."""
    try:
        return re.compile(pattern).search
    except re.error:
        return pydantic_core.SchemaValidator({"type": "str", "pattern": pattern}).isinstance_python


def _schema_problem(error: Any) -> Problem:
    rule, causes = error.validator_value, error.context or [error]
    kind = "text"
    if all(each.validator == "type" for each in causes):
        kind = "number" if any("string" in str(each.validator_value) for each in causes) else "wrong"
    choices = tuple(map(str, rule)) if error.validator == "enum" else ()
    expected = f"it must satisfy {error.validator}: {rule}"
    return Problem(tuple(error.absolute_path), kind, expected, error.instance, choices)


def _check_pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(instance, str) and not _matcher(pattern)(instance):
        yield ValidationError(f"It does not match {pattern}.")


def aliases(field: FieldInfo) -> list[Any]:
    choices = getattr(field.validation_alias, "choices", [field.validation_alias])
    return [getattr(choice, "path", [choice])[0] for choice in choices if choice is not None]


def named_arguments(part: Any, root: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """The arguments that a schema names, also through `$ref`, `allOf` and the like."""
    if not isinstance(part, Mapping) or depth > 5:
        return {}
    inner = alternatives(part, root)
    found = {name: entry for each in inner for name, entry in named_arguments(each, root, depth + 1).items()}
    return found | dict(part.get("properties", {}))


def _schema_default(name: str, entry: Any, schema: Mapping[str, Any]) -> Any:
    if name in schema.get("required", ()):
        return ...
    return entry.get("default") if isinstance(entry, dict) else None


def _as_parameters(unpacked: Any) -> Iterator[Parameter]:
    for name, hint in field_annotations(unpacked).items():
        mark = get_origin(hint)
        is_required = name in unpacked.__required_keys__
        if mark in (Required, NotRequired):
            is_required, hint = mark is Required, get_args(hint)[0]
        default = EMPTY if is_required else ...
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=hint)


def _field(parameter: Parameter) -> FieldInfo:
    annotation = or_any(parameter.annotation)
    if parameter.default is EMPTY:
        return FieldInfo.from_annotation(annotation)
    return FieldInfo.from_annotated_attribute(annotation, parameter.default)


def _hint(parameter: Parameter) -> Any:
    hint = checkable(or_any(parameter.annotation), eager=True)
    if isinstance(parameter.default, FieldInfo):
        return Annotated[hint, parameter.default]
    if parameter.default is None and hint is not Any:  # `tag: str = None` is common in older code.
        hint = Optional[hint]  # noqa: UP045 (`|` fails on some annotations)
    return hint if parameter.default is EMPTY else NotRequired[hint]


def _problems(error: ValidationError) -> Iterator[Problem]:
    for each in error.errors(include_url=False):
        code, path, got = each["type"], each["loc"], each["input"]
        if code in ("missing", "extra_forbidden", "unexpected_keyword_argument"):
            yield Problem(path, "missing" if code == "missing" else "unknown")
            continue
        choices = tuple(re.findall(r"'([^']*)'", str(each.get("ctx", {}).get("expected", ""))))
        takes_text = code.startswith("string_") and code != "string_type"
        is_digits = code == "string_type" or (type(got) is int and str(got) in choices)
        kind = "text" if takes_text else "number" if is_digits else "wrong"
        is_compact_date = code == "date_from_datetime_inexact" and str(got).isdecimal()
        yield Problem(path, kind, NOT_A_TIME if is_compact_date else each["msg"], got, choices)
