"""Keeps uploaded files, and lets the code of one conversation read them."""

import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ferrule.agents import BaseAgent, CodeAgent, ToolCallingAgent
from ferrule.errors import ConfigurationError
from ferrule.policy import site_policy
from ferrule.registry import Registry, file_access_of
from ferrule_cli import describe_files, grant_covering, sandboxed_agents, upload_names

MAX_FILES = 20
MAX_FILE_MB = 100
MAX_CONVERSATION_MB = 500


def check(files: Sequence[Path], allowed_types: Collection[str] | None) -> None:
    if len(files) > MAX_FILES:
        raise ConfigurationError(f"A message takes {MAX_FILES} files, not {len(files)}: send the rest in another.")
    endings = tuple("." + kind.lower().lstrip(".") for kind in allowed_types or ())
    for file in files:
        if allowed_types is not None and not file.name.lower().endswith(endings):
            raise ConfigurationError(f"{file.name} is not of an allowed type: upload one of {', '.join(endings)}.")
        if not file.is_file():
            raise ConfigurationError(f"{file.name} is no longer here: attach it again.")
        if file.stat().st_size > MAX_FILE_MB << 20:
            raise ConfigurationError(f"{file.name} is over {MAX_FILE_MB} MB: upload a part of it.")


def keep(file: Path, directory: Path) -> Path:
    """Copy a file into the directory, under a name that code can type and that replaces nothing."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = upload_names(file.name)
    while True:
        path = directory / next(names)
        with suppress(FileExistsError), file.open("rb") as source, path.open("xb") as target:
            shutil.copyfileobj(source, target)
            return path


def refuse_if_readable(root: Path, agent: BaseAgent) -> None:
    """Code that may read the whole upload directory could read every visitor's files."""
    if grant := grant_covering(root, agent):
        option, granted = grant
        raise ConfigurationError(
            f"The upload directory {root} is within {granted}, which all code can read ({option}), so "
            "visitors could read each other's files: choose a directory outside it."
        )


class Uploads:
    """The files of one conversation. Code reads them in place if all of the agent's can; otherwise it gets copies."""

    def __init__(self, folder: Path, agent: BaseAgent) -> None:
        self.folder = folder
        self._as_copies = any(map(_needs_copies, sandboxed_agents(agent)))
        self._sent: WeakKeyDictionary[object, set[Path]] = WeakKeyDictionary()

    def add(self, files: Sequence[Path]) -> list[Path]:
        if sum(file.stat().st_size for file in [*self._files(), *files]) > MAX_CONVERSATION_MB << 20:
            raise ConfigurationError(f"A conversation holds {MAX_CONVERSATION_MB} MB of files: start a new one.")
        return [keep(file, self.folder) for file in files]

    def describe(self, files: Sequence[Path]) -> str:
        """Each file's path as the code finds it, its size and its first lines."""
        described = describe_files("", {"no_folder": True}, map(str, files))
        for file in files if self._as_copies else ():
            described = described.replace(repr(str(file)), repr(file.name), 1)
        return described

    def share_with(self, executor: Any, is_shared: bool) -> None:
        """Call this within each run, before its code. A shared executor is emptied between visitors, so it gets all."""
        access = file_access_of(executor)
        if self._as_copies and "send" in access:
            sent = set() if is_shared else self._sent.setdefault(executor, set())
            for file in set(self._files()) - sent:
                executor.send_file(file)
                sent.add(file)
        elif "read" in access:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # a sandbox takes no new grant once it runs
            executor.grant_read([str(self.folder)])

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _files(self) -> list[Path]:
        return list(self.folder.iterdir()) if self.folder.is_dir() else []


def _needs_copies(agent: CodeAgent | ToolCallingAgent) -> bool:
    access = file_access_of(agent.executor or Registry("executor").resolve(agent.executor_type))
    reads_in_place = "read" in access and "files" not in access  # a container's engine may be on another machine
    return "send" in access and not (reads_in_place and agent.executor is None and not site_policy().fixes("read"))
