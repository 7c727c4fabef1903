"""Hold a call's cost against its run's budget, and against the limits over all runs."""

from __future__ import annotations

import math
from decimal import Decimal

from toolsdk._call.endings import Refused
from toolsdk._call.run_calls import RunCall
from toolsdk._declare.policy import Limit
from toolsdk._ledger import allowances, effects
from toolsdk._ledger.allowances import MONEY, Use
from toolsdk._ledger.transaction import Tx
from toolsdk._permission.rulings import Ruled
from toolsdk._results.codes import Tier
from toolsdk._results.variants import Error, Recovery


def check(tx: Tx, call: RunCall, ruled: Ruled) -> Ruled | Refused:
    """A limit that asks makes the ruling ask too, whatever the rules allow."""
    if refusal := _over_budget(tx, call):
        return refusal
    errors = []
    for limit, use in call.quote.uses:
        if (error := _over_limit(tx, limit, use)) is None:
            continue
        if limit.then == "deny":
            errors.append(error)
        else:
            why = f"{ruled.why} {error.message}" if ruled.then == "ask" else error.message
            ruled = ruled._replace(then="ask", why=why, limits=(*ruled.limits, limit.name))
    # The call can run only when the last of them has room.
    return Refused(max(errors, key=lambda error: error.retry_after or math.inf), "limit") if errors else ruled


def reserve(tx: Tx, call: RunCall) -> None:
    """For a call that is no write. A write's cost follows the state of its effect."""
    cost, uses = call.progress.reserved = call.quote.cost, [use for _, use in call.quote.uses]
    effects.spend(tx.run(call.session.id), cost)
    allowances.take(tx, call.ref, uses)


def give_back(tx: Tx, call: RunCall) -> None:
    if call.progress.reserved is not None:
        cost, uses = call.progress.reserved
        effects.spend(tx.run(call.session.id), cost.copy_negate())
        allowances.free(tx, call.ref, uses)


def _over_budget(tx: Tx, call: RunCall) -> Refused | None:
    if call.policy.budget is None or not (cost := call.quote.cost):
        return None
    run, given = tx.run(call.session.id), str(call.policy.budget)
    budget = Decimal(run.budgets.get(given, given))
    left = MONEY.subtract(budget, Decimal(run.spent))
    if cost <= left:
        return None
    call.progress.unaffordable = cost
    message = f"It costs {cost}, and {max(left, Decimal(0))} of the budget of {budget} is left."
    return Refused(Error("budget_exceeded", message), "cost")


def _over_limit(tx: Tx, limit: Limit, use: Use) -> Error | None:
    most, amount = Decimal(str(limit.calls if limit.cost is None else limit.cost)), Decimal(use.amount)
    left = MONEY.subtract(most, allowances.used(tx, use.allowance))
    if amount <= left:
        return None
    wait = None if amount > most else allowances.seconds_until_freed(tx, use.allowance, MONEY.subtract(amount, left))
    # Rounded up, so that a caller who has waited as long as it was told finds room.
    wait = None if wait is None else math.ceil(wait * 1000) / 1000
    then = "Waiting will not help." if wait is None else f"Wait {math.ceil(wait)} seconds, or tell the user."
    tier: Tier = "retry_step" if limit.cost is None and wait is not None else "replan"
    recovery = Recovery(tier=tier, advice=f"Do not work around the limit. {then}")
    allows = f"The limit {limit.name!r} allows {most}{' calls' * (limit.cost is None)} in any {limit.per:.10g} seconds"
    if limit.cost is None:
        message = f"{allows}, and none is left."
        return Error("rate_limited", message, retryable=wait is not None, retry_after=wait, recovery=recovery)
    message = f"{allows}. This call costs {amount}, and {max(left, Decimal(0))} is left."
    return Error("budget_exceeded", message, retry_after=wait, recovery=recovery)
