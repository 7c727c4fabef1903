"""A ledger that fails in the middle of a run, and then works again."""

import asyncio
import contextlib
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.durability.shop import (
    HANG,
    NO_LOOPS,
    ORDER,
    TABLES,
    ending,
    eventually,
    exit_code,
    payment,
    sql,
    waiting,
    yes,
)
from toolsdk import Error, Found, LedgerError, Policy, ReadOnly, Toolbox, tool
from toolsdk._ledger import file_locks, postgres, sqlite
from toolsdk.guards import After
from toolsdk.testing import assert_result

SECOND = {"order": "o2"}


@contextlib.contextmanager
def full_disk(path, box):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)  # Unlike a file's mode, this binds root too.
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield "disk may be full"
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def locked_file(path, box):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield "locked"


@contextlib.contextmanager
def rewritten(path, box, change):
    box.close()
    sound = Path(path).read_bytes()
    Path(path).write_bytes(change(sound))
    yield
    box.close()
    Path(path).write_bytes(sound)


@contextlib.contextmanager
def read_only_file(path, box):
    # Root ignores a file's mode. This byte of the header makes SQLite open it read-only for every user.
    with rewritten(path, box, lambda data: data[:18] + b"\x03" + data[19:]):
        yield "readonly"


@contextlib.contextmanager
def corrupt_file(path, box):
    with rewritten(path, box, lambda data: data[:4096] + b"\xff" * (len(data) - 4096)):
        yield "malformed"


@contextlib.contextmanager
def no_database(path, box):
    with rewritten(path, box, lambda data: b"not a ledger " * 1000):
        yield "not a database"


@contextlib.contextmanager
def moved_away(path, box):
    folder = os.path.dirname(path)
    os.rename(folder, f"{folder}-moved")
    yield "no longer there"
    os.rename(f"{folder}-moved", folder)


@contextlib.contextmanager
def full_server(url, server):
    """A trigger raises the server's own error: a test cannot fill a disk."""
    body = "BEGIN RAISE 'No space left on device' USING ERRCODE = 'disk_full'; END"
    sql(url, f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    sql(url, "CREATE TRIGGER refuse BEFORE INSERT ON toolsdk_events EXECUTE FUNCTION refuse()")
    yield "No space left"
    sql(url, "DROP FUNCTION refuse CASCADE")


@contextlib.contextmanager
def locked_table(url, server):
    with postgres.psycopg.connect(url) as other:
        other.execute("LOCK TABLE toolsdk_effects")
        yield "lock timeout"


@contextlib.contextmanager
def read_only_server(url, server):
    """As after a failover: connections made meanwhile stay read-only for as long as they live."""
    with postgres.psycopg.connect(server.url, autocommit=True) as admin:
        admin.execute("ALTER ROLE toolsdk SET default_transaction_read_only = on")
        try:
            others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
            admin.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
            while admin.execute(f"SELECT 1 FROM pg_stat_activity WHERE {others} AND datname IS NOT NULL").fetchall():
                admin.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
            yield "read-only"
        finally:
            admin.execute("ALTER ROLE toolsdk RESET default_transaction_read_only")


@contextlib.contextmanager
def dropped_table(url, server):
    sql(url, "ALTER TABLE toolsdk_effects RENAME TO gone")
    yield "does not exist"
    sql(url, "ALTER TABLE gone RENAME TO toolsdk_effects")


@contextlib.contextmanager
def restarting(url, server):
    server.stop("fast")
    try:
        yield "connection"
    finally:
        server.start()


@contextlib.contextmanager
def corrupt_records(ledger, _):
    sql(ledger, "UPDATE toolsdk_runs SET data = '?' || data")
    yield "corrupt"
    sql(ledger, "UPDATE toolsdk_runs SET data = substr(data, 2)")


FAULTS = {
    "sqlite": [full_disk, locked_file, read_only_file, corrupt_file, no_database, moved_away, corrupt_records],
    "postgres": [full_server, locked_table, read_only_server, dropped_table, restarting, corrupt_records],
}
each_fault = pytest.mark.parametrize(
    ("ledger", "fault"), [(database, fault) for database in FAULTS for fault in FAULTS[database]], indirect=["ledger"]
)


@pytest.fixture
def broken(request, ledger, fault, monkeypatch):
    @contextlib.contextmanager
    def break_ledger(box):
        handle = request.getfixturevalue("postgres_server") if "://" in ledger else box
        with monkeypatch.context() as patch, fault(ledger, handle) as cause:
            if fault in (locked_file, locked_table):
                patch.setattr(postgres if "://" in ledger else sqlite, "PATIENCE", 0.1)
            yield cause

    return break_ledger


@each_fault
def test_no_write_runs_unrecorded_and_the_toolbox_recovers(make_box, bank, broken):
    box = make_box(payment(bank), payment(bank, undo=True, name="book"), approve=yes, **NO_LOOPS)
    run = box.run("r")
    run.call("book", ORDER)
    with broken(box) as cause:
        refusal = assert_result(run.call("pay", SECOND), Error, code="unavailable", maybe_applied=False)
        assert cause in refusal.message
        with contextlib.suppress(LedgerError):
            assert run.rollback().undone == []
    assert (bank.charges(), bank.refunds()) == ({"o1": 1}, {})
    assert [ending(run.call("pay", SECOND)) for _ in range(2)] == ["ran", "replayed"]
    assert len(run.rollback().undone) == 1
    assert (bank.charges(), bank.refunds()) == ({"o1": 1, "o2": 1}, {"o1": 1})


@each_fault
def test_the_caller_gets_its_result_when_recording_fails(make_box, bank, broken):
    with contextlib.ExitStack() as outage:
        pay = payment(bank, at=lambda point: point == "after_effect" and outage.enter_context(broken(box)))
        box = make_box(pay, approve=yes)
        assert_result(box.run("r").call("pay", ORDER), Found, value="o1/1")
    assert_result(box.run("r").call("pay", ORDER), Found, value="o1/1", replayed=True)
    assert bank.charges() == {"o1": 1}
    assert box.inbox.pending() == []


@pytest.mark.parametrize("fault", [corrupt_records])
def test_an_outcome_that_was_never_recorded_holds_back_another_toolbox(make_box, bank, broken, clock):
    with contextlib.ExitStack() as outage:
        pay = payment(bank.dropping(), at=lambda point: outage.enter_context(broken(None)))
        assert ending(make_box(pay, approve=yes).run("r").call("pay", ORDER)) == "outcome_unknown"
    box = make_box(payment(bank), approve=yes)
    assert ending(box.run("r").call("pay", ORDER | {"memo": "again"})) == "in_progress"
    clock.advance(60)
    assert waiting(box, "outcome").args["order"] == "o1"
    assert bank.charges() == {"o1": 1}


def delete(path):
    for each in Path(path).parent.iterdir():
        each.unlink()


@pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)
@pytest.mark.parametrize("destroy", [delete, lambda path: os.truncate(path, 0)], ids=["deleted", "emptied"])
def test_a_file_destroyed_while_open_is_not_written_to_or_made_anew(ledger, make_box, bank, destroy):
    box = make_box(payment(bank), approve=yes, **NO_LOOPS)
    box.run("r").call("pay", ORDER)
    box.close()
    box.run("r").call("pay", SECOND)
    destroy(ledger)
    assert [ending(box.run("r").call("pay", {"order": each})) for each in ("o3", "o1")] == ["unavailable"] * 2
    assert bank.charges() == {"o1": 1, "o2": 1}


@pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)
def test_claims_reach_the_disk_after_the_log_beside_the_file_is_deleted(ledger, make_box, bank, tmp_path_factory):
    run = make_box(payment(bank), approve=yes).run("r")
    run.call("pay", ORDER)
    os.unlink(f"{ledger}-wal")
    assert ending(run.call("pay", SECOND)) == "ran"
    on_disk = shutil.copytree(Path(ledger).parent, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    assert sql(str(on_disk / "ledger.db"), "SELECT state FROM toolsdk_effects") == [("done",)] * 2


def test_a_server_that_crashes_under_load_loses_no_claim(postgres_ledger, postgres_server, bank, clock):
    def pay_all(worker):
        for number in range(10):
            run = box.run(f"r{worker}")
            if (worker, number) == (0, 5):
                postgres_server.stop("immediate")
                postgres_server.start()
                is_back.set()
            if not isinstance(run.call("pay", {"order": f"o{worker}-{number}"}), Found):
                assert is_back.wait(HANG)

    is_back, pay = threading.Event(), payment(bank, key="order", verify=True)
    box = Toolbox([pay], policy=Policy(approve=yes, **NO_LOOPS), ledger=postgres_ledger, clock=clock)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(pay_all, range(4)))
    clock.advance(3600)
    orders = [f"o{worker}-{number}" for worker in range(4) for number in range(10)]
    assert [box.run("later").call("pay", {"order": each}).unwrap() for each in orders] == [f"{o}/1" for o in orders]
    assert bank.charges() == dict.fromkeys(orders, 1)


def test_a_claim_survives_a_crash_of_a_server_that_does_not_wait_for_its_disk(postgres_ledger, postgres_server, bank):
    def crash(point):
        if point == "after_effect":
            postgres_server.stop("immediate")
            postgres_server.start()
            claims.extend(sql(postgres_ledger, "SELECT state FROM toolsdk_effects"))

    claims, url = [], f"{postgres_ledger}%20-csynchronous_commit%3Doff"
    run = Toolbox([payment(bank, at=crash)], policy=Policy(approve=yes), ledger=url).run("r")
    assert [ending(run.call("pay", ORDER)) for _ in range(2)] == ["ran", "replayed"]
    assert claims == [("running",)]


def test_a_claim_whose_commit_goes_unanswered_is_given_back(ledger, make_box, bank, monkeypatch):
    def unanswered(database, work, mode):
        result = transact(database, work, mode)
        if sql(ledger, "SELECT 1 FROM toolsdk_effects"):
            monkeypatch.undo()
            raise LedgerError("The connection was lost.")
        return result

    run, kind = make_box(payment(bank), approve=yes).run("r"), postgres.Postgres if "://" in ledger else sqlite.Sqlite
    transact = kind.transact
    monkeypatch.setattr(kind, "transact", unanswered)
    assert_result(run.call("pay", ORDER), Error, code="unavailable", maybe_applied=False)
    assert bank.charges() == {}
    assert ending(run.call("pay", ORDER)) == "ran"
    assert bank.charges() == {"o1": 1}


@pytest.mark.parametrize("fault", [corrupt_records])
@pytest.mark.parametrize("how", ["idle", "close", "next call"])
def test_a_finish_is_recorded_whole_once_the_ledger_is_back(ledger, make_box, bank, broken, how):
    with contextlib.ExitStack() as outage:
        pay = payment(bank, at=lambda point: point == "after_effect" and outage.enter_context(broken(box)))
        ship = tool(lambda: "shipped", name="ship", effect=ReadOnly(), requires=[After("pay")])
        box = make_box(pay, ship, approve=yes)
        box.run("r").call("pay", ORDER)
    if how == "idle":
        eventually(lambda: sql(ledger, "SELECT 1 FROM toolsdk_events WHERE kind = 'call'"))
    elif how == "close":
        box.close()
    run = (box if how == "next call" else make_box(pay, ship)).run("r")
    assert (run.call("ship").value, run.last("pay").value) == ("shipped", "o1/1")


AS_THE_DISK_FILLS = """
import resource, sys
from toolsdk import Irreversible, Policy, Toolbox, tool

def room(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

@tool(effect=Irreversible(key="job"))
def export(job: str, size: int, limit: int) -> str:
    room(limit)
    return "x" * size

run = Toolbox([export], policy=Policy(approve=lambda item: True), ledger=sys.argv[1]).run("r")
"""


def on_a_filling_disk(ledger, code):
    done = subprocess.run([sys.executable, "-c", AS_THE_DISK_FILLS + code, ledger], capture_output=True, text=True)
    return done.stdout.split(), sql(ledger, "SELECT state FROM toolsdk_effects")


def test_a_finish_is_recorded_at_exit(sqlite_ledger):
    code = "run.call('export', dict(job='A', size=1, limit=1)); room(resource.RLIM_INFINITY)"
    assert on_a_filling_disk(sqlite_ledger, code) == ([], [("done",)])


def test_a_result_that_does_not_fit_blocks_no_other_call(sqlite_ledger):
    code = """
for job, size in ("A", 10 << 20), ("B", 1), ("A", 10 << 20):
    print(getattr(run.call("export", dict(job=job, size=size, limit=4 << 20)), "code", "found"))
"""
    assert on_a_filling_disk(sqlite_ledger, code) == (["found", "found", "conflict"], [("done",)] * 2)


def test_a_new_ledger_in_the_place_of_the_old_one_is_not_taken_for_it(ledger, make_box, bank):
    run = make_box(payment(bank, key="order"), approve=yes).run("r")
    run.call("pay", ORDER)
    if "://" in ledger:
        sql(ledger, f"DROP TABLE {', '.join(f'toolsdk_{name}' for name in (*TABLES, 'format'))}")
    else:
        delete(ledger)
    assert exit_code(pay_once, ledger, bank, SECOND) == 0
    assert "not the one" in assert_result(run.call("pay", ORDER), Error, code="unavailable").message
    assert bank.charges() == {"o1": 1, "o2": 1}


def pay_once(ledger, bank, order):
    with contextlib.closing(Toolbox([payment(bank, key="order")], policy=Policy(approve=yes), ledger=ledger)) as box:
        box.run("other").call("pay", order).unwrap()


@pytest.mark.parametrize("platform", ["linux", "darwin"], ids=["with locks of our own", "without"])
def test_reading_the_ledgers_files_does_not_lead_to_a_second_charge(sqlite_ledger, bank, monkeypatch, platform):
    def meanwhile(point):
        if point == "before_effect" and bank.charges():
            for path in Path(sqlite_ledger).parent.iterdir():
                path.read_bytes()  # This drops every lock that SQLite holds for this process.
            assert exit_code(pay_once, sqlite_ledger, bank, {"order": "o3"}) == 0
            logs.append(os.path.exists(f"{sqlite_ledger}-wal"))

    monkeypatch.setattr(file_locks, "sys", types.SimpleNamespace(platform=platform))
    logs, pay = [], payment(bank, key="order", at=meanwhile)
    run = Toolbox([pay], policy=Policy(approve=yes), ledger=sqlite_ledger).run("r")
    assert [ending(run.call("pay", order)) for order in (ORDER, SECOND)] == ["ran", "ran"]
    assert exit_code(pay_once, sqlite_ledger, bank, {"order": "o4"}) == 0
    assert {ending(run.call("pay", {"order": f"o{n}"})) for n in (1, 2, 3, 4)} == {"replayed"}
    assert logs == [platform == "linux"]


def test_calls_in_line_behind_a_locked_ledger_do_not_each_wait_for_it(sqlite_ledger, bank, monkeypatch):
    async def main():
        return await asyncio.gather(*(box.run(f"r{n}").acall("pay", {"order": str(n)}) for n in range(48)))

    box, tries, transact = Toolbox([payment(bank)], ledger=sqlite_ledger), [], sqlite.Sqlite.transact
    monkeypatch.setattr(sqlite, "PATIENCE", 3)
    monkeypatch.setattr(sqlite.Sqlite, "transact", lambda *given: tries.append(given[-1]) or transact(*given))
    with locked_file(sqlite_ledger, box):
        assert {ending(result) for result in asyncio.run(main())} == {"unavailable"}
    assert len([mode for mode in tries if mode != "read"]) <= 16


def test_a_session_that_stops_answering_is_given_up_for_a_new_one(postgres_ledger, bank, monkeypatch):
    url = f"{postgres_ledger}&application_name=stalled"
    run = Toolbox([payment(bank)], policy=Policy(approve=yes), ledger=url).run("r")
    run.call("pay", ORDER)
    monkeypatch.setattr(postgres, "PATIENCE", 0.1)
    backends = sql(postgres_ledger, "SELECT pid FROM pg_stat_activity WHERE application_name = 'stalled'")
    with contextlib.ExitStack() as stack:
        for (pid,) in backends:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
                stack.callback(os.kill, pid, signal.SIGCONT)
        assert backends and ending(run.call("pay", SECOND)) == "ran"
