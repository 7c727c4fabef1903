import asyncio
import dataclasses
import tracemalloc
from typing import Annotated

import pytest

from toolsdk import Empty, Error, Found, Irreversible, LowConfidence, ReadOnly, Reversible, Scored, Toolbox, tool
from toolsdk._trace.comparing import have_like_names
from toolsdk._trace.explain import explain
from toolsdk.guards import After, From, Pinned

READ, WRITE = {"effect": ReadOnly()}, {"effect": Reversible(undo=lambda call, value: True, settle=0)}
ANSWERS = {
    "vague": [],
    "none": Empty("there are none"),
    "many": Found(["first"], partial=True),
    "weak": LowConfidence("perhaps", 0.3, "a poor match"),
    "down": Error("unavailable", "down"),
}


@tool(**READ)
def search_flights(query: str, page: int = 1):
    return ANSWERS[query] if query in ANSWERS and page == 1 else [{"offer_id": "OF-1", "for": query}]


@tool(**READ, confidence=Scored("score", margin=0.1))
def who(name: str):
    return [{"id": "a", "score": 0.9}, {"id": "b", "score": 0.9}]


@tool(**READ)
def hotels(city: Annotated[str, Pinned("city")] = "Pune", guest: Annotated[str, From("who", "id")] = ""):
    return [city]


@tool(**READ)
def visa(country: Annotated[str, Pinned("country")]):
    return country


@tool(**READ)
def price(offer_id: Annotated[str, From("search_flights", "offer_id")]):
    return 100


@tool(**WRITE, requires=[After("price")])
def book():
    return "booked"


@tool(**WRITE)
def save(text: str):
    if text == "lost":
        raise TimeoutError
    return text


@tool(**READ)
def rooms(day: str):
    return Empty("there are none")


@tool(**READ)
def summary():
    return [search_flights("vague").kind, weather("inside").kind]


weather = tool(lambda query: f"sunny in {query}", name="weather", **READ)
ECHOES = [tool(lambda query: [query], name=name, **READ) for name in ("find_flight", "search_trains")]
send = tool(lambda: "sent", name="send", effect=Irreversible())
TOOLS = [search_flights, who, hotels, visa, price, book, save, rooms, summary, weather, send, *ECHOES]


def flights(query, **more):
    return "search_flights", {"query": query, **more}


def answer(box, run):
    box.inbox.answer(box.inbox.pending()[0].id, "the first", by="user")


def approve(box, run):
    box.inbox.approve(box.inbox.pending()[0].id, by="finance")


def deny(box, run):
    box.inbox.deny(box.inbox.pending()[0].id, by="finance")


def resolve(box, run):
    box.inbox.resolve(box.inbox.pending()[0].id, happened=True, by="finance")


def plan(box, run):
    run.plan(["book", "tell the user"])


def speak(box, run):
    run.progress()


@pytest.fixture
def play(make_box):
    """One healthy step, then `steps`, then three more healthy ones."""

    def play(steps, **policy):
        box = make_box(*TOOLS, **policy)
        run = box.run("r", facts={"city": "Pune"})
        healthy = [("weather", {"query": "Goa"}), ("save", {"text": "note"}), ("weather", {"query": "Agra"})]
        for step in [("weather", {"query": "Delhi"}), *steps, *healthy]:
            step(box, run) if callable(step) else run.call(*step)
        return run

    return play


BAD = ("search_flights", {"page": "one"})
PLANTED = {
    "against a fact": ([("hotels", {"city": "Puri"}), ("hotels", {"city": "Pune"})], "understanding", 2, "Puri"),
    "repeat": ([flights("a")] * 4, "planning", 4, "repeated"),
    "rewording": ([("rooms", {"day": f"{word} in May"}) for word in "abcde"], "planning", 6, "stalled"),
    "stall": ([flights("none"), flights("down"), BAD] * 2, "planning", 6, "stalled"),
    "order": ([("book",)], "planning", 2, "price must succeed"),
    "fact not set": ([("visa", {"country": "IN"})], "planning", 2, "not set"),
    "unknown tool": ([("serch_flights",), flights("a")], "tool choice", 2, "no tool"),
    "look-alike": ([flights("vague"), ("find_flight", {"query": "vague"})], "tool choice", 2, "for find_flight"),
    "invalid twice": ([BAD, BAD, flights("a")], "arguments", 2, "page"),
    "altered id": ([flights("a"), ("price", {"offer_id": "OF1"})], "arguments", 3, "Did you mean 'OF-1'"),
    "inconclusive": ([flights("vague")], "reading the result", 2, "step 3 (weather) past an inconclusive empty"),
    "something else is found": ([flights("vague"), flights("clear")], "reading the result", 2, "step 3 (search_fl"),
    "partial": ([flights("many")], "reading the result", 2, "a partial result"),
    "guess": ([flights("weak")], "reading the result", 2, "a guess"),
    "tie": ([("who", {"name": "A"}), ("hotels", {"guest": "a"})], "reading the result", 2, "a guess"),
    "unknown outcome": ([("save", {"text": "lost"})], "reading the result", 2, "an unknown outcome"),
    "cleared after a write": (
        [flights("vague"), ("save", {"text": "no flights"}), flights("vague", page=2)],
        *("reading the result", 2, "step 3 (save)"),
    ),
    "checklist": ([plan, lambda box, run: run.done("book")], "finishing", None, '["tell the user"]'),
    "approval waits": ([("send",)], "finishing", 2, "waits for approval"),
    "approved, not run": ([("send",), approve], "finishing", 2, "has not run"),
}
CLEAN = {
    "nothing wrong": [flights("a"), ("price", {"offer_id": "OF-1"}), ("book",), ("hotels", {"city": "Pune"})],
    "one slip, corrected": [BAD, flights("a"), BAD, flights("b")],
    "a conclusive empty, then other transport": [flights("none"), ("search_trains", {"query": "none"})],
    "an outage, then a look-alike": [flights("down"), ("find_flight", {"query": "down"})],
    "a guess, reworded": [flights("weak"), flights("clear")],
    "respelt": [flights("vague"), flights("Vagues")],
    "asked again later": [flights("vague"), ("hotels",), flights("vague", page=2)],
    "a scan": [("rooms", {"day": f"2030-05-{day:02}"}) for day in range(1, 31)],
    "the next page": [flights("many"), flights("many", page=2)],
    "stopped to tell the user": [flights("vague"), speak],
    "a tie, settled": [("who", {"name": "A"}), answer, ("hotels", {"guest": "a"})],
    "an unknown outcome, resolved": [("save", {"text": "lost"}), ("hotels",), resolve],
    "approved and run": [("send",), approve, lambda box, run: run.resume()],
    "denied": [("send",), deny, ("send",)],
    "checklist done": [plan, lambda box, run: (run.done("book"), run.done("tell the user"))],
    "handled inside a tool": [("summary",)],
    "rolled back": [("save", {"text": "a"}), lambda box, run: run.rollback()],
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_named_first(play, name):
    steps, place, step, evidence = PLANTED[name]
    run = play(steps)
    first, *others = run.explain()
    assert (first.place, first.step) == (place, step)
    assert evidence in first.evidence and first.remedy
    event = run.trace()[first.seq - 1]
    assert (first.tool, first.args) == (event.tool, event.data.get("args"))
    assert [other.place for other in others] == {"tie": [place], "unknown outcome": ["finishing"]}.get(name, [])


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_or_recovered_run_has_no_findings(play, name):
    assert play(CLEAN[name]).explain() == []


def test_findings_are_earliest_first_with_what_is_unfinished_last(play):
    run = play([plan, flights("many"), ("nope",), BAD, BAD, speak, BAD, ("hotels", {"city": "Puri"})])
    assert [(finding.place, finding.step, finding.count) for finding in run.explain()] == [
        ("reading the result", 2, 1),
        ("tool choice", 3, 1),
        ("arguments", 4, 3),
        ("understanding", 7, 1),
        ("finishing", None, 1),
    ]
    assert asyncio.run(run.aexplain()) == run.explain()


@pytest.mark.parametrize("name", ["against a fact", "fact not set", "altered id", "tie"])
def test_a_finding_rests_on_codes_and_not_on_the_words_of_a_message(play, name):
    def reworded(event):
        result = event.data.get("result", {}) | {"message": ", but the candidates that tie"}
        return dataclasses.replace(event, data=event.data | {"result": result})

    trace = play(PLANTED[name][0]).trace()
    places = [[(each.place, each.step) for each in explain(events)] for events in (trace, map(reworded, trace))]
    assert places[0] == places[1] and places[0][0] == PLANTED[name][1:3]


@pytest.mark.parametrize(
    ("empty", "found", "is_cleared"),
    [
        ({"city": "Dehradoon"}, {"city": "Dehradun"}, True),
        ({"city": "new delhi"}, {"city": "Delhi, New"}, True),
        ({"city": "Pune", "day": "2030-05-01"}, {"city": "Pune"}, True),
        ({"city": "Pune", "limit": 1}, {"city": "Pune", "limit": 50}, True),
        ({"city": "Dehradoon"}, {"city": "Delhi"}, False),
        ({"city": "Austria"}, {"city": "Australia"}, False),
        ({"city": "Pune", "day": "2030-05-01"}, {"city": "Pune", "day": "2030-05-02"}, False),
        ({"city": "Pune", "day": "2030-05-01"}, {"city": "Goa", "day": "2030-05-01"}, False),
        ({"city": "Pune"}, {"day": "2030-05-01"}, False),
        ({"city": "Pune"}, {}, False),
    ],
)
def test_an_unproven_empty_is_cleared_only_by_finding_the_same_thing(empty, found, is_cleared):
    answers = [[], [], ["found"], ["found"]]
    search = tool(lambda city="", day="", limit=10: answers.pop(0), name="search", **READ)
    run = Toolbox([search], ledger=":memory:").run("r")
    for args in ({"city": "Agra"}, empty, found, {"city": "agra"}):
        run.call("search", args)
    assert [finding.step for finding in run.explain()] == ([] if is_cleared else [2])


def test_a_cap(play):
    (finding,) = play([], max_calls=2).explain()
    assert (finding.place, finding.step, finding.tool) == ("planning", 3, "save")


def test_a_run_that_ends_on_a_doubt_has_not_gone_on_past_it(make_box):
    run = make_box(*TOOLS).run("r")
    assert run.explain() == []
    run.call(*flights("vague"))
    assert run.explain() == []


def test_a_write_that_never_reported_back(make_box):
    run = make_box(save).run("r")
    run.call("save", {"text": "a"})
    (finding,) = explain(run.trace()[:1])
    assert (finding.place, finding.args) == ("finishing", {"text": "a"})


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("search_docs", "search_documents", True),
        ("getUser", "find_users", True),
        ("search", "search_v2", True),
        ("search_flights", "search_trains", False),
        ("search", "get_weather", False),
        ("get_order", "cancel_order", False),
    ],
)
def test_look_alike_names(one, other, alike):
    assert have_like_names(one, other) is have_like_names(other, one) is alike


def test_a_flood_of_faults_is_counted_in_bounded_memory():
    run = Toolbox([], ledger=":memory:").run("r")
    run.call("nope")
    (event,) = run.trace()
    tracemalloc.start()
    findings = explain(dataclasses.replace(event, seq=seq, tool=f"tool{seq}") for seq in range(1, 5001))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (findings[0].step, len(findings), sum(finding.count for finding in findings)) == (1, 51, 5000)
    assert peak < 300_000
