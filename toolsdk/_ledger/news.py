"""What has become of a run's calls while the model was away. It is told once, with a result or by `catch_up`."""

from __future__ import annotations

from typing import Any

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
    run, what = tx.run(call.run_id), mask(what, (*tx.secrets, *named_secrets(_arguments(call))))
    run.news[about or call.id] = shorten(f"The earlier call {as_the_model_made_it(tx, call, 300)} {what}", _LONGEST)
    if len(run.news) > _MOST:
        run.news = {"": _TOO_MANY} | dict(list(run.news.items())[1 - _MOST :])


def as_the_model_made_it(tx: Tx, call: ItemRecord | EffectRecord, limit: int = 120) -> str:
    """The tool and its arguments. Format 1 does not say which were injected, so its calls are named without any."""
    given = _arguments(call)
    own = {name: value for name, value in given.items() if call.injected is not None and name not in call.injected}
    return f"{call.tool} {brief(mask(own, (*tx.secrets, *named_secrets(given))), limit)}" if own else str(call.tool)


def is_under_way(run: RunRecord) -> bool:
    return any(text.endswith(UNDER_WAY) for text in run.news.values())


def take(run: RunRecord) -> list[str]:
    told, run.answers, run.news = [*run.answers, *run.news.values()], [], {}
    return told


def _arguments(call: ItemRecord | EffectRecord) -> Any:
    return thaw(call.args if isinstance(call, ItemRecord) else call.arguments["validated"])
