import asyncio
import functools
from typing import Annotated

import pytest

from toolsdk import Empty, Error, Found, Irreversible, Policy, ReadOnly, Reversible, UsageError, current_call, tool
from toolsdk.guards import From, Injected
from toolsdk.testing import (
    Crash,
    FakeClock,
    acheck_at_most_once,
    assert_result,
    check_at_most_once,
    throwaway_toolbox,
    with_faults,
)

YES = Policy(approve=lambda item: True)
UNKNOWN = {"no_fault": "found"} | dict.fromkeys(
    ["fail_before", "lose_reply", "crash_before", "crash_after"], "outcome_unknown"
)


def new_order(id):
    return {"order": id}


class Till:
    def __init__(self):
        self.charges = []

    def count(self):
        return len(self.charges)

    def find(self, call):
        return Found("receipt") if call.args["order"] in self.charges else Empty("no such charge", {})

    def plain(self, order: str) -> str:
        self.charges.append(order)
        return "receipt"

    async def coroutine(self, order: str) -> str:
        await asyncio.sleep(0)
        return self.plain(order)

    def generator(self, order: str):
        yield self.plain(order)

    async def stream(self, order: str):
        yield self.plain(order)

    def deferred(self, order: str):
        return self.coroutine(order)

    def deduping(self, order: str) -> str:
        return "receipt" if current_call().key in self.charges else self.plain(current_call().key)

    @tool(effect=Irreversible(verify=lambda call: call.owner.find(call)))
    def method(self, order: str) -> str:
        """Charge an order."""
        return self.plain(order)


@pytest.fixture
def till():
    return Till()


@pytest.mark.parametrize("body", ["plain", "coroutine", "generator", "stream", "deferred"])
@pytest.mark.parametrize(
    ("fault", "charges"), [("fail_before", 0), ("lose_reply", 1), ("crash_before", 0), ("crash_after", 1)]
)
def test_a_fault_strikes_once_on_its_side_of_the_effect(till, body, fault, charges):
    pay = with_faults(tool(getattr(till, body), name="pay", effect=Irreversible(key="order")), None, fault)
    run = throwaway_toolbox([pay], policy=YES).run("r")
    assert_result(run.call("pay", {"order": "first"}), Found)
    if fault.startswith("crash"):
        with pytest.raises(Crash):
            run.call("pay", {"order": "struck"})
    else:
        assert_result(run.call("pay", {"order": "struck"}), Error, code="outcome_unknown")
    assert_result(run.call("pay", {"order": "last"}), Found)
    assert till.charges == ["first", *["struck"] * charges, "last"]


def test_the_copy_keeps_its_declaration_and_the_original_stays_sound(till):
    for original in (till.method, tool(functools.partial(Till.plain, till), name="pay", effect=Irreversible())):
        faulty = with_faults(original, "crash_before")
        assert throwaway_toolbox([faulty]).schemas() == throwaway_toolbox([original]).schemas()
        with throwaway_toolbox([original], policy=YES).run("r"):
            assert_result(original("o1"), Found)
        with throwaway_toolbox([faulty], policy=YES).run("r"), pytest.raises(Crash):
            faulty("o2")


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_crash_records_nothing_even_for_the_calls_around_it(till, timeout):
    pay = with_faults(tool(till.plain, name="pay", effect=Irreversible(), timeout=timeout), "crash_after")
    checkout, clock = tool(lambda: pay("o1"), name="checkout"), FakeClock()
    box = throwaway_toolbox([pay, checkout], policy=YES, clock=clock)
    with pytest.raises(Crash):
        box.run("r").call("checkout")
    assert box.run("r").trace()[-1].data["state"] == "running"
    assert box.inbox.pending() == []
    clock.advance(box.policy.lease)
    assert [item.kind for item in box.inbox.pending()] == ["outcome"]


@pytest.mark.parametrize("body", ["plain", "coroutine"])
@pytest.mark.parametrize("effect", [Irreversible(), Irreversible(key="order"), Reversible(undo=lambda call, _: None)])
def test_a_plain_write_passes_and_leaves_its_faults_to_a_person(till, body, effect):
    assert check_at_most_once(tool(getattr(till, body), effect=effect), new_order, count=till.count) == UNKNOWN


def test_the_endings_show_what_verify_and_idempotent_buy(till):
    found = dict.fromkeys(UNKNOWN, "found")
    assert check_at_most_once(till.method, new_order, count=till.count) == found
    deduping = tool(till.deduping, effect=Irreversible(idempotent=True))
    assert check_at_most_once(deduping, new_order, count=till.count) == found


def test_a_repeatable_write_is_only_redelivered(till):
    endings = check_at_most_once(tool(till.plain, effect=Irreversible(repeatable=True)), new_order, count=till.count)
    assert (endings["lose_reply"], till.count()) == ("timeout", 3)


MISTAKES = {
    "the service does not dedupe": ({"effect": Irreversible(idempotent=True)}, "ran 2 times under lose_reply"),
    "verify never finds it": (
        {"effect": Irreversible(verify=lambda call: Empty("none", {}))},
        "ran 2 times under lose_reply",
    ),
    "verify always finds it": (
        {"effect": Irreversible(verify=lambda call: Found("receipt"))},
        "success that never happened under fail_before",
    ),
    "a timeout is called harmless": (
        {"effect": Irreversible(), "errors": {OSError: "rejected"}},
        "ran 2 times under lose_reply",
    ),
}


@pytest.mark.parametrize("body", ["plain", "coroutine"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_it_reports_a_tool_that_runs_twice_or_lies(till, mistake, body):
    options, message = MISTAKES[mistake]
    pay = tool(getattr(till, body), **options)
    with pytest.raises(AssertionError, match=message):
        check_at_most_once(pay, new_order, count=till.count)
    with pytest.raises(AssertionError, match=message):
        asyncio.run(acheck_at_most_once(pay, new_order, count=till.count))


def test_the_async_check_stays_on_the_callers_loop(till):
    async def pay(order: str) -> str:
        loops.add(asyncio.get_running_loop())
        return till.plain(order)

    async def count():
        loops.add(asyncio.get_running_loop())
        return till.count()

    loops = set()
    assert asyncio.run(acheck_at_most_once(tool(pay, effect=Irreversible()), new_order, count=count)) == UNKNOWN
    assert len(loops) == 1


def test_a_guarded_tool_is_checked_after_its_setup_and_never_passes_without_running(till):
    @tool(effect=ReadOnly())
    def search() -> dict:
        return {"offer": "F1"}

    @tool(effect=Irreversible())
    def book(order: str, offer: Annotated[str, From("search", "offer")], user: Annotated[str, Injected("user")]) -> str:
        return till.plain(order)

    def setup(run):
        run.context["user"] = "u1"
        search()

    check = functools.partial(
        check_at_most_once, book, lambda id: {"order": id, "offer": "F1"}, count=till.count, others=[search]
    )
    assert check(setup=setup) == UNKNOWN
    with pytest.raises(AssertionError, match=r"nothing is proved.*user"):
        check()


def test_misuse_names_the_fix(till):
    with pytest.raises(UsageError, match="is no write"):
        check_at_most_once(tool(till.plain), new_order, count=till.count)
    with pytest.raises(UsageError, match="lambda id"):
        check_at_most_once(till.method, {"order": "o1"}, count=till.count)
    with pytest.raises(UsageError, match="number of effects"):
        check_at_most_once(till.method, new_order, count=lambda: till.charges)
