"""What each event says, for the terminal and the page alike. Nothing here is escaped yet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from toolsdk._data.plain import shorten
from toolsdk._ledger.records import Event
from toolsdk._trace.text import counted, quoted

Tone = Literal["good", "none", "doubt", "bad", "person", "quiet"]

STATES: dict[str, tuple[Tone, str]] = {
    "running": ("quiet", "claimed"),
    "done": ("good", "happened"),
    "failed": ("none", "did not happen"),
    "unknown": ("bad", "outcome unknown"),
    "unconfirmed": ("doubt", "may have happened"),
    "undoing": ("quiet", "being undone"),
    "undone": ("none", "undone"),
    "undo_unknown": ("bad", "undo's outcome unknown"),
}
_FLAGS = ("nested", "resumed", "dry_run", "tie", "stored")
_TOLD = {"call", "effect", "item", "status", "state", "move", "by", "decision", "attempt", "wait", "answer", *_FLAGS}
_DATA = ("args", "value", "guess", "preview")


class Entry(NamedTuple):
    event: Event
    step: int | None
    """Which of the model's calls this is, from 1."""
    tone: Tone
    headline: str
    details: list[tuple[str, str]]


def is_step(event: Event) -> bool:
    """Whether this ends a call of the model's, or of the application's, as opposed to one made inside a tool."""
    return event.kind == "call" and not event.data.get("nested")


def timeline(events: Iterable[Event], limit: int | None) -> Iterator[Entry]:
    """A call's long values are shortened to `limit` characters. What a rule or a person decided on never is."""
    steps = 0
    for event in events:
        steps += is_step(event)
        if event.kind == "call":
            tone, headline, details = _call(event.data)
            details = [(name, shorten(text, limit)) for name, text in details] if limit else details
        else:
            (tone, headline), details = _headline(event.kind, event.data), _details(event.data)
        flags = [flag.replace("_", " ") for flag in _FLAGS if event.data.get(flag)]
        yield Entry(event, steps if is_step(event) else None, tone, ", ".join([headline, *flags]), details)


def outcome(result: dict[str, Any]) -> tuple[Tone, str]:
    match result["kind"]:
        case "found":
            flags = "".join(f", {flag}" for flag in ("partial", "replayed") if result.get(flag))
            return "doubt" if result.get("partial") else "good", f"found{flags}"
        case "empty":
            return ("none", "empty, conclusive") if result["conclusive"] else ("doubt", "empty, inconclusive")
        case "error":
            return "person" if result["code"] == "approval_required" else "bad", f"error: {result['code']}"
        case _:
            return "doubt", f"low confidence ({result['confidence']:g})"


def _call(data: dict[str, Any]) -> tuple[Tone, str, list[tuple[str, str]]]:
    result, recovery = data["result"], data.get("recovery")
    tone, headline = outcome(result)
    if data["attempts"]:
        headline += f" in {data['seconds']:.3f} s" + (f", {data['attempts']} attempts" if data["attempts"] > 1 else "")
    shown = {name: result[name] for name in ("value", "guess", "reason", "message", "note", "cut") if name in result}
    shown |= {name: data[name] for name in ("guard", "loop", "reply_rule") if name in data}
    if recovery:
        shown["tier"] = f"{recovery['tier']}: {recovery.get('advice', '')}"
    return tone, headline, _details({"args": data["args"]} | shown)


def _headline(kind: str, data: dict[str, Any]) -> tuple[Tone, str]:
    match kind:
        case "approval" | "outcome" | "question":
            return _item_headline(kind, data)
        case "effect":
            return _effect_headline(data)
        case "rule":
            return "bad" if data["decision"] == "deny" else "quiet", f"rule: {data['decision'] or 'no match'}"
        case "attempt":
            return "doubt", f"attempt {data['attempt']} failed, retry_call after {data['wait']:.2f} s"
        case "verify":
            return "quiet", f"verify: {data['answer']}"
        case "review":
            return "good" if data["status"] == "PASS" else "doubt", f"review: {data['status']}"
        case "checklist":
            return "quiet", f"checklist, {counted(len(data['open']), 'item')} open"
        case "progress":
            return "person", "progress: the user spoke"
        case _:
            return "bad" if kind in ("stopped", "interrupted") else "quiet", kind + _by(data)


def _item_headline(kind: str, data: dict[str, Any]) -> tuple[Tone, str]:
    status, by = data["status"], _by(data)
    said = f"given{by}, waiting for another" if by and status == "waiting" else status + by
    return "bad" if status == "denied" else "person", f"{kind} {data['item']} {said}"


def _effect_headline(data: dict[str, Any]) -> tuple[Tone, str]:
    (tone, state), by = STATES[data["state"]], _by(data)
    move = {"resend": "sent again", "undo_fail": "stands, its undo failed"}.get(data["move"], state)
    return tone, f"effect {move}" + (by and f", {'approved' if data['move'] == 'claim' else 'settled'}{by}")


def _by(data: dict[str, Any]) -> str:
    """An approval keeps its approver's name through later changes, which are not that person's doing."""
    return f" by {data['by']}" if data.get("by") and data.get("status") not in ("used", "void", "replaced") else ""


def _is_blank(value: Any) -> bool:
    return value is False or value in (None, "", [])


def _details(data: dict[str, Any]) -> list[tuple[str, str]]:
    """Every field that the headline has not told, so that a kind or a field that is new here still shows."""
    return [
        (name, value if isinstance(value, str) and name not in _DATA else quoted(value))
        for name, value in data.items()
        if name not in _TOLD and (name in ("args", "value") or not _is_blank(value))
    ]
