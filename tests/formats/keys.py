"""The program that wrote `format-1-keys.db`: keys as models send them, and every state that a write can be left in."""

import contextlib
import sqlite3
import sys

from toolsdk import Irreversible, Policy, Toolbox, tool

CENTURY = 100 * 365 * 86400
KEYS = {"done": 1001, "done as text": "1002", "unknown": 1003, "waiting": 1004, "approved": 1005, "blank": ""}


class Till:
    def __init__(self, ledger, **options):
        self.charged = []

        def charge(order, amount, password="none"):
            self.charged.append(order)
            if order == KEYS["unknown"]:
                raise TimeoutError
            return f"receipt {order} {password == 'plum tree'}"

        pay = tool(charge, effect=Irreversible(key="order"))
        self.box = Toolbox([pay], policy=Policy(approval_ttl=CENTURY), ledger=ledger, **options)

    def pay(self, run_id, order):
        return self.box.run(run_id).call("charge", {"order": order, "amount": 5, "password": "plum tree"})


def write(path):
    till = Till(path)
    for name, order in KEYS.items():
        item_id = till.pay(name, order).recovery.inbox_id
        if name != "waiting":
            till.box.inbox.approve(item_id, by="finance")
        if name not in ("waiting", "approved"):
            till.pay(name, order)
    till.box.inbox.deny(till.pay("denied", " ").recovery.inbox_id, by="finance")
    till.box.close()
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = DELETE; VACUUM")


if __name__ == "__main__":
    write(sys.argv[1])
