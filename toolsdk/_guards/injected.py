"""`Injected`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import final

from toolsdk._guards.base import GuardedValue, Problem, RunView, ValueGuard


@final
@dataclass(frozen=True)
class Injected(ValueGuard):
    """In `Annotated[...]`: the value comes from `run.context[key]`, and the model neither sees nor sets it.

    Plain data, such as a user or a tenant, counts as an argument. It is stored, shown to approvers, part of what
    identifies a write, and restored by `resume()`.

    A secret (a `SecretStr`, or a value with a secret-looking name) or a live object is none of those, so pass it again
    whenever you open the run. A secret is masked even where a tool echoes it. A write with a key keeps a slow hash of
    its injected secrets, and a caller with other secrets gets `conflict`.

    Give the parameter a default if it is optional, or if your own code calls the tool under a type checker.

    A parameter that takes a framework's own context counts as a live object. That means `RunContext`,
    `RunContextWrapper`, `ToolRuntime`, `RunnableConfig`, `ToolContext`, MCP's `Context`, and LangGraph's whole state,
    store or call id. The framework's decorator passes it. In a toolbox it is filled from `run.context` under the
    parameter's name, so give the adapter `context=lambda ctx: {"ctx": ctx}`.
    """

    key: str

    def problems(self, values: list[GuardedValue], run: RunView) -> list[Problem]:
        """The application sets the value, so there is nothing of a model's to check."""
        return []
