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
    """A write that cannot be previewed or taken back. It needs approval by default.

    These details hold for `Reversible` and `DryRunnable` too.

    The `key` option:
        - If ids are unique only within a tenant, give the run a tenant, or put the injected tenant in the key.
        - A caller with the same key and a different injected secret gets `conflict`.

    Which calls are the same:
        - `100` equals `100.00`.
        - A deploy may add an argument with a default, or change the default of one that both calls left out.
        - An argument that is a live object cannot be compared, and raises `UsageError`.
        - The methods of two instances need different names: `tool(account.pay, name="pay_savings")`.
        - If an argument in `ignore` is reworded while its approval is open, the call runs with the words that the
          approver was shown.
        - Models reuse call ids, so an id alone never identifies a write. An identical call with the same `call_id`
          replays unless `run.progress()` or another write under that id has come since, or the write is known not to
          have happened.
        - The outcomes that a model has not heard come from `resume()`, `resolve`, a late finish or a denial in the
          inbox.
        - While the first call runs, an identical one waits for as long as its retries last. If a resume is running the
          first, it waits up to `Policy.max_wait` before those.
        - A later identical call is asked about, and not replayed, because "book, cancel, book" may be meant.

    Unknown outcomes:
        The log and the trace say which option would have settled an unknown outcome.

        While a dry-runnable or irreversible tool has an unknown outcome in a run, its other unkeyed calls need approval
        as repeats, so that a reworded call does not charge again. While another process is running such a write, they
        give `in_progress`.

        "It did not happen" is not believed from `verify` while the function may still be running. `settle` counts from
        when it ended:

        - If it was abandoned at its `timeout`, it ends when its thread does.
        - If it failed and left a task or a `to_thread` call running, it ends when those do. Until then, "it did not
          happen" needs a person.
        - If its process died on the same host, and in the same container, as the next caller, it ends when that caller
          finds it gone. The call then waits out `settle` itself, if that is at most `Policy.max_wait`.
        - If its process is silent, stopped or on another host, it never counts as ended, so a person is needed.
    """

    label: ClassVar[str] = "irreversible"
    preview: ClassVar[None] = None
    undo: ClassVar[None] = None


Effect: TypeAlias = ReadOnly | Reversible | DryRunnable | Irreversible
