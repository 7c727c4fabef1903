import asyncio
import threading

import pytest

from tests.people.refunds import ALLOW, CALL, TWO, Books, asked
from tests.support.till import only
from toolsdk import Policy


@pytest.fixture
def told():
    return []


@pytest.fixture
def watched(make_box, books, told):
    def make(*tools, **policy):
        return make_box(*tools or [books.tool()], **{"notify": lambda item: told.append(item.status)} | policy)

    return make


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_once_when_it_waits_and_once_when_it_is_answered(watched, told, answer):
    box = watched(rules=[TWO])
    asked(box.run("r"))
    box.inbox.approve(item_id := asked(box.run("r")), by="finance")
    getattr(box.inbox, answer)(item_id, by="legal")
    box.run("r").call("refund", CALL), box.resume(), watched().resume(), box.close()
    assert told == ["waiting", {"approve": "approved", "deny": "denied"}[answer]]


def test_an_answer_from_another_process_is_sent_after_its_call_has_run(make_box, books):
    told = []
    box = make_box(books.tool(), notify=lambda item: told.append((item.status, item.by, [*books.amounts])))
    item_id = asked(box.run("r"))
    box.close()
    make_box().inbox.approve(item_id, by="finance")
    box.resume(), box.resume()
    assert told == [("waiting", None, []), ("approved", "finance", [900])]


def test_lapses_outcomes_and_questions(watched, told, clock):
    box = watched(Books("lost").tool(), rules=[ALLOW, TWO])
    asked(box.run("a")), box.run("b").ask("Which day?"), box.run("c").call("refund", CALL | {"amount": 5})
    clock.advance(8 * 86400)
    box.resume()
    box.inbox.answer(only(box.inbox.pending(kind="question")).id, "Monday", by="finance")
    box.inbox.resolve(only(box.inbox.pending()).id, happened=True, by="finance")
    box.close()
    assert told == [*["waiting"] * 3, "lapsed", "answered", "resolved"]


def test_a_notice_that_raised_is_sent_by_a_later_resume_and_in_order(watched, told):
    def away(item):
        raise ConnectionError

    box = watched(notify=away)
    box.inbox.deny(asked(box.run("r")), by="finance")
    box.resume()
    watched().resume(), watched().resume()
    assert told == ["waiting", "denied"]


def test_no_call_waits_for_a_notice_and_close_does(watched, told):
    may_end = threading.Event()
    box = watched(notify=lambda item: told.append(may_end.wait(60)))
    asked(box.run("r"))
    assert told == []
    threading.Timer(0.05, may_end.set).start()
    box.close()
    assert told == [True]


def test_a_notice_whose_sender_has_gone_silent_is_sent_again(watched, told, clock):
    has_begun, may_end = threading.Event(), threading.Event()
    asked(watched(notify=lambda item: has_begun.set() or may_end.wait(60)).run("r"))
    assert has_begun.wait(60)
    watched().resume()
    assert told == []
    clock.advance(301)
    watched().resume()
    may_end.set()
    assert told == ["waiting"]


@pytest.mark.parametrize(("answer", "expected"), [(True, []), (False, []), (None, ["waiting"])])
def test_what_the_hook_answers_at_once_never_waited(watched, told, clock, answer, expected):
    box = watched(approve=lambda item: answer)
    for _ in range(1 if answer is False else 2):
        box.run("r").call("refund", CALL)
        box.close()
    assert told == expected
    clock.advance(60)
    box.resume()
    assert told == expected


def test_turning_notices_on_tells_of_what_waits_and_not_of_the_past(make_box, watched, books, told):
    before = make_box(books.tool())
    before.inbox.deny(asked(before.run("a")), by="finance"), asked(before.run("b"))
    watched().resume()
    assert told == ["waiting"]


def test_the_hook_may_be_async_and_may_use_its_toolbox(watched, books):
    async def notify(item):
        if item.status == "waiting":
            await box.inbox.aapprove(item.id, by="finance")
        await box.aresume()
        box.close()

    box = watched(notify=notify)
    assert asyncio.run(box.run("r").acall("refund", CALL)).code == "approval_required"
    box.close()
    assert books.amounts == [900]


def test_a_tool_may_have_its_own(watched, told):
    box = watched(overrides={"refund": Policy(notify=lambda item: told.append("its own"))})
    asked(box.run("r")), box.run("r").ask("Which day?"), box.close()
    assert told == ["its own", "waiting"]
