"""One walk over any Python value. `plain`, `freeze` and `digest` differ only in how they write its parts."""

from __future__ import annotations

import dataclasses
import json
from collections import UserList, deque
from collections.abc import Iterable, Mapping, MappingView, Set
from enum import Enum
from typing import Any

from pydantic import BaseModel

from toolsdk._data.depth import WALK_DEPTH
from toolsdk._data.secrets import scrub

# A value that shares its parts can be small in memory and endless written out.
_MAX_NODES = 3_000_000
_LARGEST_INT = 10**4000  # Python refuses to print much longer ones.
# A dict with one of these may be an image, to be `opened`.
_MEDIA_KEYS = frozenset({"type", "media_type", "blob"})
TABLE_LIBRARIES = ("numpy", "pandas", "array", "polars", "pyarrow")
_NUMPY_READ_AS = {"m": str, "M": str, "f": float}  # The keys are kinds of dtype.


class Walk:
    """Turns a value into JSON data and never raises. `faithful` is false if a part could only be described."""

    keeps_ints = True
    masks_text = False

    def __init__(self, secrets: tuple[str, ...] = ()) -> None:
        self.secrets = secrets
        self.faithful = True
        self.is_cut = False
        self.met_secret = False
        self.secret_objects: list[Any] = []
        self._open: list[int] = []
        self._nodes = 0

    def walk(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return self.text(value) if self.secrets or self.masks_text else value
        if value is None or kind is bool:
            return value
        if kind is float or (kind is int and abs(value) < _LARGEST_INT):
            return value if kind is int and self.keeps_ints else self.leaf(value)
        if id(value) in self._open:
            return self.describe("<cycle>")
        if len(self._open) >= WALK_DEPTH or self._nodes > _MAX_NODES:
            self.is_cut = True
            return self.describe("<left out: too deep or too large>")
        self._open.append(id(value))
        try:
            # These two are by far the most common, so they skip the slower checks.
            if kind is list:
                self._nodes += len(value)
                return list(map(self.walk, value))
            if kind is dict and _MEDIA_KEYS.isdisjoint(value):
                self._nodes += len(value)
                return self.mapping(value.items())
            return self._compound(value)
        except Exception:  # Any method of a tool's object may raise.
            return self.describe(f"<unreadable {kind.__name__}>")
        finally:
            self._open.pop()

    __call__ = walk  # The walk itself recurses through the method, which Python calls faster.

    def leaf(self, value: Any) -> Any:
        raise NotImplementedError

    def mapping(self, pairs: Iterable[tuple[Any, Any]]) -> Any:
        data: dict[str, Any] = {}
        for key, value in pairs:
            name = key if type(key) is str and not self.secrets else self.walk(key)
            if type(name) is not str:
                name = json.dumps(name)
            while name in data:  # 1 and "1" are two keys in Python and would be one in JSON.
                name += "'"
            data[name] = self.walk(value)
        return data

    def collection(self, items: list[Any], source: Any) -> Any:
        """`items` are already walked; `source` is the tuple or set that held them."""
        is_unordered = isinstance(source, Set) and not hasattr(source, "mapping")
        return sorted(items, key=repr) if is_unordered else items

    def opened(self, value: Any) -> Any:
        """What is walked in this value's place."""
        return value

    def fields(self, record: Any) -> Any:
        """What a pydantic model or a dataclass holds."""
        if not isinstance(record, BaseModel):
            return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        try:
            return record.model_dump(warnings=False)
        except Exception:  # A cycle, or a serialiser that raises.
            return dict(record)

    def describe(self, description: Any) -> Any:
        self.faithful = False
        return description

    def text(self, text: str) -> str:
        scrubbed = scrub(text, self.secrets)
        self.met_secret |= scrubbed != text
        return scrubbed

    def _compound(self, value: Any) -> Any:
        if (data := self.opened(value)) is not value:
            return self.walk(data)
        if isinstance(value, (dict, Mapping)):
            self._nodes += len(value)
            return self.mapping(value.items())
        if hasattr(type(value), "_asdict"):  # A named tuple, or a row of SQLAlchemy.
            return self.walk(value._asdict())
        if isinstance(value, list | tuple | deque | UserList | Set | MappingView):
            self._nodes += len(value)
            return self.collection(list(map(self.walk, value)), value)  # type: ignore[arg-type]
        if isinstance(value, Enum):
            return self.walk(value.value)
        if is_record(value):
            return self.walk(self.fields(value))
        if isinstance(value, str):
            return self.walk(str.__str__(value)[:])
        if isinstance(value, int):
            return self.leaf(int(value)) if abs(value) < _LARGEST_INT else hex(value)
        table = from_table(value)
        return self.leaf(value) if table is value else self.walk(table)


def is_record(value: Any) -> bool:
    """Whether this is an instance of a pydantic model or of a dataclass."""
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_dataclass or isinstance(value, BaseModel)


def from_table(value: Any) -> Any:
    """Arrays, data frames and database rows as built-in values, without importing their libraries."""
    library = type(value).__module__.partition(".")[0]
    if library == "pandas" and (data := _from_pandas(value)) is not value:
        return data
    if library == "numpy" and value.dtype.kind in _NUMPY_READ_AS:
        return value.astype(_NUMPY_READ_AS[value.dtype.kind]).tolist()
    if library == "sqlite3" and hasattr(value, "keys"):
        return named_values(value.keys(), value)
    if library in TABLE_LIBRARIES:
        for method in ("tolist", "to_dicts", "to_pylist", "to_list"):
            if hasattr(value, method):
                return getattr(value, method)()
    return value


def _from_pandas(value: Any) -> Any:
    if hasattr(value, "columns"):
        labelled = any(value.index.names) or value.index.dtype != int
        table = value.reset_index(allow_duplicates=True) if labelled else value
        columns = list(table.columns)
        return [named_values(columns, row) for row in table.itertuples(index=False, name=None)]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return named_values(value.index, value.tolist()) if hasattr(value, "to_dict") else value


def named_values(names: Iterable[Any], values: Iterable[Any]) -> dict[Any, Any]:
    """A join can give two columns one name, and neither may be lost."""
    record: dict[Any, Any] = {}
    for name, value in zip(names, values, strict=True):
        while name in record:
            name = f"{name}'"
        record[name] = value
    return record
