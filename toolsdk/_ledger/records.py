"""What the ledger holds. The `stored` module says under which names."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, final

from toolsdk._data.frozen import freeze, thaw
from toolsdk._ledger.states import ItemKind, ItemStatus, State

Fingerprint: TypeAlias = dict[str, list[str]]
_serials = itertools.count()


def new_id() -> str:
    return os.urandom(6).hex()


def place_at(time: float, serial: int | None = None) -> str:
    """Text that is unique, and sorts the records of all runs by time. The serial orders those of one instant.

    A listing's page starts from a place, which is indexed, so that a late page costs what the first does. It is made
    of the time, so that no counter is shared by all runs.
    """
    return f"{first_place_at(time)} {next(_serials) if serial is None else serial:010x} {new_id()[:8]}"


def first_place_at(time: float) -> str:
    return f"{min(max(time, 0), 9e10):018.6f}"


@dataclass
class RunRecord:
    """A run's counters. Nothing here grows with the number of calls."""

    id: str
    nonce: str = field(default_factory=new_id)
    """Keeps idempotency keys apart when another ledger, or a pruned run, has used the same run id."""
    tenant: str | None = None
    created: float = 0.0
    events: int = 0
    turn: int = 0
    """How often `progress()` was called."""
    human_inputs: int = 0
    """Its turns, and the answers that people have given."""
    writes: int = 0
    """Declared or not: a tool with no effect may have written too."""
    undeclared: list[str] = field(default_factory=list)
    """The tools with no declared effect that have run."""
    moves: int = 0
    """How often its effects, or what they are compared with, have changed."""
    spent: str = "0"
    budgets: dict[str, str] = field(default_factory=dict)
    """The policy's budgets that a person has raised for this run, and what to."""
    shapes: dict[str, list[list[str]]] = field(default_factory=dict)
    """For each tool, the sets of argument names that its effects and approvals are filed under."""
    failures: dict[str, dict[str, Any]] = field(default_factory=dict)
    questions: dict[str, dict[str, Any]] = field(default_factory=dict)
    answers: list[str] = field(default_factory=list)
    """What people have answered and the model has not been told."""
    news: dict[str, str] = field(default_factory=dict)
    """What has become of its calls while the model was away, by the id of the effect or the item."""
    edited: list[str] = field(default_factory=list)
    """The tools of which an approver has changed a call."""
    calls: int = 0
    stopped: str | None = None

    @property
    def mark(self) -> list[int]:
        """Equal at two moments if no write and no turn came between them."""
        return [self.turn, self.writes]


@dataclass
class EffectRecord:
    id: str
    """Also its idempotency key."""
    run_id: str
    tool: str
    slot: str
    """What it is looked up by: its business key, or its run and arguments."""
    keyed: bool
    fingerprint: Fingerprint
    arguments: dict[str, Any]
    settle: float
    first_claimed: float
    cost: str = "0"
    uses: Sequence[Sequence[Any]] = ()
    """What it counts against limits, for as long as it stands."""
    preview: Any = None
    state: State = "new"
    position: int = 0
    """Its order in the run."""
    claim: str = ""
    """The latest claim on it."""
    process: str = ""
    """Who holds that claim, while nothing about the effect is in doubt."""
    bodies: list[str] = field(default_factory=list)
    """The claims whose body has no recorded exit."""
    holders: dict[str, str] = field(default_factory=dict)
    """For each of those claims, the address of its process."""
    crashed: bool = False
    """The exit of its body is known only from the end of its process."""
    lease_until: float = 0.0
    exited_at: float = 0.0
    changed_at: float = 0.0
    mark: list[int] = field(default_factory=list)
    result: dict[str, Any] | None = None
    cause: str = ""
    hint: str = ""
    """Why its outcome is unknown and, for the tool's author, which option would have told."""
    unproven: bool = False
    """It failed in that every request was refused. Nobody has vouched that the body did nothing else."""
    declines: int = 0
    """How often a service has given it a refusal that it may give again for the same idempotency key."""
    reported: bool = True
    """A caller has been given its outcome."""
    reported_at: float = 0.0
    awaited: bool = False
    """A concurrent twin was told to come back for the result."""
    shared: bool = False
    """It was replayed to another run."""
    may_resend: bool = True
    called_off: bool = False
    """Its run was rolled back while it was under way, so it is not tried again."""
    credentials: str = ""
    """A slow digest of the injected secrets that it was made with."""
    needs_secrets: list[State] | None = None
    """The states in which its arguments may be needed whole. None if nothing is left to erase, or nobody knows."""
    pruned: bool = False
    item_id: str | None = None
    """The open inbox item that asks for its outcome."""
    tenant: str | None = None
    claimed_at: float = 0.0
    place: str = ""
    """Its order in the audit."""
    approved_by: list[str] = field(default_factory=list)
    rule: str | None = None
    asked_as: Fingerprint | None = None
    """If an approver changed its arguments, the call that the model had made."""
    edit_note: str = ""
    injected: list[str] | None = None
    """The arguments that a model is not shown. None in format 1, which did not store them."""
    is_owed: bool = False
    """It turned out not to have happened while no model was there, so a person is to be asked for it again."""

    @property
    def chore(self) -> Literal["settle", "ask"] | None:
        """What `box.resume()` may be able to do about it."""
        return "settle" if self.state == "unknown" else "ask" if self.is_owed else None


@dataclass
class ItemRecord:
    run_id: str
    kind: ItemKind
    reason: str
    tool: str | None = None
    args: Any = field(default_factory=dict)
    preview: Any = None
    """`args` and `preview` are masked, for people. An approval runs from `arguments`."""
    id: str = field(default_factory=new_id)
    slot: str = ""
    status: ItemStatus = "waiting"
    position: int = 0
    created: float = 0.0
    by: str | None = None
    answer: str | None = None
    reported_in_turn: int | None = None
    """When the caller was first told of the denial or the answer."""
    effect_id: str | None = None
    fingerprint: Fingerprint = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    call_id: str | None = None
    preview_digest: str = ""
    drifted: bool = False
    """It replaces an approval whose preview had changed."""
    ttl: float = 0.0
    expires: float = 0.0
    lapses: float | None = None
    """When a request for approval stops waiting."""
    repeats: list[str] = field(default_factory=list)
    """The effects that this call may be a repeat of."""
    after_denial: bool = False
    limits: list[str] = field(default_factory=list)
    """The limits that a yes lets this call pass."""
    options: list[str] = field(default_factory=list)
    tenant: str | None = None
    place: str = ""
    """Its order in the inbox."""
    approvals: int = 1
    approved_by: list[str] = field(default_factory=list)
    why: str = ""
    """The part of `reason` that holds for as long as the call waits."""
    key_paths: list[list[str]] = field(default_factory=list)
    injected: list[str] | None = None
    """The arguments that the application sets, and a model is not shown. None in format 1."""
    edit: Any = field(default_factory=dict)
    """The arguments that approvers have changed, frozen. `fingerprint` and `arguments` stay the model's own."""
    previewed_edit: Any = field(default_factory=dict)
    """As much of that as has passed the guards and the rules, and is in the preview."""
    edited_by: str | None = None
    replaced_by: str | None = None
    result: dict[str, Any] | None = None
    """Of a resumed call that is no write, and so has no effect to replay. It waits here for the model."""
    notices: list[ItemStatus] = field(default_factory=list)
    """The statuses that `Policy.notify` has still to be told of."""
    notice_due: float | None = None
    """From when any process may send them."""
    is_watched: bool = False
    """A toolbox with `notify` knows of it."""

    @property
    def needs_name(self) -> bool:
        """Whether only a yes that names who gave it counts."""
        return bool(self.repeats) or self.after_denial or self.approvals > 1

    @property
    def is_denial(self) -> bool:
        """Whether a denial still stands for its call. Only a yes that was used ends one."""
        return self.status == "denied" or (self.after_denial and self.status != "used")

    @property
    def unchangeable(self) -> list[list[str]]:
        """What an approver may not edit. An argument that is shown masked would be overwritten with its mask."""
        asked, lost = thaw(self.arguments.get("validated", {})), self.arguments.get("lost", ())
        shown = (thaw(self.args) | {name: asked.get(name) for name in thaw(self.edit)}) if asked else {}
        masked = [name for name in asked if name in lost or freeze(shown.get(name)) != freeze(asked[name])]
        return self.key_paths + [[name] for name in dict.fromkeys([*(self.injected or ()), *masked])]

    def public(self) -> InboxItem:
        return InboxItem(
            id=self.id,
            kind=self.kind,
            run_id=self.run_id,
            tool=self.tool,
            args=thaw(self.args),
            preview=thaw(self.preview),
            reason=self.reason,
            repeat=bool(self.repeats),
            created=self.created,
            status=self.status,
            by=self.by,
            answer=self.answer,
            tenant=self.tenant,
            approvals=self.approvals,
            approved_by=list(self.approved_by),
            lapses=self.lapses,
            fixed=list(dict.fromkeys(".".join(path) for path in self.unchangeable)),
            edited_by=self.edited_by,
            replaced_by=self.replaced_by,
            options=list(self.options),
        )


@final
@dataclass(frozen=True)
class InboxItem:
    """Something that waits for a person: an `approval` to give, an `outcome` to look up, or a `question`."""

    id: str
    kind: ItemKind
    run_id: str
    tool: str | None
    args: dict[str, Any]
    preview: Any
    reason: str
    repeat: bool
    """The call may repeat an earlier effect, so only a yes that names who gave it counts."""
    created: float
    status: ItemStatus
    by: str | None
    answer: str | None
    """The answer to a question, or the reason given with a decision."""
    tenant: str | None = None
    approvals: int = 1
    """How many different people must say yes."""
    approved_by: list[str] = field(default_factory=list)
    lapses: float | None = None
    """When a request for approval stops waiting."""
    fixed: list[str] = field(default_factory=list)
    """The arguments that cannot be edited: the key, injected ones and secrets."""
    edited_by: str | None = None
    replaced_by: str | None = None
    """The id of the item that has taken its place."""
    options: list[str] = field(default_factory=list)
    """The answers to a question that toolsdk itself acts on. Any other text goes to the model."""


@final
@dataclass(frozen=True)
class Event:
    """One entry of a run's trace. `data` is JSON with its secrets masked, and depends on `kind`."""

    run_id: str
    seq: int
    at: float
    kind: str
    tool: str | None
    data: dict[str, Any]
