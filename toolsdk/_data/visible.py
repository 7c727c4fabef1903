"""Whatever a model or a tool wrote, as one line that shows every character and can do nothing else."""

from __future__ import annotations

import json
import re

# Python counts these as printable, but they draw nothing: joiners, fillers and variation selectors.
_BLANK = "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"


def safe(text: str) -> str:
    """Line breaks, escape codes, direction overrides and invisible characters become their JSON escapes."""
    if text.isprintable() and (text.isascii() or not re.search(_BLANK, text)):
        return text
    is_blank = re.compile(_BLANK).match
    return "".join(char if char.isprintable() and not is_blank(char) else json.dumps(char)[1:-1] for char in text)
