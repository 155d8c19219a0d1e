"""Keeps the scratch directories within their quota."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from .tree import list_proc

MAX_FILES = 50_000
MAX_DEPTH = 64


class Quota:
    """Counts what the directories have gained since the sandbox started."""

    def __init__(self, directories: Sequence[str], megabytes: int) -> None:
        self._directories = directories
        self._megabytes = megabytes
        self._accepted = self._latest = self._scan(float("inf"))[0]
        self._accepted_at = time.time()
        self._exceeded = False
        self._max_bytes = (megabytes << 20) + sum(self._accepted.values())
        self._max_files = MAX_FILES + len(self._accepted)

    @property
    def is_quick(self) -> bool:
        return len(self._latest) < 200

    def excess(self, pids: Iterable[int] = ()) -> str | None:
        """Why the directories are over the quota, if they are. Deleted files count while `pids` hold them open."""
        self._latest, complete = self._scan(self._max_files)
        self._exceeded = not complete or sum(self._latest.values()) + _deleted_bytes(pids) >= self._max_bytes
        if not complete:
            return f"The code made over {MAX_FILES:,} files, or a tree over {MAX_DEPTH} deep; its new files are gone."
        if self._exceeded:
            return f"The code filled the scratch directory (the limit is {self._megabytes} MB); its new files are gone."
        return None

    def accept(self) -> None:
        self._accepted, self._accepted_at = self._latest, time.time()

    def prune_if_exceeded(self) -> None:
        """Undo the growth since `accept`. No code may be running."""
        if not (self._exceeded or self.excess()):
            return
        self._exceeded, self._latest = False, self._accepted
        pending = list(self._directories)
        while pending:
            for entry in _entries(pending.pop()):
                with suppress(OSError):
                    status, size = entry.stat(follow_symlinks=False), self._accepted.get(entry.path)
                    if size is None and status.st_ctime >= self._accepted_at - 0.02:  # file times are coarse
                        remove_tree(entry.path)
                    elif stat.S_ISDIR(status.st_mode):
                        pending.append(entry.path)
                    elif stat.S_ISREG(status.st_mode) and size is not None and status.st_size > size:
                        os.truncate(entry.path, size)

    def _scan(self, max_files: float) -> tuple[dict[str, int], bool]:
        sizes: dict[str, int] = {}
        pending = [(directory, 0) for directory in self._directories]
        while pending:
            directory, depth = pending.pop()
            if depth > MAX_DEPTH or len(directory) > 3500 or len(sizes) > max_files:
                return sizes, False
            for entry in _entries(directory):
                with suppress(OSError):
                    sizes[entry.path] = entry.stat(follow_symlinks=False).st_size
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((entry.path, depth + 1))
        return sizes, len(sizes) <= max_files


def remove_tree(path: str) -> None:
    """Remove a file or a directory of any depth and any permissions, following no link."""
    if os.path.islink(path) or not os.path.isdir(path):
        with suppress(OSError):
            os.unlink(path)
        return
    pending, emptied = [path], []
    while pending:
        directory = pending.pop()
        for entry in _entries(directory):
            with suppress(OSError):
                if not entry.is_dir(follow_symlinks=False):
                    os.chmod(directory, 0o700)
                    os.unlink(entry.path)
                    continue
                with suppress(OSError):
                    os.rmdir(entry.path)  # most are empty
                    continue
                # Moved to the top, so that no path grows past what the system accepts.
                moved = os.path.join(path, f".{os.urandom(8).hex()}")
                for parent in (directory, entry.path):
                    os.chmod(parent, 0o700)
                os.rename(entry.path, moved)
                pending.append(moved)
        emptied.append(directory)
    for directory in reversed(emptied):
        with suppress(OSError):
            os.rmdir(directory)


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        if not os.access(directory, os.R_OK | os.X_OK) and stat.S_ISDIR(os.lstat(directory).st_mode):
            os.chmod(directory, 0o700)
        with os.scandir(directory) as entries:
            return list(entries)
    except OSError:
        return []


def _deleted_bytes(pids: Iterable[int]) -> int:
    sizes = {}
    for pid in pids:
        for descriptor in list_proc(f"{pid}/fd"):
            with suppress(OSError):
                status = os.stat(f"/proc/{pid}/fd/{descriptor}")
                if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                    sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())
