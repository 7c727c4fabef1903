"""Records as the ledger stores them: JSON objects with these names.

A stored name never changes, since released ledgers hold it. To rename a field, map its stored name to it in
`_FIELD_OF`. A new field is added to its list here, and needs a default.
"""

from __future__ import annotations

import json
import sys
from typing import Any, TypeVar

from toolsdk._errors import LedgerError
from toolsdk._ledger.records import EffectRecord, ItemRecord, RunRecord

R = TypeVar("R", RunRecord, EffectRecord, ItemRecord)

_NAMES = {
    RunRecord: """
        id nonce created events turn spoken writes undeclared moves spent shapes failures questions
        answers calls stopped tenant news edited budgets""",
    EffectRecord: """
        id run_id tool slot keyed fingerprint arguments settle first_claimed cost preview state
        position claim process bodies holders crashed lease_until exited_at changed_at mark result
        cause hint unproven declines heard heard_at awaited shared may_resend called_off caller
        needs_secrets pruned item_id tenant claimed_at place approved_by rule asked_as edit_note injected
        is_owed uses""",
    ItemRecord: """
        run_id kind reason tool args preview id slot status position created by answer heard_in_turn
        effect_id fingerprint arguments call_id preview_digest drifted ttl expires lapses repeats
        after_denial tenant place approvals approved_by why key_paths injected edit previewed_edit
        edited_by replaced_by result notices notice_due is_watched limits options""",
}
_FIELD_OF = {
    "caller": "credentials",
    "spoken": "human_inputs",
    "heard": "reported",
    "heard_at": "reported_at",
    "heard_in_turn": "reported_in_turn",
}
# Python matches interned keywords to a constructor's parameters much faster.
_FIELDS = {
    kind: {name: sys.intern(_FIELD_OF.get(name, name)) for name in names.split()} for kind, names in _NAMES.items()
}

# The standard library's JSON is slower than pydantic's, but takes any depth and any text, as stored records may need.
# It escapes all that is not ASCII, so a database of any encoding takes the text.
dump = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def load(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, TypeError) as error:
        raise LedgerError(f"The ledger is corrupt: one of its records is not JSON ({error}).") from error


def dump_record(record: R) -> str:
    values = vars(record)
    return dump({name: values[field] for name, field in _FIELDS[type(record)].items()})


def load_record(kind: type[R], text: str) -> R:
    fields = _FIELDS[kind]
    try:
        return kind(**{fields[name]: value for name, value in load(text).items()})
    except (KeyError, TypeError, AttributeError) as error:
        raise LedgerError(f"The ledger is corrupt: one of its records has the wrong fields ({error}).") from error
