"""Checks changes against the user's directory, and turns them into the steps of a journal."""

import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ferrule_sandbox.workspace._errors import ChangesError, ConflictError
from ferrule_sandbox.workspace._journal import (
    EMPTY_DIRECTORY,
    JOURNAL,
    Create,
    Disturbed,
    Remove,
    commit,
    locked,
    stamp,
    write_durably,
)
from ferrule_sandbox.workspace._names import link_stays_inside, parents, some_of
from ferrule_sandbox.workspace._versions import EXECUTABLE, LINK, Change, Disk, ReadBlob, Version


def apply_changes(
    root: Path, changes: Sequence[Change], read: ReadBlob, kept: Collection[str], lock: list[int]
) -> None:
    """Directories that become empty are removed, unless they are `kept`."""
    for name, _, new in changes:
        if new and new.mode == LINK and not link_stays_inside(name, new.chunks[0]):
            raise ChangesError(
                f"Nothing was applied: the link {name!r} leads to {new.chunks[0]!r}, which may be outside the "
                "workspace or in .git. Have the agent remove it, or make it a plain relative link."
            )
    # Stamped before they are read, so that the journal notices any edit that the comparison misses.
    removals = [Remove(name, stamp(root / name)) for name, old, _ in changes if old]
    disk = Disk(root)
    conflicts = [name for name, old, _ in changes if disk.version(name) != old]
    if not conflicts:
        removals += _emptied_directories(disk, changes, kept)
        creations = _creations(disk, changes, read)
        leaving = {step.name for step in removals}
        conflicts = [name for name, _ in creations if disk.entry(name) and name not in leaving]
    if conflicts:
        raise _conflict(root, conflicts)
    try:
        commit(root, [*removals, *creations], lock)
    except Disturbed as error:
        raise (_unfinished(root, error) if os.path.lexists(root / JOURNAL) else _conflict(root, error.args)) from None


@contextmanager
def exclusive(root: Path) -> Iterator[list[int]]:
    """The directory, with no other apply under way or half done."""
    with ExitStack() as stack:
        try:
            lock = stack.enter_context(locked(root))
        except Disturbed as error:
            raise _unfinished(root, error) from None
        yield lock


def _emptied_directories(disk: Disk, changes: Sequence[Change], kept: Collection[str]) -> list[Remove]:
    leaving = {name for name, old, _ in changes if old}
    candidates = {parent for name in leaving for parent in parents(name)}
    for name, _, new in changes:
        if new and disk.is_directory(name):  # a file takes a directory's place
            candidates.update(Path(path).relative_to(disk.root).as_posix() for path, *_ in os.walk(disk.root / name))
    removals = []
    for directory in sorted(candidates.difference(kept), reverse=True):
        if all(f"{directory}/{each}" in leaving for each in disk.listing(directory)):
            leaving.add(directory)
            removals.append(Remove(directory, EMPTY_DIRECTORY))
    return removals


def _creations(disk: Disk, changes: Sequence[Change], read: ReadBlob) -> list[Create]:
    needed = sorted({parent for name, _, new in changes if new for parent in parents(name)})
    steps = [Create(name, Path.mkdir) for name in needed if not disk.is_directory(name)]
    for name, old, new in changes:
        if new:
            replaced = (disk.root / name).stat() if old and old.mode != LINK else None
            steps.append(Create(name, partial(_write, new, read, replaced)))
    return steps


def _write(version: Version, read: ReadBlob, replaced: os.stat_result | None, path: Path) -> None:
    if version.mode == LINK:
        path.symlink_to(version.chunks[0])
        return
    executable = version.mode == EXECUTABLE
    if replaced is None:
        write_durably(path, version.content(read), 0o777 if executable else 0o666)
        return
    write_durably(path, version.content(read), 0o600)
    permissions = replaced.st_mode & 0o777
    if executable != bool(permissions & stat.S_IXUSR):  # who may read it may run it
        permissions = permissions | stat.S_IXUSR | (permissions & 0o044) >> 2 if executable else permissions & 0o666
    if os.name == "posix" and os.geteuid() == 0:  # root in a container must not take over a mounted project
        os.chown(path, replaced.st_uid, replaced.st_gid)
    path.chmod(permissions)


def _conflict(root: Path, names: Sequence[str]) -> ConflictError:
    return ConflictError(
        f"Nothing was applied, because {root} differs from what the agent started with in {some_of(names)}. "
        "Undo or move aside what is there and apply again, or merge the diff by hand.",
        names,
    )


def _unfinished(root: Path, error: Disturbed) -> ChangesError:
    return ChangesError(
        f"An interrupted apply in {root} cannot be undone, because {error.args[0]!r} has changed since. "
        f"Move that aside and try again. The files that were replaced are in {root / JOURNAL}."
    )
