"""What a run remembers of its results, for the guards of later calls. Each is a memo, found by index."""

from __future__ import annotations

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from toolsdk._call.state import CallState
from toolsdk._data.digest import digest, hashed
from toolsdk._data.plain import decoded, plain
from toolsdk._data.secrets import MASK, looks_secret, mask_text
from toolsdk._declare.guards import From
from toolsdk._declare.repairs import spelling
from toolsdk._ledger.records import RunRecord
from toolsdk._ledger.transaction import Tx

_NEIGHBOURS = 100
_SUCCESSES = 20  # Kept beside the first, for when later ones are undone.
_LONGEST_ID = 200


def gather(call: CallState, value: Any, secrets: tuple[str, ...]) -> dict[str, str | None]:
    """The values in a result that some `From` asks about: a memo's name, and the text if it may be shown."""
    tool = call.spec.name
    keys = call.run.watched[tool].keys if tool in call.run.watched else set()
    found = {}
    for key, text, is_secret in _scalars(plain(value, secrets), None, False, 0) if keys else ():
        for wanted in keys & {key, None}:
            hidden = is_secret or len(text) > _LONGEST_ID or mask_text(text) != text
            found[_name(From(tool, wanted), text)] = None if hidden else text
    return found


def record_values(tx: Tx, run: RunRecord, values: dict[str, str | None], *, tied: bool) -> None:
    for name, text in values.items():
        if text is not None and (usual := spelling(text)) != text:
            forms = _forms_name(name.removesuffix(_suffix(text)), usual)
            tx.remember(run.id, {forms: sorted({*(tx.memo(run.id, forms) or ()), text})})
        if tied:  # A tie's candidates count only once a person has spoken.
            tx.remember(run.id, {name: tx.memo(run.id, name) or [text, run.human_inputs + 1]})
        else:
            tx.remember(run.id, {name: [text, 0]})


def record_success(tx: Tx, call: CallState, effect_id: str | None) -> None:
    tool = call.spec.name
    for same in call.run.watched[tool].same if tool in call.run.watched else ():
        for name in {success_name(tool, (), {}), success_name(tool, same, call.args or {})}:
            earlier = [each for each in tx.memo(call.run.id, name) or [] if each != effect_id] if effect_id else []
            tx.remember(call.run.id, {name: [*earlier[:1], *earlier[1:][-_SUCCESSES:], effect_id]})


def has_succeeded(tx: Tx, run_id: str, name: str) -> bool:
    """A read's success stands for good, and a write's until it is undone."""
    successes = reversed(tx.memo(run_id, name) or [])
    return any(each is None or ((effect := tx.effect(each)) and effect.state == "done") for each in successes)


def success_name(tool: str, same: tuple[str, ...], args: dict[str, Any]) -> str:
    return f"succeeded {tool} {digest({name: args.get(name) for name in same})}"


def waits_for_person(tx: Tx, run: RunRecord, source: From, text: str) -> bool | None:
    """None if the tool never gave this value. True if it did, in a tie that no person has spoken to."""
    memo = tx.memo(run.id, _name(source, text))
    return None if memo is None else bool(run.human_inputs < memo[1])


def forms_of(tx: Tx, run_id: str, source: From, text: str) -> list[str]:
    """This value if the tool gave it, or else those that it gave which differ only in their Unicode form."""
    if tx.memo(run_id, _name(source, text)):
        return [text]
    usual = spelling(text)
    return [
        *(tx.memo(run_id, _forms_name(_prefix(source), usual)) or ()),
        *([usual] if tx.memo(run_id, _name(source, usual)) else ()),
    ]


def neighbours(tx: Tx, run_id: str, source: From, text: str) -> list[str | None]:
    """Values that the tool gave which sort near this one."""
    return [
        memo[0] for memo in tx.memos_around(run_id, _prefix(source), _prefix(source) + _sort_key(text), _NEIGHBOURS)
    ]


def as_text(value: Any) -> str:
    """An id is the same id as a number or as its digits, and 255 is 255.0."""
    return format(Decimal(repr(value)).normalize(), "f") if isinstance(value, float) else str(value)


def texts_in(value: Any) -> list[str]:
    """Each id in an argument."""
    return _texts(plain(value))


def _texts(data: Any) -> list[str]:
    if isinstance(data, list | dict):
        return [text for item in (data.values() if isinstance(data, dict) else data) for text in _texts(item)]
    return [] if data is None else [as_text(data)]


def _name(source: From, text: str) -> str:
    return f"{_prefix(source)}{_suffix(text)}"


def _forms_name(prefix: str, usual: str) -> str:
    return f"forms that {prefix}{hashed(usual)}"


def _suffix(text: str) -> str:
    return f"{_sort_key(text)} {hashed(text)}"


def _prefix(source: From) -> str:
    return f"gave {source.tool} {json.dumps(source.key)} "


def _sort_key(text: str) -> str:
    """Brings together the values that differ only in case, spacing or their end, and gives none of them away."""
    folded = text.strip().casefold()
    return "".join(hashed(folded[:length])[:2] for length in (3, 6, 10, 16)) + hashed(folded)[:6]


def _scalars(data: Any, key: str | None, is_secret: bool, depth: int) -> Iterator[tuple[str | None, str, bool]]:
    if depth > 200:
        return
    if isinstance(data, dict):
        for name, value in data.items():
            yield None, name, is_secret
            yield from _scalars(value, name, is_secret or looks_secret(name[:100]), depth + 1)
    elif isinstance(data, list):
        for item in data:
            yield from _scalars(item, key, is_secret, depth + 1)
    elif data is not None and data != MASK:
        yield key, as_text(data), is_secret
        if isinstance(data, str):
            yield from _scalars(decoded(data), key, is_secret, depth + 1)
