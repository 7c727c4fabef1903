"""The data inside other libraries' objects. It goes by their shape, imports none of them and sends no request."""

from __future__ import annotations

import dataclasses
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from toolsdk._data.secrets import MASK, looks_secret, mask
from toolsdk._data.walk import TABLE_LIBRARIES, from_table, is_record, named_values

_CONVERTERS = ("to_dict", "as_dict", "asdict", "toDict")
# Any other iterable is left alone: reading it might use it up, or never end.
_LAZY_QUERY = r"\w*(?:Query|QuerySet|Pager|PaginatedList|ResourceCollection|LazyFrame|PyRelation)|Page"
# Where thin wrappers keep the service's answer.
_PAYLOAD = r"(?i)_+(?:raw_?data|raw|data|body|attrs|attributes|properties|info|json)_*|raw|attrs"
_PLUMBING = r"\w*(?:client|session|connection|requester|manager|transport|logger|engine)|conn|db|api|http"
_FLAT = (str, int, float, bool, type(None), list, dict, tuple)
Reader = Callable[[Any], Any]


class Record(dict[str, Any]):
    """The stored fields of an object. Code that was written for the object can still say `value.id`, or `row[0]`."""

    def __getattr__(self, name: str) -> Any:
        # Clients give `Id` as `id` and `createdAt` as `created_at`, and Django gives `id` as `pk`.
        wanted = "id" if name == "pk" else name.replace("_", "")
        alike = (key for key in self if not name.startswith("_") and str(key).lower() == wanted)
        if (key := name if name in self else next(alike, None)) is None:
            raise AttributeError(f"{name!r} is not among the stored fields of this object: {', '.join(map(str, self))}")
        return _with_attributes(self[key])

    def __missing__(self, key: Any) -> Any:
        if type(key) is not int:
            raise KeyError(key)
        return list(self.values())[key]


def opened(value: Any) -> Any:
    """The data that an object of a known shape holds. Any other value is given back."""
    kind: type = type(value)
    if (read := _reader(kind)) is not None:
        # A method of that name may want arguments, or be another thing altogether.
        with suppress(Exception):
            return read(value)
    return value


def fields_of(value: Any) -> Any:
    """The top level of a record or an object, as a dict. Any other value is given back."""
    if type(value) in _FLAT:
        return value
    if (data := opened(value)) is not value:
        return data
    if isinstance(value, BaseModel):
        return _model_fields(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(type(value), "_asdict"):
        return dict(value._asdict())
    if is_record(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if type(value).__module__ == "sqlite3":
        return from_table(value)
    is_table = type(value).__module__.partition(".")[0] in TABLE_LIBRARIES
    if is_table or isinstance(value, str | int | type | BaseException) or not hasattr(value, "__dict__"):
        return value
    return attributes(value) or value


@lru_cache(maxsize=1024)
def keeps_fields_in_dict(kind: type) -> bool:
    """Whether `fields_of` would give the `__dict__` of an object of this class, as it does for most records."""
    if issubclass(kind, BaseModel):
        is_plain = not kind.__pydantic_root_model__ and kind.model_config.get("extra") != "allow"
    else:
        is_plain = dataclasses.is_dataclass(kind) and not hasattr(kind, "__slots__")
    return is_plain and _reader(kind) is None and not hasattr(kind, "__len__")


def is_lazy_query(kind: type) -> bool:
    """Whether objects of this class fetch their rows when they are read, and can be read more than once."""
    is_data = issubclass(kind, list | tuple | str | Mapping | BaseModel)
    can_be_read = hasattr(kind, "__iter__") or hasattr(kind, "collect") or hasattr(kind, "fetchall")
    names = (base.__name__ for base in kind.__mro__)
    return can_be_read and not is_data and any(re.fullmatch(_LAZY_QUERY, name) for name in names)


def attributes(value: Any) -> dict[str, Any]:
    """The data of an object of no known shape. No property is called, since it may send a request."""
    held = {name: item for name, item in state(value).items() if not callable(item)}
    if payload := _payload(held):
        return payload
    public = {name: item for name, item in held.items() if not name.startswith("_")}
    public |= {name[1:]: item for name, item in held.items() if _is_behind_property(value, name)}
    return {name: item for name, item in public.items() if type(item) in _FLAT or not re.fullmatch(_PLUMBING, name)}


def outline(value: Any) -> Any:
    """An object of no known shape as its attributes, or as its own words where those say more."""
    kind: Any = type(value)
    if isinstance(value, BaseException):
        return repr(value)
    if isinstance(value, Iterator | io.IOBase) or is_lazy_query(kind):
        return f"<{kind.__name__}, not read>"
    held = attributes(value)
    if not held or _is_node(value, held):
        words = str(value)
        lists_attributes = held and (kind.__name__ in words[:100] or words.startswith("{"))
        if " at 0x" not in words and not lists_attributes:
            return words
    # Masking looks only inside dicts, and a client's headers are another kind of mapping.
    held = {name: dict(item) if isinstance(item, Mapping) else item for name, item in held.items()}
    return held or f"<{kind.__name__}>"


def is_namespace(kind: type) -> bool:
    """Whether objects of this class are only their attributes, as those of attrs and pydantic 1 are."""
    return kind is SimpleNamespace or hasattr(kind, "__attrs_attrs__") or hasattr(kind, "__fields__")


def state(value: Any) -> dict[str, Any]:
    """An object's `__dict__` and its slots."""
    held = object.__getstate__(value)
    parts: Any = held if isinstance(held, tuple) else (held,)
    return {name: item for part in parts if part for name, item in part.items()}


def _model_fields(model: Any) -> Any:
    return model.root if model.__pydantic_root_model__ else vars(model) | (model.model_extra or {})


def _is_node(value: Any, held: dict[str, Any]) -> bool:
    """An object that can put itself in words, and that holds more objects, is a node of some tree or graph."""
    kind: Any = type(value)
    if is_namespace(kind) or kind.__str__ is object.__str__:
        return False
    return any(not _is_flat(held[name]) or _is_behind_property(value, f"_{name}") for name in held)


def _payload(held: dict[str, Any]) -> dict[str, Any] | None:
    """A public `raw` or `attrs` is the payload only if no other data stands beside it."""
    others = [name for name, item in held.items() if item is not None and _is_flat(item) and not name.startswith("_")]
    for name, item in held.items():
        stands_alone = name.startswith("_") or others == [name]
        if stands_alone and isinstance(item, dict) and item and re.fullmatch(_PAYLOAD, name):
            return dict(item)
    return None


def _is_flat(value: Any) -> bool:
    return isinstance(value, (*_FLAT, Decimal, date, UUID, Enum))


def _is_behind_property(value: Any, name: str) -> bool:
    return name.startswith("_") and isinstance(getattr(type(value), name[1:], None), property)


def _with_attributes(data: Any) -> Any:
    if type(data) is list:
        return [_with_attributes(item) for item in data]
    return Record(data) if type(data) is dict else data


@lru_cache(maxsize=1024)
def _reader(kind: type) -> Reader | None:
    classes = [(str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__]
    if known := next((_BY_CLASS[each] for each in classes if each in _BY_CLASS), None):
        return known
    if hasattr(kind, "_sa_class_manager"):
        return _mapped_row
    is_data = issubclass(kind, Mapping | BaseModel | list | tuple | str | BaseException)
    if is_data or dataclasses.is_dataclass(kind) or classes[0][0] in TABLE_LIBRARIES:
        return None
    for names, read in _BY_ATTRIBUTES.items():
        if all(hasattr(kind, name) for name in names):
            return read
    return _own_converter(kind)


def _own_converter(kind: type) -> Reader | None:
    convert = next((method for name in _CONVERTERS if callable(method := getattr(kind, name, None))), None)
    # What can be indexed is a service's answer, and is shown as a dict would be. Anything else may be a configuration.
    return convert if convert is None or hasattr(kind, "__getitem__") else lambda value: mask(convert(value))


def _mapped_row(row: Any) -> dict[str, Any]:
    """What SQLAlchemy has loaded of a row. After a commit that may be nothing, but its key is still known."""
    mapped = row._sa_instance_state
    mapper, loaded = mapped.mapper, mapped.dict
    keys = [mapper.get_property_by_column(column).key for column in mapper.primary_key]
    data = dict(zip(keys, mapped.identity or (), strict=False))
    names = (*mapper.column_attrs.keys(), *mapper.relationships.keys())
    data |= {name: loaded[name] for name in names if name in loaded}
    missing = [column.key for column in mapper.column_attrs if column.key not in data]
    data = {name: MASK if looks_secret(name) else item for name, item in data.items()}
    return data | {"(not loaded)": missing} if missing and mapped.identity else data


def _changed_rows(cursor: Any) -> Any:
    """A statement that gives no rows leaves a count. A cursor that has rows is read as a stream instead."""
    if cursor.returns_rows if hasattr(cursor, "returns_rows") else cursor.description is not None:
        return cursor
    counts = {"rowcount": cursor.rowcount}
    with suppress(Exception):  # Some drivers lack it, and SQLAlchemy raises for them.
        counts |= {"lastrowid": cursor.lastrowid} if cursor.rowcount == 1 and cursor.lastrowid else {}
    return counts


def _process(process: Any) -> dict[str, Any]:
    """Its command line is left out, since that is where a password would be."""
    streams = {"stderr": process.stderr, "stdout": process.stdout}
    return {"returncode": process.returncode} | {
        name: output.decode(errors="replace") if isinstance(output, bytes) else output
        for name, output in streams.items()
        if output is not None
    }


def _http_response(response: Any) -> dict[str, Any]:
    """A response of a client that the reply rules do not know. Its body is shown only if it has been read."""
    body = getattr(response, "_body", None)
    text = "<not read>" if body is None else body.decode(errors="replace")
    return {"status": response.status, "reason": response.reason, "body": text}


def _protobuf_message(message: Any) -> dict[str, Any]:
    def content(value: Any) -> Any:
        is_repeated = hasattr(value, "append") and not isinstance(value, Mapping)
        return list(value) if is_repeated else value

    return {field.name: content(value) for field, value in message.ListFields()}


def _xml_element(element: Any) -> dict[str, Any]:
    parts = {"attrib": dict(element.attrib), "text": (element.text or "").strip(), "children": list(element)}
    return {"tag": element.tag} | {name: part for name, part in parts.items() if part}


def _png(image: Any) -> bytes:
    file = io.BytesIO()
    (image if image.mode in ("1", "L", "P", "RGB", "RGBA") else image.convert("RGB")).save(file, "PNG")
    return file.getvalue()


def _tool_message(message: Any) -> Any:
    """Its artifact is for the application, and not for the model."""
    return {"isError": True, "message": message.content} if message.status == "error" else message.content


def _command(command: Any) -> dict[str, Any]:
    """The model reads only the tool's message. The rest of the update is the graph's own state."""
    messages = command.update.get("messages") if isinstance(command.update, Mapping) else command.update
    last = messages[-1] if isinstance(messages, list) and messages else None
    said = last if isinstance(last, dict) else getattr(last, "__dict__", {})
    if "tool_call_id" not in said:
        return {"message": "Done."}
    return ({"isError": True} if said.get("status") == "error" else {}) | {"message": said["content"]}


def _tool_return(returned: Any) -> Any:
    """Its metadata is for the application, and not for the model."""
    return {"value": returned.return_value, "content": returned.content} if returned.content else returned.return_value


_BY_ATTRIBUTES: dict[tuple[str, ...], Reader] = {
    ("fetchone",): _changed_rows,
    ("__fspath__",): os.fspath,
    ("ListFields",): _protobuf_message,
    ("tag", "itertext"): _xml_element,
}
# Classes go by (package, name), so that no library has to be installed or imported.
_BY_CLASS: dict[tuple[str, str], Reader] = {
    ("subprocess", "CompletedProcess"): _process,
    ("sqlalchemy", "Row"): lambda row: named_values(row._fields, row),
    ("sqlalchemy", "RowMapping"): lambda row: named_values(row.keys(), row.values()),
    ("slack_sdk", "SlackResponse"): lambda response: response.data,
    ("slack_sdk", "AsyncSlackResponse"): lambda response: response.data,
    ("elastic_transport", "ApiResponse"): lambda response: response.body,
    ("os", "stat_result"): lambda stat: {name: getattr(stat, name) for name in dir(stat) if name.startswith("st_")},
    ("aiohttp", "ClientResponse"): _http_response,
    ("urllib3", "BaseHTTPResponse"): _http_response,
    ("http", "HTTPResponse"): _http_response,
    ("PIL", "Image"): _png,
    ("mcp", "Image"): lambda image: image.data or Path(image.path).read_bytes(),
    ("fastmcp", "Image"): lambda image: image.data or Path(image.path).read_bytes(),
    ("langchain_core", "ToolMessage"): _tool_message,
    ("langgraph", "Command"): _command,
    ("pydantic_ai", "ToolReturn"): _tool_return,
}
