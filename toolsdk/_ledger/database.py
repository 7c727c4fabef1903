"""What the ledger needs from a database."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeVar

T = TypeVar("T")
Rows = list[tuple[Any, ...]]

Mode = Literal["read", "write", "durable"]
"""A `read` takes no lock, so each of its statements may see a later state. A `write` survives the death of the process.
A `durable` one waits for the disk, and survives a power cut too."""

PATIENCE = 10.0
"""Seconds to wait for a lock or a connection before the ledger counts as unavailable."""


class Connection(Protocol):
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        """Run one statement, with `?` for each parameter."""

    def send(self, sql: str, parameters: Sequence[Any] = (), then: Callable[[Rows], object] | None = None) -> None:
        """Run one statement in its turn, which may be with the next query or the commit. `then` is given its rows."""

    def await_answers(self) -> None:
        """Return once every `then` has been called."""

    def leave_no_copy(self) -> None:
        """What this transaction overwrites held a secret, which should not stay behind in a log."""

    def lock(self, name: str) -> None:
        """Shut out every other transaction that locks this name, until this one ends."""

    def now(self) -> float:
        """The clock that all who share this database agree on."""

    def has_table(self, name: str) -> bool: ...


class Database(Protocol):
    name: str
    """For messages: a path, or a URL with no password."""

    @property
    def dialect(self) -> Mapping[str, str]:
        """How it says `byte_order` for a text column, `clustered` for rows kept in key order, and `skip_locked`."""

    def transact(self, work: Callable[[Connection], T], mode: Mode) -> T:
        """Run `work` atomically, again if it must be, and raise `LedgerError` if the database fails."""

    def close(self) -> None: ...
