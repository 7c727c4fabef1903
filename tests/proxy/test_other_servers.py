"""The proxy in front of servers that other people wrote: one from PyPI, and three from npm."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.proxy.hosts import gist, recovery, told
from tests.proxy.test_transparency import Host

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]


def from_npm(name):
    program = Path(sys.prefix, "node_modules", ".bin", f"mcp-server-{name}")
    if not program.exists():
        pytest.skip("It needs npm, with which `make test` installs this server.")
    return str(program)


def git(folder):
    """Each server gives its command, a read that finds nothing, a write, and a count of that write's effects."""
    pytest.importorskip("mcp_server_git")
    repo = {"repo_path": str(folder)}

    def run(*arguments):
        return subprocess.check_output(["git", "-C", folder, *arguments], text=True)

    run("init", "-q", "-b", "main")
    run("config", "user.name", "test")
    run("config", "user.email", "test@example.com")
    run("commit", "-q", "--allow-empty", "-m", "first")
    (folder / "notes.txt").write_text("hello")
    run("add", "notes.txt")
    return (
        [sys.executable, "-m", "mcp_server_git", "-r", str(folder)],
        ("git_branch", repo | {"branch_type": "remote"}),
        ("git_commit", repo | {"message": "second"}),
        lambda: run("log", "--format=%s").count("second"),
    )


def filesystem(folder):
    (notes := folder / "notes.txt").write_text("start\n")
    return (
        [from_npm("filesystem"), str(folder)],
        ("search_files", {"path": str(folder), "pattern": "*.pdf"}),
        ("edit_file", {"path": str(notes), "edits": [{"oldText": "start", "newText": "start, more"}]}),
        lambda: notes.read_text().count("more"),
    )


def memory(folder):
    graph = folder / "memory.jsonl"
    entity = {"name": "Order 7", "entityType": "order", "observations": []}
    return (
        ["env", f"MEMORY_FILE_PATH={graph}", from_npm("memory")],
        ("search_nodes", {"query": "refund"}),
        ("create_entities", {"entities": [entity]}),
        lambda: graph.read_text().count("Order 7") if graph.exists() else 0,
    )


@pytest.fixture(params=[git, filesystem, memory])
def server(request, tmp_path):
    (folder := tmp_path / "data").mkdir()
    return request.param(folder)


async def test_a_read_that_finds_nothing_says_so_and_a_write_waits_and_runs_once(desk, server):
    command, read, write, effects = server
    async with desk.client(desk.proxy(command)) as client:
        nothing = await client.call_tool(*read)
        assert (told(nothing)["kind"], told(nothing)["conclusive"], nothing.is_error) == ("empty", False, False)
        waiting = await client.call_tool(*write)
        assert (gist(waiting), effects()) == ("approval_required", 0)
        desk.toolsdk("approve", recovery(waiting)["inbox_id"])
        done, again = [await client.call_tool(*write) for _ in range(2)]
    assert (gist(done), done.is_error, effects()) == ("found", False, 1) and "replayed" not in done.content[0].text
    assert "did not run again" in told(again)["meaning"] and not again.is_error


async def test_with_its_starting_file_the_host_is_asked(desk, server):
    command, _, write, effects = server
    host, printed = Host(), desk.run(desk.proxy(command, "--init")).stdout
    async with desk.client(desk.proxy(command, config=printed), elicitation_callback=host.elicit) as client:
        assert gist(await client.call_tool(*write)) == "found"
    assert effects() == 1 and [said.split()[:2] for said in host.heard] == [["Approve", write[0]]]


async def test_a_tool_is_its_own_preview_with_a_switch(desk):
    (folder := desk.folder / "data").mkdir()
    command, _, write, effects = filesystem(folder)
    arguments = '{ path = "$args.path", edits = "$args.edits", dryRun = true }'
    config = f'[tools.edit_file]\neffect = "dry_runnable"\npreview = {{ tool = "edit_file", arguments = {arguments} }}'
    async with desk.client(desk.proxy(command, config=config)) as client:
        assert gist(await client.call_tool(*write)) == "approval_required"
    assert "+start, more" in desk.toolsdk("inbox", "--json")[0]["preview"] and effects() == 0


async def test_an_old_servers_questions_reach_a_new_host(desk):
    asking = {"trigger-sampling-request": {"prompt": "hi"}, "trigger-elicitation-request": {}, "get-roots-list": {}}
    config = "".join(f'[tools.{name}]\neffect = "read_only"\n' for name in asking)
    seen = []
    for command in ([from_npm("everything")], desk.proxy([from_npm("everything")], config=config)):
        async with desk.client(command, **Host().options) as client:
            calls = [*asking.items(), ("get-tiny-image", {}), ("get-resource-links", {"count": 2})]
            replies = [(await client.call_tool(*call)).content for call in calls]
            listed = [await client.list_tools(), await client.list_prompts(), await client.list_resources()]
        seen.append([client_data.model_dump() for each in (*replies, listed) for client_data in each])
    assert seen[0] == seen[1] and all(word in json.dumps(seen[1]) for word in ("scripted", "desk", "file:///project"))
