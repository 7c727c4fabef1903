"""The lists of items, an item's page, and the answers that a person gives there."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from toolsdk import InboxItem, UsageError
from toolsdk_adapters._web import fields, words
from toolsdk_adapters._web.visit import PAGE, Visit, bad_form, not_found

_MOST_COUNTED = 100
_EVENTS_BEFORE = 100


class _Mistake(Exception):
    """Something that the person must put right. The message goes beside the field."""


def waiting(visit: Visit) -> Response:
    kind: Any = visit.query("kind", words.KINDS)
    found = visit.box.inbox.pending(tenant=visit.tenant(), kind=kind, after=_after(visit), limit=PAGE + 1)
    return _list(visit, "/", found, kind)


def approved(visit: Visit) -> Response:
    found = visit.overview.approved(tenant=visit.tenant(), after=_after(visit), limit=PAGE + 1)
    return _list(visit, "/approved", found, None)


def show(visit: Visit) -> Response:
    return _item_page(visit, _item(visit))


def answer(visit: Visit) -> Response:
    item, action = _item(visit), visit.form.get("action", "")
    kind, give = _ANSWERS.get(action, (None, None))
    if give is None or kind != item.kind:
        raise bad_form()
    try:
        give(visit, item)
    except _Mistake as mistake:
        return _item_page(visit, item, 422, mistake=str(mistake))
    except UsageError as error:
        return _refused(visit, error)
    return visit.go_to(f"/items/{item.id}")


def edit(visit: Visit) -> Response:
    """The form has a page of its own, so that no button near it approves the call as it was."""
    item = _item(visit)
    if (item.kind, item.status) != ("approval", "waiting"):
        return visit.go_to(f"/items/{item.id}")
    return visit.page("edit.html", item=item, form=_edit_form(visit, item, {}), refusal=None)


def submit_edit(visit: Visit) -> Response:
    """The form leads to a review of what has changed, and only the review's button approves."""
    item, action = _item(visit), visit.form.get("action")
    if item.kind != "approval":
        raise bad_form()
    form = _edit_form(visit, item, _typed(visit))
    if item.status != "waiting":
        return _item_page(visit, item, 409, refusal=_too_late(visit, item), unsaved=form.changed)
    if action == "back":
        return visit.page("edit.html", item=item, form=form, refusal=None)
    if form.has_mistakes or not form.changed:
        refusal = "Put right what is marked below." if form.has_mistakes else "You have not changed anything."
        return visit.page("edit.html", 422, item=item, form=form, refusal=refusal)
    if action != "approve":
        return visit.page("review.html", item=item, form=form, typed=json.dumps(form.typed))
    try:
        visit.box.inbox.approve(item.id, by=visit.person.name, args=form.arguments())
    except UsageError as error:
        if _item(visit).status == "waiting":
            return visit.page("edit.html", 422, item=item, form=form, refusal=words.refusal(error))
        return _refused(visit, error, unsaved=form.changed)
    return visit.go_to(f"/items/{_item(visit).replaced_by or item.id}")


def _list(visit: Visit, path: str, found: list[InboxItem], kind: str | None) -> Response:
    overview, tenant = visit.overview, visit.tenant()
    counts = {status: overview.count(status, tenant=tenant, most=_MOST_COUNTED) for status in ("waiting", "approved")}
    # A new item goes to the end of the last page, so a list of several pages names it at the top.
    newest = overview.newest(tenant=tenant) if len(found) > PAGE and path == "/" and kind is None else None
    return visit.page(
        "list.html",
        path=path,
        items=found[:PAGE],
        after=visit.query("after"),
        next=found[PAGE - 1].id if len(found) > PAGE else None,
        newest=newest and _item(visit, newest),
        counts={status: f"{count - 1}+" if count == _MOST_COUNTED else str(count) for status, count in counts.items()},
        kind=kind,
        **visit.tenant_filter(),
    )


def _after(visit: Visit) -> str | None:
    return _item(visit, after).id if (after := visit.query("after")) else None


def _item(visit: Visit, item_id: str | None = None) -> InboxItem:
    """Another tenant's looks like one that does not exist."""
    try:
        item = visit.box.inbox.get(item_id or visit.request.path_params["id"])
    except UsageError:
        raise not_found() from None
    if not visit.person.may_see(item.tenant):
        raise not_found()
    return item


def _item_page(visit: Visit, item: InboxItem, status: int = 200, **values: Any) -> Response:
    schema = visit.schemas.get(item.tool or "", {})
    values = {"refusal": None, "mistake": None, "unsaved": []} | values
    return visit.page(
        "item.html",
        status,
        item=item,
        description=schema.get("description", "").strip().split("\n\n")[0],
        effect=schema.get("effect"),
        is_editable=item.kind == "approval" and item.status == "waiting" and _edit_form(visit, item, {}).is_editable,
        state=visit.overview.state_of(item) if item.status in ("used", "closed") else None,
        events=visit.overview.events_before(item, limit=_EVENTS_BEFORE),
        sent=visit.form,
        **values,
    )


def _refused(visit: Visit, error: UsageError, **values: Any) -> Response:
    """Usually somebody else was first, or the form was sent twice."""
    item = _item(visit)
    refusal = words.refusal(error) if item.status == "waiting" else _too_late(visit, item)
    return _item_page(visit, item, 409, refusal=refusal, **values)


def _too_late(visit: Visit, item: InboxItem) -> str:
    return words.too_late(item, visit.person.name, visit.form.get("action"))


def _edit_form(visit: Visit, item: InboxItem, typed: dict[str, str]) -> fields.Form:
    return fields.Form(item, visit.schemas.get(item.tool or "", {}).get("parameters", {}), typed)


def _typed(visit: Visit) -> dict[str, str]:
    """The review sends back what was typed in one field, as JSON, which no browser alters."""
    if "typed" not in visit.form:
        return dict(visit.form)
    try:
        typed = json.loads(visit.form["typed"])
        return {name: str.encode(text).decode() for name, text in typed.items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise bad_form() from None


def _text(visit: Visit) -> str | None:
    return visit.form.get("text", "").replace("\r\n", "\n").strip() or None


def _approve(visit: Visit, item: InboxItem) -> None:
    visit.box.inbox.approve(item.id, by=visit.person.name)


def _deny(visit: Visit, item: InboxItem) -> None:
    visit.box.inbox.deny(item.id, by=visit.person.name, reason=_text(visit))


def _revoke(visit: Visit, item: InboxItem) -> None:
    visit.box.inbox.revoke(item.id, by=visit.person.name)


def _resolve(visit: Visit, item: InboxItem) -> None:
    happened, value = {"yes": True, "no": False}.get(visit.form.get("happened", "")), _text(visit)
    if happened is None:
        raise _Mistake("Choose whether it happened.")
    if value and not happened:
        raise _Mistake("You chose that it did not happen, but gave a reference. Clear it, or choose the other answer.")
    visit.box.inbox.resolve(item.id, happened=happened, value=value, by=visit.person.name)


def _reply(visit: Visit, item: InboxItem) -> None:
    if (text := _text(visit)) is None:
        raise _Mistake("Write an answer first.")
    visit.box.inbox.answer(item.id, text, by=visit.person.name)


_ANSWERS: dict[str, tuple[str, Callable[[Visit, InboxItem], None]]] = {
    "approve": ("approval", _approve),
    "deny": ("approval", _deny),
    "revoke": ("approval", _revoke),
    "resolve": ("outcome", _resolve),
    "reply": ("question", _reply),
}
