"""A coding agent's usual tools, which know nothing of toolsdk, and how they are wrapped."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from toolsdk import Call, ReadOnly, Reversible, read_more, tool


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {
            # Git must not pick up the user's identity, hooks or signing key.
            "HOME": str(self.root),
            "XDG_CONFIG_HOME": str(self.root),
            "GIT_CONFIG_NOSYSTEM": "1",
            # Python trusts a .pyc file if its source has the same size and was changed in the same second.
            "PYTHONDONTWRITEBYTECODE": "1",
            "NO_COLOR": "1",
        }

    def shell(self, command: str) -> dict[str, Any]:
        """Run a command, starting in the repository's root. This is no sandbox."""
        start = time.monotonic()
        done = subprocess.run(
            command, shell=True, cwd=self.root, env=self.environment, input="", capture_output=True, text=True
        )
        duration_ms = round(1000 * (time.monotonic() - start))
        return {"stdout": done.stdout, "stderr": done.stderr, "exit_code": done.returncode, "duration_ms": duration_ms}

    def read(self, path: str) -> str:
        """Read a file."""
        return self.inside(path).read_bytes().decode()

    def search(self, text: str) -> list[str]:
        """Find the lines that hold this text, each as path:number:line."""
        paths = sorted(path.relative_to(self.root) for path in self.root.rglob("*") if path.is_file())
        return [
            f"{path}:{number}:{line}"
            for path in paths
            if ".git" not in path.parts
            for number, line in enumerate(self.read(str(path)).splitlines(), 1)
            if text in line
        ]

    def edit(self, path: str, old: str, new: str) -> str:
        """Replace text that occurs exactly once in a file."""
        text = self.read(path)
        if text.count(old) != 1:
            raise ValueError(f"The old text occurs {text.count(old)} times in {path}. It must occur once.")
        self.inside(path).write_bytes(text.replace(old, new).encode())
        return f"Edited {path}."

    def create(self, path: str, text: str) -> str:
        """Create a file that does not exist yet."""
        full, data = self.inside(path), text.encode()
        full.parent.mkdir(parents=True, exist_ok=True)
        with full.open("xb") as file:
            file.write(data)
        return f"Created {path}."

    def inside(self, path: str) -> Path:
        full = (self.root / path).resolve()
        if not full.is_relative_to(self.root):
            raise ValueError(f"{path} is outside the repository. Give a path from its root.")
        return full


def wrapped(workspace: Workspace) -> list[Callable[..., Any]]:
    """All that toolsdk is told: what each tool does to the world. A shell may do anything, so it has no effect."""

    def edit_back(call: Call, _: str) -> None:
        workspace.edit(call.args["path"], old=call.args["new"], new=call.args["old"])

    def remove(call: Call, _: str) -> None:
        workspace.inside(call.args["path"]).unlink()

    # An exception in a write leaves its outcome unknown, for a person to settle. These come before any change.
    refused: dict[type[Exception], Literal["rejected"]] = {
        ValueError: "rejected",
        FileNotFoundError: "rejected",
        FileExistsError: "rejected",
    }
    return [
        tool(workspace.shell),
        tool(workspace.read, effect=ReadOnly()),
        tool(workspace.search, effect=ReadOnly()),
        tool(workspace.edit, effect=Reversible(undo=edit_back), errors=refused),
        tool(workspace.create, effect=Reversible(undo=remove), errors=refused),
        read_more,
    ]
