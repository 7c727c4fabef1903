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

from tests.durability.shop import NO_LOOPS, TABLES, sql
from toolsdk import DryRunnable, Empty, Error, Found, LedgerError, Policy, Rule, Toolbox, UsageError, current_call, tool
from toolsdk._call import binding, keys
from toolsdk._engine import undoing
from toolsdk._ledger import decisions, halts, items, prune
from toolsdk._ledger.transaction import Tx
from toolsdk._permission import approval, edits
from toolsdk._testing.faults import FAULTS, strike
from toolsdk._writes import history
from toolsdk.testing import Crash, FakeClock
from toolsdk_adapters import httpx

DAY = 24 * 3600
REFUSALS = {"throttle_notice": 429, "refuse_notice": 404}
"""The body does a first step, and then its next request is refused."""
runs = st.sampled_from(["a", "a", "a", "b"])
faults = st.sampled_from([None, None, None, "refuse", "land_late", "cancel", *REFUSALS, *FAULTS])
tenants = st.sampled_from([None, "acme", "acme", "globex"])
signers = st.sampled_from([("manager",), ("finance",), ("manager", "Manager"), ("manager", "finance")])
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
        self.tenants, self.is_halted = {}, False
        self.asked_as = {}
        """For a purchase that an approver has edited, the one that the caller had asked for."""

    def purchase(self, run, order, memo):
        """As a key, an order is the same order however its number is written."""
        return Purchase(run, f"{order:g}" if self.keyed and not isinstance(order, str) else order, memo)

    def admit(self, reference, purchase):
        yes = self.yeses.pop(purchase, None)
        if self.is_halted:
            self.violations.append(f"sent during a halt: {purchase}")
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
        is_made = any(self._is_made_by(each, reference) for each in self.charges - self.refunds)
        if self.charges[reference] or (is_made and reference not in self.repeats):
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
        return (self.tenants.get(purchase.run), *purchase[1:]) if self.keyed else purchase

    def _is_made_by(self, earlier, reference):
        """An order with no tenant may be any tenant's."""
        made, asked = self.purchases[earlier], self.purchases[reference]
        if not self.keyed:
            return asked in (made, self.asked_as.get(made))
        tenants = {self.tenants.get(made.run), self.tenants.get(asked.run)}
        return made.order == asked.order and len(tenants - {None}) <= 1


class Shop(RuleBasedStateMachine):
    people = 1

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
        rules = [Rule("large", when=lambda call: self.people > 1, then="ask", approvals=2)]
        policy = Policy(approve=self._yes if always_yes else None, rules=rules, observers=[self._observe], **NO_LOOPS)
        pay = tool(self._pay, name="pay", effect=effect)
        self.box = Toolbox([pay], policy=policy, ledger=self.ledger, clock=self.clock)

    def teardown(self):
        if self.box is not None:
            self.box.close()
        if self.box is not None and self.ledger != ":memory:":
            for table in TABLES:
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
        if self.people == 1:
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


class Team(Shop):
    """The same shop with its people: they edit, approve in twos, revoke, halt and forget, for several tenants."""

    @initialize(people=st.sampled_from([1, 2]), a=tenants, b=tenants)
    def hire(self, people, a, b):
        self.people, self.tenants = people, {"a": a, "b": b}
        self.signed, self.given, self.edits = {}, [], itertools.count()

    @invariant()
    def runs_keep_their_tenants(self):
        if not self.world.tenants:
            self.world.tenants = {run: self.box.run(run, tenant=name).tenant for run, name in self.tenants.items()}
        assert {run: self.box.run(run).tenant for run in "ab"} == self.tenants

    @rule(which=st.integers(0, 3), approved=st.sampled_from([True, True, False]), by=signers)
    def decide(self, which, approved, by=("manager", "finance")):
        if (item := self._pick("approval", which)) and not approved:
            self.box.inbox.deny(item.id, by="manager")
            self.world.yeses.pop(self._shown(item), None)
        for name in by if item and approved else ():
            self._sign(item.id, name)

    @rule(by=signers, is_valid=st.sampled_from([True, True, True, False]), fault=faults, then=st.integers(0, 3))
    def edit(self, by, is_valid, fault, then):
        self._ask_for_something()
        if item := self._pick("approval", -1):
            text = f"edit {next(self.edits)}"
            self.box.inbox.approve(item.id, by=by[0], args={"memo": {"text": text if is_valid else [text]}})
            edited = self.box.inbox.get(self.box.inbox.get(item.id).replaced_by or item.id)
            self.world.asked_as[self._shown(edited)] = self.world.asked_as.get(self._shown(item), self._shown(item))
            self._count(edited, by[0])
            for name in by[1:]:
                self._sign(edited.id, name)
        if then > 1:
            self.resume_all(fault)
        for _ in range(then % 2 * 2):
            self.call_again(fault, 0, approve=True)

    @rule(is_fresh=st.booleans(), fault=faults)
    def revoke(self, is_fresh, fault):
        if is_fresh:
            self._ask_for_something()
            self.decide(-1, approved=True)
        for item in self.given[-1:]:
            with contextlib.suppress(UsageError):  # It is too late.
                self.box.inbox.revoke(item.id, by="legal")
                self.world.yeses.pop(self._shown(item), None)
        self.resume_all(fault)

    @rule(fault=faults)
    def resume_all(self, fault):
        with self._meeting([fault]):
            self.box.resume()

    @rule(tool=st.sampled_from([None, "pay"]), fault=faults, approve=st.booleans())
    def halt_for_a_while(self, tool, fault, approve):
        self.box.halt(by="security", tool=tool)
        self.world.is_halted = True
        self.call_again(fault, 0, approve)
        self.resume_all(fault)
        self.box.release(by="security", tool=tool)
        self.world.is_halted = False

    @rule(run=runs, by_tenant=st.booleans())
    def forget(self, run, by_tenant):
        chosen = {"tenant": self.tenants[run]} if by_tenant and self.tenants[run] else {"run": run}
        with contextlib.suppress(UsageError):  # A write is running or unknown.
            gone = self.box.forget(**chosen)
            self.world.pruned |= {reference for run, reference in self.world.receipts if run in gone}
            self.world.yeses = {each: yes for each, yes in self.world.yeses.items() if each.run not in gone}

    def _ask_for_something(self):
        if not self._pick("approval", -1):
            self.last = ("a", f"o{next(self.edits) + 3}", "", None)
            self._call(*self.last, [])

    def _sign(self, item_id, name):
        with contextlib.suppress(UsageError):  # They have signed already, or it needs nobody else.
            self.box.inbox.approve(item_id, by=name)
            self._count(self.box.inbox.get(item_id), name)

    def _count(self, item, name):
        names = self.signed.setdefault((item.id, self._shown(item)), set())
        names.add(name.lower())
        self.given.append(item)
        if len(names) >= self.people:
            self.world.yeses[self._shown(item)] = Yes(self.clock.now() + DAY, item.repeat)

    def _shown(self, item):
        return self.world.purchase(item.run_id, item.args["order"], str(item.args["memo"]["text"]))


def explore(ledger, histories, machine=Shop, **options):
    run_state_machine_as_test(
        lambda: machine(ledger), settings=settings(max_examples=histories, stateful_step_count=40, **options)
    )


@pytest.mark.parametrize("machine", [Shop, Team])
def test_no_history_runs_an_effect_twice_or_unapproved(ledger, machine):
    explore(ledger, int(os.environ.get("HISTORIES", 10 if "://" in ledger else 60)), machine)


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


def unless_revoked(tx, item, status, set_status=items.set_status, **details):
    if (item.status, status) != ("approved", "denied"):
        set_status(tx, item, status, **details)


def all_of_it(run_id, tx, erase=prune._erase):
    erase(run_id, tx)
    tx.write("DELETE FROM toolsdk_effects WHERE run_id = ?", (run_id,))


def by_its_arguments(effect, call):
    return history.same(effect.fingerprint, call.identity)


def own_only(tx, tenant, limits, after=-1, find=Tx.effects_in_slots):
    return [effect for effect in find(tx, tenant, limits, after) if effect.tenant == tenant]


@pytest.mark.parametrize(
    ("owner", "safeguard", "stand_in", "violation"),
    [
        (edits, "is_outdated", nothing, "unapproved"),
        (history, "stands_for", by_its_arguments, "charged twice"),
        (decisions, "_person", str, "unapproved"),
        (items, "set_status", unless_revoked, "unapproved"),
        (halts, "on", nothing, "during a halt"),
        (Tx, "effects_in_slots", own_only, "charged twice"),
        (prune, "_erase", all_of_it, "charged twice"),
    ],
    ids=["an edit", "the original of an edit", "two people", "a revocation", "a halt", "tenants", "what forget keeps"],
)
def test_the_teams_model_notices_the_neglect_of(monkeypatch, owner, safeguard, stand_in, violation):
    monkeypatch.setattr(owner, safeguard, stand_in)
    with pytest.raises(AssertionError, match=violation):
        explore(":memory:", 2000, Team, phases=[Phase.generate], report_multiple_bugs=False)
