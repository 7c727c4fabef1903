"""Tell a body's envelope, where the service speaks of the call, from its payload, which is never judged."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from toolsdk._replies import words
from toolsdk._replies.reply import Reply
from toolsdk._replies.wording import is_fine, is_no_match, wording_of
from toolsdk._replies.words import flag, is_set, meaning, number

_DEEPEST = 7
_MOST_FIELDS = 400  # No envelope is larger, so the walk stays short on any body.
_VERDICTS = ("error", "ok", "notok", "status", "code", "message")
_PAGING = ("more", "next", "pages", "page", "offset", "paging")
_MAY_BE_LISTS = ("error", "message", "warning", "cut", "failed", "next", "meta", "aside")
_COUNTS = ("count", "total", "results", "hits", "records", "rows")
_COUNT_OF = re.compile(r"^(?:total)?(\w+?)s?(?:count)?$")
_SURE_SIGN = re.compile(r"\w*next(?:page|cursor|token|link|ur[il])\w*|\w+truncated|incompletedetails")
_SEARCH = re.compile(r"(?:search|query|/list|/find)\w*(?:\.\w+)?/?$", re.I)
_BAD_ENDS = ("failed", "failure", "exception")
_LABELS = ("result", "response", "responseclass", "type", "object", "info", "s")
_ONLY_IN_ENVELOPES = ("jsonrpc", "hasmore", "istruncated", "totalresults", "ispartial", "nextcursor")


class Field(NamedTuple):
    key: Any
    name: str
    value: Any
    parent: str  # The name of the object that holds it; "" at the top.


class Envelope:
    """A reply with its body's fields sorted by role (see `words`). The items of a list are never entered."""

    def __init__(self, reply: Reply, tree: Any) -> None:
        self.reply = reply
        self.tree = reply.body if tree is None else tree
        self.fields: defaultdict[str, list[Field]] = defaultdict(list)
        self.rows: list[Field] = []
        self.records: list[str] = []  # The names of the objects that have an identity of their own.
        self.blanks: list[Field] = []  # The places where rows would have been.
        self.unknown: list[Field] = []  # Values that no convention explains.
        self.remarks: list[Field] = []  # The same, from inside the metadata.
        self.has_aside = False
        self._room = _MOST_FIELDS
        for header, value in reply.headers.items():
            name, role = words.header_meaning(header)
            self.fields[role].append(Field(header, name, value, ""))
        if isinstance(tree, list) and len(tree) == 2 and _is_page_header(tree[0]) and not isinstance(tree[1], dict):
            tree = {"meta": tree[0], "data": tree[1]}
        if isinstance(tree, dict) and tree:
            root = next(iter(tree))
            if reply.form == "xml" and meaning(root)[1] != "error":
                self.tree = tree = tree[root] if isinstance(tree[root], dict) else tree
            self._walk(tree, "", "envelope", 0)
            self._set_labels_aside()
        elif isinstance(tree, list) and not self._is_hollow(tree):
            self.rows.append(Field("", "data", tree, ""))
        elif reply.form == "blank" or (reply.form == "json" and (tree is None or isinstance(tree, dict | list))):
            self.blanks.append(Field("", "data", tree, ""))

    def values(self, role: str) -> list[Any]:
        return [field.value for field in self.fields[role]]

    def numbers(self, role: str) -> list[int]:
        return [found for found in map(number, self.values(role)) if found is not None]

    def find(self, *roles: str) -> list[Field]:
        """The fields of these roles that say something."""
        return [field for role in roles for field in self.fields[role] if is_set(field.value)]

    @property
    def is_search(self) -> bool:
        return _SEARCH.search(self.reply.url.partition("?")[0][-200:]) is not None

    @property
    def has_payload(self) -> bool:
        return bool(self.rows or self.records)

    @property
    def is_paged(self) -> bool:
        return any(self.fields[role] for role in _PAGING) or any(f.name != "total" for f in self.fields["total"])

    @property
    def says_no_more(self) -> bool:
        synced = any(f.name.endswith(("synctoken", "deltalink")) and f.value for f in self.fields["paging"])
        return synced or False in map(flag, self.values("more")) or any(value is True for value in self.values("last"))

    @cached_property
    def unexplained(self) -> list[Field]:
        """The unknown values, less those that only repeat the request."""
        return [field for field in self.unknown if not self._is_echo(field.value)]

    @property
    def counts_zero(self) -> bool:
        return 0 in self.numbers("total")

    @property
    def says_ok(self) -> bool:
        """The top level says that the call worked, so a failure further in is what it found."""
        said = self.fields["ok"] + self.fields["status"] + self.fields["code"]
        return any(not field.parent and field.value is not False and is_fine(field.value) for field in said)

    @cached_property
    def says_none(self) -> bool:
        said = [wording_of(field.value) for field in self.find("status", "code", "message")]
        return any(wording in ("not found", "no data") or is_no_match(wording) for wording in said)

    @property
    def lacks_named_rows(self) -> bool:
        """A blank has a name that services keep for the answer, or the name of what was asked for."""
        names = (blank.name for blank in self.blanks)
        return any(meaning(n)[1] == "rows" or words.WRAPPER.fullmatch(n) or self._is_asked_for(n) for n in names)

    @cached_property
    def no_rows(self) -> bool:
        """Whether the body is a listing with nothing in it, as opposed to data that has an empty field."""
        if self.has_payload:
            return False
        if not self.blanks:
            return (self.says_none and not self.unexplained) or self._list_is_left_out()
        if self.says_none or (not self.unexplained and not self.has_aside and len(self.remarks) < 2):
            return True
        named = self.lacks_named_rows
        beside = {"", *(blank.parent for blank in self.blanks)}
        if any(f.parent not in beside or meaning(f.name)[1] in ("rows", "answer") for f in self.unexplained):
            at_the_top = all(not blank.parent or words.WRAPPER.fullmatch(blank.parent) for blank in self.blanks)
            return self.counts_zero and at_the_top and (named or self.is_paged or "?" in self.reply.url)
        strange = [field for field in self.unexplained if not (self.is_paged and words.CONTEXT.fullmatch(field.name))]
        return (named and self.is_paged) or ((named or self.is_paged or self.is_search) and len(strange) <= 2)

    def _list_is_left_out(self) -> bool:
        if not isinstance(self.tree, dict) or any(isinstance(value, list) and value for value in self.values("error")):
            return False
        if self.counts_zero and any(self.fields[role] for role in _PAGING):
            is_feed = any(field.name == "totalresults" for field in self.fields["total"])
            return is_feed or all(not field.parent for field in self.unexplained)
        # A lone `count` is what was asked for.
        counted = self.counts_zero and any(f.name not in _COUNTS for f in self.fields["total"])
        unfinished = False in map(flag, self.values("done")) and len(self.tree) > 1
        paged = any(field.name not in ("more", "next") for field in self.fields["more"] + self.fields["next"])
        of_a_list_kind = re.fullmatch(r"\w+#\w*(?:[^su]s|List|ListResponse)", str(self.tree.get("kind")))
        bare = all(self.counts_zero and words.CONTEXT.fullmatch(field.name) for field in self.unexplained)
        return bool(counted or unfinished or paged or of_a_list_kind) and bare

    def _set_labels_aside(self) -> None:
        """Where one list is counted, or said to be empty, another beside it (terms, facets) is not more rows."""
        none = self.says_none and self.blanks
        counted = self.fields["total"] and any(meaning(field.name)[1] == "rows" for field in self.rows + self.blanks)
        others = [field for field in self.rows if not meaning(field.name)[1] and not self._is_asked_for(field.name)]
        labels = [field for field in others if none or (counted and isinstance(field.value[0], str))]
        self.rows = [field for field in self.rows if field not in labels]
        self.remarks += labels

    def _is_hollow(self, items: list[Any]) -> bool:
        """`[]`, `[[]]`, or the question followed by empty lists."""
        return items in ([], [[]]) or (items[-1] == [] and self._is_echo(items[0]) and not any(items[1:]))

    def _is_echo(self, value: Any) -> bool:
        if not isinstance(value, str):
            return False
        path, _, query = self.reply.url.lower().partition("?")
        asked = path.split("/") + [pair.partition("=")[2] for pair in query.split("&")]
        return value.lower() in map(unquote_plus, asked)

    def _is_asked_for(self, name: str) -> bool:
        path = re.sub(r"(?:/(?:search|list|query))?(?:\.\w+)?/?$", "", self.reply.url.partition("?")[0][-200:])
        return meaning(path.rpartition("/")[2])[0] == name

    def _walk(self, holder: dict[Any, Any], parent: str, zone: str, depth: int) -> None:
        """`zone` is "envelope", "meta" or "aside" where the service speaks, and "payload" or "record" where not."""
        self._room -= len(holder)
        if self._room < 0 or depth > _DEEPEST:
            self.records.append(parent)
            return
        entries = [(key, *meaning(key), value) for key, value in holder.items()]
        if zone in ("envelope", "payload") and _is_record(entries):
            self.records.append(parent)
            zone = "record"
        lists = {name.removesuffix("s") for _, name, _, value in entries if isinstance(value, list) and value}
        for key, name, role, value in entries:
            if role == "counter" and type(value) is int and not lists.isdisjoint(_COUNT_OF.findall(name)):
                role = "total"
            field = Field(key, name, value, parent)
            if zone == "record":  # Only a sure sign of more counts here: a record's `total` or `next` is its own.
                sure = _SURE_SIGN.fullmatch(name) or (name == "degraded" and isinstance(value, dict))
                if role == "more" or (role in ("next", "cut") and sure):
                    self.fields[role].append(field)
                elif isinstance(value, dict):
                    self._walk(value, name, zone, depth + 1)
            elif name in ("result", "results", "tables") and _is_one_result_set(value):
                inner = {key: item for key, item in value[0].items() if key != "name"}
                self._walk(inner if len(inner) > 1 else inner | {"rows": []}, name, zone, depth + 1)
            elif self.reply.form == "xml" and name in ("item", "entry", "record", "row") and isinstance(value, dict):
                self.rows.append(field._replace(value=[value]))  # XML cannot show a list of one.
            elif isinstance(value, list):
                # Errors that stand beside an empty list and nothing else are the reason why it is empty.
                explains = role == "error" and [] in holder.values() and sum(map(bool, holder.values())) == 1
                self._take_list(field, role, "envelope" if explains else zone)
            elif isinstance(value, dict) and value:
                self._take_object(field, role, zone, depth, alone=len(holder) == 1)
            elif (role := _role_by_value(field, role, zone, holder)) != "meta":
                self._take_value(field, role, zone, alone=len(holder) == 1)

    def _take_list(self, field: Field, role: str, zone: str) -> None:
        if role not in _MAY_BE_LISTS or self._is_asked_for(field.name) or (role, zone) == ("message", "payload"):
            if zone in ("meta", "aside"):
                self.has_aside |= zone == "aside"
                self.remarks += [field] if zone == "meta" else []
            else:
                (self.blanks if self._is_hollow(field.value) else self.rows).append(field)
        elif role in ("meta", "aside"):
            self.has_aside |= bool(field.value)
            for link in field.value[:20]:
                if isinstance(link, dict) and link.get("rel", link.get("relation")) == "next":
                    self.fields["next"].append(Field("next link", "nextlink", link, field.name))
        else:
            self.fields["nested error" if role == "error" and zone == "payload" else role].append(field)

    def _take_object(self, field: Field, role: str, zone: str, depth: int, *, alone: bool) -> None:
        name, value = field.name, field.value
        if name == "cursor":  # An object of this name holds the paging fields.
            zone = "meta"
        elif role in ("error", "warning", "cut", "failed", "next") or (role == "total" and "value" in value):
            self.fields["nested error" if role == "error" and zone == "payload" else role].append(field)
            return
        elif "total" in value and "successful" in value:  # The parts of an index, not rows.
            if value["successful"] != value["total"] or not value["total"] or value.get("failed"):
                self.fields["failed"].append(field._replace(value=str(value), parent=name))
            return
        elif role == "answer" or (name == "metadata" and "uid" in value):
            self.records.append(name)
            return
        elif name == "query" and any(isinstance(item, list | dict) for item in value.values()) and not self.blanks:
            zone = "payload"  # Here it holds the answer, not an echo of the question.
        elif role in ("meta", "aside", "status", "page") and zone != "aside" and not alone:
            zone = "aside" if role == "aside" else "meta"
        elif zone == "envelope" and not (role in ("meta", "status") or words.WRAPPER.fullmatch(name)):
            # Some services, and a GraphQL mutation, report under the name of the call.
            reports = field.parent == "data" or (not field.parent and all(meaning(key)[1] for key in value))
            zone = "envelope" if alone and reports and "status" not in value else "payload"
        self._walk(value, name, zone, depth + 1)

    def _take_value(self, field: Field, role: str, zone: str, *, alone: bool) -> None:
        name, value = field.name, field.value
        if role not in ("", "rows", "answer", "id", "time", "aside") and not (zone == "payload" and role in _VERDICTS):
            self.fields[role].append(field)
        elif value is None or value == "" or value == {}:
            holds_rows = role == "rows" or name.endswith(("s", "list", "set")) or words.WRAPPER.fullmatch(name)
            if zone not in ("meta", "aside") and value != "" and (holds_rows or alone or field.parent == "data"):
                self.blanks.append(field)
        elif (role == "aside" or zone == "aside") and not words.OMINOUS.search(name):
            self.has_aside = self.has_aside or not self._is_echo(value)
        elif zone in ("meta", "aside"):
            self.remarks.append(field)
        elif role != "id" or zone == "payload":
            self.unknown.append(field)


def _role_by_value(field: Field, role: str, zone: str, holder: dict[Any, Any]) -> str:
    """Some names mean little by themselves: `"result": "error"`, `"hits": 12`, `"total": 9.99`."""
    _, name, value, parent = field
    if name in _LABELS and isinstance(value, str) and zone == "envelope" and (name != "type" or len(holder) < 4):
        if words.VERDICT.fullmatch(words.spaced(value)) or is_no_match(value):
            return "status"
        return "ok" if value.lower() == "false" and not parent else role
    if (name == "typename" and str(value).endswith("Error")) or (value == "error" and not role and "error" in holder):
        return "error"
    if name in _COUNTS and type(value) is int:
        return "total"
    if (role == "total" and isinstance(value, float)) or (role == "counter" and is_set(value)):
        return ""
    return "done" if parent == "exhaustive" else role


def _is_record(entries: list[tuple[Any, str, str, Any]]) -> bool:
    """Whether an object is a thing with an identity or a history. What it says of errors is then about that thing."""
    names = {name for _, name, _, _ in entries}
    given = [(name, role, value) for _, name, role, value in entries if not isinstance(value, list)]
    marks = {name for name, role, value in given if role in ("id", "time") and value is not None and value != ""}
    marks -= {name for name, _, value in given if name == "id" and value == 0}  # It stands for "no record".
    if any(role == "status" and str(value).lower() in _BAD_ENDS for _, role, value in given):
        marks.update(filter(words.WORK.fullmatch, names))
    roles = {role for _, _, role, _ in entries}
    is_page = "total" in roles and not roles.isdisjoint(("offset", "page"))
    is_call = marks == {"id"} and (names == {"id", "result", "error"} or {"stats", "warnings"} <= names)
    is_timed = "results" in names and "id" not in roles
    is_listing = len(given) < len(entries) and (is_page or is_timed)
    return bool(marks) and not (is_call or is_listing) and names.isdisjoint(_ONLY_IN_ENVELOPES)


def _is_one_result_set(value: Any) -> bool:
    """Databases answer with a list that has an envelope for each statement."""
    if not isinstance(value, list) or len(value) != 1 or not isinstance(value[0], dict):
        return False
    entries = [(key, *meaning(key), item) for key, item in value[0].items() if key != "name"]
    names = {name for _, name, _, _ in entries}
    has_rows = any(role == "rows" and (item is None or isinstance(item, list)) for _, _, role, item in entries)
    is_framed = not names.isdisjoint(("columns", "meta", "nbhits", "found", "nextcursor"))
    is_statement = "statementid" in names and names <= {"statementid", "series", "error", "partial"}
    return is_statement or (has_rows and is_framed and not _is_record(entries))


def _is_page_header(value: Any) -> bool:
    return isinstance(value, dict) and {"page", "total"} <= {meaning(key)[1] for key in value}
