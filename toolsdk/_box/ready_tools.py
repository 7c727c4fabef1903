"""Tools that come with the SDK."""

from __future__ import annotations

from toolsdk._box.decorator import tool
from toolsdk._declare.side_effects import ReadOnly
from toolsdk._engine import paging

read_more = tool(paging.read_more, effect=ReadOnly())
