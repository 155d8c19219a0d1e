"""Notices use of the caller's files that no recorded call shows, because C code or a child process made it."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from ..blobs import HostBlobs
from ..native import has_unknown_native_code
from .recorder import Recorder

MAX_ENTRIES = 20_000

_UNSEEN_WRITE = "unrepeatable write"
_NATIVE_CODE = "unknown native code"
_NATIVE_READERS = ("duckdb", "h5py", "pyarrow._csv", "pyarrow._feather", "pyarrow._parquet")
_READS_UNSEEN = re.compile(
    r"duckdb|h5py|parquet|feather|polars|pyarrow|sqlite3(\.| import| as)|sqlalchemy|netCDF|xarray|cv2|torch|lxml"
    r"|memmap|fitz|rasterio|geopandas"
    r"|[Pp]open\(|ProcessPoolExecutor\(|\b(Pool|Process)\(|joblib|create_subprocess|std(in|out)=[a-z]\w*[,)]|FileIO"
)
_FINDS_FILES = re.compile(r"\*\.|/\*|glob|listdir|iterdir|scandir|walk")
_DATA = re.compile(r"(?i)\.(arrow|csv|db|duckdb|feather|h5|json|jsonl|nc|npy|orc|parquet|sqlite3?|tsv)$")

_scandir, _stat = os.scandir, os.stat


class UnseenAccess:
    """Which files such code reads cannot be seen, so any that it could have meant counts."""

    def __init__(
        self, recorder: Recorder, inputs: list[str], outputs: list[str], blobs: HostBlobs, imported: set[str]
    ) -> None:
        self._recorder, self._inputs, self._outputs, self._blobs = recorder, inputs, outputs, blobs
        self._source, self._imported = "", imported
        self._written: dict[str, str] = {}
        self.has_written = False

    @property
    def may_have_read(self) -> bool:
        has_reader = sys.modules.keys() & _NATIVE_READERS or _READS_UNSEEN.search(self._source)
        return bool((self._inputs or self._outputs) and (has_reader or self._has_unknown_reader()))

    def begin(self, source: str) -> None:
        """`source` is all the code so far. A replay is stopped here, since it could write before anything is seen."""
        self._source, self.has_written, recorder = source, False, self._recorder
        if not (recorder.has_blobs and (self._inputs or self._outputs)):
            return
        self._written = _limited(self._outputs)
        now = {**_limited(self._inputs), **self._written}
        if step := recorder.repeat(_UNSEEN_WRITE):
            recorder.diverge(f"would have had a library or a program write {step[0]} a second time")
        if digests := recorder.recall("granted files"):
            then = json.loads(self._blobs.read(digests))
            for path in {**then, **now}:
                if then.get(path) != now.get(path) and self._may_have_meant(path, is_new=path not in then):
                    recorder.diverge(f"may have read {path} through a library, and that has changed since")
        elif not recorder.finished:
            recorder.keep("granted files", self._blobs.put(json.dumps(now).encode()))
            self._blobs.flush()
            if self._outputs and self.may_have_read:
                recorder.store()

    def note_writes(self, after_a_program: bool = False) -> None:
        """Before anything is made of what the block has done."""
        if (self._inputs or self._outputs) and self._has_unknown_reader() and not self._recorder.recall(_NATIVE_CODE):
            self._recorder.keep(_NATIVE_CODE, True)  # a replay has to know before the import
        if not (self._recorder.has_blobs and self._outputs):
            return
        before, self._written = self._written, _limited(self._outputs)
        changed = (path for path, version in self._written.items() if version and before.get(path) != version)
        unseen = None if after_a_program or self._recorder.replaying else next(filter(self._is_unseen, changed), None)
        if unseen and not self.has_written:
            self.has_written = True
            self._recorder.note("step", _UNSEEN_WRITE, unseen)

    def _has_unknown_reader(self) -> bool:
        return bool(self._recorder.recall(_NATIVE_CODE)) or has_unknown_native_code(self._imported)

    def _is_unseen(self, path: str) -> bool:
        """Someone else may have changed it, unless the code can write unseen."""
        return self.may_have_read and not self._recorder.has_step_on(path)

    def _may_have_meant(self, path: str, is_new: bool) -> bool:
        name, recorder = os.path.basename(path), self._recorder
        if name.endswith(".py") and re.search(rf"(import|from) +{re.escape(name[:-3])}\b", self._source):
            return True
        is_own_doing = recorder.has_step_on(path) and (is_new or not _DATA.search(name))
        is_copied = recorder.recall(f"content {path}") and not _READS_UNSEEN.search(self._source)
        if not self.may_have_read or is_copied or is_own_doing:
            return False
        is_data = _DATA.search(name) and (_FINDS_FILES.search(self._source) or not (is_new or path in self._written))
        return bool(is_data or (name in self._source and not os.path.isdir(path)))


def versions_of(paths: list[str]) -> dict[str, str] | None:
    """The size and time of each file in or at these paths. None if there are too many to tell."""
    found = dict(islice(_versions(paths, hidden=True), MAX_ENTRIES + 1))
    return found if len(found) <= MAX_ENTRIES else None


def _limited(paths: list[str]) -> dict[str, str]:
    return dict(islice(_versions(paths, hidden=False), MAX_ENTRIES))


def _versions(paths: list[str], hidden: bool) -> Iterator[tuple[str, str]]:
    pending = list(paths)
    for path in pending:  # level by level, so that those near the top are sure to be among the first
        with suppress(OSError):
            try:
                with _scandir(path) as entries:
                    pending += [
                        each.path for each in entries if (hidden or each.name[0] != ".") and not each.is_symlink()
                    ]
                yield path, ""
            except NotADirectoryError:
                status = _stat(path)
                yield path, f"{status.st_size} {status.st_mtime_ns}"
