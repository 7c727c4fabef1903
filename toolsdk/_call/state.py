"""What the stages of a call share: the call, its run, and the scope that it was made in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from toolsdk._clock import SYSTEM_CLOCK, Clock
from toolsdk._data.copies import IMMUTABLE, copied
from toolsdk._declare.policy import DEFAULT_POLICY, Policy
from toolsdk._declare.side_effects import Call
from toolsdk._declare.spec import ToolSpec
from toolsdk._errors import UsageError
from toolsdk._ledger.records import Fingerprint, ItemRecord, new_id
from toolsdk._results.variants import AnyResult, Error

if TYPE_CHECKING:
    from concurrent.futures import Future

    from toolsdk._box.run import Run
    from toolsdk._call.during.witness import Witness
    from toolsdk._ledger.database import Mode
    from toolsdk._ledger.ledger import Ledger
    from toolsdk._ledger.transaction import Tx

T = TypeVar("T")
Role = Literal["body", "preview", "verify", "undo", "policy"]


class BoundTool(NamedTuple):
    spec: ToolSpec
    owner: Any


class Watch(NamedTuple):
    """What the guards of other tools need to know of one tool's results."""

    keys: set[str | None]
    same: set[tuple[str, ...]]


@dataclass
class Session:
    """A run, as this process has opened it."""

    id: str
    run: Run
    ledger: Ledger
    policy_for: Callable[[str | None], Policy]
    tools: Mapping[str, BoundTool]
    watched: Mapping[str, Watch]
    context: dict[str, Any]
    dry_run: bool
    unsaved: dict[str, Callable[[Tx], object]]
    """By run id, and shared by the toolbox: stores the facts that a run was opened with on an event loop."""
    met: dict[str, BoundTool] = field(default_factory=dict)
    """Tools that were called directly and are not in the toolbox."""

    def transact(self, work: Callable[[Tx], T], mode: Mode = "durable") -> T:
        if opening := self.unsaved.get(self.id):
            self.ledger.transact(opening)
            if self.unsaved.get(self.id) is opening:
                self.unsaved.pop(self.id, None)
        return self.ledger.transact(work, mode)


class Identity(NamedTuple):
    fingerprint: Fingerprint
    ignored: Sequence[str] = ()
    """The arguments that do not make it another effect."""
    key_slots: tuple[str, ...] = ()
    blank_slots: tuple[str, ...] = ()
    """Where format 1 filed a call whose key is blank. Only this run's records count there."""
    key_spellings: Mapping[str, list[str]] = MappingProxyType({})
    """For each argument of the key, the digests that stand for the same id."""
    caller: str = ""
    """A slow digest of a keyed call's injected secrets."""

    @property
    def key_slot(self) -> str | None:
        """Where a keyed effect is filed and locked."""
        return self.key_slots[0] if self.key_slots else None


@dataclass
class Claim:
    """This call's right to run one effect, or its undo."""

    effect_id: str
    token: str
    doubted: bool = False
    """Some attempt may have been applied."""
    declines: int = 0
    approval_id: str | None = None
    scope: Scope | None = None
    """Of the latest attempt."""
    result: AnyResult | None = None
    recorded: bool = False


class CallState:
    """One call on its way. The defaults sit on the class, so that a plain read pays for none of them."""

    policy = DEFAULT_POLICY
    ref = ""
    """Ties this call's trace events together."""
    key = ""
    role: Role = "body"
    is_known = True
    """False for a name that a model made up."""
    call_id: str | None = None
    reply: str | None = None
    """The calls of one reply count as one try, since the model made each before it saw any result."""
    args: dict[str, Any] | None = None
    originals: Mapping[str, Any] = MappingProxyType({})
    """The caller's own objects, of which `args` holds copies."""
    named_secrets: tuple[str, ...] | None = None
    live: frozenset[str] = frozenset()
    """Injected secrets and objects, which are no arguments: never stored, shown or compared."""
    contexts: Mapping[str, Any] = MappingProxyType({})
    """What a framework's own decorator passed for its context. They are live too."""
    identity: Identity | None = None
    likeness = ""
    data: Any = None
    shown: Any = None
    """The arguments as JSON, whole and as the trace shows them, taken before the body can change them."""
    attempt = 1
    preview: Any = None
    preview_gap = ""
    """A sentence, if the preview is not whole."""
    cost = Decimal(0)
    reserved = False
    claim: Claim | None = None

    probing = False
    """Go as far as the claim, and take nothing."""
    resumed = False
    resumes: ItemRecord | None = None
    resends: str | None = None
    vetted = False
    """The guards have passed."""
    was_asked_about = False
    admitted = False
    counted = True
    """Whether it counts toward loops and the ladder."""
    seen: tuple[str | None] | None = None
    """The latest identical success when this call first looked."""
    recalled: tuple[int, Any] | None = None
    """The run's count of changes when this call's past was found to be clear, and that past."""
    delivers: str | None = None
    """The effect whose outcome this call hands over."""
    began = 0.0
    answers: Sequence[str] = ()
    """What people have said, and this call is to pass on."""

    in_body = False
    ran = False
    raised: BaseException | None = None
    witnessed = False
    strays: tuple[tuple[Future[Any], Scope], ...] = ()
    """Bodies that were abandoned and may still be running."""
    leftovers: Future[Any] | None = None
    """Ends when the tasks and threads do that a body left behind."""
    evidence: dict[str, Any] | None = None
    """For the trace: which guard refused the call."""

    def __init__(
        self, spec: ToolSpec, owner: Any, given: dict[str, Any] | Error, session: Session | None, outer: Scope | None
    ) -> None:
        self.spec = spec
        self.owner = owner
        self.given = given
        self.session = session
        self.outer = outer
        self.notes: list[tuple[str, dict[str, Any]]] = []
        """Trace events that wait for this call's next transaction."""
        if session is not None:
            self.policy, self.ref = session.policy_for(spec.name), new_id()

    @property
    def run(self) -> Session:
        assert self.session is not None
        return self.session

    @property
    def clock(self) -> Clock:
        return SYSTEM_CLOCK if self.session is None else self.session.ledger.clock

    @property
    def is_writing(self) -> bool:
        return self.spec.write is not None and self.role in ("body", "undo")

    @property
    def reading(self) -> bool | None:
        """Whether the code that is running only reads. None for a tool of no declared effect."""
        return True if self.role in ("preview", "verify") else self.spec.reading

    @property
    def has_exited(self) -> bool:
        return not self.strays and self.leftovers is None

    @property
    def is_nested(self) -> bool:
        scope = self.outer
        while scope is not None and scope.call is None:
            scope = scope.outer
        return scope is not None

    def acting_as(self, role: Role) -> CallState:
        """This call for one of its hooks, whose attempts are its own."""
        hook = CallState(self.spec, self.owner, self.given, self.session, self.outer)
        hook.args, hook.live, hook.preview, hook.key = self.args, self.live, self.preview, self.key
        hook.role, hook.ref, hook.notes, hook.contexts = role, self.ref, self.notes, self.contexts
        return hook

    def copy_of_args(self) -> dict[str, Any]:
        args = dict(self.args or {})
        for name, value in args.items():
            if type(value) not in IMMUTABLE and name not in self.live:
                args[name] = copied(value, {})
        return args

    def public(self) -> Call:
        run = self.session.run if self.session else None
        spec = self.spec
        self.key = self.key or new_id() + new_id()  # A write has had its key from the ledger.
        return Call(spec.name, self.copy_of_args(), self.owner, run, spec.effect, self.attempt, self.preview, self.key)


class Scope:
    """Where code is running: inside a `with` block of a run, or inside one attempt of a body or a hook."""

    witness: Witness | None = None
    """What HTTP clients saw during this attempt, if one has reported."""

    def __init__(self, session: Session | None, call: CallState | None, outer: Scope | None) -> None:
        self.session = session
        self.call = call
        self.outer = outer


SCOPE: ContextVar[Scope | None] = ContextVar("toolsdk_scope", default=None)
REPLY: ContextVar[str | None] = ContextVar("toolsdk_reply", default=None)
"""The model's reply that calls are being made for, if an adapter has said."""


def enclosing_calls(scope: Scope | None) -> Iterator[CallState]:
    """Innermost first."""
    while scope is not None:
        if scope.call is not None:
            yield scope.call
        scope = scope.outer


def current_call() -> Call:
    """The call whose body or hook is running."""
    for call in enclosing_calls(SCOPE.get()):
        return call.public()
    raise UsageError(
        "current_call() works only inside a tool's body or a hook. A thread that the body starts needs its context: "
        "run it with contextvars.copy_context().run."
    )
