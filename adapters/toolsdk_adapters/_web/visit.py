"""One request of a person who is signed in: what it asks for, and the page that it gets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from markupsafe import escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from toolsdk import Toolbox
from toolsdk.extend import Overview, templates
from toolsdk_adapters._web import steps, words
from toolsdk_adapters._web.access import Person

PAGE = 25
MOST_TENANTS = 50
_MOST_TOOLS = 200
_LONGEST_PARAMETER = 1000

TEMPLATES = templates(Path(__file__).with_name("templates"))
TEMPLATES.globals.update(words=words, in_plain_words=steps.in_plain_words, zip=zip, MOST_TENANTS=MOST_TENANTS)
# A field must send back exactly what it was given, so `as_typed` escapes its text and spells nothing out.
TEMPLATES.filters.update(label=words.label, as_typed=escape)

STYLE = "\n".join(TEMPLATES.get_template(name).render() for name in ("timeline.css", "inbox.css"))
SCRIPT = TEMPLATES.get_template("inbox.js").render()
TEMPLATES.globals.update(version=sha256((STYLE + SCRIPT).encode()).hexdigest()[:12])


class Problem(Exception):
    """Ends a request with a page that says what is wrong."""

    def __init__(self, status: int, title: str, advice: str) -> None:
        self.status, self.title, self.advice = status, title, advice

    def page(self, request: Request, person: Person | None) -> Response:
        """It reads nothing from the ledger, which may be the problem."""
        values: dict[str, Any] = {"url": partial(url, request), "person": person, "halts": [], "problem": self}
        return HTMLResponse(TEMPLATES.get_template("problem.html").render(values), self.status)


def not_found() -> Problem:
    return Problem(404, "There is nothing here", "The link may be incomplete, or what it led to has been removed.")


def bad_link(advice: str = "Part of it is missing, mistyped or out of date.") -> Problem:
    return Problem(400, "That link does not work", advice)


def bad_form() -> Problem:
    return Problem(400, "That form could not be read", "Nothing was changed. Go back, reload the page, and try again.")


def url(request: Request, path: str = "/", **query: object) -> str:
    """It names no host, so that a forged `Host` header can lead nobody elsewhere."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    prefix = quote(request.scope.get("root_path", "").strip("/"))
    return f"{'/' if prefix else ''}{prefix}{path}{'?' if given else ''}{given}"


@dataclass
class Visit:
    request: Request
    person: Person
    box: Toolbox
    schemas: Mapping[str, Mapping[str, Any]]
    """By the tool's name. The ledger may also hold calls of tools that this toolbox lacks."""
    form: Mapping[str, str]

    @cached_property
    def overview(self) -> Overview:
        return Overview(self.box)

    def query(self, name: str, choices: Mapping[str, object] | None = None) -> str | None:
        value = self.request.query_params.get(name) or None
        if value is not None and (len(value) > _LONGEST_PARAMETER or not value.isprintable()):
            raise bad_link()
        if value is not None and choices is not None and value not in choices:
            raise bad_link()
        return value

    def tenant(self) -> str | None:
        """Whose records to list. Only a person who may see all tenants has a choice."""
        return self.person.tenant or self.query("tenant")

    def tenant_filter(self) -> dict[str, Any]:
        """What the template's filter of that name needs."""
        if self.person.tenant:
            return {"tenant": None, "tenants": []}
        return {"tenant": self.query("tenant"), "tenants": self.overview.tenants(limit=MOST_TENANTS + 1)}

    def tools(self) -> list[str]:
        """Those that may write. The ledger's are the names of all tenants' tools, which a tenant is not shown."""
        own = {name for name, schema in self.schemas.items() if schema["effect"] != "read_only"}
        return sorted(own.union(() if self.person.tenant else self.overview.tools(limit=_MOST_TOOLS)))

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        common = {"url": partial(url, self.request), "person": self.person, "now": self.overview.now()}
        page = TEMPLATES.get_template(template).render(common | {"halts": self.overview.halts()} | values)
        return HTMLResponse(page, status)

    def go_to(self, path: str) -> Response:
        return RedirectResponse(url(self.request, path), 303)
