"""One id is one key however it is written, and a key never joins two callers."""

from dataclasses import dataclass
from decimal import Decimal
from itertools import permutations
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import Secret, SecretStr

from tests.support.till import only, outcome, yes
from toolsdk import Irreversible, tool
from toolsdk.guards import Injected


@pytest.fixture
def charged():
    return []


@pytest.fixture
def box_with(make_box, charged):
    def make(key="order", **policy):
        def charge(order=None, shop="acme"):
            charged.append(order)
            return f"receipt {len(charged)}"

        return make_box(tool(charge, effect=Irreversible(key=key)), **{"approve": yes} | policy)

    return make


@pytest.mark.parametrize("key", ["order", ("shop", "order")])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        *permutations([1001, "1001", 1001.0], 2),
        (Decimal("10.50"), "10.5"),
        ("-7", -7),
        (1001, " 1001\n"),
        (UUID(int=1), str(UUID(int=1))),
    ],
)
def test_an_id_is_one_key_as_a_number_and_as_text(box_with, charged, key, first, second):
    box = box_with(key)
    assert outcome(box.run("a").call("charge", {"order": first})) == "found"
    assert outcome(box.run("b").call("charge", {"order": second})) == "replayed"
    assert charged == [first]


@pytest.mark.parametrize(("first", "second"), [("007", 7), ("1.10", 1.1), (True, 1), ("1e3", 1000), (2**64, 2**64 + 1)])
def test_ids_that_only_look_alike_are_two_keys(box_with, first, second):
    box = box_with()
    assert [outcome(box.run("r").call("charge", {"order": each})) for each in (first, second)] == ["found"] * 2


def test_a_field_is_one_key_as_a_number_and_as_text(box_with, charged):
    box = box_with("order.id")
    assert [outcome(box.run("r").call("charge", {"order": {"id": id}})) for id in (1, "1")] == ["found", "conflict"]


def test_an_approval_covers_the_other_spelling(box_with, charged):
    box = box_with(approve=None)
    box.inbox.approve(box.run("r").call("charge", {"order": 1001}).recovery.inbox_id, by="finance")
    assert (outcome(box.run("r").call("charge", {"order": "1001"})), box.inbox.pending()) == ("found", [])


@pytest.mark.parametrize("blank", [None, "", "  ", "null", "None", []])
def test_a_blank_key_is_no_key(box_with, blank):
    box = box_with()
    values = [box.run(name).call("charge", {"order": blank}).value for name in ("ann", "bob", "ann")]
    assert values == ["receipt 1", "receipt 2", "receipt 1"]


def test_zero_is_a_key(box_with):
    box = box_with()
    assert [outcome(box.run(name).call("charge", {"order": 0})) for name in "ab"] == ["found", "replayed"]


@pytest.mark.parametrize("wrap", [SecretStr, str, lambda text: {"user": "shop", "password": text}])
@pytest.mark.parametrize("run_id", ["one", "two"])
def test_a_caller_with_another_secret_gets_a_conflict(make_box, wrap, run_id):
    @tool(effect=Irreversible(key="order"))
    def refund(order: str, credentials: Annotated[object, Injected("credentials")]) -> str:
        return "acme's receipt"

    def call(run_id, secret):
        return box.run(run_id, context={"credentials": wrap(secret)}).call("refund", {"order": "1001"})

    box = make_box(refund, approve=yes)
    call("one", "secret-one")
    stranger = call(run_id, "secret-two")
    assert outcome(stranger) == "conflict" and "acme" not in stranger.render()
    assert outcome(call("three", "secret-one")) == "replayed"


@pytest.mark.parametrize(
    "wrap", [SecretStr, lambda pin: Secret(int(pin)), lambda pin: {"key": SecretStr("shared"), "pin": SecretStr(pin)}]
)
def test_a_secret_that_is_too_short_to_scrub_still_tells_callers_apart(make_box, wrap):
    @tool(effect=Irreversible(key="order"))
    def refund(order: str, caller: Annotated[object, Injected("caller")]) -> str:
        return "receipt"

    box = make_box(refund, approve=yes)
    runs = [box.run(f"r{n}", context={"caller": wrap(pin)}) for n, pin in enumerate(["123", "456", "123"])]
    assert [outcome(run.call("refund", {"order": "1001"})) for run in runs] == ["found", "conflict", "replayed"]


def test_a_request_closes_when_another_run_makes_its_effect(box_with, charged):
    box = box_with(approve=None)
    first, second = (box.run(name).call("charge", {"order": order}) for name, order in (("a", 1), ("b", "1")))
    box.run("c").call("charge", {"order": 2})
    box.inbox.approve(first.recovery.inbox_id, by="finance")
    box.run("a").resume()
    assert (only(box.inbox.pending()).run_id, box.inbox.get(second.recovery.inbox_id).status) == ("c", "void")
    assert (outcome(box.run("b").call("charge", {"order": "1"})), charged) == ("replayed", [1])


def test_a_list_of_ids_is_one_key_as_numbers_and_as_text(box_with):
    box = box_with()
    assert [outcome(box.run("r").call("charge", {"order": ids})) for ids in ([1, 2], ["1", "2"])] == [
        "found",
        "replayed",
    ]


def test_a_part_that_is_left_to_a_schemas_default_is_the_same_key(make_box):
    schema = {"properties": {"invoice": {"type": "string"}, "part": {"type": "integer", "default": 1}}}
    pay = tool(lambda **given: "paid", name="pay", parameters=schema, effect=Irreversible(key=("invoice", "part")))
    box = make_box(pay, approve=yes)
    box.run("a").call("pay", {"invoice": "I1", "part": 1})
    assert outcome(box.run("b").call("pay", {"invoice": "I1"})) == "replayed"


@dataclass
class Deps:
    api_key: SecretStr
    request_id: int
    client: object


def test_only_the_secrets_inside_an_injected_object_tell_callers_apart(make_box):
    @tool(effect=Irreversible(key="order"))
    def refund(order: str, deps: Annotated[Deps, Injected("deps")]) -> str:
        return "refunded"

    box = make_box(refund, approve=yes)
    runs = [
        box.run(f"r{n}", context={"deps": Deps(SecretStr(key), n, object())})
        for n, key in enumerate(["acme", "acme", "globex"])
    ]
    assert [outcome(run.call("refund", {"order": "A"})) for run in runs] == ["found", "replayed", "conflict"]
