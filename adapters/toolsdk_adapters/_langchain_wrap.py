"""An existing LangChain tool as a toolsdk tool."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel, ValidationError

from toolsdk import Error, UsageError, tool


def wrap(existing: BaseTool, /, **options: Any) -> Callable[..., Any]:
    """A toolsdk tool with the name, description and schema of `existing`, which stays as it was.

    `options` are those of `@tool`, such as `effect=`. An artifact and `return_direct` are dropped.

    A `ToolException` gives `rejected`. From a write it leaves the outcome unknown, unless `errors=` names it.

    A tool that takes `ToolRuntime` or `InjectedState` cannot be wrapped. Declare its function with `@tool`, and mark
    those parameters `Injected`.
    """
    if not isinstance(existing, BaseTool):
        raise UsageError(f"wrap() takes a LangChain tool, not a {type(existing).__name__}. For a function, use tool().")
    if injected := _injected(existing):
        raise UsageError(
            f"LangGraph injects {injected} into {existing.name}, and a toolbox cannot. Declare its function with "
            "@tool, mark those parameters Injected(...), and supply them with tools(box, context=...)."
        )
    # A handled error would come back as plain text, and pass for an answer.
    inner = existing.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})

    def call(**arguments: Any) -> Any:
        return invalid if (invalid := _invalid(inner, arguments)) is not None else inner.invoke(arguments)

    async def acall(**arguments: Any) -> Any:
        return invalid if (invalid := _invalid(inner, arguments)) is not None else await inner.ainvoke(arguments)

    schema = convert_to_openai_function(existing)["parameters"]
    kept = {"name": existing.name, "description": existing.description, "parameters": schema}
    wrapped: Callable[..., Any] = tool(acall if _is_async(existing) else call, **kept | options)
    return wrapped


def _invalid(existing: BaseTool, arguments: dict[str, Any]) -> Error | None:
    """Try the tool's own validators first: once it is invoked, nothing shows whether its body began."""
    model = existing.args_schema
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        return None
    # LangChain would drop a misspelt argument, and run the tool with that parameter's default.
    if model.model_config.get("extra") != "allow" and (unknown := sorted(arguments.keys() - existing.args.keys())):
        known = ", ".join(existing.args) or "none"
        return Error("invalid_arguments", f"{', '.join(unknown)}: is not an argument. The arguments are: {known}.")
    try:
        model.model_validate(arguments)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}." for each in error.errors())
        return Error("invalid_arguments", " ".join(problems))
    return None


def _injected(existing: BaseTool) -> list[str]:
    shown, hidden = existing.tool_call_schema, set(existing._injected_args_keys)
    if not isinstance(shown, dict):
        hidden |= {*get_all_basemodel_annotations(existing.get_input_schema())} - {
            *get_all_basemodel_annotations(shown)
        }
    return sorted(hidden)


def _is_async(existing: BaseTool) -> bool:
    if isinstance(existing, StructuredTool | Tool):
        return existing.func is None
    return type(existing)._arun is not BaseTool._arun
