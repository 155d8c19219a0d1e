"""Rollback without a new snapshot, while a sandbox has only called tools and worked on plain data.

Its state then follows from what the host has sent. So the supervisor keeps those frames, and the worker that takes over
after a killed block obeys them again, in silence. That spares each block a fork, and each such sandbox a process.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from time import process_time
from typing import NamedTuple

from ..wire import pack, verb_of

MAX_BYTES = 256 << 10
MAX_SECONDS = 0.2

NO_FORK = -1
"""In place of a snapshot's process id: a new worker will do, or from a worker, the last snapshot will."""
END = pack("redone")

_TAGGED = b'"$"'  # in a value that JSON has no type for


class RestorePoint(NamedTuple):
    """A snapshot, or 0 if its fork failed, and the frames that lead on from it."""

    pid: int
    frames: bytes = b""

    def followed_by(self, frames: bytes | bytearray) -> RestorePoint:
        is_kept = len(self.frames) + len(frames) <= MAX_BYTES
        return RestorePoint(self.pid, self.frames + frames) if is_kept else RestorePoint(0)


class Backlog:
    """The worker's account of what a rollback would have to repeat."""

    def __init__(self) -> None:
        self.is_plain = True
        self.clear()

    def clear(self) -> None:
        self._bytes, self._since, self.needs_snapshot = 0, process_time(), False

    def note(self, frame: bytes) -> None:
        self._bytes += len(frame)
        self.needs_snapshot |= verb_of(frame) not in (b"command", b"outcomes", b"finish")
        self.is_plain = self.is_plain and _TAGGED not in frame

    @property
    def can_be_redone(self) -> bool:
        is_short = self._bytes <= MAX_BYTES and process_time() - self._since < MAX_SECONDS
        return self.is_plain and is_short and not self.needs_snapshot


@contextmanager
def silenced(*descriptors: int) -> Iterator[None]:
    originals = [(each, os.dup(each), os.get_inheritable(each)) for each in descriptors]
    with open(os.devnull, "wb") as sink:
        for each in descriptors:
            os.dup2(sink.fileno(), each)
    try:
        yield
    finally:
        for each, original, is_inheritable in originals:
            os.dup2(original, each, is_inheritable)
            os.close(original)
