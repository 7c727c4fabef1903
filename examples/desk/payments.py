"""A small payment service on loopback. It knows nothing of toolsdk: every request that reaches it is a refund."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

ORDERS = {
    "acme": {"1001": "Steel kettle", "1002": "Espresso machine", "1003": "Wool blanket"},
    "globex": {"1001": "Office chair", "2001": "Desk lamp, black", "2002": "Desk lamp, white", "2003": "Paper tray"},
}
LOSES_ITS_REPLY = ("acme", "1003")


@contextmanager
def serving(refunds: list[dict[str, Any]]) -> Iterator[str]:
    """Serve on a free port, and give the URL. `refunds` are its books."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            query = dict(parse_qsl(urlsplit(self.path).query))
            orders = ORDERS[query["shop"]].items()
            self.reply([{"order": id, "item": item, "score": 1} for id, item in orders if query["q"] in item.lower()])

        def do_POST(self) -> None:
            refund = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            refunds.append(refund)
            if (refund["shop"], refund["order"]) != LOSES_ITS_REPLY:
                self.reply({"receipt": f"R-{len(refunds)}", "amount": refund["amount"]})

        def reply(self, data: Any) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        def log_message(self, format: str, *args: Any) -> None:
            """The books are the record."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
