"""All of httpx, with clients that retry safely and tell the enclosing tool what they saw.

Write `from toolsdk_adapters import httpx` in place of `import httpx`.

`Client` and `AsyncClient` are subclasses with the same types. Proxies, mounts, `verify`, limits, auth flows, redirects,
event hooks, streaming and respx work as before. `get`, `post`, `stream` and the rest use that client. All that follows
also holds for the httpx2 and requests adapters. An unsafe request is one such as a POST, whose method may change
something.

Retries:
    - A request never left if its connection was refused, it met a connect or pool timeout, or its proxy failed. It may
      have arrived after a reset, a read timeout, a cut-off body or a retryable status.
    - Inside a write that is not `idempotent`, even a GET that may have arrived is not sent again, since some services
      act on a GET. A read that is called inside a write stays a read.
    - A body can be sent only once if it is an iterator, an open file given as `content`, or a form with a file that
      cannot seek.
    - The policy's `wait`, `max_wait` and `tiers` apply, and the trace shows each retry. Outside a run, the default
      policy applies.
    - `Retry-After` is never shortened. If it is over `max_wait`, the caller gets the response.
    - Each hop of a redirect or an auth flow is its own request, so a failure after a redirect never repeats the POST
      before it. Event hooks see each hop once, and not its retries.
    - The tool's own retry, which runs the function again, takes over for a failure inside a 200, and for a wait that
      would reach half of the tool's `timeout`. In a write, that needs `idempotent=True` or `errors=`.
    - A streamed body is never read for you. Any other failed request's body is read, up to 4 MB, before response hooks
      run, so that a hook which raises keeps the service's reason.
    - For a PUT, PATCH or DELETE from a read, a preview or `verify`, the client raises `ResultError`.

Idempotency keys:
    - In a write or an undo, each unsafe request gets an `Idempotency-Key` header, unless you set one.
    - The key comes from `Call.key`, the method, the path, and how many requests to that path have succeeded or are in
      flight in this attempt. It stays the same over retries and restarts, whatever the body or the query holds. So an
      `idempotent` tool must start its requests to one path in the same order each time.
    - Services give a stored refusal again for the same key. So the key changes for a request with another body after a
      decline, such as a second card, and for the next call after a final refusal.

When the function has finished, its result is checked against its requests, including those of any tools that it called,
except writes. A failure is forgotten if the same request later works, and "there are more pages" is forgotten when the
next page is fetched. Below, "nothing" is a return such as `[]`, None, "", `{"items": [], "count": 0}` or "No results
found".

In a read, a preview, a `verify` hook or a tool with no `effect`:
    - The result is a failed request's `Error` if the tool returned nothing, the failed reply's body or a conclusive
      `Empty`.
    - So it is if the last request failed, and the tool raised something like `KeyError`, or returned an error report or
      text that tells of the failure.
    - If every request failed, the result is the `Error` when the tool put the failed reply's body or status inside a
      "success" of its own. Other data may be from a cache, so it is `Found` with the failure as its note.
    - Data is `Found` if the tool fell back. That means a failure and then a success, either at another kind of address
      or at the same path on another host.
    - Data is `partial` if a failure followed a success, or one item of a batch failed.
    - After a 404 or 410, nothing is an inconclusive `Empty`. Data, or the tool's own `Empty`, stands as it is.
    - After an incomplete reply, data is `partial`. Nothing, or the tool's own `Empty`, is an inconclusive `Empty`.

In a write or an undo:
    - If an unsafe request failed and no later one worked, the result is that `Error` when the tool returned nothing,
      False, the failed reply's body or an error report.
    - If it returned anything else, such as "Booked", and at most a look-up, a sign-in or a later request elsewhere
      worked, the result is `outcome_unknown`. With `errors=refusals`, it is the refusal itself.
    - If the tool raised the client's exception for a failed unsafe request, also as the `from` of another exception,
      the result is that request's `Error`. So it is if the tool returned its own `Empty` after a 5xx or no answer.
    - If one item of a batch failed, the result is `Found` and `partial`, with the failure as its note. The write counts
      as done.
    - If the write worked and a side request such as a notice failed, but not with a 402, the result is `Found` and
      `partial`. If the side request came first, the value must come from the write's own reply.
    - A refusal and then a success with the same method and path, as with a second card, is `Found`, unless the tool
      returned the failed reply's body.
    - A 409 and then a look-up that worked is `Found`, if the tool returned what the look-up found.

Refused writes:
    - A write is refused if it made at least one unsafe request, each one never left or got a 4xx other than 408, 409
      and 499, and its failure came from one of them. Nobody is asked. After any other failure, the outcome is unknown.
    - The function may have credited an account before its notice was refused. So `maybe_applied` is false for the
      request alone, the function is not run again by itself, and a refused undo is unknown.
    - Your own `Found(...)`, `Error(...)` and `errors=` keep their meaning, so return `Found(None)` from a delete that
      expects a 404. But `errors=` and `classify=` cannot say that nothing happened once an earlier unsafe request has
      worked.

Limits:
    - Requests count as one batch if their paths differ at most in an id or in an argument of the call. If the first of
      several unrelated reads fails, the next looks like its fallback.
    - A body that you stream in chunks is judged by its status and headers, and by whether it broke off.
    - Outside a tool, a successful reply is not parsed. Inside one, each reply is classified once when the attempt ends,
      which parses its body a second time. Until then, up to 32 replies or 4 MB are held, and older ones are classified
      early. Only the latest 32 that failed or were incomplete are kept, with one that stands for the rest.
"""

from typing import TYPE_CHECKING

import httpx as _httpx
from httpx import *  # noqa: F403

from toolsdk.extend import classify as classify
from toolsdk_adapters import _http


class Transport(_http.SyncWrapper, _httpx.BaseTransport):
    """Wraps a transport, for a client that is not yours to replace. It never reads a body.

    So it retries by status and headers alone. A client that is given a transport ignores its own `verify` and limits,
    and the environment's proxies. Set those on the transport that you wrap.
    """

    _library = _httpx

    def __init__(self, transport: _httpx.BaseTransport | None = None) -> None:
        self._inner = _http.checked(transport or _httpx.HTTPTransport(), _httpx, "BaseTransport")


class AsyncTransport(_http.AsyncWrapper, _httpx.AsyncBaseTransport):
    """`Transport`, for an async client."""

    _library = _httpx

    def __init__(self, transport: _httpx.AsyncBaseTransport | None = None) -> None:
        self._inner = _http.checked(transport or _httpx.AsyncHTTPTransport(), _httpx, "AsyncBaseTransport")


if not TYPE_CHECKING:  # The replacements have the signatures of the originals, which type checkers go on reading.
    globals().update(_http.drop_in(_httpx, __name__))
    __all__ = [*_httpx.__all__, "AsyncTransport", "Transport", "classify"]
