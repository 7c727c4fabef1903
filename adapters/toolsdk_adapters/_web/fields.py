"""The form that edits a call: a field for each value inside its arguments, and the arguments that the fields give."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from typing import Any

from toolsdk import InboxItem
from toolsdk_adapters._web import words
from toolsdk_adapters._web.inputs import Input, Schema, input_for, narrowed

Path = tuple[Any, ...]

_MOST_FIELDS = 200  # For one argument. A larger one is edited as JSON.


@dataclass
class Field:
    path: Path
    before: Any
    hint: str
    input: Input | None
    """None if it cannot be edited."""
    typed: str | None = None
    """None if it was not touched."""
    after: Any = None
    mistake: str | None = None

    @property
    def name(self) -> str:
        """It depends on nothing but the path, so a form that outlives a deploy cannot fill the wrong field."""
        return "f" + sha256(ascii(self.path).encode()).hexdigest()[:12]

    @property
    def label(self) -> str:
        return words.path_label([part + 1 if isinstance(part, _Index) else part for part in self.path])

    @property
    def is_changed(self) -> bool:
        is_same = self.after == self.before and isinstance(self.after, bool) == isinstance(self.before, bool)
        return self.typed is not None and self.mistake is None and not is_same

    def fill(self, typed: str | None) -> None:
        typed = typed and typed.replace("\r\n", "\n")  # Browsers send every line end as CRLF.
        if self.input is None or typed is None or typed == self.input.text:
            return
        self.typed = typed
        try:
            self.after = self.input.read(typed)
        except ValueError as mistake:
            self.mistake = str(mistake)


class _Index(int):
    """A place in a list, as opposed to a mapping's key."""


class Form:
    def __init__(self, item: InboxItem, parameters: Schema, typed: Mapping[str, str]) -> None:
        self._item, self._root = item, parameters
        properties = narrowed(parameters, item.args, parameters).get("properties", {})
        self.fields: list[Field] = []
        for name in {**item.args, **properties}:
            path, value, schema = (name,), item.args.get(name), properties.get(name, {})
            found = list(islice(self._fields(path, value, schema), _MOST_FIELDS + 1))
            self.fields += found if len(found) <= _MOST_FIELDS else [self._field(path, value, {})]
        for field in self.fields:
            field.fill(typed.get(field.name))
        self.typed = {field.name: field.typed for field in self.fields if field.typed is not None}
        self.changed = [field for field in self.fields if field.is_changed]
        self.has_mistakes = any(field.mistake for field in self.fields)
        self.is_editable = any(field.input for field in self.fields)

    def arguments(self) -> dict[str, Any]:
        """Those that have changed, each of them whole."""
        edited = self._item.args
        for field in self.changed:
            edited = _with(edited, field.path, field.after)
        return {field.path[0]: edited[field.path[0]] for field in self.changed}

    def untouched(self) -> dict[str, Any]:
        changed = {field.path[0] for field in self.changed}
        return {name: value for name, value in self._item.args.items() if name not in changed}

    def _fields(self, path: Path, value: Any, given: Schema | None, *, is_absent: bool = False) -> Iterator[Field]:
        schema = narrowed(given, value, self._root)
        properties = schema.get("properties", {})
        if isinstance(value, Mapping) and value:
            for name, inner in value.items():
                yield from self._fields((*path, name), inner, properties.get(name, schema.get("additionalProperties")))
        elif value is None and properties and not is_absent:  # Only one level, since a schema may hold itself.
            for name, inner in properties.items():
                yield from self._fields((*path, name), None, inner, is_absent=True)
        elif isinstance(value, list | tuple) and value and not _is_one_a_line(value, schema):
            each = schema.get("prefixItems", [])
            for index, inner in enumerate(value):
                inner_schema = each[index] if index < len(each) else schema.get("items")
                yield from self._fields((*path, _Index(index)), inner, inner_schema)
        else:
            yield self._field(path, value, schema)

    def _field(self, path: Path, value: Any, schema: Schema) -> Field:
        dotted = ".".join(map(str, path)) + "."
        is_fixed = any(dotted.startswith(f"{each}.") or each.startswith(dotted) for each in self._item.fixed)
        editor = None if is_fixed else input_for(value, schema, self._root)
        return Field(path, value, schema.get("description", ""), editor)


def _is_one_a_line(values: Any, schema: Schema) -> bool:
    """Such a list is one field, in which lines can be added and taken away."""
    is_text = all(isinstance(each, str) and each and each == each.strip() and "\n" not in each for each in values)
    is_whole = all(type(each) is int for each in values)
    return isinstance(values, list) and "prefixItems" not in schema and (is_text or is_whole)


def _with(container: Any, path: Path, value: Any) -> Any:
    """A copy that has `value` at the end of the path."""
    if not path:
        return value
    first, rest = path[0], path[1:]
    if isinstance(container, list | tuple):
        return type(container)(_with(each, rest, value) if at == first else each for at, each in enumerate(container))
    inner = dict(container or {})
    return inner | {first: _with(inner.get(first), rest, value)}
