"""The names under which the LangChain adapter keeps notes with a run."""

from __future__ import annotations

from langchain_core.messages import AIMessage

from toolsdk_adapters._runs import digest


def call_note(step: str | None, call_id: str | None, name: str, arguments: object) -> str:
    """It holds the inbox item that a call paused on, or the reply of a call that finished."""
    return f"langgraph {step} {call_id} {name} {digest(arguments)}"


def step_note(reply: AIMessage, call_id: str | None) -> str:
    """It holds the step in which a call paused, which the messages do not say."""
    return f"langgraph step of {reply.id} {call_id}"
