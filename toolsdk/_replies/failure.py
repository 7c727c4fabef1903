"""Once a rule has found a failure: its code, its message, and whether to send again."""

from __future__ import annotations

from typing import Any

from toolsdk._data.plain import brief, shorten
from toolsdk._data.secrets import mask_text
from toolsdk._replies import phrases
from toolsdk._replies.reply import Reply
from toolsdk._replies.roles import flag, meaning, number, spaced
from toolsdk._replies.statuses import NAMED_STATUSES, code_of, was_not_applied
from toolsdk._replies.waits import asked_wait
from toolsdk._results.codes import Code
from toolsdk._results.variants import Error

_BAD_RPC_CALL = {-32700, -32600, -32602}


def failure(reply: Reply, report: Any, code: Code | None = None, *, problem: str = "") -> Error:
    """`report` is the part of the body that tells of the failure. `problem` is our own sentence about it."""
    pairs = phrases.leaves(report)
    said = dict(reversed(pairs))
    wording = f"{spaced(reply.headers.get('x-amzn-errortype', ''))} {phrases.wording_of(report)}".strip()
    status = reply.status or 200
    if reply.form == "html" and status >= 400:  # A page has too many words to go by.
        wording = ""
    asked = asked_wait(reply.headers, said, throttled=False) is not None
    spent = any("remaining" in name and "limit" in name and value == "0" for name, value in reply.headers.items())
    code = code or _limit_code(status, wording, asked, spent) or _fault_code(status, wording, pairs)
    return Error(
        code,
        describe(reply, report, problem),
        retryable=_stated_retry(reply, said),
        maybe_applied=not reply.reading and (reply.redirected or not was_not_applied(status)),
        retry_after=asked_wait(reply.headers, said, throttled=code == "rate_limited"),
    )


def describe(reply: Reply, report: Any, problem: str = "") -> str:
    """The status, the request, and the service's own code and words, masked before they are shortened."""
    if isinstance(report, str):
        quoted = shorten(mask_text(phrases.prose(report)), 600)
    else:
        quoted = brief(report, 800) if isinstance(report, dict | list) and report else ""
    if reply.form == "unread":
        quoted += " (The body is a stream that was not read.)"
    address = f" from {reply.method} {shorten(mask_text(reply.url), 300)}" if reply.url else ""
    request = f"HTTP {reply.status}{address}"
    return ": ".join(part for part in (request if reply.status else "", problem, quoted.strip()) if part)


def _limit_code(status: int, wording: str, asked_to_wait: bool, spent: bool) -> Code | None:
    """The code for a request that was held back: by a quota, by its own earlier try or by a rate limit."""
    limited = status == 429 or phrases.THROTTLED.search(wording)
    # A throttled caller is often pointed to the billing page too, but waiting will do.
    passes = asked_to_wait or spent or phrases.PER_MINUTE.search(wording)
    if (limited or status < 400) and phrases.OUT_OF_CREDIT.search(wording) and not passes:
        return "budget_exceeded"
    if limited:
        return None if status in (401, 404, 413, 422) else "rate_limited"
    if status in (409, 423) and (asked_to_wait or phrases.STILL_RUNNING.search(wording)):
        return "in_progress"
    paused = (status == 403 and spent) or (asked_to_wait and status in (200, 400, 403, 418))
    return "rate_limited" if paused else None


def _fault_code(status: int, wording: str, pairs: list[tuple[str, Any]]) -> Code:
    """The status decides, unless the body is more exact."""
    if status <= 400 and phrases.NOT_ALLOWED.search(wording):
        return "unauthorized"
    if status == 400 and wording.startswith("request timeout"):
        return "timeout"
    soap_codes = (spaced(str(value)) for name, value in pairs if name in ("faultcode", "value"))
    if status == 500 and any(map(phrases.CLIENT_FAULT.search, soap_codes)):
        return "rejected"
    numbers = [number(value) or 0 for name, value in pairs if meaning(name)[1] in ("code", "status", "error")]
    if _BAD_RPC_CALL.intersection(numbers):
        return "invalid_arguments"
    return code_of(status) if status >= 400 else _code_inside_success(numbers, wording)


def _code_inside_success(numbers: list[int], wording: str) -> Code:
    """Only inside a success does a number in the body stand for the status."""
    if named := [status for status in numbers if status in NAMED_STATUSES]:
        return code_of(named[0])
    if phrases.INVALID.search(wording):
        return "invalid_arguments"
    if phrases.TIMED_OUT.search(wording):
        return "timeout"
    return "unavailable" if phrases.PASSING.search(wording) else "rejected"


def _stated_retry(reply: Reply, said: dict[str, Any]) -> bool | None:
    """What the service itself says about sending again. None leaves it to the code."""
    for name, value in (*reply.headers.items(), *said.items()):
        if name.endswith(("should-retry", "shouldretry", "retryable", "retriable")) and "non" not in name:
            return flag(value)
    return False if reply.status in (501, 505) else flag(said.get("istransient")) or None
