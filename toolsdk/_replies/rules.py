"""The table of built-in rules. The first one that gives a result decides, and the trace shows its function's name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from toolsdk._data.plain import brief
from toolsdk._replies import gaps, phrases
from toolsdk._replies.decode import MAX_BYTES
from toolsdk._replies.envelope import Envelope
from toolsdk._replies.failure import describe, failure
from toolsdk._replies.phrases import is_complaint, is_fine, is_no_match, prose, reports_error, wording_of
from toolsdk._replies.reply import Reply
from toolsdk._replies.reports import read_report
from toolsdk._replies.roles import Field, fields_in, flag, is_set, meaning, number, spaced
from toolsdk._replies.statuses import GRPC_STATUSES, code_of, is_failure
from toolsdk._replies.tool_text import LIKELY, SURE, failure_in_text, says_it_was_cut
from toolsdk._results.codes import Code
from toolsdk._results.variants import AnyResult, Empty, Error, Found

_TITLE = re.compile(r"<title[^<>]*>([^<]*)", re.I)
_PASSWORD_BOX = re.compile(
    r"""type=["']?password|name=["']?SAMLRequest|["'\d]; ?url=[^>]{0,200}(?:log|sign)-?in""", re.I
)
_FAILURE_TITLE = re.compile(
    r"(?:error )?[45]\d\d\b.*|(?:\w+ ){0,2}(?:error|unavailable|maintenance)|page not found|forbidden"
)
_OUTCOME_ROLES = ("error", "ok", "status", "code", "message", "meta", "aside")
_OUTCOME_NAMES = re.compile(r"\w*id|index|key|body|\w*headers|result|details|email|to")
_HARMLESS = (phrases.SUCCESS, phrases.NONE_FOUND, phrases.PENDING, phrases.PARTLY)
_DATA_LINE = re.compile(r"\bdata: ?\S")
_STATUS_LINE = re.compile(r"(?:HTTP/\S+ )?([1-5]\d\d)\b")


def judge(reply: Reply, tree: Any) -> tuple[str, AnyResult]:
    """The name of the rule that decided, and its result."""
    seen = Envelope(reply, tree)
    for name, rule in _RULES.items():
        if (result := rule(seen)) is not None:
            return name, result
    # With a gap, data is partial and no rows prove nothing.
    name, gap = next(gaps.gaps_in(seen), ("no-rows" if seen.no_rows else "data", None))
    if not seen.no_rows:
        return name, Found(reply.body, partial=gap is not None, note=gap)
    if gap is not None:
        return name, _unproven(reply, f"No rows came back. {gap}")
    if reply.status is None and not seen.tree:
        return name, _unproven(reply, "The tool did not say why.")
    return name, Empty("The service answered with no rows.", reply.scope)


def judge_warily(reply: Reply) -> tuple[str, AnyResult]:
    """For `sniff`, which counts every doubt as a failure."""
    body = reply.body
    if isinstance(body, str) and reply.form in ("text", "json"):
        if failure_in_text(body.strip()) >= LIKELY or body.lstrip().startswith(("ERROR:", "[ERROR]")):
            return "error-text", failure(reply, body, "rejected")
        if says_it_was_cut(body):
            return "cut-short", Found(body, partial=True, note="The text says that a part of it is left out.")
    name, result = judge(reply, body)
    if name == "data" and isinstance(body, dict):
        only_complains = len(body) == 1 and phrases.GRIEVANCE.match(wording_of(body))
        if only_complains or read_report(body, {}).strength >= LIKELY:
            return "report", failure(reply, body)
    return name, result


def _unproven(reply: Reply, reason: str) -> Empty:
    return Empty(reason, reply.scope, conclusive=False)


def _failure_if(has_failed: object, seen: Envelope) -> Error | None:
    return failure(seen.reply, seen.tree) if has_failed else None


def lost_method(seen: Envelope) -> AnyResult | None:
    problem = "The address has moved, and the client went there with a GET and no body. Send to the new address."
    return failure(seen.reply, None, "rejected", problem=problem) if seen.reply.lost_method else None


def not_found(seen: Envelope) -> AnyResult | None:
    reply = seen.reply
    if reply.status not in (404, 410) or not reply.reading or phrases.WRONG_ROUTE.search(wording_of(seen.tree)):
        return None
    return _unproven(reply, describe(reply, seen.tree, "Not found, or the address is wrong, or it is hidden"))


def error_status(seen: Envelope) -> AnyResult | None:
    return _failure_if((seen.reply.status or 0) >= 400, seen)


def redirect(seen: Envelope) -> AnyResult | None:
    reply = seen.reply
    if reply.status is None or reply.status < 300:
        return None
    if reply.status == 304:
        return Found(reply.body, note="Not modified: the copy that the caller holds is current.")
    target = reply.headers.get("location", "")
    code: Code = "unauthorized" if phrases.SIGN_IN.search(spaced(target.partition("?")[0])) else "rejected"
    return failure(reply, target, code, problem="A redirect that was not followed")


def failure_header(seen: Envelope) -> AnyResult | None:
    for name, value in seen.reply.headers.items():
        if ("login" in name or "auth" in name) and re.search(r"(?i)(?<![a-z])(?:failed|denied)$|invalid_token", value):
            return failure(seen.reply, value, "unauthorized", problem="The credentials were not accepted")
        if name == "grpc-status" and value != "0":
            said = f"gRPC status {value} {unquote(seen.reply.headers.get('grpc-message', ''))}"
            return failure(seen.reply, said, code_of(GRPC_STATUSES.get(number(value) or 2, 500)))
        if name.endswith(("-function-error", "-api-error")) and is_set(value):
            return failure(seen.reply, seen.tree, problem=value[:100])
    return None


def unreadable_body(seen: Envelope) -> AnyResult | None:
    reply = seen.reply
    if reply.form == "broken":
        return failure(reply, None, "invalid_output", problem="The body is cut off or malformed, so it cannot be used.")
    if reply.form == "unparsed":
        limits = f"over {MAX_BYTES:,} bytes, nested too deeply, or unsafe to expand"
        return Found(reply.body, note=f"The body was not parsed or checked for errors: it is too large ({limits}).")
    if reply.form == "unread":
        gap = gaps.next_link(seen) or gaps.content_range(seen)
        note = f"The body is a stream that was not read, so only the status ({reply.status}) and headers were checked."
        return Found(None, partial=gap is not None, note=note)
    return None


def web_page(seen: Envelope) -> AnyResult | None:
    """A sign-in page, a check for robots or a proxy's error page, in place of the answer."""
    if seen.reply.form != "html":
        return None
    page = seen.reply.body[:50_000]
    title = spaced(found[1] if (found := _TITLE.search(page)) else "")
    if len(text := prose(page)) >= 1500:  # An article may be about signing in, and have a sign-in box.
        return None
    if phrases.SIGN_IN.search(title) or phrases.BOT_CHECK.search(title) or _PASSWORD_BOX.search(page):
        return failure(seen.reply, page, "unauthorized", problem="A sign-in or challenge page came instead of data")
    return failure(seen.reply, page) if _FAILURE_TITLE.fullmatch(title or spaced(text.partition(":")[0])) else None


def no_body(seen: Envelope) -> AnyResult | None:
    reply = seen.reply
    if reply.form != "blank":
        return Found(reply.body) if reply.status == 204 and not reply.reading else None  # It can have no content.
    if not reply.reading or reply.method in ("HEAD", "OPTIONS"):
        return Found(None)
    if reply.status == 204 and "?" in reply.url:  # To a search it means "none"; to other reads it may mean "yes".
        return None
    return _unproven(reply, f"The reply (HTTP {reply.status}) has no body.")


def error_text(seen: Envelope) -> AnyResult | None:
    reply = seen.reply
    if not isinstance(reply.body, str) or reply.form not in ("text", "json"):
        return None
    if reply.status is None or "\n" in (text := reply.body.strip()):  # Many lines may be a log.
        return None
    labelled = text.startswith("ERROR:") or failure_in_text(text) is SURE
    wording = spaced(reply.body) if len(reply.body) < 60 else ""
    if reply.reading and is_no_match(wording):
        return Empty(describe(reply, reply.body), reply.scope)
    return failure(reply, reply.body) if labelled or is_complaint(wording) else None


def multi_status(seen: Envelope) -> AnyResult | None:
    """A 207 has a status for each part of the request, and says nothing by itself."""
    statuses = list(_statuses(seen.tree, "", 0)) if seen.reply.status == 207 else []
    # A read is told with a 404 which of the properties that it asked for are not set.
    unset = (404, "propstat") if seen.reply.reading else None
    failed = [status for status, parent in statuses if is_failure(status) and (status, parent) != unset]
    if not failed:
        return None
    if len(failed) == len(statuses):
        return failure(seen.reply, seen.tree, code_of(failed[0]), problem="Every part failed")
    return Found(seen.reply.body, partial=True, note=f"{len(failed)} of {len(statuses)} parts failed ({failed[0]}).")


def event_stream(seen: Envelope) -> AnyResult | None:
    """Only a failure is taken from a stream's last event. Its answer may lie in any of them."""
    if seen.reply.form != "events" or len(_DATA_LINE.findall(seen.reply.body)) == 1:
        return None  # One event is the whole answer, as any other body is.
    return Found(seen.reply.body) if (failed := report(seen)) is None else failed


def report(seen: Envelope) -> AnyResult | None:
    """A body that holds nothing but a failure, as a tool's return would be read."""
    is_bare = isinstance(seen.tree, dict) and not (seen.is_paged or seen.records or _only_says_none(seen))
    return _failure_if(is_bare and read_report(seen.tree, {}).strength is SURE, seen)


def fhir(seen: Envelope) -> AnyResult | None:
    body = seen.tree
    if not isinstance(body, dict) or body.get("resourceType") not in ("Bundle", "OperationOutcome"):
        return None
    entries = _objects(body.get("entry"))
    resources = _objects([body, *(entry.get("resource") for entry in entries)])
    outcomes = [each for each in resources if each.get("resourceType") == "OperationOutcome"]
    issues = [issue for outcome in outcomes for issue in _objects(outcome.get("issue"))]
    matches = entries[len(outcomes) :]
    if not matches and any(issue.get("severity") in ("error", "fatal") for issue in issues):
        return failure(seen.reply, issues)
    if body.get("type") != "searchset":
        return None
    # A bundle has an id, and lists its notes among its rows. Without those it is a listing like any other.
    notes = [i for i in issues if i.get("code") != "not-found" and i.get("severity") != "information"]
    listing = {key: value for key, value in body.items() if key not in ("id", "resourceType")}
    return judge(seen.reply, listing | {"entry": matches, "advisory": notes})[1]


def batch(seen: Envelope) -> AnyResult | None:
    """A list of outcomes, one for each thing asked."""
    reply = seen.reply
    reading = reply.reading or seen.is_search
    refusals = [f.value for f in seen.find("failed") if isinstance(f.value, list) and not f.parent and not reading]
    if refusals and not (seen.has_payload or seen.unknown):
        return failure(reply, refusals[0])
    failed = _failed_outcomes(seen, reading)
    if failed and len(failed) == sum(len(rows.value) for rows in seen.rows):
        return failure(reply, failed)
    some = failed or refusals
    return Found(reply.body, partial=True, note=f"Some items failed, such as {brief(some[0], 300)}.") if some else None


def _failed_outcomes(seen: Envelope, reading: bool) -> list[Any]:
    items = [item for rows in seen.rows for item in rows.value[:1000]]
    if not items or seen.is_paged or seen.records or (reading and not _is_outcome(items[0], reading)):
        return []
    return [item for item in map(_unwrapped, items) if _is_outcome(item, reading) and _has_failed(item)]


def failure_flag(seen: Envelope) -> AnyResult | None:
    """`"ok": false`, `"isError": true`."""
    failed = [field for field in seen["ok", "notok"] if flag(field.value) is (field.role == "notok")]
    plain = seen.find("error", "message") or len(seen.unknown) < 2 or seen.no_rows
    flagged = failed and plain and not (failed[0].parent and seen.says_ok)
    # A write's refusal may carry the id of what it refused.
    refused = seen.records == [""] and not seen.reply.reading and "id" in seen.tree and _is_outcome(seen.tree, False)
    return _failure_if(flagged or (refused and _has_failed(seen.tree)), seen)


def failure_status(seen: Envelope) -> AnyResult | None:
    """`"status": "error"`. The word "failed" is also the state of a job, so it counts only with little beside it."""
    said = [field for field in seen["status", "code"] if isinstance(field.value, str)]
    return _failure_if(any(_is_failed_status(field, seen) for field in said), seen)


def _is_failed_status(field: Field, seen: Envelope) -> bool:
    if field.parent and seen.says_ok:
        return False
    of_a_thing = field.parent in ("data", "result") or ((seen.unknown or seen.has_payload) and not seen.no_rows)
    details = sum(other.parent == field.parent for other in seen.unknown) + (field.name == "state")
    describes = details >= 2 and (field.parent or not seen.find("error", "message")) and not seen.no_rows
    if phrases.REFUSED.fullmatch(field.word):
        return not describes
    return bool(phrases.FAILED.fullmatch(field.word)) and not of_a_thing


def error_field(seen: Envelope) -> AnyResult | None:
    """`error`, `errors`, `Fault` and the like. Beside usable data, as in GraphQL, the data is partial."""
    reply = seen.reply
    error = next((field for field in seen["error"] if reports_error(field.name, field.value)), None)
    if error is None or (error.parent in ("data", "result") and (seen.says_ok or seen["status"])):
        return None
    if _only_says_none(seen) and reply.status and reply.reading and not any(gaps.gaps_in(seen)):
        return Empty(describe(reply, error.value), reply.scope)
    if isinstance(error.value, list) and seen.is_paged and not (seen.has_payload or seen.blanks):
        return None  # It is a page of a list of errors.
    if seen.has_payload or any(field.parent not in ("", error.parent) for field in seen.unknown):
        return Found(reply.body, partial=True, note=f"A part failed: {brief(error.value, 300)}.")
    return _failure_if(not _is_error_of_a_thing(error, seen), seen)


def _is_error_of_a_thing(error: Field, seen: Envelope) -> bool:
    of_a_job = seen.unknown and any(phrases.FAILED.fullmatch(f.word) for f in seen["status"] if f.name != "ack")
    of_a_record = sum(f.parent == error.parent for f in seen.unexplained) >= 2 and error.value is not True
    return bool(of_a_record or of_a_job) and not (seen.no_rows or seen.lacks_named_rows)


def failure_code(seen: Envelope) -> AnyResult | None:
    """A code or a message with no data beside it: `{"code": 4001, "msg": ...}`, or a problem document."""
    if "problem+" in seen.reply.headers.get("content-type", "").lower():
        return failure(seen.reply, seen.tree)
    codes = [field.value for field in seen["code", "status"] if not is_fine(field.value)]
    said = [field.value for field in seen.find("message", "warning")]
    if not (codes or said):
        return None
    wording = wording_of([*codes, *said])
    if any(pattern.search(wording) for pattern in _HARMLESS):
        return _failure_if(seen.no_rows and is_complaint(wording), seen)
    numbers = [code for code in map(number, codes) if code is not None]
    if seen.has_payload or (len(seen.unknown) > 1 and not seen.no_rows):
        return _failure_if(numbers and not seen.unknown and phrases.TROUBLE.search(wording), seen)
    return _failure_if(_has_failed_without_data(seen, codes, numbers, wording), seen)


def _has_failed_without_data(seen: Envelope, codes: list[Any], numbers: list[int], wording: str) -> bool:
    if not seen.find("message", "warning"):
        return any(code < 0 or is_failure(code) for code in numbers) and (seen.no_rows or not seen.unknown)
    if not codes:
        alone = all(field.name == "result" for field in seen.unexplained) and 0 not in seen.values("error")
        return alone and is_complaint(wording)
    coded = numbers not in ([], [1]) or any(code is False for code in codes)
    return coded or is_complaint(wording) or bool(phrases.TROUBLE.search(wording))


def accepted(seen: Envelope) -> AnyResult | None:
    reply = seen.reply
    if reply.status == 202 and seen.no_rows and (reply.reading or seen.tree):
        return _unproven(reply, "The service accepted the request (HTTP 202) and has no answer yet.")
    if reply.status == 202:
        return Found(reply.body, note="The service accepted the request (HTTP 202) and may not have finished it.")
    # Even a POST that writes may also search. But `{}` or `"data": null` is how many writes say that they worked.
    lists_rows = reply.method == "POST" and isinstance(seen.tree, dict) and [] in (f.value for f in seen.blanks)
    wrote = reply.status == 201 or (reply.writing and not lists_rows)
    return Found(reply.body) if wrote and seen.no_rows and not seen.is_paged else None


_RULES = gaps.by_name(
    *(lost_method, not_found, error_status, redirect, failure_header),  # These go by the status and the headers.
    *(unreadable_body, web_page, no_body, error_text, multi_status, event_stream),  # These go by the body's form.
    *(report, fhir, batch, failure_flag, failure_status, error_field, failure_code, accepted),
)
BUILT_IN_NAMES = frozenset({*_RULES, *gaps.GAPS, "no-rows", "data"})


def _only_says_none(seen: Envelope) -> bool:
    errors = seen.values("error")
    return len(errors) == 1 and is_no_match(errors[0]) and not seen.has_payload


def _statuses(tree: Any, parent: str, depth: int) -> Iterator[tuple[int, str]]:
    """Each status in a multi-status body, with the name of the element that holds it."""
    for item in _objects(tree if isinstance(tree, list) else [tree]) if depth < 5 else ():
        for field in fields_in(item):
            if status := _status_in(field):
                yield status, parent
            elif field.key != "prop":
                yield from _statuses(field.value, field.key, depth + 1)


def _status_in(field: Field) -> int | None:
    line = field.role in ("status", "code") and _STATUS_LINE.match(str(field.value))
    return int(line[1]) if line else None


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _unwrapped(item: Any) -> Any:
    """The outcome in `{"update": {"status": 404}}`."""
    key, inner = next(iter(item.items())) if isinstance(item, dict) and len(item) == 1 else ("", None)
    return inner if isinstance(inner, dict) and "status" in inner and not meaning(key)[1] else item


def _is_outcome(item: Any, reading: bool) -> bool:
    """Whether an item tells how one part of the request went, as opposed to being a row about some failure."""
    if not isinstance(item, dict):
        return False
    names = dict(map(meaning, item))
    roles = set(names.values())
    if "jsonrpc" in names or {"status", "body"} <= names.keys() <= {"id", "status", "headers", "body"}:
        return True
    if reading:
        return ("error" in roles and roles <= {"error", "message", "code"}) or _is_bare_message(item)
    known = all(role in _OUTCOME_ROLES or _OUTCOME_NAMES.fullmatch(name) for name, role in names.items())
    return "time" not in roles and ({"ok", "error"} <= roles or (known and len(names) <= 5))


def _is_bare_message(item: dict[str, Any]) -> bool:
    return len(item) == 1 and isinstance(item.get("message"), list) and bool(phrases.TROUBLE.search(wording_of(item)))


def _has_failed(item: dict[str, Any]) -> bool:
    fields = fields_in(item)
    explained = any(field.role == "message" and is_set(field.value) for field in fields)
    for field in fields:
        _, name, role, value, _ = field
        if (role == "ok" and flag(value) is False) or (role == "error" and reports_error(name, value)):
            return True
        is_failed_word = role == "status" and phrases.ITEM_FAILED.fullmatch(field.word)
        if is_failure(_status_in(field)) or (explained and is_failed_word):
            return True
    return _is_bare_message(item)
