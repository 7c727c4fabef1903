"""Make a call in a run of a request: bind its arguments, describe them for the trace, and give it its identity."""

from __future__ import annotations

import os
from typing import Any, TypeVar

from toolsdk._call.arguments import Arguments, no_arguments
from toolsdk._call.binding import bind, is_decided_on
from toolsdk._call.calls import SCOPE, Bound, Caller, Request
from toolsdk._call.endings import Refused
from toolsdk._call.identity import identify
from toolsdk._call.progress import Progress
from toolsdk._call.run_calls import Identified, RunCall, WriteCall
from toolsdk._call.session import BoundTool, Session
from toolsdk._call.storing import restore
from toolsdk._data.plain import plain
from toolsdk._data.secrets import MASK, mask
from toolsdk._drivers.steps import Steps
from toolsdk._engine.noise import question_of
from toolsdk._engine.placement import misplaced
from toolsdk._ledger.redaction import Masked
from toolsdk._permission.approval import wording_shown
from toolsdk._permission.respelling import respelled
from toolsdk._results.fit import fit
from toolsdk._results.variants import MAX_CHARS, Error

C = TypeVar("C", bound=RunCall)


class Misfit(RunCall):
    """A call that cannot run, for its arguments or for where it was made. It is still counted and traced."""

    refusal: Refused


def open_call(request: Request, session: Session) -> RunCall:
    """It does not use the ledger."""
    denial, resumed = misplaced(request, session), request.caller.approval or request.caller.effect
    arguments = restore(request, resumed) if resumed and request.is_known else bind(request, request.given)
    if not isinstance(arguments, Arguments):
        call = with_arguments(request, no_arguments(), _refused_data(request))
        return Misfit(**vars(call), refusal=Refused(arguments, counts=denial is None))
    call = with_arguments(request, arguments, arguments.data)
    return call if denial is None else Misfit(**vars(call), refusal=Refused(denial, counts=False))


def request_in(session: Session, tool: BoundTool, given: dict[str, Any] | Error, caller: Caller) -> Request:
    return Request(*tool, given, caller, session, SCOPE.get(), session.policy_for(tool.spec.name))


def with_arguments(request: Request, arguments: Arguments, data: Any) -> RunCall:
    """`data` is what the trace is to show of the arguments."""
    spec, owner, _, caller, session, outer, policy = request
    random = os.urandom(18).hex()
    fields: dict[str, Any] = {"spec": spec, "owner": owner, "outer": outer, "caller": caller, "session": session}
    call = Bound(**fields, policy=policy, arguments=arguments, progress=Progress([], []), key=random[:24])
    began, described = call.clock.now(), _described(call, data)
    return RunCall(**vars(call), ref=random[24:], began=began, is_known=request.is_known, **described)


def prepare(call: RunCall) -> Steps[RunCall]:
    """Identify a call that anything may be decided about, once the ledger has had its say in the arguments."""
    if isinstance(call, Misfit):
        return call
    if call.caller.kind == "resume":
        return with_identity(call)
    if not is_decided_on(call):
        return call
    if call.spec.parameters.guarded and (arguments := (yield from respelled(call))):
        call = reworded(call, arguments)
    identified = with_identity(call)
    if identified.identity.ignored and (arguments := (yield from wording_shown(identified))):
        return with_identity(reworded(call, arguments))
    return identified


def with_identity(call: RunCall) -> Identified:
    if isinstance(call, Identified):
        return call
    identity, write = identify(call.spec, call.arguments), call.spec.write
    if write is None:
        return Identified(**vars(call), identity=identity)
    return WriteCall(**vars(call), identity=identity, write=write)


def with_key(call: C, key: str) -> C:
    return call if key == call.key else call.but(key=key)


def reworded(call: RunCall, arguments: Arguments) -> RunCall:
    """With other arguments, it has still to be identified."""
    fields = {name: value for name, value in vars(call).items() if name not in ("identity", "write")}
    call = RunCall(**fields).but(arguments=arguments)
    return call.but(**_described(call, arguments.data))


def _described(call: Bound, data: Any) -> dict[str, Any]:
    """The arguments are masked before they are cut, since a part of a secret would not be recognised."""
    event = {"kind": "", "args": mask(data, call.sensitive)}
    shown = fit(event, ("args",), max(call.policy.max_chars, MAX_CHARS))["args"]
    digest = question_of(call.spec.name, data, is_write=call.spec.write is not None)
    return {"shown": Masked(shown), "question_digest": digest}


def _refused_data(request: Request) -> Any:
    """What was given, without what would have been a secret had it been valid."""
    given, parameters = {} if isinstance(request.given, Error) else request.given, request.spec.parameters
    hidden = parameters.never_stored | parameters.injected.keys()
    if parameters.never_stored:  # A misspelt name may hold the secret that was meant for another.
        hidden |= {name for name in given if name not in parameters}
    return plain({name: MASK if name in hidden else value for name, value in given.items()})
