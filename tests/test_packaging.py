"""The README's first program runs from an installed copy, outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.test_docs import ROOT, blocks

UV = [sys.executable, "-m", "uv", "--quiet"]


def run(*command, cwd):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("toolsdk", "adapters"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


def as_wheel(source, folder):
    run(*UV, "build", "--out-dir", folder, cwd=source)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"toolsdk/py.typed", "toolsdk_adapters/py.typed"} <= set(archive.namelist())
    return wheel


def as_git_url(source, folder):
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Copy", cwd=source)
    return f"git+{source.as_uri()}"


def check_the_pages(python, folder):
    """The export needs its templates and no extra. The inbox names the extra that it needs."""
    run(python, "-c", "from toolsdk import Toolbox; Toolbox([]).run('page').progress()", cwd=folder)
    run(python, "-m", "toolsdk", "trace", "page", "--html", "page.html", cwd=folder)
    assert "the user spoke" in (folder / "page.html").read_text()
    refused = subprocess.run([python, "-m", "toolsdk", "serve"], cwd=folder, capture_output=True, text=True)
    assert refused.returncode == 1 and "toolsdk[web]" in refused.stderr


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_the_first_program_of_the_readme_runs_once_installed(package, source, tmp_path):
    python = tmp_path / "env/bin/python"
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", python, package(source, tmp_path), cwd=tmp_path)
    readme = ROOT / "README.md"
    program = "\n".join(blocks(readme, "python"))
    assert run(python, "-c", program, cwd=tmp_path) == blocks(readme, "output")[0]
    assert "inbox" in run(tmp_path / "env/bin/toolsdk", "--help", cwd=tmp_path)
    check_the_pages(python, tmp_path)
    assert str(tmp_path) in run(python, "-c", "from toolsdk_adapters import httpx; print(httpx.__file__)", cwd=tmp_path)


def test_the_inbox_runs_from_a_wheel_with_only_its_extra(source, tmp_path):
    python = tmp_path / "env/bin/python"
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    wheel = as_wheel(source, tmp_path)
    run(*UV, "pip", "install", "--python", python, f"{wheel}[web]", cwd=tmp_path)
    code = """
import asyncio, httpx, toolsdk, toolsdk_adapters.web, toolsdk_adapters._web.local
inbox = toolsdk_adapters.web.app(toolsdk.Toolbox([], ledger=":memory:"), user=lambda request: "manager")
print(asyncio.run(httpx.AsyncClient(transport=httpx.ASGITransport(inbox)).get("http://inbox/")).text)
"""
    assert "Nothing is waiting" in run(python, "-c", code, cwd=tmp_path)
