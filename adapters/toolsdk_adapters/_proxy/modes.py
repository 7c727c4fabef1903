"""What the command does: serve a host, print a starting file, or undo the latest writes."""

from __future__ import annotations

import asyncio
import logging
import signal
from collections.abc import Coroutine
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from toolsdk import EffectInfo, Rollback, Toolbox, UsageError
from toolsdk.extend import arecall, aremember
from toolsdk_adapters._proxy.catalog import ACCOUNT_ARGUMENT, Catalog
from toolsdk_adapters._proxy.guard import CHECKED, Books, Guard, Recorder
from toolsdk_adapters._proxy.host import Host
from toolsdk_adapters._proxy.host_call import CALL, HostCall
from toolsdk_adapters._proxy.peer import Message, Unanswered
from toolsdk_adapters._proxy.relay import Relay
from toolsdk_adapters._proxy.settings import Settings, load
from toolsdk_adapters._proxy.starter import starting_file
from toolsdk_adapters._proxy.target import Target, fingerprint

T = TypeVar("T")
_GRACE = 1.0  # Seconds for the calls under way, once the host has closed our stdin.
_LINGER = 2.0  # Seconds in which requests are still answered with the cause, once the server is gone.


def serve(target: Target, config: Path | None, ledger: str, *, observe: bool) -> None:
    """Serve the host on stdin and stdout until it leaves. It raises if the server ends first."""
    _run(_serve(target, config, ledger, Recorder if observe else Guard))


def init(target: Target, config: Path | None) -> str:
    return starting_file(_run(_survey(target, Settings() if config is None else load(config))))


def undo(target: Target, config: Path, ledger: str, count: int) -> Rollback:
    return _run(_undo(target, load(config), ledger, count))


async def _serve(target: Target, config: Path | None, ledger: str, kind: type[Guard]) -> None:
    settings = Settings() if config is None else load(config)
    books = target.books(ledger, settings)
    if settings.tools or settings.policy or settings.tenant:
        await _check(target, settings, config, books)
    async with target.connect(settings) as server:
        host = Host()
        with closing(kind(server, settings, books)) as guard:
            relay, patience = Relay(host, server, guard), 0.0
            leaving = asyncio.create_task(host.has_left.wait())
            try:
                either: list[asyncio.Future[Any]] = [leaving, server.ended]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                # A host may try each generation of the protocol in turn, and shows only the last failure.
                await asyncio.wait([leaving], timeout=_LINGER)
                patience = _GRACE
            finally:
                leaving.cancel()
                await relay.finish(patience)
        was_first = server.ended.done()
    if was_first or (server.has_failed and not server.has_spoken):
        raise UsageError(server.ended.result())


async def _check(target: Target, settings: Settings, config: Path | None, books: Books) -> None:
    """The host's session must begin with its own handshake, so the server is started once more for this.

    That doubles the time to start, so it is done only when the settings or the command have changed.
    """
    checked = fingerprint(settings.model_dump_json(), target.command, target.url)
    with closing(Toolbox([], ledger=books.ledger)) as box:
        if await arecall(run := box.run(books.run_id, tenant=books.tenant), CHECKED) == checked:
            return
        listed = await _survey(target, settings)
        catalog = Catalog(target.connect(settings), listed, settings, has_account=target.account is not None)
        try:
            catalog.check_names()
            Toolbox(catalog.tools(), policy=catalog.policy(), ledger=":memory:").close()
        except UsageError as error:
            raise UsageError(f"{config}: {error}") from None
        await aremember(run, CHECKED, checked)


async def _survey(target: Target, settings: Settings) -> dict[str, Message]:
    async with target.connect(settings) as server:
        return await server.list_tools(await server.greet())


async def _undo(target: Target, settings: Settings, ledger: str, count: int) -> Rollback:
    async with target.connect(settings) as server:
        envelope = await server.greet()
        CALL.set(HostCall(None, {"id": 0, "params": {"_meta": envelope}}, {}))
        with closing(Guard(server, settings, target.books(ledger, settings))) as guard:
            catalog, run, _ = await guard.open(envelope)
            catalog.check_names()
            effects = await run.aeffects()
            undoable = {catalog.names[name] for name, own in settings.tools.items() if own.undo}
            foreign = _of_other_accounts([each for each in effects if each.tool in undoable], target.account)
            latest = [each.key for each in effects if each.key not in foreign][-count:]
            return await run.arollback(keep=[each for each in effects if each.key not in latest])


def _of_other_accounts(effects: list[EffectInfo], account: str | None) -> set[str]:
    """A shell seldom has exactly the host's secrets, so they count only if there are several accounts to tell apart."""
    accounts = {each.key: each.args.get(ACCOUNT_ARGUMENT) for each in effects}
    if len(set(accounts.values())) < 2:
        return set()
    if account not in accounts.values():
        raise UsageError(
            "This server's writes were made with several sets of credentials, and this command has none of them. "
            "Give it the secrets that the host gives it, and no others."
        )
    return {key for key, other in accounts.items() if other != account}


def _run(work: Coroutine[Any, Any, T]) -> T:
    """A signal cancels the work, so that a write under way is recorded as unknown and the server is stopped."""
    received: list[int] = []
    logging.getLogger("mcp").setLevel(logging.CRITICAL)  # It logs a traceback for what we report in a sentence.

    async def main() -> T:
        task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()

        def stop(number: int, frame: object) -> None:
            if not received:
                loop.call_soon_threadsafe(task.cancel)
            received.append(number)

        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), stop)
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise SystemExit(128 + received[0]) from None
    except Unanswered as cause:
        raise UsageError(cause.error.message) from None
