"""A schema holds only what JSON can."""

import json
from datetime import date
from math import inf, nan
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from toolsdk import Toolbox, tool


def schema_of(made):
    schema = Toolbox([made], ledger=":memory:").schemas()[0]["parameters"]
    json.dumps(schema, allow_nan=False)
    return schema


def test_infinity_in_a_signature_or_a_model_leaves_valid_json_and_still_applies():
    class Filter(BaseModel):
        default: float = inf
        span: tuple[float, float] = (0, inf)
        step: Literal[1.5, inf] = Field(1.5, examples=[nan, 1.5])

    @tool
    def search(where: Filter, most: float = inf, least: Annotated[float, Field(gt=-inf, le=9)] = Field(nan)) -> bool:
        return where.default == most == inf

    where, most, least = schema_of(search)["properties"].values()
    assert (most, least) == ({"type": "number", "default": "Infinity"}, {"type": "number", "maximum": 9})
    assert where["properties"]["default"] == {"type": "number"}
    assert where["properties"]["step"] == {"type": "number", "default": 1.5, "enum": [1.5], "examples": [1.5]}
    assert search({}).value is True


def test_a_schema_written_by_hand_loses_only_what_json_cannot_hold():
    properties = {
        "enum": {"anyOf": [{"type": "number", "maximum": inf}, {"enum": [inf]}], "default": {"a": inf, "b": 1}},
        "day": {"type": "string", "default": date(2030, 1, 31)},
    }
    shown = schema_of(tool(lambda **given: 1, name="one", parameters={"properties": properties}))
    assert shown["properties"] == {"enum": {"anyOf": [{"type": "number"}, {}]}, "day": {"type": "string"}}
