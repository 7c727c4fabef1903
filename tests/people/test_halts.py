import pytest

from tests.people.refunds import ALLOW, CALL, Books, asked, values
from tests.support.till import both_ways, note, only, outcome, reader
from toolsdk import UsageError, tool
from toolsdk.planning import Step, execute


@both_ways
def test_a_halt_stops_writes_everywhere_and_spends_no_approval(make_box, books, way):
    box, elsewhere = make_box(books.tool()), way(make_box())
    box.inbox.approve(item_id := asked(box.run("r")), by="finance")
    elsewhere.halt(by="security", reason="a leaked card")
    results = [box.run("r").call("refund", CALL) for _ in range(12)] + box.run("r").resume()
    assert {result.message for result in results} == {
        "security has halted all writes for now. The reason: a leaked card"
    }
    assert (box.resume(), box.inbox.pending(), box.run("r").stopped, books.amounts) == ([], [], False, [])
    assert box.inbox.get(item_id).status == "approved"
    elsewhere.release(by="security")
    assert values(box.resume()) == ["refunded 900"]


def test_reads_replays_and_undos_go_on_and_a_tool_that_may_write_does_not(make_box, books):
    search, _ = reader(lambda query: ["row"])
    box = make_box(books.tool(key="order"), search, note, tool(lambda: "ran", name="shell"), rules=[ALLOW])
    run = box.run("r")
    run.call("refund", CALL), run.call("note")
    box.halt(by="security")
    calls = [("search", {}), ("refund", CALL), ("note", {"text": "more"}), ("shell", {})]
    assert [outcome(run.call(*call)) for call in calls] == ["found", "replayed", "stopped", "stopped"]
    assert only(run.rollback().undone).tool == "note"


def test_each_halt_is_released_by_itself(make_box, books):
    box = make_box(books.tool(), note, rules=[ALLOW])
    for _ in range(2):
        box.halt(by="security", tool="refund")
    assert [outcome(box.run("r").call(*call)) for call in [("refund", CALL), ("note",)]] == ["stopped", "found"]
    box.halt(by="security")
    box.release(by="security")
    assert box.run("r").call("refund", CALL).code == "stopped"
    box.release(by="security", tool="refund")
    assert box.run("r").call("refund", CALL).value == "refunded 900"


def test_a_halt_that_comes_while_a_person_decides_holds(make_box, books):
    box = make_box(books.tool(), approve=lambda item: box.halt(by="security") or True)
    assert (box.run("r").call("refund", CALL).code, books.amounts) == ("stopped", [])


def test_nothing_is_sent_again_during_a_halt(make_box):
    books = Books("dropped")
    box = make_box(books.tool(idempotent=True), rules=[ALLOW], wait=lambda state: box.halt(by="security") or 0)
    results = [box.run("r").call("refund", CALL), box.run("r").call("refund", CALL), *box.resume()]
    assert (set(values(results)), books.amounts) == ({"outcome_unknown"}, [])
    box.release(by="security")
    assert values(box.resume()) == ["refunded 900"]


def test_a_plan_waits_for_the_release(make_box):
    class Planner:
        def plan(self, situation):
            return [Step("note")]

        revise = plan

    box = make_box(note)
    box.halt(by="security")
    assert (execute(box.run("r"), Planner(), "take a note").status, box.inbox.pending()) == ("waiting", [])
    box.release(by="security")
    assert execute(box.run("r"), Planner(), "take a note").status == "done"


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"tool": "refnud"}, "Did you mean 'refund'"), ({"tool": "search"}, "only reads"), ({"tool": ""}, "`tool`")],
)
def test_a_halt_that_would_stop_nothing_is_refused(make_box, books, options, problem):
    with pytest.raises(UsageError, match=problem):
        make_box(books.tool(), reader(list)[0]).halt(by="security", **options)
