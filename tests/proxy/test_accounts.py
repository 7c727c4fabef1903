"""Entries of a host's configuration that have the same command and ledger, and other credentials."""

import pytest

from tests.proxy.hosts import TOKEN, gist, recovery
from tests.proxy.test_hooks import UNDONE

STAGING, LIVE = ({"SHOP_TOKEN": f"made-up-{name}"} for name in ("staging", "live"))
PAIRS = [
    (STAGING, LIVE),
    ({}, LIVE),
    (LIVE, {}),
    tuple({"DATABASE_URL": f"postgresql://shop:made-up@{host}.example/shop"} for host in ("staging", "live")),
]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_an_approval_is_for_the_account_that_asked(desk, first, second):
    with desk.wire(env=first) as one, desk.wire(env=second) as other:
        desk.toolsdk("approve", recovery(one.call("send", invoice="A"))["inbox_id"])
        assert (gist(other.call("send", invoice="A")), desk.lines("sent.txt")) == ("approval_required", [])
        assert gist(one.call("send", invoice="A")) == "found"
        assert gist(other.call("send", invoice="A")) == "approval_required"
    assert [each["params"]["arguments"] for each in desk.heard("tools/call")] == [{"invoice": "A"}]
    assert not any(b"made-up" in file.read_bytes() for file in desk.folder.glob("ledger.db*"))


def test_an_approval_outlasts_a_start_from_another_shell(desk):
    with desk.wire(env=LIVE) as wire:
        desk.toolsdk("approve", recovery(wire.call("send", invoice="A"))["inbox_id"])
    with desk.wire(env=LIVE | {"PWD": "/another/folder", "SSH_AUTH_SOCK": "/agent.7", "SHLVL": "9"}) as wire:
        assert gist(wire.call("send", invoice="A")) == "found"


def test_a_header_names_the_account_of_a_server_over_http(desk):
    with desk.showcase_over_http() as url:
        for team in ("red", "blue", "red"):
            command = desk.proxy(
                url, "--header", TOKEN, "--header", f"X-Team: {team}", config="[tools.picture]\napproval = true"
            )
            with desk.wire(command) as wire:
                assert gist(wire.call("picture")) == "approval_required"
    assert len({item["args"]["mcp_account"] for item in desk.toolsdk("inbox", "--json")}) == 2


def test_another_account_is_not_given_the_result_of_a_key(desk):
    gists = []
    for env in (STAGING, LIVE, STAGING):
        with desk.wire(config='[tools.send]\napproval = false\nkey = "invoice"', env=env) as wire:
            gists.append(gist(wire.call("send", invoice="A")))
    assert (gists, desk.lines("sent.txt")) == (["found", "conflict", "found"], ["A"])


@pytest.mark.parametrize("fault", ["none", "hang"])
def test_a_renewed_token_does_not_let_a_write_run_again_unasked(desk, fault):
    for env in (STAGING, LIVE):
        with desk.wire(config="[tools.send]\napproval = false\ntimeout = 0.5", env=env) as wire:
            reply = wire.call("send", invoice="A", fault=fault)
    assert gist(reply) == {"none": "approval_required", "hang": "outcome_unknown"}[fault]
    assert desk.lines("sent.txt") == ["A"]


def test_after_a_renewed_token_an_approver_is_told_of_a_write_in_doubt(desk):
    with desk.wire(env=STAGING) as wire:
        desk.toolsdk("approve", recovery(wire.call("send", invoice="A", fault="die"))["inbox_id"])
        assert gist(wire.call("send", invoice="A", fault="die")) == "outcome_unknown"
    with desk.wire(env=LIVE) as wire:
        wire.call("send", invoice="A", fault="die")
    assert [item["repeat"] for item in desk.toolsdk("inbox", "--json") if item["kind"] == "approval"] == [True]


def test_undo_takes_back_only_the_writes_of_its_own_account(desk, monkeypatch):
    for env, invoice in ((STAGING, "A"), (LIVE, "B")):
        with desk.wire(config=UNDONE, env=env) as wire:
            wire.call("send", invoice=invoice)
    undo = desk.proxy(None, "--undo", "1", config=UNDONE)
    assert "several sets of credentials" in desk.run(undo).stderr
    monkeypatch.setenv("SHOP_TOKEN", STAGING["SHOP_TOKEN"])
    assert desk.run(undo).returncode == 0
    assert [each["params"]["arguments"] for each in desk.heard("tools/call")[2:]] == [{"id": "r-1"}]
