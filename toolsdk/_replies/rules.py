"""The table of built-in rules. The first one that gives a result decides."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from toolsdk._data.plain import brief
from toolsdk._replies import gaps, words
from toolsdk._replies.decode import MAX_BYTES
from toolsdk._replies.envelope import Envelope
from toolsdk._replies.failure import describe, failure
from toolsdk._replies.lines import Strength, failure_in_text
from toolsdk._replies.reply import Reply
from toolsdk._replies.reports import read_report
from toolsdk._replies.statuses import GRPC_STATUSES, code_of, is_failure
from toolsdk._replies.wording import is_complaint, is_fine, is_no_match, prose, reports_error, wording_of
from toolsdk._replies.words import flag, is_set, meaning, number, spaced
from toolsdk._results.codes import Code
from toolsdk._results.variants import AnyResult, Empty, Found

Rule = Callable[[Envelope], "AnyResult | None"]

_TITLE = re.compile(r"<title[^<>]*>([^<]*)", re.I)
_PASSWORD_BOX = re.compile(
    r"""type=["']?password|name=["']?SAMLRequest|["'\d]; ?url=[^>]{0,200}(?:log|sign)-?in""", re.I
)
_FAILURE_TITLE = re.compile(
    r"(?:error )?[45]\d\d\b.*|(?:\w+ ){0,2}(?:error|unavailable|maintenance)|page not found|forbidden"
)
_OUTCOME_ROLES = ("error", "ok", "status", "code", "message", "meta", "aside")
_OUTCOME_NAMES = re.compile(r"\w*id|index|key|body|\w*headers|result|details|email|to")
_DATA_LINE = re.compile(r"\bdata: ?\S")
_STATUS_LINE = re.compile(r"(?:HTTP/\S+ )?([1-5]\d\d)\b")


def judge(reply: Reply, tree: Any) -> tuple[str, AnyResult]:
    """The name of the rule that decided, and its result."""
    seen = Envelope(reply, tree)
    for name, rule in RULES.items():
        if (result := rule(seen)) is not None:
            return name, result
    return "data", Found(reply.body)


def _unproven(reply: Reply, reason: str) -> Empty:
    return Empty(reason, reply.scope, conclusive=False)


def lost_method(seen: Envelope) -> AnyResult | None:
    if not seen.reply.lost_method:
        return None
    problem = "The address has moved, and the client went there with a GET and no body. Send to the new address."
    return failure(seen.reply, None, "rejected", problem=problem)


def not_found(seen: Envelope) -> AnyResult | None:
    reply = seen.reply
    if reply.status not in (404, 410) or not reply.reading or words.WRONG_ROUTE.search(wording_of(seen.tree)):
        return None
    return _unproven(reply, describe(reply, seen.tree, "Not found, or the address is wrong, or it is hidden"))


def error_status(seen: Envelope) -> AnyResult | None:
    status = seen.reply.status
    return None if status is None or status < 400 else failure(seen.reply, seen.tree)


def redirect(seen: Envelope) -> AnyResult | None:
    reply = seen.reply
    if reply.status is None or reply.status < 300:
        return None
    if reply.status == 304:
        return Found(reply.body, note="Not modified: the copy that the caller holds is current.")
    target = reply.headers.get("location", "")
    code: Code = "unauthorized" if words.SIGN_IN.search(spaced(target.partition("?")[0])) else "rejected"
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
    brief_page = len(prose(page)) < 1500  # An article may be about signing in, and have a sign-in box.
    if brief_page and (words.SIGN_IN.search(title) or words.BOT_CHECK.search(title) or _PASSWORD_BOX.search(page)):
        return failure(seen.reply, page, "unauthorized", problem="A sign-in or challenge page came instead of data")
    failed = _FAILURE_TITLE.fullmatch(title or spaced(prose(page).partition(":")[0]))
    return failure(seen.reply, page) if brief_page and failed else None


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
    if reply.status is None or "\n" in reply.body.strip():  # Many lines may be a log.
        return None
    labelled = reply.body.lstrip()[:6] == "ERROR:" or failure_in_text(reply.body.strip()) is Strength.SURE
    wording = spaced(reply.body) if len(reply.body) < 60 else ""
    if reply.reading and is_no_match(wording):
        return Empty(describe(reply, reply.body), reply.scope)
    return failure(reply, reply.body) if labelled or is_complaint(wording) else None


def multi_status(seen: Envelope) -> AnyResult | None:
    """A 207 has a status for each part of the request, and says nothing by itself."""
    if seen.reply.status != 207:
        return None
    statuses = list(_statuses(seen.tree, "", 0))
    # A read is told with a 404 which of the properties that it asked for are not set.
    failed = [
        s for s, parent in statuses if is_failure(s) and not (seen.reply.reading and (s, parent) == (404, "propstat"))
    ]
    if not failed:
        return None
    if len(failed) == len(statuses):
        return failure(seen.reply, seen.tree, code_of(failed[0]), problem="Every part failed")
    return Found(seen.reply.body, partial=True, note=f"{len(failed)} of {len(statuses)} parts failed ({failed[0]}).")


def event_stream(seen: Envelope) -> AnyResult | None:
    """Only a failure is taken from a stream's last event. Its answer may lie in any of them."""
    if seen.reply.form != "events":
        return None
    if len(_DATA_LINE.findall(seen.reply.body)) == 1:  # One event is the whole answer, as any other body is.
        return None
    return Found(seen.reply.body) if (failed := report(seen)) is None else failed


def report(seen: Envelope) -> AnyResult | None:
    """A body that holds nothing but a failure, as a tool's return would be read."""
    if not isinstance(seen.tree, dict) or seen.is_paged or seen.records or _only_says_none(seen):
        return None
    found = read_report(seen.tree, {})
    return failure(seen.reply, seen.tree) if found is not None and found.strength is Strength.SURE else None


def fhir(seen: Envelope) -> AnyResult | None:
    body = seen.tree
    if not isinstance(body, dict) or body.get("resourceType") not in ("Bundle", "OperationOutcome"):
        return None
    entries = _objects(body.get("entry"))
    resources = _objects([body, *(entry.get("resource") for entry in entries)])
    outcomes = [resource for resource in resources if resource.get("resourceType") == "OperationOutcome"]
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
    items = [item for rows in seen.rows for item in rows.value[:1000]]
    judged = items and not (seen.is_paged or seen.records) and (not reading or _is_outcome(items[0], reading))
    outcomes = (item for item in map(_unwrapped, items if judged else []) if _is_outcome(item, reading))
    failed = list(filter(_has_failed, outcomes))
    if failed and len(failed) == sum(len(rows.value) for rows in seen.rows):
        return failure(reply, failed)
    some = failed or refusals
    return Found(reply.body, partial=True, note=f"Some items failed, such as {brief(some[0], 300)}.") if some else None


def failure_flag(seen: Envelope) -> AnyResult | None:
    """`"ok": false`, `"isError": true`."""
    failed = [f for f in seen.fields["ok"] if flag(f.value) is False]
    failed += [f for f in seen.fields["notok"] if flag(f.value)]
    plain = seen.find("error", "message") or len(seen.unknown) < 2 or seen.no_rows
    if failed and plain and not (failed[0].parent and seen.says_ok):
        return failure(seen.reply, seen.tree)
    # A write's refusal may carry the id of what it refused.
    refused = seen.records == [""] and not seen.reply.reading and "id" in seen.tree and _is_outcome(seen.tree, False)
    return failure(seen.reply, seen.tree) if refused and _has_failed(seen.tree) else None


def failure_status(seen: Envelope) -> AnyResult | None:
    """`"status": "error"`. The word "failed" is also the state of a job, so it counts only with little beside it."""
    for field in seen.fields["status"] + seen.fields["code"]:
        if not isinstance(field.value, str) or (field.parent and seen.says_ok):
            continue
        word = spaced(field.value)
        of_a_thing = field.parent in ("data", "result") or ((seen.unknown or seen.has_payload) and not seen.no_rows)
        details = sum(other.parent == field.parent for other in seen.unknown) + (field.name == "state")
        describes = details >= 2 and (field.parent or not seen.find("error", "message")) and not seen.no_rows
        if (words.REFUSED.fullmatch(word) and not describes) or (words.FAILED.fullmatch(word) and not of_a_thing):
            return failure(seen.reply, seen.tree)
    return None


def error_field(seen: Envelope) -> AnyResult | None:
    """`error`, `errors`, `Fault` and the like. Beside usable data, as in GraphQL, the data is partial."""
    errors = [field for field in seen.fields["error"] if reports_error(field.name, field.value)]
    if not errors or (errors[0].parent in ("data", "result") and (seen.says_ok or seen.fields["status"])):
        return None
    if (
        _only_says_none(seen)
        and seen.reply.status
        and seen.reply.reading
        and not any(f(seen) for f in gaps.GAPS.values())
    ):
        return Empty(describe(seen.reply, errors[0].value), seen.reply.scope)
    if isinstance(errors[0].value, list) and seen.is_paged and not (seen.rows or seen.blanks or seen.records):
        return None  # A page of a list of errors.
    if seen.has_payload or any(field.parent and field.parent != errors[0].parent for field in seen.unknown):
        return Found(seen.reply.body, partial=True, note=f"A part failed: {brief(errors[0].value, 300)}.")
    states = [spaced(str(field.value)) for field in seen.fields["status"] if field.name != "ack"]
    of_a_job = seen.unknown and any(map(words.FAILED.fullmatch, states))
    of_a_record = sum(f.parent == errors[0].parent for f in seen.unexplained) >= 2 and errors[0].value is not True
    if (of_a_record or of_a_job) and not (seen.no_rows or seen.lacks_named_rows):
        return None
    return failure(seen.reply, seen.tree)


def failure_code(seen: Envelope) -> AnyResult | None:
    """A code or a message with no data beside it: `{"code": 4001, "msg": ...}`, or a problem document."""
    if "problem+" in seen.reply.headers.get("content-type", "").lower():
        return failure(seen.reply, seen.tree)
    codes = [value for value in seen.values("code") + seen.values("status") if not is_fine(value)]
    said = [field.value for field in seen.find("message", "warning")]
    if not (codes or said):
        return None
    wording = wording_of([*codes, *said])
    if any(pattern.search(wording) for pattern in (words.SUCCESS, words.NONE_FOUND, words.PENDING, words.PARTLY)):
        return failure(seen.reply, seen.tree) if seen.no_rows and is_complaint(wording) else None
    numbers = [code for code in map(number, codes) if code is not None]
    if seen.has_payload or (len(seen.unknown) > 1 and not seen.no_rows):
        failed = bool(numbers and not seen.unknown and words.TROUBLE.search(wording))
    elif said:
        coded = (numbers and numbers != [1]) or any(code is False for code in codes)
        alone = all(field.name == "result" for field in seen.unexplained) and 0 not in seen.values("error")
        complains = (alone or codes) and is_complaint(wording)
        failed = bool(coded or complains or (codes and words.TROUBLE.search(wording)))
    else:
        failed = any(code < 0 or 400 <= code < 600 for code in numbers) and (seen.no_rows or not seen.unknown)
    return failure(seen.reply, seen.tree) if failed else None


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


def no_rows(seen: Envelope) -> AnyResult | None:
    if not seen.no_rows:
        return None
    if seen.reply.status is None and not seen.tree:
        return _unproven(seen.reply, "The tool returned nothing, and did not say why.")
    return Empty("The service answered with no rows.", seen.reply.scope)


def _gap(find: Callable[[Envelope], str | None]) -> Rule:
    """With a gap, data is partial and no rows prove nothing."""

    def rule(seen: Envelope) -> AnyResult | None:
        if (evidence := find(seen)) is None:
            return None
        if seen.no_rows:
            return _unproven(seen.reply, f"No rows came back. {evidence}")
        return Found(seen.reply.body, partial=True, note=evidence)

    return rule


RULES: dict[str, Rule] = {
    "lost-method": lost_method,
    "not-found": not_found,
    "error-status": error_status,
    "redirect": redirect,
    "failure-header": failure_header,
    "unreadable-body": unreadable_body,
    "web-page": web_page,
    "no-body": no_body,
    "error-text": error_text,
    "multi-status": multi_status,
    "event-stream": event_stream,
    "report": report,
    "fhir": fhir,
    "batch": batch,
    "failure-flag": failure_flag,
    "failure-status": failure_status,
    "error-field": error_field,
    "failure-code": failure_code,
    "accepted": accepted,
    **{name: _gap(find) for name, find in gaps.GAPS.items()},
    "no-rows": no_rows,
}


def _only_says_none(seen: Envelope) -> bool:
    errors = seen.values("error")
    return len(errors) == 1 and is_no_match(errors[0]) and not seen.has_payload


def _statuses(tree: Any, parent: str, depth: int) -> Iterator[tuple[int, str]]:
    """Each status in a multi-status body, with the name of the element that holds it."""
    for item in _objects(tree if isinstance(tree, list) else [tree]) if depth < 5 else ():
        for key, value in item.items():
            if meaning(key)[1] in ("status", "code") and (line := _STATUS_LINE.match(str(value)[:30])):
                yield int(line[1]), parent
            elif key != "prop":
                yield from _statuses(value, key, depth + 1)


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
    return len(item) == 1 and isinstance(item.get("message"), list) and bool(words.TROUBLE.search(wording_of(item)))


def _has_failed(item: dict[str, Any]) -> bool:
    entries = [(*meaning(key), value) for key, value in item.items()]
    explained = any(role == "message" and is_set(value) for _, role, value in entries)
    for name, role, value in entries:
        if (role == "ok" and flag(value) is False) or (role == "error" and reports_error(name, value)):
            return True
        if role in ("status", "code") and (line := _STATUS_LINE.match(str(value))) and is_failure(int(line[1])):
            return True
        if role == "status" and explained and words.ITEM_FAILED.fullmatch(spaced(str(value))):
            return True
    return _is_bare_message(item)
