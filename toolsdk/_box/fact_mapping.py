"""`run.facts`."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, Mapping, MutableMapping, ValuesView
from typing import Any, final

from toolsdk._call.session import Session, in_run
from toolsdk._checks import require
from toolsdk._data.plain import Plain
from toolsdk._drivers.steps import adrive, drive
from toolsdk._ledger.facts import read_facts, write_facts
from toolsdk._ledger.transaction import Tx


@final
class Facts(MutableMapping[str, Any]):
    """A mapping of JSON values that lives in the ledger. A value is a copy: assign it again after changing it.

    Each access reads the ledger, so async code should use `acopy()` and `aupdate()`.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    def copy(self) -> dict[str, Any]:
        """All the facts, read at once."""
        return drive(in_run(self._session, self._read, "read"))

    async def acopy(self) -> dict[str, Any]:
        return await adrive(in_run(self._session, self._read, "read"))

    def update(self, facts: Any = (), /, **more: Any) -> None:
        """Set several facts in one transaction."""
        drive(in_run(self._session, setting(self._session.id, dict(facts, **more))))

    async def aupdate(self, facts: Any = (), /, **more: Any) -> None:
        await adrive(in_run(self._session, setting(self._session.id, dict(facts, **more))))

    def __getitem__(self, name: str) -> Any:
        return self.copy()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __delitem__(self, name: str) -> None:
        self[name]
        drive(in_run(self._session, lambda tx: write_facts(tx, self._session.id, {}, [name])))

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def items(self) -> ItemsView[str, Any]:
        return self.copy().items()

    def values(self) -> ValuesView[Any]:
        return self.copy().values()

    def __repr__(self) -> str:
        return f"Facts({self.copy()!r})"

    def _read(self, tx: Tx) -> dict[str, Any]:
        return read_facts(tx, self._session.id)


def setting(run_id: str, facts: Mapping[str, Any]) -> Callable[[Tx], None]:
    """The ledger operation that stores these facts. Dates and decimals become their text."""
    changes = {}
    for name, value in facts.items():
        walk = Plain()
        changes[name] = walk(value)
        require(isinstance(name, str), f"A fact's name is text, not {name!r}.")
        require(
            walk.faithful and not walk.met_secret,
            f"The fact {name!r} is not a JSON value. Facts are stored: put secrets and live objects in `context`.",
        )
    return lambda tx: write_facts(tx, run_id, changes)
