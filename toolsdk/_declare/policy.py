"""`Policy`, and the rules and decisions that it works with."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, final

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, field_validator

from toolsdk._checks import is_number, names, require, require_hook
from toolsdk._declare.side_effects import Call
from toolsdk._results.codes import Code, Tier
from toolsdk._results.variants import MAX_CHARS

if TYPE_CHECKING:
    from toolsdk._ledger.records import Event, InboxItem

    Approver: TypeAlias = Callable[[InboxItem], "bool | Decision | Awaitable[bool | Decision | None] | None"]
    Asker: TypeAlias = Callable[[InboxItem], str | Awaitable[str | None] | None]
    Notified: TypeAlias = Callable[[InboxItem], object]
    Observer: TypeAlias = Callable[[Event], object]
else:
    Approver = Asker = Notified = Observer = Callable

Ruling = Literal["allow", "ask", "deny"]
_Count = Annotated[int, Field(ge=0, strict=True)]
_Positive = Annotated[int, Field(ge=1, strict=True)]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@final
@dataclass(frozen=True)
class Rule:
    """If `when(call)` is true, `then` allow, ask or deny. The strictest match wins, and a rule that raises denies.

    To allow, `when` must give `True` itself. With `tools`, it applies to the tools of those names only.
    A rule that asks is met once as many different people as `approvals` have said yes.

    A check may return its reason for refusing, which is why only `True` allows. Any true value asks or denies.
    The deny rules are checked again after the approval hook.

    Where several people must approve, a hook's bare `True` does not count. Names that differ only in letter case or
    spacing are one person.
    """

    name: str
    when: Callable[[Call], object]
    then: Ruling
    tools: Sequence[str] | None = field(default=None, kw_only=True)
    approvals: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        _check_tools(self)
        require(isinstance(self.name, str) and self.name, "A rule needs a name: the trace and the approver show it.")
        require_hook("when", self.when, "call")
        require(self.then in ("allow", "ask", "deny"), f"`then` is 'allow', 'ask' or 'deny', not {self.then!r}.")
        is_count = type(self.approvals) is int and self.approvals >= 1
        require(is_count, f"`approvals` is a number of people, 1 or more, not {self.approvals!r}.")
        require(self.approvals == 1 or self.then == "ask", f"The rule {self.name!r} has `approvals`, so it must 'ask'.")


@final
@dataclass(frozen=True)
class Limit:
    """At most this much `cost`, or so many `calls`, in any `per` seconds, over all runs and processes.

    `by(call)` names whose allowance a call uses, such as a customer's. Past the limit, `then` deny the call or ask a
    person about it. What has been used is stored under `name`.

    - If you change `per`, the new value applies to new calls only.
    - `by` may also give a tenant (`call.run.tenant`) or a calendar day. `7` and `"7"` are one allowance, and so are
      "acme" and "ACME". Prefer a value that the model cannot choose. If `by` raises, the call is denied.
    - With `then="ask"`, a call past the limit waits for approval whatever the rules allow. The yes covers that one
      call, which still counts. An approval from before the limit was reached is asked for again.
    - A refusal has `retry_after`, unless the call is larger than the whole limit.
    - An approved call that is refused keeps its approval, and a resume runs it once there is room.
    - A read that fails is freed, so `calls` does not count failures. A replay uses nothing.
    """

    name: str
    _: KW_ONLY
    per: float
    cost: Decimal | float | None = None
    calls: int | None = None
    by: Callable[[Call], object] | None = None
    tools: Sequence[str] | None = None
    then: Literal["deny", "ask"] = "deny"

    def __post_init__(self) -> None:
        require(isinstance(self.name, str) and self.name, "A limit needs a name: what has been used is kept under it.")
        require((self.cost is None) != (self.calls is None), f"Give the limit {self.name!r} either `cost` or `calls`.")
        is_amount = is_number(self.cost) or (isinstance(self.cost, Decimal) and self.cost.is_finite())
        require(self.cost is None or (is_amount and self.cost >= 0), f"`cost` is 0 or more, not {self.cost!r}.")
        require(self.calls is None or (type(self.calls) is int and self.calls >= 0), "`calls` is a count, 0 or more.")
        require(is_number(self.per) and self.per > 0, f"`per` is seconds, as in 86_400 for a day, not {self.per!r}.")
        require(self.then in ("deny", "ask"), f"`then` is 'deny' or 'ask', not {self.then!r}.")
        if self.by is not None:
            require(callable(self.by), "`by` is a function of the call, as in by=lambda call: call.args['customer'].")
            require_hook("by", self.by, "call")
        _check_tools(self)


def _check_tools(owner: Rule | Limit) -> None:
    if owner.tools is not None:
        object.__setattr__(owner, "tools", names("tools", owner.tools))
        who = f"The {type(owner).__name__.lower()} {owner.name!r}"
        require(owner.tools, f"{who} names no tool. Leave `tools` out to apply it to all of them.")


@final
@dataclass(frozen=True)
class Decision:
    """An approval hook's answer. `by` names who decided; a repeat is approved only with a name.

    `args` approves the call with those arguments changed.

    A person's answer to a framework's pause counts as one from the inbox, but a yes to a repeat still needs a name.
    An adapter checks an answer with `counts(needs_name=item.repeat or item.approvals > 1)`.
    """

    approved: bool
    by: str | None = None
    reason: str | None = None
    args: Mapping[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        require(isinstance(self.approved, bool), f"`approved` is True or False, not {self.approved!r}.")
        require(isinstance(self.by, str | None), f"`by` is the name of who decided, not {self.by!r}.")
        require(isinstance(self.args, Mapping | None), f"`args` maps names to new values, not {self.args!r:.80}.")
        require(self.approved or not self.args, "`args` goes with a yes. A no takes a `reason` for the model.")

    def __bool__(self) -> bool:
        return self.approved

    def counts(self, *, needs_name: bool) -> bool:
        """Code can say yes too, so a yes to a repeat, or one of several, counts only if it names who gave it."""
        return not (needs_name and self.approved) or bool((self.by or "").strip())


def backoff(state: Any) -> float:
    """The default wait: 0.2 seconds, doubling up to 10, plus up to 0.2 of jitter."""
    from tenacity import wait_exponential, wait_random

    return (wait_exponential(multiplier=0.2, max=10) + wait_random(0, 0.2))(state)


@final
class Policy(BaseModel, frozen=True):
    """How a toolbox retries, approves, limits and reports. Times are in seconds.

    The manual's reference lists the fields. These are the finer rules of what they count.

    Recovery (`call_attempts`, `step_retries`, `replans`):
        - A returned result never has the tier `retry_call`, since those retries are over by then. They go through
          tenacity, and honour `retry_after`.
        - A call that was given a file or an iterator is not retried, since the first attempt has used it up.
        - A missing file or record and a command's non-zero exit stay at `retry_step`, unless your own code gives the
          `Error`. Many of them in a row earn a nudge.
        - An answer from the tool or from a person resets that tool's count. A successful write or `run.progress()`
          resets all counts, and so does a tool with no `effect` that succeeds at something new.
        - The calls of one reply from a model count as one try, here and for loops.
        - Outside a run nothing is counted or stored, and the default policy applies.

    Questions (`ask`):
        There is one question for each cause. `ask` hears of it once, and it closes itself when its cause is gone.

    Loops (`max_repeats`, `max_stall`):
        - A failing command's output can be a new answer.
        - A repeat after a wait, such as a call of `wait_for_job`, may be a poll, so it is only nudged.
        - Noise is ignored both in text and in fields such as `duration_ms`, `timestamp` and `request_id`.
        - A result that differs only in some other id, or in a few numbers among many words, can be nudged but does not
          stop the run.
        - The same words in another order are the same question, except in a write.
        - A tool with no `effect` may have changed something when it succeeds with new arguments, so the next repeat can
          only be nudged.
        - A sub-agent is anything that uses `run.call` inside a tool that is `ReadOnly` or has no `effect`. It is
          compared with its own calls only, and its loop stops the whole run. A tool that your code calls directly
          inside another is not counted.
        - `polls=True` suits a key press, a batch that deletes 1,000 rows each time, or a queue whose items differ only
          in `request_id`.
        - A changed fact, a ticked checklist item, a review, an undo and a person's answer all start the count afresh.
        - A call that waits for approval is not counted, nor is one that a framework delivers twice. A second delivery
          replays even in a stopped run.
    """

    model_config = ConfigDict(extra="forbid", defer_build=True)

    call_attempts: _Positive = 3
    wait: Callable[[Any], float] = backoff
    max_wait: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 30.0
    step_retries: _Count = 2
    replans: _Count = 1
    tiers: Mapping[Code, Tier] = {}
    passthrough: Sequence[type[BaseException]] = ()
    overrides: Mapping[str, Policy] = {}
    approve: Approver | None = None
    ask: Asker | None = None
    notify: Notified | None = None
    rules: Sequence[InstanceOf[Rule]] = ()
    approval_ttl: _Seconds = 24 * 3600.0
    request_ttl: _Seconds = 7 * 24 * 3600.0
    lease: _Seconds = 30.0
    budget: Annotated[Decimal | int | float, Field(ge=0)] | None = None
    limits: Sequence[InstanceOf[Limit]] = ()
    max_calls: _Positive | None = None
    max_repeats: Annotated[int, Field(ge=2, strict=True)] | None = 3
    max_stall: _Positive | None = 5
    max_chars: _Positive = MAX_CHARS
    observers: Sequence[Observer] = ()

    @field_validator("passthrough", "rules", "limits", "observers")
    @classmethod
    def _frozen(cls, items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items)

    @field_validator("approve", "ask", "notify")
    @classmethod
    def _takes_an_item(cls, hook: Any, info: Any) -> Any:
        if hook is not None:
            require_hook(info.field_name, hook, "item")
        return hook


DEFAULT_POLICY = Policy.model_construct()


def for_tool(policy: Policy, tool: str | None) -> Policy:
    """One tool's policy, with only the rules and limits that apply to it. None is a tool outside the toolbox."""
    override = policy.overrides.get(tool or "")
    changes = {name: getattr(override, name) for name in override.model_fields_set} if override else {}
    # A tool's own add to the toolbox's, so that no `deny` is lost.
    for name in changes.keys() & ("rules", "limits", "observers"):
        changes[name] = (*getattr(policy, name), *(each for each in changes[name] if each not in getattr(policy, name)))
    for name in ("rules", "limits"):
        every = changes.get(name, getattr(policy, name))
        changes[name] = tuple(each for each in every if each.tools is None or tool in each.tools)
    return policy.model_copy(update=changes)
