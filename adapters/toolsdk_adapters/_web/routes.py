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

    Everyone who is let in can approve, so check their role there. Someone who is limited to a tenant cannot use the
    stop switch. The pages only record answers: call `box.resume()` to run the approved calls.

    There are four pages. They call a run a conversation, and a tenant an organisation. They work on a phone, by
    keyboard and without JavaScript.

    - Inbox: approve a call, change its arguments first, deny it, take back an unused approval, say whether a write
      happened, or answer a question.
    - Activity: read each run's timeline in plain words, and download what `toolsdk trace --html` writes.
    - Audit: see who approved which write, and download that as CSV.
    - Stop switch: halt all writes, or one tool's, and release them.

    When you deploy it:

    - It keeps nothing between requests, so any number of workers can share one ledger.
    - A form counts only if the browser says that it came from the inbox's own origin. No page can be framed or cached.
    - It cannot know its own host names, so list yours in `TrustedHostMiddleware`. Its links name no host.
    - It reads its prefix from ASGI's `root_path`. Litestar's mount does not set that, so call it there with
      `scope | {"root_path": prefix, "path": scope["raw_path"].decode()}`.
    - Behind an HTTPS proxy it needs no settings. Over plain HTTP, pass `Host` on unchanged. If the proxy strips a
      prefix, set the server's `root_path`.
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
