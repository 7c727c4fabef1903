"""Check a call's guards. A refusal names what is missing and the next valid step."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from toolsdk._call.before import sightings
from toolsdk._call.before.identity import how_given
from toolsdk._call.during.attempts import consult, holds
from toolsdk._call.state import CallState
from toolsdk._call.steps import Steps, in_call
from toolsdk._classify.exceptions import describe
from toolsdk._data.digest import digest
from toolsdk._data.plain import brief, plain, shorten
from toolsdk._data.secrets import MASK, SECRET_TYPES, looks_secret
from toolsdk._declare.annotations import outer_markers
from toolsdk._declare.guards import After, Filled, Finished, From, Passed, Pinned, gate_id
from toolsdk._declare.return_types import adapter_for
from toolsdk._declare.spec import ToolSpec
from toolsdk._errors import near_match
from toolsdk._ledger.effects import MONEY
from toolsdk._ledger.facts import read_facts
from toolsdk._ledger.transaction import Tx
from toolsdk._results.codes import Code
from toolsdk._results.variants import Error

_DECLARED = (After, Filled, Finished, Passed)
_adapter: Callable[[Any], Any] = functools.lru_cache(maxsize=64)(adapter_for)
_MAX_PROBLEMS = 5
_LARGEST_COST = Decimal("1e60")


def vet(call: CallState) -> Steps[Error | None]:
    """All guards but the cost. Those that rest on the ledger are checked again with the claim."""
    if call.vetted or not (call.spec.parameters.guarded or call.spec.requires):
        call.vetted = True
        return None
    refusal = yield from in_call(call, recheck)
    refusal = (yield from check_predicates(call)) if refusal is None else refusal
    call.vetted = refusal is None
    return refusal


def check_predicates(call: CallState) -> Steps[Error | None]:
    for predicate in call.spec.requires:
        if not isinstance(predicate, _DECLARED) and (held := (yield from holds(call, predicate))) is not True:
            why = "" if held is False or held is None else f" The check gave {brief(held, 500)}, and only True passes."
            why = f" The check raised {describe(held)}" if isinstance(held, Exception) else why
            message = f"It cannot run until this holds: {_in_words(predicate)}{why}"
            return _refuse(call, "predicate", "precondition_failed", message)
    return None


def recheck(tx: Tx, call: CallState) -> Error | None:
    spec, run_id = call.spec, call.run.id
    if not (spec.parameters.guarded or spec.requires):
        return None
    assert call.args is not None
    facts = read_facts(tx, run_id)
    problems = [found for found, _ in zip(_argument_problems(tx, call, facts), range(_MAX_PROBLEMS), strict=False)]
    if problems:
        return _refuse(call, problems[0][0], "invalid_arguments", " ".join(text for _, text in problems))
    for requirement in spec.requires:
        if isinstance(requirement, _DECLARED) and (lack := _lack(tx, run_id, requirement, facts, call)):
            return _refuse(call, type(requirement).__name__, "precondition_failed", lack)
    return None


def over_budget(tx: Tx, call: CallState) -> Error | None:
    if call.policy.budget is None or not call.cost:
        return None
    budget = Decimal(str(call.policy.budget))
    left = MONEY.subtract(budget, Decimal(tx.run(call.run.id).spent))
    if call.cost <= left:
        return None
    message = f"It costs {call.cost}, and {left} of the budget of {budget} is left. Choose something that costs less."
    return _refuse(call, "cost", "budget_exceeded", message)


def can_be_met(tx: Tx, run_id: str, spec: ToolSpec) -> bool:
    """Whether some call of this tool could pass its guards now. Predicates need a call, so they are taken to hold."""
    facts = read_facts(tx, run_id)
    for name, annotation in spec.parameters.guarded:
        if name in spec.parameters.fields and spec.parameters.fields[name].is_required():
            found = outer_markers(annotation)
            sources = [each for each in found if isinstance(each, From)]
            if sources and not any(sightings.neighbours(tx, run_id, source, "") for source in sources):
                return False
            if any(isinstance(each, Pinned) and facts.get(each.fact) is None for each in found):
                return False
    return not any(_lack(tx, run_id, each, facts, None) for each in spec.requires if isinstance(each, _DECLARED))


def verdict_name(gate: str, artifact: Any) -> str:
    return f"verdict {gate} {digest(artifact)}"


def _refuse(call: CallState, guard: str, code: Code, message: str) -> Error:
    call.evidence = {"guard": guard}
    return Error(code, message)


def _in_words(predicate: Any) -> str:
    name: str = getattr(predicate, "__name__", "its condition")
    if name != "<lambda>":
        return (inspect.isroutine(predicate) and inspect.getdoc(predicate)) or name
    try:
        return shorten("".join(inspect.getsource(predicate).partition("lambda")[1:]).splitlines()[0], 200)
    except (OSError, IndexError):
        return "its condition"


def price(call: CallState) -> Steps[Error | None]:
    """Set `call.cost`. It comes after the preview, which is often where the price is."""
    assert call.args is not None
    if (cost := call.spec.cost) is None:
        return None
    amount = call.args.get(cost) if isinstance(cost, str) else (yield from consult(call, cost, call.public()))
    try:
        call.cost = Decimal(str(amount))
        if 0 <= call.cost < _LARGEST_COST:
            call.cost = call.cost or Decimal(0)
            return None
    except (ArithmeticError, ValueError):
        pass
    said = describe(amount) if isinstance(amount, Exception) else brief(amount)
    return _refuse(call, "cost", "budget_exceeded", f"Its cost must be a number, 0 or more, and is {said}.")


def _argument_problems(tx: Tx, call: CallState, facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    assert call.args is not None and call.identity is not None
    for name, annotation in call.spec.parameters.guarded:
        is_default = how_given(call.identity.fingerprint, name) != "given"
        for path, value, found in call.spec.parameters.guarded_in(name, annotation, call.args):
            is_secret = isinstance(value, SECRET_TYPES) or looks_secret(path)
            data = plain(value.get_secret_value() if isinstance(value, SECRET_TYPES) else value)
            for pin in found:
                if isinstance(pin, Pinned) and (problem := _unpinned(value, data, pin, facts, is_secret)):
                    yield "Pinned", f"{path}: {problem}"
            sources = [each for each in found if isinstance(each, From)]
            for text in sightings.texts_in(data) if sources and not is_default else ():
                problem = _unseen(tx, call, text, sources, is_secret)
                if problem and all(
                    _unseen(tx, call, raw, sources, True) for raw in _spellings(call, name, text, value)
                ):
                    yield "From", f"{path}: {problem}"


def _spellings(call: CallState, name: str, text: str, value: Any) -> list[str]:
    """How the caller wrote a value that validation has respelled, such as a time or a UUID."""
    assert isinstance(call.given, dict)
    parts = value if isinstance(value, list | tuple | set | frozenset) else [value]
    part = next((each for each in parts if sightings.texts_in(each) == [text]), "")
    return [raw for raw in sightings.texts_in(call.given.get(name))[:200] if _reads_as(raw, part)]


def _reads_as(written: Any, value: Any) -> bool:
    try:
        is_respelt = isinstance(written, str) and not isinstance(value, str | int | None)
        return is_respelt and bool(_adapter(type(value)).validate_python(written) == value)
    except ValueError:
        return False


def _unpinned(value: Any, data: Any, pin: Pinned, facts: dict[str, Any], is_secret: bool) -> str | None:
    fact = facts.get(pin.fact)
    if fact is None:
        return f"it must equal the fact {pin.fact!r}, which is not set. Ask the user for it first."
    if digest(fact) in (digest(value), digest(data)) or _reads_as(fact, value):
        return None
    got, wanted = (MASK, MASK) if is_secret or looks_secret(pin.fact) else (brief(data), brief(fact))
    return f"got {got}, but the {pin.fact} of this request is {wanted}. Use that, or ask the user to change it."


def _unseen(tx: Tx, call: CallState, text: str, sources: list[From], is_secret: bool) -> str | None:
    run = tx.run(call.run.id)
    waits = {sightings.waits_for_person(tx, run, source, text) for source in sources}
    if False in waits:
        return None
    got = MASK if is_secret else brief(text)
    if True in waits:
        return f"{got} is one of several candidates that tie. Ask the user which one is meant."
    tools = " or ".join(dict.fromkeys(source.tool for source in sources))
    near = [each for source in sources for each in sightings.neighbours(tx, run.id, source, text)]
    if not near:
        key = f" as {sources[0].key!r}" if sources[0].key else ""
        return f"it must be a value that {tools} gave{key}, and this run has none yet. Call {tools} first, to get one."
    hint = "" if is_secret else near_match(text, [each for each in near if each is not None and each != text])
    return f"{got} is not a value that {tools} gave in this run. Copy one exactly from its result.{hint}"


def _lack(
    tx: Tx, run_id: str, need: After | Filled | Finished | Passed, facts: dict[str, Any], call: CallState | None
) -> str | None:
    """What a requirement still lacks. With no call, whether any call could meet it."""
    args = call.args if call is not None and call.args is not None else {}
    if isinstance(need, After):
        same = tuple(need.same) if call else ()
        if sightings.has_succeeded(tx, run_id, sightings.success_name(need.tool, same, args)):
            return None
        values = f" with {brief({name: args.get(name) for name in same})}" if same else ""
        return f"{need.tool} must succeed{values} before this can run. Call {need.tool} first."
    if isinstance(need, Filled):
        missing = need.missing(facts)
        count = len(missing) - (len(need.facts) - need.at_least)
        which = "These facts are" if count == len(missing) else f"{count} more of these facts must be set. They are"
        return f"{which} not set yet: {', '.join(missing)}. Find them out first." if missing else None
    if isinstance(need, Finished):
        try:
            stage, missing = need.stages.current(facts), need.stages.missing(facts)
        except Exception as error:
            return f"The condition of a stage raised {describe(error)}"
        needs = f" It still needs: {', '.join(missing)}." if missing else ""
        return stage and f"The stage {stage!r} is not finished.{needs} Finish it first."
    return _unpassed(tx, run_id, need, call)


def _unpassed(tx: Tx, run_id: str, need: Passed, call: CallState | None) -> str | None:
    gate = gate_id(need.gate)
    reviews = tx.memo(run_id, f"gate {gate}") or {}
    if need.subject is None:
        verdicts = [reviews.get("latest")]
    elif call is None or call.args is None or not isinstance(call.given, dict):
        verdicts = [["PASS", ""] if reviews.get("passed") else None]
    else:
        # Validation may add defaults to the very artifact that was reviewed, so the argument as given counts too.
        forms = [form[need.subject] for form in (call.args, call.given) if need.subject in form]
        verdicts = [tx.memo(run_id, verdict_name(gate, form)) for form in forms]
    reasons = dict(filter(None, verdicts))
    if "PASS" in reasons:
        return None
    what = f"this version of {need.subject}" if need.subject else "the work"
    said = next((f"gave {what} {status}. {why}" for status, why in reasons.items()), f"has not reviewed {what}.")
    return f"The gate {need.gate.name!r} {said.strip()} It must pass review first, and then be sent unchanged."
