"""Stand-ins for the names of arguments that a model's provider refuses, such as `$filter`.

An adapter shows the model a legal name that ends in `_` and the CRC-32 of the real one. It is read back here, and not
in each adapter, because some adapters are given only a run, and a call may be made by a process that showed no schema.
"""

from __future__ import annotations

import zlib
from collections.abc import Collection
from typing import Any

from toolsdk._results.variants import Error


def with_real_names(given: dict[str, Any], names: Collection[str]) -> dict[str, Any] | Error:
    by_ending = {f"_{zlib.crc32(name.encode(errors='replace')):08x}": name for name in names}
    renamed: dict[str, Any] = {}
    for name, value in given.items():
        real = name if name in names else by_ending.get(name[-9:], name)
        if real in renamed:
            return Error("invalid_arguments", f"{real}: was given under two names. Give it once.")
        renamed[real] = value
    return renamed
