import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[2]


class Running:
    def __init__(self, process):
        self.process, self.printed = process, []
        self.until("Each answer wakes")
        self.links = re.findall(r"http://\S+", "".join(self.printed))
        self.ledger = re.search(r"--ledger (\S+)", "".join(self.printed))[1]

    def until(self, words):
        for line in self.process.stdout:
            self.printed.append(line)
            if words in line:
                return line
        raise AssertionError("".join(self.printed))

    def person(self, number):
        origin = self.links[number].partition("/?")[0]
        browser = httpx.Client(base_url=f"{origin}/inbox", headers={"Origin": origin}, follow_redirects=True)
        assert "token" not in str(browser.get(self.links[number]).url)
        return browser

    def command(self, *words):
        return subprocess.check_output([sys.executable, "-m", "toolsdk", *words, "--ledger", self.ledger], text=True)


@pytest.fixture
def desk():
    with subprocess.Popen(
        [sys.executable, "-m", "examples.desk"], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Running(process)
        finally:
            process.terminate()


def test_every_answer_reaches_its_customer_and_each_refund_is_made_once(desk):
    ids = {run: item for item, run in re.findall(r"^\w+ (\w+), waiting \(run ([\w-]+)", desk.command("inbox"), re.M)}
    assert [*ids] == ["acme-kettle", "acme-espresso", "acme-blanket", "globex-chair", "globex-lamp"]
    manager, finance, globex = map(desk.person, range(3))
    assert httpx.get(manager.base_url).status_code == 403
    assert globex.get(f"/items/{ids['acme-kettle']}").status_code == 404

    for person in (manager, manager, finance):
        person.post(f"/items/{ids['acme-espresso']}", data={"action": "approve"})
    assert "$900" in desk.until("[acme-espresso]")
    globex.post(f"/items/{ids['globex-chair']}", data={"action": "deny", "text": "We will send a wheel."})
    assert "We will send a wheel." in desk.until("[globex-chair]")
    for words, chat, reply in [
        (["approve", ids["acme-kettle"], "--args", '{"amount": 60}'], "[acme-kettle]", "$60"),
        (["resolve", ids["acme-blanket"], "--happened"], "[acme-blanket]", "went through"),
        (["answer", ids["globex-lamp"], "Order 2002"], "[globex-lamp]", "$35"),
    ]:
        desk.command(*words)
        assert reply in desk.until(chat)

    desk.process.terminate()
    made = "acme 1003, $45; globex 2003, $15; acme 1002, $900; acme 1001, $60; globex 2002, $35"
    assert desk.until("Refunds made") == f"Refunds made: {made}\n"


def test_it_needs_at_most_25_lines_of_toolsdk():
    sources = {path.name: path.read_text() for path in (ROOT / "examples/desk").glob("*.py")}
    using = {name for name, text in sources.items() if re.search(r"^(from|import) toolsdk|\.box\b", text, re.M)}
    lines = [line for line in sources["desk.py"].splitlines() if line.strip() and '"""' not in line]
    assert using == {"desk.py", "tools.py"} and len(lines) <= 25
