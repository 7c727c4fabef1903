import asyncio
import functools
import inspect
import typing
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from tests.support.calling import WRITE, every_way, open_run, returning, schema_of, taking
from toolsdk import (
    DryRunnable,
    Empty,
    Found,
    Irreversible,
    ReadOnly,
    Result,
    Reversible,
    Scored,
    Toolbox,
    UsageError,
    current_call,
    tool,
)


def search(origin: str, day: date | None = None) -> list[str]:
    """Find flights.

    Direct ones come first.

    Args:
        origin: An airport code.
    """
    return [origin]


class Shop:
    rate = 2

    @tool
    def method(self, n: int):
        return n * self.rate

    @tool
    async def coroutine(self, n: int):
        return n * self.rate

    @classmethod
    @tool
    def class_over(cls, n: int):
        return n * cls.rate

    @tool
    @classmethod
    def class_under(cls, n: int):
        return n * cls.rate

    @staticmethod
    @tool
    def static_over(n: int):
        return n * 2

    @tool
    @staticmethod
    def static_under(n: int):
        return n * 2

    @tool
    @functools.cache  # noqa: B019
    def cached(self, n: int):
        return n * self.rate

    def plain(self, n: int):
        return n * self.rate

    def __call__(self, n: int):
        return n * self.rate


class AsyncShop:
    async def __call__(self, n: "int"):
        return n * 2


def scale(rate, n: int):
    return n * rate


async def ascale(rate, n: "int"):
    return n * rate


def logged(fn):
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs))


DOUBLERS = {
    name: getattr(Shop(), name)
    for name in ("method", "coroutine", "class_over", "class_under", "static_over", "static_under", "cached")
} | {
    "bound": tool(Shop().plain),
    "object": tool(Shop()),
    "async object": tool(AsyncShop()),
    "partial": tool(functools.partial(scale, 2)),
    "async partial": tool(functools.partial(ascale, 2)),
    "partial of a method": tool(functools.partial(Shop.plain, Shop())),
    "decorated": tool(logged(Shop().plain)),
    "sync decorator on async": tool(logged(functools.partial(ascale, 2)), name="scale"),
    "renamed method": tool(Shop().method, name="other"),
}


@pytest.mark.parametrize("declared", DOUBLERS.values(), ids=DOUBLERS)
def test_every_kind_of_callable_is_a_tool(declared):
    schema, run = schema_of(declared), open_run(declared, max_repeats=None)
    assert schema["parameters"]["properties"] == {"n": {"type": "integer"}}
    direct = asyncio.run(declared("4")) if inspect.iscoroutinefunction(declared) else declared("4")
    assert (
        direct == run.call(schema["name"], {"n": "4"}) == asyncio.run(run.acall(schema["name"], {"n": 4})) == Found(8)
    )


@pytest.mark.parametrize("declare", [tool, tool(), tool(effect=ReadOnly()), lambda fn: tool(fn, effect=ReadOnly())])
def test_the_function_keeps_its_face_and_is_left_as_it_was(declare):
    declared = declare(search)
    for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
        assert getattr(declared, attribute) == getattr(search, attribute)
    assert inspect.signature(declared).parameters == inspect.signature(search).parameters
    assert typing.get_type_hints(declared) == {"origin": str, "day": date | None, "return": Result[list[str]]}
    assert declared("DEL") == Found(["DEL"])
    assert search("DEL") == ["DEL"]
    assert (vars(search), search.__annotations__["return"]) == ({}, list[str])


@pytest.mark.parametrize("annotation", [int, int | None, Found[int] | Empty, Result[int], Annotated[Found[int], "n"]])
def test_the_signature_returns_the_result(annotation):
    assert inspect.signature(tool(returning(1, annotation))).return_annotation == Result[int]


def test_none_stays_in_a_writes_type():
    assert inspect.signature(tool(returning(1, int | None), effect=WRITE)).return_annotation == Result[int | None]


def test_only_async_functions_stay_coroutine_functions():
    names = {name for name, declared in DOUBLERS.items() if inspect.iscoroutinefunction(declared)}
    assert names == {"coroutine", "async object", "async partial"}


def test_a_model_cannot_replace_what_a_partial_or_a_method_has_bound():
    run = open_run(tool(functools.partial(scale, n=2)), Shop().method)
    assert run.call("scale", {"rate": 3}) == Found(6)
    assert run.call("scale", {"rate": 3, "n": 9}).code == "invalid_arguments"
    assert run.call("method", {"self": 3, "n": 9}).code == "invalid_arguments"


def test_cls_is_an_ordinary_argument_outside_a_class():
    @tool
    def fare(cls: str):
        return cls

    assert open_run(fare).call("fare", {"cls": "economy"}) == Found("economy")


def test_name_and_descriptions_come_from_the_function_unless_given():
    schema = schema_of(tool(search))
    assert (schema["name"], schema["description"]) == ("search", "Find flights.\n\nDirect ones come first.")
    assert schema["parameters"]["properties"]["origin"] == {"type": "string", "description": "An airport code."}
    assert schema["parameters"]["required"] == ["origin"]
    schema = schema_of(tool(search, name="flights", description="Other words."))
    assert (schema["name"], schema["description"]) == ("flights", "Other words.")


@pytest.mark.parametrize(
    ("docstring", "annotation"),
    [
        ("Echo.\n\n:param x: The size.", int),
        ("Echo.\n\nParameters\n----------\nx : int\n    The size.", int),
        (None, Annotated[int, "The size."]),
        ("Args:\n    a line that breaks the format", Annotated[int, Field(description="The size.")]),
    ],
)
def test_a_parameter_is_described_in_any_usual_style(docstring, annotation):
    echo = taking(annotation)
    echo.__doc__ = docstring
    assert schema_of(tool(echo))["parameters"]["properties"]["x"]["description"] == "The size."


def test_postponed_annotations_resolve_where_the_function_was_written():
    class Local(BaseModel):
        n: int

    class Desk:
        @dataclass
        class Nested:
            n: int

        def list(self): ...

        @tool
        def add(self, a: "Local", b: "Nested", c: "list[date]", d: "Nowhere") -> "Nowhere":  # noqa: F821
            return a.n + b.n, c, d

    assert Desk().add({"n": "1"}, {"n": "2"}, ["2030-01-02"], "4") == Found((3, [date(2030, 1, 2)], "4"))


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"efect": ReadOnly()}, "Did you mean 'effect'"),
        ({"effect": ReadOnly}, r"ReadOnly\(\)"),
        ({"effect": "read_only"}, r"ReadOnly\(\)"),
        ({"name": "two words"}, "letters"),
        ({"name": ""}, "letters"),
        ({"description": 1}, "text"),
        ({"empty": True}, "reason"),
        ({"empty": "none", "effect": WRITE}, "for reads"),
        ({"relax": ["day"]}, "ReadOnly"),
        ({"relax": ["dya"], "effect": ReadOnly()}, "Did you mean 'day'"),
        ({"relax": ["origin"], "effect": ReadOnly()}, "default"),
        ({"confidence": 0.6}, "Scored"),
        ({"classify": "sniff"}, "function"),
        ({"classify": lambda: None}, "function"),
        ({"classify": AsyncShop()}, "async"),
        ({"errors": [KeyError]}, "maps"),
        ({"errors": {KeyError: "reject"}}, "Did you mean 'rejected'"),
        ({"errors": {KeyError: ["rejected"]}}, "no error code"),
        ({"errors": {"KeyError": "rejected"}}, "exception class"),
        ({"errors": {KeyboardInterrupt: "rejected"}}, "exception class"),
        ({"strict": "no"}, "True or False"),
        *(({"timeout": seconds}, "seconds") for seconds in (0, -1, "5", True, float("nan"))),
        ({"view": [1]}, "names"),
        ({"effect": Irreversible(key="orign")}, "Did you mean 'origin'"),
        ({"parameters": int}, "model or a JSON Schema"),
        ({"parameters": {"type": "obejct"}}, "not a valid JSON Schema"),
        ({"parameters": {"type": "array"}}, "object"),
        ({"parameters": {"properties": {"origin": {}, "other": {}}}}, "other"),
        ({"parameters": {"properties": {"day": {}}}}, "origin"),
    ],
)
def test_a_wrong_option_raises_at_definition_and_names_the_fix(options, fix):
    with pytest.raises(UsageError, match=fix):
        tool(search, **options)


@pytest.mark.parametrize(
    ("declare", "fix"),
    [
        (lambda: tool("search"), "name="),
        (lambda: Scored("score", at_least="60"), "a number"),
        (lambda: Scored("score", at_least=0.6, at_most=0.9), "not both"),
        (lambda: Scored("score", margin=-1), "margin"),
        (lambda: Reversible(undo=None), "undo"),
        (lambda: Reversible(undo=lambda call: None), "call, value"),
        (lambda: DryRunnable(preview=None), "preview"),
        (lambda: Toolbox([search], ledger=":memory:"), "@tool"),
        (lambda: Toolbox([Shop.method], ledger=":memory:"), "bound"),
        (lambda: Toolbox([logged(tool(search))], ledger=":memory:"), "outermost"),
        (lambda: tool(taking("Annotated[str, From('search')]")), "guard"),
        (current_call, "inside a tool"),
    ],
)
def test_other_wrong_declarations_name_the_fix(declare, fix):
    with pytest.raises(UsageError, match=fix):
        declare()


@every_way
def test_current_call_describes_the_call_and_keeps_its_key_over_retries(call):
    seen = []

    def flaky(n: int, unit: str = "kg"):
        seen.append(current_call())
        return 1 / (len(seen) - 1)

    assert call(flaky, {"n": "2"}, effect=ReadOnly(), errors={ZeroDivisionError: "unavailable"}) == Found(1)
    first, second = seen
    assert (first.tool, first.args, first.owner, first.run.id) == ("it", {"n": 2, "unit": "kg"}, None, "test")
    assert (first.effect, first.preview, first.attempt, second.attempt) == (ReadOnly(), None, 1, 2)
    assert first.key == second.key != ""


def test_current_call_gives_hooks_and_body_one_owner_preview_and_key():
    def quote(call):
        return {"key": current_call().key, "is_mine": call.owner is till}

    class Till:
        @tool(effect=DryRunnable(preview=quote))
        def pay(self):
            return current_call().preview == {"key": current_call().key, "is_mine": True}

    till = Till()
    assert open_run(till.pay, approve=lambda item: True).call("pay").value is True


def test_the_key_is_new_for_a_new_effect():
    run = open_run(tool(lambda: current_call().key, name="key", effect=WRITE))
    assert run.call("key").value != run.call("key").value


def test_current_call_follows_nesting_and_concurrent_tasks():
    @tool
    async def inner(n: int):
        await asyncio.sleep(0)
        return current_call().args["n"]

    @tool
    async def outer():
        return [each.value for each in await asyncio.gather(inner(1), inner(2))], current_call().tool

    assert asyncio.run(outer()) == Found(([1, 2], "outer"))


def test_sync_calls_of_an_async_tool_share_a_loop_so_that_its_client_can_last():
    @tool(effect=ReadOnly())
    async def which_loop() -> object:
        return asyncio.get_running_loop()

    run = open_run(which_loop)

    async def from_a_running_loop():
        return run.call("which_loop").unwrap()

    first = run.call("which_loop").unwrap()
    assert first is asyncio.run(from_a_running_loop()) is run.call("which_loop").unwrap() and not first.is_closed()


def test_a_task_that_a_sync_call_left_behind_does_not_wake_in_the_next():
    woke, left = [], []

    async def charge():
        for _ in range(20):
            await asyncio.sleep(0)
        woke.append("charged")

    @tool
    async def pay() -> None:
        left.append(asyncio.create_task(charge()))

    run = open_run(pay, max_repeats=None, max_stall=None)
    assert [run.call("pay").kind for _ in range(30)] == ["found"] * 30
    assert woke == [] and all(task.cancelled() for task in left)
