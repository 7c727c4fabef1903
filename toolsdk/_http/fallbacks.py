"""Whether the requests of an attempt that worked make up for one that failed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from toolsdk._http.tries import HttpTry

_MOST_KEPT = 1000
_SIGN_IN = r"(?i)token|\bo?auth(?:2|enticate)?\b|\b(?:log|sign)-?in\b"


class Successes:
    """The requests that worked, without their replies. `args` are the arguments of the call that made them."""

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._args = args
        self._kept: list[HttpTry] = []

    def add(self, success: HttpTry) -> None:
        if len(self._kept) < _MOST_KEPT:
            self._kept.append(success.without_reply())

    def leave_a_hole(self, failure: HttpTry) -> bool:
        """In a read. A failure that came first may have been replaced by a fallback, unless it is one of a batch."""
        later = [each for each in self._kept if each.began > failure.began]
        if any(each.route.path == failure.route.path and each.route.host != failure.route.host for each in later):
            return False  # A mirror answered.
        if failure.status == 401 and any(each.route == failure.route for each in later):
            return False  # It signed in again.
        return len(later) < len(self._kept) or self._have_sibling_of(failure)

    def make_good(self, failure: HttpTry) -> bool:
        """In a write. Only another try of the same thing counts: an audit entry after a declined charge does not."""
        tries = [each for each in self._kept if each.route == failure.route]
        is_batch = any(type(value) in (list, tuple, set) and len(value) > 1 for value in self._args.values())
        return failure.was_refused and not is_batch and bool(tries) and tries[0].began > failure.began

    def wrote_in_part(self, failure: HttpTry, *, gave_later_receipt: bool) -> bool:
        """Whether a write happened in spite of this failure, which was then one item of a batch or a side matter."""
        if self._have_sibling_of(failure):
            return True
        writes = [each for each in self._kept if not each.is_safe and not re.search(_SIGN_IN, each.route.path)]
        if not writes or failure.status == 402:  # A payment that was declined is never beside the point.
            return False
        return writes[0].began < failure.began or gave_later_receipt

    def _have_sibling_of(self, failure: HttpTry) -> bool:
        lists = (value if isinstance(value, list | tuple | set) else [value] for value in self._args.values())
        sent = {str(item) for items in lists for item in items if isinstance(item, str | int)}
        return failure.family(sent) in (each.family(sent) for each in self._kept)
