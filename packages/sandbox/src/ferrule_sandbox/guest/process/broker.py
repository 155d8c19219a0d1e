"""Decides the system calls that a filter cannot: a new process, a signal, a connection, and some uses of files."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import struct
import time
from contextlib import suppress
from typing import Any, Callable

from ..confinement.seccomp import FILE_CHANGES, SIGNALS, STARTS
from ..confinement.syscalls import call_names
from ..wire import unpack
from .caller import CURRENT_DIRECTORY, Caller
from .own_files import OwnFiles
from .parallelism import pool_size
from .sockets import Sockets
from .tree import ProcessTree, count_tasks

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_REQUEST = struct.Struct("=QIIiIQ6Q")
_CONTINUE = _WAKE_ON_SAME_CORE = 1
_NO_FOLLOW = 0x100
_NOW, _OMIT = (1 << 30) - 1, (1 << 30) - 2
_IGNORE, _RESTART = 1, 0x10000000
_MAX_SOURCES = 10_000
_POSITION_OF_FLAGS = {"utimensat": 3, "fchownat": 4}
# Each older call, as the newer one that takes a directory's descriptor too.
_WITH_FOLDER: dict[str, Callable[..., tuple[str, list[int]]]] = {
    "open": lambda path, flags, *_: ("openat", [CURRENT_DIRECTORY, path, flags]),
    "link": lambda source, target, *_: ("linkat", [CURRENT_DIRECTORY, source, CURRENT_DIRECTORY, target]),
    "unlink": lambda path, *_: ("unlinkat", [CURRENT_DIRECTORY, path]),
    "chmod": lambda path, mode, *_: ("fchmodat", [CURRENT_DIRECTORY, path, mode]),
    "fchmod": lambda file, mode, *_: ("fchmodat", [file, 0, mode]),
    "chown": lambda path, user, group, *_: ("fchownat", [CURRENT_DIRECTORY, path, user, group, 0]),
    "lchown": lambda path, user, group, *_: ("fchownat", [CURRENT_DIRECTORY, path, user, group, _NO_FOLLOW]),
    "fchown": lambda file, user, group, *_: ("fchownat", [file, 0, user, group, 0]),
}
OWN_PROCESSES = 2  # the worker's snapshot, and the one that it replaces


class Broker:
    """A call goes on in the kernel only if its registers decide it, or Landlock will. Memory can change after it has
    been looked at, so any other call that names a path is carried out here, on the file that was checked."""

    def __init__(self, listener: int, family: ProcessTree, sockets: Sockets, settings: dict[str, Any]) -> None:
        self.listener = listener
        self._family, self._sockets = family, sockets
        self._outputs = tuple(path + "/" for path in settings["write"])
        self._repeating = False
        self._max_tasks = settings["max_processes"]
        self._tasks_at_most = 1
        self._writable = tuple(path + "/" for path in (settings["scratch"], settings["home"])) + self._outputs
        self._sources: set[str] = set()
        self._source_list = os.path.join(settings["root"], "sources")
        self._own_files = OwnFiles(settings, family, pool_size(settings))
        with suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CORE)
        self._pending = select.poll()
        self._pending.register(listener, select.POLLIN)

    def notice(self, command: bytes) -> None:
        """Learn whether this command repeats a finished block."""
        self._repeating = bool(self._outputs) and unpack(command)[1].get("tape", [[], False])[1]

    def answer(self, snapshots: int) -> bool:
        """Answer one call, leaving room for that many snapshots. Returns False when no process is left to make any."""
        events = sum(event for _, event in self._pending.poll(0))
        if not events & select.POLLIN:
            return not events
        request = bytearray(_REQUEST.size)
        with suppress(OSError):  # the caller has died, or was interrupted
            fcntl.ioctl(self.listener, _RECEIVE, request)
            number, thread, _, call, _, _, *arguments = _REQUEST.unpack(request)
            try:
                value = self._decide(call_names()[call], Caller(self.listener, number, thread), arguments, snapshots)
                reply = (0, 0, _CONTINUE) if value is None else (value, 0, 0)
            except (OSError, ValueError, OverflowError, struct.error) as refusal:
                reply = (0, -(getattr(refusal, "errno", None) or errno.EINVAL), 0)
            fcntl.ioctl(self.listener, _SEND, struct.pack("=QqiI", number, *reply))
        return True

    def _decide(self, name: str, caller: Caller, arguments: list[int], snapshots: int) -> int | None:
        """The call's result, or None to let it go on in the kernel. Raises `OSError` to refuse it."""
        if name in _WITH_FOLDER:
            name, arguments = _WITH_FOLDER[name](*arguments)
        if name == "openat":
            return self._open(caller, *arguments[:3])
        if name in ("linkat", "unlinkat"):
            return self._link_shared(name, caller, arguments)
        if name == "socket":
            return self._sockets.make(caller, *map(_signed, arguments[:3]))
        if name == "connect":
            return self._sockets.connect(caller, _signed(arguments[0]), arguments[1])
        if name in FILE_CHANGES:
            self._change_file(name, caller, arguments)
            return 0
        if name in STARTS:
            self._admit(snapshots)
        elif name in SIGNALS:
            self._check_target(_signed(arguments[0]))
        else:
            _restart_after_signal(caller, arguments[1])
        return None

    def _admit(self, snapshots: int) -> None:
        """Counting is slow, so it waits until the limit could have been reached."""
        limit = self._max_tasks + snapshots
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

    def _open(self, caller: Caller, directory: int, address: int, flags: int) -> int | None:
        name = _name(caller, address)
        if (own := self._own_files.open(name, flags, caller.thread)) is not None:
            return caller.give(own, flags)
        if name.endswith(".py") and "-packages/" in name:
            self._list_source(name)
        # A repeated block's own writes go to copies, so this one is from C code, and would be made a second time.
        if self._repeating and flags & (os.O_WRONLY | os.O_RDWR):
            target = os.path.realpath(caller.path(_signed(directory), address))
            if (target + "/").startswith(self._outputs):
                raise OSError(errno.EROFS, "")
        return None

    def _list_source(self, name: str) -> None:
        """Python reads a library's source when it has no bytecode. The host makes that, for the next sandbox."""
        if name not in self._sources and len(self._sources) < _MAX_SOURCES:
            self._sources.add(name)
            with suppress(OSError), open(self._source_list, "ab") as listing:
                listing.write(os.fsencode(name) + b"\0")

    def _link_shared(self, name: str, caller: Caller, arguments: list[int]) -> int | None:
        """A semaphore is made under one name, linked to another, and unlinked."""
        if not (source := self._own_files.shared(_name(caller, arguments[1]))):
            return None
        if name == "unlinkat":
            os.unlink(source)
        elif target := self._own_files.shared(_name(caller, arguments[3])):
            os.link(source, target, follow_symlinks=False)
        else:
            raise OSError(errno.EXDEV, "")
        return 0

    def _change_file(self, name: str, caller: Caller, arguments: list[int]) -> None:
        directory, path, value = arguments[:3]
        flags = arguments[_POSITION_OF_FLAGS[name]] if name in _POSITION_OF_FLAGS else 0
        target = caller.open(_signed(directory), path, follow=not flags & _NO_FOLLOW)
        try:
            checked, status = f"/proc/self/fd/{target}", os.fstat(target)
            if not (os.readlink(checked) + "/").startswith(self._writable):
                raise OSError(errno.EACCES, "")
            if name == "fchmodat":
                os.chmod(checked, value & 0o1777)  # never set-user-id
            elif name == "fchownat":  # `cp -a` and `tar` set the owner that a file already has
                if _signed(value) not in (-1, status.st_uid) or _signed(arguments[3]) not in (-1, status.st_gid):
                    raise OSError(errno.EPERM, "")
            elif value:
                os.utime(checked, ns=_times(caller.read(value, 32), status))
            else:
                os.utime(checked)
        finally:
            os.close(target)


def _name(caller: Caller, address: int) -> str:
    """Empty if the caller's memory cannot be read, so that the kernel decides the call."""
    try:
        return caller.name(address)
    except (OSError, OverflowError):
        return ""


def _restart_after_signal(caller: Caller, action: int) -> None:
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
