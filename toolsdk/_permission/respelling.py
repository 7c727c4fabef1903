"""Give the body a guarded name in the Unicode form that its source has.

A file may be listed with "é" as two characters, or with a narrow space. A model can write only the usual form, which
its guard would refuse for ever and which would not open the file.
"""

from __future__ import annotations

from typing import Any

from toolsdk._call.arguments import Arguments
from toolsdk._call.binding import bind
from toolsdk._call.run_calls import RunCall, in_call
from toolsdk._declare.parameters import EXTRAS
from toolsdk._drivers.steps import Steps
from toolsdk._guards.base import RunView, ValueGuard
from toolsdk._guards.sources import texts_in
from toolsdk._ledger.transaction import Tx
from toolsdk._results.variants import Error


def respelled(call: RunCall) -> Steps[Arguments | None]:
    """It comes before the call's identity is taken, so that both spellings are one call."""
    parameters = call.spec.parameters
    unsure = [
        (name, text, guards)
        for name, annotation in parameters.guarded
        for _, value, guards in parameters.guarded_in(name, annotation, call.arguments.values)
        for text in texts_in(value)
        if " " in text or not text.isascii()
    ]
    if not (unsure and (found := (yield from in_call(call, "read", _source_spellings, unsure)))):
        return None
    given = {
        name: _replaced(value, found.get(name if name in parameters else EXTRAS, {}))
        for name, value in call.arguments.given.items()
    }
    return None if isinstance(arguments := bind(call, given), Error) else arguments


def _source_spellings(
    tx: Tx, call: RunCall, unsure: list[tuple[str, str, list[ValueGuard]]]
) -> dict[str, dict[str, str]]:
    run = RunView(tx, call.session.id)
    found: dict[str, dict[str, str]] = {}
    for name, text, guards in unsure:
        forms = {form for guard in guards for form in guard.lookalikes(text, run)}
        if len(forms) == 1 and text not in forms:  # Between two that look alike, the model's own spelling decides.
            found.setdefault(name, {})[text] = forms.pop()
    return found


def _replaced(value: Any, spellings: dict[str, str]) -> Any:
    if type(value) is dict:
        return {_replaced(key, spellings): _replaced(item, spellings) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, spellings) for item in value)
    return spellings.get(value, value) if type(value) is str else value
