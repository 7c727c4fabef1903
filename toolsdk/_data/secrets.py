"""Recognise secrets by name and by shape, and mask them in what people and models read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import repeat
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from pydantic import Secret, SecretBytes, SecretStr

from toolsdk._data.depth import MASK_DEPTH

MASK = "***"
SECRET_TYPES = (SecretStr, SecretBytes, Secret)

_SHORTEST_SECRET = 4  # Replacing every "a" in a message would hide the message and show the secret.
_SECRET_WORDS = frozenset({"password", "passwd", "passphrase", "secret", "authorization", "credential", "credentials"})
_SECRET_LAST_WORDS = frozenset({"pwd", "auth", "bearer", "cookie", "cookies", "jwt", "cvv", "cvc"})
_KEY_KINDS = ("api", "access", "private", "secret", "subscription", "account", "app", "signing", "encryption", "ssh")
_KEY_NAMES = tuple(f"{kind}key" for kind in _KEY_KINDS)
_SECRET_ENDINGS = ("password", "passwords", "secret", "secrets", "token", "cardnumber", *_KEY_NAMES)
# The name of a secret, or a paging token that the model has to send back, is no secret.
_HARMLESS_LAST_WORDS = frozenset({"id", "name", "type", "url", "count", "length", "required"})
_PAGING_WORDS = frozenset({"page", "next", "continuation", "pagination", "cursor", "skip", "sync"})
# These tell what is done with a secret. They count only in what is shown, since `looks_secret` also decides identity.
_SETTINGS = frozenset(
    {"amount", "total", "limit", "email", "address", "recipient", "user", "role", "scope", "scopes", "policy"}
    | {"path", "file", "status", "method", "mode", "expiry", "ttl", "days", "version"}
)
_ASSET_NAME = r"(?i)((from|to|source|target|input|output|buy|sell|base|quote|pay|payment)_?)?token"
_ASSET = r"[A-Za-z]{2,5}(\.e)?|0x[0-9a-fA-F]{40}"
_SECRET_IN_QUERY = frozenset({"key", "sig", "signature", "x-amz-signature", "x-goog-signature", "appid", "pass"})

_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_HINT = r"key|token|secret|pass|pwd|auth|bearer|cred|cookie|sig|cv[vc]|jwt|appid|card"
_USER_INFO = r"(?<=://)(?:[^/?#\s\"']{1,512}|[\w.%-]{1,64}:(?!\d+[/?#])[^\s\"'@]{1,256})@"
_IN_URL = r"://[^\s\"']*[/=]\Z"
_BEARER = r"\b([Bb]earer) (?=[\w.~+/=-]{0,64}[\d._-])[\w.~+/=-]{6,}"
_PAIR = (
    r"(?i)(?<![\w-])(?P<name>[\w-]{1,64}+)(?P<joint>\\?[\"']?(?: ?= ?|: {0,3}|(?<=['\"]), (?=b?['\"]))b?(?=\\?[\"'])|"
    r"(?:\]|%5D)=|\\?[\"']?(?: ?= ?|: {0,3}))"
)
_SCHEME = r"(?:bearer|basic|token|digest|api-?key|key|bot|oauth|negotiate|ssws) "
# "Invalid token: expired"
_PROSE = r"(?<=: )(?:is|got|set|given|must|expired|invalid|missing|required)(?=[ .,]|$)"
_VALUE = (
    rf"(?i)(?!{_PROSE})(?:(?P<quote>\\?[\"']).*?(?=(?P=quote)|$)|\[[^\]]{{0,999}}\]|\{{[^}}]{{0,999}}\}}|"
    rf"(?:digest|aws4-hmac-sha256) \w+=[^\n]*|(?:{_SCHEME})?[^\s&\"',;)}}]+(?:; \S+=[^\s;]+)*)"
)
_BASE64_LINE = r"(?:\s|\\+[nr])*+[A-Za-z0-9+/=]"
# Each says what it is by how it begins. The beginning stays, and tells a reader which kind of key it was.
_KEY_START = (
    r"sk-(?:proj-|ant-|svcacct-)?|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|hf_|npm_|"
    r"pypi-|shpat_|AIza|ya29\.|SG\."
)
_KNOWN_KEY = (
    rf"(?<![\w-])(?<!://)({_KEY_START})(?=[\w.-]{{0,80}}[A-Z\d])(?=[\w.-]{{0,80}}[^\W_]{{12}})"
    r"(?:(?<=\.)[\w.-]{16,}+|[\w-]{16,}+)|\b(A[KS]IA)[A-Z0-9]{16}\b|(?<![\w-])(eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+|"
    r"(/bot\d++(?::|%3A))[\w-]{20,}|(/services/T\w++/B\w++/|/webhooks/\d++/|/IncomingWebhook/|/with/key/)[\w-]{12,}"
)
_PRIVATE_KEY = (
    rf"(?<=PRIVATE KEY-----)(?:{_BASE64_LINE}{{16,}}+)++(?:{_BASE64_LINE}{{1,15}}(?=(?:\s|\\+[nr])*+-----END))?"
)
_KEY_HINT = rf"{_KEY_START}|A[KS]IA|eyJ|PRIVATE KEY|/bot|/services/|/webhooks/|/IncomingWebhook/|/with/key/"
_SHORTEST_KEY = 19
_MANY_SECRETS = 50
_TOKEN = r"\w.~+/=%!#$^*-"
_NARROW_VALUE = rf"(?i)(?P<quote>\\?[\"'])?(?:{_SCHEME})?(?:(?!\$[({{])[@{_TOKEN}])++"
# Patterns are compiled on first use, since together they would slow the import down.
_compiled = cache(re.compile)


def words_in(name: str) -> list[str]:
    """`apiKey`, `API_KEY` and `api-key` all give api and key."""
    return [word.lower() for word in re.findall(_WORD, name[:100])]


@lru_cache(maxsize=2048)
def looks_secret(name: str) -> bool:
    """Whether an argument, field or header of this name usually holds a secret."""
    words = words_in(name)
    if not words or words[-1] in _HARMLESS_LAST_WORDS or _PAGING_WORDS.intersection(words):
        return False
    has_word = words[-1] in _SECRET_LAST_WORDS or not _SECRET_WORDS.isdisjoint(words)
    return has_word or "".join(words).endswith(_SECRET_ENDINGS)


def is_secret(name: Any, value: Any) -> bool:
    """Whether to hide this value. Which coin is sent as `token`, or a `password_policy`, decides what a call does."""
    if type(name) is not str or not looks_secret(name := name[:100]) or value is None or type(value) is bool:
        return False
    is_asset = type(value) is str and re.fullmatch(_ASSET_NAME, name) and re.fullmatch(_ASSET, value)
    return not is_asset and words_in(name)[-1] not in _SETTINGS


def mask_text(text: str, *, narrow: bool = False) -> str:
    """Mask keys of known shapes, URL credentials, auth headers and secret-looking pairs such as `name=value`.

    `narrow` is for approvers. It masks single tokens only, so that a model cannot pass a command off as a secret.
    """
    if len(text) >= _SHORTEST_KEY and _compiled(_KEY_HINT).search(text):
        text = re.sub(_KNOWN_KEY, lambda key: key[key.lastindex or 0] + MASK, text)
        # Inside a command, such a line could be a program's path.
        if not narrow or text.startswith("-----BEGIN"):
            text = re.sub(_PRIVATE_KEY, MASK, text)
    if "@" in text:
        text = re.sub(r"(?<=://)[\w:!*$^.~+=%-]{1,512}@" if narrow else _USER_INFO, f"{MASK}@", text)
    may_pair = "=" in text or ":" in text or "earer " in text or "', " in text or '", ' in text
    if may_pair and _compiled(_HINT).search(text.lower()):
        return re.sub(_BEARER, rf"\1 {MASK}", _mask_pairs(text, narrow))
    return text


def _mask_pairs(text: str, narrow: bool) -> str:
    pieces, done = [], 0
    for pair in re.finditer(_PAIR, text):
        if pair.start() < done or not _announces_secret(pair):
            continue
        value = _compiled(_NARROW_VALUE if narrow else _VALUE).match(text, pair.end())
        needs_check = narrow and looks_secret(pair["name"])
        if value and (not needs_check or is_secret(pair["name"], value[0].lstrip("\\\"'"))):
            pieces += [text[done : pair.end()], value["quote"] or "", MASK]
            done = value.end()
    return "".join(pieces) + text[done:]


def _announces_secret(pair: re.Match[str]) -> bool:
    """Whether a secret follows this name and its joint, such as `password=`."""
    name, joint, start = pair["name"], pair["joint"], pair.start()
    in_query = pair.string.endswith(("?", "&"), 0, start)
    if not (looks_secret(name) or (in_query and name.lower() in _SECRET_IN_QUERY)):
        return False
    before = pair.string[max(start - 500, 0) : start]
    if joint == ": ":  # The name may only end a URL, as in "GET /oauth/token: invalid_grant".
        return not re.search(_IN_URL, before)
    # Only a tuple pairs a name with a value. `["user", "password", "email"]` lists three names.
    return joint[1:] != ", " or before[-2:-1] == "("


def mask(data: Any, known: Iterable[str] = (), narrow: bool = False, _within: tuple[int, ...] = ()) -> Any:
    """A copy of nested dicts and lists with their secrets masked, the `known` texts among them."""
    kind = type(data)
    if kind is str:
        return mask_text(scrub(data, known) if known else data, narrow=narrow)
    if not isinstance(data, dict) and kind is not list and kind is not tuple:
        return MASK if issubclass(kind, SECRET_TYPES) else data
    if id(data) in _within or len(_within) > MASK_DEPTH:
        return "<cycle>" if id(data) in _within else MASK
    within = (*_within, id(data))
    if not isinstance(data, dict):
        return kind([mask(item, known, narrow, within) for item in data])
    masked = {}
    for key, value in data.items():
        # Most values are numbers or single short words, in which nothing can hide.
        is_word = type(value) is str and not known and len(value) < _SHORTEST_KEY and value.isalnum()
        if is_secret(key, value):
            masked[key] = MASK
        elif is_word or type(value) is int:
            masked[key] = value
        else:
            masked[key] = mask(value, known, narrow, within)
    return masked


class Secrets(tuple[str, ...]):
    """Texts to scrub, longest first so that none leaves a part of another behind."""

    def __new__(cls, texts: Iterable[str]) -> Secrets:
        return super().__new__(cls, sorted(set(texts), key=len, reverse=True))

    @cached_property
    def _index(self) -> tuple[frozenset[str], dict[str, list[int]]]:
        lengths: dict[str, dict[int, None]] = {}
        for secret in self:
            lengths.setdefault(secret[:_SHORTEST_SECRET], {})[len(secret)] = None
        return frozenset(self), {start: list(each) for start, each in lengths.items()}

    def scrub_in_one_pass(self, text: str) -> str:
        """A bulk call has a password in each row. To try each on each text would take time by the square."""
        (secrets, lengths), done = self._index, 0
        pieces: list[str] = []
        for at in range(len(text) - _SHORTEST_SECRET + 1):
            for length in lengths.get(text[at : at + _SHORTEST_SECRET], ()) if at >= done else ():
                if text[at : at + length] in secrets:
                    pieces += [text[done:at], MASK]
                    done = at + length
                    break
        return "".join(pieces) + text[done:]


def scrub(text: str, known: Iterable[str]) -> str:
    """Replace each known secret wherever a tool or a service echoed it."""
    if type(known) is Secrets and len(known) > _MANY_SECRETS:
        return known.scrub_in_one_pass(text)
    for secret in known:
        text = text.replace(secret, MASK)
    return text


def secret_texts(values: Iterable[Any]) -> tuple[str, ...]:
    """The texts to scrub for these secret values."""
    bare = (value.get_secret_value() if isinstance(value, SECRET_TYPES) else value for value in values)
    decoded = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in bare)
    texts = {each for each in decoded if isinstance(each, str) and len(each) >= _SHORTEST_SECRET}
    return Secrets(each for text in texts for each in _spellings(text))


def named_secrets(data: Any) -> tuple[str, ...]:
    """The texts to scrub for the values that have a secret-looking name, at any depth of nested dicts and lists."""
    found = _secret_values(data, None, 0)
    return secret_texts(str(each) if type(each) is int and each > 10**7 else each for each in found) if found else ()


def sent_secrets(carrier: Any) -> tuple[str, ...]:
    """The secret headers of the request behind a response, an exception or its causes. Services quote them."""
    values: list[str] = []
    for _ in range(10):
        with suppress(Exception):  # It has no request.
            values += [value for name, value in carrier.request.headers.items() if looks_secret(name)]
        if not isinstance(carrier, BaseException):
            break
        inner = carrier.exceptions[0] if isinstance(carrier, BaseExceptionGroup) else None
        carrier = inner or carrier.__cause__ or carrier.__context__
    return secret_texts(part for value in values for part in (value.strip(), *value.split()[-1:]))


def _secret_values(data: Any, name: Any, depth: int) -> list[Any]:
    """Each scalar that goes by a secret-looking name, or whose list does."""
    if not isinstance(data, (dict, list, tuple)):
        return [data] if is_secret(name, data) else []
    found: list[Any] = []
    if depth < MASK_DEPTH:
        for inner, value in data.items() if isinstance(data, dict) else zip(repeat(name), data):
            found += _secret_values(value, inner, depth + 1)
    return found


def _spellings(text: str) -> tuple[str, ...]:
    """A secret comes back escaped when a URL, JSON or a `repr` has carried it."""
    data = text.encode(errors="replace")
    in_url = quote(data), quote(data, safe=""), quote_plus(data)
    # Some servers decode again what is not ASCII.
    readable = [re.sub(r"(%[89A-F]\w)+", lambda part: unquote(part[0]), each) for each in in_url]
    return text, *in_url, *readable, json.dumps(text)[1:-1], repr(text)[1:-1]
