"""Ask a tool's `verify` whether a write happened."""

from __future__ import annotations

from typing import Any

from toolsdk._attempts.running import run_hook
from toolsdk._call.calls import Bound
from toolsdk._data.frozen import freeze_returned
from toolsdk._declare.side_effects import Hook
from toolsdk._drivers.steps import Steps
from toolsdk._results.variants import VARIANTS, AnyResult, Empty, Error, Found, changed, words_of


def verify(call: Bound, hook: Hook) -> Steps[AnyResult]:
    answer = yield from run_hook(call.acting_as("verify"), hook, _read_verdict)
    said = "happened" if isinstance(answer, Found) else "did not happen" if did_not_happen(answer) else "unknown"
    call.note("verify", effect=call.key, answer=said, detail=words_of(answer))
    if isinstance(answer, Found) and not call.spec.returns.fits(answer.value, strict=True):
        typed = call.spec.returns.restore(freeze_returned(answer.value))  # This is how a replay will give it.
        return changed(answer, value=typed) if call.spec.returns.fits(typed, strict=True) else answer
    return answer


def did_not_happen(answer: AnyResult) -> bool:
    return isinstance(answer, Empty) and answer.conclusive


def _read_verdict(raw: Any, *_: object) -> AnyResult:
    """No bare value is taken for a yes: `False` and `{"charged": false}` are values too."""
    if isinstance(raw, VARIANTS):
        return raw
    return Error("invalid_output", f"`verify` must return Found(value) or Empty(reason), not {type(raw).__name__}.")
