"""The schemas that providers are shown. The conformance suite checks that each adapter uses them."""

import json
import re

import pytest
from jsonschema import Draft202012Validator
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field

from toolsdk import ReadOnly, Toolbox, UsageError, tool
from toolsdk_adapters import langchain
from toolsdk_adapters._schemas import provider_schemas

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
REFUSED = {"anyOf", "oneOf", "allOf", "not", "enum", "const", "if", "then", "else", "$ref"}


def box_of(parameters):
    echo = tool(lambda **given: given, name="echo", description="Echo.", parameters=parameters, effect=ReadOnly())
    return Toolbox([echo], ledger=":memory:")


def shown(box):
    schema = provider_schemas(box)[0]["parameters"]
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object" and not REFUSED & schema.keys()
    assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in schema["properties"])
    return schema


def test_a_schema_that_providers_accept_is_unchanged():
    nested = {"type": "object", "properties": {"$top": TEXT}, "default": {"type": "array"}}
    box = box_of({"properties": {"a.b": {"anyOf": [TEXT, nested]}, "items": {"$ref": "#"}}, "required": ["a.b"]})
    assert provider_schemas(box) == box.schemas()


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_the_arguments_of_every_branch_are_shown_and_the_rule_still_holds(keyword):
    card = {"properties": {"by": {"const": "card"}, "number": TEXT}, "required": ["by", "number"]}
    bank = {"properties": {"by": {"const": "bank"}, "iban": TEXT}, "required": ["by", "iban"]}
    box = box_of({keyword: [card, {"$ref": "#/$defs/bank"}], "$defs": {"bank": bank}})
    by = {"anyOf": [{"const": "card"}, {"const": "bank"}]}
    assert (shown(box)["properties"], shown(box)["required"]) == ({"by": by, "number": TEXT, "iban": TEXT}, ["by"])
    assert provider_schemas(box)[0]["description"].startswith("Echo.\n\nThe arguments must also satisfy")
    assert box.run("r").call("echo", {"by": "card", "iban": "x"}).code == "invalid_arguments"
    assert keyword in box.schemas()[0]["parameters"]


def test_a_branch_does_not_narrow_an_argument_for_the_other_branches():
    branches = [{"properties": {"size": {"maximum": 5}}}, {"required": ["reason"]}]
    box = box_of({"properties": {"size": NUMBER, "reason": TEXT}, "anyOf": branches})
    assert shown(box)["properties"]["size"] == NUMBER


def test_the_parts_of_all_of_are_merged():
    first = {"properties": {"a": NUMBER}, "required": ["a"]}
    second = {"properties": {"a": {"minimum": 1}, "$b": TEXT}, "required": ["$b"]}
    box = box_of({"allOf": [first, {"$ref": "#/components/schemas/b"}], "components": {"schemas": {"b": second}}})
    (_, a), (b, _) = shown(box)["properties"].items()
    assert (a, shown(box)["required"]) == (NUMBER | {"minimum": 1}, ["a", b])
    assert provider_schemas(box)[0]["description"] == "Echo."
    assert box.run("r").call("echo", {"a": 1, b: "x"}).value == {"a": 1, "$b": "x"}


@pytest.mark.parametrize(
    "rule", [{"not": {"required": ["a"]}}, {"enum": [{}]}, {"if": {}, "then": {"required": ["a"]}}]
)
def test_a_rule_at_the_top_moves_to_the_description(rule):
    box = box_of({"properties": {"a": TEXT}} | rule)
    assert shown(box) == {"type": "object", "properties": {"a": TEXT}}
    assert provider_schemas(box)[0]["description"].endswith(json.dumps(rule))


def test_a_model_that_contains_itself_shows_its_fields_at_the_top():
    class Folder(BaseModel):
        name: str = Field(alias="@name")
        inside: list["Folder"] = []

    box = box_of(Folder)
    name, _ = shown(box)["properties"]
    given = {name: "a", "inside": [{"@name": "b"}]}
    Draft202012Validator(shown(box)).validate(given)
    assert box.run("r").call("echo", given).value["inside"][0].name == "b"


@pytest.mark.parametrize(("reference", "value"), [("#", {"$a": "x"}), ("#/anyOf/0/properties/$a", "x")])
def test_a_reference_keeps_its_meaning_when_its_target_moves(reference, value):
    box = box_of({"anyOf": [{"properties": {"$a": TEXT, "b": {"$ref": reference}}, "required": ["$a"]}]})
    a, _ = shown(box)["properties"]
    validator = Draft202012Validator(shown(box))
    assert [validator.is_valid({a: "x", "b": each}) for each in (value, {a: "x"})] == [True, False]


@pytest.mark.parametrize("as_text", [False, True])
def test_every_name_is_read_back_without_a_collision(as_text):
    (stand_in,) = shown(box_of({"properties": {"$a": TEXT}}))["properties"]
    names = ["$a", "@a", "a", stand_in, "page[size]", "page size", "", "城市", "国家", "1$", "x" * 70, "y" + "x" * 70]
    box = box_of({"properties": dict.fromkeys(names, TEXT), "required": names, "additionalProperties": False})
    given = dict(zip(shown(box)["required"], names, strict=True))
    assert list(given) == list(shown(box)["properties"])
    result = box.run("r").call("echo", json.dumps(given) if as_text else given)
    assert result.value == {name: name for name in names}


def test_the_model_is_told_the_real_name_which_works_too_but_not_beside_its_stand_in():
    box = box_of({"properties": {"$top": NUMBER | {"description": "How many."}}})
    ((stand_in, entry),), run = shown(box)["properties"].items(), box.run("r")
    assert entry["description"] == "This is the argument `$top`. How many."
    assert run.call("echo", {"$top": 1}).value == {"$top": 1}
    assert "two names" in run.call("echo", {"$top": 1, stand_in: 2}).message


@pytest.mark.parametrize("reference", ["#/$defs/Page%5BRow%5D", "#/$defs/rows~1page", "#/parts/0"])
def test_a_name_behind_any_form_of_pointer_is_read_back(reference):
    page = {"properties": {"$top": NUMBER}}
    box = box_of({"$ref": reference, "$defs": {"Page[Row]": page, "rows/page": page}, "parts": [page]})
    (stand_in,) = shown(box)["properties"]
    assert box.run("r").call("echo", {stand_in: 1}).value == {"$top": 1}


@pytest.mark.parametrize("entry", [True, {"$ref": "#/$defs/missing"}, {"$ref": "other.json"}])
def test_langchain_shows_an_argument_whose_schema_says_nothing_that_it_can_read(entry):
    (made,) = langchain.tools(box_of({"properties": {"title": entry}}))
    assert convert_to_openai_tool(made)["function"]["parameters"]["properties"] == {"title": {}}


def test_older_drafts_and_arrays_with_no_items_are_rewritten():
    pair, above = {"type": "array", "items": [TEXT, NUMBER]}, {"minimum": 0, "exclusiveMinimum": True}
    properties = {"pair": pair, "above": above, "any": {"type": ["array", "null"]}}
    assert shown(box_of({"$schema": "http://json-schema.org/draft-04/schema#", "properties": properties})) == {
        "type": "object",
        "properties": {
            "pair": {"type": "array", "prefixItems": [TEXT, NUMBER], "items": {}},
            "above": {"exclusiveMinimum": 0},
            "any": {"type": ["array", "null"], "items": {}},
        },
    }


def test_a_list_of_tools_is_not_taken_for_a_toolbox():
    with pytest.raises(UsageError, match="Toolbox"):
        provider_schemas([])
