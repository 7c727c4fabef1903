"""What a tool's text says about the call itself: that it failed, or that its output was cut."""

from __future__ import annotations

import re
from enum import IntEnum


class Strength(IntEnum):
    """How surely a value reports that the call failed. A write is not done at any strength."""

    NO_SIGN = 0
    FAINT = 1
    """From a read it is data, such as a line of a log or the record of a failed job."""
    LIKELY = 2
    """From a read it may be a report or may be data."""
    SURE = 3


NO_SIGN, FAINT, LIKELY, SURE = Strength

_ERROR_WORDS = (
    "error erreur erro errore eroare fehler fout fel fejl feil virhe błąd chyba hiba hata lỗi kesalahan ralat "
    "ошибка помилка грешка σφάλμα خطأ خطا שגיאה त्रुटि ข้อผิดพลาด 错误 錯誤 出错 エラー 오류 에러"
)
_ERROR = f"(?:{'|'.join(_ERROR_WORDS.split())})"
# A word for error counts only if a reason follows it. "Standard error: 0.03" is a measurement.
_MEASUREMENT = r"[±+-]?(?:\d*\.\d+|\d+ ?%)[^ ]*(?: \w+)?$|(?:0|none)\W*$"
_CODE = r" ?\(?[\w-]*\d\)?| ?[(\[][\w .-]{1,40}[)\]]"
_REASON = rf"(?:{_CODE})? ?(?:[:：!]| [-–—] )\s*+(?!{_MEASUREMENT})(?=\S)"
_DECORATION = re.compile(r"^[\W_]{1,12}")
_LABELLED = re.compile(rf"{_ERROR}[\]*_>]*{_REASON}|{_ERROR}[\]>] ?\S", re.I)
_QUALIFIED = re.compile(
    # Not "Last error: …" or "Fixed error: …", which tell of some other failure.
    r"(?i)(?!(?:last|latest|previous|first|top|common|no|the|fix\w*|handle|log|add|on|an example|(?!un)\w+ed) )"
    rf"(?:[\w.-]+ ){{1,3}}(?:error|exception){_REASON}|[\w.]*(?:error|exception)(?:{_REASON}|\(['\"])"
)
_SENTENCE = re.compile(
    r"(?i)(?:an? |there was an? )?(?:\w+ ){0,2}(?:error|exception) (?:has )?(?:occurred|happened|was encountered)"
    r"|(?:there was an? (?:\w+ )?)?error (?:while|during|when)\b|something went wrong"
    # "Error handling in Rust" and "Error logging enabled" name a subject, where "Error logging in: …" reports one.
    r"|error (?:\w+ing|in|from|with|on|al|ao|en|lors)\b(?!:| (?:in|with|for|and) ).{0,200}: "
    r"|ein fehler ist aufgetreten|fehler (?:bei|während)|une erreur|erreur lors|(?:se produjo|ha ocurrido|ocurrió) un "
    r"error|error al |ocorreu um erro|erro ao |si è verificato un errore|errore durante|произошла ошибка|ошибка при"
    r"|发生(?:了)?错误|エラーが発生|오류가 발생"
)
_COMPLAINT = re.compile(
    r"(?i)(?:sorry\W+|oops\W+)?(?:(?:i|we) (?:was |were |am |are )?)?"
    r"(?:(?:failed|unable|not able) to|could ?n[o']t|can ?not|can't) (?-i:[^A-Z])"
    r"|(?:\w+ ){1,3}(?:was ?n[o']t able to|encountered an error)|not authenticated\b"
    r"|(?:failed|failure|fatal|échec|fehlgeschlagen) ?:"
    r"|error (?!(?:handl|logg|report|track|monitor|check|correct)ing)\w+ing\b|(?:\w+ ){0,2}error\W*$(?<!^error)"
    r"|(?:the )?(?:\w+ )?(?:request|search|query|lookup|fetch|call|operation|connection|command|auth\w+|login) "
    r"(?:has )?(?:failed|timed out)|(?:[a-z]+ ){1,3}(?:failed|timed out)(?::| with | due to | because )"
    r"|(?:permission|access) (?:is )?denied|connection (?:refused|reset)|timed? ?out\b(?! ?[:=] ?\d| is | set )"
    r"|(?:http )?(?:[45]\d\d )?(?:unauthori[sz]ed|forbidden|not found|bad request|bad gateway|too many requests"
    r"|service (?:temporarily )?unavailable)(?:\W*$|[:.] )|http(?: status)?:? [45]\d\d\b"
    r"|rate limit (?:exceeded|reached)"
    r"|invalid (?:\w+ )?(?:api key|token|credentials|input|arguments?|parameters?|request)\b"
    r"|invalid [\w ]{1,30}(?<!ed):"
    r"|(?:an? |the )?api key (?:is )?(?:required|missing|invalid)|no such (?:file|table|column|key)"
    r"|(?:\w+ ){1,3}(?:['\"][^'\"]*['\"] |\S*\d\S* )?(?:was )?(?:not found|does not exist)"
    r"(?:\W*$|:| (?:at|for) )"
    r"|\w{0,12}(?:失败|失敗)(?:[:：]|しました)|无法|не удалось|no se pudo|não foi possível|impossible de "
)
# What happened to a payment or a job is an answer to a read. From a write, it is what happened to the write.
_BAD_END = re.compile(
    rf"(?i){_ERROR}\W*$|fail(?:ed|ure)?\W*$|false$|traceback \(most recent call last\)"
    r"|(?!mark|set |flag|no )(?:[a-z]+ ){1,3}(?<! as )(?<! to )"
    r"(?:failed|was unsuccessful|timed out)(?:\W*$|[.,:] | to )"
    r"|(?:the |your )?(?:card|payment|charge|transaction) (?:was )?declined|insufficient (?:funds|balance)"
    r"|(?:\w+ ){0,2}not (?:sent|saved|created|updated|deleted|booked|paid)\b|no \w+ found (?:with|for) "
    r"|(?:\w+ ){1,3}(?:could not|couldn't) be \w|(?:\w+ ){0,3}exit(?:ed with)?(?: code| status):? -?[1-9]"
    r"|\w{0,12}(?:失败|失敗)"
)
_ASKS_TO_RETRY = re.compile(r"please (?:fix|try again)", re.I)
_ENDS_WELL = re.compile(r"(?<!not )\b(?:recovered|done|succeeded|successfully|completed|(?:re)?started|info)\b", re.I)
# ASCII text that reports a failure, or that none were found, has one of these words or contains "err" or "exception".
TELLING_WORDS = _ERROR_WORDS + (
    " failed failure fail fatal fehlgeschlagen wrong unable unsuccessful impossible not cannot t"
    " couldnt couldnot wasnt wasnot timed timeout timedout time denied refused reset declined"
    " insufficient invalid unauthorized unauthorised forbidden bad many unavailable http rate api"
    " traceback false exit exited null no zero 0 nothing keine sin nenhum nessun geen"
)
_CUT_MARK = re.compile(
    r"\b(?:content|output|results?|response) (?:\w+ ){0,5}(?:truncated|too long)\b|[\[(<]\W{0,4}truncated\b", re.I
)
_LONGEST_LINE = 300  # Only this much is read, so a text of any length takes the same time.


def failure_in_text(text: str) -> Strength:
    """How the first line starts decides, and the shape of the whole text can weaken that."""
    head = text[: 4 * _LONGEST_LINE].lstrip()[:_LONGEST_LINE].partition("\n")[0].rstrip()
    strength = _failure_in_line(head)
    # Files and the output of commands end with a newline, and a tool's own sentences do not.
    if not strength or text.endswith("\n"):
        return min(strength, FAINT)
    last = text[-100:].rpartition("\n")[2]
    if "\n" not in text.lstrip() or _ASKS_TO_RETRY.search(last):
        return strength
    # Several lines may be one long message or a log. Only a log goes on to say that things went well after all.
    return FAINT if _ENDS_WELL.search(last) else min(strength, LIKELY)


def _failure_in_line(head: str) -> Strength:
    line = _DECORATION.sub("", head)
    # Capitals and brackets mark the level of a line in a log.
    shouts, bracketed = line.startswith("ERROR"), head.startswith("[")
    if _LABELLED.match(line):
        return FAINT if shouts or bracketed else SURE
    if _QUALIFIED.match(line) or _SENTENCE.match(line):
        return FAINT if shouts else SURE
    if _COMPLAINT.match(line) or head.startswith("❌"):
        return LIKELY
    is_logged = line.startswith("ERROR ") or (shouts and bracketed)
    return FAINT if is_logged or _BAD_END.match(line) else NO_SIGN


def says_it_was_cut(text: str) -> bool:
    """Whether a notice at either end says that a part of the text is left out."""
    return any(_CUT_MARK.search(end) for end in (text[:100], text[-200:]))
