import asyncio
import json
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from tests.support.calling import WRITE, open_run, returning, shown, taking
from toolsdk import Empty, Error, Found, Irreversible, LowConfidence, ReadOnly, Scored, sniff, tool


class Box(BaseModel):
    item: Any = None
    inner: "Box | None" = None


def typed(
    a: Any = None,
    b: list[Box] | None = None,
    c: Decimal = Decimal(0),
    d: date | Literal["today"] = "today",
    e: str = "",
    f: float = 0,
    g: SecretStr | None = None,
):
    return [each for each in (a, b, c, e, f, g) if each]


def loose(**given):
    return given


SCHEMA = {"properties": {"a": {"type": "array", "uniqueItems": True}, "c": {"multipleOf": 0.01}, "e": {"enum": ["x"]}}}
TOOLS = [
    tool(typed, name="read", effect=ReadOnly(), relax=["e"]),
    tool(typed, name="write", effect=WRITE),
    tool(typed, name="keyed", effect=Irreversible(key="a")),
    tool(loose, name="open", effect=Irreversible()),
    tool(loose, name="schema", parameters=SCHEMA),
]

awkward = ["null", "[]", "{}", "$", "#", "NaN", "1e999999999", "\x00", "\ud800", "Error: x", "token=abc", "2030-01-02"]
texts = st.text(st.characters(), max_size=12) | st.sampled_from(awkward)
keys = texts | st.sampled_from(["item", "inner", "error", "ok", "score", "kind", "password"])
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.just(10**400) | texts
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=8,
)
named = st.dictionaries(st.sampled_from("aaabcdefg"), json_values, max_size=2)
arguments = named | named.map(json.dumps) | st.dictionaries(keys, json_values, max_size=2) | json_values | st.binary()

hashables = st.one_of(
    scalars, st.binary(max_size=5), st.decimals(), st.datetimes(), st.timedeltas(), st.uuids(), st.complex_numbers()
)
python_values = st.recursive(
    hashables | st.builds(object) | texts.map(lambda text: text * 150) | texts.map(SecretStr),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.tuples(inner, inner),
        inner.map(lambda item: [item] * 12),
        inner.map(lambda item: {f"key{number}": item for number in range(12)}),
        st.dictionaries(keys | st.integers() | st.dates() | st.none(), inner, max_size=4),
        st.frozensets(scalars, max_size=3),
        st.builds(Box, item=inner),
        st.builds(SimpleNamespace, item=inner),
        json_values.map(json.dumps),
    ),
    max_leaves=5,
)
returns = st.one_of(
    python_values,
    st.builds(Found, python_values, note=texts),
    st.builds(Empty, texts, st.dictionaries(keys, python_values, max_size=2)),
    st.builds(Error, st.just("rejected"), texts.map(lambda text: text * 150)),
    st.builds(LowConfidence, python_values, st.floats(0, 1), texts),
)


@pytest.mark.parametrize("name", [each.__name__ for each in TOOLS])
@settings(max_examples=60)
@given(sent=arguments, call_id=st.none() | texts, approves=st.sampled_from([True, None]))
def test_nothing_that_a_model_sends_raises(name, sent, call_id, approves):
    run = open_run(*TOOLS, approve=lambda item: approves)
    for result in (run.call(name, sent, call_id=call_id), asyncio.run(run.acall(name, sent, call_id=call_id))):
        assert shown(result)["kind"] == result.kind
        assert getattr(result, "code", None) not in ("internal", "unavailable", "outcome_unknown")
    assert run.trace()


@given(name=json_values, sent=arguments, call_id=json_values)
def test_no_name_that_a_model_sends_raises(name, sent, call_id):
    assert shown(open_run(*TOOLS).call(name, sent, call_id=call_id))["code"] == "unknown_tool"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"effect": WRITE},
        {"effect": ReadOnly(), "classify": sniff, "view": ["item"]},
        {"confidence": Scored("score")},
    ],
    ids=["bare", "write", "sniffed", "scored"],
)
@settings(max_examples=60)
@given(value=returns, limit=st.integers(700, 3000))
def test_nothing_that_a_tool_returns_breaks_the_rendering(options, value, limit):
    run = open_run(tool(returning(value), **options), max_chars=limit)
    result = run.call("answer", call_id="1")
    assert getattr(result, "code", None) != "internal"
    assert len(result.render()) <= limit
    assert json.loads(result.model_dump_json())["kind"] == result.kind
    assert next(iter(shown(result).items())) == ("kind", result.kind)
    assert shown(run.call("answer", call_id="1"))["kind"] in (result.kind, "error")
    assert shown(run.last("answer"))


@given(text=texts | json_values.map(json.dumps))
def test_a_string_is_never_altered(text):
    assert open_run(tool(taking(str | None))).call("echo", {"x": text}).value == {"x": text}
