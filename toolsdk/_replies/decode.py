"""From a response or a tool's return to a `Reply`. The content decides its form: content types are often wrong."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit
from xml.parsers.expat import ExpatError, errors

import xmltodict

from toolsdk._replies.reply import Form, Reply
from toolsdk._replies.statuses import SAFE_METHODS
from toolsdk._replies.wrappers import unwrapped

MAX_BYTES = 10_000_000

_HTML = re.compile(r"<(?:!doctype html|html|head|script|form|h1|meta|br)[\s>]", re.I)
_TEXTUAL = re.compile(r"^text/|json|xml|charset=")
_OPENS_OBJECT = re.compile(r'[\[\s]*+\{\s*+"')
_HALF_A_TOKEN = re.compile(r"|-|\.|[eE][+-]?|t(ru?)?|f(a(ls?)?)?|n(ul?)?|\\?u[0-9a-fA-F]{0,4}")
_OPENS_EVENTS = re.compile(r"(?:(?:event|id|retry|):.*+\n++|data: ?\n++)*+data: ?\{")
_FORM = re.compile(r"\w+=[^&\s]*+(?:&\w+=[^&\s]*+){1,50}")
_ENDS_EARLY = {errors.codes[message] for message in (errors.XML_ERROR_NO_ELEMENTS, errors.XML_ERROR_UNCLOSED_TOKEN)}
_JSON = json.JSONDecoder(strict=False)


def from_response(response: Any, reading: bool | None) -> tuple[Reply, Any]:
    """The reply, and its body as lists and dicts (which XML becomes too)."""
    headers = {name.lower(): str(value) for name, value in response.headers.items()}
    method, url, lost_method = "GET", "", False
    with suppress(RuntimeError, AttributeError):  # A response made by hand has no request.
        hops = [*response.history, response]
        method, url = hops[0].request.method.upper(), str(hops[0].request.url)
        lost_method = any(map(_loses_method, hops, hops[1:]))
    form, body, tree = _read_body(response, headers.get("content-type", "").lower())
    reply = Reply(
        body=body,
        form=form,
        status=int(response.status_code),
        headers=headers,
        method=method,
        url=url,
        reading=method in SAFE_METHODS if reading is None else reading,
        writing=method not in (*SAFE_METHODS, "POST") if reading is None else not reading,
        redirected=any(hop.status_code in (301, 302, 303) for hop in response.history),
        lost_method=lost_method,
    )
    return reply, tree


def from_value(raw: Any) -> tuple[Form, Any]:
    """The form and the body of text, bytes or data that came with no headers."""
    if isinstance(raw, bytes | bytearray):
        text = raw.decode(errors="replace")
        return ("binary", raw) if "\0" in text[:1000] else _parse(text)
    return _parse(raw) if isinstance(raw, str) else ("json", raw)


def from_return(raw: Any) -> Reply:
    form, body = from_value(raw)
    if form == "json" and isinstance(body, dict) and "content" in body:
        form, body = from_value(unwrapped(body))
    return Reply(body=body, form="html" if form == "text" and _is_html(body) else form)


def _is_html(text: str) -> bool:
    start = text[:1000].lstrip()
    return start.startswith("<") and bool(_HTML.match(start) or "<html" in start[:300].lower())


def _loses_method(hop: Any, following: Any) -> bool:
    """Whether a redirect only said that the address has moved, and the client went there with a GET.

    Many services answer a POST that worked with a 302. So that counts only if it leads to another spelling of the
    same address.
    """
    if hop.request.method in SAFE_METHODS or following.request.method != "GET":
        return False
    old, new = urlsplit(str(hop.request.url)), urlsplit(str(following.request.url))
    is_respelt = old[:3] != new[:3] and old.path.rstrip("/") == new.path.rstrip("/")
    return bool(hop.status_code == 301 or (hop.status_code == 302 and is_respelt))


def _read_body(response: Any, media: str) -> tuple[Form, Any, Any]:
    # All three libraries keep a body that was read here. In requests, `.content` would read a stream.
    content: Any = getattr(response, "_content", False)
    if content is False:
        return "unread", None, None
    if content and content[-1:] not in b"0123456789" and len(content) <= MAX_BYTES and "charset=" not in media:
        with suppress(ValueError, RecursionError):
            body = json.loads(content)
            return "json", body, body
    text = response.text
    if "\0" in text[:1000] or ("\ufffd" in text and not (_TEXTUAL.search(media) or _OPENS_OBJECT.match(text))):
        return "broken" if "json" in media else "binary", content, None
    form, body = _parse(text)
    return _read_text(body, media) if form == "text" else (form, body, body)


def _read_text(text: str, media: str) -> tuple[Form, Any, Any]:
    start = text.lstrip()
    if _is_html(start):
        return "html", text, None
    if start.startswith("<"):
        form, tree = _parse_xml(start, declared="xml" in media or start.startswith("<?xml") or "xmlns" in start[:200])
        return form, text, tree
    lines = start.replace("\r\n", "\n").replace("\r", "\n")
    if "event-stream" in media or _OPENS_EVENTS.match(lines):
        return "events", text, _parse_events(lines)
    return "text", text, dict(parse_qsl(text)) if _FORM.fullmatch(text) else text


def _parse(text: str) -> tuple[Form, Any]:
    text = text.removeprefix("\ufeff")
    source = text.strip().removeprefix(")]}'").lstrip(",\r\n") if text.startswith(")]}'") else text.strip()
    if not source:
        return "blank", None
    if len(text) > MAX_BYTES:
        return "broken" if _OPENS_OBJECT.match(source) and source[-1] not in "]}" else "unparsed", text
    nested = source[0] in "[{"
    try:
        value = _JSON.decode(source)
    except json.JSONDecodeError as error:
        if nested and error.msg == "Extra data":
            return _parse_lines(source, text)
        cut = error.msg.startswith("Unterminated") or _HALF_A_TOKEN.fullmatch(source, error.pos)
        return "broken" if nested and (cut or _OPENS_OBJECT.match(source)) else "text", text
    except (ValueError, RecursionError):  # It is nested too deeply, or an integer has more digits than Python converts.
        return "unparsed" if nested else "text", text
    # "1.10" may be a version or a price, which a float would alter.
    return ("text", text) if isinstance(value, float) and repr(value) != source else ("json", value)


def _parse_lines(source: str, text: str) -> tuple[Form, Any]:
    """JSON Lines. Prose that merely starts with a JSON value is text."""
    values = []
    for line in filter(str.strip, source.split("\n")):
        try:
            values.append(_JSON.decode(line))
        except (ValueError, RecursionError):
            return "broken" if values and line.startswith("{") else "text", text
    return "json", values


def _parse_events(text: str) -> Any:
    """The event that tells how a stream went: one named `error`, or else the last that holds an object."""
    last = None
    for event in text.split("\n\n"):
        fields = [line.partition(":")[::2] for line in event.split("\n")]
        _, data = _parse("\n".join(value.removeprefix(" ") for name, value in fields if name == "data"))
        if any(name == "event" and value.strip() == "error" for name, value in fields):
            return {"error": data or "The stream sent an error event."}
        last = data if isinstance(data, dict) else last
    return last


def _parse_xml(text: str, *, declared: bool) -> tuple[Form, Any]:
    """Attributes and children become fields, without their prefixes. A repeated child becomes a list."""
    if "<!ENTITY" in text or "<!ATTLIST" in text:  # Either can expand without bound.
        return "unparsed", None
    try:
        return "xml", xmltodict.parse(text, cdata_key="text", postprocessor=_without_prefix)
    except (ExpatError, ValueError) as error:  # Half of a surrogate pair gives the ValueError.
        return "broken" if declared and getattr(error, "code", None) in _ENDS_EARLY else "text", None


def _without_prefix(path: Any, key: str, value: Any) -> tuple[str, Any] | None:
    return None if key.startswith(("@xml", "@xsi:")) else (key.removeprefix("@").rpartition(":")[2], value)
