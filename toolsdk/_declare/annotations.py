"""Resolve annotations one at a time, and find the guards inside them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from toolsdk._checks import innermost, require
from toolsdk._data.secrets import SECRET_TYPES
from toolsdk._errors import UsageError, near_match
from toolsdk._guards.base import ValueGuard, is_for_requires, value_guard_names

EMPTY: Any = inspect.Parameter.empty
# Classes go by (package, name), so that no framework has to be installed or imported.
_FRAMEWORK_CONTEXTS = {
    "pydantic_ai": ("RunContext",),
    "agents": ("RunContextWrapper",),
    "langchain_core": ("RunnableConfig", "BaseRunManager", "BaseCallbackManager", "InjectedToolCallId"),
    "langgraph": ("ToolRuntime", "InjectedState", "InjectedStore"),
    "google": ("ReadonlyContext",),  # ADK's `ToolContext` is one.
    "mcp": ("Context",),
    "fastmcp": ("Context",),
}


def resolved_signature(fn: Any) -> inspect.Signature:
    """The signature of `fn`. An annotation that cannot be resolved is left out, and the others stay."""
    try:
        signature = inspect.signature(fn)
    except ValueError:  # Some built-ins have none.
        signature = inspect.signature(lambda *args, **kwargs: None)
    source = inspect.unwrap(innermost(fn))
    if not inspect.isroutine(source):
        source = source.__init__ if inspect.isclass(source) else source.__call__
    module = getattr(inspect.unwrap(source), "__globals__", {})
    resolve = functools.partial(_resolve, module=module, local=_defining_locals(source))
    resolved = [each.replace(annotation=resolve(each.annotation)) for each in signature.parameters.values()]
    return signature.replace(parameters=resolved, return_annotation=resolve(signature.return_annotation))


def or_any(annotation: Any) -> Any:
    return Any if annotation is EMPTY else annotation


def bare(annotation: Any) -> Any:
    """`list` for `list[int]`."""
    return get_origin(annotation) or annotation


def has_items(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, types.UnionType)


def unpacked(annotation: Any) -> Any:
    """The TypedDict in `**kwargs: Unpack[...]`, or None."""
    is_unpack = getattr(get_origin(annotation), "_name", "") == "Unpack"
    return get_args(annotation)[0] if is_unpack and is_typeddict(get_args(annotation)[0]) else None


def checkable(annotation: Any, *, eager: bool, _within: tuple[Any, ...] = ()) -> Any:
    """The same type in a form that pydantic checks. `eager`: an `Iterable` is checked now, not as it is read."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if sys.version_info < (3, 12) and typing.is_typeddict(annotation):
        return dict if annotation in _within else _backported(annotation, eager, _within)
    inner = tuple(checkable(each, eager=eager, _within=_within) for each in arguments)
    if eager and bare(annotation) is Iterable:
        origin, inner = list, inner or (Any,)
    elif all(new is old for new, old in zip(inner, arguments, strict=True)):
        return annotation
    generic: Any = Union if is_union(annotation) else origin
    return generic[inner if len(inner) > 1 else inner[0]]


def _backported(typed_dict: Any, eager: bool, within: tuple[Any, ...]) -> Any:
    """Before Python 3.12, pydantic takes only the `TypedDict` of `typing_extensions`."""
    fields = {}
    for name, hint in field_annotations(typed_dict).items():
        hint = checkable(or_any(hint), eager=eager, _within=(*within, typed_dict))
        need: Any = Required if name in typed_dict.__required_keys__ else NotRequired
        fields[name] = hint if get_origin(hint) in (Required, NotRequired) else need[hint]
    make: Any = TypedDict
    return make(typed_dict.__name__, fields)


def guards_in(annotation: Any) -> list[ValueGuard]:
    """Every guard anywhere inside an annotation."""
    parts = list(types_within(annotation, {}))
    for part in parts:  # Either slip would leave the tool unguarded without a word.
        if is_for_requires(part):
            raise UsageError(f"{type(part).__name__} guards nothing in an annotation. It goes in requires=[...].")
        if isinstance(part, type) and ValueGuard in part.__mro__:
            raise UsageError(f"Call the guard in the annotation: {part.__name__}('...').")
    return [each for each in parts if isinstance(each, ValueGuard)]


def holds_secret(annotation: Any) -> bool:
    return any(isinstance(each, type) and issubclass(each, SECRET_TYPES) for each in types_within(annotation, {}))


def is_framework_context(annotation: Any) -> bool:
    """Whether a framework's own decorator fills this parameter. One field of a graph's state is an argument."""
    notes = [each for each in getattr(annotation, "__metadata__", ()) if not getattr(each, "field", None)]
    parts = map(bare, (*members_of(annotation), *notes))
    kinds = [base for part in parts for base in (part if isinstance(part, type) else type(part)).__mro__]
    return any(kind.__name__ in _FRAMEWORK_CONTEXTS.get(kind.__module__.partition(".")[0], ()) for kind in kinds)


def types_within(annotation: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if id(annotation) not in seen:
        seen[id(annotation)] = annotation
        annotation = _unaliased(annotation)
        yield bare(annotation)
        for inner in (*field_annotations(annotation).values(), *get_args(annotation)):
            yield from types_within(inner, seen)


def outer_guards(annotation: Any) -> list[ValueGuard]:
    """The guards on a value itself, as opposed to those on its parts."""
    annotation = _unaliased(annotation)
    if is_union(annotation):
        return [guard for member in get_args(annotation) for guard in outer_guards(member)]
    if get_origin(annotation) is Annotated:
        return [each for each in annotation.__metadata__ if isinstance(each, ValueGuard)] + outer_guards(
            annotation.__origin__
        )
    return []


def guarded_values(annotation: Any, value: Any, path: str) -> Iterator[tuple[str, Any, list[ValueGuard]]]:
    """Each part of a validated `value` that carries guards, with its path and those guards."""
    literals = [get_args(member) for member in get_args(annotation) if get_origin(member) is Literal]
    is_named_choice = any(value in choices for choices in literals)
    if (found := outer_guards(annotation)) and not (is_union(annotation) and is_named_choice):
        yield path, value, found
    for member in members_of(annotation):
        for name, inner, part in _parts(member, value):
            yield from guarded_values(inner, part, f"{path}{name}")


def missing_field(annotation: Any, path: list[str]) -> str | None:
    """Why no value of this type has a field at `path`, if none can. A plain dict may have any."""
    members = [member for member in members_of(annotation) if member is not type(None)]
    records = [fields for member in members if (fields := field_annotations(member))]
    if path and any(bare(member) in (str, int, float, list, tuple, set) for member in members):
        return f"what should hold {path[0]!r} may be text, a number or a list, which has no field {path[0]!r}."
    if not path or len(records) < len(members):
        return None
    fields = {name: inner for record in records for name, inner in record.items()}
    if path[0] not in fields:
        return f"there is no field {path[0]!r}.{near_match(path[0], fields)}"
    return missing_field(fields[path[0]], path[1:])


def _parts(annotation: Any, value: Any) -> Iterator[tuple[str, Any, Any]]:
    arguments = get_args(annotation)
    if fields := field_annotations(annotation):
        kind = bare(annotation)
        if isinstance(value, Mapping if is_typeddict(kind) else kind):
            for name, inner in fields.items():
                yield f".{name}", inner, value.get(name) if isinstance(value, Mapping) else getattr(value, name)
    elif isinstance(value, Mapping) and len(arguments) == 2:
        for key, item in value.items():
            yield " (a key)", arguments[0], key
            yield f"[{key!r}]", arguments[1], item
    elif arguments and get_origin(annotation) is not Literal and has_items(value):
        fixed = get_origin(annotation) is tuple and arguments[-1] is not ... and len(arguments) == len(value)
        for index, item in enumerate(value):
            yield f"[{index}]", arguments[index if fixed else 0], item


def members_of(annotation: Any) -> list[Any]:
    """The bare types that an annotation allows."""
    annotation = _unaliased(annotation)
    if is_union(annotation):
        return [each for member in get_args(annotation) for each in members_of(member)]
    origin = get_origin(annotation)
    is_wrapped = origin is Annotated or getattr(origin, "_name", "") in ("Required", "NotRequired")
    return members_of(get_args(annotation)[0]) if is_wrapped else [annotation]


def _unaliased(annotation: Any) -> Any:
    return annotation.__value__ if type(annotation).__name__ == "TypeAliasType" else annotation


def field_annotations(annotation: Any) -> dict[str, Any]:
    kind = bare(annotation)
    return _fields_of(kind) if isinstance(kind, type) else {}


@functools.lru_cache(maxsize=512)
def _fields_of(kind: type) -> dict[str, Any]:
    if issubclass(kind, BaseModel):
        return {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
    if not (dataclasses.is_dataclass(kind) or is_typeddict(kind) or hasattr(kind, "_fields")):
        return {}
    written = {name: hint for base in kind.__mro__[::-1] for name, hint in inspect.get_annotations(base).items()}
    module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    wanted = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else written
    return {name: _resolve(written[name], module, {kind.__name__: kind}) for name in wanted}


def _resolve(annotation: Any, module: dict[str, Any], local: Mapping[str, Any]) -> Any:
    if annotation is EMPTY:
        return EMPTY
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        hint = get_type_hints(holder, module, local, include_extras=True)["it"]
    except Exception as problem:
        # Dropping this one would switch a guard off without a word.
        require(
            not re.search(rf"\b({'|'.join(value_guard_names())})\(", str(annotation)),
            f"The annotation {annotation} holds a guard and cannot be resolved ({problem}). "
            "Define or import its names before the tool, outside `if TYPE_CHECKING`.",
        )
        return EMPTY
    # Older code writes `[str]`, `(int, str)` or `any`. `Self` means nothing outside its class.
    is_type = isinstance(hint, type) or get_origin(hint) or type(hint).__module__ in ("typing", "typing_extensions")
    return hint if is_type and hint is not typing.Self else EMPTY


def _defining_locals(fn: Any) -> Mapping[str, Any]:
    """The local names of the functions and classes that are defining `fn`, which postponed annotations may use."""
    qualname = getattr(fn, "__qualname__", "")
    found: dict[str, Any] = {}
    frame = inspect.currentframe() if "." in qualname else None
    while frame is not None:
        if qualname.startswith(f"{frame.f_code.co_qualname}."):
            # Its method `list` must not hide the type.
            is_class = not frame.f_code.co_flags & inspect.CO_NEWLOCALS
            names = frame.f_locals.items()
            found = {name: each for name, each in names if not (is_class and inspect.isroutine(each))} | found
        frame = frame.f_back
    return found
