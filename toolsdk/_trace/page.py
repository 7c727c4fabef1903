"""A run as one HTML page, and the templates that the web inbox shares with it.

The page has no script and loads nothing, and its own policy forbids both.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, TextIO

from toolsdk._data.plain import shorten
from toolsdk._data.visible import safe
from toolsdk._ledger.records import Event
from toolsdk._trace.explain import Explainer
from toolsdk._trace.text import counted, quoted
from toolsdk._trace.timeline import STATES, Entry, timeline

if TYPE_CHECKING:
    from jinja2 import Environment

_OVERVIEW = 200  # Steps and effects above the timeline, which has them all.
# Events. Later sections start folded, so that a browser need not lay out a long run at once.
_SECTION = 1000
_TONES = {"good": "found", "none": "empty", "doubt": "in doubt", "bad": "failed", "person": "asked for approval"}


def templates(*folders: str | os.PathLike[str]) -> Environment:
    """A Jinja environment for the templates in `folders`, and for `timeline.html` and `timeline.css`.

    Whatever a template prints is escaped, and its invisible and direction-changing characters are spelled out, as by
    the filter `visible`. The macro `rows` of `timeline.html` takes what `timeline(events, limit)` gives.
    """
    from jinja2 import Environment, FileSystemLoader, PackageLoader, StrictUndefined
    from jinja2.loaders import ChoiceLoader

    environment = Environment(
        loader=ChoiceLoader([FileSystemLoader(folders), PackageLoader("toolsdk._trace")]),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(visible=safe, counted=counted, utc=_utc, brief=_brief)
    environment.globals.update(timeline=timeline)
    return environment


def write_page(run_id: str, events: Iterable[Event], out: TextIO, limit: int | None) -> None:
    out.writelines(page_parts(run_id, events, limit))


def page_parts(run_id: str, events: Iterable[Event], limit: int | None) -> Iterator[str]:
    """All events are read before the first part is given."""
    import tempfile

    from markupsafe import Markup

    environment, summary = templates(), _Summary()
    macros: Any = environment.get_template("timeline.html").module
    entries = map(summary.read, timeline(events, limit))
    # The top of the page depends on all events, so the timeline waits in a file rather than in memory.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        lengths = {}
        while section := list(islice(entries, _SECTION)):
            lengths[section[0].event.seq] = waiting.write(macros.rows(section, summary.began))
        waiting.seek(0)
        yield from environment.get_template("page.html").generate(
            run_id=run_id,
            summary=summary,
            findings=summary.explainer.finish(),
            sections=((first, Markup(waiting.read(length))) for first, length in lengths.items()),
            tones=_TONES,
            states=STATES,
        )


class _Summary:
    """What the top of the page says."""

    def __init__(self) -> None:
        self.began = self.ended = 0.0
        self.explainer = Explainer()
        self.tones: Counter[str] = Counter()
        self.steps: list[Entry] = []
        self.effects: dict[str, tuple[Event, str]] = {}
        """The event that claimed each, and its latest state."""
        self.further_claims = 0

    def read(self, entry: Entry) -> Entry:
        event = entry.event
        self.began, self.ended = self.began or event.at, event.at
        self.explainer.read(event)
        if entry.step is not None:
            self.tones[entry.tone] += 1
            if entry.step <= _OVERVIEW:
                self.steps.append(entry)
        elif event.kind == "effect":
            effect = event.data["effect"]
            if effect in self.effects or len(self.effects) < _OVERVIEW:
                self.effects[effect] = self.effects.get(effect, (event,))[0], event.data["state"]
            else:
                self.further_claims += event.data["move"] == "claim"
        return entry


def _visible(value: Any) -> Any:
    """Markup is a template's own output, and has been through this already."""
    if type(value) is str:
        return safe(value)
    return value if type(value) is int or hasattr(value, "__html__") else safe(str(value))


def _utc(at: float, form: str) -> str:
    return datetime.fromtimestamp(at, UTC).strftime(form)


def _brief(args: Any) -> str:
    return "" if args is None else shorten(quoted(args), 300)
