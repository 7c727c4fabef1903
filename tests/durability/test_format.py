"""Opening, migrating and pruning a ledger."""

import contextlib
import sqlite3

import pytest

from tests.durability.shop import NO_LOOPS, ORDER, TABLES, ending, payment, race, sql, waiting, yes
from toolsdk import Error, LedgerError, Policy, Toolbox, tool
from toolsdk._ledger import listing, schema
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.prune import prune
from toolsdk.testing import Crash, assert_result, with_faults

NEXT_STEP = ["CREATE TABLE toolsdk_next (n INTEGER)", "INSERT INTO toolsdk_next VALUES (1)"]
DAY = 24 * 3600


def open_and_pay(number, start, ledger, bank, steps):
    schema.MIGRATIONS.extend(steps)
    start()
    box = Toolbox([payment(bank, key="order")], policy=Policy(approve=yes), ledger=ledger)
    return ending(box.run(f"r{number}").call("pay", ORDER))


def test_8_processes_create_a_ledger_at_once(ledger, bank):
    endings = race(open_and_pay, ledger, bank, [])
    assert set(endings) <= {"ran", "replayed", "in_progress"}
    assert bank.charges() == {"o1": 1}
    assert sql(ledger, "SELECT version FROM toolsdk_format") == [(len(schema.MIGRATIONS),)]


def test_8_processes_migrate_an_old_ledger_once_and_keep_its_effects(ledger, make_box, bank):
    make_box(payment(bank, key="order"), approve=yes).run("old").call("pay", ORDER)
    assert race(open_and_pay, ledger, bank, [NEXT_STEP]) == ["replayed"] * 8
    assert sql(ledger, "SELECT n FROM toolsdk_next") == [(1,)]
    assert sql(ledger, "SELECT version FROM toolsdk_format") == [(len(schema.MIGRATIONS) + 1,)]


def test_a_migration_that_fails_changes_nothing(make_box, monkeypatch):
    make_box()
    released = schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, [*NEXT_STEP, "SELECT * FROM missing"]])
    with pytest.raises(LedgerError, match="missing"):
        make_box()
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, NEXT_STEP])
    assert make_box().inbox.pending() == []


def test_a_newer_format_is_refused_by_new_and_by_open_toolboxes(ledger, make_box, bank):
    run = make_box(payment(bank), approve=yes).run("r")
    sql(ledger, "UPDATE toolsdk_format SET version = 99")
    with pytest.raises(LedgerError, match=r"format 99.*Upgrade toolsdk"):
        make_box()
    assert "Upgrade toolsdk" in assert_result(run.call("pay", ORDER), Error, code="unavailable").message
    assert bank.charges() == {}


@pytest.fixture
def prune_after_a_day(ledger, clock):
    def go():
        clock.advance(DAY + 1)
        return prune(Ledger(ledger, clock=clock), DAY)

    return go


def test_prune_forgets_idle_runs_and_keeps_their_keys(ledger, make_box, bank, clock, prune_after_a_day):
    box = make_box(payment(bank, key="order"), payment(bank, name="tip"), approve=yes)
    box.run("old").call("pay", ORDER)
    box.run("old").call("tip", {"order": "tip"})
    clock.advance(DAY)
    box.run("recent").call("tip", {"order": "recent"})
    clock.advance(-DAY / 2)
    assert prune_after_a_day() == ["old"]
    assert box.run("old").trace() == []
    assert box.run("recent").trace() != []
    assert ending(box.run("new").call("pay", ORDER)) == "replayed"
    assert ending(box.run("new").call("pay", ORDER | {"memo": "other"})) == "conflict"
    assert bank.charges() == {"o1": 1, "recent": 1, "tip": 1}
    assert listing.run_ids(Ledger(ledger)) == ["new", "recent"]


@pytest.mark.parametrize("undo", [False, True], ids=["irreversible", "reversible"])
def test_a_pruned_run_does_not_repeat_its_write(ledger, make_box, bank, prune_after_a_day, undo):
    run = make_box(payment(bank, undo=undo), approve=yes).run("r")
    run.progress("message-1")
    run.call("pay", ORDER | {"memo": "private words"}, call_id="c1")
    assert [prune_after_a_day(), prune_after_a_day()] == [["r"], []]
    assert "private" not in str([sql(ledger, f"SELECT * FROM toolsdk_{table}") for table in TABLES])
    run.progress("message-1")
    assert "already run" in run.call("pay", ORDER | {"memo": "private words"}, call_id="c1").message
    assert bank.charges() == {"o1": 1}
    assert ending(run.call("pay", ORDER | {"memo": "private words"})) == ("ran" if undo else "approval_required")


@pytest.mark.parametrize("key", [(), "order"], ids=["unkeyed", "keyed"])
def test_a_pruned_write_is_never_rolled_back(make_box, bank, prune_after_a_day, key):
    run = make_box(payment(bank, undo=True, key=key)).run("r")
    run.call("pay", {"order": "last year's"})
    prune_after_a_day()
    run.call("pay", {"order": "today's"})
    assert "pruned" in run.rollback().remaining[0].reason
    assert bank.refunds() == {"today's": 1}


def test_a_write_that_is_settled_after_a_prune_is_not_rolled_back_either(make_box, bank, prune_after_a_day):
    box = make_box(payment(bank.dropping(), undo=True))
    box.run("r").call("pay", ORDER)
    prune_after_a_day()
    box.inbox.resolve(waiting(box, "outcome").id, happened=True, value="o1/1", by="finance")
    assert (box.run("r").rollback().undone, bank.refunds()) == ([], {})


def test_a_write_after_a_prune_does_not_get_a_forgotten_ones_idempotency_key(make_box, bank, prune_after_a_day):
    run = make_box(payment(bank, undo=True, idempotent=True)).run("r")
    run.call("pay", ORDER)
    run.rollback()
    run.call("pay", {"order": "stays"})
    prune_after_a_day()
    assert run.call("pay", ORDER).value == "o1/2"


@pytest.mark.parametrize("what", ["waiting", "approved", "question"])
def test_prune_leaves_a_run_in_which_something_waits(make_box, bank, prune_after_a_day, what):
    box = make_box(payment(bank), approval_ttl=3 * DAY)
    run = box.run("r", facts={"user": "u1"})
    run.ask("Which day?") if what == "question" else run.call("pay", ORDER)
    if what == "approved":
        box.inbox.approve(waiting(box, "approval").id, by="finance")
    assert prune_after_a_day() == []
    assert (dict(run.facts), len(box.inbox.pending()) + len(run.resume())) == ({"user": "u1"}, 1)


def test_a_denial_outlasts_a_prune(make_box, bank, prune_after_a_day):
    box = make_box(payment(bank))
    box.inbox.deny(box.run("r").call("pay", ORDER).recovery.inbox_id, by="finance")
    assert prune_after_a_day() == ["r"]
    run = make_box(payment(bank), approve=yes).run("r")
    assert ending(run.call("pay", ORDER)) == "denied"
    run.progress()
    assert (ending(run.call("pay", ORDER)), bank.charges()) == ("approval_required", {})


def test_a_run_that_wrote_nothing_leaves_nothing_behind(ledger, make_box, bank, clock, prune_after_a_day):
    run = make_box(payment(bank)).run("r")
    run.progress("message-1")
    run.call("pay", ORDER)
    clock.advance(7 * DAY)
    assert prune_after_a_day() == ["r"]
    assert [sql(ledger, f"SELECT * FROM toolsdk_{table}") for table in TABLES] == [[]] * len(TABLES)


@pytest.mark.parametrize("key", [(), "order"], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize("fault", ["lose_reply", "crash_after"])
def test_prune_keeps_an_unknown_effect_and_its_cost(make_box, bank, prune_after_a_day, fault, key):
    pay = tool(payment(bank, key=key), cost=lambda call: 5)
    box = make_box(with_faults(pay, fault), approve=yes, budget=8, **NO_LOOPS)
    run = box.run("r")
    with pytest.raises(Crash) if fault == "crash_after" else contextlib.nullcontext():
        run.call("pay", ORDER)
    for _ in range(2):
        prune_after_a_day()
        assert ending(run.call("pay", ORDER)) == "outcome_unknown"
    assert ending(run.call("pay", {"order": "o2"})) == "budget_exceeded"
    box.inbox.resolve(waiting(box, "outcome").id, happened=True, value="o1/1", by="finance")
    assert ending(run.call("pay", ORDER)) == "replayed"
    assert bank.charges() == {"o1": 1}


def test_prune_leaves_a_run_whose_write_is_running(make_box, bank, prune_after_a_day):
    pruned = []
    run = make_box(payment(bank, at=lambda point: pruned.append(prune_after_a_day())), approve=yes).run("r")
    assert [ending(run.call("pay", ORDER)) for _ in range(2)] == ["ran", "replayed"]
    assert pruned == [[], []]


def test_an_approval_does_not_outlive_a_pruned_run(make_box, bank, prune_after_a_day):
    run = make_box(payment(bank), approve=lambda item: prune_after_a_day() == ["r"], request_ttl=DAY).run("r")
    assert ending(run.call("pay", ORDER)) == "denied"
    assert bank.charges() == {}


def test_a_libpq_connection_string_is_a_postgres_ledger(postgres_ledger, tmp_path, monkeypatch):
    from psycopg.conninfo import make_conninfo

    monkeypatch.chdir(tmp_path)
    Toolbox([], ledger=make_conninfo("", **conninfo_of(f"{postgres_ledger}&application_name=agent"))).run(
        "r"
    ).progress()
    assert (sql(postgres_ledger, "SELECT id FROM toolsdk_runs"), list(tmp_path.iterdir())) == ([("r",)], [])


def conninfo_of(url):
    from psycopg.conninfo import conninfo_to_dict

    return dict(sorted(conninfo_to_dict(url).items(), key=lambda pair: pair[0] != "application_name"))


def test_a_database_with_no_encoding_gives_a_readable_trace(postgres_server):
    postgres_server.sql("CREATE DATABASE bare ENCODING SQL_ASCII TEMPLATE template0")
    run = Toolbox([], ledger=postgres_server.url.removesuffix("postgres") + "bare").run("Zoë")
    run.call("no_such_tool")
    assert [(event.kind, event.tool) for event in run.trace()][-1] == ("call", "no_such_tool")


def test_sqlite_needs_no_recent_syntax_and_flushes_on_macos_too(sqlite_ledger, bank, monkeypatch):
    def watched(*given, **options):
        (connection := connect(*given, **options)).set_trace_callback(statements.append)
        return connection

    connect, statements = sqlite3.connect, []
    monkeypatch.setattr(sqlite3, "connect", watched)
    run = Toolbox([payment(bank)], policy=Policy(approve=yes), ledger=sqlite_ledger).run("r")
    run.progress("message-1")
    run.call("pay", ORDER)
    assert "PRAGMA fullfsync = ON" in statements and "RETURNING" not in " ".join(statements)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(LedgerError, match=r"SQLite 3\.24"):
        Toolbox([], ledger=sqlite_ledger)


def test_prune_does_not_give_a_run_its_budget_back(make_box, bank, prune_after_a_day):
    run = make_box(tool(payment(bank), cost=lambda call: 5), approve=yes, budget=8).run("r")
    run.call("pay", ORDER)
    assert (prune_after_a_day(), ending(run.call("pay", {"order": "o2"}))) == (["r"], "budget_exceeded")
