"""What a code or a message says. Unless noted, the patterns are for text as `spaced` gives it."""

from __future__ import annotations

import re
from typing import Any

from toolsdk._replies.roles import is_set, meaning, number, spaced

# These match the value of a `status` field.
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

# These match within the wording of a code or a message.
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

# Every way to say that nothing was found is here: a mention, a whole message or code, and a tool's raw sentence.
NONE_FOUND = re.compile(
    r"\b(?:no|zero|0) (?:\w+ ){0,2}(?:results?|records?|rows?|match\w*|items?|data|found)\b|nothing (?:found|match)"
)
_NO_MATCH = re.compile(
    r"(?:no|zero) (?:matching )?(?:results?|records|match(?:es)?)(?:$| (?:were |was )?(?:found|returned|match|for))"
)
NONE_CODES = ("not found", "no data")
_NONE_SENTENCE = re.compile(
    # That no errors were found is the answer to a check, and not a search that came back empty.
    r"(?i)(?:sorry\W+)?(?:there (?:are|were|is) )?(?:no|zero|0) "
    r"(?!(?:\w+ )?(?:error|issue|problem|warning|conflict|violation|vulnerabilit|threat|change|difference"
    r"|failure|such))"
    r"(?:(?:[\w-]+ ){1,6}(?:found|returned|available|match(?:ed|es|ing)?)\b|matching |results?\b|match(?:es)?\b"
    r"|(?:records|rows|hits|data|entries|items)(?:\W*$| for | in ))|nothing (?:was )?(?:found|match)"
    r"|(?:\w+ ){0,3}(?:found|returned) (?:no|0|zero) (?:results?|match\w*|rows|records|hits|items|files|documents)\b"
    r"|(?:keine (?:ergebnisse|treffer)|aucun résultat|no se (?:encontraron|han encontrado)|sin resultados"
    r"|nenhum resultado|nessun risultato|geen resultaten|ничего не найдено)\b|未找到|没有找到|无结果"
    r"|.{0,20}見つかりませんでした|.{0,20}결과가 없습니다"
)

_TELLING = ("error", "status", "code", "message", "warning")
_ALSO_TELLING = ("type", "title", "description", "text", "details", "diagnostics", "info", "value", "name", "result")
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|$)|<[^<>]*>", re.S | re.I)


def wording_of(report: Any) -> str:
    """The codes and messages in a part of a body, as `spaced` gives them."""
    if isinstance(report, str):
        return spaced(prose(report))
    telling = (v for name, v in leaves(report) if not name or name in _ALSO_TELLING or meaning(name)[1] in _TELLING)
    return spaced(" ".join(value for value in telling if isinstance(value, str)))


def prose(text: str) -> str:
    """The start of a text or a page, on one line and without markup."""
    text = text[:20_000]
    return " ".join((_MARKUP.sub(" ", text) if text.lstrip().startswith("<") else text).split())


def leaves(report: Any) -> list[tuple[str, Any]]:
    """The first named values of a report, outermost first. An item of a list takes the list's name."""
    queue = [("", report)]
    for name, value in queue:
        if len(queue) < 200 and isinstance(value, list):
            queue += [(name, item) for item in value[:10]]
        elif len(queue) < 200 and isinstance(value, dict):
            queue += [(meaning(key)[0], item) for key, item in list(value.items())[:40]]
    return [pair for pair in queue if not isinstance(pair[1], dict | list)]


def is_fine(value: object) -> bool:
    """Whether a status or a code is one of the usual ways to say that all went well."""
    if (code := number(value)) is not None:
        return re.fullmatch(r"0|2(?!02)\d\d|[12]000+", str(code)) is not None
    word = spaced(str(value))
    return not word or (FINE.fullmatch(word) is not None and "not" not in word) or is_calm(word)


def is_calm(wording: str) -> bool:
    calm = NONE_FOUND.search(wording) or SUCCESS.search(wording)
    return bool(calm) and not TROUBLE.search(wording) and not PARTLY.search(wording)


def is_no_match(report: Any) -> bool:
    """`ZERO_RESULTS`, "No records match", with no trouble given as the reason."""
    wording = wording_of(report)
    return bool(_NO_MATCH.match(wording)) and not hints_at_trouble(wording)


def says_none_found(text: str) -> bool:
    return len(text) <= 300 and "\n" not in text and bool(_NONE_SENTENCE.match(text.lstrip()))


def hints_at_trouble(wording: str) -> bool:
    return any(pattern.search(wording) for pattern in (TROUBLE, PARTLY, PASSING))


def is_complaint(wording: str) -> bool:
    return bool(COMPLAINT.match(wording) or THROTTLED.search(wording) or NOT_ALLOWED.search(wording))


def reports_error(name: str, value: Any) -> bool:
    if name.endswith("errors") and number(value) is not None:  # A count.
        return False
    if isinstance(value, dict) and (value.get("code") in (0, "0") or _says_no_error(value.get("code"))):
        return TROUBLE.search(wording_of(value).replace("no error", "")) is not None
    if isinstance(value, str) and WENT_WELL.fullmatch(spaced(value[:100])):
        return False
    return is_set(value) and (value is True or isinstance(value, dict | list) or not _says_no_error(value))


def _says_no_error(value: Any) -> bool:
    return number(value) == 200 or re.fullmatch(r"ok|success\w*|no errors?", spaced(str(value))) is not None
