"""All that changes while a call is on its way. It is what must be known if the call is cut short."""

from __future__ import annotations

import os
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Protocol

from toolsdk._declare.side_effects import Write
from toolsdk._results.variants import AnyResult

if TYPE_CHECKING:
    from concurrent.futures import Future

    from toolsdk._ledger.allowances import Use


class Requests(Protocol):
    def review(self, result: AnyResult, raw: Any, raised: BaseException | None) -> AnyResult:
        """The result, corrected where it hides what the requests showed."""


class Attempt:
    """One run of a body or a hook."""

    requests: Requests | None = None
    """What HTTP clients saw, if one has reported."""
    raised: BaseException | None = None
    is_judged = False
    """Its claim already says whether it may have been applied."""


class Claim:
    """This call's right to run one effect, or its undo."""

    result: AnyResult | None = None
    recorded = False
    leftovers: Future[Any] | None = None
    """Ends when the tasks and threads do that a body left behind."""

    def __init__(self, effect_id: str, token: str, write: Write, declines: int, *, is_resend: bool) -> None:
        self.effect_id, self.token, self.write, self.declines = effect_id, token, write, declines
        self.is_resend = is_resend
        self.doubted = is_resend
        """Some attempt may have been applied."""


class Progress:
    """The defaults sit on the class, so that a plain read pays for none of them."""

    attempt = 1
    latest: Attempt | None = None
    abandoned: tuple[tuple[Future[Any], Attempt], ...] = ()
    """Attempts that were given up and may still be running."""
    claim: Claim | None = None
    replayed: str | None = None
    """The effect whose outcome the call is handing over."""
    reserved: tuple[Decimal, list[Use]] | None = None
    used_a_call = False
    answers: Sequence[str] = ()
    """What it has taken from the run, and may have to give back: a cost, one of `max_calls`, and people's answers."""
    approval_id: str | None = None
    """The approval that it has used up."""
    edit_note = ""
    """For the model, if the call or the effect that it stands for has other arguments than the model gave."""
    unaffordable: Decimal | None = None
    """Its cost, if the run's budget has refused it."""
    loop: str | None = None
    """The kind of warning that its result carries, if it brought nothing new."""
    crashed = False
    """A test has simulated the death of the process, so nothing more is recorded."""

    def __init__(self, events: list[tuple[str, dict[str, Any]]], secrets: list[str]) -> None:
        self.events = events
        """Trace events that wait for the call's next transaction."""
        self.secrets = secrets
        """Each that the call has met. The context may have dropped one by the time that a text is masked."""

    def own_key(self) -> str:
        """An idempotency key that all of the call's attempts share."""
        key: str = vars(self).setdefault("key", os.urandom(12).hex())
        return key

    @property
    def ran(self) -> bool:
        return self.latest is not None

    @property
    def effect_id(self) -> str | None:
        return self.claim.effect_id if self.claim else self.replayed
