"""A run, as this process has opened it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from toolsdk._checks import require
from toolsdk._data.secrets import SECRET_TYPES, looks_secret, secret_texts
from toolsdk._declare.policy import Policy
from toolsdk._declare.spec import ToolSpec
from toolsdk._drivers.steps import Steps, Uninterrupted
from toolsdk._guards.base import Guard

if TYPE_CHECKING:
    from toolsdk._ledger.database import Mode
    from toolsdk._ledger.ledger import Ledger
    from toolsdk._ledger.transaction import Tx

T = TypeVar("T")
TENANT = "tenant"


class BoundTool(NamedTuple):
    spec: ToolSpec
    owner: Any


@dataclass(eq=False, repr=False)
class Session:
    id: str
    run: Any
    """The `Run` that users hold."""
    ledger: Ledger
    policy_for: Callable[[str | None], Policy]
    tools: Mapping[str, BoundTool]
    watchers: Mapping[str, Sequence[Guard]]
    """For each tool, the guards that depend on its results."""
    context: dict[str, Any]
    dry_run: bool
    unsaved: dict[str, Callable[[Tx], object]]
    """By run id, and shared by the toolbox: stores the tenant and the facts that a run was opened with on a loop."""
    can_read_more: bool
    """The toolbox has `read_more`, so the whole text of a result that is cut is kept."""
    tenant: str | None = None
    knows_tenant: bool = False
    """The ledger has confirmed it. A run with none may yet be given one."""
    met: dict[str, BoundTool] = field(default_factory=dict)
    """Tools that were called directly and are not in the toolbox."""

    def find_tool(self, name: str) -> BoundTool | None:
        return self.tools.get(name) or self.met.get(name)

    @property
    def injectable(self) -> dict[str, Any]:
        return self.context if self.tenant is None else self.context | {TENANT: self.tenant}

    def secret_values(self) -> list[Any]:
        context = list(self.context.items())
        return [value for key, value in context if isinstance(value, SECRET_TYPES) or looks_secret(str(key))]

    @property
    def secrets(self) -> tuple[str, ...]:
        """The texts of the context's secrets, to be masked wherever they appear."""
        return secret_texts(self.secret_values())

    def transact(self, work: Callable[[Tx], T], mode: Mode = "durable") -> T:
        if self.id in self.unsaved or self.doubts_tenant:
            self.find_tenant()
        return self.ledger.transact(work, mode)

    @property
    def doubts_tenant(self) -> bool:
        return self.tenant is not None and not self.knows_tenant

    def find_tenant(self) -> str | None:
        """Store what the run was opened with, and learn whose it is. Nothing of another tenant's run is touched."""
        from toolsdk._ledger.tenants import adopt
        from toolsdk._ledger.transaction import WouldWrite

        opening = self.unsaved.get(self.id)

        def open_run(tx: Tx) -> str | None:
            if opening is not None:
                opening(tx)
            return adopt(tx, self.id, self.tenant)

        try:  # Most runs are opened many times, and only the first changes anything.
            stored = self.ledger.transact(open_run, "read")
        except WouldWrite:
            stored = self.ledger.transact(open_run)
        if opening is not None and self.unsaved.get(self.id) is opening:
            self.unsaved.pop(self.id, None)
        fix = "A run keeps its tenant for good, so give each tenant's runs ids of their own."
        require(self.tenant in (None, stored), f"The run {self.id!r} belongs to another tenant. {fix}")
        self.tenant, self.knows_tenant = stored, stored is not None
        return stored


def tenant_of(session: Session) -> Steps[str | None]:
    if not session.knows_tenant:
        yield Uninterrupted(session.find_tenant, session.ledger.in_thread)
    return session.tenant


def in_run(session: Session, work: Callable[[Tx], T], mode: Mode = "durable") -> Steps[T]:
    """A transaction on behalf of a run."""

    def with_secrets(tx: Tx) -> T:
        tx.secrets = session.secrets
        return work(tx)

    result: T = yield Uninterrupted(partial(session.transact, with_secrets, mode), session.ledger.in_thread)
    return result
