"""Weigh a `Found` by the scores in its value."""

from __future__ import annotations

import math
from itertools import compress
from typing import Any

from toolsdk._data.objects import fields_of
from toolsdk._data.walk import from_table
from toolsdk._declare.spec import Scored
from toolsdk._results.variants import AnyResult, Found, LowConfidence, data_of, marked, noted

_ROUNDING = 1e-9  # 0.9 - 0.85 is a little over 0.05 in floating point.


def weigh(found: Found[Any], scored: Scored) -> AnyResult:
    whole = data_of(found)
    value = from_table(whole) if hasattr(type(whole), "columns") and isinstance(scored.score, str) else whole
    several = isinstance(value, list | tuple) and not hasattr(value, "_fields")
    items = list(value) if several else [value]
    if not items:
        return found
    # A distance is turned round, so that from here on higher is better.
    sign, limit = (1, scored.at_least or 0.0) if scored.at_most is None else (-1, scored.at_most)
    merits = [_merit(item, scored, sign) for item in items]
    ranked = sorted(zip(merits, items, strict=True), key=lambda pair: -pair[0])
    passes = [merit >= sign * limit for merit in merits]
    best, strong = ranked[0][0], ranked[: sum(passes)]
    confidence = _confidence(sign * best, limit, sign)
    if not strong:
        reason = f"The best score is {sign * best:g}" if best > -math.inf else "There is no score"
        guess = [item for _, item in ranked] if several else whole
        return LowConfidence(guess, confidence, f"{reason}, and {limit:g}{' or less' if sign < 0 else ''} is needed.")
    margin = scored.margin
    tied = [item for merit, item in strong if margin is not None and best - merit <= margin + _ROUNDING]
    if len(tied) > 1:
        reason = f"{len(tied)} candidates tie: their scores are within {margin:g} of each other."
        return marked(LowConfidence(tied, confidence, reason), tie=True)
    return _without_weak(found, items, passes, f"{'over' if sign < 0 else 'under'} {limit:g}")


def _without_weak(found: Found[Any], items: list[Any], passes: list[bool], shortfall: str) -> AnyResult:
    if all(passes):
        return found
    whole = data_of(found)
    kept = whole.iloc[passes] if hasattr(whole, "iloc") else list(compress(items, passes))  # A data frame stays one.
    note = f"{passes.count(False)} of {len(items)} items scored {shortfall} and were dropped."
    return noted(marked(found, data=None), note, value=tuple(kept) if isinstance(whole, tuple) else kept)


def _confidence(score: float, limit: float, sign: int) -> float:
    """From 0 to 1. On a scale that has no top, such as BM25's, meeting the limit exactly gives one half."""
    if not math.isfinite(score):
        return 0.0
    as_fraction = score if sign > 0 else 1 - score
    confidence = as_fraction if 0 <= limit <= 1 else 0.5 + sign * (score - limit) / (2 * abs(limit))
    return min(max(confidence, 0.0), 1.0)


def _merit(item: Any, scored: Scored, sign: int) -> float:
    """A missing or unusable score ranks below every real one."""
    try:
        if callable(scored.score):
            score: Any = scored.score(item)
        elif isinstance(fields := fields_of(item), dict) and scored.score in fields:
            score = fields[scored.score]
        else:
            score = getattr(item, scored.score)
        return sign * float(score) if math.isfinite(float(score)) and not isinstance(score, bool) else -math.inf
    except (LookupError, AttributeError, TypeError, ValueError, ArithmeticError):
        return -math.inf
