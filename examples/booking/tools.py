"""The booking tools, as a team might already have them, and the toolbox that wraps them unchanged.

To use them:

    with serving(Airline()) as url, httpx.Client(base_url=url) as http:
        desk = Desk(http)
        box = toolbox(desk, "ledger.db")
        run = box.run("trip", facts={"destination": "PWM"}, context={"token": desk.sign_in()})

Give the desk a `toolsdk_adapters.httpx.Client`, so that a failure which a body swallows still reaches the model.
"""

from __future__ import annotations

from datetime import date
from pathlib import Path
from typing import Annotated, Any

import httpx

from toolsdk import (
    Call,
    DryRunnable,
    Empty,
    Found,
    Irreversible,
    Policy,
    ReadOnly,
    Result,
    Reversible,
    Rule,
    Scored,
    Toolbox,
    tool,
)
from toolsdk.guards import After, From, Injected, Pinned

FARE_LIMIT = 400
"""In dollars. The company lets nobody pay more without a manager's approval."""
BAGS = {"economy": 1, "business": 2}
OFFER_SUMMARY = ["offer_id", "departs", "price"]

# The markers do nothing in a plain call. In a toolbox they are checked before the body runs.
Destination = Annotated[str, Pinned("destination")]
OfferId = Annotated[str, From("search", "offer_id")]
HoldId = Annotated[str, From("hold", "hold_id")]
Token = Annotated[str, Injected("token")]


class Desk:
    """Ordinary functions over an HTTP client. The reads have the usual flaw: `.get(...)` turns a failure to nothing."""

    def __init__(self, http: httpx.Client) -> None:
        self.http = http

    def find_airport(self, city: str) -> Any:
        """Find the airports that serve a city."""
        return self.http.get("/airports", params={"city": city}).json().get("airports", [])

    def search(self, origin: str, destination: Destination, day: date, max_price: int | None = None) -> Any:
        """List the flights between two airport codes on a day, cheapest first. Prices are in dollars."""
        params = {"origin": origin, "destination": destination, "day": str(day), "max_price": max_price}
        return self.http.get("/offers", params=params).json().get("offers", [])

    def select(self, offer_id: OfferId, token: Token) -> Any:
        """Choose an offer. The order is: select, company_policy, price, hold, pay, ticket."""
        return self.send("POST", "/selection", token, offer_id=offer_id)

    def company_policy(self) -> Any:
        """Read the company's travel policy."""
        return {"approval_needed_over": FARE_LIMIT}

    def baggage(self, cabin: str) -> Any:
        """Look up how many bags a cabin includes."""
        if cabin not in BAGS:  # Like much existing code, it reports its failure by returning it.
            return {"success": False, "message": f"No cabin is called {cabin}. Use {' or '.join(BAGS)}."}
        return {"bags": BAGS[cabin]}

    def price(self, offer_id: OfferId, token: Token) -> Any:
        """Get the current fare of the selected offer."""
        return self.http.get("/fare", params={"offer_id": offer_id}, headers={"X-Session": token}).json().get("fare")

    def hold(self, offer_id: OfferId, token: Token) -> Any:
        """Hold a seat on the priced offer. It does not fix the fare."""
        return self.send("POST", "/holds", token, offer_id=offer_id)

    def pay(self, hold_id: HoldId, token: Token) -> Any:
        """Charge the company's card with the current fare of a held seat."""
        return self.send("POST", "/charges", token, hold_id=hold_id)

    def ticket(self, hold_id: HoldId, token: Token) -> Any:
        """Issue the ticket for a paid seat."""
        return self.send("POST", "/tickets", token, hold_id=hold_id)

    def sign_in(self) -> str:
        """Open a session. This is the application's job, and no tool: the model never sees the token."""
        return str(self.send("POST", "/sessions", "")["token"])

    def send(self, method: str, path: str, token: str, **fields: str) -> Any:
        body, query = (fields, None) if method == "POST" else (None, fields)
        response = self.http.request(method, path, json=body, params=query, headers={"X-Session": token})
        return response.raise_for_status().json()


def toolbox(desk: Desk, ledger: str | Path, **policy: Any) -> Toolbox:
    """All that toolsdk adds: what each tool does to the world, how to check and undo it, and who may allow it."""

    def deselect(call: Call, _: Any) -> Any:
        return desk.send("DELETE", "/selection", call.args["token"])

    def release(call: Call, hold: Any) -> Any:
        return desk.send("DELETE", "/holds", call.args["token"], hold_id=hold["hold_id"])

    def quote(call: Call) -> Any:
        return desk.send("GET", "/quote", **call.args)

    def find_charge(call: Call) -> Result[Any]:
        charges = desk.send("GET", "/charges", **call.args)["charges"]
        return Found(charges[0]) if charges else Empty("The airline has no charge for this hold.")

    def refund(call: Call, charge: Any) -> Any:
        return desk.send("POST", "/refunds", call.args["token"], charge_id=charge["charge_id"])

    payment = DryRunnable(preview=quote, verify=find_charge, undo=refund, key="hold_id")
    tools = [
        tool(desk.find_airport, effect=ReadOnly(), confidence=Scored("score", at_least=0.6, margin=0.05)),
        tool(desk.search, effect=ReadOnly(), empty="No flights.", relax=["max_price"], view=OFFER_SUMMARY),
        tool(desk.select, effect=Reversible(undo=deselect)),
        tool(desk.company_policy, effect=ReadOnly()),
        tool(desk.baggage, effect=ReadOnly()),
        tool(desk.price, effect=ReadOnly(), requires=[After("select", same="offer_id")]),
        tool(desk.hold, effect=Reversible(undo=release), requires=[After("price", same="offer_id")]),
        tool(desk.pay, effect=payment, requires=[After("company_policy")]),
        tool(desk.ticket, effect=Irreversible(key="hold_id"), requires=[After("pay", same="hold_id")]),
    ]
    rules = [
        Rule("routine booking", when=lambda call: True, then="allow", tools=["pay", "ticket"]),
        Rule("fare limit", when=lambda call: quote(call)["amount"] > FARE_LIMIT, then="ask", tools=["pay"]),
    ]
    return Toolbox(tools, policy=Policy(rules=rules, **policy), ledger=ledger)
