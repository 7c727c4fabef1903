"""The entries of the timeline, reworded for a reader who is no programmer. The download keeps every detail."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from toolsdk import Event
from toolsdk_adapters._web import words

Details = list[tuple[str, str]]

_MOST_FACTS = 8
_LONGEST_TEXT = 300
_ERRORS = {"denied": "Not allowed", "stopped": "Stopped"}
_ASKED = {"approval": "Asked for approval", "outcome": "Not known if it happened", "question": "Asked a question"}
_OTHERS = {
    "progress": "The user sent a message",
    "stopped": "The conversation was stopped",
    "rollback": "Undoing was asked for",
    "interrupted": "Interrupted",
}


def in_plain_words(entries: Iterable[Any]) -> Iterator[Any]:
    """Bookkeeping, such as each rule that was checked, is left out. So are step numbers, which a page cannot know."""
    for entry in entries:
        if said := _said(entry.event):
            event = replace(entry.event, tool=entry.event.tool and words.label(entry.event.tool))
            yield entry._replace(event=event, step=None, headline=said[0], details=said[1])


def _said(event: Event) -> tuple[str, Details] | None:
    data = event.data
    match event.kind:
        case "call" if data["result"].get("code") not in ("approval_required", "outcome_unknown"):  # Its item tells.
            return _call(data)
        case "approval" | "outcome" | "question" if data["status"] not in ("used", "undecided"):
            return _item(event.kind, data)
        case "effect" if data["move"] not in ("claim", "succeed", "fail", "doubt"):  # The call tells of those.
            return words.STATES[data["state"]][1], []
        case kind if kind in _OTHERS:
            return _OTHERS[kind], _note("Why", data.get("why"))
    return None


def _call(data: dict[str, Any]) -> tuple[str, Details]:
    result, given = data["result"], _facts(data["args"]) if data["args"] else []
    match result["kind"]:
        case "found":
            headline = "Looked up" if data["effect"] == "read_only" else "Done"
            headline = "Already done, not repeated" if result.get("replayed") else headline
            headline = "Tried out, nothing changed" if data.get("dry_run") else headline
            return headline + ", in part" * bool(result.get("partial")), given + _facts(result.get("value"), "result")
        case "empty":
            return "Found nothing" if result["conclusive"] else "Found nothing, but may have missed it", given
        case "error":
            return _ERRORS.get(result["code"], "Did not work"), given + _note("Why", result.get("message"))
        case _:
            return "Not sure", given + _facts(result.get("guess"), "best_guess")


def _item(kind: str, data: dict[str, Any]) -> tuple[str, Details]:
    if data["status"] != "waiting":
        edited = _facts({name: data["args"].get(name) for name in data.get("edited", ())} or None, "changed")
        return words.ending(data["status"], [data.get("by")]), edited + _note("Note", data.get("text"))
    if data.get("by"):
        return f"Approved by {data['by']}, and needs another approval", []
    reason = data.get("reason") or ""
    why = _facts(words.question(reason)[0], "question") if kind == "question" else _note("Why", reason)
    return _ASKED[kind], _facts(data.get("args") or None) + why


def _facts(value: Any, *path: str) -> Details:
    found = [] if value is None else list(islice(words.facts(value, path), _MOST_FACTS + 1))
    details = [(words.short(fact.label, 80), words.short(fact.text, _LONGEST_TEXT)) for fact in found[:_MOST_FACTS]]
    return details + [("…", "and more")] * (len(found) > _MOST_FACTS)


def _note(label: str, text: str | None) -> Details:
    return [(label, words.short(words.reason(text), _LONGEST_TEXT))] if text else []
