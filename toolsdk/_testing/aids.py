"""A toolbox, an approver and an assertion for everyday tests."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, final

from toolsdk._box.toolbox import Toolbox
from toolsdk._checks import require
from toolsdk._declare.policy import Decision, Policy
from toolsdk._errors import near_match
from toolsdk._ledger.records import InboxItem
from toolsdk._results.variants import VARIANTS, AnyResult
from toolsdk._testing.clock import FakeClock

R = TypeVar("R", bound=AnyResult)


def throwaway_toolbox(
    tools: Iterable[Callable[..., Any]], *, policy: Policy | None = None, clock: FakeClock | None = None
) -> Toolbox:
    """A toolbox that writes no file and never sleeps. Pass a clock of your own to move time."""
    return Toolbox(tools, policy=policy, ledger=":memory:", clock=clock or FakeClock())


@final
class ScriptedApprover:
    """An `approve` hook that gives these answers in order. `asked` lists the items that it was shown.

    One request too many raises `UsageError`.
    """

    def __init__(self, *answers: bool | Decision | None) -> None:
        for answer in answers:
            is_valid = isinstance(answer, bool | Decision | None)
            require(is_valid, f"Each answer is True, False, a Decision or None for 'later', not {answer!r}.")
        self._answers = answers
        self.asked: list[InboxItem] = []

    def __call__(self, item: InboxItem) -> bool | Decision | None:
        self.asked.append(item)
        # Any exception but a UsageError would count as "not a yes", and the test would go on.
        require(
            len(self.asked) <= len(self._answers),
            f"The approver has no answer left for request {len(self.asked)}: {item.tool} {item.args}. {item.reason}",
        )
        return self._answers[len(self.asked) - 1]


def assert_result(result: object, variant: type[R], /, **fields: object) -> R:
    """Assert that `result` is this variant with these fields, and return it. `tier` stands for `recovery.tier`."""
    __tracebackhide__ = True
    require(variant in VARIANTS, f"Name the variant to expect: Found, Empty, Error or LowConfidence, not {variant!r}.")
    known = [*variant.model_fields, "tier"]
    for name in fields:
        require(name in known, f"{variant.__name__} has no field `{name}`.{near_match(name, known)}")
    if not isinstance(result, VARIANTS):
        hint = "Await it." if hasattr(result, "__await__") else "Is the function a tool?"
        raise AssertionError(f"Expected {variant.__name__}, but got {result!r:.200}, which is no result. {hint}")
    if not isinstance(result, variant):
        raise AssertionError(f"Expected {variant.__name__}, but got {result}")
    actual = vars(result) | {"tier": result.recovery and result.recovery.tier}
    wrong = [f"{name} is {actual[name]!r}, not {value!r}" for name, value in fields.items() if actual[name] != value]
    if wrong:
        raise AssertionError(f"{'; '.join(wrong)}. The result is {result}")
    return result
