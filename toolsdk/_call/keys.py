"""Where a keyed effect is filed, so that every way of writing one key finds it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from itertools import islice, product
from typing import Any

from toolsdk._data.digest import digest, hashed

_NUMBER = r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{0,99}[1-9])?"
_MOST_SLOTS = 64


def is_blank(value: Any) -> bool:
    """Models send these for an id that they do not have. As a key, one would make strangers' calls one effect."""
    if isinstance(value, str):
        return value.strip() in ("", "null", "None", "undefined")
    return value is None or (type(value) in (list, tuple, dict) and not value)


def spellings(value: Any, as_given: str) -> list[str]:
    """The digests of one part of a key: the one that it is filed under, then those that format 1 may have used."""
    if is_blank(value):
        forms: list[Any] = [None]
    elif type(value) in (list, tuple) and all(isinstance(each, str | int) for each in value):
        forms = [[_forms(each)[which] for each in value] for which in (0, -1)]
    elif isinstance(value, str | int | float | Decimal):
        forms = _forms(value)
    else:
        forms = []
    return list(dict.fromkeys([*map(digest, forms), as_given]))


def slots(tool: str, parts: Mapping[str, list[str]]) -> tuple[str, ...]:
    """The slot of a key, followed by the others that it may be found in."""
    every = product(*parts.values())
    return tuple(hashed([tool, dict(zip(parts, each, strict=True))]) for each in islice(every, _MOST_SLOTS))


def _forms(value: Any) -> list[Any]:
    """As text and then as a number, if it can be written both ways."""
    if isinstance(value, str):
        value = value.strip()
        return [value, Decimal(value)] if re.fullmatch(_NUMBER, value) and value != "-0" else [value]
    text = None if isinstance(value, bool) else _as_text(value)
    return [value] if text is None else [text, value]


def _as_text(number: float | Decimal) -> str | None:
    exact = Decimal(repr(float(number)) if isinstance(number, float) else number)
    if not exact.is_finite() or abs(exact.adjusted()) > 99:
        return None
    text = format(exact if exact else Decimal(0), "f")
    return text.rstrip("0").rstrip(".") if "." in text else text
