"""Read the exceptions of HTTP, gRPC, database and mail clients by their shape. None of those libraries is imported."""

from __future__ import annotations

import errno
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from toolsdk._data.describe import describe, describe_in_full
from toolsdk._data.objects import fields_of
from toolsdk._replies import classify, decode, is_response
from toolsdk._replies.read import read_reply
from toolsdk._replies.reply import Reply
from toolsdk._replies.roles import spaced
from toolsdk._replies.statuses import GRPC_STATUSES, is_failure
from toolsdk._results.codes import Code
from toolsdk._results.variants import AnyResult, Empty, Error

# The attributes in which clients keep the parts of a reply, on the exception or on an object that it holds.
_HOLDERS = ("response", "resp", "http_response", "raw_response", "meta")
_STATUSES = ("status_code", "http_status", "response_code", "status")
_CODES = ("code", "errcode")
_HEADERS = ("headers", "response_headers")
_BODIES = ("json_body", "data", "body", "response_body", "content", "http_body")

# The first line that matches the name of the exception's class, or of a base, decides.
_BY_NAME: dict[str, Code] = {
    r".*(?:Timeout|TimedOut|DeadlineExceeded)(?:Error|Exception|Expired)?": "timeout",
    r".*(?:RateLimit|Throttl|TooManyRequests).*": "rate_limited",
    r".*(?:[Aa]uthenticat|Unauthori[sz]ed|Forbidden|Permission|AccessDenied|NoCredentials).*": "unauthorized",
    r".*(?:Connect(?:ion)?|Network|Proxy|RemoteProtocol|ChunkedEncoding|Payload)(?:Error|Exception)": "unavailable",
    r".*(?:Connection(?:Closed|Lost|Failure|Reset|Refused)|Disconnected|Unavailable).*": "unavailable",
    r"IncompleteRead|URLError|gaierror|MaxRetryError|NoValidConnectionsError": "unavailable",
    r"DataError|ParamValidationError": "invalid_arguments",
    r"(?!Module).*(?:NotFound|DoesNotExist|NoResultFound|NoSuch|AlreadyExists|DuplicateKey).*": "rejected",
    r"(?:FileExists|IsADirectory|NotADirectory|CalledProcess|\w*Command)Error|Tool(?:Error|Exception)": "rejected",
    r"(?:Integrity|Programming|Response|Field)Error|(?:Bad|Invalid)(?!Gateway)[A-Z]\w*": "rejected",
    r"SMTP(?:Recipients|Sender)Refused": "rejected",
}
# SQLSTATE, from the SQL standard: a whole code, or the class in its first two characters.
_BY_SQLSTATE: dict[tuple[str, ...], Code] = {
    ("57014",): "timeout",
    ("28", "42501"): "unauthorized",
    ("22",): "invalid_arguments",
    ("08", "40", "53", "55P03", "57"): "unavailable",
}
_DATABASE_IS_AWAY = re.compile(r"connect|locked|busy|gone away|unable to open|server closed|deadlock")
_NO_ROUTE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH)  # Each is a bare OSError.


def read_exception(error: Exception, reading: bool | None) -> AnyResult | None:
    """What this one exception says, or None if its shape is of no known kind."""
    result = _from_reply(error, reading)
    # A client that raised at a reply with no rows has not shown that there are none.
    if isinstance(result, Error) or (isinstance(result, Empty) and not result.conclusive):
        return result
    code = _from_database(error) or _from_mail(error) or _from_name(error)
    wait = attribute(error, "retry_after")
    wait = wait if type(wait) in (int, float) and 0 <= wait < 1e12 else None
    return code and Error(code, describe_in_full(error), maybe_applied=not reading, retry_after=wait)


def attribute(holder: Any, *names: str) -> Any:
    """The first of these attributes that is set. A property may raise anything."""
    for name in names:
        with suppress(Exception):
            if (value := getattr(holder, name, None)) is not None:
                return value
    return None


def class_names(error: BaseException) -> list[str]:
    return [kind.__name__ for kind in type(error).__mro__]


def sqlstate(error: Exception) -> str | None:
    state = attribute(attribute(error, "orig") or error, "sqlstate", "pgcode")
    return state if isinstance(state, str) else None


def grpc_code(error: Exception) -> int | None:
    with suppress(Exception):
        if "RpcError" in class_names(error):
            return int(error.code().value[0])  # type: ignore[attr-defined]
    return None


def response_of(error: Exception) -> Any:
    """The response that an exception holds. Tenacity keeps one there when it gives up on a bad status."""
    with suppress(Exception):
        if (attempt := attribute(error, "last_attempt")) is not None:
            return attempt.result()
    return attribute(error, *_HOLDERS)


def _from_reply(error: Exception, reading: bool | None) -> AnyResult | None:
    holder = response_of(error)
    if is_response(holder):
        return classify(holder, reading=False if reading is False else None)
    status, headers, body = _reply_parts(error, holder)
    if status is None:
        return None
    form, data = decode.from_value(fields_of(body) if body else "")
    if form not in ("json", "text") or not isinstance(data, dict | list | str):
        form, data = "text", describe(error)
    lowered = {str(name).lower(): str(value) for name, value in headers.items()} if hasattr(headers, "items") else {}
    reply = Reply(body=data, form=form, status=status, headers=lowered, reading=reading is True)
    return read_reply(reply, data)


def _reply_parts(error: Exception, holder: Any) -> tuple[int | None, Any, Any]:
    """The status, headers and body of the reply behind an exception, as far as it has kept them."""
    if (code := grpc_code(error)) is not None:
        name, details = error.code().name, error.details()  # type: ignore[attr-defined]
        return GRPC_STATUSES.get(code, 500), {}, {"status": f"gRPC {name}", "message": details}
    if isinstance(holder, Mapping) and isinstance(metadata := holder.get("ResponseMetadata"), Mapping):
        return metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders"), {"error": holder.get("Error")}
    status = _status_of(error, holder)
    headers = attribute(error, *_HEADERS) or attribute(holder, *_HEADERS) or holder
    return status, headers, attribute(error, *_BODIES) or (attribute(holder, "data") if status == 200 else None)


def _status_of(error: Exception, holder: Any) -> int | None:
    is_named = re.search(r"(?i)http|api|rest|response|request|status", " ".join(class_names(error)))
    is_http = is_named or holder is not None or attribute(error, *_HEADERS) is not None
    names = _STATUSES + _CODES if is_http else _STATUSES  # In other exceptions `code` may be any number.
    for status in (attribute(owner, name) for owner in (error, holder) for name in names):
        if isinstance(status, int) and is_failure(status):
            return int(status)
    return 200 if attribute(holder, "status_code") == 200 else None  # Slack sends its failures in the body.


def _from_database(error: Exception) -> Code | None:
    if state := sqlstate(error):
        return next((code for starts, code in _BY_SQLSTATE.items() if state.startswith(starts)), "rejected")
    if "OperationalError" in class_names(error) and not any("Timeout" in name for name in class_names(error)):
        # The message may go on to quote the statement, whose words are the caller's.
        reason = spaced(describe(attribute(error, "orig") or error).partition("\n")[0])
        return "rejected" if "no such" in reason or not _DATABASE_IS_AWAY.search(reason) else "unavailable"
    return None


def _from_mail(error: Exception) -> Code | None:
    """In SMTP the 400s are the passing failures."""
    code = attribute(error, "smtp_code")
    if not isinstance(code, int) or code < 400:
        return None
    return "unavailable" if code < 500 else "unauthorized" if code in (530, 534, 535) else "rejected"


def _from_name(error: Exception) -> Code | None:
    names = class_names(error)
    if isinstance(reason := attribute(error, "reason"), Exception):  # urllib and urllib3 keep the real fault here.
        names += class_names(reason)
    if "NewConnectionError" in names:  # In urllib3 it is a kind of timeout, for the sake of old programs.
        return "unavailable"
    if "ValidationError" in names and not type(error).__module__.startswith("pydantic"):
        return "invalid_arguments"  # Pydantic's more often means that a service sent what the tool did not expect.
    for pattern, code in _BY_NAME.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return code
    return "unavailable" if attribute(error, "errno") in _NO_ROUTE else None
