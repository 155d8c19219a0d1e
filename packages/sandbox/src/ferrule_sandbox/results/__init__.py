"""What a run leaves besides its answer, read from its snapshots."""

from __future__ import annotations

import stat
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from ferrule.snapshots import FileEntry, FileState, Snapshot
from ferrule_sandbox._exchange import SCRATCH_FOLDER
from ferrule_sandbox.results._answers import replace_paths
from ferrule_sandbox.results._files import Files, Folder, HeldPath, numbered
from ferrule_sandbox.workspace import is_result

if TYPE_CHECKING:
    from ferrule.stores import RunStore
    from ferrule_sandbox.workspace import Changes

__all__ = ["Files", "Folder", "Results"]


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
        self._entries = dict(state.files)
        self.files = Files(_made(snapshots, state), read)
        self.changes: Changes | None = None
        if state.workspace:
            from ferrule_sandbox.workspace import Changes

            base, current, *earlier = map(_outside_home, (state.given, state.files, *state.earlier))
            self.changes = Changes(Path(state.workspace.source), base, current, read, earlier)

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

    def _on_host(self, path: PurePath) -> PurePath:
        name = path.as_posix()
        if path.is_absolute():
            scratch = None if isinstance(path, HeldPath) else SCRATCH_FOLDER.search(name)
            name = name[scratch.end() + 1 :] or "." if scratch else ""
        elif name == ".":  # more likely the caller's directory
            return path
        below = "" if name == "." else name + "/"
        found = {
            each: entry
            for each, entry in _outside_home(self._entries).items()
            if name and (each == name or each.startswith(below)) and not stat.S_ISLNK(entry.mode)
        }
        return self.files.place(name, found) if found else path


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
