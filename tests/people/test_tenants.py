import asyncio
from typing import Annotated

import pytest

from tests.people.refunds import ALLOW, CALL, Books, asked, values
from tests.support.till import only, outcome
from toolsdk import Irreversible, ReadOnly, UsageError, tool
from toolsdk._ledger import prune
from toolsdk.extend import keyed_digest
from toolsdk.guards import Injected


@tool(effect=ReadOnly())
def whose(tenant: Annotated[str, Injected("tenant")]) -> str:
    return tenant


def test_a_run_keeps_its_tenant(make_box):
    make_box().run("r", tenant="acme")
    box = make_box(whose)
    for _ in range(2):
        with box.run("r", context={"tenant": "globex"}):
            assert whose().value == "acme"
        assert (box.run("r").tenant, asyncio.run(box.run("r").atenant())) == ("acme", "acme")
        with pytest.raises(UsageError, match="another tenant"):
            box.run("r", tenant="globex", facts={"seen": True})
        assert dict(box.run("r").facts) == {}
        prune.prune(box._ledger, 0)


def test_with_no_tenant_the_context_fills_it(make_box):
    box = make_box(whose)
    assert box.run("r", context={"tenant": "acme"}).call("whose").value == "acme" and box.run("r").tenant is None
    assert "box.run(..., tenant=...)" in box.run("r").call("whose").message


def test_on_an_event_loop_another_tenant_is_refused_before_anything_is_read_or_written(make_box, books):
    box = make_box(whose, books.tool(), rules=[ALLOW])

    async def main():
        box.run("r", tenant="acme")
        stranger = box.run("r", tenant="globex", facts={"seen": True})
        for operation in (lambda: stranger.acall("refund", CALL), stranger.atrace, stranger.aresume, stranger.atenant):
            with pytest.raises(UsageError, match="another tenant"):
                await operation()
        return await box.run("r").acall("whose")

    assert asyncio.run(main()).value == "acme"
    assert ([event.tool for event in box.run("r").trace() if event.kind != "rule"], books.amounts) == (["whose"], [])


def test_keys_are_separate_for_each_tenant(make_box, books):
    box = make_box(books.tool(key="order"))
    acme, globex, acme_too = (asked(box.run(name, tenant=name.rstrip("2"))) for name in ("acme", "globex", "acme2"))
    box.inbox.approve(acme, by="finance")
    box.resume()
    assert ([item.id for item in box.inbox.pending()], box.inbox.get(acme_too).status) == ([globex], "void")
    box.inbox.approve(globex, by="finance", args={"amount": 7})
    assert values(box.resume()) == ["refunded 7"]
    assert box.run("acme3", tenant="acme").call("refund", CALL).value == "refunded 900"
    assert books.amounts == [900, 7]
    assert len({keyed_digest(box.run(name), "refund", CALL) for name in ("acme", "acme2", "globex", "none")}) == 3


@pytest.mark.parametrize("script", [(), ("lost",)], ids=["done", "unknown"])
@pytest.mark.parametrize(("first", "second"), [(None, "acme"), ("acme", None)])
def test_turning_tenants_on_or_off_cannot_charge_twice(make_box, script, first, second):
    books = Books(*script)
    box = make_box(books.tool(key="order"), rules=[ALLOW])
    box.run("a", tenant=first).call("refund", CALL)
    result = box.run("b", tenant=second).call("refund", CALL)
    assert (result.code, books.amounts) == ("conflict", [900]) and "tenant" in result.message


def test_a_run_from_before_tenants_takes_one_with_all_that_waits(make_box, books):
    box = make_box(books.tool())
    item_id = asked(box.run("r"))
    assert asked(box.run("r", tenant="acme")) == item_id == only(box.inbox.pending(tenant="acme")).id


def test_a_resumed_call_has_its_tenant(make_box):
    @tool(effect=Irreversible())
    def close(tenant: Annotated[str, Injected("tenant")]) -> str:
        return f"closed {tenant}"

    box = make_box(close)
    box.inbox.approve(asked(box.run("r", tenant="acme"), {}, "close"), by="finance")
    assert values(box.resume()) == ["closed acme"] and outcome(box.run("r").call("close")) == "replayed"


@pytest.mark.parametrize("tenant", ["", " ", 7, "a\0b", "x" * 501])
def test_a_tenant_that_is_no_name_never_stands_for_all(make_box, tenant):
    box = make_box()
    for use in (lambda **given: box.run("r", **given), box.inbox.pending, box.effects, box.forget):
        with pytest.raises(UsageError, match="`tenant` is printable text"):
            use(tenant=tenant)
