"""The desk's tools, and its rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from toolsdk import Irreversible, ReadOnly, Rule, Scored, tool
from toolsdk.guards import Injected
from toolsdk_adapters import httpx

Shop = Annotated[str, Injected("tenant")]
Dollars = Annotated[int, Field(gt=0, description="In dollars.")]

RULES = [
    Rule("up to $50", when=lambda call: call.args["amount"] <= 50, then="allow", tools=["refund"]),
    Rule("over $500", when=lambda call: call.args["amount"] > 500, then="ask", approvals=2, tools=["refund"]),
]


def tools_for(payments: httpx.Client) -> list[Callable[..., Any]]:
    @tool(effect=ReadOnly(), empty="no such order", confidence=Scored("score", margin=0.1), view=["order", "item"])
    def find_order(item: str, shop: Shop) -> list[dict[str, Any]]:
        """Find the customer's order by what they bought."""
        return payments.get("/orders", params={"shop": shop, "q": item}).raise_for_status().json()

    @tool(effect=Irreversible(key="order", ignore=["reason"], settle=5))
    def refund(order: str, amount: Dollars, reason: str, shop: Shop) -> dict[str, Any]:
        """Send money back to the customer's card."""
        refund = {"shop": shop, "order": order, "amount": amount}
        return payments.post("/refunds", json=refund).raise_for_status().json()

    return [find_order, refund]
