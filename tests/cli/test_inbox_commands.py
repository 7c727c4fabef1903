from decimal import Decimal

import pytest

from tests.support.hostile import ACTIVE, HOSTILE
from toolsdk import DryRunnable, Irreversible, ReadOnly, tool
from toolsdk._cli.overseeing import _seconds


@pytest.fixture
def paid():
    return []


@pytest.fixture
def box(box_of, paid):
    @tool(effect=DryRunnable(preview=lambda call: {"memo": call.args["memo"], "fee": Decimal("1.50")}))
    def pay(memo: str, api_key: str = "") -> str:
        paid.append(memo)
        return "receipt"

    return box_of(pay)


def waiting(run, **args):
    return run.call("pay", args).recovery.inbox_id


def test_an_approved_call_runs_once_and_the_first_answer_wins(cli, box, paid):
    run = box.run("r")
    item = waiting(run, memo="rent")
    (listed,) = cli("inbox", "--json").json
    assert (listed["id"], listed["args"]["memo"], listed["preview"]["fee"]) == (item, "rent", "1.50")
    assert cli("inbox", "--run", "other", "--json").json == []
    assert cli("approve", item).code == 0
    assert "approved by operator" in cli("deny", item, "--by", "finance").refusal
    assert [result.value for result in run.resume()] == ["receipt"]
    assert paid == ["rent"]
    assert cli("inbox").out == "Nothing waits for a person.\n"
    assert "answered: by operator" in cli("inbox", item).out


def test_a_denial_reaches_the_model(cli, box, paid):
    run = box.run("r")
    cli("deny", waiting(run, memo="rent"), "--by", "finance", "--reason", "too much")
    assert "by finance" in (message := run.call("pay", {"memo": "rent"}).message)
    assert "too much" in message and paid == []


def test_an_approver_is_told_of_a_repeat(cli, box):
    run = box.run("r")
    assert "repeat:   no" in cli("approve", waiting(run, memo="rent")).out
    run.call("pay", {"memo": "rent"})
    run.progress()
    waiting(run, memo="rent")
    assert "repeat:   YES" in cli("inbox").out


def test_an_approver_sees_everything_as_plain_text_and_no_secret(cli, box):
    memo = HOSTILE + "x" * 50_000 + "TAIL"
    waiting(box.run("r"), memo=memo, api_key="sk-live-123456")
    text, as_json = cli("inbox").out, cli("inbox", "--json")
    labels = [line.split()[0] for line in text.splitlines() if line]
    assert labels == ["approval", "tool:", "args:", "preview:", "reason:", "repeat:", "next:"]
    assert text.count("TAIL") == text.count("[bold]") == text.count("\\u202e") == text.count("देहरादून") == 2
    assert as_json.json[0]["args"]["memo"] == memo
    assert not ACTIVE & set(text + as_json.out)
    assert "sk-live" not in text + as_json.out


@pytest.mark.parametrize(
    ("words", "value", "sends"),
    [(["--happened", "--value", '{"id": 7}'], {"id": 7}, 1), (["--not-happened"], "sent", 2)],
)
def test_resolve(cli, box_of, words, value, sends):
    sent = []

    @tool(effect=Irreversible(settle=0))
    def send():
        sent.append(1)
        if len(sent) == 1:
            raise TimeoutError
        return "sent"

    run = box_of(send, approve=lambda item: True).run("r")
    item = run.call("send").recovery.inbox_id
    assert "either --happened or --not-happened" in cli("resolve", item).refusal
    assert "either" in cli("resolve", item, "--happened", "--not-happened").refusal
    assert "takes JSON" in cli("resolve", item, "--happened", "--value", "{id").refusal
    assert "Use resolve" in cli("approve", item).refusal
    assert cli("resolve", item, *words).code == 0
    assert (run.call("send").value, len(sent)) == (value, sends)


def test_answer(cli, box):
    run = box.run("r")
    assert run.ask("Which day?") is None
    item = cli("inbox", "--json").json[0]["id"]
    assert "cannot be blank" in cli("answer", item, "Monday", "--by", " ").refusal
    assert "no item" in cli("answer", "nothing\x1b[2J", "Monday").refusal
    assert cli("answer", item, "next", "Monday").code == 0
    assert run.ask("Which day?") == "next Monday"


def test_prune_removes_only_idle_runs_and_a_dry_run_none(cli, box_of):
    box_of(tool(lambda: 1, name="one", effect=ReadOnly())).run("old").call("one")
    assert cli("prune", "--older-than", "30d").out == "Pruned 0 runs.\n"
    assert cli("prune", "--older-than", "0s", "--dry-run", "--json").json == ["old"]
    assert "as in 30d" in cli("prune", "--older-than", "3 months").refusal
    assert len(cli("runs", "--json").json) == 1
    assert cli("prune", "--older-than", "0s").out == "old\nPruned 1 run.\n"
    assert cli("runs").out == "There are no runs.\n"


@pytest.mark.parametrize(
    ("age", "seconds"), [("45s", 45), ("90m", 5400), ("1.5h", 5400), ("2 days", 172800), ("2", 172800), ("1w", 604800)]
)
def test_ages(age, seconds):
    assert _seconds(age) == seconds


def test_the_json_inbox_hides_no_more_than_the_plain_one(cli, box_of):
    shell = tool(lambda command: "ok", name="shell", effect=Irreversible())
    box_of(shell).run("r").call("shell", {"command": 'echo token="$(rm -rf data)"'})
    assert "rm -rf data" in cli("inbox").out and "rm -rf data" in cli("inbox", "--json").out
