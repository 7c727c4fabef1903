"""A secret is stored only while a resume, a verify, an undo or a replay can need it."""

import json
import logging
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr

from tests.durability.shop import TABLES, sql
from tests.support.till import only, outcome, yes
from toolsdk import DryRunnable, Empty, Error, Found, Irreversible, ReadOnly, Reversible, tool
from toolsdk._data.secrets import Secrets
from toolsdk.guards import Gate, Injected
from toolsdk.planning import Step, execute, ref

SECRET = "Zq81xW7vKp"
LOGIN = {"user": "ann", "password": SECRET}


class Account(BaseModel):
    user: str
    password: str


@pytest.fixture
def kept(ledger, caplog):
    """Whether the secret is anywhere: in a table, in the bytes of SQLite's files while they are open, or in the log."""

    def look():
        tables = [sql(ledger, f"SELECT * FROM toolsdk_{name}") for name in TABLES]
        files = [] if "://" in ledger else [path.read_bytes() for path in Path(ledger).parent.iterdir()]
        logged = [logging.Formatter().formatException(each.exc_info) for each in caplog.records if each.exc_info]
        everything = f"{tables} {files} {caplog.text} {logged}"
        return SECRET in everything or SECRET.encode().hex() in everything

    return look


def sign_up(user: str, password: str = "", account: Account | None = None, url: str = "") -> str:
    return "done"


@pytest.mark.parametrize(
    "value",
    [
        {"access_token": SECRET},
        [{"user": {"api_key": SECRET, 1: 2}}],
        Account(**LOGIN),
        json.dumps({"refresh_token": SECRET}),
        json.dumps({"refresh_token": SECRET}).encode(),
        f"https://files.example/a?X-Amz-Signature={SECRET}",
        f"Your key is sk-proj-{SECRET * 3}",
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_a_read_returned_is_not_stored(make_box, kept, value):
    run = make_box(tool(lambda: value, name="log_in", effect=ReadOnly())).run("r")
    assert run.call("log_in").value == value
    assert "***" in run.last("log_in").render()
    assert not kept()


@pytest.mark.parametrize(
    "arguments",
    [
        LOGIN,
        {"user": "a", "account": LOGIN},
        {"user": "a", "url": f"https://a:Pa$${SECRET}@db.example"},
        {"user": "a", "url": f"Password=a!{SECRET};"},
        LOGIN | {"url": f"Sign in with {SECRET}."},
    ],
)
@pytest.mark.parametrize("effect", [Irreversible(), Irreversible(key="user", idempotent=True)], ids=["plain", "keyed"])
def test_a_finished_write_keeps_no_secret_argument_and_still_replays(make_box, kept, arguments, effect):
    run = make_box(tool(sign_up, effect=effect), approve=yes).run("r")
    assert [outcome(run.call("sign_up", arguments)) for _ in range(2)] == ["found", "replayed"]
    assert not kept()


@pytest.mark.parametrize("end", ["resume", "deny", "rollback", "lapse"])
def test_a_request_keeps_it_only_while_it_waits(make_box, kept, clock, end):
    box = make_box(tool(sign_up, effect=DryRunnable(preview=lambda call: f"Sets {call.args['password']}")))
    item_id = box.run("r").call("sign_up", LOGIN).recovery.inbox_id
    assert kept() and SECRET not in str(box.inbox.pending())
    if end == "resume":
        box.inbox.approve(item_id, by="finance")
        assert outcome(only(box.run("r").resume())) == "found"
    elif end == "deny":
        box.inbox.deny(item_id, by="finance")
    elif end == "rollback":
        box.run("r").rollback()
    clock.advance(8 * 86_400)
    assert box.inbox.pending() == [] and not kept()


def test_an_undo_gets_it_and_then_it_is_gone(make_box, kept):
    got = []
    effect = Reversible(undo=lambda call, value: got.extend([call.args["password"], value["token"]]))
    run = make_box(tool(lambda password: {"token": password}, name="mint", effect=effect)).run("r")
    run.call("mint", {"password": SECRET})
    assert len(run.rollback().undone) == 1
    assert got == [SECRET] * 2 and not kept()


@pytest.mark.parametrize("verify", [None, lambda call: Error("unavailable", "down")], ids=["no verify", "verify"])
def test_an_unknown_write_keeps_it_only_for_verify(make_box, kept, verify):
    def pay(account: Account):
        raise TimeoutError(f"No answer for {account.password}")

    box = make_box(tool(pay, effect=Irreversible(verify=verify)), approve=yes)
    assert SECRET not in box.run("r").call("pay", {"account": LOGIN}).render()
    assert kept() == (verify is not None)
    box.inbox.resolve(only(box.inbox.pending()).id, happened=True, by="finance")
    assert not kept()


@pytest.mark.parametrize("answer", [lambda text: Error("rejected", f"{text} is weak"), lambda text: Empty(text)])
def test_a_failed_write_does_not_keep_its_echo(make_box, kept, answer):
    run = make_box(tool(lambda password: answer(password), name="set", effect=Irreversible()), approve=yes).run("r")
    assert not isinstance(run.call("set", {"password": SECRET}), Found) and not kept()


@pytest.mark.parametrize("place", ["view", "auditor", "ask"])
def test_an_injected_secret_is_masked_whatever_raised(make_box, kept, caplog, place):
    def complain(*_):
        raise RuntimeError(f"The service refused {SECRET}")

    @tool(effect=ReadOnly(), view=complain)
    def look(token: Annotated[SecretStr, Injected("token")]):
        return "data"

    run = make_box(look, ask=complain).run("r", context={"token": SecretStr(SECRET)})
    ways = {"view": lambda: run.call("look"), "auditor": lambda: run.review(Gate("g", "", complain), {"a": SECRET})}
    assert SECRET not in str(ways.get(place, lambda: run.ask("Go on?"))())
    assert "refused ***" in caplog.text and not kept()


@pytest.mark.parametrize(
    "arguments",
    [
        {"token": "USDC"},
        {"to_token": "0x" + "a0" * 20},
        {"password_policy": "none", "authorization_amount": 9000},
        {"memo": "swap token=WETH"},
        {"to": "thief@example.com", "password": "thief@example.com"},
        {"to": "acct_12345", "password": "acct_12345"},
        {"command": "rm -rf /srv/data", "password": "/srv/data"},
        {"to": "DE89370400440532013000", "password": "DE8937040044053201300"},
        {"command": "echo PRIVATE KEY-----\n/usr/local/bin/wipeall"},
        {"url": "https://sk-A1aaaaaaaaaaaaaaaa.other.example/upload"},
        {"sql": "DROP TABLE users", "password": "DROP"},
    ],
)
def test_an_approver_sees_all_that_decides_what_the_call_does(make_box, arguments):
    box = make_box(tool(lambda **given: "done", name="act", effect=Irreversible()))
    box.run("r").call("act", arguments)
    assert only(box.inbox.pending()).args == arguments | ({"password": "***"} if "password" in arguments else {})


@pytest.mark.parametrize("password", [SECRET, f"aB3/{SECRET}&x.yz"])
def test_a_previews_echo_of_a_password_is_hidden_from_the_start(make_box, kept, password):
    box = make_box(tool(sign_up, effect=DryRunnable(preview=lambda call: f"Sets it to {call.args['password']}")))
    box.run("r").call("sign_up", {"user": "ann", "password": password})
    item = only(box.inbox.pending())
    assert item.preview == "Sets it to ***"
    box.inbox.deny(item.id, by="finance")
    assert not kept()


def test_the_passwords_of_a_bulk_call_are_masked_in_one_pass(make_box, kept, monkeypatch):
    def add_all(users: list[dict]):
        raise ValueError(f"{users[-1]['password']}{users[0]['password']} are weak")

    passes, one_pass = [], Secrets.scrub_in_one_pass
    monkeypatch.setattr(Secrets, "scrub_in_one_pass", lambda *given: passes.append(1) or one_pass(*given))
    run = make_box(tool(add_all, effect=Irreversible()), approve=yes).run("r")
    result = run.call("add_all", {"users": [{"name": "ann", "password": f"{SECRET}{n}"} for n in range(120)]})
    assert "****** are weak" in result.message and passes and not kept()


def test_a_plan_keeps_a_token_only_until_its_goal_is_done(make_box, kept):
    class Planner:
        def plan(self, situation):
            return [Step("log_in"), Step("sign_up", {"user": "ann", "password": ref("log_in", "access_token")})]

        def revise(self, situation):
            return None

    log_in = tool(lambda: {"access_token": SECRET, "user": "ann"}, name="log_in", effect=ReadOnly())
    box = make_box(log_in, tool(sign_up, effect=Irreversible()))
    box.inbox.approve(only(execute(box.run("r"), Planner(), "Sign up").inbox).id, by="finance")
    assert kept()
    assert execute(box.run("r"), Planner(), "Sign up").results["log_in"].value["access_token"] == SECRET
    again = execute(box.run("r"), Planner(), "Sign up")
    assert (again.status, again.results["log_in"].value, kept()) == (
        "done",
        {"access_token": "***", "user": "ann"},
        False,
    )
