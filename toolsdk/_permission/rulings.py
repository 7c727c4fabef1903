"""Apply a policy's rules to a call."""

from __future__ import annotations

from typing import Any, NamedTuple

from toolsdk._attempts.hooks import holds
from toolsdk._call.endings import Refused
from toolsdk._call.run_calls import RunCall
from toolsdk._data.describe import describe
from toolsdk._declare.policy import Rule, Ruling
from toolsdk._drivers.steps import Steps
from toolsdk._results.variants import Error

_STRICTNESS = ("allow", "ask", "deny")
_VERBS = {"allow": "allows", "ask": "asks for approval of", "deny": "denies"}


class Ruled(NamedTuple):
    then: Ruling
    why: str
    rule: str | None = None
    approvals: int = 1
    limits: tuple[str, ...] = ()
    """The limits that the call would pass, and that ask."""


def apply_rules(call: RunCall) -> Steps[Ruled]:
    """The strictest rule that matches, or else the effect's default."""
    matches = []
    for rule in call.policy.rules:
        ruled = _ruling(call, rule, (yield from holds(call, rule.when)))
        matches += [ruled] if ruled else []
        outcome = {"decision": ruled.then, "why": ruled.why} if ruled else {"decision": None}
        call.note("rule", rule=rule.name, args=call.shown, **outcome)
    if matches:
        return max(matches, key=lambda ruled: (_STRICTNESS.index(ruled.then), ruled.approvals))
    write = call.spec.write
    if write is not None and write.asks:
        return Ruled("ask", f"{call.spec.name} is {write.label.replace('_', '-')}, so it needs approval.")
    return Ruled("allow", "It needs no approval by default.")


def denied_since(call: RunCall) -> Steps[Refused | None]:
    """A hook may take hours, and a rule that denies may have come true meanwhile."""
    for rule in call.policy.rules:
        if rule.then == "deny" and (ruled := _ruling(call, rule, (yield from holds(call, rule.when)))):
            call.note("rule", rule=rule.name, args=call.shown, decision="deny", why=ruled.why)
            return Refused(Error("denied", ruled.why))
    return None


def _ruling(call: RunCall, rule: Rule, answer: Any) -> Ruled | None:
    """Any true value asks or denies. Only True allows, since a check that gives its reason for refusing is true too."""
    try:
        is_match = isinstance(answer, Exception) or bool(answer)
    except Exception as error:
        is_match, answer = True, error
    if isinstance(answer, Exception):
        return Ruled("deny", f"The rule {rule.name!r} raised {describe(answer)}, which denies.")
    if is_match and rule.then == "allow" and answer is not True:
        call.log("The rule %r gave a %s, and only True allows a call", rule.name, type(answer).__name__)
        return None
    by_many = f" by {rule.approvals} people" if rule.approvals > 1 else ""
    why = f"The rule {rule.name!r} {_VERBS[rule.then]} this call{by_many}."
    return Ruled(rule.then, why, rule.name, rule.approvals) if is_match else None
