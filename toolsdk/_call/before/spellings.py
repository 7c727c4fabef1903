"""Give the body a guarded name in the Unicode form that its source has.

A file may be listed with "é" as two characters, or with a narrow space. A model can write only the usual form, which
its guard would refuse for ever and which would not open the file.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from toolsdk._call.before import arguments, sightings
from toolsdk._call.state import CallState
from toolsdk._call.steps import Steps, in_call
from toolsdk._declare.annotations import Marker
from toolsdk._declare.guards import From, Pinned
from toolsdk._declare.parameters import EXTRAS
from toolsdk._declare.repairs import spelling
from toolsdk._ledger.facts import read_facts
from toolsdk._ledger.transaction import Tx


def respell(call: CallState) -> Steps[None]:
    """It comes before the call's identity is taken, so that both spellings are one call."""
    assert call.args is not None and isinstance(call.given, dict)
    unsure = [
        (name, text, markers)
        for name, annotation in call.spec.parameters.guarded
        for _, value, markers in call.spec.parameters.guarded_in(name, annotation, call.args)
        for text in sightings.texts_in(value)
        if " " in text or not text.isascii()
    ]
    found = (yield from in_call(call, partial(_source_spellings, unsure), "read")) if unsure else {}
    if found:
        as_sent, known = call.given, call.spec.parameters
        call.given = {
            name: _replaced(value, found.get(name if name in known else EXTRAS, {})) for name, value in as_sent.items()
        }
        if arguments.bind(call) is not None:
            call.given = as_sent


def _source_spellings(
    unsure: list[tuple[str, str, list[Marker]]], tx: Tx, call: CallState
) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for name, text, markers in unsure:
        forms = {
            form
            for each in markers
            if isinstance(each, From)
            for form in sightings.forms_of(tx, call.run.id, each, text)
        }
        facts = (read_facts(tx, call.run.id).get(each.fact) for each in markers if isinstance(each, Pinned))
        forms |= {fact for fact in facts if isinstance(fact, str) and spelling(fact) == spelling(text)}
        if len(forms) == 1 and text not in forms:  # Between two that look alike, the model's own spelling decides.
            found.setdefault(name, {})[text] = forms.pop()
    return found


def _replaced(value: Any, spellings: dict[str, str]) -> Any:
    if type(value) is dict:
        return {_replaced(key, spellings): _replaced(item, spellings) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, spellings) for item in value)
    return spellings.get(value, value) if type(value) is str else value
