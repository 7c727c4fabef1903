"""Typed results, at-most-once effects and four-tier recovery for an LLM agent's tools."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from toolsdk._box.decorator import tool
from toolsdk._call.calls import current_call
from toolsdk._declare.policy import Decision, Limit, Policy, Rule
from toolsdk._declare.side_effects import Call, DryRunnable, Irreversible, ReadOnly, Reversible
from toolsdk._declare.spec import Scored
from toolsdk._errors import LedgerError, UsageError
from toolsdk._replies import sniff
from toolsdk._results.variants import Empty, Error, Found, LowConfidence, Recovery, Result, ResultError

if TYPE_CHECKING:
    from toolsdk._box.ready_tools import read_more
    from toolsdk._box.run import Run
    from toolsdk._box.toolbox import Toolbox
    from toolsdk._classify.refusals import refusals
    from toolsdk._cli.terminal import approve_at_terminal
    from toolsdk._engine.audit import EffectInfo
    from toolsdk._engine.receipts import Receipt
    from toolsdk._engine.rollback import Rollback
    from toolsdk._ledger.records import Event, InboxItem
    from toolsdk._trace.finding import Finding
else:
    # A module that only declares tools does not pay for loading these.
    _ON_FIRST_USE = {
        "read_more": "_box.ready_tools",
        "Run": "_box.run",
        "Toolbox": "_box.toolbox",
        "EffectInfo": "_engine.audit",
        "Receipt": "_engine.receipts",
        "Rollback": "_engine.rollback",
        "refusals": "_classify.refusals",
        "approve_at_terminal": "_cli.terminal",
        "Event": "_ledger.records",
        "InboxItem": "_ledger.records",
        "Finding": "_trace.finding",
    }

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'toolsdk' has no attribute {name!r}")
        return getattr(_import_module(f"toolsdk.{_ON_FIRST_USE[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


__all__ = [
    "Call",
    "Decision",
    "DryRunnable",
    "EffectInfo",
    "Empty",
    "Error",
    "Event",
    "Finding",
    "Found",
    "InboxItem",
    "Irreversible",
    "LedgerError",
    "Limit",
    "LowConfidence",
    "Policy",
    "ReadOnly",
    "Receipt",
    "Recovery",
    "Result",
    "ResultError",
    "Reversible",
    "Rollback",
    "Rule",
    "Run",
    "Scored",
    "Toolbox",
    "UsageError",
    "approve_at_terminal",
    "current_call",
    "read_more",
    "refusals",
    "sniff",
    "tool",
]
