"""What the ledger holds. The `stored` module says under which names."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any, TypeAlias, final

from toolsdk._data.frozen import thaw
from toolsdk._ledger.states import ItemKind, ItemStatus, State

Fingerprint: TypeAlias = dict[str, list[str]]


def new_id() -> str:
    return os.urandom(6).hex()


@dataclass
class RunRecord:
    """A run's counters. Nothing here grows with the number of calls."""

    id: str
    nonce: str = field(default_factory=new_id)
    """Keeps idempotency keys apart when another ledger, or a pruned run, has used the same run id."""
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
    shapes: dict[str, list[list[str]]] = field(default_factory=dict)
    """For each tool, the sets of argument names that its effects and approvals are filed under."""
    failures: dict[str, dict[str, Any]] = field(default_factory=dict)
    questions: dict[str, dict[str, Any]] = field(default_factory=dict)
    answers: list[str] = field(default_factory=list)
    """What people have answered and the model has not been told."""
    calls: int = 0
    open_items: int = 0
    """Of the checklist."""
    loop_resets: int = 0
    """A write or a turn adds one, and repeats from before that no longer count."""
    idle: int = 0
    idle_since_nudge: int | None = None
    idle_reply: str | None = None
    """The latest of the model's replies that counted as idle."""
    barred: dict[str, float] = field(default_factory=dict)
    """Calls that were nudged for repeating, and until when they are refused."""
    stopped: str | None = None

    @property
    def mark(self) -> list[int]:
        """Equal at two moments if no write and no turn came between them."""
        return [self.turn, self.writes]

    def note_news(self) -> None:
        self.idle, self.idle_since_nudge = 0, None

    def reset_loop_counts(self) -> None:
        self.note_news()
        self.loop_resets += 1
        self.barred = {}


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

    @property
    def needs_name(self) -> bool:
        """Whether only a yes that names who gave it counts."""
        return bool(self.repeats) or self.after_denial

    @property
    def is_denial(self) -> bool:
        """Whether a denial still stands for its call. Only a yes that was used ends one."""
        return self.status == "denied" or (self.after_denial and self.status != "used")

    def public(self) -> InboxItem:
        args, preview, repeat = thaw(self.args), thaw(self.preview), bool(self.repeats)
        return InboxItem(
            self.id,
            self.kind,
            self.run_id,
            self.tool,
            args,
            preview,
            self.reason,
            repeat,
            self.created,
            self.status,
            self.by,
            self.answer,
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
