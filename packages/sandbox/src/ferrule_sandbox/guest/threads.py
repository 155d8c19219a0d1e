"""The names of a process's threads, those of native libraries included."""

from __future__ import annotations

import os
import re
from contextlib import suppress

THREAD_LIST = "/proc/self/threads"
"""A confined process cannot list its threads, so the broker answers this with their names."""


def may_have_thread(pattern: bytes) -> bool:
    """Whether the name of one of this process's threads matches, or the names cannot be known."""
    names = _read(THREAD_LIST) or thread_names("self")
    return not names or re.search(pattern, names) is not None


def thread_names(process: int | str) -> bytes:
    """One on each line."""
    with suppress(OSError):
        return b"".join(_read(f"/proc/{process}/task/{task}/comm") for task in os.listdir(f"/proc/{process}/task"))
    return b""


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""
