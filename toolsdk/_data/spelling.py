"""Texts that look alike and differ only in their Unicode form. A model cannot tell those apart."""

from __future__ import annotations

import re
import unicodedata

_ODD_SPACES = "[\u00a0\u2000-\u200a\u202f\u205f]"


def spelling(text: str) -> str:
    """The usual form. NFKC would also make "m²" and "m2" one name, and those are two."""
    return text if text.isascii() else re.sub(_ODD_SPACES, " ", unicodedata.normalize("NFC", text))
