"""With the database 10 ms away, round trips are most of what a call costs."""

import contextlib
import itertools
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.support.relay import Relay
from toolsdk import Irreversible, Policy, ReadOnly, Reversible, Rule, Toolbox, tool
from toolsdk.guards import After, From


class Contact(BaseModel):
    name: str | None = None


@tool(effect=ReadOnly())
def look(n: int) -> int:
    return n


@tool(effect=ReadOnly())
def search(n: int) -> list[dict]:
    return [{"id": f"id-{n}-{each}"} for each in range(100)]


@tool(effect=ReadOnly(), requires=[After("search")])
def compare(ids: list[Annotated[str, From("search", "id")]]) -> int:
    return len(ids)


@tool(effect=Irreversible())
def pay(n: int) -> int:
    return n


@tool(effect=Irreversible(key="n"))
def pay_by_key(n: int) -> int:
    return n


@tool(effect=Reversible(undo=lambda call, value: None))
def create(contact: Contact) -> str:
    return "ok"


@pytest.mark.parametrize(
    ("name", "arguments", "most"),
    [
        ("look", lambda n: {"n": n}, 4),
        ("search", lambda n: {"n": n}, 4),
        ("compare", lambda n: {"ids": [f"id-0-{each}" for each in range(100 - n)]}, 6),
        ("pay", lambda n: {"n": n}, 10),
        ("pay_by_key", lambda n: {"n": n}, 12),
        ("create", lambda n: {"contact": {"name": f"n{n}"}}, 12),
    ],
    ids=[
        "a read",
        "a search whose ids are remembered",
        "100 ids that are checked",
        "a write",
        "a keyed write",
        "a model",
    ],
)
def test_round_trips_of(postgres_ledger, name, arguments, most):
    with contextlib.closing(Relay(postgres_ledger)) as relay:
        policy = Policy(rules=[Rule("all", when=lambda call: True, then="allow")])
        box = Toolbox([look, search, compare, pay, pay_by_key, create], policy=policy, ledger=relay.url)
        run, numbers = box.run("r"), itertools.count(1)
        run.call("search", {"n": 0}).unwrap()

        def call():
            run.call(name, arguments(n := next(numbers)), call_id=f"c{n}").unwrap()

        # The pool may open another connection during any one call.
        trips = sorted(relay.count(call) for _ in range(5))
        box.close()
    assert 0 < trips[2] <= most, trips
