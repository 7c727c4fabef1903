"""The drop-in client, written once. httpx and httpx2 share their names but no classes, so each brings its own."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from functools import cache, update_wrapper
from types import ModuleType
from typing import Any, Self

from toolsdk.extend import Exchange

LONGEST_FAILURE = 4_000_000
_CLIENT_OPTIONS = ("cookies", "proxy", "verify", "timeout", "trust_env")
_NEVER_LEFT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol")
_VERBS = ("get", "options", "head", "post", "put", "patch", "delete", "query")

_streaming: ContextVar[bool] = ContextVar("toolsdk_streaming", default=True)
_reported: ContextVar[object] = ContextVar("toolsdk_reported", default=None)
"""The request that is being sent, so that a `Transport` inside a `Client` does not report and retry it again."""


def _send(library: ModuleType, send: Callable[[Any], Any], request: Any, reads: Callable[[Any], bool]) -> Any:
    """One hop. Redirects and auth flows lie above, so that resending a later hop never repeats an earlier one."""
    if _reported.get() is request:
        return send(request)
    with _exchange(library, request) as exchange:
        request = _with_key(request, exchange.idempotency_key)
        token = _reported.set(request)
        try:
            while True:
                response = None
                try:
                    response = send(request)
                    if reads(response):
                        _read(response)
                except BaseException as error:
                    _report_failure(library, exchange, error, response)
                    if response is not None:
                        response.close()
                    if not exchange.should_resend():
                        raise
                else:
                    exchange.answered(_watched(library, response, request, exchange))
                    if not exchange.should_resend():
                        return response
                    response.close()
                exchange.pause()
        finally:
            _reported.reset(token)


async def _asend(library: ModuleType, send: Callable[[Any], Any], request: Any, reads: Callable[[Any], bool]) -> Any:
    if _reported.get() is request:
        return await send(request)
    with _exchange(library, request) as exchange:
        request = _with_key(request, exchange.idempotency_key)
        token = _reported.set(request)
        try:
            while True:
                response = None
                try:
                    response = await send(request)
                    if reads(response):
                        await _aread(response)
                except BaseException as error:
                    _report_failure(library, exchange, error, response)
                    if response is not None:
                        await response.aclose()
                    if not exchange.should_resend():
                        raise
                else:
                    exchange.answered(_watched(library, response, request, exchange))
                    if not exchange.should_resend():
                        return response
                    await response.aclose()
                await exchange.apause()
        finally:
            if _reported.get() is request:  # Not when a coroutine is closed from outside its task.
                _reported.reset(token)


def _read(response: Any) -> None:
    if response.status_code < 400 or response.is_stream_consumed:
        response.read()
    else:
        response._content = first_part(response.iter_bytes())
        response.close()


async def _aread(response: Any) -> None:
    if response.status_code < 400 or response.is_stream_consumed:
        await response.aread()
        return
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > LONGEST_FAILURE:
                break
    response._content = bytes(body[:LONGEST_FAILURE])
    await response.aclose()


def first_part(chunks: Iterator[bytes]) -> bytes:
    """Of a failed request's body. A broken server can send one that never ends, and its reason comes first."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > LONGEST_FAILURE:
            break
    return bytes(body[:LONGEST_FAILURE])


def _exchange(library: ModuleType, request: Any) -> Exchange:
    stream = request.stream
    if isinstance(stream, library.ByteStream):
        return Exchange(request.method, request.url, body=b"".join(stream))
    # A form rewinds its files. Any other stream is spent, and an iterator would silently send nothing.
    is_form = type(stream).__name__ == "MultipartStream"
    replayable = is_form and all(_rewinds(getattr(field, "file", b"")) for field in stream.fields)
    return Exchange(request.method, request.url, replayable=replayable)


def _rewinds(file: Any) -> bool:
    return isinstance(file, str | bytes) or (hasattr(file, "seekable") and not file.closed and file.seekable())


def _with_key(request: Any, key: str | None) -> Any:
    """A copy, or the caller's request would carry this key into the next effect that it is sent for."""
    if key is None or "idempotency-key" in request.headers:
        return request
    keyed = object.__new__(type(request))  # `copy.copy` would drop the body.
    vars(keyed).update(vars(request), headers=request.headers.copy())
    keyed.headers["Idempotency-Key"] = key
    return keyed


def _report_failure(library: ModuleType, exchange: Exchange, error: BaseException, response: Any) -> None:
    if response is not None:
        exchange.answered(response)
    never_left = isinstance(error, tuple(getattr(library, name) for name in _NEVER_LEFT))
    exchange.failed(error, sent=response is not None or not never_left)


def _watched(library: ModuleType, response: Any, request: Any, exchange: Exchange) -> Any:
    response.request = request
    if not response.is_closed:
        kinds = (
            kind for kind in (library.SyncByteStream, library.AsyncByteStream) if isinstance(response.stream, kind)
        )
        response.stream = _body_class(*kinds)(response.stream, exchange)
    return response


class _Body:
    """A body that is still to be read. If it breaks off, the request has failed after all."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)  # httpx2 keeps `elapsed` on the stream.

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._stream
        except Exception as error:
            self._exchange.failed(error)
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        try:
            async for chunk in chunks:
                yield chunk
        except GeneratorExit:  # The caller has read enough.
            if hasattr(chunks, "aclose"):
                await chunks.aclose()
            raise
        except BaseException as error:
            self._exchange.failed(error)
            raise

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


@cache
def _body_class(*kinds: type) -> type:
    """The library tells by a stream's class how it may be read."""
    return type("Body", (_Body, *kinds), {})


def _never(response: Any) -> bool:
    """A transport cannot know whether its caller streams."""
    return False


class SyncWrapper:
    _library: ModuleType
    _inner: Any

    def handle_request(self, request: Any) -> Any:
        return _send(self._library, self._inner.handle_request, request, _never)

    def __enter__(self) -> Self:
        self._inner.__enter__()
        return self

    def __exit__(self, exc_type: Any = None, exc_value: Any = None, traceback: Any = None) -> None:
        self._inner.__exit__(exc_type, exc_value, traceback)

    def close(self) -> None:
        self._inner.close()


class AsyncWrapper:
    _library: ModuleType
    _inner: Any

    async def handle_async_request(self, request: Any) -> Any:
        return await _asend(self._library, self._inner.handle_async_request, request, _never)

    async def __aenter__(self) -> Self:
        await self._inner.__aenter__()
        return self

    async def __aexit__(self, exc_type: Any = None, exc_value: Any = None, traceback: Any = None) -> None:
        await self._inner.__aexit__(exc_type, exc_value, traceback)

    async def aclose(self) -> None:
        await self._inner.aclose()


def checked(transport: object, library: Any, name: str) -> object:
    """The libraries answer each other's transports with a bare AssertionError."""
    if not isinstance(transport, getattr(library, name)):
        raise TypeError(f"Give an instance of {library.__name__}.{name} to wrap, not {transport!r}.")
    return transport


def drop_in(library: Any, module: str) -> dict[str, Any]:
    """What takes the place of the library's clients, and of the functions that use a client for one request."""

    # The clients step in below redirects and above the choice of transport. Passing `transport=` instead would
    # turn off proxies from the environment, `verify` and `limits`, and miss whatever goes through a mount.
    class Client(library.Client):  # type: ignore[misc]
        """The library's client, with safe retries and idempotency keys. It tells the enclosing tool what it saw."""

        def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
            token = _streaming.set(stream)
            try:
                return super().send(request, stream=stream, **options)
            finally:
                _streaming.reset(token)

        def _send_single_request(self, request: Any) -> Any:
            return _send(library, super()._send_single_request, request, _reads_early(self))

    class AsyncClient(library.AsyncClient):  # type: ignore[misc]
        __doc__ = Client.__doc__

        async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
            before = _streaming.get()
            _streaming.set(stream)
            try:
                return await super().send(request, stream=stream, **options)
            finally:
                _streaming.set(before)  # A token cannot be reset when a coroutine is closed from outside its task.

        async def _send_single_request(self, request: Any) -> Any:
            return await _asend(library, super()._send_single_request, request, _reads_early(self))

    def client_for(options: dict[str, Any]) -> Any:
        return Client(**{name: options.pop(name) for name in _CLIENT_OPTIONS if name in options})

    def shortcut(name: str) -> Callable[..., Any]:
        def send(*arguments: Any, **options: Any) -> Any:
            with client_for(options) as client:
                return getattr(client, name)(*arguments, **options)

        return update_wrapper(send, getattr(library, name))

    @contextmanager
    def stream(*arguments: Any, **options: Any) -> Iterator[Any]:
        with client_for(options) as client, client.stream(*arguments, **options) as response:
            yield response

    names: dict[str, Any] = {name: shortcut(name) for name in ("request", *_VERBS) if hasattr(library, name)}
    names |= {"stream": update_wrapper(stream, library.stream), "Client": Client, "AsyncClient": AsyncClient}
    for name, value in names.items():
        value.__module__, value.__qualname__ = module, name
    return names


def _reads_early(client: Any) -> Callable[[Any], bool]:
    """A body that the client is about to read anyway is read within the hop, where a break in it can be retried.

    A response hook may want to stop a download, so then only a failure's body is read first.
    """
    streaming, hooked = _streaming.get(), client.event_hooks["response"]
    return lambda response: not streaming and (not hooked or response.status_code >= 400)
