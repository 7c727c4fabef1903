"""The program changes, or serves two tenants, while its ledger stays."""

import contextlib
from typing import Annotated

import pytest

from tests.durability.shop import NO_LOOPS, ORDER, ending, waiting, yes
from toolsdk import Irreversible, tool
from toolsdk.guards import Injected
from toolsdk.testing import Crash, with_faults


def releases(bank, sent):
    def first(order: str, currency: str = "EUR") -> str:
        sent.append(currency)
        return bank.charge(order)

    def added(order: str, currency: str = "EUR", channel: str = "web") -> str:
        return first(order, currency)

    def changed(order: str, currency: str = "USD") -> str:
        return first(order, currency)

    def removed(order: str) -> str:
        return first(order)

    return {each.__name__: each for each in (first, added, changed, removed)}


@pytest.fixture
def sent():
    return []


@pytest.fixture
def deploy(make_box, bank, sent):
    def make(release, *faults, key=(), approve=yes):
        pay = tool(releases(bank, sent)[release], name="pay", effect=Irreversible(key=key))
        return make_box(with_faults(pay, *faults), approve=approve, **NO_LOOPS)

    return make


@pytest.mark.parametrize("key", [(), "order"], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize(
    ("fault", "then"), [(None, "replayed"), ("lose_reply", "outcome_unknown"), ("crash_after", "outcome_unknown")]
)
def test_a_deploy_does_not_make_an_old_call_look_new(deploy, bank, clock, fault, then, key):
    with contextlib.suppress(Crash):
        deploy("first", fault, key=key).run("r").call("pay", ORDER)
    clock.advance(60)
    for release in ("added", "changed", "removed", "first"):
        assert ending(deploy(release, key=key).run("r").call("pay", ORDER)) == then, release
    assert ending(deploy("changed", key=key).run("r").call("pay", ORDER | {"currency": "EUR"})) == then
    assert ending(deploy("added", key=key).run("r").call("pay", ORDER | {"channel": "web"})) == then
    assert bank.charges() == {"o1": 1}


@pytest.mark.parametrize("key", [(), "order"], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize("release", ["added", "changed"])
@pytest.mark.parametrize("how", ["call", "resume"])
def test_after_a_deploy_only_what_was_approved_runs(deploy, sent, release, how, key):
    before = deploy("first", key=key, approve=None)
    before.run("r").call("pay", ORDER)
    before.inbox.approve(waiting(before, "approval").id, by="manager")
    run = deploy(release, key=key, approve=None).run("r")
    (result,) = [run.call("pay", ORDER)] if how == "call" else run.resume()
    asks_again = (release, how) == ("changed", "call")
    assert (ending(result), sent) == (("approval_required", []) if asks_again else ("ran", ["EUR"]))
    run.call("pay", ORDER)
    assert len(sent) == (not asks_again)


def test_an_approval_expires_while_no_process_runs(deploy, clock, sent):
    box = deploy("first", approve=None)
    box.run("r").call("pay", ORDER)
    box.inbox.approve(waiting(box, "approval").id, by="manager")
    clock.advance(24 * 3600)
    assert [*map(ending, deploy("first", approve=None).run("r").resume())] == ["approval_required"]
    assert sent == []


def tenant_payment(bank, key):
    @tool(effect=Irreversible(key=key))
    def pay(order: str, tenant: Annotated[str, Injected("tenant")]) -> str:
        return bank.charge(f"{tenant} {order}")

    return pay


@pytest.mark.parametrize("key", [(), ("tenant", "order")], ids=["unkeyed", "keyed"])
def test_two_tenants_with_one_order_id_share_no_effect_and_no_approval(make_box, bank, key):
    box = make_box(tenant_payment(bank, key), **NO_LOOPS)
    north, south = (box.run("shared", context={"tenant": name}) for name in ("north", "south"))
    north.call("pay", ORDER, call_id="c1")
    box.inbox.approve(waiting(box, "approval").id, by="manager")
    assert ending(south.call("pay", ORDER, call_id="c1")) == "approval_required"
    assert [result.value for result in south.resume()] == ["north o1/1"]  # The approval names its tenant.
    box.inbox.approve(waiting(box, "approval").id, by="manager")
    assert south.call("pay", ORDER, call_id="c1").value == "south o1/1"
    assert north.call("pay", ORDER, call_id="c1").value == "north o1/1"
    assert bank.charges() == {"north o1": 1, "south o1": 1}


def test_a_key_that_leaves_out_the_tenant_conflicts_and_shows_nothing(make_box, bank):
    box = make_box(tenant_payment(bank, "order"), approve=yes)
    box.run("n", context={"tenant": "north"}).call("pay", ORDER)
    refusal = box.run("s", context={"tenant": "south"}).call("pay", ORDER)
    assert ending(refusal) == "conflict"
    assert "north" not in refusal.render()
    assert bank.charges() == {"north o1": 1}
