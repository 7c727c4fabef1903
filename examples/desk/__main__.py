"""Start the payment service, play six customers' chats, and serve the inbox until Ctrl-C.

Run it from the repository's root: `python -m examples.desk`.
"""

from __future__ import annotations

import logging
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from examples.desk import login, payments
from examples.desk.chats import customers
from examples.desk.desk import Desk


def serve(desk: Desk, ledger: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print("\nOpen the inbox as one of these. Opening another link changes who you are.")
        for token, role in login.TOKENS.items():
            print(f"  http://127.0.0.1:{listener.getsockname()[1]}/?token={token}  {role}")
        print(f"Or in a terminal: python -m toolsdk inbox --ledger {ledger}")
        print("Each answer wakes its chat, here. Ctrl-C stops the desk.\n", flush=True)
        # An access log would hold the tokens.
        uvicorn.Server(uvicorn.Config(login.site(desk.inbox), access_log=False, log_level="error")).run([listener])


def main() -> None:
    with TemporaryDirectory() as folder, payments.serving(refunds := []) as url:
        desk = Desk(customers(), url, ledger := Path(folder, "ledger.db"), login.user)
        for chat in desk.chats.values():
            desk.hear(chat, chat.opening)
        worker = threading.Thread(target=desk.work_until, args=(stop := threading.Event(),))
        worker.start()
        try:
            with suppress(KeyboardInterrupt):
                serve(desk, ledger)
        finally:
            stop.set()
            worker.join()
    print("Refunds made:", "; ".join("{shop} {order}, ${amount}".format(**each) for each in refunds))


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # The lost reply is on purpose, so its traceback is noise.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
