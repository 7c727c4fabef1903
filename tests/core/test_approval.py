"""An approval covers one effect, as it was shown, once."""

import contextvars
import uuid
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, SecretStr

from tests.support.till import ORDER, OTHER, Till, both_ways, events, manager, note, only, outcome, reader, tier, yes
from toolsdk import Decision, DryRunnable, Empty, Error, Found, Irreversible, Reversible, Rule, tool
from toolsdk.extend import pending_approval

ALLOW, ASK, DENY = ([Rule(f"{then} all", lambda call: True, then)] for then in ("allow", "ask", "deny"))


def approve(box, args=ORDER, name="pay"):
    box.inbox.approve(box.run("r").call(name, args).recovery.inbox_id, by="manager")


@both_ways
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (True, "found"),
        (Decision(True, by="manager"), "found"),
        (False, "denied"),
        (Decision(False, "manager", "too dear"), "denied"),
        (None, "approval_required"),
    ],
)
def test_the_hook_decides(make_box, way, is_async, answer, expected):
    async def later(item):
        return answer

    till = Till()
    box = make_box(till.tool(), approve=later if is_async else lambda item: answer)
    assert outcome(way(box.run("r")).call("pay", ORDER)) == expected
    assert (len(till.requests), len(box.inbox.pending())) == (expected == "found", answer is None)


@pytest.mark.parametrize("hook", [lambda item: "yes", lambda item: 1, lambda item: item, lambda item: 1 / 0])
def test_anything_else_is_not_a_yes(make_box, hook):
    run = make_box(Till().tool(), approve=hook).run("r")
    assert outcome(run.call("pay", ORDER)) == "approval_required"
    assert "not a yes" in events(run, "approval")[-1]["text"]


def test_a_call_waits_under_one_item_and_runs_once_after_a_yes(make_box):
    till = Till(Error("rejected", "declined"))
    box = make_box(till.tool(DryRunnable))
    run = box.run("r")
    results = [run.call("pay", ORDER) for _ in range(2)]
    item = only(box.inbox.pending())
    assert {(each.code, tier(each), each.recovery.inbox_id) for each in results} == {
        ("approval_required", "ask_human", item.id)
    }
    assert (item.kind, item.run_id, item.tool, item.repeat) == ("approval", "r", "pay", False)
    assert (item.args, item.preview) == (ORDER | {"memo": ""}, {"total": 100})
    box.inbox.approve(item.id, by="manager")
    assert outcome(box.run("another").call("pay", ORDER)) == "approval_required"
    assert outcome(run.call("pay", ORDER | {"amount": 101})) == "approval_required"
    assert [outcome(run.call("pay", ORDER)) for _ in range(2)] == ["rejected", "approval_required"]
    assert (run.resume(), len(till.requests)) == ([], 1)


@both_ways
def test_resume_runs_the_approved_calls_after_a_restart(make_box, way):
    till = Till()
    box = make_box(till.tool())
    approve(box)
    box.run("r").call("pay", OTHER)
    approve(box, ORDER | {"amount": "0.10"})
    run = way(make_box(till.tool()).run("r"))
    assert [each.value.amount for each in run.resume()] == [100, Decimal("0.10")]
    assert (run.resume(), len(till.charges), len(run.remaining())) == ([], 2, 1)


class Booking(BaseModel):
    day: date
    seats: set[int]
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.mark.parametrize("how", ["resume", "call again"])
def test_the_body_gets_what_the_approver_saw(make_box, how):
    @tool(effect=Irreversible())
    def book(booking: Booking, nonce: uuid.UUID = Field(default_factory=uuid.uuid4)):  # noqa: B008
        return [booking.day, booking.seats, str(booking.reference), str(nonce)]

    box, args = make_box(book), {"booking": {"day": "2030-01-02", "seats": [1]}}
    shown = box.inbox.get(box.run("r").call("book", args).recovery.inbox_id)
    box.inbox.approve(shown.id, by="manager")
    result = only(box.run("r").resume()) if how == "resume" else box.run("r").call("book", args)
    assert result.value[:2] == [date(2030, 1, 2), {1}]
    assert how != "resume" or result.value[2:] == [str(shown.args["booking"]["reference"]), str(shown.args["nonce"])]
    assert outcome(box.run("r").call("book", args)) == "replayed"


def test_resume_never_runs_a_masked_value(make_box):
    @tool(effect=Irreversible())
    def sign_in(pin: SecretStr):
        return pin.get_secret_value() == "pin-1234"

    box = make_box(sign_in)
    approve(box, {"pin": "pin-1234"}, "sign_in")
    refusal = only(box.run("r").resume())
    assert refusal.code == "precondition_failed" and "secret" in refusal.message
    assert outcome(box.run("r").call("sign_in", {"pin": "pin-9999"})) == "approval_required"
    assert box.run("r").call("sign_in", {"pin": "pin-1234"}).value is True


def test_resume_goes_down_the_whole_path(make_box):
    till = Till()
    approve(make_box(till.tool()))
    assert outcome(only(make_box(till.tool()).run("r", dry_run=True).resume())) == "denied"
    assert outcome(only(make_box(till.tool(), rules=DENY).run("r").resume())) == "denied"
    assert till.requests == []


def test_a_failure_from_resume_goes_to_the_next_identical_call(make_box):
    box = make_box(Till(Error("rejected", "declined")).tool())
    approve(box)
    box.run("r").resume()
    assert [outcome(box.run("r").call("pay", ORDER)) for _ in range(2)] == ["rejected", "approval_required"]


def test_two_runs_that_were_approved_for_one_key_make_one_effect(make_box):
    till = Till()
    box = make_box(till.tool(key="order_id"))
    for name in "ab":
        box.inbox.approve(box.run(name).call("pay", ORDER).recovery.inbox_id, by="manager")
    assert [outcome(only(box.run(name).resume())) for name in "ab"] == ["found", "replayed"]
    assert (len(till.charges), box.run("b").remaining()) == (1, [])


@pytest.mark.parametrize(("age", "expected"), [(24 * 3600 - 1, "found"), (24 * 3600, "approval_required")])
def test_an_approval_expires(make_box, clock, age, expected):
    box = make_box(Till().tool())
    approve(box)
    clock.advance(age)
    assert outcome(only(box.run("r").resume())) == expected
    assert all("expired" in item.reason for item in box.inbox.pending())


@pytest.mark.parametrize("rises_again", [False, True])
def test_a_preview_that_changed_is_asked_about_again_but_not_for_ever(make_box, rises_again):
    till = Till()
    box = make_box(till.tool(DryRunnable))
    approve(box)
    till.fee = 20
    assert outcome(only(box.run("r").resume())) == "approval_required"
    item = only(box.inbox.pending())
    assert item.preview == {"total": 120} and "total" in item.reason
    box.inbox.approve(item.id, by="manager")
    till.fee += rises_again
    result = box.run("r").call("pay", ORDER)
    assert (outcome(result), len(till.charges)) == (("precondition_failed", 0) if rises_again else ("found", 1))


def test_a_preview_that_never_holds_still_names_the_field(make_box):
    till = Till()
    run = make_box(till.tool(DryRunnable, preview=lambda call: {"total": 1, "at": uuid.uuid4()}), approve=yes).run("r")
    result = run.call("pay", ORDER)
    assert (result.code, till.requests) == ("precondition_failed", [])
    assert "at from" in result.message and "total" not in result.message


def test_a_preview_that_is_an_object_is_bound_by_what_it_holds(make_box):
    class Quote:
        def __init__(self, call):
            self.total = call.args["amount"] + till.fee

        def __repr__(self):
            return "<Quote>"

    till = Till()
    box = make_box(till.tool(DryRunnable, preview=Quote))
    approve(box)
    till.fee = 900
    box.run("r").resume()
    assert till.charges == []


@pytest.mark.parametrize(
    ("preview", "expected"),
    [
        (lambda call: 1 / 0, "internal"),
        (lambda call: {"error": "sold out"}, "rejected"),
        (lambda call: Empty("sold out"), "empty"),
    ],
)
def test_a_failed_preview_is_the_result(make_box, preview, expected):
    till = Till()
    box = make_box(till.tool(DryRunnable, preview=preview), approve=yes)
    result = box.run("r").call("pay", ORDER)
    assert (outcome(result), getattr(result, "maybe_applied", False)) == (expected, False)
    assert till.requests == box.inbox.pending() == []


@pytest.mark.parametrize("is_approved", [False, True])
def test_a_newer_call_with_the_same_key_voids_the_approval(make_box, is_approved):
    till = Till()
    box = make_box(till.tool(key="order_id"))
    approve(box) if is_approved else box.run("r").call("pay", ORDER)
    box.run("r").call("pay", ORDER | {"amount": 90})
    assert (only(box.inbox.pending()).args["amount"], box.run("r").resume()) == (90, [])


def test_without_a_key_the_new_item_says_that_an_earlier_one_waits(make_box):
    box = make_box(Till().tool())
    for args in (ORDER, OTHER):
        box.run("r").call("pay", args)
    first, second = box.inbox.pending()
    assert first.id in second.reason


@pytest.mark.parametrize("policy", [{"rules": ALLOW}, {"approve": yes}, {}])
@pytest.mark.parametrize("kind", ["write", "keyed", "read"])
def test_a_denial_stands_whatever_the_rules_say_later(make_box, kind, policy):
    pay = reader(str, "pay")[0] if kind == "read" else Till().tool(Reversible, key="order_id" * (kind == "keyed") or ())
    args = {"query": "a"} if kind == "read" else ORDER
    box = make_box(pay, rules=ASK)
    box.inbox.deny(box.run("r").call("pay", args).recovery.inbox_id, by="manager", reason="too dear")
    run = make_box(pay, note, **policy).run("r")
    run.progress()
    denial = run.call("pay", args)
    assert (denial.code, tier(denial)) == ("denied", "replan") and "too dear" in denial.message
    run.call("note")
    assert outcome(run.call("pay", args)) == "denied"
    run.progress()
    assert "denied before" in box.inbox.get(run.call("pay", args).recovery.inbox_id).reason
    run.rollback()
    assert outcome(run.call("pay", args)) == "approval_required"
    assert outcome(make_box(pay, approve=manager).run("r").call("pay", args)) == "found"


def test_a_denial_is_not_worn_down_by_other_arguments_under_its_key(make_box):
    pay = Till().tool(key="order_id")
    run = make_box(pay, approve=lambda item: False if item.args["amount"] == 100 else None).run("r")
    for amount in range(100, 160):
        run.call("pay", ORDER | {"amount": amount})
    assert outcome(make_box(pay, approve=yes).run("r").call("pay", ORDER)) == "denied"


@pytest.mark.parametrize("decision", [Decision(True), Decision(True, by=" ")])
def test_a_yes_with_no_name_leaves_a_repeat_waiting(make_box, decision):
    run = make_box(Till().tool(), approve=lambda item: decision).run("r")
    run.call("pay", ORDER)
    run.progress()
    assert outcome(run.call("pay", ORDER)) == "approval_required"


def test_the_inbox_wins_over_a_hook_that_answers_later(make_box):
    box = make_box(Till().tool(), approve=lambda item: box.inbox.deny(item.id, by="finance") or True)
    assert "finance" in box.run("r").call("pay", ORDER).message


def test_an_approver_cannot_change_the_arguments(make_box):
    run = make_box(Till().tool(), approve=lambda item: item.args.update(amount=1) or True).run("r")
    assert run.call("pay", ORDER).value.amount == 100


def test_asking_whether_a_call_would_wait_runs_nothing_and_spends_no_approval(make_box):
    till = Till()
    box = make_box(till.tool(), max_calls=1)
    run = box.run("r")
    box.inbox.approve(pending_approval(run, "pay", ORDER).id, by="manager")
    assert (pending_approval(run, "pay", ORDER), till.requests) == (None, [])
    assert outcome(run.call("pay", ORDER)) == "found"


def test_resume_runs_with_the_generated_argument_that_the_preview_showed(make_box):
    @tool(effect=DryRunnable(preview=lambda call: call.args))
    def pay(reference: uuid.UUID = Field(default_factory=uuid.uuid4)):  # noqa: B008
        return str(reference)

    box = make_box(pay)
    shown = box.inbox.get(box.run("r").call("pay").recovery.inbox_id)
    box.inbox.approve(shown.id, by="manager")
    assert [result.unwrap() for result in box.run("r").resume()] == [str(shown.args["reference"])]


class Cart(BaseModel):
    totals: list[int]


class Basket:
    def __init__(self, totals):
        self.totals = totals


@pytest.mark.parametrize(
    ("make", "totals", "expected"),
    [
        (lambda totals: Cart.model_construct(totals=totals), lambda cart: cart.totals, [[10]]),
        (lambda totals: {"lines": (totals,)}, lambda cart: cart["lines"][0], [[10]]),
        (Basket, lambda cart: cart.totals, []),
    ],
    ids=["model", "nested", "an object that cannot be copied"],
)
def test_arguments_that_change_while_the_approver_decides_do_not_run(make_box, make, totals, expected):
    charged, mine = [], [10]
    pay = tool(lambda order, cart: charged.append([*totals(cart)]), name="pay", effect=Irreversible(key="order"))
    make_box(pay, approve=lambda item: mine.append(9000) or True).run("r").call("pay", {"order": 1, "cart": make(mine)})
    assert charged == expected


def test_a_body_gets_the_callers_own_object_if_it_has_not_changed(make_box):
    @tool(effect=Irreversible())
    def pay(cart: Cart) -> None:
        cart.totals.clear()

    cart = Cart(totals=[10])
    make_box(pay, approve=yes).run("r").call("pay", {"cart": cart})
    assert cart.totals == []


@pytest.mark.parametrize("preview", [lambda call: iter(range(50_000)), lambda call: Found([1], partial=True)])
def test_a_partial_preview_is_not_shown_as_whole(make_box, preview):
    box = make_box(tool(lambda: "deleted", name="purge", effect=DryRunnable(preview=preview)))
    assert "not whole" in box.run("dry", dry_run=True).call("purge").message
    box.run("r").call("purge")
    assert "not whole" in only(box.inbox.pending()).reason


def test_an_approval_of_a_whole_preview_does_not_cover_the_first_part_of_more(make_box):
    previews = iter([Found([1]), Found([1], partial=True)])
    box = make_box(tool(lambda: "deleted", name="purge", effect=DryRunnable(preview=lambda call: next(previews))))
    box.inbox.approve(box.run("r").call("purge").recovery.inbox_id, by="finance")
    assert outcome(only(box.run("r").resume())) == "approval_required"


@pytest.mark.parametrize("how", ["resume", "call"])
def test_an_approved_call_that_met_an_outage_is_not_lost(make_box, how):
    till = Till(*[Error("unavailable", "down", maybe_applied=False)] * 3)
    box = make_box(till.tool(key="order_id"))
    run = box.run("r")
    box.inbox.approve(run.call("pay", ORDER).recovery.inbox_id, by="finance")
    assert outcome(only(run.resume())) == "unavailable"
    assert "approved and has not run" in only(run.remaining())
    run.progress()
    assert outcome(only(run.resume()) if how == "resume" else run.call("pay", ORDER)) == "found"
    assert (run.resume(), len(till.charges)) == ([], 1)


def test_an_approval_is_spent_by_a_refusal_that_will_not_pass(make_box):
    box = make_box(Till(Error("rejected", "declined")).tool())
    box.inbox.approve(box.run("r").call("pay", ORDER).recovery.inbox_id, by="finance")
    assert [outcome(result) for result in box.run("r").resume() + box.run("r").resume()] == ["rejected"]


def test_two_resumes_do_not_drop_a_call_whose_preview_changed(make_box):
    def quote(call):
        if meanwhile:
            contextvars.Context().run(meanwhile.pop())
        return price

    meanwhile, price = [], 100
    box = make_box(tool(lambda: "paid", name="pay", effect=DryRunnable(preview=quote)))
    box.inbox.approve(box.run("r").call("pay").recovery.inbox_id, by="finance")
    price = 110
    meanwhile.append(box.run("r").resume)
    assert outcome(only(box.run("r").resume())) == "approval_required"
    assert only(box.inbox.pending()).preview == 110


def test_a_run_that_stopped_while_the_hook_was_out_does_not_write(make_box):
    def approve(item):
        for _ in range(30):
            contextvars.Context().run(run.call, "search")
        return True

    till = Till()
    run = make_box(till.tool(), reader(lambda query: [1])[0], approve=approve).run("r")
    assert (outcome(run.call("pay", ORDER)), till.charges) == ("stopped", [])


def test_a_rule_that_comes_true_while_the_hook_is_out_denies(make_box):
    till, frozen = Till(), []
    rules = [Rule("freeze", lambda call: frozen, "deny")]
    box = make_box(till.tool(), rules=rules, approve=lambda item: frozen.append(1) or True)
    assert (outcome(box.run("r").call("pay", ORDER)), till.charges, box.run("r").remaining()) == ("denied", [], [])
