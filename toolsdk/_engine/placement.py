"""Where a tool may be called: in a run or not, and inside which other calls."""

from __future__ import annotations

from typing import NoReturn

from toolsdk._call.calls import Request, Scope, enclosing_calls
from toolsdk._call.session import BoundTool, Session
from toolsdk._errors import UsageError
from toolsdk._results.variants import Error


def misplaced(request: Request, session: Session) -> Error | None:
    """Raises where the program is wrong. Gives an error where a model could have chosen the call."""
    spec = request.spec
    if not request.is_known:
        return None
    if spec.write is not None:
        refuse_nested_write(f"The write {spec.name!r}", request.outer)
    _check_name(request, session)
    if spec.effect is not None:
        return None
    in_preview = any(outer.role == "preview" for outer in enclosing_calls(request.outer))
    if not (in_preview or session.dry_run):
        return None
    where = "a preview" if in_preview else "a dry run"
    return Error("denied", f"{spec.name} declares no effect and so may write. It does not run in {where}.")


def refuse_outside_run(request: Request) -> NoReturn:
    spec = request.spec
    if spec.write is not None:
        refuse_nested_write(f"The write {spec.name!r}", request.outer)
    raise UsageError(
        f"{spec.name!r} {'writes' if spec.write else 'has guards'}, so it runs only inside a run:\n"
        f"    with Toolbox([{spec.name}]).run('some-id'):\n        {spec.name}(...)\n"
        "In another thread, use run.call(...), or enter the run there too."
    )


def refuse_nested_write(what: str, scope: Scope | None) -> None:
    for outer in enclosing_calls(scope):
        if outer.role != "policy" and outer.spec.effect is not None:
            raise UsageError(
                f"{what} was called inside the {outer.role} of {outer.spec.name!r}. A declared tool makes one "
                "effect or none: compose writes in plain code, or in a tool with no `effect`."
            )


def _check_name(request: Request, session: Session) -> None:
    spec = request.spec
    holder = session.tools.get(spec.name)
    if holder is None:
        holder = session.met.setdefault(spec.name, BoundTool(spec, request.owner))
        if any(guard.source is not None for guard in spec.guards):
            raise UsageError(f"{spec.name!r} depends on the results of other tools, so it must be in the toolbox.")
    if (spec.write or holder.spec.write) and (holder.owner is not request.owner or holder.spec.fn != spec.fn):
        raise UsageError(
            f"Two different tools are named {spec.name!r} in this run, and one could replay the other's write. "
            f"Call the one that is in the toolbox, or name them apart: tool(instance.{spec.name}, name='...')."
        )
