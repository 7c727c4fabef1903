"""A call in a run. Each class adds what one more stage has found, so a function's type says what has come before."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from toolsdk._call.calls import Bound, enclosing_calls
from toolsdk._call.identity import Identity
from toolsdk._call.session import Session
from toolsdk._declare.side_effects import Write
from toolsdk._drivers.steps import Steps, Uninterrupted
from toolsdk._ledger import allowances, halts
from toolsdk._ledger.database import Mode
from toolsdk._ledger.redaction import Masked
from toolsdk._ledger.transaction import Tx

T = TypeVar("T")
C = TypeVar("C", bound="RunCall")
Args = TypeVarTuple("Args")


class Edit(NamedTuple):
    """What an approver has made of a call."""

    original: Identified
    """Requests for approval stay filed under this one, since it is the call that the model will make again."""
    changes: Any
    """Frozen."""
    by: str | None
    note: str


class RunCall(Bound):
    session: Session
    is_known: bool
    """False for a name that a model made up."""
    ref: str
    """Ties this call's trace events together."""
    began: float
    shown: Masked
    """The arguments as the trace shows them, taken before the body can change them."""
    question_digest: str
    """Equal for calls that ask the same thing."""
    edit: Edit | None = None

    @property
    def is_part_of_a_tool(self) -> bool:
        """Whether a tool or a hook makes it as a step of its own work. A sub-agent's call is a model's, and is not."""
        if self.caller.kind != "model":
            return self.is_nested
        return any(outer.role != "body" or outer.spec.write is not None for outer in enclosing_calls(self.outer))

    def enter(self, tx: Tx) -> None:
        """Begin a transaction on its behalf."""
        tx.secrets = self.sensitive


class Identified(RunCall):
    """It can be compared with earlier calls, as approvals and effects need."""

    identity: Identity

    @property
    def as_asked(self) -> Identified:
        return self if self.edit is None else self.edit.original

    def enter(self, tx: Tx) -> None:
        super().enter(tx)
        if self.identity.key_slot is not None:
            tx.lock(f"key {self.identity.key_slot}")


class WriteCall(Identified):
    write: Write


def in_call(call: C, mode: Mode, work: Callable[[Tx, C, *Args], T], *args: *Args) -> Steps[T]:
    """A transaction on behalf of a call. Unless it only reads, it also writes the call's waiting trace events."""
    session, events = call.session, [] if mode == "read" else list(call.progress.events)

    def with_events(tx: Tx) -> T:
        call.enter(tx)
        if mode == "durable":  # It may take a claim.
            allowances.lock(tx, (use.allowance for _, use in call.quote.uses))
            halts.ask_ahead(tx)
        for kind, fields in events:
            tx.emit(session.id, kind, call.spec.name, {"call": call.ref} | fields)
        return work(tx, call, *args)

    result: T = yield Uninterrupted(partial(session.transact, with_events, mode), session.ledger.in_thread)
    del call.progress.events[: len(events)]
    return result
