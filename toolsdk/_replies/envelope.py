"""Tell a body's envelope, where the service speaks of the call, from its payload, which is never judged."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property
from typing import Any
from urllib.parse import unquote_plus

from toolsdk._replies import phrases, roles
from toolsdk._replies.reply import Reply
from toolsdk._replies.roles import Field, fields_in, flag, is_set, meaning, number

_DEEPEST = 7
_MOST_FIELDS = 400  # No envelope is larger, so the walk stays short on any body.
_VERDICTS = ("error", "ok", "notok", "status", "code", "message")
_PAGING = ("more", "next", "pages", "page", "offset", "paging")
_MAY_BE_LISTS = ("error", "message", "warning", "cut", "failed", "next", "meta", "aside")
_PLAIN_ROLES = ("", "rows", "answer", "id", "time", "aside")
_COUNTS = ("count", "total", "results", "hits", "records", "rows")
_COUNT_OF = re.compile(r"^(?:total)?(\w+?)s?(?:count)?$")
_SURE_SIGN = re.compile(r"\w*next(?:page|cursor|token|link|ur[il])\w*|\w+truncated|incompletedetails")
_SEARCH = re.compile(r"(?:search|query|/list|/find)\w*(?:\.\w+)?/?$", re.I)
_LIST_KIND = re.compile(r"\w+#\w*(?:[^su]s|List|ListResponse)")
_XML_ROWS = ("item", "entry", "record", "row")
_BAD_ENDS = ("failed", "failure", "exception")
_LABELS = ("result", "response", "responseclass", "type", "object", "info", "s")
_ONLY_IN_ENVELOPES = ("jsonrpc", "hasmore", "istruncated", "totalresults", "ispartial", "nextcursor")


class Envelope:
    """A reply with its body's fields sorted by role (see `roles`). The items of a list are never entered."""

    def __init__(self, reply: Reply, tree: Any) -> None:
        self.reply = reply
        self.tree = reply.body if tree is None else tree
        self._by_role: defaultdict[str, list[Field]] = defaultdict(list)
        self.rows: list[Field] = []
        self.records: list[str] = []  # The names of the objects that have an identity of their own.
        self.blanks: list[Field] = []  # The places where rows would have been.
        self.unknown: list[Field] = []  # Values that no convention explains.
        self.remarks: list[Field] = []  # The same, from inside the metadata.
        self.has_aside = False
        self._room = _MOST_FIELDS
        self._address = reply.url.partition("?")[0][-200:]
        for header, value in reply.headers.items():
            name, role = roles.header_meaning(header)
            self[role].append(Field(header, name, role, value))
        self._take_body({"meta": tree[0], "data": tree[1]} if _is_header_and_rows(tree) else tree)
        self.has_payload = bool(self.rows or self.records)
        self.counts_zero = 0 in self.numbers("total")
        self.is_paged = bool(self[_PAGING]) or any(field.name != "total" for field in self["total"])
        self.is_search = bool(_SEARCH.search(self._address))

    def __getitem__(self, wanted: str | tuple[str, ...]) -> list[Field]:
        """The fields of one role or of several."""
        if isinstance(wanted, str):
            return self._by_role[wanted]
        return [field for role in wanted for field in self._by_role[role]]

    def values(self, role: str) -> list[Any]:
        return [field.value for field in self[role]]

    def numbers(self, role: str) -> list[int]:
        return [found for found in map(number, self.values(role)) if found is not None]

    def find(self, *wanted: str) -> list[Field]:
        """The fields of these roles that say something."""
        return [field for field in self[wanted] if is_set(field.value)]

    @property
    def is_listing(self) -> bool:
        return bool(self.rows) or self.no_rows

    @property
    def says_no_more(self) -> bool:
        synced = any(f.name.endswith(("synctoken", "deltalink")) and f.value for f in self["paging"])
        return synced or False in map(flag, self.values("more")) or any(value is True for value in self.values("last"))

    @cached_property
    def unexplained(self) -> list[Field]:
        """The unknown values, less those that only repeat the request."""
        return [field for field in self.unknown if not self._is_echo(field.value)]

    @property
    def other_answers(self) -> list[Field]:
        """The unexplained values, less those that say where or when a search ran."""
        return [field for field in self.unexplained if not roles.CONTEXT.fullmatch(field.name)]

    @property
    def says_ok(self) -> bool:
        """The top level says that the call worked, so a failure further in is what it found."""
        said = (field.value for field in self["ok", "status", "code"] if not field.parent)
        return any(value is not False and phrases.is_fine(value) for value in said)

    @cached_property
    def says_none(self) -> bool:
        said = [phrases.wording_of(field.value) for field in self.find("status", "code", "message")]
        return any(wording in phrases.NONE_CODES or phrases.is_no_match(wording) for wording in said)

    @property
    def lacks_named_rows(self) -> bool:
        """A blank has a name that services keep for the answer, or the name of what was asked for."""
        return any(f.role == "rows" or roles.WRAPPER.fullmatch(f.name) or self._is_asked_for(f) for f in self.blanks)

    @cached_property
    def no_rows(self) -> bool:
        """Whether the body is a listing with nothing in it, as opposed to data that has an empty field."""
        if self.has_payload:
            return False
        if not self.blanks:
            return (self.says_none and not self.unexplained) or self._list_is_left_out()
        is_bare = not self.unexplained and not self.has_aside and len(self.remarks) < 2
        return self.says_none or is_bare or self._blank_is_the_answer()

    def _blank_is_the_answer(self) -> bool:
        """Whether the blank outweighs the values that stand beside it."""
        parents = {blank.parent for blank in self.blanks} - {""}
        expects_rows = self.lacks_named_rows or self.is_paged
        if any(f.parent not in ("", *parents) or f.role in ("rows", "answer") for f in self.unexplained):
            at_the_top = all(map(roles.WRAPPER.fullmatch, parents))
            return self.counts_zero and at_the_top and (expects_rows or "?" in self.reply.url)
        if self.is_paged:
            return self.lacks_named_rows or len(self.other_answers) <= 2
        return (expects_rows or self.is_search) and len(self.unexplained) <= 2

    def _list_is_left_out(self) -> bool:
        if not isinstance(self.tree, dict) or any(isinstance(value, list) and value for value in self.values("error")):
            return False
        if not self.counts_zero:
            return self._implies_a_list() and not self.unexplained
        totals = {field.name for field in self["total"]}
        if self[_PAGING]:
            return "totalresults" in totals or not any(field.parent for field in self.unexplained)
        # A lone `count` is what was asked for.
        return (not totals.issubset(_COUNTS) or self._implies_a_list()) and not self.other_answers

    def _implies_a_list(self) -> bool:
        unfinished = False in map(flag, self.values("done")) and len(self.tree) > 1
        paged = any(field.name not in ("more", "next") for field in self["more", "next"])
        return unfinished or paged or bool(_LIST_KIND.fullmatch(str(self.tree.get("kind"))))

    def _set_labels_aside(self) -> None:
        """Where one list is counted, or said to be empty, another beside it (terms, facets) is not more rows."""
        none = self.says_none and self.blanks
        counted = self["total"] and any(field.role == "rows" for field in self.rows + self.blanks)
        others = [field for field in self.rows if not field.role and not self._is_asked_for(field)]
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

    def _is_asked_for(self, field: Field) -> bool:
        path = re.sub(r"(?:/(?:search|list|query))?(?:\.\w+)?/?$", "", self._address)
        return meaning(path.rpartition("/")[2])[0] == field.name

    def _take_body(self, tree: Any) -> None:
        whole = Field("", "data", "rows", tree)
        if isinstance(tree, dict) and tree:
            root = next(iter(tree))
            if self.reply.form == "xml" and meaning(root)[1] != "error":
                self.tree = tree = tree[root] if isinstance(tree[root], dict) else tree
            self._walk(tree, "", "envelope", 0)
            self._set_labels_aside()
        elif isinstance(tree, list) and not self._is_hollow(tree):
            self.rows.append(whole)
        elif self.reply.form == "blank" or (self.reply.form == "json" and isinstance(tree, dict | list | None)):
            self.blanks.append(whole)

    def _walk(self, holder: dict[Any, Any], parent: str, zone: str, depth: int) -> None:
        """`zone` is "envelope", "meta" or "aside" where the service speaks, and "payload" or "record" where not."""
        self._room -= len(holder)
        if self._room < 0 or depth > _DEEPEST:
            self.records.append(parent)
            return
        fields = fields_in(holder, parent)
        if zone in ("envelope", "payload") and _is_record(fields):
            self.records.append(parent)
            zone = "record"
        for field in fields:
            if zone == "record":
                self._take_from_record(field, depth)
            elif result_set := _only_result_set(field):
                self._walk(result_set, field.name, zone, depth + 1)
            elif self.reply.form == "xml" and field.name in _XML_ROWS and isinstance(field.value, dict):
                self.rows.append(field._replace(value=[field.value]))  # XML cannot show a list of one.
            elif isinstance(field.value, list):
                self._take_list(field, holder, zone)
            elif isinstance(field.value, dict) and field.value:
                self._take_object(field, zone, depth, alone=len(holder) == 1)
            else:
                self._take_value(field, holder, zone)

    def _file(self, field: Field, zone: str) -> None:
        self["nested error" if field.role == "error" and zone == "payload" else field.role].append(field)

    def _take_from_record(self, field: Field, depth: int) -> None:
        """Only a sure sign of more counts here: a record's `total` or `next` is its own."""
        is_object = isinstance(field.value, dict)
        sure = _SURE_SIGN.fullmatch(field.name) or (field.name == "degraded" and is_object)
        if field.role == "more" or (field.role in ("next", "cut") and sure):
            self[field.role].append(field)
        elif is_object:
            self._walk(field.value, field.name, "record", depth + 1)

    def _take_list(self, field: Field, holder: dict[Any, Any], zone: str) -> None:
        role, zone = field.role, "envelope" if _explains_a_blank(field, holder) else zone
        if role not in _MAY_BE_LISTS or self._is_asked_for(field) or (role, zone) == ("message", "payload"):
            if zone == "aside":
                self.has_aside = True
            elif zone == "meta":
                self.remarks.append(field)
            else:
                (self.blanks if self._is_hollow(field.value) else self.rows).append(field)
        elif role in ("meta", "aside"):
            self.has_aside |= bool(field.value)
            for link in field.value[:20]:
                if isinstance(link, dict) and link.get("rel", link.get("relation")) == "next":
                    self["next"].append(Field("next link", "nextlink", "next", link, field.name))
        else:
            self._file(field, zone)

    def _take_object(self, field: Field, zone: str, depth: int, *, alone: bool) -> None:
        _, name, role, value, _ = field
        if name == "cursor":  # An object of this name holds the paging fields.
            self._walk(value, name, "meta", depth + 1)
        elif role in ("error", "warning", "cut", "failed", "next") or (role == "total" and "value" in value):
            self._file(field, zone)
        elif "total" in value and "successful" in value:  # These count the parts of an index, not rows.
            if value["successful"] != value["total"] or not value["total"] or value.get("failed"):
                self["failed"].append(field._replace(value=str(value), parent=name))
        elif role == "answer" or (name == "metadata" and "uid" in value):
            self.records.append(name)
        else:
            self._walk(value, name, self._zone_inside(field, zone, alone), depth + 1)

    def _zone_inside(self, field: Field, zone: str, alone: bool) -> str:
        _, name, role, value, _ = field
        if name == "query" and any(isinstance(item, list | dict) for item in value.values()) and not self.blanks:
            return "payload"  # Here it holds the answer, not an echo of the question.
        if role in ("meta", "aside", "status", "page") and zone != "aside" and not alone:
            return "aside" if role == "aside" else "meta"
        if zone != "envelope" or role in ("meta", "status") or roles.WRAPPER.fullmatch(name):
            return zone
        return "envelope" if alone and _reports_on_the_call(field) else "payload"

    def _take_value(self, field: Field, holder: dict[Any, Any], zone: str) -> None:
        role = _role_by_value(field, holder, zone)
        is_about_rows = zone in ("meta", "aside")
        if role not in _PLAIN_ROLES and not (zone == "payload" and role in _VERDICTS):
            self[role].append(field)
        elif field.value in (None, "", {}):
            if not is_about_rows and _stands_for_rows(field, holder):
                self.blanks.append(field)
        elif "aside" in (role, zone) and not roles.OMINOUS.search(field.name):
            self.has_aside |= not self._is_echo(field.value)
        elif is_about_rows:
            self.remarks.append(field)
        elif role != "id" or zone == "payload":
            self.unknown.append(field)


def _reports_on_the_call(field: Field) -> bool:
    """Some services, and a GraphQL mutation, report under the name of the call."""
    is_report = field.parent == "data" or (not field.parent and all(meaning(key)[1] for key in field.value))
    return is_report and "status" not in field.value


def _stands_for_rows(blank: Field, holder: dict[Any, Any]) -> bool:
    is_named = blank.role == "rows" or blank.name.endswith(("s", "list", "set")) or roles.WRAPPER.fullmatch(blank.name)
    return blank.value != "" and bool(is_named or len(holder) == 1 or blank.parent == "data")


def _explains_a_blank(field: Field, holder: dict[Any, Any]) -> bool:
    """Errors that stand beside an empty list and nothing else are the reason why it is empty."""
    return field.role == "error" and [] in holder.values() and sum(map(bool, holder.values())) == 1


def _role_by_value(field: Field, holder: dict[Any, Any], zone: str) -> str:
    """Some names mean little by themselves, as in `"result": "error"`."""
    _, name, role, value, parent = field
    if name in _LABELS and isinstance(value, str) and zone == "envelope" and (name != "type" or len(holder) < 4):
        if phrases.VERDICT.fullmatch(field.word) or phrases.is_no_match(value):
            return "status"
        return "ok" if value.lower() == "false" and not parent else role
    is_tag = (value, role) == ("error", "") and "error" in holder
    is_error_type = name == "typename" and str(value).endswith("Error")
    return "error" if is_tag or is_error_type else _role_by_amount(field, holder)


def _role_by_amount(field: Field, holder: dict[Any, Any]) -> str:
    """`"hits": 12` counts rows, and so does `userCount` beside a list of users. `"total": 9.99` does not."""
    _, name, role, value, parent = field
    if name in _COUNTS and type(value) is int:
        return "total"
    if role == "counter" and type(value) is int:
        lists = {meaning(key)[0].removesuffix("s") for key, rows in holder.items() if isinstance(rows, list) and rows}
        role = role if lists.isdisjoint(_COUNT_OF.findall(name)) else "total"
    if (role == "total" and isinstance(value, float)) or (role == "counter" and is_set(value)):
        return ""
    return "done" if parent == "exhaustive" else role


def _is_record(fields: list[Field]) -> bool:
    """Whether an object is a thing with an identity or a history. What it says of errors is then about that thing."""
    names, kinds = {field.name for field in fields}, {field.role for field in fields}
    given = [field for field in fields if not isinstance(field.value, list)]
    marks = _marks_of_identity(given, names)
    is_page = "total" in kinds and not kinds.isdisjoint(("offset", "page"))
    is_call = marks == {"id"} and (names == {"id", "result", "error"} or {"stats", "warnings"} <= names)
    is_timed = "results" in names and "id" not in kinds
    is_listing = len(given) < len(fields) and (is_page or is_timed)
    return bool(marks) and not (is_call or is_listing) and names.isdisjoint(_ONLY_IN_ENVELOPES)


def _marks_of_identity(given: list[Field], names: set[str]) -> set[str]:
    marks = {f.name for f in given if f.role in ("id", "time") and f.value not in (None, "")}
    marks -= {f.name for f in given if f.name == "id" and f.value == 0}  # It stands for "no record".
    if any(f.role == "status" and str(f.value).lower() in _BAD_ENDS for f in given):
        marks.update(filter(roles.WORK.fullmatch, names))
    return marks


def _only_result_set(field: Field) -> dict[Any, Any] | None:
    """Databases answer with a list that has an envelope for each statement."""
    only = field.value[0] if isinstance(field.value, list) and len(field.value) == 1 else None
    if field.name not in ("result", "results", "tables") or not isinstance(only, dict):
        return None
    inner = {key: item for key, item in only.items() if key != "name"}
    fields, names = fields_in(inner), dict(map(meaning, inner)).keys()
    has_rows = any(f.role == "rows" and isinstance(f.value, list | None) for f in fields)
    is_framed = names & {"columns", "meta", "nbhits", "found", "nextcursor"}
    is_statement = {"statementid"} <= names <= {"statementid", "series", "error", "partial"}
    if is_statement or (has_rows and is_framed and not _is_record(fields)):
        return inner if len(inner) > 1 else inner | {"rows": []}
    return None


def _is_header_and_rows(tree: Any) -> bool:
    is_pair = isinstance(tree, list) and [isinstance(item, dict) for item in tree[:3]] == [True, False]
    return is_pair and {"page", "total"} <= {field.role for field in fields_in(tree[0])}
