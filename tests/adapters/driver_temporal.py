"""A workflow for each turn, on a real dev server. Temporal has no model: the script is the workflow's."""

import contextlib
import tempfile
import uuid
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import Worker

from tests.adapters.harness import Driver, Read, as_lists
from tests.adapters.temporal_worker import Script
from tests.support import temporal
from toolsdk_adapters.temporal import activities


class Temporal(Driver):
    """It never waits for an answer, so approvals go through the inbox. `test_temporal.py` has the waiting."""

    name = "temporal"

    async def __aenter__(self):
        self.id = uuid.uuid4().hex
        async with contextlib.AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.client = await Client.connect(stack.enter_context(temporal.server(folder)))
            worker = Worker(self.client, task_queue=self.id, workflows=[Script], activities=activities(self.box))
            await stack.enter_async_context(worker)
            self.stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self.stack.aclose()

    async def turn(self, *steps, person=None):
        options = {"wait": 0, "message_id": uuid.uuid4().hex}
        script = [[{"name": each.name, "arguments": each.json} | options for each in step] for step in as_lists(steps)]
        outcomes = await self.client.execute_workflow(Script.run, script, id=self.id, task_queue=self.id)
        return [Read(text) for text, _ in outcomes]


DRIVERS = [Temporal]
