"""The switch that halts writes."""

from __future__ import annotations

from starlette.responses import Response

from toolsdk import UsageError
from toolsdk_adapters._web import words
from toolsdk_adapters._web.visit import Problem, Visit, bad_form

_MOST_PAST = 20


def show(visit: Visit) -> Response:
    _require_all_tenants(visit)
    return _page(visit, 200, None)


def submit(visit: Visit) -> Response:
    _require_all_tenants(visit)
    action, tool = visit.form.get("action"), visit.form.get("tool") or None
    # A halt of a name that no tool has would look like a stop, and be none.
    if action not in ("halt", "release") or (action == "halt" and tool not in (None, *visit.tools())):
        raise bad_form()
    if overtaken := _overtaken(visit, action, tool):
        return _page(visit, 409, overtaken)
    try:
        if action == "halt":
            visit.box.halt(by=visit.person.name, reason=visit.form.get("reason", "").strip(), tool=tool)
        else:
            visit.box.release(by=visit.person.name, tool=tool)
    except UsageError as error:
        return _page(visit, 422, words.refusal(error))
    return visit.go_to("/halt")


def _overtaken(visit: Visit, action: str, tool: str | None) -> str | None:
    """What has happened since the form was shown, if that makes it out of date."""
    standing = next((halt for halt in visit.overview.halts() if halt.tool == tool), None)
    if standing is None:
        return "That has already been started again." if action == "release" else None
    if action == "halt":
        return f"{standing.by} has already stopped that, and it is still stopped."
    if visit.form.get("since") != str(standing.time):
        return f"{standing.by} has stopped that anew since you opened this page. It stays stopped."
    return None


def _require_all_tenants(visit: Visit) -> None:
    if visit.person.tenant is not None:
        advice = "It stops the work of every organisation, so only someone who may see them all can use it."
        raise Problem(403, "You cannot use the stop switch", advice)


def _page(visit: Visit, status: int, refusal: str | None) -> Response:
    past = visit.overview.past_halts(limit=_MOST_PAST)
    return visit.page("halt.html", status, tools=visit.tools(), past=past, refusal=refusal, sent=visit.form)
