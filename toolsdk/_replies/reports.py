"""The one reader of failure reports: values that tell of nothing but a failure of the call that gave them.

It reads the top level only. Whatever lies deeper is what the call found, even if that is somebody else's failure.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from toolsdk._data.objects import fields_of, keeps_fields_in_dict
from toolsdk._replies import phrases
from toolsdk._replies.roles import Field, fields_in, flag, meaning, number, spaced
from toolsdk._replies.statuses import is_failure
from toolsdk._replies.tool_text import FAINT, LIKELY, NO_SIGN, SURE, Strength, failure_in_text

Arguments = Mapping[str, Any]

EXIT_CODES = ("returncode", "exitcode", "exitstatus")
_FAILURE_DETAILS = ("failurecode", "failuremessage", "failurereason", "declinecode")
_LABELS = ("result", "type")
# Flags that say whether the thing was done. In a record with an identity they are its own state.
_DONE_FLAGS = ("sent", "created", "saved", "updated", "deleted", "booked", "paid", "applied", "executed")
_TURNED_DOWN = ("declined", "rejected", "denied", "refused")
_FREE_TEXT = re.compile(r"err|exception|message|msg|reason|text|description|detail|note")
_SUCCESS = re.compile(r"ok|success(?:ful)?|succeeded")
_BAD_END = re.compile(
    r"(?:\w+ )?(?:failed|failure)|errored|unsuccessful|timed? ?out|unauthori[sz]ed|forbidden|not found"
)
# Fields that explain a failure, and fields that a report often carries along without their being an answer.
_EXPLANATION = re.compile(r"description|details?|body|text|content|response|stderr|(?:stack)?trace(?:back)?")
_CONTEXT = re.compile(
    r"type|instance|hint|help|suggest\w+|didyoumean|(?:available|valid|allowed|supported|expected|required)\w+"
    r"|timestamp|time|path|method|url|endpoint|headers|tool(?:name)?|function|operation|action|query|request|args"
    r"|command|cmd|recoverable|category|param|field|locations|source|duration\w*"
)


class Report(NamedTuple):
    strength: Strength
    said: Any
    """The signs of failure and their messages, without the data beside them."""
    status: int | None = None
    """The 4xx or 5xx status that it gives."""


def read_report(value: Any, arguments: Arguments) -> Report:
    """The failure that an unwrapped value reports. What only echoes one of the call's `arguments` does not count."""
    if isinstance(value, str):
        strength = failure_in_text(value)
        return Report(NO_SIGN if strength and _starts_with_echo(value, arguments) else strength, value)
    # A tool may return a pair such as `({"error": …}, 400)` or `(False, "no stock")`.
    first, status = value if type(value) is tuple and len(value) == 2 else (value, None)
    if isinstance(first, dict) and type(status) is int and is_failure(status):
        value = first | {"status": status}
    if isinstance(value, dict) and _raises_alarm(value):
        return _read_fields(value, arguments)
    return Report(FAINT if first is False else NO_SIGN, value)


def without_echoes(data: dict[Any, Any], arguments: Arguments) -> dict[Any, Any]:
    """The fields that tell the caller something which it did not send."""
    sent = defaultdict(list)
    for name, value in _named_values(arguments):
        sent[_spelt(value)].append(name)
    return {key: value for key, value in data.items() if not _echoes(key, value, sent)}


def belongs_to_a_report(name: str) -> bool:
    """Whether a field of this name, which has no role in replies, can stand in a report without being data."""
    is_named = name in (*_FAILURE_DETAILS, *_DONE_FLAGS, "title", "result")
    return is_named or bool(_EXPLANATION.fullmatch(name) or _CONTEXT.fullmatch(name))


def _raises_alarm(data: dict[Any, Any]) -> bool:
    telling = [Field(key, *meaning(key), data[key]) for key in filter(_may_tell, data)]
    flags = [flag(field.value) for field in telling if field.role == "ok"]
    worked = False not in flags and (True in flags or any(map(_says_it_worked, telling)))
    return not worked and any(_sign(field) or field.role == "message" for field in telling)


def _read_fields(data: dict[Any, Any], arguments: Arguments) -> Report:
    """Sort the fields into signs of failure, the reasons given for it, and the rest, and weigh them."""
    if "jsonrpc" in data:  # Its id only repeats the request's.
        arguments = {**arguments, "id": data.get("id")}
    fields = fields_in(without_echoes(data, arguments))
    signs = list(filter(_sign, fields))
    filled = [field for field in fields if not _is_blank(field.value)]
    reasons = [field for field in filled if _is_reason(field, signs)]
    if not reasons:  # A bare `code` may be any number, so it takes a reason to make it a status.
        signs = [sign for sign in signs if sign.name != "code"]
    told = {field.key: field for field in signs + reasons}
    rest = [field for field in filled if field.key not in told and not _is_context(field)]
    said = {key: field.value for key, field in told.items() if field.role in ("message", "error") or _sign(field)}
    if not signs:
        return Report(_weigh_reasons(reasons, rest), said)
    strength = _weigh_signs(signs, reasons, rest, has_blanks=len(filled) < len(fields))
    return Report(min(strength, _ceiling(signs)), said, _status_in(signs))


def _status_in(signs: list[Field]) -> int | None:
    return next(filter(is_failure, (sign.amount for sign in signs)), None)


def _is_turned_down(field: Field) -> bool:
    is_word = field.role == "status" and isinstance(field.value, str)
    return field.value.lower() in _TURNED_DOWN if is_word else field.name in _DONE_FLAGS and field.value is False


def _ceiling(signs: list[Field]) -> Strength:
    """The strongest sign counts. But `"status": "failed"` makes the whole a job's record, whatever stands beside it."""
    is_job = any(sign.role == "status" and _sign(sign) is FAINT for sign in signs)
    return FAINT if is_job else max(map(_sign, signs))


def _weigh_signs(signs: list[Field], reasons: list[Field], rest: list[Field], *, has_blanks: bool) -> Strength:
    """How surely these signs speak of the call itself, given the reasons and the `rest` of the data beside them."""
    names, roles = {sign.name for sign in signs}, {sign.role for sign in signs}
    if "iserror" in names and reasons:
        return SURE
    if not rest:
        return SURE if reasons or "error" in roles else _weigh_bare(signs, has_blanks)
    if {"ok", "error"} <= roles:
        return LIKELY if any(field.role in ("id", "time") for field in rest) else SURE
    return LIKELY if "success" in names and reasons else FAINT


def _weigh_bare(signs: list[Field], has_blanks: bool) -> Strength:
    """By themselves, `{"ok": false}` and `{"status": 404}` may be the answer to a check."""
    if all(sign.name == "ok" or sign.amount for sign in signs):
        return LIKELY if any(sign.name in EXIT_CODES for sign in signs) else FAINT
    return SURE if has_blanks else LIKELY


def _weigh_reasons(reasons: list[Field], rest: list[Field]) -> Strength:
    """With no sign beside it, a message that complains may as well be one that a person wrote."""
    if rest:
        return FAINT if reasons and all(map(_is_turned_down, rest)) else NO_SIGN
    for text in (field.value for field in reasons if field.role == "message" and isinstance(field.value, str)):
        if (strength := failure_in_text(text)) or phrases.COMPLAINT.match(spaced(text)):
            return min(strength or LIKELY, LIKELY)
    return NO_SIGN


@lru_cache(maxsize=4096)
def _may_tell(key: Any) -> bool:
    name, role = meaning(key)
    is_named = name in (*EXIT_CODES, *_FAILURE_DETAILS, *_LABELS)
    return is_named or role in ("error", "ok", "notok", "status", "code", "message")


def _sign(field: Field) -> Strength:
    _, name, role, value, _ = field
    if not isinstance(value, str | int | dict | list | BaseException):
        # A measured error, such as 0.03, is data.
        is_error = role == "error" and not isinstance(value, float | Decimal | None)
        return SURE if is_error and isinstance(fields_of(value), dict) else NO_SIGN
    if name in EXIT_CODES:
        return SURE if field.amount else NO_SIGN
    if name in _FAILURE_DETAILS:
        return FAINT if value else NO_SIGN
    if role == "error":
        return _error_sign(name, value)
    if role in ("ok", "notok"):
        return SURE if flag(value) is (role == "notok") else NO_SIGN
    return _status_sign(field)


def _status_sign(field: Field) -> Strength:
    _, name, role, value, _ = field
    if role in ("status", "code") and is_failure(field.amount):
        return SURE
    if isinstance(value, str) and (role == "status" or name in _LABELS):
        return _word_sign(name, value[:60])
    return LIKELY if role == "status" and value is False else NO_SIGN


def _error_sign(name: str, value: Any) -> Strength:
    if not phrases.reports_error(name, value):
        return NO_SIGN
    if not isinstance(value, list):
        return SURE
    # A list of errors is also what a linter or a validator answers with.
    if not isinstance(value[0], dict):
        return LIKELY
    is_about_call = all(_is_context(f) or _may_tell(f.key) or f.name == "title" for f in fields_in(value[0]))
    return SURE if is_about_call else FAINT


@lru_cache(maxsize=1024)
def _word_sign(name: str, value: str) -> Strength:
    word = spaced(value)
    if name in _LABELS and word != "error":
        return FAINT if (name, word) == ("result", "failed") else NO_SIGN
    if phrases.REFUSED.fullmatch(word) and word != "denied":  # To deny a claim may be just what the tool is for.
        return FAINT if name.endswith("state") else SURE
    if not _BAD_END.fullmatch(word):
        return NO_SIGN
    return FAINT if word.endswith("failed") else LIKELY


def _says_it_worked(field: Field) -> bool:
    if field.role == "status":
        return isinstance(field.value, str) and bool(_SUCCESS.fullmatch(field.value.lower()))
    return field.name in ("errcode", "errorcode", "errno") and number(field.value) == 0


def _is_reason(field: Field, signs: list[Field]) -> bool:
    if not isinstance(field.value, str | dict | list):
        return False
    if field.role in ("message", "error") or (field.name == "title" and _status_in(signs)):
        return True
    # `{"code": 404, "description": "Not Found"}` is an entry in a table of codes.
    return _EXPLANATION.fullmatch(field.name) is not None and any(sign.name != "code" for sign in signs)


def _is_context(field: Field) -> bool:
    if field.role == "status":
        return is_failure(field.amount) or bool(phrases.TROUBLE.search(field.word))
    if field.role in ("error", "notok", "code", "message", "warning", "meta") or field.name in EXIT_CODES:
        return True
    return type(field.value) is not bool and _CONTEXT.fullmatch(field.name) is not None


def _is_blank(value: Any) -> bool:
    if isinstance(value, dict):
        blanks = (item is None or (type(item) in (str, int, list) and not item) for item in value.values())
        return len(value) < 10 and all(blanks)
    return value is None or (isinstance(value, str | bytes | list | tuple) and not value)


def _named_values(arguments: Arguments) -> Iterator[tuple[str, Any]]:
    """The first texts, numbers and flags in each argument. A live object, such as a client, is not looked into."""
    for name, value in islice(arguments.items(), 50):
        kind: type = type(value)
        for inner, leaf in phrases.leaves({name: vars(value) if keeps_fields_in_dict(kind) else value}):
            bare = leaf.value if isinstance(leaf, Enum) else leaf
            if isinstance(bare, str | int | float | Decimal | UUID | date):
                yield inner, bare


def _spelt(value: Any) -> str | bool:
    """An id is the same as a number or as its digits, but True is not 1."""
    return value if isinstance(value, bool) else str(value)


def _echoes(key: Any, value: Any, sent: Mapping[str | bool, list[str]]) -> bool:
    """`sent` has the names under which the caller sent each value."""
    if type(value) not in (str, int, float, bool) or not (senders := sent.get(_spelt(value))):
        return False
    name, role = meaning(key)
    # An amount of 500 does not explain a status of 500, nor does `dry_run=False` explain `"ok": false`.
    if role in ("status", "code", "ok", "notok") or name in EXIT_CODES or isinstance(value, bool):
        return name in senders or (role == "status" and any(each.endswith(("status", "state")) for each in senders))
    # `{"error": "SKU1"}` names the item that failed. Only words that were sent as a message can be echoed as an error.
    return role != "error" or any(_FREE_TEXT.search(each) for each in senders)


def _starts_with_echo(text: str, arguments: Arguments) -> bool:
    sent = (value for _, value in _named_values(arguments) if isinstance(value, str) and " " in value)
    return any(value in text[: len(value) + 12] and failure_in_text(value) for value in sent)
