import enum
import json
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired, Protocol

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, WithJsonSchema

from tests.support.calling import WRITE, every_way, open_run, schema_of, sync_and_async, taking
from toolsdk import Found, ReadOnly, tool

Cabin = enum.Enum("Cabin", {"ECONOMY": "economy", "BUSINESS": "business"})


class Leg(BaseModel):
    day: date
    tags: list[str] = []


@dataclass
class Bag:
    kilos: int


class Stop(typing.TypedDict):
    minutes: int
    then: NotRequired["Stop"]


class Readable(Protocol):
    def read(self): ...


class Query(BaseModel):
    text: str = Field(validation_alias=AliasChoices("text", "q"), description="What to find.")
    limit: int = Field(10, le=50)


QUERY = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "limit": {"type": "integer", "maximum": 50}},
    "required": ["text"],
}


def find(text, limit=10):
    return [text, limit]


@sync_and_async
@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (int, "3", 3),
        (bool, "false", False),
        (Decimal, 19.99, Decimal("19.99")),
        (date, "2030-01-02", date(2030, 1, 2)),
        (Cabin, "economy", Cabin.ECONOMY),
        (Bag, {"kilos": "3"}, Bag(3)),
        (list[Stop] | None, [{"minutes": "3"}], [{"minutes": 3}]),
        (Iterable[int] | None, ["1"], [1]),
        (Iterable, ["1"], ["1"]),
        # Text is decoded where the type refuses text...
        (list[int] | None, "[1]", [1]),
        (dict[str, int], ' {"a": 1}', {"a": 1}),
        (int | None, "null", None),
        (Literal["a"] | None, "null", None),
        (list[Leg] | None, ['{"day": "2030-01-02", "tags": "[\\"[1]\\"]"}'], [Leg(day="2030-01-02", tags=["[1]"])]),
        # ...and nowhere else.
        (str | None, "null", "null"),
        (str | list[str], '["a"]', '["a"]'),
        (Any, '{"a": 1}', '{"a": 1}'),
        (list[str], ["null", "[]"], ["null", "[]"]),
        (int | str, "007", "007"),
        (str, " Two\r\nlines\u0301 \x00", " Two\r\nlines\u0301 \x00"),
    ],
)
def test_arguments_are_coerced_to_their_type(call, annotation, sent, received):
    value = call(taking(annotation), {"x": sent}).value["x"]
    assert (value, type(value)) == (received, type(received))


@pytest.mark.parametrize("annotation", ["Nowhere", "the city's name", [str], (int, str), any, json, Readable, 5])
def test_an_annotation_that_is_no_usable_type_counts_as_missing(annotation):
    def echo(x, n: int):
        return [x, n]

    echo.__annotations__["x"] = annotation
    assert tool(echo)("[1]", "2") == Found(["[1]", 2])
    assert schema_of(tool(echo))["parameters"]["properties"] == {"x": {}, "n": {"type": "integer"}}


@sync_and_async
@pytest.mark.parametrize(
    ("annotation", "sent", "words"),
    [
        (int, "many", ['x: got "many"', "integer"]),
        (str, 7.5, ["x: got 7.5", "string"]),
        (str, True, ["x: got true", "string"]),
        (int, None, ["x: got null", "integer"]),
        (int, "null", ["x: got", "integer"]),
        (list[str], "a, b", ['x: got "a, b"', "list"]),
        (list[float], "[NaN]", ["x: got", "list"]),
        (float, "nan", ["x: got NaN"]),
        (Annotated[int, Field(le=9)], 10, ["x: got 10", "9"]),
        (Annotated[str, Field(max_length=2)] | None, "null", ["at most 2"]),
        (Literal["economy", "business"], "Busines", ["Did you mean 'business'?"]),
        (Cabin, "ECONOMY", ["Did you mean 'economy'?"]),
        (list[Leg], [{"day": "soon"}, {}], ['x.0.day: got "soon"', "x.1.day: is required"]),
        (Stop, {"then": {}}, ["x.minutes: is required"]),
        (Annotated[str, AfterValidator(lambda text: {}[text])], "a", ["KeyError"]),
    ],
)
def test_a_refusal_names_the_field_what_it_got_and_what_it_takes(call, annotation, sent, words):
    result = call(taking(annotation), {"x": sent})
    assert (result.code, result.maybe_applied) == ("invalid_arguments", False)
    assert [word for word in words if word not in result.message] == []


@every_way
def test_every_fault_is_named_at_once_and_the_body_does_not_run(call):
    def book(origin: str, seats: int):
        pytest.fail("The body ran.")

    message = call(book, {"orign": "DEL", "seats": "two"}, effect=WRITE).message
    assert "origin: is required" in message
    assert "orign: is not an argument. Did you mean 'origin'?" in message
    assert 'seats: got "two"' in message


def test_a_refusal_does_not_depend_on_a_schema():
    class Broken(WithJsonSchema):
        def __get_pydantic_json_schema__(self, *_):
            raise RuntimeError

    assert tool(taking(Annotated[int, Broken({})]))("many").code == "invalid_arguments"


def test_every_kind_of_parameter_can_be_sent_by_name():
    @tool
    def mixed(a: int, /, b: int = 2, *rest: int, c: int = 3, **extra):
        return a, b, rest, c, extra

    by_model = open_run(mixed).call("mixed", {"a": "1", "rest": ["5"], "other": "6"})
    assert by_model == mixed("1", 2, "5", other="6") == Found((1, 2, (5,), 3, {"other": "6"}))


def test_names_that_pydantic_reserves_are_ordinary():
    @tool
    def odd(_id: int, model_config: int, schema: int, json: int):
        return _id + model_config + schema + json

    assert odd(_id="1", model_config="1", schema="1", json="1") == Found(4)


def test_defaults_reach_the_body_as_they_are():
    client = {"pool": object()}
    assert tool(taking(int, client))().value["x"] is client
    assert tool(taking(str, None))(None) == Found({"x": None})
    assert tool(taking(list, Field(default_factory=list)))() == Found({"x": []})


def test_a_direct_call_of_the_wrong_shape_is_a_result():
    echo = tool(taking(int))
    assert {result.code for result in (echo(), echo(1, 2), echo(1, x=1))} == {"invalid_arguments"}


def test_decoding_leaves_the_callers_arguments_alone():
    arguments = {"x": {"rows": ["[1]"] * 30_000}}
    assert open_run(tool(taking(dict[str, list[list[int]]]))).call("echo", arguments).value["x"]["rows"][-1] == [1]
    assert set(arguments["x"]["rows"]) == {"[1]"}


@pytest.mark.parametrize("sent", [None, "", " ", "null", "{}", b"{}", '"{}"', {}])
def test_no_arguments_can_be_said_in_many_ways(sent):
    assert open_run(tool(taking(int, 1))).call("echo", sent) == Found({"x": 1})


@pytest.mark.parametrize(
    "sent", ['{"x": 1', "{'x': 1}", "[1]", "1", '{"x": NaN}', '{"x":1}{"x":2}', b"\xff", {1: 1}, 1, "9" * 5000]
)
def test_anything_but_one_object_is_refused(sent):
    assert open_run(tool(taking(Any))).call("echo", sent).code == "invalid_arguments"


def test_an_unknown_tool_gets_a_near_match():
    result = open_run(tool(find)).call("Find_", {})
    assert result.code == "unknown_tool"
    assert "Did you mean 'find'?" in result.message


def deep(levels):
    return "[" * levels + "]" * levels


@pytest.mark.parametrize("effect", [ReadOnly(), WRITE], ids=["read", "write"])
def test_arguments_within_the_limits_run(effect):
    run = open_run(tool(taking(list), effect=effect))
    assert run.call("echo", f'{{"x": {deep(95)}}}').kind == "found"
    assert run.call("echo", {"x": ["a" * 3_000_000]}).kind == "found"


@pytest.mark.parametrize(
    "build",
    [
        lambda: f'{{"x": {deep(105)}}}',
        lambda: f'{{"x": {deep(100_000)}}}',
        lambda: {"x": json.loads(deep(105))},
        lambda: {"x": deep(105)},
        lambda: {"x": deep(100_000)},
        lambda: {"x": ["a" * 4_100_000]},
        lambda: json.dumps({"x": ["a" * 4_100_000]}),
        lambda: {"x": [[0] * 3000] * 3000},
        lambda: (loop := [], loop.append(loop), {"x": loop})[-1],
    ],
)
def test_arguments_over_the_limits_are_refused_briefly(build):
    result = open_run(tool(taking(list))).call("echo", build())
    assert result.code == "invalid_arguments"
    assert len(result.render()) < 1000


@sync_and_async
@pytest.mark.parametrize(
    "parameters",
    [Query, QUERY, {"allOf": [QUERY]}, {"$ref": "#/$defs/Query", "$defs": {"Query": QUERY}}],
    ids=["model", "schema", "allOf", "$ref"],
)
def test_parameters_replace_the_signatures(call, parameters):
    assert call(find, {"text": "[1]"}, parameters=parameters) == Found(["[1]", 10])
    assert call(lambda text, limit=10: [], {"text": "a"}, parameters=parameters).scope == {"text": "a", "limit": 10}
    assert "limit: got 99" in call(find, {"text": "a", "limit": 99}, parameters=parameters).message
    assert "text: is required" in call(find, {}, parameters=parameters).message
    assert "Did you mean 'limit'?" in call(find, {"text": "a", "limt": 1}, parameters=parameters).message


def test_declared_parameters_are_what_the_model_is_shown():
    assert schema_of(tool(find, parameters=QUERY))["parameters"] == QUERY
    assert schema_of(tool(find, parameters=Query))["parameters"]["properties"]["text"]["description"] == "What to find."


def test_a_model_coerces_and_takes_its_aliases():
    assert tool(lambda **given: given, parameters=Query)(q="a", limit="3") == Found({"text": "a", "limit": 3})


def test_a_json_schema_decodes_text_only_where_it_refuses_text():
    schema = {"properties": {"tags": {"type": "array"}, "body": {"type": ["string", "object"]}}}
    assert tool(lambda **given: given, parameters=schema)(tags="[1]", body="{}") == Found({"tags": [1], "body": "{}"})


def test_a_strict_model_can_be_given_as_json_and_stays_strict():
    class Trip(BaseModel, strict=True):
        day: date
        cabin: Cabin
        seats: int

    sent = {"day": "2030-01-02", "cabin": "economy", "seats": 1}
    run = open_run(tool(taking(Trip)), tool(lambda **given: given, name="flat", parameters=Trip))
    assert run.call("echo", {"x": sent}).value["x"].day == run.call("flat", sent).value["day"] == date(2030, 1, 2)
    assert run.call("flat", sent | {"seats": "1"}).message.startswith('seats: got "1"')


def test_an_object_of_any_class_can_be_passed_from_code_but_not_as_text():
    class Client:
        pass

    client, echo = Client(), tool(taking(Client))
    assert echo(client).value["x"] is client
    assert echo("client").code == "invalid_arguments"


class Payment(typing.TypedDict):
    amount: int
    memo: NotRequired[str]


def test_unpacked_arguments_are_shown_and_checked():
    @tool(effect=WRITE)
    def pay(order: str, **payment: typing.Unpack[Payment]):
        return payment

    run, schema = open_run(pay), schema_of(pay)["parameters"]
    assert (list(schema["properties"]), schema["required"]) == (["order", "amount", "memo"], ["order", "amount"])
    assert run.call("pay", {"order": "A", "amount": "5"}).value == {"amount": 5}
    for wrong in ({}, {"amount": "lots"}, {"amount": 5, "junk": 1}):
        assert run.call("pay", {"order": "A"} | wrong).code == "invalid_arguments"
