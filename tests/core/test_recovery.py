"""The four tiers: who acts on a failure, and when it climbs."""

import pytest
from tenacity import wait_fixed

from tests.support.till import LOST, ORDER, OTHER, Till, both_ways, events, note, only, outcome, reader, tier, yes
from toolsdk import Empty, Error, LowConfidence, ReadOnly, Reversible, Scored, tool
from toolsdk.extend import one_try

LADDER = ["retry_step", "retry_step", "replan", "ask_human"]
FIRST_TIERS = {
    "retry_step": "timeout unavailable rate_limited in_progress invalid_arguments unknown_tool precondition_failed "
    "rejected internal invalid_output",
    "replan": "denied conflict",
    "ask_human": "unauthorized budget_exceeded approval_required stopped outcome_unknown",
}


def scripted(*answers, **options):
    """A read that gives these answers in turn, and then the last one for ever."""
    answers = list(answers)
    return reader(lambda query: answers.pop(0) if answers[1:] else answers[0], **options)


def fail(run, times):
    return [tier(run.call("search", {"page": f"page {n}"})) for n in range(times)]


def test_each_code_starts_at_its_tier_in_a_run_and_outside(make_box):
    search, _ = reader(lambda code: Error(code, "it failed", retryable=False))
    box = make_box(search)
    for expected, codes in FIRST_TIERS.items():
        for code in codes.split():
            for result in (box.run(code).call("search", {"query": code}), *(search(code) for _ in range(5))):
                assert (tier(result), code) == (expected, code) and result.recovery.advice in result.render()


@both_ways
def test_a_passing_fault_of_a_read_is_retried_with_growing_waits(make_box, clock, way):
    search, queries = scripted(Error("timeout", "slow"), Error("unavailable", "down"), "rooms")
    run = way(make_box(search).run("r"))
    assert (run.call("search").value, len(queries)) == ("rooms", 3)
    assert 0 < clock.sleeps[0] <= clock.sleeps[1]
    assert [each["code"] for each in events(run, "attempt")] == ["timeout", "unavailable"]
    assert only(events(run, "call"))["attempts"] == 3


@pytest.mark.parametrize(
    ("error", "policy", "sleeps"),
    [
        (Error("timeout", "slow"), {"call_attempts": 4}, [2, 2, 2]),
        (Error("timeout", "slow"), {"max_wait": 1}, [1, 1]),
        (Error("rate_limited", "slow down", retry_after=30), {}, [30, 30]),
        (Error("rate_limited", "slow down", retry_after=31), {}, []),
        (Error("timeout", "slow", retryable=False), {}, []),
        (Error("rejected", "no"), {}, []),
        (Error("rejected", "not yet", retryable=True), {}, [2, 2]),
    ],
)
def test_when_and_how_long_the_sdk_waits(make_box, clock, error, policy, sleeps):
    search, queries = scripted(error)
    result = make_box(search, wait=wait_fixed(2), **policy).run("r").call("search")
    assert (clock.sleeps, len(queries)) == (sleeps, len(sleeps) + 1)
    assert (tier(result), result.retry_after, result.maybe_applied) == ("retry_step", error.retry_after, False)


def test_after_a_rate_limit_the_advice_is_to_wait(make_box):
    result = make_box(scripted(Error("rate_limited", "slow down", retry_after=90))[0]).run("r").call("search")
    assert "Wait 90 seconds" in result.recovery.advice


@pytest.mark.parametrize(
    ("fault", "requests"),
    [(Error("rate_limited", "later"), 2), (Error("timeout", "", maybe_applied=False), 2), (LOST, 1)],
)
def test_a_write_is_retried_only_if_known_not_applied(make_box, fault, requests):
    till = Till(fault)
    make_box(till.tool(), approve=yes).run("r").call("pay", ORDER)
    assert till.requests == till.charges * requests


@pytest.mark.parametrize("code", ["timeout", "rate_limited"])
def test_an_undeclared_tool_is_never_retried_or_advised_to_be(make_box, code):
    search, queries = scripted(Error(code, "it failed"), effect=None)
    advice = make_box(search).run("r").call("search").recovery.advice
    assert len(queries) == 1 and "same call" not in advice and "Try later" not in advice


def test_attempts_are_not_multiplied_by_nesting(make_box):
    search, queries = scripted(Error("timeout", "slow"))
    make_box(search, tool(lambda: search(), name="outer", effect=ReadOnly())).run("r").call("outer")
    assert len(queries) == 3


def test_tiers_moves_a_codes_first_tier(make_box):
    search, queries = scripted(Error("timeout", "slow"))
    assert tier(make_box(search, tiers={"timeout": "ask_human"}).run("r").call("search")) == "ask_human"
    assert len(queries) == 1


@both_ways
@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({}, LADDER),
        ({"step_retries": 0, "replans": 2}, ["replan", "replan", "ask_human", "ask_human"]),
        ({"step_retries": 1, "replans": 0}, ["retry_step", "ask_human", "ask_human", "ask_human"]),
    ],
)
def test_failures_in_a_row_climb_across_restarts(make_box, way, policy, expected):
    runs = (way(make_box(reader(str)[0], **policy).run("r")) for _ in expected)
    assert [tier(run.call("search", {"page": f"page {n}"})) for n, run in enumerate(runs)] == expected


def test_made_up_names_climb_together(make_box):
    run = make_box(reader(str)[0]).run("r")
    results = [run.call(name) for name in ("serch", "find", "lookup", "query")]
    assert [tier(each) for each in results] == LADDER and "search" in results[0].message


@pytest.mark.parametrize(
    ("between", "resets"),
    [
        (lambda run: run.call("search", {"query": "a"}), True),
        (lambda run: run.call("note"), True),
        (lambda run: run.progress(), True),
        (lambda run: run.call("look", {"query": "a"}), False),
    ],
    ids=["found", "write", "progress", "another tool's found"],
)
def test_what_resets_the_count_also_closes_the_question(make_box, between, resets):
    box = make_box(reader(str)[0], reader(str, "look")[0], note, max_stall=None, max_repeats=None)
    run = box.run("r")
    assert fail(run, 6) == [*LADDER, "ask_human", "ask_human"]
    assert (only(box.inbox.pending()).kind, only(box.inbox.pending()).tool) == ("question", "search")
    between(run)
    assert len(box.inbox.pending()) == (not resets)
    assert fail(run, 1) == ["retry_step" if resets else "ask_human"]


def test_a_replan_is_told_what_was_tried_and_which_effects_stand(make_box):
    run = make_box(reader(str)[0], Till(None, LOST).tool(Reversible), note).run("r")
    run.call("note", {"text": "taken back"})
    run.rollback()
    for args in (ORDER, OTHER):
        run.call("pay", args)
    fail(run, 2)
    advice = run.call("search", {"page": "last"}).recovery.advice
    assert all(part in advice for part in ("page 0", "last", "o1", "o2", "may be")) and "taken back" not in advice


@both_ways
def test_the_ask_hook_is_asked_once_and_its_answer_passed_on(make_box, way):
    asked = []

    async def ask(item):
        asked.append(item)
        return "Use page 1."

    box = make_box(reader(str)[0], ask=ask)
    run = way(box.run("r"))
    fail(run, 3)
    assert "Use page 1." in run.call("search", {"page": "last"}).recovery.advice
    assert (only(asked).kind, box.inbox.pending(), fail(run, 1)) == ("question", [], ["retry_step"])


@pytest.mark.parametrize("ask", [lambda item: None, lambda item: " ", lambda item: True, lambda item: 1 / 0])
def test_without_a_text_answer_the_question_waits(make_box, ask):
    asked = []
    box = make_box(scripted(Error("unauthorized", "expired"))[0], ask=lambda item: asked.append(item) or ask(item))
    ids = {box.run("r").call("search").recovery.inbox_id for _ in range(2)}
    assert ids == {only(box.inbox.pending()).id} == {only(asked).id}


@pytest.mark.parametrize("next_call", [{"page": "bad"}, {"query": "found"}, {"query": ""}], ids=str)
def test_an_answer_in_the_inbox_reaches_the_model_once(make_box, next_call):
    box = make_box(reader(str, empty="none")[0])
    run = box.run("r")
    fail(run, 4)
    box.inbox.answer(only(box.inbox.pending()).id, "Use page 1.", by="user")
    results = [run.call("search", next_call) for _ in range(2)]
    assert ["Use page 1." in each.render() for each in results] == [True, False]


@pytest.mark.parametrize(
    ("answer", "options", "expected"),
    [
        (Empty("there are none"), {}, [None] * 4),
        ([], {}, ["retry_step"] * 4),
        ([], {"effect": None}, ["retry_step"] * 4),
        (LowConfidence("DED", 0.3, "weak"), {}, LADDER),
        ([{"score": 0.9}, {"score": 0.88}], {"confidence": Scored("score", margin=0.1)}, ["ask_human"] * 4),
    ],
    ids=["conclusive", "inconclusive", "undeclared", "weak", "tie"],
)
def test_results_that_are_no_errors(make_box, answer, options, expected):
    run = make_box(scripted(answer, **options)[0]).run("r")
    assert [tier(run.call("search", {"page": n})) for n in range(4)] == expected


def test_two_ties_of_one_tool_are_two_questions(make_box):
    search, _ = reader(
        lambda city: [{"id": city + n, "score": 0.9} for n in "12"], confidence=Scored("score", margin=0.1)
    )
    box = make_box(search)
    for city in ("Springfield", "Portland"):
        item_id = box.run("r").call("search", {"query": city}).recovery.inbox_id
        assert city in box.inbox.get(item_id).reason


def test_a_tie_is_not_forgotten_when_the_tool_finds_something_else(make_box):
    answers = {"Springfield": [{"score": 0.9}, {"score": 0.9}], "Boston": [{"score": 0.9}]}
    box = make_box(reader(answers.get, confidence=Scored("score", margin=0.1))[0])
    assert [outcome(box.run("r").call("search", {"query": city})) for city in answers] == ["low_confidence", "found"]
    assert len(box.inbox.pending()) == 1


def test_advice_says_that_an_undeclared_tool_may_have_done_something(make_box):
    run = make_box(tool(lambda: "sent", name="mail"), reader(lambda query: Error("rejected", "no"))[0]).run("r")
    run.call("mail")
    advice = [run.call("search", {"query": query}).recovery.advice for query in "abc"][-1]
    assert "mail ran" in advice


def test_the_calls_of_one_reply_are_one_try(make_box):
    run = make_box(reader(lambda query: Error("rejected", "no"))[0]).run("r")
    tiers = []
    for reply in "abcd":
        with one_try(reply):
            tiers.append({tier(run.call("search", {"query": reply, "page": page})) for page in range(12)})
    assert tiers == [{"retry_step"}, {"retry_step"}, {"replan"}, {"ask_human"}]
    assert not run.stopped
