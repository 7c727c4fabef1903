"""Results as the ledger stores them."""

from __future__ import annotations

from typing import Any, Protocol

from toolsdk._data.frozen import FreezeMasked, FreezeReturned, thaw
from toolsdk._data.plain import plain
from toolsdk._results.variants import (
    AnyResult,
    Empty,
    Error,
    Found,
    LowConfidence,
    Recovery,
    data_of,
    marked,
    marks,
)

_VARIANTS: dict[str, type[AnyResult]] = {
    "found": Found,
    "empty": Empty,
    "error": Error,
    "low_confidence": LowConfidence,
}
_CONTENT = ("value", "note", "reason", "scope", "message", "guess")


class Returns(Protocol):
    """A tool's declared type, which gives a stored value its class back."""

    def restore(self, stored: Any, /, *, typed_in: bool) -> Any: ...


def store(result: AnyResult, secrets: tuple[str, ...] = ()) -> dict[str, Any]:
    """For a replay or an undo, which need the value whole."""
    walk = FreezeReturned(secrets)
    stored = _stored(result, walk)
    return stored | {"masked": walk.met_secret and isinstance(result, Found)}


def store_masked(result: AnyResult, known: tuple[str, ...]) -> dict[str, Any]:
    """For a result that is only looked at again, and so needs none of its secrets."""
    walk, view = FreezeMasked(known), marks(result).view
    return _stored(result, walk) | {"masked": False} | ({} if view is None else {"view": walk(view[0])})


def load(stored: dict[str, Any] | None, returns: Returns | None) -> AnyResult:
    if stored is None or stored["masked"]:
        why = "Its result was not kept" if stored is None else "Its result held a secret, which is never stored"
        message = f"It has already run. {why}, so it cannot be given again."
        return Error("conflict", message, maybe_applied=True)
    variant: Any = _VARIANTS[stored["kind"]]
    fields = {name: thaw(stored[name]) for name in variant.model_fields if name not in ("kind", "value")}
    fields["recovery"] = fields["recovery"] and Recovery(**fields["recovery"])
    if variant is Found and returns is None:
        fields["value"] = plain(thaw(stored["value"]))
    elif variant is Found and returns is not None:
        fields["value"] = returns.restore(stored["value"], typed_in=stored.get("typed_in", False))
    result: AnyResult = variant(**fields)
    return marked(result, view=(thaw(stored["view"]),)) if "view" in stored else result


def _stored(result: AnyResult, walk: FreezeReturned) -> dict[str, Any]:
    fields = vars(result) | {"value": data_of(result)} if isinstance(result, Found) else vars(result)
    stored = {name: walk(each) if name in _CONTENT else each for name, each in fields.items() if name != "_marks"}
    stored["recovery"] = result.recovery and vars(result.recovery) | {"advice": walk(result.recovery.advice)}
    if walk.is_cut and isinstance(result, Found):
        note = f"{stored['note'] or ''} The value was too large to store, so a part of it is left out.".strip()
        stored |= {"partial": True, "note": note}
    return stored | {"cut": True} if walk.is_cut or marks(result).cut else stored
