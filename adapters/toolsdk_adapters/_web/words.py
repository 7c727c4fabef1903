"""Names, values, states and reasons, for a reader who is no programmer. The templates escape all of it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

from toolsdk import InboxItem

KINDS = {"approval": "Needs approval", "outcome": "Needs checking", "question": "Question"}
TONES = {"approval": "person", "outcome": "doubt", "question": "none"}
STATES = {
    "running": ("quiet", "Under way"),
    "done": ("good", "Done"),
    "failed": ("none", "Did not happen"),
    "unknown": ("bad", "Not known if it happened"),
    "unconfirmed": ("doubt", "May have happened"),
    "undoing": ("quiet", "Being undone"),
    "undone": ("none", "Undone"),
    "undo_unknown": ("bad", "Not known if it was undone"),
}
SEQUELS = {
    "running": "It is being carried out now.",
    "done": "It has been done.",
    "failed": "It was tried, but did not go through.",
    "unknown": "It was sent, but it is not known whether it happened. The inbox asks about that separately.",
}
_ENDINGS = {
    "waiting": "Waiting",
    "approved": "Approved",
    "used": "Approved",
    "denied": "Denied",
    "resolved": "Checked",
    "answered": "Answered",
    "replaced": "Replaced by a newer request",
    "void": "No longer needed",
    "lapsed": "Nobody answered in time",
    "closed": "No longer needs an answer",
}
_BY_A_PERSON = ("approved", "used", "denied", "resolved", "answered")
# The core words its reasons for a developer and a model. What no pattern matches is shown as it is.
_REWORDINGS = [
    (r"^\S+ is irreversible, so it needs approval\.", "It cannot be undone, so a person must approve it."),
    (r"^\S+ is dry-runnable, so it needs approval\.", "It makes a real change, so a person must approve it."),
    (r"^The rule (['\"])(.*?)\1 asks for approval of this call", r"The rule “\2” asks for approval"),
    (r" ?So only the inbox, or a Decision that names `by`, can approve it: [^.]*\.", ""),
    (r"An earlier \S+ call with other arguments still waits \(\w+\)\.", "A similar, earlier request is still open."),
    (r"An earlier \S+ call (has already succeeded|has an unknown outcome|was refused)", r"An earlier request \1"),
    (r"The same call was denied before\.", "The same request was denied before."),
    (r"The run's other effects have changed", "Other actions in this conversation have changed"),
    (r"^The effect has already happened\.", "It has already been done."),
    (r"^A newer call has the same key and other arguments\.", "The assistant asked again, with other details."),
    (r"^Did (the undo of )?this call happen\? ?", ""),
    (r"^Its approval was revoked\.", "The approval was taken back."),
    (r"^The service was away, so the call can be resumed again\.", "The service was away. It will be tried again."),
    (r"must say yes to the changed call\.", "must approve the changed request."),
    (r"is taken back, and the call waits as it was\.", "is taken back, and the request waits as it was."),
]
_REFUSALS = [
    (r".* has already said yes to item .*", "You have already approved this. It needs someone else's approval too."),
    (r"Its body is still running.*", "It is still under way, and may yet succeed. Look again when it has ended."),
    (
        r"A late request could still land\. Look again in (\d+) .*",
        r"It could still go through. Look again in \1 seconds.",
    ),
    (r"Deny the call instead", "Deny the request instead"),
]
_UNITS = [("day", 86400), ("hour", 3600), ("minute", 60)]


class Fact(NamedTuple):
    label: str
    text: str
    is_blank: bool = False
    """The text describes a value that has nothing to show."""


def label(name: object) -> str:
    """`order_id` and `orderId` become "Order ID". A key that is data, such as an address, is left as it is."""
    text = str(name)
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+|[A-Z][a-z0-9]+)*", text):
        return text
    parts = re.sub(r"(?=[A-Z])", "_", text).lower().split("_")
    spaced = " ".join(part.upper() if part in ("id", "url", "iban", "sku") else part for part in parts)
    return spaced[0].upper() + spaced[1:]


def path_label(path: Sequence[object]) -> str:
    return " \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} ".join(map(label, path))


def facts(value: Any, path: tuple[object, ...] = ()) -> Iterator[Fact]:
    """Each innermost value, under the names that lead to it."""
    if isinstance(value, Mapping) and value:
        for name, inner in value.items():
            yield from facts(inner, (*path, name))
    elif isinstance(value, list | tuple | Set) and value:
        for number, inner in enumerate(sorted(value, key=str) if isinstance(value, Set) else value, 1):
            yield from facts(inner, (*path, number) if len(value) > 1 else path)
    elif value is None or value in ("", [], (), {}, set()):
        yield Fact(path_label(path), "none" if value is None else "empty", True)
    else:
        yield Fact(path_label(path), text_of(value))


def text_of(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def lines(text: str) -> list[str]:
    return re.split(r"\r?\n", text)


def short(text: str, limit: int) -> str:
    line = re.sub(r"\s*\n\s*", " ", text[: limit * 2])
    return line if len(line) <= limit and len(text) <= limit * 2 else f"{line[:limit].rstrip()}…"


def title(item: InboxItem) -> str:
    return short(question(item.reason)[0], 120) if item.kind == "question" else label(item.tool or "")


def question(text: str) -> tuple[str, Any]:
    """What is asked, and for a tie what there is to choose from. A list that was cut short stays text."""
    if not (tie := re.fullmatch(r"(Which one is meant\?) \S+ found: (.*)", text)):
        return text, None
    try:
        return tie[1], json.loads(tie[2], parse_float=str)
    except (ValueError, RecursionError):
        return tie[1], tie[2]


def is_about_undo(item: InboxItem) -> bool:
    return item.kind == "outcome" and item.reason.startswith("Did the undo")


def reason(text: str) -> str:
    for pattern, plain in _REWORDINGS:
        text = re.sub(pattern, plain, text)
    return text


def refusal(error: Exception) -> str:
    text = str(error)
    for pattern, plain in _REFUSALS:
        text = re.sub(pattern, plain, text)
    return text


def ending(status: str, names: Sequence[str | None]) -> str:
    """An item keeps its approver's name through later changes, which are not that person's doing."""
    by = listed([name for name in names if name]) if status in _BY_A_PERSON else ""
    return _ENDINGS.get(status, status) + (f" by {by}" if by else "")


def standing(item: InboxItem) -> str:
    is_approved = item.status in ("approved", "used") and item.approved_by
    return ending(item.status, item.approved_by if is_approved else [item.by])


def too_late(item: InboxItem, name: str, action: str | None) -> str:
    if action == "revoke" and item.status == "used":
        return "Too late to take it back: the approval has already been used."
    is_own_edit = action == "approve" and item.status == "replaced" and item.edited_by == name
    if is_own_edit or (item.status in _BY_A_PERSON and item.by == name):
        return "You had already answered this, so nothing was changed or done twice. Here is how it stands."
    return "Your answer was not used, because this had changed since you opened it. Here is how it stands."


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else "".join(names)


def span(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            number = round(seconds / size)
            return f"{number} {unit}{'s' * (number != 1)}"
    return "less than a minute"


def ago(seconds: float) -> str:
    return "just now" if seconds < 60 else f"{span(seconds)} ago"
