"""A call outside a run. It has no ledger and no stages, and loads none of their code."""

from __future__ import annotations

from toolsdk._attempts.running import run_unclaimed
from toolsdk._call.arguments import no_arguments
from toolsdk._call.binding import bind
from toolsdk._call.calls import Bound, Request
from toolsdk._call.progress import Progress
from toolsdk._drivers.steps import Steps
from toolsdk._engine.advice import with_uncounted_recovery
from toolsdk._engine.placement import refuse_outside_run
from toolsdk._engine.present import present
from toolsdk._results.variants import AnyResult, Error


def perform_outside_run(request: Request) -> Steps[AnyResult]:
    if request.spec.needs_run:
        refuse_outside_run(request)
    arguments = bind(request, request.given)
    result: AnyResult
    if isinstance(arguments, Error):
        call, result = Bound(**vars(request), arguments=no_arguments(), progress=Progress([])), arguments
    else:
        call = Bound(**vars(request), arguments=arguments, progress=Progress([]))
        result = yield from run_unclaimed(call)
    return with_uncounted_recovery(call, present(call, result))
