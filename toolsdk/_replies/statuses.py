"""What a status means. Replies, clients' exceptions and returned failure reports all go by this table."""

from __future__ import annotations

from toolsdk._results.codes import Code

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "SEARCH", "PROPFIND", "REPORT"})

_STATUSES: dict[Code, tuple[int, ...]] = {
    "invalid_arguments": (400, 422),
    "unauthorized": (401, 403, 407, 511),
    "rejected": (404,),
    "timeout": (408, 504),
    "rate_limited": (420, 429),
    "in_progress": (425,),
    "unavailable": (500, 502, 503),
}
NAMED_STATUSES = {status: code for code, statuses in _STATUSES.items() for status in statuses}

# The HTTP status that google/rpc/code.proto gives to each gRPC code, from OK (0) to UNAUTHENTICATED (16).
GRPC_STATUSES = dict(enumerate((200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401)))

# After a timeout, a conflict or a cancellation, the service may have done some or all of the work.
_INCONCLUSIVE = (408, 409, 499)


def code_of(status: int) -> Code:
    """For a status of 400 or more."""
    return NAMED_STATUSES.get(status, "rejected" if status < 500 else "unavailable")


def is_failure(status: int | None) -> bool:
    return status is not None and 400 <= status < 600


def is_refusal(status: int | None) -> bool:
    """Whether the service says that it did not carry the request out."""
    return status is not None and 400 <= status < 500 and status not in _INCONCLUSIVE


def was_not_applied(status: int | None) -> bool:
    """Whether the service refused the request, or only said to send it to another address."""
    return is_refusal(status) or status in (307, 308)
