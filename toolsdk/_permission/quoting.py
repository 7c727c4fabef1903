"""A call's preview, its cost, and the budget."""

from __future__ import annotations

from decimal import Decimal
from functools import partial

from toolsdk._attempts.hooks import consult
from toolsdk._attempts.running import run_hook
from toolsdk._call.calls import NO_QUOTE, Quote
from toolsdk._call.endings import Refused
from toolsdk._call.run_calls import RunCall
from toolsdk._classify.returns import from_hook
from toolsdk._data.describe import describe
from toolsdk._data.plain import brief
from toolsdk._drivers.steps import Steps
from toolsdk._ledger.effects import MONEY
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Error, Found, changed

_LARGEST_COST = Decimal("1e60")


def preview(call: RunCall) -> Steps[Quote | Refused]:
    """A preview that fails is the call's result."""
    write = call.spec.write
    if write is None or write.preview is None:
        return NO_QUOTE
    result = yield from run_hook(call.acting_as("preview"), write.preview, partial(from_hook, writes=False))
    if isinstance(result, Found):
        gap = f"The preview is not whole: {result.note or 'there is more.'}" if result.partial else ""
        return Quote(result.value, gap)
    if isinstance(result, Error):
        message = f"The preview failed, so nothing was done. {result.message}"
        return Refused(changed(result, message=message, maybe_applied=False))
    return Refused(result)


def preview_and_price(call: RunCall) -> Steps[Quote | Refused]:
    """The cost comes after the preview, which is often where the price is."""
    quote = yield from preview(call)
    if isinstance(quote, Refused) or (source := call.spec.cost) is None:
        return quote
    if isinstance(source, str):
        amount = call.arguments.values.get(source)
    else:
        previewed = call.but(quote=quote)
        amount = yield from consult(previewed, source, previewed.public())
    try:
        if 0 <= (cost := Decimal(str(amount))) < _LARGEST_COST:
            return quote._replace(cost=cost or Decimal(0))
    except (ArithmeticError, ValueError):
        pass
    said = describe(amount) if isinstance(amount, Exception) else brief(amount)
    return Refused(Error("budget_exceeded", f"Its cost must be a number, 0 or more, and is {said}."), "cost")


def over_budget(tx: Tx, call: RunCall) -> Refused | None:
    if call.policy.budget is None or not (cost := call.quote.cost):
        return None
    budget = Decimal(str(call.policy.budget))
    left = MONEY.subtract(budget, Decimal(tx.run(call.session.id).spent))
    if cost <= left:
        return None
    message = f"It costs {cost}, and {left} of the budget of {budget} is left. Choose something that costs less."
    return Refused(Error("budget_exceeded", message), "cost")
