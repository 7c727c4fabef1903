"""The little that the author of an adapter needs besides `toolsdk` itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from toolsdk._box.overview import Overview
from toolsdk._box.run import Arguments, Run
from toolsdk._box.toolbox import Toolbox
from toolsdk._call.calls import REPLY, SCOPE
from toolsdk._call.identity import Entry
from toolsdk._call.session import in_run
from toolsdk._data.digest import hashed
from toolsdk._data.plain import Shown, plain
from toolsdk._drivers.steps import Steps, adrive, drive
from toolsdk._engine.opening import Misfit, open_call, with_identity
from toolsdk._errors import UsageError
from toolsdk._http.exchange import Exchange
from toolsdk._ledger import memos
from toolsdk._ledger.records import InboxItem
from toolsdk._ledger.transaction import Tx
from toolsdk._replies import Reply, ReplyRule, add_reply_rule, classify
from toolsdk._results.variants import Found, Result, data_of
from toolsdk._trace.export import audit_csv
from toolsdk._trace.page import templates

__all__ = [
    "Exchange",
    "Overview",
    "Reply",
    "ReplyRule",
    "add_reply_rule",
    "apending_approval",
    "arecall",
    "aremember",
    "audit_csv",
    "classify",
    "current_run",
    "images",
    "keyed_digest",
    "one_try",
    "only_reads",
    "pending_approval",
    "recall",
    "remember",
    "templates",
]

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LARGEST_IMAGE = 3_750_000  # As base64 that is 5 MB.
_MOST_IMAGES = 20


def current_run(box: Toolbox | None = None) -> Run | None:
    """The run of the innermost `with box.run(...)` block or call, if there is one. With `box`, only one of its runs."""
    scope = SCOPE.get()
    while scope is not None and not (scope.session and (box is None or scope.session.ledger is box._ledger)):
        scope = scope.outer
    return scope.session.run if scope and scope.session else None


def only_reads(run: Run, name: str) -> bool:
    """Whether the run's tool of this name is `ReadOnly`, so that it may run beside other reads."""
    tools = run._session.tools
    return isinstance(name, str) and name in tools and tools[name].spec.reads


def keyed_digest(run: Run, name: str, arguments: Arguments) -> str | None:
    """Stands for a keyed write in any run: its tenant, its key, its other arguments and its injected values.

    None means that the call has no key, or a blank one. It raises `UsageError` for a call that could not run.
    """
    tenant = [] if run.tenant is None else [run.tenant]
    call = open_call(run._model_call(name, arguments, None), run._session)
    if isinstance(call, Misfit):
        raise UsageError(f"This call could not run. {call.refusal.result.render()}")
    identity = with_identity(call).identity
    if identity.key_slot is None:
        return None
    entries = {each: Entry._make(entry) for each, entry in identity.fingerprint.items() if each not in identity.ignored}
    asked_for = {each: entry.chosen for each, entry in entries.items() if entry.how != "generated"}
    return hashed([identity.key_slot, identity.credentials, asked_for, *tenant])


@contextmanager
def one_try(reply_id: str) -> Iterator[None]:
    """Calls that are made inside it, under the same id, count together as one try toward recovery tiers and stalls."""
    before = REPLY.get()
    REPLY.set(hashed(reply_id))
    try:
        yield
    finally:
        REPLY.set(before)  # A token cannot be reset when a coroutine is closed from outside its task.


def images(result: Result[Any]) -> list[tuple[str, bytes]]:
    """The media type and the bytes of each image whose placeholder is in the rendering, for a host that takes images.

    It leaves out what model providers refuse: other formats, an image over 3.75 MB, and any after the twentieth.
    """
    if not isinstance(result, Found) or "<image/" not in (text := result.render()):
        return []
    walk = Shown()
    walk(data_of(result))
    shown = [each for each in dict.fromkeys(walk.media) if each.placeholder in text]
    taken = [each for each in shown if each.media_type in _IMAGE_TYPES and len(each.data) <= _LARGEST_IMAGE]
    return [(each.media_type, each.data) for each in taken[:_MOST_IMAGES]]


def remember(run: Run, name: str, value: Any) -> None:
    """Keep a JSON value with the run, for any process. It is no fact: it is not traced, and is no progress."""
    drive(_remember(run, name, value))


def recall(run: Run, name: str) -> Any:
    """What `remember` kept under this name, or None."""
    return drive(_recall(run, name))


async def aremember(run: Run, name: str, value: Any) -> None:
    await adrive(_remember(run, name, value))


async def arecall(run: Run, name: str) -> Any:
    return await adrive(_recall(run, name))


def pending_approval(run: Run, name: str, arguments: Arguments, *, call_id: str | None = None) -> InboxItem | None:
    """The approval that this call would wait for, or None if it would not wait. The body never runs.

    It takes the call as far as the claim: the preview runs, the `approve` hook is asked, and the item is opened.
    """
    return drive(run._awaited_approval(name, arguments, call_id))


async def apending_approval(
    run: Run, name: str, arguments: Arguments, *, call_id: str | None = None
) -> InboxItem | None:
    return await adrive(run._awaited_approval(name, arguments, call_id))


def _remember(run: Run, name: str, value: Any) -> Steps[None]:
    def keep(tx: Tx) -> None:
        memo = memos.adapter_note(name)
        if tx.memo(tx.run(run.id).id, memo) is not None:  # An adapter overwrites a note to be rid of its secrets.
            tx.leave_no_copy()
        tx.remember(run.id, {memo: plain(value)})

    return in_run(run._session, keep)


def _recall(run: Run, name: str) -> Steps[Any]:
    return in_run(run._session, lambda tx: tx.memo(run.id, memos.adapter_note(name)), "read")
