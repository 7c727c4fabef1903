"""Answers from the inbox, and messages during a wait, under the OpenAI Agents SDK. Each turn is a new process's."""

import json
from contextlib import closing

import pytest
from agents import Agent, Runner, RunState, SQLiteSession, UserError

from tests.adapters.driver_openai_agents import outputs, scripted
from tests.adapters.harness import ToolCall, call, in_loop
from tests.adapters.refund_desk import LARGE, REFUND, RefundDesk, cases, missing
from toolsdk import UsageError
from toolsdk_adapters.openai_agents import approve, catch_up, question, reject, tools

CLERK = {"clerk": "staff-7"}


@pytest.fixture
def desk(tmp_path):
    with closing(RefundDesk(tmp_path / "desk.db")) as desk:
        yield desk


class Chat:
    """An application that keeps only text between turns: a saved state, and a session or a history."""

    def __init__(self, desk, keeps="state", tenant="acme"):
        self.desk, self.tenant, self.saved, self.history = desk, tenant, None, []
        self.keeps, self.session = keeps, SQLiteSession("chat") if keeps == "session" else None

    def restart(self, *steps):
        self.box = self.desk.box()
        made = tools(self.box, run_id="chat", tenant=lambda ctx: self.tenant, context=CLERK)
        self.agent = Agent(name="desk", instructions="Help.", model=scripted(steps), tools=made)

    async def state(self):
        return await RunState.from_string(self.agent, self.saved)

    async def turn(self, said=None, *steps):
        """Gives all that the model read last, or None if it was not called."""
        self.restart(*steps)
        given = [*self.history, *([{"role": "user", "content": said}] if said else [])]
        if self.saved and self.keeps == "state":
            given = await self.state()
            if said:
                given.add_input(said)
        given = await catch_up(self.box, given, run_id="chat", tenant=self.tenant, context=CLERK)
        self.result = await Runner.run(self.agent, given, session=self.session)
        self.saved = self.result.to_state().to_string() if self.result.interruptions else None
        self.history = [] if self.session else json.loads(json.dumps(self.result.to_input_list()))
        if not self.agent.model.calls:
            return None
        self.read = (last := self.agent.model.calls[-1]).input
        made = {item["call_id"] for item in self.read if item.get("type") == "function_call"}
        assert (made, last.system_instructions) == (outputs(self.read).keys(), "Help.")
        return json.dumps(self.read)


@cases()
@in_loop
async def test_going_on_from_the_pause_gives_the_call_its_own_result(desk, case):
    chat, refund = Chat(desk), ToolCall("refund", case.arguments)
    await chat.turn("Refund it.", refund)
    case.happen(desk)
    await chat.turn()
    assert (missing(case, outputs(chat.read)[refund.id].text), desk.refunds) == ([], case.refunds)
    assert (chat.result.final_output, desk.waiting(), desk.count("progress")) == ("Done.", [], 1)


@cases()
@pytest.mark.parametrize("keeps", ["state", "session", "history"])
@in_loop
async def test_a_later_message_brings_the_answer_once_and_it_stays_in_the_history(desk, case, keeps):
    chat = Chat(desk, keeps)
    await chat.turn("Refund it.", ToolCall("refund", case.arguments))
    case.happen(desk)
    first = await chat.turn("Any news?")
    assert (missing(case, first), chat.read[-1]["content"]) == ([], "Any news?")
    later = await chat.turn("Thanks.")
    assert (later.count(case.words[0]), desk.refunds) == (first.count(case.words[0]), case.refunds)


@pytest.mark.parametrize("keeps", ["state", "session", "history"])
@in_loop
async def test_a_message_during_the_wait_is_answered_and_the_approval_still_comes_back(desk, keeps):
    chat = Chat(desk, keeps)
    await chat.turn("Refund it.", ToolCall("refund", REFUND))
    assert "needs approval first" in await chat.turn("Hello?")
    [item] = desk.waiting()
    assert (chat.result.final_output, desk.refunds) == ("Done.", [])
    chat.box.inbox.approve(item.id, by="finance")
    before = desk.count("progress")
    assert "receipt-900" in await chat.turn(None, call("status"))
    assert (desk.refunds, desk.count("progress")) == ([900], before)


@in_loop
async def test_going_on_is_no_yes(desk):
    chat = Chat(desk)
    await chat.turn("Refund it.", ToolCall("refund", REFUND))
    assert (await chat.turn(), len(chat.result.interruptions)) == (None, 1)
    assert (chat.box.resume(), desk.refunds, len(desk.waiting())) == ([], [], 1)


@in_loop
async def test_two_approvers_need_two_names_and_a_bare_yes_is_not_one(desk):
    chat = Chat(desk)
    await chat.turn("Refund it.", ToolCall("refund", LARGE))
    state = await chat.state()
    for _ in range(2):
        approve(chat.box, state, state.get_interruptions()[0], run_id="chat", by="finance")
    assert await chat.turn() is None
    [read] = outputs((await Runner.run(chat.agent, state)).to_input_list()).values()
    assert (read.gist, desk.refunds, desk.waiting()[0].approved_by) == ("approval_required", [], ["finance"])


@in_loop
async def test_an_edit_that_needs_another_yes_keeps_the_pause(desk):
    chat = Chat(desk)
    await chat.turn("Refund it.", ToolCall("refund", LARGE))
    chat.box.inbox.approve(desk.waiting()[0].id, by="finance", args={"amount": 8000})
    assert await chat.turn() is None
    [item] = desk.waiting()
    for name in {"finance", "manager"} - set(item.approved_by):
        chat.box.inbox.approve(item.id, by=name)
    assert ("receipt-8000" in await chat.turn(), desk.refunds) == (True, [8000])


@in_loop
async def test_a_rejection_denies_the_edit_that_has_taken_the_requests_place(desk):
    chat = Chat(desk)
    await chat.turn("Refund it.", ToolCall("refund", LARGE))
    chat.box.inbox.approve(desk.waiting()[0].id, by="finance", args={"amount": 8000})
    state = await chat.state()
    reject(chat.box, state, state.get_interruptions()[0], run_id="chat", by="manager")
    [read] = outputs((await Runner.run(chat.agent, state)).to_input_list()).values()
    assert (read.gist, desk.waiting(), desk.refunds) == ("denied", [], [])


@in_loop
async def test_a_halt_holds_an_approved_call_until_the_release(desk):
    chat = Chat(desk)
    await chat.turn("Refund it.", ToolCall("refund", REFUND))
    chat.box.inbox.approve(desk.waiting()[0].id, by="finance")
    chat.box.halt(by="operations")
    await chat.turn()
    assert ([read.gist for read in outputs(chat.read).values()], desk.refunds) == (["stopped"], [])
    chat.box.release(by="operations")
    assert ("receipt-900" in await chat.turn("And now?"), desk.refunds) == (True, [900])


@in_loop
async def test_an_earlier_approval_runs_when_a_later_pause_goes_on(desk):
    chat = Chat(desk)
    await chat.turn("Refund it.", ToolCall("refund", REFUND))
    await chat.turn("Close my account too.", call("close", account="B"))
    for item in desk.waiting():
        chat.box.inbox.approve(item.id, by="finance")
    read = await chat.turn()
    assert ("receipt-900" in read, "closed at desk 7" in read, desk.refunds) == (True, True, [900])


@in_loop
async def test_the_model_is_not_shown_what_a_waiting_call_injects(desk):
    chat = Chat(desk, "session")
    await chat.turn("Close it.", call("close", account="B-17"))
    read = await chat.turn("Hello?")
    assert ("B-17" in read, "staff-7" in read) == (True, False)


@in_loop
async def test_the_answer_to_a_question_reaches_a_turn_with_no_call(desk):
    chat = Chat(desk)
    await chat.turn("Look it up.", *(call("archive", page=page) for page in range(4)))
    chat.box.inbox.answer(desk.waiting()[0].id, "Try the cellar", by="manager")
    assert "Try the cellar" in await chat.turn("Well?")


@in_loop
async def test_another_tenant_can_neither_read_nor_answer_nor_go_on(desk):
    chat = Chat(desk)
    await chat.turn("Refund it.", ToolCall("refund", REFUND))
    state, box, foreign = await chat.state(), chat.box, {"run_id": "chat", "tenant": "globex"}
    [paused], [item], events = state.get_interruptions(), desk.waiting(), len(desk.events)
    for attempt in (
        lambda: question(box, paused, **foreign),
        lambda: approve(box, state, paused, by="finance", **foreign),
        lambda: reject(box, state, paused, **foreign),
    ):
        with pytest.raises(UsageError, match="tenant"):
            attempt()
    for given in (state, "Hello?"):
        with pytest.raises(UsageError, match="tenant"):
            await catch_up(box, given, **foreign)
    chat.tenant = "globex"
    state.approve(paused)
    with pytest.raises((UsageError, UserError), match="tenant"):
        await Runner.run(chat.agent, state)
    assert (item.tenant, desk.waiting(), desk.refunds, len(desk.events)) == ("acme", [item], [], events)
