"""Review a toolbox's declarations for what will mislead a model, or need a person, once it runs."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, NamedTuple
from unittest import mock

from toolsdk._box import toolbox
from toolsdk._box.toolbox import Toolbox, ToolSchema
from toolsdk._data.describe import describe
from toolsdk._data.secrets import mask_text
from toolsdk._declare.spec import ToolSpec
from toolsdk._errors import UsageError
from toolsdk._ledger.ledger import Ledger

Topic = Literal["effect", "verify", "empty", "description", "overlap", "strict"]

_FILLER = {"a", "an", "and", "by", "for", "from", "given", "in", "of", "on", "that", "the", "this", "to", "with"}
_OVERLAP = 0.75  # The share of their words that two descriptions have in common.
_SAYS_A_TYPE = {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}
_LIMITS = {"properties": 5000, "enum values": 1000, "optional parameters": 24, "union-typed parameters": 16}


class Problem(NamedTuple):
    tool: str
    topic: Topic
    message: str


def load(target: str) -> Toolbox:
    """The module names its own ledger, which a review of declarations must neither create nor connect to."""
    with mock.patch.object(toolbox, "Ledger", lambda _, **options: Ledger(":memory:", **options)):
        return import_toolbox(target)


def import_toolbox(target: str) -> Toolbox:
    """`module:name` or `file.py:name`, where the name is a toolbox or a function that makes one."""
    where, _, name = target.rpartition(":") if ":" in target else (target, "", "box")
    sys.path.insert(0, os.getcwd())
    if where.endswith(".py"):
        sys.path.insert(0, str(Path(where).parent.absolute()))
        where = Path(where).stem
    try:
        found: Any = importlib.import_module(where)
        for part in name.split("."):
            found = getattr(found, part)
        found = found() if callable(found) and not hasattr(found, "__toolsdk__") else found
    except (Exception, SystemExit) as error:
        raise UsageError(f"Cannot load {target}: {mask_text(describe(error))}") from error
    if not isinstance(found, Toolbox):
        raise UsageError(f"{target} is a {type(found).__name__}. Name a Toolbox, as in my_agent.tools:box.")
    return found


def review(box: Toolbox) -> Iterator[Problem]:
    schemas = box.schemas()
    for schema in schemas:
        name, parameters = schema["name"], schema["parameters"]
        for topic, message in _declaration(box._tools[name].spec, schema):
            yield Problem(name, topic, message)
        for message in dict.fromkeys(_strict(parameters)):
            yield Problem(name, "strict", f"A provider's strict mode refuses it: {message}.")
    words = {each["name"]: set(re.findall(r"\w+", each["description"].lower())) - _FILLER for each in schemas}
    for (one, ours), (other, theirs) in combinations(words.items(), 2):
        if ours and len(ours & theirs) >= _OVERLAP * len(ours | theirs):
            yield Problem(one, "overlap", f"Its description is much like that of {other}. Say when to use which.")


def _declaration(spec: ToolSpec, schema: ToolSchema) -> Iterator[tuple[Topic, str]]:
    if spec.effect is None:
        yield "effect", "It declares no effect, so it is neither retried nor protected. Give it effect=."
    if spec.write and not (spec.write.verify or spec.write.idempotent or spec.write.repeatable):
        yield "verify", "Only a person can settle a lost reply. Give its effect verify= or idempotent=True."
    if spec.reads and not (spec.empty or spec.classify or spec.returns.payload in (bool, int, float)):
        yield "empty", 'An empty return will prove nothing. If it means that there are none, say so with empty="...".'
    if not schema["description"]:
        yield "description", "It has no description. Give it a docstring or description=."


def _strict(root: dict[str, Any]) -> Iterator[str]:
    """Only what no rewriting can mend: closing objects, or moving bounds into descriptions, loses nothing."""
    counts = dict.fromkeys(_LIMITS, 0)

    def walk(node: Any, path: str, depth: int, inside: tuple[str, ...]) -> Iterator[str]:
        if not isinstance(node, dict) or not _SAYS_A_TYPE & node.keys():
            yield f"{path} has no type"
            return
        if (reference := node.get("$ref")) in inside:
            yield f"{path} is recursive"
        elif reference:
            yield from walk(_target(reference, root), path, depth, (*inside, reference))
        yield from (f"{path} uses {word}" for word in ("allOf", "not", "if", "prefixItems") if word in node)
        fields, members = node.get("properties", {}), [*node.get("anyOf", ()), *node.get("oneOf", ())]
        if node.get("type") == "object" and node.get("additionalProperties", depth > 1 and not fields) is not False:
            yield f"{path} takes keys that it does not name"
        if depth > 10:
            yield "it nests more than 10 levels deep"
            return
        if members and depth == 1:
            yield "its arguments as a whole are a union"
        counts["properties"] += len(fields)
        counts["enum values"] += len(node.get("enum", ()))
        counts["optional parameters"] += len(fields.keys() - set(node.get("required", ())))
        counts["union-typed parameters"] += bool(members) or isinstance(node.get("type"), list)
        for name, field in fields.items():
            yield from walk(field, f"{path}.{name}" if depth > 1 else name, depth + 1, inside)
        for member in members:
            yield from walk(member, path, depth, inside)
        if node.get("type") == "array" and "prefixItems" not in node:
            yield from walk(node.get("items"), f"{path}[]", depth + 1, inside)

    yield from walk(root, "the tool", 1, ("#",))
    yield from (f"it has more than {most:,} {what}" for what, most in _LIMITS.items() if counts[what] > most)


def _target(reference: str, node: Any) -> Any:
    for part in reference.split("/")[1:]:
        node = node.get(part) if isinstance(node, dict) else None
    return node
