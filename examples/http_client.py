"""Teach toolsdk about another HTTP library, here urllib, by sending each request inside an `Exchange`.

The enclosing tool then gets safe retries and an idempotency key, and a failed request is noticed even if the tool
ignores it. Run it from the repository's root: `python -m examples.http_client`. It starts a server of its own.
"""

from __future__ import annotations

import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import httpx

from toolsdk import ReadOnly, tool
from toolsdk.extend import Exchange

# This opener follows no redirects, since each would need an `Exchange` of its own. Nor does it raise for a status.
OPENER = urllib.request.OpenerDirector()
OPENER.add_handler(urllib.request.HTTPHandler())
OPENER.add_handler(urllib.request.HTTPSHandler())


def send(method: str, url: str, body: bytes | None = None) -> httpx.Response:
    request = urllib.request.Request(url, body, method=method)
    with Exchange(method, url, body=body) as exchange:
        if exchange.idempotency_key is not None:
            request.add_header("Idempotency-Key", exchange.idempotency_key)
        while True:
            try:
                response = _send_once(request)
            except BaseException as error:
                # Only a refused connection proves that the request never left.
                was_refused = isinstance(getattr(error, "reason", None), ConnectionRefusedError)
                exchange.failed(error, sent=not was_refused)
                if not exchange.should_resend():
                    raise
            else:
                exchange.answered(response)
                if not exchange.should_resend():
                    return response
            exchange.pause()


def _send_once(request: urllib.request.Request) -> httpx.Response:
    """toolsdk cannot read urllib's own responses, so this builds one of httpx's."""
    with OPENER.open(request, timeout=10) as reply:
        asked = httpx.Request(request.get_method(), request.full_url)
        return httpx.Response(reply.status, headers=reply.headers.items(), content=reply.read(), request=asked)


@contextmanager
def serving(*statuses: int | None) -> Iterator[tuple[str, list[str | None]]]:
    """A local service that answers with these statuses in turn, and then with 200. None drops the reply.

    It gives its URL, and a list that gets each request's idempotency key.
    """
    script = iter(statuses)
    keys: list[str | None] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            keys.append(self.headers["Idempotency-Key"])
            if (status := next(script, 200)) is not None:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(b'{"items": ["lamp"]}' if status == 200 else b"{}")

        do_POST = do_GET

        def log_message(self, format: str, *args: Any) -> None:
            """The list of keys is the record."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/items", keys
        finally:
            server.shutdown()


@tool(effect=ReadOnly())
def list_items(url: str) -> list[str]:
    """Like many tools, it never looks at the status."""
    return list(send("GET", url).json().get("items", []))


if __name__ == "__main__":
    for status in (503, 401):
        with serving(status) as (url, requests):
            print(f"The first reply is a {status}. Result: {list_items(url).kind}. Requests: {len(requests)}.")
