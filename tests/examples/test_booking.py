import json
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from examples.booking.__main__ import play
from examples.booking.agents import ToolsdkAgent
from examples.booking.airline import Airline, Fault, serving
from examples.booking.script import BAD_DAY, HOLD, NO_TICKET, OFFER, ROUTE
from examples.booking.tools import Desk
from toolsdk.planning import Step, execute, ref

ROOT = Path(__file__).parents[2]


def amounts(entries):
    return [entry["amount"] for entry in entries]


@pytest.fixture
def airline():
    return Airline(lowest_fare=310)


@pytest.fixture
def agent(airline, tmp_path):
    with serving(airline) as url, closing(ToolsdkAgent(url, str(tmp_path / "ledger.db"))) as agent:
        agent.hear_user("PWM")
        yield agent


def test_the_demo_ends_with_one_charge_at_the_approved_price_and_leaves_no_files(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "80", "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "examples.booking"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"charges: +2 \(\$465 \+ \$465\) +charges: +1 \(\$465\)", done.stdout)
    assert re.search(r"approved: +\$420 +approved: +\$465", done.stdout)
    for shown in ("scripted", "low_confidence", "max_price=200", "HTTP 200", "Did you mean", "precondition_failed"):
        assert shown in " ".join(done.stdout.split())
    assert re.search(r'"success": false.* error rejected:', done.stdout)
    *_, last_part = done.stdout.split("The run's receipt")
    assert re.findall(r"^ +(\w[\w ]*: \w+)", last_part, re.MULTILINE) == [
        "Undone: select",
        "Undone: hold",
        "Undone: pay",
        "Not done: ticket",
    ]
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert list(tmp_path.iterdir()) == []


def test_every_fault_strikes_both_sides_and_only_the_plain_one_pays_twice():
    plain, guarded = play(BAD_DAY)
    assert (amounts(plain.charges), amounts(guarded.charges)) == ([465, 465], [465])
    assert (len(guarded.tickets), guarded.refunds, plain.faults, guarded.faults) == (1, [], set(), set())


def test_a_failed_ticket_rolls_back_the_payment_and_the_hold():
    plain, guarded = play(NO_TICKET)
    assert (amounts(guarded.charges), amounts(guarded.refunds), guarded.holds) == ([310], [310], {})
    assert (amounts(plain.charges), plain.refunds, len(plain.holds)) == ([310], [], 1)


def test_the_view_cuts_a_50_kb_reply_by_over_nine_tenths(agent, airline):
    airline.faults.add(Fault.SEARCH_503)
    result = agent.run.call("search", ROUTE)
    whole = len(json.dumps(result.value))
    assert whole > 50_000 and len(result.render()) < whole / 10
    assert len(json.loads(result.render())["value"]) == len(result.value)


def test_the_airline_enforces_its_order_and_its_token(agent, airline):
    agent.run.call("search", ROUTE)
    with httpx.Client(base_url=agent.url, trust_env=False) as http:
        for name, token, status in [("select", "made-up", 401), ("hold", agent.token, 400)]:
            with pytest.raises(httpx.HTTPStatusError, match=f"'{status} "):
                getattr(Desk(http), name)(**OFFER, token=token)
    assert airline.holds == {}


def test_the_model_can_neither_see_nor_send_the_token(agent):
    agent.run.call("search", ROUTE)
    assert agent.run.call("select", OFFER | {"token": "made-up"}).code == "invalid_arguments"
    assert all("token" not in schema["parameters"].get("properties", {}) for schema in agent.box.schemas())


def test_a_planner_books_over_http_and_an_abandoned_plan_is_refunded(agent, airline):
    class Planner:
        def plan(self, situation):
            if situation.tried:
                airline.faults.clear()
            offer = {"offer_id": ref("search", int(bool(situation.tried)), "offer_id")}
            hold = {name: ref("hold", name) for name in HOLD}
            reserve = [Step(name, offer) for name in ("select", "price", "hold")]
            return [Step("search", ROUTE), Step("company_policy"), *reserve, Step("pay", hold), Step("ticket", hold)]

        def revise(self, situation):
            return None

    airline.faults |= {Fault.TICKET_REFUSED, Fault.CHARGE_REPLY_LOST}
    assert execute(agent.run, Planner(), "Fly to Portland", undo_abandoned=True).status == "done"
    assert (amounts(airline.charges), amounts(airline.refunds), len(airline.tickets)) == ([310, 325], [310], 1)
