import asyncio
import json
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import SecretStr

from toolsdk import (
    Empty,
    Error,
    Irreversible,
    ReadOnly,
    Reversible,
    Scored,
    Toolbox,
    UsageError,
    current_call,
    tool,
)
from toolsdk._planning.journal import Journal
from toolsdk.guards import Injected
from toolsdk.planning import Step, aexecute, execute, ref


@dataclass
class Offer:
    id: str
    price: Decimal


class Crash(BaseException):
    pass


class Shop:
    """Its `log` is what really happened."""

    def __init__(self):
        self.log, self.faults = [], []

    def tools(self):
        @tool(effect=ReadOnly(), empty="none", view=["id"])
        def search(item: str) -> list[Offer]:
            self.log.append(f"search {item}")
            return self.faults.pop() if self.faults else [Offer("A", Decimal("9.50"))] * (item != "unicorn")

        @tool(effect=Reversible(undo=lambda call, _: self.log.append(f"release {call.args['offer']}")))
        def hold(offer: str):
            self.log.append(f"hold {offer}")
            return {"hold": f"H-{offer}"}

        @tool(effect=Irreversible())
        def pay(amount: Decimal):
            self.log.append(f"pay {amount!r}")
            return self.faults.pop() if self.faults else "receipt"

        @tool(effect=ReadOnly())
        def fail(code: str):
            return Error(code, "No.")

        return search, hold, pay, fail


class Script:
    """Gives its plans and revisions in turn. Then it repeats the last plan, and revises nothing."""

    def __init__(self, *plans, revisions=()):
        self.plans, self.revisions, self.asked, self.told = list(plans), list(revisions), [], None

    def plan(self, situation):
        self.asked.append("plan")
        self.told = situation
        return self.plans.pop(0) if len(self.plans) > 1 else self.plans[0]

    def revise(self, situation):
        self.asked.append("revise")
        self.told = situation
        return self.revisions.pop(0) if self.revisions else None


SEARCH = Step("search", {"item": "tea"})
HOLD = Step("hold", {"offer": ref("search", 0, "id")})
PAY = Step("pay", {"amount": ref("search", 0, "price")})
DENIED, REJECTED = Step("fail", {"code": "denied"}), Step("fail", {"code": "rejected"})
BOUGHT = ["search tea", "hold A", "pay Decimal('9.50')"]


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def box(make_box, shop):
    return make_box(*shop.tools())


@pytest.fixture(params=["sync", "async"])
def go(request):
    """Each use opens the run anew, so nothing is carried over but the ledger."""

    def go(box, planner, goal="buy", context=None, **options):
        run = box.run("r", context=context)
        if request.param == "sync":
            return execute(run, planner, goal, **options)
        return asyncio.run(aexecute(run, planner, goal, **options))

    return go


def test_it_waits_for_approval_goes_on_with_typed_values_and_stays_done(go, box, shop):
    planner = Script([SEARCH, HOLD, PAY])
    for _ in range(5):  # Looking again uses no steps and opens no further item.
        waiting = go(box, planner, max_steps=3)
        assert (waiting.status, [item.tool for item in waiting.inbox]) == ("waiting", ["pay"])
    box.inbox.approve(waiting.inbox[0].id, by="manager")
    for _ in range(2):
        done = go(box, planner, max_steps=3)
        assert (done.status, done.results["pay"].value) == ("done", "receipt")
    assert (shop.log, planner.asked) == (BOUGHT, ["plan"])
    assert json.loads(done.results["search"].render())["value"] == [{"id": "A"}]


def test_an_approval_that_the_application_resumed_is_not_run_again(go, box, shop):
    box.inbox.approve(go(box, Script([SEARCH, HOLD, PAY])).inbox[0].id, by="manager")
    box.run("r").resume()
    box.run("r").progress()
    assert (go(box, Script([])).status, shop.log) == ("done", BOUGHT)


def test_a_passing_fault_is_retried_without_the_planner(go, box, shop):
    shop.faults, planner = [Error("unavailable", "Down.")] * 2, Script([SEARCH])
    assert (go(box, planner).status, shop.log, planner.asked) == ("done", ["search tea"] * 3, ["plan"])


def test_a_revised_step_may_use_another_tool_and_keeps_the_name(go, box, shop):
    planner = Script([Step("serch", {"item": "tea"}, name="search"), HOLD], revisions=[Step("search", '{"item":"x"}')])
    assert (go(box, planner).status, shop.log) == ("done", ["search x", "hold A"])
    assert planner.told.tried[-1].result.code == "unknown_tool"


def test_the_whole_ladder_and_an_answer_that_starts_it_afresh(go, box):
    wrong = [Step("search", {"wrong": n}) for n in range(4)]
    planner = Script([wrong[0]], [wrong[3]], revisions=[wrong[1], wrong[2], SEARCH])
    (question,) = go(box, planner).inbox
    assert planner.asked == ["plan", "revise", "revise", "plan"]
    box.inbox.answer(question.id, "It is called item.", by="user")
    assert (go(box, planner).status, planner.told.answers) == ("done", ["It is called item."])


@pytest.mark.parametrize("undo", [False, True])
def test_a_new_plan_hears_what_stands_and_only_the_old_plans_writes_are_undone(go, box, shop, undo):
    box.run("r").call("hold", {"offer": "earlier"})
    planner = Script([SEARCH, HOLD, DENIED, PAY], [Step("hold", {"offer": "B"})])
    assert go(box, planner, undo_abandoned=undo).status == "done"
    assert shop.log == ["hold earlier", "search tea", "hold A", *["release A"] * undo, "hold B"]
    assert [effect.args["offer"] for effect in planner.told.effects] == ["earlier", *["A"] * (not undo)]
    assert [attempt.undone for attempt in planner.told.tried] == [False, undo, False]


def test_a_keyed_write_that_a_plan_only_replayed_is_not_its_own_to_undo(go, make_box, shop):
    undone = []
    keep = tool(lambda id: id, name="keep", effect=Reversible(undo=lambda call, id: undone.append(id), key="id"))
    box = make_box(keep, *shop.tools())
    box.run("r").call("keep", {"id": 1})
    go(box, Script([Step("keep", {"id": 1}), Step("keep", {"id": 2}), DENIED], []), undo_abandoned=True)
    assert undone == [2]


def test_an_undone_value_is_not_passed_on(go, box, shop):
    planner = Script([SEARCH, HOLD, DENIED], [Step("search", {"item": ref("hold", "hold")})])
    go(box, planner, undo_abandoned=True)
    assert "was undone" in planner.told.tried[-1].result.message
    assert shop.log == ["search tea", "hold A", "release A"]


def test_a_denial_leads_to_a_new_plan_and_no_plan_is_a_lasting_failure(go, box, shop):
    planner = Script([SEARCH, PAY], [], [SEARCH])
    box.inbox.deny(go(box, planner).inbox[0].id, by="manager", reason="Too dear.")
    for _ in range(2):
        outcome = go(box, planner)
        assert outcome.status == "failed" and "Too dear." in outcome.reason
    assert shop.log == ["search tea"]


def test_writes_between_failures_do_not_keep_it_from_asking(go, box, shop):
    outcome = go(box, Script([Step("hold", {"offer": "A"}), DENIED]))
    assert (outcome.status, [item.kind for item in outcome.inbox]) == ("waiting", ["question"])
    assert go(box, Script([])).inbox == outcome.inbox
    assert shop.log == ["hold A"] * 2


@pytest.mark.parametrize("step", [DENIED, REJECTED, HOLD, Step("nothing"), Step("search", "{")], ids=repr)
def test_it_is_bounded_even_if_a_person_always_says_go_on(go, make_box, shop, step):
    box = make_box(*shop.tools(), ask=lambda item: "Go on.")
    planner = Script([step], revisions=[step] * 100)
    outcome = go(box, planner, max_steps=12)
    assert (outcome.status, len(planner.told.tried)) == ("failed", 11)
    assert "Go on." in planner.told.answers


def test_a_tie_goes_to_a_person_and_back_to_the_planner(go, make_box):
    @tool(effect=ReadOnly(), confidence=Scored("score", at_least=0.5, margin=0.1))
    def place(name: str):
        return [{"name": each, "score": 0.9} for each in ("Portland ME", "Portland OR") if name in each]

    box, planner = make_box(place), Script([Step("place", {"name": "Port"})], revisions=[Step("place", {"name": "ME"})])
    box.inbox.answer(go(box, planner).inbox[0].id, "Maine", by="user")
    assert go(box, planner).results["place"].value[0]["name"] == "Portland ME"
    assert planner.told.answers == ["Maine"]


def test_a_conclusive_empty_ends_only_a_plan_that_needs_its_value(go, box, shop):
    nothing, first = Step("search", {"item": "unicorn"}), Step("hold", {"offer": "Z"})
    assert go(box, Script([nothing, first, HOLD], []), "one").status == "failed"
    assert shop.log == ["search unicorn"]
    outcome = go(box, Script([nothing, first]), "two")
    assert outcome.status == "done" and isinstance(outcome.results["search"], Empty)


def test_a_write_that_did_nothing_is_not_taken_for_done(go, make_box, shop):
    shop.faults = [Empty("There is no such bill.")]
    outcome = go(make_box(*shop.tools(), approve=lambda item: True), Script([Step("pay", {"amount": 1})], []))
    assert outcome.status == "failed" and "no such bill" in outcome.reason


def test_a_rate_limit_is_waited_out_with_the_same_step(go, box, shop):
    shop.faults, planner = [Error("rate_limited", "Slow down.", retry_after=600)], Script([SEARCH])
    outcome = go(box, planner)
    assert (outcome.status, outcome.retry_after) == ("waiting", 600)
    assert (go(box, planner).status, planner.asked) == ("done", ["plan"])


def test_an_unknown_outcome_waits_until_it_is_resolved(go, make_box, shop):
    box, planner = make_box(*shop.tools(), approve=lambda item: True), Script([Step("pay", {"amount": 1})])
    shop.faults = [Error("timeout", "No reply.")]
    assert go(box, planner).status == "waiting"
    box.inbox.resolve(go(box, planner).inbox[0].id, happened=True, value="found it", by="finance")
    assert (go(box, planner).results["pay"].value, len(shop.log)) == ("found it", 1)


def test_it_is_not_done_while_another_call_waits(go, box):
    item = box.run("r").call("pay", {"amount": 1}).recovery.inbox_id
    assert go(box, Script([SEARCH])).status == "waiting"
    box.inbox.deny(item, by="manager")
    assert go(box, Script([])).status == "done"


def test_an_open_checklist_asks_for_more_steps_and_undoes_nothing(go, make_box, shop):
    box = make_box(tool(lambda: current_call().run.done("wrap") or "ok", name="wrap"), *shop.tools())
    box.run("r").plan(["wrap"])
    planner = Script([SEARCH, HOLD], [Step("wrap")])
    assert go(box, planner, undo_abandoned=True).status == "done"
    assert (planner.told.remaining, shop.log) == (["wrap"], BOUGHT[:2])
    box.run("r").plan(["wrap", "send"])
    assert go(box, planner).status == "waiting"


def test_a_goal_that_was_rolled_back_is_not_done(go, box, shop):
    go(box, Script([SEARCH, HOLD, PAY]))
    box.run("r").rollback()
    assert (go(box, Script([])).status, box.inbox.pending()) == ("failed", [])


@pytest.mark.parametrize("saves", range(1, 11))
def test_no_write_repeats_whichever_save_a_crash_prevents(make_box, shop, monkeypatch, saves):
    class Stateless(Script):
        def plan(self, situation):
            return [HOLD, PAY] if situation.tried else [SEARCH, HOLD, DENIED]

    def save(journal, real=Journal.save, left=iter(range(saves - 1))):  # noqa: B008
        if next(left, None) is None:
            raise Crash
        return real(journal)

    box = make_box(*shop.tools(), approve=lambda item: True)
    with monkeypatch.context() as patch, pytest.raises(Crash) if saves < 10 else monkeypatch.context():
        patch.setattr(Journal, "save", save)
        execute(box.run("r"), Stateless(), "buy", undo_abandoned=True)
    box.run("r").progress()
    assert execute(box.run("r"), Stateless(), "buy", undo_abandoned=True).status == "done"
    assert [line for line in shop.log if line != "search tea"] == ["hold A", "release A", *BOUGHT[1:]]


def test_an_undeclared_tool_that_was_cut_short_is_not_run_again_unasked(go, make_box):
    sent = []

    def send():
        sent.append(1)
        raise Crash

    box, planner = make_box(tool(send)), Script([Step("send")])
    with pytest.raises(Crash):
        go(box, planner)
    assert ([item.kind for item in go(box, planner).inbox], sent) == (["question"], [1])


def test_the_slower_of_two_drivers_steps_aside(box, shop):
    class Slow(Script):
        def plan(self, situation):
            assert execute(box.run("r"), Script([SEARCH, HOLD]), "buy").status == "done"
            return [Step("hold", {"offer": "B"})]

    assert (execute(box.run("r"), Slow(), "buy").status, shop.log) == ("waiting", BOUGHT[:2])


def test_a_new_process_finishes_the_plan(box, shop, ledger):
    box.inbox.approve(execute(box.run("r"), Script([SEARCH, HOLD, PAY]), "buy").inbox[0].id, by="manager")
    program = (
        "import sys; from tests.planning.test_planning import *; from toolsdk.testing import FakeClock; shop = Shop();"
        "box = Toolbox(shop.tools(), ledger=sys.argv[1], clock=FakeClock());"
        "print(execute(box.run('r'), Script([]), 'buy').status, shop.log); box.close()"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, ledger], cwd=Path(__file__).parents[2], text=True)
    assert printed == f"done {BOUGHT[2:]}\n"


def test_a_process_that_dies_inside_a_write_leaves_it_to_a_person(make_box, shop, ledger, clock):
    program = (
        "import os, sys; from tests.planning.test_planning import *; from toolsdk.testing import FakeClock;"
        "hold = tool(lambda offer: os._exit(9), name='hold', effect=Reversible(undo=print));"
        "box = Toolbox([Shop().tools()[0], hold], ledger=sys.argv[1], clock=FakeClock());"
        "execute(box.run('r'), Script([SEARCH, HOLD]), 'buy')"
    )
    assert subprocess.call([sys.executable, "-c", program, ledger], cwd=Path(__file__).parents[2]) == 9
    box = make_box(*shop.tools())
    assert execute(box.run("r"), Script([]), "buy").status == "waiting"
    clock.sleep(3600)
    (item,) = execute(box.run("r"), Script([]), "buy").inbox
    box.inbox.resolve(item.id, happened=True, by="support")
    assert (execute(box.run("r"), Script([]), "buy").status, shop.log) == ("done", [])


def test_a_plan_that_goes_round_in_circles_is_dropped_and_then_put_to_a_person(go, box, shop):
    planner = Script([SEARCH] * 10)
    outcome = go(box, planner)
    assert (outcome.status, planner.asked, len(shop.log)) == ("waiting", ["plan", "plan"], 4)


def test_a_plan_that_gets_the_same_answer_about_many_things_is_carried_out(make_box):
    run = make_box(tool(lambda sku: True, name="in_stock", effect=ReadOnly())).run("r")
    planner = Script([Step("in_stock", {"sku": f"S{n}"}) for n in range(12)])
    assert (execute(run, planner, "check the stock").status, planner.asked) == ("done", ["plan"])


def test_an_async_planner_runs_and_its_exception_loses_nothing(go, box, shop):
    class Flaky(Script):
        async def revise(self, situation):
            return self.revisions.pop()

    with pytest.raises(IndexError):
        go(box, Flaky([SEARCH, HOLD, REJECTED]))
    assert go(box, Flaky(revisions=[Step("search", {"item": "jam"})])).status == "done"
    assert shop.log == [*BOUGHT[:2], "search jam"]


@pytest.mark.parametrize(
    "target",
    [ref("serch"), ref("search", 5), ref("search", "id"), ref("search", 0, "__class__"), ref("search", 0, ["id"])],
    ids=str,
)
def test_a_bad_reference_goes_back_to_the_planner(box, shop, target):
    planner = Script([SEARCH, Step("hold", {"offer": target})], revisions=[HOLD])
    assert (execute(box.run("r"), planner, "buy").status, shop.log) == ("done", BOUGHT[:2])
    assert planner.told.tried[-1].result.code == "invalid_arguments"


def test_references_work_at_any_depth_in_json_text_and_leave_a_schema_alone(make_box):
    box = make_box(tool(lambda data: data, name="echo", effect=ReadOnly()))
    second = json.dumps({"data": [{"n": ref("first", "a", -1)}, {"$ref": "#/a"}]})
    plan = [Step("echo", {"data": '{"a": [1, 2]}'}, name="first"), Step("echo", second)]
    assert execute(box.run("r"), Script(plan), "x").results["echo"].value == [{"n": 2}, {"$ref": "#/a"}]


@pytest.mark.parametrize("value", [SecretStr("hunter22"), "hunter22", object()], ids=["secret", "echoed", "object"])
def test_what_cannot_be_stored_is_passed_in_one_process_and_refused_in_the_next(tmp_path, value):
    got = []

    @tool(effect=ReadOnly())
    def login(password: Annotated[str, Injected("password")]):
        return {"session": value}

    use = tool(lambda session: got.append(session) or "ok", name="use", effect=ReadOnly())
    box = Toolbox([login, use, *Shop().tools()], ledger=tmp_path / "ledger.db")
    used = Step("use", {"session": ref("login", "session")})
    planner = Script([Step("login"), used, Step("pay", {"amount": 1}), used], [])
    run = box.run("r", context={"password": "hunter22"})
    box.inbox.approve(execute(run, planner, "x").inbox[0].id, by="manager")
    assert "was not stored" in execute(run, planner, "x").reason
    box.close()
    assert got == [value]
    assert all(b"hunter22" not in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("planner", "options", "fix"),
    [
        (object(), {}, "planner.plan"),
        (Script([("search", {})]), {}, "list of Step"),
        (Script([REJECTED], revisions=["again"]), {}, "Step or None"),
        (Script([Step("search", {"item": SecretStr("hunter22")})]), {}, "Injected"),
        (Script([Step("login", {"word": "hunter22"})]), {}, "Injected"),
        (Script([Step("search", {"item": object()})]), {}, "Injected"),
        (Script([]), {"max_steps": 0}, "max_steps"),
        (Script([]), {"goal": " "}, "blank"),
    ],
)
def test_misuse_names_the_fix(shop, planner, options, fix):
    def login(word: SecretStr): ...

    box = Toolbox([tool(login), *shop.tools()], ledger=":memory:")
    with pytest.raises(UsageError, match=fix):
        execute(box.run("r"), planner, **{"goal": "buy"} | options)


def test_an_outcome_cannot_pass_for_success(box):
    with pytest.raises(TypeError, match="status"):
        bool(execute(box.run("r"), Script([]), "buy"))


def test_a_scan_with_conclusive_empties_runs_to_its_end(make_box):
    box = make_box(tool(lambda day: [], name="rooms", effect=ReadOnly(), empty="none"))
    planner = Script([Step("rooms", {"day": day}, name=str(day)) for day in range(30)])
    outcome = execute(box.run("r"), planner, "scan")
    assert (outcome.status, len(outcome.results), planner.asked) == ("done", 30, ["plan"])
