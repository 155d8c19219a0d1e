"""Decides the system calls that a filter cannot: a new process, a signal, and some changes to files."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import struct
import time
from contextlib import suppress
from typing import Any

from ..confinement.seccomp import OPENS, SIGNALS, STARTS
from ..confinement.syscalls import call_names
from ..wire import unpack
from .tree import ProcessTree, count_tasks

_RECEIVE, _SEND, _STILL_VALID = 0xC0502100, 0xC0182101, 0x80082102
_REQUEST = struct.Struct("=QIIiIQ6Q")
_CONTINUE = 1
_CURRENT_FOLDER, _NO_FOLLOW = -100, 0x100
_NOW, _OMIT = (1 << 30) - 1, (1 << 30) - 2
_IGNORE, _RESTART = 1, 0x10000000
_MAX_PATH = 4096
OWN_PROCESSES = 2  # the worker's snapshot, and the one that it replaces


class Broker:
    """A call goes on in the kernel only if its registers decide it. Memory can change after it has been looked at, so
    a call that names a path is carried out here, on the file that was checked."""

    def __init__(self, listener: int, family: ProcessTree, settings: dict[str, Any]) -> None:
        self.listener = listener
        self._family = family
        self._outputs = tuple(path + "/" for path in settings["write"])
        self._repeating = False
        self._max_tasks = settings["max_processes"]
        self._tasks_at_most = 1
        self._writable = tuple(path + "/" for path in (settings["scratch"], settings["home"])) + self._outputs
        self._pending = select.poll()
        self._pending.register(listener, select.POLLIN)

    def notice(self, command: bytes) -> None:
        """Learn whether this command repeats a finished block."""
        self._repeating = bool(self._outputs) and unpack(command)[1].get("tape", [[], False])[1]

    def answer(self, snapshot_due: bool) -> bool:
        """Answer one call. Returns False when no process is left to make any."""
        events = sum(event for _, event in self._pending.poll(0))
        if not events & select.POLLIN:
            return not events
        request = bytearray(_REQUEST.size)
        with suppress(OSError):  # the caller has died, or was interrupted
            fcntl.ioctl(self.listener, _RECEIVE, request)
            number, thread, _, call, _, _, *arguments = _REQUEST.unpack(request)
            error, flags = 0, _CONTINUE
            try:
                if (name := call_names()[call]) in STARTS:
                    self._admit(OWN_PROCESSES if snapshot_due else 0)
                elif name in SIGNALS:
                    self._check_target(_signed(arguments[0]))
                elif name in OPENS:
                    self._check_write(_Caller(self.listener, number, thread), arguments[: OPENS[name]])
                elif name == "rt_sigaction":
                    _restart_after_signal(_Caller(self.listener, number, thread), arguments[1])
                else:
                    flags = 0
                    self._change_file(name, _Caller(self.listener, number, thread), arguments)
            except (OSError, ValueError, OverflowError, struct.error) as refusal:
                error, flags = getattr(refusal, "errno", None) or errno.EINVAL, 0
            fcntl.ioctl(self.listener, _SEND, struct.pack("=QqiI", number, 0, -error, flags))
        return True

    def _admit(self, spare: int) -> None:
        """Counting is slow, so it waits until the limit could have been reached."""
        limit = self._max_tasks + 1 + spare
        if self._tasks_at_most >= limit:
            self._tasks_at_most = count_tasks(self._family.members())
        if self._tasks_at_most >= limit:
            raise OSError(errno.EAGAIN, "")
        self._tasks_at_most += 1

    def _check_target(self, pid: int) -> None:
        """0 is the caller's own group, which lies within the worker's session."""
        members = self._family.members()
        if pid and abs(pid) not in members and not any(os.path.exists(f"/proc/{p}/task/{pid}") for p in members):
            raise OSError(errno.EPERM, "")

    def _check_write(self, caller: _Caller, arguments: list[int]) -> None:
        """A repeated block's own writes go to copies, so this one is from C code, and would be made a second time."""
        if self._repeating:
            folder, address = arguments if len(arguments) == 2 else (_CURRENT_FOLDER, arguments[0])
            if (os.path.realpath(caller.path(_signed(folder), address)) + "/").startswith(self._outputs):
                raise OSError(errno.EROFS, "")

    def _change_file(self, name: str, caller: _Caller, arguments: list[int]) -> None:
        if name == "chmod":
            arguments = [_CURRENT_FOLDER, *arguments]
        elif name == "fchmod":
            arguments = [arguments[0], 0, arguments[1]]
        folder, path, value = arguments[:3]
        target = caller.open(_signed(folder), path, follow=name != "utimensat" or not arguments[3] & _NO_FOLLOW)
        try:
            checked = f"/proc/self/fd/{target}"
            if not (os.readlink(checked) + "/").startswith(self._writable):
                raise OSError(errno.EACCES, "")
            if name != "utimensat":
                os.chmod(checked, value & 0o1777)  # never set-user-id
            elif value:
                os.utime(checked, ns=_times(caller.read(value, 32), os.fstat(target)))
            else:
                os.utime(checked)
        finally:
            os.close(target)


class _Caller:
    def __init__(self, listener: int, request: int, thread: int) -> None:
        self._listener, self._request, self._proc = listener, request, f"/proc/{thread}"

    def read(self, address: int, size: int) -> bytes:
        with open(f"{self._proc}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def write(self, address: int, data: bytes) -> None:
        with open(f"{self._proc}/mem", "r+b", buffering=0) as memory:
            self._check_still_waiting()
            os.pwrite(memory.fileno(), data, address)

    def path(self, folder: int, address: int) -> str:
        """Leads to the file that a descriptor and a path name for the caller."""
        path = self._proc + ("/cwd" if folder == _CURRENT_FOLDER else f"/fd/{folder}")
        if address:
            name = os.fsdecode(self.read(address, _MAX_PATH).partition(b"\0")[0])
            if name.startswith("/proc/self/"):
                name = self._proc + name.removeprefix("/proc/self")
            path = os.path.join(path, name)
        return path

    def open(self, folder: int, address: int, follow: bool) -> int:
        """That file, without any right to its content."""
        target = os.open(self.path(folder, address), os.O_PATH | (0 if follow or not address else os.O_NOFOLLOW))
        try:
            self._check_still_waiting()
        except OSError:
            os.close(target)
            raise
        return target

    def _check_still_waiting(self) -> None:
        """Or its id could belong to another process by now."""
        fcntl.ioctl(self._listener, _STILL_VALID, struct.pack("Q", self._request))


def _restart_after_signal(caller: _Caller, action: int) -> None:
    """Adds SA_RESTART to a SIGCHLD handler. Without it, a child that ends while its parent waits for the broker makes
    that call fail with EINTR, which no shell expects of `fork`."""
    with suppress(OSError, OverflowError, struct.error):
        if action:
            handler, flags = struct.unpack("QQ", caller.read(action, 16))
            if handler > _IGNORE and not flags & _RESTART:
                caller.write(action + 8, struct.pack("Q", flags | _RESTART))


def _signed(register: int) -> int:
    return (register + (1 << 31)) % (1 << 32) - (1 << 31)


def _times(raw: bytes, status: os.stat_result) -> tuple[int, int]:
    def moment(seconds: int, nanoseconds: int, before: int) -> int:
        return {_NOW: time.time_ns(), _OMIT: before}.get(nanoseconds, seconds * 1_000_000_000 + nanoseconds)

    fields = struct.unpack("4q", raw)
    return moment(fields[0], fields[1], status.st_atime_ns), moment(fields[2], fields[3], status.st_mtime_ns)
