"""A toolbox's schemas in a form that every model provider accepts. One that is refused fails the whole request.

Only what the model is shown changes. The toolbox checks each call against the real schema.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Collection
from typing import Any, TypeAlias
from urllib.parse import unquote

from toolsdk import Toolbox, UsageError

Schema: TypeAlias = dict[str, Any]

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # This is Anthropic's rule, and it holds only at the top.
# Providers refuse the first five at the top. The others name arguments, which may be shown under other names.
_RULES = (
    *("anyOf", "oneOf", "not", "enum", "const"),
    *("if", "then", "else", "dependencies", "dependentRequired", "dependentSchemas", "propertyNames"),
)
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("default", "const", "enum", "example", "examples")
_DEEPEST = 5  # The toolbox looks no further for the names of arguments.


def provider_schemas(box: Toolbox) -> list[dict[str, Any]]:
    """`box.schemas()`, for a model. Pass the model's arguments to `run.call` as they come: it reads the stand-ins."""
    if not isinstance(box, Toolbox):
        raise UsageError(f"An adapter takes a Toolbox([...]), not a {type(box).__name__}.")
    return [{**each, **_shown(each["description"], each["parameters"])} for each in box.schemas()]


def _shown(description: str, real: Schema) -> dict[str, Any]:
    modern = _each_schema(real, lambda node: _without_broken_reference(_modernised(node), real))
    if modern != real:
        modern.pop("$schema", None)
    flat, rules = _flattened(modern, modern, 0)
    shown = _with_legal_names(flat)
    if rules:
        stated = json.dumps(rules[0] if len(rules) == 1 else {"allOf": rules}, ensure_ascii=False)
        description = f"{description}\n\nThe arguments must also satisfy this JSON Schema: {stated}".strip()
    return {"description": description, "parameters": shown if shown == modern else _with_references(shown, modern)}


def _modernised(node: Schema) -> Schema:
    """Anthropic takes only draft 2020-12, and OpenAI refuses an array that has no `items`."""
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", None) or {}
    if "array" in (kinds if isinstance(kinds := node.get("type"), list) else [kinds]):
        node.setdefault("items", {})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("properties"), dict):  # LangChain drops an argument named `title` unless it has an object.
        node["properties"] = {name: {} if entry is True else entry for name, entry in node["properties"].items()}
    return node


def _without_broken_reference(node: Schema, root: Schema) -> Schema:
    """A provider fetches no other document, and LangChain raises on a reference that leads nowhere."""
    if isinstance(node.get("$ref"), str) and pointed_to(node["$ref"], root) is None:
        del node["$ref"]
    return node


def _flattened(node: Any, root: Schema, depth: int) -> tuple[Schema, list[Schema]]:
    """One plain object with every argument that `node` names, and the rules that such an object cannot state."""
    if not isinstance(node, dict) or depth > _DEEPEST:
        return {}, []
    flat = {keyword: value for keyword, value in node.items() if keyword not in (*_RULES, "allOf", "$ref")}
    rules = [own] if (own := {keyword: node[keyword] for keyword in _RULES if keyword in node}) else []
    for part in (*node.get("allOf", ()), pointed_to(node.get("$ref", ""), root)):
        inner, inner_rules = _flattened(part, root, depth + 1)
        flat, rules = _both(flat, inner), rules + inner_rules
    for keyword in ("anyOf", "oneOf"):
        if branches := [_flattened(each, root, depth + 1)[0] for each in node.get(keyword, ())]:
            flat = _both(flat, _either(branches, flat.get("properties", {})))
    return flat, rules


def _both(first: Schema, second: Schema) -> Schema:
    """Where the two disagree the first is shown, which may allow more than the toolbox will."""
    merged = first | {keyword: value for keyword, value in second.items() if keyword not in first}
    for name, entry in second.get("properties", {}).items():
        known = merged["properties"].get(name, entry)
        are_objects = isinstance(known, dict) and isinstance(entry, dict)
        merged["properties"] = merged["properties"] | {name: _both(known, entry) if are_objects else known}
    if isinstance(second.get("required"), list):
        merged["required"] = list(dict.fromkeys([*merged["required"], *second["required"]]))
    return merged


def _either(branches: list[Schema], shared: Schema) -> Schema:
    """An argument that is not `shared` may be what any branch says. It is required if every branch requires it."""
    entries: dict[str, list[Any]] = {}
    for branch in branches:
        for name, entry in branch.get("properties", {}).items():
            if not shared.get(name) and entry is not False and entry not in entries.setdefault(name, []):
                entries[name].append(entry)
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in entries.items()}
    wanted = [branch.get("required", []) for branch in branches]
    required = [name for name in wanted[0] if all(name in each for each in wanted)]
    return {"properties": properties} | ({"required": required} if required else {})


def _with_legal_names(schema: Schema) -> Schema:
    real = schema["properties"]
    stand_ins = {name: _stand_in(name, real) for name in real if not _LEGAL_NAME.fullmatch(name)}
    properties = {}
    for name, entry in real.items():
        if name in stand_ins:  # The tool's description and its errors use the real name.
            entry = entry if isinstance(entry, dict) else {}
            entry = entry | {"description": f"This is the argument `{name}`. {entry.get('description', '')}".strip()}
        properties[stand_ins.get(name, name)] = entry
    required = {"required": [stand_ins.get(name, name) for name in schema["required"]]} if "required" in schema else {}
    return schema | {"properties": properties} | required


def _stand_in(name: str, taken: Collection[str]) -> str:
    """The toolbox knows it by its ending, the CRC-32 of the real name. The words before that are for the model."""
    words = "_".join(re.findall(r"[A-Za-z0-9]+", name))[-48:]
    stand_in = f"{words}_{zlib.crc32(name.encode(errors='replace')):08x}"
    while stand_in in taken or stand_in[0].isdigit():
        stand_in = f"_{stand_in}"
    return stand_in


def _with_references(shown: Schema, original: Schema) -> Schema:
    """A reference to the top, or to something that has moved, is sent to a copy of its target among the definitions."""
    moved: dict[str, str] = {}
    copies: dict[str, Any] = {}

    def redirect(node: Schema) -> Schema:
        reference = node.get("$ref")
        if isinstance(reference, str) and pointed_to(reference, original) not in (None, pointed_to(reference, shown)):
            if reference not in moved:
                moved[reference] = f"toolsdk_{len(moved)}"
                target = _each_schema(pointed_to(reference, original), redirect)
                copies[moved[reference]] = _without_top_keywords(target)
            node["$ref"] = f"#/$defs/{moved[reference]}"
        return node

    redirected: Schema = _each_schema(shown, redirect)
    return redirected | {"$defs": redirected.get("$defs", {}) | copies} if copies else redirected


def _without_top_keywords(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {key: value for key, value in schema.items() if key not in ("$defs", "definitions", "$id", "$schema")}


def pointed_to(reference: str, root: Schema) -> Any:
    """What a JSON Pointer into this schema points to. None for any other reference."""
    start, *steps = unquote(reference).split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        if isinstance(found, list):
            found = {str(index): each for index, each in enumerate(found)}
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found


def _each_schema(node: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy in which `change` has had every schema, but no default or example that merely looks like one."""
    if isinstance(node, list):
        return [_each_schema(each, change) for each in node]
    if not isinstance(node, dict):
        return node
    copy = {}
    for keyword, value in node.items():
        if keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: _each_schema(each, change) for name, each in value.items()}
        else:
            copy[keyword] = value if keyword in _DATA else _each_schema(value, change)
    return change(copy)
