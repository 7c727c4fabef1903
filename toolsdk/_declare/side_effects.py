"""What a tool does to the world, and the `Call` that its body and hooks are shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, final

from toolsdk._checks import is_number, names, require, require_hook

if TYPE_CHECKING:
    from toolsdk._box.run import Run

Hook: TypeAlias = Callable[["Call"], object]
UndoHook: TypeAlias = Callable[["Call", Any], object]


@final
@dataclass(frozen=True)
class Call:
    """One call of a tool, as its body and hooks see it."""

    tool: str
    args: dict[str, Any]
    """Validated, by name, defaults included."""
    owner: Any
    """A method's `self`, else None."""
    run: Run | None
    effect: Effect | None
    attempt: int
    """From 1."""
    preview: Any
    """What the effect's `preview` gave, once it has run."""
    key: str
    """An idempotency key: the same over retries, restarts and re-issues of one effect, and new for a new one."""


@final
@dataclass(frozen=True)
class ReadOnly:
    """The tool changes nothing, so it is retried freely and runs in dry runs."""

    label: ClassVar[str] = "read_only"


@dataclass(frozen=True, kw_only=True)
class Write:
    """The options that every write takes."""

    label: ClassVar[str]
    asks: ClassVar[bool] = True
    """Whether it needs approval by default, and is not simply run again when it is called again."""

    key: str | tuple[str, ...] = ()
    """The arguments that identify the effect across all runs, or fields inside them, such as "order.id"."""
    ignore: Sequence[str] = ()
    """Arguments that do not make it another effect, such as free text that a model rewords."""
    verify: Hook | None = None
    """Asks the outside world whether the write happened: `Found` if it did, a conclusive `Empty` if it did not."""
    settle: float = 30.0
    """Seconds after the body exited before "it did not happen" is believed."""
    idempotent: bool = False
    """The service drops a second request with the same `Call.key`, so sending again is safe."""
    repeatable: bool = False
    """Identical calls are separate effects, as with a shell command."""

    if TYPE_CHECKING:

        @property
        def preview(self) -> Hook | None: ...
        @property
        def undo(self) -> UndoHook | None: ...

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", names("key", () if self.key is None else self.key))
        object.__setattr__(self, "ignore", names("ignore", self.ignore))
        for option, parameters in (("verify", ["call"]), ("preview", ["call"]), ("undo", ["call", "value"])):
            hook = getattr(self, option)
            if hook is not None or (self.label, option) in (("reversible", "undo"), ("dry_runnable", "preview")):
                require_hook(option, hook, *parameters)
                effect = getattr(getattr(hook, "__toolsdk__", None), "effect", None)
                require(not isinstance(effect, Write), f"`{option}` cannot be a write tool. Pass the plain function.")
        require(is_number(self.settle) and self.settle >= 0, f"`settle` is seconds, 0 or more, not {self.settle!r}.")
        for option in ("idempotent", "repeatable"):
            require(isinstance(getattr(self, option), bool), f"`{option}` is True or False.")
        require(
            not (self.repeatable and self.key),
            "`key` makes identical calls one effect and `repeatable` makes them many. Keep one of the two.",
        )


@final
@dataclass(frozen=True)
class Reversible(Write):
    """A write that `undo(call, value)` takes back. It needs no approval by default."""

    label: ClassVar[str] = "reversible"
    asks: ClassVar[bool] = False

    undo: UndoHook
    _: KW_ONLY
    preview: Hook | None = None


@final
@dataclass(frozen=True)
class DryRunnable(Write):
    """A write whose outcome `preview(call)` shows beforehand. The approval is bound to that preview."""

    label: ClassVar[str] = "dry_runnable"

    preview: Hook
    _: KW_ONLY
    undo: UndoHook | None = None


@final
@dataclass(frozen=True)
class Irreversible(Write):
    """A write that cannot be previewed or taken back. It needs approval by default."""

    label: ClassVar[str] = "irreversible"
    preview: ClassVar[None] = None
    undo: ClassVar[None] = None


Effect: TypeAlias = ReadOnly | Reversible | DryRunnable | Irreversible
