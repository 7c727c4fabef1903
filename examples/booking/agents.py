"""The same desk behind two boundaries: a plain dispatch loop, and a toolbox."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import httpx

from examples.booking.tools import FARE_LIMIT, Desk, toolbox
from toolsdk_adapters.httpx import Client

ROOT = Path(__file__).parents[2]
RUN_ID = "trip"


class PlainAgent:
    """The usual loop: call the function, send back its JSON or its exception, and keep a flag for approval."""

    def __init__(self, url: str) -> None:
        self.desk = Desk(httpx.Client(base_url=url, trust_env=False))
        self.token = self.desk.sign_in()
        self.waiting: int | None = None
        self.approved: int | None = None

    def call(self, tool: str, arguments: dict[str, Any]) -> str:
        if tool not in ("find_airport", "search", "company_policy", "baggage"):
            arguments = arguments | {"token": self.token}
        try:
            if tool == "pay" and self.approved is None:
                fare = self.desk.send("GET", "/quote", **arguments)["amount"]
                if fare > FARE_LIMIT:
                    self.waiting = fare
                    return f"A manager must approve ${fare}."
            return json.dumps(getattr(self.desk, tool)(**arguments))
        except httpx.HTTPError as error:
            return f"Error: {error}"

    def hear_user(self, destination: str) -> str:
        return "It is in the chat."

    def ask_manager(self) -> str:
        if self.waiting is None:
            return "Nothing waits."
        self.approved, self.waiting = self.waiting, None
        return f"A flag is set: ${self.approved} approved."

    def give_up(self) -> str:
        return "Nothing has kept track of what to undo."

    def close(self) -> None:
        self.desk.http.close()


class ToolsdkAgent:
    """Once the run has waited for a manager, each call is made by a new process that has only the ledger."""

    def __init__(self, url: str, ledger: str, token: str | None = None) -> None:
        self.url, self.ledger = url, ledger
        self.desk = Desk(Client(base_url=url, trust_env=False))
        self.token = token or self.desk.sign_in()
        self.box = toolbox(self.desk, ledger)
        self.run = self.box.run(RUN_ID, context={"token": self.token})
        self.approved: int | None = None

    def call(self, tool: str, arguments: dict[str, Any]) -> str:
        if self.approved is None:
            return self.run.call(tool, arguments).render()
        return python("-m", __name__, self.url, self.ledger, tool, json.dumps(arguments), AIRLINE_TOKEN=self.token)

    def hear_user(self, destination: str) -> str:
        self.run.facts["destination"] = destination
        self.run.progress()
        return f'run.facts["destination"] = "{destination}"'

    def ask_manager(self) -> str:
        (item,) = self.box.inbox.pending()
        python("-m", "toolsdk", "approve", item.id, "--ledger", self.ledger, "--by", "manager")
        self.approved = item.preview["amount"]
        return f"$ toolsdk approve {item.id} --by manager\n${self.approved} approved. A new process goes on."

    def give_up(self) -> str:
        return f"run.rollback() undid: {', '.join(effect.tool for effect in self.run.rollback().undone)}."

    def close(self) -> None:
        self.box.close()
        self.desk.http.close()


def python(*arguments: str, **environment: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | environment, encoding="utf-8").strip()


if __name__ == "__main__":
    # The new process. The session token is a secret, so it is not in the ledger and must be handed over.
    logging.disable(logging.WARNING)
    url, ledger, tool, arguments = sys.argv[1:]
    agent = ToolsdkAgent(url, ledger, os.environ["AIRLINE_TOKEN"])
    print(agent.call(tool, json.loads(arguments)))
    agent.close()
