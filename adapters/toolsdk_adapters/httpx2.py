"""All of httpx2, with clients that retry safely and tell the enclosing tool what they saw.

Write `from toolsdk_adapters import httpx2` in place of `import httpx2`.

It works as `toolsdk_adapters.httpx` does, whose docstring has the rules.
"""

from typing import TYPE_CHECKING

import httpx2 as _httpx2
from httpx2 import *  # noqa: F403

from toolsdk.extend import classify as classify
from toolsdk_adapters import _http


class Transport(_http.SyncWrapper, _httpx2.BaseTransport):
    """Wraps a transport, for a client that is not yours to replace. It never reads a body."""

    _library = _httpx2

    def __init__(self, transport: _httpx2.BaseTransport | None = None) -> None:
        self._inner = _http.checked(transport or _httpx2.HTTPTransport(), _httpx2, "BaseTransport")


class AsyncTransport(_http.AsyncWrapper, _httpx2.AsyncBaseTransport):
    """`Transport`, for an async client."""

    _library = _httpx2

    def __init__(self, transport: _httpx2.AsyncBaseTransport | None = None) -> None:
        self._inner = _http.checked(transport or _httpx2.AsyncHTTPTransport(), _httpx2, "AsyncBaseTransport")


if not TYPE_CHECKING:  # The replacements have the signatures of the originals, which type checkers go on reading.
    globals().update(_http.drop_in(_httpx2, __name__))
    __all__ = [*_httpx2.__all__, "AsyncTransport", "Transport", "classify"]
