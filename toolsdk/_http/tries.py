"""One try of an HTTP request: how it ended, and how it relates to other tries and to what the tool made of it."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

from toolsdk._call.calls import Bound
from toolsdk._classify.exceptions import from_exception, with_causes
from toolsdk._data.describe import describe
from toolsdk._data.plain import decoded, plain, shorten
from toolsdk._data.secrets import mask_text, scrub, sent_secrets
from toolsdk._replies import classify
from toolsdk._replies.gaps import MORE_PAGES
from toolsdk._replies.statuses import code_of, is_refusal, was_not_applied
from toolsdk._results.variants import AnyResult, Empty, Error, Found, Origin, ResultError, changed, marked, marks

_JUDGEMENTS = ("rejected", "invalid_arguments")
_ID = re.compile(r"^(?!v\d+$).*\d")
_PAGING = re.compile(r"page|offset|cursor|after|before|start|skip|token|from|marker|since|next|limit|^p$", re.I)


RequestKey: TypeAlias = tuple[str, str, int]


def request_key(method: str, url: object, body: bytes | None) -> RequestKey:
    """Equal for two tries of the same request."""
    return method, str(url), hash(body)


class Route(NamedTuple):
    method: str
    host: str
    path: str


@dataclass(eq=False)
class HttpTry:
    method: str
    url: object
    body: bytes | None
    is_safe: bool
    """Its method is safe, or a read sent it."""
    call: Bound | None
    began: float
    response: Any
    error: BaseException | None
    sent: bool
    ended: float = field(default_factory=time.monotonic)

    @property
    def status(self) -> int | None:
        return None if self.response is None else int(self.response.status_code)

    @property
    def size(self) -> int:
        return len(self.body or b"") + len(getattr(self.response, "_content", None) or b"")

    @property
    def is_unread(self) -> bool:
        return self.response is not None and getattr(self.response, "_content", False) is False

    @property
    def is_cancelled(self) -> bool:
        return self.error is not None and not isinstance(self.error, Exception)

    @cached_property
    def request(self) -> RequestKey:
        return request_key(self.method, self.url, self.body)

    @cached_property
    def route(self) -> Route:
        address = urlsplit(str(self.url))
        return Route(self.method, address.netloc, address.path)

    def family(self, arguments: set[str]) -> tuple[str, ...]:
        """Equal for the requests of one batch, whose paths differ at most in an id or in one of the `arguments`."""
        method, host, path = self.route
        steps = (unquote(step) for step in path.split("/")[1:])
        return method, host, *("*" if step in arguments or _ID.search(step) else step for step in steps)

    @cached_property
    def result(self) -> AnyResult:
        return self.read()

    @property
    def rule(self) -> str:
        origin = marks(self.result).origin
        return origin.rule if origin else ""

    def without_reply(self) -> HttpTry:
        return replace(self, body=None, response=None)

    def read(self) -> AnyResult:
        """The result so far. The caller may yet read the body."""
        result = self._unanswered() if self.response is None else classify(self.response, reading=self.is_safe)
        if isinstance(result, Error):
            known = sent_secrets(self.error if self.response is None else self.response)
            return changed(result, message=scrub(result.message, known))
        return result

    def _unanswered(self) -> AnyResult:
        cause = self.error if isinstance(self.error, Exception) else TimeoutError("The request was cancelled.")
        failure = from_exception(cause, {}, reading=True)
        if isinstance(failure, Error) and not isinstance(cause, ResultError):
            what = "got no complete answer" if self.sent else "was not sent"
            message = f"{self.method} {shorten(mask_text(str(self.url)), 300)} {what}: {mask_text(describe(cause))}"
            failure = changed(failure, message=message, maybe_applied=self.sent and not self.is_safe)
        return marked(failure, origin=Origin("no-answer" if self.sent else "not-sent"))

    @property
    def succeeded(self) -> bool:
        """The service took it. After a 301, 302 or 303 it may have."""
        return self.status in (301, 302, 303) or ((self.status or 300) < 300 and not isinstance(self.read(), Error))

    @property
    def was_refused(self) -> bool:
        """It never left, or the service said that it did nothing."""
        return not self.sent or was_not_applied(self.status)

    @property
    def was_declined(self) -> bool:
        """The service judged what it asked for, as opposed to who asked or when."""
        return self.status is not None and is_refusal(self.status) and code_of(self.status) in _JUDGEMENTS

    def is_asked_again(self, request: RequestKey) -> bool:
        """Whether a request to the same route asks the same. Only a declined payment is told apart by its query."""
        return request == self.request if self.status == 402 else request[2] == self.request[2]

    @property
    def is_clean(self) -> bool:
        result = self.result
        return not result.partial if isinstance(result, Found) else isinstance(result, Empty) and result.conclusive

    @property
    def account(self) -> str:
        """What is wrong with it, as a sentence."""
        if isinstance(result := self.result, Error):
            return f"A request failed: {result.message}"
        return getattr(result, "note", None) or getattr(result, "reason", "The reply was incomplete.")

    @property
    def worked(self) -> bool:
        return not isinstance(self.result, Error) and (self.status or 0) < 400

    def is_superseded_by(self, later: HttpTry) -> bool:
        """Whether `later` is another try of this request, its redirect, or its next page."""
        is_next_page = later.worked and self.is_continued_by(later)
        return self.request == later.request or is_next_page or self.redirects_to(later)

    def redirects_to(self, later: HttpTry) -> bool:
        target = self.response.headers.get("location") if 300 <= (self.status or 0) < 400 else None
        try:
            return target is not None and _path(urljoin(str(self.url), target)) == _path(str(later.url))
        except ValueError:
            return False

    def is_continued_by(self, later: HttpTry) -> bool:
        """Whether this reply said that there are more pages, and `later` asked for one."""
        if self.rule not in MORE_PAGES or later.began < self.began:
            return False
        mine, theirs = urlsplit(str(self.url)), urlsplit(str(later.url))
        if mine.path != theirs.path:
            return f"{theirs.path}?" in self.response.headers.get("link", "") + self.account
        asked = dict(parse_qsl(mine.query))
        return all(asked.get(name, value) == value or _PAGING.search(name) for name, value in parse_qsl(theirs.query))

    def leaves_out_of(self, value: Any) -> bool:
        """Whether this incomplete reply shows that data which the tool did get is not all there is."""
        if isinstance(self.result, Empty):  # An empty page may be the end of a listing, or beside the point.
            return self.rule in ("cut-short", "part-failed")
        # The last page of a listing states the same total as the first.
        is_counted = self.rule in ("total-beyond-rows", "content-range") and isinstance(value, list)
        return not (is_counted and re.findall(r"\d+", self.account)[-1:] == [str(len(value))])

    def is_echoed_by(self, value: Any) -> bool:
        """Whether this value is the reply's own body."""
        body = self._reply_body()
        if body is None or type(value) not in (dict, list, str, bytes):
            return False
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        try:
            return bool(text == body or (isinstance(text, str) and decoded(text) == body))
        except Exception:  # A tool's dict may hold objects that raise when compared.
            return False

    def is_wrapped_in(self, value: Any) -> bool:
        """Whether the reply's body is a part of this value."""
        body = self._reply_body()
        return bool(body) and _holds(plain(value), body)

    def is_source_of(self, value: Any) -> bool:
        """Whether this value was made from the reply's body, as a receipt is."""
        is_telling = isinstance(value, dict | list) or len(str(value)) > 4
        return self.is_wrapped_in(value) or (is_telling and bool(value) and _holds(self._reply_body(), plain(value)))

    def _reply_body(self) -> Any:
        origin = marks(self.result).origin
        return origin and origin.body

    def caused(self, error: BaseException | None) -> bool:
        """Whether the tool raised this try's exception or its response's, itself or with `from`."""
        return any(
            link is self.error or (self.response is not None and vars(link).get("response") is self.response)
            for link in with_causes(error)
        )

    def is_quoted_in(self, text: str) -> bool:
        content = getattr(self.response, "_content", None) or b""
        words = str(self.error) if self.error else content[:200].decode(errors="ignore")
        return len(words.strip()) >= 8 and mask_text(words.strip()) in text


def _holds(outer: Any, inner: Any, depth: int = 0) -> bool:
    if outer == inner or (isinstance(outer, str) and decoded(outer) == inner):
        return True
    parts = outer.values() if isinstance(outer, dict) else outer if isinstance(outer, list) else ()
    return depth < 3 and any(_holds(part, inner, depth + 1) for part in parts)


def _path(url: str) -> str:
    return unquote(urlsplit(url).path) or "/"
