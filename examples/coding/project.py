"""The repository to work on: a small text library, in which twelve functions fail their tests."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from examples.coding.tools import Workspace

# Each function's name, what it wrongly returns, an input, and the right output for that input.
BUGS = [
    ("count_lines", "text.count('\\n')", "one\ntwo", 2),
    ("count_words", "len(text.split(' '))", " one  two\tthree ", 3),
    ("extension", "text.split('.')[1]", "notes.tar.GZ", "gz"),
    ("first_line", "text.split('\\n')[0]", "\none\r\ntwo", "one"),
    ("initials", "text[0]", "portable  network graphics", "PNG"),
    ("is_blank", "text == ''", " \t", True),
    ("is_palindrome", "text == text[::-1]", "Never odd or even", True),
    ("sentence", "text.title()", " the URL is wrong", "The URL is wrong"),
    ("slug", "text", " Fish & Chips, to_go! ", "fish-chips-to-go"),
    ("snake_case", "text.lower()", "ReadMoreText", "read_more_text"),
    ("squeeze", "text.replace('  ', ' ')", " a   b\tc", "a b c"),
    ("unquote", "text.strip('*')", "'''a'''", "''a''"),
]

MODULE = """\
import re


def {name}(text):
    return {body}
"""

TEST = """\
import unittest

from textkit.{name} import {name}


class Test(unittest.TestCase):
{methods}"""

METHOD = """\
    def test_{label}(self):
        self.assertEqual({name}({given!r}), {expected!r})
"""


def files() -> Iterator[tuple[str, str]]:
    yield "README.md", "# textkit\n\nSmall functions on text, one to a module.\n"
    yield "CONTRIBUTING.md", "Run `python -m unittest`. Make one commit for each fix, with a line in CHANGELOG.md.\n"
    yield "textkit/__init__.py", ""
    yield "tests/__init__.py", ""
    for name, body, given, expected in BUGS:
        method = METHOD.format(label=name, name=name, given=given, expected=expected)
        yield f"textkit/{name}.py", MODULE.format(name=name, body=body)
        yield f"tests/test_{name}.py", TEST.format(name=name, methods=method)
    # Two functions work. Their many tests make the log too long to show whole, and bury failures in its middle.
    codes = [(chr(n), f"{n:02x}") for n in range(128)]
    for name, body, cases in [
        ("from_hex", "bytes.fromhex(text).decode()", [(digits, letter) for letter, digits in codes]),
        ("to_hex", "text.encode().hex()", codes),
    ]:
        methods = [
            METHOD.format(label=f"code_point_{n}", name=name, given=given, expected=expected)
            for n, (given, expected) in enumerate(cases)
        ]
        yield f"textkit/{name}.py", MODULE.format(name=name, body=body)
        yield f"tests/test_{name}.py", TEST.format(name=name, methods="\n".join(methods))


@contextmanager
def repository() -> Iterator[Workspace]:
    """The project with its first commit, in a folder that is removed afterwards."""
    with TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        for path, text in files():
            workspace.create(path, text)
        done = workspace.shell(
            "git init && git config user.name example && git config user.email example@example.invalid"
            " && git config maintenance.auto false"  # Its background process would race the folder's removal.
            " && git add . && git commit -m 'Start textkit'"
        )
        if done["exit_code"]:
            raise SystemExit(f"This example needs git on the PATH. {done['stderr']}")
        yield workspace
