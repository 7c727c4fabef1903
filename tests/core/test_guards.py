"""Identifiers are checked before the body runs: From, Pinned and Injected."""

import json
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Optional, Unpack
from uuid import UUID

import pytest
from pydantic import BaseModel, HttpUrl, SecretStr
from typing_extensions import TypeAliasType, TypedDict

from tests.support.guarded import OfferId, searched, taking
from tests.support.till import both_ways, events, only, outcome, reader, tier
from toolsdk import Error, Irreversible, LowConfidence, ReadOnly, Scored, UsageError, tool
from toolsdk.guards import After, Filled, From, Injected, Pinned, Stages


class Leg(BaseModel):
    offer: OfferId


class Trip(BaseModel):
    rest: "Trip | None" = None
    offer: OfferId | None = None


class Rail(BaseModel):
    train: int


@dataclass
class Ticket:
    offer: OfferId


class Row(TypedDict):
    offer: OfferId


@both_ways
@pytest.mark.parametrize(
    ("sent", "says"), [("YX7-AB", "Yx7-aB"), ("Yx7-aB ", "Yx7-aB"), ("OF-1", "search"), ("AI", "")]
)
def test_an_altered_or_invented_id_is_refused_after_a_restart(make_box, way, sent, says):
    book, got = taking(OfferId)
    searched(make_box, book)
    run = way(make_box(reader(str)[0], book).run("r"))
    refusal = run.call("book", {"what": sent})
    assert (refusal.code, tier(refusal), got) == ("invalid_arguments", "retry_step", [])
    assert "what" in refusal.message and says in refusal.message
    assert events(run, "call")[-1]["guard"] == "From"
    assert outcome(run.call("book", {"what": "Yx7-aB"})) == "found"


@pytest.mark.parametrize(
    ("annotation", "wrap"),
    [
        (list[OfferId], lambda id: ["Yx7-aB", id]),
        (list[OfferId], lambda id: json.dumps([id])),
        (Annotated[list[str], From("search", "offer_id")], lambda id: [id]),
        (tuple[int, OfferId], lambda id: [1, id]),
        (frozenset[OfferId], lambda id: [id]),
        (dict[str, OfferId], lambda id: {"out": id}),
        (dict[OfferId, int], lambda id: {id: 1}),
        (Optional[OfferId], str),  # noqa: UP045
        (OfferId | list[OfferId], lambda id: [id]),
        (OfferId | list[OfferId], str),
        (TypeAliasType("Alias", OfferId), str),
        (list[Leg], lambda id: [{"offer": id}]),
        (Rail | Leg, lambda id: {"offer": id}),
        (Trip, lambda id: {"rest": {"rest": {"offer": id}}}),
        (Ticket, lambda id: {"offer": id}),
        (Row, lambda id: {"offer": id}),
    ],
)
def test_from_works_wherever_the_value_sits(make_box, annotation, wrap):
    run = searched(make_box, taking(annotation)[0])
    results = [run.call("book", {"what": wrap(id)}) for id in ("invented", "Yx7-aB")]
    assert [outcome(each) for each in results] == ["invalid_arguments", "found"]


@pytest.mark.parametrize(
    ("key", "answer", "is_valid"),
    [
        ("id", json.dumps({"a": [{"id": "X1"}]}), True),
        ("id", {"body": json.dumps({"id": ["X0", "X1"]})}, True),
        ("offer", [Leg(offer="X1")], True),
        (None, {"X1": {"price": 1}}, True),
        (None, ["X1"], True),
        (None, "offer X1 is cheap", False),
        ("id", {"other": "X1"}, False),
        ("id", Error("rejected", '{"id": "X1"}'), False),
        ("id", LowConfidence({"id": "X1"}, 0.2, "weak"), False),
    ],
)
def test_what_counts_as_given(make_box, key, answer, is_valid):
    run = searched(make_box, taking(Annotated[str, From("search", key)])[0], answer)
    assert outcome(run.call("book", {"what": "X1"})) == ("found" if is_valid else "invalid_arguments")


def test_sources_are_alternatives_and_belong_to_their_run(make_box):
    book, _ = taking(Annotated[str, From("search"), From("saved")])
    box = make_box(reader(str.upper)[0], reader(str.upper, "saved")[0], reader(str.upper, "other")[0], book)
    for name in ("search", "saved", "other"):
        box.run("a").call(name, {"query": name})
    results = [outcome(box.run("a").call("book", {"what": id})) for id in ("SEARCH", "SAVED", "OTHER")]
    assert results == ["found", "found", "invalid_arguments"]
    assert "Call search or saved first" in box.run("b").call("book", {"what": "SEARCH"}).message


def test_a_near_match_is_found_among_many_values(make_box):
    run = searched(make_box, taking(OfferId)[0], [{"offer_id": f"offer-{n:04}-aB"} for n in range(600)])
    assert "offer-0377-aB" in run.call("book", {"what": "OFFER-0377-AB"}).message


@pytest.mark.parametrize("spoken", ["answer", "progress"])
def test_the_candidates_of_a_tie_count_once_a_person_has_spoken(make_box, spoken):
    cities = [{"offer_id": code, "score": 0.9} for code in ("DED", "DEL")]
    run = searched(make_box, taking(OfferId)[0], cities, confidence=Scored("score", margin=0.1))
    assert "Ask the user" in run.call("book", {"what": "DED"}).message
    inbox = make_box().inbox
    inbox.answer(only(inbox.pending()).id, "Dehradun", by="user") if spoken == "answer" else run.progress()
    assert outcome(run.call("book", {"what": "DED"})) == "found"


def test_an_invented_session_token_is_refused_without_giving_the_real_one_away(make_box):
    @tool(effect=Irreversible())
    def book(session_token: Annotated[str, From("search", "session_token")]):
        return session_token == "tok-12345"

    run = searched(make_box, book, {"session_token": "tok-12345"})
    refusal = run.call("book", {"session_token": "tok-12346"})
    assert refusal.code == "invalid_arguments" and "search" in refusal.message
    make_box().inbox.approve(run.call("book", {"session_token": "tok-12345"}).recovery.inbox_id, by="manager")
    assert only(run.resume()).value is True
    assert "tok-12345" not in refusal.render() + str(run.trace())


def test_the_user_said_dehradun_and_the_model_books_delhi(make_box):
    book, got = taking(Annotated[str, Pinned("destination")])
    run = make_box(book).run("r")
    assert "not set" in run.call("book", {"what": "DED"}).message
    make_box().run("r", facts={"destination": "DED"})
    for wrong in ("DEL", "ded"):
        refusal = run.call("book", {"what": wrong})
        assert refusal.code == "invalid_arguments" and '"DED"' in refusal.message
    assert (outcome(run.call("book", {"what": "DED"})), got) == ("found", ["DED"])


@pytest.mark.parametrize(
    ("kind", "fact", "right", "wrong"),
    [
        (date, date(2030, 1, 2), "2030-01-02", "2030-02-01"),
        (Decimal, 100, "100.00", 101),
        (Decimal, Decimal("100.00"), 100, 101),
        (int, 0, 0, 1),
        (list[str], ["a", "b"], ["a", "b"], ["a"]),
        (str | None, "DED", "DED", None),
    ],
)
def test_pinned_compares_values(make_box, kind, fact, right, wrong):
    run = make_box(taking(Annotated[kind, Pinned("fact")])[0]).run("r", facts={"fact": fact})
    assert [outcome(run.call("book", {"what": what})) for what in (wrong, right)] == ["invalid_arguments", "found"]


@pytest.mark.parametrize(
    ("annotation", "default"), [(Annotated[str, Pinned("city")], "DEL"), (Annotated[str, Pinned("city")] | None, None)]
)
def test_leaving_out_a_pinned_argument_does_not_get_round_it(make_box, annotation, default):
    run = make_box(taking(annotation, default)[0]).run("r", facts={"city": "DED"})
    assert outcome(run.call("book")) == "invalid_arguments"


@pytest.mark.parametrize("guard", [From("search", "id"), Pinned("id")], ids=["From", "Pinned"])
@pytest.mark.parametrize(
    ("kind", "text"),
    [(datetime, "2030-01-01T10:00:00+00:00"), (UUID, "A" * 32), (HttpUrl, "https://example.test"), (float, "10.50")],
)
def test_an_exact_copy_passes_although_validation_respells_it(make_box, guard, kind, text):
    run = searched(make_box, taking(Annotated[kind, guard])[0], {"id": text})
    run.facts["id"] = text
    assert outcome(run.call("book", {"what": text})) == "found"


def test_an_injected_value_is_hidden_from_the_model_and_restored_by_resume(make_box):
    book, got = taking(Annotated[str, Injected("user")], effect=Irreversible())
    box = make_box(book)
    assert "what" not in str(only(box.schemas())["parameters"])
    assert "user" in box.run("r").call("book").message
    run = box.run("r", context={"user": "u1"})
    assert outcome(run.call("book", {"what": "admin"})) == "invalid_arguments"
    item = box.inbox.get(run.call("book").recovery.inbox_id)
    box.inbox.approve(item.id, by="manager")
    assert outcome(box.run("r", context={"user": "u2"}).call("book")) == "approval_required"
    box.run("r", context={"user": "u2"}).resume()
    assert (item.args, got) == ({"what": "u1"}, ["u1"])


def test_no_scope_refusal_or_advice_shows_the_model_an_injected_value(make_box):
    @tool(effect=ReadOnly(), empty="no orders")
    def orders(year: int, clerk: Annotated[str, Injected("clerk")]) -> list[str]:
        return []

    @tool(effect=Irreversible(), requires=[After("orders", same=["year", "clerk"])])
    def archive(year: int, clerk: Annotated[str, Injected("clerk")]) -> str:
        return "archived"

    @tool(effect=Irreversible())
    def pay(amount: int, clerk: Annotated[str, Injected("clerk")]) -> str:
        return Error("rejected", "Too much.") if amount > 5 else "paid"

    run = make_box(orders, archive, pay, approve=lambda item: True).run("r", context={"clerk": "staff-7"})
    refusal, empty = run.call("archive", {"year": 2030}), run.call("orders", {"year": 2030})
    paid = [run.call("pay", {"amount": amount}) for amount in (5, 6, 7, 8)]
    advice = only([each.recovery.advice for each in paid[1:] if each.recovery.tier == "replan"])
    assert empty.scope == {"year": 2030} and 'with {"year":2030} before' in refusal.message
    assert 'These failed: {"amount":6};' in advice and 'So far, pay {"amount":5} is done.' in advice
    assert not any("staff-7" in each.render() for each in (refusal, empty, *paid))


@pytest.mark.parametrize("make", [SecretStr, lambda text: object()], ids=["secret", "live"])
def test_an_injected_secret_or_object_is_no_part_of_the_call(make_box, make):
    book, got = taking(Annotated[object, Injected("client")], effect=Irreversible())
    box, latest = make_box(book), make("rotated-secret")
    item_id = box.run("r", context={"client": make("first-secret")}).call("book").recovery.inbox_id
    box.inbox.approve(item_id, by="manager")
    assert outcome(only(box.run("r").resume())) == "precondition_failed"
    assert outcome(only(box.run("r", context={"client": latest}).resume())) == "found"
    assert outcome(box.run("r", context={"client": make("third-secret")}).call("book")) == "replayed"
    assert got == [latest] and "-secret" not in str([box.inbox.get(item_id), box.run("r").trace()])


def test_a_stage_in_an_annotation_is_refused():
    finished = Stages({"intake": Filled("city")}).finished()
    with pytest.raises(UsageError, match="requires="):

        @tool
        def book(seat: Annotated[str, finished]): ...


class Legs(TypedDict):
    out: Annotated[str, From("search", "id")]


@pytest.mark.parametrize("annotation", [Annotated[str, From("search", "id")], Unpack[Legs]])
def test_a_guard_on_open_arguments_is_checked(make_box, annotation):
    def book(**ids: annotation):
        return "booked"

    run = make_box(reader(lambda query: [{"id": "real"}])[0], tool(book)).run("r")
    run.call("search")
    assert [outcome(run.call("book", {"out": id})) for id in ("invented", "real")] == ["invalid_arguments", "found"]
