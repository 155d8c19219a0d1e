"""Copies of the caller's files as a block read them, for a replay that finds them changed."""

from __future__ import annotations

import io
import os
import time
from functools import lru_cache
from stat import S_ISREG
from typing import Any

from ..blobs import HostBlobs
from ..masks import Masks
from .recorder import Recorder

MAX_BYTES = 64 << 20
MAX_BYTES_IN_A_BLOCK = 256 << 20

_open, _stat, _time_ns = io.open, os.stat, time.time_ns


class Inputs:
    """Hidden files, large ones, and those that hold a value from `env` get no copy."""

    def __init__(self, recorder: Recorder, settings: dict[str, Any], blobs: HostBlobs, masks: Masks) -> None:
        self._recorder, self._blobs, self._masks = recorder, blobs, masks
        self._grants = [*settings.get("read", ()), *settings["write"]]
        self.begin()

    def begin(self) -> None:
        self.missed_a_large_one, self._room = False, MAX_BYTES_IN_A_BLOCK

    def keep(self, path: str, version: str | None, source: str) -> None:
        """`version` is the `fingerprint` of `path`, whose content is at `source`."""
        recorder, key = self._recorder, f"copy {path} {version}"
        if not (recorder.has_blobs and version) or recorder.finished or recorder.recall(key) is not None:
            return
        if _stat(source).st_size > min(MAX_BYTES, self._room):
            self.missed_a_large_one = True
        elif not self._is_hidden(path):
            with _open(source, "rb", 0) as file:
                content = file.readall()
            if not self._masks.has_secret(content):
                self._room -= len(content)
                digests = self._blobs.put(content)
                self._blobs.flush()
                recorder.keep(key, digests)

    def recall(self, path: str, version: str | None) -> bytearray | None:
        digests = self._recorder.recall(f"copy {path} {version}")
        return None if digests is None else self._blobs.read(digests)

    def _is_hidden(self, path: str) -> bool:
        """By its own name, or by that of a folder below the one that was granted."""
        grant = max((each for each in self._grants if path.startswith(each)), key=len, default="")
        return os.sep + "." in path[len(grant) :] or os.path.basename(path).startswith(".")


def fingerprint(path: str) -> str | None:
    """None if there is no such file, and empty if it is not a regular one."""
    try:
        status = _stat(path)
        if not S_ISREG(status.st_mode):
            return ""
        if status.st_size > MAX_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        # File times are coarse, so a file that has only just changed may change again unseen.
        settled = _time_ns() - status.st_ctime_ns > 2_000_000_000
        return (_remembered_hash if settled else _hash)(path, status.st_ctime_ns)
    except OSError:
        return None


def _hash(path: str, version: int) -> str:
    from hashlib import sha256

    digest = sha256()
    with _open(path, "rb", 0) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()[:32]


_remembered_hash = lru_cache(1024)(_hash)
