"""What goes between a workflow and its activities must fit in one of Temporal's payloads.

An activity whose reply is too large is retried for ever, and a workflow that sends too much cannot go on.
"""

from __future__ import annotations

import json
from typing import Any, TypeAlias

from pydantic import TypeAdapter

from toolsdk import Found, Result

Json: TypeAlias = dict[str, Any]

MOST_BYTES = 2_000_000  # The server allows 2 MiB, and the rest is for what is wrapped around the data.
_RESULT: TypeAdapter[Result[Any]] = TypeAdapter(Result[Any])


def fits(data: object) -> bool:
    return len(json.dumps(data, separators=(",", ":"))) <= MOST_BYTES


def result_of(reply: Json) -> Result[Any]:
    # A workflow's history may hold a reply of the first release, which has no details.
    return _RESULT.validate_python(json.loads(reply["text"]) | reply.get("details", {}))


def fitted(reply: Json) -> Json:
    """A call's reply, cut if it must be. A result is cut as under the default `max_chars`, and says so."""
    if not fits(reply):
        reply = reply | {"text": result_of(reply).render()}
    return reply if fits(reply) else reply | {"question": _fitted_question(reply["question"])}


def shortened(text: str, most: int = 4000) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _fitted_question(question: Json) -> Json:
    """A yes covers the whole call, so the person must be told that they see only a part, and where the rest is."""
    shown, cuts = {}, []
    for field in ("args", "preview"):
        rendering = json.loads(Found(question[field]).render())
        shown[field] = rendering["value"]
        cuts += [f"Cut from `{field}`: {rendering['cut']}."] if "cut" in rendering else []
    warning = f"This is too large to show whole. Before you answer, read it with: toolsdk inbox {question['inbox_id']}."
    return question | shown | {"reason": " ".join([warning, *cuts, shortened(question["reason"])])}
