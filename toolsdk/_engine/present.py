"""Make a result fit for a model: its scope, its view, its size, and no secret that the tool echoed."""

from __future__ import annotations

from typing import Any

from toolsdk._call.calls import Bound
from toolsdk._classify.returns import value_reader
from toolsdk._classify.signals import passes_through
from toolsdk._data.plain import Shown, decoded, plain
from toolsdk._data.secrets import mask
from toolsdk._results.variants import (
    MAX_CHARS,
    AnyResult,
    Empty,
    Found,
    LowConfidence,
    changed,
    data_of,
    marked,
    marks,
    noted,
)

_NULLS = ("null", "none", "undefined")


def present(call: Bound, result: AnyResult) -> AnyResult:
    if (max_chars := call.policy.max_chars) != MAX_CHARS:
        result = marked(result, max_chars=max_chars)
    if result.kind != "found" and call.is_nested:
        result = marked(result, inner=True)
    if result.kind == "error":
        return changed(result, message=mask(result.message, known)) if (known := call.sensitive) else result
    if result.kind == "empty":
        return _with_scope(call, result)
    if call.spec.view is not None:
        result = _with_view(call, result)
    return _without(secrets, result) if (secrets := call.secrets) else result


def _with_view(call: Bound, result: Found[Any] | LowConfidence[Any]) -> Found[Any] | LowConfidence[Any]:
    """A view may hide the field which says that there are more pages, so the note says it."""
    view = (_view(call, result),)
    if isinstance(result, Found) and not result.partial and (gap := value_reader().hidden_gap(data_of(result))):
        result = noted(result, gap, partial=True)
    return marked(result, view=view)


def _without(secrets: tuple[str, ...], result: Found[Any] | LowConfidence[Any]) -> AnyResult:
    """The caller gets the value whole, and the model a view of it."""
    walk, view = Shown(secrets), marks(result).view
    scrubbed = walk(data_of(result) if view is None else view[0])
    text = "note" if isinstance(result, Found) else "reason"
    result = changed(result, **{text: mask(getattr(result, text), secrets)})
    return marked(result, view=(scrubbed,)) if walk.met_secret else result


def _with_scope(call: Bound, empty: Empty) -> Empty:
    """What was searched is the call's arguments, unless the author has said."""
    known, own = call.sensitive, call.spec.parameters.without_injected(call.arguments.own)
    scope = empty.scope if empty.scope and marks(empty).origin is None else own or empty.scope
    reason = mask(empty.reason, known)
    for name, value in own.items():
        if isinstance(value, str) and value.lower() in _NULLS and not _is_required(call, name):
            reason = f"{reason.rstrip('.')}. Note that {name} was the text {value!r}: leave it out to mean no value."
    return changed(empty, reason=reason, scope=mask(dict(scope), known))


def _is_required(call: Bound, name: str) -> bool:
    field = call.spec.parameters.fields.get(name)
    return field is None or field.is_required()


def _view(call: Bound, result: Found[Any] | LowConfidence[Any]) -> Any:
    if not callable(call.spec.view):
        data = plain(data_of(result))
        data = plain(decoded(data)) or data if isinstance(data, str) else data
        picked = _pick(data, call.spec.view)
        if data and _holds_records(data) and not (any(picked) if isinstance(picked, list) else picked):
            call.log("The view of tool %s names no field that its value has", call.spec.name)
        return picked
    try:
        return plain(call.spec.view(result.value if isinstance(result, Found) else result.guess))
    except Exception as error:
        if passes_through(error, call.policy.passthrough):
            raise
        call.log("The view of tool %s raised", call.spec.name, error=error)
        # The whole value is not shown instead: the view may be there to hide a part of it.
        return f"<the call worked, but its view raised {type(error).__name__}>"


def _pick(data: Any, fields: tuple[str, ...]) -> Any:
    """The named fields of each record, looking inside any envelope that has none of them."""
    if isinstance(data, list):
        return [_pick(item, fields) for item in data]
    if not isinstance(data, dict):
        return data
    if any(name in data for name in fields):
        return {name: data[name] for name in fields if name in data}
    inner = {name: _pick(value, fields) for name, value in data.items() if _holds_records(value)}
    return {name: value for name, value in inner.items() if any(value.values() if isinstance(value, dict) else value)}


def _holds_records(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_records, value)))
