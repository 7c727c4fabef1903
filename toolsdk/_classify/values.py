"""What a plain value says about its call: that it failed, wholly or in part, or that it found nothing."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from toolsdk._classify.dead_ends import with_dead_end
from toolsdk._classify.fast_path import SHORT_LIST, is_plain_data
from toolsdk._data.plain import brief, compact, plain
from toolsdk._data.secrets import mask
from toolsdk._declare.spec import ToolSpec
from toolsdk._replies import gaps, rules
from toolsdk._replies.envelope import Envelope
from toolsdk._replies.failure import failure
from toolsdk._replies.phrases import hints_at_trouble, says_none_found
from toolsdk._replies.reply import Reply
from toolsdk._replies.reports import Arguments, Report, read_report, without_echoes
from toolsdk._replies.roles import meaning, number, spaced
from toolsdk._replies.tool_text import FAINT, LIKELY, SURE
from toolsdk._replies.wrappers import unwrapped
from toolsdk._results.variants import MAX_CHARS, AnyResult, Empty, Error, Found, LowConfidence, changed

_LONGEST_QUOTE = MAX_CHARS // 2
_RESULT_NAMES = ("results", "hits", "matches", "rows", "records", "documents", "searchresults")


def from_read(value: Any, spec: ToolSpec, args: Arguments) -> AnyResult | None:
    """For a read, or a tool of no declared effect. None means that the value is plain data."""
    data = unwrapped(value)
    if data is not value and is_plain_data(data, args):
        return None
    report = read_report(data, args)
    if report.strength is SURE:
        return _as_error(report, data, spec)
    if (empty := _no_rows(data, spec, args)) is not None:
        return empty
    if report.strength is LIKELY:
        reason = "This may be the tool's report of its own failure, and not an answer."
        return with_dead_end(LowConfidence(value, 0.5, reason), data)
    return from_batch(value, data, spec, args) if type(data) is list else None


def sure_failure(value: Any, spec: ToolSpec, args: Arguments) -> Error | None:
    report = read_report(data := unwrapped(value), args)
    return _as_error(report, data, spec) if report.strength is SURE else None


def from_write(value: Any, spec: ToolSpec, args: Arguments) -> AnyResult | None:
    """For a write or an undo, where any sign of failure counts."""
    data = unwrapped(value.rstrip() if isinstance(value, str) else value)
    if (report := read_report(data, args)).strength:
        return _as_error(report, data, spec)
    if not isinstance(data, dict):
        return from_batch(value, data, spec, args) if type(data) is list else None
    for key, part in without_echoes(data, args).items():
        name, role = meaning(key)
        counts_failures = role == "failed" or name == "errors"
        if counts_failures and (number(part) or (isinstance(part, list | dict) and part)):
            return Found(value, partial=True, note=f"A part failed ({key}{_quote(': ', part, spec)}).")
        if type(part) is list and (result := from_batch(value, part, spec, args)) is not None:
            return result
    return None


def from_batch(value: Any, items: list[Any], spec: ToolSpec, args: Arguments) -> AnyResult | None:
    """A list with an outcome for each thing that was asked. A list of rows about failures is not one."""
    answers_each = any(type(sent) in (list, tuple, set) and len(sent) == len(items) for sent in args.values())
    is_write = spec.write is not None
    if not (answers_each or is_write or len(items) <= SHORT_LIST):
        return None
    failed = [item for item in items if _has_failed(item, args, answers_each, is_write)]
    if 0 < len(failed) < len(items):
        example = _quote(", such as ", failed[0], spec)
        return Found(value, partial=True, note=f"{len(failed)} of {len(items)} items failed{example}.")
    if not failed or not (answers_each or all(_is_more_than_a_record(item, args, is_write) for item in failed)):
        return None
    message = "Every item failed." if spec.view else f"Every item failed: {brief(items, _LONGEST_QUOTE)}"
    return Error("rejected", message, maybe_applied=not spec.reads)


def hidden_gap(data: Any) -> str | None:
    """What a value's envelope says is missing from it. A view would hide that along with the envelope."""
    data = unwrapped(data)
    if not isinstance(data, dict):
        return None
    try:
        seen = Envelope(Reply(body=data), data)
        found = list(gaps.gaps_in(seen))
        errors = seen.find("error") if seen.rows else []
    except Exception:  # A tool's dict may hold objects that raise when compared. That is data.
        return None
    # The model needs a cursor to go on. What else the evidence quotes may be what the view is there to hide.
    evidence = [said if name in gaps.MORE_PAGES else f"{said.partition(' (')[0]}." for name, said in found]
    evidence += [f"A part failed ({field.key})." for field in errors[:1]]
    return " ".join(evidence) or None


def _quote(lead: str, part: Any, spec: ToolSpec) -> str:
    return "" if spec.view else lead + brief(part, 300)


def _has_failed(item: Any, args: Arguments, answers_each: bool, is_write: bool) -> bool:
    if isinstance(item, BaseException):
        return True
    if not (answers_each or (isinstance(item, dict) and (is_write or "error" in item))):
        return False
    return read_report(unwrapped(item), args).strength >= (FAINT if is_write else SURE)


def _is_more_than_a_record(item: Any, args: Arguments, is_write: bool) -> bool:
    return isinstance(item, BaseException) or (is_write and read_report(item, args).strength >= LIKELY)


def _as_error(report: Report, data: Any, spec: ToolSpec) -> Error:
    quoted = data if spec.view is None else report.said  # A view may be there to hide the data beside the sign.
    if isinstance(quoted, dict) and list(quoted) == ["error"] and isinstance(quoted["error"], str):
        quoted = quoted["error"]
    if isinstance(quoted, str):
        message = quoted.strip().removeprefix("Error:").strip() or quoted
    else:
        message = "The tool returned False." if quoted is False else compact(mask(plain(quoted)))
    error = Error("rejected", message)
    if report.status is not None:
        error = changed(failure(Reply(body=data, status=report.status), data), message=error.message)
    # It may be a timeout that the tool caught, so only a read is known to have done nothing.
    return with_dead_end(changed(error, maybe_applied=not spec.reads), data)


def _no_rows(data: Any, spec: ToolSpec, args: Arguments) -> Empty | None:
    if isinstance(data, dict) and data:
        return _empty_envelope(data, spec, args) if _may_lack_rows(data, spec.reads) else None
    if isinstance(data, str) and says_none_found(data):
        return nothing(spec, f"The tool said: {data.strip()}", is_doubtful=hints_at_trouble(spaced(data)))
    is_blank = not data.strip() if type(data) is str else data is None or (type(data) in (dict, list) and not data)
    return nothing(spec) if is_blank else None


def nothing(spec: ToolSpec, said: str = "", *, is_doubtful: bool = False) -> Empty:
    if spec.empty is not None and not is_doubtful:
        return Empty(f"{spec.empty.rstrip('.')}. {said}" if said else spec.empty)
    return Empty(said or "The tool did not say why.", conclusive=False)


def _may_lack_rows(data: dict[Any, Any], reads: bool, depth: int = 0) -> bool:
    """A quick look, which spares most data the reply rules: there is a blank where rows would be."""
    has_blank = False
    for key, value in data.items():
        if type(value) is list and value and meaning(key)[1] == "rows":
            return False
        if type(value) is dict and value:
            has_blank = has_blank or (depth < 3 and len(value) < 20 and _may_lack_rows(value, reads, depth + 1))
        else:
            has_blank = has_blank or _is_blank(key, value, reads, alone=len(data) == 1 and depth > 0)
    return has_blank


def _is_blank(key: Any, value: Any, reads: bool, *, alone: bool) -> bool:
    if value is None or type(value) is dict:  # An action that worked may well give `"data": null`.
        return reads and (alone or meaning(key)[1] == "rows")
    if type(value) is int and value == 0:
        return meaning(key)[1] == "total" or (reads and key == "returncode")
    return type(value) is list and not value


def _empty_envelope(data: dict[Any, Any], spec: ToolSpec, args: Arguments) -> Empty | None:
    if "returncode" in data:
        return _silent_command(data, spec)
    rest = {key: value for key, value in without_echoes(data, args).items() if not _is_blank_echo(value, args.get(key))}
    with suppress(Exception):  # A tool's dict may hold objects that raise when compared. That is data.
        seen = Envelope(Reply(body=rest), rest)
        result = rules.judge(seen.reply, rest)[1] if rest and seen.no_rows and _has_no_other_answer(seen) else None
        if isinstance(result, Empty):
            beside = {key: value for key, value in rest.items() if value not in (None, "", [], {})}
            said = "" if result.conclusive else result.reason
            said = f"No rows came back. The tool also said: {brief(beside, 1000)}" if beside and not spec.view else said
            return nothing(spec, said, is_doubtful=not result.conclusive)
    return None


def _silent_command(data: dict[Any, Any], spec: ToolSpec) -> Empty | None:
    is_silent = data.get("stdout") == "" and not data["returncode"]
    said = f"The command printed only this to stderr: {brief(data['stderr'], 1000)}" if data.get("stderr") else ""
    return nothing(spec, said, is_doubtful=bool(said)) if is_silent else None


def _is_blank_echo(value: Any, sent: Any) -> bool:
    return type(value) is type(sent) is list and not value and not sent


def _has_no_other_answer(seen: Envelope) -> bool:
    """A cart with no `items` still has an owner, and that is an answer too. A search has only its `results`."""
    is_search = seen.is_paged or seen.counts_zero or any(blank.name in _RESULT_NAMES for blank in seen.blanks)
    return is_search or not seen.other_answers
