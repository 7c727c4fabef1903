"""When a write's outcome is unknown, tell its author which option would have told what happened."""

from __future__ import annotations

from toolsdk._call.calls import Bound
from toolsdk._call.progress import Attempt
from toolsdk._declare.side_effects import Write
from toolsdk._replies.statuses import is_refusal
from toolsdk._results.variants import AnyResult, Error, marks


def hint_for_author(call: Bound, write: Write, result: AnyResult) -> str:
    hints = [_to_vouch(call, call.progress.latest or Attempt(), result)]
    if call.role == "body" and write.verify is None and not write.idempotent:
        hints.append("verify= or idempotent=True settles this without a person")
    return f"For the tool's author: {'; '.join(filter(None, hints))}." if any(hints) else ""


def _to_vouch(call: Bound, attempt: Attempt, result: AnyResult) -> str:
    """How to say that this failure means that nothing happened."""
    raised, origin = attempt.raised, marks(result).origin
    status, code = origin.status if origin else None, result.code if isinstance(result, Error) else None
    over_http = status if raised is None else type(raised).__module__.startswith(("httpx", "requests"))
    if over_http and attempt.requests is None:
        return "sending through toolsdk_adapters.httpx.Client shows when every request was refused or never left"
    if is_refusal(status) and (raised is not None or call.role == "undo"):
        return "errors=toolsdk.refusals says that a refusal of the body's one request means nothing happened"
    if isinstance(raised, Exception) and code in ("internal", "rejected"):
        return f"errors={{{type(raised).__name__}: 'rejected'}} says that this exception means nothing happened"
    if raised is None and code in ("rejected", "invalid_output"):
        return "returning an Error, from the body or from classify=, says that nothing happened"
    return ""
