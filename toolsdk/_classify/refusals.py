"""`refusals`: the exceptions which show that one request or statement did nothing."""

from __future__ import annotations

import traceback
from collections.abc import Mapping
from types import FrameType
from typing import Any

from toolsdk._classify.clients import attribute, class_names, grpc_code, read_exception, response_of, sqlstate
from toolsdk._classify.exceptions import with_causes
from toolsdk._data.describe import describe
from toolsdk._replies.statuses import is_refusal
from toolsdk._results.variants import Error, changed, marked, marks

_NEVER_OPENED = {
    *("ConnectionRefusedError", "gaierror", "NewConnectionError"),
    *("SSLCertVerificationError", "NoValidConnectionsError"),
    *("ConnectError", "ConnectTimeout", "ConnectTimeoutError", "PoolTimeout", "ConnectionTimeout"),
    *("ClientConnectorError", "EndpointConnectionError", "SMTPConnectError"),
}
_REFUSED = {
    *("IntegrityError", "DuplicateKeyError"),
    *("SMTPRecipientsRefused", "SMTPSenderRefused", "SMTPAuthenticationError", "SMTPHeloError"),
}
_GRPC_RESOURCE_EXHAUSTED = 8  # A client also raises it when the answer to a call that worked is too large.


def refusals(error: Exception) -> Error | None:
    """For `@tool(errors=refusals)`: a definite refusal means that nothing happened.

    By choosing it you vouch that the body makes one request or statement, and that its client does not repeat it.
    A 4xx other than 408, 409 and 499, a broken constraint, a refused recipient and a connection that never opened are
    refusals. After a timeout, a lost connection or any other exception, the outcome is still unknown.

    It is also unknown if the refusal follows a redirect, a retry that the exception shows, or a request that
    toolsdk's HTTP client saw succeed. An exception that wraps a refusal counts only if it was raised with `from`.
    """
    for link in with_causes(error):
        if not isinstance(link, Exception) or isinstance(link, ExceptionGroup) or _had_earlier_request(link):
            return None
        result = read_exception(link, reading=False)
        if _never_opened(link):
            return _vouched(Error("unavailable", describe(link)))
        if isinstance(result, Error) and _was_refused(link, result):
            return _vouched(result)
        if isinstance(result, Error) and (result.code == "timeout" or marks(result).origin is not None):
            return None  # This one reached the service, whatever led to it.
    return None


def _vouched(error: Error) -> Error:
    return marked(changed(error, maybe_applied=False), vouched_by="refusals")


def _was_refused(error: Exception, result: Error) -> bool:
    if (origin := marks(result).origin) is not None:
        is_unsure = result.code == "timeout" or grpc_code(error) == _GRPC_RESOURCE_EXHAUSTED
        return is_refusal(origin.status) and not is_unsure
    return (sqlstate(error) or "").startswith("23") or not _REFUSED.isdisjoint(class_names(error))


def _never_opened(error: Any) -> bool:
    """requests, urllib3 and urllib keep the fault inside their own exception, as its argument or its `reason`."""
    for _ in range(3):
        if not _NEVER_OPENED.isdisjoint(class_names(error)):
            return True
        if "OperationalError" in class_names(error):  # libpq gives no code for this.
            return sqlstate(error) is None and str(error).startswith(("connection failed", "connection to server at"))
        error = attribute(error, "reason") or next(iter(error.args), None)
        if not isinstance(error, Exception):
            break
    return False


def _had_earlier_request(error: Exception) -> bool:
    """Whether the exception shows an earlier try, or a redirect. Either may have carried the write out."""
    holder = response_of(error)
    retries = holder.get("ResponseMetadata", {}).get("RetryAttempts") if isinstance(holder, Mapping) else 0
    is_retry = bool(retries) or (attribute(attribute(error, "last_attempt"), "attempt_number") or 1) > 1
    has_history = bool(attribute(holder, "history") or attribute(error, "history"))
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return is_retry or has_history or any(map(_follows_redirect, frames))


def _follows_redirect(frame: FrameType) -> bool:
    """A connection fault holds no response, so only the place where it was raised shows that a redirect led there."""
    if frame.f_globals.get("__name__", "").startswith(("httpx", "aiohttp")):
        return bool(frame.f_locals.get("history"))
    return frame.f_code.co_name in ("resolve_redirects", "http_error_302")  # In requests, and in urllib.
