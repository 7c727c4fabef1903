"""What is masked on the way into the trace and the inbox. Only `Tx.emit` and the `items` module call this."""

from __future__ import annotations

from typing import Any, NamedTuple

from toolsdk._data.frozen import freeze, thaw
from toolsdk._data.secrets import Secrets, mask, named_secrets

# These hold the SDK's own words, ids and names. A model could blank them by choosing one as its password.
_OUR_FIELDS = frozenset(
    {"call", "call_id", "effect", "item", "approval", "rule", "gate", "guard", "cause", "by", "version"}
    | {"approved_by", "edited"}
    | {"move", "state", "status", "decision", "code", "of", "loop", "reply_rule"}
)
_NUMBERS = frozenset({int, float, bool, type(None)})


class Masked(NamedTuple):
    """Data that had to be masked earlier, since it was then cut, or shown to a person."""

    data: Any


def for_trace(fields: dict[str, Any], secrets: tuple[str, ...]) -> dict[str, Any]:
    masked = {}
    for name, value in fields.items():
        if type(value) is Masked:
            masked[name] = value.data
        else:
            is_harmless = name in _OUR_FIELDS or type(value) in _NUMBERS
            masked[name] = value if is_harmless else mask(value, secrets)
    return masked


def for_approver(args: Any, preview: Any) -> tuple[Any, Any]:
    """Frozen arguments and their preview, masked and still frozen.

    A model chooses what it calls a password, and could hide a recipient that way. So an approver is shown the echo
    of a secret argument in another argument, and in the preview only single words are hidden.
    """
    given = thaw(args)
    shown = mask(given, narrow=True)
    secrets = named_secrets(given)
    visible = str(shown) if secrets else ""
    hidden = Secrets(each for each in secrets if len(each.split()) == 1 and each not in visible)
    return freeze(shown), freeze(mask(thaw(preview), hidden, narrow=True))


def without_echoes(args: Any, preview: Any, whole_args: Any) -> tuple[Any, Any]:
    """The same for a reader who decides nothing: no secret of `whole_args` is left anywhere."""
    secrets = named_secrets(thaw(whole_args))
    return freeze(mask(thaw(args), secrets, narrow=True)), freeze(mask(thaw(preview), secrets, narrow=True))
