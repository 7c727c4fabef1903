"""The two kinds of guard, and what their checks are shown.

The checks run inside a ledger transaction, and for a write again with its claim, so they call no code of the user's.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from toolsdk._ledger.facts import read_facts

if TYPE_CHECKING:
    from toolsdk._ledger.transaction import Tx


class RunView:
    """A run, as one transaction sees it."""

    def __init__(self, tx: Tx, run_id: str) -> None:
        self.tx, self.id = tx, run_id
        self._facts: dict[str, Any] | None = None

    @property
    def facts(self) -> dict[str, Any]:
        if self._facts is None:
            self._facts = read_facts(self.tx, self.id)
        return self._facts


class SourceResult(NamedTuple):
    """A success, or a tie, of the tool that a guard depends on."""

    args: Mapping[str, Any]
    read_value: Callable[[], Any]
    """Gives the value as JSON data, without its secrets."""
    is_tie: bool


class GuardedValue(NamedTuple):
    """An argument, or a part of one, that carries guards."""

    path: str
    value: Any
    data: Any
    """The value as JSON data. A secret is unwrapped."""
    guards: Sequence[ValueGuard]
    is_secret: bool
    is_default: bool
    given: Any
    """The whole argument, as the caller wrote it."""
    reads_as: Callable[[Any, Any], bool]
    """Whether validation would make the second of the first, as with a time or a UUID that is written as text."""


class Problem(NamedTuple):
    value: GuardedValue
    cause: str
    """A code for the trace, so that nothing has to read the text."""
    text: str
    """What is wrong, and what to send instead."""


class GuardedCall(NamedTuple):
    args: Mapping[str, Any]
    given: Mapping[str, Any]
    injected: Collection[str]
    """The arguments that a refusal must not show, since the model reads it."""


Note: TypeAlias = Callable[[RunView, str | None], None]
"""Stores what a guard will need of a result. It is given the id of the result's effect, if that is a write."""
Lack: TypeAlias = str | Callable[[], str | None] | None
"""What is missing, and the next valid step. A function is the rest of a check, to be run after the transaction."""


class Guard:
    @property
    def source(self) -> str | None:
        """The tool whose results it depends on."""
        return None

    def note(self, result: SourceResult) -> Note | None:
        """It runs before the transaction, so that a large result holds no lock."""
        return None


class ValueGuard(Guard, ABC):
    """It goes in `Annotated[...]`, and refuses with the code `invalid_arguments`."""

    @abstractmethod
    def problems(self, values: list[GuardedValue], run: RunView) -> Iterable[Problem]:
        """One for each of a call's values that fails this guard."""

    def can_be_met(self, run: RunView) -> bool:
        """Whether any value would pass now."""
        return True

    def lookalikes(self, text: str, run: RunView) -> Iterable[str]:
        """The values that would pass, and differ from this text at most in their Unicode form."""
        return ()


class Requirement(Guard, ABC):
    """It goes in `requires=[...]`, and refuses with the code `precondition_failed`."""

    @abstractmethod
    def lack(self, run: RunView, call: GuardedCall | None) -> Lack:
        """With no call, it says whether any call could meet it now."""

    def named_arguments(self) -> list[tuple[str, str]]:
        """Each option that names an argument, and that name. The tool must have it, and so must the `source`."""
        return []


def is_for_requires(part: object) -> bool:
    """Whether this is a requirement, or something of this package's that one is made of, such as a gate."""
    is_ours = type(part).__module__.startswith(f"{__package__}.")
    return isinstance(part, Requirement) or (is_ours and not isinstance(part, ValueGuard))


def value_guard_names() -> list[str]:
    """Of all of them, also those that the program has not imported."""
    import pkgutil
    from importlib import import_module

    for module in pkgutil.iter_modules(import_module(__package__).__path__):
        import_module(f"{__package__}.{module.name}")
    return [kind.__name__ for kind in ValueGuard.__subclasses__()]
