"""`effect` left out, `relax`, `confidence`, `classify`, `timeout` and `view`."""

import asyncio
import io
import json
import threading
from types import SimpleNamespace

import pandas
import pytest

from tests.support.calling import WRITE, open_run, raising, returning, shown, sync_and_async
from toolsdk import Empty, Error, Found, ReadOnly, Scored, Toolbox, UsageError, sniff, tool

READ = ReadOnly()
ROW = {"id": 1, "price": 5, "cost": 3}


def scored(*scores):
    return [{"id": index, "score": score} for index, score in enumerate(scores)]


@sync_and_async
def test_a_tool_of_no_effect_is_not_retried_or_advised_to_repeat(call):
    runs = []

    def shell():
        runs.append(1)
        raise TimeoutError

    result = call(shell)
    assert (result.code, result.maybe_applied, runs) == ("timeout", True, [1])
    assert "Do not repeat" in result.recovery.advice


def test_a_tool_of_no_effect_is_refused_in_a_dry_run():
    run = Toolbox([tool(raising(AssertionError))], ledger=":memory:").run("r", dry_run=True)
    assert run.call("fail").code == "denied"


@sync_and_async
@pytest.mark.parametrize(
    ("filters", "blamed", "runs"),
    [
        ({"carrier": "ZZ", "max_price": 900}, ["carrier"], 3),
        ({"max_price": 5}, ["max_price"], 2),
        ({"carrier": "ZZ", "max_price": 5}, [], 3),
    ],
)
def test_relax_names_the_filter_that_removed_everything(call, filters, blamed, runs):
    seen = []

    def search(carrier: str | None = None, max_price: int = 1000):
        seen.append(carrier)
        return ["AI-1"] if carrier in (None, "AI") and max_price >= 100 else []

    result = call(search, filters, effect=READ, empty="no flights", relax=["carrier", "max_price"])
    assert isinstance(result, Empty)
    assert [name for name in ("carrier", "max_price") if name in result.reason] == blamed
    assert result.scope.items() >= filters.items()
    assert len(seen) == runs


def test_a_failing_relaxed_run_leaves_the_empty_as_it_was():
    @tool(effect=READ, empty="none", relax=["size"])
    def search(size: int = 0):
        return [] if size else 1 / size

    assert search(3) == Empty("none", {"size": 3})


@sync_and_async
def test_weak_items_are_dropped_with_a_note(call):
    items = scored(0.6, 0.2, 0.9)
    result = call(returning(items), confidence=Scored("score"))
    assert result.value == [items[0], items[2]]
    assert "1 of 3" in result.note


@pytest.mark.parametrize("value", [{"score": 0.7}, SimpleNamespace(score=0.7), scored(0.9, 0.7), scored(12.5)])
@pytest.mark.parametrize("score", ["score", lambda item: item["score"] if isinstance(item, dict) else item.score])
def test_a_strong_value_is_untouched(value, score):
    assert tool(returning(value), confidence=Scored(score, margin=0.1))().value is value


def test_with_nothing_strong_the_guess_holds_the_candidates():
    items = scored(0.2, 0.5)
    result = tool(returning(items), effect=READ, confidence=Scored("score"))()
    assert (result.guess, result.confidence, result.recovery.tier) == (items[::-1], 0.5, "retry_step")


def test_a_tie_goes_to_a_person():
    items = scored(0.9, 0.85, 0.7)
    result = tool(returning(items), effect=READ, confidence=Scored("score", margin=0.05))()
    assert (result.guess, result.recovery.tier) == (items[:2], "ask_human")


@pytest.mark.parametrize("value", [{"id": 1}, "text", *(scored(bad) for bad in (None, float("nan"), "high", True))])
def test_a_missing_score_is_never_a_pass(value):
    assert tool(returning(value), confidence=Scored("score", at_least=0))().kind == "low_confidence"


def test_no_candidates_is_empty_not_low_confidence():
    assert tool(returning([]), confidence=Scored("score"))().kind == "empty"


@sync_and_async
def test_classify_sees_the_raw_return_first_and_none_falls_through(call):
    assert call(returning("Error: E42"), classify=lambda raw: Found(raw[7:])) == Found("E42")
    assert call(returning("Error: E42"), classify=lambda raw: None).code == "rejected"


def test_a_faulty_classify_is_reported():
    assert tool(returning(1), classify=lambda raw: raw["status"])().code == "internal"
    with pytest.raises(UsageError, match="a result or None"):
        tool(returning(1), classify=bool)()


def test_sniff_reads_json_text_and_leaves_data_as_returned():
    def sniffed(raw, **options):
        return tool(returning(raw, str), effect=READ, classify=sniff, **options)()

    assert sniffed('[{"id": 1}]') == Found('[{"id": 1}]')
    assert sniffed("[]").conclusive is False
    assert sniffed("[]", empty="none") == Empty("none", {})
    assert isinstance(sniffed('{"status": "error", "message": "no such user"}'), Error)


@sync_and_async
def test_only_the_authors_own_error_says_that_a_write_did_nothing(call):
    assert call(returning("Error: timed out"), effect=WRITE, classify=sniff).code == "outcome_unknown"
    assert call(returning({"id": 1, "status": "failed"}), effect=WRITE, classify=sniff).code == "outcome_unknown"
    result = call(returning("Error: not enough seats"), effect=WRITE, classify=lambda raw: Error("rejected", raw))
    assert (result.code, result.maybe_applied) == ("rejected", False)
    assert call(returning("[]"), effect=WRITE, classify=sniff) == Found("[]")


def test_a_timeout_abandons_each_attempt_of_a_sync_body():
    release, started = threading.Event(), threading.Semaphore(0)
    slow = tool(lambda: (started.release(), release.wait(60)), name="slow", effect=READ, timeout=0.01)
    assert open_run(slow, call_attempts=2).call("slow").code == "timeout"
    release.set()
    assert [started.acquire(timeout=60) for _ in range(2)] == [True, True]


def test_a_timeout_cancels_an_async_body():
    ended = []

    @tool(timeout=0.01, errors={TimeoutError: "rejected"})
    async def slow():
        try:
            await asyncio.sleep(60)
        finally:
            ended.append(1)

    assert (asyncio.run(slow()).code, ended) == ("timeout", [1])


@sync_and_async
def test_a_body_within_its_timeout_answers_as_usual(call):
    assert call(returning(1), timeout=60) == Found(1)
    assert call(raising(KeyError()), timeout=60).code == "internal"


@sync_and_async
@pytest.mark.parametrize(
    ("value", "view", "expected"),
    [
        (ROW, ["id", "price"], {"id": 1, "price": 5}),
        ([ROW, ROW], ["id", "absent"], [{"id": 1}, {"id": 1}]),
        (SimpleNamespace(**ROW), ["id"], {"id": 1}),
        ({"rows": [ROW], "cost": 3}, ["id"], {"rows": [{"id": 1}]}),
        (json.dumps([ROW]), ["id"], [{"id": 1}]),
        ([ROW], len, 1),
        (ROW, lambda row: None, None),
    ],
)
def test_a_view_changes_only_what_the_model_sees(call, value, view, expected):
    result = call(returning(value), view=view)
    assert shown(result)["value"] == expected
    assert result.value is value


def test_a_view_that_raises_neither_fails_the_call_nor_shows_what_it_hides():
    result = tool(returning(ROW), view=lambda row: row["absent"])()
    assert result.value is ROW
    assert "cost" not in result.render()


def test_the_rows_of_a_data_frame_are_scored():
    frame = pandas.DataFrame({"id": ["a", "b"], "score": [0.9, 0.1]})
    assert list(tool(returning(frame), confidence=Scored("score"))().value["id"]) == ["a"]


def test_a_body_that_swallows_its_timeout_has_not_answered():
    @tool(empty="none", timeout=0.01)
    async def search() -> list:
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return []

    assert asyncio.run(search()).code == "timeout"


def test_a_call_that_used_up_its_file_is_not_retried():
    sent = []

    @tool(effect=READ)
    def upload(file):
        sent.append(file.read())
        raise ConnectionError

    assert (upload(io.BytesIO(b"abc")).code, sent) == ("unavailable", [b"abc"])
