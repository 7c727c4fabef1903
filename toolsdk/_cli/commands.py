"""The commands. All but `check`, `proxy` and `serve` work on a ledger alone, with none of the application's code."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, get_args

import typer
from typer import Argument, Option

from toolsdk._checks import require
from toolsdk._cli import answering, overseeing
from toolsdk._cli.options import AsJson, RunId, Where, opened, print_json
from toolsdk._cli.proxy import proxy
from toolsdk._cli.serve import serve
from toolsdk._cli.terminal import show, with_progress
from toolsdk._data.plain import shorten
from toolsdk._errors import UsageError, near_match
from toolsdk._ledger import listing
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import Event
from toolsdk._trace import explain as explaining
from toolsdk._trace.page import write_page
from toolsdk._trace.text import counted, moment, quoted
from toolsdk._trace.timeline import Entry, timeline

app = typer.Typer(
    help="See what an agent's tools did, and answer what waits for a person.",
    epilog="Only `proxy` creates a ledger. Desktop hosts start it in the root folder, and there its default is "
    "~/.toolsdk/ledger.db.\n\n"
    "A missing ledger, run or item, a file that is no ledger, or an item that has been answered gives one line on "
    "stderr and exit code 1. A wrong option gives 2. Work on 10,000 events or more shows its progress on stderr. "
    "NO_COLOR turns colour off.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COLOURS = {"good": 32, "none": 34, "doubt": 33, "bad": 31, "person": 35}


@app.command()
def runs(
    limit: Annotated[int | None, Option("--limit", "-n", min=1, help="Only this many.")] = None,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """List the runs, the most recently active first."""
    with opened(where) as ledger:
        ids = listing.run_ids(ledger, limit)
        if as_json:
            print_json(run._asdict() for run in listing.summaries(ledger, ids))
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
    """Show a run's calls, attempts, results, tiers and decisions, in order.

    The --html page has no script and loads nothing, and follows the browser's light or dark setting. Whatever a model
    or a tool wrote is shown as text. Its overview holds the first 200 steps and effects. Its timeline holds every
    event, and is folded after the first 1,000.
    """
    if page is not None and as_json:
        raise UsageError("Give either --html or --json.")
    with opened(where) as ledger:
        # Lines that scroll by on a terminal are their own sign of progress.
        events = _events(ledger, run_id, quietly=page is None and sys.stdout.isatty())
        if as_json:
            print_json(map(vars, events))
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
    """Say where a run went wrong, earliest first, with the evidence and a remedy.

    In Python, help(toolsdk.Finding) says what counts as a finding.
    """
    with opened(where) as ledger:
        findings = explaining.explain(_events(ledger, run_id))
    if as_json:
        print_json(map(vars, findings))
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
def check(
    target: Annotated[str, Argument(metavar="MODULE:BOX", help="As in my_agent.tools:box, or tools.py:box.")],
    ignore: Annotated[list[str] | None, Option(metavar="TOPIC", help="Leave out a topic, or TOOL:TOPIC.")] = None,
    where: Annotated[str | None, Option("--ledger", hidden=True)] = None,
    as_json: AsJson = False,
) -> None:
    """Review a toolbox's declarations. The exit code is 1 if there is a problem.

    It imports the toolbox, or calls a function with no arguments that makes one. The toolbox's ledger is not opened.
    Each problem has one of these topics:

    \b
    effect       The tool declares no effect.
    verify       A write has neither verify= nor idempotent=. A repeatable
                 one needs neither.
    empty        A read has no empty=. One that has classify=, or returns a
                 number or a bool, needs none.
    description  The tool has no description.
    overlap      Two descriptions share three quarters of their words.
    strict       OpenAI's or Anthropic's strict mode cannot take the schema.

    Strict mode refuses an untyped value, a map with free keys, a tuple, recursion, `allOf`, `not` and `if`. It also
    limits levels, properties, enum values, unions and optional parameters. What rewriting a schema can mend, such as an
    optional parameter or a numeric bound, is not reported. Nor are limits that apply to a whole request.

    `--ignore strict` drops a topic, and `--ignore search:empty` drops it for one tool. The option can be repeated.
    """
    from toolsdk._cli import check as checking

    ignored, topics = set(ignore or ()), get_args(checking.Topic)
    for each in ignored:
        require(each.rpartition(":")[2] in topics, f"--ignore takes one of {', '.join(topics)}, not {each!r}.")
    with redirect_stdout(sys.stderr):  # What the module prints must not spoil the JSON.
        found = list(checking.review(checking.load(target)))
    problems = [each for each in found if ignored.isdisjoint([each.topic, f"{each.tool}:{each.topic}"])]
    if as_json:
        print_json(problem._asdict() for problem in problems)
    else:
        for problem in problems:
            show(f"{problem.tool}: {problem.topic}: {problem.message}")
        show(f"{counted(len(problems), 'problem')}." if problems else "No problems.")
    raise typer.Exit(1 if problems else 0)


for command in (*answering.COMMANDS, *overseeing.COMMANDS, serve):
    app.command()(command)
# What follows the server's command is that command's own, also where the `--` is left out.
app.command(context_settings={"allow_interspersed_args": False})(proxy)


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
