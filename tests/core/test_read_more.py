"""Long text keeps its ends, and `read_more` gives the rest."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from tests.support.calling import open_run, raising, returning, shown
from tests.support.till import both_ways, only, outcome, yes
from toolsdk import Found, Irreversible, LowConfidence, ReadOnly, Reversible, Rule, UsageError, read_more, tool
from toolsdk._ledger import outputs
from toolsdk._ledger.prune import prune
from toolsdk.guards import Injected

LOG = "BEGUN\n" + "".join(f'case "{n}" ok\n' for n in range(9000)) + "FAILED: totals differ"
PRINTS_LOG = "print('BEGUN'); [print(f'case \"{n}\" ok') for n in range(9000)]; print('FAILED: totals differ')"
COMMAND = [sys.executable, "-c", f"{PRINTS_LOG}; raise SystemExit('a warning')"]
SOURCES = {
    "a value": returning(LOG),
    "a field": returning({"stdout": LOG, "stderr": "", "ok": True}),
    "two fields": returning({"stdout": LOG, "stderr": "noise " * 9000}),
    "JSON text": returning(json.dumps({"run": {"stdout": LOG}})),
    "a guess": returning(LowConfidence(LOG, 0.1, "weak")),
    "an exception": raising(RuntimeError(LOG)),
    "a known exception": raising(TimeoutError(LOG)),
    "a report": returning({"error": LOG}),
    "a failed process": lambda: subprocess.run(COMMAND, capture_output=True, text=True),
    "a raising process": lambda: subprocess.run(COMMAND, capture_output=True, check=True),
}


def cut(fn, context=None, policy=None, **options):
    """A run, and the handle of its one result."""
    run = open_run(tool(fn, name="it", **options), read_more, context=context, approve=yes, **policy or {})
    return run, shown(run.call("it"))["handle"]


def pages(run, handle):
    found = [run.call("read_more", {"handle": handle})]
    while found[-1].partial:
        offset = int(found[-1].note.rpartition("offset=")[2].rstrip("."))
        found.append(run.call("read_more", {"handle": handle, "offset": offset}))
    assert not any("cut" in shown(page) or page.recovery for page in found)
    return "".join(page.value for page in found)


@pytest.mark.parametrize("source", SOURCES)
def test_long_text_keeps_both_ends_says_what_is_missing_and_can_be_searched(source):
    run = open_run(tool(SOURCES[source], name="it"), read_more)
    text = (result := run.call("it")).render()
    assert len(text) <= 16_000 and all(part in text for part in ("BEGUN", "totals differ", " characters cut] "))
    assert "4500" not in text and "characters left out" in shown(result)["cut"]
    match = only(run.call("read_more", {"handle": shown(result)["handle"], "contains": 'CASE "4500"'}).value)
    assert match["text"] == 'case "4500" ok'
    page = run.call("read_more", {"handle": shown(result)["handle"], "offset": match["offset"]})
    assert page.value.startswith('case "4500" ok\ncase "4501" ok\n')


def test_the_end_of_a_writes_failure_reaches_the_model_and_the_inbox(make_box):
    box = make_box(tool(raising(RuntimeError(LOG)), name="deploy", effect=Irreversible()), approve=yes)
    result = box.run("r").call("deploy")
    for text in (result.message, only(box.inbox.pending()).reason):
        assert "BEGUN" in text and text.endswith("totals differ") and len(text) < 2200


@settings(max_examples=25)
@given(st.text('ab \n"\\é\U0001f600\x00', min_size=1, max_size=40), st.sampled_from([700, 5000, 16_000]))
def test_the_pages_are_the_whole_text(unit, max_chars):
    text = "".join(f"{n}{unit}" for n in range(4 * max_chars // (len(unit) + 3)))
    assert pages(*cut(returning(Found(text)), policy={"max_chars": max_chars})) == text


@pytest.mark.parametrize("separator", ["\n", " "], ids=["lines", "one line"])
def test_a_search_finds_every_match_across_pieces_and_pages(separator):
    text = "".join(f"{'x' * (n % 1500)}needle-{n};{separator}" for n in range(0, 3000, 3))
    run, handle = cut(returning(text))
    found = [run.call("read_more", {"handle": handle, "contains": "needle-"})]
    while found[-1].partial:
        offset = int(found[-1].note.rpartition("offset=")[2].rstrip("."))
        found.append(run.call("read_more", {"handle": handle, "contains": "needle-", "offset": offset}))
    matches = [match for page in found for match in page.value]
    assert len(text) > 700_000 and not any("cut" in shown(page) for page in found)
    assert all(text.startswith(match["text"], match["offset"]) for match in matches)
    covered = {match["offset"] + at for match in matches for at in range(len(match["text"]))}
    assert all(text.index(f"needle-{n};") in covered for n in range(0, 3000, 3))
    assert separator == " " or len(matches) == 1000


def test_rows_are_given_one_to_a_line():
    rows = [{"id": f"row-{n}", "city": "Zürich"} for n in range(3000)]
    run, handle = cut(returning({"rows": rows, "total": 3000}))
    assert len(run.call("read_more", {"handle": handle, "contains": '"id":"row-2000"'}).value) == 1
    assert pages(run, handle).splitlines()[2999:] == ['rows[2999]: {"id":"row-2999","city":"Zürich"}', "total: 3000"]


def test_a_search_need_not_spell_the_escapes_of_a_row():
    run, handle = cut(returning([{"said": "fine"}] * 3000 + [{"said": 'File "a.py" in C:\\app'}]))
    for words in ('File "a.py"', "C:\\app"):
        assert only(run.call("read_more", {"handle": handle, "contains": words}).value)["text"].startswith("[3000]")


def test_any_page_of_ten_megabytes_loads_as_much_as_the_first(monkeypatch):
    run, handle = cut(returning("".join(f"line {n:014}\n" for n in range(500_000))))
    loaded, part = [], outputs.text_part
    monkeypatch.setattr(outputs, "text_part", lambda *args: loaded.append(args[-1] - args[-2]) or part(*args))
    for line in (0, 250_000, 480_000):
        asked = {"handle": handle, "offset": 20 * line}
        assert run.call("read_more", asked).value.startswith(f"line {line:014}\n")
        assert len(run.call("read_more", asked | {"contains": "line"}).value) > 100
    assert len(loaded) == 6 and max(loaded[::2]) == 15_700 and max(loaded[1::2]) < 260_000


@both_ways
def test_a_handle_works_after_a_restart_and_in_its_own_run_only(make_box, way):
    log = tool(returning(LOG), name="log", effect=ReadOnly())
    asked = {"handle": shown(way(make_box(log, read_more).run("r")).call("log"))["handle"], "contains": "totals"}
    box = make_box(log, read_more)
    assert only(way(box.run("r")).call("read_more", asked).value)["text"] == "FAILED: totals differ"
    assert outcome(way(box.run("another")).call("read_more", asked)) == "invalid_arguments"
    prune(box._ledger, 0)
    assert outcome(box.run("r").call("read_more", asked)) == "invalid_arguments"


def test_what_is_not_there_is_a_conclusive_empty():
    run, handle = cut(returning(LOG))
    for asked in ({"contains": "case .* ok"}, {"offset": len(LOG)}, {"contains": "BEGUN", "offset": 1}):
        assert run.call("read_more", {"handle": handle} | asked).conclusive
    assert outcome(run.call("read_more", {"handle": handle, "offset": -1})) == "invalid_arguments"


def test_only_a_cut_result_has_a_handle_and_only_where_it_can_be_used():
    assert "handle" not in shown(open_run(tool(returning(LOG))).call("answer"))
    assert "handle" not in shown(open_run(tool(returning(LOG[:10_000])), read_more).call("answer"))
    with pytest.raises(UsageError, match="inside `with box"):
        read_more("abc")


def test_a_handle_survives_a_checkpoint():
    result = open_run(tool(returning(LOG)), read_more).call("answer")
    assert Found.model_validate(result.model_dump()).render() == result.render()


class Row(BaseModel):
    name: str
    margin: str = Field(exclude=True)


@pytest.mark.parametrize("view", [["name"], lambda rows: [row.name for row in rows], None])
def test_it_shows_only_what_the_model_may_see(view):
    run, handle = cut(returning([Row(name=f"name-{n}", margin="hidden") for n in range(3000)]), view=view)
    assert "name-2999" in (whole := pages(run, handle)) and "hidden" not in whole


@pytest.mark.parametrize("effect", [ReadOnly(), Reversible(lambda call, value: None)])
@pytest.mark.parametrize("raises", [False, True])
def test_no_secret_is_kept_wherever_the_cut_falls(make_box, sqlite_ledger, ledger, effect, raises):
    key = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n" * 600 + "-----END PRIVATE KEY-----"

    def dump(token: Annotated[SecretStr, Injected("token")]):
        text = f"{LOG}\nsent {token.get_secret_value()}\n{LOG}\n{key}"
        return raising(RuntimeError(text))() if raises else text

    box = make_box(tool(dump, effect=effect), read_more)
    run = box.run("r", context={"token": SecretStr("open-sesame")})
    handle = shown(run.call("dump")).get("handle")
    seen = str(run.trace()) + str(box.inbox.pending()) + (pages(run, handle) if handle else "")
    assert "open-sesame" not in seen and "MIIEvQ" not in seen and "BEGUN" in seen
    if ledger == sqlite_ledger:
        assert not any(b"open-sesame" in path.read_bytes() for path in Path(ledger).parent.iterdir())


def test_a_resumed_calls_result_can_be_read_in_full(make_box):
    ask = Rule("all", lambda call: True, "ask", tools=["log"])
    box = make_box(tool(returning(LOG[:6000]), name="log"), read_more, rules=[ask])
    run = box.run("r")
    box.inbox.approve(run.call("log").recovery.inbox_id, by="finance")
    assert pages(run, json.loads(run.catch_up().partition("result: ")[2])["handle"]) == LOG[:6000]


def test_reading_more_clears_the_doubt_of_a_cut_result():
    for reads_more in (False, True):
        run = open_run(tool(returning(LOG), name="log"), tool(returning("ok")), read_more)
        handle = shown(run.call("log"))["handle"]
        for name, args in [("read_more", {"handle": handle})] * reads_more + [("answer", {})]:
            run.call(name, args)
        assert len(run.explain()) == (not reads_more)
