"""Once a rule has found a failure: its code, its message, and whether to send again."""

from __future__ import annotations

from typing import Any

from toolsdk._data.plain import brief, shorten
from toolsdk._data.secrets import mask_text
from toolsdk._replies import words
from toolsdk._replies.reply import Reply
from toolsdk._replies.statuses import NAMED_STATUSES, code_of, is_refusal
from toolsdk._replies.waits import asked_wait
from toolsdk._replies.wording import leaves, prose, wording_of
from toolsdk._replies.words import flag, meaning, number, spaced
from toolsdk._results.codes import Code
from toolsdk._results.variants import Error

_BAD_RPC_CALL = {-32700, -32600, -32602}


def failure(reply: Reply, report: Any, code: Code | None = None, *, problem: str = "") -> Error:
    """`report` is the part of the body that tells of the failure. `problem` is our own sentence about it."""
    pairs = leaves(report)
    said = dict(reversed(pairs))
    status = reply.status or 200
    wording = f"{spaced(reply.headers.get('x-amzn-errortype', ''))} {wording_of(report)}".strip()
    asked = asked_wait(reply.headers, said, throttled=False)
    code = code or _code(reply, wording, pairs, asked_to_wait=asked is not None)
    if code == "rate_limited":
        asked = asked_wait(reply.headers, said, throttled=True)
    refused = is_refusal(status) and not reply.redirected
    return Error(
        code,
        describe(reply, report, problem),
        retryable=_stated_retry(reply, said),
        maybe_applied=not reply.reading and not refused and (reply.redirected or status not in (307, 308)),
        retry_after=asked,
    )


def describe(reply: Reply, report: Any, problem: str = "") -> str:
    """The status, the request, and the service's own code and words, masked before they are shortened."""
    if isinstance(report, str):
        quoted = shorten(mask_text(prose(report)), 600)
    else:
        quoted = brief(report, 800) if isinstance(report, dict | list) and report else ""
    if reply.form == "unread":
        quoted += " (The body is a stream that was not read.)"
    address = f" from {reply.method} {shorten(mask_text(reply.url), 300)}" if reply.url else ""
    request = f"HTTP {reply.status}{address}"
    return ": ".join(part for part in (request if reply.status else "", problem, quoted.strip()) if part)


def _code(reply: Reply, wording: str, pairs: list[tuple[str, Any]], *, asked_to_wait: bool) -> Code:
    status = reply.status or 200
    codes = [number(value) or 0 for name, value in pairs if meaning(name)[1] in ("code", "status", "error")]
    spent = any("remaining" in name and "limit" in name and value == "0" for name, value in reply.headers.items())
    if reply.form == "html" and status >= 400:  # A page has too many words to go by.
        wording = ""
    limited = status == 429 or words.THROTTLED.search(wording)
    # A throttled caller is often pointed to the billing page too, but waiting will do.
    passes = asked_to_wait or spent or words.PER_MINUTE.search(wording)
    if (limited or status < 400) and words.OUT_OF_CREDIT.search(wording) and not passes:
        return "budget_exceeded"
    if status in (409, 423) and not limited and (asked_to_wait or words.STILL_RUNNING.search(wording)):
        return "in_progress"
    paused = (status == 403 and spent) or (asked_to_wait and status in (200, 400, 403, 418))
    if paused or (limited and status not in (401, 404, 413, 422)):
        return "rate_limited"
    if status <= 400 and words.NOT_ALLOWED.search(wording):
        return "unauthorized"
    if status == 400 and wording.startswith("request timeout"):
        return "timeout"
    if status == 500 and any(
        words.CLIENT_FAULT.search(spaced(str(v))) for k, v in pairs if k in ("faultcode", "value")
    ):
        return "rejected"
    if _BAD_RPC_CALL.intersection(codes):
        return "invalid_arguments"
    if status < 400:  # Only inside a success does a number in the body stand for the status.
        status = next((code for code in codes if code in NAMED_STATUSES or code in (404, 500, 502, 503)), status)
    if status >= 400:
        return code_of(status)
    if words.INVALID.search(wording):
        return "invalid_arguments"
    if words.TIMED_OUT.search(wording):
        return "timeout"
    return "unavailable" if words.PASSING.search(wording) else "rejected"


def _stated_retry(reply: Reply, said: dict[str, Any]) -> bool | None:
    """What the service itself says about sending again. None leaves it to the code."""
    for name, value in (*reply.headers.items(), *said.items()):
        if name.endswith(("should-retry", "shouldretry", "retryable", "retriable")) and "non" not in name:
            return flag(value)
    return False if reply.status in (501, 505) else flag(said.get("istransient")) or None
