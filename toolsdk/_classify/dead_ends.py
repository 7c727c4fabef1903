"""Failures that are only dead ends. A file that is not there, or a test that fails, is no sign of a broken tool."""

from __future__ import annotations

import re
from typing import Any, TypeVar

from toolsdk._replies.reports import EXIT_CODES
from toolsdk._replies.roles import meaning
from toolsdk._results.variants import Error, LowConfidence, marked

R = TypeVar("R", Error, LowConfidence[Any])
_EXITED = r"(?i)CalledProcessError|CommandError|exit(?:ed with)? (?:code|status)"
_MISSING = r"(?i)not ?found|no ?such|does ?not ?exist|(?:not|is) ?a ?directory"
_LEAD = 300


def with_dead_end(result: R, said: Any) -> R:
    """The result, marked if it is one. `said` is the text or the record that the failure was read from."""
    if isinstance(result, Error) and result.code != "rejected":
        return result
    fields: dict[Any, Any] = said if isinstance(said, dict) else {}
    lead = " ".join(each[:_LEAD] for each in (said, *fields.values()) if isinstance(each, str))
    if any(meaning(name)[0] in EXIT_CODES for name in fields) or re.search(_EXITED, lead):
        return marked(result, dead_end="exit")
    return marked(result, dead_end="missing") if re.search(_MISSING, lead) else result
