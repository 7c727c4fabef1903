"""Two hosts for the tests: the SDK's client, and one that writes the protocol by hand."""

import itertools
import json
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters

HERE = Path(__file__).parent
TOOLSDK = [sys.executable, "-m", "toolsdk"]
PATIENCE = 60
TOKEN = "Authorization: Bearer made-up"


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


def told(reply):
    """The typed result that a reply starts with. It takes a raw reply or the SDK's."""
    return json.loads(reply["content"][0]["text"] if isinstance(reply, dict) else reply.content[0].text)


def recovery(reply):
    """What the host's own code can learn of a failure."""
    return (reply["_meta"] if isinstance(reply, dict) else reply.meta)["toolsdk/details"]["recovery"]


def gist(reply):
    kind = (reply["_meta"] if isinstance(reply, dict) else reply.meta)["toolsdk/kind"]
    return told(reply)["code"] if kind == "error" else kind


class Desk:
    """A folder with a ledger, and the commands that a user would type there."""

    def __init__(self, folder):
        self.folder, self.ledger = folder, str(folder / "ledger.db")

    def shop(self, *faults):
        return [sys.executable, "-S", str(HERE / "shop.py"), str(self.folder), *faults]

    def showcase(self):
        return [sys.executable, str(HERE / "showcase.py"), str(self.folder)]

    @contextmanager
    def showcase_over_http(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            process = subprocess.Popen([*self.showcase(), str(listener.fileno())], pass_fds=[listener.fileno()])
        with process:
            try:
                yield url
            finally:
                process.kill()

    def proxy(self, server=None, *options, config=None):
        """The command line. `server` is a command or a URL."""
        if config is not None:
            (self.folder / "proxy.toml").write_bytes(config if isinstance(config, bytes) else config.encode())
            options += ("--config", str(self.folder / "proxy.toml"))
        target = ["--url", server] if isinstance(server, str) else ["--", *(server or self.shop())]
        return [*TOOLSDK, "proxy", "--ledger", self.ledger, *options, *target]

    def client(self, command, **options):
        return Client(StdioServerParameters(command=command[0], args=command[1:], cwd=self.folder), **options)

    def run(self, command):
        return subprocess.run(command, input="", capture_output=True, text=True, cwd=self.folder, timeout=PATIENCE)

    def toolsdk(self, *arguments):
        done = self.run([*TOOLSDK, *arguments, "--ledger", self.ledger])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    def echo(self, wire, reply):
        """Have the shop give this reply to a read."""
        (self.folder / "reply.json").write_text(json.dumps(reply))
        return wire.call("echo")

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def heard(self, method):
        """The messages of this method that the shop has got."""
        return [each for each in map(json.loads, self.lines("journal.jsonl")) if each.get("method") == method]

    @contextmanager
    def wire(self, command=None, *, config=None, capabilities=None, greets=True, env=None, cwd=None):
        with open(self.folder / "stderr.txt", "ab") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            command = command or self.proxy(config=config)
            process = subprocess.Popen(command, **pipes, env=os.environ | (env or {}), cwd=cwd or self.folder)
        with process:
            try:
                wire = Wire(process)
                if greets:
                    assert "result" in wire.greet(capabilities), self.lines("stderr.txt")
                yield wire
                process.stdin.close()
                process.wait(PATIENCE)
            finally:
                process.kill()


class Wire:
    def __init__(self, process):
        self.process, self._ids, self._lines = process, itertools.count(1), queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(b"null")

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0"} | message).encode())

    def read(self):
        """The next message, or None at the end."""
        return json.loads(self._lines.get(timeout=PATIENCE))

    def start(self, method, **params):
        self.send(id=(id := next(self._ids)), method=method, params=params)
        return id

    def request(self, method, **params):
        id = self.start(method, **params)
        while "method" in (message := self.read()):
            assert "id" not in message, f"The host was asked: {message}"
        assert message["id"] == id
        return message

    def greet(self, capabilities=None):
        client = {"name": "wire", "version": "1"}
        hello = self.request(
            "initialize", protocolVersion="2025-06-18", capabilities=capabilities or {}, clientInfo=client
        )
        if "result" in hello:
            self.send(method="notifications/initialized")
        return hello

    def call(self, name, /, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)["result"]
