"""Check the guards that name other tools, when the toolbox is built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from toolsdk._call.session import BoundTool
from toolsdk._checks import require
from toolsdk._declare.spec import ToolSpec
from toolsdk._errors import near_match
from toolsdk._guards.base import Guard, Requirement


def watchers_of(tools: Mapping[str, BoundTool]) -> dict[str, list[Guard]]:
    """For each tool, the guards that depend on its results. Raises if a guard could never be met."""
    watchers: dict[str, list[Guard]] = {}
    for name, (spec, _) in tools.items():
        for guard in spec.guards:
            if (source := guard.source) is not None and guard not in watchers.setdefault(source, []):
                _check_source(name, guard, source, tools)
                watchers[source].append(guard)

    waiting = {name: _needs(spec) for name, (spec, _) in tools.items()}
    while ready := [name for name, needs in waiting.items() if all(any_of - waiting.keys() for any_of in needs)]:
        for name in ready:
            del waiting[name]
    require(not waiting, f"The requirements of {', '.join(waiting)} form a cycle, so none can run. Remove one of them.")
    return watchers


def _check_source(name: str, guard: Guard, source: str, tools: Mapping[str, BoundTool]) -> None:
    hint = near_match(source, tools)
    require(source in tools, f"Tool {name!r} depends on {source!r}, which is not in the toolbox.{hint}")
    for option, argument in guard.named_arguments() if isinstance(guard, Requirement) else ():
        has_it = argument in tools[source].spec.parameters
        require(has_it, f"Tool {name!r}: `{option}` names {argument!r}, which is no argument of {source!r}.")


def _needs(spec: ToolSpec) -> list[set[str]]:
    """For each thing that every call needs, the tools that can supply it."""
    choices: list[Sequence[Guard]] = [*([each] for each in spec.requirements), *spec.guards_on_required]
    return [sources for guards in choices if (sources := {guard.source for guard in guards if guard.source})]
