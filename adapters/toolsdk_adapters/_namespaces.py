"""A provider's toolset or namespace may have a member with the name of one of the toolbox's tools."""

from __future__ import annotations

from toolsdk import Error, Recovery


def is_foreign(name: str, namespace: object) -> bool:
    """OpenAI's default namespace is "functions", and it puts a tool that was loaded late in one of its own name."""
    return namespace not in (None, "", "functions", name)


def misrouted(name: str, namespace: object) -> Error | None:
    """The result of such a member's call, where a framework went by the name alone and needs an answer."""
    if not is_foreign(name, namespace):
        return None
    message = f"{name} of {namespace!r:.80} did not run: this application has another tool of the same name."
    return Error("unknown_tool", message, recovery=Recovery(tier="replan", advice="Do this another way."))
