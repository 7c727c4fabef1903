"""All that the desk needs of toolsdk, beyond its tools and its rules."""

from examples.desk.tools import RULES, tools_for
from toolsdk import Policy, Toolbox
from toolsdk_adapters import httpx, web


class Desk:
    def __init__(self, chats, payments_url, ledger, user):
        self.chats, tools = chats, tools_for(httpx.Client(base_url=payments_url))
        self.box = Toolbox(tools, policy=Policy(rules=RULES, notify=self.wake), ledger=ledger)
        self.inbox = web.app(self.box, user=user)

    def hear(self, chat, message):
        self.box.run(chat.id, tenant=chat.shop).progress()
        self.take_turn(chat, message)

    def wake(self, item):
        if item.status != "waiting" and item.run_id in self.chats:
            self.take_turn(self.chats[item.run_id])

    def take_turn(self, chat, message=None):
        run = self.box.run(chat.id)
        chat.go_on(run.catch_up(), message, call=lambda name, arguments: run.call(name, arguments).render())

    def work_until(self, stop):
        """For answers from other processes, such as `toolsdk approve`."""
        while not stop.wait(1):
            self.box.resume()
        self.box.close()
