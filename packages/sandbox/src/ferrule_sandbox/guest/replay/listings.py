"""Records what a block finds in directories, whose content and order may be different when it is replayed."""

from __future__ import annotations

import os
from functools import partial
from typing import Any, Callable

from ..dir_entries import Entries, Entry
from .recorder import Recorder, inside_an_import


class Listings:
    """Replaces `os.listdir` and `scandir`, on which `glob` is built. `name_of` names a directory, if it is watched."""

    def __init__(self, recorder: Recorder, name_of: Callable[[Any], str | None]) -> None:
        self._recorder, self._name_of = recorder, name_of
        self._real_scandir, self._real_listdir = os.scandir, os.listdir
        os.scandir, os.listdir = self._scandir, self._listdir

    def _scandir(self, path: Any = ".") -> Any:
        rows = self._rows(path)
        return self._real_scandir(path) if rows is None else Entries(Entry(os.fspath(path), *row) for row in rows)

    def _listdir(self, path: Any = ".") -> Any:
        rows = self._rows(path)
        return self._real_listdir(path) if rows is None else [row[0] for row in rows]

    def _rows(self, path: Any) -> list[Any] | None:
        is_recorded = self._recorder.active and self._recorder.has_blobs and isinstance(path, (str, os.PathLike))
        if not (name := is_recorded and not inside_an_import() and self._name_of(path)):
            return None
        rows, error = self._recorder.read(f"scandir {name}", partial(_look, self._real_scandir, path))
        if error:
            raise OSError(*error, os.fspath(path))
        return list(rows)


def _look(scandir: Callable[[Any], Any], path: Any) -> list[Any]:
    try:
        with scandir(path) as entries:
            return [[[each.name, each.is_dir(), each.is_file(), each.is_symlink()] for each in entries], None]
    except OSError as error:
        return [None, [error.errno, error.strerror]]
