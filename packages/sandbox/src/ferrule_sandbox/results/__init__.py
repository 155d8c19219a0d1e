"""What a run leaves besides its answer, read from its snapshots."""

from __future__ import annotations

import posixpath
import re
import stat
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath, PureWindowsPath
from typing import TYPE_CHECKING, Any

from ferrule.snapshots import FileEntry, FileState, Snapshot
from ferrule_sandbox._calls import SCRATCH_DIRECTORY
from ferrule_sandbox.results._answers import replace_paths
from ferrule_sandbox.results._files import Files, HeldPath, HeldText, numbered
from ferrule_sandbox.workspace import is_result

if TYPE_CHECKING:
    from ferrule.stores import RunStore
    from ferrule_sandbox.workspace import Changes

__all__ = ["Files", "Results"]

_HOME = ".home"  # where the copies of temporary files go


class Results:
    """
    Args:
        snapshots: Those of one task, each with the scope of its agent: empty for the task's own.
        state: The files of that agent's sandbox.
        read: Gives a blob.

    Attributes:
        files: What the task's code made or changed. A sub-agent's file whose name is taken gets a number.
        changes: None without a workspace.
    """

    def __init__(
        self, snapshots: Iterable[tuple[str, Snapshot]], state: FileState, read: Callable[[str], bytes]
    ) -> None:
        snapshots = list(snapshots)
        self._entries = {_HOME + name if name[0] == "/" else name: entry for name, entry in state.files.items()}
        self._directory = state.directory
        self._is_on_windows = bool(PureWindowsPath(state.directory).drive)
        self.files = Files(_made(snapshots, state), read)
        self.changes: Changes | None = None
        if problem := {scope: snapshot.problem for scope, snapshot in snapshots}.get(""):
            warnings.warn(f"The result files are missing or out of date. {problem}", RuntimeWarning, stacklevel=1)
        if state.workspace:
            from ferrule_sandbox.workspace import Changes

            base, current, *earlier = map(_outside_home, (state.given, state.files, *state.earlier))
            self.changes = Changes(Path(state.workspace.source), base, current, read, earlier, problem=problem or None)

    @classmethod
    def of_stored_run(cls, store: RunStore, run_id: str) -> Results:
        """Those of its latest task, without an agent or a sandbox."""
        snapshots = store.load(run_id).snapshots()
        start = max(index for index, each in enumerate(snapshots) if each == ("", None))
        latest = [(scope, snapshot) for scope, snapshot in snapshots[start:] if snapshot]
        return cls(latest, FileState.of(snapshots), store.blob_reader(run_id))

    def relocate(self, answer: Any) -> Any:
        """The answer, with each path that names one of the sandbox's files replaced by that of a copy on the host."""
        return replace_paths(answer, self._on_host)

    def _on_host(self, value: PurePath | str) -> PurePath | str:
        if isinstance(value, str):
            return self._in_text(value) if self._directory and self._directory in value else value
        name = value.as_posix()
        if not value.is_absolute():
            return (name != "." and self._copy_of(name)) or value  # "." is more likely the caller's directory
        if self._directory and name.startswith(home := posixpath.dirname(self._slashed(self._directory)) + "/home/"):
            return self._copy_of(f"{_HOME}/{name.removeprefix(home)}") or value
        scratch = None if isinstance(value, HeldPath) else SCRATCH_DIRECTORY.search(name)
        return (scratch and self._copy_of(name[scratch.end() + 1 :])) or value

    def _in_text(self, text: str) -> str:
        paths: list[Path] = []

        def replace(mention: re.Match[str]) -> str:
            if path := self._copy_of(self._slashed(mention[1] or "")):
                paths.append(path)
            return str(path or mention[0])

        slashed, separator = self._slashed(text), r"[/\\]" if self._is_on_windows else "/"
        named = sorted((name for name in self._entries if f"/{name}" in slashed), key=len, reverse=True)
        names = "|".join(map(re.escape, named)).replace("/", separator)
        held = HeldText(re.sub(f"{re.escape(self._directory)}(?:{separator}({names}))?", replace, text))
        held.paths = paths
        return held

    def _slashed(self, text: str) -> str:
        return text.replace("\\", "/") if self._is_on_windows else text

    def _copy_of(self, name: str) -> Path | None:
        """Of a file or a directory. For the sandbox's own directory, only the results are copied."""
        if (entry := self._entries.get(name)) and stat.S_ISLNK(entry.mode):
            target = entry.chunks[0].removeprefix(self._directory + "/")
            name = target if target != entry.chunks[0] else posixpath.normpath(f"{name}/../{target}")
        if name in self.files.saved and self._entries.get(name) == self.files.entry_of(name):
            return self.files.saved[name]
        if not name:
            return self.files.place(".", {each: self.files.entry_of(each) for each in self.files})
        within = (item for item in self._entries.items() if item[0] == name or item[0].startswith(name + "/"))
        found = {each: entry for each, entry in within if not stat.S_ISLNK(entry.mode)}
        return self.files.place(name, found) if found else None


def _made(snapshots: Iterable[tuple[str, Snapshot]], state: FileState) -> dict[str, FileEntry]:
    sandboxes = {"": FileState(given=dict(state.given))}
    for scope, snapshot in snapshots:
        sandboxes.setdefault(scope, FileState()).add(snapshot)
    made: dict[str, FileEntry] = {}
    for sandbox in sandboxes.values():
        for name, entry in _outside_home(sandbox.files).items():
            is_new = name not in sandbox.given or sandbox.given[name].chunks != entry.chunks
            if is_new and stat.S_ISREG(entry.mode) and is_result(name):
                free = next(each for each in numbered(name) if made.get(each, entry).chunks == entry.chunks)
                made[free] = entry
    return dict(sorted(made.items()))


def _outside_home(files: Any) -> dict[str, FileEntry]:
    return {name: entry for name, entry in files.items() if not name.startswith("/")}
