"""Private copies that take the writes of a repeated block, in place of the caller's files."""

from __future__ import annotations

import os
from contextlib import suppress
from io import FileIO
from itertools import count
from typing import Any

from ..wire import write_all

MAX_COPIED_BYTES = 64 << 20

# The real functions: those in `os` are about to be replaced.
_open, _rename, _unlink = os.open, os.rename, os.unlink


class Overlay:
    """The frontier is the log's last entry. Whatever was written before it is in the real files. What is written
    between it and the next step may be there in part, so it is reconciled then, and the real files take over."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._numbers = count()
        self._by_path: dict[str, str] = {}
        self._opened: list[_Opened] = []

    def find(self, path: str) -> str | None:
        return self._by_path.get(path)

    def open(self, path: str, flags: int, size: int) -> int:
        """A descriptor for the copy. `size` is the file's size when the first run opened it."""
        self._forget_closed()
        if path not in self._by_path:
            with FileIO(self._add(path), "w") as copy:
                if not flags & os.O_TRUNC:
                    copy.write(_content(path, 0, min(size, MAX_COPIED_BYTES)))
                    copy.truncate(size)
        descriptor = _open(self._by_path[path], flags & ~os.O_EXCL)
        self._opened.append(_Opened(path, flags, descriptor, self._by_path[path]))
        return descriptor

    def fill(self, path: str, content: Any) -> None:
        """Start the copy with the content that the first run found."""
        _write(self._add(path), "w", content)

    def open_content(self, content: Any) -> int:
        """A descriptor from which this can be read."""
        _write(name := self._new_name(), "w", content)
        try:
            return _open(name, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        finally:
            with suppress(OSError):
                _unlink(name)

    def adopt(self, scratch_file: str, path: str) -> None:
        _rename(scratch_file, self._add(path))

    def move(self, source: str, target: str | None) -> None:
        shadow = self._by_path.pop(source, None)
        if target:
            self._by_path.pop(target, None)
        if target and shadow:
            self._by_path[target] = shadow
        for each in self._opened:
            if each.path == source:
                each.path = target or os.devnull

    def mark_frontier(self, just_opened: bool = False) -> None:
        self._forget_closed()
        for each in self._opened:
            each.mark(certain=not (just_opened and each is self._opened[-1]))
        for path in self._by_path.keys() - {each.path for each in self._opened}:  # others may have changed it since
            with suppress(OSError):
                _unlink(self._by_path.pop(path))

    def settle(self) -> None:
        while self._opened:
            self._opened.pop(0).hand_over()
        while self._by_path:
            with suppress(OSError):
                _unlink(self._by_path.popitem()[1])

    def _forget_closed(self) -> None:
        for each in [each for each in self._opened if not each.is_open()]:
            self._opened.remove(each)
            each.release()

    def _add(self, path: str) -> str:
        self._by_path[path] = self._new_name()
        return self._by_path[path]

    def _new_name(self) -> str:
        return os.path.join(self._directory, f".replayed-{os.getpid()}-{next(self._numbers)}")


class _Opened:
    def __init__(self, path: str, flags: int, descriptor: int, shadow: str) -> None:
        self.path, self._flags, self._descriptor = path, flags, descriptor
        self._shadow = FileIO(shadow)
        self._certain = False
        self._known_size = 0
        self._known_hash: int | None = None

    def is_open(self) -> bool:
        try:
            return os.path.sameopenfile(self._descriptor, self._shadow.fileno())
        except OSError:
            return False

    def release(self) -> None:
        self._shadow.close()

    def mark(self, certain: bool) -> None:
        self._certain = certain
        self._known_size = os.fstat(self._shadow.fileno()).st_size
        self._known_hash = hash(self._read(0)) if certain and not self._flags & os.O_APPEND else None

    def hand_over(self) -> None:
        if self._flags & os.O_APPEND:
            new = self._read(self._known_size)
            there = _content(self.path, self._known_size, len(new))
            missing = new[len(there) :] if new.startswith(there) else new
            if missing or not self._certain:
                _write(self.path, "a", missing)
        elif hash(content := self._read(0)) != self._known_hash:
            _write(self.path, "w", content)
        if self.is_open():
            with suppress(FileNotFoundError):  # someone has removed it since, so the writes go nowhere, as they would
                real = _open(self.path, self._flags & ~(os.O_CREAT | os.O_EXCL | os.O_TRUNC))
                os.lseek(real, os.lseek(self._descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(real, self._descriptor, inheritable=False)
                os.close(real)
        self.release()

    def _read(self, offset: int) -> bytes:
        self._shadow.seek(offset)
        return self._shadow.readall()


def _content(path: str, offset: int, size: int) -> bytes:
    try:
        with FileIO(path) as file:
            file.seek(offset)
            return file.read(size)
    except OSError:
        return b""


def _write(path: str, mode: str, data: bytes) -> None:
    with FileIO(path, mode) as file:
        write_all(file.fileno(), data)
