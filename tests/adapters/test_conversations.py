"""In Pydantic AI, LangGraph and Google's ADK, an answer in the inbox reaches the conversation that asked."""

import subprocess
import sys
from contextlib import closing
from functools import partial
from typing import Annotated

import pytest
from google.adk import Workflow
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.conversation_store import InMemoryConversationStore

from tests.adapters.conversations import CONVERSATIONS, CreateAgent, GoogleADK, PydanticAI, ResumableADK, SyncToolNode
from tests.adapters.driver_pydantic_ai import reads_in, scripted
from tests.adapters.harness import call, in_loop
from toolsdk import ReadOnly, Rule, Run, Toolbox, UsageError, tool
from toolsdk.guards import Injected
from toolsdk.testing import FakeClock
from toolsdk_adapters import _langchain_order
from toolsdk_adapters.langchain import catch_up
from toolsdk_adapters.pydantic_ai import toolset

PAID = '{"paid":"o1"}'
TWO_PEOPLE = [Rule("large", when=lambda call: True, then="ask", tools=["pay"], approvals=2)]


@pytest.fixture(params=CONVERSATIONS, ids=lambda each: each.__name__)
def chat(request, shop, monkeypatch):
    monkeypatch.setattr(_langchain_order, "PATIENCE", 0.05)
    return request.param(shop)


@pytest.fixture(params=["no message", "a message", "no message after a chat"])
def way(request):
    return request.param


def pause(chat, way=""):
    """Gives the inbox item that a payment waits for."""
    chat.say("Pay.", call("pay", order="o1"))
    if "after a chat" in way:
        assert "approval_required" in chat.say("Is it done?")
    [item] = chat.new_box().inbox.pending()
    return item.id


def carry_on(chat, way):
    return chat.go_on() if "no message" in way else chat.say("And now?")


@pytest.mark.parametrize("chat", [*CONVERSATIONS, ResumableADK], indirect=True)
@pytest.mark.parametrize("way", ["no message", "a message", "no message after a chat", "a message after a chat"])
@pytest.mark.parametrize("resumed_elsewhere", [False, True])
def test_an_approved_call_runs_once_and_its_result_stays_in_the_history(chat, shop, way, resumed_elsewhere):
    box = shop.box()
    box.inbox.approve(pause(chat, way), by="finance")
    if resumed_elsewhere:
        box.resume()
    assert (carry_on(chat, way).count(PAID), shop.charges) == (1, ["o1"])
    assert (chat.say("Thanks.").count(PAID), shop.charges, box.inbox.pending()) == (1, ["o1"], [])
    assert shop.count("progress") == 2 + ("after a chat" in way) + ("no message" not in way)


def test_the_model_reads_what_the_approver_changed(chat, shop, way):
    shop.box().inbox.approve(pause(chat, way), by="finance", args={"order": "o2"})
    read = carry_on(chat, way)
    assert ('{"paid":"o2"}' in read, "finance changed order" in read, shop.charges) == (True, True, ["o2"])


@pytest.mark.parametrize("revoked", [False, True])
def test_the_model_reads_a_denial_or_a_revocation(chat, shop, way, revoked):
    inbox, item_id = shop.box().inbox, pause(chat, way)
    if revoked:
        inbox.approve(item_id, by="finance")
        inbox.revoke(item_id, by="manager")
    else:
        inbox.deny(item_id, by="manager")
    assert (carry_on(chat, way).count("by manager"), shop.charges, inbox.pending()) == (1, [], [])


def test_a_lapse_is_told_and_opens_no_new_request(chat, shop, way, monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr("tests.adapters.shop.Toolbox", partial(Toolbox, clock=clock))
    pause(chat, way)
    clock.advance(8 * 24 * 3600)
    assert ("in time" in carry_on(chat, way), shop.charges, chat.new_box().inbox.pending()) == (True, [], [])


def test_a_call_that_ran_and_was_forgotten_is_not_told_as_denied(chat, shop, way):
    box, item_id = shop.box(), pause(chat, way)
    box.inbox.approve(item_id, by="finance")
    box.resume()
    box.forget(run=box.inbox.get(item_id).run_id)
    assert ("denied" in carry_on(chat, way), shop.charges) == (False, ["o1"])


def test_going_on_is_no_yes_and_two_people_must_give_one(chat, shop, way):
    chat.new_box = lambda: shop.box(rules=TWO_PEOPLE)
    inbox, item_id = shop.box().inbox, pause(chat, way)
    for person in ("finance", "manager"):
        carry_on(chat, way)
        assert (shop.charges, [item.id for item in inbox.pending()]) == ([], [item_id])
        inbox.approve(item_id, by=person)
    assert (PAID in carry_on(chat, way), shop.charges) == (True, ["o1"])


def test_going_on_is_no_yes_where_one_would_be_enough(chat, shop):
    item_id = pause(chat)
    for _ in range(2):
        chat.go_on()
    assert (shop.charges, shop.box().inbox.get(item_id).status) == ([], "waiting")


def test_an_edit_by_the_first_of_two_people_is_what_runs(chat, shop, way):
    chat.new_box = lambda: shop.box(rules=TWO_PEOPLE)
    inbox = shop.box().inbox
    inbox.approve(pause(chat, way), by="finance", args={"order": "o2"})
    carry_on(chat, way)
    for _ in range(3):  # The preview of the changed call may be put to both people again.
        for item in inbox.pending():
            inbox.approve(item.id, by="manager" if "finance" in item.approved_by else "finance")
        read = carry_on(chat, way) or "nothing"
        if shop.charges:
            break
    assert ('{"paid":"o2"}' in read, shop.charges, inbox.pending()) == (True, ["o2"], [])


@pytest.mark.parametrize(("by", "approved_by"), [(None, []), ("finance", ["finance"])])
def test_only_a_named_yes_in_the_framework_counts_as_one_of_two(chat, shop, by, approved_by):
    chat.new_box = lambda: shop.box(rules=TWO_PEOPLE)
    inbox, item_id = shop.box().inbox, pause(chat)
    assert (chat.question["approvals"], chat.question["approved_by"]) == (2, [])
    if chat.answer(by=by):  # The model has been told that it waits, and a new call asks again.
        chat.say("Ask again.", call("pay", order="o1"))
    assert (inbox.get(item_id).approved_by, chat.question["approved_by"], shop.charges) == (approved_by,) * 2 + ([],)
    chat.answer(by="manager")
    assert shop.charges == (["o1"] if by else [])


def test_a_halt_holds_an_approved_call_until_it_is_released(chat, shop, way):
    box = shop.box()
    box.inbox.approve(pause(chat, way), by="finance")
    box.halt(by="manager")
    assert (PAID in carry_on(chat, way), shop.charges) == (False, [])
    box.release(by="manager")
    assert (PAID in carry_on(chat, way), shop.charges) == (True, ["o1"])


@pytest.mark.parametrize("way", ["no message", "a message"])
def test_the_model_reads_how_a_person_settled_an_unknown_outcome(chat, shop, way):
    inbox, shop.times_out = shop.box().inbox, True
    pause(chat)
    assert "outcome_unknown" in chat.answer()
    inbox.resolve(inbox.pending()[0].id, happened=True, value="receipt 77", by="finance")
    assert ("receipt 77" in carry_on(chat, way), shop.charges) == (True, ["o1"])


@pytest.mark.parametrize("way", ["no message", "a message"])
def test_the_model_reads_the_answer_to_a_question(chat, shop, way):
    def account() -> str:
        raise PermissionError("no access")

    chat.new_box = lambda: shop.box(tool(account, effect=ReadOnly(), errors={PermissionError: "unauthorized"}))
    chat.say("Look.", call("account"))
    inbox = shop.box().inbox
    inbox.answer(inbox.pending()[0].id, "Use the archive.", by="manager")
    assert carry_on(chat, way).count("Use the archive.") == 1


def test_the_other_calls_of_a_paused_reply_keep_their_results_and_do_not_run_again(chat, shop):
    notes = []
    chat.new_box = lambda: shop.box(tool(lambda: notes.append(1) or "noted", name="note"))
    chat.say("Go.", [call("hold", order="o1"), call("pay", order="o1"), call("note")])
    chat.say("Is it done?")
    said = [word for word in ("held", "approval_required", "noted") for result in chat.results if word in result]
    assert (said, shop.holds, notes, shop.charges) == (["held", "approval_required", "noted"], ["o1"], [1], [])


def test_a_model_that_makes_the_call_again_after_the_news_gets_a_replay(chat, shop):
    inbox = shop.box().inbox
    inbox.approve(pause(chat, "after a chat"), by="finance")
    chat.say("It is approved.", call("pay", order="o1"))
    assert ('"replayed":true' in chat.results[-1], shop.charges, inbox.pending()) == (True, ["o1"], [])


def test_a_new_message_does_not_bring_back_a_request_that_was_withdrawn(chat, shop):
    box = shop.box()
    box.run(box.inbox.get(pause(chat)).run_id).rollback()
    assert ("Hello." in chat.say("Hello."), box.inbox.pending(), shop.charges) == (True, [], [])


def test_an_approval_from_the_command_line_reaches_the_conversation(chat, shop):
    command = [sys.executable, "-m", "toolsdk", "approve", pause(chat), "--by", "finance", "--ledger", shop.ledger]
    subprocess.run(command, check=True, capture_output=True)
    assert (PAID in chat.go_on(), shop.charges) == (True, ["o1"])


@pytest.mark.parametrize("tenant", ["acme", lambda ctx: "acme"], ids=["string", "function"])
def test_the_run_has_the_tenant(chat, shop, tenant):
    def whose(tenant: Annotated[str, Injected("tenant")]) -> str:
        return f"of {tenant}"

    chat.options, chat.new_box = {"tenant": tenant}, lambda: shop.box(tool(whose, effect=ReadOnly()))
    assert "of acme" in chat.say("Pay.", call("whose"), call("pay", order="o1"))
    assert [item.tenant for item in shop.box().inbox.pending()] == ["acme"]


@pytest.mark.parametrize("step", ["say", "go_on", "yes", "no", "say with no tenant"])
def test_another_tenant_is_refused_and_changes_nothing_in_the_ledger(chat, shop, step):
    chat.options = {"tenant": "acme"}
    box = shop.box()
    run = box.run(box.inbox.get(pause(chat)).run_id)
    before, chat.options = run.trace(), {"tenant": lambda ctx: None if "no tenant" in step else "globex"}
    with pytest.raises(UsageError, match="tenant"):
        chat.say("Hello.") if "say" in step else chat.go_on() if step == "go_on" else chat.answer(step == "yes")
    assert (run.trace(), chat.sent, shop.charges) == (before, [], [])
    chat.options = {"tenant": "acme"}
    chat.go_on()
    assert (len(box.inbox.pending()), shop.charges) == (1, [])


def test_the_run_catches_up_once_a_turn_however_many_requests_the_model_gets(chat, monkeypatch):
    asked = []
    for name in ("catch_up", "acatch_up"):
        real = getattr(Run, name)
        monkeypatch.setattr(Run, name, lambda run, real=real: asked.append(run.id) or real(run))
    chat.say("Hold them.", *(call("hold", order=order) for order in "abc"))
    assert (len(chat.results), len(asked)) == (3, 1)


@pytest.mark.parametrize("chat", [PydanticAI, GoogleADK], indirect=True)
def test_a_no_that_the_framework_has_acted_on_revokes_the_inboxs_approval(chat, shop):
    shop.box().inbox.approve(pause(chat), by="finance")
    assert "denied" in chat.answer(False)
    chat.say("Hello.")
    assert (shop.box().resume(), shop.charges) == ([], [])


@pytest.mark.parametrize("chat", [PydanticAI, CreateAgent], indirect=True)
def test_the_model_is_not_called_when_there_is_nothing_to_tell(chat):
    pause(chat, "after a chat")
    assert chat.go_on() == ""


def test_a_toolbox_that_lacks_the_tool_leaves_its_approval_for_the_one_that_has_it(chat, shop):
    shop.box().inbox.approve(pause(chat, "after a chat"), by="finance")
    with closing(Toolbox([tool(lambda: "sunny", name="weather")], ledger=shop.ledger)) as other:
        chat.new_box = lambda: other
        assert "unknown_tool" not in chat.say("Hello.")
    chat.new_box = shop.box
    assert (PAID in chat.say("And now?"), shop.charges) == (True, ["o1"])


# Pydantic AI


@pytest.mark.parametrize("beside", [[], [call("hold", order="o1")]], ids=["alone", "with another call"])
def test_a_prompt_may_come_with_the_answers(shop, beside):
    chat = PydanticAI(shop)
    chat.say("Pay.", [*beside, call("pay", order="o1")])
    read = chat.step((), text="And thanks.", answer=(True, "finance"))
    assert (read.count(PAID), "And thanks." in read, shop.charges) == (1, True, ["o1"])
    assert b"interrupted" not in chat.history


def test_news_is_told_again_when_the_request_that_had_it_failed(shop):
    chat = PydanticAI(shop)
    shop.box().inbox.approve(pause(chat, "after a chat"), by="finance")
    with pytest.raises(AttributeError):
        chat.say("And now?", "This is no step, so the model fails.")
    assert [chat.say(text).count(PAID) for text in ("And now?", "Thanks.")] == [1, 1]
    assert shop.charges == ["o1"]


@pytest.mark.parametrize("beside", [[], [call("hold", order="o1")]], ids=["alone", "with another call"])
@in_loop
async def test_a_conversation_store_keeps_the_results(shop, beside):
    async def run(prompt, conversation):
        result = await agent.run(prompt, conversation=conversation)
        await store.save(result.conversation)
        return await store.load(result.conversation_id)

    box, store, model = shop.box(), InMemoryConversationStore(), scripted([[*beside, call("pay", order="o1")]])
    agent = Agent(model, toolsets=[toolset(box)], output_type=[str, DeferredToolRequests])
    stored = await run("Is it done?", await run("Pay.", None))
    box.inbox.approve(box.inbox.pending()[0].id, by="finance")
    messages = (await run(None, stored)).messages
    assert [read.gist for read in reads_in(messages)] == ["found"] * len(beside) + ["approval_required"]
    assert (repr(messages).count(PAID), messages[1].state, shop.charges) == (1, "complete", ["o1"])


@in_loop
async def test_a_stored_conversation_asks_again_when_the_price_has_changed(shop):
    store, model = InMemoryConversationStore(), scripted([call("pay", order="o1") for _ in range(2)])
    agent = Agent(model, toolsets=[toolset(shop.box())], output_type=[str, DeferredToolRequests])
    result, shop.price = await agent.run("Pay."), 120
    for charges in ([], ["o1"]):
        await store.save(result.conversation)
        answers = result.output.build_results(approve_all=True)
        result = await agent.run(conversation=await store.load(result.conversation_id), deferred_tool_results=answers)
        assert shop.charges == charges


# LangGraph


def test_a_call_that_other_middleware_paused_does_not_run_on_a_new_message(shop):
    class Checked(CreateAgent):
        def build(self, model, tools):
            middleware = [catch_up(tools), HumanInTheLoopMiddleware({"hold": True})]
            return create_agent(model, tools, middleware=middleware, checkpointer=self.saver)

    chat = Checked(shop)
    chat.say("Hold.", call("hold", order="o1"))
    assert ("may or may not have run" in chat.say("Hello."), shop.holds) == (True, [])


def test_a_new_message_erases_the_replies_that_were_kept_for_a_paused_step(shop):
    chat = SyncToolNode(shop)
    chat.new_box = lambda: shop.box(tool(lambda: {"access_token": "sesame"}, name="login"))
    chat.say("Go.", [call("login"), call("pay", order="o1")])
    assert shop.stores("sesame")
    assert ("sesame" in chat.say("Hello."), shop.stores("sesame")) == (True, False)


def test_the_middleware_says_what_it_takes(shop):
    for wrong in (shop.box(), [print]):
        with pytest.raises(UsageError, match=r"tools\(box\)"):
            catch_up(wrong)


# Google's ADK


def test_a_confirmation_that_comes_after_the_news_asks_for_nothing_more(shop):
    chat, inbox = GoogleADK(shop), shop.box().inbox
    inbox.approve(pause(chat), by="finance")
    for text in ("And now?", "Thanks."):
        chat.say(text)
    assert ("paid" in chat.answer(), shop.charges, inbox.pending()) == (True, ["o1"], [])


@pytest.mark.parametrize("way", ["no message", "a message"])
def test_an_agent_in_a_workflow_keeps_the_news_for_its_later_requests(shop, way):
    class InWorkflow(GoogleADK):
        def root(self, agent):
            return Workflow(name="sale", edges=[("START", agent)])

    chat = InWorkflow(shop)
    shop.box().inbox.approve(pause(chat), by="finance")
    read = chat.step([call("hold", order="o1")], text=None if way == "no message" else "And now?")
    assert (read.count(PAID), shop.charges, shop.holds) == (1, ["o1"], ["o1"])
