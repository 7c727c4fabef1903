"""The stages between a look and the body: guards and rules, then preview, cost and approval, up to the claim."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from toolsdk._call.calls import Quote
from toolsdk._call.endings import Claimed, Refused, Replayed
from toolsdk._call.run_calls import Identified, WriteCall, in_call
from toolsdk._data.plain import brief
from toolsdk._drivers.steps import Steps
from toolsdk._engine import loops
from toolsdk._engine.opening import with_key
from toolsdk._ledger.records import ItemRecord
from toolsdk._ledger.transaction import Tx
from toolsdk._permission import approval, edits, quoting, rulings, spending, vetting
from toolsdk._permission.halting import halted
from toolsdk._permission.rulings import Ruled
from toolsdk._permission.vetting import Examined
from toolsdk._results.variants import Error, changed
from toolsdk._writes import claims, history, unknowns
from toolsdk._writes.history import Earlier, New, Past

T = TypeVar("T")
C = TypeVar("C", bound=Identified)
WOULD_RUN = Refused(Error("denied", "A probe does not run."))
ROUNDS = 50  # Only concurrent callers who keep taking each other's approval need more than a few.


class Vetted(NamedTuple):
    """The guards have passed, and no rule denies."""

    ruled: Ruled
    facts: dict[str, Any] | None = None
    """The facts on which the checks that run the user's code have passed just now. They may depend on the time too."""


class MustAsk(NamedTuple):
    item: ItemRecord


class Permitted(NamedTuple):
    approval: ItemRecord | None


NotYet: TypeAlias = MustAsk | Examined | Refused
Take: TypeAlias = Callable[[Tx, C, Vetted], T | NotYet]


def vet(call: Identified) -> Steps[Vetted | Refused]:
    if refusal := (yield from vetting.vet(call)):
        return refusal
    ruled = yield from rulings.apply_rules(call)
    return Refused(Error("denied", ruled.why)) if ruled.then == "deny" else Vetted(ruled)


def ask_until(take: Take[C, T], call: C, vetted: Vetted) -> Steps[T | Refused]:
    """Try to `take` what the call needs, and ask a person each time that the ledger says that one must be asked."""
    quote: Quote | Refused | None = None
    for _ in range(ROUNDS):
        quote = quote or (yield from quoting.preview_and_price(call))
        if isinstance(quote, Refused):
            return quote
        call = call if quote is call.quote else call.but(quote=quote)
        outcome = yield from in_call(call, "durable", take, vetted)
        if isinstance(outcome, MustAsk):
            call = call.but(caller=call.caller._replace(approval=None))  # It no longer rests on the old one.
            refusal, quote, vetted = (yield from _ask(call, outcome.item)), None, Vetted(vetted.ruled)
        elif isinstance(outcome, Examined):  # The transaction has left some checks to be run outside it.
            refusal, vetted = vetting.conclude(outcome), vetted._replace(facts=outcome.facts)
        else:
            return outcome
        if refusal is not None:
            return refusal
    return Refused(Error("in_progress", "Identical calls keep taking this call's approval. It did not run."))


def claim_after(before: Past) -> Take[WriteCall, Claimed | Replayed]:
    def claim(tx: Tx, call: WriteCall, vetted: Vetted) -> Claimed | Replayed | NotYet:
        """Decide everything again, for good: a hook may have taken hours, and other calls have not stood still."""
        past = history.recall(tx, call, before)
        if isinstance(past, Earlier):
            return history.answer(tx, call, past)
        call = with_key(call, past.key)
        permitted = _permit(tx, call, vetted, past.repeats)
        if not isinstance(permitted, Permitted):
            return permitted
        return Claimed(call, claims.claim_new(tx, call, past, permitted.approval, vetted.ruled.rule, vetted.ruled.why))

    return claim


def reserve(tx: Tx, call: Identified, vetted: Vetted) -> NotYet | None:
    """What a call that is no write takes: its approval and its cost."""
    permitted = _permit(tx, call, vetted, ())
    if not isinstance(permitted, Permitted):
        return permitted
    spending.reserve(tx, call)
    return None


def ask_again(call: WriteCall, effect_id: str) -> Steps[Refused | Replayed]:
    """A write that did not happen is not simply sent again hours later, with no model there: a person is asked."""
    if isinstance(vetted := (yield from vet(call)), Refused):
        return vetted
    if isinstance(quote := (yield from quoting.preview_and_price(call)), Refused):
        return quote
    return (yield from in_call(call.but(quote=quote), "durable", approval.ask_for_owed, effect_id, vetted.ruled))


def may_resend(call: WriteCall, past: Earlier) -> Steps[bool]:
    """An approval covers every send of its effect, so only a rule that denies can hold one back."""
    is_safe = unknowns.may_resend(call, past.effect, past.at)
    return is_safe and (yield from rulings.apply_rules(call)).then != "deny"


def claim_resend(call: WriteCall, past: Earlier) -> Steps[Claimed | Refused | Replayed | New | None]:
    if refusal := (yield from vetting.vet(call)):
        said = f"{getattr(refusal.result, 'message', '')} Whether the earlier call happened is still unknown."
        return refusal._replace(result=changed(refusal.result, message=said, maybe_applied=True))
    return (yield from unknowns.claim_resend(call, past))


def rehearse(call: WriteCall) -> Steps[Refused]:
    """In a dry run, a write goes as far as its preview."""
    if isinstance(admitted := (yield from loops.admission(call)), Refused):
        return admitted
    if isinstance(vetted := (yield from vet(call)), Refused):
        return vetted
    if isinstance(quote := (yield from quoting.preview(call)), Refused):
        return quote
    preview = "" if call.write.preview is None else f" Preview: {brief(quote.preview, 4000)}"
    return Refused(Error("denied", f"This is a dry run, so {call.spec.name} did not run.{preview} {quote.gap}".strip()))


def _ask(call: Identified, item: ItemRecord) -> Steps[Refused | None]:
    """What runs the user's code cannot be checked again with the claim, so that is done after each wait."""
    refusal = yield from approval.ask(call, item)
    return refusal or (yield from vetting.check_predicates(call)) or (yield from rulings.denied_since(call))


def _permit(tx: Tx, call: Identified, vetted: Vetted, repeats: tuple[str, ...]) -> Permitted | NotYet:
    """The last word on the stop, the halt, the guards, the spending and the approval. It uses the approval up."""
    if stopped := loops.stopped_since(tx, call) or halted(tx, call):
        return stopped
    if edits.is_outdated(tx, call):
        return edits.EDITED
    examined = vetting.examine(tx, call)
    if examined.unfinished and examined.facts != vetted.facts:
        return examined
    ruled = examined.refusal or spending.check(tx, call, vetted.ruled)
    found = ruled if isinstance(ruled, Refused) else approval.check(tx, call, ruled, repeats)
    if isinstance(found, Refused):
        return found
    if found is not None and found.status == "waiting":
        return MustAsk(found)
    if call.caller.kind == "probe":
        return WOULD_RUN
    if found is not None:
        approval.use(tx, call, found)
    return Permitted(found)
