"""Keep the claims of this process alive while their bodies run."""

from __future__ import annotations

import os
from collections.abc import Callable

from toolsdk._ledger.chores import Chore

_BEATS_PER_LEASE = 3
_LONGEST_BEAT = 10.0  # The thread ends at the first beat that finds no claim.
_held: set[str] = set()
_name = os.urandom(6).hex()


def this_process() -> str:
    """Random, since the system reuses process ids."""
    return _name


def disown() -> None:
    """Take a new name, so that a claim which this process has left open counts like a dead process's."""
    global _name
    _name = os.urandom(6).hex()


def is_held(claim: str) -> bool:
    """Whether the claim belongs to a body that is running in this process."""
    return claim in _held


class Keeper:
    """Renews the leases on one ledger, all at once, so that it keeps up however many there are."""

    def __init__(self, renew: Callable[[list[str], float], object]) -> None:
        self._renew = renew
        self._claims: dict[str, tuple[str, float]] = {}
        self._chore = Chore("leases", self._beat)

    def hold(self, claim: str, effect_id: str, lease: float) -> None:
        _held.add(claim)
        self._claims[claim] = effect_id, lease
        self._schedule(lease)

    def release(self, claim: str) -> None:
        _held.discard(claim)
        self._claims.pop(claim, None)

    def release_all(self) -> None:
        for claim in list(self._claims):
            self.release(claim)

    def rest(self) -> None:
        """End the thread, unless a body is still running."""
        if not self._claims:
            self._chore.cancel()
        for _, lease in list(self._claims.values()):  # One may have been taken just now.
            self._schedule(lease)

    def _schedule(self, lease: float) -> None:
        self._chore.do_within(min(lease / _BEATS_PER_LEASE, _LONGEST_BEAT))

    def _beat(self) -> None:
        held = list(self._claims.values())
        leases = sorted({lease for _, lease in held})
        for lease in leases:
            self._schedule(lease)  # It comes first, so that a renewal which fails is not the last.
        for lease in leases:
            self._renew([effect_id for effect_id, its_lease in held if its_lease == lease], lease)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_held.clear)
    os.register_at_fork(after_in_child=disown)
