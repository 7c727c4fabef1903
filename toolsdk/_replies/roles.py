"""What the name of a field means to a service, and how to read its value."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple

_ROW = "(?:result|record|row|item|hit|entry|entrie|element|doc|document|object|matche?|resource|key)s?"

# Field names, in lower case and without punctuation. The first role that matches wins.
_ROLES = {
    "error": r"(?:\w*user|api|odata|validation|graphql)?err(?:or)?s?(?:message|msg|code|no|num|description|text"
    r"|detail|info|type|reason|name|id|string|response|list)?s?|fault(?:string|code)?|(?:service)?exception(?:report)?",
    "ok": r"(?:is|was)?(?:ok|success|successful|succeeded)",
    "notok": r"(?:is|has)(?:errors?|errored\w*|failed|fault)",
    "status": r"(?:response|request|query|job|result|api|search)?(?:status|state)|stat|ack|outcome",
    "code": r"(?:status|response|result|ret(?:urn)?|resp?|http(?:status)?|reason|info|sub)?code|cod|ret|rc|httpstatus",
    "message": r"(?:status|response|result|return|ret|resp|short|long|user|display)?message|\w*msg"
    r"|status(?:te?xt|description)|messagetext|(?:reject)?reasons?|detail",
    "warning": r"\w*warnings?(?:message)?|remark|notices?|note|information|advisory",
    "more": r"(?:has|is|have)?more(?!info)\w*|hasnext(?:page)?|\w+hasmore|(?:is)?truncated",
    "last": r"(?:is)?last(?:page)?|endof\w+|nomore\w*",
    "cut": r"(?:is)?(?:partial|incomplete|degraded)\w*|\w*(?:timedout|terminatedearly|truncated|cutoff)|isrunning"
    r"|\w*limit(?:exceeded|reached|hit)|exceeded\w*limit|un(?:processed|reachable|responsive)\w*"
    r"|\w+(?:partial|incomplete)",
    "done": r"(?:is|job|query|search)?(?:done|completed?|finished|ready)|exhaustive(?:nbhits)?",
    "failed": r"(?:num)?(?:failed|failures?|unsuccessful)\w{0,12}|\w+failures|errorcount",
    "next": r"(?:odata|links)?next|\w*next(?:page|cursor|token|link|ur[il]|href|marker|offset|record|result|start|key"
    r"|batch|contin|chunk|max|query|shard|index|since|forward|id$|after)\w*|\w*continu(?:ation\w*|e)"
    r"|lastevaluated\w+|(?:pag\w+|resumption|skip)token|cursor|marker|after|scrollid",
    "total": rf"total(?:(?:filtered)?count|num|size|found|available|(?:number|num)?(?:of)?{_ROW}(?:count)?)?"
    rf"|(?:odata|{_ROW})?count|(?:num|nb|number)(?:of)?(?:{_ROW}|found|matched|returned)|{_ROW}(?:total|found)|found"
    r"|resultsizeestimate|estimatedtotal\w+",
    "pages": r"(?:total|nb|num|numberof)?pages|(?:total)?pagecount|totalpage",
    "page": r"(?:current)?page(?:number|num|no|index)?",
    "offset": r"(?:init|page)?offset|start(?:at|index|position)?|skip|retstart",
    "paging": r"\w*perpage|pagesize|pagelen|limit|max(?:results|keys|items)|retmax|hasprev\w*|(?:start|end)cursor"
    r"|prev(?:ious)?(?:(?:page|cursor|link|ur)\w*)?|(?:first|last)page\w+|\w*(?:synctoken|deltalink)|bookmark|before",
    "answer": r"agg(?:regation|regate)?s?|answer|spec",
    "id": r"id|sid|uu?id|guid|gid|arn|sha|slug|name|login|username|email|token|valid|level|severity",
    "time": r"(?:created|updated|started|finished|completed|ended|modified|failed)(?:at|on|time|date)|created"
    r"|date(?:created|updated)|creationtimestamp|conclusion|exitcode",
    "meta": r"\w*meta(?:data)?|\w*pag(?:ing|ination)\w*|pageinfo|resultinfo|cursors|links?|shards|clusters|extensions"
    r"|(?:stack)?trace(?:back)?|(?:response)?header|search(?:information|info|parameters)|odata\w+|jsonrpc"
    r"|\w*(?:request|trace|correlation|log)id|(?:query|search|debug|statement)id|object|kind|(?:result|message)type"
    r"|etag|self\w*|took|qtime|\w*time(?:ms|taken)|(?:response|query|execution|processing|search)(?:time|date)"
    r"|elapsed\w*|maxscore|copyright|\w*attributions?|q|params?|jobreference|documentation\w*|moreinfo"
    r"|batchcomplete|\w+exact|consumedcapacity|retry\w*|cachehit|totalbytes\w+|ratelimits?|sys",
    "counter": r"\w+(?<!ac)(?<!dis)count|total\w+s",
    # Beside a list of rows these describe it. By themselves they may be the answer.
    "aside": r"\w*version|default\w+|\w+field(?:name)?|(?:resource|geometry)?type|spatialreference|crs|bbox|generator"
    r"|\w*ur[il]|href|path|\w*time(?:stamp)?|duration\w*|\w+(?:params|parameters|criteria)|\w*context|license"
    r"|query|queries|request|info|(?:execution)?stats|statistics|usage|columns?\w*|fields|schemas?|head|encoding\w*"
    r"|facet\w*|filters?|sort\w*|order(?:by)?|\w*suggestions?|spell\w*|help|hint|quota\w+|exhaustive\w+"
    r"|pageable|size|first|empty|number|from|to|end|range",
    "rows": rf"(?:search|query)?{_ROW}|data|values?|nodes|edges|features|content|list"
    r"|bindings|children|collection|members?|series|candidates|datapoints",
}
_ROLE = re.compile("|".join(f"(?P<{role}>{names})" for role, names in _ROLES.items()))
WRAPPER = re.compile(r"\w*(?:response|result)|data|d|body|envelope|payload|rsp|embedded")

# Names that say where or when a search ran. They are no reason to doubt it.
CONTEXT = re.compile(
    r"\w+id|\w*(?:date|updated|zone|role|language|locale|region|currency|symbol|units?|name|ms|connected)|time\w+"
    r"|namespace|database|private|allow\w+|adjusted|cached|label|prefix|livemode|\w+(?:edat|loaded)"
)
# Names that mark a piece of work, whose failed state is data.
WORK = re.compile(r"(?:job|task|run|execution|build|tracking)(?:id|number)|(?:start|end)time")
# Names that may hide a cursor or unfinished work, even where a count is zero.
OMINOUS = re.compile(
    r"token|\wkey$|cursor|after|resum|exclu|iterator|progress|percent|coverage|skipped|pending|hidden|offline|omitted"
)

_BREAKS = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")


class Field(NamedTuple):
    key: Any
    name: str
    role: str
    value: Any
    parent: str = ""  # This names the object that holds the field, and is "" at the top.

    @property
    def word(self) -> str:
        return spaced(str(self.value))

    @property
    def amount(self) -> int:
        return number(self.value) or 0


def fields_in(holder: dict[Any, Any], parent: str = "") -> list[Field]:
    return [Field(key, *meaning(key), value, parent) for key, value in holder.items()]


def spaced(text: str) -> str:
    """`RateLimited`, `RATE_LIMITED` and `rate-limited` all become `rate limited`."""
    return _BREAKS.sub(" ", text[:2000]).lower().strip()


@lru_cache(maxsize=4096)
def meaning(key: Any) -> tuple[str, str]:
    """A key's plain name, and its role, which is "" for a name that belongs to the service's own domain."""
    name = _BREAKS.sub("", str(key)[:60].rpartition(":")[2]).lower()
    if key in ("@id", "__typename"):
        return name, "meta"
    role = _ROLE.fullmatch(name)
    return name, role.lastgroup or "" if role else ""


@lru_cache(maxsize=1024)
def header_meaning(header: str) -> tuple[str, str]:
    """`X-Next-Page` or `X-WP-Total` means what a field of that name does, if that is about paging."""
    parts = header.split("-")
    if re.search(r"next|total|pag|more|cursor|continuation|partial|incomplete|truncated|timed", header):
        for start in range(min(3, len(parts))):
            name, role = meaning("".join(parts[start:]))
            if role in ("more", "next", "total", "pages", "page", "offset", "paging", "cut"):
                return name, role
    return header, ""


def number(value: Any) -> int | None:
    """A whole number, also from text and from `{"value": 3}`."""
    if isinstance(value, dict):
        value = value.get("value")
    if isinstance(value, str) and len(value) < 19 and value.removeprefix("-").isdecimal():
        return int(value)
    return value if type(value) is int else None


def flag(value: Any) -> bool | None:
    """A yes or a no, also from text and from 0 and 1."""
    if isinstance(value, str):
        return {"true": True, "false": False, "1": True, "0": False}.get(value.lower())
    return bool(value) if isinstance(value, int) and value in (0, 1) else None


def is_set(value: Any) -> bool:
    """False for the many ways to write "none": null, 0, "false", "", [] and an object that holds only those."""
    if isinstance(value, str):
        return value.strip("0 ").lower() not in ("", "false", "null", "nil", "none")
    if isinstance(value, dict):
        return any(item if isinstance(item, dict) else is_set(item) for item in value.values())
    return bool(value)
