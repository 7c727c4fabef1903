"""The form that changes a call before it is approved."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from tests.web.desk import SHIPMENT, Address, Line
from toolsdk import Irreversible, Toolbox, tool

IN = " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} "


def as_run(desk):
    desk.box.resume()
    (done,) = desk.done
    return done


def test_a_form_that_is_not_touched_is_no_edit(desk, manager):
    item = desk.shipment(letter="\n\ttab \u202e\r\nmixed\nends\r \\t ", gift_note=" ", weight=1e-7)
    page = manager.review(item, {"Price": "19.9 "})
    assert page.status == 422 and "You have not changed anything" in page.text
    assert desk.now(item).status == "waiting" and "Order ID" not in page.labels


@pytest.mark.parametrize(
    ("label", "typed", "change"),
    [
        ("Price", "0.10", {"price": Decimal("0.10")}),
        ("Weight", "3", {"weight": 3.0}),
        ("Insured", "false", {"insured": False}),
        ("Speed", '"express"', {"speed": "express"}),
        (f"Address{IN}City", "York", {"address": Address(street="1 Mill Lane", city="York")}),
        (f"Lines{IN}2{IN}Quantity", "2", {"lines": [SHIPMENT["lines"][0], Line(sku="LEG-4", quantity=2)]}),
        ("Notify", "a@example.com\n b@example.com\n", {"notify": ["a@example.com", "b@example.com"]}),
        ("Notify", "", {"notify": []}),
        ("Letter", "\nHello,\n\n\tSorry.\n", {"letter": "\nHello,\n\n\tSorry.\n"}),
        ("Deliver on", "2031-04-01", {"deliver_on": date(2031, 4, 1)}),
        ("Floor", "0", {"floor": 0}),
        ("Gift note", "", {"gift_note": None}),
    ],
)
def test_one_field_changes_and_the_rest_run_as_they_were(desk, manager, label, typed, change):
    assert "Approved by manager" in manager.edit(desk.shipment(), {label: typed}).text
    assert as_run(desk) == SHIPMENT | change


@pytest.mark.parametrize(("typed", "zone"), [("2031-01-05 10:00", "+01:00"), ("2031-01-05 10:00Z", "+00:00")])
def test_a_time_keeps_its_zone_unless_another_is_typed(sign_in, typed, zone):
    @tool(effect=Irreversible())
    def book(at: datetime) -> str:
        return at.isoformat()

    box = Toolbox([book], ledger=":memory:")
    box.run("r").call("book", {"at": "2031-01-05T09:00+01:00"})
    sign_in("manager", box).edit(box.inbox.pending()[0], {"At": typed})
    assert [each.value for each in box.resume()] == [f"2031-01-05T10:00:00{zone}"]


def test_a_value_that_was_left_out_has_fields_too(desk, manager):
    manager.edit(desk.shipment(), {f"Bill to{IN}Street": "2 High St", f"Bill to{IN}City": "York"})
    assert as_run(desk)["bill_to"] == Address(street="2 High St", city="York")


@pytest.mark.parametrize("letter", ["one\r\ntwo\r\n", "one\r\ntwo\n\tthree \U0001f468\u200d\U0001f467"])
def test_editing_a_word_keeps_line_ends_and_invisible_characters(desk, manager, letter):
    item = desk.shipment(letter=letter)
    shown = manager.get(f"/items/{item.id}/edit").value("Letter")
    manager.edit(item, {"Letter": shown.replace("one", "1")})
    assert as_run(desk)["letter"] == letter.replace("one", "1")


@pytest.mark.parametrize(
    ("label", "typed", "advice"),
    [
        ("Price", "1,500", "no commas"),
        ("Price", "", "Write a number"),
        ("Weight", "nan", "Write a number"),
        ("Weight", "1e999", "Write a number"),
        ("Floor", "2.5", "whole number"),
        (f"Lines{IN}1{IN}Quantity", "0", "at least 1"),
        ("Deliver on", "31/02", "a date such as"),
    ],
)
def test_a_typing_mistake_is_marked_and_loses_nothing(desk, manager, label, typed, advice):
    item = desk.shipment()
    page = manager.review(item, {label: typed, "Letter": "\nNew\twords", "Speed": '"express"'})
    assert page.status == 422 and advice in page.mistake(label) and page.mistake("Letter") is None
    assert [page.value(each) for each in (label, "Letter", "Speed")] == [typed, "\nNew\twords", '"express"']
    assert desk.now(item).status == "waiting"


def test_the_review_approves_nothing_and_leads_back_to_what_was_typed(desk, manager):
    item = desk.refund()
    review = manager.review(item, {"Amount": "450"})
    assert "Amount Was 900 Now 450" in review.text and desk.now(item).status == "waiting"
    assert manager.confirm(item, review, "back").value("Amount") == "450"
    manager.confirm(item, review)
    assert manager.confirm(item, review).status == 409 and as_run(desk) == ("A-1001", 450, "")


def test_an_edit_that_comes_too_late_is_shown_and_not_used(desk, manager, sign_in):
    item = desk.refund()
    review = manager.review(item, {"Amount": "450"})
    sign_in("finance").answer(item, "approve")
    page = manager.confirm(item, review)
    assert page.status == 409 and "Approved by finance" in page.text and "not used Amount Was 900 Now 450" in page.text


def test_an_edit_that_needs_a_second_person_leads_to_its_new_item(desk, manager, sign_in):
    item = desk.refund(amount=2500)
    review = manager.review(item, {"Amount": "2400"})
    page = manager.confirm(item, review)
    assert "You had already answered this" in manager.confirm(item, review).text
    assert "Amount 2400" in page.text and "It needs 1 more person" in page.text
    stale = sign_in("finance").answer(item, "approve")
    assert stale.status == 409 and stale.links["Open the newer request"] == page.response.url.path
    assert desk.box.resume() == []


def test_an_edit_that_changes_the_preview_comes_back(desk, manager):
    item = desk.ask("give_credit", {"customer": "C-7", "amount": 40})
    manager.edit(item, {"Amount": "30"})
    desk.box.resume()
    fresh = manager.get(manager.get(f"/items/{item.id}").links["Open the newer request"])
    assert "Amount 30" in fresh.text and "Balance after 4970" in fresh.text and desk.done == []


def test_an_edit_that_the_core_refuses_keeps_the_form(desk, manager):
    item = desk.refund()
    page = manager.edit(item, {"Note": "Bearer abcdefghij0123456789abcdefghij"})
    assert page.status == 422 and "cannot hold a secret" in page.text and page.value("Note").startswith("Bearer abc")


def test_the_mask_never_takes_the_place_of_a_secret(where, clock, sign_in):
    sent = []

    @tool(effect=Irreversible())
    def deploy(login: dict[str, str], script: str, copies: int) -> str:
        sent.append((login, script, copies))
        return "ok"

    box = Toolbox([deploy], ledger=where, clock=clock)
    login, script = {"user": "ops", "password": "hunter2222"}, "curl https://ops:hunter3333@example.com/"
    item = box.inbox.get(box.run("r").call("deploy", {"login": login, "script": script, "copies": 3}).recovery.inbox_id)
    manager = sign_in("manager", box)
    assert list(manager.get(f"/items/{item.id}/edit").labels) == ["Copies"]
    manager.edit(item, {"Copies": "1"})
    box.resume()
    assert sent == [(login, script, 1)]


def test_without_the_tools_fields_come_from_the_values(desk, where, clock, sign_in):
    item, manager = desk.shipment(), sign_in("manager", Toolbox([], ledger=where, clock=clock))
    assert "Write a number" in manager.review(item, {"Price": "cheap"}).mistake("Price")
    manager.edit(item, {"Price": "5.25", "Insured": "false", f"Lines{IN}1{IN}SKU": "DESK-2"})
    lines = [Line(sku="DESK-2", quantity=1), SHIPMENT["lines"][1]]
    assert as_run(desk) == SHIPMENT | {"price": Decimal("5.25"), "insured": False, "lines": lines}


def test_a_value_with_no_fields_or_too_many_is_edited_as_json(where, clock, sign_in):
    @tool(effect=Irreversible())
    def store(extra: dict, rows: list[dict]) -> str:
        return f"{extra} {len(rows)}"

    box = Toolbox([store], ledger=where, clock=clock)
    args = {"extra": {}, "rows": [{"n": number} for number in range(6000)]}
    item, manager = box.inbox.get(box.run("r").call("store", args).recovery.inbox_id), sign_in("manager", box)
    for mistyped in ("{", '{"a": NaN}', "[" * 800 + "]" * 800, "[" * 100_000):
        assert "brackets" in manager.review(item, {"Extra": mistyped}).mistake("Extra")
    manager.edit(item, {"Extra": '{"a": 1}'})
    assert [result.value for result in box.resume()] == ["{'a': 1} 6000"]


@pytest.mark.parametrize("typed", ["", "[]", '{"a": 1}', '{"a": "\\ud800"}', "[" * 100_000], ids=range(5))
def test_a_review_that_was_tampered_with(desk, manager, typed):
    assert manager.post(f"/items/{desk.refund().id}/edit", action="approve", typed=typed).status == 400


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Card(BaseModel):
    kind: Literal["card"]
    amount: int


class Cash(BaseModel):
    kind: Literal["cash"]
    amount: Decimal
    change: "Cash | None" = None


@pytest.mark.parametrize(
    ("annotation", "value", "typed", "expected"),
    [
        (Colour, Colour.RED, {"Value": '"blue"'}, Colour.BLUE),
        (Literal[1, 2] | None, 1, {"Value": "null"}, None),
        (bool | None, None, {"Value": "false"}, False),
        (int | str, "seven", {"Value": "eight"}, "eight"),
        (set[str], {"a", "b"}, {"Value": "a\nc"}, {"a", "c"}),
        (list[int], [], {"Value": "1\n2"}, [1, 2]),
        (list[Colour], [Colour.RED], {"Value": "blue"}, [Colour.BLUE]),
        (list[str], ["a ", ""], {f"Value{IN}2": "b"}, ["a ", "b"]),
        (tuple[int, str], (1, "a"), {f"Value{IN}1": "2"}, (2, "a")),
        (dict[int, float], {7: 1.5, 8: 2.5}, {f"Value{IN}7": "2"}, {7: 2.0, 8: 2.5}),
        (Card | Cash, Cash(kind="cash", amount=1), {f"Value{IN}Amount": "0.5"}, Cash(kind="cash", amount="0.5")),
        (
            datetime,
            datetime(2031, 1, 1, tzinfo=UTC),
            {"Value": "2031-01-02 00:00+00:00"},
            datetime(2031, 1, 2, tzinfo=UTC),
        ),
        (Decimal | None, None, {"Value": "0.1"}, Decimal("0.1")),
        (bytes, b"\xff\x00", {}, b"\xff\x00"),
        (float, float("inf"), {}, float("inf")),
        (set[Decimal], {Decimal(1)}, {}, {Decimal(1)}),
        (Any, json.loads("[" * 90 + "]" * 90), {}, json.loads("[" * 90 + "]" * 90)),
    ],
)
def test_values_of_other_shapes(where, clock, sign_in, annotation, value, typed, expected):
    sent = []

    @tool(effect=Irreversible())
    def keep(value: annotation, copies: int) -> str:
        sent.append((value, copies))
        return "kept"

    box = Toolbox([keep], ledger=where, clock=clock)
    with box.run("r"):
        item = box.inbox.get(keep(value, 1).recovery.inbox_id)
    assert "Approved by manager" in sign_in("manager", box).edit(item, typed | {"Copies": "2"}).text
    box.resume()
    assert sent == [(expected, 2)]
