"""Order and facts are checked before the body runs, and declarations before any run."""

import subprocess
import sys
from typing import Annotated

import pytest

from tests.support.guarded import OFFERS, OfferId, searched, taking
from tests.support.till import ORDER, OTHER, Till, both_ways, outcome, reader, tier, yes
from toolsdk import Error, Found, Irreversible, ReadOnly, Reversible, UsageError, tool
from toolsdk.guards import After, Filled, From, Injected, Pinned, Stages


@both_ways
def test_a_booking_before_its_price_is_refused(make_box, way):
    price, _ = taking(name="price", effect=ReadOnly())
    book, got = taking(requires=[After("price", same="what")])
    run = way(make_box(price, book).run("r"))
    assert run.available() == ["price"]
    run.call("price", {"what": "A"})
    refusal = run.call("book", {"what": "B"})
    assert (refusal.code, got) == ("precondition_failed", [])
    assert "price" in refusal.message and '"B"' in refusal.message
    assert run.available() == ["price", "book"]
    assert outcome(run.call("book", {"what": "A"})) == "found"


def test_after_needs_a_success_that_still_stands(make_box):
    run = make_box(Till(Error("rejected", "no")).tool(Reversible), taking(requires=[After("pay")])[0]).run("r")
    steps = [lambda: run.call("pay", ORDER), lambda: run.call("pay", ORDER), run.rollback]
    results = [outcome((step(), run.call("book", {"what": "A"}))[1]) for step in steps]
    assert results == ["precondition_failed", "found", "precondition_failed"]


def test_after_holds_while_an_earlier_success_is_kept(make_box):
    run = make_box(Till().tool(Reversible), taking(requires=[After("pay")])[0]).run("r")
    run.call("pay", ORDER)
    kept = run.effects()
    run.call("pay", OTHER)
    run.rollback(keep=kept)
    assert outcome(run.call("book", {"what": "A"})) == "found"


@pytest.mark.parametrize(
    ("facts", "at_least", "missing"),
    [
        ({"gst": 0, "email": False}, None, None),
        ({"gst": "1", "email": " "}, None, "email"),
        ({"gst": [], "email": None}, 1, "gst, email"),
        ({"email": "a"}, 1, None),
    ],
)
def test_a_booking_before_a_mandatory_field_is_refused(make_box, facts, at_least, missing):
    run = make_box(taking(requires=[Filled("gst", "email", at_least=at_least)])[0]).run("r", facts=facts)
    assert run.available() == ([] if missing else ["book"])
    result = run.call("book", {"what": "A"})
    assert (result.code == "precondition_failed" and missing in result.message) if missing else result.value


def test_a_predicate_is_named_by_its_docstring_and_refuses_if_it_raises(make_box):
    async def is_small(call):
        """The party is of nine or fewer."""
        return int(call.args["what"]) < 10

    run = make_box(taking(requires=[is_small])[0]).run("r")
    results = [run.call("book", {"what": what}) for what in ("10", "many", "9")]
    assert [outcome(each) for each in results] == ["precondition_failed", "precondition_failed", "found"]
    assert "nine or fewer" in results[0].message


def test_a_refusal_that_was_repeated_ends_with_its_cause(make_box):
    run = make_box(taking(requires=[Filled("gst")])[0]).run("r")
    assert {outcome(run.call("book", {"what": "A"})) for _ in range(4)} == {"precondition_failed"}
    run.facts["gst"] = "1"
    assert outcome(run.call("book", {"what": "A"})) == "found"


@pytest.mark.parametrize("guard", [Filled("gst"), lambda call: "gst" in call.run.facts], ids=["declared", "predicate"])
def test_a_guard_is_checked_again_after_a_slow_approval(make_box, guard):
    book, got = taking(requires=[guard], effect=Irreversible())
    run = make_box(book, approve=lambda item: bool(run.facts.pop("gst"))).run("r", facts={"gst": "1"})
    assert (outcome(run.call("book", {"what": "A"})), got) == ("precondition_failed", [])


def test_the_stage_comes_from_the_facts_and_not_from_the_model(make_box):
    stages = Stages({"scope": Filled("trigger", "outputs"), "detail": lambda facts: facts.get("steps", 0) > 1})
    finish, got = taking(requires=[stages.finished()])
    run = make_box(finish).run("r", facts={"trigger": "email", "steps": 2})
    refusal = run.call("book", {"what": "scope is finished"})
    assert refusal.code == "precondition_failed" and "'scope'" in refusal.message and "outputs" in refusal.message
    assert (stages.current(run.facts), stages.missing(run.facts), got) == ("scope", ["outputs"], [])
    run.facts.update(outputs=["report"], steps=1)
    assert (stages.current(run.facts), run.available()) == ("detail", [])
    run.facts["steps"] = 2
    assert (stages.current(run.facts), outcome(run.call("book", {"what": ""}))) == (None, "found")


@pytest.mark.parametrize("options", [{"annotation": OfferId}, {"requires": [Filled("a")]}, {"cost": "what"}])
def test_a_guarded_read_needs_a_run(options):
    with pytest.raises(UsageError, match="run"):
        taking(effect=ReadOnly(), **options)[0]("1")


@pytest.mark.parametrize(
    ("declare", "says"),
    [
        (lambda: [taking(Annotated[str, From("serch")])], "search"),
        (lambda: [taking(list[Annotated[str, From("nope")]])], "nope"),
        (lambda: [taking(requires=[After("serch")])], "search"),
        (lambda: [taking(requires=[After("search", same="what")])], "what"),
        (lambda: [taking(requires=[After("search", same="query")])], "query"),
        (lambda: [taking(cost="waht")], "what"),
        (lambda: [taking(effect=Irreversible(key="waht"))], "what"),
        (lambda: [taking(requires=[After("book")])], "cycle"),
        (lambda: [taking(requires=[After("b")]), taking(Annotated[str, From("book")], name="b")], "cycle"),
        (lambda: [taking(requires=After("search"))], "list"),
        (lambda: [taking(requires=[From("search")])], "requires"),
        (lambda: [taking(Annotated[str, After("search")])], "requires"),
        (lambda: [taking("Annotated[NotImported, From('search')]")], "NotImported"),
        (lambda: [taking(Annotated[str, Pinned])], "Pinned"),
        (lambda: [taking(list[Annotated[str, Injected("user")]])], "Injected"),
    ],
)
def test_an_invalid_declaration_raises_by_the_time_the_toolbox_is_built(make_box, declare, says):
    with pytest.raises((UsageError, TypeError, ValueError), match=says):
        make_box(reader(str)[0], *(each for each, _ in declare()))


@pytest.mark.parametrize(
    "options",
    [
        {"annotation": Annotated[str, Injected("user")] | None},
        {"annotation": OfferId, "parameters": {"type": "object", "properties": {"what": {"type": "string"}}}},
    ],
    ids=["optional", "own schema"],
)
def test_a_guard_is_never_dropped_in_silence(make_box, options):
    assert outcome(searched(make_box, taking(**options)[0]).call("book", {"what": "invented"})) == "invalid_arguments"


def test_a_tool_may_take_its_own_cursor(make_box):
    more, _ = taking(Annotated[str | None, From("book")], None, effect=ReadOnly())
    run = make_box(more).run("r")
    assert [outcome(run.call("book", args)) for args in ({}, {"what": "booked"})] == ["found", "found"]


ELSEWHERE = """
import sys
from toolsdk import Policy, Toolbox
from tests.core.test_requires import guarded_tools
run = Toolbox(guarded_tools(), ledger=sys.argv[1], policy=Policy(budget=150)).run("r", facts={"gst": "1"})
run.call("search")
run.call("pay", {"order_id": "o1", "amount": 100}).unwrap()
"""


def guarded_tools():
    book, _ = taking(OfferId, requires=[After("pay"), Filled("gst")])
    return [reader(lambda query: OFFERS)[0], Till().tool(Reversible, options={"cost": "amount"}), book]


def test_guards_hold_between_processes(make_box, ledger, pytestconfig):
    run = make_box(*guarded_tools(), budget=150).run("r")
    assert outcome(run.call("book", {"what": "Yx7-aB"})) == "invalid_arguments"
    subprocess.run([sys.executable, "-c", ELSEWHERE, ledger], cwd=pytestconfig.rootpath, check=True)
    calls = [("book", {"what": "yx7-ab"}), ("book", {"what": "Yx7-aB"}), ("pay", OTHER)]
    assert [outcome(run.call(*call)) for call in calls] == ["invalid_arguments", "found", "budget_exceeded"]


@both_ways
def test_a_guard_reads_the_evidence_and_says_how_to_repair_the_step(make_box, way):
    @tool(effect=ReadOnly())
    def booking(number: int, user: Annotated[str, Injected("user")], verbose: bool = False) -> dict:
        return {"refundable": number == 1}

    def is_refundable(call):
        if not isinstance(found := call.run.last("booking", call.args), Found):
            return Error("precondition_failed", "Read the booking first.")
        return found.value["refundable"] or Error("denied", "Offer a change of date.")

    @tool(effect=Irreversible(), requires=[is_refundable])
    def cancel(number: int, user: Annotated[str, Injected("user")]) -> str:
        return "cancelled"

    box = make_box(booking, cancel, approve=yes)
    run = way(box.run("r", context={"user": "u1"}))
    assert run.call("cancel", {"number": 1}).message == "Read the booking first."
    run.call("booking", '{"number": "1", "verbose": false}')
    run.call("booking", {"number": 2})
    refused = run.call("cancel", {"number": 2})
    assert (refused.code, refused.message, tier(refused)) == ("denied", "Offer a change of date.", "replan")
    assert outcome(box.run("r", context={"user": "u2"}).call("cancel", {"number": 1})) == "precondition_failed"
    assert outcome(run.call("cancel", {"number": 1})) == "found"
    assert (run.last("booking").value, run.last("booking", {"number": 3})) == ({"refundable": False}, None)
    for name, arguments, said in (("booking", {"numbr": 1}, "numbr"), ("boking", {}, "Did you mean 'booking'")):
        with pytest.raises(UsageError, match=said):
            run.last(name, arguments)


def test_a_guards_error_never_says_that_the_call_may_have_run(make_box):
    pay = tool(lambda: "paid", name="pay", effect=Irreversible(), requires=[lambda call: Error("timeout", "slow")])
    box = make_box(pay, approve=yes)
    result = box.run("r").call("pay")
    assert (result.code, result.maybe_applied, box.run("r").effects()) == ("timeout", False, [])
