"""`toolsdk serve`, as a process."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from tests.web.desk import Desk
from tests.web.visitor import Visitor

SERVE = [sys.executable, "-m", "toolsdk", "serve"]
ENVIRONMENT = os.environ | {"LOGNAME": "operator", "PYTHONPATH": str(Path(__file__).parents[2])}
MODULE = """
from tests.web.desk import Desk
from toolsdk import Toolbox

resume, close, faults = Toolbox.resume, Toolbox.close, [RuntimeError("a bad pass")] * 2

def shaky(box):
    if faults:
        raise faults.pop()
    return resume(box)

Toolbox.resume, Toolbox.close = shaky, lambda box: (close(box), print("closed"))
box = Desk("ledger.db").box
"""


@pytest.fixture
def desk(where):
    """On the real clock, as the command is."""
    desk = Desk(where)
    yield desk
    desk.box.close()


@contextmanager
def served(folder, *words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*SERVE, "--port", "0", *words], cwd=folder, env=ENVIRONMENT, **pipes) as process:
        try:
            link = next((line.split()[1] for line in process.stdout if line.startswith("Open ")), None)
            assert link, process.stderr.read()
            with httpx.Client(follow_redirects=True, trust_env=False) as client:
                client.base_url = client.get(link).url
                yield process, httpx.URL(link), Visitor(client)
        finally:
            process.kill()


def refusal(folder, *words):
    done = subprocess.run([*SERVE, *words], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    return line


def test_only_the_link_lets_anybody_in_and_its_token_is_left_nowhere(desk, where, tmp_path):
    item = desk.refund()
    with served(tmp_path, "--ledger", where) as (process, link, operator):
        token, inbox = link.params["token"], operator.client.base_url
        page = operator.get("/")
        assert page.items == [item.id] and token not in f"{inbox} {page.html} {operator.client.cookies}"
        listening = [each.laddr.ip for each in psutil.Process(process.pid).net_connections() if not each.raddr]
        assert listening == ["127.0.0.1"]

        for url in (inbox, link.copy_with(query=None), *(link.copy_set_param("token", each) for each in ("é", ""))):
            assert httpx.get(url, follow_redirects=True, trust_env=False).status_code == 403
        for host in ("other.example", f"other.example:{link.port}", f"127.0.0.1:{link.port + 1}", "127.0.0.1"):
            assert {operator.client.get(url, headers={"Host": host}).status_code for url in (link, inbox)} == {400}
        another_port = {"Origin": f"http://127.0.0.1:{link.port + 1}"}
        assert operator.post(f"/items/{item.id}", another_port, action="approve").status == 403

        assert "Approved by operator" in operator.answer(item, "approve", by="finance").text
        process.send_signal(signal.SIGINT)
        assert process.communicate() == ("", "") and process.returncode == 0


def test_with_a_toolbox_it_runs_what_is_approved_survives_faults_and_closes(desk, tmp_path):
    (tmp_path / "shop.py").write_text(MODULE)
    item = desk.refund()
    with served(tmp_path, "shop:box", "--by", "manager") as (process, _, manager):
        manager.edit(item, {"Amount": "450"})
        while [effect.state for effect in desk.box.effects()] != ["done"]:
            time.sleep(0.05)
        process.terminate()
        out, err = process.communicate()
    assert [(each.value, each.approved_by) for each in desk.box.effects()] == [("refunded 450", ["manager"])]
    assert (process.returncode, out) == (0, "closed\n") and err.count("will be called again") == 1


def test_it_creates_no_ledger(tmp_path):
    assert "ledger" in refusal(tmp_path, "--port", "0") and list(tmp_path.iterdir()) == []


def test_a_port_in_use_a_blank_name_and_two_ledgers(desk, where, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = refusal(tmp_path, "--ledger", where, "--port", str(taken.getsockname()[1]))
    assert "already in use" in line and "--port 0" in line
    assert "--by" in refusal(tmp_path, "--ledger", where, "--by", " ")
    (tmp_path / "shop.py").write_text("from toolsdk import Toolbox\nbox = Toolbox([], ledger=':memory:')")
    assert "names its own ledger" in refusal(tmp_path, "shop:box", "--port", "0", "--ledger", where)
