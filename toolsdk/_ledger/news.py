"""What has become of a run's calls while the model was away. It is told once, with a result or by `catch_up`."""

from __future__ import annotations

from toolsdk._data.frozen import thaw
from toolsdk._data.plain import brief, shorten
from toolsdk._data.secrets import mask, named_secrets
from toolsdk._ledger.records import EffectRecord, ItemRecord, RunRecord
from toolsdk._ledger.transaction import Tx

_MOST, _LONGEST = 20, 8000
UNDER_WAY = "has been approved and started, and has given no result yet."
_TOO_MANY = "More calls have been decided than are listed here. Make a call again to read its outcome."


def tell(tx: Tx, call: ItemRecord | EffectRecord, what: str, about: str | None = None) -> None:
    """Only the latest word about an effect or an item counts. That is `call` itself, unless `about` gives an id."""
    run, given = tx.run(call.run_id), thaw(call.args if isinstance(call, ItemRecord) else call.arguments["validated"])
    known = (*tx.secrets, *named_secrets(given))
    own = {name: value for name, value in given.items() if call.injected is not None and name not in call.injected}
    words = ["The earlier call", call.tool, brief(mask(own, known), 300) if own else "", mask(what, known)]
    run.news[about or call.id] = shorten(" ".join(filter(None, words)), _LONGEST)
    if len(run.news) > _MOST:
        run.news = {"": _TOO_MANY} | dict(list(run.news.items())[1 - _MOST :])


def is_under_way(run: RunRecord) -> bool:
    return any(text.endswith(UNDER_WAY) for text in run.news.values())


def take(run: RunRecord) -> list[str]:
    told, run.answers, run.news = [*run.answers, *run.news.values()], [], {}
    return told
