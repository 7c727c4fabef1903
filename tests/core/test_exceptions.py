import asyncio
import errno
import socket
import subprocess
import urllib.error

import httpx
import pytest
import requests

from tests.support.calling import WRITE, every_way, open_run, raising, returning, sync_and_async
from toolsdk import DryRunnable, Empty, Error, Irreversible, ReadOnly, ResultError, Rule, UsageError, tool

READ = ReadOnly()


class Pause(Exception):
    pass


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

    @property
    def response(self):
        raise RuntimeError


class VendorError(Exception):
    status_code = 429


def status_error(status):
    request = httpx.Request("POST", "http://service.test/orders")
    return httpx.HTTPStatusError("failed", request=request, response=httpx.Response(status, request=request))


def urllib_error(status):
    return urllib.error.HTTPError("http://service.test/", status, "failed", {}, None)


FAULTS = [
    (TimeoutError(), "timeout"),
    (httpx.ReadTimeout(""), "timeout"),
    (requests.ConnectTimeout(), "timeout"),
    (subprocess.TimeoutExpired("ls", 1), "timeout"),
    (urllib.error.URLError(TimeoutError()), "timeout"),
    (ConnectionResetError(), "unavailable"),
    (OSError(errno.ENETUNREACH, "Network is unreachable"), "unavailable"),
    (socket.gaierror(), "unavailable"),
    (httpx.ConnectError(""), "unavailable"),
    (httpx.RemoteProtocolError(""), "unavailable"),
    (requests.ConnectionError(), "unavailable"),
    (ExceptionGroup("tasks", [TimeoutError()]), "timeout"),
    (status_error(400), "invalid_arguments"),
    (status_error(401), "unauthorized"),
    (status_error(409), "rejected"),
    (status_error(429), "rate_limited"),
    (status_error(503), "unavailable"),
    (status_error(504), "timeout"),
    (urllib_error(400), "invalid_arguments"),
    (urllib_error(502), "unavailable"),
    (VendorError(), "rate_limited"),
    (ResultError(Error("denied", "an inner tool said no")), "denied"),
    (requests.HTTPError("no response"), "internal"),
    (FileNotFoundError(errno.ENOENT, "absent"), "rejected"),
    (ValueError("timeout \ud800"), "internal"),
    (StopIteration(), "internal"),
    (RecursionError(), "internal"),
    (Unprintable(), "internal"),
]
each_fault = pytest.mark.parametrize(("error", "code"), FAULTS, ids=[type(error).__name__ for error, _ in FAULTS])


@sync_and_async
@each_fault
def test_an_exception_becomes_an_error_by_its_kind(call, error, code):
    result = call(raising(error), effect=READ)
    assert (result.code, result.maybe_applied) == (code, False)
    assert result.message


@each_fault
def test_in_a_write_any_exception_may_have_been_applied(error, code):
    assert open_run(tool(raising(error), effect=WRITE)).call("fail").code == "outcome_unknown"


@sync_and_async
def test_errors_names_the_tools_own_exceptions_and_the_nearest_class_wins(call):
    errors = {LookupError: "rejected", KeyError: "invalid_arguments"}
    assert call(raising(KeyError("sku")), errors=errors).code == "invalid_arguments"
    assert call(raising(ValueError()), errors=errors).code == "internal"
    refusal = call(raising(IndexError("no such seat")), errors=errors, effect=WRITE)
    assert (refusal.code, refusal.maybe_applied) == ("rejected", False)
    assert "no such seat" in refusal.message


def test_unwrapping_an_inner_empty_gives_that_empty():
    assert tool(Empty("none", {"id": 1}).unwrap, effect=READ)() == Empty("none", {"id": 1})


SIGNALS = [UsageError, KeyboardInterrupt, SystemExit, asyncio.CancelledError, GeneratorExit, Pause]


@every_way
@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize(
    "options", [{"effect": READ}, {"effect": WRITE}, {"timeout": 60}], ids=["read", "write", "timed"]
)
def test_a_signal_from_a_body_is_neither_swallowed_nor_retried(call, signal, options):
    runs = []

    def body():
        runs.append(1)
        raise signal

    with pytest.raises(signal):
        call(body, errors={Exception: "unavailable"}, policy={"passthrough": [Pause]}, **options)
    assert runs == [1]


@sync_and_async
@pytest.mark.parametrize("signal", [UsageError, KeyboardInterrupt, Pause])
@pytest.mark.parametrize(
    "place",
    [
        lambda hook: ({"classify": hook}, {}),
        lambda hook: ({"view": hook}, {}),
        lambda hook: ({"requires": [hook]}, {}),
        lambda hook: ({"effect": DryRunnable(preview=hook)}, {}),
        lambda hook: ({"effect": Irreversible(verify=hook)}, {"approve": lambda item: True}),
        lambda hook: ({"effect": Irreversible()}, {"approve": hook}),
        lambda hook: ({}, {"rules": [Rule("r", hook, "deny")]}),
    ],
    ids=["classify", "view", "requires", "preview", "verify", "approve", "rule"],
)
def test_a_signal_from_a_hook_is_not_swallowed(call, signal, place):
    def hook(_):
        raise signal

    options, policy = place(hook)
    body = raising(TimeoutError()) if "effect" in options else returning(1)
    with pytest.raises(signal):
        call(body, policy=policy | {"passthrough": [Pause]}, **options)


def test_a_signal_is_not_lost_in_a_group_or_a_generator():
    def stream():
        yield 1
        raise UsageError

    with pytest.raises(ExceptionGroup):
        tool(raising(ExceptionGroup("tasks", [ValueError(), UsageError()])))()
    with pytest.raises(UsageError):
        tool(stream)()


@pytest.mark.parametrize(
    ("module", "name", "arguments"),
    [
        ("langgraph.errors", "GraphInterrupt", ()),
        ("pydantic_ai", "ModelRetry", ("again",)),
        ("pydantic_ai", "ApprovalRequired", ()),
        ("pydantic_ai", "CallDeferred", ()),
    ],
)
def test_a_frameworks_signal_passes(module, name, arguments):
    signal = getattr(pytest.importorskip(module), name)
    with pytest.raises(signal):
        tool(raising(signal(*arguments)), effect=READ)()


@pytest.mark.parametrize(
    ("errors", "then"), [({}, "error"), ({Exception: "rejected"}, "error"), ({KeyError: "rejected"}, "found")]
)
def test_errors_can_vouch_that_a_signal_came_before_the_effect(errors, then):
    signals = [KeyError("wait for a person")]

    @tool(effect=WRITE, errors=errors)
    def hold() -> None:
        if signals:
            raise signals.pop()

    run = open_run(hold, passthrough=[KeyError])
    with pytest.raises(KeyError):
        run.call("hold")
    assert run.call("hold").kind == then
