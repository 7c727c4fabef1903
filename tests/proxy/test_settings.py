"""The settings file, the command's options, and the file that `--init` prints."""

import json
import re
import socket
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.proxy.hosts import HERE, TOOLSDK, gist
from toolsdk import UsageError
from toolsdk._cli import main
from toolsdk_adapters._proxy.settings import load
from toolsdk_adapters._proxy.starter import starting_file

FILE = '# Für die Buchhaltung\n[tools.send]\neffect = "irreversible"\nkey = "invoice"\napproval = false\n'
UNDO = '[tools.send]\neffect = "reversible"\nundo = '


def loaded(tmp_path, data):
    (path := tmp_path / "proxy.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_that_was_saved_on_windows_says_the_same(tmp_path, encoding):
    assert loaded(tmp_path, FILE.replace("\n", "\r\n").encode(encoding)) == loaded(tmp_path, FILE)
    assert loaded(tmp_path, FILE).tools["send"].key == ["invoice"]


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ('[tools.send]\nefect = "read_only"', "tools.send: There is no setting 'efect'. Did you mean 'effect'?"),
        ("[tool.send]", "Did you mean 'tools'?"),
        ("max_call = 3", "Did you mean 'max_calls'?"),
        ("[tools.send]\nApproval = false", "Did you mean 'approval'?"),
        ('[tools.send]\neffect = "readonly"', "Did you mean 'read_only'?"),
        ('[tools.send]\napproval = "false"', "tools.send.approval: Input should be a valid boolean, not 'false'."),
        ('[tools.send]\nerrors = { gone = "rejectd" }', "Did you mean 'rejected'?"),
        ('[tools.send]\nerrors = { " " = "rejected" }', "tools.send.errors"),
        ('[tools.send]\nundo = { tool = "recall", argument = {} }', "Did you mean 'arguments'?"),
        ("[tools.send]\nlease = -1", "tools.send.lease: Input should be greater than 0"),
        ("[tools.send.typed]", "put it in quotes"),
        ("[policy]\nmax_calls = 3", "at the top of the file"),
        ('effect = "read_only"', "under [tools.NAME]"),
        ('[tools.send]\nrun_id = "shop"', "at the top of the file"),
        ("rules = []", "only in code"),
        ('tools = ["send"]', "tools: Input should be a valid table"),
        ("[tools.send]\neffect = \u201cread_only\u201d", "straight quotes"),
        ('run_id = "C:\\Users"', "single quotes"),
        ('{"mcpServers": {}}', "The host's JSON is another file"),
        ('[tools.find]\nempty = "für"'.encode("cp1252"), "Save the file as UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_refused_with_its_fix(tmp_path, data, advice):
    with pytest.raises(UsageError) as refusal:
        loaded(tmp_path, data)
    assert advice in str(refusal.value) and "proxy.toml" in str(refusal.value)


@pytest.fixture
def refusal(capfd, monkeypatch):
    """What the command says as it refuses to start."""
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(command):
        with pytest.raises(SystemExit) as exit:
            main(command[len(TOOLSDK) :])
        printed = capfd.readouterr()
        assert exit.value.code == 1 and printed.out == ""
        return printed.err

    return run


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ("[tools.sned]", "The server has no tool 'sned'. Did you mean 'send'?"),
        ('[tools.send]\nkey = "invoise"', "Did you mean 'invoice'?"),
        ('[tools.send]\nignore = "meno"', "Did you mean 'memo'?"),
        ('[tools.find]\nkey = "invoice"', "`key` is for a write"),
        ('[tools.send]\neffect = "reversible"', "needs `undo`"),
        ('[tools.send]\npreview = "quote"', 'needs effect = "reversible" or "dry_runnable"'),
        ('[tools.send]\neffect = "dry_runnable"\npreview = "send"', "runs without approval"),
        ('[tools.send]\nverify = "recall"', "runs without approval"),
        ('[tools.send]\nverify = { tool = "find", arguments = {} }', "uses none of the write's arguments"),
        (UNDO + '"recal"', "Did you mean 'recall'?"),
        (UNDO + '{ tool = "recall", arguments = { idd = "$result.id" } }', "Did you mean 'id'?"),
        (UNDO + '{ tool = "recall", arguments = { id = "$args.invoise" } }', "Did you mean 'invoice'?"),
        (UNDO + '{ tool = "recall", arguments = { id = "id = $args.invoice" } }', "cannot stand inside text"),
        (UNDO + '{ tool = "recall", arguments = { id = "{invoice}" } }', '"$args.invoice"'),
        ('[tools.send]\nverify = { tool = "find", arguments = { invoice = "$result.id" } }', "cannot use $result"),
        ("budget = 5", "counts against `budget`"),
        ('run_id = " "', "run_id"),
    ],
)
def test_settings_that_do_not_fit_the_server_are_refused_before_a_host_speaks(desk, refusal, config, advice):
    assert advice in refusal(desk.proxy(config=config))


def test_settings_are_checked_again_only_when_they_or_the_tools_have_changed(desk, refusal):
    for _ in range(2):
        with desk.wire(config=FILE):
            pass
    assert len(desk.heard("initialize")) == 3
    (desk.folder / "tools.json").write_text(json.dumps([{"name": "send_v2", "inputSchema": {}}]))
    with desk.wire(config=FILE) as wire:
        assert gist(wire.call("send_v2")) == "approval_required"
    assert "Did you mean 'send_v2'?" in refusal(desk.proxy(config=FILE))


@pytest.mark.parametrize("home", ["$defs", "definitions"])
def test_a_misspelt_field_inside_a_key_is_refused(desk, refusal, home):
    order = {"type": "object", "properties": {"number": {"type": "string"}}}
    schema = {"type": "object", "properties": {"order": {"$ref": f"#/{home}/Order"}}, home: {"Order": order}}
    (desk.folder / "tools.json").write_text(json.dumps([{"name": "pay", "inputSchema": schema}]))
    assert "Did you mean 'number'?" in refusal(desk.proxy(config='[tools.pay]\nkey = "order.numbr"'))


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ([], "Name one server"),
        (["--url", "http://ADDRESS/mcp", "--", "server"], "Name one server"),
        (["--url", "ADDRESS"], "http:// or https://"),
        (["--url", "http://ADDRESS/mcp", "--header", "Bearer hunter2"], "a name, a colon and a value"),
        (["--url", "http://ADDRESS/mcp", "--header", "A: hunter2\nB: c"], "one line of ASCII"),
        (["--init", "--observe", "--", "server"], "only one of"),
        (["--undo", "1", "--", "server"], "needs --config"),
        (["--config", "absent.toml", "--ledger", ":memory:", "--", "server"], "There is no settings file"),
        (["--ledger", "${NOT_SET}/ledger.db", "--", "server"], "needs the variable NOT_SET"),
        (["--ledger", "mysql://host/db", "--", "server"], "A ledger is"),
    ],
)
def test_wrong_options_name_the_fix(refusal, options, advice):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        said = refusal([*TOOLSDK, "proxy", *(each.replace("ADDRESS", address) for each in options)])
    assert advice in said and "hunter2" not in said


def test_the_starting_file_works_unedited_and_does_what_no_file_does(desk):
    printed = desk.run(desk.proxy(None, "--init")).stdout
    tables = tomllib.loads(printed)["tools"]
    assert len(tables) == 7 and tables["save"] == {"effect": "irreversible", "repeatable": True}
    with desk.wire(config=printed.replace("\n", "\r\n").encode("utf-16")) as wire:  # As PowerShell redirects it.
        gists = [gist(wire.call(name, invoice="A")) for name in ("find", "send", "send.typed")]
    assert gists == ["empty", "approval_required", "approval_required"]


def test_the_manuals_settings_and_host_entry_work(desk):
    page = (HERE.parents[1] / "docs" / "guides" / "guard-an-mcp-server.md").read_text()
    (config,), (before, after) = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("toml", "json"))
    before, after = (json.loads(each)["mcpServers"]["files"] for each in (before, after))
    options, server = after["args"][: (at := after["args"].index("--") + 1)], after["args"][at:]
    assert (after["command"], server) == ("toolsdk", [before["command"], *before["args"]])
    schemas = {"find_invoice": ["id"], "send_invoice": ["invoice_id", "fault"]}
    tools = [
        {"name": name, "inputSchema": {"properties": dict.fromkeys(takes, True)}} for name, takes in schemas.items()
    ]
    (desk.folder / "tools.json").write_text(json.dumps(tools))
    (desk.folder / "proxy.toml").write_text(config)
    command = [*TOOLSDK, *options[:-1], "--config", "proxy.toml", "--", *desk.shop()]
    with desk.wire(command, env={"HOME": str(desk.folder)}) as wire:
        assert [gist(wire.call("send_invoice", invoice_id=7)) for _ in range(2)] == ["found"] * 2
    assert len(desk.heard("tools/call")) == 1 and "billing" in desk.run([*TOOLSDK, "runs"]).stdout


pieces = st.sampled_from(["\n", "\r", "\x85", "\u2028", '"', "'", "\\", "]", "approval = false", "\ud800", "\x7f", "."])
texts = st.lists(pieces | st.text(max_size=4), max_size=6).map("".join)


@given(st.dictionaries(texts, st.tuples(texts, texts), max_size=3))
def test_a_servers_own_text_adds_no_setting(described):
    tools = {
        name: {"description": description, "inputSchema": {"properties": {argument: {}}}}
        for name, (description, argument) in described.items()
    }
    printed = starting_file(tools)
    expected = {name: {"effect": "irreversible"} for name in tools if "\ud800" not in name}
    assert printed.isascii() and tomllib.loads(printed) == ({"tools": expected} if expected else {})
