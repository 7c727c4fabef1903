"""The limits that keep the source readable. import-linter checks the direction of imports."""

import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from radon.complexity import cc_visit
from radon.visitors import Function

ROOT = Path(__file__).parents[1]
CORE = sorted(ROOT.glob("toolsdk/**/*.py"))


def functions(blocks):
    for block in blocks:
        if isinstance(block, Function):
            yield block
            yield from functions(block.closures)


def test_no_two_files_share_a_name():
    names = Counter(path.name for path in CORE if path.name != "__init__.py")
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []


def test_few_functions_have_many_branches_and_none_has_over_twenty():
    files = [*CORE, *ROOT.glob("adapters/**/*.py")]
    found = [(path, each) for path in files for each in functions(cc_visit(path.read_text()))]
    large = {f"{path.name} {each.name}": each.complexity for path, each in found if each.complexity >= 15}
    assert len(found) > 1000 and len(large) <= 25 and max(large.values(), default=0) <= 20, large


def test_no_assert_stands_in_for_a_type():
    trees = {path.name: ast.walk(ast.parse(path.read_text())) for path in CORE}
    assert [name for name, nodes in trees.items() if any(isinstance(node, ast.Assert) for node in nodes)] == []


def test_only_the_function_that_masks_writes_to_the_log():
    assert [path.name for path in CORE if re.search(r"(import|from) logging", path.read_text())] == ["log.py"]


def test_the_stages_and_the_ledger_are_loaded_only_for_a_run():
    code = """
import sys, toolsdk
late = {"toolsdk._engine.entries", "toolsdk._ledger.transaction"}
toolsdk.tool(lambda: 1, name="one", effect=toolsdk.ReadOnly())()
print(len(late & set(sys.modules)))
toolsdk.Toolbox
print(len(late & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["0", "2"]
