"""Refuse a call that may write while a person has halted writes."""

from __future__ import annotations

from toolsdk._call.endings import Refused
from toolsdk._call.run_calls import RunCall
from toolsdk._ledger import halts
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Error


def halted(tx: Tx, call: RunCall) -> Refused | None:
    """It is no failure of the model's, so it does not count, and no run asks its own question about it."""
    if call.spec.reads or (halt := halts.on(call.spec.name, halts.standing(tx))) is None:
        return None
    what, why = halt.tool or "all writes", f" The reason: {halt.reason}" if halt.reason else ""
    message = f"{halt.by} has halted {what} for now.{why}"
    return Refused(Error("stopped", message), counts=False)
