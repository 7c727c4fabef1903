"""`Found`, `Empty`, `Error` and `LowConfidence`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, NoReturn, Self, TypeAlias, TypeVar, final

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticSchemaGenerationError,
    SerializationInfo,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic_core import to_json
from typing_extensions import TypeAliasType

from toolsdk._data.plain import compact, plain
from toolsdk._data.secrets import mask, mask_text
from toolsdk._results.codes import CODES, Code, Tier
from toolsdk._results.fit import fit
from toolsdk._results.wording import explained, for_a_model

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R", bound="_Result")

MAX_CHARS = 16_000
_SHOWN = "shown_as"


class Origin(NamedTuple):
    """Marks a result that the SDK read from a reply, as opposed to one that the tool's author stated."""

    rule: str
    body: Any = None
    status: int | None = None
    """The HTTP status, or None for a bare body."""


class Marks(NamedTuple):
    """What the SDK knows about a result besides its fields. It takes no part in equality."""

    origin: Origin | None = None
    tie: bool = False
    inner: bool = False
    """It is the result of a call made inside another tool."""
    vouched_by: Literal["errors", "refusals"] | None = None
    """The tool's `errors=` gave this result, or `refusals` did as a part of it."""
    unproven: bool = False
    """It is a refusal that our client saw. The body may have done something else before it."""
    dead_end: Literal["exit", "missing"] | None = None
    """The tool worked, but its command exited with an error, or what it was asked for is missing."""
    cut: bool = False
    """The value is the first part of a stream."""
    data: tuple[Any] | None = None
    """What is shown and stored in the value's place: the rows of a lazy query, or a copy of a large value."""
    view: tuple[Any] | None = None
    max_chars: int = MAX_CHARS
    handle: str = ""
    """The id under which `read_more` finds its whole text. A rendering shows it only if it is cut."""


_UNMARKED = Marks()


class Recovery(BaseModel, frozen=True, defer_build=True):
    """What to do next: the `tier` that acts, `advice` for the model, and the inbox item if a person is needed."""

    tier: Tier
    advice: str
    inbox_id: str | None = None


class _Result(BaseModel, frozen=True):
    model_config = ConfigDict(defer_build=True, arbitrary_types_allowed=True)
    _cuttable: ClassVar[tuple[str, ...]]

    recovery: Recovery | None = Field(default=None, repr=False)

    def render(self) -> str:
        """The text for a model: one compact JSON object with `kind`, then `meaning` and `advice`. It never raises."""
        return compact(rendering(self, self._content()))

    def __str__(self) -> str:
        return self.render()

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A result is neither true nor false: an Empty or an Error would pass for an answer. "
            "Write `isinstance(result, Found)`, `match result:` or `result.unwrap()`."
        )

    @model_serializer
    def _serialise(self, info: SerializationInfo) -> dict[str, Any]:
        if info.mode_is_json():
            return self._as_json()
        view, max_chars, handle = marks(self).view, marks(self).max_chars, marks(self).handle
        if view is None and max_chars == MAX_CHARS and not handle:
            return dict(self)
        return dict(self) | {_SHOWN: {"view": view and list(view), "max_chars": max_chars, "handle": handle}}

    def _as_json(self) -> dict[str, Any]:
        """Every field. Some frameworks give this to their model, so it has the rendering's meaning, view and cut."""
        told: dict[str, Any] = json.loads(compact(fitted(self, explained(self._content()))))
        if self.recovery is not None:
            told["recovery"] = {name: value for name, value in vars(self.recovery).items() if value is not None}
        return told

    @model_validator(mode="wrap")
    @classmethod
    def _keep_view(cls, data: Any, handler: Callable[[Any], Self]) -> Self:
        return _as_shown(handler(data), data.get(_SHOWN) if type(data) is dict else None)

    @field_validator("value", "guess", mode="wrap", check_fields=False)
    @classmethod
    def _by_name(cls, data: Any, handler: Callable[[Any], Any], info: ValidationInfo) -> Any:
        """A rendering gives a payload's fields by name, so they are read back by name even where they have aliases."""
        declared, is_json = cls.__pydantic_generic_metadata__["args"], info.mode == "json"
        adapter = _adapter(declared[0]) if declared and (is_json or isinstance(data, dict | list)) else None
        if adapter is None:
            return handler(data)
        if is_json:
            return adapter.validate_json(to_json(data), by_name=True)
        return adapter.validate_python(data, by_name=True)

    @classmethod
    def model_construct(cls, _fields_set: set[str] | None = None, **values: Any) -> Self:
        """A checkpoint rebuilds a result from its dump this way, and it must render as it did."""
        if isinstance(values.get("recovery"), dict):
            values["recovery"] = Recovery(**values["recovery"])
        return _as_shown(super().model_construct(_fields_set, **values), values.get(_SHOWN))

    def _content(self) -> dict[str, Any]:
        raise NotImplementedError


@final
class Found(_Result, Generic[T_co], frozen=True):
    """There is an answer, or the write happened.

    `partial`: there is more, or a part failed. `replayed`: the tool did not run again, and this is its earlier result.
    """

    __match_args__: ClassVar[tuple[Literal["value"]]] = ("value",)
    _cuttable = ("value", "note")

    kind: Literal["found"] = "found"
    value: T_co
    partial: bool = False
    note: str | None = None
    replayed: bool = False

    def __init__(
        self,
        value: T_co,
        *,
        partial: bool = False,
        note: str | None = None,
        replayed: bool = False,
        recovery: Recovery | None = None,
    ) -> None:
        fields = {"value": value, "partial": partial, "note": note, "replayed": replayed, "recovery": recovery}
        # All that `BaseModel.__init__` does.
        self.__pydantic_validator__.validate_python(fields, self_instance=self)

    def unwrap(self) -> T_co:
        """The value. The other three results raise `ResultError`."""
        return self.value

    def _content(self) -> dict[str, Any]:
        content = {"kind": self.kind, "value": _viewed(self)}
        if self.partial:
            content["partial"] = True
        if self.note:
            content["note"] = mask_text(self.note)
        if self.replayed:
            content["replayed"] = True
        return content


class _NotFound(_Result, frozen=True):
    def unwrap(self) -> NoReturn:
        """Raises `ResultError`, which carries this result."""
        raise ResultError(self)  # type: ignore[arg-type]

    @field_validator("reason", "message", check_fields=False)
    @classmethod
    def _masked(cls, text: str) -> str:
        return mask_text(text)


@final
class Empty(_NotFound, frozen=True):
    """Nothing came back from a search over `scope`. Only if `conclusive` does that show that nothing is there."""

    __match_args__: ClassVar[tuple[Literal["reason"], Literal["scope"]]] = ("reason", "scope")
    _cuttable = ("reason", "scope")

    kind: Literal["empty"] = "empty"
    reason: str
    scope: Mapping[str, Any] = Field(default_factory=dict)
    conclusive: bool = True

    def __init__(
        self,
        reason: str,
        scope: Mapping[str, Any] | None = None,
        *,
        conclusive: bool = True,
        recovery: Recovery | None = None,
    ) -> None:
        scope = mask(dict(scope or {}))
        BaseModel.__init__(self, reason=reason, scope=scope, conclusive=conclusive, recovery=recovery)

    def _content(self) -> dict[str, Any]:
        scope = mask(plain(self.scope))
        return {"kind": self.kind, "reason": self.reason, "scope": scope, "conclusive": self.conclusive}


@final
class Error(_NotFound, frozen=True):
    """The call failed. `retryable` and `maybe_applied` default from the code; `retry_after` is in seconds."""

    __match_args__: ClassVar[tuple[Literal["code"], Literal["message"]]] = ("code", "message")
    _cuttable = ("message",)

    kind: Literal["error"] = "error"
    code: Code
    message: str
    retryable: bool
    maybe_applied: bool
    retry_after: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        retryable: bool | None = None,
        maybe_applied: bool | None = None,
        retry_after: float | None = None,
        recovery: Recovery | None = None,
    ) -> None:
        # It may quote half of a surrogate pair, which pydantic refuses.
        if isinstance(message, str):
            message = message.encode(errors="replace").decode()
        details = {"retryable": retryable, "maybe_applied": maybe_applied, "retry_after": retry_after}
        BaseModel.__init__(self, code=code, message=message, recovery=recovery, **details)

    @model_validator(mode="before")
    @classmethod
    def _defaults_from_code(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        meaning = CODES.get(str(data.get("code")), CODES["internal"])
        unset = [name for name in ("retryable", "maybe_applied") if data.get(name) is None]
        return data | {name: getattr(meaning, name) for name in unset}

    def _content(self) -> dict[str, Any]:
        names = ("kind", "code", "message", "retryable", "maybe_applied", "retry_after")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


@final
class LowConfidence(_NotFound, Generic[T_co], frozen=True):
    """There is only a `guess`: its score is too low, or several candidates tie."""

    __match_args__: ClassVar[tuple[Literal["guess"], Literal["confidence"], Literal["reason"]]] = (
        "guess",
        "confidence",
        "reason",
    )
    _cuttable = ("guess", "reason")

    kind: Literal["low_confidence"] = "low_confidence"
    guess: T_co
    confidence: float = Field(ge=0, le=1)
    reason: str

    def __init__(self, guess: T_co, confidence: float, reason: str, *, recovery: Recovery | None = None) -> None:
        BaseModel.__init__(self, guess=guess, confidence=confidence, reason=reason, recovery=recovery)

    def _content(self) -> dict[str, Any]:
        return {"kind": self.kind, "guess": _viewed(self), "confidence": self.confidence, "reason": self.reason}


for _variant in (Found, Empty, Error, LowConfidence):
    # These constructors only add positional arguments. Without this flag pydantic would validate through them,
    # and they would refuse the keys that a rendering adds.
    _variant.__init__.__pydantic_base_init__ = True  # type: ignore[union-attr]
    _variant.__pydantic_custom_init__ = False

if TYPE_CHECKING:
    Result: TypeAlias = Found[T] | Empty | Error | LowConfidence[T]
else:
    # `Found[T_co]` is `Found` itself at run time, so a bare union could not be subscripted.
    Result = TypeAliasType("Result", Found | Empty | Error | LowConfidence, type_params=(T_co,))

AnyResult: TypeAlias = "Result[Any]"
VARIANTS = (Found, Empty, Error, LowConfidence)


class ResultError(Exception):
    """Raised by `unwrap()` on anything but a `Found`. `.result` is that result."""

    def __init__(self, result: AnyResult) -> None:
        super().__init__(result)
        self.result = result


def found(value: T) -> Found[T]:
    """`Found(value)` in half the time, for the path of every read. A value of any type needs no validation."""
    fields, given, private = _state_of_found()
    result: Found[T] = object.__new__(Found)
    _set_fields(result, {**fields, "value": value})
    _set_given(result, given.copy())
    _set_extra(result, None)
    _set_private(result, private)
    return result


@cache
def _state_of_found() -> tuple[dict[str, Any], set[str], dict[str, Any] | None]:
    """It is taken from a real one, since it differs between releases of pydantic and takes part in equality."""
    real = Found(None)
    return vars(real), real.model_fields_set, real.__pydantic_private__


_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def rendering(result: _Result, content: dict[str, Any]) -> dict[str, Any]:
    """The JSON data behind `render()`. For what is stored, pass its `masked_content`."""
    return fitted(result, for_a_model(content, result.recovery.advice if result.recovery else None))


def fitted(result: _Result, content: dict[str, Any]) -> dict[str, Any]:
    return fit(content, result._cuttable, marks(result).max_chars, marks(result).handle)


def masked_content(result: _Result, known: tuple[str, ...]) -> dict[str, Any]:
    """All that a model may be shown, with no cut. It is masked first, since half a secret is not recognised."""
    content = result._content()
    return content | {name: mask(content[name], known) for name in result._cuttable if name in content}


def marks(result: _Result) -> Marks:
    known: Marks = result.__dict__.get("_marks", _UNMARKED)
    return known


def data_of(result: Found[Any] | LowConfidence[Any]) -> Any:
    """The value or the guess, in a form that can be read with no request."""
    if isinstance(result, LowConfidence):
        return result.guess
    fetched = marks(result).data
    return result.value if fetched is None else fetched[0]


def words_of(result: _Result) -> str:
    """The message or the reason. A `Found` has neither."""
    return getattr(result, "message", None) or getattr(result, "reason", "")


def _viewed(result: Found[Any] | LowConfidence[Any]) -> Any:
    view = marks(result).view
    return plain(data_of(result) if view is None else view[0])


def marked(result: R, **changes: Any) -> R:
    """A copy with other `Marks`."""
    return changed(result, _marks=marks(result)._replace(**changes))


def changed(result: R, **fields: Any) -> R:
    """A copy with other fields, which are not validated. Its marks stay."""
    return result.model_copy(update=fields)


def noted(result: Found[T], note: str, **fields: Any) -> Found[T]:
    """A copy with a sentence added to its note."""
    return changed(result, note=f"{result.note} {note}" if result.note else note, **fields)


def _as_shown(result: R, shown: dict[str, Any] | None) -> R:
    """Without this, a result that is dumped and loaded again would show the model all that its view hides."""
    if shown is None:
        return result
    view = shown["view"] and (*shown["view"],)
    return marked(result, view=view, max_chars=shown["max_chars"], handle=shown.get("handle", ""))


@lru_cache(maxsize=256)
def _adapter(payload: Any) -> TypeAdapter[Any] | None:
    try:
        return TypeAdapter(payload)
    except PydanticSchemaGenerationError:  # A class that only `isinstance` can check has no aliases.
        return None
