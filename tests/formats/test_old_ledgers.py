"""A ledger of every released format opens whole, on both databases, and its runs go on."""

import contextlib
import shutil
import sqlite3
from decimal import Decimal

import pytest

from tests.formats.shop import BOOKING, FOLDER, MAIL, Receipt, Shop, Trip
from toolsdk import Error, Found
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


@pytest.fixture(params=range(1, len(schema.MIGRATIONS) + 1), ids="format-{}".format)
def shop(request, ledger, clock, tmp_path, monkeypatch):
    shutil.copy(FOLDER / f"format-{request.param}.db", tmp_path / "ledger.db")
    if "://" in ledger:
        with monkeypatch.context() as then:
            then.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[: request.param])
            Ledger(ledger).close()
        copy_rows(tmp_path / "ledger.db", ledger)
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.db")) as old:
        ((written,),) = old.execute("SELECT max(at) FROM toolsdk_events")
    clock.advance(max(written - clock.now(), 0) + 3600)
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
