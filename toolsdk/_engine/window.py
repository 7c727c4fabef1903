"""Whether an agent is getting anywhere. It is a pure function of its latest calls.

Each call is one of three things:

- news: the agent learned something, or changed something;
- in doubt: the answer is an old one, but to a new question, or asked for again after a wait or a change;
- idle: the same question has had the same answer, and nothing has happened since that could have altered it.

Calls that are no news earn a nudge. Only idle ones lead to a stop, since stopping good work costs more than a few
wasted calls.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from toolsdk._declare.policy import Policy
from toolsdk._engine.noise import Digests

SIZE = 64
"""How many different calls are remembered, and so the longest cycle that is seen."""
WAIT = 5.0
"""From this many seconds on, the time between two calls is a wait."""
_GRACE = 5  # Tries between a nudge and the stop, where `max_stall` is off.
_POLL_PATIENCE = 10  # A tool that polls is nudged after this many times `max_stall`.


class Step(NamedTuple):
    """A finished call."""

    digests: Digests
    at: float
    reply: str | None = None
    informs: bool = True
    """It found something, or is the output of a command that failed."""
    reads: bool | None = True
    """None for a tool of no declared effect."""
    polls: bool = False
    waits: bool = False
    """Waiting is what its tool is for, so it is a wait however short."""


class Window(NamedTuple):
    """The calls of one reply are one try, since the model made each before it saw any result."""

    seen: str = ""
    """A line for each question with one of its answers, newest first. Every call loads and stores it, so it is text.

    A line has the step's three digests, the latest try that had them, and how many tries in a row have, all idle.
    """
    at: float = 0.0
    reply: str | None = None
    tries: int = 0
    last_news: int = 0
    last_not_idle: int = 0
    last_chance: int = 0
    """The latest try with a wait or a change, after which any old question may have a new answer."""


class Loop(NamedTuple):
    kind: Literal["repeat", "stall", "doubt", "stop"]
    tries: int


class Judged(NamedTuple):
    window: Window
    loop: Loop | None
    is_change: bool
    """The call has changed something, as far as can be told."""


def judge(window: Window, step: Step, policy: Policy) -> Judged:
    now = window.tries + (step.reply is None or step.reply != window.reply)
    question, answer, gist = step.digests
    pair, others = f"{question} {answer} ", window.seen.splitlines()
    earlier = next((line for line in others if line.startswith(pair)), None) if pair in window.seen else None

    is_fresh = earlier is None and step.informs and f" {gist} " not in window.seen
    is_change = is_fresh and step.reads is not True
    is_news = is_fresh and (step.reads is False or f" {answer} " not in window.seen)
    last_chance = now if is_change or step.waits or step.at - window.at >= WAIT else window.last_chance
    times, last_not_idle = 1, now
    if earlier is not None:
        others.remove(earlier)
        latest, so_far = map(int, earlier.split()[-2:])
        if latest >= last_chance and not step.polls:
            last_not_idle = window.last_not_idle
            times = (so_far if latest >= last_not_idle else 1) + (latest < now)

    seen = "\n".join([f"{pair}{gist} {now} {times}", *others[: SIZE - 1]])
    window = Window(seen, step.at, step.reply, now, now if is_news else window.last_news, last_not_idle, last_chance)
    return Judged(window, _loop_in(window, times, step.polls, policy), is_change)


def _loop_in(window: Window, times: int, polls: bool, policy: Policy) -> Loop | None:
    idle, stalled = window.tries - window.last_not_idle, window.tries - window.last_news
    max_repeats, max_stall = policy.max_repeats, policy.max_stall
    # To go through the same calls a second time is no cycle yet, however many they are.
    is_cycle = max_stall is not None and idle >= 2 * max_stall and times > 2
    if is_cycle or (max_repeats is not None and times >= max_repeats + (max_stall or _GRACE)):
        return Loop("stop", idle)
    if max_repeats is not None and times >= max_repeats:
        return Loop("repeat", times)
    if max_stall is None:
        return None
    if idle >= max_stall:
        return Loop("stall", idle)
    is_due = stalled and not stalled % (max_stall * _POLL_PATIENCE if polls else max_stall)
    return Loop("doubt", stalled) if is_due else None
