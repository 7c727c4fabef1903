"""Finish the work that a returned value has put off, while the call's timeout and its claim still cover it."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Iterator
from contextlib import closing, nullcontext, suppress
from functools import lru_cache
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Literal

from toolsdk._classify.returns import BUILT_IN, Drained
from toolsdk._data.objects import is_lazy_query, opened
from toolsdk._data.walk import named_values

MAX_ITEMS = 10_000
MAX_ITEMS_TO_UNDO = 100_000  # An undo needs all that the write gave.
MAX_QUERY_ROWS = 1_000  # These are fetched only for the model, and each page may be a request.


def finished(value: Any, limit: int) -> Any:
    """Streams and queries become `Drained`, also as the fields of a dict. Any other value is given back."""
    kind = type(value)
    if kind is dict:
        return value if BUILT_IN.issuperset(map(type, value.values())) else _finish_fields(value, limit)
    if kind is list and value and type(value[0]) not in BUILT_IN and hasattr(type(value[0]), "_sa_class_manager"):
        for row in value[:MAX_QUERY_ROWS]:
            _reload(row)
    return value if kind in BUILT_IN else _finish(value, limit)


def _finish(value: Any, limit: int) -> Any:
    kind: type = type(value)
    match _laziness(kind):
        case "row":
            _reload(value)
        case "query" if hasattr(kind, "_couldGrow"):
            return _first_page(value)
        case "query":
            return _drain(_rows_of(value), MAX_QUERY_ROWS, query=value)
        case "stream" if opened(value) is not value:  # It holds its data, and iterating asks for further pages.
            pass
        case "stream" if isinstance(value, Iterator):
            return _drain(value, limit)
        case "stream" if not isinstance(value, AsyncIterable):
            return _drain(iter(value.fetchone, None), limit)
    return value


def _finish_fields(fields: dict[Any, Any], limit: int) -> Any:
    """For `{"orders": Order.objects.all()}`. The caller gets its own dict back, unless a stream in it is now spent."""
    drained = {key: part for key, value in fields.items() if type(part := _finish(value, limit)) is Drained}
    if not drained:
        return fields
    if failed := next((part for part in drained.values() if part.error is not None), None):
        return Drained([], error=failed.error)
    cut = " ".join(f"{key}: {part.cut}" for key, part in drained.items() if part.cut)
    query = fields if all(part.query is not None for part in drained.values()) else None
    return Drained(fields | {key: part.items for key, part in drained.items()}, cut, query=query)


def _rows_of(query: Any) -> Iterator[Any]:
    """It is a generator, so that a query which fails as it starts does so where failures are caught."""
    if isinstance(query, Iterable):
        yield from query
    elif hasattr(type(query), "collect"):  # Polars.
        yield from query.head(MAX_QUERY_ROWS + 1).collect().to_dicts()
    else:  # DuckDB.
        yield from (named_values(query.columns, row) for row in query.limit(MAX_QUERY_ROWS + 1).fetchall())


def _cut_note(items: list[Any]) -> str:
    return f"Only the first {len(items)} items were read."


def is_async_stream(value: Any) -> bool:
    kind: type = type(value)
    return _laziness(kind) is not None and isinstance(value, AsyncIterable) and opened(value) is value


async def adrain(stream: Any, limit: int) -> Drained:
    items: list[Any] = []
    kind: type = type(stream)
    limit, query = (MAX_QUERY_ROWS, stream) if _laziness(kind) == "query" else (limit, None)
    try:
        async for item in stream:
            if len(items) == limit:
                if isinstance(stream, AsyncGeneratorType):
                    await stream.aclose()
                return Drained(items, cut=_cut_note(items), query=query)
            items.append(item)
    except Exception as error:
        return Drained(items, error=error, query=query)
    return Drained(items, query=query)


@lru_cache(maxsize=512)
def _laziness(kind: type) -> Literal["row", "query", "stream"] | None:
    if hasattr(kind, "_sa_class_manager"):
        return "row"
    if hasattr(kind, "read"):  # A file stays open for its caller.
        return None
    if any(hasattr(kind, name) for name in ("__next__", "__anext__", "fetchone")):
        return "stream"
    return "query" if is_lazy_query(kind) else None


def _drain(stream: Iterable[Any], limit: int, query: Any = None) -> Drained:
    items: list[Any] = []
    try:
        for item in stream:
            if len(items) == limit:
                if isinstance(stream, GeneratorType):
                    stream.close()
                return Drained(items, cut=_cut_note(items), query=query)
            items.append(item)
    except Exception as error:
        return Drained(items, error=error, query=query)
    return Drained(items, query=query)


def _first_page(listing: Any) -> Drained:
    """PyGithub's listings ask for a page at a time, and each request counts against a small allowance."""
    items: list[Any] = []
    try:
        known = listing._PaginatedListBase__elements
        items += known or (listing._grow() if listing._couldGrow() else [])
    except Exception as error:
        return Drained(items, error=error, query=listing)
    return Drained(items, cut=_cut_note(items) if listing._couldGrow() else "", query=listing)


def _reload(row: Any) -> None:
    """A commit makes SQLAlchemy forget a row's columns. They are loaded again if the row's session is still open."""
    with suppress(Exception):  # The write has happened, and the row's key is still there to show.
        state = row._sa_instance_state
        columns = [name for name in state.mapper.column_attrs.keys() if name in state.expired_attributes]  # noqa: SIM118
        if columns and state.persistent and state.async_session is None:
            session = state.session
            # The session must not be left in a transaction that its owner did not begin.
            with session.no_autoflush, nullcontext() if session.in_transaction() else closing(session.begin()):
                session.refresh(row, columns)
