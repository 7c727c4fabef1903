"""How often a plan of n steps reaches its goal when tools fail, measured through toolsdk beside the arithmetic.

    python -m benchmarks.reliability [--episodes 4000] [--seed 0] [--workers N] [--plot docs/reliability.png]

Nothing here retries: a cell declares an effect and a policy, and calls `execute` once. The exit status is 1 if a cell
fails an exact binomial test against its prediction. The episodes are seeded, so the figures do not depend on the
hardware. They take about a quarter of an hour of CPU.

The world's state is a number modulo 211, and four tools add 1, 3, 7 and 11. The goal is n steps away, and a scripted
planner takes a shortest path from the last state that a tool reported. Each attempt fails with probability q,
independently. An episode succeeds if `execute` says done and the world really is at the goal. In every cell a rule
allows all calls, and loop detection is off.

- An open loop ends at the first failure, so it succeeds with probability (1-q)^n.
- A closed loop has 2n attempts, and the driver carries out the tiers of recovery.
- An accident is a failure that does harm: it puts the state in a ditch, from which no tool leads out. When every
  failure is an accident, a closed loop is no better than an open one.

The remedies are measured at q = 10% and n = 16, with every failure doing harm. Each has its assumptions:

- Undo, `Reversible(undo=)`: the undo always works, and reverses an accident too. The planner looks after each move, so
  it sees an accident at once. Looks and undos do not count against the 2n attempts.
- Preview, `DryRunnable(preview=)`: it sees its share of the accidents beforehand, and raises no false alarm. Catching
  one costs an attempt. A second preview is no second chance.
- Blind retry, `idempotent=True`, which is untrue of this world: the effect happened and its reply was lost, so sending
  it again moves the state twice, and the goal is missed.
- Verify, `verify=`: the service can always say whether a call's key was applied, and no request lands late
  (`settle=0`).
"""

from __future__ import annotations

import argparse
import math
import os
import random
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from toolsdk import (
    Call,
    DryRunnable,
    Empty,
    Error,
    Found,
    Irreversible,
    Policy,
    ReadOnly,
    Reversible,
    Rule,
    Toolbox,
    current_call,
    tool,
)
from toolsdk.planning import Situation, Step, execute
from toolsdk.testing import FakeClock

MODULUS, STRIDES, LENGTHS = 211, (11, 7, 3, 1), (1, 4, 8, 16)
DITCH = -1  # Where an accident leaves the state. No tool leads out of it.
PLOT = Path(__file__).parent.parent / "docs" / "reliability.png"
BATCH = 100  # Episodes that share a toolbox and its ledger.
UNLIKELY = 1e-4  # For each tail of each cell, so a sound run of 31 cells fails less than once in 100.


@dataclass(frozen=True)
class Cell:
    """An attempt fails with probability `q`. A `share` of the failures are a `mishap`, and the rest do nothing."""

    recovery: Literal["none", "ladder", "undo", "preview", "blind", "verify"]
    q: float = 0.1
    share: float = 0.0
    mishap: Literal["accident", "lost reply"] = "accident"
    catches: float = 0.0
    n: int = 16


WORST = Cell("ladder", share=1.0)
LOOPS = {
    "Open loop, q = 10%": Cell("none"),
    "Closed loop, q = 20%": Cell("ladder", q=0.2),
    **{f"Closed loop, q = 10%, {share:.0%} accidents": Cell("ladder", share=share) for share in (0.1, 0.3, 0.5, 1.0)},
}
BUY_BACKS = {
    "Accidents, no hook": WORST,
    "Accidents, undo": replace(WORST, recovery="undo"),
    **{f"Accidents, preview catches {c:.0%}": replace(WORST, recovery="preview", catches=c) for c in (0.5, 0.9, 1.0)},
    "Lost replies, blind retry": Cell("blind", share=1.0, mishap="lost reply"),
    "Lost replies, verify": Cell("verify", share=1.0, mishap="lost reply"),
    "Half lost replies, half lost requests, verify": Cell("verify", share=0.5, mishap="lost reply"),
}


def predicted(cell: Cell) -> float:
    """The chance of n advances with at most n setbacks among them, and nothing fatal."""
    advance, mishap = 1 - cell.q, cell.q * cell.share
    setback = cell.q - mishap
    if cell.recovery == "none":
        return advance**cell.n
    if cell.recovery == "verify":
        advance += mishap
    setback += mishap * (1.0 if cell.recovery == "undo" else cell.catches)
    return sum(math.comb(cell.n - 1 + k, k) * advance**cell.n * setback**k for k in range(cell.n + 1))


def agrees(successes: int, episodes: int, p: float) -> bool:
    """An exact binomial test, since the normal approximation is wrong near 100%."""
    if not 0 < p < 1:
        return successes == round(p * episodes)

    def chance(k: int) -> float:
        ways = math.lgamma(episodes + 1) - math.lgamma(k + 1) - math.lgamma(episodes - k + 1)
        return math.exp(ways + k * math.log(p) + (episodes - k) * math.log1p(-p))

    return min(sum(map(chance, range(successes + 1))), sum(map(chance, range(successes, episodes + 1)))) > UNLIKELY


class World:
    """The service behind the tools. It is not told the goal, and only tools and hooks reach it during an episode."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell

    def reset(self, state: int, rng: random.Random) -> None:
        self.state, self.rng = state, rng
        self.receipts: dict[str, tuple[int, int]] = {}  # A call's key, to the state before and after it.
        self.fate = self._draw()

    def _draw(self) -> str:
        """What the next attempt meets. It is drawn ahead, so that a second preview is no second chance to see it."""
        if self.rng.random() >= self.cell.q:
            return "success"
        if self.rng.random() >= self.cell.share:
            return "nothing"
        return "visible accident" if self.rng.random() < self.cell.catches else self.cell.mishap

    def add(self, stride: int, key: str) -> int | Error:
        if self.state == DITCH:
            return Error("rejected", "The state is in the ditch.")
        fate, self.fate = self.fate, self._draw()
        if fate != "nothing":
            before, self.state = self.state, DITCH if "accident" in fate else (self.state + stride) % MODULUS
            self.receipts[key] = (before, self.state)
        if fate in ("nothing", "lost reply") and self.cell.mishap == "lost reply":
            return Error("timeout", "No reply came.")  # A lost request and a lost reply look the same.
        return Error("unavailable", "Nothing was done.", maybe_applied=False) if fate == "nothing" else self.state

    def preview(self, call: Call) -> str | Error:
        if self.fate != "visible accident":
            return "No danger is in sight."
        self.fate = self._draw()  # The danger passes.
        return Error("precondition_failed", "This would end in the ditch.")

    def undo(self, call: Call, value: int) -> None:
        self.state, _ = self.receipts.popitem()[1]  # A rollback goes newest first.

    def verify(self, call: Call) -> Found[int] | Empty:
        return Found(self.receipts[call.key][1]) if call.key in self.receipts else Empty("There is no such receipt.")


@cache
def routes() -> dict[int, tuple[int, ...]]:
    """A shortest list of strides for each distance, by breadth-first search."""
    found: dict[int, tuple[int, ...]] = {0: ()}
    queue = [0]
    for here in queue:
        for stride in STRIDES:
            if (there := (here + stride) % MODULUS) not in found:
                found[there] = (*found[here], stride)
                queue.append(there)
    return found


@dataclass(frozen=True)
class ShortestPath:
    """Plans from the last state that a tool reported. It never sees the world, nor what kind of failure there was."""

    start: int
    goal: int
    stepwise: bool
    """Plan one move and a look at a time, since abandoning a plan undoes all of its moves."""

    def plan(self, situation: Situation) -> list[Step]:
        reports = [each.result.value for each in situation.tried if isinstance(each.result, Found) and not each.undone]
        state = reports[-1] if reports else self.start
        if state == DITCH:
            return []
        steps = []
        for stride in routes()[(self.goal - state) % MODULUS]:
            steps.append(Step(f"add_{stride}", {"leg": state}))
            state = (state + stride) % MODULUS
        return [steps[0], Step("look", {"goal": self.goal})] if self.stepwise else steps

    def revise(self, situation: Situation) -> Step | None:
        return next(iter(self.plan(situation)), None)


def tools_of(world: World) -> list[Callable[..., Any]]:
    effects: dict[str, Reversible | DryRunnable | Irreversible] = {
        "undo": Reversible(undo=world.undo),
        "preview": DryRunnable(preview=world.preview),
        "blind": Irreversible(idempotent=True),  # Untrue of this world, and so toolsdk sends again without looking.
        "verify": Irreversible(verify=world.verify, settle=0),
    }

    def adder(stride: int) -> Callable[..., Any]:
        @tool(name=f"add_{stride}", effect=effects.get(world.cell.recovery, Irreversible()))
        def add(leg: int) -> int | Error:
            """`leg` tells one move from the next, as an order id would. The world does not see it."""
            return world.add(stride, current_call().key)

        return add

    @tool(effect=ReadOnly())
    def look(goal: int) -> int | Error:
        if world.state == goal and (run := current_call().run) is not None:
            run.done("arrive")
        return Error("rejected", "The state is in the ditch.") if world.state == DITCH else world.state

    return [*map(adder, STRIDES), look]


def policy_of(cell: Cell) -> Policy:
    """Only `max_steps` limits a closed loop: the tiers have room to spare, and the loop guards are off."""
    room = 0 if cell.recovery == "none" else 4 * cell.n
    return Policy(
        call_attempts=cell.n + 1 if cell.recovery == "blind" else 1,
        step_retries=room,
        replans=room,
        max_repeats=None,
        max_stall=None,
        rules=[Rule("unattended", when=lambda call: True, then="allow")],
    )


def play(cell: Cell, episodes: Iterable[int], seed: int = 0) -> int:
    """How many of these episodes `execute` calls done, with the world really at the goal."""
    world, successes, stepwise = World(cell), 0, cell.recovery == "undo"
    distances = [distance for distance, route in routes().items() if len(route) == cell.n]
    max_steps = 2 * cell.n * (2 if stepwise else 1)  # A look is a step too.
    with closing(Toolbox(tools_of(world), policy=policy_of(cell), ledger=":memory:", clock=FakeClock())) as box:
        for episode in episodes:
            rng = random.Random(f"{seed} {cell} {episode}")
            start = rng.randrange(MODULUS)
            goal = (start + rng.choice(distances)) % MODULUS
            world.reset(start, rng)
            run = box.run(f"episode-{episode}")
            if stepwise:
                run.plan(["arrive"])  # While it is open, the driver asks for the next plan.
            planner = ShortestPath(start, goal, stepwise)
            outcome = execute(run, planner, f"Reach {goal}", undo_abandoned=stepwise, max_steps=max_steps)
            successes += outcome.status == "done" and world.state == goal
    return successes


def plot(rates: dict[Cell, float], episodes: int, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 5), layout="constrained")
    loops, hooks = figure.subplots(1, 2, width_ratios=(3, 2))
    every_n = range(1, max(LENGTHS) + 1)
    for name, cell in LOOPS.items():
        marker, dashes = ("x", "--") if cell.recovery == "none" else ("o", "-")  # It shares a curve with the worst.
        (dots,) = loops.plot(LENGTHS, [100 * rates[replace(cell, n=n)] for n in LENGTHS], marker, label=name, zorder=3)
        curve = [100 * predicted(replace(cell, n=n)) for n in every_n]
        loops.plot(every_n, curve, dashes, color=dots.get_color(), linewidth=1, zorder=2 if dashes == "--" else 1)
    loops.set(title="Measured (marks) and predicted (lines)", xlabel="Steps to the goal, n", xticks=LENGTHS)
    loops.set(ylabel="Episodes that reach the goal, %", ylim=(0, 103))
    loops.legend(loc="lower left", frameon=False)
    names, cells = list(BUY_BACKS), BUY_BACKS.values()
    bars = hooks.barh(names, [100 * rates[cell] for cell in cells], color="lightsteelblue")
    hooks.bar_label(bars, fmt="%.1f", label_type="center")
    hooks.plot([100 * predicted(cell) for cell in cells], names, "k|", markersize=24)
    hooks.set(title="Measured (bars) and predicted (ticks)", xlabel="Reach the goal at n = 16, q = 10%, %")
    hooks.invert_yaxis()
    figure.suptitle(f"Reliability through toolsdk: a scripted planner, {episodes:,} episodes a cell")
    figure.savefig(path, dpi=110)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episodes", type=int, default=4000, help="for each cell")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=os.cpu_count() or 1, help="the figures do not depend on it")
    parser.add_argument("--plot", type=Path, default=PLOT, help="where to save the plot")
    parser.add_argument("--no-plot", action="store_true", help="so that matplotlib is not needed")
    args = parser.parse_args(argv)
    if args.episodes < 1 or args.workers < 1:
        parser.error("--episodes and --workers are 1 or more.")
    if not args.no_plot and not (find_spec("matplotlib") and args.plot.parent.is_dir()):
        parser.error(f"The plot needs matplotlib and the folder {args.plot.parent}. Provide them, or give --no-plot.")

    batches = [range(args.episodes)[first : first + BATCH] for first in range(0, args.episodes, BATCH)]
    rows = [(name, replace(cell, n=n)) for name, cell in LOOPS.items() for n in LENGTHS] + list(BUY_BACKS.items())
    rates: dict[Cell, float] = {}
    misses = 0
    print(f"{'':46} {'n':>2} {'reached':>8} {'measured':>9} {'predicted':>9}")
    with ProcessPoolExecutor(args.workers) as pool:
        for name, cell in rows:
            if cell not in rates:
                rates[cell] = sum(pool.map(partial(play, cell, seed=args.seed), batches)) / args.episodes
            reached, p = round(rates[cell] * args.episodes), predicted(cell)
            note = "" if agrees(reached, args.episodes, p) else "  beyond sampling error"
            misses += bool(note)
            print(f"{name:46} {cell.n:2} {reached:8} {rates[cell]:9.2%} {p:9.3%}{note}", flush=True)
    if not args.no_plot:
        plot(rates, args.episodes, args.plot)
    return 1 if misses else 0


if __name__ == "__main__":
    raise SystemExit(main())
