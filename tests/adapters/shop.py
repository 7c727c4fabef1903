"""The service and tools that the adapters' tests share."""

import sqlite3
from contextlib import closing

from toolsdk import DryRunnable, Irreversible, Policy, ReadOnly, Reversible, Toolbox, tool


class Shop:
    """Counts what really happened, and keeps the trace of every toolbox made from it."""

    def __init__(self, ledger):
        self.ledger, self.price, self.times_out = str(ledger), 100, False
        self.charges, self.holds, self.events, self.boxes = [], [], [], []

    def box(self, *more, **policy):
        @tool(effect=ReadOnly(), empty="none in stock")
        def search(query: str, limit: int = 5) -> list[dict]:
            """Search the stock."""
            return [{"id": "o1", "name": 'Café "Zürich"\n'}] if query == "coffee" else []

        @tool(effect=DryRunnable(preview=lambda call: {"price": self.price}))
        def pay(order: str) -> dict:
            """Pay for an order."""
            self.charges.append(order)
            if self.times_out:
                raise TimeoutError("no reply")
            return {"paid": order}

        @tool(effect=Reversible(undo=lambda call, value: None))
        def hold(order: str) -> str:
            """Put an order on hold."""
            self.holds.append(order)
            return "held"

        @tool(effect=Irreversible())
        def mail(to: str) -> str:
            """Send the receipt."""
            return "sent"

        policy = Policy(wait=lambda _: 0, observers=[self.events.append], **policy)
        self.boxes.append(Toolbox([search, pay, hold, mail, *more], policy=policy, ledger=self.ledger))
        return self.boxes[-1]

    def count(self, kind, **data):
        return sum(event.kind == kind and data.items() <= event.data.items() for event in self.events)

    def stores(self, text):
        with closing(sqlite3.connect(self.ledger)) as ledger:
            return any(text in row for row in ledger.iterdump())

    def close(self):
        for box in self.boxes:
            box.close()
