"""What HTTP clients saw during one attempt of a call, and what that says about its result."""

from __future__ import annotations

import re
import threading
import time
from typing import Any

from toolsdk._call.before.claims import may_have_applied
from toolsdk._call.during.fallbacks import Successes
from toolsdk._call.during.testimony import Request, Testimony
from toolsdk._call.state import CallState
from toolsdk._classify.refusals import refusals
from toolsdk._classify.returns import Drained, is_empty
from toolsdk._data.plain import decoded, plain
from toolsdk._data.secrets import mask_text
from toolsdk._replies import sniff
from toolsdk._replies.lines import says_none_found
from toolsdk._results.variants import (
    VARIANTS,
    AnyResult,
    Empty,
    Error,
    Found,
    LowConfidence,
    changed,
    marked,
    marks,
    noted,
)

# Replies wait until the result needs them. Past these limits the oldest is classified, and dropped if it is clean.
_MAX_WAITING, _MAX_WAITING_BYTES, _MAX_STREAMS, _MAX_DOUBTS = 32, 4_000_000, 256, 32
_FAILED = r"(?i)\b(?:error|fail\w*|unable|could ?n[o']t)\b"


class Witness:
    def __init__(self, call: CallState) -> None:
        self.call = call
        self._lock = threading.RLock()
        self._began = time.monotonic()
        self._waiting: list[Testimony] = []
        self._doubts: list[Testimony] = []
        """Failures and incomplete replies that no later request has made good, oldest first."""
        self._overflow: Testimony | None = None
        """Stands for the doubts that there was no room for. Nothing makes it good."""
        self._latest: Testimony | None = None
        self._answered_at = self._wrote_at = -1.0
        """When the latest request that worked began, and the latest unsafe one."""
        self._successes = Successes(call.args or {})
        self._may_have_written = False
        self._in_flight = 0
        self._numbers: dict[str, tuple[int, dict[int, Testimony | None]]] = {}
        """By route: how many are taken, and the free ones. After a decline, one is free only for the same request."""

    def note(self, seen: Testimony) -> None:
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

    def take_number(self, route: str, request: Request) -> int:
        """The lowest number that no request to this route holds: by success, by being in flight, or by a decline."""
        with self._lock:
            self._in_flight += 1
            count, free = self._numbers.get(route, (0, {}))
            usable = (each for each, declined in free.items() if declined is None or declined.is_asked_again(request))
            number = min(usable, default=count)
            free.pop(number, None)
            self._numbers[route] = max(count, number + 1), free
            return number

    def return_number(self, route: str, number: int, last: Testimony | None) -> None:
        with self._lock:
            self._in_flight -= 1
            if last is None or not last.succeeded:
                self._numbers[route][1][number] = last if last is not None and last.was_declined else None

    def has_time_for(self, pause: float) -> bool:
        """A wait must not use up the tool's `timeout`, which would turn a known failure into an unknown one."""
        limit = self.call.spec.timeout
        return limit is None or time.monotonic() - self._began + pause < limit / 2

    def _weigh(self, seen: Testimony) -> None:
        if any(not doubt.is_safe and doubt.redirects_to(seen) for doubt in self._doubts):
            seen.is_safe = False  # The end of an unsafe request's redirects tells how that request went.
        worked = not isinstance(seen.result, Error) and (seen.status or 0) < 400
        self._doubts = [
            doubt
            for doubt in self._doubts
            if not (
                doubt.request == seen.request or doubt.redirects_to(seen) or (worked and doubt.is_continued_by(seen))
            )
        ]
        self._latest = seen
        if worked:
            self._successes.add(seen)
            self._answered_at = max(self._answered_at, seen.began)
            self._wrote_at = self._wrote_at if seen.is_safe else max(self._wrote_at, seen.began)
        if not seen.is_clean:
            self._doubts.append(seen)
        if len(self._doubts) > _MAX_DOUBTS:
            oldest = self._doubts.pop(0)
            if self._overflow is None or isinstance(oldest.result, Error):
                self._overflow = oldest

    def _review(self, result: AnyResult, raw: Any, raised: BaseException | None) -> AnyResult:
        """The result, corrected where it hides what the requests showed."""
        reviewed = self._compare(result, raw, raised)
        if not (self.call.is_writing and isinstance(reviewed, Error)) or reviewed.maybe_applied:
            return reviewed
        # Only the author knows whether the body does anything besides the requests that were refused.
        is_vouched = self.call.spec.errors is refusals or not (isinstance(result, Found) or may_have_applied(result))
        return reviewed if is_vouched else marked(reviewed, unproven=True)

    def _compare(self, result: AnyResult, raw: Any, raised: BaseException | None) -> AnyResult:
        with self._lock:
            for seen in sorted(self._waiting, key=lambda seen: seen.began):
                self._weigh(seen)
            self._waiting.clear()
            doubts = [self._overflow, *self._doubts] if self._overflow else self._doubts
            raw = raw.items if type(raw) is Drained else raw
            if isinstance(result, Error) and marks(result).vouched_by == "refusals" and self._may_have_written:
                return changed(result, maybe_applied=True)
            if not doubts:
                return result
            if isinstance(result, Error):
                reviewed = self._review_error(result, raw, raised, doubts)
                # A tool of no declared effect may have done anything, and `errors=` can speak only for the request
                # that failed, not for one that worked before it.
                is_unknown = self.call.spec.effect is None and result.maybe_applied
                is_half_done = self._wrote_at >= 0 and self._latest in doubts and isinstance(self._latest.result, Error)
                in_doubt = is_unknown or (is_half_done and not _is_authors(raw))
                return changed(reviewed, maybe_applied=True) if in_doubt and isinstance(reviewed, Error) else reviewed
            review = self._review_write if self.call.is_writing else self._review_read
            return review(result, raw, doubts)

    def _review_read(self, result: AnyResult, raw: Any, doubts: list[Testimony]) -> AnyResult:
        failures = [doubt for doubt in doubts if isinstance(doubt.result, Error)]
        gaps = [doubt for doubt in doubts if doubt not in failures and (doubt.status or 0) < 400]
        is_stated = _is_authors(raw)
        if isinstance(result, Empty) and (result.conclusive or not is_stated):
            if failures:
                return self._blame(failures[-1])
            # A 404 was expected if the author, or another reply, says that there are none.
            is_a_reply = result.conclusive and marks(result).origin is not None and not is_empty(raw)
            unproven = gaps if is_stated or is_a_reply else doubts
            return _unproven(result, unproven[-1]) if unproven else result
        if isinstance(result, LowConfidence) and result.guess is raw and self._latest in doubts:
            return result if self._latest in gaps else self._blame(self._latest)
        if not isinstance(result, Found):
            return result
        if result.value is raw or self.call.role == "verify":
            for doubt in reversed(doubts):
                is_wrapped = self._answered_at < 0 and doubt.is_wrapped_in(result.value)
                if not isinstance(doubt.result, Found) and (is_wrapped or doubt.is_echoed_by(result.value)):
                    return self._blame(doubt)
            is_answer = self.call.role == "body" and raw is not None  # Else nothing may be all that it ever returns.
            blank = [gap for gap in gaps if is_answer and isinstance(gap.result, Empty)]
            if (failures or blank) and self._is_hollow(raw):
                return self._blame((failures or blank)[-1])
            if failures and self._answered_at < failures[-1].ended:
                if _admits(raw, failures[-1]) if isinstance(raw, str) else _is_error_report(raw):
                    return self._blame(failures[-1])
                if self._answered_at < 0:  # It may have come from a cache, or be a default that passes for data.
                    is_passed_on = _calls_it_a_success(raw, failures[-1])
                    return self._blame(failures[-1]) if is_passed_on else noted(result, failures[-1].account)
        missing = [failure for failure in failures if self._successes.leave_a_hole(failure)]
        lacking = missing or [gap for gap in gaps if gap.leaves_out_of(result.value)]
        return noted(result, lacking[-1].account, partial=True) if lacking and not result.partial else result

    def _review_write(self, result: AnyResult, raw: Any, doubts: list[Testimony]) -> AnyResult:
        failures = [doubt for doubt in doubts if isinstance(doubt.result, Error)]
        standing = [failure for failure in failures if self._stands_against_a_write(failure)]
        if isinstance(result, Empty):
            unanswered = [failure for failure in standing if not 400 <= (failure.status or 0) < 500]
            return self._blame(unanswered[-1]) if unanswered else result
        if not isinstance(result, Found):
            return result
        unmet = [failure for failure in failures if not failure.is_safe and not self._is_made_good(failure, raw)]
        if not isinstance(raw, VARIANTS):
            for failure in reversed(failures):
                if failure.is_echoed_by(raw):
                    return self._blame(failure)
            if standing and (self._is_hollow(raw) or _admits(raw, standing[-1])):
                return self._blame(standing[-1])
            for failure in reversed(unmet):
                if not self._successes.wrote_in_part(failure, gave_later_receipt=self._gave(raw, after=failure)):
                    # The body says that it worked, so it may have acted in some way that no request shows.
                    blamed = self._blame(failure)
                    return blamed if self.call.spec.errors is refusals else changed(blamed, maybe_applied=True)
        lacking = unmet or [doubt for doubt in doubts if not doubt.is_safe and isinstance(doubt.result, Found)]
        return noted(result, lacking[-1].account, partial=True) if lacking and not result.partial else result

    def _is_made_good(self, failure: Testimony, raw: Any) -> bool:
        is_gone = failure.method == "DELETE" and failure.status in (404, 410)
        was_fetched = failure.status == 409 and self._gave(raw, after=failure)  # It was there already.
        return is_gone or was_fetched or self._successes.make_good(failure)

    def _gave(self, raw: Any, *, after: Testimony) -> bool:
        """Whether the tool's value comes from its last request, which worked."""
        last = self._latest
        return last is not None and last.began > after.began and last.is_clean and last.is_source_of(raw)

    def _review_error(self, error: Error, raw: Any, raised: BaseException | None, doubts: list[Testimony]) -> AnyResult:
        if isinstance(raw, Error) and _is_authors(raw):
            return error  # The author may know of an effect that no request shows.
        # A declared exception keeps its code, and so does an inner tool's result, which has a recovery.
        is_stated = marks(error).vouched_by is not None or error.recovery is not None
        failures = [doubt for doubt in reversed(doubts) if not isinstance(doubt.result, Found)]
        causes = list(raised.exceptions) if isinstance(raised, BaseExceptionGroup) else [raised]
        origin = marks(error).origin
        for failure in failures:
            is_its_reply = origin is not None and origin == marks(failure.result).origin
            is_cause = failure.caused(causes[0]) and all(any(f.caused(c) for f in failures) for c in causes)
            if is_cause or is_its_reply or failure.is_quoted_in(error.message):
                if is_stated:
                    return changed(error, maybe_applied=False) if self._did_nothing(failure) else error
                return self._blame(failure)
        if is_stated or self._latest is None or self._latest not in failures:
            return error
        if raised is None:  # It reported the failure in words of its own.
            # With `classify` the author may vouch for a failure inside a success. A response speaks for itself.
            vouched = not error.maybe_applied and self.call.is_writing and (self._latest.status or 400) < 400
            return error if vouched or (origin and origin.status) else self._blame(self._latest)
        if error.code != "internal":
            return error
        # Most likely it tripped over the failed reply, but that is no proof that it did nothing.
        cause = self._blame(self._latest)
        if not isinstance(cause, Error):
            return changed(error, message=f"{error.message}. {self._latest.account}")
        message = f"{cause.message} Then the tool raised {error.message}"
        return changed(cause, message=message, maybe_applied=error.maybe_applied)

    def _blame(self, seen: Testimony) -> AnyResult:
        """The result of this request, as the result of the call."""
        call, result = self.call, seen.result
        if seen.call is not None:  # An inner tool has had its attempts, and they count for this one.
            call.attempt = max(call.attempt, seen.call.attempt)
        if call.is_writing and not isinstance(result, Error):
            result = Error("rejected", seen.account)
        if not isinstance(result, Error):
            return result
        return changed(result, maybe_applied=not self._did_nothing(seen) if call.is_writing else self._may_have_written)

    def _stands_against_a_write(self, failure: Testimony) -> bool:
        if failure.is_safe:  # A failed look-up counts only if it seems to have kept the tool from writing at all.
            return self._wrote_at < 0 and self._answered_at < failure.ended
        return self._wrote_at < failure.ended

    def _did_nothing(self, failure: Testimony) -> bool:
        return self.call.is_writing and not (failure.is_safe or self._may_have_written or self._in_flight)

    def _is_hollow(self, value: Any) -> bool:
        """Nothing, or nothing in a wrapper, such as `{"query": "tea", "items": [], "count": 0}` or "No results"."""
        if is_empty(value) or (isinstance(value, str) and says_none_found(value.strip())):
            return True
        leaves = _leaves(decoded(value) if isinstance(value, str) else plain(value))
        fillers = [0, True, "ok", "success", *_leaves(plain(self.call.args or {}))]
        is_wrapper = not isinstance(value, str) or decoded(value) is not None
        return is_wrapper and any(map(is_empty, leaves)) and all(is_empty(leaf) or leaf in fillers for leaf in leaves)


def _leaves(data: Any) -> list[Any]:
    if not isinstance(data, dict | list) or not data:
        return [data]
    return [leaf for item in (data.values() if isinstance(data, dict) else data) for leaf in _leaves(item)]


def _calls_it_a_success(value: Any, failure: Testimony) -> bool:
    """Whether a value passes on the failure's status under a word of its own, as `{"ok": true, "code": 500}` does."""
    said = list(value.values()) if isinstance(value, dict) else []
    numbers = [item for item in said if type(item) is int]
    return failure.status in numbers and any(
        item is True or item in ("ok", "success") for item in said if type(item) in (bool, str)
    )


def _admits(value: Any, failure: Testimony) -> bool:
    """Whether the tool tells of this failure in words of its own."""
    text = mask_text(str(plain(value)))
    names_status = len(text) < 1000 and re.search(rf"\b{failure.status}\b", text) and re.search(_FAILED, text)
    return isinstance(sniff(value), Error) or failure.is_quoted_in(text) or bool(failure.status and names_status)


def _is_error_report(value: Any) -> bool:
    """A record that merely holds a status code is data, as a link checker's is."""
    sniffed = sniff(value)
    return (
        isinstance(sniffed, Error) and (origin := marks(sniffed).origin) is not None and origin.rule != "failure-code"
    )


def _is_authors(raw: Any) -> bool:
    """Whether the tool returned a result that its author made, as opposed to one read from a reply."""
    return isinstance(raw, VARIANTS) and marks(raw).origin is None


def _unproven(empty: Empty, seen: Testimony) -> Empty:
    return marked(changed(empty, reason=seen.account, conclusive=False), origin=marks(seen.result).origin)
