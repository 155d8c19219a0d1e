"""Records what a block finds in directories, whose content and order may be different when it is replayed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from typing import Any, Callable

from .recorder import Recorder, inside_an_import

_scandir, _listdir = os.scandir, os.listdir


class Listings:
    """Replaces `os.listdir` and `scandir`, on which `glob` is built. `name_of` names a directory, if it is watched."""

    def __init__(self, recorder: Recorder, name_of: Callable[[Any], str | None]) -> None:
        self._recorder, self._name_of = recorder, name_of
        os.scandir, os.listdir = self._scandir, self._listdir

    def _scandir(self, path: Any = ".") -> Any:
        rows = self._rows(path)
        return _scandir(path) if rows is None else _Entries(_Entry(os.fspath(path), *row) for row in rows)

    def _listdir(self, path: Any = ".") -> Any:
        rows = self._rows(path)
        return _listdir(path) if rows is None else [row[0] for row in rows]

    def _rows(self, path: Any) -> list[Any] | None:
        is_recorded = self._recorder.active and self._recorder.has_blobs and isinstance(path, (str, os.PathLike))
        if not (name := is_recorded and not inside_an_import() and self._name_of(path)):
            return None
        rows, error = self._recorder.read(f"scandir {name}", partial(_look, path))
        if error:
            raise OSError(*error, os.fspath(path))
        return list(rows)


def _look(path: Any) -> list[Any]:
    try:
        with _scandir(path) as entries:
            return [[[each.name, each.is_dir(), each.is_file(), each.is_symlink()] for each in entries], None]
    except OSError as error:
        return [None, [error.errno, error.strerror]]


class _Entries:
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class _Entry:
    """Stands in for `os.DirEntry`, of which Python code can make none."""

    def __init__(self, directory: str, name: str, is_dir: bool, is_file: bool, is_link: bool) -> None:
        self.name, self.path = name, os.path.join(directory, name)
        self._is_dir, self._is_file, self._is_link = is_dir, is_file, is_link

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return os.DirEntry

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_dir and (follow_symlinks or not self._is_link)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is_file and (follow_symlinks or not self._is_link)

    def is_symlink(self) -> bool:
        return self._is_link

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"
