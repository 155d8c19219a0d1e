"""Notices changes in the caller's directories that no recorded call shows, because C code read or made them."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from ..blobs import HostBlobs
from .recorder import Recorder

MAX_ENTRIES = 20_000

_NATIVE_READERS = (
    "duckdb",
    "h5py",
    "polars",
    "pyarrow._csv",
    "pyarrow._parquet",
)  # and sqlite3, once it has opened one
_MAY_LOAD_ONE = re.compile("duckdb|h5py|parquet|polars|pyarrow|sql")
_DATA = re.compile(r"(?i)\.(arrow|csv|db|duckdb|feather|h5|json|jsonl|parquet|sqlite3?|tsv)$")

_scandir, _stat = os.scandir, os.stat


class NativeReads:
    """Which files such a library reads cannot be seen, so any data file that the code could have meant counts."""

    def __init__(self, recorder: Recorder, grants: list[str], blobs: HostBlobs) -> None:
        self._recorder, self._grants, self._blobs = recorder, grants, blobs
        self._changed: list[str] = []
        self._has_opened_database = False

    @property
    def are_possible(self) -> bool:
        return bool(self._grants and (sys.modules.keys() & _NATIVE_READERS or self._has_opened_database))

    def notice_database(self) -> None:
        self._has_opened_database = True

    def begin(self, source: str) -> None:
        self._changed = []
        if not (self._recorder.has_blobs and self._grants and (self.are_possible or _MAY_LOAD_ONE.search(source))):
            return
        now = {path: version for path, version in islice(_versions(self._grants), MAX_ENTRIES) if _DATA.search(path)}
        if digests := self._recorder.recall("data files"):
            then = json.loads(self._blobs.read(digests))
            paths = {**then, **now} if "*." in source else then  # only a pattern finds a new file
            self._changed = [path for path in paths if then.get(path) != now.get(path)]
        elif not self._recorder.finished:
            self._recorder.keep("data files", self._blobs.put(json.dumps(now).encode()))
            self._blobs.flush()

    def check(self) -> None:
        """Before anything is made of what the block has read."""
        if self._changed and self.are_possible:
            self._recorder.diverge(f"may have read {self._changed[0]} through a library, and that has changed since")


def versions_of(paths: list[str]) -> dict[str, str] | None:
    """The size and time of each file in or at these paths, hidden ones aside. None if there are too many to tell."""
    found = dict(islice(_versions(paths), MAX_ENTRIES + 1))
    return found if len(found) <= MAX_ENTRIES else None


def _versions(paths: list[str]) -> Iterator[tuple[str, str]]:
    pending = list(paths)
    while pending:
        path = pending.pop()
        with suppress(OSError):
            try:
                with _scandir(path) as entries:
                    pending += [each.path for each in entries if each.name[0] != "." and not each.is_symlink()]
                yield path, ""
            except NotADirectoryError:
                status = _stat(path)
                yield path, f"{status.st_size} {status.st_mtime_ns}"
