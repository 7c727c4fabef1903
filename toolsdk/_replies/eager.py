"""How `sniff` reads a tool's return: by the reply rules, and with every doubt counted as a failure."""

from __future__ import annotations

from typing import Any

from toolsdk._replies import decode, phrases, rules
from toolsdk._replies.failure import failure
from toolsdk._replies.lines import Strength, failure_in_text, says_it_was_cut
from toolsdk._replies.phrases import wording_of
from toolsdk._replies.reply import Reply
from toolsdk._replies.reports import read_report
from toolsdk._replies.wrappers import unwrapped
from toolsdk._results.variants import AnyResult, Found


def reply_in(raw: Any) -> Reply:
    form, body = decode.from_value(raw)
    if form == "json" and isinstance(body, dict) and "content" in body:
        form, body = decode.from_value(unwrapped(body))
    is_page = form == "text" and decode.is_html(body)
    return Reply(body=body, form="html" if is_page else form)


def judge_eagerly(reply: Reply) -> tuple[str, AnyResult]:
    body = reply.body
    if isinstance(body, str) and reply.form in ("text", "json"):
        if failure_in_text(body.strip()) >= Strength.LIKELY or body.lstrip().startswith(("ERROR:", "[ERROR]")):
            return "error-text", failure(reply, body, "rejected")
        if says_it_was_cut(body):
            return "cut-short", Found(body, partial=True, note="The text says that a part of it is left out.")
    name, result = rules.judge(reply, body)
    if name != "data" or not isinstance(body, dict):
        return name, result
    only_complains = len(body) == 1 and phrases.GRIEVANCE.match(wording_of(body))
    failed = only_complains or read_report(body, {}).strength >= Strength.LIKELY
    return ("report", failure(reply, body)) if failed else (name, result)
