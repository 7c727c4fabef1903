"""A support desk whose calls wait in every way that the inbox shows."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from toolsdk import DryRunnable, Irreversible, Policy, ReadOnly, Rule, Toolbox, tool


class Address(BaseModel):
    street: str
    city: str


class Line(BaseModel):
    sku: str
    quantity: int = Field(ge=1)


class Desk:
    def __init__(self, ledger, **options):
        self.done, self.balance = [], 5000

        @tool(effect=ReadOnly())
        def find_order(order_id: str) -> dict:
            """Look up an order."""
            return {"item": "Walnut desk", "paid": 900, "status": "arrived damaged"}

        @tool(effect=Irreversible(key="order_id"))
        def send_refund(order_id: str, amount: Annotated[int, Field(gt=0)], note: str = "") -> str:
            """Send money back to the card that paid for an order."""
            self.done.append((order_id, amount, note))
            return f"refunded {amount}"

        @tool(effect=DryRunnable(preview=lambda call: {"balance_after": self.balance - call.args["amount"]}))
        def give_credit(customer: str, amount: int, password: str = "") -> str:
            """Add store credit to a customer's account."""
            self.done.append((customer, amount))
            return "credited"

        @tool(effect=Irreversible(key="order_id"))
        def ship_replacement(
            order_id: str,
            price: Decimal,
            weight: float,
            insured: bool,
            speed: Literal["standard", "express"],
            address: Address,
            lines: list[Line],
            notify: list[str],
            letter: str,
            deliver_on: date,
            floor: Annotated[int | None, Field(description="Where there is no lift.")] = None,
            gift_note: str | None = None,
            bill_to: Address | None = None,
        ) -> str:
            """Ship a new item in place of a damaged one."""
            self.done.append({name: value for name, value in locals().items() if name != "self"})
            return "shipped"

        @tool(effect=Irreversible(key="order_id", settle=0))
        def book_pickup(order_id: str) -> str:
            """Ask the courier to collect a return."""
            raise TimeoutError("the courier did not reply")

        rules = [
            Rule("large refunds", lambda call: call.args["amount"] > 2000, "ask", tools=["send_refund"], approvals=2),
            Rule("small refunds", lambda call: call.args["amount"] <= 20, "allow", tools=["send_refund"]),
            Rule("pickups", lambda call: True, "allow", tools=["book_pickup"]),
        ]
        tools = [find_order, send_refund, give_credit, ship_replacement, book_pickup]
        self.box = Toolbox(tools, policy=Policy(rules=rules, wait=lambda _: 0), ledger=ledger, **options)

    def ask(self, name, args, run="chat-1", tenant=None):
        """The item that the call leaves waiting."""
        return self.box.inbox.get(self.box.run(run, tenant=tenant).call(name, args).recovery.inbox_id)

    def refund(self, order="A-1001", amount=900, note="", **where):
        return self.ask("send_refund", {"order_id": order, "amount": amount, "note": note}, **where)

    def paid(self, order, run="chat-1", tenant=None, note=""):
        args = {"order_id": order, "amount": 5, "note": note}
        assert self.box.run(run, tenant=tenant).call("send_refund", args).value == "refunded 5"

    def shipment(self, **changes):
        return self.ask("ship_replacement", SHIPMENT | changes)

    def unknown(self, order="A-1001", **where):
        return self.ask("book_pickup", {"order_id": order}, **where)

    def question(self, text="May a desk be returned after 45 days?", run="chat-1", tenant=None):
        self.box.run(run, tenant=tenant).ask(text)
        return self.box.inbox.pending(kind="question")[-1]

    def now(self, item):
        return self.box.inbox.get(item.id)


SHIPMENT = {
    "order_id": "A-1001",
    "price": Decimal("19.90"),
    "weight": 12.5,
    "insured": True,
    "speed": "standard",
    "address": Address(street="1 Mill Lane", city="Leeds"),
    "lines": [Line(sku="DESK-1", quantity=1), Line(sku="LEG-4", quantity=4)],
    "notify": ["buyer@example.com"],
    "letter": "\nDear customer,\n\n  We are sorry.\n",
    "deliver_on": date(2031, 3, 4),
    "floor": None,
    "gift_note": "Enjoy",
    "bill_to": None,
}
