"""A run as one HTML page. It has no script and loads nothing, and its own policy forbids both."""

from __future__ import annotations

import html
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable
from importlib.resources import files
from typing import TextIO

from toolsdk._data.plain import shorten
from toolsdk._data.visible import safe
from toolsdk._ledger.records import Event
from toolsdk._trace.explain import Explainer
from toolsdk._trace.finding import Finding
from toolsdk._trace.text import counted, moment, quoted
from toolsdk._trace.timeline import STATES, Entry, timeline

_OVERVIEW = 200  # Steps and effects above the timeline, which has them all.
# Events. Later sections start folded, so that a browser need not lay out a long run at once.
_SECTION = 1000
_TONES = {"good": "found", "none": "empty", "doubt": "in doubt", "bad": "failed", "person": "asked for approval"}


def write_page(run_id: str, events: Iterable[Event], out: TextIO, limit: int | None) -> None:
    overview = _Overview()
    # The top of the page depends on all events, so the timeline waits in a file rather than in memory.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as rows:
        for index, entry in enumerate(timeline(events, limit)):
            if index and index % _SECTION == 0:
                rows.write(f"</details><details><summary>From event {entry.event.seq:,}</summary>\n")
            overview.read(entry)
            rows.write(_row(entry, overview.began))
        out.write(overview.top(run_id))
        rows.seek(0)
        shutil.copyfileobj(rows, out)
    out.write("</details></section></main></body></html>\n")


class _Overview:
    def __init__(self) -> None:
        self.began = self._ended = 0.0
        self._explainer = Explainer()
        self._tones: Counter[str] = Counter()
        self._steps: list[str] = []
        self._effects: dict[str, tuple[Event, str]] = {}
        """The event that claimed each, and its latest state."""
        self._further_claims = 0

    def read(self, entry: Entry) -> None:
        event = entry.event
        self.began, self._ended = self.began or event.at, event.at
        self._explainer.read(event)
        if entry.step is not None:
            self._tones[entry.tone] += 1
            if entry.step <= _OVERVIEW:
                title = _text(f"{event.tool}: {entry.headline}")
                self._steps.append(f'<a class="{entry.tone}" href="#e{event.seq}" title="{title}">{entry.step}</a>')
        elif event.kind == "effect":
            effect = event.data["effect"]
            if effect in self._effects or len(self._effects) < _OVERVIEW:
                self._effects[effect] = self._effects.get(effect, (event,))[0], event.data["state"]
            else:
                self._further_claims += event.data["move"] == "claim"

    def top(self, run_id: str) -> str:
        findings, steps = self._explainer.finish(), self._tones.total()
        marked = ",".join(f"#e{finding.seq}" for finding in findings)
        style = files("toolsdk._trace").joinpath("page.css").read_text("utf-8")
        style += marked and marked + "{border-left-color:var(--mark);background:var(--marked)}"
        span = f"{moment(self.began)} · {self._ended - self.began:,.1f} s · " if self.began else ""
        legend = "".join(
            f'<span class="tag {tone}">{self._tones[tone]:,} {name}</span>'
            for tone, name in _TONES.items()
            if self._tones[tone]
        )
        effects = "".join(_effect(*each) for each in self._effects.values())
        return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_text(run_id)} · toolsdk trace</title><style>{style}</style></head><body>
<header><h1><small>Run</small> {_text(run_id)}</h1><p>{span}{counted(steps, "step")} {legend}</p>
<nav aria-label="Steps">{"".join(self._steps)}{_more(steps - _OVERVIEW, "more step")}</nav></header>
<main><aside><section id="findings"><h2>Findings</h2>
{"".join(map(_finding, findings)) or '<p class="card">No findings.</p>'}</section>
<section id="effects"><h2>Effects</h2>{effects or '<p class="card">No writes.</p>'}
{_more(self._further_claims, "more write")}</section></aside>
<section id="timeline"><h2>Timeline</h2><details open><summary hidden></summary>
"""


def _row(entry: Entry, began: float) -> str:
    event, step = entry.event, f"<b>{entry.step}</b>" if entry.step else ""
    details = "".join(f"<dt>{_text(name)}<dd>{_text(text)}" for name, text in entry.details)
    return (
        f'<div class="row{" step" if step else ""}" id="e{event.seq}"><span>{step}</span><div>'
        f"<time>#{event.seq} · +{event.at - began:.2f} s</time><code>{_text(event.tool or '')}</code>"
        f'<span class="tag {entry.tone}">{_text(entry.headline)}</span><dl>{details}</dl></div></div>\n'
    )


def _finding(finding: Finding) -> str:
    where = f"step {finding.step}" if finding.step else f"event {finding.seq}"
    times = f" · {finding.count:,} times" if finding.count > 1 else ""
    return (
        f'<article class="card finding"><h3>{finding.place.capitalize()} '
        f'<a href="#e{finding.seq}">{where}{times}</a></h3>{_call(finding.tool, finding.args)}'
        f'<p>{_text(finding.evidence)}</p><p class="remedy">{_text(finding.remedy)}</p></article>'
    )


def _effect(claim: Event, state: str) -> str:
    tone, name = STATES[state]
    by = f'<p class="remedy">Approved by {_text(claim.data["by"])}</p>' if claim.data.get("by") else ""
    return (
        f'<article class="card"><a class="tag {tone}" href="#e{claim.seq}">{name}</a>'
        f"{_call(claim.tool, claim.data.get('args'))}{by}</article>"
    )


def _call(tool: str | None, args: object) -> str:
    shown = "" if args is None else _text(shorten(quoted(args), 300))
    return f'<p class="call"><code>{_text(tool)}</code><bdi>{shown}</bdi></p>' if tool else ""


def _more(number: int, noun: str) -> str:
    return f'<p class="remedy">{counted(number, noun)} in the timeline</p>' if number > 0 else ""


def _text(text: str) -> str:
    return html.escape(safe(text))
