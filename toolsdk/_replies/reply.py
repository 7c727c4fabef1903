"""What a rule sees, and what a rule is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl

from toolsdk._data.plain import shorten
from toolsdk._data.secrets import mask_text
from toolsdk._results.variants import AnyResult

Form = Literal["json", "xml", "html", "text", "events", "binary", "blank", "broken", "unparsed", "unread"]


@dataclass(kw_only=True)
class Reply:
    """A parsed reply. For a bare body, as `sniff` gets it, `status` is None and there is no URL and no header.

    A rule reads its `body`, `status`, `headers`, `method`, `url`, `reading` and `scope`.
    """

    body: Any
    """Decoded JSON, or else text, or else bytes. None if the body is blank or is a stream that nobody has read."""
    form: Form = "json"
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    method: str = "GET"
    url: str = ""
    reading: bool = True
    writing: bool = False
    """The request is known to be a write. A POST that nobody has said more about is neither: it may be a search."""
    lost_method: bool = False
    """A redirect turned the request into a GET, so this is not the answer to what was asked."""
    redirected: bool = False
    """An earlier answer to this request was a 301, 302 or 303, so the request may have been carried out."""

    @property
    def scope(self) -> dict[str, Any]:
        """What was asked, with secrets masked: the scope for an `Empty`."""
        if not self.url:
            return {} if self.status is None else {"method": self.method}
        url, _, query = mask_text(self.url).partition("#")[0].partition("?")
        asked: dict[str, str] = {}
        for name, value in parse_qsl(query, keep_blank_values=True):
            asked[name] = shorten(f"{asked[name]},{value}" if name in asked else value, 500)
        return {"method": self.method, "url": shorten(url, 500)} | ({"query": asked} if asked else {})


class ReplyRule(NamedTuple):
    """One convention. `read` gives a result, or None to leave the reply to the next rule. The trace shows `name`."""

    name: str
    read: Callable[[Reply], AnyResult | None]
