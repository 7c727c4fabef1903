"""Results as the ledger stores them."""

from __future__ import annotations

from typing import Any

from toolsdk._data.frozen import FreezeReturned, thaw
from toolsdk._data.plain import plain
from toolsdk._declare.returns import Returns
from toolsdk._results.variants import AnyResult, Empty, Error, Found, LowConfidence, Recovery, data_of


def store(result: AnyResult, secrets: tuple[str, ...] = ()) -> dict[str, Any]:
    walk = FreezeReturned(secrets)
    fields = vars(result) | {"value": data_of(result)} if isinstance(result, Found) else vars(result)
    stored = {
        name: each if each is None or type(each) is bool else walk(each)
        for name, each in fields.items()
        if name != "_marks"
    }
    return stored | {"masked": walk.met_secret and isinstance(result, Found)}


def load(stored: dict[str, Any], returns: Returns | None) -> AnyResult:
    fields = {
        name: thaw(value) for name, value in stored.items() if name not in ("kind", "masked", "typed_in", "value")
    }
    fields["recovery"] = fields["recovery"] and Recovery(**fields["recovery"])
    if stored["masked"]:
        return Error(
            "conflict",
            "This call has already succeeded and did not run again. Its result held a secret, which is never stored, "
            "so the result cannot be given again.",
            maybe_applied=True,
        )
    if stored["kind"] == "found":
        if returns is None:
            return Found(plain(thaw(stored["value"])), **fields)
        return Found(returns.restore(stored["value"], typed_in=stored.get("typed_in", False)), **fields)
    variants: dict[str, type[AnyResult]] = {"empty": Empty, "error": Error, "low_confidence": LowConfidence}
    return variants[stored["kind"]](**fields)
