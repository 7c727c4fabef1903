"""An observer that reports each call as an OpenTelemetry `execute_tool` span, by the GenAI conventions."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable

from toolsdk import Event

try:
    from opentelemetry import trace
except ImportError as missing:
    raise ImportError("toolsdk_adapters.otel needs the extra: install toolsdk[otel].") from missing

__all__ = ["observer"]

# The conventions forbid an invented id. Adapters make up a run's when they are given none, and a Temporal activity and
# a plan's step make up a call's.
_MADE_UP_RUN_ID = re.compile(r"(unnamed|mcp|mcp-call.*)-[0-9a-f]{32}")
_MADE_UP_CALL_ID = re.compile(r"[a-z0-9]+(-[a-z0-9]+)+/.+|goal \w+ attempt \d+")


def observer(
    tracer_provider: trace.TracerProvider | None = None, *, arguments: bool = False, results: bool = False
) -> Callable[[Event], None]:
    """For `Policy(observers=[observer()])`. Spans go to the global provider unless one is given.

    `arguments` and `results` add those to each span, a result only if the call did not fail.
    Secrets in them are masked, but personal data is not.

    Each call in a run becomes a span named `execute_tool <tool>`. The manual's reference lists its attributes.

    The span is made when the call has ended, so spans from inside the tool are its siblings, not its children. Some
    frameworks emit an `execute_tool` span of their own, and then there are two.
    """
    tracer = trace.get_tracer("toolsdk", tracer_provider=tracer_provider)

    def observe(event: Event) -> None:
        if event.kind not in ("call", "interrupted"):
            return
        data, result = event.data, event.data.get("result", {})
        failure = data["by"] if event.kind == "interrupted" else result.get("code")
        call_id = data.get("call_id")
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": event.tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": None if _MADE_UP_CALL_ID.fullmatch(call_id or "") else call_id,
            "gen_ai.tool.call.arguments": json.dumps(data["args"]) if arguments else None,
            "gen_ai.tool.call.result": json.dumps(result) if results and failure is None else None,
            "gen_ai.conversation.id": None if _MADE_UP_RUN_ID.fullmatch(event.run_id) else event.run_id,
            "error.type": failure,
            "toolsdk.result.kind": result.get("kind"),
            "toolsdk.result.conclusive": result.get("conclusive"),
            "toolsdk.result.partial": result.get("partial"),
            "toolsdk.result.replayed": result.get("replayed"),
            "toolsdk.effect": data.get("effect"),
            "toolsdk.recovery.tier": data.get("recovery", {}).get("tier"),
            "toolsdk.attempts": data.get("attempts"),
        }
        # The call has just ended. The event's own time is the ledger's, which may be another host's.
        end = time.time_ns()
        span = tracer.start_span(
            f"execute_tool {event.tool}",
            attributes={name: value for name, value in attributes.items() if value is not None},
            start_time=end - round(data.get("seconds", 0) * 1e9),
        )
        if failure is not None:
            # It has no description: the message may quote the arguments, and the code is in `error.type`.
            span.set_status(trace.StatusCode.ERROR)
        span.end(end)

    return observe
