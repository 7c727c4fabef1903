"""`@tool`."""

# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

import functools
import inspect
import linecache
import re
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from types import FrameType
from typing import Any, Never, ParamSpec, Protocol, TypeAlias, Unpack, overload

from typing_extensions import TypeVar

from toolsdk._call.calls import BY_CODE, SCOPE, Caller, Request
from toolsdk._call.session import BoundTool
from toolsdk._checks import innermost, is_async
from toolsdk._declare.side_effects import DryRunnable, Irreversible, ReadOnly, Reversible
from toolsdk._declare.spec import Options, ToolSpec
from toolsdk._drivers.bridge import loop_is_running
from toolsdk._drivers.steps import Steps, adrive, drive
from toolsdk._engine.outside import acall_outside_run, call_outside_run
from toolsdk._errors import UsageError
from toolsdk._results.variants import AnyResult, Result

P = ParamSpec("P")
T = TypeVar("T", default=Never)
Coro: TypeAlias = Coroutine[Any, Any, T]
AnyWrite: TypeAlias = Reversible | DryRunnable | Irreversible


# The order of these overloads matters. The `| Coro[T]` of the last keeps mypy from typing an async tool as `Any`
# when its signature mentions `Any`.
class ReadDecorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coro[None]], /) -> Callable[P, Coro[Result[None]]]: ...
    @overload
    def __call__(self, fn: Callable[P, Coro[Result[T] | None]], /) -> Callable[P, Coro[Result[T]]]: ...
    @overload
    def __call__(self, fn: Callable[P, Coro[Result[T] | T | None]], /) -> Callable[P, Coro[Result[T]]]: ...
    @overload
    def __call__(self, fn: Callable[P, AsyncIterator[T]], /) -> Callable[P, Coro[Result[list[T]]]]: ...
    @overload
    def __call__(self, fn: Callable[P, Iterator[T]], /) -> Callable[P, Result[list[T]]]: ...
    @overload
    def __call__(self, fn: Callable[P, None], /) -> Callable[P, Result[None]]: ...
    @overload
    def __call__(self, fn: Callable[P, Result[T] | None], /) -> Callable[P, Result[T]]: ...
    @overload
    def __call__(self, fn: Callable[P, Result[T] | T | Coro[T] | None], /) -> Callable[P, Result[T]]: ...


class WriteDecorator(Protocol):
    """A write that returns None has happened, so None stays in its type."""

    @overload
    def __call__(self, fn: Callable[P, Coro[Result[T]]], /) -> Callable[P, Coro[Result[T]]]: ...
    @overload
    def __call__(self, fn: Callable[P, Coro[Result[T] | T]], /) -> Callable[P, Coro[Result[T]]]: ...
    @overload
    def __call__(self, fn: Callable[P, Result[T]], /) -> Callable[P, Result[T]]: ...
    @overload
    def __call__(self, fn: Callable[P, Result[T] | T | Coro[T]], /) -> Callable[P, Result[T]]: ...


class ReadOptions(Options, total=False):
    effect: ReadOnly | None


class WriteOptions(Options):
    effect: AnyWrite


@overload
def tool(**options: Unpack[WriteOptions]) -> WriteDecorator: ...
@overload
def tool(**options: Unpack[ReadOptions]) -> ReadDecorator: ...
@overload
def tool(fn: Callable[P, Coro[Result[T]]], /, **options: Unpack[WriteOptions]) -> Callable[P, Coro[Result[T]]]: ...
@overload
def tool(fn: Callable[P, Coro[Result[T] | T]], /, **options: Unpack[WriteOptions]) -> Callable[P, Coro[Result[T]]]: ...
@overload
def tool(fn: Callable[P, Result[T]], /, **options: Unpack[WriteOptions]) -> Callable[P, Result[T]]: ...
@overload
def tool(fn: Callable[P, Result[T] | T | Coro[T]], /, **options: Unpack[WriteOptions]) -> Callable[P, Result[T]]: ...
@overload
def tool(fn: Callable[P, Coro[None]], /, **options: Unpack[ReadOptions]) -> Callable[P, Coro[Result[None]]]: ...
@overload
def tool(
    fn: Callable[P, Coro[Result[T] | None]], /, **options: Unpack[ReadOptions]
) -> Callable[P, Coro[Result[T]]]: ...
@overload
def tool(
    fn: Callable[P, Coro[Result[T] | T | None]], /, **options: Unpack[ReadOptions]
) -> Callable[P, Coro[Result[T]]]: ...
@overload
def tool(
    fn: Callable[P, AsyncIterator[T]], /, **options: Unpack[ReadOptions]
) -> Callable[P, Coro[Result[list[T]]]]: ...
@overload
def tool(fn: Callable[P, Iterator[T]], /, **options: Unpack[ReadOptions]) -> Callable[P, Result[list[T]]]: ...
@overload
def tool(fn: Callable[P, None], /, **options: Unpack[ReadOptions]) -> Callable[P, Result[None]]: ...
@overload
def tool(fn: Callable[P, Result[T] | None], /, **options: Unpack[ReadOptions]) -> Callable[P, Result[T]]: ...
@overload
def tool(
    fn: Callable[P, Result[T] | T | Coro[T] | None], /, **options: Unpack[ReadOptions]
) -> Callable[P, Result[T]]: ...
def tool(fn: Any = None, /, **options: Any) -> Any:
    """Make a tool of a function, method, partial or callable object. Its calls give a result and do not raise.

    Use it as `@tool`, `@tool(...)` or `tool(existing, ...)`; the last leaves `existing` as it was.

    Args:
        effect: `ReadOnly()`, `Reversible(...)`, `DryRunnable(...)` or `Irreversible()`.
        name: For the model. The default is the function's.
        description: For the model. The default is the docstring.
        parameters: A pydantic model or a JSON Schema that replaces the signature's.
        empty: Vouches that an empty return means that none exist, and gives the reason.
        relax: Optional filters to drop one at a time after an empty return, to name the one that caused it.
        confidence: `Scored(...)`, to turn weak or tied values into `LowConfidence`.
        classify: Sees the raw return first, and gives a result or None. `sniff` is a ready one.
        errors: The code for each of the tool's own exception classes, or a function of the exception that gives a
            code, an `Error` or None. `refusals` is a ready one.
        inject: Parameters that come from the run's context, for a function that you cannot mark with `Injected`.
        strict: Check the returned value against the annotation.
        timeout: Seconds for one attempt.
        view: The fields of the value that the model sees, or a function of the value.
        requires: What must hold first: guards from `toolsdk.guards`, or functions of the call that give True
            or an `Error`.
        cost: The argument, or the function of the call, that counts against `Policy.budget` and `limits`.
        polls: The tool is meant to be called again and again, so that is no loop.

    The tool keeps the function's name, docstring and parameter types. Annotations are optional. The manual's reference
    has the common rules, and the rest follow here.

    Options:
        - `relax` runs the function once more for each filter.
        - After a `timeout`, whatever an async function returns is ignored. If it resists cancellation, the call waits
          for it. `anyio.to_thread.run_sync` resists unless it has `abandon_on_cancel=True`.
        - The fields of a `view` are also looked for inside an envelope, such as `{"items": [...]}`. If the envelope
          says that there is more, the result is `partial` and its note gives the cursor.

    Arguments:
        - An unknown argument is accepted if the function takes `**kwargs`. With `**kwargs: Unpack[SomeTypedDict]`,
          those arguments are checked too.
        - An unknown field inside a model, a dataclass or a `TypedDict` is refused. A model keeps its own behaviour if
          it sets `extra=`, or has a validator that runs before its fields.
        - A name that a `From` or `Pinned` guard knows in another Unicode form, such as a file name from macOS, is
          changed to the form that its source has.
        - Within the reference's size limits a call fits in 1 GB of memory, but a write near them takes tens of seconds.
        - An annotation that cannot be resolved counts as missing. If it holds a guard, it raises instead.
        - The schema that a model is shown has no `$ref`, unless a type contains itself or writing the references out
          would take over 500 copies.

    Threads and event loops:
        - Under `run.acall`, sync functions and hooks run in a thread.
        - Under `run.call` and `run.resume`, async ones run on an event loop that toolsdk keeps for that thread. An
          async client belongs to one loop, so use the async methods if your program has a loop of its own.
        - If a plain decorator sits between `@tool` and an async function, await the tool inside an event loop, and call
          it plainly outside one.

    Type checkers:
        For mypy and pyright a call gives `Result[T]`, whether the function returns `T`, `T | None` or
        `Found[T] | Empty`. A write keeps `None` in its `T`. Use one payload type across the variants, and `object`
        rather than a bare `Any`.

    Returned failures:
        - Signs of failure are looked for after removing what only carries the answer: JSON text, MCP's envelope, or a
          lone `result` or `output` field.
        - An `Error` that is read from a return quotes the value. An `Empty` quotes whatever else its envelope said.
        - In a read, an error of several lines, or a false `success` beside data, gives `LowConfidence` with the value
          as its `guess`. A line of a log ("ERROR: ...") and a bare `{"ok": false}` are `Found`.
        - A list is `partial` if some items are exceptions, or failure reports with an `error`. A list of over 10 items
          is checked only if it has one item for each item of an argument.
        - `None` is `Found` from a tool annotated `-> None`, and from a tool with no `effect` whose source never returns
          a value.
        - In a write, a sign counts even beside data. So do `"sent": false` and `"status": "declined"` with only a
          reason, and text such as "Payment failed".
        - A write that was asked to set `status="failed"` may return that status. One that sets it unasked, such as
          `mark_failed(job)`, must return `Found(job)`.

    Exceptions:
        An exception wraps another through `raise ... from`, a `raise` in an `except` block, or tenacity's `RetryError`.
        The error then has both messages. A failed command's message has the end of its output.

    What the model reads of an object, which is also where signs of failure are looked for:
        - A pydantic model, a dataclass, a data frame or a database row: its fields. If a join has two columns named
          `id`, the second is `id'`.
        - An object of Stripe, Slack, PyGithub, Elasticsearch or protobuf, or anything with `to_dict()`: the data that
          it has loaded.
        - An SQLAlchemy row: its columns, and the relations that are loaded.
        - A finished process: `returncode`, `stderr` and `stdout`, but not its command line.
        - A cursor after an insert, update or delete: `rowcount`, and `lastrowid` if there is one.
        - LangGraph's `Command`, a `ToolMessage` or Pydantic AI's `ToolReturn`: only the part that is meant for a model.
          The framework's adapter passes the rest on.
        - Any other object: its public attributes, five objects deep, or else its `str()`. Properties are not called.
          Secret-looking attributes are masked, also in a replay and an undo.

    Lazy values:
        Reading an object sends no request and does not use it up. But if the value, or a field of a returned dict, is
        work that the function has put off, toolsdk finishes it once, inside the call. The result is `partial` if there
        was more than the reference's size limits allow, or if fetching failed midway.

        - A generator, a cursor or another iterator, but not a file: `Found.value` is a list of the items.
        - A lazy query or listing, as in SQLAlchemy, Django, Polars and DuckDB: `Found.value` is the query itself.
        - An SQLAlchemy row that a commit has expired: its columns are fetched if its session is open. Otherwise only
          its key is shown. `Found.value` is the row.

    Replays and undos:
        They get their value from the ledger. It has the annotated type if pydantic can rebuild that. Otherwise it is a
        dict of the fields, on which `value.id` works as well as `value["id"]`, with no methods and no computed
        properties. An object that the model reads as text, such as a path or a git commit, comes back as that text.

    Images:
        An image may be bytes, a Pillow image, a framework's image type or a content block, anywhere in the value. It is
        rendered as a placeholder such as `<image/png, 30008 bytes, 5f3a9c1e>`, and so are sound and PDFs. The adapters
        for MCP, Pydantic AI, LangChain, OpenAI Agents, Google ADK, OpenAI's Responses API and Anthropic also send the
        image itself, unless a `view` has left it out. Chat Completions and Temporal get only the placeholder.
    """
    if fn is None:
        return lambda fn: tool(fn, **options)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(tool(fn.__func__, **options))
    if (declared := _declared(fn)) is not None:  # A tool again, such as one instance's method under its own name.
        spec, owner = declared
        fn, options = spec.fn.__get__(owner) if inspect.ismethod(fn) else spec.fn, {**spec.options, **options}
    wrapper = _wrap(ToolSpec(fn, options))
    _name_after_variable(wrapper, sys._getframe(1))
    return wrapper


def bound_tool(candidate: Any) -> BoundTool:
    """The declaration behind what `tool` returned."""
    declared, name = _declared(candidate), getattr(candidate, "__name__", repr(candidate))
    if declared is None and hasattr(candidate, "__toolsdk__"):
        raise UsageError(f"{name} has another decorator over @tool, which a toolbox would skip. Put @tool outermost.")
    if declared is None and any(kind.__name__ == "BaseTool" for kind in type(candidate).__mro__):
        raise UsageError(f"{name:.60} is a LangChain tool. Pass toolsdk_adapters.langchain.wrap(it, effect=...).")
    if declared is None:
        raise UsageError(f"{name} is not a tool. Decorate it with @tool, or pass tool({name}, effect=...).")
    if declared.spec.parameters.takes_owner != inspect.ismethod(candidate):
        raise UsageError(f"{name} is a method: name its first parameter `self`, and pass it bound: instance.{name}.")
    return declared


def _declared(fn: Any) -> BoundTool | None:
    function = fn.__func__ if inspect.ismethod(fn) else fn
    spec = getattr(function, "__toolsdk__", None)
    # `functools.wraps` copies the attribute to any decorator above.
    if not isinstance(spec, ToolSpec) or spec.wrapper is not function:
        return None
    return BoundTool(spec, fn.__self__ if inspect.ismethod(fn) else spec.owner)


def _name_after_variable(wrapper: Callable[..., Any], caller: FrameType) -> None:
    """Pickle finds a function by its name, and after `pay = tool(charge)` that name would lead to `charge`."""
    if caller.f_locals is caller.f_globals:
        line = linecache.getline(caller.f_code.co_filename, caller.f_lineno, caller.f_globals)
        if assignment := re.match(r"\s*(\w+)(?:: [^=]+)? = (?:\w+\.)?tool\(", line):
            wrapper.__module__, wrapper.__qualname__ = caller.f_globals.get("__name__", ""), assignment[1]


@functools.cache
def _in_a_run() -> Callable[..., Steps[AnyResult]]:
    """A module that only declares tools does not load the ledger and the stages."""
    from toolsdk._engine.entries import make

    return make


def _wrap(spec: ToolSpec) -> Callable[..., Any]:
    parameters = spec.parameters

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request:
        owner, caller, scope = spec.owner, BY_CODE, SCOPE.get()
        if parameters.takes_owner:
            if not args:
                raise UsageError(f"{spec.name} is a method. Call it on an instance.")
            owner, args = args[0], args[1:]
        given = parameters.by_name(args, kwargs) if args else kwargs
        if parameters.contexts and isinstance(given, dict):
            caller = Caller("code", contexts={name: given.pop(name) for name in parameters.contexts if name in given})
        if scope is None or (session := scope.session) is None:
            return Request(spec, owner, given, caller, None, scope)
        return Request(spec, owner, given, caller, session, scope, session.policy_for(spec.name))

    def call(*args: Any, **kwargs: Any) -> Any:
        request = begin(args, kwargs)
        return call_outside_run(request) if request.session is None else drive(_in_a_run()(request, request.session))

    async def acall(*args: Any, **kwargs: Any) -> Any:
        if (request := begin(args, kwargs)).session is None:
            return await acall_outside_run(request)
        return await adrive(_in_a_run()(request, request.session))

    def either(*args: Any, **kwargs: Any) -> Any:
        return (acall if loop_is_running() else call)(*args, **kwargs)

    # A plain decorator over an async function may pass its coroutine on, or may run it. Only the caller knows.
    hides_async = is_async(inspect.unwrap(innermost(spec.fn), stop=is_async))
    entry = acall if spec.is_async else either if hides_async else call
    wrapper: Any = functools.update_wrapper(entry, spec.fn, updated=())
    if "name" in spec.options or not hasattr(spec.fn, "__name__"):
        wrapper.__name__ = spec.name
    wrapper.__doc__ = spec.options.get("description") or spec.docstring
    result: Any = Result
    wrapper.__signature__ = signature = parameters.signature.replace(return_annotation=result[spec.returns.payload])
    annotations = {
        each.name: each.annotation for each in signature.parameters.values() if each.annotation is not each.empty
    }
    wrapper.__annotations__ = annotations | {"return": signature.return_annotation}
    wrapper.__toolsdk__, spec.wrapper = spec, wrapper
    return wrapper  # type: ignore[no-any-return]
