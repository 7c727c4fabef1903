"""Every Python block in the manual runs. The blocks of one page are one program, run in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from toolsdk._ledger.states import TRANSITIONS

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_code_on_a_page_runs_and_prints_what_the_page_says(page, tmp_path):
    (tmp_path / "page.py").write_text("\n\n".join(blocks(page, "python")))
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, done.stderr
    for promised in blocks(page, "output"):
        assert promised in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```$|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_the_state_table_is_the_one_that_the_ledger_uses():
    rows = re.findall(
        r"^\| ([a-z_]+) \| ([a-z_]+) \| ([a-z_]+) \|", (ROOT / "docs/guarantee.md").read_text(), re.MULTILINE
    )
    assert {(before, move): after for before, move, after in rows} == TRANSITIONS


def words(*pages):
    return sum(len(page.read_text().split()) for page in pages)


def test_the_manual_stays_short():
    assert words(ROOT / "README.md", ROOT / "docs/tutorial.md") < 2500
    assert words(ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/**/*.md")) < 24_000


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []
