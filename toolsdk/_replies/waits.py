"""How long a service asks its caller to wait. Where a value can be read two ways, the longer wait wins."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

_LONGEST = 1e12  # An absurd wait stays absurd, but finite.
_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = re.compile(r"(\d+\.?\d*(?:e\+?\d+)?|\.\d+) ?(ms|[smhd]?)(?:econd|ec|inute|in|our|ay)?s?")
_ASKS = ("retryafter", "retryafterseconds", "retryinseconds", "retrydelay")
_RESET = re.compile(r"rate-?limit.*reset|reset.*rate-?limit")


def asked_wait(headers: Mapping[str, str], said: Mapping[str, Any], *, throttled: bool) -> float | None:
    """Seconds, from `Retry-After` and its kin, from the body's fields, or else from a spent rate limit's reset."""
    waits = []
    for name, value in (*headers.items(), *said.items()):
        if name.replace("-", "").removesuffix("ms").endswith(_ASKS):
            wait = _seconds(str(value), headers)
            waits.append(wait / 1000 if wait and name.endswith("ms") else wait)
    if throttled and all(wait is None for wait in waits):
        waits = [_until_reset(reset, headers) for reset in _spent_resets(headers)]
    return max((wait for wait in waits if wait is not None), default=None)


def _spent_resets(headers: Mapping[str, str]) -> Iterator[str]:
    """When each rate limit that has no requests left is reset. A `RateLimit` header may list several."""
    for name in filter(_RESET.search, headers):
        if headers.get(name.replace("reset", "remaining"), "0") == "0":
            yield headers[name]
    listed = headers.get("ratelimit", "")
    for policy in listed.split(",") if ";" in listed else [listed]:
        if not re.search(r"\b(?:r|remaining)=0*[1-9]", policy):
            yield from re.findall(r"\b(?:t|reset)=(\d+)", policy)


def _seconds(text: str, headers: Mapping[str, str]) -> float | None:
    """From "3.5", "1m30s", a date, or several of these where the header was repeated. None for anything else."""
    text = text.strip(' \t"+')
    if text.isdecimal():
        return min(float(text), _LONGEST)
    parts = text[:200].lower().split(",")
    if text and not any(_AMOUNT.sub("", part).strip() for part in parts):
        sums = (sum(float(amount) * _UNITS[unit] for amount, unit in _AMOUNT.findall(part)) for part in parts)
        return min(max(sums), _LONGEST) or None
    moments = [moment for part in re.split(r"(?<=GMT), ", text) if (moment := _moment(part)) is not None]
    return max(max(moments) - _now(headers), 0.0) if moments else None


def _until_reset(text: str, headers: Mapping[str, str]) -> float | None:
    wait = _seconds(text, headers)
    if wait is None or wait < 1e9:
        return wait
    epoch = float(text) / 1000 if text.isdecimal() and len(text) == 13 else wait
    return max(epoch - _now(headers), 0.0)


def _now(headers: Mapping[str, str]) -> float:
    """By the service's clock where it gives one, since ours may be ahead."""
    return _moment(headers.get("date", "")) or time.time()


def _moment(text: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError, IndexError, TypeError):
            moment = parse(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return None
