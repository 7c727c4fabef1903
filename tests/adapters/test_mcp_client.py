"""Other servers' tools as toolsdk tools: mcp-server-git over stdio, and small servers in memory."""

import asyncio
import os
import subprocess
import sys

import pytest

pytest.importorskip("mcp")

from mcp import Client, MCPError, StdioServerParameters, types
from mcp.server import Server
from mcp.shared.exceptions import UrlElicitationRequiredError

from toolsdk import Empty, Error, Found, Irreversible, Policy, ReadOnly, Reversible, Toolbox, UsageError, sniff, tool
from toolsdk_adapters.mcp import from_client, server

pytestmark = pytest.mark.anyio
both = pytest.mark.parametrize("mode", ["legacy", "auto"])
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def open_run(tools, **policy):
    return Toolbox(tools, policy=Policy(**{"approve": lambda item: True} | policy), ledger=":memory:").run("r")


def effects_of(tools):
    return {each["name"]: each["effect"] for each in Toolbox(tools, ledger=":memory:").schemas()}


def serving(respond, *names):
    """A server that lists one tool to a page."""

    async def list_tools(ctx, params):
        at = int((params and params.cursor) or 0)
        more = str(at + 1) if at + 1 < len(names) else None
        schema = SCHEMA | {"properties": {"query": {"type": "text"}}} if names[at] == "malformed" else SCHEMA
        return types.ListToolsResult(tools=[types.Tool(name=names[at], input_schema=schema)], next_cursor=more)

    async def call_tool(ctx, params):
        return await respond(params) if callable(respond) else respond

    return Server("other", on_list_tools=list_tools, on_call_tool=call_tool)


def reply(*texts, **fields):
    return types.CallToolResult(content=[types.TextContent(text=each) for each in texts], **fields)


@both
async def test_mcp_server_git_over_stdio(mode, tmp_path):
    pytest.importorskip("mcp_server_git")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    repo, asked = {"repo_path": str(tmp_path)}, []

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=tmp_path, env=env, text=True).split()

    git("init", "-q", "-b", "main")
    git("config", "user.name", "test")
    git("config", "user.email", "test@example.com")
    git("commit", "-q", "--allow-empty", "-m", "first")
    (tmp_path / "notes.txt").write_text("hello")
    command = StdioServerParameters(command=sys.executable, args=["-m", "mcp_server_git", "-r", str(tmp_path)], env=env)

    async with Client(command, mode=mode) as client:
        assert set(effects_of(await from_client(client)).values()) == {"irreversible"}
        staging = Reversible(undo=lambda call, _: client.call_tool("git_reset", repo))
        tools = await from_client(client, effects={"git_add": staging}, trust_hints=True)
        wanted = {"git_status": "read_only", "git_add": "reversible", "git_commit": "irreversible"}
        assert effects_of(tools).items() >= wanted.items()
        run = open_run(tools, approve=lambda item: asked.append(item.tool) or True)

        assert "notes.txt" in (await run.acall("git_status", repo)).unwrap()
        misspelt = await run.acall("git_log", repo | {"max_cuont": 1})
        assert (misspelt.code, "max_count" in misspelt.message) == ("invalid_arguments", True)
        failed = await run.acall("git_show", repo | {"revision": "nowhere"})
        assert (failed.kind, failed.maybe_applied, "nowhere" in failed.message) == ("error", False, True)
        nothing = await run.acall("git_branch", repo | {"branch_type": "remote"})
        assert (nothing.kind, nothing.conclusive) == ("empty", False)

        await run.acall("git_add", repo | {"files": ["notes.txt"]})
        assert git("diff", "--staged", "--name-only") == ["notes.txt"]
        assert len((await run.arollback()).undone) == 1
        assert git("diff", "--staged", "--name-only") == []

        await run.acall("git_add", repo | {"files": ["notes.txt"]})
        commits = [await run.acall("git_commit", repo | {"message": "second"}) for _ in range(2)]
        assert [each.replayed for each in commits] == [False, True]
    assert (git("log", "--format=%s"), asked) == (["second", "first"], ["git_commit"])


@pytest.mark.parametrize(
    ("given", "kind", "value"),
    [
        (reply("one"), "found", "one"),
        (reply("one", "two"), "found", ["one", "two"]),
        (reply("ignored", structured_content={"id": 7}), "found", {"id": 7}),
        (reply("0", structured_content={"result": 0}), "found", 0),
        (reply(structured_content={"result": []}), "empty", None),
        (reply(), "empty", None),
        (reply(""), "empty", None),
        (reply("[]"), "empty", None),
        (reply("It broke.\nBadly.", is_error=True), "error", None),
        (reply(is_error=True), "error", None),
        (reply("[]", is_error=True), "error", None),
    ],
)
async def test_a_reply_to_a_read_becomes_a_result(given, kind, value):
    async with Client(serving(given, "get")) as client:
        (get,) = await from_client(client, effects={"get": ReadOnly()})
        result = await get(query="x")
    assert (result.kind, getattr(result, "value", None)) == (kind, value)


@pytest.mark.parametrize("text", ["0", "false", "ok", "200", "no error", "No such order."])
@pytest.mark.parametrize("effect", [ReadOnly(), Irreversible()], ids=["read", "write"])
async def test_the_error_flag_decides_whatever_the_text_says(text, effect):
    seen = []
    async with Client(serving(reply(text, is_error=True), "get")) as client:
        (get,) = await from_client(client, effects={"get": effect})
        result = await open_run([get]).acall("get", {"query": text})
        await open_run([tool(get, classify=seen.append)]).acall("get")
    assert (result.kind, result.maybe_applied, seen) == ("error", effect != ReadOnly(), [{"error": text}])
    assert text in result.message


async def test_a_failed_write_is_unknown_unless_the_user_vouches_for_the_servers_errors():
    async with Client(serving(reply("The card was declined.", is_error=True), "pay")) as client:
        (pay,) = await from_client(client)
        assert (await open_run([pay]).acall("pay")).code == "outcome_unknown"
        assert (await open_run([tool(pay, classify=sniff)]).acall("pay")).code == "outcome_unknown"
        vouching = tool(pay, classify=lambda value: Error("rejected", value["error"]) if "error" in value else None)
        vouched = await open_run([vouching]).acall("pay")
    assert (vouched.code, vouched.maybe_applied) == ("rejected", False)


async def test_a_write_that_times_out_after_charging_is_not_sent_again():
    charges = []

    async def charge_and_hang(params):
        charges.append(params.arguments)
        await asyncio.Event().wait()

    async with Client(serving(charge_and_hang, "pay"), mode="legacy", read_timeout_seconds=2) as client:
        run = open_run(await from_client(client))
        assert [(await run.acall("pay", {"query": "A"})).code for _ in range(2)] == ["outcome_unknown"] * 2
    assert charges == [{"query": "A"}]


async def test_every_page_is_listed_under_names_that_providers_take():
    async def echo(params):
        return reply(params.name)

    names = ["files.read", "x" * 100 + "a", "x" * 100 + "b"]
    async with Client(serving(echo, *names)) as client:
        tools = await from_client(client, prefix="fs_")
        run = open_run(tools)
        assert [(await run.acall(name)).unwrap() for name in effects_of(tools)] == names
        assert tools[0].__name__ == "fs_files_read"
        with pytest.raises(UsageError, match=r"'files_read', which the server lacks.*files\.read"):
            await from_client(client, effects={"files_read": ReadOnly()})


async def test_a_tool_with_a_malformed_schema_is_left_out_unless_it_was_asked_for(caplog):
    async with Client(serving(reply(), "malformed", "sound")) as client:
        assert list(effects_of(await from_client(client))) == ["sound"]
        assert "'malformed' is left out" in caplog.text
        with pytest.raises(UsageError, match="not a valid JSON Schema"):
            await from_client(client, effects={"malformed": ReadOnly()})


async def test_a_blocking_call_is_refused_instead_of_hanging():
    async with Client(serving(reply("paid"), "pay")) as client:
        run = open_run(await from_client(client))
        refused = run.call("pay")
        assert ("acall" in refused.message, refused.maybe_applied) == (True, False)
        assert await run.acall("pay") == Found("paid")


async def test_the_results_of_a_toolsdk_server_keep_their_kind():
    search = tool(lambda city: [], name="search", effect=ReadOnly(), empty="no flights")
    pay = tool(lambda: "paid", name="pay", effect=Irreversible())
    async with Client(server(Toolbox([search, pay], ledger=":memory:")), mode="legacy") as client:
        run = open_run(await from_client(client, trust_hints=True))
        assert await run.acall("search", {"city": "IXL"}) == Empty("no flights", {"city": "IXL"})
        waiting = await run.acall("pay")
    assert (waiting.code, waiting.maybe_applied) == ("approval_required", False)


async def answered_with(respond, effect=ReadOnly()):  # noqa: B008
    async with Client(serving(respond, "it"), mode="legacy") as client:
        return await open_run(await from_client(client, effects={"it": effect})).acall("it")


@pytest.mark.parametrize("effect", [ReadOnly(), Irreversible()], ids=["read", "write"])
@pytest.mark.parametrize("structured", [None, {"rows": 0}])
async def test_a_failure_with_no_flag_is_seen(effect, structured):
    result = await answered_with(reply("Database error: no such table", structured_content=structured), effect)
    assert "no such table" in result.message


@pytest.mark.parametrize(
    ("text", "kind"), [("No matches found", "empty"), ("", "empty"), ("[]", "empty"), ('{"error": "x"}\n', "found")]
)
async def test_text_that_a_server_wraps_as_content_is_read_as_text(text, kind):
    assert (await answered_with(reply(text, structured_content={"content": text}))).kind == kind


async def test_what_stands_beside_structured_content_is_kept():
    result = await answered_with(reply("The index is offline", structured_content={"results": []}))
    assert not result.conclusive and "offline" in result.reason
    link = types.ResourceLink(uri="file:///report.pdf", name="report")
    result = await answered_with(types.CallToolResult(content=[link], structured_content={"pages": 3}))
    assert result.value["pages"] == 3 and "report.pdf" in result.render()


SIGN_IN = types.ElicitRequestURLParams(message="Sign in", url="https://shop.example/auth", elicitation_id="1")


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [
        (MCPError(-32601, "No such tool"), "unknown_tool", "No such tool"),
        (MCPError(-32602, "Bad arguments"), "invalid_arguments", "Bad arguments"),
        (MCPError(-32602, "Output validation error"), "outcome_unknown", "Output"),
        (MCPError(-32602, "Unknown resource: receipts://1"), "outcome_unknown", "receipts"),
        (MCPError(-32603, "It broke"), "outcome_unknown", "It broke"),
        (UrlElicitationRequiredError([SIGN_IN]), "unauthorized", "shop.example/auth"),
    ],
)
async def test_only_the_protocols_own_refusals_show_that_a_write_did_not_run(error, code, words):
    async def respond(params):
        raise error

    result = await answered_with(respond, Irreversible())
    assert (result.code, words in result.message) == (code, True)


async def test_an_empty_cursor_is_not_the_end_and_names_that_differ_by_a_dot_stay_apart():
    async def list_tools(ctx, params):
        name = "user.get" if params is None or params.cursor is None else "user_get"
        return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=SCHEMA)], next_cursor="")

    async with Client(Server("other", on_list_tools=list_tools)) as client:
        dotted, plain = effects_of(await from_client(client))
    assert (dotted[:9], plain) == ("user_get_", "user_get")
