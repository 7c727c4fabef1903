"""`Toolbox`: tools, a policy and a ledger."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any, TypedDict, final

from toolsdk._box import oversight
from toolsdk._box.decorator import bound_tool
from toolsdk._box.dependencies import watchers_of
from toolsdk._box.fact_mapping import setting
from toolsdk._box.inbox import Inbox
from toolsdk._box.resuming import Context, Resumer
from toolsdk._box.run import Run
from toolsdk._call.session import TENANT, BoundTool, Session
from toolsdk._checks import require, require_filters, require_hook, require_id
from toolsdk._clock import SYSTEM_CLOCK, Clock
from toolsdk._data.log import log
from toolsdk._declare.policy import DEFAULT_POLICY, Limit, Policy, for_tool
from toolsdk._declare.spec import NAME, NAME_RULE
from toolsdk._drivers.bridge import block_on, loop_is_running
from toolsdk._drivers.steps import Steps, adrive, drive
from toolsdk._engine.audit import EffectInfo
from toolsdk._engine.paging import read_more
from toolsdk._errors import LedgerError, near_match
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import Event, InboxItem
from toolsdk._ledger.tenants import adopt
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Result

Opening = Callable[[Tx], object]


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

    The default ledger:
        - The search starts at the script that was run, or else at the code of yours that a server or a worker has
          called. For a test file and for the `toolsdk` command, it starts at the working directory.
        - The project is the nearest folder from there up that has .git or another of the files that the manual's
          reference lists. If there is none, it is the starting folder. The folder .toolsdk ignores itself in git.
        - A ledger that exists is preferred to a new one. It may be in the working directory, in a folder above, or up
          to three folders inside the project. If there are two, and neither is plainly this program's, `LedgerError` is
          raised.

    Outages:
        A call gives `unavailable` with the cause, and does not run. A ledger that was deleted counts as an outage even
        if another process has made a new one in its place.

        If recording fails after a write has happened, the caller still gets its result. The process records it as soon
        as the ledger is back, and tries a last time on `close()` and at exit. If there is no room for the result, it is
        left out: the write counts as done, and a replay gives `conflict`.

        `close()` may be called from a signal handler, and a handler may raise at any point of a call.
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
        self._can_read_more = any(spec.fn is read_more for spec, _ in self._tools.values())
        self._policy = policy = policy or DEFAULT_POLICY
        policies = {name: for_tool(policy, name) for name in (None, *_tools_named_in(policy, self._tools))}
        _check_spending(policy, self._tools)

        def policy_for(tool: str | None) -> Policy:
            return policies.get(tool) or policies[None]

        self._policy_for = policy_for
        observe = partial(_observe, policy_for) if any(each.observers for each in policies.values()) else None
        notify = partial(_notify, policy_for) if any(each.notify for each in policies.values()) else None
        self._ledger = Ledger(ledger, clock=clock, observe=observe, notify=notify)
        self._unsaved: dict[str, Opening] = {}
        self._inbox = Inbox(self._ledger)
        self._resumer = Resumer(self._ledger, self._tools)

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
        tenant: str | None = None,
    ) -> Run:
        """Open a run, or go on with one that any process began. `facts` are added to those that it has.

        A run keeps its `tenant` for good, and opening it for another raises `UsageError`.

        On an event loop, `facts` are stored by `async with`, or else when the toolbox next uses that run.

        With `dry_run`, reads and previews run. A write gives `denied` with its preview in the message, and that denial
        does not count against a later call.
        """
        require_id("A run's id", id)
        require_filters(None, tenant=tenant)
        values = dict(context or {})
        is_same = tenant is None or values.get(TENANT, tenant) == tenant
        require(is_same, "`tenant=` fills Injected('tenant'), and `context` has another. Take it out of `context`.")
        shared = (self._ledger, self._policy_for, self._tools, self._watchers)
        run = Run(lambda run: Session(id, run, *shared, values, dry_run, self._unsaved, self._can_read_more, tenant))
        if facts or tenant:
            earlier = self._unsaved.get(id)
            self._unsaved[id] = earlier if earlier and not facts else _opening(id, tenant, facts or {}, earlier)
            if not loop_is_running():  # An event loop must not wait, so there they go with the next operation.
                with suppress(*() if facts else (LedgerError,)):  # A call will give `unavailable`.
                    run._session.find_tenant()
        return run

    def resume(self, *, context: Context | None = None) -> list[Result[Any]]:
        """In all runs: run approved calls, settle unknown outcomes where the tool can, and send notices that are due.

        It lists the results. Call it every second or so, from any number of processes. Injected secrets and objects are
        never stored, so `context(run)` gives them again. Calls of tools that this toolbox lacks are left alone.

        An unknown outcome is settled by `verify` or `idempotent`. If the write turns out not to have happened, a person
        is asked to approve it again, even if a rule allowed it the first time. Anything that has failed five times over
        a minute is tried less and less often, down to once in ten minutes.

        The model hears of results, denials, lapses, settled outcomes and answers through `run.catch_up()`, which also
        runs that run's approved calls. If nobody takes that text, it goes with the model's next tool result. Each thing
        is told once, and if over 20 pile up, the oldest give way to a line that says so. A model that makes the same
        call again is given its result, and nothing runs twice. While another process is resuming a call, both
        `catch_up()` and that second call wait for its result, for up to `Policy.max_wait`.

        A notice is a call of `Policy.notify`. Notices are sent one at a time on a thread of their own, which this
        method and `close()` wait for. If `notify` raised, or the answer came from another process, this method sends
        the notice. A notice may come twice if a process dies while sending it, or takes over five minutes. Revoking an
        approval sends `denied` after `approved`.
        """
        return drive(self._resume(context))

    def halt(self, *, by: str, reason: str = "", tool: str | None = None) -> None:
        """Stop every new write, or one tool's, in all processes. Reads and undos go on, and no approval is spent.

        Writes give `stopped`, and so do tools with no declared effect, since they may write. Replays go on. A write
        that has started finishes, and is not retried.
        """
        drive(self._halt(by, reason, tool))

    def release(self, *, by: str, tool: str | None = None) -> None:
        """End the halt of all writes, or the one of this tool. Each halt needs its own release."""
        drive(oversight.release(self._ledger, by, tool))

    def effects(
        self,
        *,
        tenant: str | None = None,
        tool: str | None = None,
        since: float | date | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[EffectInfo]:
        """The audit: the writes of all runs, oldest first, with secrets masked.

        `since` is a date, a datetime or seconds since 1970. For the next page, `after` is the id of the last write.
        After a prune, a write with a `key` is still whole. Others lose their arguments, or go if they do not stand.
        """
        return drive(oversight.audit(self._ledger, tenant, tool, since, limit, after))

    def forget(self, *, tenant: str | None = None, run: str | None = None) -> list[str]:
        """Erase the arguments, results, traces, facts and inbox items of a tenant's runs, or of one. Give their ids.

        It cannot be undone. It refuses while one of those writes is running or has an unknown outcome. The digests of
        writes and of denied calls stay, so that nothing runs again. So do the run's id and tenant, and each write's
        tool, time, state, rule and approvers.
        """
        return drive(oversight.forget(self._ledger, tenant, run))

    def close(self) -> None:
        """Record what is owed, wait for notices, and close the ledger's connections. The toolbox can be used again."""
        self._ledger.close()

    async def aresume(self, *, context: Context | None = None) -> list[Result[Any]]:
        return await adrive(self._resume(context))

    async def ahalt(self, *, by: str, reason: str = "", tool: str | None = None) -> None:
        await adrive(self._halt(by, reason, tool))

    async def arelease(self, *, by: str, tool: str | None = None) -> None:
        await adrive(oversight.release(self._ledger, by, tool))

    async def aeffects(
        self,
        *,
        tenant: str | None = None,
        tool: str | None = None,
        since: float | date | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[EffectInfo]:
        return await adrive(oversight.audit(self._ledger, tenant, tool, since, limit, after))

    async def aforget(self, *, tenant: str | None = None, run: str | None = None) -> list[str]:
        return await adrive(oversight.forget(self._ledger, tenant, run))

    def _resume(self, context: Context | None) -> Steps[list[Result[Any]]]:
        if context is not None:
            require_hook("context", context, "run")
        return self._resumer.one_pass(self.run, context)

    def _halt(self, by: str, reason: str, tool: str | None) -> Steps[None]:
        """A misspelt name would stop nothing. A toolbox with no tools cannot tell, and halts what it is told to."""
        require_filters(None, tool=tool)
        if tool in self._tools:
            require(not self._tools[tool].spec.reads, f"{tool} only reads, and reads go on. Deny it with a Rule.")
        elif tool is not None and self._tools:
            is_known = yield from oversight.has_written(self._ledger, tool)
            require(is_known, f"There is no tool {tool!r}, so nothing was halted.{near_match(tool, self._tools)}")
        yield from oversight.halt(self._ledger, by, reason, tool)


def _by_name(tools: Iterable[Callable[..., Any]]) -> dict[str, BoundTool]:
    by_name: dict[str, BoundTool] = {}
    for each in map(bound_tool, tools):
        name = each.spec.name
        require(re.fullmatch(NAME, name), f"{NAME_RULE} as a tool's name, not {name!r}. Give it name='...'.")
        require(name not in by_name, f"Two tools are named {name!r}. Name them apart: tool({name}, name='...').")
        by_name[name] = each
    return by_name


def _tools_named_in(policy: Policy, tools: Mapping[str, BoundTool]) -> list[str]:
    policies = (policy, *policy.overrides.values())
    named = [("`overrides`", name) for name in policy.overrides]
    for each in policies:
        named += [(f"The rule {rule.name!r}", name) for rule in each.rules for name in rule.tools or ()]
        named += [(f"The limit {limit.name!r}", name) for limit in each.limits for name in limit.tools or ()]
    for who, name in named:
        require(name in tools, f"{who} names {name!r}, which is not in the toolbox.{near_match(name, tools)}")
    return [name for _, name in named]


def _check_spending(policy: Policy, tools: Mapping[str, BoundTool]) -> None:
    """A budget or a limit that nothing counts against would let any amount be spent."""
    costly = {name for name, (spec, _) in tools.items() if spec.cost is not None}
    fix = "Give the tool that spends a cost: @tool(cost='amount')."
    require(policy.budget is None or costly, f"No tool in the toolbox counts against `budget`. {fix}")
    for name, override in policy.overrides.items():
        require(override.budget is None or name in costly, f"{name} has a `budget` and no cost. {fix}")
    by_name: dict[str, Limit] = {}
    for owner, each in ((None, policy), *policy.overrides.items()):
        for limit in each.limits:
            is_alone = by_name.setdefault(limit.name, limit) == limit
            require(is_alone, f"Two limits are named {limit.name!r}, and would share what is used. Name them apart.")
            free = set(limit.tools or filter(None, [owner])) - costly
            who = f"{min(free)} has no cost, so it does not count" if free else "No tool in the toolbox counts"
            require(limit.cost is None or (costly and not free), f"{who} against the limit {limit.name!r}. {fix}")


def _opening(run_id: str, tenant: str | None, facts: Mapping[str, Any], earlier: Opening | None) -> Opening:
    store = setting(run_id, facts)

    def open_run(tx: Tx) -> None:
        if earlier is not None:
            earlier(tx)
        if tenant in (adopt(tx, run_id, tenant), None) and facts:
            store(tx)

    return open_run


def _notify(policy_for: Callable[[str | None], Policy], item: InboxItem) -> None:
    notify = policy_for(item.tool).notify
    if notify is not None and inspect.isawaitable(pending := notify(item)):
        block_on(pending)


def _observe(policy_for: Callable[[str | None], Policy], event: Event) -> None:
    for observer in policy_for(event.tool).observers:
        try:
            if inspect.isawaitable(pending := observer(event)):
                block_on(pending)
        except Exception as error:  # An observer never affects a call.
            log("An observer raised", error=error)
