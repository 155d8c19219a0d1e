"""Finds, measures and kills the processes below this one."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SIGKILL = 9


@cache
def libc() -> Any:
    """The C library on Linux, or None where it cannot be called."""
    try:
        import ctypes
    except ImportError:
        return None
    return ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


def adopt_orphans() -> None:
    if libc():
        libc().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if libc():
        libc().prctl(_PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)


def read_proc(path: str) -> bytes:
    """A file of /proc; empty if its process is gone."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def list_proc(path: str) -> list[str]:
    try:
        return os.listdir(f"/proc/{path}")
    except OSError:
        return []


class Family:
    """This process's descendants. Where orphans cannot be adopted, `group` finds those that have kept it."""

    def __init__(self) -> None:
        self.group = 0
        self._statuses: dict[int, int] = {}

    def members(self) -> list[int]:
        """Their ids, parents first."""
        me = os.getpid()
        if os.path.exists(f"/proc/{me}/task/{me}/children"):
            found, table = [me], None
        else:
            table = _process_table()
            found = [me, *(pid for pid, (_, group) in table.items() if group == self.group)]
        seen = set(found)
        for pid in found:
            children = _children(pid) if table is None else [child for child in table if table[child][0] == pid]
            found += [child for child in children if child not in seen]
            seen.update(children)
        return found[1:]

    def count_tasks(self) -> int:
        return sum(len(list_proc(f"{pid}/task")) or 1 for pid in self.members())

    def reap(self) -> dict[int, int]:
        """The exit code of each child that has ended since the last call."""
        codes = {}
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        return codes

    def kill(self, spare: int = 0) -> bool:
        """Kill all but one, and wait until they are gone. Returns whether that one is alive."""
        pause, give_up = 0.0002, time.monotonic() + 5
        while True:
            self.reap()
            members = self.members()
            doomed = [pid for pid in members if pid != spare]
            if not doomed or time.monotonic() > give_up:
                return spare in members and not doomed
            for pid in doomed:
                with suppress(OSError):
                    os.kill(pid, _SIGKILL)
            time.sleep(pause)
            pause = min(2 * pause, 0.02)


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return read_proc(f"{pid}/stat").rpartition(b") ")[2][:1] != b"Z"


def memory_bytes(pids: list[int], limit: int) -> int:
    """The memory that these processes hold. Shared pages are apportioned, which is slow, only if it matters."""
    rough = sum(_kilobytes(f"{pid}/status", b"RssAnon:", b"RssShmem:") for pid in pids) << 10
    if rough <= limit:
        return rough
    return sum(_kilobytes(f"{pid}/smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:") for pid in pids) << 10 or rough


def _kilobytes(path: str, *labels: bytes) -> int:
    return sum(int(line.split()[1]) for line in read_proc(path).splitlines() if line.startswith(labels))


def _children(pid: int) -> list[int]:
    tasks = list_proc(f"{pid}/task")
    return [int(child) for task in tasks for child in read_proc(f"{pid}/task/{task}/children").split()]


def _process_table() -> dict[int, tuple[int, int]]:
    """The parent and group of each living process."""
    if os.path.exists("/proc/self/stat"):
        stats = ((pid, read_proc(f"{pid}/stat")) for pid in list_proc("") if pid.isdigit())
        rows = [[pid.encode(), *stat.rpartition(b") ")[2].split()[:3]] for pid, stat in stats if stat]
    else:
        import subprocess

        with subprocess.Popen(["/bin/ps", "-A", "-o", "pid=,stat=,ppid=,pgid="], stdout=subprocess.PIPE) as ps:
            rows = [row for row in map(bytes.split, ps.communicate()[0].splitlines()) if int(row[0]) != ps.pid]
    return {int(pid): (int(parent), int(group)) for pid, state, parent, group in rows if not state.startswith(b"Z")}
