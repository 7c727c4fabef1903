"""Failures and empties that a tool returns, with no options, and data that only looks like them."""

import contextlib
import enum
import json
import string
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.calling import WRITE, open_run, returning, shown
from toolsdk import Found, Irreversible, ReadOnly, Reversible, tool
from toolsdk._classify.fast_path import is_plain_data
from toolsdk._classify.values import from_read
from toolsdk._replies import phrases, tool_text


def read(value, arguments=None, **options):
    return tool(lambda **_: value, name="look", **{"effect": ReadOnly()} | options)(**arguments or {})


def write(value, arguments=None, **options):
    return open_run(tool(lambda **_: value, name="do", effect=WRITE, **options)).call("do", arguments)


def in_mcp(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return {"content": [{"type": "text", "text": text}], "isError": False}


def forms(value):
    """The same answer as data, as JSON text, in MCP's envelope, and as the text of that."""
    return [value, *([] if isinstance(value, str) else [json.dumps(value)]), in_mcp(value), json.dumps(in_mcp(value))]


def process(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True)


FAILURES = [
    {"error": "no seats", "response": ""},
    {"error": True, "message": "no seats"},
    {"error": "no seats", "error_type": "SoldOut", "timestamp": "2030-01-01", "suggestion": "try later"},
    {"errors": [{"message": "no seats", "path": ["book"]}], "data": None},
    {"success": False, "message": "no seats"},
    {"ok": False, "error_code": 7, "description": "no seats"},
    {"status": "error", "message": "no seats", "data": {"count": 0}},
    {"status": "fail", "reason": "no seats"},
    {"statusCode": 400, "error": "Bad Request", "message": "no seats"},
    {"status": "401", "msg": "no seats"},
    {"type": "about:blank", "title": "no seats", "status": 400, "traceId": "t"},
    {"status_code": 500, "body": "no seats"},
    {"jsonrpc": "2.0", "error": {"code": -1, "message": "no seats"}},
    {"result": "Error: no seats"},
    {"content": [{"type": "text", "text": "no seats"}], "isError": True},
    {"returncode": 2, "stdout": "", "stderr": "no seats"},
    *(f"{start} no seats" for start in ("Error:", "error:", "Error -", "❌ Error:", "**Error**:", "Error 409:")),
    *(f"{start} no seats" for start in ("Fehler:", "Erreur :", "Errore:", "Ошибка:", "错误：", "エラー:", "오류:")),
    *(f"{start} no seats" for start in ("Database error:", "ValueError:", "Airline API error (500):", "Exception:")),
    *(f"{start} no seats" for start in ("Error booking flight F1:", "Error while booking:", "An error occurred:")),
    "Error: ToolException('no seats')\n Please fix your mistakes.",
    "An error occurred while running the tool. Please try again. Error: no seats",
]
DOUBTS = [
    "Failed to reach the index",
    "Sorry, I couldn't reach the index",
    "Unable to parse the page",
    "Search failed: timeout",
    "Permission denied",
    "User 42 not found",
    "File not found at path: /x",
    "I encountered an error while using the tool",
    {"detail": "Not authenticated"},
    {"status": "not_found", "message": "No customer has that id"},
    "Error: 1 validation error for Order\nid\n  Field required",
    {"message": "Invalid API key"},
    {"errors": ["permission denied"]},
    {"success": False},
    {"success": False, "message": "Too little money", "balance": 5},
]
RECORDS_OF_FAILURE = [
    {"id": "j7", "status": "failed", "error": "Out of memory"},
    {"status": "failed"},
    {"state": "error", "progress": 0.4, "message": "worker died"},
    {"serial": "A1", "status": "error", "message": "paper jam"},
    {"ok": False, "checks": {"db": "down"}},
    {"ok": False},
    {"status": 404},
    {"valid": False, "errors": ["email is required"]},
    {"errors": [{"line": 3, "message": "unused import"}], "warnings": []},
    {"returncode": 1, "stdout": "2 failed, 9 passed", "stderr": ""},
    "ERROR: connection refused",
    "[ERROR] connection refused",
    "Error: disk full\n",
    '{"error": "Not found"}\n',
    'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: x\n',
    "Payment failed",
    "Message not sent: no such channel",
    {"sent": False, "reason": "invalid number"},
    {"status": "declined", "reason": "insufficient_funds"},
]
PLAIN_DATA = [
    {"error": None, "result": 7},
    {"error": False, "message": "ok"},
    {"error": 0.03},
    {"ok": True, "id": "j7", "error": "Out of memory"},
    {"errors": 0, "imported": 40, "failed": 0},
    {"errcode": 0, "errmsg": "操作成功"},
    {"code": 404, "description": "Not Found"},
    {"code": 482, "sent": True},
    {"id": "c1", "status": "denied"},
    {"id": 7, "items": []},
    {"owner": "ann", "currency": "EUR", "items": []},
    {"level": "error", "message": "Failed to connect"},
    {"message": "Fix invalid token error"},
    {"title": "Error: cannot log in", "status": "open"},
    {"job": {"status": "error", "error": "timeout"}, "checked": "today"},
    {"city": "Oslo", "temperature": 3, "alerts": []},
    {"count": 0},
    ["Error: disk full"],
    {"id": "m1", "deleted": False, "message": "Hello"},
    *("Invalid entries removed: 12", "Cannot Buy Me Love"),
    *("Error handling in Rust", "Error handling: a guide", "Error logging enabled", "Error report sent: R-17"),
    *("Error rate: 0.2%", "Standard error: 0.03", "Last error: disk full", "Fixed error: missing token"),
    *("No errors found", "No changes", "Failure to Launch", "Marked the job as failed", "main.c:3:1: error: oops"),
]


@pytest.mark.parametrize("report", FAILURES, ids=str)
def test_nothing_but_a_failure_is_an_error_that_quotes_it(report):
    for value in forms(report):
        result = read(value)
        assert (result.kind, result.maybe_applied) == ("error", False) and "no seats" in result.message, value
        assert read(value, effect=None).maybe_applied is True


@pytest.mark.parametrize(
    "report", [str({"error": "no seats"}), SimpleNamespace(ok=False, error="no seats"), KeyError()]
)
def test_a_failure_may_be_a_repr_an_object_or_an_exception(report):
    assert (read(report).kind, write(report).code) == ("error", "outcome_unknown")


@pytest.mark.parametrize("doubt", DOUBTS, ids=str)
def test_what_may_be_a_report_is_only_a_guess(doubt):
    assert [(result.kind, result.guess) for result in map(read, forms(doubt))] == [
        ("low_confidence", value) for value in forms(doubt)
    ]


@pytest.mark.parametrize("data", RECORDS_OF_FAILURE + PLAIN_DATA, ids=str)
def test_data_that_mentions_a_failure_is_found_whole(data):
    assert [read(value, empty="none") for value in forms(data)] == [Found(value) for value in forms(data)]


@pytest.mark.parametrize("report", [*FAILURES, *DOUBTS, *RECORDS_OF_FAILURE, False, (False, "no stock")], ids=str)
def test_a_write_that_gives_any_sign_is_not_done_and_does_not_run_again(report):
    runs = []
    pay = tool(lambda order: runs.append(order) or report, name="pay", effect=Irreversible(key="order"))
    run = open_run(pay, approve=lambda item: True)
    assert [run.call("pay", {"order": "A1"}).code for _ in range(2)] == ["outcome_unknown"] * 2
    assert runs == ["A1"]


@pytest.mark.parametrize("value", [*PLAIN_DATA, 0, None, "[]", {"results": []}], ids=str)
def test_a_write_that_worked_is_done(value):
    assert write(value) == Found(value)


class State(enum.Enum):
    FAILED = "failed"


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        ({"status": "failed"}, {"id": "j7", "status": "failed"}),
        ({"new_status": State.FAILED}, {"id": "j7", "status": "failed"}),
        ({"job": {"id": "j7", "status": "failed"}}, {"id": "j7", "status": "failed"}),
        ({"message": "timeout"}, {"id": "e1", "error": "timeout"}),
        ({"success": False}, {"id": "r1", "success": False}),
        ({"title": "Error: cannot log in"}, "'Error: cannot log in' was filed as 7"),
    ],
)
def test_a_write_may_echo_a_failure_that_it_was_asked_to_record(arguments, value):
    assert write(value, arguments) == Found(value)


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        ({"amount": 500}, {"status": 500}),
        ({"dry_run": False}, {"ok": False}),
        ({"dry_run": False}, False),
        ({"level": "error"}, {"status": "error"}),
        ({"send_webhook": False}, {"ok": False}),
        ({"sku": "SKU1"}, {"error": "SKU1"}),
        ({}, "Error: none of the seats are free"),
        ({}, "Error: 0 rows"),
    ],
)
def test_an_argument_that_happens_to_be_equal_excuses_nothing(arguments, value):
    assert write(value, arguments).code == "outcome_unknown"


def test_an_echoed_argument_is_no_data():
    value = {"user_id": 7, "error": "no such user"}
    assert (read(value, {"user": "7"}).kind, read(value, {"user": 8}).kind) == ("error", "found")


@pytest.mark.parametrize(("status", "code"), [(401, "unauthorized"), (429, "rate_limited"), (503, "unavailable")])
def test_a_status_in_a_report_gives_its_code(status, code):
    look = tool(returning({"status": status, "message": "No"}), name="look", effect=ReadOnly())
    assert open_run(look).call("look").code == code


@pytest.mark.parametrize("run", [read, write])
@pytest.mark.parametrize(
    "value",
    [
        {"id": 1, "error": "It failed", "success": False, "our_margin": 42, "details": {"our_margin": 42}},
        {"items": [{"id": 1}], "shards": {"failed": [{"our_margin": 42}]}, "failed": [{"our_margin": 42}]},
    ],
)
def test_a_report_shows_nothing_that_a_view_hides(run, value):
    result = run(value, {"id": 1}, view=["id"])
    assert "failed" in result.render() and "our_margin" not in result.render()


@pytest.mark.parametrize(
    "nothing",
    [
        *([], {}, {"results": []}, {"items": [], "total": 0}, {"data": {"users": []}}, {"success": True, "data": None}),
        {"Items": [], "Count": 0, "ResponseMetadata": {"RequestId": "r", "HTTPStatusCode": 200}},
        *("No results found", "No flights found for 'DEL'.", "Found 0 results", "Keine Ergebnisse", "null", ""),
        "No good Web Search Result was found",
    ],
    ids=str,
)
def test_no_rows_is_empty_and_conclusive_only_if_the_author_says_so(nothing):
    for value in forms(nothing):
        assert (read(value).conclusive, read(value, empty="none").conclusive) == (False, True), value


@pytest.mark.parametrize(
    ("nothing", "kept"),
    [
        ({"results": [], "warning": "The index is offline"}, "offline"),
        ({"items": [], "next_cursor": "c2"}, "c2"),
        ({"items": [], "timed_out": True}, "timed_out"),
        ("No matches found or search timed out", "timed out"),
    ],
)
def test_no_rows_beside_a_doubt_proves_nothing_and_keeps_what_was_said(nothing, kept):
    result = read(nothing, empty="none")
    assert not result.conclusive and kept in result.reason


@pytest.mark.parametrize("run", [read, write])
@pytest.mark.parametrize("failed", [{"url": "b", "error": "timeout"}, TimeoutError(), "Error: timeout"], ids=str)
def test_one_failed_item_makes_a_batch_partial_and_all_make_it_a_failure(run, failed):
    result = run([{"url": "a", "text": "hi"}] * 30 + [failed], {"urls": ["a"] * 30 + ["b"]})
    assert result.partial and "1 of 31" in result.note
    assert run([failed, failed], {"urls": ["b", "b"]}).kind == "error"


@pytest.mark.parametrize(
    "value", [{"sent": 9, "failed": 1}, {"sent": 9, "errors": 1}, {"results": [{"ok": True}, {"ok": False}]}], ids=str
)
def test_a_write_that_counts_a_failure_is_partial(value):
    assert write(value).partial


def test_a_list_of_failed_jobs_is_data():
    jobs = [{"status": "error", "error": "timeout"}, {"status": "error", "error": "oom"}]
    assert read(jobs) == Found(jobs)


def test_a_finished_process_is_read_by_its_exit_code_and_output():
    failed = process("import sys; sys.exit('disk' + ' is full')")
    assert "disk is full" in read(failed).message and "disk is full" in write(failed).message
    assert write(process("raise SystemExit(3)")).code == "outcome_unknown"
    assert shown(read(process("print(7)")))["value"] == {"returncode": 0, "stderr": "", "stdout": "7\n"}
    assert (read(process("pass")).kind, read(process("pass"), effect=None).kind) == ("empty", "found")


@pytest.mark.parametrize("report", [{"success": False}, {"id": 1, "status": "failed"}, {"removed": 1, "failed": 1}])
def test_an_undo_that_reports_a_failure_has_not_undone(report):
    run = open_run(tool(returning(1), name="hold", effect=Reversible(undo=lambda call, value: report)))
    run.call("hold")
    assert [effect.tool for effect in run.rollback().failed] == ["hold"]


def test_an_action_that_returns_nothing_is_found_and_a_look_up_is_empty(tmp_path):
    def make_folder():
        (tmp_path / "new").mkdir()

    def find():
        for path in tmp_path.glob("*.txt"):
            return path.name
        return None

    assert (tool(make_folder)(), tool(find)().kind) == (Found(None), "empty")


@pytest.mark.parametrize("view", [["id"], lambda page: len(page["items"])], ids=["fields", "function"])
def test_a_view_does_not_hide_that_there_is_more(view):
    page = {"items": [{"id": 1, "body": "long"}], "has_more": True, "next_cursor": "c2"}
    result = read(page, view=view)
    assert result.partial and "c2" in result.note and "long" not in result.render()
    assert not read(page | {"has_more": False}, view=view).partial


@pytest.mark.parametrize("run", [read, write])
def test_objects_that_raise_when_compared_or_printed_are_data(run):
    value = {
        "id": np.arange(3),
        "results": [np.arange(2)],
        "total": np.arange(2),
        "status": np.arange(2),
        "more": np.arange(2),
    }
    assert run(value, view=["id"]).value is value
    assert run(value).value is value


KEYS = "error errors ok success status code message data items results total id content result text type returncode"
values = st.recursive(
    st.none()
    | st.booleans()
    | st.sampled_from([0, 1, 404, 0.5, "", "error", "text", "Error: x", "[]", "\ud800", b"x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*KEYS.split(), 1]), inner, max_size=4),
    max_leaves=10,
)


@given(values)
def test_reading_any_value_never_fails_and_proves_no_absence(value):
    for result in (read(value), write(value)):
        assert "reading its answer raised" not in result.render() and not getattr(result, "conclusive", False)


def is_missed_at_a_glance(value):
    spec = tool(returning(value), effect=ReadOnly()).__toolsdk__
    return is_plain_data(value, {}) and from_read(value, spec, {}) is not None


@given(values)
def test_the_quick_look_passes_no_value_that_reading_would_stop(value):
    assert not is_missed_at_a_glance(value)
    with contextlib.suppress(TypeError):  # JSON has no bytes.
        assert not is_missed_at_a_glance(json.dumps(value))


@pytest.mark.parametrize("name", ["_LABELLED", "_QUALIFIED", "_SENTENCE", "_COMPLAINT", "_NONE_SENTENCE"])
@given(data=st.data())
def test_the_quick_look_knows_a_word_of_every_phrase(name, data):
    pattern = getattr(phrases if name == "_NONE_SENTENCE" else tool_text, name).pattern
    text = data.draw(st.from_regex(pattern.replace("*+", "*"), fullmatch=True, alphabet=string.printable[:95]))
    assert not is_missed_at_a_glance(text)
