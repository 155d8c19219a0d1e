"""The regular files that the code holds open."""

from __future__ import annotations

import gc
import io
import os
import select
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import cache

_MAX_DESCRIPTORS = 256


def open_inodes() -> set[int]:
    found = set()
    for descriptor, events in descriptors_below(_MAX_DESCRIPTORS).poll(0) if hasattr(select, "poll") else ():
        if not events & select.POLLNVAL and stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            found.add(status.st_ino)
    return found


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
