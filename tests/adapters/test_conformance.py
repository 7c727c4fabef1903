"""What must hold in every framework's real loop. Only the model is scripted."""

import asyncio
import json
import math
import re
import threading
from typing import Annotated

import pytest

from tests.adapters.harness import NO, YES, Answer, CutOff, Person, ToolCall, advised_tier, call, drivers, in_loop
from toolsdk import (
    Decision,
    Error,
    Irreversible,
    LowConfidence,
    Policy,
    ReadOnly,
    Reversible,
    Rule,
    Toolbox,
    UsageError,
    current_call,
    tool,
)
from toolsdk.guards import From, Injected, Pinned

PATIENCE = 30  # Seconds before a test that would hang fails.
ALLOW_SEND = Rule("routine", when=lambda call: True, then="allow", tools=["send"])


def gists(reads):
    return [read.gist for read in reads]


def pay(order="o1"):
    return call("pay", order=order)


def allow(item):
    return True


@tool(effect=ReadOnly())
def broken() -> str:
    raise RuntimeError('it said "no"')


@tool(effect=ReadOnly())
def guess() -> str:
    return LowConfidence("o1", 0.3, "a weak match")


def odd_tool(effect):
    """Its schema is one that MCP allows and providers refuse."""
    properties = {name: {"type": "string"} for name in ("$top", "top", "@top")} | {"most": {"default": math.inf}}
    schema = {"properties": properties, "anyOf": [{"required": ["$top"]}, {"required": ["top"]}]}
    return tool(lambda **given: given, name="odd", parameters=schema, effect=effect)


@drivers()
@in_loop
async def test_the_model_reads_exactly_the_rendering(driver, shop):
    box = shop.box(broken, guess)
    calls = [call("search", query="coffee"), call("search", query="tea"), call("broken"), call("guess")]
    calls += [call("search", qeury="tea"), call("search", query="coffee", limit="many"), call("hold", order="o1")]
    async with driver(box) as agent:
        reads = await agent.turn(*calls)
    twin = box.run("twin")
    results = [twin.call(each.name, each.arguments) for each in calls]
    assert [read.text for read in reads] == [result.render() for result in results]
    assert {read.data["kind"] for read in reads} == {"found", "empty", "error", "low_confidence"}
    assert [read.is_error for read in reads] == ["flag" in driver.can and isinstance(each, Error) for each in results]


@drivers()
@in_loop
async def test_errors_in_a_row_climb_the_ladder_and_never_end_the_loop(driver, shop):
    async with driver(shop.box()) as agent:
        reads = await agent.turn(*(call("search", query=[n]) for n in range(4)), call("search", query="coffee"))
    tiers = [advised_tier(read.data) for read in reads[:4]]
    assert (tiers, reads[4].gist) == (["retry_step", "retry_step", "replan", "ask_human"], "found")


@drivers()
@in_loop
async def test_arguments_arrive_under_any_name(driver, shop):
    @tool(effect=ReadOnly())
    def echo(config: dict[str, int], run_manager: str, runtime: int, ctx: str, name: str, arguments: str) -> list:
        return [config, run_manager, runtime, ctx, name, arguments]

    given = {"config": {"a": 1}, "run_manager": "m", "runtime": 90, "ctx": "c", "name": "n", "arguments": "a"}
    async with driver(shop.box(echo)) as agent:
        [read] = await agent.turn(call("echo", **given))
    assert read.data["value"] == list(given.values())


@drivers("schema")
@in_loop
async def test_the_model_is_shown_a_schema_that_providers_accept_and_its_names_are_read_back(driver, shop):
    box = shop.box(odd_tool(ReadOnly()))
    async with driver(box) as agent:
        await agent.turn()
        shown = agent.shown["odd"]
        assert not {"anyOf", "oneOf", "allOf"} & shown.keys() and "Infinity" not in json.dumps(shown)
        assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in shown["properties"])
        reads = await agent.turn(ToolCall("odd", dict(zip(shown["properties"], "abc", strict=False))), call("odd"))
    assert (reads[0].data["value"], reads[1].gist) == ({"$top": "a", "top": "b", "@top": "c"}, "invalid_arguments")


@drivers("schema", "edit")
@in_loop
async def test_an_argument_with_a_stand_in_is_approved_and_edited_under_its_real_name(driver, shop):
    person = Person(Answer(True, arguments={"$top": "b"}), YES)
    async with driver(shop.box(odd_tool(Irreversible()))) as agent:
        await agent.turn()
        [read] = await agent.turn(ToolCall("odd", {next(iter(agent.shown["odd"]["properties"])): "a"}), person=person)
    assert (read.data["value"], ["$top" in shown for shown in person.shown]) == ({"$top": "b"}, [True, True])


@drivers()
@in_loop
async def test_a_payment_that_times_out_after_charging_charges_once(driver, shop):
    shop.times_out = True
    async with driver(shop.box(approve=allow)) as agent:
        reads = await agent.turn(pay(), pay()) + await agent.turn(pay())
    assert (gists(reads), shop.charges) == (["outcome_unknown"] * 3, ["o1"])


@drivers()
@in_loop
async def test_a_payment_issued_again_replays(driver, shop):
    async with driver(shop.box(approve=allow)) as agent:
        reads = await agent.turn(pay(), pay())
    assert ([read.data.get("replayed") for read in reads], shop.charges) == ([None, True], ["o1"])


@drivers()
@in_loop
async def test_a_guard_knows_what_the_conversation_has_seen(driver, shop):
    @tool(effect=ReadOnly())
    def details(offer: Annotated[str, From("search", "id")]) -> str:
        return "fine"

    async with driver(shop.box(details)) as agent:
        reads = await agent.turn(call("details", offer="o1"), call("search", query="coffee"))
        reads += await agent.turn(call("details", offer="o1"))
    assert gists(reads) == ["invalid_arguments", "found", "found"]


@drivers()
@in_loop
async def test_an_approval_given_through_the_inbox_works(driver, shop):
    box = shop.box(approve=lambda item: None) if "pause" in driver.can else shop.box()
    async with driver(box) as agent:
        reads = await agent.turn(pay())
        [item] = box.inbox.pending()
        box.inbox.approve(item.id, by="finance")
        reads += await agent.turn(pay())
    assert (gists(reads), shop.charges) == (["approval_required", "found"], ["o1"])


@drivers("cut_off")
@in_loop
async def test_a_call_that_was_cut_off_is_answered_and_runs_only_when_it_is_made_again(driver, shop):
    async with driver(shop.box(approve=allow)) as agent:
        reads = await agent.turn(CutOff([pay("o1")]), pay("o12"))
    assert (gists(reads), shop.charges) == (["invalid_arguments", "found"], ["o12"])
    assert "did not run" in reads[0].data["message"]


@drivers("cut_off", "pause")
@in_loop
async def test_no_yes_runs_a_call_that_was_cut_off(driver, shop):
    box, person = shop.box(), Person(YES)
    async with driver(box) as agent:
        reads = await agent.turn(CutOff([pay()]), person=person)
    assert (gists(reads), shop.charges) == (["invalid_arguments"], [])
    assert len(person.shown) == len(box.inbox.pending()) == driver.asks_before_it_sees_the_call


@drivers()
@in_loop
async def test_a_look_up_that_finds_nothing_says_so(driver, shop):
    nothing = [tool(lambda each=each: each, name=f"n{n}", effect=ReadOnly()) for n, each in enumerate(([], None, ""))]
    async with driver(shop.box(*nothing)) as agent:
        reads = await agent.turn(call("search", query="tea"), call("n0"), call("n1"), call("n2"))
    assert [(read.gist, read.is_error) for read in reads] == [("empty", False)] * 4
    assert [read.data["conclusive"] for read in reads] == [True, False, False, False]


@drivers()
@in_loop
async def test_a_returned_failure_is_an_error_and_its_write_does_not_run_again(driver, shop):
    def refund(order: str) -> dict:
        shop.charges.append(order)
        return {"success": False, "error": "the bank did not answer"}

    status = tool(lambda: {"error": "the database is down"}, name="status", effect=ReadOnly())
    async with driver(shop.box(status, tool(refund, effect=Irreversible()), approve=allow)) as agent:
        reads = await agent.turn(call("status"), call("refund", order="o1"), call("refund", order="o1"))
    assert [(read.data["kind"], read.is_error) for read in reads] == [("error", "flag" in driver.can)] * 3
    assert (gists(reads[1:]), shop.charges) == (["outcome_unknown"] * 2, ["o1"])


@drivers(without=["pause"])
@in_loop
async def test_with_no_pause_an_approval_covers_one_call_at_the_price_that_was_shown(driver, shop):
    box = shop.box()
    async with driver(box) as agent:
        reads = await agent.turn(pay())
        box.inbox.approve(box.inbox.pending()[0].id, by="finance")
        shop.price = 4217
        reads += await agent.turn(pay())
        [item] = box.inbox.pending()
        assert (item.preview, shop.charges) == ({"price": 4217}, [])
        box.inbox.approve(item.id, by="finance")
        reads += await agent.turn(pay(), pay())
        with pytest.raises(UsageError):
            box.inbox.approve(item.id, by="finance")
    assert (gists(reads), shop.charges) == (["approval_required"] * 2 + ["found"] * 2, ["o1"])


# The framework's own pause


@drivers("pause")
@in_loop
async def test_the_pause_shows_the_preview_and_a_yes_runs_the_call(driver, shop):
    box, shop.price = shop.box(), 4217
    person = Person(lambda: None if shop.charges else YES)
    async with driver(box) as agent:
        [read] = await agent.turn(pay(), person=person)
    assert (read.data, shop.charges) == ({"kind": "found", "value": {"paid": "o1"}}, ["o1"])
    assert len(person.shown) == 1 and ": 4217" in person.shown[0] and "o1" in person.shown[0]
    assert (shop.count("approval", status="approved"), box.inbox.pending()) == (1, [])


@drivers("pause")
@in_loop
async def test_with_no_answer_nothing_runs(driver, shop):
    box = shop.box()
    async with driver(box) as agent:
        await agent.turn(pay(), person=Person())
    assert (shop.charges, [item.preview for item in box.inbox.pending()]) == ([], [{"price": 100}])


@drivers("pause")
@in_loop
async def test_an_approved_payment_that_times_out_charges_once(driver, shop):
    shop.times_out, person = True, Person(YES, YES)
    async with driver(shop.box()) as agent:
        reads = await agent.turn(pay(), pay(), person=person)
    assert (gists(reads), shop.charges, len(person.shown)) == (["outcome_unknown"] * 2, ["o1"], 1)


@drivers("nameless")
@in_loop
async def test_a_yes_that_names_nobody_does_not_approve_a_repeat(driver, shop):
    box, shop.times_out = shop.box(), True
    async with driver(box) as agent:
        reads = await agent.turn(pay("o1"), pay("order o1"), person=Person(*[YES] * 9))
        assert (gists(reads), shop.charges) == (["outcome_unknown", "approval_required"], ["o1"])
        shop.times_out, [repeat] = False, [item for item in box.inbox.pending() if item.repeat]
        box.inbox.approve(repeat.id, by="finance")
        assert gists(await agent.turn(pay("order o1"))) == ["found"]


@drivers("pause")
@in_loop
async def test_a_rejection_is_recorded_and_stands(driver, shop):
    box, person = shop.box(), Person(Answer(False, "too dear"), YES)
    async with driver(box) as agent:
        reads = await agent.turn(pay(), pay(), person=person)
    assert (gists(reads), shop.charges, len(person.shown)) == (["denied"] * 2, [], 1)
    assert shop.count("approval", status="denied") == 1
    assert "approval" not in [item.kind for item in box.inbox.pending()]
    assert all("too dear" in read.data["message"] for read in reads) == ("reason" in driver.can)


@drivers("pause", "progress")
@in_loop
async def test_after_a_rejection_the_user_can_change_their_mind(driver, shop):
    async with driver(shop.box()) as agent:
        reads = await agent.turn(pay(), person=Person(NO)) + await agent.turn(pay(), person=Person(YES))
    assert (gists(reads), shop.charges) == (["denied", "found"], ["o1"])


@drivers("pause")
@pytest.mark.parametrize(("second", "gist", "charges"), [(YES, "found", ["o1"]), (NO, "denied", [])])
@in_loop
async def test_a_changed_price_asks_again(driver, shop, second, gist, charges):
    person = Person(lambda: setattr(shop, "price", 4217) or YES, lambda: None if shop.charges else second)
    async with driver(shop.box()) as agent:
        reads = await agent.turn(pay(), person=person)
    assert (gists(reads), shop.charges) == ([gist], charges)
    assert [": 4217" in shown for shown in person.shown] == [False, True]


@drivers("pause")
@in_loop
async def test_a_price_that_keeps_changing_does_not_ask_for_ever(driver, shop):
    person = Person(*[lambda: setattr(shop, "price", shop.price + 1) or YES] * 5)
    async with driver(shop.box()) as agent:
        reads = await agent.turn(pay(), person=person)
    assert (gists(reads), shop.charges, len(person.shown)) == (["precondition_failed"], [], 2)


@drivers("edit")
@in_loop
async def test_edited_arguments_ask_again(driver, shop):
    box, person = shop.box(), Person(Answer(True, arguments={"order": "o2"}), lambda: None if shop.charges else YES)
    async with driver(box) as agent:
        reads = await agent.turn(pay(), person=person)
    assert (gists(reads), ["o2" in shown for shown in person.shown]) == (["found"], [False, True])
    box.run(shop.events[0].run_id).resume()  # The first arguments were never approved.
    assert shop.charges == ["o2"]


@drivers("resubmit")
@in_loop
async def test_the_same_approval_submitted_twice_runs_once(driver, shop):
    person = Person(YES, YES)
    async with driver(shop.box()) as agent:
        await agent.turn(pay(), person=person)
        [read] = await agent.resubmit(shop.box(), person)
    assert (read.data["replayed"], shop.charges, len(person.shown)) == (True, ["o1"], 1)


@drivers("resubmit")
@in_loop
async def test_an_old_approval_does_not_cover_a_new_price(driver, shop):
    box = shop.box()
    async with driver(box) as agent:
        await agent.turn(pay(), person=Person(lambda: setattr(shop, "price", 4217) or YES))
        await agent.resubmit(shop.box())
    assert (shop.charges, [item.preview for item in box.inbox.pending()]) == ([], [{"price": 4217}])


@drivers("resubmit", "progress")
@in_loop
async def test_an_old_approval_does_not_cover_a_repeat_under_the_same_call_id(driver, shop):
    box, same = shop.box(), pay()
    async with driver(box) as agent:
        await agent.turn(same, person=Person(YES))
        await agent.turn(same)
        await agent.resubmit(shop.box())
    assert (shop.charges, [item.repeat for item in box.inbox.pending()]) == (["o1"], [True])


@drivers("pause")
@pytest.mark.parametrize(("verb", "gist", "charges"), [("approve", "found", ["o1"]), ("deny", "denied", [])])
@in_loop
async def test_the_inbox_may_answer_first_during_a_pause(driver, shop, verb, gist, charges):
    box = shop.box()
    person = Person(lambda: getattr(box.inbox, verb)(box.inbox.pending()[0].id, by="finance") or YES)
    async with driver(box) as agent:
        reads = await agent.turn(pay(), person=person)
    assert (gists(reads), shop.charges, shop.count("approval", by="finance") > 0) == ([gist], charges, True)


@drivers("pause")
@pytest.mark.parametrize(
    ("policy", "asked_about"),
    [
        ({"overrides": {"pay": Policy(approve=lambda item: None)}}, "mail"),
        ({"approve": lambda item: None, "overrides": {"pay": Policy(approve=None)}}, "pay"),
        ({"approve": lambda item: None, "overrides": {"pay": Policy(max_chars=900)}}, None),
    ],
)
@in_loop
async def test_the_framework_asks_only_for_tools_with_no_hook(driver, shop, policy, asked_about):
    person = Person(YES, YES)
    async with driver(shop.box(**policy)) as agent:
        reads = await agent.turn(pay(), person=person) + await agent.turn(call("mail", to="finance"), person=person)
    assert gists(reads) == ["found" if name == asked_about else "approval_required" for name in ("pay", "mail")]
    assert len(person.shown) == (asked_about is not None)


@drivers("pause", "parallel")
@in_loop
async def test_each_answer_goes_to_its_own_call_and_siblings_run_once(driver, shop):
    notes, shown = [], []

    @tool
    def note(text: str) -> str:
        notes.append(text)
        return "noted"

    def person(question):
        shown.append(question)
        return NO if '"o2"' in question or "'o2'" in question else YES

    step = [call("hold", order="o9"), call("note", text="a"), pay("o1"), pay("o2"), pay("o3")]
    async with driver(shop.box(note)) as agent:
        reads = await agent.turn(step, person=person)
    assert sorted(gists(reads)) == ["denied"] + ["found"] * 4
    assert (sorted(shop.charges), shop.holds, notes, len(shown)) == (["o1", "o3"], ["o9"], ["a"], 3)


@drivers("pause", "parallel")
@in_loop
async def test_reads_that_a_rule_holds_back_are_each_asked_about_once(driver, shop):
    person = Person(YES, YES)
    async with driver(shop.box(rules=[Rule("private", when=lambda call: True, then="ask")])) as agent:
        reads = await agent.turn([call("search", query="coffee"), call("search", query="tea")], person=person)
    assert (sorted(gists(reads)), len(person.shown)) == (["empty", "found"], 2)


@drivers("pause")
@in_loop
async def test_a_yes_to_a_request_that_was_withdrawn_approves_nothing(driver, shop):
    box = shop.box()

    def withdraw_and_say_yes():
        box.run(box.inbox.pending()[0].run_id).rollback()
        return YES

    async with driver(box) as agent, asyncio.timeout(PATIENCE):
        await agent.turn(pay(), person=Person(withdraw_and_say_yes))
    assert (shop.count("approval", status="void"), shop.count("approval", status="approved")) == (1, 0)
    assert shop.charges == []


# What the ledger keeps


@drivers()
@in_loop
async def test_with_no_pause_an_adapter_stores_no_reply(driver, shop):
    def login() -> dict:
        return {"access_token": "sesame-4711"}

    async with driver(shop.box(tool(login, effect=ReadOnly()), tool(login, name="renew"))) as agent:
        reads = await agent.turn([call("login"), call("renew"), call("hold", order="o1")])
    assert ["sesame" in read.text for read in reads] == [True, True, False]
    assert not shop.stores("sesame")


# The user's messages


@drivers("progress", "pause")
@in_loop
async def test_progress_is_called_once_for_each_message_and_never_on_a_resume(driver, shop):
    async with driver(shop.box()) as agent:
        await agent.turn([call("search", query=str(n)) for n in range(4)], pay(), person=Person(YES))
        assert shop.count("progress") == 1
        agent.box = shop.box()
        await agent.turn(call("search", query="tea"), call("search", query="coffee"))
        assert shop.count("progress") == 2
        await agent.resubmit(shop.box())
    assert (shop.count("progress"), shop.charges) == (2, ["o1"])


@drivers("progress")
@in_loop
async def test_a_new_message_lets_a_stopped_run_go_on(driver, shop):
    async with driver(shop.box(max_calls=1)) as agent:
        reads = await agent.turn(call("search", query="tea"), call("search", query="coffee"))
        reads += await agent.turn(call("search", query="coffee"))
    assert gists(reads) == ["empty", "stopped", "found"]


@drivers("progress", "open_run")
@in_loop
async def test_the_prompt_of_an_agent_inside_a_tool_is_not_the_user_speaking(driver, shop):
    @tool
    async def delegate() -> str:
        async with driver(box) as inner:
            return gists(await inner.turn(call("search", query="coffee")))[0]

    box = shop.box(delegate)
    assert (await box.run("outer").acall("delegate")).unwrap() == "found"
    assert (shop.count("progress"), {event.run_id for event in shop.events}) == (0, {"outer"})


# Choosing the run


@drivers("options")
@pytest.mark.parametrize("run_id", ["trip-17", lambda ctx: "trip-17"], ids=["text", "callable"])
@in_loop
async def test_run_id_names_the_run(driver, shop, run_id):
    async with driver(shop.box(), run_id=run_id) as agent:
        await agent.turn(call("hold", order="o1"))
    assert (shop.holds, {event.run_id for event in shop.events}) == (["o1"], {"trip-17"})


@drivers("open_run")
@in_loop
async def test_an_open_run_wins_unless_it_is_another_toolboxs(driver, shop):
    box = shop.box(approve=allow)
    async with box.run("rehearsal", dry_run=True), driver(box) as agent:
        reads = await agent.turn(pay())
    assert (gists(reads), shop.charges, {event.run_id for event in shop.events}) == (["denied"], [], {"rehearsal"})
    async with Toolbox([], ledger=":memory:").run("other"), driver(box) as agent:
        assert gists(await agent.turn(pay())) == ["found"]


@drivers("options")
@in_loop
async def test_facts_and_context_come_from_the_framework(driver, shop):
    @tool(effect=ReadOnly())
    def profile(city: Annotated[str, Pinned("city")], user: Annotated[str, Injected("user")]) -> str:
        return f"{user} in {city}"

    options = {"facts": lambda ctx: {"city": "DED"}, "context": lambda ctx: {"user": "u1"}}
    async with driver(shop.box(profile), **options) as agent:
        reads = await agent.turn(*(call("profile", city=city) for city in ("DEL", "DED")))
        reads += await agent.turn(call("profile", city="DED", user="u2"))
    assert (gists(reads), reads[1].data["value"]) == (["invalid_arguments", "found", "invalid_arguments"], "u1 in DED")


@drivers("options", "open_run")
@in_loop
async def test_agents_that_share_an_open_run_keep_their_own_context(driver, shop):
    @tool(effect=ReadOnly())
    def whoami(user: Annotated[str, Injected("user")]) -> str:
        return user

    async def ask(user):
        async with driver(box, context={"user": user}, facts={"seen": user}) as agent:
            return (await agent.turn(call("whoami")))[0].data["value"]

    box, users = shop.box(whoami), [f"u{number}" for number in range(6)]
    async with box.run("shared"):
        assert await asyncio.gather(*map(ask, users)) == users


@drivers("options", "open_run")
@in_loop
async def test_a_call_with_no_user_does_not_run_as_the_one_before(driver, shop):
    @tool(effect=ReadOnly())
    def whoami(user: Annotated[str, Injected("user")], site: Annotated[str, Injected("site")]) -> str:
        return f"{user} at {site}"

    box, reads = shop.box(whoami), []
    async with box.run("shared", context={"site": "eu"}) as run:
        for context in ({"user": "u42"}, {}):
            async with driver(box, context=context) as agent:
                reads += await agent.turn(call("whoami"))
    assert (reads[0].data["value"], reads[1].data["kind"], run.context) == ("u42 at eu", "error", {"site": "eu"})


@drivers("anonymous")
@pytest.mark.parametrize("policy", [{}, {"approve": allow}], ids=["no hook", "hook"])
@in_loop
async def test_with_no_stable_id_reads_work_and_writes_say_how_to_give_one(driver, shop, policy):
    async with driver(shop.box(**policy), anonymous=True) as agent:
        reads = await agent.turn(call("search", query="coffee"), pay(), call("hold", order="o1"))
    assert (gists(reads), shop.charges, shop.holds) == (["found"] + ["precondition_failed"] * 2, [], [])
    assert "run_id=" in reads[1].data["message"]


# Concurrency


@drivers("parallel")
@in_loop
async def test_sync_tools_run_side_by_side_and_leave_the_event_loop_free(driver, shop):
    loop, both = asyncio.get_running_loop(), threading.Barrier(2)

    @tool(effect=ReadOnly())
    def meet(who: str) -> str:
        both.wait(PATIENCE)
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, who), loop).result(PATIENCE)

    async with driver(shop.box(meet, call_attempts=1)) as agent:
        reads = await agent.turn([call("meet", who="a"), call("meet", who="b")])
    assert [read.data.get("value") for read in reads] == ["a", "b"]


@drivers("reply")
@in_loop
async def test_writes_run_in_the_models_order_and_only_neighbouring_reads_at_once(driver, shop):
    log, both = [], threading.Barrier(2)

    def change(name: str) -> str:
        log.append(f"{name} begins")
        current_call().run.effects()  # A trip to the ledger gives any other call the chance to overtake.
        log.append(f"{name} ends")
        return name

    @tool(effect=ReadOnly())
    def look(name: str) -> str:
        log.append("read begins")
        both.wait(PATIENCE)
        log.append("read ends")
        return name

    write = tool(change, name="write", effect=Reversible(undo=lambda call, value: None))
    box = shop.box(write, look, tool(change, name="send", effect=Irreversible()), tool(change), rules=[ALLOW_SEND])
    names = {"a": "send", "b": "write", "r": "look", "s": "look", "c": "change", "d": "write"}
    async with driver(box) as agent:
        reads = await agent.turn([call(tool_name, name=name) for name, tool_name in names.items()])
    assert [read.data.get("value") for read in reads] == list(names)
    assert log[:4] == ["a begins", "a ends", "b begins", "b ends"]
    assert log[4:8] == ["read begins"] * 2 + ["read ends"] * 2
    assert log[8:] == ["c begins", "c ends", "d begins", "d ends"]


@drivers("reply", "pause")
@in_loop
async def test_approved_writes_run_in_the_models_order(driver, shop):
    orders = [f"o{number}" for number in range(5)]
    async with driver(shop.box()) as agent:
        reads = await agent.turn([call("hold", order="o9"), *map(pay, orders)], person=Person(*[YES] * 5))
    assert (gists(reads), shop.charges) == (["found"] * 6, orders)


@drivers("reply", "pause")
@in_loop
async def test_a_preview_sees_the_write_before_it(driver, shop):
    reprice = tool(lambda: setattr(shop, "price", 4217) or "done", name="reprice")
    person = Person(YES, YES)
    async with driver(shop.box(reprice)) as agent:
        reads = await agent.turn([call("reprice"), pay()], person=person)
    assert (gists(reads), [": 4217" in shown for shown in person.shown]) == (["found"] * 2, [True])


@drivers("reply")
@in_loop
async def test_the_calls_of_one_reply_are_one_try(driver, shop):
    box = shop.box(tool(lambda page: Error("unavailable", "down"), name="fetch", effect=ReadOnly()), call_attempts=1)
    replies = [[call("fetch", page=f"{reply}.{page}") for page in range(6)] for reply in range(3)]
    async with driver(box) as agent:
        reads = await agent.turn(*replies)
    twin = box.run("twin")
    one_by_one = [twin.call("fetch", {"page": page}).recovery.tier for page in range(3)]
    assert len(set(one_by_one)) > 1
    assert [advised_tier(read.data) for read in reads] == [tier for tier in one_by_one for _ in range(6)]


@drivers("reply", "flag")
@in_loop
async def test_replies_that_reuse_their_call_ids_are_separate_tries(driver, shop):
    async with driver(shop.box()) as agent:
        reads = await agent.turn(*(ToolCall("search", {"query": [n]}, "c1") for n in range(3)))
    assert [advised_tier(read.data) for read in reads] == ["retry_step", "retry_step", "replan"]


@drivers("reply", "open_run")
@in_loop
async def test_an_agent_inside_a_call_does_not_wait_for_that_call(driver, shop):
    @tool
    async def delegate() -> list[str]:
        async with driver(box) as inner:
            return gists(await inner.turn([call("hold", order="o1"), call("hold", order="o2")]))

    box = shop.box(delegate)
    async with driver(box) as agent, asyncio.timeout(PATIENCE):
        await agent.turn([call("delegate"), call("hold", order="o3")])
    assert shop.holds == ["o1", "o2", "o3"]


@drivers("parallel")
@in_loop
async def test_identical_payments_in_one_step_charge_once(driver, shop):
    async with driver(shop.box(approve=lambda item: Decision(True, "finance"))) as agent:
        reads = await agent.turn([pay() for _ in range(4)])
    assert "found" in gists(reads) and set(gists(reads)) <= {"found", "in_progress"}
    assert shop.charges == ["o1"]


@drivers("cancel")
@in_loop
async def test_a_write_that_is_cancelled_is_unknown_and_does_not_run_again(driver, shop):
    started, keys = asyncio.Event(), []

    @tool(effect=Irreversible())
    async def wire(amount: int) -> str:
        keys.append(current_call().key)
        started.set()
        await asyncio.Event().wait()

    box = shop.box(wire, approve=allow)
    async with driver(box) as agent:
        turn = asyncio.create_task(agent.turn(call("wire", amount=5)))
        await asyncio.wait_for(started.wait(), PATIENCE)
        turn.cancel()
        with pytest.raises(asyncio.CancelledError):
            await turn
        async with asyncio.timeout(PATIENCE):
            while not shop.count("interrupted"):
                await asyncio.sleep(0.01)
        reads = await agent.turn(call("wire", amount=5))
    assert (reads[-1].gist, len(keys)) == ("outcome_unknown", 1)
    assert [item.kind for item in box.inbox.pending()] == ["outcome"]
