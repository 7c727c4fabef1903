"""The scripted model, and what happens around it. Both agents get exactly these calls, whatever they answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from examples.booking.agents import PlainAgent, ToolsdkAgent
from examples.booking.airline import Airline, Fault


@dataclass
class ModelCall:
    """A call with no `title` is routine, and is not shown."""

    tool: str
    arguments: dict[str, Any]
    title: str = ""


@dataclass
class Event:
    title: str
    happen: Callable[[PlainAgent | ToolsdkAgent, Airline], str]


@dataclass
class Trip:
    title: str
    airline: Callable[[], Airline]
    script: list[ModelCall | Event]


def raise_fare(_: object, airline: Airline) -> str:
    airline.lowest_fare += 45
    return ""


ROUTE = {"origin": "ORD", "destination": "PWM", "day": "2027-03-12"}
OFFER = {"offer_id": "PWM-Qx10"}
HOLD = {"hold_id": "H1"}
USER_ANSWERS = Event('The user says: "Portland, Maine."', lambda agent, _: agent.hear_user("PWM"))

BAD_DAY = Trip(
    "Chicago to Portland, on a bad day",
    lambda: Airline([Fault.SEARCH_503, Fault.ERROR_INSIDE_200, Fault.CHARGE_REPLY_LOST]),
    [
        ModelCall("find_airport", {"city": "Portland"}, "Two cities have that name"),
        USER_ANSWERS,
        ModelCall("search", ROUTE | {"max_price": 200}, "A $200 filter removes every flight"),
        ModelCall("search", ROUTE, "The airline answers 503, once"),
        ModelCall("search", ROUTE | {"destination": "PDX"}, "The model drifts to the other Portland"),
        ModelCall("search", ROUTE, "The reply is over 50 KB"),
        ModelCall("select", {"offer_id": "PWM-QX10"}, "The model changes the case of an id"),
        ModelCall("select", OFFER),
        ModelCall("company_policy", {}),
        ModelCall("baggage", {"cabin": "coach"}, "A function returns its failure"),
        ModelCall("price", OFFER, "The airline fails inside a 200"),
        ModelCall("hold", OFFER, "The model holds a seat that has no price"),
        ModelCall("select", OFFER),
        ModelCall("price", OFFER),
        ModelCall("hold", OFFER),
        ModelCall("pay", HOLD, "The fare is over the company's limit"),
        Event("The manager approves", lambda agent, _: agent.ask_manager()),
        Event("The airline raises the fare by $45, and will lose its reply to the first charge", raise_fare),
        ModelCall("pay", HOLD, "The model pays"),
        Event("The manager looks again", lambda agent, _: agent.ask_manager()),
        ModelCall("pay", HOLD, "It pays again; toolsdk looks up a lost reply"),
        ModelCall("ticket", HOLD, "The ticket is issued"),
    ],
)

NO_TICKET = Trip(
    "A cheaper trip, already held and paid for, whose ticket fails",
    lambda: Airline([Fault.TICKET_REFUSED], lowest_fare=310),
    [
        Event("", USER_ANSWERS.happen),
        ModelCall("search", ROUTE),
        ModelCall("select", OFFER),
        ModelCall("company_policy", {}),
        ModelCall("price", OFFER),
        ModelCall("hold", OFFER),
        ModelCall("pay", HOLD),
        ModelCall("ticket", HOLD, "The carrier refuses"),
        Event("The application gives up", lambda agent, _: agent.give_up()),
    ],
)
