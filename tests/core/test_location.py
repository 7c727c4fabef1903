"""The default ledger belongs to the project."""

import os
import subprocess
import sys
import textwrap

import pytest

from toolsdk import Toolbox

APP = """
from toolsdk import Irreversible, Policy, Toolbox, tool
pay = tool(lambda order: print("charged"), name="pay", effect=Irreversible(key="order"))
Toolbox([pay], policy=Policy(approve=lambda item: True), ledger=LEDGER).run("r").call("pay", {"order": "A"})
"""


@pytest.fixture
def project(tmp_path):
    for folder in ("shop/jobs", "shop/src/app", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    for name, text in {"__init__": "", "main": APP.replace("LEDGER", "None")}.items():
        (tmp_path / f"shop/src/app/{name}.py").write_text(text)
    (tmp_path / "shop/pyproject.toml").touch()
    return tmp_path / "shop"


def python(folder, *words, path=""):
    environment = os.environ | {"PYTHONPATH": f"{path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"}
    return subprocess.run([sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True)


def leave_ledger_in(folder):
    assert python(folder, "-c", APP.replace("LEDGER", "'.toolsdk/ledger.db'")).stdout == "charged\n"


def ledgers(project):
    return sorted(str(path.parents[1].relative_to(project.parent)) for path in project.parent.rglob("ledger.db"))


@pytest.mark.parametrize("marked", [True, False], ids=["with pyproject.toml", "with none"])
def test_a_key_holds_from_any_folder_and_by_any_way_of_starting(project, marked):
    if not marked:
        (project / "pyproject.toml").unlink()
    ways = [[project / "src/app/main.py"], ["-m", "app.main"], ["-c", "import app.main"]]
    folders = [project / "jobs", project, project.parent / "elsewhere"]
    done = [python(folder, *way, path=project / "src") for folder, way in zip(folders, ways, strict=True)]
    assert [(each.returncode, each.stdout) for each in done] == [(0, "charged\n"), (0, ""), (0, "")]
    assert ledgers(project) == ["shop" if marked else "shop/src"]


def test_the_command_finds_it_from_a_folder_inside_and_git_does_not(project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    python(project, "src/app/main.py")
    assert python(project / "jobs", "-m", "toolsdk", "runs").stdout.splitlines()[1].startswith("r ")
    status = subprocess.run(["git", "status", "--porcelain"], cwd=project, capture_output=True, text=True)
    assert ".toolsdk" not in status.stdout and "src/" in status.stdout


@pytest.mark.parametrize(("old", "start"), [("jobs", "jobs"), ("jobs", "."), ("../elsewhere", "../elsewhere")])
def test_no_empty_ledger_is_started_beside_one_that_exists(project, old, start):
    leave_ledger_in(project / old)
    done = python(project / start, project / "src/app/main.py")
    assert (done.returncode, done.stdout, len(ledgers(project))) == (0, "", 1)


def test_a_choice_between_two_ledgers_is_left_to_the_user(project):
    for folder in (project, project.parent / "elsewhere"):
        leave_ledger_in(folder)
    done = python(project.parent / "elsewhere", project / "src/app/main.py")
    assert done.stdout == "" and "TOOLSDK_LEDGER" in done.stderr


def test_a_ledger_above_the_project_is_anothers(project):
    leave_ledger_in(project.parent)
    assert python(project, "src/app/main.py").stdout == "charged\n"
    assert ledgers(project) == [".", "shop"]


def test_a_toolbox_that_a_server_has_built_on_first_use_finds_the_projects_ledger(project):
    body = textwrap.indent(APP.replace("LEDGER", "None"), "    ")
    (project / "src/app/lazy.py").write_text(f"def handle():{body}")
    serve = "import threading, app.lazy; (worker := threading.Thread(target=app.lazy.handle)).start(); worker.join()"
    done = [python(folder, "-c", serve, path=project / "src") for folder in (project, project.parent / "elsewhere")]
    assert ([each.stdout for each in done], ledgers(project)) == (["charged\n", ""], ["shop"])


def test_a_test_that_changes_its_folder_gets_a_ledger_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Toolbox([]).close()
    assert (tmp_path / ".toolsdk/ledger.db").exists()
