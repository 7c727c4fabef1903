"""Images, sound and documents inside a value. As text they would only be noise, so a placeholder stands for each."""

from __future__ import annotations

import binascii
import re
from contextlib import suppress
from typing import Any, NamedTuple

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "audio/wav": rb"RIFF....WAVE",
    "application/pdf": rb"%PDF-",
}
_BLOCK_TYPES = ("image", "image_url", "input_image", "audio", "file", "document")
_BLOCK_KEYS = (
    *("type", "kind", "source", "image_url", "data", "base64", "blob", "mimeType", "mime_type", "media_type"),
    *("detail", "_identifier"),
)
_SHORTEST_BASE64 = 100  # Many a word is valid base64.
_DATA_URL = r"data:([\w.+/-]{1,100});base64,"


class Media(NamedTuple):
    media_type: str
    data: bytes

    @property
    def placeholder(self) -> str:
        """The checksum lets a reader, and loop detection, tell two screenshots of one size apart."""
        return f"<{self.media_type}, {len(self.data)} bytes, {binascii.crc32(self.data):08x}>"


def media_in_bytes(data: bytes) -> Media | None:
    return next((Media(kind, data) for kind, start in _SIGNATURES.items() if re.match(start, data, re.S)), None)


def media_in_block(block: dict[Any, Any]) -> tuple[Media, dict[Any, Any]] | None:
    """A content block as MCP, LangChain, Pydantic AI or a model provider writes it, and any other data that it has."""
    kind = block.get("type")
    is_block = type(kind) is str and kind in _BLOCK_TYPES
    if not is_block and block.keys().isdisjoint(("blob", "media_type")):
        return None
    inner = block.get("source") or block.get("image_url")
    parts = block | inner if isinstance(inner, dict) else block
    payload = _first(parts, "data", "base64", "blob")
    media_type = _first(parts, "mimeType", "mime_type", "media_type")
    url = _first(parts, "url", "image_url")
    if isinstance(url, str) and (start := re.match(_DATA_URL, url)):
        media_type, payload = start[1], url[start.end() :]
        block = {key: item for key, item in block.items() if item is not url}
    media = _decoded(media_type, payload, shortest=0 if is_block else _SHORTEST_BASE64)
    return None if media is None else (media, _other_data(block))


def _decoded(media_type: Any, payload: Any, shortest: int) -> Media | None:
    if not isinstance(media_type, str) or media_type.startswith("text/"):
        return None
    if isinstance(payload, str) and len(payload) >= shortest:
        with suppress(ValueError):  # It is some other text.
            payload = binascii.a2b_base64(payload, strict_mode=True)
    return Media(media_type[:100], payload) if isinstance(payload, bytes) else None


def _other_data(block: dict[Any, Any]) -> dict[Any, Any]:
    return {key: item for key, item in block.items() if key not in _BLOCK_KEYS and item is not None}


def _first(block: dict[Any, Any], *names: str) -> Any:
    return next((block[name] for name in names if block.get(name) is not None), None)
