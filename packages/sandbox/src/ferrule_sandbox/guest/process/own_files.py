"""The sandbox's own share of /proc and /dev/shm, and its limits where libraries look for a cgroup's.

Landlock could only grant all of either, with every other program's share. So the broker opens these files for the code.
"""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from typing import Any

from ..confinement.kernel import system_call
from ..confinement.syscalls import call_names
from ..threads import THREAD_LIST, thread_names
from .tree import ProcessTree, read_proc

PROCESS_LIST = "/proc/self/sandbox"
"""Stands in for a listing of /proc: the ids of the sandbox's processes."""
SHARED_PREFIX = ".shm."

_SHARED = re.compile(r"/dev/shm/([^/]+)")
# What libraries read to learn their size, limits and loaded code. None leads to another file or another process.
_REPORTS = "cgroup cmdline comm io limits maps smaps smaps_rollup stat statm status"
_OF_A_PROCESS = re.compile(f"/proc/(self|[0-9]+)/({_REPORTS.replace(' ', '|')})")
_PERIOD = 100_000
_CLOSE_ON_EXEC = 1
_SHARED_FLAGS = os.O_RDWR | os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_TRUNC


class OwnFiles:
    """Shared memory and semaphores are files in `home`, so they count against the quota and end with the sandbox."""

    def __init__(self, settings: dict[str, Any], family: ProcessTree, cores: int) -> None:
        self._settings, self._family = settings, family
        memory = str(settings["memory_mb"] << 20)
        self._limits = {
            "memory.max": memory,
            "memory.limit_in_bytes": memory,
            "cpu.max": f"{cores * _PERIOD} {_PERIOD}",
            "cpu.cfs_quota_us": f"{cores * _PERIOD}",
            "cpu.cfs_period_us": f"{_PERIOD}",
        }

    def open(self, name: str, flags: int, thread: int) -> int | None:
        """A descriptor, or None if the file is not one of these."""
        if shared := self.shared(name):
            # Code can put a link or a pipe in that place.
            return os.open(shared, flags & _SHARED_FLAGS | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        if not name.startswith(("/proc/", "/sys/fs/cgroup/")) or flags & _SHARED_FLAGS or self._is_granted(name):
            return None
        if limit := self._limits.get(os.path.basename(name)):
            return _holding([f"{limit}\n".encode()])
        if name == PROCESS_LIST:
            return _holding(b"%d\n" % pid for pid in self._family.members())
        if name == THREAD_LIST:
            return _holding([thread_names(thread)])
        if name == "/proc/stat":  # without the counts of interrupts, which would time the user's keystrokes
            return _holding(line for line in read_proc("stat").splitlines(True) if line.startswith((b"cpu", b"btime")))
        match = _OF_A_PROCESS.fullmatch(name)
        return match and self._open_report(match[1], match[2], thread)

    def shared(self, name: str) -> str | None:
        """Where a file of /dev/shm really is."""
        match = _SHARED.fullmatch(name)
        if not match or self._is_granted(name):
            return None
        return os.path.join(self._settings["home"], SHARED_PREFIX + match[1])

    def _is_granted(self, name: str) -> bool:
        """Then the machine's own file is meant."""
        granted = self._settings["write"] + (self._settings["read"] if os.path.exists(name) else [])
        return os.path.join(name, "").startswith(tuple(os.path.join(path, "") for path in granted))

    def _open_report(self, owner: str, report: str, thread: int) -> int:
        own = re.search(rb"^Tgid:\s*(\d+)", read_proc(f"{thread}/status"), re.MULTILINE)
        pid = int(own[1] if own else 0) if owner == "self" else int(owner)
        descriptor = os.open(f"/proc/{pid}/{report}", os.O_RDONLY)
        # Only now, since an id can pass to another process. A caller that has ended is given nothing.
        if owner != "self" and pid not in self._family.members():
            os.close(descriptor)
            raise OSError(errno.EACCES, "")
        return descriptor


def _holding(lines: Iterable[bytes]) -> int:
    """A file in memory, ready to be read. Conda's Python, built for an old C library, has no `os.memfd_create`."""
    number = next(number for number, name in call_names().items() if name == "memfd_create")
    descriptor = system_call(number, b"report", _CLOSE_ON_EXEC)
    os.pwrite(descriptor, b"".join(lines), 0)
    return descriptor
