import asyncio
import collections
import itertools
import typing
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from types import MappingProxyType
from typing import Any
from xml.etree import ElementTree

import httpx
import numpy as np
import pandas as pd
import pytest
import requests
from pydantic import BaseModel, RootModel

from tests.support.calling import WRITE, every_way, returning, sync_and_async
from toolsdk import Empty, Error, Found, LowConfidence, ReadOnly, tool

READ = ReadOnly()


class Offer(BaseModel):
    id: int


class Row(typing.TypedDict):
    id: int


class Reply(BaseModel):
    success: bool
    error: str | None = None


@dataclass(slots=True)
class Outcome:
    ok: bool
    error: str


def response(status, body=None):
    return httpx.Response(status, json=body, request=httpx.Request("GET", "http://service.test/offers"))


def by_type(value):
    return type(value).__name__


NOTHINGS = [None, "", " \n", b"", [], {}, (), set(), collections.deque(), {}.keys(), range(0), RootModel[list]([])]
NOTHINGS += [np.array([]), np.empty((1, 0)), pd.DataFrame(columns=["id"]), pd.Series([], dtype=int)]
REPORTS = [
    {"error": "no seats"},
    {"error": {"code": 7, "message": "no seats"}},
    {"ok": False, "error": "no seats"},
    {"success": False, "errors": ["no seats"], "request": 7},
    MappingProxyType({"error": "no seats"}),
    Reply(success=False, error="no seats"),
    Outcome(False, "no seats"),
    "Error: no seats\n",
    "Error: no seats" + " at all" * 5000,
    '{"error": "no seats"}',
]


@sync_and_async
@pytest.mark.parametrize("result", [Found([], partial=True), Error("denied", "no"), LowConfidence(1, 0.5, "weak")])
def test_a_result_passes_through(call, result):
    assert call(returning(result, int), effect=READ).model_copy(update={"recovery": None}) == result


def test_an_authors_empty_keeps_its_scope_or_gets_the_arguments():
    assert tool(lambda day: Empty("none", {"week": 1}))("monday") == Empty("none", {"week": 1})
    assert tool(lambda day: Empty("none"))("monday") == Empty("none", {"day": "monday"})


@sync_and_async
def test_a_returned_response_is_classified(call):
    assert call(returning(response(200, {"id": 1}), httpx.Response), strict=True) == Found({"id": 1})
    assert call(returning(response(200, [])), effect=READ).kind == "empty"
    assert call(returning(response(404)), effect=READ).conclusive is False
    assert call(returning(response(403)), effect=READ).code == "unauthorized"


def test_a_response_of_requests_is_classified():
    reply = requests.Response()
    reply.status_code, reply.url, reply._content = 503, "http://service.test/", b""
    assert tool(returning(reply))().code == "unavailable"


def streams(items, error=None):
    def stream() -> Iterator[int]:
        yield from items()
        if error:
            raise error

    async def astream():
        for item in stream():
            yield item

    return [tool(stream, effect=READ, empty="none")(), asyncio.run(tool(astream, effect=READ, empty="none")())]


def test_a_generator_is_drained():
    assert streams(lambda: [1, 2]) == [Found([1, 2])] * 2
    assert streams(list) == [Empty("none")] * 2
    assert tool(returning(map(str, [1])))() == Found(["1"])


def test_an_endless_generator_is_cut():
    assert [(result.partial, result.value[:2]) for result in streams(itertools.count)] == [(True, [0, 1])] * 2


def test_a_generator_that_fails_keeps_what_it_gave():
    for result in streams(lambda: [1], KeyError("page 2")):
        assert (result.value, result.partial) == ([1], True)
        assert "page 2" in result.note
    assert [result.code for result in streams(list, KeyError())] == ["internal"] * 2


@sync_and_async
@pytest.mark.parametrize("report", REPORTS, ids=by_type)
def test_a_plain_error_report_is_rejected(call, report):
    result = call(returning(report, Offer), effect=READ, strict=True)
    assert (result.code, result.maybe_applied) == ("rejected", False)
    assert "no seats" in result.message
    assert call(returning(report, None)).maybe_applied is True
    assert call(returning(report), effect=WRITE).code == "outcome_unknown"


@sync_and_async
@pytest.mark.parametrize(
    "value",
    [
        *(0, 0.0, False, Decimal(0), np.array(0), [None], [[]]),
        ElementTree.fromstring("<total>7</total>"),
        {"job": 7, "error": "disk full"},
        [{"error": "disk full"}],
        {"error": None},
        {"error": ""},
        {"error": 0.03},
        {"ok": False},
        {"ok": True, "error": "a warning"},
        Reply(success=True),
        "Error: disk full\nRecovered after a retry",
        "Errors: 0",
    ],
    ids=lambda value: repr(value).partition(" at 0x")[0],
)
def test_anything_else_is_found_as_the_same_object(call, value):
    assert call(returning(value), effect=READ, empty="none").value is value


@sync_and_async
@pytest.mark.parametrize("annotation", [list[Offer], Offer | None, Row, dict, float, Found[int] | Empty])
def test_prose_in_place_of_the_declared_result_is_invalid_output(call, annotation):
    result = call(returning("Could not reach the database", annotation), effect=READ)
    assert result.code == "invalid_output"
    assert "Could not reach the database" in result.message


@sync_and_async
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        *((loose, "Sunny") for loose in (..., Any, object, str, str | dict, None, "Nowhere", any, [str], (int, str))),
        ({"temperature": int}, {"temperature": 20}),
        (str, {"id": 1}),
        (str, 3.5),
        (dict, '{"id": 1}'),
        (float, "3.50"),
        (date, "2030-01-02"),
        (Offer, {"id": "7", "extra": 1}),
        (list[int], ("a", "b")),
        (None, [1]),
    ],
)
def test_older_functions_keep_their_answers(call, annotation, value):
    assert call(returning(value, annotation), effect=READ).value is value


@sync_and_async
@pytest.mark.parametrize("nothing", NOTHINGS, ids=by_type)
def test_nothing_is_empty_from_a_read_and_found_from_a_write(call, nothing):
    assert call(returning(nothing, list), effect=READ).conclusive is False
    assert call(returning(nothing), effect=READ, empty="sold out") == Empty("sold out")
    assert call(returning(nothing), effect=WRITE).value is nothing


@every_way
def test_an_emptys_scope_is_the_bound_arguments_with_defaults(call):
    def search(day: date, seats: int = 1): ...

    assert call(search, {"day": "2030-01-02"}).scope == {"day": date(2030, 1, 2), "seats": 1}


@sync_and_async
def test_a_tool_annotated_none_has_done_its_job(call):
    assert call(returning(None, None)) == call(returning(None, "None"), effect=READ) == Found(None)


@sync_and_async
def test_only_the_authors_conclusive_empty_says_that_a_write_did_nothing(call):
    assert call(returning(Empty("no such order")), effect=WRITE).conclusive is True
    assert call(returning(0), effect=WRITE, classify=lambda rows: Empty("no such order")).conclusive is True
    assert call(returning(response(200, [])), effect=WRITE) == Found([])
    for doubt in (Empty("no answer", conclusive=False), LowConfidence(1, 0.5, "weak")):
        assert call(returning(doubt), effect=WRITE).code == "outcome_unknown"


@sync_and_async
@pytest.mark.parametrize(
    ("annotation", "right", "wrong"),
    [
        (int, 1, "1"),
        (float, 1, [1]),
        (Offer, Offer(id=1), {"id": 1}),
        (list[Offer] | None, [Offer(id=1)], [Offer(id=1), 1]),
        (Row, {"id": 1, "extra": 2}, {"id": "x"}),
        (Iterable[int], (1,), ["x"]),
        (pd.DataFrame, pd.DataFrame([1]), [1]),
        (Found[int] | Empty, Found(1), Found("x")),
    ],
    ids=by_type,
)
def test_strict_checks_the_value_and_never_converts_it(call, annotation, right, wrong):
    assert call(returning(right, annotation), strict=True).value is (right.value if isinstance(right, Found) else right)
    assert call(returning(wrong, annotation), strict=True).code == "invalid_output"
    assert "declares" in call(returning(wrong, annotation), strict=True, effect=WRITE).note


def test_strict_checks_what_the_tool_returned_not_what_classify_made_of_it():
    assert tool(returning("7", str), strict=True, classify=lambda raw: Found(int(raw)))() == Found(7)
