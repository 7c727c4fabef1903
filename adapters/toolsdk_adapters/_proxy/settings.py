"""The proxy's settings file. All that can be checked without the server is checked here."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from toolsdk import Error, Policy, UsageError

S = TypeVar("S", bound=BaseModel)
_POLICY = (
    *("call_attempts", "max_wait", "step_retries", "replans", "tiers", "approval_ttl", "request_ttl", "lease"),
    *("budget", "max_calls", "max_repeats", "max_stall", "max_chars"),
)
_CODE_ONLY = {"name", "description", "parameters", "inject", "strict", "requires", *Policy.model_fields} - {*_POLICY}
_Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the choice which was probably meant, or else all of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else f" There are: {', '.join(by_folded.values())}."


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, data: Any) -> Any:
        known = [*cls.model_fields, *(_POLICY if cls.model_config.get("extra") == "allow" else ())]
        for name, value in data.items() if isinstance(data, dict) else ():
            if name in _CODE_ONLY:
                raise ValueError(f"{name!r} can be set only in code. For that, use toolsdk_adapters.mcp.from_client.")
            if name not in known:
                raise ValueError(f"There is no setting {name!r}.{cls._advice(name, value) or nearest(name, known)}")
        return data

    @classmethod
    def _advice(cls, name: str, value: object) -> str:
        """For a setting that is spelt well, but stands in the wrong place."""
        return ""


class _WithPolicy(_Table, extra="allow"):
    """Its other settings are a `Policy`'s."""

    @property
    def policy(self) -> dict[str, Any]:
        return self.model_extra or {}


class Hook(_Table):
    """A call of another tool. Without `arguments`, it gets those of the write's that it takes."""

    tool: str
    arguments: dict[str, Any] | None = None


class Verify(Hook):
    proof: Annotated[str, Field(pattern=r"^\$result(\.[^.]+)*$")] | None = None
    """The part of the answer that is true, or not empty, exactly when the write happened."""


class Score(_Table):
    score: str
    at_least: float | None = None
    at_most: float | None = None
    margin: float | None = None


_BY_NAME = BeforeValidator(lambda hook: {"tool": hook} if isinstance(hook, str) else hook)


class ToolSettings(_WithPolicy):
    effect: Literal["read_only", "reversible", "dry_runnable", "irreversible"] | None = None
    approval: bool | None = None
    key: _Names | None = None
    ignore: _Names | None = None
    settle: float | None = None
    idempotent: bool | None = None
    repeatable: bool | None = None
    preview: Annotated[Hook, _BY_NAME] | None = None
    verify: Annotated[Verify, _BY_NAME] | None = None
    undo: Annotated[Hook, _BY_NAME] | None = None
    empty: str | None = None
    relax: _Names | None = None
    confidence: Score | None = None
    classify: Literal["sniff", "data"] | None = None
    errors: dict[Annotated[str, Field(pattern=r"\S")], str] = Field(default_factory=dict)
    """Words that a failure may hold, and the code that it then has."""
    timeout: _Seconds | None = None
    view: _Names | None = None
    cost: str | None = None
    polls: bool | None = None

    def given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    @classmethod
    def _advice(cls, name: str, value: object) -> str:
        if name in Settings.model_fields:
            return " It goes at the top of the file, above the first table."
        is_table = isinstance(value, dict) and not get_close_matches(name, [*cls.model_fields, "tiers"])
        return ' If the name of the tool has a dot, put it in quotes: [tools."files.read"].' if is_table else ""


_UNSET = ToolSettings()


class Settings(_WithPolicy):
    run_id: Annotated[str, Field(pattern=r"^[\w.:/-]{1,100}$")] | None = None
    tenant: Annotated[str, Field(pattern=r"^[\w.:/@-]{1,100}$")] | None = None
    timeout: _Seconds = 600.0
    start_timeout: _Seconds = 25.0  # Many hosts give up after 30, and would then show no cause.
    tools: dict[str, ToolSettings] = Field(default_factory=dict)

    @classmethod
    def _advice(cls, name: str, value: object) -> str:
        if name == "policy":
            return " Put a policy's settings at the top of the file, under no heading."
        return " It goes under [tools.NAME]." if name in ToolSettings.model_fields else ""

    def of(self, tool: str) -> ToolSettings:
        return self.tools.get(tool, _UNSET)

    def reshapes(self, tool: str) -> bool:
        """Whether the model reads something other than the server's own value, which then has no schema."""
        own = self.of(tool)
        return bool(own.view or own.confidence or "max_chars" in self.policy | own.policy)

    def watches_loops(self, tool: str) -> bool:
        return not {"max_repeats", "max_stall", "max_calls"}.isdisjoint(self.policy | self.of(tool).policy)

    def may_remark_on(self, tool: str) -> bool:
        """Whether a setting can change, or add to, what would otherwise be a plain answer."""
        return self.reshapes(tool) or self.watches_loops(tool) or self.of(tool).classify == "sniff"


def load(path: Path) -> Settings:
    try:
        settings = _checked(Settings, _parsed(path.expanduser().read_bytes()))
        _checked(Policy, settings.policy)
        for name, tool in settings.tools.items():
            _checked(Policy, tool.policy, "tools", name)
            for code in tool.errors.values():
                _checked(Error, {"code": code, "message": ""}, "tools", name, "errors")
    except FileNotFoundError:
        fix = "Give its full path, since a host may start the proxy in any folder."
        raise UsageError(f"There is no settings file at {path.absolute()}. {fix}") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    return settings


def _parsed(data: bytes) -> dict[str, Any]:
    # Windows saves UTF-8 with a mark in front, or UTF-16. A letter in an older encoding does no harm in a comment.
    text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        parsed = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1] if at else ""
        raise ValueError(f"This is not TOML: {error}.{_syntax_advice(text, line)}") from None
    if "\ufffd" in repr(parsed):
        raise ValueError("A setting has a letter that is not in UTF-8. Save the file as UTF-8.")
    return parsed


def _syntax_advice(text: str, line: str) -> str:
    if text.lstrip().startswith("{"):
        return " The host's JSON is another file. `toolsdk proxy --init` prints one to start from."
    if not line.isascii():
        return " Use straight quotes and plain spaces."
    return " Put text that has a backslash in single quotes." if "\\" in line else ""


def _checked(kind: type[S], data: Mapping[str, Any], *within: str) -> S:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
    said, context = problem["msg"], problem.get("ctx", {})
    if problem["type"] == "value_error":
        said = str(context["error"])
    elif problem["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        said = f"{problem['input']!r} is not one of its values.{nearest(str(problem['input']), choices)}"
    elif problem["type"] != "missing":
        said = f"{said.replace('dictionary', 'table').partition(' or instance')[0]}, not {problem['input']!r}."
    where = ".".join(map(str, [*within, *problem["loc"]]))
    raise ValueError(f"{where}: {said}" if where else said)
