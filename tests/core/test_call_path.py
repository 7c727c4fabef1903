"""What the call path's mechanisms promise to the code that is built on them."""

import asyncio
import logging
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel

from toolsdk import (
    Decision,
    DryRunnable,
    Error,
    Found,
    Irreversible,
    Policy,
    ReadOnly,
    Reversible,
    Toolbox,
    UsageError,
    tool,
)
from toolsdk._data.log import log
from toolsdk._guards.base import Problem, Requirement, ValueGuard
from toolsdk._ledger import items, transaction
from toolsdk._ledger.records import ItemRecord
from toolsdk.guards import Stages
from toolsdk.testing import assert_result


@dataclass(frozen=True)
class AtMost(ValueGuard):
    fact: str

    def problems(self, values, run):
        over = [each for each in values if each.value > run.facts[self.fact]]
        return [Problem(each, "over", f"it is over the {self.fact}.") for each in over]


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


@pytest.mark.parametrize(("rows", "on_loop"), [(3, True), (5000, False)], ids=["small", "large"])
def test_only_a_large_result_is_read_off_the_event_loop(rows, on_loop):
    class Last:
        def __repr__(self):
            threads.add(threading.current_thread())
            return "last"

    @tool(effect=ReadOnly())
    async def search() -> list:
        return [*({"id": n} for n in range(rows)), Last()]

    async def main():
        return (await run.acall("search")).kind

    threads, run = set(), Toolbox([search], ledger=":memory:").run("r")
    assert asyncio.run(main()) == "found"
    assert [thread is threading.current_thread() for thread in threads] == [on_loop]


def test_the_users_hooks_keep_to_the_event_loop_however_large_the_result():
    def look(value):
        threads.append(threading.current_thread())

    @tool(effect=ReadOnly(), classify=look, view=look)
    async def search() -> list:
        return list(range(5000))

    threads, run = [], Toolbox([search], ledger=":memory:").run("r")
    assert_result(asyncio.run(run.acall("search")), Found)
    assert threads == [threading.current_thread()] * 2


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_large_result_is_stored_as_it_was_returned_whatever_happens_while_it_is_read(is_cancelled):
    class Slow:
        def __repr__(self):
            if threading.current_thread() is not threading.main_thread():
                reading.set()
                changed.wait()
            return "slow"

    @tool(effect=Irreversible())
    async def export() -> dict:
        runs.append(1)
        return Found(book)

    async def main():
        task = asyncio.create_task(run.acall("export"))
        while not reading.is_set():
            await asyncio.sleep(0.001)
        book["added later"] = 0
        if is_cancelled:
            task.cancel()
        changed.set()
        await asyncio.wait([task])
        return task.cancelled(), await run.acall("export")

    book, runs = {"first": Slow()} | {f"n{n}": n for n in range(5000)}, []
    reading, changed = threading.Event(), threading.Event()
    run = Toolbox([export], policy=Policy(approve=lambda item: True), ledger=":memory:").run("r")
    was_cancelled, again = asyncio.run(main())
    assert (was_cancelled, again.replayed, len(again.value), runs) == (is_cancelled, True, 5001, [1])


def test_a_secret_that_has_left_the_context_is_still_masked(make_box):
    @tool(effect=ReadOnly())
    def fetch() -> str:
        if "token" not in run.context:
            run.context["token"] = "first-value"
            return Error("unavailable", "first-value has expired")
        run.context["token"] = "second-value"
        return "data"

    run = make_box(fetch).run("r")
    assert_result(run.call("fetch"), Found)
    assert [event.data["message"] for event in run.trace() if event.kind == "attempt"] == ["*** has expired"]


def test_a_stage_that_has_run_out_during_the_approval_holds_the_call_back(make_box, clock):
    stages = Stages({"quote": lambda facts: facts["expires"] > clock.now()})
    pay = tool(lambda: "paid", name="pay", effect=Irreversible(), requires=[stages.finished()])
    run = make_box(pay, approve=lambda item: clock.advance(3600) or True).run("r", facts={"expires": clock.now() + 60})
    assert_result(run.call("pay"), Error, code="precondition_failed")


def test_a_preview_or_a_condition_that_changes_the_facts_does_not_block_the_call(make_box):
    def preview(call):
        run.facts["previews"] = run.facts.get("previews", 0) + 1

    stages = Stages({"any": lambda facts: facts.setdefault("seen", True)})
    pay = tool(lambda: "paid", name="pay", effect=DryRunnable(preview), requires=[stages.finished()])
    run = make_box(pay, approve=lambda item: True).run("r")
    assert_result(run.call("pay"), Found)
    assert run.facts["previews"] == 2


def test_the_first_write_of_a_run_has_one_key_from_its_preview_to_its_resume(make_box):
    box = make_box(tool(lambda: "paid", name="pay", effect=DryRunnable(lambda call: call.key)))
    box.inbox.approve(box.run("r").call("pay").recovery.inbox_id, by="manager")
    assert [result.kind for result in box.run("r").resume()] == ["found"]


def test_loading_a_slots_items_locks_their_run(make_box):
    def load(tx):
        tx.items_in_slots("r", {"slot": 1})
        return list(tx._runs)

    assert make_box()._ledger.transact(load) == ["r"]
