"""What a person says in the inbox reaches the host, and an edited call reaches the server as it was edited."""

import json

import pytest

from tests.proxy.hosts import gist, recovery, told

SEND = {"invoice": "A", "amount": 900}


def waits(reply):
    return recovery(reply)["inbox_id"]


def sent(desk, name):
    return [each["params"].get("arguments") for each in desk.heard("tools/call") if each["params"]["name"] == name]


def plain_read(desk, wire):
    """It would take the fast path, on which the host is answered before the ledger is."""
    return json.dumps(desk.echo(wire, {"content": [{"type": "text", "text": "all is well"}]}))


@pytest.mark.parametrize("given", [SEND, None], ids=["arguments", "none"])
def test_the_server_gets_the_edited_arguments_once_and_the_host_is_told(desk, given):
    params = {"name": "send"} | ({"arguments": given} if given else {})
    with desk.wire() as wire:
        item_id = waits(wire.request("tools/call", **params)["result"])
        desk.toolsdk("approve", item_id, "--args", '{"amount": 450}', "--by", "finance")
        first, again = (wire.request("tools/call", **params)["result"] for _ in range(2))
    assert sent(desk, "send") == [(given or {}) | {"amount": 450}]
    assert ("450" in told(first)["note"], told(again)["replayed"]) == (True, True)


def test_an_edited_read_is_not_passed_off_as_the_one_that_was_asked_for(desk):
    (desk.folder / "sent.txt").write_text("B")
    with desk.wire(config="[tools.find]\napproval = true") as wire:
        desk.toolsdk("approve", waits(wire.call("find", invoice="A")), "--args", '{"invoice": "B"}')
        assert "is approved and has not run" in plain_read(desk, wire)
        assert "invoice" in told(wire.call("find", invoice="A"))["note"]
    assert sent(desk, "find") == [{"invoice": "B"}]


def test_each_answer_rides_once_on_the_very_next_read_after_a_restart(desk):
    with desk.wire() as wire:
        first, second = (waits(wire.call("send", invoice=invoice)) for invoice in "AB")
    steps = [
        (["deny", first, "--reason", "too dear"], "too dear"),
        (["approve", second], f"{second} is approved"),
        (["revoke", second, "--by", "auditor"], "auditor"),
    ]
    with desk.wire() as wire:
        for command, words in steps:
            desk.toolsdk(*command)
            assert [words in plain_read(desk, wire) for _ in range(2)] == [True, False]
    assert sent(desk, "send") == []


def test_a_settled_outcome_rides_on_the_next_read(desk):
    with desk.wire(config="[tools.send]\napproval = false") as wire:
        item_id = waits(wire.call("send", invoice="A", fault="refuse"))
        desk.toolsdk("resolve", item_id, "--happened", "--value", '"receipt-found"')
        assert "receipt-found" in plain_read(desk, wire)


def test_a_halt_holds_an_approved_write_until_the_release(desk):
    with desk.wire() as wire:
        desk.toolsdk("approve", waits(wire.call("send", **SEND)))
        desk.toolsdk("halt")
        assert (gist(wire.call("send", **SEND)), sent(desk, "send")) == ("stopped", [])
        desk.toolsdk("release")
        assert (gist(wire.call("send", **SEND)), sent(desk, "send")) == ("found", [SEND])


def test_the_run_of_another_tenant_is_refused_at_the_start(desk):
    with desk.wire(config='tenant = "acme"') as wire:
        wire.call("send", **SEND)
    assert [item["tenant"] for item in desk.toolsdk("inbox", "--json")] == ["acme"]
    refused = desk.run(desk.proxy(config='tenant = "globex"'))
    assert (refused.returncode, "tenant" in refused.stderr) == (1, True)
