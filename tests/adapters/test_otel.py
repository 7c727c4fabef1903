import asyncio
import json

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from temporalio.testing import ActivityEnvironment

from toolsdk import ReadOnly, Reversible, tool
from toolsdk.planning import Step, execute
from toolsdk_adapters.langchain import tools
from toolsdk_adapters.otel import observer
from toolsdk_adapters.temporal import activities


@tool(effect=ReadOnly())
def search(city: str, api_key: str = ""):
    if city == "quit":
        raise KeyboardInterrupt
    if city == "Atlantis":
        raise ConnectionError("no route to Atlantis")
    return [city] if city else []


save = tool(lambda: "saved", name="save", effect=Reversible(undo=lambda call, value: True))


@pytest.fixture
def provider():
    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def spans(provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    return exporter.get_finished_spans


def test_a_call_is_one_span_by_the_conventions(make_box, provider, spans, clock):
    slow = tool(lambda: clock.sleep(2) or 1, name="slow", effect=ReadOnly())
    run = make_box(save, slow, observers=[observer(provider)]).run("trip")
    run.call("save", call_id="c7")
    run.call("slow")
    span, timed = spans()
    assert (span.name, span.kind, span.status.status_code) == ("execute_tool save", SpanKind.INTERNAL, StatusCode.UNSET)
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "save",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "c7",
        "gen_ai.conversation.id": "trip",
        "toolsdk.result.kind": "found",
        "toolsdk.effect": "reversible",
        "toolsdk.attempts": 1,
    }
    assert timed.end_time - timed.start_time == 2e9 and "gen_ai.tool.call.id" not in timed.attributes


def test_failures_and_empties_carry_their_tier_and_no_arguments(make_box, provider, spans):
    run = make_box(search, observers=[observer(provider)]).run("trip")
    run.call("search", {"city": "Atlantis"})
    run.call("search", {"city": ""})
    with pytest.raises(KeyboardInterrupt):
        run.call("search", {"city": "quit"})
    failed, empty, interrupted = spans()
    assert [span.attributes.get("error.type") for span in spans()] == ["unavailable", None, "KeyboardInterrupt"]
    assert failed.status.status_code == interrupted.status.status_code == StatusCode.ERROR
    assert (failed.attributes["toolsdk.recovery.tier"], failed.attributes["toolsdk.attempts"]) == ("retry_step", 3)
    assert (empty.attributes["toolsdk.result.kind"], empty.attributes["toolsdk.result.conclusive"]) == ("empty", False)
    assert "Atlantis" not in failed.to_json()


def test_arguments_and_results_on_request_with_secrets_masked(make_box, provider, spans):
    box = make_box(search, observers=[observer(provider, arguments=True, results=True)])
    box.run("trip").call("search", {"city": "Pune", "api_key": "sk-123456"})
    (span,) = spans()
    assert json.loads(span.attributes["gen_ai.tool.call.arguments"]) == {"city": "Pune", "api_key": "***"}
    assert json.loads(span.attributes["gen_ai.tool.call.result"]) == {"kind": "found", "value": ["Pune"]}


def test_the_callers_span_is_the_parent_sync_and_async(make_box, provider, spans):
    run = make_box(search, observers=[observer(provider)]).run("trip")
    with provider.get_tracer("agent").start_as_current_span("invoke_agent") as parent:
        run.call("search", {"city": "Pune"})
        asyncio.run(run.acall("search", {"city": "Goa"}))
    assert [span.parent.span_id for span in spans()[:2]] == [parent.get_span_context().span_id] * 2


def test_an_observer_that_raises_affects_neither_the_call_nor_other_observers(make_box, provider, caplog):
    class Broken(SpanProcessor):
        def on_end(self, span):
            raise RuntimeError("the collector is down")

    provider.add_span_processor(Broken())
    seen = []
    run = make_box(save, observers=[observer(provider), seen.append]).run("trip")
    assert run.call("save").value == "saved"
    assert seen == run.trace() and "the collector is down" in caplog.text


@pytest.mark.parametrize("effect", [ReadOnly(), Reversible(undo=lambda call, value: None)], ids=["read", "write"])
def test_no_span_holds_a_secret_wherever_it_came_from(make_box, provider, spans, effect):
    @tool(effect=effect, inject=["api_key"])
    def use(account: dict, url: str, api_key: str, fails: bool):
        if fails:
            raise ValueError(f"{account['password']} and {api_key} were refused at {url}")
        return {"access_token": "SEKRET-4", "echo": [account["password"], api_key, url]}

    box = make_box(use, observers=[observer(provider, arguments=True, results=True)])
    for fails in (False, True):
        given = {"account": {"password": "SEKRET-1"}, "url": "https://a.example/?token=SEKRET-2", "fails": fails}
        box.run("r", context={"api_key": "SEKRET-3"}).call("use", given)
    assert len(spans()) == 2 and "SEKRET" not in str([span.to_json() for span in spans()])


def test_a_failure_has_no_result_and_its_status_does_not_repeat_its_type(make_box, provider, spans):
    run = make_box(search, observers=[observer(provider, results=True)]).run("trip")
    for city in ("Atlantis", ""):
        run.call("search", {"city": city})
    failed, empty = spans()
    assert ("gen_ai.tool.call.result" in failed.attributes, failed.status.description) == (False, None)
    assert json.loads(empty.attributes["gen_ai.tool.call.result"])["kind"] == "empty"


def test_an_interrupted_call_has_its_id_and_its_duration(make_box, provider, spans, clock):
    @tool(effect=ReadOnly())
    def wait():
        clock.sleep(2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_box(wait, observers=[observer(provider)]).run("trip").call("wait", call_id="c7")
    (span,) = spans()
    assert (span.attributes["gen_ai.tool.call.id"], span.end_time - span.start_time) == ("c7", 2e9)


def test_ids_that_toolsdk_made_up_are_left_out(make_box, provider, spans):
    class OneStep:
        def plan(self, situation):
            return [Step("search", {"city": "Pune"})]

        def revise(self, situation):
            return None

    box, request = make_box(search, observers=[observer(provider)]), {"name": "search", "arguments": '{"city": "Goa"}'}
    execute(box.run("trip"), OneStep(), "Find Pune.")
    asyncio.run(ActivityEnvironment().run(activities(box)[0], request))
    tools(box)[0].invoke({"type": "tool_call", "id": "functions.search:0", "name": "search", "args": {"city": "Goa"}})
    ids = [
        (span.attributes.get("gen_ai.conversation.id"), span.attributes.get("gen_ai.tool.call.id")) for span in spans()
    ]
    assert ids == [("trip", None), ("test", None), (None, "functions.search:0")]


@pytest.mark.parametrize("call_id", ["call_7__thought__CiQB/0e2K", "batch/7", "step attempt 2"])
def test_an_id_that_was_given_is_kept_whatever_it_holds(make_box, provider, spans, call_id):
    make_box(save, observers=[observer(provider)]).run("trip").call("save", call_id=call_id)
    assert spans()[0].attributes["gen_ai.tool.call.id"] == call_id
