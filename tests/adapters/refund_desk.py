"""A desk whose refunds wait for a person, and each thing that a person can then do in the inbox."""

from typing import Annotated, NamedTuple

import pytest

from toolsdk import Error, Irreversible, Policy, ReadOnly, Rule, Toolbox, tool
from toolsdk.guards import Injected
from toolsdk.testing import FakeClock

REFUND = {"order": "A", "amount": 900}
LARGE = {"order": "A", "amount": 9000}


class RefundDesk:
    """Each `box()` is what a restarted process would have: the same ledger file, and nothing else."""

    def __init__(self, ledger):
        self.ledger, self.clock, self.key = str(ledger), FakeClock(), None
        self.refunds, self.events, self.boxes, self.times_out = [], [], [], False

    def box(self):
        @tool(effect=Irreversible(key=self.key))
        def refund(order: str, amount: int) -> str:
            self.refunds.append(amount)
            if self.times_out:
                raise TimeoutError("no reply")
            return f"receipt-{amount}"

        @tool(effect=Irreversible())
        def close(account: str, clerk: Annotated[str, Injected("clerk")]) -> str:
            return f"closed at desk {clerk[-1]}"

        @tool(effect=ReadOnly())
        def status() -> str:
            return "open"

        @tool(effect=ReadOnly())
        def archive(page: int) -> str:
            return Error("rejected", "No such page.")

        large = Rule("large", when=lambda call: call.args["amount"] > 5000, then="ask", tools=["refund"], approvals=2)
        policy = Policy(rules=[large], wait=lambda _: 0, observers=[self.events.append])
        tools = [refund, close, status, archive]
        self.boxes.append(Toolbox(tools, policy=policy, ledger=self.ledger, clock=self.clock))
        return self.boxes[-1]

    def waiting(self):
        return self.box().inbox.pending()

    def count(self, kind):
        return sum(event.kind == kind for event in self.events)

    def close(self):
        for box in self.boxes:
            box.close()


class Case(NamedTuple):
    steps: str
    """What happens elsewhere while the call waits."""
    words: tuple[str, ...]
    """What the model must then read."""
    refunds: list[int]
    arguments: dict = REFUND

    def happen(self, desk):
        box = desk.box()
        [item] = box.inbox.pending()

        def lose_the_reply():
            desk.times_out = True
            box.resume()
            box.inbox.resolve(box.inbox.pending()[0].id, happened=True, value="receipt-found", by="finance")

        steps = {
            "approve": lambda: box.inbox.approve(item.id, by="finance"),
            "second": lambda: box.inbox.approve(item.id, by="manager"),
            "edit": lambda: box.inbox.approve(item.id, by="finance", args={"amount": 450}),
            "deny": lambda: box.inbox.deny(item.id, by="finance", reason="too dear"),
            "revoke": lambda: box.inbox.revoke(item.id, by="auditor"),
            "lapse": lambda: desk.clock.advance(8 * 86_400),
            "resume": box.resume,
            "settle": lose_the_reply,
        }
        for step in self.steps.split():
            steps[step]()


CASES = [
    Case("approve", ("receipt-900",), [900]),
    Case("approve resume", ("receipt-900",), [900]),
    Case("edit", ("receipt-450", "finance", "amount"), [450]),
    Case("edit resume", ("receipt-450", "finance", "amount"), [450]),
    Case("deny", ("too dear",), []),
    Case("approve revoke", ("auditor",), []),
    Case("lapse", ("in time",), []),
    Case("approve second", ("receipt-9000",), [9000], LARGE),
    Case("approve settle", ("receipt-found",), [900]),
]


def cases(*, without=()):
    chosen = [each for each in CASES if each.steps not in without]
    return pytest.mark.parametrize("case", chosen, ids=lambda each: each.steps)


def missing(case, text):
    return [word for word in case.words if word not in text]
