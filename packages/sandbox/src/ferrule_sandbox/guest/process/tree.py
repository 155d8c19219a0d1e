"""Finds, measures and kills the processes below this one."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress

_PROC = "/proc"
_SIGKILL = 9


def read_proc(path: str) -> bytes:
    """A file of /proc; empty if its process is gone."""
    try:
        with open(f"{_PROC}/{path}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def list_proc(path: str) -> list[str]:
    try:
        return os.listdir(f"{_PROC}/{path}")
    except OSError:
        return []


class ProcessTree:
    """This process's descendants. Where orphans cannot be adopted, `group` finds those that have kept it."""

    def __init__(self) -> None:
        self.group = 0

    def members(self) -> list[int]:
        """Their ids, parents first."""
        me = os.getpid()
        if os.path.exists(f"{_PROC}/{me}/task/{me}/children"):
            found, table = [me], None
        else:
            table = _process_table()
            found = [me, *(pid for pid, (_, group) in table.items() if group == self.group > 1 and pid != me)]
        seen = set(found)
        for pid in found:
            children = _children(pid) if table is None else [child for child in table if table[child][0] == pid]
            found += [child for child in children if child not in seen]
            seen.update(children)
        return found[1:]

    def reap(self) -> dict[int, int]:
        """The exit code of each child that has ended since the last call."""
        codes = {}
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        return codes

    def kill(self, spare: int = 0) -> bool:
        """Kill all but one, and wait until they are gone. Returns whether that one is alive."""
        pause, give_up = 0.0005, time.monotonic() + 5
        while True:
            self.reap()
            members = self.members()
            doomed = [pid for pid in members if pid != spare]
            if not doomed or time.monotonic() > give_up:
                return spare in members and not doomed
            for pid in doomed:
                kill(pid)
            time.sleep(pause)
            pause = min(2 * pause, 0.02)


def exit_code(pid: int) -> int | None:
    """Of a child that is dying: its main thread may be gone a moment before the others."""
    with suppress(ChildProcessError):
        for _ in range(100):
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                return os.waitstatus_to_exitcode(ended[1])
            time.sleep(0.005)
    return None


def death_report(code: int | None) -> str:
    if code is None:
        return "The Python process ended."
    if code >= 0:
        return f"The Python process exited with code {code}."
    hints = {9: ", as happens when memory runs out", 11: ", as happens when recursion overflows the stack"}
    return f"The Python process was killed by signal {-code} ({signal.strsignal(-code)}){hints.get(-code, '')}."


def count_tasks(pids: list[int]) -> int:
    return sum(len(list_proc(f"{pid}/task")) or 1 for pid in pids)


def kill(pid: int) -> None:
    if pid > 1:  # 0 and negative numbers name whole groups, and 1 is never ours
        with suppress(OSError):
            os.kill(pid, _SIGKILL)


def is_alive(pid: int) -> bool:
    if pid <= 1:
        return False
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return read_proc(f"{pid}/stat").rpartition(b") ")[2][:1] != b"Z"


def processor_times(pids: list[int]) -> list[int] | None:
    """How long each has run, which is far cheaper to ask than anything in /proc. None if that cannot be known."""
    try:
        return [time.clock_gettime_ns(~pid << 3 | 2) for pid in pids] if sys.platform == "linux" else None
    except OSError:
        return None


def memory_bytes(pids: list[int], limit: int) -> int:
    """The memory that these processes hold. Shared pages are apportioned, which is slow, only if it matters."""
    if not _has_proc():
        return sum(int(size) for pid, size in _ps("rss") if int(pid) in pids) << 10
    rough = sum(_kilobytes(f"{pid}/status", b"RssAnon:", b"RssShmem:") for pid in pids) << 10
    if rough <= limit:
        return rough
    return sum(_kilobytes(f"{pid}/smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:") for pid in pids) << 10 or rough


def _has_proc() -> bool:
    return os.path.exists(f"{_PROC}/self/stat")


def _ps(*columns: str) -> list[list[bytes]]:
    """For each process, its id and these columns."""
    import subprocess

    command = ["/bin/ps", "-A", *(f"-o{column}=" for column in ("pid", *columns))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ps:
        return [row for row in map(bytes.split, ps.communicate()[0].splitlines()) if int(row[0]) != ps.pid]


def _kilobytes(path: str, *labels: bytes) -> int:
    return sum(int(line.split()[1]) for line in read_proc(path).splitlines() if line.startswith(labels))


def _children(pid: int) -> list[int]:
    tasks = list_proc(f"{pid}/task")
    return [int(child) for task in tasks for child in read_proc(f"{pid}/task/{task}/children").split()]


def _process_table() -> dict[int, tuple[int, int]]:
    """The parent and group of each living process."""
    if _has_proc():
        stats = ((pid, read_proc(f"{pid}/stat")) for pid in list_proc("") if pid.isdigit())
        rows = [[pid.encode(), *stat.rpartition(b") ")[2].split()[:3]] for pid, stat in stats if stat]
    else:
        rows = _ps("stat", "ppid", "pgid")
    return {int(pid): (int(parent), int(group)) for pid, state, parent, group in rows if not state.startswith(b"Z")}
