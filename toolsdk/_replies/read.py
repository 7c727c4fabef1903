"""`classify` and `sniff`: parse the reply, then ask the user's rules and the built-in ones in turn."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from toolsdk._data.log import log
from toolsdk._data.secrets import sent_secrets
from toolsdk._errors import UsageError
from toolsdk._replies.reply import Reply, ReplyRule
from toolsdk._results.variants import VARIANTS, AnyResult, Error, Found, Origin, changed, marked

_added: dict[object, ReplyRule] = {}


def is_response(value: object) -> bool:
    """Whether this is a response of httpx, httpx2 or requests."""
    kind: type = type(value)
    return _is_response_class(kind)


def classify(response: Any, *, reading: bool | None = None) -> AnyResult:
    """Read a response of httpx, httpx2 or requests by its status, headers and body. It never raises.

    `reading` says whether the request was a read; by default its method decides.
    No rows in reply to a POST is `Empty`, but with `reading=False` a bare `{}`, `[]` or `"data": null` is `Found`.
    A streamed body that the caller has not read is left alone, and the result says so.

    What a result holds:
        - `Found.value` is the whole body: decoded JSON or JSON Lines, or else text (XML too), or else bytes. The
          content decides which, since content types are often wrong. A declared charset is believed.
        - `maybe_applied` is false for a read and for a refusal. A refusal is a 4xx other than 408, 409 and 499, with no
          redirect before it.
        - `retry_after` is the longest wait that `Retry-After`, the body or a rate-limit reset header asks for. A date
          counts from the reply's own `Date`. A negative or unreadable value gives None.

    An object with an `id`, a `name` or a creation time is a record, so what it says about a failure is data. So is a
    failed state beside a `job_id` or the like. A gRPC status counts as the HTTP status that google/rpc/code.proto gives
    it. Throttling is also recognised in a 200, a 400 or a 403.

    The first rule that matches decides, and the trace shows its name:
        - lost-method: a POST became a GET at a 301, or at a 302 to another spelling of its own address. `Error`.
        - not-found: a 404 or 410 on a read, unless it tells of a wrong route. Inconclusive `Empty`.
        - error-status: any other 4xx or 5xx. `Error`.
        - redirect: a 3xx that was not followed. `Error`, except that a 304 is `Found`.
        - failure-header: a header tells of a failed login, gRPC status or function error. `Error`.
        - unreadable-body: cut-off JSON or XML is `invalid_output`. A body beyond the limits below, or an unread stream,
          is `Found` with a note.
        - web-page: a short sign-in, robot-check or error page. `Error`.
        - no-body: a blank body is `Found` for a write, and otherwise an inconclusive `Empty`. A 204 to a read with a
          query counts as no rows.
        - error-text: a line that starts "Error:", or a bare complaint, is an `Error`. "No results found" is `Empty`.
        - multi-status: a 207 is an `Error` if all of its parts failed, and `partial` if some did.
        - event-stream: an `error` event, or a failure in the last event, is an `Error`. Other streams are `Found`. A
          stream of one event is read like any body.
        - report: the body holds nothing but a failure. `Error`.
        - fhir: an `OperationOutcome` or a search bundle, which may give any result.
        - batch: a list of outcomes is an `Error` if all failed, and `partial` if some did.
        - failure-flag: `"ok": false` or `"isError": true`. `Error`.
        - failure-status: `"status": "error"` or `REQUEST_DENIED`. `Error`.
        - error-field: `error`, `errors` or `Fault`, as in GraphQL, JSON-RPC, JSON:API, OData and SOAP. It is an
          `Error`, or `partial` beside data, or `Empty` if it says that no records match.
        - failure-code: a failure code, a message that only complains, or a problem document. `Error`.
        - accepted: a 202, or no rows in reply to a write, is `Found`. A pending search is an inconclusive `Empty`.
        - These find that the reply is incomplete, which makes data `partial` and no rows inconclusive:
            - cut-short, still-running, part-failed: `timed_out`, `partialResults`, `"status": "Running"`, or failed
              shards.
            - next-link, content-range: the `Link` and `Content-Range` headers, or a 206.
            - more-flag, next-cursor: `has_more` or `nextPageToken`, also as headers.
            - total-beyond-rows, later-pages: a total or a page count beyond this page.
            - warning, doubt: no rows beside a warning, or beside a value that no rule explains.
        - no-rows: an empty listing, or a status such as `ZERO_RESULTS`. Conclusive `Empty`.
        - data: anything else. `Found`.

    Limits:
        - A body over 10 MB or too deep for Python's parser, or XML that declares entities, is not parsed or checked for
          errors.
        - The rules know English names and wording. Use `add_reply_rule` for a convention that they miss.
        - An empty list among several values that no rule knows is `Found`, since those may be the answer. So is a reply
          that leaves out its list and gives no count, and a CSV with only a header.
        - A failure beside an `id` is taken for a record.
        - A service that hides rows without a sign cannot be told from one that has none.
    """
    from toolsdk._replies import decode

    try:
        return read_reply(*decode.from_response(response, reading))
    except Exception as error:
        log("A response could not be classified.", error=error, known=sent_secrets(response))
        message = f"This {type(response).__name__} could not be read as an HTTP response ({type(error).__name__})."
        return marked(Error("invalid_output", message), origin=Origin("unreadable"))


def read_reply(reply: Reply, tree: Any) -> AnyResult:
    """`tree` is the body as lists and dicts, where the body itself is XML or the like."""
    from toolsdk._replies import rules

    name, result = _ask_added(reply) or rules.judge(reply, tree)
    return marked(result, origin=Origin(name, reply.body, reply.status))


def sniff(raw: Any) -> AnyResult | None:
    """For `@tool(classify=sniff)`: read what a tool returns as eagerly as the body of an HTTP reply is read.

    What may be a failure counts as one. Plain data gives None, and so stays as the tool returned it.
    It vouches for nothing: a write that reports a failure may still have happened.

    An envelope with `"has_more": true` is `partial`, and one with no rows is conclusive even without `empty=`. A bare
    "[]", "{}" or "null" is conclusive only if the tool has `empty=`.
    """
    if not isinstance(raw, str | bytes | bytearray | dict | list):
        return None
    from toolsdk._replies import decode, rules

    try:
        reply = decode.from_return(raw)
        if reply.form == "blank":
            return None
        added = _ask_added(reply)
        name, result = added or rules.judge_warily(reply)
    except Exception:  # A tool's dict may hold objects that raise when compared. That is data.
        return None
    if isinstance(result, Found) and result.value is reply.body:
        if added is None and not result.partial and result.note is None:
            return None
        result = changed(result, value=raw)
    elif isinstance(result, Error):
        result = changed(result, maybe_applied=True)
    return marked(result, origin=Origin(name, reply.body))


def add_reply_rule(rule: ReplyRule) -> Callable[[], None]:
    """Ask `rule` about every reply in this process, before the built-in rules and those added earlier.

    Returns a function that removes it. A rule that raises is logged and skipped.
    """
    if not isinstance(rule, ReplyRule) or not isinstance(rule.name, str) or not callable(rule.read):
        raise UsageError('add_reply_rule takes ReplyRule("a-name", function), where the function takes a Reply.')
    ticket = object()
    _added[ticket] = rule

    def remove() -> None:
        _added.pop(ticket, None)

    return remove


def _ask_added(reply: Reply) -> tuple[str, AnyResult] | None:
    for rule in reversed(_added.copy().values()):
        try:
            result = rule.read(reply)
        except Exception as error:
            log("The reply rule %r raised, and was skipped.", rule.name, error=error)
            continue
        if isinstance(result, VARIANTS):
            return rule.name, result
        if result is not None:
            log("The reply rule %r was skipped: it must return a result or None.", rule.name)
    return None


@lru_cache(maxsize=512)
def _is_response_class(kind: type) -> bool:
    packages = (str(base.__module__).partition(".")[0] for base in kind.__mro__ if base.__name__ == "Response")
    return not {"httpx", "httpx2", "requests"}.isdisjoint(packages)
