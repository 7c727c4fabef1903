"""What waits for a person, and their answers."""

import pytest

from tests.support.till import LOST, ORDER, Till, both_ways, events, only, outcome
from toolsdk import DryRunnable, Irreversible, Reversible, UsageError, tool

ANSWERS = {
    "approve": ("approval", {}),
    "deny": ("approval", {"reason": "too dear"}),
    "resolve": ("outcome", {"happened": True}),
    "answer": ("question", {"text": "Tomorrow."}),
}


@pytest.fixture
def box(make_box):
    """A toolbox with one item of each kind, each from a run of that name."""
    box = make_box(Till().tool(), Till(LOST).tool(Reversible, options={"name": "hold"}))
    box.run("approval").call("pay", ORDER)
    box.run("outcome").call("hold", ORDER)
    box.run("question").ask("Which day?")
    return box


def item_of(box, kind):
    return only([item for item in box.inbox.pending() if item.kind == kind])


@both_ways
@pytest.mark.parametrize("verb", ANSWERS)
def test_the_first_answer_wins_and_needs_no_tools(box, make_box, way, verb):
    kind, details = ANSWERS[verb]
    inbox, item = way(make_box().inbox), item_of(box, kind)
    getattr(inbox, verb)(item.id, by="finance", **details)
    assert (item.run_id, len(inbox.pending()), inbox.get(item.id).by) == (kind, 2, "finance")
    assert events(box.run(kind), kind)[-1]["by"] == "finance"
    for later, (its_kind, details) in ANSWERS.items():
        with pytest.raises(UsageError, match="finance" if its_kind == kind else verb):
            getattr(inbox, later)(item.id, by="manager", **details)


@pytest.mark.parametrize(
    ("verb", "bad"),
    [
        ("approve", {"by": " "}),
        ("approve", {"by": None}),
        ("approve", {"id": "no-such-item"}),
        ("approve", {"id": "\0"}),
        ("approve", {"id": None}),
        ("deny", {"reason": 42}),
        ("resolve", {"happened": "no"}),
        ("resolve", {"happened": False, "value": 1}),
        ("answer", {"text": ""}),
    ],
)
def test_a_bad_answer_raises_and_changes_nothing(box, verb, bad):
    kind, details = ANSWERS[verb]
    with pytest.raises(UsageError):
        getattr(box.inbox, verb)(**{"id": item_of(box, kind).id, "by": "finance"} | details | bad)
    assert len(box.inbox.pending()) == 3


def test_items_are_listed_oldest_first(make_box, clock):
    box = make_box()
    for name in "cab":
        box.run(name).ask("Which day?")
        clock.advance(1)
    assert [item.run_id for item in box.inbox.pending()] == list("cab")


def test_the_inbox_is_no_tool(box):
    assert [schema["name"] for schema in box.schemas()] == ["pay", "hold"]
    assert outcome(box.run("approval").call("approve", {"id": item_of(box, "approval").id})) == "unknown_tool"


def test_secrets_are_masked_for_people_and_whole_for_the_body(make_box):
    @tool(effect=DryRunnable(preview=lambda call: {"sends": f"the key {call.args['api_key']}"}))
    def connect(url: str, api_key: str):
        raise RuntimeError(f"{api_key} was cut off" if url.count("hunter2") else "masked")

    box = make_box(connect)
    run = box.run("r")
    results = [run.call("connect", {"url": "https://u:hunter2@example.test", "api_key": "hunter3"})]
    shown = box.inbox.pending()
    box.inbox.approve(only(shown).id, by="manager")
    results += run.resume()
    assert "was cut off" in results[-1].message
    for text in (shown, box.inbox.pending(), run.remaining(), run.trace(), [each.render() for each in results]):
        assert "hunter" not in str(text)


def test_a_secret_in_a_preview_is_masked_in_a_dry_run(make_box):
    @tool(effect=DryRunnable(preview=lambda call: f"sends {call.args['api_key']}"))
    def connect(api_key: str): ...

    assert "hunter3" not in make_box(connect).run("r", dry_run=True).call("connect", {"api_key": "hunter3"}).render()


def test_an_approver_sees_all_of_a_long_or_odd_argument(make_box):
    @tool(effect=Irreversible())
    def send(text: str): ...

    box, text = make_box(send), "x" * 40_000 + "\0\x1b[2J the end"
    box.run("r").call("send", {"text": text})
    assert only(box.inbox.pending()).args == {"text": text}


def test_an_approver_sees_a_command_that_mentions_a_secret(make_box):
    @tool(effect=Irreversible())
    def shell(command: str): ...

    box = make_box(shell)
    box.run("r").call("shell", {"command": "echo 'token=' ; drop-everything"})
    assert "drop-everything" in only(box.inbox.pending()).args["command"]


@pytest.mark.parametrize("look", ["pending", "get", "approve", "remaining", "call"])
def test_a_request_lapses_after_a_week_however_it_is_met(make_box, clock, look):
    box = make_box(Till().tool())
    run = box.run("r")
    item_id = run.call("pay", ORDER).recovery.inbox_id
    clock.advance(7 * 86_400 - 1)
    assert only(box.inbox.pending()).id == item_id
    clock.advance(1)
    if look == "approve":
        with pytest.raises(UsageError, match="lapsed"):
            box.inbox.approve(item_id, by="finance")
    elif look == "call":
        assert run.call("pay", ORDER).recovery.inbox_id != item_id
    elif look != "get":
        assert (box.inbox.pending() if look == "pending" else run.remaining()) == []
    assert box.inbox.get(item_id).status == "lapsed"


def test_a_yes_on_the_last_day_lasts_and_an_unknown_outcome_never_lapses(make_box, clock):
    box = make_box(Till(LOST).tool(), request_ttl=100)
    item_id = box.run("r").call("pay", ORDER).recovery.inbox_id
    clock.advance(99)
    box.inbox.approve(item_id, by="finance")
    clock.advance(3600)
    assert box.inbox.pending() == [] and outcome(only(box.run("r").resume())) == "outcome_unknown"
    clock.advance(10**9)
    assert only(box.inbox.pending()).kind == "outcome"


def test_an_approval_that_nobody_used_for_weeks_is_asked_for_again(make_box, clock):
    box = make_box(Till().tool())
    box.inbox.approve(box.run("r").call("pay", ORDER).recovery.inbox_id, by="finance")
    clock.advance(30 * 86_400)
    assert (box.inbox.pending(), len(box.run("r").remaining())) == ([], 1)
    assert outcome(only(box.run("r").resume())) == "approval_required"
