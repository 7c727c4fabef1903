"""The list, the runs, the audit and the halt switch, on both databases."""

import csv
import io
from datetime import UTC, datetime

import pytest

from toolsdk import Toolbox
from toolsdk_adapters._web import history, items


@pytest.fixture
def where(ledger):
    return ledger


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    for module, name in [(items, "PAGE"), (history, "PAGE"), (history, "_ROWS_A_LOAD"), (history, "_EVENTS_A_PAGE")]:
        monkeypatch.setattr(module, name, 3)


def every_page(visitor, page, link="Next page"):
    yield page
    while link in page.links:
        yield (page := visitor.get(page.links[link]))


def test_the_list_is_oldest_first_in_pages_that_keep_their_filters(desk, manager, monkeypatch):
    assert "Nothing is waiting" in manager.get("/").text
    asked = [desk.refund(f"A{n}", run=f"r{n}", tenant="acme" if n % 2 else "globex").id for n in range(9)]
    question = desk.question(run="r1")
    assert [each for page in every_page(manager, manager.get("/")) for each in page.items] == [*asked, question.id]
    pages = every_page(manager, manager.get("/", tenant="acme", kind="approval"))
    assert [page.items for page in pages] == [asked[1:6:2], asked[7:8]]
    assert manager.get("/", kind="question").items == [question.id]
    assert "Nothing matches" in manager.get("/", kind="outcome").text
    first = manager.get("/")
    assert "Waiting 10" in first.text and "All acme globex" in first.text and question.id in first.html
    monkeypatch.setattr(items, "_MOST_COUNTED", 5)
    assert "Waiting 4+" in manager.get("/").text


def test_runs_and_their_timelines_come_in_pages(desk, manager, clock):
    for number in range(7):
        desk.box.run(f"chat/{number}").call("find_order", {"order_id": "first"})
        clock.sleep(number % 2)
    for number in range(7):
        desk.box.run("chat/2").call("find_order", {"order_id": f"order-{number}"})
    pages = list(every_page(manager, manager.get("/runs")))
    names = [name.split()[0] for page in pages for name in page.links if name.startswith("chat/")]
    assert names == [f"chat/{number}" for number in (6, 2, 5, 4, 3, 1, 0)]
    timeline = [page.text for page in every_page(manager, manager.get("/run", id="chat/2"), "Later")]
    assert [text.count("Looked up") for text in timeline] == [3, 3, 2] and "order-6" in timeline[-1]
    export = manager.get("/run.html", id="chat/2")
    assert "8 steps" in export.text and "attachment" in export.response.headers["content-disposition"]


def test_the_audit_and_its_file_take_the_same_filters(desk, manager, clock):
    days = []
    for number in range(8):
        desk.paid(f"P-{number}", f"r{number}", "acme" if number else "globex")
        days.append(datetime.fromtimestamp(clock.now(), UTC).date().isoformat())
        clock.sleep(86400)
    manager.answer(desk.ask("give_credit", {"customer": "C-7", "amount": 40}), "approve")
    desk.box.resume()
    assert "Approved by manager" in manager.get("/audit", tool="give_credit").text
    first = manager.get("/audit", tenant="acme", since=days[2], until=days[6])
    text = " ".join(page.text for page in every_page(manager, first))
    assert [number for number in range(8) if f"P-{number}" in text] == [2, 3, 4, 5, 6] and "small refunds" in text
    rows = csv.DictReader(io.StringIO(manager.client.get(first.links["Download CSV"]).text))
    assert [row["run_id"] for row in rows] == ["r2", "r3", "r4", "r5", "r6"]


def test_a_tenant_sees_and_answers_only_its_own(desk, sign_in):
    own, other, nobodys = (
        desk.refund(run=str(each), order=f"O-{each}", tenant=each) for each in ("acme", "globex", None)
    )
    desk.paid("P-acme", "acme")
    desk.paid("P-globex", "globex")
    approved = desk.refund("Q-globex", run="globex")
    desk.box.inbox.approve(approved.id, by="finance")
    clerk = sign_in("clerk@acme")
    missing = clerk.get("/items/000000000000")
    for item in (other, nobodys, approved):
        pages = [clerk.get(f"/items/{item.id}{rest}") for rest in ("", "/edit")]
        pages += [clerk.get(path, id=item.run_id) for path in ("/run", "/run.html")]
        pages += [clerk.get(path, after=item.id) for path in ("/", "/approved")]
        pages += [clerk.answer(item, action) for action in ("approve", "deny", "revoke", "reply")]
        pages += [clerk.post(f"/items/{item.id}/edit", action="approve")]
        assert {(page.status, page.html) for page in pages} == {(404, missing.html)}
    for path in ("/", "/approved", "/runs", "/audit", "/audit.csv"):
        for page in (clerk.get(path), clerk.get(path, tenant="globex")):
            assert page.status == 200 and "globex" not in page.html and "O-None" not in page.html
    assert clerk.get("/").items == [own.id] and "P-acme" in clerk.get("/audit.csv").html
    assert "Approved by clerk" in clerk.answer(own, "approve").text and desk.now(other).status == "waiting"


def test_the_switch_stops_writes_and_every_page_says_so(desk, manager, sign_in):
    item, clerk = desk.refund(tenant="acme"), sign_in("clerk@acme")
    stopped = manager.post("/halt", action="halt", tool="", reason="fraud at globex")
    assert "fraud at globex" in stopped.text and manager.post("/halt", action="halt").status == 409
    for path in ("/", "/approved", "/runs", "/run?id=chat-1", "/audit", f"/items/{item.id}", f"/items/{item.id}/edit"):
        assert "All actions are stopped" in manager.get(path).text
        assert "All actions are stopped" in clerk.get(path).text and "globex" not in clerk.get(path).text
    assert clerk.get("/halt").status == clerk.post("/halt", action="release", **stopped.fields).status == 403
    manager.answer(item, "approve")
    desk.box.resume()
    assert desk.done == []
    assert "Started again by manager" in manager.post("/halt", action="release", **stopped.fields).text
    desk.box.resume()
    assert len(desk.done) == 1 and "are stopped" not in manager.get("/").text


def test_a_stale_page_does_not_lift_a_newer_stop(desk, manager, clock):
    stale = manager.post("/halt", action="halt", tool="send_refund")
    form = {"action": "release", "tool": "send_refund", "since": stale.fields["since"]}
    manager.post("/halt", **form)
    assert manager.post("/halt", **form).status == 409
    clock.sleep(60)
    desk.box.halt(by="finance", tool="send_refund")
    page = manager.post("/halt", **form)
    assert page.status == 409 and "Stopped: Send refund" in page.text


def test_without_the_tools_the_switch_offers_those_of_the_audit(desk, where, clock, sign_in):
    desk.paid("P-1")
    manager = sign_in("manager", Toolbox([], ledger=where, clock=clock))
    assert manager.post("/halt", action="halt", tool="Send refund").status == 400
    assert "Stopped: Send refund" in manager.post("/halt", action="halt", tool="send_refund").text


def test_no_query_string_is_a_server_error(desk, manager):
    desk.paid("P-1")
    values = [
        "nan",
        "-1",
        "1e400",
        "9" * 30,
        "9" * 2000,
        "\0",
        "é\u202e",
        "0001-01-01",
        "9999-12-31",
        "2031-02-30",
        " ",
    ]
    names = {"/": "kind tenant after", "/approved": "after", "/runs": "tenant after at", "/run": "id after"}
    names |= {"/run.html": "id", "/audit": "tool since until after tenant", "/audit.csv": "since until tool"}
    for path, each in names.items():
        usual = {"id": "chat-1"} | ({"after": "chat-1"} if path == "/runs" else {})
        for query in ({name: value} for name in each.split() for value in values):
            page = manager.get(path, **usual | query)
            assert page.status == 200 or (page.status in (400, 404) and "Go to the inbox" in page.links), (path, query)
    assert {manager.get(path).status for path in ("/items/%00", "/items/%ff", "/nowhere", "/items/")} == {404}
