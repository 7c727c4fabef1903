"""Several approvers, and taking a yes back."""

import pytest

from tests.people.refunds import ALLOW, CALL, TWO, asked, values
from tests.support.till import both_ways, only
from toolsdk import Decision, Rule, UsageError


def test_two_different_people_must_say_yes(make_box, books):
    box = make_box(books.tool(), rules=[TWO, ALLOW, Rule("any", when=lambda call: True, then="ask")])
    item_id, inbox = asked(box.run("r")), make_box().inbox  # This one knows of no rule.
    inbox.approve(item_id, by="Finance Lead")
    for same in ("Finance Lead", " finance  lead", "FINANCE\u200bLEAD"):
        with pytest.raises(UsageError, match="already said yes"):
            inbox.approve(item_id, by=same)
    item = only(inbox.pending())
    assert (item.approvals, item.approved_by, item.by, box.resume()) == (2, ["Finance Lead"], None, [])
    assert "So far Finance Lead said yes" in box.run("r").call("refund", CALL).message
    inbox.approve(item_id, by="legal")
    assert values(box.resume()) == ["refunded 900"]
    assert [(each.approved_by, each.rule) for each in box.effects()] == [(["Finance Lead", "legal"], "large")]


def test_a_hook_counts_only_with_a_new_name(make_box, books):
    answers = [True, Decision(True), Decision(True, "finance"), Decision(True, "finance"), Decision(True, "legal")]
    box = make_box(books.tool(), rules=[TWO], approve=lambda item: answers.pop(0))
    assert values(box.run("r").call("refund", CALL) for _ in range(5)) == [*["approval_required"] * 4, "refunded 900"]


def test_one_no_denies(make_box, books):
    box = make_box(books.tool(), rules=[TWO])
    box.inbox.approve(item_id := asked(box.run("r")), by="finance")
    box.inbox.deny(item_id, by="legal", reason="no receipt")
    assert "denied by legal" in box.run("r").call("refund", CALL).message and books.amounts == []


def test_an_edit_discards_earlier_yeses_and_cannot_be_approved_unseen(make_box, books, key):
    box = make_box(books.tool(key=key), rules=[TWO])
    box.inbox.approve(seen := asked(box.run("r")), by="finance")
    box.inbox.approve(seen, by="legal", args={"amount": 5000})
    item = only(box.inbox.pending())
    assert (item.args["amount"], item.approved_by, box.resume()) == (5000, ["legal"], [])
    with pytest.raises(UsageError, match=f"replaced by item {item.id}.*from 900 to 5000"):
        box.inbox.approve(seen, by="manager")
    assert asked(box.run("r")) == item.id
    box.inbox.approve(item.id, by="finance")
    assert (values(box.resume()), only(box.effects()).approved_by) == (["refunded 5000"], ["legal", "finance"])


def test_a_new_preview_discards_earlier_yeses(make_box, books):
    fees = [1]
    box = make_box(books.tool(preview=lambda call: fees[0]), rules=[TWO])
    box.inbox.approve(asked(box.run("r")), by="finance")
    fees[0] = 2
    assert box.inbox.get(asked(box.run("r"))).approved_by == []


def test_a_rule_that_came_after_the_yes_is_met_too(make_box, books):
    before = make_box(books.tool())
    before.inbox.approve(asked(before.run("r")), by="finance")
    assert values(make_box(books.tool(), rules=[TWO]).resume()) == ["approval_required"]
    assert (only(before.inbox.pending()).approvals, before.resume()) == (2, [])


@pytest.mark.parametrize("options", [{"approvals": 0}, {"approvals": "2"}, {"approvals": 2, "then": "allow"}])
def test_a_rule_that_makes_no_sense_is_refused(options):
    with pytest.raises(UsageError, match="approvals"):
        Rule("large", when=bool, **{"then": "ask"} | options)


@both_ways
def test_a_revoked_approval_is_a_denial(make_box, books, way):
    box = make_box(books.tool())
    box.inbox.approve(item_id := asked(box.run("r")), by="finance", args={"amount": 40})
    way(box.inbox).revoke(item_id, by="legal")
    assert box.resume() == [] and "denied by legal" in box.run("r").call("refund", CALL).message
    box.run("r").progress()
    assert asked(make_box(books.tool(), rules=[ALLOW]).run("r")) and books.amounts == []


def test_only_a_yes_that_is_unused_can_be_revoked(make_box, books):
    box = make_box(books.tool(), rules=[TWO])
    used, half = asked(box.run("r"), CALL | {"amount": 5}), asked(box.run("s"))
    with pytest.raises(UsageError, match="Deny it instead"):
        box.inbox.revoke(used, by="legal")
    for item_id in (used, half):
        box.inbox.approve(item_id, by="finance")
    box.inbox.revoke(half, by="finance")
    assert (values(box.resume()), box.inbox.pending()) == (["refunded 5"], [])
    with pytest.raises(UsageError, match="approved and used by finance"):
        box.inbox.revoke(used, by="legal")


def test_a_revocation_during_the_preview_wins(make_box, books):
    during = []
    box = make_box(books.tool(preview=lambda call: any(box.inbox.revoke(each, by="legal") for each in during)))
    box.inbox.approve(item_id := asked(box.run("r")), by="finance")
    during.append(item_id)
    assert (values(box.resume()), books.amounts) == (["denied"], [])
