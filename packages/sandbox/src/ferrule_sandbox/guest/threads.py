"""The names of a process's threads, those of native libraries included."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress

THREAD_LIST = "/proc/self/threads"
"""A confined process cannot list its threads, so the broker answers this with their names."""
_CALL_FRAMEWORKS = ("_scproxy", "numpy", "objc")  # urllib asks for the system's proxies, and numpy uses Accelerate
_LINKS_OF_ONE_THREAD = 3  # of /proc/self/task


def has_other_threads() -> bool:
    """False where that cannot be known."""
    with suppress(OSError):
        return os.stat("/proc/self/task").st_nlink > _LINKS_OF_ONE_THREAD
    return False


def may_have_thread(pattern: bytes) -> bool:
    """Whether the name of one of this process's threads matches, or the names cannot be known."""
    names = _read(THREAD_LIST) or thread_names("self")
    return not names or re.search(pattern, names) is not None


def may_have_used_frameworks() -> bool:
    """macOS's frameworks crash in a fork of a process that has called them, or has ever had a second thread."""
    if sys.platform != "darwin":
        return False
    import ctypes

    return any(name in sys.modules for name in _CALL_FRAMEWORKS) or bool(ctypes.CDLL(None).pthread_is_threaded_np())


def thread_names(process: int | str) -> bytes:
    """One on each line."""
    with suppress(OSError):
        return b"".join(_read(f"/proc/{process}/task/{task}/comm") for task in os.listdir(f"/proc/{process}/task"))
    return b""


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""
