"""Shows Python code the host's links to the caller's files as those files.

Otherwise a sum of `lstat` sizes, a filter on `is_symlink` or a walk would pass over them in silence.
"""

from __future__ import annotations

import os
import stat
import sys
from _thread import _local
from collections.abc import Iterator
from contextlib import suppress
from functools import update_wrapper
from types import ModuleType
from typing import Any, Callable

from .dir_entries import Entries, Entry
from .import_hooks import when_imported

_MARK = "/./"  # tells the host's links, and copies of them, from those of the code or the caller

_scandir, _stat, _lstat, _realpath = os.scandir, os.stat, os.lstat, os.path.realpath


def link_to(original: str) -> str:
    """The target that the host gives its link. On Windows, which tidies targets, there is no mark."""
    directory, name = os.path.split(original)
    return directory.rstrip("/") + _MARK + name if os.name == "posix" else original


class _Thread(_local):
    sees_links = False


class Links:
    """Replaces `os.lstat`, `stat` and `scandir`. `source` is the caller's directory that the links lead into."""

    def __init__(self, source: str, scratch: str) -> None:
        self._source, self._scratch = os.path.join(source, ""), scratch
        self._thread = _Thread()
        for name, function in (("lstat", self._lstat), ("stat", self._stat), ("scandir", self._scandir)):
            _replace(os, name, function)
        _replace(os.path, "realpath", self._realpath)
        if sys.version_info[:2] == (3, 13):
            when_imported("glob", _adjust_glob)

    def _lstat(self, path: Any, *, dir_fd: int | None = None) -> os.stat_result:
        status = _lstat(path, dir_fd=dir_fd)
        if stat.S_ISLNK(status.st_mode) and not self._thread.sees_links:
            with suppress(OSError):
                if original := self._original(path, dir_fd):
                    return os.lstat(original)  # not `_lstat`, so that a replay log has what the code saw
        return status

    def _stat(self, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
        return _stat(path, dir_fd=dir_fd) if follow_symlinks else self._lstat(path, dir_fd=dir_fd)

    def _scandir(self, path: Any = None) -> Any:
        """`shutil.rmtree` lists by descriptor, and is to remove a link below its top, not what that leads to."""
        found = _scandir(path)
        if isinstance(path, int):
            return found
        return Entries(self._entries(os.fspath(path or "."), found))

    def _entries(self, directory: str, found: Any) -> Iterator[Any]:
        with found:
            yield from (self._shown(directory, entry) for entry in found)

    def _shown(self, directory: str, entry: os.DirEntry[str]) -> Any:
        with suppress(OSError):
            if entry.is_symlink() and (original := self._original(entry.path)):
                is_link = stat.S_ISLNK(_lstat(original).st_mode)
                return Entry(directory, entry.name, entry.is_dir(), entry.is_file(), is_link)
        return entry

    def _realpath(self, *args: Any, **options: Any) -> Any:
        """It still leads to the original, which is how a replay knows the caller's files."""
        before, self._thread.sees_links = self._thread.sees_links, True
        try:
            return _realpath(*args, **options)
        finally:
            self._thread.sees_links = before

    def _original(self, link: Any, dir_fd: int | None = None) -> str | None:
        """A directory's link counts only where the host put it, or emptying a copy would empty the original."""
        directory, mark, name = os.fsdecode(os.readlink(link, dir_fd=dir_fd)).rpartition(_MARK)
        if not (mark and (target := directory + os.sep + name).startswith(self._source)):
            return None
        if stat.S_ISDIR(_lstat(target).st_mode):
            place = os.path.join(self._scratch, target.removeprefix(self._source))
            return target if os.path.samestat(_lstat(place), _lstat(link, dir_fd=dir_fd)) else None
        return target


def _adjust_glob(glob: Any) -> None:
    """In Python 3.13, `Path.glob` keeps the `scandir` of when it was imported, which may be before the fork."""
    glob._StringGlobber.scandir = staticmethod(lambda path: os.scandir(path))


def _replace(module: ModuleType, name: str, method: Callable[..., Any]) -> None:
    """With a function that is pickled by name, and that `shutil` finds as capable as the real one."""

    def function(*args: Any, **options: Any) -> Any:
        return method(*args, **options)

    update_wrapper(function, real := getattr(module, name)).__module__ = module.__name__
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if real in supported:
            supported.add(function)
    setattr(module, name, function)
