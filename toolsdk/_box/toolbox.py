"""`Toolbox`: tools, a policy and a ledger."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypedDict, final

from toolsdk._box.decorator import bound_tool
from toolsdk._box.dependencies import watchers_of
from toolsdk._box.fact_mapping import setting
from toolsdk._box.inbox import Inbox
from toolsdk._box.run import Run
from toolsdk._call.session import BoundTool, Session
from toolsdk._checks import require
from toolsdk._clock import SYSTEM_CLOCK, Clock
from toolsdk._data.log import log
from toolsdk._declare.policy import DEFAULT_POLICY, Policy, for_tool
from toolsdk._declare.spec import NAME, NAME_RULE
from toolsdk._drivers.bridge import block_on, loop_is_running
from toolsdk._errors import near_match
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import Event
from toolsdk._ledger.transaction import Tx

_LONGEST_RUN_ID = 500


class ToolSchema(TypedDict):
    name: str
    description: str
    parameters: dict[str, Any]
    effect: str | None
    """read_only, reversible, dry_runnable, irreversible, or None if the tool declares none."""
    idempotent: bool


@final
class Toolbox:
    """Tools under one policy, with one ledger.

    `ledger` is a SQLite path, ":memory:" or a postgresql:// URL. The default is $TOOLSDK_LEDGER, or else
    .toolsdk/ledger.db in the project's folder. `clock` is for tests.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any]],
        *,
        policy: Policy | None = None,
        ledger: str | os.PathLike[str] | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        require(isinstance(tools, Iterable), "Toolbox takes a list of tools: Toolbox([search, pay]).")
        require(isinstance(policy, Policy | None), f"`policy` takes a Policy(...), not a {type(policy).__name__}.")
        self._tools = _by_name(tools)
        self._watchers = watchers_of(self._tools)
        self._policy = policy = policy or DEFAULT_POLICY
        rules = [rule for each in (policy, *policy.overrides.values()) for rule in each.rules]
        named = [("`overrides`", name) for name in policy.overrides]
        named += [(f"The rule {rule.name!r}", name) for rule in rules for name in rule.tools or ()]
        for who, name in named:
            hint = near_match(name, self._tools)
            require(name in self._tools, f"{who} names {name!r}, which is not in the toolbox.{hint}")
        _check_budgets(policy, self._tools)
        policies = {name: for_tool(policy, name) for name in (None, *(name for _, name in named))}

        def policy_for(tool: str | None) -> Policy:
            return policies.get(tool) or policies[None]

        self._policy_for = policy_for
        is_observed = any(each.observers for each in policies.values())
        self._ledger = Ledger(ledger, clock=clock, observe=partial(_notify, policy_for) if is_observed else None)
        self._unsaved: dict[str, Callable[[Tx], object]] = {}
        self._inbox = Inbox(self._ledger)

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def inbox(self) -> Inbox:
        return self._inbox

    def schemas(self) -> list[ToolSchema]:
        """What a model is told of each tool."""
        schemas = []
        for name, (spec, _) in self._tools.items():
            description, parameters = spec.describe()
            effect, idempotent = spec.effect and spec.effect.label, spec.write is not None and spec.write.idempotent
            schemas.append(
                ToolSchema(
                    name=name, description=description, parameters=parameters, effect=effect, idempotent=idempotent
                )
            )
        return schemas

    def run(
        self,
        id: str,
        *,
        facts: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> Run:
        """Open a run, or go on with one that any process began. `facts` are added to those that it has."""
        is_valid = isinstance(id, str) and id.strip() and id.isprintable() and len(id) <= _LONGEST_RUN_ID
        require(is_valid, f"A run's id is printable text of up to {_LONGEST_RUN_ID} characters, not {id!r:.80}.")
        if facts:
            earlier, store = self._unsaved.get(id), setting(id, facts)
            self._unsaved[id] = store if earlier is None else lambda tx: (earlier(tx), store(tx))
        shared = (self._ledger, self._policy_for, self._tools, self._watchers)
        run = Run(lambda run: Session(id, run, *shared, dict(context or {}), dry_run, self._unsaved))
        if facts and not loop_is_running():  # An event loop must not wait, so there they go with the next operation.
            run._session.transact(lambda tx: None, "read")
        return run

    def close(self) -> None:
        """Record what is still owed, and close the ledger's connections. The toolbox can be used again."""
        self._ledger.close()


def _by_name(tools: Iterable[Callable[..., Any]]) -> dict[str, BoundTool]:
    by_name: dict[str, BoundTool] = {}
    for each in map(bound_tool, tools):
        name = each.spec.name
        require(re.fullmatch(NAME, name), f"{NAME_RULE} as a tool's name, not {name!r}. Give it name='...'.")
        require(name not in by_name, f"Two tools are named {name!r}. Name them apart: tool({name}, name='...').")
        by_name[name] = each
    return by_name


def _check_budgets(policy: Policy, tools: Mapping[str, BoundTool]) -> None:
    """A budget that nothing counts against would let any amount be spent."""
    costly = {name for name, (spec, _) in tools.items() if spec.cost is not None}
    fix = "Give the tool that spends a cost: @tool(cost='amount')."
    require(policy.budget is None or costly, f"No tool in the toolbox counts against `budget`. {fix}")
    for name, override in policy.overrides.items():
        require(override.budget is None or name in costly, f"{name} has a `budget` and no cost. {fix}")


def _notify(policy_for: Callable[[str | None], Policy], event: Event) -> None:
    for observer in policy_for(event.tool).observers:
        try:
            if inspect.isawaitable(pending := observer(event)):
                block_on(pending)
        except Exception as error:  # An observer never affects a call.
            log("An observer raised", error=error)
