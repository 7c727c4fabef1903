"""The options of `toolsdk serve`, and its loop of `box.resume()`. The pages need Starlette, so they are an adapter."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Annotated

from typer import Argument, Option

from toolsdk._box.toolbox import Toolbox
from toolsdk._checks import require
from toolsdk._cli.options import By, Where, opened, who
from toolsdk._cli.terminal import show
from toolsdk._data.describe import describe
from toolsdk._data.log import log
from toolsdk._errors import UsageError

_SECONDS_BETWEEN_PASSES = 1.0


def serve(
    target: Annotated[
        str | None, Argument(metavar="[MODULE:BOX]", help="With a toolbox, approved calls run here.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8765,
    by: By = None,
    where: Where = None,
) -> None:
    """Serve the web inbox on this machine only, and print a link to it.

    Whoever has that link answers under your login name, or under --by. It needs the extra `web`, and listens only on
    127.0.0.1. From another machine, forward the same port with `ssh -L`.

    Given a toolbox, it calls box.resume() every second, so approved calls run at once. Without one, it opens an
    existing ledger, and your own program must run them.
    """
    try:
        from toolsdk_adapters._web import local
    except ModuleNotFoundError as error:
        raise UsageError(str(error)) from None

    by = who(by)
    require(by.strip() and by.isprintable(), "--by names who answers, in one line that is not blank.")
    with _listening(port) as listener, closing(_toolbox(target, where)) as box:
        inbox = local.LocalInbox(box, by, listener)
        # So that it ends in good order, as after Ctrl-C. uvicorn raises the signal again once it has stopped.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with _resuming(box) if target else nullcontext(), suppress(KeyboardInterrupt):
            runs = "run here" if target else "run when your program resumes them"
            show(f"Answering as {by}. Approved calls {runs}. Press Ctrl-C to stop.")
            print(f"Open {inbox.link}", flush=True)
            inbox.serve()


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = os.strerror(error.errno) if error.errno else str(error)
        raise UsageError(f"Cannot listen on port {port}: {why}. Give another --port, or --port 0 for any.") from None


def _toolbox(target: str | None, where: str | None) -> Toolbox:
    from toolsdk._cli.check import import_toolbox

    if target is None:
        with opened(where):  # A toolbox alone would create a ledger that is missing, and show an empty inbox.
            return Toolbox([], ledger=where)
    if where is None:
        return import_toolbox(target)
    os.environ["TOOLSDK_LEDGER"] = where
    box = import_toolbox(target)
    own = box._ledger.database.name
    refusal = f"{target} names its own ledger, {own}. Leave out --ledger, or leave out the toolbox."
    with opened(where) as given:
        require(given.database.name == own, refusal)
    return box


@contextmanager
def _resuming(box: Toolbox) -> Iterator[None]:
    """At the end it waits for a pass that is under way, since a write that is cut short has an unknown outcome."""
    stop = threading.Event()
    thread = threading.Thread(target=_keep_resuming, args=(box, stop), name="toolsdk-resume", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(1)
        if thread.is_alive():
            show("Waiting for the calls that are under way. Ctrl-C abandons them.", sys.stderr)
            thread.join()


def _keep_resuming(box: Toolbox, stop: threading.Event) -> None:
    logged = None
    while not stop.is_set():
        try:
            box.resume()
            logged = None
        except BaseException as error:  # A tool may even call sys.exit(), and the other calls must still run.
            if describe(error) != logged:
                log("box.resume() raised, and will be called again", error=error)
            logged = describe(error)
        stop.wait(_SECONDS_BETWEEN_PASSES)
