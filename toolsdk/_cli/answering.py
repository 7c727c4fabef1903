"""The commands that list what waits for a person, and answer it."""

import json
from collections.abc import Callable
from typing import Annotated

from typer import Argument, Option

from toolsdk._box.inbox import Inbox
from toolsdk._call.limits import from_model
from toolsdk._cli.options import AsJson, By, ItemId, Tenant, Where, opened, print_json, who
from toolsdk._cli.terminal import show, show_item
from toolsdk._data.plain import plain
from toolsdk._errors import UsageError
from toolsdk._ledger.records import InboxItem

_HOW = {"approval": "approve {0}, or deny {0}", "outcome": "resolve {0} --happened, or --not-happened"}


def inbox(
    item_id: Annotated[str | None, Argument(metavar="[ID]", help="Show this item, even if it is answered.")] = None,
    run: Annotated[str | None, Option(help="Only this run's items.")] = None,
    tenant: Tenant = None,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """List what waits for a person, oldest first.

    An item is shown whole, with its secrets masked. Whatever a model or a tool wrote stays plain text, so that it
    cannot pose as another field. Line breaks, escape codes, direction overrides and invisible characters appear as
    escapes, and a line that is too long for the terminal continues behind a `|`.
    """
    with opened(where) as ledger:
        items = Inbox(ledger).pending(tenant=tenant) if item_id is None else [Inbox(ledger).get(item_id)]
    items = [item for item in items if run in (None, item.run_id)]
    if as_json:
        print_json(plain(vars(item)) for item in items)
        return
    for item in items:
        show_item(item)
        if item.status == "waiting":
            show("  next:     toolsdk " + _HOW.get(item.kind, "answer {0} TEXT").format(item.id))
        show("")
    if not items:
        show("Nothing waits for a person.")


def approve(
    item_id: ItemId,
    args: Annotated[str | None, Option(metavar="JSON", help="""Arguments to change, as in '{"amount": 40}'.""")] = None,
    by: By = None,
    where: Where = None,
) -> None:
    """Let a call run once: when it is made again, or on a resume()."""
    # An unset shell variable must not approve the call unchanged.
    if not isinstance(changes := from_model(args), dict) or (args is not None and not changes):
        raise UsageError(f"""--args takes what to change as JSON, as in '{{"amount": 40}}', not {args!r:.80}.""")
    with opened(where) as ledger:
        Inbox(ledger).approve(item_id, by=who(by), args=changes)
        item = Inbox(ledger).get(item_id)
        show_item(item := Inbox(ledger).get(item.replaced_by) if item.replaced_by else item)
    show(f"Approved by {who(by)}. {_status_of(item)}")


def revoke(item_id: ItemId, by: By = None, where: Where = None) -> None:
    """Turn an approval that has not been used into a denial."""
    with opened(where) as ledger:
        Inbox(ledger).revoke(item_id, by=who(by))
    show(f"{item_id} is revoked by {who(by)}, and will not run.")


def deny(
    item_id: ItemId,
    reason: Annotated[str | None, Option(help="The model is told this.")] = None,
    by: By = None,
    where: Where = None,
) -> None:
    """Refuse a call."""
    with opened(where) as ledger:
        Inbox(ledger).deny(item_id, by=who(by), reason=reason)
    show(f"{item_id} is denied by {who(by)}.")


def resolve(
    item_id: ItemId,
    happened: Annotated[bool, Option("--happened", help="It took effect.")] = False,
    not_happened: Annotated[bool, Option("--not-happened", help="It did not, and may be sent again.")] = False,
    value: Annotated[str | None, Option(metavar="JSON", help="The result that the tool would have given.")] = None,
    by: By = None,
    where: Where = None,
) -> None:
    """Say whether a write with an unknown outcome happened."""
    if happened == not_happened:
        raise UsageError("Say which it was: give either --happened or --not-happened.")
    try:
        result = None if value is None else json.loads(value)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""--value takes JSON, such as '{{"id": 7}}' or '"some text"': {error}.""") from None
    with opened(where) as ledger:
        Inbox(ledger).resolve(item_id, happened=happened, value=result, by=who(by))
    show(f"{item_id} is resolved by {who(by)}: it {'happened' if happened else 'did not happen'}.")


def answer(
    item_id: ItemId,
    text: Annotated[list[str], Argument(metavar="TEXT", help="The model reads this with its next result.")],
    by: By = None,
    where: Where = None,
) -> None:
    """Answer a question."""
    with opened(where) as ledger:
        Inbox(ledger).answer(item_id, " ".join(text), by=who(by))
    show(f"{item_id} is answered by {who(by)}.")


def _status_of(item: InboxItem) -> str:
    if item.status != "waiting":
        unless = " The change is checked then, and if the tool refuses it, the call waits again." * bool(item.edited_by)
        return f"It runs when the call is made again, or on a resume().{unless}"
    return f"Item {item.id} has {len(item.approved_by)} of its {item.approvals} approvals, and waits for the rest."


COMMANDS: list[Callable[..., None]] = [inbox, approve, deny, revoke, resolve, answer]
