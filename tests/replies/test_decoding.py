"""How a body and its headers arrive must not change the result, and nothing that arrives may raise."""

import gzip
import io
import json
import time
from email.utils import formatdate

import httpx
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.replies.labelled import response_of, rows, text_of
from toolsdk import Error, Found
from toolsdk._replies import classify, is_response, sniff
from toolsdk._replies.decode import MAX_BYTES
from toolsdk._results.variants import marks

ROWS = rows("sample") + rows("further") + rows("later")
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row["id"])


def from_requests(row):
    response = requests.Response()
    response.status_code, response.raw = row["status"], io.BytesIO(text_of(row).encode())
    response.headers.update(row["headers"])
    response.request = requests.Request(row["method"], row["url"]).prepare()
    return response


@each_row
def test_the_wrapping_makes_no_difference(row):
    text, headers = text_of(row), row["headers"]
    untyped = {name: value for name, value in headers.items() if name != "content-type"}
    variants = [
        response_of(row, headers=untyped),
        response_of(row, headers={name.upper(): value for name, value in headers.items()}),
        response_of(row, content=gzip.compress(text.encode()), headers=headers | {"content-encoding": "gzip"}),
    ]
    for media in ("text/html", "text/plain; charset=nonsense", "application/json", "application/octet-stream"):
        variants.append(response_of(row, headers=untyped | {"content-type": media}))
    variants.append(response_of(row, content=text.encode("utf-8-sig")))
    for encoding in ("utf-16", "utf-32"):
        declared = untyped | {"content-type": f"text/plain; charset={encoding}"}
        variants.append(response_of(row, content=text.encode(encoding), headers=declared))
    if "json" in row:  # JSON shows its own encoding.
        variants.append(response_of(row, content=text.encode("utf-16-be"), headers=untyped))
    expected = classify(response_of(row))
    assert [classify(variant) for variant in variants] == [expected] * len(variants)


@each_row
def test_the_library_makes_no_difference(row):
    response = from_requests(row)
    assert response.content is not None
    result, expected = classify(response), classify(response_of(row))
    assert is_response(response) and (result.kind, marks(result).origin) == (expected.kind, marks(expected).origin)


def test_httpx2_is_read_too():
    response = response_of(ROWS[0], library=pytest.importorskip("httpx2"))
    assert is_response(response) and classify(response) == classify(response_of(ROWS[0]))


@pytest.mark.parametrize("value", [None, {}, "text", httpx.Response, type("Response", (), {"status_code": 200})()])
def test_other_values_are_not_responses(value):
    assert not is_response(value)
    assert classify(value).code == "invalid_output"


@pytest.mark.parametrize(
    ("word", "encoding", "declared"),
    [
        ("Zürich", "latin-1", "iso-8859-1"),
        ("東京", "iso-2022-jp", "iso-2022-jp"),
        ("图", "gbk", "gbk"),
        ("東京", "shift_jis", "Shift_JIS"),
    ],
)
def test_a_declared_charset_is_believed(word, encoding, declared):
    headers = {"content-type": f"application/json; charset={declared}"}
    assert classify(httpx.Response(200, content=f'["{word}"]'.encode(encoding), headers=headers)).value == [word]
    assert classify(httpx.Response(200, content=word.encode(encoding), headers=headers)).value == word


@pytest.mark.parametrize("media", ["application/json", "application/json; charset=utf-8"])
def test_one_bad_byte_does_not_garble_the_rest(media):
    content = '{"city":"Zürich","note":"caf'.encode() + b'\xc3"}'
    result = classify(httpx.Response(200, content=content, headers={"content-type": media}))
    assert result.value == {"city": "Zürich", "note": "caf\ufffd"}


def test_deep_xml_is_read_without_recursion():
    text = "<a>" * 5000 + "</a>" * 5000
    assert classify(httpx.Response(200, content=text)) == Found(text)
    assert classify(httpx.Response(500, content=text)).code == "unavailable"


@pytest.mark.parametrize(
    "whole", ['{"rows": [{"a": -1.5e+3, "b": "é\\u00e9\\n", "c": [true, false, null]}]}', '[1.5, "a", true, -2]']
)
def test_json_cut_anywhere_is_an_error(whole):
    data = whole.encode()
    for end in range(1, len(data)):
        for result in (classify(httpx.Response(200, content=data[:end])), sniff(data[:end])):
            assert isinstance(result, Error) and result.code == "invalid_output", data[:end]


def test_json_lines():
    assert classify(httpx.Response(200, content='{"a": 1}\n{"a": 2}\n')).value == [{"a": 1}, {"a": 2}]
    assert classify(httpx.Response(200, content='{"a": 1}\n{"a"')).code == "invalid_output"


def test_cut_xml_is_an_error():
    assert classify(httpx.Response(200, content='<?xml version="1.0"?><rows><row>')).code == "invalid_output"


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"items": [], "padding": "x" * MAX_BYTES}),
        "[" * 200_000 + "]" * 200_000,
        '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><a><error>&y;</error></a>',
    ],
    ids=["large", "deep", "entities"],
)
def test_a_body_beyond_the_limits_is_not_parsed_and_says_so(text):
    result = classify(httpx.Response(200, content=text))
    assert isinstance(result, Found) and result.value == text and "not parsed" in result.note
    assert classify(httpx.Response(500, content=text)).code == "unavailable"


def test_brackets_in_strings_are_no_depth():
    body = ["[" * 500, '"{' * 500]
    assert classify(httpx.Response(200, json=body)) == Found(body)


def test_a_stream_is_left_unread():
    pulled = []
    response = httpx.Response(200, content=(pulled.append(1) or b"[]" for _ in range(1)))
    result = classify(response)
    assert isinstance(result, Found) and "not read" in result.note and not pulled
    response.read()
    assert classify(response).conclusive


@pytest.mark.parametrize("status", [200, 404, 503])
def test_a_stream_of_requests_is_left_unread_and_the_result_says_so(status):
    response = from_requests({"status": status, "json": [], "headers": {}, "method": "GET", "url": "https://a.example"})
    assert "not read" in classify(response).render() and response.raw.tell() == 0


def wait(headers, body=None):
    return classify(httpx.Response(429, headers=headers, json=body)).retry_after


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        ("0", 0),
        (" 0.25 ", 0.25),
        ("1e3", 1000),
        ("5, 30", 30),
        ("1m30s", 90),
        ("2 minutes", 120),
        ("Tue, 03 Mar 2026 10:02:00 GMT", 120),
        ("Tuesday, 03-Mar-26 10:02:00 GMT", 120),
        ("Tue Mar  3 10:02:00 2026", 120),
        ("2026-03-03T11:02:00+01:00", 120),
        ("Tue, 03 Mar 2026 10:01:00 GMT, Tue, 03 Mar 2026 10:02:00 GMT", 120),
        ("Tue, 03 Mar 2020 10:02:00 GMT", 0),
        ("9" * 5000, 1e12),
        ("1e999", 1e12),
        *((garbage, None) for garbage in ("-5", "", "soon", "nan", "inf", ",", "Tue, 99 Mar 99999999999 10:02:00 GMT")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after(value, seconds):
    assert wait({"retry-after": value, "date": "Tue, 03 Mar 2026 10:00:00 GMT"}) == seconds


def test_a_date_with_no_date_header_goes_by_our_clock():
    assert wait({"retry-after": formatdate(time.time() + 86_400, usegmt=True)}) == pytest.approx(86_400, rel=0.01)


def test_other_ways_to_ask_for_a_wait():
    date = {"date": formatdate(1_800_000_000, usegmt=True)}
    assert wait({"retry-after-ms": "1500", "retry-after": "1"}) == 1.5
    assert wait(date | {"x-ratelimit-reset": "1800000060"}) == 60
    assert wait(date | {"x-ratelimit-reset": "1800000060000"}) == 60
    assert wait({"ratelimit": '"day";r=0;t=45'}) == 45
    assert wait({}, {"parameters": {"retry_after": 7}}) == 7
    assert wait({}, {"error": {"details": [{"retryDelay": "12s"}]}}) == 12


KEYS = "error errors data status code message ok total next page items id meta links entry issue resourceType type"
VALUES = ["", "error", "Bundle", "searchset", "0", "²", "\ud800", "next"]
bodies = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(VALUES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(bodies.map(json.dumps) | st.binary(), st.sampled_from([200, 202, 404, 429]), st.sampled_from(["GET", "POST"]))
def test_any_body_is_decided_by_a_rule(content, status, method):
    result = classify(httpx.Response(status, content=content, request=httpx.Request(method, "https://a.example")))
    assert marks(result).origin.status == status
