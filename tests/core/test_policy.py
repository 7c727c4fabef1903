"""Policy as a value, rules, overrides and observers."""

from itertools import permutations

import numpy
import pytest
from pydantic import ValidationError

from tests.support.till import ORDER, Till, both_ways, events, only, outcome, reader, tier, yes
from toolsdk import Error, Irreversible, Policy, Reversible, Rule, UsageError, tool
from toolsdk.guards import Gate


def always(then):
    return Rule(f"{then} all", lambda call: True, then)


def test_the_defaults():
    expected = {"call_attempts": 3, "max_wait": 30, "step_retries": 2, "replans": 1, "approval_ttl": 86_400}
    expected |= {"lease": 30, "budget": None, "max_calls": None, "max_repeats": 3, "max_stall": 5, "max_chars": 16_000}
    assert {name: getattr(Policy(), name) for name in expected} == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"aprove": yes},
        {"approve": True},
        {"approve": lambda: True},
        {"call_attempts": 0},
        {"budget": -1},
        {"budget": float("nan")},
        {"lease": 0},
        {"tiers": {"timeot": "replan"}},
        {"tiers": {"timeout": "give_up"}},
        {"rules": [yes]},
        {"passthrough": [KeyError()]},
        {"wait": 3},
    ],
)
def test_a_wrong_field_raises(fields):
    with pytest.raises((ValidationError, UsageError), match=only(list(fields))):
        Policy(**fields)


def test_a_policy_is_frozen():
    rules = [always("deny")]
    policy = Policy(rules=rules)
    rules.clear()
    with pytest.raises(ValidationError):
        policy.budget = 1
    assert len(policy.rules) == 1


@pytest.mark.parametrize("rule", [("", yes, "deny"), ("r", True, "deny"), ("r", yes, "block")])
def test_a_wrong_rule_raises(rule):
    with pytest.raises(UsageError):
        Rule(*rule)


@pytest.mark.parametrize(
    ("rulings", "expected"),
    [(["allow"], "found"), (["allow", "ask"], "approval_required"), (["allow", "ask", "deny"], "denied")],
)
def test_the_strictest_rule_wins_in_any_order(make_box, rulings, expected):
    for n, order in enumerate(permutations(rulings)):
        run = make_box(Till().tool(), rules=[always(then) for then in order]).run(str(n))
        assert outcome(run.call("pay", ORDER)) == expected


@pytest.mark.parametrize(("kind", "expected"), [(Reversible, "found"), (Irreversible, "approval_required")])
def test_with_no_match_the_effects_default_holds(make_box, kind, expected):
    rules = [Rule(then, lambda call: False, then) for then in ("allow", "deny")]
    assert outcome(make_box(Till().tool(kind), rules=rules).run("r").call("pay", ORDER)) == expected


@both_ways
def test_a_rule_sees_validated_arguments_and_is_traced(make_box, way):
    async def is_large(call):
        return call.args["amount"] > 500

    run = way(make_box(Till().tool(), rules=[Rule("over 500", is_large, "deny")], approve=yes).run("r"))
    denial = run.call("pay", ORDER | {"amount": "1e3"})
    assert (denial.code, tier(denial)) == ("denied", "replan") and "over 500" in denial.message
    assert outcome(run.call("pay", ORDER)) == "found"
    traced = [(each["rule"], each["args"]["order_id"], each["decision"]) for each in events(run, "rule")]
    assert traced[:2] == [("over 500", "o1", "deny"), ("over 500", "o1", None)]


@pytest.mark.parametrize("when", [lambda call: call.args["no such"], lambda call: Error("internal", "no truth value")])
def test_a_rule_that_raises_denies(make_box, when):
    run = make_box(Till().tool(Reversible), rules=[Rule("broken", when, "allow"), always("allow")]).run("r")
    assert outcome(run.call("pay", ORDER)) == "denied"


@pytest.mark.parametrize("amount", [float("nan"), "NaN", "nan"])
@pytest.mark.parametrize("nested", [False, True])
def test_nan_does_not_slip_past_a_limit(make_box, amount, nested):
    @tool(effect=Reversible(lambda call, value: None))
    def pay(amount: float = 0, parts: tuple[float, ...] = ()): ...

    rule = Rule("limit", lambda call: call.args["amount"] + sum(call.args["parts"]) > 500, "deny")
    args = {"parts": [900, amount]} if nested else {"amount": amount}
    assert outcome(make_box(pay, rules=[rule]).run("r").call("pay", args)) in ("invalid_arguments", "denied")


def test_rules_govern_reads_too(make_box):
    search, queries = reader(str.upper)
    box = make_box(search, rules=[always("ask")])
    run = box.run("r")
    box.inbox.approve(run.call("search", {"query": "a"}).recovery.inbox_id, by="manager")
    assert [outcome(run.call("search", {"query": "a"})) for _ in range(2)] == ["found", "approval_required"]
    assert queries == ["a"]


def test_an_override_changes_only_the_fields_that_it_sets(make_box):
    (search, tries), (look, other_tries) = (
        reader(lambda q: Error("timeout", "slow"), name) for name in ("search", "look")
    )
    box = make_box(search, look, call_attempts=5, step_retries=0, overrides={"search": Policy(call_attempts=3)})
    assert [tier(box.run("r").call(name)) for name in ("search", "look")] == ["replan"] * 2
    assert (len(tries), len(other_tries)) == (3, 5)


def test_an_override_names_a_tool_that_exists(make_box):
    with pytest.raises(UsageError, match="'pay'"):
        make_box(Till().tool(), overrides={"pya": Policy()})


@pytest.mark.parametrize("place", ["approve", "ask", "rule", "predicate", "cost", "auditor"])
def test_a_signal_passes_through_every_hook(make_box, place):
    def signal(*_):
        raise LookupError

    till = Till()
    options = {"predicate": {"requires": [signal]}, "cost": {"cost": signal}}.get(place)
    policy = {"approve": {"approve": signal}, "ask": {"ask": signal}, "rule": {"rules": [Rule("r", signal, "ask")]}}
    run = make_box(till.tool(options=options), passthrough=[LookupError], **policy.get(place, {})).run("r")
    with pytest.raises(LookupError):
        run.call("pay", ORDER)
        run.ask("Which day?")
        run.review(Gate("g", criteria="", auditor=signal), "work")
    assert till.requests == []


@both_ways
def test_observers_get_every_event_and_cannot_break_a_call(make_box, way):
    seen = []
    run = make_box(Till().tool(), approve=yes, observers=[lambda event: 1 / 0, seen.append]).run("r", facts={"a": 1})
    assert outcome(way(run).call("pay", ORDER)) == "found"
    assert seen == run.trace()


def test_max_chars_cuts_what_the_model_reads_and_not_the_value(make_box):
    result = make_box(reader(lambda query: list(range(1000)))[0], max_chars=400).run("r").call("search")
    assert len(result.render()) <= 400 and len(result.value) == 1000


def test_an_override_adds_to_the_toolboxs_rules_and_observers(make_box):
    heard, till = [], Till()
    own = Policy(rules=[Rule("small", lambda call: True, "allow")], observers=[lambda event: heard.append("own")])
    freeze = Rule("freeze", lambda call: True, "deny")
    box = make_box(till.tool(), rules=[freeze], observers=[lambda event: heard.append("all")], overrides={"pay": own})
    assert outcome(box.run("r").call("pay", ORDER)) == "denied"
    assert heard[-2:] == ["all", "own"]


REASONS = ["over the limit", (False, "over the limit"), {"ok": False}, 1]


@pytest.mark.parametrize("answer", REASONS)
@pytest.mark.parametrize(("then", "expected"), [("allow", "approval_required"), ("deny", "denied")])
def test_only_true_allows_and_any_true_value_denies(make_box, caplog, answer, then, expected):
    run = make_box(Till().tool(), rules=[Rule("check", lambda call: answer, then)]).run("r")
    assert outcome(run.call("pay", ORDER)) == expected
    assert ("only True allows" in caplog.text) == (then == "allow")


@pytest.mark.parametrize("answer", REASONS)
def test_only_true_passes_a_requirement_and_its_reason_is_told(make_box, answer):
    result = make_box(Till().tool(Reversible, options={"requires": [lambda call: answer]})).run("r").call("pay", ORDER)
    assert outcome(result) == "precondition_failed" and "only True passes" in result.message


def test_numpys_true_is_true(make_box):
    check = lambda call: numpy.float64(1) < 2  # noqa: E731
    run = make_box(Till().tool(options={"requires": [check]}), rules=[Rule("small", check, "allow")]).run("r")
    assert outcome(run.call("pay", ORDER)) == "found"


def test_a_rule_that_raises_is_not_logged_as_the_tools_body(make_box, caplog):
    make_box(Till().tool(), rules=[Rule("typo", lambda call: call.args["amout"], "deny")]).run("r").call("pay", ORDER)
    assert "A rule, guard or hook of tool pay raised" in caplog.text
