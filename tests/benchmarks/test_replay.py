import json
import subprocess
import sys

import pytest

from benchmarks import replay

USER = {"user": True}


def call(tool, output, id="c", **arguments):
    return {"id": id, "tool": tool, "arguments": json.dumps(arguments), "output": output}


DETAILS = call("get_user_details", '{"payment_methods": {"card_1": {"id": "card_1"}}}', user_id="u")
NO_FLIGHTS = call("search_direct_flight", "[]", day=1)
PAID = {"payment_methods": [{"payment_id": "card_1", "amount": 5}]}
MADE_UP = [
    USER,
    DETAILS,
    NO_FLIGHTS,
    call("think", "", thought="Hm."),
    call("book_reservation", '{"reservation_id": "A"}', **PAID),
    call("cancel_reservation", '{"reservation_id": "A"}', reservation_id="A"),
    call("book_reservation", '{"reservation_id": "B"}', **PAID),
    call("update_reservation_flights", "Error: payment method not found", payment_id="card_2"),
]


@pytest.fixture
def write(tmp_path):
    def write(*runs, solved=True, name="made-up"):
        lines = [json.dumps({"run": name, "solved": solved, "events": events}) for events in runs]
        (tmp_path / "runs.jsonl").write_text("\n".join(lines))
        return str(tmp_path / "runs.jsonl")

    return write


def test_the_figures_of_two_made_up_runs(write):
    done = subprocess.run([sys.executable, replay.__file__, write(MADE_UP, [DETAILS])], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = dict(line.rsplit(None, 1) for line in done.stdout.splitlines()[:-1])
    assert {name: int(figure) for name, figure in figures.items() if figure != "0"} == {
        "runs": 2,
        "solved runs": 2,
        "calls": 8,
        "read as found": 6,
        "read as empty": 1,
        "read as error": 1,
        "calls that reuse an id": 6,
        "writes asked about as repeats": 1,
        "payment ids": 3,
        "invented payment ids": 1,
    }


@pytest.mark.parametrize(
    ("events", "miss"),
    [
        ([call("search", '{"error": "down"}')], "calls misread"),
        ([NO_FLIGHTS] * 9, "calls stopped in solved runs"),
        ([call("wallet", '["card_1"]'), call("book", "{}", **PAID)], "valid payment ids refused"),
        ([call("quote", "5", payment_id="card_9")], "invented payment ids let through"),
    ],
)
def test_a_miss_is_named_and_fails(write, capsys, events, miss):
    assert replay.main([write(events)]) == 1
    assert f"MISS {miss}: made-up, call {len(events)}" in capsys.readouterr().out


def test_a_stop_in_an_unsolved_run_is_no_miss(write):
    assert replay.main([write([NO_FLIGHTS] * 9, solved=False)]) == 0


def test_the_reference_set_must_have_its_known_figures(write, capsys):
    assert replay.main([write(*[[DETAILS]] * 100, name=replay.REFERENCE_RUN)]) == 1
    printed = capsys.readouterr().out
    assert "calls: 100, not 584" in printed and "was not asked about as a repeat" in printed


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "No such file"), (b"", "no calls"), (b"\n{}", "line 2 is not a recorded run"), (b"\xff", "decode")],
)
def test_a_bad_file_gets_a_clear_error(tmp_path, capsys, content, problem):
    if content is not None:
        (tmp_path / "runs").write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        replay.main([str(tmp_path / "runs")])
    assert problem in capsys.readouterr().err
