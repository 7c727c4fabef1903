import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from fastapi import Request
from fastapi.testclient import TestClient

from examples.fastapi_inbox import HOST, make_site, post_to
from toolsdk import Irreversible, Policy, Toolbox, tool


def test_only_a_manager_gets_in_and_the_loop_runs_what_they_approve(tmp_path):
    has_run = threading.Event()

    @tool(effect=Irreversible(key="order_id"))
    def refund(order_id: str) -> str:
        has_run.set()
        return "refunded"

    box = Toolbox([refund], ledger=tmp_path / "ledger.db")
    site = make_site(box, session_key="only for this test")

    @site.post("/login")
    def login(request: Request, role: str):
        request.session.update(name="finance", role=role)

    asked = box.run("chat-1").call("refund", {"order_id": "A1"})
    with TestClient(site, f"https://{HOST}", headers={"Origin": f"https://{HOST}"}) as browser:
        assert browser.get("/inbox/").status_code == 403
        browser.post("/login", params={"role": "clerk"})
        assert browser.get("/inbox/").status_code == 403
        browser.post("/login", params={"role": "manager"})
        browser.post(f"/inbox/items/{asked.recovery.inbox_id}", data={"action": "approve"})
        assert has_run.wait(60)
    assert [(each.value, each.approved_by) for each in box.effects()] == [("refunded", ["finance"])]
    box.close()


def test_the_webhook_gets_a_link_when_a_call_waits_and_when_it_is_answered(tmp_path):
    notices = []

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Chat) as chat:
        threading.Thread(target=chat.serve_forever, args=(0.01,), daemon=True).start()
        refund = tool(lambda: "refunded", name="refund", effect=Irreversible())
        policy = Policy(notify=post_to(f"http://127.0.0.1:{chat.server_port}/"))
        box = Toolbox([refund], policy=policy, ledger=tmp_path / "ledger.db")
        item_id = box.run("chat-1").call("refund").recovery.inbox_id
        box.inbox.deny(item_id, by="finance")
        box.close()
        chat.shutdown()
    link = f"https://{HOST}/inbox/items/{item_id}"
    assert notices == [{"text": "refund: waiting", "link": link}, {"text": "refund: denied", "link": link}]
