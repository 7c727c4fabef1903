"""Find the edit that an approver has made of a call, and build the edited arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from toolsdk._call import limits
from toolsdk._call.arguments import Arguments
from toolsdk._call.binding import bind
from toolsdk._call.endings import Refused
from toolsdk._call.identity import identify, same
from toolsdk._call.run_calls import Identified
from toolsdk._data.digest import digest
from toolsdk._data.frozen import thaw
from toolsdk._declare.parameters import EXTRAS
from toolsdk._declare.validators import aliases
from toolsdk._ledger import decisions, items
from toolsdk._ledger.records import ItemRecord
from toolsdk._ledger.states import OPEN_APPROVAL
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Error

EDITED = Refused(Error("in_progress", "A person keeps changing this call's arguments. It did not run."), counts=False)
"""The ending of a call that must start again, with the arguments that its approver has chosen."""


def is_outdated(tx: Tx, call: Identified) -> bool:
    item = edited_request(tx, call.as_asked)
    return (item.edit if item else None) != (call.edit.changes if call.edit else None)


def edited_request(tx: Tx, call: Identified) -> ItemRecord | None:
    """The open request for this call, if it has been edited. A model may also be told the new values, and send them."""
    if call.spec.name not in tx.run(call.session.id).edited:
        return None
    for item in tx.items_in(OPEN_APPROVAL, call.session.id):
        if item.edit and item.tool == call.spec.name and not items.is_overdue(tx, item):
            edited = thaw(decisions.edited_arguments(item, item.edit))
            if same(item.fingerprint, call.identity) or digest(edited) == digest(call.arguments.own):
                return item
    return None


def arguments_with(call: Identified, changes: dict[str, Any]) -> Arguments | Error:
    """Validated like a model's. The other arguments keep their digests, so that every caller gets the same call."""
    parameters, values = call.spec.parameters, call.arguments.values
    stale = {alias for name in changes if name in parameters.fields for alias in aliases(parameters.fields[name])}
    given = {name: value for name, value in call.arguments.given.items() if name not in stale}
    given |= {name: _with_aliases(new, values.get(name)) for name, new in changes.items()}
    injected = call.caller._replace(contexts={name: values[name] for name in parameters.injected})
    if isinstance(arguments := bind(call.but(caller=injected), limits.from_model(given)), Error):
        return arguments
    identity = identify(call.spec, arguments)
    if identity.key_slot != call.identity.key_slot:
        return Error("invalid_arguments", "The key of a call cannot be edited.")
    names = {name if name in parameters else EXTRAS for name in changes}
    changed = {name: entry for name, entry in identity.fingerprint.items() if name in names}
    return arguments._replace(fingerprint=call.identity.fingerprint | changed)


def _with_aliases(new: Any, old: Any) -> Any:
    """An approver is shown the fields of `old` by name, and its models may take them only by alias."""
    if isinstance(new, list | tuple) and isinstance(old, list | tuple) and old:
        return type(new)(_with_aliases(each, old[min(at, len(old) - 1)]) for at, each in enumerate(new))
    if getattr(old, "__pydantic_root_model__", False):
        return _with_aliases(new, old.root)
    if not isinstance(new, dict):
        return new
    parts = old if isinstance(old, Mapping) else getattr(old, "__dict__", {})
    return {_alias(old, name): _with_aliases(each, parts.get(name)) for name, each in new.items()}


def _alias(record: Any, name: Any) -> Any:
    field = getattr(type(record), "__pydantic_fields__", {}).get(name)
    if field is None or getattr(record, "model_config", {}).get("validate_by_alias") is False:
        return name
    choices = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((each for each in choices if isinstance(each, str)), name)
