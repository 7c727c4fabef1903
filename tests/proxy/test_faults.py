"""Servers that fail, and processes that must not be left behind."""

import socket
import sys

import psutil
import pytest

from tests.proxy.hosts import TOKEN, TOOLSDK, eventually, gist, recovery, told


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("server", "causes"),
    [
        (["crash"], ["exited with code 1 before its first answer", "SHOP_TOKEN is not set"]),
        (["mute", "noisy"], ["did not answer within 1.5 seconds", "start_timeout", "not MCP to stdout"]),
        (None, ["'no-such-server…' could not be started", "full path", "a string of its own"]),
    ],
)
def test_a_server_that_does_not_start_is_explained_to_the_host_and_on_stderr(desk, server, causes):
    command = ["no-such-server --key hunter2"] if server is None else desk.shop(*server)
    with desk.wire(desk.proxy(command, config="start_timeout = 1.5"), greets=False) as wire:
        probe, hello = wire.request("server/discover"), wire.greet()
        assert probe["error"] == hello["error"] and "hunter2" not in hello["error"]["message"]
        assert wire.read() is None and wire.process.wait() == 1
    printed = desk.run(desk.proxy(command, "--init", config="start_timeout = 1.5"))
    assert printed.returncode == 1 and printed.stdout == ""
    for said in (hello["error"]["message"], desk.lines("stderr.txt")[-1], printed.stderr):
        assert all(cause in said for cause in causes) and "Traceback" not in said


def test_a_crash_is_reported_though_the_host_has_already_left(desk):
    done = desk.run(desk.proxy(desk.shop("crash")))
    assert done.returncode == 1 and "exited with code 1" in done.stderr


def test_noise_on_stdout_is_named_and_never_reaches_the_host(desk):
    with desk.wire(desk.proxy(desk.shop("noisy"), config="timeout = 0.5\ncall_attempts = 1")) as wire:
        assert gist(wire.call("find", invoice="A")) == "empty"
        hidden = told(wire.call("find", fault="glued noise"))
        assert hidden["code"] == "timeout" and "within 0.5 seconds" in hidden["message"]
        assert "not MCP to stdout" in hidden["message"] and "Sending..." in hidden["message"]
        assert gist(wire.call("find", invoice="B")) == "empty"
    assert any("not MCP to stdout" in line and "Listening on stdio" in line for line in desk.lines("stderr.txt"))


def test_a_request_that_was_passed_on_is_answered_when_the_server_dies(desk):
    with desk.wire() as wire:
        silent = wire.start("x/silence")
        wire.start("tools/call", name="find", arguments={"fault": "die"})
        replies = {(each := wire.read())["id"]: each for _ in range(2)}
    assert "exited with code 7" in replies.pop(silent)["error"]["message"]
    assert [gist(each["result"]) for each in replies.values()] == ["unavailable"]


@pytest.mark.parametrize("how", ["close", "terminate", "kill", "server dies"])
def test_no_child_outlives_the_proxy(desk, how):
    with desk.wire(desk.proxy(desk.shop("stubborn", "parent"))) as wire:
        children = psutil.Process(wire.process.pid).children(recursive=True)
        assert sum("time.sleep" in " ".join(child.cmdline()) for child in children) == 1
        if how == "server dies":
            assert gist(wire.call("find", fault="die")) == "unavailable"
        elif how != "close":
            getattr(wire.process, how)()
    if how == "kill":
        eventually(lambda: not any(map(is_alive, children)))
    assert not any(map(is_alive, children)) and "Traceback" not in "".join(desk.lines("stderr.txt"))


def test_the_server_gets_the_hosts_environment_and_its_stderr_reaches_the_log(desk):
    show = "import os, sys; sys.exit(os.environ['SHOP_REGION'] + sys.argv[1])"
    with desk.wire(
        desk.proxy([sys.executable, "-c", show, "--ledger"]), greets=False, env={"SHOP_REGION": "eu"}
    ) as wire:
        assert wire.read() is None
    assert "eu--ledger" in desk.lines("stderr.txt")


def test_an_address_that_refuses_or_wants_a_login_is_explained(desk):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unused.getsockname()[1]}/hunter2/mcp"
        with desk.wire(desk.proxy(closed), greets=False) as wire:
            said = wire.greet()["error"]["message"]
    assert "could not be reached" in said and "hunter2" not in said
    with desk.showcase_over_http() as url:
        assert "needs a --header" in desk.run(desk.proxy(url, "--init")).stderr
        refused = desk.run(desk.proxy(url, "--init", "--header", "Authorization: Token hunter2")).stderr
        assert "HTTP 401" in refused and "lacks the scope" in refused and "hunter2" not in refused
        assert "HTTP 404" in desk.run(desk.proxy(url + "/wrong", "--init", "--header", TOKEN)).stderr
        by_variable = desk.proxy(url, "--header", "Authorization: Bearer ${env:SHOP_TOKEN}")
        assert "needs the variable SHOP_TOKEN" in desk.run(by_variable).stderr
        with desk.wire(by_variable, env={"SHOP_TOKEN": "made-up"}) as wire:
            assert gist(wire.call("files.look", region="eu")) == "found"


def test_over_http_a_lost_reply_is_unknown_and_a_request_that_never_left_is_not(desk):
    config = "call_attempts = 1\n[tools.crash]\napproval = false\n[tools.post]\napproval = false"
    with desk.showcase_over_http() as url, desk.wire(desk.proxy(url, "--header", TOKEN, config=config)) as wire:
        assert [gist(wire.call("crash")) for _ in range(2)] == ["outcome_unknown"] * 2
        unsent = wire.call("post", text="hello")
    assert (told(unsent)["code"], unsent["_meta"]["toolsdk/details"]["maybe_applied"]) == ("unavailable", False)


def test_a_host_that_starts_the_proxy_in_the_root_folder_gets_a_ledger_at_home(desk):
    with desk.wire([*TOOLSDK, "proxy", *desk.shop()], cwd="/", env={"HOME": str(desk.folder)}) as wire:
        item = recovery(wire.call("send", invoice="A"))["inbox_id"]
    assert item in desk.run([*TOOLSDK, "inbox"]).stdout


def test_the_password_of_a_postgres_ledger_is_not_in_the_advice(desk, postgres_ledger):
    desk.ledger = postgres_ledger
    with desk.wire() as wire:
        asked = recovery(wire.call("send", invoice="A"))
        assert f"`toolsdk approve {asked['inbox_id']}`" in asked["advice"]
        desk.toolsdk("approve", asked["inbox_id"])
        assert gist(wire.call("send", invoice="A")) == "found"
