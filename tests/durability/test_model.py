"""Random histories, judged by a model of the outside world that knows nothing of the ledger."""

import asyncio
import contextlib
import itertools
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from pydantic import BaseModel

from tests.durability.shop import NO_LOOPS, sql
from toolsdk import DryRunnable, Empty, Error, Found, LedgerError, Policy, Toolbox, UsageError, current_call, tool
from toolsdk._call import binding, keys
from toolsdk._engine import undoing
from toolsdk._ledger import prune
from toolsdk._permission import approval
from toolsdk._testing.faults import FAULTS, strike
from toolsdk._writes import history
from toolsdk.testing import Crash, FakeClock
from toolsdk_adapters import httpx

DAY = 24 * 3600
REFUSALS = {"throttle_notice": 429, "refuse_notice": 404}
"""The body does a first step, and then its next request is refused."""
runs = st.sampled_from(["a", "a", "a", "b"])
faults = st.sampled_from([None, None, None, "refuse", "land_late", "cancel", *REFUSALS, *FAULTS])
service = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(int(request.url.path[1:]))))


class Memo(BaseModel):
    text: str


class Purchase(NamedTuple):
    run: str
    order: str | float
    memo: str


class Yes(NamedTuple):
    expires: float
    to_a_repeat: bool


class World:
    """A bank that files charges under the caller's reference, and the word of the people who approve."""

    def __init__(self, clock, keyed, dedupes):
        self.clock, self.keyed, self.dedupes = clock, keyed, dedupes
        self.yeses, self.purchases, self.repeats = {}, {}, set()
        self.charges, self.refunds, self.on_the_way = Counter(), Counter(), []
        self.half_done, self.receipts, self.pruned, self.violations = set(), set(), set(), []

    def purchase(self, run, order, memo):
        """As a key, an order is the same order however its number is written."""
        return Purchase(run, f"{order:g}" if self.keyed and not isinstance(order, str) else order, memo)

    def admit(self, reference, purchase):
        yes = self.yeses.pop(purchase, None)
        if yes is not None and self.clock.now() < yes.expires:
            self.repeats |= {reference} if yes.to_a_repeat and not self.keyed else set()
        elif not (self.dedupes and self.purchases.get(reference) == purchase):
            self.violations.append(f"unapproved: {purchase}")
        self.purchases[reference] = purchase
        if self._request(purchase) in self.half_done and not (self.dedupes or (yes and yes.to_a_repeat)):
            self.violations.append(f"first step twice: {purchase}")
        self.half_done.discard(self._request(purchase))

    def stop_halfway(self, reference):
        self.half_done.add(self._request(self.purchases[reference]))

    def charge(self, reference):
        if self.dedupes and self.charges[reference]:
            return
        standing = [self._identity(each) for each in self.charges - self.refunds]
        if self.charges[reference] or (self._identity(reference) in standing and reference not in self.repeats):
            self.violations.append(f"charged twice: {self.purchases[reference]}")
        self.charges[reference] += 1

    def refund(self, reference):
        self.refunds[reference] += 1
        if self.refunds[reference] > self.charges[reference]:
            self.violations.append(f"refunded twice: {self.purchases[reference]}")
        if reference in self.pruned:
            self.violations.append(f"refunded after a prune: {self.purchases[reference]}")

    def catch_up(self):
        while self.on_the_way and self.on_the_way[0][0] <= self.clock.now():
            self.charge(self.on_the_way.pop(0)[1])

    def _request(self, purchase):
        return purchase[1:] if self.keyed else purchase

    def _identity(self, reference):
        return self.purchases[reference].order if self.keyed else self.purchases[reference]


class Shop(RuleBasedStateMachine):
    def __init__(self, ledger):
        super().__init__()
        self.ledger, self.clock, self.box = ledger, FakeClock(), None
        self.faults, self.verify_works = [], True
        self.memo, self.is_shopping, self.on_event, self.in_undo, self.meanwhile = Memo(text=""), False, None, 0, None

    @initialize(keyed=st.booleans(), verify=st.booleans(), idempotent=st.booleans(), always_yes=st.booleans())
    def open(self, keyed, verify, idempotent, always_yes):
        self.world = World(self.clock, keyed, idempotent)
        options = {"key": "order" if keyed else (), "verify": self._verify if verify else None}
        effect = DryRunnable(lambda call: "5 EUR", undo=self._undo, idempotent=idempotent, **options)
        policy = Policy(approve=self._yes if always_yes else None, observers=[self._observe], **NO_LOOPS)
        pay = tool(self._pay, name="pay", effect=effect)
        self.box = Toolbox([pay], policy=policy, ledger=self.ledger, clock=self.clock)

    def teardown(self):
        if self.box is not None:
            self.box.close()
        if self.box is not None and self.ledger != ":memory:":
            for table in ("runs", "events", "memos", "effects", "inbox"):
                sql(self.ledger, f"DELETE FROM toolsdk_{table}")

    @invariant()
    def no_effect_twice_and_none_unapproved(self):
        self.world.catch_up()
        assert not self.world.violations, self.world.violations

    @rule(
        run=runs,
        order=st.sampled_from([7, 7, "7", "7", 7.0, "o2"]),
        memo=st.sampled_from(["", "", "", "reworded"]),
        call_id=st.sampled_from([None, "c1", "c2"]),
        script=st.lists(faults, min_size=1, max_size=3),
        verify_works=st.sampled_from([True, True, False]),
        is_shopping=st.sampled_from([False, False, True]),
    )
    def call(self, run, order, memo, call_id, script, verify_works, is_shopping):
        """A caller that `is_shopping` changes its own object while the approver decides."""
        self.last, self.verify_works, self.is_shopping = (run, order, memo, call_id), verify_works, is_shopping
        self._call(*self.last, script)

    @rule(fault=faults, wait=st.sampled_from([0, 0, 61]), approve=st.booleans())
    def call_again(self, fault, wait, approve):
        """What agents do most, and where the danger is."""
        self.wait(wait)
        if approve:
            self.decide(-1, approved=True)
        if hasattr(self, "last"):
            self._call(*self.last[:3], None, [fault])

    @rule(order=st.sampled_from([7, "7", "o2"]), event=st.integers(0, 5), fault=faults)
    def cancel_a_call(self, order, event, fault):
        async def main():
            loop, task, seen = asyncio.get_running_loop(), asyncio.current_task(), itertools.count()
            self.on_event = lambda: next(seen) == event and loop.call_soon_threadsafe(task.cancel)
            await self.box.run("a").acall("pay", {"order": order, "memo": Memo(text="")})

        self.last = ("a", order, "", None)
        with self._meeting([fault]):
            asyncio.run(main())
        self.on_event = None

    @rule(lasts=st.integers(0, 4), commits=st.booleans(), fault=faults, undo=st.booleans())
    def lose_the_ledger(self, lasts, commits, fault, undo):
        """It `lasts` for so many transactions of one operation. The next one `commits` unanswered, or not at all."""

        def transact(work, mode):
            number = next(count)
            result = type(database).transact(database, work, mode) if number < lasts + commits else None
            if number >= lasts:
                raise LedgerError("The connection was lost.")
            return result

        database, count = self.box._ledger.database, itertools.count()
        database.transact = transact
        try:
            with contextlib.suppress(LedgerError):
                self._roll_back("a", None) if undo else self.call_again(fault, 0, False)
        finally:
            del database.transact

    @rule()
    def prune(self):
        gone = prune.prune(self.box._ledger, 0)
        self.world.pruned |= {reference for run, reference in self.world.receipts if run in gone}

    @rule(run=runs, fault=faults)
    def resume(self, run, fault):
        with self._meeting([fault]):
            self.box.run(run).resume()

    @rule(run=runs, fault=faults.filter(lambda fault: fault not in ("land_late", *REFUSALS)), twice=st.booleans())
    def rollback(self, run, fault, twice):
        self.meanwhile = self.box.run(run).rollback if twice else None
        self._roll_back(run, fault)
        self.meanwhile = None

    @rule(orders=st.permutations([7, "o2"]))
    def buy_two_things(self, orders):
        """A rollback needs something to get out of order."""
        for order in orders:
            self._call("a", order, "", None, [])
            self.decide(-1, approved=True)
            self.resume("a", None)

    @rule(run=runs)
    def user_speaks(self, run):
        self.box.run(run).progress()

    @rule(seconds=st.sampled_from([1, 31, 61, 601, DAY, 8 * DAY]))
    def wait(self, seconds):
        self.clock.advance(seconds)
        self.world.catch_up()

    @rule(which=st.integers(0, 3), approved=st.sampled_from([True, True, False]))
    def decide(self, which, approved):
        if item := self._pick("approval", which):
            (self.box.inbox.approve if approved else self.box.inbox.deny)(item.id, by="manager")
            self.world.yeses[self._shown(item)] = Yes(self.clock.now() + DAY * approved, item.repeat)

    @rule(which=st.integers(0, 3))
    def resolve_from_the_books(self, which):
        if item := self._pick("outcome", which):
            reference, is_undo = self._effect_of(item), "undo of" in item.reason
            happened = bool((self.world.refunds if is_undo else self.world.charges)[reference])
            try:
                value = reference if happened and not is_undo else None
                self.box.inbox.resolve(item.id, happened=happened, value=value, by="finance")
            except UsageError:
                assert not happened  # It is too early to say so.

    def _call(self, run, order, memo, call_id, script):
        self.memo = Memo(text=memo)
        with self._meeting(script):
            result = self.box.run(run).call("pay", {"order": order, "memo": self.memo}, call_id=call_id)
            if isinstance(result, Found):
                assert self.world.charges[result.value] > self.world.refunds[result.value], "a false receipt"
                self.world.receipts.add((self.world.purchases[result.value].run, result.value))

    def _roll_back(self, run, fault):
        with self._meeting([fault]):
            self.box.run(run).rollback()

    def _meeting(self, script):
        self.faults = list(script)
        return contextlib.suppress(Crash, asyncio.CancelledError)

    def _shown(self, item):
        return self.world.purchase(item.run_id, item.args["order"], item.args["memo"]["text"])

    def _pick(self, kind, which):
        items = [item for item in self.box.inbox.pending() if item.kind == kind]
        return items[which % len(items)] if items else None

    def _effect_of(self, item):
        return self.box._ledger.transact(lambda tx: tx.item(item.id).effect_id, "read")

    def _observe(self, event):
        if event.kind == "rollback":
            self.world.yeses = {each: yes for each, yes in self.world.yeses.items() if each.run != event.run_id}
        if self.on_event is not None:
            self.on_event()

    def _yes(self, item):
        self.world.yeses[self._shown(item)] = Yes(self.clock.now() + DAY, to_a_repeat=False)
        self.memo.text += " and more" * self.is_shopping
        return True

    async def _pay(self, order, memo: Memo) -> str:
        call = current_call()
        self.world.admit(call.key, self.world.purchase(call.run.id, order, memo.text))
        return await self._send(self.world.charge, call.key)

    async def _undo(self, call, reference):
        if self.in_undo:
            self.world.violations.append("undone out of order")
        meanwhile, self.meanwhile, self.in_undo = self.meanwhile, None, True
        try:
            if meanwhile is not None:
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(meanwhile).exception()
            return await self._send(self.world.refund, reference)
        finally:
            self.in_undo = False

    async def _send(self, request, reference):
        fault = self.faults.pop(0) if self.faults else None
        if fault == "refuse":
            return Error("rejected", "The bank said no.")
        if fault in REFUSALS:
            self.world.stop_halfway(reference)
            service.post(f"https://bank.example/{REFUSALS[fault]}").raise_for_status()
        if fault == "land_late":
            self.world.on_the_way.append((self.clock.now() + 20, reference))
            raise TimeoutError
        if fault not in ("fail_before", "crash_before"):
            request(reference)
        if fault == "cancel":
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        return reference if fault is None else strike(fault)

    def _verify(self, call):
        self.world.catch_up()
        if not self.verify_works:
            raise ConnectionError
        return Found(call.key) if self.world.charges[call.key] else Empty("no such charge", {})


def explore(ledger, histories, **options):
    run_state_machine_as_test(
        lambda: Shop(ledger), settings=settings(max_examples=histories, stateful_step_count=40, **options)
    )


def test_no_history_runs_an_effect_twice_or_unapproved(ledger):
    explore(ledger, int(os.environ.get("HISTORIES", 10 if "://" in ledger else 60)))


def nothing(*_, **__):
    return None


def out_of_turn(tx, effect_id):
    return undoing._obstacle(effect := tx.effect(effect_id)) or effect


def forget(tx, effect):
    tx.write("DELETE FROM toolsdk_effects WHERE id = ? AND keyed = 0 AND state = 'done'", (effect.id,))
    return True


@pytest.mark.parametrize(
    ("owner", "safeguard", "stand_in", "violation"),
    [
        (history, "decide", nothing, "charged twice"),
        (approval, "check", nothing, "unapproved"),
        (history, "may_be_half_done", nothing, "first step twice"),
        (binding, "_with_copies", lambda arguments, given_too: arguments, "unapproved"),
        (keys, "spellings", lambda value, as_given: [as_given], "charged twice"),
        (prune, "_thin_out", forget, "charged twice|after a prune"),
        (undoing, "_look", out_of_turn, "out of order"),
    ],
    ids=[
        "the history",
        "the approval check",
        "doubt after a refusal",
        "copies",
        "spellings",
        "what prune keeps",
        "turns",
    ],
)
def test_the_model_notices_the_removal_of(monkeypatch, owner, safeguard, stand_in, violation):
    monkeypatch.setattr(owner, safeguard, stand_in)
    with pytest.raises(AssertionError, match=violation):
        explore(":memory:", 2000, phases=[Phase.generate], report_multiple_bugs=False)
