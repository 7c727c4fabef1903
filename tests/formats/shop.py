"""The program that wrote the ledgers in this folder. Add to it, but keep what old ledgers rely on.

python -m tests.formats.shop     writes the ledger of the current format, if there is none
"""

import contextlib
import sqlite3
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from toolsdk import DryRunnable, Irreversible, Policy, ReadOnly, Reversible, Toolbox, tool
from toolsdk._ledger.schema import MIGRATIONS
from toolsdk.guards import After, From, Gate, Injected, Pinned
from toolsdk.planning import Step, execute, ref
from toolsdk.testing import Crash, with_faults

FOLDER = Path(__file__).parent
CENTURY = 100 * 365 * 86400
MAIL = {"letter": {"to": "Zoë", "day": "2030-05-01", "tags": ["b", "a"]}}
BOOKING = {"offer_id": "xK9", "city": "DED"}


class Letter(BaseModel):
    to: str
    day: date
    tags: set[str]
    copies: int = 1


class Receipt(BaseModel):
    order: str
    amount: Decimal


class Trip:
    def plan(self, situation):
        return [Step("search"), Step("pay", {"order": ref("search", 0, "offer_id"), "amount": 5})]

    def revise(self, situation):
        return None


class Shop:
    def __init__(self, ledger, *faults, **options):
        self.did = did = []

        @tool(effect=ReadOnly())
        def search() -> list[dict]:
            did.append("search")
            return [{"offer_id": "xK9"}]

        @tool(effect=Reversible(undo=lambda call, value: did.append(f"release {value}")), requires=[After("search")])
        def hold(
            offer_id: Annotated[str, From("search", "offer_id")],
            city: Annotated[str, Pinned("city")],
            user: Annotated[str, Injected("user")],
        ) -> str:
            did.append("hold")
            return f"{offer_id} for {user}"

        @tool(effect=DryRunnable(preview=lambda call: {"total": call.args["amount"]}, key="order"), cost="amount")
        def pay(order: str, amount: Decimal) -> Receipt:
            did.append(f"pay {order}")
            return Receipt(order=order, amount=amount)

        @tool(effect=Irreversible())
        def mail(letter: Letter) -> None:
            did.append("mail")

        self.gate = Gate("plan", ["short"], lambda artifact, criteria: did.append("audit") or "PASS")
        policy = Policy(budget=100, approval_ttl=CENTURY, request_ttl=CENTURY)
        self.box = Toolbox([search, hold, with_faults(pay, *faults), mail], policy=policy, ledger=ledger, **options)

    def approved(self, run, name, arguments):
        self.box.inbox.approve(run.call(name, arguments).recovery.inbox_id, by="finance")


def write(path):
    shop = Shop(path, None, "lose_reply", "crash_after")
    run = shop.box.run("done", facts={"city": "DED"}, context={"user": "u42"})
    run.plan(["pay", "check in"])
    run.call("search")
    run.call("hold", BOOKING)
    run.review(shop.gate, {"steps": 2})
    for name, arguments in (("pay", {"order": "A1", "amount": "90.50"}), ("mail", MAIL)):
        shop.approved(run, name, arguments)
        run.call(name, arguments, call_id=name).unwrap()
    run.done("pay")
    for name in ("lost", "crashed", "approved"):
        shop.approved(run := shop.box.run(name), "pay", {"order": name, "amount": 5})
        if name != "approved":
            with contextlib.suppress(Crash):
                run.call("pay", {"order": name, "amount": 5})
    run = shop.box.run("denied")
    shop.box.inbox.deny(run.call("mail", MAIL).recovery.inbox_id, by="legal", reason="not yet")
    shop.box.run("asking").ask("Which day?")
    execute(shop.box.run("planned"), Trip(), "a trip")
    shop.box.close()
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = DELETE; VACUUM")


if __name__ == "__main__":
    path = FOLDER / f"format-{len(MIGRATIONS)}.db"
    assert not path.exists(), "A released ledger is never written again."
    write(path)
