"""What the three agent frameworks share beyond the conformance suite: their decorators, processes and imports."""

import pickle
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool as langchain_tool

from tests.adapters import driver_langchain, driver_openai_agents, driver_pydantic_ai
from tests.adapters.harness import YES, Person, call, in_loop
from toolsdk import Irreversible, ReadOnly, UsageError, tool
from toolsdk_adapters.langchain import tools


async def under_pydantic_ai(fn, steps):
    agent = pydantic_ai.Agent(driver_pydantic_ai.scripted(steps))
    agent.tool_plain(fn)
    return driver_pydantic_ai.reads_in((await agent.run("Go.")).all_messages())


async def under_langchain(fn, steps):
    agent = create_agent(driver_langchain.scripted(steps), [langchain_tool(fn)])
    return driver_langchain.reads_in((await agent.ainvoke({"messages": "Go."}))["messages"])


async def under_openai_agents(fn, steps):
    agent = agents.Agent(name="agent", model=driver_openai_agents.scripted(steps), tools=[agents.function_tool(fn)])
    return list(driver_openai_agents.outputs((await agents.Runner.run(agent, "Go.")).to_input_list()).values())


def declared(fn, is_async, **options):
    async def twin(city: str, day: date):
        return fn(city, day)

    return tool(twin if is_async else fn, name=fn.__name__, description="A tool.", **options)


decorators = pytest.mark.parametrize("under", [under_pydantic_ai, under_langchain, under_openai_agents])
both = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


@decorators
@both
@in_loop
async def test_under_the_frameworks_decorator_the_model_reads_the_rendering_or_the_dump(under, is_async):
    def fares(city: str, day: date) -> list[dict]:
        return {"DED": [{"fare": Decimal("9.50"), "day": day, "name": 'Café "Z"'}], "DEL": []}[city]

    search, cities = declared(fares, is_async, effect=ReadOnly(), empty="no flights"), ("DED", "DEL", "???")
    reads = await under(search, [call("fares", city=city, day="2026-01-02") for city in cities])
    results = [tool(fares, effect=ReadOnly(), empty="no flights")(city, date(2026, 1, 2)) for city in cities]
    expected = [result.model_dump_json() if under is under_pydantic_ai else result.render() for result in results]
    assert [read.text for read in reads] == expected
    assert [read.gist for read in reads] == ["found", "empty", "internal"]


@decorators
@both
@in_loop
async def test_under_the_frameworks_decorator_a_write_in_an_open_run_happens_once(under, is_async, shop):
    def book(city: str, day: date) -> str:
        shop.charges.append(city)
        raise TimeoutError

    booking = declared(book, is_async, effect=Irreversible())
    async with shop.box(booking, approve=lambda item: True).run("r1"):
        reads = await under(booking, [call("book", city="DED", day="2026-01-02") for _ in range(2)])
    assert ([read.gist for read in reads], shop.charges) == (["outcome_unknown"] * 2, ["DED"])


RESUBMIT = """
import asyncio, pickle, sys
from tests.adapters.shop import Shop

driver, saved, ledger = pickle.load(sys.stdin.buffer)
shop, agent = Shop(ledger), driver(None)
vars(agent).update(saved)
[read] = asyncio.run(agent.resubmit(shop.box()))
print(read.data["replayed"], shop.charges, shop.count("progress"))
"""


@pytest.mark.parametrize(
    "driver", [driver_pydantic_ai.PydanticAI, driver_langchain.PlainToolNode, driver_openai_agents.OpenAIAgents]
)
@in_loop
async def test_an_approval_submitted_again_in_another_process_replays(driver, shop):
    agent = driver(shop.box())
    await agent.turn(call("pay", order="o1"), person=Person(YES))
    saved = {name: value for name, value in vars(agent).items() if name in ("first", "id", "config")}
    given, root = pickle.dumps((driver, saved, shop.ledger)), Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", RESUBMIT], input=given, cwd=root, capture_output=True)
    assert (done.stdout.split(), shop.charges) == ([b"True", b"[]", b"0"], ["o1"]), done.stderr.decode()


@pytest.mark.parametrize(
    ("module", "library", "extra"),
    [
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("langchain", "langchain_core", "langchain"),
        ("openai_agents", "agents", "openai-agents"),
    ],
)
def test_a_missing_library_names_its_extra(module, library, extra):
    code = f"import sys; sys.modules[{library!r}] = None; import toolsdk_adapters.{module}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"pip install 'toolsdk[{extra}]'" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("options", [{"run_id": 7}, {"facts": ["city"]}, {"context": "user"}])
def test_a_wrong_option_is_named_at_once(shop, options):
    with pytest.raises(UsageError, match=f"`{next(iter(options))}`"):
        tools(shop.box(), **options)
    with pytest.raises(UsageError, match="takes a Toolbox"):
        tools([print])
