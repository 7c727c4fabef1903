import json
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from examples.coding import models
from examples.coding.agent import play
from examples.coding.display import events
from examples.coding.project import BUGS, repository
from examples.coding.tools import wrapped
from toolsdk import Toolbox
from toolsdk.testing import FakeClock

ROOT = Path(__file__).parents[2]


@contextmanager
def new_job():
    # This clock stands still, so a slow machine's pauses do not count as waits.
    with repository() as workspace, closing(Toolbox(wrapped(workspace), ledger=":memory:", clock=FakeClock())) as box:
        yield SimpleNamespace(workspace=workspace, box=box, run=box.run("job"))


@pytest.fixture
def job():
    with new_job() as job:
        yield job


@pytest.fixture(scope="module")
def healthy():
    with new_job() as job:
        job.shown = play(models.healthy(), job.run)
        yield job


def test_300_healthy_calls_are_not_stopped(healthy):
    assert len(events(healthy.run, "call")) == len(healthy.shown) >= 300
    assert (healthy.run.stopped, events(healthy.run, "stopped"), healthy.box.inbox.pending()) == (False, [], [])


def test_healthy_work_never_troubles_a_person(healthy):
    # A question closes itself when its cause is gone, so an empty inbox at the end would prove nothing.
    assert [event.data for event in healthy.run.trace() if event.kind in ("question", "approval", "outcome")] == []


def test_the_healthy_agent_leaves_passing_tests_and_a_commit_for_each_fix(healthy):
    shell = healthy.workspace.shell
    tests = shell(models.UNITTEST)
    assert tests["exit_code"] == 0 and "Ran 268 tests" in tests["stderr"]
    log = shell("git log --reverse --format='%an: %s'")["stdout"].splitlines()
    assert log == ["example: Start textkit", *(f"example: Fix {name}" for name, *_ in BUGS)]
    assert shell("git status --short")["stdout"] == ""


def test_the_healthy_work_has_its_share_of_dead_ends(healthy):
    calls = zip(events(healthy.run, "call"), healthy.shown, strict=True)
    story = " ".join(f"{event.tool}:{result['kind']}" for event, result in calls)
    assert "read:error " * 4 in story
    assert "search:empty " * 6 in story
    assert "read:found edit:found shell:error " * 6 + "read:found edit:found shell:found" in story


def test_a_long_log_keeps_its_verdict_and_read_more_finds_what_was_cut(healthy):
    failing, passing = [result for result in healthy.shown if "cut" in result]
    assert "FAILED (failures=12)" in failing["message"]
    assert passing["value"]["stderr"].endswith("\nOK\n")
    found = healthy.shown[healthy.shown.index(failing) + 1]["value"]
    assert len(found) == len(BUGS)
    assert failing["message"].count("... FAIL") < len(BUGS)


def test_the_receipt_lists_every_edit(healthy):
    receipt = healthy.run.receipt()
    assert len(receipt.done) == sum(map(len, models.IDEAS.values())) + len(BUGS)
    assert [entry.args["path"] for entry in receipt.failed] == ["CHANGELOG.md"]
    assert not (receipt.unknown or receipt.waiting)


def test_the_twin_is_nudged_and_then_stopped_with_one_question(job):
    shown = play(models.looping(), job.run)
    advice = [result.get("advice", "") for result in shown]
    first_nudge = next(number for number, text in enumerate(advice, 1) if "change the plan" in text.lower())
    assert (first_nudge, len(shown), job.run.stopped) == (12, 20, True)
    [question] = job.box.inbox.pending()
    assert question.kind == "question" and advice[-1].endswith("A person has been asked.")
    assert job.run.call("create", {"path": "late.txt", "text": ""}).code == "stopped"
    assert not (job.workspace.root / "late.txt").exists()


def test_a_rollback_undoes_edits_and_new_files(job):
    job.run.call("create", {"path": "NOTES.md", "text": "Mend slug.\n"}).unwrap()
    play(models.looping(), job.run)
    assert job.workspace.shell("git status --short")["stdout"] == " M textkit/slug.py\n?? NOTES.md\n"
    job.run.rollback()
    assert job.workspace.shell("git status --short")["stdout"] == ""


def test_an_edit_of_missing_text_can_be_corrected_without_a_person(job):
    edit = {"path": "README.md", "old": "Tiny", "new": "Short"}
    result = json.loads(job.run.call("edit", edit).render())
    assert (result["code"], "maybe_applied" in result) == ("rejected", False)
    assert job.run.call("edit", edit | {"old": "Small"}).kind == "found"
    assert job.box.inbox.pending() == []


def test_the_file_tools_stay_inside_the_repository(job, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("old")
    for path in (str(outside), os.path.relpath(outside, job.workspace.root)):
        for tool, rest in (("read", {}), ("edit", {"old": "old", "new": "new"}), ("create", {"text": "new"})):
            assert "outside the repository" in job.run.call(tool, {"path": path, **rest}).message
    assert outside.read_text() == "old"


def test_the_demo_fits_a_screen_ignores_the_users_git_config_and_leaves_no_files(tmp_path):
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    home.mkdir()
    scratch.mkdir()
    (home / ".gitconfig").write_text("Git fails if it reads this.")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "80", "TMPDIR": str(scratch), "HOME": str(home)}
    done = subprocess.run(
        [sys.executable, "-m", "examples.coding"], cwd=scratch, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    introduction, healthy, twin = re.split("═+", " ".join(done.stdout.split()))
    assert "The model is scripted." in introduction
    assert "Stopped No." in healthy and "12 new commits. Ran 268 tests: OK" in healthy
    # When the twin is stopped depends on the real clock here, so the test above pins that.
    assert "Nudged At call" in twin and "0 new commits" in twin
    assert done.stdout.count("Receipt") == 2 and len(done.stdout.splitlines()) <= 50
    assert list(scratch.iterdir()) == []
