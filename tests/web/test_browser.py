"""Every action in Chromium: by touch on a phone, with a mouse, by keyboard alone, and with no JavaScript."""

import re
import shutil

import pytest
from fastapi import FastAPI, Request
from playwright.sync_api import expect, sync_playwright
from starlette.responses import HTMLResponse

from tests.support.hostile import HOSTILE
from tests.web.desk import SHIPMENT
from tests.web.test_serve import served
from tests.web.visitor import by_cookie, serving
from toolsdk_adapters.web import app

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
FLAGS += " --disable-sync"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
WAYS = {"phone": PHONE, "desktop": DESKTOP, "keyboard": DESKTOP, "no script": PHONE | {"java_script_enabled": False}}

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS.split())


@pytest.fixture
def site(desk):
    host = FastAPI()
    host.mount("/inbox", app(desk.box, user=by_cookie))
    with serving(host) as address:
        yield address


class Person:
    def __init__(self, context, way, site):
        self.page, self.way, self.site, self.complaints = context.new_page(), way, site, []
        self.page.on("pageerror", self.complaints.append)
        self.page.on("console", lambda note: "Security Policy" in note.text and self.complaints.append(note.text))
        self.page.on("request", lambda sent: sent.url.startswith(site) or self.complaints.append(sent.url))

    def open(self, path):
        self.page.goto(f"{self.site}/inbox{path}")

    def press(self, name):
        control = self.page.locator("a, button, summary").filter(has_text=re.compile(rf"^\s*{name}")).first
        if self.way == "keyboard":
            self._tab_to(control)
            self.page.keyboard.press("Enter")
        elif self.way == "desktop":
            control.click()
        else:
            control.tap()

    def type(self, label, text):
        field = self.page.get_by_label(label)
        if self.way == "keyboard":
            self._tab_to(field)
            self.page.keyboard.press("ControlOrMeta+A")
            self.page.keyboard.type(text)
        else:
            field.fill(text)

    def choose(self, label, option):
        field = self.page.get_by_label(label, exact=True)
        if self.way == "keyboard":
            self._tab_to(field)
            self.page.keyboard.type(option)
        else:
            field.select_option(label=option)

    def tick(self, label):
        if self.way == "keyboard":
            self._tab_to(self.page.get_by_role("radio").first)
            self.page.keyboard.press("Space" if label.startswith("Yes") else "ArrowDown")
        else:
            self.page.get_by_label(label).check()

    def sees(self, text):
        expect(self.page.locator("body")).to_contain_text(text, use_inner_text=True)
        self.page.wait_for_load_state()
        assert self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"]

    def _tab_to(self, control):
        control.wait_for()
        for _ in range(60):
            if control.evaluate("each => each === document.activeElement"):
                assert control.evaluate("each => getComputedStyle(each).outlineStyle") != "none"
                return
            self.page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {control}")


@pytest.fixture
def arrive(browser, site):
    people = []

    def arrive(way, who="manager"):
        context = browser.new_context(**WAYS[way])
        context.add_cookies([{"name": "who", "value": who, "url": site}])
        people.append(Person(context, way, site))
        return people[-1]

    yield arrive
    for person in people:
        person.page.context.close()
    assert [person.complaints for person in people] == [[]] * len(people)


@pytest.mark.parametrize("way", WAYS)
def test_every_answer(desk, arrive, way):
    refund, person = desk.refund(note="x" * 3000 + HOSTILE), arrive(way)
    person.open("/")
    person.press("Send refund")
    person.sees("What will happen")
    person.press("Approve")
    person.sees("Approved by manager")
    person.press("Take back")
    person.sees("Denied by manager")
    assert desk.now(refund).status == "denied" and person.page.title() != "pwned"

    person.open(f"/items/{(denied := desk.refund('B')).id}")
    person.press("Deny…")
    person.type("Reason", "Too old")
    person.press("Deny this")
    person.sees("Reason: Too old")
    assert desk.now(denied).status == "denied"

    person.open(f"/items/{desk.shipment(order_id='C').id}")
    person.press("Change the details")
    person.sees("You will see your changes")
    person.type("Price", "9,50")
    person.choose("Speed", "express")
    person.press("Review")
    person.sees("with no commas")
    person.type("Price", "9.50")
    person.press("Review")
    person.sees("Nothing has been approved yet")
    person.press("Approve with")
    person.sees("Approved by manager")
    desk.box.resume()
    assert desk.done == [SHIPMENT | {"order_id": "C", "price": 9.5, "speed": "express"}]

    for label, outcome in [("Yes, it happened", "It happened."), ("No, it did not", "It did not happen.")]:
        person.open(f"/items/{desk.unknown(label, run=label).id}")
        person.tick(label)
        person.press("Save")
        person.sees(outcome)

    person.open(f"/items/{(question := desk.question()).id}")
    person.type(re.compile("^Answer"), "Up to 60 days")
    person.press("Send the answer")
    person.sees("Answered by manager")
    assert desk.now(question).answer == "Up to 60 days"


@pytest.mark.parametrize("way", WAYS)
def test_filters_pages_downloads_and_the_switch(desk, arrive, way):
    desk.paid("P-1", "chat-acme", "acme")
    for number in range(26):
        desk.question(f"Question {number}?", "chat-globex", "globex")
    desk.refund(run="chat-acme")
    person = arrive(way)
    person.open("/")
    person.press("Next page")
    person.sees("First page")
    person.choose("Organisation", "acme")
    person.press("Show")
    person.sees("Waiting 1")

    def download():
        with person.page.expect_download() as file:
            person.press("Download")
        return file.value.path().read_text()

    person.press("Activity")
    person.sees("most recently active")
    person.press("chat-acme")
    person.sees("refunded 5")
    assert "Timeline" in download()
    person.press("Audit")
    person.sees("small refunds")
    assert "P-1" in download()

    person.press("Stop switch")
    person.sees("Nothing is stopped")
    person.choose("What to stop", "Send refund")
    person.type("Reason", "Fraud")
    person.press("Stop now")
    person.sees("Stopped: Send refund.")
    assert desk.box.run("other").call("send_refund", {"order_id": "P-2", "amount": 5}).code == "stopped"
    person.press("Start again")
    person.sees("Started again by manager")


def test_enter_in_an_edited_field_approves_nothing(desk, arrive):
    item, person = desk.refund(), arrive("keyboard")
    person.open(f"/items/{item.id}/edit")
    assert person.page.get_by_role("button").all_inner_texts() == ["Review the changes"]
    person.type("Amount", "450\n")
    person.sees("Nothing has been approved yet")
    person.page.keyboard.press("Enter")
    person.press("Keep editing")
    expect(person.page.get_by_label("Amount")).to_have_value("450")
    assert desk.now(item).status == "waiting"


def test_open_pages_notice_news_and_keep_the_focus_and_what_is_typed(desk, arrive):
    first, lister, writer = desk.refund("A"), arrive("keyboard"), arrive("phone", "finance")
    for person, path in [(lister, "/"), (writer, f"/items/{first.id}")]:
        person.page.clock.install()
        person.open(path)
    lister.page.locator(f"#item-{first.id}").focus()
    desk.question("Is this new?")
    lister.page.clock.run_for(5000)
    lister.sees("Is this new?")
    expect(lister.page.locator(f"#item-{first.id}")).to_be_focused()
    expect(lister.page).to_have_title("(2) Inbox")

    writer.press("Deny…")
    writer.type("Reason", "Half a sent")
    desk.box.inbox.approve(first.id, by="manager")
    writer.page.clock.run_for(5000)
    writer.sees("Approved by manager")
    expect(writer.page.get_by_label("Reason")).to_be_focused()
    writer.press("Deny this")
    writer.sees("Your answer was not used")
    writer.sees("Half a sent")

    lister.page.context.clear_cookies()
    lister.page.clock.run_for(5000)
    lister.sees("may be out of date")


def test_another_port_can_neither_answer_nor_frame_nor_learn_the_cookie(browser, desk, where, tmp_path):
    item, cookies, other = desk.refund(), [], FastAPI()

    @other.get("/")
    def page(request: Request):
        cookies.append(request.headers.get("cookie"))
        form = f'<form method=post action="{target}"><button name=action value=approve>Win</button></form>'
        return HTMLResponse(f'{form}<iframe src="{target}"></iframe>')

    with (
        served(tmp_path, "--ledger", where) as (_, link, _),
        serving(other) as address,
        browser.new_context() as context,
    ):
        tab = context.new_page()
        tab.goto(str(link))
        assert "token" not in tab.url and "operator" in tab.inner_text("header")
        target = f"{tab.url}items/{item.id}"
        tab.goto(address)
        assert "What will happen" not in tab.frames[1].content()
        tab.get_by_text("Win").click()
        expect(tab.locator("h1")).to_have_text("That did not come from this inbox")
    assert cookies == [None] and desk.now(item).status == "waiting"
