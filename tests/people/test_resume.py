"""`box.resume()`, and how its results reach the model."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Annotated

import pytest
from pydantic import SecretStr

from tests.people.refunds import ALLOW, CALL, Books, asked, values
from tests.support.till import LATE, ORDER, Till, both_ways, only, outcome, reader
from toolsdk import Error, Found, Irreversible, Policy, Rule, Toolbox, tool
from toolsdk.guards import Injected
from toolsdk.testing import Crash, with_faults


def approved(box, run_id, *call):
    box.inbox.approve(item_id := asked(box.run(run_id), *call), by="finance")
    return item_id


@both_ways
def test_one_pass_runs_the_approved_calls_of_all_runs_and_leaves_other_tools_alone(make_box, books, way):
    mail = tool(lambda: "sent", name="mail", effect=Irreversible())
    both = make_box(books.tool(), mail)
    for name, amount in (("z", 1), ("a", 2)):
        approved(both, name, CALL | {"amount": amount})
    approved(both, "a", {}, "mail"), asked(both.run("waits"))
    refunds = way(make_box(books.tool()))
    assert (values(refunds.resume()), refunds.resume()) == (["refunded 1", "refunded 2"], [])
    assert values(both.resume()) == ["sent"]


def test_context_gives_each_run_its_injected_values(make_box):
    @tool(effect=Irreversible())
    def pay(key: Annotated[SecretStr, Injected("api_key")]) -> int:
        return len(key.get_secret_value())

    box, keys = make_box(pay), {"a": "sk-12345", "b": "sk-123456"}
    for name, key in keys.items():
        box.inbox.approve(asked(box.run(name, tenant=name, context={"api_key": key}), {}, "pay"), by="finance")
    assert values(box.resume()) == ["precondition_failed"] * 2
    assert values(box.resume(context=lambda run: {"api_key": {"b": keys["b"]}[run.tenant]})) == [
        "precondition_failed",
        9,
    ]

    async def context(run):
        return {"api_key": keys[run.id]}

    assert values(box.resume(context=context)) == [8]


@pytest.mark.parametrize("how", ["verify", "idempotent"])
def test_a_crashed_write_is_settled(make_box, clock, books, key, how):
    with pytest.raises(Crash):
        make_box(with_faults(books.tool(key=key, **{how: True}), "crash_after"), rules=[ALLOW]).run("r").call(
            "refund", CALL
        )
    clock.advance(31)
    box = make_box(books.tool(key=key, **{how: True}), rules=[ALLOW])
    assert (values(box.resume()), box.resume(), box.inbox.pending()) == (["refunded 900"], [], [])
    assert "refunded 900" in box.run("r").catch_up() and books.amounts == [900]


def test_the_loser_of_a_race_to_settle_is_told_that_it_happened(make_box):
    def verify(call):
        if rivals:  # The rival settles it while this look-up is under way.
            with ThreadPoolExecutor() as pool:
                assert values(pool.submit(rivals.pop().resume).result()) == ["paid"]
        return Found("paid")

    @tool(effect=Irreversible(verify=verify))
    def pay() -> str:
        raise TimeoutError

    make_box(tool(pay.__wrapped__, effect=Irreversible()), rules=[ALLOW]).run("r").call("pay")
    box, *rivals = make_box(pay), make_box(pay)
    assert (values(box.resume()), rivals, box.inbox.pending()) == (["paid"], [], [])


def test_an_outcome_that_only_a_person_can_settle_is_left_alone(make_box):
    box = make_box(Books("lost").tool(), rules=[ALLOW])
    box.run("r").call("refund", CALL)
    assert (box.resume(), only(box.inbox.pending()).kind) == ([], "outcome")


@pytest.mark.parametrize("found_by", ["verify", "a person"])
@pytest.mark.parametrize("policy", [{"rules": [ALLOW]}, {"approve": lambda item: True}], ids=["allowed", "by a hook"])
def test_a_write_that_did_not_happen_waits_again_as_an_approval(make_box, clock, key, policy, found_by):
    books = Books("dropped")
    box = make_box(books.tool(key=key, verify=found_by == "verify"), **policy)
    assert box.run("r").call("refund", CALL).code == "outcome_unknown"
    clock.advance(31)
    if found_by == "a person":
        box.inbox.resolve(only(box.inbox.pending()).id, happened=False, by="finance")
    assert (values(box.resume()), box.resume(), books.amounts) == (["approval_required"], [], [])
    item = only(box.inbox.pending())
    assert "did not happen" in item.reason
    box.inbox.approve(item.id, by="finance")
    assert (values(box.resume()), books.amounts) == (["refunded 900"], [900])


@pytest.mark.parametrize("then", ["made again", "denied", "rolled back"])
def test_it_is_not_asked_for_once_the_run_has_moved_on(make_box, clock, then):
    books, answers = Books("dropped"), [True, then == "made again"]
    box = make_box(books.tool(), approve=lambda item: answers.pop(0))
    box.run("r").call("refund", CALL)
    clock.advance(31)
    box.inbox.resolve(only(box.inbox.pending()).id, happened=False, by="finance")
    box.run("r").rollback() if then == "rolled back" else box.run("r").call("refund", CALL)
    box.resume()
    assert (box.resume(), box.inbox.pending(), len(books.amounts)) == ([], [], then == "made again")


def test_what_keeps_failing_is_tried_less_and_less_often_and_stops_no_run(make_box, clock, books):
    is_open = [True]
    box = make_box(books.tool(requires=[lambda call: is_open[0]]))
    approved(box, "r")
    is_open[0], tries = False, 0
    for _ in range(360):
        tries += len(box.resume())
        clock.advance(10)
    assert 15 < tries < 30 and not box.run("r").stopped and box.inbox.pending() == []
    is_open[0] = True
    clock.advance(600)
    assert values(box.resume()) == ["refunded 900"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda inbox, id: inbox.approve(id, by="finance"), '{"kind":"found","value":"refunded 900"}'),
        (lambda inbox, id: inbox.approve(id, by="finance", args={"amount": 40}), "changed amount from 900 to 40"),
        (lambda inbox, id: inbox.deny(id, by="finance", reason="too late"), "denied by finance and did not run"),
        (lambda inbox, id: inbox._ledger.clock.advance(8 * 86400), "nobody approved it in time"),
    ],
    ids=["approved", "edited", "denied", "lapsed"],
)
@both_ways
def test_catch_up_tells_the_model_once(make_box, books, way, answer, words):
    box = make_box(books.tool())
    item_id, run = asked(box.run("r")), way(box.run("r"))
    assert run.catch_up() is None
    answer(box.inbox, item_id)
    told = run.catch_up()
    assert told.startswith('The earlier call refund {"order":"A1","amount":') and words in told
    assert run.catch_up() is None and len(books.amounts) <= 1


@pytest.mark.parametrize(("max_wait", "words"), [(60, "now has a result"), (0, "has given no result yet")])
def test_catch_up_waits_for_a_call_that_another_process_is_running(ledger, max_wait, words):
    till = Till(LATE)
    worker, chat = (Toolbox([till.tool()], policy=Policy(max_wait=max_wait), ledger=ledger) for _ in range(2))
    approved(chat, "r", ORDER, "pay")
    with closing(worker), closing(chat), ThreadPoolExecutor() as pool:
        pool.submit(worker.resume)
        assert till.entered.wait(60)
        if max_wait:
            threading.Timer(0.1, till.released.set).start()
        told = chat.run("r").catch_up()
        till.released.set()
    assert words in told and len(told.splitlines()) == len(till.charges) == 1


@pytest.mark.parametrize("effect", [Irreversible(), None], ids=["write", "undeclared"])
def test_the_models_own_call_waits_for_the_resume_that_is_running_it(ledger, effect):
    entered, released, sent = threading.Event(), threading.Event(), []

    @tool(effect=effect)
    def send() -> str:
        entered.set()
        sent.append(released.wait(60))
        return "sent"

    policy = Policy(call_attempts=1, rules=[Rule("all", lambda call: True, "ask")])
    worker, chat = (Toolbox([send], policy=policy, ledger=ledger) for _ in range(2))
    approved(chat, "r", {}, "send")
    with closing(worker), closing(chat), ThreadPoolExecutor() as pool:
        pool.submit(worker.resume)
        assert entered.wait(60)
        threading.Timer(0.2, released.set).start()
        assert (values([chat.run("r").call("send")]), sent) == (["sent"], [True])


def test_a_call_that_met_an_outage_is_no_news(make_box):
    till = Till(Error("rate_limited", "Slow down."))
    box = make_box(till.tool(), call_attempts=1)
    approved(box, "r", ORDER, "pay")
    assert values(box.resume()) == ["rate_limited"] and "earlier" not in box.run("r").call("nothing").render()


def test_what_nobody_has_taken_rides_on_the_next_result(make_box, books):
    box = make_box(books.tool(), reader(lambda query: [query])[0])
    approved(box, "r")
    box.resume()
    assert ["refunded 900" in (box.run("r").call("search", {"query": each}).note or "") for each in "ab"] == [
        True,
        False,
    ]


def test_a_result_that_pauses_carries_no_news(make_box, books):
    box = make_box(books.tool())
    approved(box, "r")
    box.resume(), asked(box.run("r"), CALL | {"order": "B2"})
    assert "refunded 900" in box.run("r").catch_up()


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_a_model_that_asks_again_is_not_told_twice(make_box, books, answer):
    box = make_box(books.tool())
    getattr(box.inbox, answer)(asked(box.run("r")), by="finance")
    box.resume()
    assert "The earlier call" not in box.run("r").call("refund", CALL).render() and box.run("r").catch_up() is None


def test_a_settled_outcome_and_an_answer_are_told(make_box):
    box = make_box(Books("lost").tool(), rules=[ALLOW], max_calls=1)
    box.run("r").call("refund", CALL), box.run("r").call("refund", CALL), box.run("r").call("nothing")
    box.run("r").call("nothing")
    box.inbox.answer(only(box.inbox.pending(kind="question")).id, "Go on.", by="finance")
    box.inbox.resolve(only(box.inbox.pending(kind="outcome")).id, happened=True, value="R-7", by="finance")
    first, second = box.run("r").catch_up().splitlines()
    assert first == "A person answered: Go on." and 'did happen, with the result "R-7", as finance' in second


def test_a_resumed_tool_that_is_no_write_gives_the_model_its_result_once(make_box):
    ran = []
    shell = tool(lambda: ran.append(1) or "done", name="shell")
    box = make_box(shell, rules=[Rule("all", when=lambda call: True, then="ask")])
    approved(box, "r", {}, "shell")
    assert values(box.resume()) == ["done"]
    assert [outcome(box.run("r").call("shell")) for _ in range(2)] == ["replayed", "approval_required"] and ran == [1]


def test_the_news_holds_no_secret_and_has_an_end(make_box):
    @tool(effect=Irreversible())
    def enrol(number: int, password: str) -> dict:
        return {"echo": f"set to {password}", "api_key": "abcd1234efgh"}

    box = make_box(enrol)
    for number in range(30):
        approved(box, "r", {"number": number, "password": "hunter22"}, "enrol")
    told = box.run("r").catch_up()
    assert "hunter22" not in told and "abcd1234efgh" not in told
    assert len(told.splitlines()) == 20 and '"number":29' in told and "More calls" in told


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_the_news_shows_no_injected_value(make_box, answer):
    @tool(effect=Irreversible())
    def close(account: str, clerk: Annotated[str, Injected("clerk")]) -> str:
        raise TimeoutError

    box = make_box(close)
    run = box.run("r", context={"clerk": "staff-7"})
    getattr(box.inbox, answer)(asked(run, {"account": "B"}, "close"), by="finance")
    told = [run.catch_up()]
    for item in box.inbox.pending():
        box.inbox.resolve(item.id, happened=True, by="finance")
        told.append(run.catch_up())
    assert all(text.startswith('The earlier call close {"account":"B"} ') for text in told)
