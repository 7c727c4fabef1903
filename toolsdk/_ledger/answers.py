"""The answers that the SDK's own questions offer, and what each does to its run."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any, NamedTuple

from toolsdk._checks import require
from toolsdk._ledger import items
from toolsdk._ledger.allowances import MONEY
from toolsdk._ledger.records import ItemRecord, RunRecord
from toolsdk._ledger.transaction import Tx

_TO_STOP = '"stop" to stop the run until the user writes again'
_AMOUNT = r"[$€£]? ?(?P<amount>(?:\d{1,3}(?:,\d{3})+|\d{1,30})(?:\.(?:\d\d?|\d{4,20}))?)"
_RAISE = rf"(?:raise|increase)(?: it| budget| the budget)?(?: (?P<how>to|by) {_AMOUNT})?"
_MEANT_TO_RAISE = (
    r"(?:raise|increase)(?: it| budget| the budget| the limit| to| by)\b|"
    r"\W?\d[\d.,]*$|(?:raise|yes|ok|okay|approved?|go ahead)$"
)
_STOP = (
    r"(?:no\W+)?(?:(?:stop|abort|cancel|halt)(?: it| now| here| the run)*|(?:do not|don.?t) (?:continue|go on))"
    r"(?:[,.:;!] .*)?"
)


class Offer(NamedTuple):
    options: list[str]
    text: str


GO_ON = Offer(["continue", "stop"], f'Answer "continue" or give advice to let it go on, or {_TO_STOP}.')
BUDGET = Offer(
    ["raise the budget", "keep the budget", "stop"],
    'Answer "raise the budget" to allow this call, and add an amount (raise the budget to 500) to allow more. '
    f'Answer "keep the budget" or give advice to let the run go on within it, or {_TO_STOP}.',
)


class Told(NamedTuple):
    """What the model reads of an answer."""

    text: str
    is_acted_on: bool
    """It was one of the options, so the advice that was given before it no longer holds."""


def record(tx: Tx, item: ItemRecord, text: str, by: str | None) -> Told:
    """If it raises `UsageError`, it has changed nothing."""
    run, choice = tx.run(item.run_id), _choice(text)
    asked = next((each for each in run.questions.values() if each["id"] == item.id), {})
    raised = _raised_budget(run, asked, choice) if "budget" in asked else None
    items.set_status(tx, item, "answered", by=by, text=text)
    items.close_questions(tx, run, lambda question: question["id"] == item.id)
    run.human_inputs += 1
    said = f"A person answered: {text}"
    if "stop" in item.options and (re.fullmatch(_STOP, choice) or (choice == "no" and "budget" not in asked)):
        # The other questions about a tool offer to let the run go on, and no answer can do that now.
        items.close_questions(tx, run, lambda question: question["tool"] is not None and question["about"] != "tie")
        items.stop(tx, run, items.STOPPED_BY_A_PERSON)
        return Told(f"The run is stopped, so make no more calls, and tell the user. {said}", True)
    items.person_answered(tx, run, item.tool)
    if raised is not None:
        run.budgets[asked["budget"]] = str(raised)
        return Told(f"The budget is now {raised}, so make the call again. {said}", True)
    if "budget" in asked:
        return Told(f"The budget has not been raised, so go on within it. {said}", True)
    return Told(f"You may go on. {said}", True) if choice in item.options else Told(said, False)


def _choice(text: str) -> str:
    """Case, quotes, a full stop and a polite word do not make it another answer."""
    words = " ".join(text.casefold().split()).strip("\"'“”‘’`.! ")  # noqa: RUF001
    return re.sub(r"^(?:(?:yes|ok|okay|please)\W+)+|\W+please$", "", words)


def _raised_budget(run: RunRecord, asked: dict[str, Any], choice: str) -> Decimal | None:
    """Only the words that were offered raise it, since "do not raise it" and "raise it next week" must not."""
    if not re.match(_MEANT_TO_RAISE, choice):
        return None
    budget = Decimal(run.budgets.get(asked["budget"], asked["budget"]))
    needed, wish = MONEY.add(Decimal(run.spent), Decimal(asked["cost"])), re.fullmatch(_RAISE, choice)
    fix = f'Answer "raise the budget", or give a plain amount, as in "raise the budget to {needed}".'
    require(wish, f"It is not clear whether to raise the budget, or how far. {fix}")
    if wish is None or wish["how"] is None:
        return max(needed, budget)
    raised = MONEY.add(Decimal(wish["amount"].replace(",", "")), budget if wish["how"] == "by" else 0)
    require(raised >= needed, f"A budget of {raised} would not allow this call. {fix}")
    return raised
