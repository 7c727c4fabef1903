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
    A streamed body that the caller has not read is left alone.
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
