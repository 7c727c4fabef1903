"""A call outside a run. It has no ledger and no stages, and loads none of their code."""

from __future__ import annotations

from toolsdk._attempts.running import after_first_attempt, body_attempt
from toolsdk._call.arguments import Arguments, no_arguments
from toolsdk._call.binding import bind
from toolsdk._call.calls import Bound, Request
from toolsdk._call.progress import Progress
from toolsdk._drivers.steps import Given, Step, Steps, adrive, drive
from toolsdk._engine.advice import with_uncounted_recovery
from toolsdk._engine.placement import refuse_outside_run
from toolsdk._engine.present import present
from toolsdk._results.variants import AnyResult, Found


def call_outside_run(request: Request) -> AnyResult:
    """Most reads work at once, and those need no driver."""
    call, attempt = _begin(request)
    result: AnyResult = attempt.run()
    return result if _is_final(call, result) else drive(_go_on(call, result))


async def acall_outside_run(request: Request) -> AnyResult:
    call, attempt = _begin(request)
    result: AnyResult = await attempt.arun()
    return result if _is_final(call, result) else await adrive(_go_on(call, result))


def _begin(request: Request) -> tuple[Bound, Step]:
    spec, owner, given, _, _, outer, _ = request
    if spec.needs_run:
        refuse_outside_run(request)
    bound = bind(request, given)
    arguments = bound if isinstance(bound, Arguments) else no_arguments()
    call = Bound(spec=spec, owner=owner, outer=outer, arguments=arguments, progress=Progress([], []))
    return call, body_attempt(call) if bound is arguments else Given(bound)


def _is_final(call: Bound, result: AnyResult) -> bool:
    """Whether it is a value that has nothing to hide."""
    spec = call.spec
    return type(result) is Found and result.recovery is None and spec.view is None and not spec.parameters.never_stored


def _go_on(call: Bound, result: AnyResult) -> Steps[AnyResult]:
    if call.progress.ran:
        result = yield from after_first_attempt(call, result)
    return with_uncounted_recovery(call, present(call, result))
