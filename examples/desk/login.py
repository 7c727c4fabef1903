"""A stand-in for your application's own login: each person has a link, and opening it signs them in."""

from __future__ import annotations

import secrets

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

PEOPLE: dict[str, str | tuple[str, str]] = {
    "a manager": "manager",
    "finance, a second approver": "finance",
    "Globex's support, who see only Globex": ("globex support", "globex"),
}
TOKENS = {secrets.token_urlsafe(24): role for role in PEOPLE}


def user(request: Request) -> str | tuple[str, str] | None:
    return PEOPLE.get(TOKENS.get(request.cookies.get("desk", ""), ""))


def site(inbox: ASGIApp) -> Starlette:
    async def sign_in(request: Request) -> Response:
        response = RedirectResponse("/inbox/", 303)
        if (token := request.query_params.get("token")) in TOKENS:
            response.set_cookie("desk", token, httponly=True, samesite="lax")
        return response

    only_here = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return Starlette(routes=[Route("/", sign_in), Mount("/inbox", inbox)], middleware=[only_here])
