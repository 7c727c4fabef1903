"""Arguments that pass validation and are still not what was meant: a field that was dropped, or a date read as 1970."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typing_extensions import is_typeddict

from toolsdk._declare.annotations import field_annotations, has_items, members_of, types_within
from toolsdk._declare.validators import NOT_A_TIME, Problem, aliases

Path = tuple[str | int, ...]

# A year, or a date with or without its time, written with no separators. Seconds since 1970 have ten digits today.
_COMPACT_DATE = r"\d{4,8}|\d{12}|\d{14}|(?:19|20)\d\d(?:0[1-9]|1[012])[0-3]\d[012]\d"


def can_misread(annotation: Any) -> bool:
    return any(_is_moment(kind) or field_annotations(kind) for kind in types_within(annotation, {}))


def misreadings(fields: Mapping[str, FieldInfo], given: dict[str, Any], args: dict[str, Any]) -> Iterator[Problem]:
    for name, field in fields.items():
        for alias in given.keys() & {name, *aliases(field)}:
            yield from _compare(field.annotation, given[alias], args.get(name), (alias,))


def _compare(annotation: Any, sent: Any, value: Any, path: Path) -> Iterator[Problem]:
    """Go through what was sent beside what validation made of it."""
    if isinstance(value, date):
        if _is_misread_date(sent, value):
            yield Problem(path, "wrong", NOT_A_TIME, sent)
        return
    if not isinstance(sent, dict | list | tuple) or sent is value:
        return
    kind = _kind_of(value, annotation)
    if getattr(value, "__pydantic_root_model__", False):
        yield from _compare(field_annotations(kind)["root"], sent, value.root, path)
    elif isinstance(sent, dict) and field_annotations(kind):
        yield from _compare_record(kind, sent, value, path)
    elif has_items(value) and len(sent) == len(value):
        inner = next(filter(None, map(get_args, members_of(annotation))), (Any,))
        item_type, parts = (inner[-1], value.values()) if isinstance(value, Mapping) else (inner[0], value)
        steps = sent.items() if isinstance(sent, dict) else enumerate(sent)
        for (step, item), part in zip(steps, parts, strict=True):
            yield from _compare(item_type, item, part, (*path, step))


def _kind_of(value: Any, annotation: Any) -> Any:
    """The class of a value. Only its annotation can tell which `TypedDict` a dict is."""
    typed_dicts = filter(is_typeddict, members_of(annotation)) if isinstance(value, dict) else ()
    return next((kind for kind in typed_dicts if value.keys() <= field_annotations(kind).keys()), type(value))


def _compare_record(kind: type, sent: dict[Any, Any], value: Any, path: Path) -> Iterator[Problem]:
    fields, names = field_annotations(kind), _names_of(kind)
    for key, item in sent.items():
        if key in names:
            part = value.get(names[key]) if isinstance(value, dict) else getattr(value, names[key], None)
            yield from _compare(fields[names[key]], item, part, (*path, key))
        elif not _takes_other_keys(kind):
            yield Problem((*path, key), "unknown", choices=tuple(dict.fromkeys(names)))


@lru_cache(maxsize=512)
def _names_of(kind: type) -> dict[str, str]:
    """The field that each key of the input fills."""
    known: dict[str, FieldInfo] = getattr(kind, "__pydantic_fields__", {})
    if not known:
        known = {name: FieldInfo.from_annotation(hint) for name, hint in field_annotations(kind).items()}
        return {key: name for name, field in known.items() for key in (name, *aliases(field))}
    config = kind.model_config if issubclass(kind, BaseModel) else getattr(kind, "__pydantic_config__", {})
    takes_names = config.get("populate_by_name") or config.get("validate_by_name")
    names = {
        name: name
        for name, field in known.items()
        if takes_names or field.validation_alias is None or field.is_required()
    }
    return names | {key: name for name, field in known.items() for key in aliases(field)}


def _takes_other_keys(kind: Any) -> bool:
    """The author has chosen what to do with them, or has a validator that sees the input first and may use them."""
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    validators = getattr(getattr(kind, "__pydantic_decorators__", None), "model_validators", {})
    has_own_init = getattr(kind, "__pydantic_custom_init__", False)
    return has_own_init or bool(config.get("extra")) or any(each.info.mode != "after" for each in validators.values())


def _is_moment(kind: Any) -> bool:
    return isinstance(kind, type) and (issubclass(kind, date) or kind.__name__.endswith(("Date", "Datetime")))


def _is_misread_date(sent: Any, value: date) -> bool:
    digits = str(sent).strip().removesuffix(".0") if type(sent) in (str, int, float) else ""
    if not re.fullmatch(_COMPACT_DATE, digits):
        return False
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    seconds = (moment.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds()
    # A validator of the author's own may have read it rightly.
    return any(abs(seconds - int(digits) / unit) < 86_400 for unit in (1, 1000))
