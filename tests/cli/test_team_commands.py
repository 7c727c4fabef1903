"""Edits, second approvers, the halt, the audit and forgetting, from the command line."""

import csv

import pytest

from tests.people.refunds import ALLOW, CALL, TWO, Books, asked, values
from tests.support.hostile import ACTIVE, HOSTILE


def test_an_edit_and_a_second_approver(cli, box_of):
    box = box_of(Books().tool(key="order"), rules=[TWO])
    first = asked(box.run("r", tenant="acme"))
    assert "cannot be edited" in cli("approve", first, "--args", '{"order": "B2"}').refusal
    assert "has 1 of its 2 approvals" in cli("approve", first, "--args", '{"amount": 600}').out
    (item,) = cli("inbox", "--tenant", "acme", "--json").json
    assert cli("inbox", "--tenant", "globex", "--json").json == []
    assert "already said yes" in cli("approve", item["id"]).refusal and box.resume() == []
    assert "The change is checked then" in cli("approve", item["id"], "--by", "legal").out
    assert values(box.resume()) == ["refunded 600"]
    assert "approved: by operator, legal" in cli("effects").out


@pytest.mark.parametrize("args", ["", "{}", "null", "amount=40", "[40]"])
def test_args_that_change_nothing_approve_nothing(cli, box_of, args):
    box = box_of(Books().tool())
    assert "--args takes" in cli("approve", asked(box.run("r")), "--args", args).refusal and box.resume() == []


def test_revoke_halt_and_release(cli, box_of):
    box = box_of(Books().tool())
    revoked, kept = asked(box.run("a")), asked(box.run("b"))
    assert [cli(*words).code for words in (["approve", revoked], ["revoke", revoked], ["approve", kept])] == [0] * 3
    halted = cli("halt", "--tool", "refund", "--reason", "an audit")
    assert "refund is halted by operator" in halted.out and "misspelt" in halted.err
    missed = cli("release")
    assert "refund is halted" in missed.out and "no halt of all writes" in missed.err and box.resume() == []
    assert cli("release", "--tool", "refund").out == "Nothing is halted.\n"
    assert values(box.resume()) == ["refunded 900"]


def test_the_audit_is_plain_text_in_every_form(cli, box_of):
    box = box_of(Books().tool(), rules=[ALLOW])
    assert cli("effects").out == "There are no writes.\n"
    box.run("=r", tenant="acme").call("refund", CALL | {"memo": f"{HOSTILE} password=hunter22"})
    forms = [cli("effects", *option).out for option in ([], ["--json"], ["--csv"])]
    assert not any("hunter22" in text or ACTIVE & set(text.replace("\r\n", "\n")) for text in forms)
    (row,) = csv.DictReader(forms[2].splitlines())
    assert (row["run_id"], row["tenant"], row["rule"], row["value"]) == ("'=r", "acme", "all", '"refunded 900"')
    filters = [("--since", "1h"), ("--since", "2020-01-31"), ("--since", "29990131"), ("--tool", "mail")]
    assert [len(cli("effects", "--json", *each).json) for each in filters] == [1, 1, 0, 0]
    assert all("--since takes" in cli("effects", "--since", when).refusal for when in ("2020-31-31", "2020"))


def test_forget(cli, box_of):
    box = box_of(Books().tool())
    asked(box.run("r", tenant="acme"))
    assert "--tenant or --run" in cli("forget").refusal and "no such run" in cli("forget", "--tenant", "acne").refusal
    assert (cli("forget", "--tenant", "acme").out, box.inbox.pending()) == ("Forgot 1 run.\n", [])
