"""The regular files that the code holds open."""

from __future__ import annotations

import gc
import io
import os
import select
import stat
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache

_MAX_DESCRIPTORS = 256


def open_inodes() -> set[int]:
    found = set()
    for descriptor in _maybe_open():
        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                found.add(status.st_ino)
    return found


def _maybe_open() -> Iterable[int]:
    if not hasattr(select, "poll"):
        return range(3, _MAX_DESCRIPTORS)
    return (each for each, events in descriptors_below(_MAX_DESCRIPTORS).poll(0) if not events & select.POLLNVAL)


def path_of(descriptor: int) -> str:
    """A path that resolves to the file or directory that is open."""
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
    return f"/proc/self/fd/{descriptor}"


def flush(inodes: Collection[int]) -> None:
    """Write out what Python has buffered for these files."""
    for each in gc.get_objects() if inodes else ():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                if os.fstat(each.fileno()).st_ino in inodes:
                    each.flush()


@cache
def descriptors_below(limit: int) -> select.poll:
    """Tells in one call which of them are open, and which can be written."""
    descriptors = select.poll()
    for descriptor in range(3, limit):
        descriptors.register(descriptor, select.POLLOUT)
    return descriptors
