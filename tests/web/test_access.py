"""Who gets in, and from where."""

import asyncio
import re
import sqlite3
from contextlib import closing

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from tests.web.visitor import OWN_PAGE, Page, Visitor, by_cookie
from toolsdk import UsageError
from toolsdk._ledger.ledger import Ledger
from toolsdk_adapters.web import app

PATHS = ["/", "/approved", "/runs", "/run?id=chat-1", "/run.html?id=chat-1", "/audit", "/audit.csv", "/halt"]


def broken_login(request):
    raise KeyError(request.cookies["who"])


@pytest.mark.parametrize(
    "given", [None, "", " ", "\u200b", "a\0", True, 7, ["a", "acme"], ("a", None), ("a", " "), ("", "acme"), ("a",)]
)
def test_anything_but_a_name_or_a_pair_refuses(desk, given):
    item, stranger = desk.refund(), Visitor(TestClient(app(desk.box, user=lambda request: given)))
    pages = [stranger.get(path) for path in [*PATHS, f"/items/{item.id}", f"/items/{item.id}/edit", "/nowhere"]]
    pages += [stranger.answer(item, "approve"), stranger.post("/halt", action="halt")]
    assert {(page.status, page.html) for page in pages} == {(403, pages[0].html)}
    assert "not signed in" in pages[0].text and desk.now(item).status == "waiting"


def test_a_login_that_raises_refuses_and_its_message_is_not_logged(desk, caplog):
    client = TestClient(app(desk.box, user=broken_login), cookies={"who": "hunter2222"})
    assert client.get("/").status_code == 403 and "KeyError" in caplog.text and "hunter2222" not in caplog.text


def test_a_login_may_be_async_in_any_form(desk):
    async def user(request):
        return "manager"

    for each in (user, lambda request: user(request)):
        assert "Signed in as manager" in Visitor(TestClient(app(desk.box, user=each))).get("/").text


def test_wrong_arguments_name_the_fix(desk):
    with pytest.raises(UsageError, match="takes a Toolbox"):
        app(desk.box.inbox, user=by_cookie)
    with pytest.raises(UsageError, match="function from a request"):
        app(desk.box, user="manager")


@pytest.mark.parametrize(
    ("headers", "is_ours"),
    [
        ({}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "https://other.example"}, False),
        ({"Origin": "https://desk.example:8443"}, False),
        ({"Origin": "http://desk.example"}, False),
        ({"Origin": "https://desk.example.other.example", "Referer": "https://desk.example/"}, False),
        ({"Referer": "https://other.example/desk.example"}, False),
        ({"Sec-Fetch-Site": "same-site", "Origin": "https://desk.example"}, False),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Origin": "https://desk.example"}, True),
        ({"Referer": "https://desk.example/items/1"}, True),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://public.example"}, True),
    ],
)
def test_only_a_form_from_the_inbox_itself_counts(desk, headers, is_ours):
    client = TestClient(app(desk.box, user=by_cookie), base_url="https://desk.example", cookies={"who": "manager"})
    item = desk.refund()
    page = Visitor(client).post(f"/items/{item.id}", headers, action="approve")
    assert (page.status, desk.now(item).status) == ((200, "approved") if is_ours else (403, "waiting"))


def test_a_link_never_answers(desk, manager):
    item = desk.refund()
    for path in (f"/items/{item.id}", f"/items/{item.id}/edit", "/halt"):
        manager.get(path, action="halt" if path == "/halt" else "approve")
    assert desk.now(item).status == "waiting" and "Nothing is stopped" in manager.get("/halt").text


def test_no_response_can_be_framed_or_cached(desk, manager, sign_in):
    item = desk.refund()
    responses = [manager.client.get(path) for path in [*PATHS, "/nowhere"]] + [sign_in("").client.get("/")]
    responses += manager.answer(item, "approve").response.history
    for response in responses:
        policy = response.headers["content-security-policy"]
        assert "frame-ancestors 'none'" in policy and "default-src 'none'" in policy and "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"


def test_under_a_prefix_and_behind_a_tls_proxy_no_link_names_a_host(desk):
    host = FastAPI()
    host.state.name = "manager"
    host.mount("/staff/inbox", app(desk.box, user=lambda request: request.app.state.name))
    # The proxy ends TLS, and passes on neither the public name nor the scheme.
    manager = Visitor(TestClient(host, base_url="http://10.0.0.7:8000", root_path="/shop"))
    item, prefix = desk.refund(), "/shop/staff/inbox"
    headers = OWN_PAGE | {"Origin": "https://desk.example"}
    done = manager.post(f"{prefix}/items/{item.id}", headers, action="approve")
    assert done.response.history[0].headers["location"] == f"{prefix}/items/{item.id}"
    for page in (done, manager.get(f"{prefix}/audit"), manager.get(f"{prefix}/halt")):
        links = set(re.findall(r'(?:href|src|action|data-refresh)="([^"#]+)"', page.html)) - {"data:,"}
        assert len(links) > 5 and all(link.startswith(prefix) for link in links)
        assert {manager.client.get(link).status_code for link in links} == {200}


def test_the_bare_prefix_leads_to_the_list(desk):
    client = TestClient(app(desk.box, user=lambda request: "manager"), root_path="/inbox")
    assert [each.headers["location"] for each in client.get("/inbox").history] == ["/inbox/"]


def test_forms_that_are_too_large_or_no_forms(desk, manager):
    item = desk.refund()

    def sent(content):
        page = Page(manager.client.post(f"/items/{item.id}", content=content, headers=OWN_PAGE))
        assert "Nothing was changed" in page.text
        return page.status

    assert sent(b"action=deny&text=" + b"x" * 5_000_000) == sent(iter([b"x" * 1_000_000] * 5)) == 413
    assert sent(b"action=deny&text=%ff") == sent(b"\xff") == sent(b"a=1&" * 6000) == sent(b"") == 400
    assert desk.now(item).status == "waiting"


def test_an_outage_of_the_ledger_gets_a_page(desk, manager, where):
    item = desk.refund()
    with closing(sqlite3.connect(where)) as other:
        for table in ("runs", "inbox", "effects", "halts"):
            other.execute(f"ALTER TABLE toolsdk_{table} RENAME TO away_{table}")
    for page in [*map(manager.get, PATHS), manager.answer(item, "approve")]:
        assert page.status == 503 and "cannot be reached" in page.text and where not in page.html


def test_neither_the_ledger_nor_the_login_runs_on_the_event_loop(desk, monkeypatch):
    item, loops, transact = desk.refund(), [], Ledger.transact

    def noting(function):
        return lambda *args: loops.append(asyncio._get_running_loop()) or function(*args)

    monkeypatch.setattr(Ledger, "transact", noting(transact))
    manager = Visitor(TestClient(app(desk.box, user=noting(by_cookie)), cookies={"who": "manager"}))
    assert {page.status for page in [*map(manager.get, PATHS), manager.edit(item, {"Amount": "5"})]} == {200}
    assert len(loops) > 30 and not any(loops)
