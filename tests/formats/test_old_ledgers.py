"""A ledger of every released format opens whole, on both databases, and its runs go on."""

import contextlib
import shutil
import signal
import sqlite3
from decimal import Decimal

import pytest

from tests.durability.shop import die, ending, exit_code, sql
from tests.formats.keys import KEYS, Till
from tests.formats.shop import BOOKING, FOLDER, MAIL, Receipt, Shop, Trip
from toolsdk import Error, Found, UsageError
from toolsdk._ledger import schema
from toolsdk._ledger.ledger import Ledger
from toolsdk.planning import execute
from toolsdk.testing import assert_result


def copy_rows(source, url):
    import psycopg

    with contextlib.closing(sqlite3.connect(source)) as old, psycopg.connect(url, prepare_threshold=None) as new:
        for (table,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            new.execute(f"DELETE FROM {table}")
            for row in old.execute(f"SELECT * FROM {table}"):
                new.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)


@pytest.fixture
def restore(ledger, clock, tmp_path):
    """Put an old ledger in place, an hour after it was written."""

    def put(name, version):
        shutil.copy(FOLDER / name, tmp_path / "ledger.db")
        if "://" in ledger:
            with pytest.MonkeyPatch.context() as then:
                then.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:version])
                Ledger(ledger).close()
            copy_rows(tmp_path / "ledger.db", ledger)
        ((written,),) = sql(ledger, "SELECT max(at) FROM toolsdk_events")
        clock.advance(max(written - clock.now(), 0) + 3600)

    return put


@pytest.fixture(params=range(1, len(schema.MIGRATIONS) + 1), ids="format-{}".format)
def shop(request, ledger, clock, restore):
    restore(f"format-{request.param}.db", request.param)
    shop = Shop(ledger, clock=clock)
    yield shop
    shop.box.close()


def test_the_inbox_is_whole(shop):
    assert [(item.run_id, item.kind, item.preview) for item in shop.box.inbox.pending()] == [
        ("lost", "outcome", {"total": Decimal(5)}),
        ("asking", "question", None),
        ("planned", "approval", {"total": Decimal(5)}),
        ("crashed", "outcome", {"total": Decimal(5)}),
    ]


def test_no_effect_runs_again(shop):
    receipt = Receipt(order="A1", amount=Decimal("90.50"))
    assert_result(shop.box.run("new").call("pay", {"order": "A1", "amount": 90.5}), Found, value=receipt)
    assert_result(shop.box.run("new").call("pay", {"order": "A1", "amount": 9}), Error, code="conflict")
    assert_result(shop.box.run("done").call("mail", MAIL, call_id="mail"), Found, replayed=True)
    assert_result(shop.box.run("done").call("mail", MAIL), Error, code="approval_required")
    for name in ("lost", "crashed"):
        assert_result(shop.box.run(name).call("pay", {"order": name, "amount": 5}), Error, code="outcome_unknown")
    assert shop.did == []


def test_approvals_and_denials_stand(shop):
    assert [result.unwrap().order for result in shop.box.run("approved").resume()] == ["approved"]
    assert "not yet" in assert_result(shop.box.run("denied").call("mail", MAIL), Error, code="denied").message
    assert shop.did == ["pay approved"]


def test_the_audit_is_whole(shop):
    audit = [(each.run_id, each.tool, each.state, each.approved_by) for each in shop.box.effects(since=1)]
    assert audit == [
        ("done", "hold", "done", []),
        ("done", "pay", "done", ["finance"]),
        ("done", "mail", "done", ["finance"]),
        ("lost", "pay", "unknown", ["finance"]),
        ("crashed", "pay", "unknown", ["finance"]),
    ]
    assert shop.box.run("new", tenant="acme").call("pay", {"order": "A1", "amount": 90.5}).code == "conflict"


def test_an_old_request_can_be_edited_but_not_in_its_key(shop):
    for changes in ({"order": "other"}, {"amount": 4}, {}):
        (item,) = shop.box.inbox.pending(kind="approval")
        with contextlib.suppress(UsageError):  # Format 1 does not say what the key is, so there the resume refuses.
            shop.box.inbox.approve(item.id, by="finance", args=changes)
        shop.box.resume()
    assert [(each.args["amount"], each.approved_by) for each in shop.box.effects()[5:]] == [
        (5, ["finance"]),
        (4, ["finance"]),
    ]
    assert shop.did == ["pay approved", "pay xK9"]


def test_a_run_remembers_all_that_it_knew(shop):
    run = shop.box.run("done")
    assert (dict(run.facts), run.remaining()) == ({"city": "DED"}, ["check in"])
    assert (run.last("search").unwrap(), run.review(shop.gate, {"steps": 2}).status) == ([{"offer_id": "xK9"}], "PASS")
    assert [event.tool for event in run.trace() if event.kind == "call"] == ["search", "hold"] + 2 * ["pay"] + 2 * [
        "mail"
    ]
    assert [finding.place for finding in run.explain()] == ["finishing"]
    assert_result(run.call("pay", {"order": "A2", "amount": 10}), Error, code="budget_exceeded")
    assert [effect.tool for effect in run.rollback().undone] == ["hold"]
    assert_result(shop.box.run("done", context={"user": "u7"}).call("hold", BOOKING), Found, value="xK9 for u7")
    assert shop.did == ["release xK9 for u42", "hold"]


def test_a_plan_goes_on(shop):
    run = shop.box.run("planned")
    shop.box.inbox.approve(execute(run, Trip(), "a trip").inbox[0].id, by="finance")
    assert (execute(run, Trip(), "a trip").status, shop.did) == ("done", ["pay xK9"])


def assert_whole(ledger, clock, spell):
    """The ledger of `keys.py`. Its keys are sent again as `spell` writes them."""
    till = Till(ledger, clock=clock)
    clock.advance(365 * 86400)
    waiting = till.box.inbox.pending()
    assert [(item.run_id, item.kind) for item in waiting] == [("unknown", "outcome"), ("waiting", "approval")]
    again = [ending(till.pay("new", spell(KEYS[name]))) for name in ("done", "done as text", "unknown")]
    assert (again, ending(till.pay("blank", ""))) == (["replayed", "replayed", "outcome_unknown"], "approval_required")
    assert till.pay("waiting", spell(KEYS["waiting"])).recovery.inbox_id == waiting[1].id
    assert (ending(till.pay("denied", " ")), till.charged) == ("denied", [])
    till.box.inbox.approve(waiting[1].id, by="finance")
    resumed = [result.value for name in ("waiting", "approved") for result in till.box.run(name).resume()]
    assert resumed == ["receipt 1004 True", "receipt 1005 True"]
    assert [ending(till.pay("new", spell(KEYS[name]))) for name in ("waiting", "approved")] == ["replayed"] * 2
    till.box.close()


@pytest.mark.parametrize("spell", [int, str, float])
def test_numeric_keys_hold_in_every_spelling(ledger, clock, restore, spell):
    restore("format-1-keys.db", 1)
    assert_whole(ledger, clock, spell)


def migrate_and_die(ledger, last):
    """SIGKILL just after that statement of the newest migration."""

    class Fatal(str):
        def format(self, **_):
            die()

    schema.MIGRATIONS[-1].insert(last + 1, Fatal())
    Ledger(ledger)


@pytest.mark.parametrize("last", range(len(schema.MIGRATIONS[-1]) - 1, -1, -4))
def test_a_migration_that_is_killed_loses_nothing(ledger, clock, restore, last):
    restore("format-1-keys.db", 1)
    assert exit_code(migrate_and_die, ledger, last) == -signal.SIGKILL
    assert sql(ledger, "SELECT * FROM toolsdk_format") == [(1,)]
    assert_whole(ledger, clock, int)
