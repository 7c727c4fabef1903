"""Arguments as models send them: slips that are mended, and slips that would pass for something else."""

import dataclasses
import json
import unicodedata
import uuid
from datetime import date, datetime
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from typing_extensions import TypedDict

from tests.support.calling import open_run, schema_of, taking
from toolsdk import Irreversible, ReadOnly, tool
from toolsdk.guards import From, Pinned


class Filter(BaseModel):
    older_than_days: int = 30
    since: datetime | None = None


@dataclasses.dataclass
class FilterRecord:
    older_than_days: int = 30


class FilterDict(TypedDict, total=False):
    older_than_days: int


class Nested(BaseModel):
    any_of: dict[str, list[Filter | None]] = {}
    record: FilterRecord | None = None
    typed: FilterDict | None = None


def got(annotation, sent, *default):
    result = open_run(tool(taking(annotation, *default), name="it")).call("it", json.dumps({"x": sent}))
    return result.value["x"] if result.kind == "found" else result


def test_null_takes_the_default_only_where_there_is_one_and_null_is_no_value():
    assert (got(int, None, 5), got(int | None, None, 5), got(int, "null", 5)) == (5, None, 5)
    assert got(list[Filter], [{"older_than_days": None}]) == [Filter()]
    assert got(Nested, {"any_of": {"a": [{"older_than_days": None}]}}) == Nested(any_of={"a": [Filter()]})
    for annotation, sent in [(int, None), (dict[str, int], {"x": None}), (list[int], [None])]:
        assert "got null" in got(annotation, sent).message


def test_a_json_schema_is_mended_in_the_same_way():
    schema = {"type": "object", "properties": {"id": {"type": "string"}, "limit": {"type": "integer"}}}
    assert tool(lambda **given: given, parameters=schema)(id=7, limit=None).value == {"id": "7"}


@pytest.mark.parametrize("null", [None, "null"])
def test_null_for_a_made_up_default_does_not_make_a_write_look_new(null):
    sent = []

    @tool(effect=Irreversible())
    def pay(amount: int, reference: uuid.UUID = Field(default_factory=uuid.uuid4)):  # noqa: B008
        sent.append(reference)

    run = open_run(pay, approve=lambda item: True)
    for arguments in ({"reference": null}, {"reference": null}, {}):
        run.call("pay", {"amount": 5} | arguments)
    assert len(sent) == 1


def test_an_unquoted_id_keeps_every_digit():
    assert got(str, 1234567890123456789) == "1234567890123456789"
    assert (got(list[str], [1, "b"]), got(Literal["1", "2"], 2), got(int | str, 7)) == (["1", "b"], "2", 7)


@pytest.mark.parametrize(
    ("annotation", "sent", "where"),
    [
        (Filter, {"older_than": 9}, "x.older_than"),
        (Filter, '{"older_than": 9}', "x.older_than"),
        (Nested, {"any_of": {"a": [None, {"older_than": 9}]}}, "x.any_of.a.1.older_than"),
        (Nested, {"record": {"older_than": 9}}, "x.record.older_than"),
        (Nested, {"typed": {"older_than": 9}}, "x.typed.older_than"),
    ],
)
def test_a_misspelt_field_is_refused_at_any_depth(annotation, sent, where):
    assert f"{where}: is not a field. Did you mean 'older_than_days'?" in got(annotation, sent).message


def test_a_model_given_as_parameters_is_checked_too():
    purge = tool(lambda **fields: "purged", parameters=Nested)
    assert purge(record={"older_than": 9}).code == "invalid_arguments"


def test_a_model_that_has_its_own_way_with_other_keys_keeps_it():
    class Lenient(Filter):
        model_config = ConfigDict(extra="ignore")

    class Renaming(Filter):
        @model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            return {"older_than_days": data["age"]}

    class Aliased(BaseModel):
        days: int = Field(0, alias="olderThan")

    assert (got(Lenient, {"age": 9}), got(Renaming, {"age": 9}).older_than_days) == (Lenient(), 9)
    assert got(Aliased, {"olderThan": 9}).days == 9
    assert "olderThan" in got(Aliased, {"days": 9}).message  # Pydantic would drop it, and use the default.


@pytest.mark.parametrize("sent", ["20270115", 20270115, "2027", "202701151030", "20270115103000", "2027011510"])
def test_a_compact_date_is_never_read_as_seconds_since_1970(sent):
    for annotation, value in [(datetime, sent), (date, sent), (list[Filter], [{"since": sent}])]:
        assert "2030-01-31" in got(annotation, value).message


def test_real_timestamps_and_an_authors_own_parser_still_work():
    parsed = Annotated[datetime, BeforeValidator(lambda text: datetime.strptime(text, "%Y%m%d"))]
    assert (got(datetime, 1800000000).year, got(datetime, 1800000000000).year, got(parsed, "20270115").day) == (
        2027,
        2027,
        15,
    )


@pytest.mark.parametrize(
    "stored", [unicodedata.normalize("NFD", "résumé.pdf"), "josé/e\u0301.txt", "10.00\u202fAM.png"]
)
def test_a_name_in_another_unicode_form_reaches_the_body_as_its_source_has_it(make_box, stored):
    typed, deleted = unicodedata.normalize("NFKC", stored), []

    @tool(effect=Irreversible())
    def delete(names: list[Annotated[str, From("listing")]], owner: Annotated[str, Pinned("owner")]):
        deleted.append((*names, owner))

    box = make_box(tool(lambda: [stored], name="listing", effect=ReadOnly()), delete, approve=lambda item: True)
    run = box.run("r", facts={"owner": stored})
    run.call("listing")
    results = [run.call("delete", {"names": [name], "owner": name}) for name in (typed, stored)]
    assert ([result.replayed for result in results], deleted) == ([False, True], [(stored, stored)])


def test_of_two_names_that_look_alike_the_one_that_was_sent_is_meant():
    @tool(effect=ReadOnly())
    def show(name: Annotated[str, From("listing")]):
        return name

    run = open_run(tool(lambda: ["e\u0301", "é"], name="listing", effect=ReadOnly()), show)
    run.call("listing")
    assert [run.call("show", {"name": name}).value for name in ("é", "e\u0301")] == ["é", "e\u0301"]


def test_a_name_that_looks_different_is_another_name():
    @tool(effect=ReadOnly())
    def show(name: Annotated[str, From("listing")]):
        return name

    run = open_run(tool(lambda: ["m² plan"], name="listing", effect=ReadOnly()), show)
    run.call("listing")
    assert run.call("show", {"name": "m2 plan"}).code == "invalid_arguments"


def test_a_schema_is_written_out_unless_it_holds_itself():
    class Tree(BaseModel):
        children: list["Tree"]

    def described(annotation):
        return schema_of(tool(taking(annotation), name="it"))["parameters"]

    assert "$" not in json.dumps(described(Nested)) and "older_than_days" in json.dumps(described(Nested))
    assert "Tree" in described(Tree)["$defs"]
    assert described(tuple[float, float])["properties"]["x"]["items"] == {"type": "number"}
    assert described(tuple[str, int])["properties"]["x"]["items"] == {
        "anyOf": [{"type": "string"}, {"type": "integer"}]
    }


@pytest.mark.parametrize(("pattern", "good"), [(r"^\p{L}+$", "Zürich"), (r"^(?<year>\d{4})$", "2030")])
def test_a_pattern_in_ecmascripts_dialect_is_checked(pattern, good):
    look = tool(lambda name: name, parameters={"properties": {"name": {"type": "string", "pattern": pattern}}})
    assert (look(good).kind, look("a1").code) == ("found", "invalid_arguments")
