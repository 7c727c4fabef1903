"""A call outside a run. It has no ledger and no stages, and loads none of their code."""

from __future__ import annotations

from toolsdk._attempts.running import after_first_attempt, body_attempt
from toolsdk._call.arguments import Arguments, no_arguments
from toolsdk._call.binding import bind
from toolsdk._call.calls import Bound, Request
from toolsdk._call.progress import Progress
from toolsdk._drivers.steps import Steps
from toolsdk._engine.advice import with_uncounted_recovery
from toolsdk._engine.placement import refuse_outside_run
from toolsdk._engine.present import present
from toolsdk._results.variants import AnyResult, Found


def perform_outside_run(request: Request) -> Steps[AnyResult]:
    spec, owner, given, _, _, outer, _ = request
    if spec.needs_run:
        refuse_outside_run(request)
    if not isinstance(arguments := bind(request, given), Arguments):
        call = Bound(spec=spec, owner=owner, outer=outer, arguments=no_arguments(), progress=Progress([]))
        return with_uncounted_recovery(call, present(call, arguments))
    call = Bound(spec=spec, owner=owner, outer=outer, arguments=arguments, progress=Progress([]))
    result: AnyResult = yield body_attempt(call)
    # Most reads end here, with a value that has nothing to hide.
    if type(result) is Found and result.recovery is None and spec.view is None and not spec.parameters.never_stored:
        return result
    return with_uncounted_recovery(call, present(call, (yield from after_first_attempt(call, result))))
