"""The commands that act on a whole ledger: the halt, the audit, and removing what it holds."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

from typer import Option

from toolsdk._box import oversight
from toolsdk._checks import require
from toolsdk._cli.options import AsJson, By, Tenant, Where, opened, print_json, who
from toolsdk._cli.terminal import show
from toolsdk._data.plain import plain
from toolsdk._drivers.steps import drive
from toolsdk._engine.audit import EffectInfo
from toolsdk._errors import UsageError
from toolsdk._ledger import halts
from toolsdk._ledger import prune as pruning
from toolsdk._ledger.ledger import Ledger
from toolsdk._trace.export import audit_csv
from toolsdk._trace.text import counted, moment, quoted

Tool = Annotated[str | None, Option(help="Only this tool's writes.")]
_PAGE = 500
_UNITS = {"seconds": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600, "days": 86400, "weeks": 604800}


def halt(
    tool: Tool = None,
    reason: Annotated[str, Option(help="The model and the team are told this.")] = "",
    by: By = None,
    where: Where = None,
) -> None:
    """Stop every new write, in all processes. Reads and undos go on, and no approval is spent.

    Both this and `release` list the halts that stand.
    """
    with opened(where) as ledger:
        drive(oversight.halt(ledger, who(by), reason, tool))
        _show_halts(ledger)
        if tool is not None and not drive(oversight.has_written(ledger, tool)):
            show(f"The ledger has no write of {tool!r}. If that name is misspelt, nothing is stopped.", sys.stderr)


def release(tool: Tool = None, by: By = None, where: Where = None) -> None:
    """End the halt of all writes, or the one of a tool."""
    with opened(where) as ledger:
        if all(each.tool != tool for each in ledger.transact(halts.standing, "read")):
            show(f"There is no halt of {'all writes' if tool is None else repr(tool)} to release.", sys.stderr)
        drive(oversight.release(ledger, who(by), tool))
        _show_halts(ledger)


def effects(
    tenant: Tenant = None,
    tool: Tool = None,
    since: Annotated[str | None, Option(metavar="WHEN", help="As in 2030-01-31 (UTC), or an age: 30d.")] = None,
    limit: Annotated[int | None, Option("--limit", "-n", min=1, help="Only this many.")] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """List the writes of all runs, oldest first, with who approved each."""
    require(not (as_csv and as_json), "Give either --csv or --json.")
    start = None if since is None else _moment(since)
    with opened(where) as ledger:
        found = islice(_audit(ledger, tenant, tool, start), limit)
        if as_json:
            print_json(plain(vars(each)) for each in found)
        elif as_csv:
            sys.stdout.buffer.writelines(line.encode() for line in audit_csv(found))
        else:
            _show_effects(found)


def forget(
    tenant: Annotated[str | None, Option(help="All runs of this tenant.")] = None,
    run: Annotated[str | None, Option(help="This run.")] = None,
    where: Where = None,
) -> None:
    """Erase arguments, results, traces and inbox items, for good. What stops a write from running again stays."""
    require(tenant is not None or run is not None, "Say what to forget: give --tenant or --run.")
    with opened(where) as ledger:
        run_ids = drive(oversight.forget(ledger, tenant, run))
    whose = "" if tenant is None else f" of the tenant {tenant!r}"
    require(run_ids, f"The ledger has no such run{whose}, so nothing was forgotten. `toolsdk runs` lists them.")
    show(f"Forgot {counted(len(run_ids), 'run')}.")


def prune(
    age: Annotated[str, Option("--older-than", metavar="AGE", help="As in 90m, 12h, 30d or 2w.")],
    dry_run: Annotated[bool, Option("--dry-run", help="List the idle runs, and remove nothing.")] = False,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Forget the runs that have been idle for AGE. What waits stays, and what stops a write from running again.

    The units are s, m, h, d and w, and a bare number is days. A run is left alone if an approval or a question waits in
    it, or a write is under way. The others lose their trace, facts and answers. These things stay:

    \b
    - A write with a key, and its result. It still replays, and is whole in
      the audit.
    - The digests of any other write. A redelivery gives `conflict`, and an
      identical call is asked about as a repeat.
    - A write whose outcome is unknown, with its inbox item, so that a person
      can still settle it.
    - The digests of a denied call, so that it still needs a named yes.
    - The run's tenant, so that no other can take its id.

    A pruned write is never rolled back, and still counts against its run's budget.
    """
    seconds = _seconds(age)
    with opened(where) as ledger:
        run_ids = pruning.prune(ledger, seconds, dry_run=dry_run)
    if as_json:
        print_json(run_ids)
        return
    for run_id in run_ids:
        show(run_id)
    show(f"{'Would prune' if dry_run else 'Pruned'} {counted(len(run_ids), 'run')}.")


def _show_halts(ledger: Ledger) -> None:
    standing = ledger.transact(halts.standing, "read")
    for each in standing:
        why = f": {each.reason}" if each.reason else "."
        show(f"{each.tool or 'Every write'} is halted by {each.by} since {moment(each.time)}{why}")
    if not standing:
        show("Nothing is halted.")


def _audit(ledger: Ledger, tenant: str | None, tool: str | None, since: float | None) -> Iterator[EffectInfo]:
    after = None
    while page := drive(oversight.audit(ledger, tenant, tool, since, _PAGE, after)):
        yield from page
        after = page[-1].id


def _show_effects(found: Iterable[EffectInfo]) -> None:
    effect = None
    for effect in found:
        tenant = "" if effect.tenant is None else f", tenant {effect.tenant}"
        show(f"{moment(effect.time)}  {effect.tool}: {effect.state} (run {effect.run_id}{tenant})", colour=1)
        show(f"  args:     {quoted(plain(effect.args))}")
        if effect.approved_by:
            show(f"  approved: by {', '.join(effect.approved_by)}")
        if effect.rule is not None:
            show(f"  rule:     {effect.rule}")
    if effect is None:
        show("There are no writes.")


def _moment(when: str) -> float:
    if not re.match(r"\s*\d{4,}(-|T|\s*$)", when):
        return time.time() - _seconds(when)
    try:
        given = datetime.fromisoformat(when.strip())
    except ValueError:
        raise UsageError(f"--since takes a date such as 2030-01-31, or an age such as 30d, not {when!r}.") from None
    return given.replace(tzinfo=given.tzinfo or UTC).timestamp()


def _seconds(age: str) -> float:
    """A bare number is days: of all readings, that one forgets least by mistake."""
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", age.strip()):
        for unit, seconds in _UNITS.items():
            if unit.startswith(match[2] or "days"):
                return float(match[1]) * seconds
    raise UsageError(f"An age is a number and a unit (s, m, h, d or w), as in 30d, not {age!r}.")


COMMANDS: list[Callable[..., None]] = [halt, release, effects, forget, prune]
