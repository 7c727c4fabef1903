"""A person's yes: counting the people who have given one, and the arguments that they have changed."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from toolsdk._checks import require
from toolsdk._data.digest import digest
from toolsdk._data.fields import field_at
from toolsdk._data.frozen import Freeze, freeze, thaw
from toolsdk._data.plain import brief
from toolsdk._data.secrets import mask
from toolsdk._ledger import items, memos
from toolsdk._ledger.records import ItemRecord, new_id
from toolsdk._ledger.redaction import for_approver
from toolsdk._ledger.transaction import Tx


def say_yes(tx: Tx, item: ItemRecord, by: str | None, args: Mapping[str, Any], reason: str | None = None) -> ItemRecord:
    """Gives the item that now stands for the call. If it raises `UsageError`, it has changed nothing."""
    if changes := _changes(item, args):
        item = _edited(tx, item, changes, by)
    is_again = _person(by or "") in map(_person, item.approved_by)
    require(not is_again, f"{by} has already said yes to item {item.id}. It needs another person's.")
    item.approved_by += [by.strip()] if by and by.strip() else []
    if item.approvals == 1 or len(item.approved_by) >= item.approvals:
        items.set_status(tx, item, "approved", by=by, text=reason)
    else:
        items.note_yes(tx, item)
    return item


def take_back_edit(tx: Tx, item: ItemRecord, why: str) -> ItemRecord:
    """The edited call cannot run, so the call waits again as it was last previewed."""
    refusal = f"{_what_changed(item, item.previewed_edit, item.edit)} That cannot run. {why}"
    reason = f"{refusal.rstrip('.')}. So the change is taken back, and the call waits as it was."
    return _asked_again(tx, item, item.previewed_edit, reason, item.edited_by if item.previewed_edit else None)


def edit_note(item: ItemRecord) -> str:
    return _what_changed(item, {}, item.edit)


def edited_arguments(item: ItemRecord, edit: Any) -> Any:
    """Frozen, and not masked."""
    return freeze(thaw(item.arguments["validated"]) | thaw(edit))


def _changes(item: ItemRecord, args: Mapping[str, Any]) -> dict[str, Any]:
    """A form sends back what it was shown, and that is no change."""
    shown = thaw(item.args)
    changes = {name: new for name, new in args.items() if name not in shown or digest(new) != digest(shown[name])}
    for path in item.unchangeable:
        why = "it is the call's key, is set by the application, or holds a secret"
        is_kept = digest(field_at(shown | changes, path)) == digest(field_at(shown, path))
        require(is_kept, f"{'.'.join(path)} cannot be edited: {why}. Deny the call instead, and say what is wrong.")
    walk = Freeze()
    walk(changes)
    require(walk.faithful, "`args` takes data, such as text, numbers, lists and mappings.")
    is_clear = not walk.met_secret and mask(changes, narrow=True) == changes
    require(is_clear, "An edit is stored and shown to others, so it cannot hold a secret. Deny the call instead.")
    return changes


def _edited(tx: Tx, item: ItemRecord, changes: dict[str, Any], by: str | None) -> ItemRecord:
    run, asked = tx.run(item.run_id), thaw(item.arguments["validated"])
    run.edited = sorted({*run.edited, item.tool or ""})
    every = (thaw(item.edit) | changes).items()
    edit = freeze({name: new for name, new in every if name not in asked or digest(new) != digest(asked[name])})
    item.edited_by = by
    if item.approvals > 1:  # Others may have the old item before them, and must not approve what they have not seen.
        stale = "" if item.preview is None else " The preview is from before that change."
        needs = f"{item.approvals} people must say yes to the changed call."
        return _asked_again(tx, item, edit, f"{_what_changed(item, item.edit, edit)}{stale} {needs}", by)
    item.edit, item.args = edit, for_approver(edited_arguments(item, edit), None)[0]
    return item


def _asked_again(tx: Tx, item: ItemRecord, edit: Any, reason: str, edited_by: str | None) -> ItemRecord:
    """A new item for the same call, with no yes on it."""
    args, waited = edited_arguments(item, edit), (item.lapses or 0) - item.created
    fresh = replace(item, id=new_id(), status="waiting", by=None, answer=None, approved_by=[], expires=0.0)
    fresh.args, fresh.edit, fresh.edited_by, fresh.reason = args, edit, edited_by, f"{item.why} {reason}".strip()
    still_open = memos.open_approvals(item.tool or "")
    tx.remember(item.run_id, {still_open: [*(tx.memo(item.run_id, still_open) or [])[-8:], fresh.id]})
    fresh.lapses = item.lapses and tx.now + waited
    item.replaced_by = fresh.id
    items.set_status(tx, item, "replaced", text=reason)
    return items.open_item(tx, fresh)


def _what_changed(item: ItemRecord, before: Any, after: Any) -> str:
    old, new = (thaw(edited_arguments(item, edit)) for edit in (before, after))
    names = [name for name in old | new if digest(old.get(name)) != digest(new.get(name))]
    changes = ", ".join(f"{name} from {brief(old.get(name))} to {brief(new.get(name))}" for name in names)
    return f"The approver {f'{item.edited_by} ' if item.edited_by else ''}changed {changes or 'nothing'}."


def _person(name: str) -> str:
    """Case, spacing and invisible characters do not make a second person."""
    return "".join(filter(str.isprintable, "".join(unicodedata.normalize("NFKC", name).casefold().split())))
