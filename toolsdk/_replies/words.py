"""The vocabulary of services: what the name of a field means, and what the wording of a message means."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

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

# The values of a `status` field, as `spaced` gives them.
FINE = re.compile(r"(?:\w+ )?(?:ok|okay|success\w*|succeeded|completed?|done|finished|true|none|normal|no errors?)")
REFUSED = re.compile(
    r"(?!no )(?:.* )?(?:error|err|denied|exception)|(?:invalid|illegal|over|error) .*|fail|nok|ko"
    r"|(?:.* )?not ?(?:ok|processed|allowed|authori[sz]ed)|throttled|rate limited|.* exceeded"
)
VERDICT = re.compile(r"success|ok|no data|error|fail(?:ure)?|invalid \w+ ?\w*")
FAILED = re.compile(r"failed|failure|rejected|unauthori[sz]ed|forbidden")
ITEM_FAILED = re.compile(r"error|fail(?:ed|ure)?|rejected|skipped|invalid|false")
PARTLY = re.compile(r"\b(?:partial\w*|incomplete|truncated|timed? ?out|degraded|cut short|only the first)\b")
PART_LOST = re.compile(r"unreachable|unavailable|\bfail|no (?:answer|response)|not respond")
PENDING = re.compile(r"running|pending|queued|in ?progress|processing|scheduled|started|submitted|waiting|accepted")

# The wording of codes and messages, as `spaced` gives it.
NONE_FOUND = re.compile(
    r"\b(?:no|zero|0) (?:\w+ ){0,2}(?:results?|records?|rows?|match\w*|items?|data|found)\b|nothing (?:found|match)"
)
NO_MATCH = re.compile(
    r"(?:no|zero) (?:matching )?(?:results?|records|match(?:es)?)(?:$| (?:were |was )?(?:found|returned|match|for))"
)
COMPLAINT = re.compile(
    r"(?:an? |fatal |unexpected |internal |server )*error(?:$| occurred| while)|(?:invalid|unsupported) |something went"
    r"|(?:unable|failed) to |could not (?!be)|(?:\w+ ){1,4}(?:(?:is|are) (?:required|invalid|missing)|does not exist)"
    r"|not ?ok|can(?:not| t) find|missing (?:\w+ )?(?:required|param)"
    r"|.*\b(?:premium|paid|free|valid) (?:endpoint|feature|api key)"
)
# What a service says about a bad request. It is looser than COMPLAINT, so only `sniff` tries it.
GRIEVANCE = re.compile(
    r"(?:unknown|unrecogni[sz]ed|unexpected|bad|wrong|missing|no such) \w|(?:\w+ ){1,3}must (?:be|not|have|contain) "
    r"|(?:\w+ ){1,5}(?:does ?n.t exist|not found$"
    r"|(?:is|are|has been) (?:disabled|not (?:allowed|supported|subscribed)))"
    r"|.*\bexceed(?:s|ed) (?:\w+ ){0,3}(?:limit|maximum|quota)"
)
SUCCESS = re.compile(r"(?<!not )\b(?:ok|success\w*|succeeded|fetched|retrieved)\b|成功")
WENT_WELL = re.compile(r"(?:(?!not )\w+ ){0,3}successfully(?: \w+ed)?")
TROUBLE = re.compile(
    r"\b(?:error|exception|invalid|fail\w*|denied|missing|required|cannot|unable|could not|not|illegal|exceeded"
    r"|expired|wrong|bad|unknown|unsupported|impossible|insufficient|unavailable|yet|\w+n t|permissions?"
    r"|in progress|indexing)\b"
)
OUT_OF_CREDIT = re.compile(
    r"insufficient (?:quota|credits?)|(?:out of|no|not enough) (?:\w+ )?credits|credit balance|billing"
    r"|(?:account|plan) (?:\w+ ){0,2}(?:run out|exhausted)|payment required"
    r"|(?:spend\w*|monthly|usage) (?:\w+ ){0,2}(?:limit|quota|cap)|credits? (?:\w+ ){0,2}(?:exhausted|depleted|used up)"
)
PER_MINUTE = re.compile(r"^rate ?limit|rate ?limit (?:exceeded|reached|error)|\b(?:per|this|a) (?:second|minute|min)\b")
THROTTLED = re.compile(
    r"\brate ?(?:limit|exceeded)|throttl|too many (?:\w+ )?(?:requests|calls|visits|queries|attempts)"
    r"|slow down|resource exhausted|too frequent|over query limit|throughput exceeded"
    r"|(?:requests?|query|calls?|hourly|daily|api) limit (?:\w+ ){0,5}(?:exceeded|reached)"
    r"|quota (?:\w+ ){0,2}(?:exceeded|reached)|call frequency|(?:calls|requests) per (?:second|minute|hour|day)"
)
NOT_ALLOWED = re.compile(
    r"unauthori[sz]ed|unauthenticated|not auth(?:ed|enticated|ori[sz]ed)|forbidden|(?:access|permission|request) denied"
    r"|(?:invalid|expired|missing|bad|incorrect|revoked) (?:\w+ )?(?:auth\w*|api ?key|access key|credentials?|session)"
    r"|(?:invalid|expired|missing|bad) (?:access |security )?(?:token|grant|client|scope|signature)"
    r"|(?<!page )(?:token|api ?key|session) (?:\w+ ){0,2}(?:expired|invalid|revoked|not valid|missing|required)"
    r"|(?:login|sign in) required|not logged in|please (?:log|sign) ?in|auth\w* (?:fail|req)"
)
INVALID = re.compile(r"invalid|validation|malformed|bad (?:request|user input)|(?:parse|syntax) error|is required")
TIMED_OUT = re.compile(r"timed? ?out|deadline exceeded")
PASSING = re.compile(
    r"(?:service|server|backend|upstream|system|database) (?:\w+ ){0,2}(?:unavailable|busy|down)|temporar\w+|overloaded"
    r"|try (?:again )?later|internal (?:server )?error|(?:server|backend) error|maintenance|^unavailable"
)
STILL_RUNNING = re.compile(
    r"key in use|in progress|still (?:running|processing|being)|being processed|outstanding|try again$"
)
CLIENT_FAULT = re.compile(r"^(?:\w+ ){0,2}(?:client|sender)\b(?! (?:closed|disconnect|timeout))")
WRONG_ROUTE = re.compile(
    r"(?:no|unknown|invalid|unrecogni[sz]ed|unsupported) (?:such |matching |request )?(?:route|endpoint|url|path)"
    r"|\b(?:route|endpoint) (?:\S+ ){0,8}(?:not (?:be )?found|does not exist)|no handler|cannot (?:get|post) "
    r"|requested url (?:\S+ ){0,8}not found|no static resource|no context path|api version|not found for the segment"
    r"|\b(?:index|table|database|bucket|collection) (?:not found|does not exist)"
    r"|no such (?:index|table|database|bucket)|^404 page not found$|(?:token|cursor) (?:\w+ ){0,2}expired|too old"
)
SIGN_IN = re.compile(r"\b(?:sign ?(?:in|on)|log ?(?:in|on)|sso|saml|authori[sz]e|authenticat\w+|session expired)\b")
BOT_CHECK = re.compile(
    r"just a moment|attention required|captcha|are you a |access denied|request (?:rejected|blocked)"
)

_BREAKS = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")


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
