"""Mend the arguments that models and their clients commonly send in a form which the declared type refuses.

Only a value that has been refused is touched, so nothing that was valid changes its meaning.
"""

from __future__ import annotations

import json
import unicodedata
from functools import cache
from typing import Any

from toolsdk._data.plain import decoded, is_tame
from toolsdk._declare.validators import Invalid, Problem, Validator

_MAX_LEVELS = 100
_LEAVE_OUT = object()
_NO_REPAIR = object()


def repaired(
    validator: Validator, given: dict[str, Any], problems: list[Problem]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The mended arguments, and what validation makes of them. Raises `Invalid` if mending does not help."""
    nulls: dict[tuple[str | int, ...], Problem] = {}
    properties = cache(lambda: _named_properties(validator.schema()))
    while True:
        takes_text = {problem.path[:1] for problem in problems if problem.kind == "text"}
        given, copies, mended = dict(given), set[int](), False
        for problem in problems:
            repair = _repair(problem, takes_text=problem.path[:1] in takes_text)
            if repair is _NO_REPAIR or (place := _place_of(problem, given, copies)) is None:
                continue
            holder, step = place
            if repair is not _LEAVE_OUT:
                holder[step], mended = repair, True
            elif holder is given or step in properties():  # An entry of a mapping or a list has no default.
                del holder[step]
                nulls[problem.path], mended = problem, True
        if not mended:  # A null that was dropped in vain is reported as the null that it was.
            raise Invalid([nulls.get(each.path, each) if each.kind == "missing" else each for each in problems])
        try:
            return given, validator(given)
        except Invalid as invalid:
            problems = invalid.problems


def spelling(text: str) -> str:
    """Equal for texts that look alike and differ only in their Unicode form. A model cannot tell those apart."""
    return unicodedata.normalize("NFKC", text)


def _named_properties(schema: Any) -> set[str]:
    parts = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    own = schema.get("properties", ()) if isinstance(schema, dict) else ()
    return set(own).union(*map(_named_properties, parts))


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
    alike = [choice for choice in problem.choices if choice != got and spelling(choice) == spelling(got)]
    if len(alike) == 1 and not got.isascii() and got not in problem.choices:
        return alike[0]
    is_json = got.strip() == "null" or (
        (inner := decoded(got)) is not None and is_tame(inner, _MAX_LEVELS - len(problem.path))
    )
    return json.loads(got) if is_json and not takes_text else _NO_REPAIR


def _place_of(problem: Problem, data: Any, copies: set[int]) -> tuple[Any, str | int] | None:
    """The list or dict that holds the refused value, and its key. The caller's own on the way are copied."""
    for step in problem.path:
        if step not in (data if isinstance(data, dict) else range(len(data))):
            continue  # A union adds steps that lead nowhere.
        part = data[step]
        if not isinstance(part, dict | list):
            return (data, step) if type(part) is type(problem.got) and part == problem.got else None
        if id(part) not in copies:
            part = data[step] = part.copy()
            copies.add(id(part))
        data = part
    return None
