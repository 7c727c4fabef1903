"""Any value as the JSON data that a reader expects.

Results and arguments have separate walks, so that how an object is shown can improve while digests stay the same.
"""

from __future__ import annotations

import binascii
import json
import math
import string
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from toolsdk._data import objects
from toolsdk._data.media import Media, media_in_block, media_in_bytes
from toolsdk._data.secrets import MASK, SECRET_TYPES, mask
from toolsdk._data.walk import Walk

_TOKEN_CHARACTERS = string.ascii_letters + string.digits + "_-.~+/=:%"
_LEVELS_IN_TEXT = 30
_OBJECT_DEPTH = 5  # Objects point at their owners and neighbours, and so at most of a program.


class Plain(Walk):
    """Digests and stored arguments build on this walk, so what it gives for a value must never change."""

    def leaf(self, value: Any) -> Any:
        if type(value) is int:
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else json.dumps(value)
        if isinstance(value, SECRET_TYPES):
            self.met_secret = True
            self.secret_objects.append(value)
            return MASK
        if isinstance(value, bytes | bytearray | memoryview):
            return self.walk(_bytes_as_text(bytes(value)))
        if not isinstance(value, Iterator):  # Pydantic would use it up.
            try:
                return self.walk(to_jsonable_python(value))
            except ValueError:
                pass
        return self.describe(self.outline(value))

    def outline(self, value: Any) -> Any:
        """What stands for an object that is not data."""
        return self.walk(_words_or_attributes(value))


class Opening(Plain):
    """Reads other libraries' objects as the data that they hold. It is for what tools return."""

    _objects = 0

    def opened(self, value: Any) -> Any:
        return value if type(value) is dict else objects.opened(value)

    def outline(self, value: Any) -> Any:
        if self._objects == _OBJECT_DEPTH:
            return f"<{type(value).__name__}>"
        self._objects += 1
        try:
            return self.walk(mask(objects.outline(value)))
        finally:
            self._objects -= 1


class Shown(Opening):
    """For readers. Images and the like become placeholders, and are kept in `media`."""

    media: tuple[Media, ...] = ()

    def opened(self, value: Any) -> Any:
        if type(value) is dict:
            media, others = media_in_block(value) or (None, None)
        elif isinstance(value, bytes | bytearray):
            media, others = media_in_bytes(bytes(value)), None
        else:
            return objects.opened(value)
        if media is None:
            return value
        self.media += (media,)
        return others | {"data": media.placeholder} if others else media.placeholder


def plain(value: Any, secrets: tuple[str, ...] = ()) -> Any:
    """`value` as JSON data. Decimals keep their digits, NaN becomes text, and `secrets` are scrubbed."""
    return Shown(secrets).walk(value)


def compact(data: Any) -> str:
    """JSON data as short text that any encoder takes: half of a surrogate pair becomes a question mark."""
    text = _encode(data)
    return text if text.isascii() else text.encode(errors="replace").decode()


def brief(value: Any, limit: int = 120) -> str:
    """A value for use inside a sentence: masked, and visibly shortened."""
    return shorten(compact(mask(plain(value))), limit)


def shorten(text: str, limit: int) -> str:
    """Cut between tokens where it can: a part of a secret would escape masking, and a part of an id misleads."""
    if len(text) <= limit:
        return text
    kept = text[:limit].rstrip(_TOKEN_CHARACTERS)
    kept = kept if len(kept) >= max(limit - 200, 2) else text[:limit]
    return f"{kept}… [{len(text) - len(kept)} more characters]"


def decoded(text: str) -> Any:
    """The list or object that `text` holds as JSON, or None."""
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def tame_json(text: str) -> Any:
    """As `decoded`, but only if that can be written as JSON again. Other text is best handled as text."""
    data = decoded(text)
    return data if is_tame(data, _LEVELS_IN_TEXT) else None


def is_tame(data: Any, levels: int) -> bool:
    """Whether JSON that came out of a string has no NaN and at most so many levels."""
    if isinstance(data, dict | list):
        items = data.values() if isinstance(data, dict) else data
        return levels > 0 and all(is_tame(item, levels - 1) for item in items)
    return not isinstance(data, float) or math.isfinite(data)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False).encode


def _bytes_as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "base64:" + binascii.b2a_base64(data, newline=False).decode()


def _words_or_attributes(value: Any) -> Any:
    """An object's own words for itself, or else its public attributes."""
    kind: Any = type(value)
    if isinstance(value, BaseException):
        return repr(value)
    has_words = kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__
    if has_words and not objects.is_namespace(kind):
        return str(value)
    public = {name: item for name, item in objects.state(value).items() if not name.startswith("_")}
    return mask(public) or f"<{kind.__name__}>"
