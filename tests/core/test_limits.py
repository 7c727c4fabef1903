"""Arguments at the stated limits, in a process that has 1 GB of memory."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, model_validator

from toolsdk import ReadOnly, tool
from toolsdk._data import pieces

PROGRAM = """
import json, resource, sys
from pydantic import create_model
from toolsdk import Irreversible, Policy, Toolbox, tool

Line = create_model("Line", **{f"field{n}": (int, ...) for n in range(60)})
Item = create_model("Item", a=(int, ...), b=(int, 0), c=(str, ""))

@tool(effect=Irreversible())
def order(lines: list[Line] = [], items: list[Item] = [], numbers: list[int] = [], text: str = "") -> str:
    return "ordered"

run = Toolbox([order], policy=Policy(approve=lambda item: True), ledger=":memory:").run("r")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
print(run.call("order", json.dumps(eval(sys.argv[1]), separators=(",", ":"))))
"""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("{'text': 'x' * 3_999_000}", "ordered"),
        ("{'text': 'x' * 4_000_001}", "Send less"),
        ("{'numbers': [1] * 499_000}", "ordered"),
        ("{'numbers': [1] * 500_001}", "Send less"),
        ("{'numbers': ['x'] * 499_000}", "do not fit"),
        ("{'items': [{'a': 1}] * 99_000}", "ordered"),
        ("{'items': [{'a': 1}] * 100_001}", "Send less"),
        ("{'lines': [{}] * 99_000}", "lines.field59: Field required"),
    ],
)
def test_a_call_under_the_limits_fits_and_one_over_them_is_refused(arguments, words):
    done = subprocess.run([sys.executable, "-c", PROGRAM, arguments], capture_output=True, text=True)
    assert words in done.stdout, done.stderr[-2000:]


def leaves(data, path=()):
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else (("*", item) for item in data):
            yield from leaves(value, (*path, key))
    else:
        yield path, data


nested = st.recursive(st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("abc"), inner))


@given(st.lists(nested))
def test_every_value_is_in_one_piece_under_its_own_keys(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "_PIECE", 3)
        assert sorted(leaf for piece in pieces.pieces(data) for leaf in leaves(piece)) == sorted(leaves(data))


class Line(BaseModel):
    cents: int

    @model_validator(mode="before")
    @classmethod
    def convert(cls, data):
        return data.update(cents=100 * data["cents"]) or data


class Invoice(BaseModel):
    currency: str
    lines: list[Line]

    @model_validator(mode="before")
    @classmethod
    def require_currency(cls, data):
        return data["currency"] and data


def test_trying_the_pieces_of_a_large_argument_changes_nothing():
    @tool(effect=ReadOnly())
    def total(invoice: Invoice, extra: list[Line]) -> set[int]:
        return {line.cents for line in invoice.lines + extra}

    lines = [[{"cents": 5} for _ in range(3000)] for _ in range(2)]
    assert total({"currency": "EUR", "lines": lines[0]}, lines[1]).value == {500}
