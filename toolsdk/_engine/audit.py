"""Writes as users are shown them: in a run, in a rollback's report and in the audit."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, final

from toolsdk._data.frozen import thaw
from toolsdk._data.plain import plain
from toolsdk._data.secrets import mask, named_secrets
from toolsdk._engine.undoing import WHY_NOT
from toolsdk._ledger.records import EffectRecord
from toolsdk._ledger.states import State


@final
@dataclass(frozen=True)
class EffectInfo:
    """A write. `key` is its `Call.key`, and `reason` says why it is not undone or not certain. Secrets are masked."""

    tool: str
    args: dict[str, Any]
    key: str
    reason: str = ""
    run_id: str = ""
    tenant: str | None = None
    time: float = 0.0
    """When it was started."""
    state: State = "done"
    approved_by: list[str] = field(default_factory=list)
    rule: str | None = None
    """The name of the rule that allowed it, or asked for its approval."""
    value: Any = None
    """What it gave, as JSON data, while that is kept."""
    id: str = ""
    """For `after=`."""


def info(effect: EffectRecord, reason: str | None = None) -> EffectInfo:
    args, result = thaw(effect.arguments["validated"]), effect.result or {}
    known = named_secrets(args)
    return EffectInfo(
        tool=effect.tool,
        args=mask(args, known),
        key=effect.id,
        id=effect.id,
        reason=WHY_NOT.get(effect.state, "") if reason is None else reason,
        run_id=effect.run_id,
        tenant=effect.tenant,
        time=effect.claimed_at,
        state=effect.state,
        approved_by=effect.approved_by,
        rule=effect.rule,
        value=mask(plain(thaw(result.get("value"))), known),
    )
