"""Mend the arguments that models and their clients commonly send in a form which the declared type refuses.

Only a value that has been refused is touched, so nothing that was valid changes its meaning.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from toolsdk._data.depth import MAX_DEPTH
from toolsdk._data.plain import decoded, is_tame
from toolsdk._data.spelling import spelling
from toolsdk._declare.inlining import alternatives
from toolsdk._declare.validators import Invalid, Problem, Validator

_LEAVE_OUT = object()
_NO_REPAIR = object()


def repaired(
    validator: Validator, given: dict[str, Any], problems: list[Problem]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The mended arguments, and what validation makes of them. Raises `Invalid` if mending does not help."""
    nulls: dict[tuple[str | int, ...], Problem] = {}
    schema = cache(validator.schema)
    while True:
        takes_text = {problem.path[:1] for problem in problems if problem.kind == "text"}
        given, copies, mended = dict(given), set[int](), False
        for problem in problems:
            repair = _repair(problem, takes_text=problem.path[:1] in takes_text)
            if repair is _NO_REPAIR or (place := _place_of(problem, given, copies)) is None:
                continue
            holder, steps = place
            if repair is not _LEAVE_OUT:
                holder[steps[-1]], mended = repair, True
            elif holder is given or _is_field(steps, schema(), schema()):  # An entry of a mapping has no default.
                del holder[steps[-1]]
                nulls[problem.path], mended = problem, True
        if not mended:  # A null that was dropped in vain is reported as the null that it was.
            raise Invalid([nulls.get(each.path, each) if each.kind == "missing" else each for each in problems])
        try:
            return given, validator(given)
        except Invalid as invalid:
            problems = invalid.problems


def _is_field(steps: list[str | int], node: Any, root: dict[str, Any]) -> bool:
    """Whether these keys and indexes lead from `node` to a property that the schema names."""
    if not isinstance(node, dict):
        return False
    step, *rest = steps
    named = node.get("properties", {})
    if not rest and step in named:
        return True
    inner = named.get(step) or node.get("items" if isinstance(step, int) else "additionalProperties")
    is_inside = bool(rest) and _is_field(rest, inner, root)
    return is_inside or any(_is_field(steps, each, root) for each in alternatives(node, root))


def _repair(problem: Problem, *, takes_text: bool) -> Any:
    got = problem.got
    if problem.kind in ("missing", "unknown"):
        return _NO_REPAIR
    if got is None:  # In a provider's strict mode, null is the only way to leave an argument out.
        return _LEAVE_OUT
    if type(got) is int and (problem.kind == "number" or str(got) in problem.choices):
        return str(got)
    if not isinstance(got, str):
        return _NO_REPAIR
    if (choice := _choice_spelt_alike(got, problem.choices)) is not None:
        return choice
    inner = decoded(got)
    is_json = got.strip() == "null" if inner is None else is_tame(inner, MAX_DEPTH - len(problem.path))
    return inner if is_json and not takes_text else _NO_REPAIR


def _choice_spelt_alike(text: str, choices: tuple[str, ...]) -> str | None:
    alike = [choice for choice in choices if spelling(choice) == spelling(text)]
    return alike[0] if len(alike) == 1 and alike[0] != text and not text.isascii() else None


def _place_of(problem: Problem, data: Any, copies: set[int]) -> tuple[Any, list[str | int]] | None:
    """The list or dict that holds the refused value, and the way to that value. What is on the way is copied."""
    steps = []
    for step in problem.path:
        if step not in (data if isinstance(data, dict) else range(len(data))):
            continue  # A union adds steps that lead nowhere.
        part = data[step]
        steps.append(step)
        if not isinstance(part, dict | list):
            return (data, steps) if type(part) is type(problem.got) and part == problem.got else None
        if id(part) not in copies:
            part = data[step] = part.copy()
            copies.add(id(part))
        data = part
    return None
