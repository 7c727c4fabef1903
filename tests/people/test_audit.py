"""Listing what waits and what was done, and forgetting it."""

import csv
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.durability.shop import TABLES, sql
from tests.people.refunds import ALLOW, CALL, Books, asked
from tests.support.till import both_ways, note, only, outcome
from toolsdk import EffectInfo, Irreversible, Reversible, UsageError, tool
from toolsdk._ledger import prune
from toolsdk.extend import audit_csv


def pages(listing, **filters):
    found = []
    while page := listing(limit=2, after=found[-1].id if found else None, **filters):
        found += page
    return found


@both_ways
def test_what_waits_is_filtered_and_paged(make_box, books, way):
    box = make_box(books.tool())
    ids = [asked(box.run(name, tenant="acme" if name < "x" else None)) for name in "zaybc"]
    box.run("a").ask("Which day?")
    pending = way(box.inbox).pending
    assert [item.id for item in pages(pending, kind="approval")] == ids
    assert [item.run_id for item in pages(pending, tenant="acme")] == [*"abca"]
    box.inbox.deny(ids[1], by="finance")
    assert only(pending(after=ids[1], limit=1)).id == ids[2] and pending(tenant="globex") == []
    with pytest.raises(UsageError, match="`after`"):
        pending(tenant="globex", after=ids[1])


@pytest.mark.parametrize("options", [{"limit": 0}, {"limit": "2"}, {"after": "nothing"}, {"after": "\0"}, {"after": 3}])
def test_a_bad_page_is_refused(make_box, options):
    for listing in (make_box().inbox.pending, make_box().effects):
        with pytest.raises(UsageError, match=f"`{only(list(options))}`"):
            listing(**options)


@both_ways
def test_the_audit_says_who_approved_what_and_when(make_box, books, clock, way):
    box, began = make_box(books.tool(), note), clock.now()
    box.inbox.approve(asked(box.run("z", tenant="acme")), by="finance")
    box.resume()
    clock.advance(86400)
    for name in "yx":
        make_box(books.tool(), note, rules=[ALLOW]).run(name).call("note")
    box.run("x").rollback()
    effects = way(box).effects
    first, second, third = pages(effects)
    expected = {"run_id": "z", "tenant": "acme", "time": began, "approved_by": ["finance"], "value": "refunded 900"}
    assert first == EffectInfo("refund", CALL | {"memo": ""}, first.id, id=first.id, **expected)
    assert [(each.run_id, each.rule, each.state) for each in (second, third)] == [
        ("y", "all", "done"),
        ("x", "all", "undone"),
    ]
    assert effects(tenant="acme") == effects(tool="refund") == [first] == box.run("z").effects()
    day = datetime.fromtimestamp(second.time, UTC)
    assert effects(since=second.time) == effects(since=day) == effects(since=day.date()) == [second, third]


def test_secrets_are_masked(make_box):
    enrol = tool(
        lambda password: {"echo": password, "token": "t"}, name="enrol", effect=Reversible(lambda call, value: 0)
    )
    box = make_box(enrol)
    box.run("r").call("enrol", {"password": "hunter22"})
    assert [(each.args, each.value) for each in box.effects()] == [
        ({"password": "***"}, {"echo": "***", "token": "***"})
    ]


def test_keyed_writes_stay_after_a_prune(make_box):
    box = make_box(tool(lambda order: order, name="hold", effect=Reversible(lambda call, value: 0, key="order")))
    box.run("a").call("hold", {"order": "A1"}), box.run("b").call("hold", {"order": "B2"}), box.run("b").rollback()
    before = box.effects()
    prune.prune(box._ledger, 0)
    assert box.effects() == before and [each.state for each in before] == ["done", "undone"]


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a\n=1", "a;=1", '";"=1', "\uff1d1"]
)
@pytest.mark.parametrize("separator", ",;")
def test_no_cell_starts_a_formula(text, separator):
    effect = EffectInfo("pay", {text: text}, "k", run_id=text, tenant=text, approved_by=[text], rule=text, value=-1)
    _, row = csv.reader("".join(audit_csv([effect])).splitlines(), delimiter=separator)
    assert not [cell for cell in row if cell.lstrip().startswith(("=", "+", "-", "@", "\uff1d"))]


def all_that_is_stored(ledger):
    rows = str([sql(ledger, f"SELECT * FROM toolsdk_{table}") for table in TABLES]).encode()
    files = [] if "://" in ledger else Path(ledger).parent.iterdir()
    return rows + b"".join(path.read_bytes() for path in files if not path.name.endswith("-shm"))


@both_ways
def test_forget_erases_a_tenant_and_nothing_runs_again(make_box, ledger, key, way):
    paid = []
    pay = tool(lambda order, memo: paid.append(memo) or f"for {memo}", name="pay", effect=Irreversible(key=key))
    box = make_box(pay)
    done, denied, waits = ({"order": order, "memo": "private"} for order in "ABC")
    run = box.run("r", tenant="acme", facts={"name": "private"})
    box.inbox.approve(asked(run, done, "pay"), by="finance", args={"memo": "private too"})
    box.inbox.deny(denial := asked(run, denied, "pay"), by="finance", reason="private")
    box.resume(), asked(box.run("s", tenant="acme"), waits, "pay"), run.ask("private?")
    other = asked(box.run("t", tenant="globex"), done | {"memo": "kept"}, "pay")

    assert way(box).forget(tenant="acme") == ["r", "s"]
    box.close()
    assert b"private" not in all_that_is_stored(ledger)
    assert (run.trace(), only(box.inbox.pending()).id, run.catch_up()) == ([], other, None)
    with pytest.raises(UsageError, match="no item"):
        box.inbox.get(denial)
    kept = only(box.effects(tenant="acme"))
    assert (kept.tool, kept.state, kept.approved_by, kept.args, kept.value) == ("pay", "done", ["finance"], {}, None)
    lenient = make_box(pay, approve=lambda item: True).run("r")
    assert [outcome(lenient.call("pay", call)) for call in (done, denied)] == ["conflict", "denied"]
    assert paid == ["private too"]


def test_forget_refuses_while_a_write_is_running_or_unknown(make_box):
    forgets = tool(lambda: box.forget(run="c"), name="forgets", effect=Irreversible())
    box = make_box(Books(None, "lost").tool(), forgets, rules=[ALLOW])
    for name in "ab":
        box.run(name, tenant="acme").call("refund", CALL)
    with pytest.raises(UsageError, match=r"'b' cannot be forgotten yet.*unknown outcome"):
        box.forget(tenant="acme")
    assert box.run("a").trace() and box.forget(tenant="globex", run="a") == [] and box.forget(run="a") == ["a"]
    with pytest.raises(UsageError, match="is running"):
        box.run("c").call("forgets")
    with pytest.raises(UsageError, match="Say what to forget"):
        box.forget()
