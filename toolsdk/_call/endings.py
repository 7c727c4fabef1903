"""The four ways in which a call in a run comes to its result."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from toolsdk._call.progress import Claim
from toolsdk._call.run_calls import WriteCall
from toolsdk._results.variants import AnyResult


class Refused(NamedTuple):
    """The body did not run."""

    result: AnyResult
    guard: str = ""
    """For the trace: which guard refused it."""
    counts: bool = True
    """Whether it counts toward loops and the recovery tiers."""
    cause: str = ""
    """For the trace: the code of the guard's reason."""


class Replayed(NamedTuple):
    """It is given the outcome of an earlier effect."""

    result: AnyResult
    effect_id: str
    counts: bool


class Ran(NamedTuple):
    """The body ran with no claim: it is a read, or declares no effect."""

    result: AnyResult


class Claimed(NamedTuple):
    """A write that may now be sent, with the key and the preview that it has been cleared for."""

    call: WriteCall
    claim: Claim


class Sent(NamedTuple):
    """The body ran under a claim."""

    result: AnyResult
    under: Claimed


Ending: TypeAlias = Refused | Replayed | Ran | Sent
