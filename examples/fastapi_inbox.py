"""The web inbox inside a FastAPI application, with the loop that runs approved calls, and notices to a chat service.

    box = Toolbox(tools, policy=Policy(notify=post_to(WEBHOOK_URL)))
    site = make_site(box, session_key=SESSION_KEY)

Add your own login, which puts `name` and `role` in the session. Any number of workers can run this on one ledger.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI, Request
from starlette.middleware.sessions import SessionMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from toolsdk import InboxItem, Toolbox
from toolsdk_adapters import web

HOST = "desk.example.com"


def make_site(box: Toolbox, *, session_key: str) -> FastAPI:
    """All workers must be given the same `session_key`."""

    @asynccontextmanager
    async def lifespan(site: FastAPI) -> AsyncIterator[None]:
        stop = asyncio.Event()
        task = asyncio.create_task(keep_resuming(box, stop))
        yield
        stop.set()  # Cancelling the task could cut a write short, and leave its outcome unknown.
        await task
        await asyncio.to_thread(box.close)

    site = FastAPI(lifespan=lifespan)
    site.add_middleware(SessionMiddleware, secret_key=session_key, https_only=True)
    site.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST])
    site.mount("/inbox", web.app(box, user=user))
    return site


def user(request: Request) -> str | None:
    """Everyone who is let in can approve, so this is the place to check their role."""
    return request.session["name"] if request.session.get("role") == "manager" else None


async def keep_resuming(box: Toolbox, stop: asyncio.Event) -> None:
    """The inbox only records answers. This runs the calls that have been approved."""
    while not stop.is_set():
        try:
            await box.aresume()
        except Exception:
            logging.exception("Resuming failed, and will be tried again")
        await asyncio.sleep(1)


def post_to(webhook: str) -> Callable[[InboxItem], None]:
    def notify(item: InboxItem) -> None:
        # The arguments are left out: a model wrote them, and a chat service would act on any markup in them.
        link = f"https://{HOST}/inbox/items/{item.id}"
        notice = {"text": f"{item.tool or 'A question'}: {item.status}", "link": link}
        # If this raises, a later `box.resume()` sends the notice again.
        httpx.post(webhook, json=notice, timeout=10).raise_for_status()

    return notify
