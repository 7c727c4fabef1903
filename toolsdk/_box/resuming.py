"""`box.resume()`: one pass over all that can go on without a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from toolsdk._attempts.hooks import consult
from toolsdk._box.run import Run
from toolsdk._call.calls import Caller
from toolsdk._call.session import BoundTool
from toolsdk._checks import require
from toolsdk._data.describe import describe
from toolsdk._data.secrets import mask_text
from toolsdk._drivers.bridge import in_thread
from toolsdk._drivers.steps import Steps, Uninterrupted
from toolsdk._engine.upkeep import lapse_what_is_due, on_ledger
from toolsdk._ledger import effects, halts
from toolsdk._ledger.ledger import Ledger
from toolsdk._ledger.records import EffectRecord, ItemRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Error, Result
from toolsdk._writes import unknowns

Context: TypeAlias = Callable[[Run], Any]
_FREE_TRIES, _FREE_SECONDS, _LONGEST_PAUSE = 5, 60.0, 600.0


class _Tries(NamedTuple):
    first: float
    latest: float
    number: int


class Resumer:
    def __init__(self, ledger: Ledger, tools: Mapping[str, BoundTool]) -> None:
        self._ledger, self._specs = ledger, {name: spec for name, (spec, _) in tools.items()}
        # Identical calls of a repeatable tool are separate effects, so nothing can tell one's outcome from another's.
        self._writes = {
            name: spec.write for name, spec in self._specs.items() if spec.write and not spec.write.repeatable
        }
        self._settling = [name for name, write in self._writes.items() if write.verify or write.idempotent]
        self._tries: dict[str, _Tries] = {}
        """For all that the last pass found, how long this process has been trying it."""

    def one_pass(self, open_run: Callable[..., Run], context: Context | None) -> Steps[list[Result[Any]]]:
        """Notices go last, so that a chat which one of them wakes finds its call's result."""
        yield from lapse_what_is_due(self._ledger)
        work, notices = yield from on_ledger(self._ledger, self._find, "read")
        due = self._not_pausing([*(record.id for record in work), *(f"notice {item_id}" for item_id in notices)])
        results = []
        for record in work:
            if record.id in due:
                results.append((yield from self._go_on(open_run(record.run_id), record, context)))
        if (notifier := self._ledger.notifier) is not None and (results or notices):
            notifier.send_soon(self._ledger.transact, [item_id for item_id in notices if f"notice {item_id}" in due])
            yield Uninterrupted(notifier.wait, in_thread)
        return results

    def _find(self, tx: Tx) -> tuple[list[ItemRecord | EffectRecord], list[str]]:
        standing, writes = halts.standing(tx), self._writes
        free = {name for name, spec in self._specs.items() if spec.reads or not halts.on(name, standing)}
        unknown = tx.effects_with_chore("settle", self._settling)
        work: list[ItemRecord | EffectRecord] = [item for item in tx.open_items("approved") if item.tool in free]
        work += [each for each in unknown if unknowns.can_be_settled(writes[each.tool], each, tx.now)]
        work += tx.effects_with_chore("ask", writes.keys() & free)
        return sorted(work, key=lambda record: record.place), tx.due_notices() if tx.notifies else []

    def _not_pausing(self, ids: list[str]) -> set[str]:
        """What keeps failing is tried less and less often, or a worker's loop would flood the service and the trace."""
        now, due = self._ledger.clock.now(), set()
        tries = {each: self._tries.get(each, _Tries(now, now, 0)) for each in ids}
        for each, (first, latest, number) in tries.items():
            is_stuck = number >= _FREE_TRIES and latest - first >= _FREE_SECONDS
            if not is_stuck or now >= latest + min((latest - first) / 4, _LONGEST_PAUSE):
                tries[each] = _Tries(first, now, number + 1)
                due.add(each)
        self._tries = tries
        return due

    def _go_on(self, run: Run, record: ItemRecord | EffectRecord, context: Context | None) -> Steps[Result[Any]]:
        values = (yield from consult(run._session, context, run)) if context else None
        if isinstance(values, Exception):  # One run's trouble must not hold up the others.
            message = f"{record.tool} did not run: `context` raised {describe(values)}"
            return Error("precondition_failed", mask_text(message))
        require(isinstance(values, Mapping | None), f"`context` must give a mapping, not a {type(values).__name__}.")
        run.context.update(values or {})
        if isinstance(record, ItemRecord):
            return (yield from run._resumed(record.tool or "", Caller("resume", record.call_id, approval=record)))
        result = yield from run._resumed(record.tool, Caller("resume", effect=record))
        may_pass = isinstance(result, Error) and (result.retryable or result.code in ("precondition_failed", "stopped"))
        if record.is_owed and not may_pass:
            yield from on_ledger(self._ledger, partial(effects.write_off, effect_id=record.id))
        return result
