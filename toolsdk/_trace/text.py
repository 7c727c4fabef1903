"""Data, times and counts as a person reads them."""

from __future__ import annotations

import json
from datetime import UTC, datetime

# JSON data as JSON text, whose quotes show where a string ends. It still has to pass through `safe`.
quoted = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
