"""What has become of a run's calls while the model was away. It is told once, with a result or by `catch_up`."""

from __future__ import annotations

from typing import Any

from toolsdk._data.frozen import thaw
from toolsdk._data.plain import brief, shorten
from toolsdk._data.secrets import mask, named_secrets
from toolsdk._ledger.records import RunRecord
from toolsdk._ledger.transaction import Tx

_MOST, _LONGEST = 20, 8000
UNDER_WAY = "has been approved and started, and has given no result yet."
_TOO_MANY = "More calls have been decided than are listed here. Make a call again to read its outcome."


def tell(tx: Tx, run_id: str, about: str, tool: str | None, args: Any, what: str) -> None:
    """`about` is the id of an effect or an item, of which only the latest word counts. `args` are frozen."""
    run, given = tx.run(run_id), thaw(args)
    known = (*tx.secrets, *named_secrets(given))
    text = f"The earlier call {tool} {brief(mask(given, known), 300)} {mask(what, known)}"
    run.news[about] = shorten(text, _LONGEST)
    if len(run.news) > _MOST:
        run.news = {"": _TOO_MANY} | dict(list(run.news.items())[1 - _MOST :])


def is_under_way(run: RunRecord) -> bool:
    return any(text.endswith(UNDER_WAY) for text in run.news.values())


def take(run: RunRecord) -> list[str]:
    told, run.answers, run.news = [*run.answers, *run.news.values()], [], {}
    return told
