"""`extend.keyed_digest` lets an adapter know a keyed write again in another run."""

import uuid
from typing import Annotated

import pytest
from pydantic import Field, SecretStr

from toolsdk import Irreversible, Toolbox, UsageError, tool
from toolsdk.extend import keyed_digest
from toolsdk.guards import Injected


@tool(effect=Irreversible(key="order", ignore=["reason"]))
def refund(
    order: str,
    token: Annotated[SecretStr, Injected("token")],
    request: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)],
    amount: int = 5,
    reason: str = "",
) -> str:
    return "refunded"


def digest_of(token="first-token", **arguments):
    run = Toolbox([refund], ledger=":memory:").run(uuid.uuid4().hex, context={"token": SecretStr(token)})
    return keyed_digest(run, "refund", arguments)


def test_only_the_same_write_by_the_same_caller_has_the_same_digest():
    assert digest_of(order="A") == digest_of(order="A", amount=5, reason="late")
    others = [
        digest_of(order="A"),
        digest_of(order="B"),
        digest_of(order="A", amount=6),
        digest_of("second-token", order="A"),
    ]
    assert len(set(others)) == 4


def test_a_blank_key_has_no_digest_and_invalid_arguments_raise():
    assert digest_of(order=" ") is None
    with pytest.raises(UsageError, match="amount"):
        digest_of(order="A", amount="many")
