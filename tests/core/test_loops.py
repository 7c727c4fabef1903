"""Loops are stopped, and ordinary work is not."""

import itertools
import json
import subprocess
import uuid
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.till import ORDER, Till, both_ways, events, note, only, outcome, reader, tier, yes
from toolsdk import Empty, Error, Found, Irreversible, Policy, ReadOnly, Reversible, current_call, tool
from toolsdk.extend import one_try
from toolsdk.testing import throwaway_toolbox

FIVE = {"query": "five star hotels"}
EFFECTS = [ReadOnly(), None, Reversible(lambda call, value: None), Irreversible(repeatable=True)]
NOISE = {
    "none": lambda n: "1 failed",
    "a duration": lambda n: {"stdout": "1 failed", "exit_code": 0, "duration_ms": n},
    "a nested one": lambda n: {"hits": [{"title": "a", "elapsed": n / 7}], "meta": {"tookMs": n}},
    "a request id": lambda n: {"hits": ["a"], "requestId": uuid.UUID(int=n).hex},
    "a time": lambda n: {"state": "clean", "timestamp": 1.7e9 + n},
    "in JSON text": lambda n: json.dumps({"state": "clean", "trace_id": f"t{n}"}),
    "in an object": lambda n: SimpleNamespace(state="clean", latency=n),
    "seconds in text": lambda n: f"1 failed, 3 passed in {n / 100:.2f}s",
    "an id in text": lambda n: f"Nothing to commit (request id: r{n}), took {n}ms",
    "a log": lambda n: "".join(f"10:{n % 60:02}:{line % 60:02}.{n} case {line} ok\n" for line in range(1500)),
    "a reference in brackets": lambda n: f"Nothing to commit (ref: {n:08x})",
    "a temporary folder": lambda n: f"E   assert 1 == 2\ntmp_path = PosixPath('/tmp/pytest-of-ci/pytest-{n}/test_a0')",
    "a header": lambda n: {"body": "clean", "headers": {"X-RateLimit-Remaining": 5000 - n}},
    "an exception": lambda n: Error("rejected", f"1 failed in {n}ms [{uuid.UUID(int=n)}]", maybe_applied=False),
}
NEWS = {
    "a number": lambda n: n,
    "a page": lambda n: f"page {n}",
    "a request": lambda n: f"Refund request {n} is open",
    "progress": lambda n: {"state": "running", "percent": n, "elapsed": n},
    "a bare id": lambda n: str(uuid.UUID(int=n)),
    "a record's id": lambda n: {"id": uuid.UUID(int=n).hex, "state": "open"},
    "ids in a list": lambda n: [{"request_id": n}],
    "a time slot": lambda n: {"slot": f"2030-05-01T10:{n % 60:02}:00", "room": "A"},
    "JSON that cannot be written again": lambda n: Found(f'{{"n": {n}, "rate": NaN, "deep": {"[" * 600}{"]" * 600}}}'),
    "a long run of digits": lambda n: f"{n} " + "1" * 30_000,
    "a departure": lambda n: f"Next departure 08:{n % 60:02}:00",
    "a number among many words": lambda n: "Every test has passed, as it did before. " * 4 + f"Port {n}.",
    "only a duration": lambda n: {"duration": n},
    "the middle of a long text": lambda n: "same " * 4000 + f"change {n} " + "same " * 4000,
}


def same(query):
    return ["the one result"]


def scan(run, count, start=0):
    return [run.call("search", {"query": f"item {n}"}) for n in range(start, start + count)]


def reworded(run, count, start=0):
    """The same words, in ever other orders."""
    orders = itertools.islice(itertools.permutations(["good", "cheap", "quiet", "hotel"]), start, start + count)
    return [run.call("search", {"query": " ".join(words)}) for words in orders]


def run_of(answers, effects):
    """Tool `t0` gives `answers[0](n)` when it is the run's nth call, and so on."""
    ticks = itertools.count(1)
    tools = [
        tool(lambda what, answer=answer: answer(next(ticks)), name=f"t{index}", effect=effect, parameters=ANY_WHAT)
        for index, (answer, effect) in enumerate(zip(answers, effects, strict=False))
    ]
    return throwaway_toolbox(tools, policy=Policy(approve=yes)).run("r")


ANY_WHAT = {"type": "object", "properties": {"what": {}}}
some_effects = st.lists(st.sampled_from(EFFECTS), min_size=4, max_size=4)


@settings(max_examples=150)
@given(
    noise=st.lists(st.sampled_from(sorted(NOISE)), min_size=4, max_size=4),
    effects=some_effects,
    cycle=st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["a", "b"])), min_size=1, max_size=4),
    work_before=st.integers(0, 40),
)
def test_a_cycle_with_noise_is_nudged_within_twelve_calls_and_then_stopped(noise, effects, cycle, work_before):
    run = run_of([*(NOISE[name] for name in noise), str], [*effects, ReadOnly()])
    for n in range(work_before):
        run.call("t4", {"what": n})
    for index, what in (cycle * 20)[:20]:
        run.call(f"t{index}", {"what": what})
    warnings = [call.get("loop") for call in events(run, "call")[work_before:]]
    assert {"repeat", "stall"} & set(warnings[: min(12, warnings.index("stop"))]) and run.stopped


@settings(max_examples=150)
@given(
    news=st.lists(st.sampled_from(sorted(NEWS)), min_size=4, max_size=4),
    effects=some_effects,
    calls=st.lists(st.tuples(st.integers(0, 4), st.integers(1, 15)), min_size=3, max_size=6),
)
def test_a_run_in_which_each_call_brings_or_asks_something_new_is_never_stopped(news, effects, calls):
    run = run_of([*(NEWS[name] for name in news), lambda n: True], [*effects, ReadOnly()])
    for n, index in enumerate([index for index, times in calls for _ in range(times)][:50]):
        assert outcome(run.call(f"t{index}", {"what": n if index == 4 else "next"})) == "found"
    assert not run.stopped


@pytest.mark.parametrize("name", NOISE)
def test_noise_is_no_news(name):
    run = run_of([NOISE[name]], [ReadOnly()])
    results = [run.call("t0", {"what": 1}) for _ in range(8)]
    assert "same result 3 times" in results[2].recovery.advice and run.stopped


@pytest.mark.parametrize("name", NEWS)
def test_news_is_no_noise(name):
    run = run_of([NEWS[name]], [ReadOnly()])
    assert {outcome(run.call("t0", {"what": 1})) for _ in range(20)} == {"found"} and not run.stopped


@pytest.mark.parametrize("name", ["a record's id", "a number among many words"])
def test_what_may_be_noise_is_nudged(name):
    run = run_of([NEWS[name]], [ReadOnly()])
    assert [tier(run.call("t0", {"what": 1})) for _ in range(6)] == [None] * 5 + ["replan"]


@both_ways
def test_the_third_identical_call_is_nudged_and_the_eighth_stops_the_run(make_box, way):
    search, queries = reader(same)
    sent = ['{"query": "a b", "page": 1}', '{"page": 1, "query": "a  b"}', {"query": "a b"}] * 3
    results = [way(make_box(search).run("r")).call("search", args) for args in sent]
    assert [outcome(each) for each in results] == ["found"] * 8 + ["stopped"]
    assert [tier(each) for each in results] == [None, None, *["replan"] * 5, "ask_human", "ask_human"]
    assert results[2].value == same("") and len(queries) == 8


@pytest.mark.parametrize("between", ["write", "progress", "time"])
def test_repeats_are_forgotten_after(make_box, clock, between):
    run = make_box(reader(same)[0], note, max_stall=None).run("r")
    for text in "abc":
        assert [tier(run.call("search", FIVE)) for _ in range(3)] == [None, None, "replan"]
        steps = {"write": partial(run.call, "note", {"text": text}), "progress": run.progress}
        steps.get(between, lambda: clock.advance(5))()


@both_ways
@pytest.mark.parametrize("release", ["answer", "progress"])
def test_rewording_one_search_is_nudged_and_then_stops_the_run(make_box, way, release):
    (search, queries), till = reader(lambda query: {"query": query, "hits": same(query)}), Till()
    box = make_box(search, till.tool(Reversible))
    run = way(box.run("r"))
    assert [tier(each) for each in reworded(run, 8)] == [None] * 2 + ["replan"] * 5 + ["ask_human"]
    restarted = make_box(search, till.tool(Reversible)).run("r")
    assert restarted.stopped
    calls = [("search", FIVE), ("pay", ORDER), ("pay", "{"), ("nope", {})]
    assert {outcome(restarted.call(*call)) for call in calls} == {"stopped"}
    assert (len(queries), till.requests) == (8, [])
    item = only(box.inbox.pending())
    box.inbox.answer(item.id, "Try the other site.", by="user") if release == "answer" else run.progress()
    assert not restarted.stopped and box.inbox.pending() == []
    assert (outcome(only(reworded(run, 1))), len(events(run, "stopped"))) == ("found", 1)


@pytest.mark.parametrize(
    ("news", "is_new"),
    [
        (lambda run: run.call("look", FIVE), True),
        (lambda run: run.call("note"), True),
        (lambda run: run.facts.update(city="DED"), True),
        (lambda run: run.facts.update(city="DEL"), False),
        (lambda run: run.done("book"), True),
        (lambda run: run.progress(), True),
    ],
    ids=["found", "write", "changed fact", "same fact", "checklist", "progress"],
)
def test_something_new_ends_a_loop(make_box, news, is_new):
    run = make_box(reader(same)[0], reader(str.upper, "look")[0], note).run("r", facts={"city": "DEL"})
    run.plan(["book"])
    reworded(run, 7)
    news(run)
    reworded(run, 4, start=7)
    assert run.stopped is not is_new


@pytest.mark.parametrize("answer", [lambda query: True, lambda query: [], lambda query: Empty("none")])
def test_the_same_answer_about_many_things_is_nudged_now_and_then_and_asks_nobody(make_box, answer):
    box = make_box(reader(answer)[0])
    tiers = [tier(each) for each in scan(box.run("r"), 42)]
    assert tiers.count("replan") == 8 and "ask_human" not in tiers and box.inbox.pending() == []


def test_a_checklist_does_not_make_new_reads_idle(make_box):
    run = make_box(reader(str.upper)[0]).run("r")
    run.plan(["review the files"])
    assert {tier(each) for each in scan(run, 15)} == {None}


def test_going_back_to_one_file_between_new_ones_is_no_loop(make_box):
    run = make_box(reader(str.upper)[0]).run("r")
    assert {tier(run.call("search", {"query": name})) for n in range(20) for name in ("main", f"a{n}")} == {None}


def test_going_through_many_files_a_second_time_is_no_cycle_and_a_third_time_is(make_box):
    run = make_box(reader(str.upper)[0]).run("r")
    assert [(scan(run, 25), run.stopped)[1] for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize("waits", [[20] * 60, [1, 2, 4, 8, 16] * 12, [0, 0, 5] * 20], ids=["even", "backoff", "bursts"])
def test_a_poll_that_waits_is_never_stopped(make_box, clock, waits):
    run, results = make_box(reader(lambda query: "running")[0]).run("r"), []
    for seconds in waits:
        results.append(run.call("search"))
        clock.advance(seconds)
    assert set(map(outcome, results)) == {"found"} and set(map(tier, results)) == {None, "replan"}


@pytest.mark.parametrize(("name", "seconds"), [("shell", 20), ("sleep", 2), ("browser_wait_for", 1)])
def test_a_poll_may_wait_with_a_tool_and_ask_about_many_jobs(make_box, clock, name, seconds):
    run = make_box(reader(lambda query: "running")[0], tool(lambda: clock.advance(seconds) or "ok", name=name)).run("r")
    for _ in range(6):
        scan(run, 12)
        run.call(name)
    assert not run.stopped


def test_a_model_that_thinks_for_a_few_seconds_is_not_waiting(make_box, clock):
    run = make_box(reader(str.upper)[0]).run("r")
    for query in "abcd" * 4:
        run.call("search", {"query": query})
        clock.advance(3)
    assert run.stopped


def test_a_tool_that_polls_is_nudged_late_and_never_stopped(make_box):
    run = make_box(reader(lambda query: "queued", polls=True)[0]).run("r")
    assert [n for n in range(120) if tier(run.call("search"))] == [50, 100] and not run.stopped


def test_the_calls_of_one_reply_are_one_try_toward_a_loop(make_box):
    run, tiers = make_box(reader(same)[0]).run("r"), []
    for reply in "abcdefgh":
        assert not run.stopped
        with one_try(reply):
            results = [run.call("search", {"query": query}) for query in "xyxyxyxyxyxy"]
        tiers.append(tier(results[0]))
    assert tiers == [None, None, *["replan"] * 5, "ask_human"] and run.stopped


def with_sub_agent(make_box, queries, **policy):
    """The run, and for each call of `research` the results that its sub-agent got."""
    got = []

    @tool
    def research(topic: str) -> str:
        got.append([current_call().run.call("search", {"query": query}) for query in queries])
        return f"about {topic}"

    box = make_box(research, reader(str.upper)[0], **policy)
    return box, box.run("r"), got


def test_a_sub_agent_that_goes_round_is_nudged_and_stopped(make_box):
    box, run, got = with_sub_agent(make_box, ["tea"] * 10)
    with one_try("the parent's reply"):
        assert outcome(run.call("research", {"topic": "tea"})) == "found"
    assert tier(got[0][2]) == "replan" and [outcome(each) for each in got[0][7:]] == ["found", "stopped", "stopped"]
    assert run.stopped and only(box.inbox.pending()).kind == "question"


def test_sub_agents_may_each_read_the_same_things(make_box):
    _, run, got = with_sub_agent(make_box, "abcdefghijkl")
    for topic in "wxyz":
        run.call("research", {"topic": topic})
    assert {tier(result) for results in got for result in results} == {None}


def test_a_sub_agents_calls_count_toward_max_calls(make_box):
    _, run, got = with_sub_agent(make_box, "abcd", max_calls=3)
    run.call("research", {"topic": "tea"})
    assert [outcome(each) for each in only(got)] == ["found", "found", "stopped", "stopped"]


def test_what_a_write_or_a_hook_asks_of_its_run_is_not_counted(make_box):
    def look_often(call):
        return all(outcome(call.run.call("search")) == "found" for _ in range(12))

    @tool(effect=Irreversible(), requires=[look_often])
    def pay() -> list[bool]:
        return [look_often(current_call())]

    assert make_box(pay, reader(same)[0], approve=yes).run("r").call("pay").value == [True]


def test_passing_max_calls_stops_the_run(make_box):
    search, queries = reader(str.upper)
    box = make_box(search, max_calls=3)
    run = box.run("r")
    assert [outcome(each) for each in scan(run, 5)] == ["found"] * 3 + ["stopped"] * 2
    assert run.stopped and len(queries) == 3 and only(box.inbox.pending()).kind == "question"
    run.progress()
    assert outcome(run.call("search", FIVE)) == "found"


def test_none_turns_detection_off(make_box):
    run = make_box(reader(same)[0], max_repeats=None, max_stall=None).run("r")
    assert {tier(run.call("search", FIVE)) for _ in range(15)} == {None}
    assert tier(make_box(reader(same)[0]).run("r").call("search", FIVE)) is None


def test_a_replay_under_new_ids_is_a_loop(make_box):
    till = Till()
    run = make_box(till.tool(), approve=yes).run("r")
    results = [outcome(run.call("pay", ORDER, call_id=str(n))) for n in range(10)]
    assert (results, len(till.charges)) == (["found", *["replayed"] * 8, "stopped"], 1)


def test_a_tool_that_always_says_in_progress_is_not_run_for_ever(make_box):
    run = make_box(reader(lambda query: Error("in_progress", "locked"))[0], call_attempts=1).run("r")
    assert "stopped" in [outcome(run.call("search", FIVE)) for _ in range(15)]


def test_a_model_that_waits_as_it_was_told_is_not_refused(make_box, clock):
    answers = [Error("rate_limited", "slow down", retry_after=60)] * 3 + ["rooms"]
    run = make_box(reader(lambda query: answers.pop(0))[0]).run("r")
    for _ in range(3):
        clock.advance(run.call("search", FIVE).retry_after)
    assert outcome(run.call("search", FIVE)) == "found"


@pytest.mark.parametrize("what", ["polls", "waiting", "redelivery"])
def test_calls_that_are_not_counted(make_box, what):
    job, _ = reader(lambda query: "running", "job", polls=True)
    run = make_box(job, note, Till().tool(), max_calls=3).run("r")
    call = {"polls": ("job", {}), "waiting": ("pay", ORDER), "redelivery": ("note", {})}[what]
    results = [run.call(*call, call_id="a") for _ in range(15)]
    assert not run.stopped and not {"stopped", "replan"} & {*map(outcome, results), *map(tier, results)}


def test_tools_called_inside_a_tool_are_not_counted(make_box):
    search, _ = reader(same)

    @tool(effect=ReadOnly())
    def compare():
        return [tier(search("a")) for _ in range(15)]

    assert make_box(search, compare, max_calls=2).run("r").call("compare").value == [None] * 15


def test_a_job_that_is_polled_until_it_has_something_asks_nobody(make_box):
    answers = [None] * 8 + ["done"]
    run = make_box(reader(lambda query: answers.pop(0), "job", polls=True)[0]).run("r")
    results = [run.call("job") for _ in range(9)]
    assert results[-1].value == "done" and not {"replan", "ask_human"} & set(map(tier, results))


def test_a_chat_may_ask_the_same_thing_in_every_turn(make_box):
    run = make_box(reader(same)[0]).run("r")
    for _ in range(15):
        assert tier(run.call("search", FIVE)) is None
        run.progress()


def coding_tools(declared):
    def edit(path: str, text: str):
        return "saved"

    def run_tests():
        return "1 failed"

    def read(path: str):
        if path.startswith("missing"):
            raise FileNotFoundError(path)
        return f"the text of {path}"

    def glob(pattern: str):
        return []

    write, look = (Reversible(lambda call, value: None), ReadOnly()) if declared else (None, None)
    return tool(edit, effect=write), *(tool(each, effect=look) for each in (run_tests, read, glob))


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("text", [lambda n: f"x = {n}", lambda n: " " * n + "x = 1"], ids=["code", "indentation"])
def test_a_coding_agent_that_edits_reruns_and_misses_files_is_never_stopped(make_box, declared, text):
    run, results = make_box(*coding_tools(declared)).run("r"), []
    for n in range(8):
        results += [run.call("read", {"path": f"missing/{n}/{name}"}) for name in "ab"]
        results += [run.call("edit", {"path": "a.py", "text": text(n)}), run.call("run_tests")]
    assert not run.stopped and "stopped" not in map(outcome, results)


@pytest.mark.parametrize("declared", [False, True])
def test_a_coding_agent_may_read_its_files_again_after_an_edit(make_box, declared):
    run = make_box(*coding_tools(declared)).run("r")
    for n in range(4):
        for name in "abcdefghijkl":
            run.call("read", {"path": name})
        assert outcome(run.call("edit", {"path": "z", "text": str(n)})) == "found"


def test_a_loop_with_ever_new_thoughts_in_it_is_nudged(make_box):
    run = make_box(tool(lambda thought: "ok", name="think"), reader(same)[0]).run("r")
    tiers = [tier(run.call(*call)) for n in range(6) for call in (("think", {"thought": n}), ("search", FIVE))]
    assert "replan" in tiers and not run.stopped


@pytest.mark.parametrize("effect", [ReadOnly(), None])
@pytest.mark.parametrize(
    "explore",
    [
        lambda query: Path(f"no-such-folder/{query}").read_text(),
        lambda query: f"Error: {query} does not exist",
        lambda query: subprocess.run(["grep", query, __file__], capture_output=True, text=True),
        lambda query: subprocess.check_output(["grep", query, __file__]),
        lambda query: {"stdout": "", "stderr": "", "exit_code": 1},
        lambda query: {"stdout": "", "stderr": f"FAILED {query}", "exit_code": 1},
    ],
)
def test_missing_files_and_failing_commands_are_dead_ends_and_ask_nobody(make_box, explore, effect):
    run = make_box(reader(explore, effect=effect)[0]).run("r")
    results = scan(run, 9, start=1000)
    assert "found" not in map(outcome, results) and events(run, "question") == []
    assert "stopped" in [outcome(run.call("search", {"query": "item " + "1000"})) for _ in range(10)]


def test_tests_that_fail_after_each_edit_ask_nobody(make_box):
    edit, check = tool(lambda text: "saved", name="edit"), tool(lambda: Error("rejected", "1 failed"), name="check")
    run = make_box(edit, check).run("r")
    assert {(run.call("edit", {"text": n}), tier(run.call("check")))[1] for n in range(10)} <= {"retry_step", "replan"}


def test_a_restarted_batch_replays_what_it_had_done_and_goes_on(make_box):
    sent = []

    @tool(effect=Irreversible(key="number"))
    def send(number: int) -> None:
        sent.append(number)

    for count in (20, 30):
        with make_box(send, approve=lambda item: True).run("job"):
            assert [send(number).recovery for number in range(count)] == [None] * count
    assert sent == list(range(30))
