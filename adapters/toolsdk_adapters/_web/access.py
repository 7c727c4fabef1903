"""Who sent a request, and whether a form came from the inbox's own pages."""

from __future__ import annotations

import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

Login: TypeAlias = str | tuple[str, str] | None
User: TypeAlias = Callable[[Request], Login | Awaitable[Login]]

log = logging.getLogger("toolsdk")


class Person(NamedTuple):
    name: str
    tenant: str | None
    """The only one whose records they may see. None stands for all."""

    def may_see(self, tenant: str | None) -> bool:
        return self.tenant is None or self.tenant == tenant


async def identify(request: Request, user: User) -> Person | None:
    try:
        found = user(request) if inspect.iscoroutinefunction(user) else await run_in_threadpool(user, request)
        found = await found if inspect.isawaitable(found) else found
    except Exception as error:
        # Its message may quote a cookie or a token.
        where = "".join(traceback.format_tb(error.__traceback__)[-1:]).rstrip()
        log.warning("The inbox's `user` raised %s, so the request is refused.\n%s", type(error).__name__, where)
        return None
    match found:
        case str(name) if _is_name(name):
            return Person(name, None)
        # A pair whose tenant is None is more likely a look-up that failed than leave to see every tenant.
        case tuple((str(name), str(tenant))) if _is_name(name) and _is_name(tenant):
            return Person(name, tenant)
        case None:
            return None
    log.warning("The inbox's `user` must give a name, a (name, tenant) pair or None, and nothing blank. It did not.")
    return None


def is_from_own_page(request: Request) -> bool:
    """Only a browser can set these headers, so workers need share no secret. A request with none of them is refused.

    `Sec-Fetch-Site` holds whatever a proxy does to `Host`, but browsers send it only over HTTPS and to localhost.
    Its value "same-site" is not enough: that is also another port, or another subdomain.
    """
    headers = request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    scheme, _, rest = headers.get("origin", headers.get("referer", "")).partition("://")
    # Behind a proxy that ends TLS, a page on https reaches this application by http. The reverse is another site.
    is_as_secure = scheme in ("https", request.scope["scheme"])
    return is_as_secure and "host" in headers and rest.partition("/")[0].lower() == headers["host"].lower()


def _is_name(text: str) -> bool:
    """Names in many scripts hold joiners and wide spaces, so only what no database takes is refused."""
    has_ink = any(char.isprintable() and not char.isspace() for char in text)
    return has_ink and not any(char < " " or "\ud800" <= char <= "\udfff" for char in text)
