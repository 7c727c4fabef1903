"""`From`. Each value that its tool gives is a memo: the text if it may be shown, and from which input on it counts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, final

from toolsdk._checks import require
from toolsdk._data.depth import MAX_DEPTH
from toolsdk._data.plain import brief, decoded, plain
from toolsdk._data.secrets import MASK, looks_secret, mask_text
from toolsdk._data.spelling import spelling
from toolsdk._errors import near_match
from toolsdk._guards.base import GuardedValue, Note, Problem, RunView, SourceResult, ValueGuard
from toolsdk._ledger import memos

_NEIGHBOURS = 100
_LONGEST_ID = 200
_MOST_WRITTEN = 200


@final
@dataclass(frozen=True)
class From(ValueGuard):
    """In `Annotated[...]`: the value must be one that `tool` gave under `key` in this run. No key: anywhere.

    The value must match byte for byte. It may be at any depth of the result, and inside JSON text. With no `key`, any
    value or mapping key counts. Only results that came while the guard was declared count.

    Several `From`s on one parameter are alternatives. They also work in lists, nested models and `**kwargs`.

    When two results match equally well, the model may not pick one by itself. Once a person has spoken, it may use
    either.
    """

    tool: str
    key: str | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.tool, str), f"From takes a tool's name, not {self.tool!r}.")
        require(isinstance(self.key, str | None), f"From takes one key, not {self.key!r}. Use one From for each.")

    @property
    def source(self) -> str:
        return self.tool

    def note(self, result: SourceResult) -> Note:
        values: dict[str, str | None] = {}
        forms: dict[str, set[str]] = {}
        for key, text, is_secret in _scalars(result.read_value(), None, False, 0):
            if self.key in (None, key):
                is_hidden = is_secret or len(text) > _LONGEST_ID or mask_text(text) != text
                values[self._memo(text)] = None if is_hidden else text
                if not is_hidden and (usual := spelling(text)) != text:
                    forms.setdefault(memos.forms_given(self.tool, self.key, usual), set()).add(text)

        def remember(run: RunView, effect_id: str | None) -> None:
            # When several candidates tie, the model may use one only after a person's next message.
            counts_from = run.tx.run(run.id).human_inputs + 1 if result.is_tie else 0
            earlier = run.tx.memos(run.id, [*forms, *(values if result.is_tie else ())])
            run.tx.remember(run.id, {name: [text, counts_from] for name, text in values.items() if name not in earlier})
            run.tx.remember(run.id, {name: sorted({*earlier.get(name, ()), *new}) for name, new in forms.items()})

        return remember

    def problems(self, values: list[GuardedValue], run: RunView) -> Iterator[Problem]:
        """Several `From` on one value are alternatives, so each of them answers for all."""
        chosen = [(each, text) for each in values if not each.is_default for text in texts_in(each.data)]
        for (each, text), waits in zip(chosen, _waits(chosen, run), strict=True):
            if False in waits or any(False in other for other in _waits(_as_written(each, text), run)):
                continue
            got = MASK if each.is_secret else brief(text)
            tied = f"{got} is one of several candidates that tie. Ask the user which one is meant."
            yield Problem(each, "tie", tied) if waits else Problem(each, "unseen", _never_given(each, text, got, run))

    def can_be_met(self, run: RunView) -> bool:
        return bool(self._neighbours("", run))

    def lookalikes(self, text: str, run: RunView) -> list[str]:
        usual = spelling(text)
        exact, in_usual_form, forms = self._memo(text), self._memo(usual), memos.forms_given(self.tool, self.key, usual)
        found = run.tx.memos(run.id, {exact, in_usual_form, forms})
        return [text] if exact in found else [*found.get(forms, ()), *([usual] if in_usual_form in found else ())]

    def _memo(self, text: str) -> str:
        return memos.value_given(self.tool, self.key, text)

    def _neighbours(self, text: str, run: RunView) -> list[str | None]:
        """Values that the tool gave which sort near this one."""
        prefix = memos.values_given(self.tool, self.key)
        return [memo[0] for memo in run.tx.memos_around(run.id, prefix, self._memo(text), _NEIGHBOURS)]


def texts_in(value: Any) -> list[str]:
    """Each id in an argument."""
    return _texts(plain(value))


def _sources(value: GuardedValue) -> list[From]:
    return [guard for guard in value.guards if isinstance(guard, From)]


def _waits(chosen: list[tuple[GuardedValue, str]], run: RunView) -> list[set[bool]]:
    """For each text, and each source that gave it: whether that was in a tie which still waits for a person."""
    names = [[source._memo(text) for source in _sources(each)] for each, text in chosen]
    found = run.tx.memos(run.id, {name for several in names for name in several})
    inputs = run.tx.run(run.id).human_inputs if any(counts_from for _, counts_from in found.values()) else 0
    return [{inputs < found[name][1] for name in several if name in found} for several in names]


def _as_written(guarded: GuardedValue, text: str) -> list[tuple[GuardedValue, str]]:
    """How the caller wrote a value that validation has respelled, such as a time or a UUID."""
    parts = guarded.value if isinstance(guarded.value, list | tuple | set | frozenset) else [guarded.value]
    part = next((each for each in parts if texts_in(each) == [text]), "")
    return [(guarded, raw) for raw in texts_in(guarded.given)[:_MOST_WRITTEN] if guarded.reads_as(raw, part)]


def _never_given(guarded: GuardedValue, text: str, got: str, run: RunView) -> str:
    sources = _sources(guarded)
    tools = " or ".join(dict.fromkeys(source.tool for source in sources))
    near = [each for source in sources for each in source._neighbours(text, run)]
    if not near:
        key = f" as {sources[0].key!r}" if sources[0].key else ""
        return f"it must be a value that {tools} gave{key}, and this run has none yet. Call {tools} first, to get one."
    hint = "" if guarded.is_secret else near_match(text, [each for each in near if each and each != text])
    return f"{got} is not a value that {tools} gave in this run. Copy one exactly from its result.{hint}"


def _as_text(value: Any) -> str:
    """An id is the same id as a number or as its digits, and 255 is 255.0."""
    return format(Decimal(repr(value)).normalize(), "f") if isinstance(value, float) else str(value)


def _texts(data: Any) -> list[str]:
    if isinstance(data, list | dict):
        return [text for item in (data.values() if isinstance(data, dict) else data) for text in _texts(item)]
    return [] if data is None else [_as_text(data)]


def _scalars(data: Any, key: str | None, is_secret: bool, depth: int) -> Iterator[tuple[str | None, str, bool]]:
    if depth > 2 * MAX_DEPTH:  # JSON inside a text counts too.
        return
    if isinstance(data, dict):
        for name, value in data.items():
            yield None, name, is_secret
            yield from _scalars(value, name, is_secret or looks_secret(name[:100]), depth + 1)
    elif isinstance(data, list):
        for item in data:
            yield from _scalars(item, key, is_secret, depth + 1)
    elif data is not None and data != MASK:
        yield key, _as_text(data), is_secret
        if isinstance(data, str):
            yield from _scalars(decoded(data), key, is_secret, depth + 1)
