"""The application, and what every request passes through on the way to its view."""

from __future__ import annotations

from collections.abc import Callable
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from toolsdk import LedgerError, Toolbox, UsageError
from toolsdk_adapters._web import history, items, switch
from toolsdk_adapters._web.access import User, identify, is_from_own_page, log
from toolsdk_adapters._web.visit import SCRIPT, STYLE, Problem, Visit, bad_form, bad_link, not_found, url

View = Callable[[Visit], Response]

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With "no-referrer", browsers would send our own forms with `Origin: null`.
    "Cache-Control": "no-store",
}
_LARGEST_FORM = 4 * 2**20
_MOST_FIELDS = 5000


def app(box: Toolbox, *, user: User) -> ASGIApp:
    """The web inbox of a toolbox, to be mounted under any prefix.

    `user(request)` is your own login, and may be async. It gives the person's name, a `(name, tenant)` pair if they
    may see only that tenant, or None to refuse. Anything else refuses too, as does an exception.
    """
    if not isinstance(box, Toolbox):
        raise UsageError(f"The inbox takes a Toolbox, not a {type(box).__name__}.")
    if not callable(user):
        raise UsageError("`user` is a function from a request to the name of the person who is signed in, or None.")
    schemas = {schema["name"]: schema for schema in box.schemas()}

    async def respond(request: Request, view: View) -> Response:
        if (person := await identify(request, user)) is None:
            advice = "Sign in to the application that this inbox belongs to, or open the link that you were given."
            return Problem(403, "You are not signed in", advice).page(request, None)
        try:
            form = await _form(request) if request.method == "POST" else {}
            return await run_in_threadpool(_shown, view, Visit(request, person, box, schemas, form))
        except Problem as problem:
            return problem.page(request, person)
        except LedgerError as error:
            log.warning("The inbox cannot reach its ledger: %s", error)
            return _outage(request).page(request, person)

    def route(path: str, show: View, submit: View | None = None) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await respond(request, (submit or _nowhere) if request.method == "POST" else show)
            response.headers.update(HEADERS)
            return response

        return Route(path, endpoint, methods=["GET", "POST"])

    routes = [
        route("/", items.waiting),
        route("/approved", items.approved),
        route("/items/{id}", items.show, items.answer),
        route("/items/{id}/edit", items.edit, items.submit_edit),
        route("/runs", history.runs),
        route("/run", history.run),  # A run's id may hold anything, so it goes in the query.
        route("/run.html", history.export),
        route("/audit", history.audit),
        route("/audit.csv", history.audit_file),
        route("/halt", switch.show, switch.submit),
        _asset("/inbox.css", STYLE, "text/css"),
        _asset("/inbox.js", SCRIPT, "text/javascript"),
        route("/{anything:path}", _nowhere),
    ]
    # Unlike a Starlette application, a router leaves `request.app` as the host's, which `user` may need.
    return Router(routes, redirect_slashes=False, default=_to_the_list)


async def _to_the_list(scope: Scope, receive: Receive, send: Send) -> None:
    """Only a WebSocket, and the prefix with no slash after it, match no route."""
    reply = RedirectResponse(url(Request(scope))) if scope["type"] == "http" else WebSocketClose()
    await reply(scope, receive, send)


def _shown(view: View, visit: Visit) -> Response:
    try:
        return view(visit)
    except Problem as problem:
        return visit.page("problem.html", problem.status, problem=problem)
    except UsageError:  # The views handle a refused answer, so this is a filter or a page that does not exist.
        return visit.page("problem.html", 400, problem=bad_link())


def _outage(request: Request) -> Problem:
    again = "Your answer may not have been saved. Reload this page to send it again: it cannot count twice."
    advice = again if request.method == "POST" else "Nothing is lost. Try again in a moment."
    return Problem(503, "The records cannot be reached just now", advice)


async def _form(request: Request) -> dict[str, str]:
    if not is_from_own_page(request):
        raise Problem(403, "That did not come from this inbox", "Nothing was changed. Open the inbox and answer there.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_FORM:
                raise Problem(413, "That is too much text", "Nothing was changed. Go back, and shorten it.")
        return dict(parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS))
    except (ValueError, ClientDisconnect):
        raise bad_form() from None


def _nowhere(visit: Visit) -> Response:
    raise not_found()


def _asset(path: str, text: str, media_type: str) -> Route:
    """These need no login, since the page that refuses a visitor uses them. Links to them carry their version."""

    async def endpoint(request: Request) -> Response:
        return Response(text, media_type=media_type, headers=HEADERS | {"Cache-Control": "private, max-age=86400"})

    return Route(path, endpoint)
