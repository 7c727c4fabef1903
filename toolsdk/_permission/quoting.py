"""A call's preview, its cost, and what it would use of each limit."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from toolsdk._attempts.hooks import consult
from toolsdk._attempts.running import run_hook
from toolsdk._call.calls import NO_QUOTE, Quote
from toolsdk._call.endings import Refused
from toolsdk._call.run_calls import RunCall
from toolsdk._classify.returns import from_hook
from toolsdk._data.describe import describe
from toolsdk._data.digest import hashed
from toolsdk._data.plain import brief
from toolsdk._data.spelling import spelling
from toolsdk._declare.side_effects import Call
from toolsdk._drivers.steps import Steps
from toolsdk._guards.sources import texts_in
from toolsdk._ledger.allowances import Use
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
    if isinstance(quote, Quote) and call.spec.cost is not None:
        quote = yield from _with_cost(call.but(quote=quote), call.spec.cost)
    if isinstance(quote, Quote) and call.policy.limits:
        quote = yield from _with_uses(call.but(quote=quote))
    return quote


def _with_cost(call: RunCall, source: str | Callable[[Call], Any]) -> Steps[Quote | Refused]:
    if isinstance(source, str):
        amount = call.arguments.values.get(source)
    else:
        amount = yield from consult(call, source, call.public())
    try:
        if 0 <= (cost := Decimal(str(amount))) < _LARGEST_COST:
            return call.quote._replace(cost=cost or Decimal(0))
    except (ArithmeticError, ValueError):
        pass
    said = describe(amount) if isinstance(amount, Exception) else brief(amount)
    return Refused(Error("budget_exceeded", f"Its cost must be a number, 0 or more, and is {said}."), "cost")


def _with_uses(call: RunCall) -> Steps[Quote | Refused]:
    uses = []
    for limit in call.spec.limits_in(call.policy):
        whose = None if limit.by is None else (yield from consult(call, limit.by, call.public()))
        if isinstance(whose, Exception):
            message = f"The `by` of the limit {limit.name!r} raised {describe(whose)}, which denies."
            return Refused(Error("denied", message))
        unit, amount = ("calls", Decimal(1)) if limit.cost is None else ("cost", call.quote.cost)
        # Another spelling of a customer's id must not open a second allowance.
        allowance = hashed([limit.name, unit, [spelling(text).strip().casefold() for text in texts_in(whose)]])
        uses += [(limit, Use(allowance, str(amount), float(limit.per)))] if amount else []
    return call.quote._replace(uses=tuple(uses))
