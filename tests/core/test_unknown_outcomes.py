"""A write that may or may not have happened: verify, settle, idempotent, repeatable, and a person's word."""

import asyncio
import contextvars
import threading
from dataclasses import dataclass
from decimal import Decimal

import pytest

from tests.support.till import (
    DROPPED,
    LATE,
    LOST,
    ORDER,
    OTHER,
    WRITES,
    Receipt,
    Till,
    both_ways,
    note,
    only,
    outcome,
    yes,
)
from toolsdk import Empty, Error, Found, Irreversible, LowConfidence, ReadOnly, Reversible, Rule, UsageError, tool
from toolsdk.guards import Filled
from toolsdk.testing import Crash, with_faults

REWORDED = ORDER | {"memo": "second try"}
HOUR = 3600


def on_success():
    """An event that is set when an effect is recorded as done, and the observers that set it."""
    done = threading.Event()
    return done, [lambda event: event.kind == "effect" and event.data["state"] == "done" and done.set()]


@both_ways
@pytest.mark.parametrize("kind", WRITES)
def test_a_lost_reply_is_unknown_for_every_identical_call(make_box, clock, way, kind):
    till = Till(LOST)
    box = make_box(till.tool(kind), approve=yes)
    run = way(box.run("r"))
    results = [run.call("pay", ORDER, call_id=str(n)) for n in range(4)]
    run.progress()
    clock.advance(100 * HOUR)
    results.append(run.call("pay", ORDER))
    item = only(box.inbox.pending())
    said = {(each.code, each.maybe_applied, each.recovery.tier, each.recovery.inbox_id) for each in results}
    assert said == {("outcome_unknown", True, "ask_human", item.id)}
    assert (item.kind, item.tool, item.args["order_id"]) == ("outcome", "pay", "o1")
    assert item.id in only(run.remaining())
    assert len(till.requests) == 1


@pytest.mark.parametrize(
    ("answer", "option"),
    [
        (KeyError("card"), "errors="),
        ({"error": "gateway"}, "classify="),
        (Error("unavailable", "down"), "verify="),
        (Empty("no rows", conclusive=False), "verify="),
        (LowConfidence("paid?", 0.3, "unclear"), "verify="),
    ],
)
def test_a_doubtful_answer_is_unknown_and_only_the_author_is_told_the_option(make_box, caplog, answer, option):
    till = Till(answer)
    box = make_box(till.tool(Reversible))
    result = box.run("r").call("pay", ORDER)
    assert outcome(result) == "outcome_unknown"
    assert option not in result.render() + only(box.inbox.pending()).reason
    assert option in caplog.text and option in str(box.run("r").trace())
    assert len(till.requests) == 1


def test_a_declared_exception_is_a_plain_failure(make_box):
    box = make_box(Till(KeyError("card")).tool(Reversible, options={"errors": {KeyError: "rejected"}}))
    assert outcome(box.run("r").call("pay", ORDER)) == "rejected"
    assert box.inbox.pending() == []
    assert outcome(box.run("r").call("pay", ORDER)) == "found"


@pytest.mark.parametrize("signal", [KeyboardInterrupt, SystemExit, LookupError])
def test_a_signal_in_the_body_passes_and_leaves_it_unknown(make_box, signal):
    run = make_box(Till(signal()).tool(Reversible), passthrough=[LookupError]).run("r")
    with pytest.raises(signal):
        run.call("pay", ORDER)
    assert len(run.remaining()) == 1
    assert outcome(run.call("pay", ORDER)) == "outcome_unknown"


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_cancelled_write_is_listed_as_unknown(make_box, repeatable):
    @tool(effect=Irreversible(repeatable=repeatable))
    async def pay():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    box = make_box(pay, approve=yes)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(box.run("r").acall("pay"))
    assert only(box.inbox.pending()).kind == "outcome"


@both_ways
@pytest.mark.parametrize("is_async", [False, True])
def test_verify_is_believed_at_once_when_it_happened(make_box, way, is_async):
    till = Till(LOST)

    async def find(call):
        return till.find(call)

    box = make_box(till.tool(verify=find if is_async else till.find), approve=yes)
    run = way(box.run("r"))
    assert run.call("pay", ORDER).value == Receipt(1, Decimal(100))
    assert outcome(run.call("pay", ORDER)) == "replayed"
    assert (box.inbox.pending(), len(till.requests)) == ([], 1)


@pytest.mark.parametrize(
    "answer", [True, False, None, [], {"id": 1}, Empty("?", conclusive=False), LowConfidence(1, 0.1, "?"), KeyError()]
)
def test_any_other_answer_of_verify_leaves_it_unknown(make_box, answer):
    def verify(call):
        if isinstance(answer, Exception):
            raise answer
        return answer

    till = Till(LOST)
    run = make_box(till.tool(Reversible, verify=verify, settle=0)).run("r")
    assert [outcome(run.call("pay", ORDER)) for _ in range(2)] == ["outcome_unknown"] * 2
    assert len(till.requests) == 1


def test_did_not_happen_is_believed_only_after_settle(make_box, clock):
    till = Till(DROPPED)
    box = make_box(till.tool(verify=till.find), approve=yes)
    run = box.run("r")
    assert outcome(run.call("pay", ORDER)) == "outcome_unknown"
    clock.advance(29)
    early = run.call("pay", ORDER)
    assert (early.code, early.retry_after) == ("outcome_unknown", 1)
    clock.advance(1)
    assert outcome(run.call("pay", ORDER)) == "found"
    assert till.requests == till.charges * 2 and box.inbox.pending() == []


def test_a_request_that_lands_while_settling_is_found(make_box, clock):
    till = Till(DROPPED)
    run = make_box(till.tool(Reversible, verify=till.find)).run("r")
    run.call("pay", ORDER)
    till.charges += till.requests
    clock.advance(60)
    assert isinstance(run.call("pay", ORDER), Found)
    assert (len(till.charges), run.remaining()) == (1, [])


def test_a_slow_verify_that_looked_before_settle_is_not_believed(make_box, clock):
    till = Till(DROPPED)
    run = make_box(till.tool(Reversible, verify=lambda call: clock.advance(20) or Empty("none"))).run("r")
    run.call("pay", ORDER)
    clock.advance(20)
    assert outcome(run.call("pay", ORDER)) == "outcome_unknown"


def test_with_no_settle_a_refuted_write_is_retried_in_the_same_call(make_box):
    till = Till(DROPPED, LOST)
    run = make_box(till.tool(verify=till.find, settle=0), approve=yes).run("r")
    assert outcome(run.call("pay", ORDER)) == "found"
    assert till.requests == till.charges * 2


def test_an_abandoned_body_needs_a_person_until_it_finishes_late(make_box, clock):
    till, (done, observers) = Till(LATE), on_success()
    box = make_box(till.tool(Reversible, verify=till.find, settle=0, options={"timeout": 0.2}), observers=observers)
    run = box.run("r")
    assert outcome(run.call("pay", ORDER)) == "outcome_unknown"
    clock.advance(HOUR)
    assert outcome(run.call("pay", ORDER)) == "outcome_unknown"
    with pytest.raises(UsageError, match="still running"):
        box.inbox.resolve(only(box.inbox.pending()).id, happened=False, by="finance")
    till.released.set()
    assert done.wait(60)
    run.progress()
    assert outcome(run.call("pay", ORDER)) == "replayed"
    assert (box.inbox.pending(), len(till.requests)) == ([], 1)


@both_ways
@pytest.mark.parametrize("kind", WRITES)
def test_resolved_as_happened_goes_to_the_next_identical_call(make_box, way, kind):
    till = Till(LOST)
    box = make_box(till.tool(kind), note, approve=yes)
    run = box.run("r")
    item_id = run.call("pay", ORDER).recovery.inbox_id
    way(box.inbox).resolve(item_id, happened=True, value={"number": 9, "amount": "100"}, by="finance")
    run.progress()
    run.call("note")
    heard = run.call("pay", ORDER)
    assert heard.replayed and heard.value == Receipt(9, Decimal(100))
    assert (run.remaining(), len(till.requests)) == ([], 1)


def test_resolved_as_not_happened_waits_for_settle_and_needs_a_new_approval(make_box, clock):
    till = Till(DROPPED)
    item_id = make_box(till.tool(), approve=yes).run("r").call("pay", ORDER).recovery.inbox_id
    box = make_box(till.tool())
    with pytest.raises(UsageError, match="30 seconds"):
        box.inbox.resolve(item_id, happened=False, by="finance")
    clock.advance(30)
    box.inbox.resolve(item_id, happened=False, by="finance")
    box.inbox.approve(box.run("r").call("pay", ORDER).recovery.inbox_id, by="manager")
    assert outcome(only(box.run("r").resume())) == "found"
    assert till.requests == till.charges * 2


def test_words_do_not_settle_an_outcome(make_box):
    box = make_box(Till(LOST).tool(Reversible), ask=lambda item: "It did not go through.")
    assert "It did not go through." in box.run("r").call("pay", ORDER).recovery.advice
    assert outcome(box.run("r").call("pay", ORDER)) == "outcome_unknown"


def test_a_reworded_call_is_a_repeat_while_the_first_is_unknown(make_box):
    till = Till(LOST)
    box = make_box(till.tool(), approve=yes)
    box.run("r").call("pay", ORDER)
    assert box.inbox.get(box.run("r").call("pay", REWORDED).recovery.inbox_id).repeat
    assert len(till.charges) == 1
    assert outcome(box.run("another").call("pay", REWORDED)) == "found"


def test_a_waiting_repeat_stays_one_once_the_first_proves_to_have_happened(make_box):
    till = Till(LOST)
    box = make_box(till.tool(), approve=yes)
    run = box.run("r")
    item_id = run.call("pay", ORDER).recovery.inbox_id
    run.call("pay", REWORDED)
    box.inbox.resolve(item_id, happened=True, by="finance")
    assert (outcome(run.call("pay", REWORDED)), len(till.charges)) == ("approval_required", 1)


def test_an_approval_given_before_the_doubt_does_not_cover_a_reworded_call(make_box):
    till = Till(LOST)
    box = make_box(till.tool())
    for args in (ORDER, REWORDED):
        box.inbox.approve(box.run("r").call("pay", args).recovery.inbox_id, by="manager")
    assert [outcome(result) for result in box.run("r").resume()] == ["outcome_unknown", "approval_required"]
    assert len(till.charges) == 1


def test_an_unknown_key_holds_back_other_runs_and_not_other_keys(make_box):
    till = Till(LOST)
    box = make_box(till.tool(key="order_id", idempotent=True), approve=yes, call_attempts=1)
    box.run("a").call("pay", ORDER)
    assert outcome(box.run("b").call("pay", ORDER)) == "outcome_unknown"
    assert len(till.requests) == 1
    assert outcome(box.run("a").call("pay", OTHER)) == "found"


@both_ways
def test_an_idempotent_write_is_sent_again_under_one_key_and_one_approval(make_box, way):
    till, asked = Till(LOST, LOST, LOST, LOST), []
    box = make_box(till.tool(idempotent=True), approve=lambda item: asked.append(item) or True)
    run = way(box.run("r"))
    assert [outcome(run.call("pay", ORDER)) for _ in range(3)] == ["outcome_unknown", "found", "replayed"]
    assert till.requests == till.charges * 5
    assert (len(asked), box.inbox.pending()) == (1, [])


@pytest.mark.parametrize("call_attempts", [1, 3])
@pytest.mark.parametrize("refusal", [Error("rejected", "duplicate"), Empty("nothing is due")])
def test_a_later_refusal_does_not_clear_unknown(make_box, refusal, call_attempts):
    box = make_box(Till(LOST, refusal, refusal).tool(Reversible, idempotent=True), call_attempts=call_attempts)
    assert [outcome(box.run("r").call("pay", ORDER)) for _ in range(2)] == ["outcome_unknown"] * 2
    assert only(box.inbox.pending()).kind == "outcome"


@pytest.mark.parametrize("obstacle", ["23 hours", "rollback", "deny rule", "guard"])
def test_an_idempotent_write_is_not_sent_again_past(make_box, clock, obstacle):
    till = Till(LOST, LOST)
    pay = till.tool(Reversible, idempotent=True, options={"requires": [Filled("user")]})
    run = make_box(pay, call_attempts=1).run("r", facts={"user": "u"})
    run.call("pay", ORDER)
    clock.advance(22 * HOUR)
    run.call("pay", ORDER)
    match obstacle:
        case "23 hours":
            clock.advance(HOUR)
        case "rollback":
            run.rollback()
        case "deny rule":
            run = make_box(pay, rules=[Rule("frozen", lambda call: True, "deny")]).run("r")
        case "guard":
            del run.facts["user"]
    assert run.call("pay", ORDER).maybe_applied
    assert len(till.requests) == 2 and len(run.remaining()) == 1


def test_a_resend_carries_the_arguments_that_were_first_sent(make_box):
    sent = []

    def deploy(default):
        @tool(effect=Irreversible(idempotent=True))
        def pay(amounts: list[int], currency: str = default):
            sent.append((amounts.pop(), currency))
            raise TimeoutError

        return make_box(pay, approve=yes, call_attempts=2).run("r")

    for default in ("USD", "EUR"):
        deploy(default).call("pay", {"amounts": [1, 2]})
    assert sent == [(2, "USD")] * 4


def test_a_repeatable_failure_is_handed_back_and_holds_back_only_its_redelivery(make_box):
    till = Till(LOST)
    box = make_box(till.tool(repeatable=True), approve=yes)
    run = box.run("r")
    for _ in range(2):
        failure = run.call("pay", ORDER, call_id="a")
        assert (failure.code, failure.maybe_applied, len(till.requests)) == ("timeout", True, 1)
    assert box.inbox.pending() == run.remaining() == []
    assert [outcome(run.call("pay", ORDER, call_id=name)) for name in "bc"] == ["found", "found"]
    assert len(set(till.charges)) == 3


def test_a_redelivered_failure_that_may_have_applied_is_not_advised_to_be_retried(make_box):
    run = make_box(Till(LOST).tool(Reversible, repeatable=True)).run("r")
    first, again = (run.call("pay", ORDER, call_id="a") for _ in range(2))
    assert again.recovery.advice == first.recovery.advice


def test_a_write_that_was_not_idempotent_when_it_was_sent_is_not_sent_again(make_box):
    till = Till(LOST)
    make_box(till.tool(), approve=yes).run("r").call("pay", ORDER)
    assert outcome(make_box(till.tool(idempotent=True)).run("r").call("pay", ORDER)) == "outcome_unknown"
    assert len(till.requests) == 1


@pytest.mark.parametrize("fault", [None, LOST], ids=["done", "unknown"])
@pytest.mark.parametrize("keys", [((), "order_id"), ("order_id", ()), ("order_id", ("order_id", "amount"))], ids=str)
def test_a_deploy_that_changes_the_key_does_not_forget_the_runs_effects(make_box, keys, fault):
    till = Till(fault)
    for key in keys:
        make_box(till.tool(key=key), approve=yes).run("r").call("pay", ORDER)
    assert len(till.charges) == 1


def test_resends_that_are_never_confirmed_come_to_an_end(make_box):
    till = Till(*[LOST] * 99)
    run = make_box(till.tool(Reversible, idempotent=True), call_attempts=1, max_calls=10).run("r")
    for _ in range(20):
        run.call("pay", ORDER)
    assert len(till.requests) <= 10


def test_an_undo_gets_a_resolved_value_as_the_tools_type(make_box):
    till = Till(LOST)
    box = make_box(till.tool(Reversible))
    item_id = box.run("r").call("pay", ORDER).recovery.inbox_id
    box.inbox.resolve(item_id, happened=True, value={"number": 9, "amount": "100"}, by="finance")
    box.run("r").rollback()
    assert till.refunds == [Receipt(9, Decimal(100))]


@dataclass
class Charge:
    amount: Decimal


def lost_payment(verify):
    @tool(effect=Irreversible(verify=verify))
    def pay() -> Charge:
        raise TimeoutError

    return pay


def test_what_verify_finds_has_the_tools_type_at_once(make_box):
    run = make_box(lost_payment(lambda call: Found({"amount": Decimal(5)})), approve=yes).run("r")
    assert [run.call("pay").unwrap() for _ in range(2)] == [Charge(Decimal(5))] * 2


@pytest.mark.parametrize(("verify", "said"), [(lambda call: True, "must return"), (lambda call: {}["x"], "KeyError")])
def test_a_broken_verify_is_named_in_the_inbox(make_box, verify, said):
    box = make_box(lost_payment(verify), approve=yes)
    assert box.run("r").call("pay").code == "outcome_unknown"
    assert said in box.inbox.pending()[0].reason


@pytest.mark.parametrize("answer", [Error("timeout", "No reply."), Empty("no receipt yet")], ids=["error", "empty"])
def test_a_write_that_passes_on_an_inner_reads_result_is_in_doubt(make_box, answer):
    charges, receipt = [], tool(lambda: answer, name="receipt", effect=ReadOnly())

    @tool(effect=Irreversible(key="order"))
    def pay(order: str):
        charges.append(order)
        return receipt()

    run = make_box(pay, approve=yes).run("r")
    assert ([run.call("pay", {"order": "A"}).code for _ in range(2)], charges) == (["outcome_unknown"] * 2, ["A"])


def test_the_resend_that_would_settle_an_effect_is_not_barred_as_a_repeat(make_box):
    pay = with_faults(tool(lambda: "paid", name="pay", effect=Irreversible(idempotent=True)), *["fail_before"] * 4)
    run = make_box(pay, approve=yes, call_attempts=1).run("r")
    assert [run.call("pay").kind for _ in range(5)] == ["error"] * 4 + ["found"]


def test_the_ask_hook_hears_once_of_an_unknown_that_a_crash_left(make_box, clock):
    asked, pay = [], with_faults(tool(lambda: "paid", name="pay", effect=Irreversible()), "crash_after")
    run = make_box(pay, approve=yes, ask=asked.append).run("r")
    with pytest.raises(Crash):
        run.call("pay")
    clock.advance(60)
    assert [run.call("pay").code for _ in range(2)] == ["outcome_unknown"] * 2
    assert [item.kind for item in asked] == ["outcome"]


def test_an_id_that_met_an_unknown_effect_stands_for_it_when_redelivered(make_box):
    ran = []
    hold = tool(lambda: ran.append(1), name="hold", effect=Reversible(undo=lambda call, value: None))
    box = make_box(with_faults(hold, "lose_reply"))
    run = box.run("r")
    item_id = [run.call("hold", call_id=each) for each in "ab"][-1].recovery.inbox_id
    box.inbox.resolve(item_id, happened=True, by="finance")
    assert ([run.call("hold", call_id=each).replayed for each in "ab"], ran) == ([True, True], [1])


def test_resuming_does_not_take_a_call_id_back_from_a_later_write(make_box):
    hold = tool(lambda: "held", name="hold", effect=Reversible(undo=lambda call, value: None))
    box = make_box(hold, tool(lambda: "paid", name="pay", effect=Irreversible()))
    run = box.run("r")
    item_id = run.call("pay", call_id="0").recovery.inbox_id
    run.call("hold", call_id="0")
    box.inbox.approve(item_id, by="finance")
    run.resume()
    assert run.call("hold", call_id="0").replayed


@pytest.mark.parametrize("during", ["verify", "the wait before a resend"])
def test_a_reworded_call_is_a_repeat_while_the_first_is_being_settled(make_box, clock, monkeypatch, during):
    def reword(*_):
        seen.append(outcome(contextvars.Context().run(run.call, "pay", ORDER | {"memo": "again"})))
        return Found("paid")

    seen, till = [], Till(LOST)
    monkeypatch.setattr(clock, "sleep", reword)
    run = make_box(till.tool(**{"verify": reword} if during == "verify" else {"idempotent": True}), approve=yes).run(
        "r"
    )
    assert (outcome(run.call("pay", ORDER)), seen, len(till.charges)) == ("found", ["approval_required"], 1)
