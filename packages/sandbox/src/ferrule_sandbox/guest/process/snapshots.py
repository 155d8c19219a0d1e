"""Sleeping copies of the worker, one of which takes over when a block has to be killed."""

from __future__ import annotations

import os
import select
import stat
import sys
import warnings
from contextlib import suppress

from ..confinement.kernel import die_with_parent
from ..open_files import descriptors_below
from .tree import kill

_SCANNED_DESCRIPTORS = 64


class Snapshots:
    """Every copy waits on `wake`. The supervisor kills all but one before it writes there."""

    def __init__(self, wake: int, wire: int) -> None:
        self.latest = 0
        self._wake = wake
        self._wire = wire
        self._older: list[int] = []
        self._dying: list[int] = []

    def take(self) -> bool:
        """Fork a copy. Returns False at once in the worker, and True in the copy when it has become the worker."""
        self._dying = [pid for pid in self._dying if not _reaped(pid)]
        random = sys.modules.get("random")
        seeds = random.getstate() if random else None  # the module reseeds itself in every child
        if self.latest:
            self._older.append(self.latest)
        pipes = self._pipes_held_open()
        try:
            self.latest = _fork()
        except (OSError, RuntimeError, MemoryError):
            self.latest = 0
            return False
        if self.latest:
            return False
        for descriptor in pipes:
            sink = os.open(os.devnull, os.O_WRONLY)
            os.dup2(sink, descriptor, inheritable=False)
            os.close(sink)
        if not os.read(self._wake, 1):
            os._exit(0)
        die_with_parent()
        self._older, self._dying = [], []
        if random:
            random.setstate(seeds)
        return True

    def drop_older(self) -> None:
        """Called when the host sends its next command, by which it accepts the last one's result."""
        while self._older:
            pid = self._older.pop()
            if not _reaped(pid):
                kill(pid)
                self._dying.append(pid)

    def _pipes_held_open(self) -> list[int]:
        """A subprocess would never see the end of its input while a copy held the pipe open."""
        writable = [descriptor for descriptor, events in all_descriptors().poll(0) if events == select.POLLOUT]
        return [descriptor for descriptor in writable if descriptor != self._wire and _feeds_pipe(descriptor)]


def all_descriptors() -> select.poll:
    return descriptors_below(_SCANNED_DESCRIPTORS)


def _feeds_pipe(descriptor: int) -> bool:
    import fcntl

    try:
        is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        return is_pipe and bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_WRONLY)
    except OSError:
        return False


def _fork() -> int:
    while True:
        with suppress(InterruptedError):  # a signal came while the call waited for the broker
            return _fork_quietly()


def _fork_quietly() -> int:
    if sys.version_info < (3, 12):
        return os.fork()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads, which a copy is known to lose
        return os.fork()


def _reaped(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True
