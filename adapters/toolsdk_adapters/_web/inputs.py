"""One value as the text of an input, and back. What a person mistypes raises `ValueError`, with advice for them."""

from __future__ import annotations

import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any, Literal, TypeAlias
from uuid import UUID

from toolsdk_adapters._web import words
from toolsdk_adapters._web.visit import TEMPLATES

Schema: TypeAlias = Mapping[str, Any]

_visible: Callable[[str], str] = TEMPLATES.filters["visible"]

_LONGEST_LINE = 60
_DEEPEST = 50
_TYPES: list[tuple[Any, tuple[str, ...]]] = [
    (bool, ("boolean",)),
    (int, ("integer", "number")),
    (float | Decimal, ("number",)),
    (Mapping, ("object",)),
    (list | tuple | set, ("array",)),
    (object, ("string",)),
]
_FORMATS: dict[str, tuple[type, Callable[[str], Any], str]] = {
    "date-time": (datetime, datetime.fromisoformat, "a date and time such as 2026-03-31 14:30"),
    "date": (date, date.fromisoformat, "a date such as 2026-03-31"),
    "time": (time, time.fromisoformat, "a time such as 14:30"),
    "uuid": (UUID, UUID, "the whole identifier, with its 32 letters and digits"),
}
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "more than"),
    "exclusiveMaximum": (operator.lt, "less than"),
}


@dataclass(frozen=True)
class Input:
    widget: Literal["line", "number", "lines", "choice"]
    text: str
    """What it holds until it is touched."""
    parse: Callable[[str], Any]
    is_optional: bool = False
    advice: str = ""
    choices: dict[str, str] = field(default_factory=dict)

    def read(self, typed: str) -> Any:
        return None if self.is_optional and not typed.strip() else self.parse(typed)


def narrowed(schema: Any, value: Any, root: Schema) -> Schema:
    """With references followed, and of a union the member that `value` is. It says in `nullable` if None will do."""
    members = _members(schema, root, 10)
    others = [member for member in members if member.get("type") != "null"]
    wanted = () if value is None else _types_of(value)
    fitting = [member for member in others if member.get("type") in wanted] or others or [{}]
    chosen = next((member for member in fitting if _has_same_tags(member, value)), fitting[0])
    return {**chosen, "nullable": len(others) < len(members)}


def input_for(value: Any, schema: Schema, root: Schema) -> Input | None:
    """The schema says what it takes, or else the value's type does. None if no input could hold it."""
    is_optional = value is None or schema.get("nullable", False)
    kind = schema.get("type") or _types_of(value)[0]
    if isinstance(value, bytes) or "const" in schema:
        return None
    if choices := schema.get("enum") or ([True, False] if kind == "boolean" else None):
        return _choice(value, choices, is_optional)
    text = "" if value is None else str(value)
    if kind in ("integer", "number"):
        # With no schema, 900 may be a price that can become 449.50. The tool checks it again before it runs.
        return Input("number", text, partial(_number, schema, _exact_type(value, schema)), is_optional)
    if kind in ("array", "object"):
        return _collection(value, schema, root, is_optional)
    if parse := _format_of(value, schema):
        return Input("line", text, parse, is_optional)
    return _text(text, schema, is_optional)


def _types_of(value: Any) -> tuple[str, ...]:
    return next(names for kind, names in _TYPES if isinstance(value, kind))


def _format_of(value: Any, schema: Schema) -> Callable[[str], Any] | None:
    for name, (exact, parse, example) in _FORMATS.items():
        if isinstance(value, exact) or (value is None and schema.get("format") == name):
            return partial(_formatted, parse, example, getattr(value, "tzinfo", None))
    return None


def _target(reference: str, node: Any) -> Any:
    for part in reference.split("/")[1:]:
        node = node.get(part) if isinstance(node, Mapping) else None
    return node


def _members(schema: Any, root: Schema, depth: int) -> list[Schema]:
    if not isinstance(schema, Mapping) or not depth:
        return [{}]
    own = {word: each for word, each in schema.items() if word not in ("$ref", "anyOf", "oneOf")}
    if "$ref" in schema:
        inner = [_target(schema["$ref"], root)]
    elif isinstance(schema.get("type"), list):
        inner = [{"type": name} for name in own.pop("type")]
    else:
        inner = schema.get("anyOf") or schema.get("oneOf") or []
    return [{**member, **own} for each in inner for member in _members(each, root, depth - 1)] or [own]


def _has_same_tags(schema: Schema, value: Any) -> bool:
    if not isinstance(value, Mapping):
        return "enum" not in schema or value in schema["enum"]
    tags = {name: each for name, each in schema.get("properties", {}).items() if isinstance(each, Mapping)}
    return all(value.get(name) == each["const"] for name, each in tags.items() if "const" in each)


def _choice(value: Any, choices: list[Any], is_optional: bool) -> Input:
    """Each option is sent as JSON, which is plain ASCII whatever the value."""
    every = [*[None] * is_optional, *choices, *([] if value is None or value in choices else [value])]
    by_code = {json.dumps(each, default=str): each for each in every}

    def parse(typed: str) -> Any:
        if typed not in by_code:
            raise ValueError("Choose one of the options.")
        return by_code[typed]

    shown = {code: "(none)" if each is None else words.text_of(each) for code, each in by_code.items()}
    return Input("choice", json.dumps(value, default=str), parse, choices=shown)


def _exact_type(value: Any, schema: Schema) -> type | None:
    return int if schema.get("type") == "integer" else type(value) if isinstance(value, float | Decimal) else None


def _number(schema: Schema, exact: type | None, typed: str) -> Any:
    """A comma is refused, since 1,500 is one and a half to some people."""
    if not re.fullmatch(r"[-+]?([0-9]{1,60}(\.[0-9]{0,60})?|\.[0-9]{1,60})([eE][-+]?[0-9]{1,2})?", typed.strip()):
        example = "a whole number such as 1250" if exact is int else "a number such as 1250.50"
        raise ValueError(f"Write {example}, with no commas, spaces or currency sign.")
    number = Decimal(typed.strip())
    if exact is int and number != int(number):
        raise ValueError("Write a whole number.")
    for word, (holds, phrase) in _BOUNDS.items():
        if type(bound := schema.get(word)) in (int, float) and not holds(number, Decimal(str(bound))):
            raise ValueError(f"It must be {phrase} {bound}.")
    return (exact or (float if "." in typed or number != int(number) else int))(number)


def _formatted(parse: Callable[[str], Any], example: str, zone: tzinfo | None, typed: str) -> Any:
    """A time that is typed with no zone keeps the old value's."""
    try:
        value = parse(typed.strip())
    except ValueError:
        raise ValueError(f"Write {example}.") from None
    return value.replace(tzinfo=value.tzinfo or zone) if zone else value


def _text(text: str, schema: Schema, is_optional: bool) -> Input:
    """Invisible characters are spelled out in the input. Those that the person leaves there are put back."""
    line_end = "\r\n" if "\r\n" in text and text.count("\r\n") == text.count("\n") else "\n"
    lines = text.split(line_end)
    hidden = {_visible(char): char for char in set("".join(lines)) if _visible(char) not in text}

    def parse(typed: str) -> str:
        restored = re.sub("|".join(map(re.escape, hidden)), lambda found: hidden[found[0]], typed) if hidden else typed
        restored = restored.replace("\n", line_end)
        _check_size(len(restored), schema.get("minLength"), schema.get("maxLength"), "character")
        return restored

    widget: Any = "lines" if lines[1:] or len(text) > _LONGEST_LINE else "line"
    return Input(widget, "\n".join(map(_visible, lines)), parse, is_optional)


def _collection(value: Any, schema: Schema, root: Schema, is_optional: bool) -> Input | None:
    entries = sorted(value, key=str) if isinstance(value, set) else value or []
    first = entries[0] if isinstance(entries, list) and entries else None
    each = narrowed(schema.get("items"), first, root)
    kind = each.get("type") or {str: "string", int: "number"}.get(type(first))
    is_flat = isinstance(entries, list) and all(type(entry) in (str, int) for entry in entries)
    if not is_flat or kind not in ("string", "integer", "number") or "\n" in "".join(map(str, entries)):
        return _as_json(value, is_optional)
    whole = _text("\n".join(map(str, entries)), {}, False)

    def parse(typed: str) -> list[Any]:
        lines = [line.strip() for line in whole.parse(typed).split("\n") if line.strip()]
        found = lines if kind == "string" else [_number(each, _exact_type(first, each), line) for line in lines]
        if "enum" in each and any(entry not in each["enum"] for entry in found):
            raise ValueError(f"Each line must be one of: {', '.join(map(str, each['enum']))}.")
        _check_size(len(found), schema.get("minItems"), schema.get("maxItems"), "line")
        return found

    return Input("lines", whole.text, parse, is_optional, "One on each line.")


def _as_json(value: Any, is_optional: bool) -> Input | None:
    """For what has no fields to offer, such as an empty mapping, or too many."""

    def finite(text: str) -> float:
        if not math.isfinite(number := float(text)):
            raise ValueError
        return number

    def parse(typed: str) -> Any:
        try:
            found = json.loads(typed, parse_float=finite, parse_constant=finite)
            is_too_deep = "\n" + " " * _DEEPEST in json.dumps(found, indent=1)
        except (ValueError, RecursionError):
            raise ValueError("This is not valid JSON. Check its brackets, commas and quotation marks.") from None
        if is_too_deep:
            raise ValueError("This has too many brackets inside one another.")
        return found

    try:
        text = "" if value is None else json.dumps(value, indent=2, ensure_ascii=False)
    except TypeError:  # JSON would change its decimals, dates or sets.
        return None
    return Input("lines", "\n".join(map(_visible, text.split("\n"))), parse, is_optional, "Written as JSON.")


def _check_size(size: int, least: int | None, most: int | None, unit: str) -> None:
    if least is not None and size < least:
        raise ValueError(f"It needs at least {least} {unit}{'s' * (least != 1)}.")
    if most is not None and size > most:
        raise ValueError(f"It can have at most {most} {unit}{'s' * (most != 1)}, and has {size}.")
