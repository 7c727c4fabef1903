"""The commands. All but `check` and `proxy` work on a ledger alone, with none of the application's code."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer import Argument, Option

from toolsdk._box.inbox import Inbox
from toolsdk._checks import require
from toolsdk._cli.proxy import proxy
from toolsdk._cli.terminal import login_name, show, show_item, with_progress
from toolsdk._data.plain import plain, shorten
from toolsdk._errors import UsageError, near_match
from toolsdk._ledger import listing
from toolsdk._ledger import prune as pruning
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import Event
from toolsdk._trace import explain as explaining
from toolsdk._trace.page import write_page
from toolsdk._trace.text import counted, moment, quoted
from toolsdk._trace.timeline import Entry, timeline

app = typer.Typer(
    help="See what an agent's tools did, and answer what waits for a person.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Where = Annotated[
    str | None,
    Option("--ledger", help="A SQLite path or a postgresql:// URL. Default: $TOOLSDK_LEDGER, else the project's."),
]
AsJson = Annotated[bool, Option("--json", help="Print a JSON array.")]
By = Annotated[str | None, Option("--by", help="Who answers, for the trace. Default: the login name.")]
RunId = Annotated[str, Argument(metavar="RUN", help="The run's id, from `toolsdk runs`.")]
ItemId = Annotated[str, Argument(metavar="ID", help="The item's id, from `toolsdk inbox`.")]

_COLOURS = {"good": 32, "none": 34, "doubt": 33, "bad": 31, "person": 35}
_HOW = {"approval": "approve {0}, or deny {0}", "outcome": "resolve {0} --happened, or --not-happened"}
_UNITS = {"seconds": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600, "days": 86400, "weeks": 604800}


@app.command()
def runs(
    limit: Annotated[int | None, Option("--limit", "-n", min=1, help="Only this many.")] = None,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """List the runs, the most recently active first."""
    with _opened(where) as ledger:
        ids = listing.run_ids(ledger, limit)
        if as_json:
            _print_json(run._asdict() for run in listing.summaries(ledger, ids))
            return
        row = f"{{:<{min(max(map(len, ['RUN', *ids])), 40)}}}  {{:<23}}  {{:>7}}  {{:>7}}  {{:>7}}{{}}".format
        show(row("RUN", "LAST ACTIVE", "CALLS", "EVENTS", "WAITING", "") if ids else "There are no runs.", colour=1)
        for run in listing.summaries(ledger, ids):
            show(row(run.id, moment(run.updated), run.calls, run.events, run.waiting, "  stopped" * bool(run.stopped)))


@app.command()
def trace(
    run_id: RunId,
    page: Annotated[Path | None, Option("--html", metavar="FILE", help="Write one self-contained page.")] = None,
    full: Annotated[bool, Option("--full", help="Do not shorten long arguments and results.")] = False,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's calls, attempts, results, tiers and decisions, in order."""
    if page is not None and as_json:
        raise UsageError("Give either --html or --json.")
    with _opened(where) as ledger:
        # Lines that scroll by on a terminal are their own sign of progress.
        events = _events(ledger, run_id, quietly=page is None and sys.stdout.isatty())
        if as_json:
            _print_json(map(vars, events))
        elif page is None:
            _show_timeline(timeline(events, None if full else 300))
        elif page.exists() and os.path.exists(ledger.database.name) and page.samefile(ledger.database.name):
            raise UsageError(f"{page} is the ledger itself. Give --html another file.")
        else:
            with page.open("w", encoding="utf-8") as out:
                write_page(run_id, events, out, None if full else 1000)
            show(f"Wrote {page}")


@app.command()
def explain(run_id: RunId, where: Where = None, as_json: AsJson = False) -> None:
    """Say where a run went wrong, earliest first, with the evidence and a remedy."""
    with _opened(where) as ledger:
        findings = explaining.explain(_events(ledger, run_id))
    if as_json:
        _print_json(map(vars, findings))
        return
    for number, finding in enumerate(findings, 1):
        at = f"step {finding.step} (event {finding.seq})" if finding.step else f"event {finding.seq}"
        times = f", {finding.count:,} times in all" if finding.count > 1 else ""
        show(f"{number}. {finding.place.capitalize()}, at {at}{times}", colour=1)
        if finding.tool is not None:
            show(f"   call:     {finding.tool} {'' if finding.args is None else shorten(quoted(finding.args), 1000)}")
        show(f"   evidence: {finding.evidence}")
        show(f"   remedy:   {finding.remedy}")
    if not findings:
        show("No findings.")


@app.command()
def inbox(
    item_id: Annotated[str | None, Argument(metavar="[ID]", help="Show this item, even if it is answered.")] = None,
    run: Annotated[str | None, Option(help="Only this run's items.")] = None,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """List what waits for a person, oldest first."""
    with _opened(where) as ledger:
        items = Inbox(ledger).pending() if item_id is None else [Inbox(ledger).get(item_id)]
    items = [item for item in items if run in (None, item.run_id)]
    if as_json:
        _print_json(plain(vars(item)) for item in items)
        return
    for item in items:
        show_item(item)
        if item.status == "waiting":
            show("  next:     toolsdk " + _HOW.get(item.kind, "answer {0} TEXT").format(item.id))
        show("")
    if not items:
        show("Nothing waits for a person.")


@app.command()
def approve(item_id: ItemId, by: By = None, where: Where = None) -> None:
    """Let a call run once: when it is made again, or on run.resume()."""
    with _opened(where) as ledger:
        Inbox(ledger).approve(item_id, by=_who(by))
        show_item(Inbox(ledger).get(item_id))
    show(f"Approved by {_who(by)}. It runs when the call is made again, or on run.resume().")


@app.command()
def deny(
    item_id: ItemId,
    reason: Annotated[str | None, Option(help="The model is told this.")] = None,
    by: By = None,
    where: Where = None,
) -> None:
    """Refuse a call."""
    with _opened(where) as ledger:
        Inbox(ledger).deny(item_id, by=_who(by), reason=reason)
    show(f"{item_id} is denied by {_who(by)}.")


@app.command()
def resolve(
    item_id: ItemId,
    happened: Annotated[bool, Option("--happened", help="It took effect.")] = False,
    not_happened: Annotated[bool, Option("--not-happened", help="It did not, and may be sent again.")] = False,
    value: Annotated[str | None, Option(metavar="JSON", help="The result that the tool would have given.")] = None,
    by: By = None,
    where: Where = None,
) -> None:
    """Say whether a write with an unknown outcome happened."""
    if happened == not_happened:
        raise UsageError("Say which it was: give either --happened or --not-happened.")
    try:
        result = None if value is None else json.loads(value)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""--value takes JSON, such as '{{"id": 7}}' or '"some text"': {error}.""") from None
    with _opened(where) as ledger:
        Inbox(ledger).resolve(item_id, happened=happened, value=result, by=_who(by))
    show(f"{item_id} is resolved by {_who(by)}: it {'happened' if happened else 'did not happen'}.")


@app.command()
def answer(
    item_id: ItemId,
    text: Annotated[list[str], Argument(metavar="TEXT", help="The model reads this with its next result.")],
    by: By = None,
    where: Where = None,
) -> None:
    """Answer a question."""
    with _opened(where) as ledger:
        Inbox(ledger).answer(item_id, " ".join(text), by=_who(by))
    show(f"{item_id} is answered by {_who(by)}.")


@app.command()
def prune(
    age: Annotated[str, Option("--older-than", metavar="AGE", help="As in 90m, 12h, 30d or 2w.")],
    dry_run: Annotated[bool, Option("--dry-run", help="List the idle runs, and remove nothing.")] = False,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Forget the runs that have been idle for AGE. What waits stays, and what stops a write from running again."""
    seconds = _seconds(age)
    with _opened(where) as ledger:
        run_ids = pruning.prune(ledger, seconds, dry_run=dry_run)
    if as_json:
        _print_json(run_ids)
        return
    for run_id in run_ids:
        show(run_id)
    show(f"{'Would prune' if dry_run else 'Pruned'} {counted(len(run_ids), 'run')}.")


@app.command()
def check(
    target: Annotated[str, Argument(metavar="MODULE:BOX", help="As in my_agent.tools:box, or tools.py:box.")],
    ignore: Annotated[list[str] | None, Option(metavar="TOPIC", help="Leave out a topic, or TOOL:TOPIC.")] = None,
    where: Annotated[str | None, Option("--ledger", hidden=True)] = None,
    as_json: AsJson = False,
) -> None:
    """Review a toolbox's declarations. The exit code is 1 if there is a problem."""
    from toolsdk._cli import check as checking

    ignored, topics = set(ignore or ()), get_args(checking.Topic)
    for each in ignored:
        require(each.rpartition(":")[2] in topics, f"--ignore takes one of {', '.join(topics)}, not {each!r}.")
    with redirect_stdout(sys.stderr):  # What the module prints must not spoil the JSON.
        found = list(checking.review(checking.load(target)))
    problems = [each for each in found if ignored.isdisjoint([each.topic, f"{each.tool}:{each.topic}"])]
    if as_json:
        _print_json(problem._asdict() for problem in problems)
    else:
        for problem in problems:
            show(f"{problem.tool}: {problem.topic}: {problem.message}")
        show(f"{counted(len(problems), 'problem')}." if problems else "No problems.")
    raise typer.Exit(1 if problems else 0)


# What follows the server's command is that command's own, also where the `--` is left out.
app.command(context_settings={"allow_interspersed_args": False})(proxy)


def _opened(where: str | None) -> closing[Ledger]:
    return closing(Ledger(where, create=False))


def _events(ledger: Ledger, run_id: str, *, quietly: bool = False) -> Iterator[Event]:
    """It raises at once if there is no such run, before anything is written."""
    run = next(listing.summaries(ledger, [run_id]), None) if run_id.isprintable() else None
    if run is None:
        hint = near_match(run_id, listing.run_ids(ledger, 1000)) or " `toolsdk runs` lists them."
        raise UsageError(f"The ledger at {ledger.database.name} has no run {run_id!r}.{hint}")
    return ledger.events(run_id) if quietly else with_progress(ledger.events(run_id), run.events)


def _show_timeline(entries: Iterable[Entry]) -> None:
    day = None
    for event, step, tone, headline, details in entries:
        date, time, _ = moment(event.at).split()
        if date != day:
            show(f"Run {event.run_id}, {(day := date)}, times in UTC", colour=1)
        what = f"{f'step {step}: ' if step else ''}{f'{event.tool}: ' if event.tool else ''}{headline}"
        show(f"{event.seq:>5} {time}  {what}", colour=_COLOURS.get(tone))
        for name, text in details:
            show(f"{'':<18}{name + ':':<9} {text}")


def _who(by: str | None) -> str:
    return login_name() if by is None else by


def _seconds(age: str) -> float:
    """A bare number is days: of all readings, that one forgets least by mistake."""
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", age.strip()):
        for unit, seconds in _UNITS.items():
            if unit.startswith(match[2] or "days"):
                return float(match[1]) * seconds
    raise UsageError(f"An age is a number and a unit (s, m, h, d or w), as in 30d, not {age!r}.")


def _print_json(rows: Iterable[Any]) -> None:
    """One array, written as it is read. It is all ASCII, so it is safe in a terminal too."""
    lead = "[\n"
    for row in rows:
        sys.stdout.write(lead + json.dumps(row))
        lead = ",\n"
    sys.stdout.write("[]\n" if lead == "[\n" else "\n]\n")
