"""What real clients raise, what that means with no options, and what `refusals` makes of it."""

import smtplib
import sqlite3
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import grpc
import httpx
import psycopg
import pytest
import requests
import sqlalchemy as sa
import tenacity

from tests.clients.conftest import dynamo_at, github_at, slack_at, stripe_at
from tests.http.server import reply, reset
from tests.support.calling import WRITE, open_run, raising
from toolsdk import Error, ReadOnly, UsageError, refusals, tool
from toolsdk.extend import classify
from toolsdk_adapters.httpx import Client

PATHS = ("/", "/v1/charges", "/repos/o/r", "/chat.postMessage")


async def with_aiohttp(url):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.post(url)


CLIENTS = {
    "aiohttp": with_aiohttp,
    "boto3": lambda url: dynamo_at(url).list_tables(),
    "github": lambda url: github_at(url).get_repo("o/r").name,
    "httpx": lambda url: httpx.get(url, verify=False).raise_for_status(),
    "requests": lambda url: requests.get(url).raise_for_status(),
    "slack": lambda url: slack_at(url).chat_postMessage(channel="C1", text="hi"),
    "stripe": lambda url: stripe_at(url).charges.create({"amount": 1}),
    "urllib": lambda url: urllib.request.urlopen(url),
}
each_client = pytest.mark.parametrize("send", CLIENTS.values(), ids=CLIENTS)


def read(fn, **options):
    return open_run(tool(fn, name="it", **{"effect": ReadOnly()} | options), call_attempts=1).call("it")


def write(fn, errors=refusals):
    return read(fn, effect=WRITE, errors=errors)


def answer(server, *steps):
    for path in PATHS:
        server.on(path, *steps)


def failing(status, **headers):
    return reply(
        status, {"ok": False, "error": {"message": "It did not work"}}, content_type="application/json", **headers
    )


@each_client
@pytest.mark.parametrize("status", [400, 401, 402, 407, 420, 425, 503, 504, 511])
def test_a_status_means_what_it_means_in_a_reply(server, send, status):
    answer(server, failing(status))
    assert read(lambda: send(server.url)).code == classify(httpx.Response(status)).code


@each_client
def test_retry_after_is_read_and_a_404_proves_nothing(server, send):
    answer(server, failing(429, retry_after=120), failing(404))
    assert read(lambda: send(server.url)).retry_after == 120
    assert read(lambda: send(server.url), empty="none").conclusive is False


@each_client
def test_a_refused_connection_is_unavailable_and_did_nothing(refusing, send):
    url = refusing.removesuffix("/a")
    assert read(lambda: send(url)).code == "unavailable"
    result = write(lambda: send(url))
    assert (result.code, result.maybe_applied) == ("unavailable", False)


@each_client
def test_only_refusals_says_that_a_refused_write_did_nothing(server, send):
    answer(server, failing(402))
    assert (write(lambda: send(server.url)).code, write(lambda: send(server.url), {}).code) == (
        "rejected",
        "outcome_unknown",
    )


@each_client
@pytest.mark.parametrize(
    "step", [*map(failing, (408, 409, 499, 500)), reset], ids=["408", "409", "499", "500", "reset"]
)
def test_refusals_leaves_every_other_failure_unknown(server, send, step):
    answer(server, step)
    assert write(lambda: send(server.url)).code == "outcome_unknown"


def test_the_reason_in_the_body_outranks_the_status(server):
    server.on("/", reply(400, {"__type": "ThrottlingException", "message": "Rate exceeded"}))
    server.on("/chat.postMessage", reply(200, {"ok": False, "error": "invalid_auth"}))
    assert read(lambda: CLIENTS["boto3"](server.url)).code == "rate_limited"
    assert read(lambda: CLIENTS["slack"](server.url)).code == "unauthorized"


def test_a_refusal_after_a_retry_vouches_for_nothing(server):
    @tenacity.retry(stop=tenacity.stop_after_attempt(2))
    def retrying():
        CLIENTS["stripe"](server.url)

    answer(server, failing(500), failing(402))
    assert write(retrying).code == "outcome_unknown"
    assert write(lambda: dynamo_at(server.url, retries=1).list_tables()).code == "outcome_unknown"


@pytest.mark.parametrize(
    "post",
    [
        with_aiohttp,
        lambda url: httpx.post(url, verify=False, follow_redirects=True).raise_for_status(),
        lambda url: requests.post(url).raise_for_status(),
        lambda url: urllib.request.urlopen(url, b"{}"),
    ],
    ids=["aiohttp", "httpx", "requests", "urllib"],
)
def test_no_failure_at_the_end_of_a_redirect_is_a_refusal(server, refusing, post):
    server.on("/", reply(303, location=refusing), reply(303, location="/receipt"))
    server.on("/receipt", failing(403))
    assert [write(lambda: post(server.url)).code for _ in range(2)] == ["outcome_unknown"] * 2


def test_a_key_that_a_wrapped_failure_quotes_is_masked(server):
    def look():
        try:
            httpx.get(server.url, headers={"X-Api-Key": "Zq81xW7vKp"}, verify=False).raise_for_status()
        except httpx.HTTPError as error:
            raise RuntimeError("No look-up") from error

    server.on("/", reply(401, {"detail": "No such thing as Zq81xW7vKp"}))
    assert read(look).message.endswith('No such thing as ***"}')


def test_refusals_takes_what_our_client_saw_and_never_overrules_it(server):
    server.on("/declined", failing(402))
    server.on("/charged", reply(200, {"id": 1}))

    def charge_then_record():
        client.post("/charged")
        raise sqlite3.IntegrityError("UNIQUE constraint failed")

    with Client(base_url=server.url, verify=False) as client:
        assert write(lambda: client.post("/declined") and "Paid").code == "rejected"
        assert write(charge_then_record).code == "outcome_unknown"


@pytest.mark.parametrize(
    ("status", "code", "is_refusal"),
    [
        (grpc.StatusCode.UNAVAILABLE, "unavailable", False),
        (grpc.StatusCode.DEADLINE_EXCEEDED, "timeout", False),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, "rate_limited", False),
        (grpc.StatusCode.UNAUTHENTICATED, "unauthorized", True),
        (grpc.StatusCode.INVALID_ARGUMENT, "invalid_arguments", True),
    ],
)
def test_grpc(status, code, is_refusal):
    handler = grpc.unary_unary_rpc_method_handler(lambda request, context: context.abort(status, "as the server says"))
    with ThreadPoolExecutor(1) as pool:
        service = grpc.server(pool, [grpc.method_handlers_generic_handler("shop", {"Pay": handler})])
        port = service.add_insecure_port("127.0.0.1:0")
        service.start()
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            looked, wrote = (run(lambda: channel.unary_unary("/shop/Pay")(b"")) for run in (read, write))
        service.stop(None).wait()
    assert (looked.code, "as the server says" in looked.message) == (code, True)
    assert wrote.code == (code if is_refusal else "outcome_unknown")


@pytest.mark.parametrize("through", ["psycopg", "sqlalchemy"])
@pytest.mark.parametrize(
    ("statement", "code", "is_refusal"),
    [
        ("insert into t values (1), (1)", "rejected", True),
        ("select * from connections", "rejected", False),
        ("select 'x'::int", "invalid_arguments", False),
        ("set statement_timeout = 1; select pg_sleep(5)", "timeout", False),
        ("select pg_terminate_backend(pg_backend_pid())", "unavailable", False),
    ],
)
def test_postgres(postgres_ledger, through, statement, code, is_refusal):
    def execute():
        with psycopg.connect(postgres_ledger, autocommit=True) as db:
            db.execute("create temp table t (id int primary key)")
            if through == "psycopg":
                db.execute(statement)
            else:
                sa.create_engine("postgresql+psycopg://", creator=lambda: db).connect().exec_driver_sql(statement)

    assert (read(execute).code, write(execute).code) == (code, code if is_refusal else "outcome_unknown")


def test_a_database_that_is_down_or_locked_is_unavailable(refusing, tmp_path):
    def connect():
        psycopg.connect(refusing.replace("http://", "postgresql://u@"))

    assert (read(connect).code, write(connect).code) == ("unavailable", "unavailable")
    holder = sqlite3.connect(tmp_path / "db", isolation_level=None)
    holder.execute("begin exclusive")
    assert read(lambda: sqlite3.connect(tmp_path / "db", timeout=0).execute("create table t(a)")).code == "unavailable"
    holder.close()


@pytest.mark.parametrize(
    ("error", "code", "is_refusal"),
    [
        (smtplib.SMTPRecipientsRefused({"a@example.com": (550, b"No such user")}), "rejected", True),
        (smtplib.SMTPAuthenticationError(535, b"Bad password"), "unauthorized", True),
        (smtplib.SMTPDataError(451, b"Try later"), "unavailable", False),
        (smtplib.SMTPServerDisconnected(), "unavailable", False),
        (PermissionError(13, "Permission denied"), "unauthorized", False),
        (type("ResponseError", (Exception,), {})("WRONGTYPE"), "rejected", False),
        (type("ValidationError", (Exception,), {})("No such field"), "invalid_arguments", False),
        (ModuleNotFoundError("No module named 'x'"), "internal", False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_kinds(error, code, is_refusal):
    assert (read(raising(error)).code, write(raising(error)).code) == (code, code if is_refusal else "outcome_unknown")


def test_an_exception_at_a_reply_with_no_rows_proves_no_absence():
    error = ValueError("It does not fit the schema")
    error.response = httpx.Response(200, json=[])
    assert read(raising(error), empty="none").code == "internal"


def test_a_tool_of_no_declared_effect_may_have_acted_before_it_raised():
    assert tool(raising(FileNotFoundError("absent")))().maybe_applied is True


def test_a_failed_command_shows_the_end_of_its_output():
    command = [sys.executable, "-c", "import sys; sys.exit('x' * 9000 + ' disk' + ' is full')"]
    assert read(lambda: subprocess.run(command, capture_output=True, check=True)).message.endswith("disk is full")


@pytest.mark.parametrize("how", ["from", "in except", "tenacity", "group"])
def test_a_wrapper_means_what_it_wraps(server, how):
    def wrapping():
        try:
            CLIENTS["stripe"](server.url)
        except Exception as error:
            if how == "in except":
                raise RuntimeError("No charge")  # noqa: B904
            raise ExceptionGroup("tasks", [error]) if how == "group" else RuntimeError("No charge") from error

    answer(server, failing(429, retry_after=120))
    body = tenacity.retry(stop=tenacity.stop_after_attempt(2))(wrapping) if how == "tenacity" else wrapping
    result = read(body)
    assert (result.code, result.retry_after, "It did not work" in result.message) == ("rate_limited", 120, True)
    assert write(body).code == ("rate_limited" if how == "from" else "outcome_unknown")


def test_an_exception_that_the_caller_is_handling_is_no_cause():
    try:
        raise TimeoutError
    except TimeoutError:
        assert tool(raising(KeyError("bug")))().code == "internal"


def test_errors_takes_a_function():
    def meaning(error):
        return {"seat": "rejected", "busy": Error("rate_limited", "Busy", retry_after=99), "odd": "rejcted"}.get(
            *error.args
        )

    assert write(raising(KeyError("seat")), meaning).code == "rejected"
    assert write(raising(KeyError("busy")), meaning).retry_after == 99
    assert write(raising(KeyError("other")), meaning).code == "outcome_unknown"
    assert write(raising(KeyError()), meaning).code == "outcome_unknown"  # The function itself raises.
    with pytest.raises(UsageError, match="Did you mean 'rejected'"):
        read(raising(KeyError("odd")), errors=meaning)


def test_no_client_library_is_imported():
    code = "import sys, toolsdk; toolsdk.tool(lambda: 1 / 0)(); toolsdk.refusals(OSError()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "toolsdk._classify.clients" in loaded
    assert {"aiohttp", "botocore", "github", "grpc", "psycopg", "requests", "sqlalchemy", "stripe"}.isdisjoint(loaded)
