"""What the call path's mechanisms promise to the code that is built on them."""

import asyncio
import logging
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel

from toolsdk import Decision, Error, Found, Irreversible, Policy, ReadOnly, Reversible, Toolbox, UsageError, tool
from toolsdk._data.log import log
from toolsdk._guards.base import Requirement, ValueGuard
from toolsdk._ledger import items, transaction
from toolsdk._ledger.records import ItemRecord
from toolsdk.guards import Stages
from toolsdk.testing import assert_result


@dataclass(frozen=True)
class AtMost(ValueGuard):
    fact: str

    def problems(self, values, run):
        return [(each, f"it is over the {self.fact}.") for each in values if each.value > run.facts[self.fact]]


@dataclass(frozen=True)
class Unless(Requirement):
    """The tool must not have succeeded."""

    tool: str
    source = property(lambda self: self.tool)

    def note(self, result):
        return lambda run, effect_id: run.tx.remember(run.id, {f"unless {self.tool}": 1})

    def lack(self, run, call):
        return run.tx.memo(run.id, f"unless {self.tool}") and f"{self.tool} has run."


def test_a_guard_that_no_other_file_knows_of_is_checked_traced_and_checked_again_with_the_claim(make_box):
    @tool(effect=Irreversible(), requires=[Unless("close")])
    def pay(amounts: list[Annotated[int, AtMost("limit")]]) -> str:
        return "paid"

    def lower_the_limit(item):
        run.facts["limit"] = 5
        return True

    close = tool(lambda: "closed", name="close", effect=ReadOnly())
    run = make_box(pay, close, approve=lower_the_limit).run("r", facts={"limit": 10})
    message = "amounts[1]: it is over the limit."
    assert_result(run.call("pay", {"amounts": [1, 11]}), Error, code="invalid_arguments", message=message)
    assert_result(run.call("pay", {"amounts": [1, 7]}), Error, code="invalid_arguments", message=message)
    assert_result(run.call("pay", {"amounts": [1, 2]}), Found)
    run.call("close")
    assert_result(run.call("pay", {"amounts": [3]}), Error, code="precondition_failed", message="close has run.")
    assert run.available() == ["close"]
    guards = [event.data.get("guard") for event in run.trace() if event.kind == "call"]
    assert guards == ["AtMost", "AtMost", None, None, "Unless"]


def test_a_new_guard_in_the_wrong_place_is_refused():
    def misplaced(amount: Annotated[int, Unless("close")]): ...
    def uncalled(amount: Annotated[int, AtMost]): ...

    with pytest.raises(UsageError, match="goes in requires"):
        tool(misplaced)
    with pytest.raises(UsageError, match="Call the guard"):
        tool(uncalled)


def test_a_stages_condition_runs_outside_every_transaction_and_again_when_the_facts_change(make_box):
    def is_signed(facts):
        run.facts["touched"] = True  # Inside a transaction this could not get the lock.
        return facts.get("signed")

    def take_back(item):
        run.facts["signed"] = False
        return True

    stages = Stages({"contract": is_signed})
    pay = tool(lambda: "paid", name="pay", effect=Irreversible(), requires=[stages.finished()])
    run = make_box(pay, approve=take_back).run("r", facts={"signed": True})
    assert run.available() == ["pay"]
    assert "'contract' is not finished" in run.call("pay").message
    run.facts["signed"] = True
    assert_result(run.call("pay"), Found)


def test_the_writers_mask_what_a_new_caller_gives_them(make_box, caplog):
    def careless(tx):
        tx.secrets = ("hunter22",)
        tx.emit("r", "progress", None, {"new_field": ["hunter22", {"api_key": "abcd1234"}]})
        items.open_item(tx, ItemRecord("r", "question", "Is hunter22 right?", args={"password": "abcd1234"}))

    box = make_box()
    box._ledger.transact(careless)
    with caplog.at_level(logging.WARNING, "toolsdk"):
        log("%s", "hunter22 at https://me:abcd1234@example.com", known=("hunter22",))
    written = [repr(box.run("r").trace()), repr(box.inbox.pending()), caplog.text]
    assert all("***" in text and "hunter22" not in text and "abcd1234" not in text for text in written), written


def test_a_password_cannot_blank_the_traces_own_words(make_box):
    login = tool(lambda password: "ok", name="login", effect=Irreversible())
    run = make_box(login, approve=lambda item: Decision(True, by="done")).run("r")
    run.call("login", {"password": "done"})
    assert [event.data["state"] for event in run.trace() if event.kind == "effect"] == ["running", "done"]


def test_an_inbox_item_makes_only_legal_moves(make_box):
    box = make_box(tool(lambda: "paid", name="pay", effect=Irreversible()))
    item_id = box.run("r").call("pay").recovery.inbox_id
    with pytest.raises(RuntimeError, match="is waiting, and so cannot become used"):
        box._ledger.transact(lambda tx: items.set_status(tx, tx.item(item_id), "used"))
    assert box.inbox.get(item_id).status == "waiting"


class Contact(BaseModel):
    name: str | None = None
    email: str | None = None


def creating(effect, made):
    @tool(effect=effect)
    def create(contact: Contact) -> int:
        made.append(contact.name)
        return len(made)

    return create


@pytest.mark.parametrize(
    "effect", [Irreversible(), Reversible(undo=lambda call, value: None)], ids=["asks", "does not"]
)
def test_writes_that_share_a_slot_load_no_more_records_as_the_run_grows(make_box, monkeypatch, effect):
    loads, load = [], transaction.load_record
    monkeypatch.setattr(transaction, "load_record", lambda *given: loads.append(1) or load(*given))
    run, counts = make_box(creating(effect, []), approve=lambda item: True).run("r"), []
    for n in range(60):
        loads.clear()
        run.call("create", {"contact": {"name": f"n{n}"}}).unwrap()
        counts.append(len(loads))
    assert max(counts[40:]) <= max(counts[:20])


@pytest.mark.parametrize("again", [{"name": "n3"}, {"name": "n3", "email": None}], ids=["as it was", "with a default"])
def test_a_repeat_and_a_denial_are_found_in_a_slot_that_has_been_indexed(make_box, again):
    made = []
    run = make_box(creating(Irreversible(), made), approve=lambda item: item.args["contact"]["name"] != "no").run("r")
    assert_result(run.call("create", {"contact": {"name": "no"}}), Error, code="denied")
    for n in range(30):
        run.call("create", {"contact": {"name": f"n{n}"}}).unwrap()
    assert "may repeat it" in run.call("create", {"contact": again}).message
    assert "was denied" in run.call("create", {"contact": again | {"name": "no"}}).message
    assert len(made) == 30


@pytest.mark.parametrize("in_run", [True, False], ids=["in a run", "outside one"])
@pytest.mark.parametrize(("rows", "on_loop"), [(3, True), (5000, False)], ids=["small", "large"])
def test_only_a_large_result_is_read_off_the_event_loop(in_run, rows, on_loop):
    def look(value):
        threads.append(threading.current_thread())

    @tool(effect=ReadOnly(), classify=look, view=look if in_run else None)
    async def search() -> dict:
        return {"rows": [{"id": n} for n in range(rows)]}

    async def main():
        return await (Toolbox([search], ledger=":memory:").run("r").acall("search") if in_run else search())

    threads = []
    assert_result(asyncio.run(main()), Found)
    assert [thread is threading.current_thread() for thread in threads] == [on_loop] * (1 + in_run)


def test_a_write_that_is_cancelled_while_its_large_result_is_read_is_replayed():
    def cancel(value):
        loop.call_soon_threadsafe(task.cancel)
        cancelled.wait()

    @tool(effect=Irreversible(), classify=cancel)
    async def export() -> list:
        runs.append(1)
        return list(range(5000))

    async def main():
        nonlocal loop, task
        loop, task = asyncio.get_running_loop(), asyncio.create_task(run.acall("export"))
        while not task.cancelling():
            await asyncio.sleep(0.001)
        cancelled.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await run.acall("export")

    loop, task, runs, cancelled = None, None, [], threading.Event()
    run = Toolbox([export], policy=Policy(approve=lambda item: True), ledger=":memory:").run("r")
    assert_result(asyncio.run(main()), Found, replayed=True)
    assert runs == [1]
