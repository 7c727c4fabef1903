"""The inbox of `toolsdk serve`: one person, who signs in with a link."""

from __future__ import annotations

import secrets
import socket

from toolsdk import Toolbox
from toolsdk_adapters._runs import extra

with extra("web"):
    import uvicorn
    from starlette.requests import Request
    from starlette.responses import PlainTextResponse, RedirectResponse, Response
    from starlette.routing import Mount, Router
    from starlette.types import Receive, Scope, Send

    from toolsdk_adapters._web.routes import HEADERS, app

_COOKIE = "toolsdk"


class LocalInbox:
    """Browsers send a host's cookies to all of its ports. So the cookie is for a path that no other port can guess."""

    def __init__(self, box: Toolbox, name: str, listener: socket.socket) -> None:
        port = listener.getsockname()[1]
        self._name, self._listener = name, listener
        self._hosts = {host if port == 80 else f"{host}:{port}" for host in ("127.0.0.1", "localhost")}
        self._token, self._session = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self._prefix = f"/{secrets.token_hex(8)}"
        # Outside the prefix nobody is signed in, and the second inbox only says so.
        inside, outside = app(box, user=self._user), app(box, user=lambda request: None)
        self._pages = Router([Mount(self._prefix, inside), Mount("", outside)], redirect_slashes=False)
        self.link = f"http://127.0.0.1:{port}/?token={self._token}"

    def serve(self) -> None:
        """Until a signal ends it. An access log would hold the token."""
        config = uvicorn.Config(
            self,
            access_log=False,
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run([self._listener])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._at_the_door(Request(scope)) or self._pages)(scope, receive, send)

    def _at_the_door(self, request: Request) -> Response | None:
        if request.headers.get("host") not in self._hosts:  # Another site's name can be pointed at this machine.
            return PlainTextResponse("Open the link that `toolsdk serve` printed.", 400, HEADERS)
        if "token" not in request.query_params:
            return None
        if not _is_same(request.query_params["token"], self._token):
            return RedirectResponse("/", 303, HEADERS)
        response = RedirectResponse(f"{self._prefix}/", 303, HEADERS)
        response.set_cookie(_COOKIE, self._session, path=self._prefix, httponly=True, samesite="lax")
        return response

    async def _user(self, request: Request) -> str | None:
        return self._name if _is_same(request.cookies.get(_COOKIE, ""), self._session) else None


def _is_same(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)
