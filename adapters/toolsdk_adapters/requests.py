"""A `requests.Session` that retries safely and tells the enclosing tool what it saw."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from toolsdk.extend import Exchange
from toolsdk_adapters._http import first_part
from toolsdk_adapters._runs import extra

with extra("requests"):
    import requests
    from urllib3.exceptions import ConnectTimeoutError

__all__ = ["Session"]


class Session(requests.Session):
    """Use it in place of `requests.Session`, or give it to an SDK that takes one. Mounted adapters work as before.

    So do auth, redirects and streaming. If a mounted adapter has `max_retries`, its earlier tries may have arrived, so
    a failure that follows them is `maybe_applied`. The docstring of `toolsdk_adapters.httpx` has the other rules.
    """

    def get_adapter(self, url: str) -> Any:
        # This is asked once for each hop of a redirect, so resending a later hop never repeats an earlier one.
        return _Reporting(super().get_adapter(url))


class _Reporting:
    """Stands in front of whichever adapter is mounted."""

    def __init__(self, adapter: Any) -> None:
        self.__dict__["_adapter"] = adapter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._adapter, name, value)

    def send(self, request: requests.PreparedRequest, stream: bool = False, **options: Any) -> requests.Response:
        body = request.body.encode(errors="replace") if isinstance(request.body, str) else request.body or b""
        whole = body if isinstance(body, bytes) else None  # A file or an iterator is spent once it has been sent.
        with Exchange(request.method or "GET", request.url, body=whole, replayable=whole is not None) as exchange:
            if exchange.idempotency_key is not None:
                request = request.copy()  # Or the caller's request would carry this key into its next effect.
                request.headers.setdefault("Idempotency-Key", exchange.idempotency_key)
            while True:
                try:
                    response = self._send_once(exchange, request, stream, options)
                except BaseException:
                    if not exchange.should_resend():
                        raise
                else:
                    if not exchange.should_resend():
                        return response
                    response.close()
                exchange.pause()

    def _send_once(
        self, exchange: Exchange, request: requests.PreparedRequest, stream: bool, options: dict[str, Any]
    ) -> requests.Response:
        try:
            response: requests.Response = self._adapter.send(request, stream=stream, **options)
        except BaseException as error:
            # An adapter that retries by itself may have delivered the request before its last try failed.
            tries_again = getattr(getattr(self._adapter, "max_retries", None), "total", 0) not in (0, False)
            exchange.failed(error, sent=tries_again or not _never_left(error))
            raise
        if getattr(getattr(response.raw, "retries", None), "history", None):
            exchange.failed(ConnectionError("The adapter sent the request more than once."))
        response.connection = self  # type: ignore[assignment]  # Digest authentication sends its second request here.
        exchange.answered(response)
        _watch(response, exchange)
        if not stream and response.status_code >= 400 and vars(response)["_content"] is False:
            body = first_part(response.iter_content(65_536))
            response.close()
            vars(response).update(_content=body, _content_consumed=True)
        elif not stream:
            _ = response.content  # It is read here, where a break in it can be retried.
        return response


def _never_left(error: BaseException) -> bool:
    """urllib3 also blames the proxy when it hangs up after taking the request, so only the fault inside tells."""
    reason = getattr(error.args[0], "reason", None) if error.args else None
    fault = getattr(reason, "original_error", reason)
    return isinstance(fault, ConnectTimeoutError)  # A refused connection is one of these too.


def _watch(response: requests.Response, exchange: Exchange) -> None:
    """If the body breaks off, the request has failed after all. Every way of reading it goes through `iter_content`."""
    read = response.iter_content

    def iter_content(*arguments: Any, **options: Any) -> Iterator[Any]:
        try:
            yield from read(*arguments, **options)
        except requests.RequestException as error:
            exchange.failed(error)
            raise

    response.iter_content = iter_content  # type: ignore[method-assign]
