"""Each answer that a question offers does what it says."""

import re

import pytest

from tests.support.till import Till, only, outcome, reader, tier
from toolsdk import Error, Policy, Reversible, Rule, Scored, UsageError, tool
from toolsdk.guards import Gate

LARGE = {"order_id": "o1", "amount": 150}
OPTIONS = {
    "loop": ["continue", "stop"],
    "max_calls": ["continue", "stop"],
    "failures": ["continue", "stop"],
    "unauthorized": ["continue", "stop"],
    "budget": ["raise the budget", "keep the budget", "stop"],
}


class Stuck:
    """A run that has come to a question, and the call that it was refused or failed at."""

    def __init__(self, make_box, cause, **policy):
        self.till, self.is_broken = Till(), cause in ("failures", "unauthorized")
        failure = Error("rejected" if cause == "failures" else "unauthorized", "no")
        search, _ = reader(lambda query: failure if self.is_broken else "rooms")
        pay, cap = self.till.tool(Reversible, options={"cost": "amount"}), 2 if cause == "max_calls" else None
        self.box = make_box(search, pay, budget=100, max_calls=cap, **policy)
        self.run, self.call = self.box.run("r"), ("pay", LARGE) if cause == "budget" else ("search", {})
        self.result = next(each for each in (self.again() for _ in range(20)) if tier(each) == "ask_human")
        self.is_broken = False

    def again(self):
        return self.run.call(*self.call)

    def answer(self, text):
        self.box.inbox.answer(only(self.box.inbox.pending()).id, text, by="finance")


@pytest.mark.parametrize("through", ["inbox", "hook"])
@pytest.mark.parametrize(("cause", "option"), [(cause, each) for cause in OPTIONS for each in OPTIONS[cause]])
def test_every_option_of_every_question(make_box, cause, option, through):
    asked = []
    answers = iter([option if through == "hook" else None])
    stuck = Stuck(make_box, cause, ask=lambda item: asked.append(item) or next(answers, None))
    assert only(asked).options == re.findall(r'"([a-z ]+)"', asked[0].reason) == OPTIONS[cause]
    if through == "inbox":
        stuck.answer(option)
    after = stuck.again()
    expected = {"stop": "stopped", "keep the budget": "budget_exceeded"}.get(option, "found")
    assert (outcome(after), stuck.run.stopped) == (expected, option == "stop")
    told = (stuck.result if through == "hook" else after).render()
    assert f"A person answered: {option}" in told
    assert option == "stop" or through == "inbox" or not re.search("Stop trying|no more|Only a person", told)


@pytest.mark.parametrize("cause", OPTIONS)
def test_a_run_that_a_person_has_stopped_asks_no_more_and_goes_on_when_the_user_speaks(make_box, cause):
    stuck = Stuck(make_box, cause)
    stuck.answer(" Stop. ")
    assert ({outcome(stuck.again()) for _ in range(3)}, stuck.box.inbox.pending()) == ({"stopped"}, [])
    stuck.run.progress()
    assert outcome(stuck.run.call("search")) == "found"


@pytest.mark.parametrize(
    "text", ["Stop it", "stop the run", "no, STOP NOW", "No", "abort", "don't go on", "Stop, it is late"]
)
def test_stop_in_the_words_that_people_use(make_box, text):
    stuck = Stuck(make_box, "loop")
    stuck.answer(text)
    assert outcome(stuck.again()) == "stopped"


def test_a_persons_stop_closes_the_questions_that_offer_to_go_on(make_box):
    stuck = Stuck(make_box, "unauthorized")
    stuck.run.ask("Which day?")
    stuck.box.inbox.answer(stuck.run.call("pay", LARGE).recovery.inbox_id, "stop", by="on-call")
    assert [item.reason for item in stuck.box.inbox.pending()] == ["Which day?"]


def test_an_answer_on_another_matter_does_not_lift_a_persons_stop(make_box):
    stuck = Stuck(make_box, "budget", rules=[Rule("all", lambda call: True, "ask", tools=["pay"])])
    waiting = stuck.run.call("pay", {"order_id": "o2", "amount": 1}).recovery.inbox_id
    stuck.box.inbox.answer(stuck.result.recovery.inbox_id, "stop", by="on-call")
    stuck.box.inbox.approve(waiting, by="finance")
    assert ([outcome(each) for each in stuck.box.resume()], stuck.till.charges) == (["stopped"], [])


@pytest.mark.parametrize("cause", ["loop", "max_calls", "failures", "unauthorized"])
def test_advice_lets_the_run_go_on_too(make_box, cause):
    stuck = Stuck(make_box, cause)
    stuck.answer("Stop searching there. Try the archive.")
    assert (outcome(result := stuck.again()), "Try the archive." in result.note) == ("found", True)


@pytest.mark.parametrize(
    ("text", "budget"),
    [
        ("Raise the budget.", 150),
        ("“raise the budget”", 150),
        ("Yes, please raise it", 150),
        ("raise the budget to 500", 500),
        ("Increase the budget to $1,200.50", 1200.5),
        ("raise it by 100", 200),
        ("do not raise the budget", 100),
        ("No", 100),
        ("Raise a ticket", 100),
        ("continue", 100),
    ],
)
def test_a_budget_is_raised_by_the_words_that_were_offered_and_for_that_run_only(make_box, text, budget):
    stuck = Stuck(make_box, "budget")
    stuck.answer(text)
    over = stuck.run.call("pay", {"order_id": "o2", "amount": budget + 0.25})
    assert outcome(over) == "budget_exceeded" and ("has not been raised" in over.render()) == (budget == 100)
    assert outcome(stuck.run.call("pay", {"order_id": "o3", "amount": budget})) == "found"
    assert outcome(stuck.box.run("another").call("pay", LARGE)) == "budget_exceeded"


@pytest.mark.parametrize("text", ["raise it next week", "raise the budget to 1.000", "raise it to 120", "500", "Yes"])
def test_an_unclear_or_useless_raise_is_refused_and_the_question_still_waits(make_box, text):
    stuck = Stuck(make_box, "budget", ask=lambda item: text)
    with pytest.raises(UsageError, match="raise the budget to 150"):
        stuck.answer(text)
    assert (outcome(stuck.again()), len(stuck.box.inbox.pending())) == ("budget_exceeded", 1)


def test_a_raise_is_of_the_budget_that_refused_the_call(make_box):
    pay, tip = (Till().tool(Reversible, options={"cost": "amount", "name": name}) for name in ("pay", "tip"))
    box = make_box(pay, tip, budget=200, overrides={"pay": Policy(budget=100)}, ask=lambda item: None)
    box.inbox.answer(box.run("r").call("pay", LARGE).recovery.inbox_id, "raise the budget to 900", by="finance")
    assert [outcome(box.run("r").call(name, LARGE)) for name in ("pay", "tip")] == ["found", "budget_exceeded"]


def test_the_other_questions_offer_nothing_and_their_answers_are_only_words(make_box):
    tie = tool(lambda: [{"score": 0.9}] * 2, name="tie", confidence=Scored("score", margin=0.1))
    box = make_box(tie)
    run = box.run("r")
    run.call("tie"), run.ask("Go on?"), run.review(Gate("plan", [], lambda artifact, criteria: "NOT_VERIFIABLE"), 1)
    assert [item.options for item in box.inbox.pending()] == [[], [], []]
    for item in box.inbox.pending():
        box.inbox.answer(item.id, "stop", by="user")
    assert (run.stopped, run.ask("Go on?")) == (False, "stop")
