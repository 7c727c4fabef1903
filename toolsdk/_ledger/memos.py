"""The names of memos. A memo is what a run remembers, and is found by index however long the run is.

A name never changes, since released ledgers hold it.
"""

from __future__ import annotations

import json
from typing import Any

from toolsdk._data.digest import digest, hashed

FACTS = "facts"
CHECKLIST = "checklist"
NOT_SENT = "not sent "
KEPT_BY_PRUNE = ("delivery %", "edited %", "keyed %", "message %")
"""By these, a call that is delivered again finds its effect."""


def last_result(tool: str) -> str:
    """The name of the tool's latest result among the outputs."""
    return f"last {tool}"


def not_sent(call: str) -> str:
    """A write that was refused, or was given another run's result."""
    return f"{NOT_SENT}{call}"


def delivery(call_id: str) -> str:
    """The effect that a model's call id last stood for, and the turn."""
    return f"delivery {hashed(call_id)}"


def keyed_effect(slot: str) -> str:
    """A keyed effect under the slot of its arguments, in case its key is changed."""
    return f"keyed {slot}"


def edited_effects(slot: str) -> str:
    """The effects that approvers made of the calls in a slot, by changing their arguments."""
    return f"edited {slot}"


def indexed_until(table: str, slot: str) -> str:
    """The position up to which the records of a crowded slot have been `indexed`."""
    return f"indexed {table} {slot}"


def indexed(table: str, slot: str, digests: tuple[str, ...]) -> str:
    """The ids of the records in a crowded slot that have these arguments."""
    return f"indexed {table} {hashed([slot, digests])}"


def message(message_id: str) -> str:
    """A user's message has been counted as a turn."""
    return f"message {hashed(message_id)}"


def adapter_note(name: str) -> str:
    return f"kept {hashed(name)}"


def open_approvals(tool: str) -> str:
    return f"asked {tool}"


def put_to_hook(item_id: str) -> str:
    """`Policy.ask` has been shown this item."""
    return f"put {item_id}"


def window(parent: str = "") -> str:
    """The latest calls of the run's agent, or of the sub-agent in the call that has this key."""
    return f"window {parent}"


def reviews(gate: str) -> str:
    return f"gate {gate}"


def verdict(gate: str, artifact: Any) -> str:
    return f"verdict {gate} {digest(artifact)}"


def successes(tool: str, arguments: dict[str, Any]) -> str:
    """The effects of the tool's successes with these arguments. A read has None."""
    return f"succeeded {tool} {digest(arguments)}"


def values_given(tool: str, key: str | None) -> str:
    """How the name of each `value_given` by this tool under this key begins."""
    return f"gave {tool} {json.dumps(key)} "


def value_given(tool: str, key: str | None, text: str) -> str:
    """It sorts beside the values that differ only in case, spacing or their end, and gives none of them away."""
    folded = text.strip().casefold()
    order = "".join(hashed(folded[:length])[:2] for length in (3, 6, 10, 16))
    return f"{values_given(tool, key)}{order}{hashed(folded)[:6]} {hashed(text)}"


def forms_given(tool: str, key: str | None, usual: str) -> str:
    """The other Unicode forms in which the tool gave a value."""
    return f"forms that {values_given(tool, key)}{hashed(usual)}"


def goal(text: str) -> str:
    """A planner's position."""
    return f"goal {hashed(text)}"


def goal_attempt(text: str, number: int) -> str:
    return f"{goal(text)} {number}"
