"""Whether an agent is getting anywhere. It is a pure function of its latest calls.

Each call is one of three things:

- news: the agent learned something, or changed something;
- in doubt: the answer is an old one, but to a new question, or asked for again after a wait or a change;
- idle: the same question has had the same answer, and nothing has happened since that could have altered it.

Calls that are no news earn a nudge. Only idle ones lead to a stop, since stopping good work costs more than a few
wasted calls.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from toolsdk._declare.policy import Policy

SIZE = 32
"""How many different calls are remembered, and so the longest cycle that is seen."""
WAIT = 5.0
"""From this many seconds on, the time between two calls is a wait."""
_GRACE = 5  # Tries between a nudge and the stop, where `max_stall` is off.
_POLL_PATIENCE = 10  # A tool that polls is nudged after this many times `max_stall`.


class Step(NamedTuple):
    """A finished call. The first three are digests."""

    question: str
    answer: str
    gist: str
    """Of both, without anything that looks like an id or a time. That may be news, or may be noise."""
    at: float
    reply: str | None = None
    is_found: bool = True
    may_write: bool = False
    polls: bool = False


class Seen(NamedTuple):
    """A question with one of its answers."""

    question: str
    answer: str
    gist: str
    latest: int
    """The latest try that had it."""
    times: int
    """How many tries have had it, since the latest that was not idle."""


class Window(NamedTuple):
    """The calls of one reply are one try, since the model made each before it saw any result."""

    seen: tuple[Seen, ...] = ()
    at: float = 0.0
    reply: str | None = None
    tries: int = 0
    last_news: int = 0
    last_not_idle: int = 0
    last_chance: int = 0
    """The latest try with a wait or a change, after which any old question may have a new answer."""

    @classmethod
    def load(cls, stored: list[Any] | None) -> Window:
        return cls(tuple(map(Seen._make, stored[0])), *stored[1:]) if stored else cls()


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
    earlier, others = None, []
    for each in window.seen:
        if each.answer == step.answer and each.question == step.question:
            earlier = each
        else:
            others.append(each)

    is_fresh = earlier is None and step.is_found and all(each.gist != step.gist for each in others)
    is_change = is_fresh and step.may_write
    is_news = is_change or (is_fresh and all(each.answer != step.answer for each in others))
    last_chance = now if is_change or step.at - window.at >= WAIT else window.last_chance
    if earlier is None or step.polls or earlier.latest < last_chance:
        times, last_not_idle = 1, now
    else:
        so_far = earlier.times if earlier.latest >= window.last_not_idle else 1
        times, last_not_idle = so_far + (earlier.latest < now), window.last_not_idle

    seen = (*others[1 - SIZE :], Seen(step.question, step.answer, step.gist, now, times))
    window = Window(seen, step.at, step.reply, now, now if is_news else window.last_news, last_not_idle, last_chance)
    return Judged(window, _loop_in(window, step.polls, policy), is_change)


def _loop_in(window: Window, polls: bool, policy: Policy) -> Loop | None:
    times, idle, stalled = window.seen[-1].times, window.tries - window.last_not_idle, window.tries - window.last_news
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
