"""`preview`, `verify` and `undo` that name other tools of the server."""

import json

import pytest

from tests.proxy.hosts import gist, told
from toolsdk_adapters._proxy.verifying import is_record_of

VERIFIED = """
[tools.find]
empty = "no such invoice was sent"

[tools.send]
approval = false
timeout = 0.5
settle = 0
verify = { tool = "find", arguments = { invoice = "$args.invoice" } }
"""
UNDONE = """
[tools.send]
effect = "reversible"
undo = { tool = "recall", arguments = { id = "$result.id" } }
"""


def test_an_approval_is_bound_to_the_preview(desk):
    (price := desk.folder / "price.txt").write_text("40")
    with desk.wire(config='[tools.send]\neffect = "dry_runnable"\npreview = "quote"') as wire:
        for shown, changed in (("40", "55"), ("55", "55")):
            assert gist(wire.call("send", invoice="A", memo="hello")) == "approval_required"
            (item,) = desk.toolsdk("inbox", "--json")
            assert shown in str(item["preview"]) and desk.lines("sent.txt") == []
            desk.toolsdk("approve", item["id"])
            price.write_text(changed)
        assert told(wire.call("send", invoice="A", memo="hello")) == {"id": "r-1", "sent": "A"}
    assert desk.heard("tools/call")[0]["params"]["arguments"] == {"invoice": "A"}


def test_verify_settles_a_lost_reply_both_ways(desk):
    with desk.wire(config=VERIFIED) as wire:
        assert told(wire.call("send", invoice="A", fault="hang"))["kind"] == "found"
        for _ in range(2):
            wire.call("send", invoice="B", fault="drop")
    writes = [each["params"]["arguments"] for each in desk.heard("tools/call") if each["params"]["name"] == "send"]
    assert [each["invoice"] for each in writes][:3] == ["A", "B", "B"] and desk.lines("sent.txt") == ["A"]


def test_verify_believes_an_empty_only_from_a_tool_that_vouches_for_it(desk):
    with desk.wire(config=VERIFIED.replace("empty =", "# empty =")) as wire:
        assert [gist(wire.call("send", invoice="B", fault="drop")) for _ in range(2)] == ["outcome_unknown"] * 2
    assert [each["params"]["name"] for each in desk.heard("tools/call")].count("send") == 1


@pytest.mark.parametrize(
    "answer",
    [
        *(False, True, "sent", "Found 0 invoices", "[{'count(*)': 0}]", {"count": 0, "took_ms": 3}, [{"id": "A12"}]),
        *("A1 was not sent.", "Invoice A1 doesn\u2019t exist", "0 results for A1", '{"id": "A1", "sent": false}'),
        *({"id": "A1"} | rest for rest in ({"status": "not_found"}, {"invoice": None}, {"count": 0}, {"rows": []})),
    ],
)
def test_an_answer_that_may_mean_no_is_no_proof(answer):
    assert not is_record_of(["A1"], answer)


@pytest.mark.parametrize("answer", [["A1"], {"id": "A1", "total": 40}, '[{"id": "A1"}]', "Invoice A1 was sent."])
def test_a_record_is_proof(answer):
    assert is_record_of(["A1"], answer)


def test_proof_says_which_part_of_the_answer_decides(desk):
    config = VERIFIED.replace(
        'tool = "find", arguments = { invoice', 'proof = "$result.sent", tool = "echo", arguments = { fault'
    )
    answers = {"A": {"sent": True, "paid": False}, "B": {"sent": False, "id": 7}, "C": {"other": True}}
    with desk.wire(config=f'{config}key = "invoice"') as wire:
        for invoice, answer in answers.items():
            (desk.folder / "reply.json").write_text(json.dumps({"content": [], "structuredContent": answer}))
            for _ in range(2):
                wire.call("send", invoice=invoice, fault="refuse")
    writes = [each["params"]["arguments"] for each in desk.heard("tools/call") if each["params"]["name"] == "send"]
    assert [each["invoice"] for each in writes] == ["A", "B", "B", "C"]
    assert [item["args"]["invoice"] for item in desk.toolsdk("inbox", "--json")][-1:] == ["C"]


def test_undo_takes_back_the_latest_writes_once(desk):
    with desk.wire(config=UNDONE) as wire:
        assert [gist(wire.call("send", invoice=invoice)) for invoice in "ABC"] == ["found"] * 3
    outputs = [desk.run(desk.proxy(None, "--undo", count, config=UNDONE)).stdout for count in ("2", "5", "1")]
    assert [output.count("Undone: send") for output in outputs] == [2, 1, 0] and "No write" in outputs[2]
    assert [each["params"]["arguments"] for each in desk.heard("tools/call")[3:]] == [
        {"id": f"r-{n}"} for n in (3, 2, 1)
    ]


def test_an_undo_that_lacks_its_value_is_not_sent(desk):
    config = UNDONE.replace("$result.id", "$result.items.0")
    with desk.wire(config=config) as wire:
        wire.call("send", invoice="A")
    done = desk.run(desk.proxy(None, "--undo", "1", config=config))
    assert done.returncode == 1 and "has no 'items'" in done.stdout and len(desk.heard("tools/call")) == 1
