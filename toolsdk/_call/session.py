"""A run, as this process has opened it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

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
    """By run id, and shared by the toolbox: stores the facts that a run was opened with on an event loop."""
    met: dict[str, BoundTool] = field(default_factory=dict)
    """Tools that were called directly and are not in the toolbox."""

    def find_tool(self, name: str) -> BoundTool | None:
        return self.tools.get(name) or self.met.get(name)

    def secret_values(self) -> list[Any]:
        context = list(self.context.items())
        return [value for key, value in context if isinstance(value, SECRET_TYPES) or looks_secret(str(key))]

    @property
    def secrets(self) -> tuple[str, ...]:
        """The texts of the context's secrets, to be masked wherever they appear."""
        return secret_texts(self.secret_values())

    def transact(self, work: Callable[[Tx], T], mode: Mode = "durable") -> T:
        if opening := self.unsaved.get(self.id):
            self.ledger.transact(opening)
            if self.unsaved.get(self.id) is opening:
                self.unsaved.pop(self.id, None)
        return self.ledger.transact(work, mode)


def in_run(session: Session, work: Callable[[Tx], T], mode: Mode = "durable") -> Steps[T]:
    """A transaction on behalf of a run."""

    def with_secrets(tx: Tx) -> T:
        tx.secrets = session.secrets
        return work(tx)

    result: T = yield Uninterrupted(partial(session.transact, with_secrets, mode), session.ledger.in_thread)
    return result
