"""Turn a call into the one that its approver has made of it, and ask again if that one cannot run."""

from __future__ import annotations

from toolsdk._call.endings import Refused
from toolsdk._call.run_calls import Edit, Identified, RunCall, in_call
from toolsdk._call.storing import restore
from toolsdk._data.frozen import thaw
from toolsdk._drivers.steps import Steps
from toolsdk._engine.opening import Misfit, reworded, with_identity
from toolsdk._ledger import decisions
from toolsdk._ledger.transaction import Tx
from toolsdk._permission import approval, edits
from toolsdk._results.variants import Error, words_of

_NO_FAULT_OF_THE_EDIT = ("approval_required", "stopped", "outcome_unknown", "conflict")


def as_edited(made: RunCall) -> Steps[RunCall]:
    """It is the call as it was made if the edit no longer stands."""
    original = with_identity(made)
    item = yield from in_call(original, "read", edits.edited_request)
    made.progress.edit_note = decisions.edit_note(item) if item else ""
    if item is None:
        return made
    if not isinstance(asked := restore(original, item), Error):
        original = with_identity(reworded(original, asked))
    edit = Edit(original, item.edit, item.edited_by, made.progress.edit_note)
    if isinstance(arguments := edits.arguments_with(original, thaw(item.edit)), Error):
        return Misfit(**vars(original.but(edit=edit)), refusal=Refused(arguments))
    return with_identity(reworded(original, arguments).but(edit=edit))


def unless_the_edit_failed(call: RunCall, refusal: Refused) -> Steps[Refused]:
    """A person's slip must not end the request, as the same slip of a model's would."""
    result = refusal.result
    if call.edit is None or (isinstance(result, Error) and (result.retryable or result.code in _NO_FAULT_OF_THE_EDIT)):
        return refusal
    waiting = yield from in_call(call.edit.original, "durable", _take_back, call.edit, words_of(result))
    if waiting is not None:
        call.progress.edit_note = ""
    return waiting or refusal


def _take_back(tx: Tx, original: Identified, edit: Edit, why: str) -> Refused | None:
    item = edits.edited_request(tx, original)
    if item is not None and item.edit == edit.changes != item.previewed_edit:
        return approval.waiting(decisions.take_back_edit(tx, item, why))
    latest = approval.latest_item(tx, original)  # Another process may have taken it back just now.
    is_taken_back = latest is not None and latest.status == "waiting" and latest.edit != edit.changes
    return approval.waiting(latest) if latest and is_taken_back else None
