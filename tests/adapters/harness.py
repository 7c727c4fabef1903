"""What the conformance suite asks of a framework.

Each `driver_NAME.py` in this folder lists its `Driver` subclasses in `DRIVERS`. A driver plays a scripted model in the
framework's real loop. Its `can` says what the framework is able to do, and a test is made only for those that can.
"""

import asyncio
import functools
import importlib
import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path

import pytest

CAPABILITIES = {
    "flag": "An Error sets the framework's own error flag.",
    "pause": "With no `approve` hook, the framework asks a person.",
    "edit": "The person can change the arguments while approving.",
    "reason": "A rejection can carry a reason.",
    "nameless": "A yes may name nobody.",
    "resubmit": "An answer can be sent again, to a new process too.",
    "progress": "The adapter sees each new user message.",
    "options": "The adapter takes `run_id=`, `facts=` and `context=`.",
    "open_run": "A `with box.run(...)` round the loop reaches the adapter.",
    "anonymous": "There may be no id at all.",
    "parallel": "The reads of one step run at the same time, on the test's event loop or in threads.",
    "reply": "The adapter knows which calls the model made in one reply.",
    "schema": "The adapter shows schemas to a model. After a turn, `shown` has each tool's, by its name.",
    "cut_off": "The adapter sees how a reply ended, so a step may be a `CutOff`.",
    "cancel": "Cancelling the turn cancels an async tool's body.",
}
_ids = itertools.count(1)


@dataclass(frozen=True)
class ToolCall:
    """A call that the model makes."""

    name: str
    arguments: dict
    id: str = field(default_factory=lambda: f"call_{next(_ids)}")

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


def advised_tier(data):
    """The tier that a rendering's advice tells the model of."""
    if "A person has been asked" in data["advice"]:
        return "ask_human"
    return "replan" if "Make a new plan" in data["advice"] else "retry_step"


def call(name, /, **arguments):
    return ToolCall(name, arguments)


class CutOff(list):
    """A step whose reply met the token limit. Its last call parses, but the model may have had more to say."""


@dataclass(frozen=True)
class Read:
    """What the model was given for one call, and the framework's error flag."""

    text: str
    is_error: bool = False

    @property
    def data(self):
        return json.loads(self.text)

    @property
    def gist(self):
        """An error's code, or else the result's kind."""
        return self.data.get("code", self.data["kind"])


@dataclass(frozen=True)
class Answer:
    """What a person says when the framework asks. `arguments` replace the model's."""

    approved: bool
    reason: str | None = None
    arguments: dict | None = None


YES, NO = Answer(True), Answer(False)


class Person:
    """Gives these answers in order. One may be a function, called at that moment. After the last, nobody answers."""

    def __init__(self, *answers):
        self.answers, self.shown = list(answers), []

    def __call__(self, shown):
        """`shown` is the text of all that the framework shows for one call. None means: leave it unanswered."""
        self.shown.append(shown)
        answer = self.answers.pop(0) if self.answers else None
        return answer() if callable(answer) else answer


class Driver:
    """One conversation, used as `async with Driver(box) as agent`. The framework's own retries are on.

    `options` go to the adapter; the suite's callables ignore the context that they are given. The driver supplies a
    stable id of its own, another for each instance, unless `anonymous` is true.
    """

    name: str
    can: frozenset[str] = frozenset()
    asks_before_it_sees_the_call = False
    """The framework pauses before the adapter can tell that a call was cut off."""

    def __init__(self, box, *, anonymous=False, **options):
        self.box, self.anonymous, self.options = box, anonymous, options

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def turn(self, *steps, person=None):
        """The user speaks, the model makes each step (a `ToolCall`, or a list made at once) and then a last remark.

        Gives a `Read` for each call that has a result, in the script's order. Whenever the framework asks,
        `person(shown)` answers; if that gives None, or there is no person, the turn may end there. Where a call
        cannot pause a second time, the model makes it again, as its result advises, and only the last `Read` counts.
        """
        raise NotImplementedError

    async def resubmit(self, box, person=None):
        """Send the conversation's first answer again, with the state saved then, to an agent built anew on `box`."""
        raise NotImplementedError


def in_loop(test):
    """Runs an async test on an event loop of its own."""

    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


def as_lists(steps):
    return [step if isinstance(step, list) else [step] for step in steps]


def _find_drivers():
    for path in sorted(Path(__file__).parent.glob("driver_*.py")):
        for driver in importlib.import_module(f"tests.adapters.{path.stem}").DRIVERS:
            assert driver.can <= CAPABILITIES.keys(), f"{driver.name} claims an unknown capability"
            yield driver


def drivers(*needs, without=()):
    """Parametrises a test's `driver` over the frameworks that can do all of `needs` and none of `without`."""
    assert {*needs, *without} <= CAPABILITIES.keys()
    able = [each for each in _find_drivers() if each.can >= set(needs) and each.can.isdisjoint(without)]
    return pytest.mark.parametrize("driver", able, ids=lambda each: each.name)
