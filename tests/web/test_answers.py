"""An item's page, and each answer that can be given on it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.hostile import ACTIVE, HOSTILE
from toolsdk import Irreversible, Policy, ReadOnly, Scored, Toolbox, tool


def test_an_item_says_what_will_happen_why_and_what_led_to_it(desk, manager):
    desk.box.run("chat-1").call("find_order", {"order_id": "A-1001"})
    item = desk.refund()
    desk.box.run("chat-1").call("find_order", {"order_id": "LATER"})
    text = manager.get(f"/items/{item.id}").text
    assert "Send money back to the card that paid for an order. Order ID A-1001 Amount 900" in text
    assert "It cannot be undone, so a person must approve it." in text and "expires in 7 days" in text
    assert "Find order Looked up" in text and "arrived damaged" in text and "LATER" not in text


def test_no_page_speaks_the_developers_language(desk, manager):
    credit = desk.ask("give_credit", {"customer": "C-7", "amount": 40})
    manager.answer(credit, "approve")
    desk.box.run("chat-1").call("give_credit", {"customer": "C-7", "amount": 40})
    desk.box.run("chat-1").progress()
    again = desk.ask("give_credit", {"customer": "C-7", "amount": 40})
    items = [credit, again, desk.refund(amount=2500), desk.unknown(), desk.question()]
    assert "This may be a repeat" in manager.get(f"/items/{again.id}").text
    assert "Preview Balance after 4960" in manager.get(f"/items/{again.id}").text
    for path in ["/", "/runs", "/run?id=chat-1", "/audit", "/halt", *(f"/items/{item.id}" for item in items)]:
        text = manager.get(path).text.lower()
        jargon = ["effect", "dry-runnable", "decision", "tenant", "ledger", "argument", "verify", "`", '{"', "_"]
        assert [word for word in jargon if word in text] == [], (path, text)


def test_an_approval_is_recorded_under_the_login_and_the_page_follows_the_call(desk, manager):
    item = desk.refund()
    assert "Approved by manager It has not been done yet" in manager.answer(item, "approve", by="finance").text
    desk.box.resume()
    assert desk.done == [("A-1001", 900, "")]
    assert "Approved by manager It has been done." in manager.get(f"/items/{item.id}").text


def test_a_denial_gives_the_model_its_reason(desk, manager):
    item = desk.refund()
    assert "Denied by manager" in manager.answer(item, "deny", text="Too old.\r\nOffer credit.").text
    result = desk.box.run("chat-1").call("send_refund", item.args)
    assert result.code == "denied" and "Too old.\nOffer credit." in result.message


def test_two_people_must_be_two(desk, manager, sign_in):
    item = desk.refund(amount=2500)
    assert "It needs 1 more person" in manager.answer(item, "approve").text
    again = manager.answer(item, "approve")
    assert again.status == 409 and "You have already approved this" in again.text
    assert "1 of 2 approvals" in manager.get("/").text and desk.box.resume() == []
    assert "Approved by manager and finance" in sign_in("finance").answer(item, "approve").text


def test_an_approval_can_be_taken_back_until_it_is_used(desk, manager):
    first, second = desk.refund("A"), desk.refund("B")
    for item in (first, second):
        manager.answer(item, "approve")
    assert manager.get("/approved").items == [first.id, second.id] and manager.get("/").items == []
    assert "Denied by manager" in manager.answer(first, "revoke").text
    desk.box.resume()
    late = manager.answer(second, "revoke")
    assert late.status == 409 and "Too late to take it back" in late.text and "It has been done" in late.text
    assert desk.done == [("B", 900, "")]


def test_an_unknown_outcome_is_settled_either_way(desk, manager):
    first, second = desk.unknown("A", run="a"), desk.unknown("B", run="b")
    assert manager.answer(first, "resolve").status == 422
    mixed = manager.answer(first, "resolve", happened="no", text="PK-7")
    assert mixed.status == 422 and mixed.value("Reference") == "PK-7" and "Clear it" in mixed.by_id["mistake"]
    assert "It happened." in manager.answer(first, "resolve", happened="yes", text="PK-7").text
    assert "It did not happen." in manager.answer(second, "resolve", happened="no", text="").text
    assert [(each.state, each.value) for each in desk.box.effects()] == [("done", "PK-7"), ("failed", None)]


def test_it_is_too_soon_to_say_that_a_request_did_not_land(where, clock, sign_in):
    @tool(effect=Irreversible(settle=60))
    def pay() -> None:
        raise TimeoutError

    box = Toolbox([pay], ledger=where, clock=clock)
    box.inbox.approve(box.run("r").call("pay").recovery.inbox_id, by="finance")
    box.resume()
    page = sign_in("manager", box).answer(box.inbox.pending()[0], "resolve", happened="no")
    assert page.status == 409 and "It could still go through. Look again in 60 seconds." in page.text


def test_a_question_is_answered_but_not_with_nothing(desk, manager):
    item = desk.question("Which day?")
    assert manager.answer(item, "reply", text=" ").by_id["mistake"] == "Write an answer first."
    assert "Answered by manager Monday" in manager.answer(item, "reply", text="Monday").text
    assert desk.box.run("chat-1").ask("Which day?") == "Monday"


def test_a_questions_options_are_buttons_and_an_unclear_raise_keeps_what_was_typed(sign_in):
    search = tool(lambda: "rooms", name="search", effect=ReadOnly(), cost=lambda call: 5)
    box = Toolbox([search], policy=Policy(budget=1), ledger=":memory:")
    item, manager = box.inbox.get(box.run("r").call("search").recovery.inbox_id), sign_in("manager", box)
    assert "Raise the budget Keep the budget Stop" in manager.get(f"/items/{item.id}").text
    refused = manager.answer(item, "reply", text="raise it a bit")
    assert "or how far" in refused.text and refused.fields["text"] == "raise it a bit"
    manager.answer(item, "reply", text=item.options[0])
    assert box.run("r").call("search").value == "rooms"


@pytest.mark.parametrize(("count", "shown"), [(2, "Item Lamp 1"), (200, '"item":"Lamp 1"')], ids=["whole", "cut"])
def test_a_tie_lists_what_there_is_to_choose_from(sign_in, count, shown):
    @tool(effect=ReadOnly(), confidence=Scored("score", margin=0.1))
    def find_order(item: str) -> list[dict]:
        return [{"item": f"Lamp {number}", "score": 0.9} for number in range(count)]

    box = Toolbox([find_order], ledger=":memory:")
    item_id, manager = box.run("r").call("find_order", {"item": "lamp"}).recovery.inbox_id, sign_in("manager", box)
    assert "Which one is meant? Item lamp" in manager.get("/").text
    assert shown in manager.get(f"/items/{item_id}").text.partition("About:")[0]


def test_of_many_tabs_one_wins_and_the_others_are_told(desk, sign_in):
    item, tabs = desk.refund(), [sign_in(f"manager{number}") for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        pages = list(pool.map(lambda tab: tab.answer(item, "approve"), tabs))
    assert sorted(page.status for page in pages) == [200] + [409] * 5
    assert all(f"Approved by {desk.now(item).by}" in page.text for page in pages)
    desk.box.resume()
    assert len(desk.done) == 1


def test_a_form_sent_twice_and_a_loser_who_wrote_something(desk, manager, sign_in):
    item = desk.refund()
    manager.answer(item, "approve")
    assert "You had already answered this" in manager.answer(item, "approve").text
    late = sign_in("finance").answer(item, "deny", text="A long reason")
    assert late.status == 409 and "Your answer was not used" in late.text and "A long reason" in late.text
    assert desk.now(item).status == "approved"


def test_a_page_made_stale_by_a_new_preview_leads_to_the_new_item(desk, manager):
    stale = desk.ask("give_credit", {"customer": "C-7", "amount": 40})
    desk.balance = 100
    fresh = desk.ask("give_credit", {"customer": "C-7", "amount": 40})
    page = manager.answer(stale, "approve")
    assert page.status == 409 and "from 4960 to 60" in page.text
    assert page.links["Open the newer request"] == f"/items/{fresh.id}" and desk.now(fresh).status == "waiting"


def test_an_item_that_has_lapsed(desk, manager, clock):
    item = desk.refund()
    clock.sleep(8 * 86400)
    page = manager.answer(item, "approve")
    assert page.status == 409 and "Nobody answered in time" in page.text and manager.get("/").items == []


@pytest.mark.parametrize("action", ["", "explode", "resolve", "reply"])
def test_an_answer_of_the_wrong_kind_changes_nothing(desk, manager, action):
    item = desk.refund()
    assert manager.answer(item, action, text="x", happened="yes").status == 400
    assert desk.now(item).status == "waiting"


def test_text_stays_text_and_secrets_stay_masked_on_every_page(desk, manager):
    run, tenant = '=cmd()/"><b id=pwned>/../?&#', "<b id=pwned>"
    desk.paid("P-1", run, tenant, note=HOSTILE + "\ud800")
    desk.box.run(run).call(HOSTILE, {HOSTILE: HOSTILE})
    credit = desk.ask("give_credit", {"customer": HOSTILE + "\ud800", "amount": 4, "password": "hunter2222"}, run)
    denied, question = desk.refund(note=HOSTILE, run=run), desk.question(HOSTILE, run)
    desk.box.inbox.deny(denied.id, by=HOSTILE, reason=HOSTILE)
    desk.box.halt(by=HOSTILE, reason=HOSTILE)
    paths = ["/", "/audit", "/halt", manager.get("/runs").links.popitem()[1], f"/items/{credit.id}/edit"]
    pages = [manager.get(path) for path in paths + [f"/items/{item.id}" for item in (credit, denied, question)]]
    for page in [*pages, manager.get("/run.html", id=run), manager.review(credit, {"Customer": "C-7"})]:
        assert page.status == 200 and "<script>document.title" in page.text, page.response.url
        assert "pwned" not in page.by_id and "img" not in page.tags and page.tags.count("script") <= 1
        assert not ACTIVE & set(page.html) and "hunter2222" not in page.html
    assert "\\u202egpj.exe" in pages[5].text and "देहरादून" in pages[5].text
    assert ",\"'=cmd()/" in manager.client.get("/audit.csv").text
