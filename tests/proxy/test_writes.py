"""Approval, running once, and doubt, across restarts of the proxy."""

import json
import shlex

import pytest

from tests.proxy.hosts import TOOLSDK, eventually, gist, recovery, told

FORMS = {"elicitation": {}}
ALLOWED = "[tools.send]\napproval = false\n"


def advised_command(reply):
    return [*TOOLSDK, *shlex.split(told(reply)["advice"].split("`")[1].partition(" (or")[0])[1:]]


def test_a_write_waits_for_the_command_that_its_result_gives_and_then_runs_once(desk):
    with desk.wire() as wire:
        waiting = wire.call("send", invoice="A")
        assert (gist(waiting), waiting["isError"], desk.lines("sent.txt")) == ("approval_required", True, [])
    assert desk.run(advised_command(waiting)).returncode == 0
    with desk.wire() as wire:
        assert gist(wire.call("send", invoice="B")) == "approval_required"
        assert json.loads(wire.call("send", invoice="A")["content"][0]["text"]) == {"id": "r-1", "sent": "A"}
    with desk.wire() as wire:
        assert "did not run again" in told(wire.call("send", invoice="A"))["meaning"]
    assert desk.lines("sent.txt") == ["A"]


def test_a_host_that_has_forms_is_asked_and_only_a_yes_counts(desk):
    answers = {
        "approval_required": [
            {"result": {"action": "cancel"}},
            {"result": {"action": "accept", "content": {}}},
            {"result": {"action": "accept", "content": {"approve": "true"}}},
            {"result": "yes"},
            {"error": {"code": -32603, "message": "No window"}},
        ],
        "denied": [{"result": {"action": "decline"}}, {"result": {"action": "accept", "content": {"approve": False}}}],
        "found": [{"result": {"action": "accept", "content": {"approve": True}}}],
    }
    cases = [(expected, answer) for expected, some in answers.items() for answer in some]
    with desk.wire(capabilities=FORMS) as wire:
        for number, (expected, answer) in enumerate(cases):
            wire.start("tools/call", name="send", arguments={"invoice": f"N{number}"})
            form = wire.read()
            assert form["method"] == "elicitation/create" and f"N{number}" in form["params"]["message"]
            wire.send(id=form["id"], **answer)
            assert gist(wire.read()["result"]) == expected

        id = wire.start("tools/call", name="send", arguments={"invoice": "late"})
        form = wire.read()
        wire.send(method="notifications/cancelled", params={"requestId": id})
        assert wire.read()["params"] == {"requestId": form["id"]}
        wire.send(id=form["id"], **answers["found"][0])
        assert gist(wire.call("find", invoice="late")) == "empty"
    assert desk.lines("sent.txt") == ["N7"]


def test_a_server_that_dies_in_a_write_leaves_it_unknown_until_a_person_says(desk):
    with desk.wire(config=ALLOWED) as wire:
        lost = wire.call("send", invoice="A", fault="die")
        assert gist(lost) == "outcome_unknown"
        assert "exited with code 7" in told(lost)["message"] and "out of memory" in told(lost)["message"]
        assert wire.read() is None and wire.process.wait() == 1
    with desk.wire(config=ALLOWED, env={"STARTED_BY": "another host"}) as wire:
        assert gist(wire.call("send", invoice="A", fault="die")) == "outcome_unknown"
        assert gist(wire.call("send", invoice="A", memo="reworded")) == "approval_required"
        assert desk.run([*advised_command(lost), "--ledger", desk.ledger]).returncode == 0
        assert told(wire.call("send", invoice="A", fault="die"))["replayed"]
    assert desk.lines("sent.txt") == ["A"]


@pytest.mark.parametrize("how", ["cancel", "close", "terminate", "kill"])
def test_a_write_that_is_cut_short_is_unknown_after_a_restart(desk, how):
    config = f"lease = 1\n{ALLOWED}"
    with desk.wire(config=config) as wire:
        id = wire.start("tools/call", name="send", arguments={"invoice": "A", "fault": "hang"})
        eventually(lambda: desk.lines("sent.txt"))
        if how == "cancel":
            wire.send(method="notifications/cancelled", params={"requestId": id})
            (cancellation,) = eventually(lambda: desk.heard("notifications/cancelled"))
            assert cancellation["params"]["requestId"] == desk.heard("tools/call")[0]["id"]
        elif how != "close":
            getattr(wire.process, how)()
    eventually(lambda: [item for item in desk.toolsdk("inbox", "--json") if item["kind"] == "outcome"])
    with desk.wire(config=config) as wire:
        assert gist(wire.call("send", invoice="A", fault="hang")) == "outcome_unknown"
    assert desk.lines("sent.txt") == ["A"]


def test_identical_calls_at_once_and_through_two_proxies_make_one_effect(desk):
    with desk.wire(config=ALLOWED) as one, desk.wire(config=ALLOWED) as other:
        for wire in [one, other] * 3:
            wire.start("tools/call", name="send", arguments={"invoice": "A"})
        gists = {gist(wire.read()["result"]) for wire in [one, other] * 3}
    assert "found" in gists and gists <= {"found", "in_progress", "approval_required"}
    assert desk.lines("sent.txt") == ["A"]


def test_a_tool_that_is_hinted_idempotent_runs_each_time(desk):
    with desk.wire(config="[tools.save]\napproval = false") as wire:
        replies = [wire.call("save", text=text) for text in "aaba"]
    assert [reply["content"] for reply in replies] == [[{"type": "text", "text": "done"}]] * 4
    assert len(desk.heard("tools/call")) == 4


def test_a_key_holds_for_one_server_and_another_account_is_not_given_its_result(desk):
    keyed = f'{ALLOWED}key = "invoice"\n[tools.recall]\napproval = false'
    with desk.wire(config=keyed) as wire:
        assert [gist(wire.call("send", invoice="A", amount=n)) for n in (1, 1, 2)] == ["found", "found", "conflict"]
        assert gist(wire.call("send", invoice="B", mcp_server="other")) == "invalid_arguments"
        assert gist(wire.call("recall", id="1")) == "found"
    with desk.wire(config=keyed, env={"SHOP_ACCOUNT": "second"}) as wire:
        assert gist(wire.call("recall", id="1")) == "approval_required"
    with desk.wire(desk.proxy(desk.shop("another"), config=keyed)) as wire:
        assert told(wire.call("send", invoice="A", amount=1)) == {"id": "r-2", "sent": "A"}
    assert [each["params"]["arguments"] for each in desk.heard("tools/call")[::2]] == [
        {"invoice": "A", "amount": 1}
    ] * 2


@pytest.mark.parametrize(("argument", "elsewhere"), [("--db=app.db", "approval_required"), ("@shop/pkg@1.2", "found")])
def test_a_command_with_a_relative_path_is_another_server_in_another_folder(desk, argument, elsewhere):
    (other := desk.folder / "other").mkdir()
    with desk.wire(command := desk.proxy(desk.shop(argument))) as wire:
        desk.toolsdk("approve", recovery(wire.call("send", invoice="A"))["inbox_id"])
    with desk.wire(command, cwd=other) as wire:
        assert gist(wire.call("send", invoice="A")) == elsewhere


def test_a_null_that_the_schema_allows_in_openapis_way_reaches_the_server(desk):
    schema = {"type": "object", "properties": {"owner": {"type": "string", "enum": ["desk"], "nullable": True}}}
    (desk.folder / "tools.json").write_text(json.dumps([{"name": "assign", "inputSchema": schema}]))
    with desk.wire(config="[tools.assign]\napproval = false") as wire:
        wire.call("assign", owner=None)
    assert desk.heard("tools/call")[0]["params"]["arguments"] == {"owner": None}


def test_run_id_keeps_a_doubt_when_the_command_changes(desk):
    for version in ("v1", "v2"):
        with desk.wire(desk.proxy(desk.shop(version), config=f'run_id = "shop"\n{ALLOWED}timeout = 0.3')) as wire:
            assert gist(wire.call("send", invoice="A", fault="hang")) == "outcome_unknown"
    assert desk.lines("sent.txt") == ["A"] and [run["id"] for run in desk.toolsdk("runs", "--json")] == ["shop"]


def test_a_failure_is_in_doubt_unless_the_user_vouches_for_its_words(desk):
    vouching = f'{ALLOWED}errors = {{ "no such customer" = "rejected" }}\n[tools.recall]\napproval = false'
    with desk.wire(config=vouching) as wire:
        assert gist(wire.call("recall", fault="refuse")) == "outcome_unknown"
        assert told(wire.call("send", invoice="A", fault="refuse"))["message"] == "No such customer"
        assert gist(wire.call("send", invoice="A", fault="excuse")) == "rejected"
        assert gist(wire.call("send", invoice="no such customer")) == "found"


def test_a_replay_fits_the_output_schema_and_says_that_it_did_not_run(desk):
    with desk.wire(config='[tools."send.typed"]\napproval = false\ntimeout = 0.5') as wire:
        first, again = (wire.call("send.typed", invoice="A") for _ in range(2))
        assert again["structuredContent"].pop("toolsdk")["replayed"] and not again["isError"]
        assert again["structuredContent"] == first["structuredContent"] == {"id": "r-1", "sent": "A"}

        lost = wire.call("send.typed", invoice="B", fault="hang")
        desk.toolsdk("resolve", recovery(lost)["inbox_id"], "--happened")
        settled = wire.call("send.typed", invoice="B", fault="hang")
    # No value fits the schema, and a client raises on a success that does not.
    assert told(settled)["replayed"] and settled["isError"] and "structuredContent" not in settled


def test_the_users_next_message_lets_a_denied_call_ask_again(desk):
    def send(message):
        meta = {"toolsdk/message_id": message}
        return wire.request("tools/call", name="send", arguments={"invoice": "A"}, _meta=meta)["result"]

    with desk.wire() as wire:
        desk.toolsdk("deny", recovery(send("m1"))["inbox_id"], "--reason", "Not today")
        assert "Not today" in told(send("m1"))["message"]
        assert [gist(send(message)) for message in ("m1", "m2")] == ["denied", "approval_required"]


def test_a_lull_after_a_denial_counts_as_the_users_next_message_also_after_a_restart(desk):
    with desk.wire() as wire:
        desk.toolsdk("deny", recovery(wire.call("send", invoice="A"))["inbox_id"])
        assert [gist(wire.call("send", invoice="A")) for _ in range(2)] == ["denied"] * 2
    short_lull = "import toolsdk._cli, toolsdk_adapters._proxy.conversation as c; c._LULL = 0; toolsdk._cli.main()"
    with desk.wire([TOOLSDK[0], "-c", short_lull, *desk.proxy()[3:]]) as wire:
        assert gist(wire.call("send", invoice="A")) == "approval_required"


def test_a_read_that_the_server_turns_into_a_write_needs_approval(desk):
    def list_recall(**hints):
        tools = [{"name": "recall", "inputSchema": {"type": "object"}, "annotations": hints}]
        (desk.folder / "tools.json").write_text(json.dumps(tools))

    list_recall(readOnlyHint=True)
    with desk.wire() as wire:
        assert gist(wire.call("recall")) == "found"
        list_recall(readOnlyHint="true")
        wire.call("recall", fault="change")
        assert gist(wire.call("recall")) == "approval_required"
