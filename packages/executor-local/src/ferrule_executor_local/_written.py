"""The result files of code that runs in the host: those that it writes below the working directory."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from ferrule.snapshots import CHUNK_BYTES, Blobs, FileEntry, Snapshot

MAX_BYTES = 1 << 30

_paths: ContextVar[set[str] | None] = ContextVar("written_paths", default=None)


class WrittenFiles:
    """The directory is shared with other programs, so comparing it before and after would claim their files too."""

    def __init__(self) -> None:
        self.blobs: Blobs | None = None
        self._paths: set[str] = set()
        self._root = ""

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self.blobs is not None:
            _install_hook()
            self._root = self._root or os.path.realpath(".")
        token = _paths.set(None if self.blobs is None else self._paths)
        try:
            yield
        finally:
            _paths.reset(token)

    def take(self) -> Snapshot | None:
        paths, self._paths = map(Path, self._paths), set()
        inside = {path.relative_to(self._root): path for path in paths if path.is_relative_to(self._root)}
        visible = {name: path for name, path in inside.items() if not any(part[0] == "." for part in name.parts)}
        files = {name.as_posix(): self._entry(path) for name, path in visible.items()}
        return Snapshot(files, wrote_outside=True) if files else None

    def _entry(self, path: Path) -> FileEntry | None:
        assert self.blobs is not None
        try:
            if not stat.S_ISREG((status := path.lstat()).st_mode) or status.st_size > MAX_BYTES:
                return None
            with path.open("rb") as file:
                chunks = list(map(self.blobs.put, iter(lambda: file.read(CHUNK_BYTES), b"")))
                return FileEntry(status.st_mode, file.tell(), status.st_mtime_ns, chunks)
        except OSError:
            return None


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename", "os.remove", "sqlite3.connect") or (paths := _paths.get()) is None:
        return
    if event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR):
        named = arguments[: 2 if event == "os.rename" else 1]
        paths.update(os.path.realpath(os.fsdecode(each)) for each in named if not isinstance(each, int))
