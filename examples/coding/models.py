"""Two scripted models. Their ideas for fixes are written down here, and they learn the rest from their results."""

from __future__ import annotations

import re
import shlex
import sys
from itertools import cycle

from examples.coding.agent import Json, Script, call

UNITTEST = f"{shlex.quote(sys.executable)} -m unittest"

# What to try for each function, in order, until its test passes.
IDEAS = {
    "count_lines": ["len(text.splitlines())"],
    "count_words": ["len(text.strip().split(' ')) + 1", "len(text.split())"],
    "extension": ["text.split('.')[-1]", "text.split('.')[-1].lower()"],
    "first_line": ["text.splitlines()[0]", "text.strip().split('\\n')[0]", "text.strip().splitlines()[0]"],
    "initials": ["''.join(word[0] for word in text.split())", "''.join(word[0] for word in text.upper().split())"],
    "is_blank": ["not text", "not text.strip(' ')", "not text.strip()"],
    "is_palindrome": ["text.lower() == text.lower()[::-1]", "(kept := re.findall(r'\\w', text.lower())) == kept[::-1]"],
    "sentence": ["text.capitalize()", "text.strip().capitalize()", "text.strip()[:1].upper() + text.strip()[1:]"],
    "slug": [
        "text.lower()",
        "text.lower().replace(' ', '-')",
        "'-'.join(text.lower().split())",
        "re.sub(r'\\W', '-', text.lower())",
        "re.sub(r'\\W+', '-', text.lower())",
        "re.sub(r'\\W+', '-', text.lower()).strip('-')",
        "'-'.join(re.findall('[a-z0-9]+', text.lower()))",
    ],
    "snake_case": ["re.sub('([A-Z])', r'_\\1', text).lower()", "re.sub(r'\\B([A-Z])', r'_\\1', text).lower()"],
    "squeeze": ["re.sub(' +', ' ', text)", "re.sub(r'\\s+', ' ', text)", "' '.join(text.split())"],
    "unquote": ['text.strip("\'")', "re.sub(r\"^'(.*)'$\", r'\\1', text)"],
}


def healthy() -> Script[None]:
    """Look around, find out which tests fail, and mend them one commit at a time."""
    yield from explore()
    for name in (yield from failing()):
        yield from mend(name)
    yield from failing()
    yield from call("shell", command="git log --oneline")


def looping() -> Script[None]:
    """Flip between two edits that both fail, and take no advice."""
    path = yield from locate("slug")
    body = yield from body_of(path)
    for idea in cycle(IDEAS["slug"][:2]):
        yield from call("edit", path=path, old=f"return {body}\n", new=f"return {idea}\n")
        body = idea
        if passed((yield from call("shell", command=f"{UNITTEST} tests.test_slug"))):
            return


def explore() -> Script[None]:
    for path in ("AGENTS.md", "pyproject.toml", "setup.py", "Makefile", "README.md", "CONTRIBUTING.md"):
        yield from call("read", path=path)
    for command in ("git status", "git log --oneline", "git ls-files"):
        yield from call("shell", command=command)
    for text in ("TODO", "FIXME", "XXX", "pytest", "expectedFailure", "unittest.skip"):
        yield from call("search", text=text)


def failing() -> Script[list[str]]:
    """The log is cut, but its verdict is at the end, which is kept. The failures are searched for in the whole."""
    log = yield from call("shell", command=f"{UNITTEST} --verbose")
    if passed(log):
        return []
    lines = yield from call("read_more", handle=log["handle"], contains="... FAIL")
    return [re.findall(r"test_(\w+) \(", line["text"])[0] for line in lines["value"]]


def mend(name: str) -> Script[None]:
    yield from call("shell", command="git status --short")
    path = yield from locate(name)
    yield [("read", {"path": each}) for each in (path, f"tests/test_{name}.py", f"docs/{name}.md")]
    for usage in (f"import {name}", f"textkit.{name}(", f"{name} as "):
        yield from call("search", text=usage)
    yield from call("shell", command=f"git log --oneline -- {path}")
    yield from call("shell", command=f"{UNITTEST} tests.test_{name}")
    for idea in IDEAS[name]:
        body = yield from body_of(path)
        yield from call("edit", path=path, old=f"return {body}\n", new=f"return {idea}\n")
        if passed((yield from call("shell", command=f"{UNITTEST} tests.test_{name}"))):
            yield from commit(name)
            return


def commit(name: str) -> Script[None]:
    entry = f"# Changes\n\n- Fix `{name}`.\n"
    edited = yield from call("edit", path="CHANGELOG.md", old="# Changes\n\n", new=entry)
    if "FileNotFoundError" in edited.get("message", ""):
        yield from call("create", path="CHANGELOG.md", text=entry)
    yield from call("read", path="CHANGELOG.md")
    for command in ("git diff", "git add .", "git status --short", f"git commit -m 'Fix {name}'", "git status --short"):
        yield from call("shell", command=command)


def locate(name: str) -> Script[str]:
    found = yield from call("search", text=f"def {name}(")
    return str(found["value"][0].partition(":")[0])


def body_of(path: str) -> Script[str]:
    source = yield from call("read", path=path)
    return str(source["value"].partition("return ")[2].strip())


def passed(result: Json) -> bool:
    return "value" in result and str(result["value"]["stderr"]).endswith("\nOK\n")
