"""What HTTP clients report during one attempt of a call, kept in little memory."""

from __future__ import annotations

import threading
import time
from typing import Any

from toolsdk._call.calls import Bound
from toolsdk._http.fallbacks import Successes
from toolsdk._http.review import Seen, review
from toolsdk._http.tries import HttpTry, RequestKey
from toolsdk._results.variants import AnyResult, Error, marks

# Replies wait until the result needs them. Past these limits the oldest is classified, and dropped if it is clean.
_MAX_WAITING, _MAX_WAITING_BYTES, _MAX_STREAMS, _MAX_DOUBTS = 32, 4_000_000, 256, 32


class RequestLog:
    def __init__(self, call: Bound) -> None:
        self.call = call
        self._lock = threading.RLock()
        self._began = time.monotonic()
        self._waiting: list[HttpTry] = []
        self._doubts: list[HttpTry] = []
        """Failures and incomplete replies that no later request has made good, oldest first."""
        self._overflow: HttpTry | None = None
        """Stands for the doubts that there was no room for. Nothing makes it good."""
        self._latest: HttpTry | None = None
        self._answered_at = self._wrote_at = -1.0
        """When the latest request that worked began, and the latest unsafe one."""
        self._successes = Successes(call.arguments.values)
        self._may_have_written = False
        self._in_flight = 0
        self._numbers: dict[str, tuple[int, dict[int, HttpTry | None]]] = {}
        """By route: how many are taken, and the free ones. After a decline, one is free only for the same request."""

    def note(self, seen: HttpTry) -> None:
        with self._lock:
            self._may_have_written |= not (seen.is_safe or seen.was_refused)
            self._waiting.append(seen)
            # A body that the caller has still to read takes no room, and cannot be judged yet.
            held = [each for each in self._waiting if not each.is_unread]
            while held[1:] and (len(held) > _MAX_WAITING or sum(each.size for each in held) > _MAX_WAITING_BYTES):
                self._waiting.remove(held[0])
                self._weigh(held.pop(0))
            if len(self._waiting) > _MAX_STREAMS:
                self._weigh(self._waiting.pop(0))

    def take_number(self, route: str, request: RequestKey) -> int:
        """The lowest number that no request to this route holds: by success, by being in flight, or by a decline."""
        with self._lock:
            self._in_flight += 1
            count, free = self._numbers.get(route, (0, {}))
            usable = (each for each, declined in free.items() if declined is None or declined.is_asked_again(request))
            number = min(usable, default=count)
            free.pop(number, None)
            self._numbers[route] = max(count, number + 1), free
            return number

    def return_number(self, route: str, number: int, last: HttpTry | None) -> None:
        with self._lock:
            self._in_flight -= 1
            if last is None or not last.succeeded:
                self._numbers[route][1][number] = last if last is not None and last.was_declined else None

    def has_time_for(self, pause: float) -> bool:
        """A wait must not use up the tool's `timeout`, which would turn a known failure into an unknown one."""
        limit = self.call.spec.timeout
        return limit is None or time.monotonic() - self._began + pause < limit / 2

    def review(self, result: AnyResult, raw: Any, raised: BaseException | None) -> AnyResult:
        with self._lock:
            for seen in sorted(self._waiting, key=lambda seen: seen.began):
                self._weigh(seen)
            self._waiting.clear()
            doubts = [self._overflow, *self._doubts] if self._overflow else self._doubts
            state = self._latest, self._answered_at, self._wrote_at, self._may_have_written, self._in_flight
            reviewed = review(Seen(self.call, doubts, self._successes, *state), result, raw, raised)
        for doubt in doubts:
            # If the result is now an inner tool's failure, the attempts which that tool has had count for this one.
            if doubt.call is not None and marks(doubt.result).origin is marks(reviewed).origin:
                self.call.progress.attempt = max(self.call.progress.attempt, doubt.call.progress.attempt)
        return reviewed

    def _weigh(self, seen: HttpTry) -> None:
        if any(not doubt.is_safe and doubt.redirects_to(seen) for doubt in self._doubts):
            seen.is_safe = False  # The end of an unsafe request's redirects tells how that request went.
        self._doubts = [doubt for doubt in self._doubts if not doubt.is_superseded_by(seen)]
        self._latest = seen
        if seen.worked:
            self._successes.add(seen)
            self._answered_at = max(self._answered_at, seen.began)
            self._wrote_at = self._wrote_at if seen.is_safe else max(self._wrote_at, seen.began)
        if not seen.is_clean:
            self._doubts.append(seen)
        if len(self._doubts) > _MAX_DOUBTS:
            oldest = self._doubts.pop(0)
            if self._overflow is None or isinstance(oldest.result, Error):
                self._overflow = oldest
