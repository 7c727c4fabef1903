"""Where a ledger is, when the program names none. It belongs to the project, wherever the program is started from."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from toolsdk._errors import LedgerError

LEDGER = Path(".toolsdk", "ledger.db")
_PROJECT_FILES = (".git", ".hg", "pyproject.toml", "setup.py", "requirements.txt")
_TEST_FILE = r"conftest|tests?|test_.*|.*_test"
_DEEPEST_FOLDER = 3


def default_path() -> Path:
    """A ledger that exists is always preferred: an empty one beside it would let every write run again."""
    here = Path.cwd()
    start = _program_folder() or here
    root = next(filter(_is_project, (start, *start.parents)), start)
    own = next((folder for folder in _up_to_repository(start) if _has_ledger(folder)), None)
    if not (here / LEDGER).exists():
        others = [own] if own else list(_ledgers_below(root, _DEEPEST_FOLDER)) if _is_project(root) else []
    else:
        others = [here] if own is None or here.is_relative_to(own) else [own, here]
    if others[1:]:
        raise LedgerError(
            f"There are ledgers at both {others[0] / LEDGER} and {others[1] / LEDGER}, and a write that one holds "
            "would run again in the other. Name this program's with TOOLSDK_LEDGER or Toolbox(ledger=...)."
        )
    return (others[0] if others else root) / LEDGER


def keep_out_of_git(ledger: Path) -> None:
    """The ledger holds arguments and results, and a checkout of an older copy would forget writes."""
    with contextlib.suppress(OSError), ledger.with_name(".gitignore").open("x") as file:
        file.write("*\n")


def _program_folder() -> Path | None:
    """Of the script that was started, or else of the outermost code of the user's that a server or worker has called.

    A test is no program: it changes its working directory to get a ledger of its own.
    """
    callers = [frame.f_globals for frame, _ in traceback.walk_stack(None)]
    for names in (getattr(sys.modules.get("__main__"), "__dict__", {}), *reversed(callers)):
        file = Path(names.get("__file__") or "")
        if file.is_file() and not _is_installed(file):
            folders = () if re.fullmatch(_TEST_FILE, file.stem) else file.resolve().parents
            return next((folder for folder in folders if not (folder / "__init__.py").exists()), None)
    return None


def _is_installed(file: Path) -> bool:
    in_library = file.is_relative_to(Path(os.__file__).parent) or file.is_relative_to(Path(__file__).parents[1])
    is_command = file.parent.name in ("bin", "Scripts") and file.suffix != ".py"
    return in_library or is_command or not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _PROJECT_FILES)


def _has_ledger(folder: Path) -> bool:
    """Whoever can write to a ledger can approve, so one in a folder that anybody may write to is not trusted."""
    return os.path.exists(folder / LEDGER) and (os.name != "posix" or not folder.stat().st_mode & 0o002)


def _up_to_repository(start: Path) -> Iterator[Path]:
    """The folders of the project. Above it, only those of a repository that holds it."""
    folders = [start, *start.parents]
    repository = next((folder for folder in folders if os.path.exists(folder / ".git")), None)
    top = repository or next(filter(_is_project, folders), folders[-1])
    yield from folders[: folders.index(top) + 1]


def _ledgers_below(folder: Path, depth: int) -> Iterator[Path]:
    """Those of a program that has always been started from a folder inside its project."""
    with contextlib.suppress(OSError):
        for inner in sorted(folder.iterdir()) if depth else ():
            if inner.is_dir() and not (inner.name.startswith(".") or inner.is_symlink() or _is_project(inner)):
                yield from [inner] if _has_ledger(inner) else _ledgers_below(inner, depth - 1)
