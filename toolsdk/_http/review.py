"""Correct an attempt's result where it hides what the attempt's requests showed. Nothing here changes anything."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from toolsdk._call.calls import Bound
from toolsdk._classify.refusals import refusals
from toolsdk._classify.returns import Drained, is_empty
from toolsdk._data.plain import decoded, plain
from toolsdk._data.secrets import mask_text
from toolsdk._http.fallbacks import Successes
from toolsdk._http.tries import HttpTry
from toolsdk._replies import sniff
from toolsdk._replies.phrases import says_none_found
from toolsdk._results import variants
from toolsdk._results.variants import AnyResult, Empty, Error, Found, LowConfidence, changed, marked, marks, noted
from toolsdk._writes.sending import may_have_applied

_FAILED = r"(?i)\b(?:error|fail\w*|unable|could ?n[o']t)\b"


class Seen(NamedTuple):
    """What the requests of one attempt showed."""

    call: Bound
    doubts: list[HttpTry]
    """Failures and incomplete replies that no later request has made good, oldest first."""
    successes: Successes
    latest: HttpTry | None
    answered_at: float
    wrote_at: float
    """When the latest request that worked began, and the latest unsafe one. Below 0 if there was none."""
    may_have_written: bool
    in_flight: int

    @property
    def failures(self) -> list[HttpTry]:
        return [doubt for doubt in self.doubts if isinstance(doubt.result, Error)]

    @property
    def gaps(self) -> list[HttpTry]:
        """Replies that worked, and are empty without proof or incomplete."""
        return [doubt for doubt in self.doubts if doubt.worked]


def review(seen: Seen, result: AnyResult, raw: Any, raised: BaseException | None) -> AnyResult:
    reviewed = _corrected(seen, result, raw.items if type(raw) is Drained else raw, raised)
    if not (seen.call.is_writing and isinstance(reviewed, Error)) or reviewed.maybe_applied:
        return reviewed
    # Only the author knows whether the body does anything besides the requests that were refused.
    is_vouched = seen.call.spec.errors is refusals or not (isinstance(result, Found) or may_have_applied(result))
    return reviewed if is_vouched else marked(reviewed, unproven=True)


def _corrected(seen: Seen, result: AnyResult, raw: Any, raised: BaseException | None) -> AnyResult:
    if isinstance(result, Error) and marks(result).vouched_by == "refusals" and seen.may_have_written:
        return changed(result, maybe_applied=True)
    if not seen.doubts:
        return result
    if not isinstance(result, Error):
        return _review_write(seen, result, raw) if seen.call.is_writing else _review_read(seen, result, raw)
    reviewed = _review_error(seen, result, raw, raised)
    # A tool of no declared effect may have done anything, and `errors=` can speak only for the request that failed,
    # not for one that worked before it.
    is_unknown = seen.call.spec.effect is None and result.maybe_applied
    is_half_done = seen.wrote_at >= 0 and seen.latest in seen.failures and not _is_authors(raw)
    in_doubt = isinstance(reviewed, Error) and (is_unknown or is_half_done)
    return changed(reviewed, maybe_applied=True) if in_doubt else reviewed


def _review_read(seen: Seen, result: AnyResult, raw: Any) -> AnyResult:
    if isinstance(result, Empty) and (result.conclusive or not _is_authors(raw)):
        return _review_empty_read(seen, result, raw)
    if isinstance(result, LowConfidence) and result.guess is raw and seen.latest in seen.doubts:
        return result if seen.latest.worked else _blame(seen, seen.latest)
    return _review_found_read(seen, result, raw) if isinstance(result, Found) else result


def _review_empty_read(seen: Seen, empty: Empty, raw: Any) -> AnyResult:
    if failures := seen.failures:
        return _blame(seen, failures[-1])
    # A 404 was expected if the author, or another reply, says that there are none.
    is_a_reply = empty.conclusive and marks(empty).origin is not None and not is_empty(raw)
    for doubt in (seen.gaps if _is_authors(raw) or is_a_reply else seen.doubts)[-1:]:
        return marked(changed(empty, reason=doubt.account, conclusive=False), origin=marks(doubt.result).origin)
    return empty


def _review_found_read(seen: Seen, found: Found[Any], raw: Any) -> AnyResult:
    failures = seen.failures
    if found.value is raw or seen.call.role == "verify":  # Else the author has said that this is the answer.
        if culprit := _passed_on(seen, found.value) or _covered_up(seen, raw):
            return _blame(seen, culprit)
        if failures and seen.answered_at < 0:  # It may have come from a cache, or be a default that passes for data.
            return noted(found, failures[-1].account)
    missing = [failure for failure in failures if seen.successes.leave_a_hole(failure)]
    return _as_partial(found, missing or [gap for gap in seen.gaps if gap.leaves_out_of(found.value)])


def _passed_on(seen: Seen, value: Any) -> HttpTry | None:
    """A reply that is no answer, and whose body the tool has returned as its value."""
    for doubt in reversed(seen.doubts):
        is_wrapped = seen.answered_at < 0 and doubt.is_wrapped_in(value)
        if not isinstance(doubt.result, Found) and (is_wrapped or doubt.is_echoed_by(value)):
            return doubt
    return None


def _covered_up(seen: Seen, raw: Any) -> HttpTry | None:
    """A failure for which the tool has returned a stand-in: a hollow value, or its own words for the failure."""
    failures = seen.failures
    is_answer = seen.call.role == "body" and raw is not None  # Else nothing may be all that it ever returns.
    suspects = failures or [gap for gap in seen.gaps if is_answer and isinstance(gap.result, Empty)]
    if suspects and _is_hollow(seen, raw):
        return suspects[-1]
    if not failures or seen.answered_at >= (last := failures[-1]).ended:
        return None
    tells_of_it = _admits(raw, last) if isinstance(raw, str) else _is_error_report(raw)
    return last if tells_of_it or (seen.answered_at < 0 and _calls_it_a_success(raw, last)) else None


def _review_write(seen: Seen, result: AnyResult, raw: Any) -> AnyResult:
    standing = [failure for failure in seen.failures if _stands_against_a_write(seen, failure)]
    if isinstance(result, Found):
        return _review_found_write(seen, result, raw, standing)
    unanswered = [failure for failure in standing if not 400 <= (failure.status or 0) < 500]
    return _blame(seen, unanswered[-1]) if unanswered and isinstance(result, Empty) else result


def _review_found_write(seen: Seen, found: Found[Any], raw: Any, standing: list[HttpTry]) -> AnyResult:
    unmet = [failure for failure in seen.failures if not failure.is_safe and not _is_made_good(seen, failure, raw)]
    if not isinstance(raw, variants.VARIANTS) and (disproved := _disproved(seen, raw, standing, unmet)) is not None:
        return disproved
    in_part = [doubt for doubt in seen.doubts if not doubt.is_safe and isinstance(doubt.result, Found)]
    return _as_partial(found, unmet or in_part)


def _disproved(seen: Seen, raw: Any, standing: list[HttpTry], unmet: list[HttpTry]) -> AnyResult | None:
    """The failure of a write that has returned a bare value, if its requests show that the value is no receipt."""
    for failure in reversed(seen.failures):
        if failure.is_echoed_by(raw):
            return _blame(seen, failure)
    if standing and (_is_hollow(seen, raw) or _admits(raw, standing[-1])):
        return _blame(seen, standing[-1])
    for failure in reversed(unmet):
        if not seen.successes.wrote_in_part(failure, gave_later_receipt=_gave(seen, raw, after=failure)):
            # The body says that it worked, so it may have acted in some way that no request shows.
            blamed = _blame(seen, failure)
            return blamed if seen.call.spec.errors is refusals else changed(blamed, maybe_applied=True)
    return None


def _review_error(seen: Seen, error: Error, raw: Any, raised: BaseException | None) -> AnyResult:
    if isinstance(raw, Error) and _is_authors(raw):
        return error  # The author may know of an effect that no request shows.
    # A declared exception keeps its code, and so does an inner tool's result, which has a recovery.
    is_stated = marks(error).vouched_by is not None or error.recovery is not None
    failures = [doubt for doubt in reversed(seen.doubts) if not isinstance(doubt.result, Found)]
    if (cause := _cause_of(error, raised, failures)) is not None:
        if is_stated:
            return changed(error, maybe_applied=False) if _did_nothing(seen, cause) else error
        return _blame(seen, cause)
    if is_stated or seen.latest not in failures:
        return error
    return _after_failure(seen, seen.latest, error, raised)


def _cause_of(error: Error, raised: BaseException | None, failures: list[HttpTry]) -> HttpTry | None:
    """The request whose exception, reply or words the tool has passed on."""
    origin = marks(error).origin
    causes = list(raised.exceptions) if isinstance(raised, BaseExceptionGroup) else [raised]
    are_all_requests = all(any(failure.caused(cause) for failure in failures) for cause in causes)
    for failure in failures:
        is_its_reply = origin is not None and origin == marks(failure.result).origin
        if is_its_reply or (are_all_requests and failure.caused(causes[0])) or failure.is_quoted_in(error.message):
            return failure
    return None


def _after_failure(seen: Seen, last: HttpTry, error: Error, raised: BaseException | None) -> AnyResult:
    """For an error of the tool's own that came straight after a failed request."""
    if raised is None:  # It reported the failure in words of its own.
        # With `classify` the author may vouch for a failure inside a success. A response speaks for itself.
        vouched = not error.maybe_applied and seen.call.is_writing and (last.status or 400) < 400
        origin = marks(error).origin
        return error if vouched or (origin and origin.status) else _blame(seen, last)
    if error.code != "internal":
        return error
    # Most likely it tripped over the failed reply, but that is no proof that it did nothing.
    cause = _blame(seen, last)
    if not isinstance(cause, Error):
        return changed(error, message=f"{error.message}. {last.account}")
    message = f"{cause.message} Then the tool raised {error.message}"
    return changed(cause, message=message, maybe_applied=error.maybe_applied)


def _blame(seen: Seen, request: HttpTry) -> AnyResult:
    """The result of this request, as the result of the call."""
    result = request.result
    if not seen.call.is_writing:
        return changed(result, maybe_applied=seen.may_have_written) if isinstance(result, Error) else result
    error = result if isinstance(result, Error) else Error("rejected", request.account)
    return changed(error, maybe_applied=not _did_nothing(seen, request))


def _as_partial(found: Found[Any], lacking: list[HttpTry]) -> Found[Any]:
    return noted(found, lacking[-1].account, partial=True) if lacking and not found.partial else found


def _is_made_good(seen: Seen, failure: HttpTry, raw: Any) -> bool:
    is_gone = failure.method == "DELETE" and failure.status in (404, 410)
    was_fetched = failure.status == 409 and _gave(seen, raw, after=failure)  # It was there already.
    return is_gone or was_fetched or seen.successes.make_good(failure)


def _gave(seen: Seen, raw: Any, *, after: HttpTry) -> bool:
    """Whether the tool's value comes from its last request, which worked."""
    last = seen.latest
    return last is not None and last.began > after.began and last.is_clean and last.is_source_of(raw)


def _stands_against_a_write(seen: Seen, failure: HttpTry) -> bool:
    if failure.is_safe:  # A failed look-up counts only if it seems to have kept the tool from writing at all.
        return seen.wrote_at < 0 and seen.answered_at < failure.ended
    return seen.wrote_at < failure.ended


def _did_nothing(seen: Seen, failure: HttpTry) -> bool:
    return seen.call.is_writing and not (failure.is_safe or seen.may_have_written or seen.in_flight)


def _is_hollow(seen: Seen, value: Any) -> bool:
    """Nothing, or nothing in a wrapper, such as `{"query": "tea", "items": [], "count": 0}` or "No results"."""
    if is_empty(value) or (isinstance(value, str) and says_none_found(value.strip())):
        return True
    leaves = _leaves(decoded(value) if isinstance(value, str) else plain(value))
    fillers = [0, True, "ok", "success", *_leaves(plain(seen.call.arguments.values))]
    is_wrapper = not isinstance(value, str) or decoded(value) is not None
    return is_wrapper and any(map(is_empty, leaves)) and all(is_empty(leaf) or leaf in fillers for leaf in leaves)


def _leaves(data: Any) -> list[Any]:
    if not isinstance(data, dict | list) or not data:
        return [data]
    return [leaf for item in (data.values() if isinstance(data, dict) else data) for leaf in _leaves(item)]


def _calls_it_a_success(value: Any, failure: HttpTry) -> bool:
    """Whether a value passes on the failure's status under a word of its own, as `{"ok": true, "code": 500}` does."""
    said = list(value.values()) if isinstance(value, dict) else []
    numbers = [item for item in said if type(item) is int]
    return failure.status in numbers and any(
        item is True or item in ("ok", "success") for item in said if type(item) in (bool, str)
    )


def _admits(value: Any, failure: HttpTry) -> bool:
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
    return isinstance(raw, variants.VARIANTS) and marks(raw).origin is None
