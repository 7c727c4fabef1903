"""Write to a terminal, and ask the person at it."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import TextIO

from toolsdk._data.plain import plain
from toolsdk._data.visible import safe
from toolsdk._declare.policy import Decision
from toolsdk._errors import UsageError
from toolsdk._ledger.records import Event, InboxItem
from toolsdk._trace.text import moment, quoted

_GUTTER = " " * 10 + "| "
_PROGRESS_EVERY = 10_000


def show(line: str, stream: TextIO | None = None, colour: int | None = None) -> None:
    """Write one line as plain text. Nothing that a person reads in a terminal goes any other way."""
    stream, line = stream or sys.stdout, safe(line)
    if stream.isatty():
        line = _folded(line, _width(stream))
        if colour is not None and not os.environ.get("NO_COLOR"):
            line = f"\x1b[{colour}m{line}\x1b[0m"
    stream.write(line + "\n")


def with_progress(events: Iterable[Event], total: int) -> Iterator[Event]:
    count, on_terminal = 0, sys.stderr.isatty()
    for count, event in enumerate(events, 1):
        if count % _PROGRESS_EVERY == 0:
            end = "\r" if on_terminal else "\n"
            print(f"Read {count:,} of {max(count, total):,} events", end=end, file=sys.stderr, flush=True)
        yield event
    if on_terminal and count >= _PROGRESS_EVERY:
        print("\x1b[K", end="", file=sys.stderr, flush=True)


def _width(stream: TextIO) -> int:
    try:
        return os.get_terminal_size(stream.fileno()).columns or 80
    except (OSError, ValueError):  # Some consoles are no real terminal.
        return 80


def _folded(line: str, width: int) -> str:
    """If the terminal wrapped a long line itself, padding in it could start what looks like a new field."""
    from rich.cells import chop_cells

    if not line:
        return line
    first = chop_cells(line, max(width - 1, 20))[0]
    return f"\n{_GUTTER}".join([first, *filter(None, chop_cells(line[len(first) :], max(width - len(_GUTTER) - 1, 8)))])


def show_item(item: InboxItem, stream: TextIO | None = None) -> None:
    """All that a person needs in order to answer, with nothing left out."""
    show(f"{item.kind} {item.id}, {item.status} (run {item.run_id}, {moment(item.created)})", stream, colour=1)
    if item.tenant is not None:
        show(f"  tenant:   {item.tenant}", stream)
    if item.tool is not None:
        show(f"  tool:     {item.tool}", stream)
        show(f"  args:     {quoted(plain(item.args))}", stream)
    if item.preview is not None:
        show(f"  preview:  {quoted(plain(item.preview))}", stream)
    show(f"  reason:   {item.reason}", stream)
    if item.repeat:
        show("  repeat:   YES. This may do again what an earlier call did.", stream, colour=31)
    elif item.kind == "approval":
        show("  repeat:   no", stream)
    if item.edited_by is not None:
        show(f"  edited:   by {item.edited_by}", stream)
    if item.approvals > 1:
        show(f"  needs:    {item.approvals} people; yes so far from {', '.join(item.approved_by) or 'nobody'}", stream)
    if item.by is not None:
        show(f"  answered: by {item.by}", stream)


def login_name() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (OSError, KeyError, ImportError):
        raise UsageError("This user has no login name. Set $USER, or give the command --by NAME.") from None


class _Question:
    """Shared by the identical calls that wait on one item together, so that the person is asked once."""

    decision: Decision | None = None


_terminal = threading.Lock()
_questions: weakref.WeakValueDictionary[str, _Question] = weakref.WeakValueDictionary()


def approve_at_terminal(item: InboxItem) -> Decision | None:
    """An approval hook that asks on stderr and reads stdin: `Policy(approve=approve_at_terminal)`.

    It asks about one call at a time. "y" or "yes" approves under the login name, which is enough for a repeat. "n" or
    "no" denies, and may be followed by a reason. "l", "later", an empty line or the end of input leaves the item in the
    inbox, and the call gives `approval_required`. After anything else it asks again.

    Do not use it where stdin carries a protocol, as in an MCP server over stdio.
    """
    question = _questions.setdefault(item.id, _Question())
    with _terminal:
        if question.decision is None:
            question.decision = _ask(item, login_name())
        return question.decision


def _ask(item: InboxItem, by: str) -> Decision | None:
    show_item(item, sys.stderr)
    while True:
        print("Approve? y(es), n(o) [reason], or l(ater): ", end="", file=sys.stderr, flush=True)
        try:
            word, _, rest = input().strip().partition(" ")
        except (EOFError, OSError, ValueError, RuntimeError):  # At its end, unreadable, closed or absent.
            print("later", file=sys.stderr)
            return None
        word = word.lower().rstrip(",.:")
        if word in ("y", "yes") and not rest:  # "yes, if it is under 100" is not a yes.
            return Decision(True, by)
        if word in ("n", "no"):
            return Decision(False, by, rest.strip() or None)
        if word in ("", "l", "later"):
            return None
