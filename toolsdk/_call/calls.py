"""A call as it was made and with its arguments bound, and the scope that code runs in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from decimal import Decimal
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from toolsdk._call.arguments import Arguments
from toolsdk._call.progress import Attempt, Progress
from toolsdk._call.session import Session
from toolsdk._call.value import Value
from toolsdk._clock import SYSTEM_CLOCK, Clock
from toolsdk._data.log import log
from toolsdk._data.secrets import Secrets, secret_texts, sent_secrets
from toolsdk._declare.policy import DEFAULT_POLICY, Limit, Policy
from toolsdk._declare.side_effects import Call
from toolsdk._declare.spec import ToolSpec
from toolsdk._errors import UsageError
from toolsdk._results.variants import Error

if TYPE_CHECKING:
    from toolsdk._ledger.allowances import Use
    from toolsdk._ledger.records import EffectRecord, ItemRecord

Role = Literal["body", "preview", "verify", "undo", "policy"]


class Caller(NamedTuple):
    """Where a call came from. A probe goes as far as the claim, and takes nothing."""

    kind: Literal["code", "model", "resume", "probe"]
    call_id: str | None = None
    reply: str | None = None
    """The calls of one reply count as one try, since the model made each before it saw any result."""
    approval: ItemRecord | None = None
    """The approval that is being resumed."""
    contexts: Mapping[str, Any] = MappingProxyType({})
    """What a framework's own decorator passed for its context."""
    effect: EffectRecord | None = None
    """The effect that is being resumed, to settle it. Such a call never makes a new one."""

    @property
    def reads_result(self) -> bool:
        """Whether the one who asked for the call is there to read its result, unlike with a resume or a probe."""
        return self.kind in ("code", "model")


class Quote(NamedTuple):
    """What a call would do, and what that would cost."""

    preview: Any = None
    gap: str = ""
    """A sentence, if the preview is not whole."""
    cost: Decimal = Decimal(0)
    uses: tuple[tuple[Limit, Use], ...] = ()


BY_CODE, NO_QUOTE = Caller("code"), Quote()


class Request(NamedTuple):
    """A call as it was made."""

    spec: ToolSpec
    owner: Any
    given: dict[str, Any] | Error
    caller: Caller
    session: Session | None
    outer: Scope | None
    policy: Policy = DEFAULT_POLICY

    @property
    def is_known(self) -> bool:
        """False for a name that a model made up."""
        return not (isinstance(self.given, Error) and self.given.code == "unknown_tool")


class Bound(Value):
    """All that is needed to run a body or a hook, in a run or outside one."""

    spec: ToolSpec
    owner: Any
    outer: Scope | None
    arguments: Arguments
    progress: Progress
    caller: Caller = BY_CODE
    session: Session | None = None
    policy: Policy = DEFAULT_POLICY
    role: Role = "body"
    key: str = ""
    """Blank outside a run, where most calls never ask for one."""
    quote: Quote = NO_QUOTE

    @property
    def is_nested(self) -> bool:
        scope = self.outer
        while scope is not None and scope.call is None:
            scope = scope.outer
        return scope is not None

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
    def secrets(self) -> tuple[str, ...]:
        """The texts that must be stored nowhere, wherever a tool echoes them."""
        return Secrets(met) if (met := self._meet_secrets()) else ()

    @property
    def sensitive(self) -> tuple[str, ...]:
        """The texts to mask in messages and the trace: `secrets`, and the values of secret-looking arguments."""
        known, named = self.secrets, self.arguments.named_secrets
        return Secrets([*known, *named]) if known and named else known or named

    def acting_as(self, role: Role) -> Self:
        """This call for one of its hooks, whose attempts are its own."""
        return self.but(role=role, progress=Progress(self.progress.events, self.progress.secrets))

    def public(self) -> Call:
        spec, run, key = self.spec, self.session.run if self.session else None, self.key or self.progress.own_key()
        args, attempt = self.arguments.copy(), self.progress.attempt
        return Call(spec.name, args, self.owner, run, spec.effect, attempt, self.quote.preview, key)

    def note(self, kind: str, **fields: Any) -> None:
        """Add an event to the trace, with the call's next transaction."""
        self._meet_secrets()
        self.progress.events.append((kind, fields))

    def log(self, message: str, *values: object, error: BaseException | None = None) -> None:
        log(message, *values, error=error, known=(*self.sensitive, *sent_secrets(error)))

    def _meet_secrets(self) -> list[str]:
        found = self.session.secret_values() if self.session and self.session.context else []
        if self.arguments.live or self.spec.parameters.never_stored:
            found += self.arguments.secret_values(self.spec.parameters)
        if found:
            self.progress.secrets += set(secret_texts(found)).difference(self.progress.secrets)
        return self.progress.secrets


class Scope:
    """Where code is running: inside a `with` block of a run, or inside one attempt of a body or a hook."""

    def __init__(self, session: Session | None, call: Bound | None, outer: Scope | None) -> None:
        self.session, self.call, self.outer = session, call, outer
        self.attempt = Attempt()

    @property
    def policy(self) -> Policy:
        if self.call is not None:
            return self.call.policy
        return DEFAULT_POLICY if self.session is None else self.session.policy_for(None)


SCOPE: ContextVar[Scope | None] = ContextVar("toolsdk_scope", default=None)
REPLY: ContextVar[str | None] = ContextVar("toolsdk_reply", default=None)
"""The model's reply that calls are being made for, if an adapter has said."""


def enclosing_calls(scope: Scope | None) -> Iterator[Bound]:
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
