"""Asks the git program about the repository that a directory is in, and changes nothing there."""

import os
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_KEPT_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_SYSTEM", "GIT_EXEC_PATH")


class GitError(Exception):
    """git is missing, or refused."""


def git(directory: Path, *arguments: str, stdin: str = "", **variables: str) -> str:
    """Its output. Bytes that are not UTF-8 survive the way out and back in."""
    # A hook's GIT_DIR or GIT_INDEX_FILE would point every command at another repository.
    env = {name: value for name, value in os.environ.items() if name in _KEPT_VARIABLES or not name.startswith("GIT_")}
    env |= {"GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **variables}
    command = ["git", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", *arguments]
    try:
        done = subprocess.run(command, cwd=directory, env=env, input=os.fsencode(stdin), capture_output=True)
    except FileNotFoundError:
        raise GitError("git is not installed on the host") from None
    if done.returncode:
        raise GitError(os.fsdecode(done.stderr).strip().partition("\n")[0])
    return os.fsdecode(done.stdout)


class IndexEntry(NamedTuple):
    """`tag` is "S" for a file that a sparse checkout leaves out. `fields` are the mode, object and stage."""

    tag: str
    fields: str
    name: str


@dataclass
class Repository:
    """A repository as seen from `directory`, which is its top or is below it. Names are relative to `directory`."""

    top: Path
    directory: Path

    @classmethod
    def around(cls, directory: Path) -> "Repository | None":
        top = next((each for each in (directory, *directory.parents) if os.path.exists(each / ".git")), None)
        return cls(top, directory) if top else None

    @property
    def prefix(self) -> str:
        return "".join(f"{part}/" for part in self.directory.relative_to(self.top).parts)

    def ask(self, *arguments: str, stdin: str = "") -> str:
        return git(self.directory, *arguments, stdin=stdin).removesuffix("\n")

    def ask_or(self, default: str, *arguments: str) -> str:
        try:
            return self.ask(*arguments)
        except GitError:
            return default

    def path(self, name: str) -> Path:
        """Where a file of `.git` really is: a linked worktree shares most of them."""
        return self.directory / self.ask_or(str(self.top / ".git" / name), "rev-parse", "--git-path", name)

    @cached_property
    def object_format(self) -> str:
        return self.ask_or("sha1", "rev-parse", "--show-object-format")

    @cached_property
    def index(self) -> list[IndexEntry]:
        records = self.ask_or("", "ls-files", "-z", "--stage", "-t").split("\0")[:-1]
        return [IndexEntry(record[0], *record[2:].split("\t", 1)) for record in records]
