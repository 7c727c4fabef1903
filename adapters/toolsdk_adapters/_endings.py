"""Which calls of a model's reply may run, by how that reply ended. Half a call can still be a valid one.

Providers and frameworks do not use one word for two things, so one table serves them all.
"""

from __future__ import annotations

import logging
import re
from enum import Enum

from toolsdk import Error, Recovery

UNFINISHED = "unfinished"
"""The ending of a reply whose stream stopped before it gave one."""

# LangChain joins the endings of a stream's chunks, so one that was sent twice reads "stopstop".
_WHOLE = re.compile(
    "(stop|stop_sequence|end_turn|eos|eos_token|completed?|tool_calls?|tool_use|function_call|pause_turn|compaction)+"
)
_AT_A_LIMIT = (
    *("length", "model_length", "max_tokens", "max_output_tokens", "max_messages", "incomplete", "steered"),
    *("context_exceeded", "model_context_window_exceeded", "server_timeout", "reasoning_deadline_exceeded"),
)


def cut_off(ending: object, *, is_last: bool) -> Error | None:
    """The result of a call that must not run. `ending` is None for a reply that does not say, as a scripted one.

    A limit spoils only the call that it interrupted. Any other ending that is not known to be whole spoils them all.
    """
    word = str(ending.value if isinstance(ending, Enum) else ending).lower()
    if ending is None or _WHOLE.fullmatch(word) or (word in _AT_A_LIMIT and not is_last):
        return None
    message = f"The reply that made this call did not end normally ({word:.60}), so it did not run."
    logging.getLogger("toolsdk").warning("%s", message)
    advice = "If it is still needed, make the whole call again, by itself."
    return Error("invalid_arguments", message, recovery=Recovery(tier="retry_step", advice=advice))
