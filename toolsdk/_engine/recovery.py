"""Count a finished call in its run, and move its failure up the tiers: retry the step, re-plan, ask a person."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from toolsdk._call.endings import Ending, Refused, Replayed, Sent
from toolsdk._call.run_calls import RunCall
from toolsdk._data.cuts import both_ends
from toolsdk._data.digest import hashed
from toolsdk._data.plain import brief, compact, plain
from toolsdk._declare.policy import Policy
from toolsdk._engine import loops, questions
from toolsdk._engine.advice import ASKED, is_waiting, uncounted_recovery
from toolsdk._engine.noise import Digests
from toolsdk._engine.window import Loop
from toolsdk._ledger import answers, items, memos, news
from toolsdk._ledger.records import ItemRecord, RunRecord
from toolsdk._ledger.states import STANDING
from toolsdk._ledger.transaction import Tx
from toolsdk._results.codes import Tier
from toolsdk._results.variants import AnyResult, Empty, Error, Found, LowConfidence, Recovery, data_of, marks, words_of

_SHOWN = 5
_UNKNOWN = "an unknown tool"
_IS_DONE = "Go on to the next step, or tell the user that it is done."  # A new plan might do it a second time.
_KEEPS_FAILING = "This keeps failing. Make a new plan, or tell the user."


class Counted(NamedTuple):
    recovery: Recovery | None
    question: ItemRecord | None = None
    """An item that `Policy.ask` has not been shown yet."""


def count(tx: Tx, call: RunCall, ending: Ending, digests: Digests | None) -> Counted:
    run, result, counts = tx.run(call.session.id), ending.result, _counts(call, ending)
    if call.is_part_of_a_tool or is_waiting(call, result) or not (counts or run.stopped):
        if isinstance(ending, Sent) and ending.under.claim.is_resend and not call.is_part_of_a_tool:
            loops.observe(tx, call, result, digests)  # It waits for a person, but it did send something.
        else:
            run.calls -= call.progress.used_a_call
        return Counted(uncounted_recovery(call, result), _unasked_outcome(tx, call, result))
    loop = loops.observe(tx, call, result, digests) if counts else None
    call.progress.loop = loop.kind if loop else None
    # A limit gives its own advice, and does not climb: it passes with time, and no answer would lift it.
    is_limited = isinstance(ending, Refused) and ending.guard == "limit"
    first = result.recovery if is_limited else uncounted_recovery(call, result)
    tier = _count_failures(tx, call, result, first, counts and not is_limited)
    return Counted(*_recover(tx, call, result, first, tier, loop))


def climb(start: Tier, steps: int, replans: int, policy: Policy) -> Tier:
    """The tier for a failure that starts at `start`, after so many step retries and replans of its tool."""
    if start == "retry_step" and steps < policy.step_retries and not replans:
        return "retry_step"
    return "replan" if start != "ask_human" and replans < policy.replans else "ask_human"


def _counts(call: RunCall, ending: Ending) -> bool:
    if call.session.dry_run and not call.spec.reads:  # The real run shares these counters.
        return False
    if call.caller.kind == "resume" and isinstance(ending, Refused):  # A worker tries again, which is no model's loop.
        return False
    return ending.counts if isinstance(ending, Refused | Replayed) else True


def _unasked_outcome(tx: Tx, call: RunCall, result: AnyResult) -> ItemRecord | None:
    """The item of an unknown outcome, the first time that a call meets it. After a crash, that is a later call."""
    is_unknown = isinstance(result, Error) and result.code == "outcome_unknown"
    item_id = result.recovery.inbox_id if is_unknown and result.recovery and call.policy.ask else None
    return tx.item(item_id) if item_id and tx.is_first_time(call.session.id, memos.put_to_hook(item_id)) else None


def _recover(
    tx: Tx, call: RunCall, result: AnyResult, first: Recovery | None, tier: Tier | None, loop: Loop | None
) -> tuple[Recovery | None, ItemRecord | None]:
    """`first` is what the result would be told if it were the first of its kind, and `tier` what it has climbed to."""
    advice = _advice(result, first, tier, loop)
    must_replan = tier == "replan" or (loop is not None and loop.kind != "doubt")
    if loop is not None:
        tier = "ask_human" if tier == "ask_human" or loop.kind == "stop" else "replan"
    if tier == "ask_human":
        return _ask_person(tx, call, result, _cause(tx.run(call.session.id), result, first, loop), advice)
    if must_replan:
        run = tx.run(call.session.id)
        advice += [*_what_failed(run, _counted_as(call)), *_what_stands(tx, run)]
        advice += [f"{', '.join(run.undeclared)} ran, and may have changed things."] if run.undeclared else []
    return tier and Recovery(tier=tier, advice=" ".join(advice)), None


def _advice(result: AnyResult, first: Recovery | None, tier: Tier | None, loop: Loop | None) -> list[str]:
    """Advice to try again would contradict advice to change the plan, so it gives way. Advice not to try stays."""
    if loop is not None and loop.kind != "stop" and isinstance(result, Found) and result.replayed:
        return [_IS_DONE]
    if loop is not None:
        stays = [first.advice] if first and first.tier != "retry_step" and loop.kind != "stop" else []
        return [*stays, loops.ADVICE[loop.kind].format(loop.tries)]
    if first is None:
        return []
    return [_KEEPS_FAILING if tier == "replan" and first.tier == "retry_step" else first.advice]


def _count_failures(tx: Tx, call: RunCall, result: AnyResult, first: Recovery | None, counts: bool) -> Tier | None:
    """An answer clears its tool's failures. A failure adds to them, and gives the tier that they have reached."""
    run, tool, reply = tx.run(call.session.id), _counted_as(call), call.caller.reply
    if first is None:
        run.failures.pop(tool, None)
        run.failures.pop(_UNKNOWN, None)
        items.close_questions(tx, run, lambda question: question["tool"] == tool and _is_answered(question, result))
        return None
    # To find nothing in many places, or many tests that fail, is work. If it goes round, that is a loop.
    if not counts or isinstance(result, Empty) or marks(result).dead_end:
        return first.tier
    failures = run.failures.setdefault(tool, {"retry_step": 0, "replan": 0, "ask_human": 0, "tried": []})
    if reply is not None and reply == failures.get("reply"):
        failures[failures["tier"]] -= 1  # This failure takes the place of the one before it in the same reply.
    tier = climb(first.tier, failures["retry_step"], failures["replan"], call.policy)
    failures[tier] += 1
    args = call.shown.data  # Arguments that were refused may be anything.
    args = call.spec.parameters.without_injected(args) if isinstance(args, dict) else args
    tried = brief(args) if call.is_known else call.spec.name
    failures |= {"reply": reply, "tier": tier, "tried": [*failures["tried"], tried][-3:]}
    return tier


def _cause(run: RunRecord, result: AnyResult, first: Recovery | None, loop: Loop | None) -> str:
    """What a person is asked about: a stop, a tie, an error that only a person can mend, or many failures."""
    code = result.code if isinstance(result, Error) and first is not None and first.tier == "ask_human" else None
    if run.stopped and (loop is not None or code == "stopped"):
        return "stopped"
    if marks(result).tie:
        return "tie"
    return "failures" if code in (None, "stopped") else str(code)


def _ask_person(
    tx: Tx, call: RunCall, result: AnyResult, about: str, advice: list[str]
) -> tuple[Recovery, ItemRecord | None]:
    run, tool = tx.run(call.session.id), _counted_as(call)
    details: dict[str, Any] = {}
    offer: answers.Offer | None = answers.GO_ON
    if about == "stopped":
        question, advice = f"The run is stopped. {run.stopped}", [*advice, *_what_stands(tx, run)]
        if run.stopped == items.STOPPED_BY_A_PERSON:
            return Recovery(tier="ask_human", advice=" ".join(advice)), None
    elif (cost := call.progress.unaffordable) is not None:
        question = f"How should the run go on? {tool} is over the budget. {words_of(result)}"
        offer, details = answers.BUDGET, {"budget": str(call.policy.budget), "cost": str(cost)}
    elif about == "tie" and isinstance(result, LowConfidence):
        view = marks(result).view
        question = f"Which one is meant? {tool} found: {brief(view[0] if view else result.guess, 1000)}"
        offer, details = None, {"which": call.question_digest, "candidates": _texts(result.guess)}
    else:
        said = f"{result.code}: {result.message}" if isinstance(result, Error) else words_of(result)
        what = "keeps failing" if about == "failures" else "failed"
        question = f"How should the run go on? {tool} {what}. {both_ends(said, limit=1000)}"
    if about == "failures" and getattr(result, "code", None) != "rate_limited":  # That one passes by itself.
        advice = ["Stop trying this, and tell the user."]
    item_id, opened = questions.open_once(tx, run, tool, about, question, call.shown.data, offer, **details)
    return Recovery(tier="ask_human", advice=" ".join([*advice, ASKED]), inbox_id=item_id), opened


def _is_answered(question: dict[str, Any], result: AnyResult) -> bool:
    """Whether an answer from its tool removes a question's cause. For a tie it must be one of the candidates."""
    if question["about"] != "tie":
        return bool(question["about"] != "stopped")
    return isinstance(result, Found) and not set(question["candidates"]).isdisjoint(_texts(data_of(result)))


def _texts(value: Any) -> list[str]:
    strings = re.findall(r'"((?:[^"\\]|\\.)*)"(:?)', compact(plain(value)))
    return [hashed(text)[:8] for text, is_key in strings[:200] if not is_key]


def _counted_as(call: RunCall) -> str:
    """Names that a model makes up share one count, or each new one would start afresh."""
    return call.spec.name if call.is_known else _UNKNOWN


def _what_failed(run: RunRecord, tool: str) -> list[str]:
    """A single try is the call that the model has just made, so it needs no reminder of that."""
    tried = dict.fromkeys(run.failures.get(tool, {}).get("tried", ()))
    return [f"These failed: {'; '.join(tried)}."] if len(tried) > 1 else []


def _what_stands(tx: Tx, run: RunRecord) -> list[str]:
    standing = [
        news.as_the_model_made_it(tx, effect) + (" is done" if effect.state == "done" else " may be done")
        for effect in tx.latest_effects(STANDING, run.id, _SHOWN + 1)
    ]
    more = "; and there are earlier actions" if len(standing) > _SHOWN else ""
    return [f"So far, {'; '.join(standing[:_SHOWN])}{more}."] if standing else []
