"""The lives of an effect and of an inbox item. Every change of state goes through these tables.

The rule behind the first: an effect that started and did not report back is unknown, never failed. Only a
success, a `verify` hook or a person leads out of `unknown`; sending it again leads back there unless it
succeeds.
"""

from __future__ import annotations

from typing import Literal

State = Literal["new", "running", "done", "failed", "unknown", "unconfirmed", "undoing", "undone", "undo_unknown"]
Move = Literal[
    "claim",
    "resend",
    "succeed",
    "fail",
    "doubt",
    "hand_back",
    "refute",
    "undo",
    "undo_succeed",
    "undo_fail",
    "undo_doubt",
]

TRANSITIONS: dict[tuple[State, Move], State] = {
    ("new", "claim"): "running",
    ("failed", "claim"): "running",
    ("running", "succeed"): "done",
    ("running", "fail"): "failed",
    ("running", "doubt"): "unknown",
    ("running", "hand_back"): "unconfirmed",  # A repeatable tool's failure is the caller's to judge.
    ("unknown", "resend"): "running",
    ("unknown", "succeed"): "done",
    ("unknown", "refute"): "failed",
    ("unconfirmed", "succeed"): "done",
    ("failed", "succeed"): "done",  # A body that was given up for dead finished after all.
    ("done", "undo"): "undoing",
    ("undoing", "undo_succeed"): "undone",
    ("undoing", "undo_fail"): "done",
    ("undoing", "undo_doubt"): "undo_unknown",
    ("undo_unknown", "undo_succeed"): "undone",
    ("undo_unknown", "refute"): "done",
}

CLAIMED: tuple[State, ...] = ("running", "undoing")
DOUBTFUL: tuple[State, ...] = ("unknown", "undo_unknown")
STANDING: tuple[State, ...] = (*CLAIMED, *DOUBTFUL, "done", "unconfirmed")
"""The effect is, or may be, in the world: it holds its key and its cost."""

ItemKind = Literal["approval", "outcome", "question"]
ItemStatus = Literal[
    "waiting", "approved", "denied", "used", "replaced", "void", "lapsed", "resolved", "answered", "closed"
]

ITEM_MOVES: dict[tuple[ItemKind, ItemStatus], tuple[ItemStatus, ...]] = {
    ("approval", "waiting"): ("approved", "denied", "replaced", "void", "lapsed"),
    ("approval", "approved"): ("used", "denied", "replaced", "void"),
    ("approval", "used"): ("approved",),  # A resumed call met an outage, and gives its approval back.
    ("outcome", "waiting"): ("resolved", "closed"),
    ("question", "waiting"): ("answered", "closed"),
}
OPEN_APPROVAL: tuple[ItemStatus, ...] = ("waiting", "approved")
