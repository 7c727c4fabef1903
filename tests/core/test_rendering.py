import collections
import dataclasses
import enum
import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field, TypeAdapter, field_serializer
from pydantic_core import to_json

from tests.support.calling import WRITE, open_run, returning, shown, sync_and_async
from toolsdk import Empty, Error, Found, LowConfidence, ReadOnly, tool
from toolsdk._data.plain import compact
from toolsdk._results import fit

Colour = enum.Enum("Colour", {"RED": "red"})
Point = collections.namedtuple("Point", "x y")
ROWS = [{"id": f"OFFER-{number:05}", "price": number, "terms": "no refund"} for number in range(2000)]


@dataclasses.dataclass
class Seat:
    row: int


class User(BaseModel):
    name: str
    hash: str = Field("h", exclude=True)


class Bare:
    def __init__(self):
        self.id, self._private = 1, 2


class Slotted:
    __slots__ = ("id",)

    def __init__(self):
        self.id = 1


class Unprintable:
    def __repr__(self):
        raise RuntimeError


class Unwalkable(dict):
    def items(self):
        raise RuntimeError


class Undumpable(BaseModel):
    id: int

    @field_serializer("id")
    def _fail(self, value):
        raise RuntimeError


def nested(levels, width=1):
    value = [1]
    for _ in range(levels):
        value = [value] * width
    return value


def cycle():
    value = {"id": 1}
    value["self"] = value["again"] = value
    return value


def within(limit, value):
    result = open_run(tool(returning(value)), max_chars=limit).call("answer")
    assert len(result.render()) <= limit
    assert result.kind != "found" or json.loads(result.model_dump_json()) == shown(result)
    return result


@pytest.mark.parametrize("result", [Found(""), Empty("", {}), Error("internal", ""), LowConfidence(None, 0, "")])
def test_one_compact_object_with_kind_first(result):
    assert str(result) == f"{result}" == result.render() == json.dumps(shown(result), separators=(",", ":"))
    assert result.render().startswith(f'{{"kind":"{result.kind}",')


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Decimal("1.10"), "1.10"),
        ([float("nan"), float("inf"), -float("inf"), Decimal("NaN")], ["NaN", "Infinity", "-Infinity", "NaN"]),
        ([b"text", b"\xff\x00"], ["text", "base64:/wA="]),
        ([date(2030, 1, 2), time(3, 4), timedelta(days=1)], ["2030-01-02", "03:04:00", "P1D"]),
        (datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00Z"),
        ([{"b", "a"}, frozenset([1]), (1, 2), collections.deque([1])], [["a", "b"], [1], [1, 2], [1]]),
        ([{"b": 1, "a": 2}.keys(), collections.UserList([1]), MappingProxyType({"a": 1})], [["b", "a"], [1], {"a": 1}]),
        ([UUID(int=0), PurePosixPath("/a"), Colour.RED], [str(UUID(int=0)), "/a", "red"]),
        ([Point(1, 2), Seat(3), User(name="n")], [{"x": 1, "y": 2}, {"row": 3}, {"name": "n"}]),
        ([Bare(), Slotted(), SimpleNamespace(id=1), Undumpable(id=1)], [{"id": 1}] * 4),
        ({1: "a", "1": "b", None: "c", (1, 2): "d"}, {"1": "a", "1'": "b", "null": "c", "[1, 2]": "d"}),
        (2**80, 2**80),
        ("नमस्ते \x00\n\ud800", "नमस्ते \x00\n?"),
        (ValueError("bad"), "ValueError('bad')"),
        (cycle(), {"id": 1, "self": "<cycle>", "again": "<cycle>"}),
        (nested(1, width=2), [[1], [1]]),
        ([np.int64(1), np.bool_(True), np.float32("nan"), np.longdouble(1.5), np.array(0)], [1, True, "NaN", 1.5, 0]),
        ([np.eye(2), np.datetime64("2030-01-02")], [[[1, 0], [0, 1]], "2030-01-02"]),
        (pd.DataFrame({"a": [1], "b": [pd.NaT], "c": [np.nan]}), [{"a": 1, "b": None, "c": "NaN"}]),
        (pd.DataFrame({"city": ["X", "X"], "n": [1, 2]}).groupby("city").sum(), [{"city": "X", "n": 3}]),
        (pd.DataFrame({"n": [5]}, index=pd.RangeIndex(1001, 1002, name="id")), [{"id": 1001, "n": 5}]),
        (pd.DataFrame([[1, 2]], columns=["id", "id"]), [{"id": 1, "id'": 2}]),
        (pd.Series([1, 2], index=["a", "a"]), {"a": 1, "a'": 2}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_payloads_read_as_expected(value, expected):
    assert shown(Found(value))["value"] == expected
    assert shown(Empty("none", {"it": value}))["scope"] == {"it": expected}
    assert shown(LowConfidence(value, 0.5, "weak"))["guess"] == expected


@pytest.mark.parametrize(
    "build",
    [Unprintable, lambda: Unwalkable(a=1), lambda: nested(5000), lambda: 10**5000, lambda: int, lambda: len, object],
)
@pytest.mark.parametrize("effect", [ReadOnly(), WRITE], ids=["read", "write"])
@sync_and_async
def test_awkward_values_are_found_and_render(call, effect, build):
    value = build()
    result = call(returning(value), effect=effect)
    assert result.value is value
    assert shown(result) == json.loads(result.model_dump_json())


def test_rendering_does_not_use_up_an_iterator():
    result = Found({"rows": iter([1, 2])})
    result.render()
    assert list(result.value["rows"]) == [1, 2]


def test_database_rows_keep_their_column_names():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        assert shown(Found(database.execute("select 1 id, 2 id").fetchall()))["value"] == [{"id": 1, "id'": 2}]


def test_what_qualifies_an_answer_is_shown():
    assert shown(Found(1)) == {"kind": "found", "value": 1}
    assert shown(Found(1, partial=True, note="page 1")).items() >= {"partial": True, "note": "page 1"}.items()
    assert "did not run again" in Found(1, replayed=True).render()
    assert "there may still be some" in Empty("none", {}, conclusive=False).render()
    assert shown(tool(returning(Error("denied", "no")))())["advice"].endswith("work around it.")


def test_every_way_that_pydantic_dumps_an_answer_keeps_to_its_view():
    class Message(BaseModel):
        content: Any

    result = tool(returning(ROWS), view=["id"])()
    dumps = [result.model_dump_json(), to_json(result), TypeAdapter(Any).dump_json(result, by_alias=True)]
    assert [json.loads(dump) for dump in dumps] == [shown(result)] * 3
    assert result.model_dump(mode="json") == Message(content=result).model_dump(mode="json")["content"] == shown(result)


@pytest.mark.parametrize("limit", [300, 1000, 16_000])
@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (list, list),
        (json.dumps, json.loads),
        (pd.DataFrame, list),
        (lambda rows: {"data": {"rows": rows}, "next": "p2"}, lambda value: value["data"]["rows"]),
        (lambda rows: {row["id"]: row for row in rows}, lambda value: list(value.values())),
    ],
    ids=["list", "json text", "table", "envelope", "keyed"],
)
def test_a_long_value_loses_whole_items_and_says_how_many(limit, pack, unpack):
    value = pack(ROWS)
    result = within(limit, value)
    kept = unpack(shown(result)["value"])
    assert kept
    assert kept == ROWS[: len(kept)]
    assert f"{2000 - len(kept)} of 2000" in shown(result)["cut"]
    assert shown(result)["partial"] is True
    assert result.value is value


def test_the_default_limit_holds_outside_a_run():
    assert 15_000 < len(Found(ROWS).render()) <= 16_000


def test_a_value_that_just_fits_is_whole():
    size = len(Found(ROWS[:20]).render())
    assert "cut" not in shown(within(size, ROWS[:20]))
    assert "cut" in shown(within(size - 1, ROWS[:20]))


@pytest.mark.parametrize("large_fields", [1, 3, 12])
def test_a_record_keeps_its_identifier_when_its_text_gives_way(large_fields):
    record = {f"text{number}": "word " * 1000 for number in range(large_fields)} | {"id": "ORDER-1"}
    value = shown(within(1000, record))["value"]
    assert value["id"] == "ORDER-1"
    assert value["text0"].count("word … [") == value["text0"].count(" characters cut] … word") == 1


def test_long_text_is_cut_between_words_and_says_so():
    identifiers = [row["id"] for row in ROWS]
    rendering = shown(within(500, " ".join(identifiers)))
    start, missing, end = re.fullmatch(r"(.+) … \[(\d+) characters cut\] … (.+)", rendering["value"]).groups()
    assert start.split() == identifiers[: len(start.split())] and end.split() == identifiers[-len(end.split()) :]
    assert len(start) + int(missing) + len(end) == len(" ".join(identifiers))
    assert f"{missing} of {len(' '.join(identifiers))} characters left out" in rendering["cut"]


@pytest.mark.parametrize(
    "result",
    [Error("rejected", "no " * 9000), Empty("no " * 9000, {"ids": ROWS}), LowConfidence(ROWS, 0.1, "weak")],
    ids=lambda result: result.kind,
)
def test_the_other_results_are_cut_too(result):
    rendering = shown(within(700, result))
    assert rendering["kind"] == result.kind
    assert "left out" in rendering["cut"]


def test_a_limit_too_small_for_the_frame_still_gives_json():
    assert shown(open_run(tool(returning(ROWS)), max_chars=1).call("answer"))["value"] == []


@pytest.mark.parametrize("value", ["\x07" * 150, "A" * 190, 10**3000], ids=["escaped", "one token", "number"])
def test_a_single_value_that_is_too_long_says_that_it_was_cut(value):
    assert " characters cut] …" in shown(within(200, value))["value"]


def test_long_advice_gives_way_too():
    run = open_run(tool(lambda q: Error("rejected", "no " * 300), name="search", effect=ReadOnly()), max_chars=600)
    results = [run.call("search", {"q": f"{number} " * 100}) for number in range(4)]
    assert [shown(result)["advice"][:18] for result in results[2:]] == ["This keeps failing", "Stop trying this, "]
    assert max(len(result.render()) for result in results) <= 600


@pytest.mark.parametrize(
    "wrap",
    [lambda inner: {"k": inner}, lambda inner: [inner, 1], lambda inner: {"k": [inner], "n": 1}],
    ids=["dicts", "lists", "both"],
)
def test_nesting_does_not_multiply_the_work_of_cutting(monkeypatch, wrap):
    def characters_encoded(levels):
        value, lengths = "a b " * 100_000, []
        for _ in range(levels):
            value = wrap(value)
        monkeypatch.setattr(fit, "compact", lambda data: lengths.append(len(text := compact(data))) or text)
        assert "characters left out" in shown(Found(value))["cut"]
        return sum(lengths)

    assert characters_encoded(45) < 2 * characters_encoded(1)
