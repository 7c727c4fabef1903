"""A program whose every stored name is pinned. `identities.json` is what format 1 stored for it.

python -m tests.formats.identities     prints what this release stores
"""

import contextlib
import json
import sqlite3
import tempfile
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Unpack
from uuid import UUID

from pydantic import BaseModel, Field, SecretStr
from typing_extensions import TypedDict

from toolsdk import Irreversible, Policy, ReadOnly, Reversible, Toolbox, current_call, tool
from toolsdk.extend import Exchange, remember
from toolsdk.guards import After, From, Gate, Injected


class Colour(Enum):
    RED = "red"


class Line(BaseModel):
    sku: str
    count: int = 1
    tags: list[str] = Field(default_factory=list)


@dataclass
class Address:
    city: str
    floor: int = 0


class Payment(TypedDict):
    amount: int


VALUES = {
    "none": None,
    "truth": True,
    "whole number": 1001,
    "float": 0.1,
    "decimal": Decimal("90.50"),
    "text": 'Zoë said "\n"',
    "text that looks secret": "password=hunter2 sk-proj-0123456789abcdefghijklmnop",
    "bytes": b"abc",
    "bytes that are no text": b"\x89PNG\r\n\x1a\n\xff",
    "date": date(2030, 5, 1),
    "time with a zone": datetime(2030, 5, 1, 9, tzinfo=timezone(timedelta(hours=2))),
    "time in UTC": datetime(2030, 5, 1, 9, tzinfo=UTC),
    "duration": timedelta(hours=36),
    "uuid": UUID(int=7),
    "path": Path("/a/b"),
    "enum": Colour.RED,
    "list": [1, "1", [None]],
    "tuple": (1, 2),
    "set": {"b", "a"},
    "mapping": {"b": 1, 2: {"token": "x"}},
    "model": Line(sku="tea", count=2),
    "dataclass": Address("Pune"),
    "secret": SecretStr("hunter2"),
}


def stored():
    """Every digest, slot, key and memo name that the program leaves in a new ledger."""
    headers = []

    @tool(effect=ReadOnly())
    def search() -> list[dict]:
        return [{"offer_id": "xK9"}]

    @tool(effect=Reversible(undo=lambda call, value: None))
    def keep(value=None) -> str:
        return "kept"

    @tool(effect=Irreversible(key=("shop", "order")), requires=[After("search")])
    def pay(
        order: str, offer: Annotated[str, From("search", "offer_id")], shop: Annotated[str, Injected("shop")], tip=0
    ) -> str:
        with Exchange("POST", "https://bank.example/charges") as exchange:
            headers.append([current_call().key, exchange.idempotency_key])
        return "paid"

    @tool(effect=Reversible(undo=lambda call, value: None))
    def send(**payment: Unpack[Payment]) -> str:
        return "sent"

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ledger.db")
        box = Toolbox([search, keep, pay, send], policy=Policy(approve=lambda item: True), ledger=path)
        run = box.run("r", facts={"city": "DED"}, context={"shop": "acme"})
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as ledger:
            ledger.execute("UPDATE toolsdk_runs SET data = json_set(data, '$.nonce', 'fixed')")
            run.progress("message-1")
            run.plan(["pay"])
            run.review(Gate("plan", ["short"], lambda artifact, criteria: "PASS"), {"steps": 2})
            remember(run, "note", 1)
            run.call("search")
            run.call("pay", {"order": "A1", "offer": "xK9"}, call_id="c1").unwrap()
            run.call("send", {"amount": "5"}).unwrap()
            with run:
                for value in VALUES.values():
                    keep(value).unwrap()
            effects = [
                json.loads(data) for (data,) in ledger.execute("SELECT data FROM toolsdk_effects ORDER BY position")
            ]
            memos = [name for (name,) in ledger.execute("SELECT name FROM toolsdk_memos ORDER BY name")]
        box.close()
    return {
        "effects": {
            name: {field: effect[field] for field in ("id", "slot", "fingerprint")}
            for name, effect in zip(["a key", "open arguments", *VALUES], effects, strict=True)
        },
        "memos": memos,
        "idempotency keys": headers,
    }


if __name__ == "__main__":
    print(json.dumps(stored(), indent=1))
