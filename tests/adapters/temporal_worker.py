"""The workflow of the Temporal tests. As a program, it is a worker whose tools charge through an HTTP service."""

import asyncio
import os
import sys
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import httpx

    from toolsdk import Decision, Empty, Found, Irreversible, Policy, Toolbox, tool
    from toolsdk_adapters.temporal import activities, call, catch_up


@workflow.defn
class Script:
    """Makes the calls that it is given: each is the keywords of `call`, and a list of them is made at once.

    The step "catch up" gives that function's text in place of an outcome's.
    """

    def __init__(self):
        self.shown, self.decisions = [], {}

    @workflow.run
    async def run(self, steps: list) -> list:
        outcomes = []
        for step in steps:
            outcomes += await asyncio.gather(*map(self.make, step if isinstance(step, list) else [step]))
        return outcomes

    async def make(self, step):
        if step == "catch up":
            return [await catch_up(), None]
        times = {key: timedelta(seconds=step[key]) for key in ("wait", "heartbeat_timeout") if key in step}
        outcome = await call(ask=self.ask, **step | times)
        return [outcome.text, outcome.result.kind]

    async def ask(self, question):
        self.shown.append(question)
        await workflow.wait_condition(lambda: question["inbox_id"] in self.decisions)
        return self.decisions.pop(question["inbox_id"])

    @workflow.signal
    def decide(self, inbox_id: str, decision: Decision):
        self.decisions[inbox_id] = decision

    @workflow.query
    def questions(self) -> list:
        return self.shown


async def main(address, queue, ledger, bank, can_verify):
    def find_charge(call):
        charges = httpx.get(bank, trust_env=False).json()
        return Found(charges[0]) if charges else Empty("no charge")

    @tool(effect=Irreversible(verify=find_charge if can_verify == "True" else None))
    def pay(order: str) -> dict:
        return httpx.post(bank, json={"order": order, "pid": os.getpid()}, timeout=None, trust_env=False).json()

    box = Toolbox([pay], policy=Policy(approve=lambda item: True, lease=1), ledger=ledger)
    client = await Client.connect(address)
    # With no cache there is no sticky queue, so the server does not wait for the dead worker to take the next task.
    worker = Worker(client, task_queue=queue, workflows=[Script], activities=activities(box), max_cached_workflows=0)
    async with worker:
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
